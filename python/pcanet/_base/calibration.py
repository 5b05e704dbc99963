"""Probability calibration of a linear classifier's scores, fitted on held-out samples."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize, minimize_scalar
from scipy.special import expit, log_expit, log_softmax, softmax

from .._runtime.threads import use_single_blas_thread
from .._runtime.types import Array
from .targets import Targets

_DEFAULT_INVERSE_TEMPERATURE = 4.0  # used if no sample can be held out
_LOG_INVERSE_TEMPERATURE_BOUNDS = -4.0, 5.0
_MAX_OFFSET_SCALE = 2.0
_PRIOR_SIGMOID = np.log(8.0), 0.0  # the log of the slope, and the logit at a score of 0.5


class HeldOutScores(NamedTuple):
    """Indices of training samples, and their scores from a model fitted without their groups."""

    indices: Array
    scores: Array


def expand_binary_scores(scores: Array) -> Array:
    """Return (n, n_classes) scores. A single binary score is that of the second class."""
    if scores.ndim == 1 or scores.shape[1] == 1:
        return np.column_stack([-scores, scores])
    return scores


def compute_probabilities(scores: Array, inverse_temperature: float) -> Array:
    """Return the (n, n_classes) softmax of `scores` times `inverse_temperature`, as float64."""
    return np.asarray(
        softmax(inverse_temperature * expand_binary_scores(scores).astype(np.float64), axis=1)
    )


def fit_class_offsets(held_out: HeldOutScores, targets: Targets) -> Array:
    """Fit the offsets to add to the scores, so that predictions reflect the class weights.

    Weights hardly affect a model that interpolates its training set. Each offset is therefore
    proportional to the log of the class's mean weight, with the scale that minimizes the weighted
    cross-entropy on `held_out`.
    """
    log_weights, offset_scale = targets.log_class_weights, 0.0
    if len(held_out.indices) and log_weights.any():
        scores, held_out_targets = (
            expand_binary_scores(held_out.scores),
            targets.select(held_out.indices),
        )

        def compute_loss(parameters: Array) -> float:
            logits = np.exp(parameters[0]) * (scores + parameters[1] * log_weights)
            return compute_cross_entropy(logits, held_out_targets.y, held_out_targets.weights)

        bounds = [_LOG_INVERSE_TEMPERATURE_BOUNDS, (0, _MAX_OFFSET_SCALE)]
        with use_single_blas_thread():
            offset_scale = minimize(compute_loss, [1.0, 0.0], bounds=bounds).x[1]
    if len(log_weights) == 2:
        return offset_scale * (np.diff(log_weights) / 2)
    return np.asarray(offset_scale * (log_weights - log_weights.mean()))


def fit_inverse_temperature(scores: Array, labels: Array, weights: Array | None = None) -> float:
    """Fit the inverse softmax temperature that minimizes the cross-entropy of `scores`."""
    if len(labels) == 0:
        return _DEFAULT_INVERSE_TEMPERATURE
    scores = expand_binary_scores(scores).astype(np.float64)
    result = minimize_scalar(
        lambda x: compute_cross_entropy(np.exp(x) * scores, labels, weights),
        bounds=_LOG_INVERSE_TEMPERATURE_BOUNDS,
        options={"xatol": 0.01},
    )
    return float(np.exp(result.x))


def compute_cross_entropy(logits: Array, labels: Array, weights: Array | None = None) -> float:
    """Compute the weighted mean cross-entropy of (n, n_classes) `logits`, with label smoothing.

    As in Platt scaling, the smoothing is 1 / (n + 2). It goes to the top incorrect class.
    """
    log_probabilities, smoothing = log_softmax(logits, axis=1), 1 / (len(labels) + 2)
    true_class_terms = log_probabilities[np.arange(len(labels)), labels]
    log_probabilities[np.arange(len(labels)), labels] = -np.inf
    terms = (1 - smoothing) * true_class_terms + smoothing * log_probabilities.max(axis=1)
    return -float(np.average(terms, weights=weights))


def fit_sigmoids(scores: Array, indicators: Array, weights: Array) -> tuple[Array, Array]:
    """Return the slope and the offset that turn each column of regression `scores` into logits.

    This is Platt scaling. A weak prior keeps the slope positive for a label with few examples.
    """
    weights = weights / weights.mean() if len(weights) else weights

    def fit_column(column: Array, is_positive: Array) -> Array:
        n_positive, n_negative = is_positive.sum(), (~is_positive).sum()
        targets = np.where(is_positive, 1 - 1 / (n_positive + 2), 1 / (n_negative + 2))

        def compute_loss_and_gradient(parameters: Array) -> tuple[float, Array]:
            terms = np.exp(parameters[0]) * (column - 0.5)
            logits, shifts = terms + parameters[1], (parameters - _PRIOR_SIGMOID) * (1, 0.3)
            losses = (1 - targets) * logits - log_expit(logits)
            residuals = weights * (expit(logits) - targets)
            gradient = np.array([residuals @ terms, residuals.sum()]) + shifts * (1, 0.3)
            return weights @ losses + shifts @ shifts / 2, gradient

        bounds = [_LOG_INVERSE_TEMPERATURE_BOUNDS, (None, None)]
        return np.asarray(
            minimize(compute_loss_and_gradient, _PRIOR_SIGMOID, jac=True, bounds=bounds).x
        )

    with use_single_blas_thread():
        solutions = list(map(fit_column, scores.T, indicators.T > 0, strict=True))
    log_scales, midpoints = np.transpose(solutions)
    return np.exp(log_scales), midpoints - 0.5 * np.exp(log_scales)
