"""Histograms of color and contrast, which the signs of zero-sum filters do not capture."""

import numpy as np

from ..._images.batches import ImageBatches
from ..._runtime.native import core
from ..._runtime.types import Array

_N_SAMPLED_IMAGES = 512
_PIXELS_PER_IMAGE = 128


def fit_color_ranges(images: ImageBatches) -> Array:
    """Return the (n_axes, 2) bin range of each color axis. Outliers fall in the end bins."""
    n_axes, values = core.count_color_axes(images.shape[2]), []
    subset = images.sample(_N_SAMPLED_IMAGES)
    n_pixels = _PIXELS_PER_IMAGE * _N_SAMPLED_IMAGES // len(subset)
    for batch in subset:
        rng = np.random.default_rng(0)
        rows, columns = (_sample_index_pairs(rng, side, n_pixels) for side in batch.shape[1:3])
        neighborhoods = batch[:, rows[:, :, None], columns[:, None]]  # 2x2, for the differences
        neighborhoods = np.ascontiguousarray(neighborhoods).reshape(-1, 2, 2, batch.shape[3])
        axes = np.empty((len(neighborhoods), n_axes, 2, 2), np.float32)
        core.compute_color_axes(neighborhoods, axes)
        values.append(axes[:, :, 1, 1])
    return np.quantile(np.concatenate(values, dtype=np.float64), [0.005, 0.995], axis=0).T


def _sample_index_pairs(rng: np.random.Generator, side: int, n_pixels: int) -> Array:
    """Draw `n_pixels` indices i below `side`, as rows (max(i - 1, 0), i)."""
    indices = rng.integers(side, size=n_pixels)
    return np.column_stack([np.maximum(indices - 1, 0), indices])
