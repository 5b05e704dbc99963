"""Prints the report of a command, as text or JSON."""

import json
import math
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
lazy import numpy as np

from .._runtime.text import escape_unprintable
lazy from .._base.confusion import ConfusionMatrix
lazy from ..io.writing import is_standard_output

type Report = dict[str, Any]

_MAX_CONFUSION_TABLE_CLASSES, _MAX_LISTED_CONFUSIONS = 25, 20

_TITLES = {
    "held_out_regions": "on labeled pixels in held-out regions",
    "images_per_second": "images/s",
    "held_out": "on held-out images",
    "standard_error": "  standard error",
    "balanced_accuracy": "balanced accuracy",
    "accuracy_of_the_largest_class": "baseline (always the largest class): accuracy",
    "balanced_accuracy_of_the_largest_class": "baseline (always the largest class): balanced",
    "mean_average_precision": "mean average precision",
    "mean_average_precision_of_guessing": "baseline (guessing): mean average precision",
    "labels_not_scored": "labels unknown to the model, which are not scored",
    "image_auroc": "image AUROC",
    "pixel_auroc": "pixel AUROC",
    "aupro": "AUPRO",
    "false_positive_rate": "false-positive rate",
    "rmse_of_the_mean": "baseline (always the mean): rmse",
    "unknown_labels": "labels unknown to the model, which count as errors",
    "commonest_confusions": "most frequent confusions",
    "confusion": "confusion (rows are true classes, columns predicted ones)",
}


def is_progress_shown() -> bool:
    """Return whether progress bars are shown, which is only on a terminal."""
    return sys.stderr.isatty()


def print_report(
    report: Report, as_json: bool, output: Path | None = None, to_stderr: bool = False
) -> None:
    """Print `report`, on the standard error if `output` is the standard output."""
    text = json.dumps(_replace_non_finite(report)) if as_json else _format_report(report)
    click.echo(text, err=to_stderr or (output is not None and is_standard_output(output)))


def build_confusion_report(
    confusion: ConfusionMatrix, unit: str, unknown_labels: list[object]
) -> Report:
    """Return overall and per-class metrics. `unit` is "images" or "pixels"."""
    classes, counts = confusion
    report: Report = {unit: int(counts.sum()), **confusion.compute_metrics()}
    if unknown_labels:
        report["unknown_labels"] = unknown_labels
    columns = {"class": classes, **confusion.compute_class_metrics(), unit: counts.sum(axis=1)}
    if unit == "pixels":
        report["mean_iou"] = float(columns["iou"].mean())
    else:
        del columns["iou"]
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    report["classes"] = [dict(zip(columns, row, strict=True)) for row in rows]
    if len(classes) > _MAX_CONFUSION_TABLE_CLASSES:
        pairs = np.argwhere(counts - np.diag(counts.diagonal()))
        pairs = pairs[np.argsort(-counts[*pairs.T], kind="stable")[:_MAX_LISTED_CONFUSIONS]]
        report["commonest_confusions"] = [
            {"true": true_label, "predicted": predicted_label, unit: int(counts[*pair])}
            for pair, (true_label, predicted_label) in zip(
                pairs, classes[pairs].tolist(), strict=True
            )
        ]
    return {**report, "confusion": counts.tolist()}


def _replace_non_finite(value: object) -> object:
    """Replace NaN and infinity, which JSON lacks, by null and by text."""
    if isinstance(value, dict):
        return {key: _replace_non_finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_replace_non_finite(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value


def _format_report(report: Report) -> str:
    lines = []
    for key, value in report.items():
        title, tables = _TITLES.get(key, key.replace("_", " ")), {}
        if key == "confusion" and "commonest_confusions" in report:
            continue
        if key == "confusion":
            names = [row["class"] for row in report["classes"]]
            rows = [["", *names]]
            rows += [[name, *counts] for name, counts in zip(names, value, strict=True)]
        elif isinstance(value, dict):
            tables = {name: item for name, item in value.items() if _is_table(item)}
            rows = [[_TITLES.get(x, x), item] for x, item in value.items() if x not in tables]
        elif _is_table(value):
            columns = list(dict.fromkeys(column for row in value for column in row))
            columns.sort(key=lambda column: column == "error")  # The long column comes last.
            rows = [columns, *([row.get(column, "") for column in columns] for row in value)]
        else:
            lines.append(f"{title}: {_format_value(value)}")
            continue
        lines += ["", f"{title}:", *_format_table(rows)]
        if tables:
            lines.append(_format_report(tables))
    return "\n".join(lines)


def _is_table(value: object) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def _format_value(value: object) -> str:
    if isinstance(value, float) and abs(value) >= 1e-3:
        return f"{value:.4f}"
    return escape_unprintable(str(value))


def _format_table(rows: Sequence[Sequence[object]]) -> list[str]:
    cells = [[_format_value(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [("  " + "  ".join(map(str.ljust, row, widths, strict=True))).rstrip() for row in cells]
