"""Class label encoding and stratified validation splits."""

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import assert_all_finite, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from .._runtime.arrays import decode_byte_strings
from .._runtime.checks import check_fraction
from .._runtime.types import Array
from .groups import draw_random_ranks


def encode_labels(y: ArrayLike | None, n_samples: int) -> tuple[Array, Array]:
    """Return the sorted classes of `y`, and each sample's int32 class index."""
    if y is None:
        raise ValueError("a classifier requires y to be passed, but the target y is None")
    column = decode_byte_strings(column_or_1d(y, warn=True))
    if len(column) != n_samples:
        raise ValueError(
            f"inconsistent numbers of samples: {n_samples} inputs, {len(column)} labels"
        )
    assert_all_finite(column, input_name="y")
    check_classification_targets(np.tile(column, 2))  # Tiling avoids a warning on unique labels.
    classes, labels = np.unique(column, return_inverse=True)
    if len(classes) < 2:
        raise ValueError(f"y has only one class ({classes[0]}); training needs at least two")
    return classes, labels.astype(np.int32)


def select_top_classes(classes: Array, scores: Array) -> Array:
    """Return the top class for each row of `scores`. A 1-D score is that of the second class."""
    class_indices = (scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(axis=1)
    return np.asarray(classes[class_indices])


def split_stratified(
    labels: Array, validation_fraction: float, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Return training and validation indices, with `validation_fraction` of each class held out.

    Every class keeps at least one training sample.
    """
    validation_fraction = check_fraction("validation_fraction", validation_fraction)
    counts = np.bincount(labels)
    held_out_counts = np.minimum(np.round(counts * validation_fraction), counts - 1)
    is_held_out = draw_random_ranks(labels, rng) < held_out_counts[labels]
    return np.flatnonzero(~is_held_out), np.flatnonzero(is_held_out)
