"""Selects augmentations by validation, and adds their views to the training set of a head."""

from typing import NamedTuple

import numpy as np

from ..._base.feature_step import FeatureStep, get_input_requirements
from ..._base.sampling import draw_balanced_sample, select_reweighted
from ..._base.targets import Targets
from ..._base.views import draw_view_indices, make_views
from ..._features.moments.config import DEFAULT_MAX_SIDE
from ..._heads.gram import compute_gram
from ..._heads.validation import validate_ridge
from ..._images.batches import ImageBatches
from ..._runtime.types import Array
from ..._sparse.csr import FeatureMatrix, find_nonzero_columns, join_rows, keep_columns

_MAX_VIEWS_PER_IMAGE, _VIEWS_PER_AUGMENTATION = 8, 400
_MAX_SMALL_SET_SAMPLES, _MIN_LARGE_SET_VIEWS, _IMAGES_PER_VIEW = 2600, 800, 8
# The views of a large set weigh a fifth. That gives the same robustness, at less cost in accuracy.
_WEIGHT_PER_VIEW_FRACTION = 1.6
_N_SELECTION_IMAGES = 160
# How far an augmentation may raise the loss on unchanged images, as a fraction of that loss or, if
# it is less, of the gain over guessing. The first two protect against changes that real input has,
# so they are worth a small loss.
_MAX_LOSS_INCREASES = {"degradation": 0.3, "lighting": 0.05, "color": 0.0, "rotation": 0.0}
_LOSS_TOLERANCE = 0.002


class AugmentedSet(NamedTuple):
    images: ImageBatches  # the originals, and then the views
    targets: Targets
    augmentations: tuple[str, ...]


def augment_training_set(
    step: FeatureStep,
    images: ImageBatches,
    targets: Targets,
    max_samples: float,
    rng: np.random.Generator,
) -> AugmentedSet:
    """Add views with the augmentations that suit `targets`, up to `max_samples` in all."""
    augmentations = _select_augmentations(step, images, targets, rng)
    eligible_indices = np.flatnonzero(targets.weights)
    max_side = get_input_requirements(step).max_side
    n_views = _count_views(len(eligible_indices), len(augmentations), max_side or DEFAULT_MAX_SIDE)
    n_views = int(min(n_views, max_samples - len(images)))
    if not augmentations or n_views < 1:
        return AugmentedSet(images, targets, ())
    indices = draw_view_indices(eligible_indices, n_views, rng)
    images = make_views(images, indices, augmentations, max_side, rng, keep_originals=True)
    weight = min(1, _WEIGHT_PER_VIEW_FRACTION * n_views / len(eligible_indices))
    return AugmentedSet(images, targets.append_views(indices, weight), augmentations)


def _count_views(n_images: int, n_augmentations: int, side: float) -> int:
    """A small set gets several views of each image, and a large one a view of every eighth."""
    cost_factor = max(1, side / DEFAULT_MAX_SIDE) ** 2
    n_views = max(n_images, int(_VIEWS_PER_AUGMENTATION * n_augmentations / cost_factor))
    n_views = min(n_views, _MAX_VIEWS_PER_IMAGE * n_images, _MAX_SMALL_SET_SAMPLES - n_images)
    return max(n_views, min(n_images, _MIN_LARGE_SET_VIEWS), n_images // _IMAGES_PER_VIEW)


def _select_augmentations(
    step: FeatureStep,
    images: ImageBatches,
    targets: Targets,
    rng: np.random.Generator,
) -> tuple[str, ...]:
    """Try each augmentation alone on a sample, with one view of each image."""
    if not targets.can_be_validated:
        return ("degradation",)
    requirements, extractor = get_input_requirements(step), step.extractor_
    is_applicable = {"color": images.shape[2] > 1, "rotation": requirements.is_rotation_invariant}
    eligible_indices = np.flatnonzero(targets.can_be_held_out)
    indices = draw_balanced_sample(targets, eligible_indices, _N_SELECTION_IMAGES, rng)
    sample_targets = select_reweighted(targets, indices)
    features = extractor.transform(images.select(indices))
    baseline = validate_ridge(_compute_joined_gram([features], images.n_threads), sample_targets)
    augmented_targets = sample_targets.append_views(np.arange(len(indices)))

    def compute_loss(name: str) -> float:
        views = make_views(images, indices, [name], requirements.max_side, rng)
        gram = _compute_joined_gram([features, extractor.transform(views)], images.n_threads)
        return validate_ridge(gram, augmented_targets).loss

    guessing_loss = 1.0 if targets.is_numeric else 1 - 1 / len(sample_targets.classes)
    scale = max(0, min(baseline.loss, guessing_loss - baseline.loss))
    return tuple(
        name
        for name, fraction in _MAX_LOSS_INCREASES.items()
        if is_applicable.get(name, True)
        and compute_loss(name) <= baseline.loss + fraction * scale + _LOSS_TOLERANCE
    )


def _compute_joined_gram(parts: list[FeatureMatrix], n_threads: int) -> Array:
    features = join_rows(parts)
    if not isinstance(features, np.ndarray):
        features = keep_columns(features, find_nonzero_columns([features]))
    return compute_gram(features, n_threads)
