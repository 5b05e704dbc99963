"""Eigenvectors that do not depend on the thread count, including their signs."""

import numpy as np
import scipy.linalg
from scipy.sparse.linalg import LinearOperator, eigsh

from .._runtime.threads import use_single_blas_thread
from .._runtime.types import Array

_MIN_LANCZOS_SIZE = 1500  # A dense solver takes cubic time in the matrix order.


def compute_leading_eigenvectors(
    matrix: Array | LinearOperator, count: int, metric: Array | None = None
) -> tuple[Array, Array]:
    """Compute the `count` largest eigenvalues, descending, and their eigenvectors as rows.

    `matrix` is symmetric. A positive definite `metric` makes it a generalized eigenproblem.
    """
    size = matrix.shape[0]
    with use_single_blas_thread():
        if metric is None and should_use_lanczos(size, count):
            initial_vector = np.random.default_rng(0).standard_normal((size,))
            if not (matrix @ initial_vector).any():
                return np.zeros(count), np.eye(count, size)
            values, vectors = eigsh(matrix, count, which="LA", v0=initial_vector, tol=1e-11)
        else:
            index_range = size - count, size - 1
            values, vectors = scipy.linalg.eigh(matrix, metric, subset_by_index=index_range)
    return values[::-1], vectors.T[::-1]


def should_use_lanczos(size: int, count: int) -> bool:
    """Return whether Lanczos iteration is faster for `count` eigenvectors of order `size`."""
    return size >= max(_MIN_LANCZOS_SIZE, 50 * count)


def normalize_eigenvectors(vectors: Array) -> Array:
    """Scale each row of `vectors` to unit norm, with a sign independent of the input's."""
    # Filters are often antisymmetric, so the sign of the largest entry would be ambiguous.
    sign_reference = np.sqrt(np.arange(2, vectors.shape[1] + 2) * np.pi) * 1e3 % 1
    signed_norms = np.copysign(
        np.linalg.norm(vectors, axis=1), (vectors * sign_reference).sum(axis=1)
    )
    return np.ascontiguousarray(vectors / signed_norms[:, None])
