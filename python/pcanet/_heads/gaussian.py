"""Gaussians of the feature vectors on a grid, whose parameters depend on the position."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import correlate1d

from .._runtime.native import core
from .._runtime.state_validation import validate_float_array, validate_state
from .._runtime.types import Array, Pair

_NEIGHBOR_SAMPLES = 150  # The covariance of a position's neighbors counts as this many samples.
_SHRINKAGE = 0.1  # The fraction of the shared covariance that is added to each.
_RELATIVE_FLOOR, _ABSOLUTE_FLOOR = 1e-4, 1e-5  # Of each variance; the features' unit is about 1.


def smooth_grid(grid: Array) -> Array:
    """Apply a 3x3 binomial filter along the first two axes, with edge padding."""
    for axis in 0, 1:
        grid = correlate1d(grid, [0.25, 0.5, 0.25], axis, mode="nearest")
    return grid


@dataclass(frozen=True, eq=False)
class GaussianField:
    """One mean for each cell or for all, and a covariance for each equal block of cells."""

    means: Array  # float32, of shape (rows, columns, n_features)
    # Of shape (rows, columns, n_features, padded n_features): upper triangles U, where U U^T is
    # the inverse covariance.
    factors: Array

    def compute_distances(self, features: Array, offset: Array) -> Array:
        """Return the Mahalanobis distance of each cell of `features` minus `offset`."""
        distances = np.empty(features.shape[:2], np.float32)
        core.compute_mahalanobis_distances(features, offset, self.means, self.factors, distances)
        return distances

    def validate_state(self, mean_grid: Pair, n_features: int) -> None:
        validate_float_array("means", self.means, *mean_grid, n_features, dtype=np.float32)
        factor_grid = self.factors.shape[:2]
        validate_state(self.factors.size and not np.mod(mean_grid, factor_grid).any(), "factors")
        shape = *factor_grid, n_features, _pad_feature_count(n_features)
        validate_float_array("factors", self.factors, *shape, dtype=np.float32)


@dataclass(frozen=True, eq=False)
class GridMoments:
    """The first and second moments of feature grids, which add up over images."""

    count: int  # of the samples of each mean
    sums: Array
    products: Array

    @classmethod
    def from_grids(cls, grids: Array, block_side: int) -> GridMoments:
        """Sum (n, rows, columns, d) `grids`. Square blocks of cells share a covariance."""
        n_features = grids.shape[3]
        blocks = _split_blocks(grids, block_side)
        samples = blocks.reshape(*blocks.shape[:2], -1, n_features)
        return cls(len(grids), grids.sum(axis=0, dtype=np.float64), samples.mT @ samples)

    def __add__(self, other: GridMoments) -> GridMoments:
        count = self.count + other.count
        return GridMoments(count, self.sums + other.sums, self.products + other.products)

    def fit_field(self, origin: Array) -> GaussianField:
        """Return the Gaussians of grids from which `origin` was subtracted."""
        means, block_side = self.sums / self.count, len(self.sums) // len(self.products)
        mean_products = GridMoments.from_grids(means[None], block_side).products
        covariances = (self.products / self.count - mean_products) / block_side**2
        neighbor_weight = _NEIGHBOR_SAMPLES / (_NEIGHBOR_SAMPLES + self.count * block_side**2)
        covariances += neighbor_weight * (smooth_grid(covariances) - covariances)
        # Weighting by the variance keeps a plain background from lowering the shared covariance.
        weights = np.einsum("ijkk->ij", covariances).clip(_ABSOLUTE_FLOOR)
        shared = np.einsum("ij,ijkl->kl", weights / weights.sum(), covariances)
        floor = _RELATIVE_FLOOR * weights.max() / len(shared) + _ABSOLUTE_FLOOR
        covariances += _SHRINKAGE * shared + floor * np.eye(len(shared))
        factors = np.zeros((*covariances.shape[:3], _pad_feature_count(len(shared))), np.float32)
        factors[..., : len(shared)] = _invert_lower_triangles(np.linalg.cholesky(covariances)).mT
        return GaussianField((origin + means).astype(np.float32), factors)


def _pad_feature_count(n_features: int) -> int:
    return core.FACTOR_ALIGNMENT * math.ceil(n_features / core.FACTOR_ALIGNMENT)


def _split_blocks(grids: Array, side: int) -> Array:
    """Return (n, rows, columns, d) `grids` as (block rows, block columns, n, side, side, d)."""
    count, height, width, n_features = grids.shape
    blocks = grids.reshape(count, height // side, side, width // side, side, n_features)
    return blocks.transpose(1, 3, 0, 2, 4, 5)


def _invert_lower_triangles(triangles: Array) -> Array:
    """Use forward substitution on all matrices at once, which is faster than LAPACK on each."""
    inverses = np.zeros_like(triangles)
    for row in range(triangles.shape[-1]):
        products = triangles[..., row : row + 1, :row] @ inverses[..., :row, :row]
        inverses[..., row, row] = 1 / triangles[..., row, row]
        inverses[..., row, :row] = -products[..., 0, :] * inverses[..., row, row, None]
    return inverses
