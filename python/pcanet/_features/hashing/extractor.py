"""A fitted PCANet: convolution, binary hashing and block histograms."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from ..._images.batches import ImageBatches
from ..._runtime.memory import allocate_array
from ..._runtime.native import core
from ..._runtime.types import INT32_MAX, Array, Pair
from ..._sparse.csr import BYTES_PER_NONZERO, Csr, CsrBuilder
from ..._sparse.matrices import NativeMatrix, ValidatedMatrix
from ..._sparse.packed import PackedBuilder
from ...ops import get_code_dtype
from .cascade import FilterCascade
from .config import PCANetConfig

_N_SAMPLED_IMAGES, _MAX_SAMPLE_BATCH_BYTES = 32, 1 << 22


@dataclass(frozen=True, eq=False)
class HashExtractor:
    config: PCANetConfig
    stages: FilterCascade
    color_ranges: Array  # (n_axes, 2); n_axes is 0 without color histograms
    image_size: Pair  # of the training images

    is_dense = False

    def transform(self, images: ImageBatches) -> Csr:
        """Compute the CSR features. The core fuses all steps, so that each image stays in cache."""
        images = images.with_size_check(self.config.get_layout)
        max_nonzeros = self.n_columns if images.schema.any_size else self._max_nonzeros_per_row

        def estimate_nonzeros() -> float:
            return len(images) * self._estimate_nonzeros_per_row(images) if len(images) > 1 else 0

        builder = CsrBuilder(
            (len(images), self.n_columns), len(images) * max_nonzeros, estimate_nonzeros
        )
        for batch in images:
            arguments = self._build_kernel_arguments(batch, images)
            builder.write_rows(len(batch), partial(core.extract_features, *arguments))
        return builder.build_matrix()

    @cached_property
    def can_pack(self) -> bool:
        blocks = self.config.blocks
        has_variable_blocks = blocks.pyramid and blocks.size_fractions
        fits_int32 = self.n_columns <= INT32_MAX
        return (
            fits_int32 and not has_variable_blocks and core.can_pack(self.layout, self._color_bins)
        )

    @property
    def packed_transform(self) -> Callable[[ImageBatches], NativeMatrix] | None:
        return self.transform_packed if self.can_pack else None

    def transform_packed(self, images: ImageBatches) -> NativeMatrix:
        """Compute the features of `transform` at two bytes per nonzero, if the counts fit."""
        images = images.with_size_check(self.config.get_layout)
        max_nonzeros = self.n_columns if images.schema.any_size else self._max_nonzeros_per_row
        builder = PackedBuilder(len(images), len(images) * max_nonzeros)
        for batch in images:
            arguments = self._build_kernel_arguments(batch, images)
            if not core.can_pack(*arguments[2:4]):  # a pyramid cell of this batch has no block
                return ValidatedMatrix.from_array(self.transform(images), images.n_threads)
            builder.write_rows(len(batch), partial(core.extract_packed, *arguments))
        return builder.build_matrix(
            self.n_columns, self.config.norm == "hellinger", images.n_threads
        )

    def _build_kernel_arguments(
        self, batch: Array, images: ImageBatches
    ) -> tuple[core.HashNetwork, Array, core.HistogramLayout, core.ColorBins, core.Norm, int]:
        network = self.stages.native
        layout = self.config.get_layout(batch.shape[1:3]) if images.schema.any_size else self.layout
        norm = getattr(core.Norm, self.config.norm)
        return network, batch, layout, self._color_bins, norm, images.n_threads

    def compute_hash_maps(self, images: ImageBatches) -> Array:
        """Compute the code maps, (n_samples, n_maps, height, width)."""
        images = images.with_fixed_size()
        shape = len(images), self.n_maps, *self.config.get_map_size(images.shape[:2])
        codes, start = allocate_array(shape, get_code_dtype(self.n_bits)), 0
        for batch in images:
            out = codes[start : start + len(batch)]
            core.hash_maps(self.stages.native, batch, out, images.n_threads)
            start += len(batch)
        return codes

    def compute_responses(self, image: Array, stage: int, n_filters: int) -> Array:
        """Apply the first `n_filters` of `stage` to its first input map, for an (h, w, c) image."""
        first_filters = (bank[:1] for bank in self.stages.banks[:stage])
        cascade = self.stages.replace_banks(*first_filters, self.stages.banks[stage][:n_filters])
        size = cascade.native.get_input_size(image.shape[:2], stage)
        responses = allocate_array((1, len(cascade.banks[-1]), *size), np.float32)
        core.compute_last_responses(cascade.native, image[None], responses)
        return responses.reshape(-1, *size)

    @property
    def n_bits(self) -> int:
        return self.config.filter_counts[-1]

    @property
    def n_maps(self) -> int:
        return self.stages.count_input_maps(len(self.stages.banks) - 1)

    @cached_property
    def layout(self) -> core.HistogramLayout:
        return self.config.get_layout(self.image_size)

    @cached_property
    def n_columns(self) -> int:
        return self.n_maps * self.layout.columns_per_map + self._n_color_columns

    @property
    def has_rare_columns(self) -> bool:
        return self.n_bits > 8

    @property
    def max_bytes_per_sample(self) -> int:
        return BYTES_PER_NONZERO * self.n_maps * self.layout.max_nonzeros_per_map

    def estimate_bytes_per_sample(self, images: ImageBatches) -> float:
        return BYTES_PER_NONZERO * self._estimate_nonzeros_per_row(images)

    def _estimate_nonzeros_per_row(self, images: ImageBatches) -> float:
        sample = images.sample(_N_SAMPLED_IMAGES)
        batches = sample.split(_MAX_SAMPLE_BATCH_BYTES // self.max_bytes_per_sample)
        return float(sum(self.transform(batch).nnz for batch in batches) / len(sample))

    @property
    def _n_color_columns(self) -> int:
        return len(self.color_ranges) * self.config.color_bins

    @cached_property
    def _max_nonzeros_per_row(self) -> int:
        return self.max_bytes_per_sample // BYTES_PER_NONZERO + self._n_color_columns

    @cached_property
    def _color_bins(self) -> core.ColorBins:
        return core.ColorBins(self.color_ranges.ravel().tolist(), self.config.color_bins)

    def __reduce__(self) -> tuple[object, ...]:
        return HashExtractor, (self.config, self.stages, self.color_ranges, self.image_size)
