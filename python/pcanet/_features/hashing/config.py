"""The validated parameters of a PCANet, and the shapes derived from them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ..._runtime.checks import as_list, check_choice, check_integer, check_pair
from ..._runtime.native import core
from ..._runtime.types import Array, Pair
from ...ops import MAX_CODE_BITS
from .blocks import BlockConfig, build_histogram_layout
from .cascade import FilterCascade
from .filters import BankShape, check_patch_rank, validate_filter_banks

_MAX_STAGES = 30


@dataclass(frozen=True, eq=False)
class PCANetConfig:
    filter_type: str  # "pca", "random", "lda", "dct" or "given"
    filter_counts: tuple[int, ...]
    patch_sizes: tuple[Pair, ...]
    stages: FilterCascade  # has banks only if the user supplies them
    blocks: BlockConfig
    norm: str
    color_bins: int

    @classmethod
    def from_parameters(
        cls,
        *,
        n_filters: object,
        patch_size: object,
        padding: str,
        block_size: object,
        block_overlap: object,
        pyramid: object,
        pooling: str | None,
        pool_size: object,
        filters: str | Sequence[Array],
        norm: str | None,
        color_bins: object,
    ) -> PCANetConfig:
        if isinstance(filters, str):
            filter_type, banks = (
                check_choice("filters", filters, ("pca", "random", "lda", "dct")),
                [],
            )
            filter_counts = [check_integer("n_filters", count) for count in as_list(n_filters)]
            patch_sizes = _parse_patch_sizes(patch_size, len(filter_counts))
        else:
            filter_type, banks = "given", validate_filter_banks(filters)
            filter_counts, patch_sizes = (
                [len(bank) for bank in banks],
                [bank.shape[2:] for bank in banks],
            )
        check_integer("the number of stages", len(filter_counts), maximum=_MAX_STAGES)
        check_integer("n_filters of the last stage", filter_counts[-1], maximum=MAX_CODE_BITS)
        check_integer("the product of n_filters", math.prod(filter_counts))
        check_choice("pooling", pooling, (None, "spectral", "max", "mean", "lp"))
        if pooling and len(filter_counts) == 1:
            raise ValueError("pooling is applied between stages; add a stage or set pooling=None")
        window = check_pair("pool_size", pool_size) if pooling else (1, 1)
        return cls(
            filter_type=filter_type,
            filter_counts=tuple(filter_counts),
            patch_sizes=tuple(patch_sizes),
            stages=FilterCascade(
                tuple(banks), check_choice("padding", padding, ("zeros", "edge")), pooling, window
            ),
            blocks=BlockConfig.from_parameters(block_size, block_overlap, pyramid),
            norm=check_choice("norm", norm, ("hellinger", "paper", None)) or "counts",
            color_bins=check_integer("color_bins", color_bins, 2, 256) if color_bins else 0,
        )

    def get_bank_shapes(self, n_channels: int) -> list[BankShape]:
        if self.stages.banks and self.stages.banks[0].shape[1] != n_channels:
            n_bank_channels = self.stages.banks[0].shape[1]
            raise ValueError(
                f"filters[0] has {n_bank_channels} channels, but the images have {n_channels}"
            )
        shapes: list[BankShape] = []
        for count, size in zip(self.filter_counts, self.patch_sizes, strict=True):
            shapes.append((count, 1 if shapes else n_channels, *size))
            if self.filter_type not in ("random", "given"):
                check_patch_rank(shapes[-1])
        return shapes

    def get_map_size(self, image_size: Pair) -> Pair:
        """Return the size of the code maps. Raise if `image_size` is too small for a stage."""
        for stage, size in enumerate(self.patch_sizes):
            map_size = self.stages.get_input_size(image_size, stage, size)
        return map_size

    def get_layout(self, image_size: Pair) -> core.HistogramLayout:
        return build_histogram_layout(
            self.blocks, self.get_map_size(image_size), self.filter_counts[-1]
        )


def _parse_patch_sizes(patch_size: object, n_stages: int) -> list[Pair]:
    patch_sizes = [check_pair("patch_size", size) for size in as_list(patch_size)]
    if len(patch_sizes) == 1:
        return patch_sizes * n_stages
    if len(patch_sizes) != n_stages:
        raise ValueError(
            f"patch_size has {len(patch_sizes)} entries but n_filters has {n_stages}; give "
            "one entry per stage, and write a rectangle as [(height, width), ...]"
        )
    return patch_sizes
