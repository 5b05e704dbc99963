"""Selects a classifier for the training features, and fits it within the memory limit."""

from functools import partial
from typing import NamedTuple

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.utils.validation import has_fit_parameter

from ..._base.calibration import HeldOutScores
from ..._base.groups import draw_random_ranks
from ..._base.targets import Targets
from ..._heads.gram import estimate_gram_bytes
from ..._heads.neighbors import Neighbors
from ..._heads.ridge import GramRidgeClassifier, fit_ridge_in_blocks
from ..._heads.svm import (
    UNIT_NORM_INTERCEPT_SCALING,
    ChunkReader,
    FastLinearSVC,
    convert_alpha_to_c,
    estimate_solver_bytes,
    fit_svm_in_chunks,
    read_matrix_chunks,
)
from .feature_cache import FeatureCache
from .memory_plan import MemoryLimits, MemoryPlan, check_classifier_memory, plan_memory
from .training_features import TrainingFeatures

MAX_GRAM_SAMPLES = 4096  # Beyond it, the SVM is faster than ridge regression on few classes.
# The SVM's time grows with the number of classes, and that of the Gram matrix does not.
_GRAM_SAMPLES_PER_CLASS, _MAX_MANY_CLASS_GRAM_SAMPLES = 40, 16384
ALPHA_SELECTION_SAMPLES = 2048
_DEFAULT_SPARSE_C = 10.0


class HoldoutSize(NamedTuple):
    """The maximum sample counts for the second SVM, which gives held-out scores."""

    test_count: int
    train_count: float


SMALL_HOLDOUT, FULL_HOLDOUT = HoldoutSize(600, 1200), HoldoutSize(4000, np.inf)


def can_stream(head: BaseEstimator) -> bool:
    """Return whether `head` can train without holding all features in memory."""
    return isinstance(head, FastLinearSVC | GramRidgeClassifier)


def make_default_svm(is_dense: bool, C: float | None) -> FastLinearSVC:
    """Return the "auto" SVM. Histograms have a constant sum, so they need no intercept."""
    return FastLinearSVC(
        C=_DEFAULT_SPARSE_C if C is None else C,
        tol=0.1,
        fit_intercept=is_dense,
        intercept_scaling=UNIT_NORM_INTERCEPT_SCALING,
    )


def prefers_gram_matrix(n_images: int, n_classes: int, memory: MemoryLimits) -> bool:
    """Return whether ridge regression trains faster than the SVM on dense features."""
    max_count = min(_GRAM_SAMPLES_PER_CLASS * n_classes, _MAX_MANY_CLASS_GRAM_SAMPLES)
    has_many_classes = n_images <= max_count and estimate_gram_bytes(n_images) <= memory.budget / 2
    return n_images <= MAX_GRAM_SAMPLES or has_many_classes


def select_head(features: TrainingFeatures, targets: Targets, C: float | None) -> BaseEstimator:
    """Return the unfitted head for `classifier="auto"`."""
    if not features.is_dense or C is not None:
        return make_default_svm(features.is_dense, C)
    ridge = GramRidgeClassifier(n_threads=features.images.n_threads)
    if prefers_gram_matrix(targets.n_originals, targets.n_outputs, features.memory):
        return ridge
    order = np.random.default_rng(0).permutation(np.flatnonzero(targets.weights))
    indices = np.sort(order[:ALPHA_SELECTION_SAMPLES])
    subset_targets = targets.select(indices)
    make_chunk_reader(features, targets)  # Caches all features if they fit.
    fit_head(ridge, features.select(indices), subset_targets, None)
    return make_default_svm(features.is_dense, convert_alpha_to_c(ridge.alpha_))


def fit_head(
    head: BaseEstimator, features: TrainingFeatures, targets: Targets, holdout: HoldoutSize | None
) -> HeldOutScores | None:
    """Fit `head` in place. The two built-in linear heads also return held-out scores."""
    if isinstance(head, GramRidgeClassifier):
        read_block, max_cached_count = features.make_block_reader(len(targets.classes))
        scores = fit_ridge_in_blocks(head, read_block, targets, max_cached_count)
        indices = np.flatnonzero(targets.can_be_held_out)
        return HeldOutScores(indices, scores[indices])
    if isinstance(head, FastLinearSVC):
        held_out = _score_svm_holdout(clone(head), features, targets, holdout) if holdout else None
        _fit_svm(head, features, targets)
        return held_out
    name, fit_arguments = type(head).__name__, dict[str, object]()
    if (targets.weights[: targets.n_originals] != 1).any():
        if not has_fit_parameter(head, "sample_weight"):
            raise ValueError(f'{name} takes no weights; omit them, or use classifier="auto"')
        fit_arguments["sample_weight"] = targets.weights
    if isinstance(head, Neighbors):
        fit_arguments["names"] = features.images.source.names()
    check_classifier_memory(name, features.total_bytes, features.memory)
    head.fit(features.matrix, targets.classes[targets.y], **fit_arguments)
    return None


def make_chunk_reader(features: TrainingFeatures, targets: Targets) -> ChunkReader:
    """Return the solver's reader of `features`, which recomputes those that exceed the memory."""
    plan = _plan_svm_memory(features, targets)
    if plan.recomputes:
        return FeatureCache(features, plan.feature_budget).read_chunks
    return partial(read_matrix_chunks, features.native_matrix)


def _fit_svm(svm: FastLinearSVC, features: TrainingFeatures, targets: Targets) -> None:
    fit_svm_in_chunks(svm, make_chunk_reader(features, targets), features.feature_count, targets)


def _plan_svm_memory(features: TrainingFeatures, targets: Targets) -> MemoryPlan:
    solver_bytes = estimate_solver_bytes(len(features), features.feature_count, targets.n_outputs)
    feature_bytes = len(features) * features.native_bytes_per_sample
    return plan_memory(feature_bytes, solver_bytes, features.memory)


def _score_svm_holdout(
    svm: FastLinearSVC, features: TrainingFeatures, targets: Targets, holdout: HoldoutSize
) -> HeldOutScores:
    rng = np.random.default_rng(0)
    test_indices = targets.draw_holdout_indices(holdout.test_count, rng)
    if len(test_indices) == 0:
        return HeldOutScores(test_indices, np.empty((0, len(targets.classes))))
    train_indices = np.setdiff1d(np.flatnonzero(targets.weights), test_indices)
    test_indices = test_indices[test_indices < targets.n_originals]
    labels = targets.y[train_indices]
    class_quotas = np.bincount(labels) * min(1, holdout.train_count / len(train_indices))
    train_indices = train_indices[draw_random_ranks(labels, rng) < class_quotas[labels]]
    _fit_svm(svm.set_params(verbose=False), features, targets.restrict_weights(train_indices))
    scores = features.compute_scores(test_indices, svm.coef_, svm.intercept_)
    return HeldOutScores(test_indices, scores)
