"""Principal component analysis through the Gram matrix, for dense or sparse features."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from .._runtime.arrays import split_range
from .._runtime.memory import check_memory_limit
from .._runtime.threads import use_single_blas_thread
from .._runtime.types import Array
from .._sparse.csr import FeatureMatrix, to_dense
from .eigen import compute_leading_eigenvectors, normalize_eigenvectors

MIN_RELATIVE_VARIANCE = 1e-6  # Relative to the largest; anything lower is float32 rounding error.
_VALUES_PER_BLOCK = 1 << 22  # Fixed, so that no sum depends on the thread count.


class PrincipalComponents(NamedTuple):
    axes: Array  # float32 unit vectors, of shape (n_features, rank).
    deviations: Array  # The standard deviation of the samples along each axis.
    offset: Array  # The coordinates of the mean sample along the axes.


def fit_pca(
    features: FeatureMatrix, max_components: int, n_threads: int = 1
) -> PrincipalComponents:
    """Compute at most `max_components` components of `features` (n_samples, n_features).

    Components past the rank are omitted. The result, including signs, does not depend on
    `n_threads`. Time is cubic in the smaller of the two dimensions.
    """
    n_samples, n_features = features.shape
    n_components = min(max_components, n_samples, n_features)
    check_memory_limit("the principal axes", 8 * n_features * n_components, "use fewer components")
    scale = float(max(features.max(), -features.min())) or 1.0  # Keeps the squares within range.
    by_column = features if isinstance(features, np.ndarray) else features.tocsc()
    blocks = split_range(n_features, _VALUES_PER_BLOCK // n_samples)
    mean = np.empty(n_features)

    def read_centered_block(block: slice) -> Array:
        columns = to_dense(by_column[:, block])
        mean[block] = columns.mean(axis=0, dtype=np.float64)
        return np.asarray((columns - mean[block]) / scale, np.float32)

    def compute_gram(block: slice) -> Array:
        centered_block = read_centered_block(block)
        return np.asarray(centered_block @ centered_block.T)

    with use_single_blas_thread(), ThreadPoolExecutor(n_threads) as executor:
        if n_samples <= n_features:
            gram = np.zeros((n_samples, n_samples), np.float32)
            for block_gram in executor.map(compute_gram, blocks, buffersize=n_threads):
                gram += block_gram
        else:
            centered_block = np.hstack([read_centered_block(block) for block in blocks])
            gram = centered_block.T @ centered_block
    eigenvalues, vectors = compute_leading_eigenvectors(gram, n_components)
    rank = np.count_nonzero(eigenvalues > MIN_RELATIVE_VARIANCE * eigenvalues[0])
    singular_values, vectors = np.sqrt(eigenvalues[:rank]), vectors[:rank]

    with use_single_blas_thread(), ThreadPoolExecutor(n_threads) as executor:
        # The signs are always fixed on the left singular vectors.
        left_vectors = normalize_eigenvectors(
            vectors if n_samples <= n_features else vectors @ centered_block.T
        )
        weights = (left_vectors.T / singular_values).astype(np.float32)
        axes = np.vstack(
            list(executor.map(lambda block: read_centered_block(block).T @ weights, blocks))
        )
        offset = np.einsum("i,ij->j", mean, axes)
    deviations = scale * singular_values.astype(np.float64) / max(1, n_samples - 1) ** 0.5
    return PrincipalComponents(axes, deviations, offset)
