"""Trains an image model for the `train` command, and reports its validation metrics."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from .._base.estimator import get_input_layout
from .._base.label_columns import has_several_columns
from .._base.targets import Targets
from .._images.batches import ImageBatches
from .._runtime.types import Array
from .._tasks.auto.cross_validation import cross_validate
from .._tasks.classify.pipelines import get_steps
from ..io import ImageSource
from ..io.label_identity import find_class_indices
from ..io.numbers import parse_numbers
from .data import LABEL_HINT, DataOptions, read_groups
from .files import check_output_path, save_model
from .model_options import ModelOptions, convert_to_multi_label
from .reports import Report
from .targets import read_training_targets

_TOO_FEW_WARNING = "too few separate images of each class to hold any out"
_CHANCE_WARNING = "the model may be no better than a constant prediction; it needs more images"


@dataclass(frozen=True)
class TrainOptions:
    model_type: str | None
    is_regression: bool
    tag_separator: str | None
    group_column: str | None
    weight_column: str | None
    class_weights: str | None
    fold_count: int | None
    threads: int | None


@dataclass(frozen=True)
class _TrainingSet:
    source: ImageSource
    y: Array
    fit_arguments: dict[str, Array]  # each with one entry per image

    def fit_model(
        self, model: BaseEstimator, indices: Array | slice = slice(None)
    ) -> BaseEstimator:
        prefix = f"{model.steps[-1][0]}__" if isinstance(model, Pipeline) else ""
        arguments = {
            prefix + name: values[indices]
            for name, values in self.fit_arguments.items()
            if has_fit_parameter(get_steps(model)[-1], name)
        }
        return model.fit(self.source.select(indices), self.y[indices], **arguments)


def train_image_model(
    path: Path,
    data: DataOptions,
    model_options: ModelOptions,
    options: TrainOptions,
    output: Path,
    force: bool,
) -> Report:
    """Train and save a classifier or regressor of whole images."""
    selector = model_options.find_model_selector(options.model_type)
    model_type = (options.model_type or model_options.get_preset_type()) if selector else "auto"
    model = model_options.build_model(model_type, options.threads, regress=options.is_regression)
    source = data.open_with_columns(path)
    check_output_path(output, force, source.files())

    source, start_time = data.select_readable(source), time.perf_counter()
    training_set = _build_training_set(source, options, data)
    if has_label_columns := has_several_columns(training_set.y) and not options.is_regression:
        model = convert_to_multi_label(model)
    last_step = get_steps(model)[-1]
    _apply_train_options(last_step, options, training_set.y)
    metrics = None
    if options.fold_count:
        metrics = _cross_validate_model(model, training_set, options, model_options.seed)
    training_set.fit_model(model)
    save_model(model, output, force)

    report: Report = {"model": str(output), "images": len(source)}
    report["seconds"] = time.perf_counter() - start_time
    if not (options.is_regression or has_label_columns):
        report["classes"] = len(model.classes_)
    if selector:
        report["search"] = f"off, because {selector} selects the {model_type} model"
    else:
        report["chosen"], metrics = last_step.chosen_, metrics or last_step.validation_
    return report | _build_validation_report(metrics) if metrics else report


def _build_training_set(
    source: ImageSource, options: TrainOptions, data: DataOptions
) -> _TrainingSet:
    labels = source.labels if len(data.label_column) < 2 else ()
    if not options.is_regression and (labels is None or len(np.unique(labels)) == 1):
        problem = f"have no labels; {LABEL_HINT}" if labels is None else "have only one class"
        raise ValueError(
            f"the images {problem}; to learn from normal images alone, pass --model anomaly"
        )
    y = read_training_targets(source, data, options.tag_separator, options.is_regression)
    fit_arguments = {}
    if options.group_column:
        fit_arguments["groups"] = read_groups(source, options.group_column)
    if options.weight_column:
        fit_arguments["sample_weight"] = parse_numbers(source.column(options.weight_column), source)
    return _TrainingSet(source, y, fit_arguments)


def _apply_train_options(estimator: BaseEstimator, options: TrainOptions, y: Array) -> None:
    """Set the class weights, and reject the options that `estimator` would ignore."""
    name = type(estimator).__name__
    if options.weight_column and not has_fit_parameter(estimator, "sample_weight"):
        raise ValueError(f"a {name} takes no weights; omit --weights")
    if options.group_column and not (options.fold_count or has_fit_parameter(estimator, "groups")):
        raise ValueError("--groups affects only validation; add --cv 5, or use --model auto")
    if options.class_weights:
        if has_several_columns(y):
            raise ValueError("--class-weights is for one label per image")
        if "class_weight" not in estimator.get_params():
            raise ValueError(f"a {name} takes no --class-weights")
        estimator.set_params(class_weight=_parse_class_weights(options.class_weights, np.unique(y)))


def _parse_class_weights(text: str, classes: Array) -> dict[object, float] | str | None:
    if text in ("balanced", "none"):
        return None if text == "none" else text
    weights = dict.fromkeys(classes.tolist(), 1.0)
    for entry in text.split(","):
        label, _, weight = entry.rpartition("=")
        (index,) = find_class_indices(np.array([label]), classes)
        try:
            if index < 0:
                raise ValueError(f"there is no class {label!r}")
            weights[classes[index].item()] = float(weight)
        except ValueError as error:
            raise ValueError(
                f"--class-weights takes balanced, none or a list such as crack=5,dent=2: {error}"
            ) from None
    return weights


def _cross_validate_model(
    model: BaseEstimator, training_set: _TrainingSet, options: TrainOptions, seed: int
) -> dict[str, float]:
    assert options.fold_count
    source, layout = training_set.source, get_input_layout(get_steps(model)[0])
    images = ImageBatches.for_training(source, layout, True, uses_scale=False, uses_color=False)
    build_targets: Callable[..., Targets] = Targets.for_classification
    if options.is_regression:
        build_targets = Targets.for_regression
    elif has_several_columns(training_set.y):
        build_targets = Targets.for_label_columns
    groups = training_set.fit_arguments.get("groups")
    return cross_validate(
        lambda indices: training_set.fit_model(clone(model), indices),
        images,
        build_targets(training_set.y, len(images), groups=groups),
        options.fold_count,
        np.random.default_rng(seed),
    )


def _build_validation_report(metrics: dict[str, float]) -> Report:
    if math.isnan(next(iter(metrics.values()))):
        return {"held_out": None, "warning": _TOO_FEW_WARNING}
    if "r2" in metrics:
        beats_baseline = metrics["r2"] > 0
    elif "labels" in metrics:
        baseline = metrics["mean_average_precision_of_guessing"]
        beats_baseline = metrics["mean_average_precision"] > baseline + metrics["images"] ** -0.5
    else:
        gain = metrics["balanced_accuracy"] - metrics["balanced_accuracy_of_the_largest_class"]
        beats_baseline = gain > 2 * metrics["standard_error"]
    if beats_baseline:
        return {"held_out": metrics}
    return {"held_out": metrics, "warning": _CHANCE_WARNING}
