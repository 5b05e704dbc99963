"""The filter banks of a PCANet, with the padding and the pooling between them."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

from ..._runtime.checks import check_window_fits
from ..._runtime.native import core
from ..._runtime.types import Array, Pair
from ...ops import build_native_pooling


@dataclass(frozen=True, eq=False)
class FilterCascade:
    banks: tuple[Array, ...]
    padding: str
    pooling: str | None
    pool_size: Pair

    def replace_banks(self, *banks: Array) -> FilterCascade:
        return replace(self, banks=banks)

    @cached_property
    def native(self) -> core.HashNetwork:
        pooling = build_native_pooling(self.pooling, self.pool_size) if self.pooling else None
        padding = getattr(core.Padding, self.padding)
        return core.HashNetwork(banks=self.banks, padding=padding, pooling=pooling)

    def count_input_maps(self, stage: int) -> int:
        """Return the number of maps per image that are input to `stage`."""
        return math.prod(len(bank) for bank in self.banks[:stage])

    def get_input_size(self, image_size: Pair, stage: int, patch_size: Pair) -> Pair:
        """Return the size of the input maps of `stage`. Raise if it is below `patch_size`."""
        map_size = self.native.get_input_size(image_size, stage)
        description, hint = "images", ""
        if self.pooling and stage > 0:
            description, hint = (
                f"pooled maps that enter stage {stage + 1}",
                ", or a smaller pool_size",
            )
        elif image_size[1] <= 4:
            hint = " (for one color image, pass image[None])"
        check_window_fits("patch_size", patch_size, description, map_size, hint)
        return map_size

    def __reduce__(self) -> tuple[object, ...]:
        return FilterCascade, (self.banks, self.padding, self.pooling, self.pool_size)
