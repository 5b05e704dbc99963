"""Measures how well the images of a gallery are aligned."""

import numpy as np
from sklearn.preprocessing import normalize

from ..._images.batches import ImageBatches
from ..._runtime.threads import use_single_blas_thread
from ..._runtime.types import Array

_THUMBNAIL_SIDE = 16
_MAX_ALIGNMENT_IMAGES = 500


def measure_alignment(images: ImageBatches) -> float:
    """Return the mean correlation between the grayscale thumbnails of two of the images."""
    sample = images.sample(_MAX_ALIGNMENT_IMAGES)
    thumbnails = np.concatenate([_make_thumbnails(batch) for batch in sample], dtype=float)
    thumbnails = normalize(thumbnails - thumbnails.mean(axis=1, keepdims=True))
    n_pairs = max(1, len(thumbnails) * (len(thumbnails) - 1))
    return float(((thumbnails.sum(axis=0) ** 2).sum() - (thumbnails**2).sum()) / n_pairs)


def _make_thumbnails(batch: Array) -> Array:
    n_images, height, width, _ = batch.shape
    grayscale = batch.mean(axis=3, dtype=np.float32)
    with use_single_blas_thread():
        thumbnails = _make_box_filter(height) @ grayscale @ _make_box_filter(width).T
    return np.asarray(thumbnails.reshape(n_images, -1))


def _make_box_filter(length: int) -> Array:
    """Return the (_THUMBNAIL_SIDE, length) overlaps of thumbnail pixels with input pixels."""
    edges = np.linspace(0, _THUMBNAIL_SIDE, length + 1)
    coverage = (edges - np.arange(_THUMBNAIL_SIDE)[:, None]).clip(0, 1)
    return np.diff(coverage, axis=1).astype(np.float32)
