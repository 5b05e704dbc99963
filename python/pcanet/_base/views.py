"""Adds augmented views to a training set."""

from collections.abc import Collection

import numpy as np

from .._images.augmentation import AUGMENTATIONS, ViewPlan
from .._images.batches import ImageBatches
from .._runtime.types import INT32_MAX, Array

# The fraction of the views that get each change.
_PROBABILITIES = {"rotation": 0.5, "lighting": 0.7, "color": 0.7, "degradation": 0.5}


def draw_view_indices(eligible_indices: Array, n_views: int, rng: np.random.Generator) -> Array:
    """Return the sorted image index of each view. No image has two views more than another."""
    return np.sort(np.resize(rng.permutation(eligible_indices), n_views))


def make_views(
    images: ImageBatches,
    indices: Array,
    augmentations: Collection[str],
    max_side: float | None,
    rng: np.random.Generator,
    keep_originals: bool = False,
) -> ImageBatches:
    """Return a view of each image at `indices`, with one or more of the `augmentations`.

    `indices` is sorted. The first view of an image is always degraded, if that is among them. With
    `keep_originals`, all of `images` precede the views.
    """
    probabilities = [_PROBABILITIES[name] * (name in augmentations) for name in AUGMENTATIONS]
    masks = rng.random((len(indices), len(AUGMENTATIONS))) < probabilities
    if "degradation" in augmentations:
        is_first_view = np.diff(indices, prepend=-1) > 0
        masks[is_first_view, AUGMENTATIONS.index("degradation")] = True
    while (is_unchanged := ~masks.any(axis=1)).any():
        masks[is_unchanged] = rng.random(masks[is_unchanged].shape) < probabilities
    if keep_originals:
        masks = np.pad(masks, ((len(images), 0), (0, 0)))
        indices = np.concatenate([np.arange(len(images)), indices])
    max_side = None if images.source.keeps_size else max_side
    plan = ViewPlan(masks, rng.integers(INT32_MAX, size=len(indices)), max_side)
    return images.with_views(indices, plan)
