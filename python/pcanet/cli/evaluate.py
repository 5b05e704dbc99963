"""The `evaluate` command."""

from pathlib import Path
from typing import Any

import click
lazy import numpy as np
lazy from sklearn import metrics
lazy from sklearn.base import BaseEstimator, is_outlier_detector, is_regressor

from . import options
from .reports import Report, build_confusion_report, print_report
from .scenes import LabeledScenes, evaluate_pixel_model, label_options
lazy from .._base.column_metrics import compute_label_metrics, compute_output_metrics
lazy from .._base.confusion import ConfusionMatrix
lazy from .._base.label_columns import LabelEncoding
lazy from .._tasks.classify.pipelines import get_label_encoding, get_output_names
lazy from ..io import ImageSource
lazy from ..io.label_identity import find_class_indices
lazy from ..io.numbers import parse_numbers
lazy from .anomaly import evaluate_detector
lazy from .data import DataOptions, get_labels
lazy from .files import load_model
lazy from .predictions import collect_outputs, get_score_function, predict_labeled
lazy from .targets import match_columns, read_indicators, read_number_columns


@click.command("evaluate")
@options.model_argument
@options.data_arguments
@options.data_options
@options.tag_separator_option
@options.normal_label_option
@options.marks_option
@label_options
@options.run_options
def evaluate_model(
    model_file: Path,
    paths: tuple[Path, ...],
    tag_separator: str | None,
    normal_labels: tuple[str, ...],
    marks: Path | None,
    ignore_index: str | None,
    match_bands: bool,
    threads: int | None,
    as_json: bool,
    **data_options: Any,
) -> None:
    """Print accuracy, kappa, per-class metrics and the confusion matrix.

    Other models get their own metrics: errors, average precisions, or areas under the ROC curve.
    """
    model = load_model(model_file, threads, allows_pixel_model=marks is not None)
    if is_outlier_detector(model):
        names = ["tag_separator", "ignore_index", "match_bands"]
        options.reject_options(names, "does not apply to an anomaly detector")
        path, data = options.get_single_path(paths), DataOptions(**data_options)
        print_report(evaluate_detector(model, path, data, marks, normal_labels), as_json)
        return
    options.reject_options(["normal_labels"], "needs an anomaly detector")
    if marks:
        label_column = options.get_single_column(data_options.pop("label_column"))
        scenes = LabeledScenes(paths, marks, label_column, ignore_index, match_bands)
        options.reject_options(
            [*data_options, "tag_separator"], "applies to whole images, not to --marks"
        )
        print_report(evaluate_pixel_model(model_file, scenes, threads), as_json)
        return
    options.reject_options(["ignore_index", "match_bands"], "needs --marks")
    path, data = options.get_single_path(paths), DataOptions(**data_options)
    if encoding := get_label_encoding(model):
        source = data.open_with_columns(path, "test")
        print_report(_evaluate_labels(model, source, data, tag_separator, encoding), as_json)
        return
    options.reject_options(["tag_separator"], "needs a model that predicts several labels")
    if is_regressor(model) and len(get_output_names(model)) > 1:
        report = _evaluate_outputs(model, data.open_with_columns(path, "test"), data)
    else:
        evaluate = _evaluate_regressor if is_regressor(model) else _evaluate_classifier
        report = evaluate(model, data.open_source(path, "test"), data)
    print_report(report, as_json)


def _evaluate_labels(
    model: BaseEstimator,
    source: ImageSource,
    data: DataOptions,
    tag_separator: str | None,
    encoding: LabelEncoding,
) -> Report:
    read_indicators(source, data, tag_separator, encoding)  # Fails before the images are read.
    source, logits = collect_outputs(get_score_function(model), source, data.skip_bad)
    indicators, unknown_labels = read_indicators(source, data, tag_separator, encoding)
    report = compute_label_metrics(indicators, logits, encoding)
    return {"labels_not_scored": unknown_labels} | report if unknown_labels else report


def _evaluate_outputs(model: BaseEstimator, source: ImageSource, data: DataOptions) -> Report:
    names = match_columns(data, get_output_names(model))
    source.labels = read_number_columns(source, names)
    source, predictions = collect_outputs(get_score_function(model), source, data.skip_bad)
    return compute_output_metrics(get_labels(source), predictions, names)


def _evaluate_classifier(model: BaseEstimator, source: ImageSource, data: DataOptions) -> Report:
    predictions = predict_labeled(model, source, data)
    confusion = ConfusionMatrix.from_labels(predictions.true_labels, predictions.predicted_labels)
    indices = find_class_indices(confusion.classes, model.classes_, data.label_variants != "keep")
    return build_confusion_report(confusion, "images", confusion.classes[indices < 0].tolist())


def _evaluate_regressor(model: BaseEstimator, source: ImageSource, data: DataOptions) -> Report:
    source.labels = parse_numbers(get_labels(source), source)
    source, predictions = collect_outputs(get_score_function(model), source, data.skip_bad)
    targets = get_labels(source)
    return {
        "images": len(targets),
        "r2": float(metrics.r2_score(targets, predictions)) if np.ptp(targets) else None,
        "rmse": float(metrics.root_mean_squared_error(targets, predictions)),
        "mean_absolute_error": float(metrics.mean_absolute_error(targets, predictions)),
    }
