"""Class-balanced samples of a training set, on which settings are compared."""

import math
from dataclasses import replace

import numpy as np

from .._runtime.types import Array
from .groups import draw_random_ranks
from .targets import Targets

_MIN_IMAGES_PER_CLASS = 5


def draw_balanced_sample(
    targets: Targets, eligible_indices: Array, n_images: int, rng: np.random.Generator
) -> Array:
    """Draw equally many `eligible_indices` per class, from a subset if the classes are many."""
    class_indices = targets.strata[eligible_indices]
    if len(eligible_indices) > n_images:
        classes = np.unique(class_indices)
        images_per_class = min(
            _MIN_IMAGES_PER_CLASS, math.ceil(len(eligible_indices) / len(classes))
        )
        sampled_classes = rng.permutation(classes)[: n_images // images_per_class]
        is_sampled = np.isin(class_indices, sampled_classes)
        eligible_indices, class_indices = eligible_indices[is_sampled], class_indices[is_sampled]
    order = np.argsort(draw_random_ranks(class_indices, rng), kind="stable")
    return np.sort(eligible_indices[order[:n_images]])


def select_reweighted(targets: Targets, indices: Array) -> Targets:
    """Select `indices`, keeping the relative weights of the classes and dropping absent classes."""
    sample = targets.select(indices)
    class_weight_totals = np.bincount(targets.strata, targets.weights)[sample.strata]
    weights = (
        sample.weights
        * class_weight_totals
        / np.bincount(sample.strata, sample.weights)[sample.strata]
    )
    sample = replace(sample, weights=weights * targets.weights.mean() / weights.mean())
    if targets.is_numeric:
        return sample
    present_classes, labels = np.unique(sample.y, return_inverse=True)
    return replace(sample, y=labels, classes=targets.classes[present_classes])
