"""Masks for inverted dropout, which scales the kept units so that expectations are unchanged."""

import numpy as np

from ..._runtime.types import Array
from .numerics import UINT16_RANGE, sample_uint16


def sample_standard_mask(rng: np.random.Generator, shape: tuple[int, ...], rate: float) -> Array:
    threshold = min(round(rate * UINT16_RANGE), UINT16_RANGE - 1)
    is_kept = sample_uint16(rng, shape) >= threshold
    return np.asarray(is_kept * np.float32(UINT16_RANGE / (UINT16_RANGE - threshold)))


def sample_local_mask(
    rng: np.random.Generator,
    n_samples: int,
    layer_shape: tuple[int, ...],
    rate: float,
    area_fraction: float,
) -> Array:
    """Draw an (n_samples, n_units) mask that drops units inside one window common to all samples.

    The window is a rectangle if `layer_shape` is (height, width, n_channels), and an interval if it
    is (n_units,). It covers `area_fraction` of the layer.
    """
    sides, window = layer_shape[:2], []
    for side in sides:
        length = max(1, round(side * area_fraction ** (1 / len(sides))))
        start = rng.integers(side - length + 1)
        window.append(slice(start, start + length))
    mask = np.ones((n_samples, *layer_shape), np.float32)
    window_mask = mask[:, *window]
    window_mask[:] = sample_standard_mask(rng, window_mask.shape, rate)
    return mask.reshape(n_samples, -1)
