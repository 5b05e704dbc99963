"""Validation metrics from held-out errors, with those of the best constant prediction."""

import math
from typing import Any, NamedTuple

import numpy as np

from ..._base.calibration import HeldOutScores, expand_binary_scores
from ..._base.column_metrics import compute_label_metrics, compute_output_metrics
from ..._base.targets import Targets
from ..._runtime.types import Array


class HeldOutErrors(NamedTuple):
    """The zero-one loss, or for regression the squared error, of the samples at `indices`."""

    indices: Array
    errors: Array


def compute_held_out_errors(held_out: HeldOutScores | None, targets: Targets) -> HeldOutErrors:
    """Compare held-out scores with the targets. None stands for no held-out samples."""
    if held_out is None:
        return HeldOutErrors(np.empty(0, np.intp), np.empty(0))
    y_true = targets.y[held_out.indices]
    if y_true.ndim == 2:
        residuals = (held_out.scores - y_true) / targets.mean_and_std[1]
        return HeldOutErrors(held_out.indices, (residuals**2).mean(axis=1))
    if targets.is_numeric:
        return HeldOutErrors(held_out.indices, (held_out.scores - y_true) ** 2)
    y_predicted = expand_binary_scores(held_out.scores).argmax(axis=1)
    return HeldOutErrors(held_out.indices, (y_predicted != y_true).astype(float))


def compute_column_metrics(held_out: HeldOutScores, targets: Targets) -> dict[str, Any]:
    """Return the validation metrics of targets with several columns."""
    y_true = targets.y[held_out.indices]
    if len(y_true) == 0:
        return {"accuracy" if targets.encoding else "r2": math.nan, "images": 0}
    if targets.encoding:
        return compute_label_metrics(y_true, held_out.scores, targets.encoding)
    return compute_output_metrics(y_true, held_out.scores, targets.output_names)


def compute_metrics(
    held_out: HeldOutErrors, targets: Targets, selection_bias: Array | None = None
) -> dict[str, float]:
    """Return the validation metrics. The first is the one that the estimator's `score` computes.

    `selection_bias` holds, for every sample, the error that model selection concealed. Its mean
    is added to the mean error if it is positive.
    """
    indices, errors = held_out
    n_samples = len(indices)
    if n_samples == 0:
        return {"r2" if targets.is_numeric else "accuracy": math.nan, "images": 0}
    y_true = targets.y[indices]
    bias = np.zeros(n_samples) if selection_bias is None else selection_bias[indices]

    def compute_mean_error(weights: Array | None = None) -> float:
        mean_bias = np.average(bias, weights=weights)
        return float(np.average(errors, weights=weights) + max(mean_bias, 0))

    if targets.is_numeric:
        variance = float(y_true.var())
        return {
            "r2": 1 - compute_mean_error() / variance if variance else 0.0,
            "images": n_samples,
            "rmse": math.sqrt(compute_mean_error()),
            "rmse_of_the_mean": math.sqrt(variance),
        }
    class_counts, majority_class = np.bincount(y_true), np.bincount(targets.y).argmax()
    # Two estimates of the variance of the error count. The cluster-robust one is too low with few
    # groups or with no errors.
    cluster_variance = (np.bincount(targets.groups[indices], errors - errors.mean()) ** 2).sum()
    error_rate = (errors.sum() + 1) / (n_samples + 2)
    binomial_variance = n_samples * error_rate * (1 - error_rate)
    return {
        "accuracy": max(0, 1 - compute_mean_error()),
        "standard_error": math.sqrt(max(cluster_variance, binomial_variance)) / n_samples,
        "images": n_samples,
        "balanced_accuracy": max(0, 1 - compute_mean_error(1 / class_counts[y_true])),
        "accuracy_of_the_largest_class": float(np.mean(y_true == majority_class)),
        "balanced_accuracy_of_the_largest_class": 1 / int(np.count_nonzero(class_counts)),
    }
