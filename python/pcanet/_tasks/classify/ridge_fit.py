"""Ridge regression on training features: exact for few images, and iterative for many."""

from typing import NamedTuple

import numpy as np

from ..._base.calibration import HeldOutScores
from ..._base.targets import Targets
from ..._heads.gram import RidgeSolution, compute_lower_gram, solve_ridge
from ..._heads.ridge import make_ridge_targets
from ..._heads.svm import solve_ridge_in_chunks
from ..._runtime.arrays import draw_random_indices
from ..._runtime.types import Array
from .heads import ALPHA_SELECTION_SAMPLES, MAX_GRAM_SAMPLES, make_chunk_reader
from .training_features import TrainingFeatures


class RidgeFit(NamedTuple):
    alpha: float
    coefficients: Array  # of shape (n_outputs, n_features)
    intercepts: Array
    held_out: HeldOutScores  # with one column for each output


def uses_gram_matrix(n_images: int) -> bool:
    return n_images <= MAX_GRAM_SAMPLES


def fit_ridge(
    features: TrainingFeatures, targets: Targets, alpha: float | None, holdout_count: int
) -> RidgeFit:
    """Fit in the units of `targets.y`. The iterative solver holds out `holdout_count` samples."""
    if uses_gram_matrix(targets.n_originals):
        result = _fit_by_gram_matrix(features, targets, alpha)
    else:
        result = _fit_iteratively(features, targets, alpha, holdout_count)
    means, deviations = map(np.atleast_1d, targets.mean_and_std)
    return RidgeFit(
        result.alpha,
        deviations[:, None] * result.coefficients,
        means + deviations * result.intercepts,
        HeldOutScores(result.held_out.indices, means + deviations * result.held_out.scores),
    )


def _fit_by_gram_matrix(
    features: TrainingFeatures, targets: Targets, alpha: float | None
) -> RidgeFit:
    solution = _solve_dual(features, targets, alpha)
    coefficients = solution.compute_coefficients(features.read_rows, features.images.n_threads)
    indices = np.flatnonzero(targets.can_be_held_out)
    held_out = HeldOutScores(indices, solution.held_out_scores[indices])
    return RidgeFit(solution.alpha, coefficients, solution.intercepts, held_out)


def _fit_iteratively(
    features: TrainingFeatures, targets: Targets, alpha: float | None, holdout_count: int
) -> RidgeFit:
    rng, n_threads = np.random.default_rng(0), features.images.n_threads
    read_chunks = make_chunk_reader(features, targets)
    if alpha is None:
        indices = draw_random_indices(len(features), ALPHA_SELECTION_SAMPLES, rng)
        alpha = _solve_dual(features.select(indices), targets.select(indices), None).alpha
    values = make_ridge_targets(targets).values

    def solve(weights: Array) -> tuple[Array, Array]:
        n_features = features.feature_count
        return solve_ridge_in_chunks(read_chunks, n_features, values, weights, alpha, n_threads)

    test_indices = targets.draw_holdout_indices(holdout_count, rng)
    scores = np.empty((0, targets.n_outputs))
    if len(test_indices):
        train_indices = np.setdiff1d(np.arange(len(features)), test_indices)
        test_indices = test_indices[test_indices < targets.n_originals]
        model = solve(targets.restrict_weights(train_indices).weights)
        scores = features.compute_scores(test_indices, *model).reshape(len(test_indices), -1)
    return RidgeFit(alpha, *solve(targets.weights), HeldOutScores(test_indices, scores))


def _solve_dual(features: TrainingFeatures, targets: Targets, alpha: float | None) -> RidgeSolution:
    read_block, max_cached_count = features.make_block_reader(targets.n_outputs)
    n_threads = features.images.n_threads
    gram = compute_lower_gram(read_block, len(features), max_cached_count, n_threads)
    return solve_ridge(gram, make_ridge_targets(targets), alpha, n_threads)
