"""Finds the pairs of images that are exact duplicates or near-duplicates.

The distance between two images is 1 minus the correlation of their signatures, minimized over
flips and 90-degree rotations. Near-duplicates satisfy two conditions:

1. Their distance is within the error that resizing, a change of brightness or lossy compression
   introduces. Compression error is absolute, so the tolerance grows as the contrast falls.
2. From each of the two, a gap in the sorted distances separates the other from the remaining
   images. Frames from a fixed camera are all similar, but have no such gap.
"""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np

from .._base.groups import find_connected_groups
from .._runtime.arrays import split_range
from .._runtime.threads import use_single_blas_thread
from .._runtime.types import Array
from .index import find_approximate_neighbors
from .signatures import N_FREQUENCIES, Signatures

EXACT_SIMILARITY = 1 - 1e-6  # At least this similar, two images differ only by rounding error.

_N_CANDIDATES = 16  # Also the largest number of non-identical versions of one image.
_BASE_TOLERANCE = 0.006
_COMPRESSION_ERROR = 0.012  # Relative to the mean luminance.
_MAX_COMPRESSION_TOLERANCE = 0.5
_MAX_GAP_RATIO = 0.65
# Compression preserves the mean color, so a pair whose colors differ needs a closer match.
_COLOR_TOLERANCE, _COLOR_PENALTY = 0.025, 2.0
_INDEX_CONTRAST_WEIGHT = 0.2
_BLOCK_SIZE = 256


class DuplicatePairs(NamedTuple):
    """Pairs of duplicates among `n_images` images, with `first < second` in each pair.

    Images with identical signatures are each paired with the first of them only, which also
    represents them in pairs with other images. `similarities` holds correlations, at most 1.
    """

    n_images: int
    first: Array
    second: Array
    similarities: Array

    def compute_groups(self, min_similarity: float = 0) -> Array:
        """Return each image's connected component under the pairs of at least `min_similarity`."""
        is_kept = self.similarities >= min_similarity
        return find_connected_groups(self.n_images, self.first[is_kept], self.second[is_kept])


def find_duplicate_pairs(signatures: Signatures, n_threads: int = 1) -> DuplicatePairs:
    """Find the duplicates among `signatures`. To compare two data sets, concatenate theirs."""
    representatives = _find_identical(signatures)
    is_repeat = representatives != np.arange(len(signatures))
    repeats = np.flatnonzero(is_repeat)
    # A constant image has no correlation with any other.
    search_indices = np.flatnonzero(~is_repeat & signatures.coefficients.any(axis=(1, 2)))
    with use_single_blas_thread():
        first, second, distances = _find_near_duplicates(
            signatures.select(search_indices), n_threads
        )
    return DuplicatePairs(
        len(signatures),
        np.concatenate([representatives[repeats], search_indices[first]]),
        np.concatenate([repeats, search_indices[second]]),
        np.concatenate([np.ones(len(repeats)), 1 - distances.astype(np.float64)]),
    )


def _find_identical(signatures: Signatures) -> Array:
    """Return, for each image, the index of the first image with the same signature."""
    first_indices: dict[bytes, int] = {}
    pairs = zip(signatures.coefficients, signatures.mean_colors, strict=True)
    keys = (coefficients.tobytes() + color.tobytes() for coefficients, color in pairs)
    return np.array([first_indices.setdefault(key, index) for index, key in enumerate(keys)])


def _find_near_duplicates(signatures: Signatures, n_threads: int) -> tuple[Array, Array, Array]:
    """Return the two indices and the distance of each pair in which both images match the other."""
    n_images = len(signatures)
    if n_images < 2:
        return np.empty(0, np.intp), np.empty(0, np.intp), np.empty(0)
    candidates = find_approximate_neighbors(
        _compute_invariants(signatures), _N_CANDIDATES, n_threads
    )
    match_block = partial(_match_candidates, signatures, candidates)
    with ThreadPoolExecutor(n_threads) as executor:
        matches = list(executor.map(match_block, split_range(n_images, _BLOCK_SIZE)))
    first, second, distances = map(np.concatenate, zip(*matches, strict=True))
    is_kept = (first < second) & np.isin(first * n_images + second, second * n_images + first)
    return first[is_kept], second[is_kept], distances[is_kept]


