"""Approximate nearest neighbors through an inverted file index, in O(n^1.5) time."""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from .._base.groups import get_group_members
from .._heads.top_k import TopK, merge_top_k, select_top_k
from .._runtime.arrays import get_spaced_indices, split_range
from .._runtime.types import Array

_N_PROBES = 8  # The number of cells that each vector is compared with.
_MIN_CELL_SIZE = 128  # On average. Up to _N_PROBES * _MIN_CELL_SIZE vectors, the search is exact.
_KMEANS_ITERATIONS = 3
_KMEANS_SAMPLES_PER_CELL = 32
_MAX_BLOCK_VALUES = 1 << 20


def find_approximate_neighbors(vectors: Array, n_neighbors: int, n_threads: int = 1) -> Array:
    """Return the (n, n_neighbors) indices of the vectors nearest to each of `vectors` (n, d).

    The metric is Euclidean. A vector is not its own neighbor. The index is -1 where the probed
    cells hold fewer than `n_neighbors` other vectors.
    """
    vectors = vectors - vectors.mean(axis=0)  # Avoids cancellation between similar vectors.
    n_cells = math.ceil(min(len(vectors) / _MIN_CELL_SIZE, math.sqrt(_N_PROBES * len(vectors))))
    centroids = _fit_centroids(vectors, n_cells if n_cells > _N_PROBES else 1)
    probed_cells = _search_exhaustively(vectors, centroids, _N_PROBES)[1]
    cell_members = {
        probed_cells[cell[0], 0]: cell for cell in get_group_members(probed_cells[:, 0])
    }

    n_kept = n_neighbors + 1  # A vector also finds itself.

    def search_cell(probes: Array) -> tuple[Array, TopK]:
        queries = probes // probed_cells.shape[1]
        members = cell_members[probed_cells.flat[probes[0]]]
        scores, positions = _search_exhaustively(vectors[queries], vectors[members], n_kept)
        return queries, (scores, members[positions])

    tasks = get_group_members(probed_cells.ravel())
    tasks = [probes for probes in tasks if probed_cells.flat[probes[0]] in cell_members]
    distances = np.full((len(vectors), n_kept), np.inf, np.float32)
    indices = np.full(distances.shape, -1)
    with ThreadPoolExecutor(n_threads) as executor:
        for queries, cell_result in executor.map(search_cell, tasks, buffersize=2 * n_threads):
            previous_result = distances[queries], indices[queries]
            distances[queries], indices[queries] = merge_top_k(previous_result, cell_result, n_kept)
    distances[indices == np.arange(len(vectors))[:, None]] = np.inf
    distances, positions = select_top_k(distances, n_neighbors)
    return np.where(np.isfinite(distances), np.take_along_axis(indices, positions, axis=1), -1)


def _fit_centroids(vectors: Array, n_cells: int) -> Array:
    """Run Lloyd's algorithm on a sample. scikit-learn's result depends on the thread count."""
    sample = vectors[get_spaced_indices(len(vectors), _KMEANS_SAMPLES_PER_CELL * n_cells)]
    centroids = sample[get_spaced_indices(len(sample), n_cells)]
    for _ in range(_KMEANS_ITERATIONS):
        cells = _search_exhaustively(sample, centroids, 1)[1][:, 0]
        centroids = np.array([sample[members].mean(axis=0) for members in get_group_members(cells)])
    return centroids


def _search_exhaustively(queries: Array, targets: Array, k: int) -> tuple[Array, Array]:
    """Return the top `k` targets for each query, scored by |target|^2 / 2 - query . target.

    For one query, this score increases with the Euclidean distance.
    """
    half_norms = np.einsum("ij,ij->i", targets, targets) / 2
    blocks = split_range(len(queries), _MAX_BLOCK_VALUES // len(targets))
    results = [select_top_k(half_norms - queries[block] @ targets.T, k) for block in blocks]
    scores, indices = map(np.concatenate, zip(*results, strict=True))
    return scores, indices
