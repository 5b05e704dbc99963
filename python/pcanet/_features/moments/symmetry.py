"""The action of flips and 90-degree rotations on patches, channels and features.

The filters are the principal components of the patches under all eight elements of the dihedral
group. Each filter is therefore even or odd under a flip, and a transposition preserves it, negates
it or swaps it with a partner. Rotating an image then only permutes the rectified channels and the
entries of the moment matrices, so rotation-invariant features need no extra pass over the image.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.sparse

from ..._base.eigen import compute_leading_eigenvectors, normalize_eigenvectors
from ..._runtime.threads import use_single_blas_thread
from ..._runtime.types import Array

_RANK_TOLERANCE = 1e-6  # relative to the largest variance, for float32 data


class DihedralPermutations(NamedTuple):
    """The index permutations of three reflections, which generate the dihedral group."""

    mirror: Array  # left to right
    flip: Array  # top to bottom
    transpose: Array

    @classmethod
    def make_identity(cls, size: int) -> DihedralPermutations:
        return cls(*[np.arange(size)] * 3)

    def extend_to_grid(self, side: int) -> DihedralPermutations:
        """Return the permutations of a (side, side, n) array whose last axis `self` permutes."""
        indices = np.arange(side * side * len(self.mirror)).reshape(side, side, -1)
        transformed_grids = indices[:, ::-1], indices[::-1], indices.swapaxes(0, 1)
        return DihedralPermutations(
            *(
                grid[..., permutation].ravel()
                for grid, permutation in zip(transformed_grids, self, strict=True)
            )
        )

    def extend_to_activations(self, filters: Array) -> DihedralPermutations:
        """Return the permutations of [max(r, 0), max(-r, 0)], for the responses r to `filters`."""
        n_filters, permutations = len(filters), []
        for permutation in self:
            with use_single_blas_thread():
                inner_products = filters.take(permutation, axis=1) @ filters.T
            partners = np.where(
                filters.any(axis=1), abs(inner_products).argmax(axis=1), np.arange(n_filters)
            )
            is_negated = inner_products[np.arange(n_filters), partners] < 0
            positive_channels = partners + n_filters * is_negated
            permutations.append(
                np.concatenate(
                    [positive_channels, (positive_channels + n_filters) % (2 * n_filters)]
                )
            )
        return DihedralPermutations(*permutations)

    def extend_to_moments(self) -> DihedralPermutations:
        """Return the permutations of the upper triangle of v v^T, for v = [x, constant]."""
        side = len(self.mirror) + 1
        row_indices, column_indices = np.triu_indices(side)
        indices = np.empty((side, side), np.intp)
        indices[row_indices, column_indices] = indices[column_indices, row_indices] = np.arange(
            len(row_indices)
        )
        permutations = (
            np.pad(permutation, (0, 1), constant_values=side - 1) for permutation in self
        )
        return DihedralPermutations(
            *(
                indices[permutation[row_indices], permutation[column_indices]]
                for permutation in permutations
            )
        )


def enumerate_group(generators: Sequence[Array], size: int) -> Array:
    """Return the product of each subset of `generators`, as (2 ** len(generators), size)."""
    products = [np.arange(size)]
    for generator in generators:
        products += [product[generator] for product in products]
    return np.array(products)


def compute_orbits(generators: Sequence[Array], size: int) -> list[Array]:
    """Return the orbits of range(size), as one (orbit_size, n_orbits) array per orbit size."""
    members = np.sort(enumerate_group(generators, size), axis=0)
    members = members[:, members[0] == np.arange(size)]
    stabilizer_sizes = (members == members[0]).sum(axis=0)
    return [members[::step, stabilizer_sizes == step] for step in np.unique(stabilizer_sizes)]


def compute_equivariant_filters(
    covariance: Array, permutations: DihedralPermutations, n_filters: int
) -> tuple[Array, Array]:
    """Return at most `n_filters` unit-norm principal components, and their variances."""
    transposed_covariance = covariance[np.ix_(permutations.transpose, permutations.transpose)]
    covariance = (covariance + transposed_covariance) / 2  # the bases symmetrize over the two flips
    candidates = []
    for signs in [(1, 1, 1), (1, 1, -1), (-1, -1, 1), (-1, -1, -1), (-1, 1)]:
        basis = _build_symmetry_basis(permutations, signs)
        if basis.shape[0] == 0:
            continue
        projected_covariance = basis @ (basis @ covariance).T
        variances, vectors = compute_leading_eigenvectors(
            projected_covariance, min(n_filters, len(projected_covariance))
        )
        for variance, component in zip(
            variances, normalize_eigenvectors(vectors @ basis), strict=True
        ):
            has_partner = len(signs) == 2
            candidates.append(
                (
                    variance,
                    [component, component[permutations.transpose]] if has_partner else [component],
                )
            )
    candidates.sort(key=lambda candidate: -candidate[0])
    min_variance = max(_RANK_TOLERANCE * candidates[0][0], 0)
    kept_filters: list[Array] = []
    kept_variances = []
    for variance, filters in candidates:
        if variance > min_variance and len(kept_filters) + len(filters) <= n_filters:
            kept_filters += filters
            kept_variances += [variance] * len(filters)
    return np.reshape(kept_filters, (-1, len(covariance))), np.array(kept_variances)


def _build_symmetry_basis(
    permutations: DihedralPermutations, signs: tuple[int, ...]
) -> scipy.sparse.csr_array:
    """Return an orthonormal basis of the vectors that reflection i multiplies by `signs[i]`."""
    size = len(permutations.mirror)
    products = enumerate_group(permutations[: len(signs)], size)
    members = products[:, products.min(axis=0) == np.arange(size)]
    weights = np.prod(list(itertools.product(*([1.0, sign] for sign in reversed(signs)))), axis=1)
    values = np.repeat(weights, members.shape[1])
    row_indices = np.tile(np.arange(members.shape[1]), len(members))
    basis = scipy.sparse.csr_array(
        (values, (row_indices, members.ravel())), (members.shape[1], size)
    )
    norms = np.sqrt(basis.multiply(basis).sum(axis=1))
    nonzero_rows = np.flatnonzero(norms)
    return scipy.sparse.csr_array(basis[nonzero_rows].multiply(1 / norms[nonzero_rows, None]))
