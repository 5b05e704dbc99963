"""The scores of a pixel classifier on held-out regions."""

import math
from typing import Any

import numpy as np

from ..._base.confusion import ConfusionMatrix
from ..._runtime.types import Array

MIN_USEFUL_KAPPA = 0.05
_RESAMPLE_COUNT, _SIGNIFICANCE = 200, 0.05


def summarize_validation(y_true: Array, y_pred: Array, groups: Array) -> dict[str, Any]:
    """Return the metrics of the held-out pixels, whose validation groups are `groups`."""
    if len(y_true) == 0:
        return {"accuracy": math.nan, "pixels": 0}
    metrics = ConfusionMatrix.from_labels(y_true, y_pred).compute_metrics()
    is_better = (metrics["kappa"] or 0) > MIN_USEFUL_KAPPA and _is_significant(
        y_true, y_pred, groups
    )
    return {"accuracy": None, "pixels": len(y_true), **metrics, "better_than_chance": is_better}


def _is_significant(y_true: Array, y_pred: Array, groups: Array) -> bool:
    """Test whether kappa is positive, by a bootstrap over groups, whose pixels are correlated."""
    groups = np.unique(groups, return_inverse=True)[1]
    classes, indices = np.unique([y_true, y_pred], return_inverse=True)
    group_count = int(groups.max()) + 1
    # The Bayesian bootstrap weights every group, so each resample has all the classes.
    weights = np.random.default_rng(0).exponential(size=(_RESAMPLE_COUNT, group_count))
    weights /= np.einsum("rg,g->r", weights, np.bincount(groups))[:, None]
    true_fractions, predicted_fractions = (
        np.einsum("rg,gc->rc", weights, counts.reshape(group_count, -1))
        for counts in (
            np.bincount(groups * len(classes) + class_indices, minlength=group_count * len(classes))
            for class_indices in indices
        )
    )
    accuracies = np.einsum("rg,g->r", weights, np.bincount(groups, y_true == y_pred))
    chance_accuracies = (true_fractions * predicted_fractions).sum(axis=1)
    return bool(np.mean(accuracies <= chance_accuracies) < _SIGNIFICANCE)
