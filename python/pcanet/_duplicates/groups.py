"""Groups of duplicates in a labeled data set, which a validation split must keep together."""

import numpy as np

from .._base.labels import split_stratified
from .._images.batches import ImageBatches
from .._runtime.types import Array
from .matching import EXACT_SIMILARITY, DuplicatePairs, find_duplicate_pairs
from .signatures import Signatures, compute_signatures

_MIN_FIXED_CAMERA_FRAMES = 4


def find_duplicate_groups(
    signatures: Signatures, class_indices: Array, n_threads: int = 1
) -> Array:
    """Return each image's group number. For regression, pass all zeros as `class_indices`."""
    return group_duplicate_pairs(find_duplicate_pairs(signatures, n_threads), class_indices)


def group_duplicate_pairs(
    pairs: DuplicatePairs,
    class_indices: Array,
    max_fraction: float = 0.5,
    exact_similarity: float = EXACT_SIMILARITY,
) -> Array:
    """Return each image's group number. Duplicates share a group even if their classes differ.

    A small class from a fixed camera looks like versions of one image. So a group that holds more
    than `max_fraction` of a class is split again, into images of at least `exact_similarity`.
    """
    groups, exact_groups = pairs.compute_groups(), pairs.compute_groups(exact_similarity)
    distinct_indices = np.unique(exact_groups, return_index=True)[1]
    class_sizes = np.bincount(class_indices[distinct_indices])
    (group_ids, class_ids), counts = np.unique(
        [groups[distinct_indices], class_indices[distinct_indices]], axis=1, return_counts=True
    )
    is_fixed_camera = (counts >= _MIN_FIXED_CAMERA_FRAMES) & (
        counts > max_fraction * class_sizes[class_ids]
    )
    is_split = np.isin(groups, group_ids[is_fixed_camera])
    return np.unique(np.where(is_split, len(groups) + exact_groups, groups), return_inverse=True)[1]


def split_by_duplicate_groups(
    images: ImageBatches, class_indices: Array, test_fraction: float, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Return training and test indices, stratified by class, with no duplicates across the two."""
    groups = find_duplicate_groups(compute_signatures(images), class_indices, images.n_threads)
    first_indices = np.unique(groups, return_index=True)[1]
    is_test = np.isin(groups, split_stratified(class_indices[first_indices], test_fraction, rng)[1])
    return np.flatnonzero(~is_test), np.flatnonzero(is_test)
