"""Metrics of a model with several outputs, overall and for each output."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.metrics import average_precision_score

from .._runtime.types import Array
from .label_columns import LabelEncoding


def compute_label_metrics(
    indicators: Array, logits: Array, encoding: LabelEncoding
) -> dict[str, Any]:
    """Score `logits`. "accuracy" is the fraction of the images whose labels are all correct."""
    is_true, is_predicted = indicators > 0, encoding.select_indicators(logits)
    probabilities, rows = encoding.compute_probabilities(logits), list[dict[str, Any]]()
    for index, name in enumerate(encoding.indicator_names):
        n_true, n_predicted = int(is_true[:, index].sum()), int(is_predicted[:, index].sum())
        n_correct, average_precision = int(is_predicted[is_true[:, index], index].sum()), math.nan
        if n_true:
            average_precision = average_precision_score(is_true[:, index], probabilities[:, index])
        rows.append(
            {
                "label": name,
                "average_precision": float(average_precision),
                "precision": n_correct / n_predicted if n_predicted else math.nan,
                "recall": n_correct / n_true if n_true else math.nan,
                "images": n_true,
            }
        )
    present_rows = [row for row in rows if row["images"]] or rows
    mean_count = np.mean([row["images"] for row in present_rows])
    return {
        "accuracy": float((is_true == is_predicted).all(axis=1).mean()),
        "images": len(indicators),
        "mean_average_precision": float(np.mean([x["average_precision"] for x in present_rows])),
        "mean_average_precision_of_guessing": float(mean_count / len(indicators)),
        "labels": rows,
    }


def compute_output_metrics(
    values: Array, predictions: Array, names: Sequence[str] | None
) -> dict[str, Any]:
    """Score a regression of several outputs. "r2" is the mean over those that vary."""
    errors, variances = ((predictions - values) ** 2).mean(axis=0), values.var(axis=0)
    scores = 1 - errors / np.where(variances > 0, variances, np.nan)
    columns = names or range(values.shape[1]), scores.tolist(), np.sqrt(errors).tolist()
    return {
        "r2": float(scores[variances > 0].mean()) if variances.any() else 0.0,
        "images": len(values),
        "outputs": [
            {"output": name, "r2": score, "rmse": error}
            for name, score, error in zip(*columns, strict=True)
        ],
    }
