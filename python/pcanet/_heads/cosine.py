"""Cosine nearest-neighbor search in a gallery that is read one batch at a time."""

import math
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from sklearn.utils.extmath import row_norms, safe_sparse_dot

from .._runtime.arrays import split_range
from .._runtime.fork import defer_fork
from .._runtime.types import Array
from .._sparse.csr import FeatureMatrix
from .top_k import TopK, merge_top_k, select_top_k


def search_by_cosine(
    queries: FeatureMatrix, gallery_batches: Iterable[FeatureMatrix], k: int, n_threads: int
) -> TopK:
    """Return the distances and indices of the `k` gallery rows nearest to each query.

    The indices count rows across the batches. Only one batch is in memory at a time.
    """
    # Sparse queries are transposed once, so that no gallery batch needs to be.
    transposed_queries = queries.T if isinstance(queries, np.ndarray) else queries.T.tocsr()
    query_norms = _compute_norms(queries)

    def compute_distances(samples: FeatureMatrix) -> Array:
        with defer_fork():
            products = safe_sparse_dot(samples, transposed_queries, dense_output=True)
        return np.asarray(
            np.clip(1 - products / _compute_norms(samples)[:, None] / query_norms, 0, 2)
        )

    top_k: TopK = np.empty((len(query_norms), 0)), np.empty((len(query_norms), 0), np.intp)
    n_searched = 0
    with ThreadPoolExecutor(n_threads) as executor:
        for batch in gallery_batches:
            if isinstance(batch, np.ndarray):  # The BLAS has its own threads.
                distances = compute_distances(batch)
            else:
                row_slices = split_range(batch.shape[0], math.ceil(batch.shape[0] / n_threads))
                tasks = (batch[row_slice] for row_slice in row_slices)
                distances = np.vstack(list(executor.map(compute_distances, tasks)))
            distances, indices = select_top_k(distances.T, k)
            top_k = merge_top_k(top_k, (distances, n_searched + indices), k)
            n_searched += batch.shape[0]
    return top_k


def _compute_norms(samples: FeatureMatrix) -> Array:
    """Return the L2 norms, with 1 for a zero row, whose cosine with any other is then 0."""
    norms: Array = row_norms(samples)
    norms[norms == 0] = 1
    return norms
