"""Per-pixel features: MomentNet activations, intensity features and bands, on a pyramid.

Level 0 holds the first stage's activations, the intensity features and the bands. Each later level
has half the resolution, and holds its own stage's activations and the 3x3 means of the previous
level. An intensity feature is t / sqrt(1 + t^2), where t is an affine function of the bands.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .._runtime.native import core
from .._runtime.state_validation import validate_float_array, validate_state
from .._runtime.threads import use_single_blas_thread
from .._runtime.types import Array
from .moments.cascade import MomentCascade
from .moments.config import MomentNetConfig
from .moments.learning import fit_cascade
from .moments.symmetry import enumerate_group

_LEVELS_WITHOUT_STAGES = 2
_CONVOLUTION_BLOCK_SIZE = 4  # the rounding of a pixel's response depends on its whole block
_FILTER_PATCH_COUNT, _INTENSITY_PIXEL_COUNT = 5000, 4000
_MIN_INTENSITY_FILTERS, _WHITENING_FLOOR = 16, 0.03

# The root-mean-square norm of each group of columns at level 0, and its factor per further level.
_GROUP_NORMS, _NORM_DECAY = {"activations": 2.3, "intensities": 3.6, "bands": 1.8}, 0.9
_VARIANCE_FLOOR = 0.03


class FeatureGroup(NamedTuple):
    """Adjacent columns that share one gain."""

    feature_type: str  # "activations", "intensities" or "bands"
    level: int
    columns: slice
    stage: int = 0


@dataclass(frozen=True, eq=False)
class PixelFeatures:
    """A fitted per-pixel feature extractor. Standardized features are (raw - centers) * gains."""

    stages: MomentCascade
    intensity_filters: Array = field(metadata={"key": "tones"})  # (n_filters, n_bands)
    intensity_biases: Array = field(metadata={"key": "tone_biases"})
    centers: Array = field(metadata={"key": "centres"})
    gains: Array

    @classmethod
    def fit(
        cls, config: MomentNetConfig, batches: list[Array], rng: np.random.Generator, n_threads: int
    ) -> PixelFeatures:
        """Learn the stages and intensity filters from (n, h, w, c) `batches` without no-data.

        `centers` and `gains` are empty until `fit_standardization`.
        """
        stages = fit_cascade(config, batches, rng, n_threads, _FILTER_PATCH_COUNT)[0]
        inputs = (stages.compute_stage_input(0, batch, 1.0, n_threads) for batch in batches)
        pixels = np.concatenate([bands.reshape(-1, bands.shape[3]) for bands in inputs])
        pixels = pixels[rng.integers(len(pixels), size=_INTENSITY_PIXEL_COUNT)]
        with use_single_blas_thread():
            intensity_filters, intensity_biases = _sample_intensity_filters(pixels, rng)
        return cls(
            stages,
            intensity_filters,
            intensity_biases,
            np.empty(0, np.float32),
            np.empty(0, np.float32),
        )

    def fit_standardization(self, raw_features: Array) -> PixelFeatures:
        """Return a copy that centers `raw_features` and scales each group to its target norm."""
        centers = raw_features.mean(axis=0, dtype=np.float64).astype(np.float32)
        deviations = raw_features - centers
        variances = np.einsum("ij,ij->j", deviations, deviations) / len(raw_features)
        gains, finest_variances = np.empty_like(centers), dict[tuple[str, int], float]()
        for group in self.iter_groups():
            norm = _GROUP_NORMS[group.feature_type] * _NORM_DECAY**group.level
            variance = float(variances[group.columns].sum())
            # Pooling attenuates noise at each level, and the floor keeps the gain from undoing it.
            finest_variance = finest_variances.setdefault(
                (group.feature_type, group.stage), variance
            )
            gains[group.columns] = norm / math.sqrt(
                variance + _VARIANCE_FLOOR * finest_variance + 1e-4
            )
        return replace(self, centers=centers, gains=gains)

    def standardize(self, raw_features: Array) -> Array:
        """Standardize the (n_pixels, n_columns) `raw_features` in place, and return them."""
        raw_features -= self.centers
        raw_features *= self.gains
        return raw_features

    @property
    def n_levels(self) -> int:
        return len(self.stages.banks) + _LEVELS_WITHOUT_STAGES

    @cached_property
    def n_columns(self) -> int:
        return max(int(group.columns.stop) for group in self.iter_groups())

    @property
    def alignment(self) -> int:
        """A window that starts at a multiple of this shares the scene's blocks and pooling grid."""
        block_size = _CONVOLUTION_BLOCK_SIZE << (len(self.stages.banks) - 1)
        return max(block_size, 1 << (self.n_levels - 1))

    @property
    def halo(self) -> int:
        """The distance in pixels beyond which a window's edge changes no bit of any feature."""
        radius, block_size = 0, _CONVOLUTION_BLOCK_SIZE
        for patch_size in self.stages.config.patch_size:
            # No-data filling and convolution each add half a patch, and pooling adds a pixel.
            radius = block_size * math.ceil((radius + patch_size - 1) / block_size) // 2 + 1
        for _ in range(_LEVELS_WITHOUT_STAGES - 1):
            radius = radius // 2 + 1
        return self.alignment * math.ceil((radius << (self.n_levels - 1)) / self.alignment)

    def create_pyramid(self) -> core.Pyramid:
        """Create the native extractor. It holds scratch buffers, so it is not thread-safe."""
        bank = np.ascontiguousarray(self.intensity_filters[..., None, None])
        return core.Pyramid(self.stages.native, bank, self.intensity_biases.tolist(), self.n_levels)

    def find_column_orbits(self) -> Array:
        """Return, for each column, the lowest one that flips and 90-degree rotations map it to."""
        orbits, permutations = np.arange(self.n_columns), self.stages.channel_permutations
        for group in self.iter_groups():
            if group.feature_type == "activations":
                generators = permutations[group.stage]
                members = enumerate_group(generators, len(generators.mirror))
                orbits[group.columns] = group.columns.start + members.min(axis=0)
        return orbits

    def check_state(self, max_stages: int) -> None:
        """Raise ValueError unless the arrays, as loaded from a file, have consistent shapes."""
        self.stages.validate_state((1, 1, len(self.stages.bands.offsets)))
        validate_state(len(self.stages.banks) <= max_stages, "stages")
        validate_float_array(
            "tone_biases", self.intensity_biases, max(1, len(self.intensity_filters))
        )
        shape = len(self.intensity_filters), self.stages.banks[0].shape[1]
        validate_float_array("tones", self.intensity_filters, *shape, dtype=np.float64)
        for name, values in ("centres", self.centers), ("gains", self.gains):
            validate_float_array(name, values, self.n_columns, dtype=np.float32)

    def iter_groups(self) -> Iterator[FeatureGroup]:
        """Yield the groups in column order."""
        filter_counts, start = self.stages.config.n_filters, 0
        n_intensities, n_bands = self.intensity_filters.shape
        for level in range(self.n_levels):
            stages = reversed(range(min(level + 1, len(filter_counts))))
            layout = [("activations", 2 * filter_counts[stage], stage) for stage in stages]
            layout += [("intensities", n_intensities, 0), ("bands", n_bands, 0)]
            for feature_type, width, stage in layout:
                yield FeatureGroup(feature_type, level, slice(start, start + width), stage)
                start += width


def _sample_intensity_filters(pixels: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Return random directions in whitened band space, and biases at evenly spaced quantiles."""
    n_bands = pixels.shape[1]
    directions = rng.standard_normal((max(_MIN_INTENSITY_FILTERS, 2 * n_bands), n_bands))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(pixels, rowvar=False)))
    floored_variances = variances + (_WHITENING_FLOOR * variances.mean() or 1)
    filters = directions @ (axes / np.sqrt(floored_variances)) @ axes.T
    ranks = np.linspace(0.05 * len(pixels), 0.95 * len(pixels), len(filters)).astype(int)
    return filters, -np.sort(filters @ pixels.T)[np.arange(len(filters)), ranks]