def _compute_invariants(signatures: Signatures) -> Array:
    """Return (n, d) float32 vectors that flips and 90-degree rotations do not change.

    A flip negates the odd frequencies along one axis, and a transposition swaps the two axes.
    """
    rows, columns = np.triu_indices(N_FREQUENCIES, 1)
    magnitudes = np.abs(signatures.coefficients).astype(np.float32)
    upper, lower = magnitudes[:, rows, columns], magnitudes[:, columns, rows]
    diagonal = magnitudes.diagonal(axis1=1, axis2=2)
    contrasts = _INDEX_CONTRAST_WEIGHT * np.log(signatures.contrasts)[:, None]
    return np.hstack([np.maximum(upper, lower), np.minimum(upper, lower), diagonal, contrasts])


def _match_candidates(
    signatures: Signatures, all_candidates: Array, block: slice
) -> tuple[Array, Array, Array]:
    """Return the query index, candidate index and distance of each candidate that matches."""
    queries, candidates = np.arange(block.start, block.stop), all_candidates[block]
    coefficients, colors = signatures.coefficients, signatures.mean_colors
    distances = _compute_distances(coefficients[queries], coefficients[candidates])
    distances[candidates < 0] = 1

    query_colors = colors[queries, None].astype(np.float64)
    color_errors = np.linalg.norm(colors[candidates] - query_colors, axis=2)
    same_color = color_errors <= _COLOR_TOLERANCE * np.linalg.norm(query_colors, axis=2)
    penalties = np.where(same_color, 1, _COLOR_PENALTY)
    contrasts = np.minimum(signatures.contrasts[queries, None], signatures.contrasts[candidates])
    compression = np.minimum((_COMPRESSION_ERROR / contrasts) ** 2, _MAX_COMPRESSION_TOLERANCE)
    is_close = distances <= _BASE_TOLERANCE + compression / penalties

    is_match = is_close & _is_before_gap(distances * penalties, is_close)
    return queries[np.nonzero(is_match)[0]], candidates[is_match], distances[is_match]


def _compute_distances(queries: Array, candidates: Array) -> Array:
    """Return the (n, k) distances from `queries` (n, f, f) to their `candidates` (n, k, f, f)."""
    n_queries, n_candidates = candidates.shape[:2]
    signs = np.resize(np.float32([1, -1]), N_FREQUENCIES)
    flips = [
        np.outer(vertical_signs, horizontal_signs)
        for vertical_signs in (signs**2, signs)
        for horizontal_signs in (signs**2, signs)
    ]
    flipped_queries = queries[:, None] * np.array(flips)
    orientations = np.hstack([flipped_queries, flipped_queries.swapaxes(2, 3)]).reshape(
        n_queries, 8, -1
    )
    targets = candidates.reshape(n_queries, n_candidates, -1).astype(np.float32)
    best_orientations = (targets @ orientations.swapaxes(1, 2)).argmax(axis=2)
    # For unit vectors, |a - b|^2 / 2 equals 1 - a . b, and has no cancellation error.
    targets -= orientations[np.arange(n_queries)[:, None], best_orientations]
    return np.asarray(np.einsum("nkd,nkd->nk", targets, targets) / 2)


def _is_before_gap(distances: Array, is_close: Array) -> Array:
    """Return a mask of the entries of each row up to the last close one that precedes a gap."""
    order = distances.argsort(axis=1, kind="stable")
    ascending = np.take_along_axis(distances, order, axis=1)
    precedes_gap = ascending[:, :-1] <= _MAX_GAP_RATIO * ascending[:, 1:]
    precedes_gap &= np.take_along_axis(is_close, order, axis=1)[:, :-1]
    cutoffs = np.where(precedes_gap, ascending[:, :-1], -1).max(axis=1, keepdims=True)
    return np.asarray(distances <= cutoffs)
