"""A fitted MomentNet: convolution, contrast normalization, rectification and moment pooling."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from ..._images.batches import ImageBatches
from ..._images.sources import MAX_BATCH_VALUES
from ..._runtime.memory import allocate_array
from ..._runtime.native import core
from ..._runtime.types import Array
from .cascade import MomentCascade
from .symmetry import compute_orbits

_N_INVARIANT_GENERATORS = {None: 0, "mirror": 1, "all": 3}
_MEMORY_HINT = "process the images in batches with iter_transform"


@dataclass(frozen=True, eq=False)
class MomentExtractor:
    stages: MomentCascade
    # A feature is (x - center) * gain. Both arrays are empty for unnormalized features.
    centers: Array = field(metadata={"key": "centres"})
    gains: Array = field()
    training_scale: float = 1.0  # the factor by which `max_side` downscales a median training image

    is_dense, has_rare_columns, packed_transform = True, False, None

    @classmethod
    def from_cascade(cls, stages: MomentCascade) -> MomentExtractor:
        """Return an extractor that neither centers nor scales its features."""
        return cls(stages, np.empty(0, np.float32), np.empty(0, np.float32))

    def transform(self, images: ImageBatches) -> Array:
        if images.source.keeps_size and self.stages.config.max_side:
            return self._at_training_scale.transform(images)
        features, start = allocate_array((len(images), self.n_columns), np.float32, _MEMORY_HINT), 0
        scales, n_threads = self.stages.config.scales, images.n_threads
        for group in _group_batches(images, n_threads):
            out = features[start : start + sum(map(len, group))]
            if len(scales) == 1:
                self.extract_at_scale(group, scales[0], out, n_threads)
            else:
                buffer = np.empty((len(out), self.n_columns_per_scale), np.float32)
                scale_features = (
                    self.extract_at_scale(group, scale, buffer, n_threads) for scale in scales
                )
                aggregate_scales(scale_features, out)
            start += len(out)
        return features

    def extract_at_scale(
        self, batches: list[Array], scale: float, out: Array, n_threads: int
    ) -> Array:
        """Write the features of `batches`, resized by the factor `scale`, to `out`."""
        core.extract_moments(
            self.stages.native, self.feature_layout, batches, scale, out, n_threads
        )
        return out

    @property
    def n_columns(self) -> int:
        return self.n_columns_per_scale * min(2, len(self.stages.config.scales))

    @property
    def n_columns_per_scale(self) -> int:
        return self.feature_layout.n_columns

    @property
    def max_bytes_per_sample(self) -> int:
        return 4 * self.n_columns

    def estimate_bytes_per_sample(self, images: ImageBatches) -> float:
        return self.max_bytes_per_sample

    @property
    def stage_widths(self) -> list[int]:
        """The number of features of each stage."""
        return [
            sum(group.shape[1] if self._averages_orbits else group.size for group in groups)
            for groups in self._orbits
        ]

    @cached_property
    def _at_training_scale(self) -> MomentExtractor:
        """The extractor for images that have the training resolution, but any extent."""
        scales = tuple(self.training_scale * scale for scale in self.stages.config.scales)
        config = replace(self.stages.config, max_side=None, scales=scales)
        return replace(self, stages=replace(self.stages, config=config))

    @property
    def _averages_orbits(self) -> bool:
        return self.stages.config.symmetry == "mirror"

    @cached_property
    def _orbits(self) -> list[list[Array]]:
        """For each stage, the orbits of its moment entries under the configured symmetry."""
        config, start, stage_orbits = self.stages.config, 0, []
        for permutations, cells in zip(self.stages.channel_permutations, config.cells, strict=True):
            if cells == 0:
                stage_orbits.append(list[Array]())
                continue
            entry_permutations = permutations.extend_to_moments().extend_to_grid(cells)
            n_entries = len(entry_permutations.mirror)
            groups = compute_orbits(
                entry_permutations[: _N_INVARIANT_GENERATORS[config.symmetry]], n_entries
            )
            stage_orbits.append([np.ascontiguousarray(start + group, np.int32) for group in groups])
            start += n_entries
        return stage_orbits

    @property
    def orbit_groups(self) -> list[Array]:
        """The moment entries in feature order, as (orbit_size, n_orbits) arrays."""
        return [group for groups in self._orbits for group in groups]

    @cached_property
    def feature_layout(self) -> core.FeatureEncoder:
        groups = self.orbit_groups
        return core.FeatureEncoder(
            n_entries=sum(group.size for group in groups),
            orbits=groups,
            average_orbits=self._averages_orbits,
            centers=self.centers,
            gains=self.gains,
        )

    def __reduce__(self) -> tuple[object, ...]:
        return MomentExtractor, (self.stages, self.centers, self.gains, self.training_scale)


def aggregate_scales(scale_features: Iterable[Array], out: Array) -> Array:
    """Write the mean and the standard deviation of `scale_features`, side by side, to `out`.

    The inputs are overwritten. If their rows have unit norm, so do those of `out`.
    """
    means, squared_deviations = np.hsplit(out, 2)
    out.fill(0)
    for n_scales, features in enumerate(scale_features, 1):  # Welford's update
        features -= means
        features /= n_scales
        means += features
        features *= features
        features *= n_scales * (n_scales - 1)
        squared_deviations += features
    squared_deviations /= n_scales
    np.sqrt(squared_deviations, out=squared_deviations)
    return out


def _group_batches(batches: Iterable[Array], n_threads: int) -> Iterator[list[Array]]:
    """Group small batches, such as single images of mixed sizes, to use every thread."""
    group, n_values = [], 0
    for batch in batches:
        group.append(batch)
        n_values += batch.size
        is_full = n_values >= MAX_BATCH_VALUES / 2 and sum(map(len, group)) >= n_threads
        if is_full or n_values >= 4 * MAX_BATCH_VALUES:
            yield group
            group, n_values = [], 0
    if group:
        yield group
