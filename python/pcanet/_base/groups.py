"""Groups of related samples, which a validation split must not separate."""

import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike
from scipy.sparse.csgraph import connected_components

from .._runtime.types import Array


def encode_groups(groups: ArrayLike | None, n_samples: int) -> Array:
    """Encode `groups` of any dtype as integers from 0. With None, each sample is a group."""
    if groups is None:
        return np.arange(n_samples)
    group_ids = np.asarray(groups)
    if group_ids.shape != (n_samples,):
        raise ValueError(
            f"groups must have one entry for each of the {n_samples} images, "
            f"but has shape {group_ids.shape}"
        )
    return np.unique(
        group_ids.astype(str) if group_ids.dtype == object else group_ids, return_inverse=True
    )[1]


def get_group_members(groups: Array) -> list[Array]:
    """Return the sample indices of each group, in ascending order."""
    order = np.argsort(groups, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(groups[order])) + 1)


def find_connected_groups(n_samples: int, sources: Array, destinations: Array) -> Array:
    """Label the connected components of the graph with edges `sources[i]`-`destinations[i]`."""
    adjacency = scipy.sparse.coo_array(
        (np.ones(len(sources), bool), (sources, destinations)), (n_samples, n_samples)
    )
    return np.asarray(connected_components(adjacency, directed=False)[1])


def merge_groups(groups: Array, other_groups: Array) -> Array:
    """Return the grouping that joins samples with the same `groups` or `other_groups` value."""
    return find_connected_groups(2 * len(groups), groups, len(groups) + other_groups)[groups]


def draw_random_ranks(strata: Array, rng: np.random.Generator) -> Array:
    """Return each sample's rank, from 0, in a random permutation of its stratum."""
    order = rng.permutation(len(strata))
    order = order[np.argsort(strata[order], kind="stable")]
    counts, ranks = np.bincount(strata), np.empty(len(strata), np.intp)
    ranks[order] = np.arange(len(strata)) - np.repeat(counts.cumsum() - counts, counts)
    return ranks
