"""Compact image signatures: low-frequency DCT coefficients of the luminance, and the mean color."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from .._images.pixels import LUMA_WEIGHTS
from .._runtime.threads import use_single_blas_thread
from .._runtime.types import Array

N_FREQUENCIES = 12  # Along each axis.
_MIN_CONTRAST = 1e-6  # Relative to the mean luminance; anything lower is float32 rounding error.
# Emphasizes detail over the smooth gradients that unrelated images share. The DC weight is 0.
_FREQUENCY_WEIGHTS = (np.hypot(*np.mgrid[:N_FREQUENCIES, :N_FREQUENCIES]) / 4) ** 0.25


@dataclass(frozen=True, eq=False)
class Signatures:
    """The signatures of n images, about 320 bytes each.

    Attributes
    ----------
    coefficients : float16 array of shape (n, N_FREQUENCIES, N_FREQUENCIES)
        Weighted DCT coefficients with unit norm, or zeros for a constant image.
    contrasts : float32 array of shape (n,)
        The norm of the coefficients before normalization, divided by the mean luminance and
        clipped to the range from `_MIN_CONTRAST` to 1.
    mean_colors : float32 array of shape (n, n_channels)
    sizes : integer array of shape (n, 2)
        The height and width of each image.
    """

    coefficients: Array
    contrasts: Array
    mean_colors: Array
    sizes: Array

    def __len__(self) -> int:
        return len(self.sizes)

    def select(self, indices: Array) -> Signatures:
        return Signatures(*(values[indices] for values in vars(self).values()))


def compute_signatures(images: Iterable[Array]) -> Signatures:
    """Compute the signature of each image in one pass. The images may differ in size."""
    return concatenate_signatures([_compute_batch_signatures(batch) for batch in images])


def concatenate_signatures(batches: list[Signatures]) -> Signatures:
    """Join the signatures of batches or data sets that have the same number of channels."""
    fields = zip(*(vars(batch).values() for batch in batches), strict=True)
    return Signatures(*(np.concatenate(field) for field in fields))


def _compute_batch_signatures(batch: Array) -> Signatures:
    n_images, height, width, n_channels = batch.shape
    # JPEG stores the luma more precisely than the chroma.
    channel_weights = LUMA_WEIGHTS if n_channels == 3 else np.full(n_channels, 1 / n_channels)
    with use_single_blas_thread():
        pixels = batch.reshape(n_images, height, -1).astype(np.float32, copy=False)
        columns = (_make_dct_basis(height) @ pixels).reshape(n_images, -1, width, n_channels)
        luminance = columns @ np.asarray(channel_weights, np.float32)
        spectra = (luminance @ _make_dct_basis(width).T).astype(np.float64)
    coefficients = spectra * _FREQUENCY_WEIGHTS
    norms = np.linalg.norm(coefficients, axis=(1, 2))
    scales = np.maximum(np.abs(spectra[:, 0, 0]), norms)
    has_contrast = norms > _MIN_CONTRAST * scales
    coefficients[~has_contrast] = 0
    coefficients[has_contrast] /= norms[has_contrast, None, None]
    contrasts = np.full(n_images, _MIN_CONTRAST, np.float32)
    contrasts[has_contrast] = norms[has_contrast] / scales[has_contrast]
    mean_colors = columns[:, 0].mean(axis=1, dtype=np.float64).astype(np.float32)
    sizes = np.tile([height, width], (n_images, 1))
    return Signatures(coefficients.astype(np.float16), contrasts, mean_colors, sizes)


@lru_cache(maxsize=256)
def _make_dct_basis(length: int) -> Array:
    """Return the (N_FREQUENCIES, length) integrals of each cosine over each pixel.

    Integration, unlike sampling, makes the coefficients independent of the resolution.
    """
    frequencies = np.pi * np.arange(1, N_FREQUENCIES)[:, None]
    antiderivatives = np.sin(frequencies * np.linspace(0, 1, length + 1)) / frequencies
    cosines = np.sqrt(2) * np.diff(antiderivatives, axis=1)
    return np.vstack([np.full(length, 1 / length), cosines]).astype(np.float32)
