"""Resizing as products with constant matrices, which every ONNX runtime computes alike."""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from .._runtime.types import Array, Pair


@lru_cache(maxsize=64)
def _compute_weights(input_length: int, output_length: int, is_lanczos: bool) -> Array:
    """Return the (output_length, input_length) weights of Pillow's antialiasing filter."""
    step = input_length / output_length
    centers = (np.arange(output_length)[:, None] + 0.5) * step
    distances = abs(np.arange(input_length) + 0.5 - centers) / max(step, 1)
    if is_lanczos:
        weights = np.sinc(distances) * np.sinc(distances / 3) * (distances < 3)
    else:
        weights = (1 - distances).clip(0)
    return np.asarray(weights / weights.sum(axis=1, keepdims=True), np.float32)


def resize_maps(
    maps: Tensor, size: Pair, is_lanczos: bool = False, is_8_bit: bool = False
) -> Tensor:
    """Resize the last two axes. With `is_8_bit`, each pass is rounded, as in Pillow."""
    for axis in -1, -2:
        if maps.shape[axis] == size[axis]:
            continue
        weights = maps.new_tensor(_compute_weights(maps.shape[axis], size[axis], is_lanczos))
        maps = maps @ weights.T if axis == -1 else weights @ maps
        if is_8_bit:
            maps = torch.floor(maps + 0.5).clamp(0, 255)
    return maps
