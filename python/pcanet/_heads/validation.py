"""The held-out loss of ridge regression on a Gram matrix, by which settings are compared."""

import math
from typing import NamedTuple

import numpy as np

from .._base.calibration import (
    HeldOutScores,
    compute_probabilities,
    fit_class_offsets,
    fit_inverse_temperature,
)
from .._base.targets import Targets
from .._runtime.types import Array
from .gram import solve_ridge
from .ridge import make_ridge_targets


class RidgeValidation(NamedTuple):
    alpha: float
    loss: float  # The Brier score, or the mean squared error of standardized targets.
    held_out: HeldOutScores


def validate_ridge(gram: Array, targets: Targets, alpha: float | None = None) -> RidgeValidation:
    """Compute the leave-one-group-out loss of ridge regression on the lower triangle `gram`."""
    ridge_targets, indices = make_ridge_targets(targets), np.flatnonzero(targets.can_be_held_out)
    solution, scored_targets = solve_ridge(gram, ridge_targets, alpha), targets.select(indices)
    if targets.is_numeric:
        means, deviations = targets.mean_and_std
        scores = means + deviations * solution.held_out_scores[indices].astype(np.float64)
        scores = scores.reshape(scored_targets.y.shape)
        residuals = (solution.held_out_scores - ridge_targets.values)[indices]
        residuals /= math.sqrt(targets.n_outputs)
    else:
        scores = solution.correct_class_scores(ridge_targets, targets.n_originals)[indices]
        scores = scores + fit_class_offsets(HeldOutScores(indices, scores), targets)
        residuals = compute_probabilities(
            scores, fit_inverse_temperature(scores, scored_targets.y, scored_targets.weights)
        )
        residuals[np.arange(len(indices)), scored_targets.y] -= 1
    loss = float(
        scored_targets.weights @ (residuals**2).sum(axis=1) / (scored_targets.weights.sum() or 1)
    )
    return RidgeValidation(solution.alpha, loss, HeldOutScores(indices, scores))
