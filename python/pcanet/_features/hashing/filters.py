"""The filter banks of a PCANet: PCA, LDA, random, DCT and user-supplied."""

import math
from collections.abc import Iterable

import numpy as np
import scipy.fft

from ..._base.eigen import compute_leading_eigenvectors, normalize_eigenvectors
from ..._runtime.arrays import as_real_array
from ..._runtime.checks import format_size
from ..._runtime.threads import use_single_blas_thread
from ..._runtime.types import Array

type BankShape = tuple[int, int, int, int]  # n_filters, n_channels, height, width

_RANK_TOLERANCE = 1e-13  # relative to the largest eigenvalue
_LDA_RIDGE = 1e-4  # relative to the mean variance; keeps LDA from selecting noise directions


def check_patch_rank(shape: BankShape) -> None:
    n_filters, n_channels, *patch_size = shape
    if n_filters > (rank := n_channels * (math.prod(patch_size) - 1)):
        raise ValueError(
            f"n_filters is {n_filters}, but {format_size(patch_size)} patches of {n_channels} "
            f"channel(s) have rank {rank} at most; use fewer filters or a larger patch_size"
        )


def remove_patch_means(scatter: Array, n_channels: int) -> Array:
    """Return H S H: the scatter matrix S after subtracting each patch's per-channel mean."""
    patch_area = len(scatter) // n_channels
    blocks = scatter.reshape(n_channels, patch_area, n_channels, patch_area)
    blocks = blocks - blocks.mean(axis=1, keepdims=True)
    blocks -= blocks.mean(axis=3, keepdims=True)
    return np.reshape(blocks, scatter.shape)


def _normalize_bank(vectors: Array, shape: BankShape) -> Array:
    """Reshape `vectors` to unit-norm filters with zero-mean channels and deterministic signs."""
    bank = vectors.reshape(shape)
    flat_filters = (bank - bank.mean(axis=(2, 3), keepdims=True)).reshape(shape[0], -1)
    return normalize_eigenvectors(flat_filters).reshape(shape)


def _compute_eigenfilters(matrix: Array, metric: Array | None, shape: BankShape) -> Array:
    eigenvalues, eigenvectors = compute_leading_eigenvectors(matrix, shape[0], metric)
    if (rank := int((eigenvalues > _RANK_TOLERANCE * abs(eigenvalues[0])).sum())) < shape[0]:
        raise ValueError(
            f"n_filters is {shape[0]}, but the patches of these images have rank "
            f"{rank}; use fewer filters, or more varied images"
        )
    return _normalize_bank(eigenvectors, shape)


def compute_pca_filters(covariance: Array, shape: BankShape) -> Array:
    return _compute_eigenfilters(covariance, None, shape)


def compute_lda_filters(between_class: Array, total_covariance: Array, shape: BankShape) -> Array:
    """Return the filters that maximize the ratio of between-class to total variance."""
    ridge = _LDA_RIDGE * np.trace(total_covariance) / len(total_covariance) or 1.0
    return _compute_eigenfilters(
        between_class, total_covariance + ridge * np.eye(len(total_covariance)), shape
    )


def sample_random_filters(rng: np.random.RandomState, shape: BankShape) -> Array:
    return _normalize_bank(rng.standard_normal(shape), shape)


def compute_dct_filters(shape: BankShape) -> Array:
    """Return the lowest-frequency DCT basis functions that are not spatially constant."""
    channel, row, column = np.indices(shape[1:]).reshape(3, -1)
    frequency = row + column
    order = np.lexsort((row, channel, frequency + channel))
    impulses = np.zeros((shape[0], len(order)))
    impulses[np.arange(shape[0]), order[frequency[order] > 0][: shape[0]]] = 1
    return _normalize_bank(
        scipy.fft.idctn(impulses.reshape(shape), axes=(1, 2, 3), norm="ortho"), shape
    )


def validate_filter_banks(banks: Iterable[object]) -> list[Array]:
    """Return float64 copies of `banks`, with the mean of each filter channel subtracted."""
    validated_banks = []
    for stage, array in enumerate(banks):
        bank = np.array(as_real_array("filters", array), np.float64, order="C")
        if bank.ndim != 4 or bank.size == 0 or (stage > 0 and bank.shape[1] != 1):
            raise ValueError(
                f"filters[{stage}] has shape {bank.shape}; pass a list with one (L, C, k1, k2) "
                "array per stage, where C is 1 after the first stage"
            )
        if not np.isfinite(bank).all():
            raise ValueError(f"filters[{stage}] contains NaN or infinity")
        means = bank.mean(axis=(2, 3), keepdims=True)
        # Zero-mean filters are not modified, so that learned ones reproduce their features.
        validated_banks.append(bank - means if abs(means).max() > 1e-14 * abs(bank).max() else bank)
    return validated_banks


def compute_explained_variance(bank: Array, covariance: Array) -> Array:
    """Compute f^T C f for each filter f in `bank`. For PCA filters these are the eigenvalues."""
    flat_filters = bank.reshape(len(bank), -1)
    with use_single_blas_thread():
        return np.asarray(((covariance @ flat_filters.T).T * flat_filters).sum(axis=1))
