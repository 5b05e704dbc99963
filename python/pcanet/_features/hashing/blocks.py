"""The positions of the histogram blocks and the spatial pyramid cells in a code map."""

import math
from bisect import bisect_right
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

from ..._runtime.checks import as_list, check_fraction, check_integer, check_pair, check_window_fits
from ..._runtime.native import core
from ..._runtime.types import Pair

_MAX_PYRAMID_LEVELS, _MAX_CELLS_PER_SIDE = 16, 256


@dataclass(frozen=True)
class BlockConfig:
    """The block size is `size_in_pixels` if that is set, and otherwise `size_fractions`."""

    size_in_pixels: Pair | None
    size_fractions: tuple[float, float] | None  # of the code map's height and width
    overlap: float
    pyramid: tuple[int, ...]

    @classmethod
    def from_parameters(cls, block_size: object, overlap: object, pyramid: object) -> BlockConfig:
        levels = [] if pyramid is None else as_list(pyramid)
        check_integer("the number of pyramid levels", len(levels), 0, _MAX_PYRAMID_LEVELS)
        levels = [check_integer("a pyramid level", n, maximum=_MAX_CELLS_PER_SIDE) for n in levels]
        common_fields = check_fraction("block_overlap", overlap), tuple(levels)
        sides = as_list(0.25 if block_size is None else block_size)
        if not all(isinstance(side, float) for side in sides):
            return cls(check_pair("block_size", block_size), None, *common_fields)
        if len(sides) not in (1, 2) or not all(0 < side <= 1 for side in sides):
            raise ValueError(
                f"block_size must be integers (pixels) or fractions in (0, 1], not {block_size!r}"
            )
        return cls(None, (sides[0], sides[-1]), *common_fields)

    def get_block_size(self, map_size: Pair) -> Pair:
        if self.size_in_pixels:
            return self.size_in_pixels
        assert self.size_fractions
        height, width = map_size[0] * self.size_fractions[0], map_size[1] * self.size_fractions[1]
        return max(1, int(height)), max(1, int(width))

    def compute_offsets(self, side: int, block_size: int) -> list[int]:
        """Return the offset of each block along an axis of `side` pixels.

        Fractional blocks are spaced evenly if the stride would leave more than one pixel uncovered.
        """
        stride = math.floor((1 - self.overlap) * block_size + 0.5)
        if stride == 0 and self.size_in_pixels:
            raise ValueError(
                f"block_overlap={self.overlap} makes the stride of {block_size}-pixel blocks 0; "
                "lower the overlap or raise block_size"
            )
        stride = max(1, stride)
        n_strides, remainder = divmod(side - block_size, stride)
        if self.size_fractions and remainder > 1 and n_strides > 0:
            return [
                (2 * i * (side - block_size) + n_strides) // (2 * n_strides)
                for i in range(n_strides + 1)
            ]
        return [i * stride for i in range(n_strides + 1)]


def compute_cell_ranges(side: int, block_size: int, offsets: list[int], level: int) -> list[Pair]:
    """Return the (start, stop) block indices of each pyramid cell along one axis.

    A block with center c = offset + ceil(block_size / 2) is in cell ceil(c * level / side) - 1.
    """
    scaled_centers = [(offset + (block_size + 1) // 2) * level for offset in offsets]
    return list(pairwise(bisect_right(scaled_centers, cell * side) for cell in range(level + 1)))


@lru_cache(maxsize=64)
def build_histogram_layout(
    blocks: BlockConfig, map_size: Pair, n_bits: int
) -> core.HistogramLayout:
    block_size = blocks.get_block_size(map_size)
    check_window_fits("block_size", block_size, "code maps", map_size)
    tops, lefts = map(blocks.compute_offsets, map_size, block_size, strict=True)
    cells = [
        (*row_range, *column_range)
        for level in blocks.pyramid
        for row_range in compute_cell_ranges(map_size[0], block_size[0], tops, level)
        for column_range in compute_cell_ranges(map_size[1], block_size[1], lefts, level)
    ]
    grid = core.BlockGrid(map=map_size, block=block_size, tops=tops, lefts=lefts)
    return core.HistogramLayout(grid=grid, code_bits=n_bits, cells=cells)
