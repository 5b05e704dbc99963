"""The range of training image sizes. A side length is the square root of an image's area."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .._runtime.native import core
from .._runtime.state_validation import validate_state
from .._runtime.types import Array, Pair

_SIDE_TOLERANCE = 1.05
_MAX_SIDE = 1 << 28


@dataclass(frozen=True)
class ResolutionRange:
    """Images with a side outside `min_side` to `max_side` are resized to `typical_side`."""

    min_side: float
    typical_side: float
    max_side: float
    # The model itself downscales larger images to this side, so the range refers to the result.
    working_side: float | None = None

    def __post_init__(self) -> None:
        is_ordered = 0 < self.min_side <= self.typical_side <= self.max_side
        is_ordered = is_ordered and (self.working_side is None or self.working_side >= 1)
        validate_state(is_ordered and self.typical_side <= _MAX_SIDE, "the resolution range")

    @classmethod
    def from_sizes(
        cls, sizes: Sequence[Pair], working_side: float | None = None
    ) -> ResolutionRange:
        """Cover a sample of (height, width) sizes, with a margin that grows with their spread."""
        sides = np.sqrt(np.maximum(np.prod(sizes, axis=1), 1)).clip(max=working_side)
        smallest, largest = float(sides.min()), float(sides.max())
        margin = _SIDE_TOLERANCE * math.sqrt(largest / smallest)
        return cls(smallest / margin, float(np.median(sides)), largest * margin, working_side)

    def get_target_size(self, size: Pair) -> Pair:
        """Return `size` if it is in range, and otherwise the typical size at its aspect ratio."""
        side = math.sqrt(size[0] * size[1])
        if side == 0 or self.min_side <= min(side, self.working_side or side) <= self.max_side:
            return size
        factor = self.typical_side / side
        return max(1, round(factor * size[0])), max(1, round(factor * size[1]))

    def __str__(self) -> str:
        if self.working_side and self.working_side <= self.max_side:
            return f"a side under {self.min_side:.0f} pixels is resized to {self.typical_side:.0f}"
        accepted_range = f"{self.min_side:.0f} to {self.max_side:.0f} pixels"
        return f"a side outside {accepted_range} is resized to {self.typical_side:.0f}"


def limit_size(size: Pair, max_side: float | None) -> Pair:
    """Return `size`, downscaled at its aspect ratio if its side exceeds `max_side`."""
    factor = min(1, (max_side or math.inf) / math.sqrt(size[0] * size[1]))
    return max(1, round(factor * size[0])), max(1, round(factor * size[1]))


def downscale_images(batch: Array, max_side: float | None, n_threads: int) -> Array:
    """Downscale an (n, h, w, c) `batch` as MomentNet does, which makes integers float32."""
    return resample_images(batch, limit_size(batch.shape[1:3], max_side), n_threads)


def resample_images(batch: Array, size: Pair, n_threads: int = 1) -> Array:
    """Resize an (n, h, w, c) `batch` with a bilinear, antialiasing filter."""
    if batch.shape[1:3] == size:
        return batch
    dtype = np.result_type(batch, np.float32)
    out = np.empty((len(batch), *size, batch.shape[3]), dtype)
    core.downscale_images(batch, out, n_threads)
    return out


def compute_typical_size(sizes: Array) -> Pair:
    """Return the size with the median area and the median aspect ratio of (n, 2) `sizes`."""
    side = float(np.median(np.sqrt(sizes.prod(axis=1))))
    aspect_factor = math.exp(np.median(np.log(sizes[:, 0] / sizes[:, 1])) / 2)
    return max(1, round(side * aspect_factor)), max(1, round(side / aspect_factor))
