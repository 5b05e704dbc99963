"""Selection of the k smallest distances, from one block or from a stream of blocks."""

import numpy as np

from .._runtime.types import Array

type TopK = tuple[Array, Array]  # Ascending distances and their indices, both of shape (n, k).


def select_top_k(distances: Array, k: int) -> TopK:
    """Return the `k` smallest values of each row of `distances` (n, m), and their column indices.

    Ties go to the lower index. With `k` greater than m, all m columns are returned.
    """
    k = min(k, distances.shape[1])
    cutoffs = np.partition(distances, k - 1, axis=1)[:, k - 1 : k]
    is_selected = distances <= cutoffs
    n_excess = np.count_nonzero(is_selected, axis=1) - k
    if len(tied_rows := np.flatnonzero(n_excess)):
        is_tied = distances[tied_rows] == cutoffs[tied_rows]
        rank_from_end = is_tied[:, ::-1].cumsum(axis=1)[:, ::-1]
        is_selected[tied_rows] &= ~is_tied | (rank_from_end > n_excess[tied_rows, None])
    indices = np.flatnonzero(is_selected).reshape(-1, k) % distances.shape[1]
    selected_distances = distances[is_selected].reshape(-1, k)
    order = selected_distances.argsort(axis=1, kind="stable")
    return np.take_along_axis(selected_distances, order, axis=1), np.take_along_axis(
        indices, order, axis=1
    )


def merge_top_k(first: TopK, second: TopK, k: int) -> TopK:
    """Return the top `k` of two results for the same queries. Ties go to `first`."""
    distances, positions = select_top_k(np.hstack([first[0], second[0]]), k)
    return distances, np.take_along_axis(np.hstack([first[1], second[1]]), positions, axis=1)
