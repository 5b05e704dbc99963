"""The `info` command."""

from pathlib import Path

import click
lazy import numpy as np
lazy from sklearn.base import BaseEstimator, is_outlier_detector

from . import options
from .reports import Report, print_report
lazy from .._tasks.classify.pipelines import get_label_encoding, get_resolved_steps, get_steps
lazy from .._tasks.segment.estimator import PixelClassifier
lazy from .anomaly import describe_detector
lazy from .files import load_model

_FITTED_ATTRIBUTES = (
    "image_shape_",
    "block_size_",
    "n_filters_",
    "patch_size_",
    "cells_",
    "scales_",
    "alpha_",
    "n_features_out_",
    "n_iter_",
)
_OMITTED_PARAMETERS = ("features", "classifier", "n_threads", "verbose")


@click.command("info")
@options.model_argument
@options.run_options
def show_info(model_file: Path, threads: int | None, as_json: bool) -> None:
    """Show a model's steps, parameters and input schema."""
    model = load_model(model_file, threads, allows_pixel_model=True)
    components = _list_components(model)
    report: Report = {"model": " -> ".join(type(component).__name__ for component in components)}
    if encoding := get_label_encoding(model):
        report["classes"] = encoding.indicator_names
    elif hasattr(model, "classes_"):
        report["classes"] = model.classes_.tolist()
    if hasattr(last_step := get_steps(model)[-1], "chosen_"):
        report |= {"chosen": last_step.chosen_, "search": last_step.search_}
        report["held_out"] = last_step.validation_ if last_step.validation_["images"] else None
    if is_outlier_detector(model):
        report |= describe_detector(model)
    if isinstance(model, PixelClassifier):
        report["held_out_regions"] = model.validation_ if model.validation_["pixels"] else None
    for component in components:
        report[type(component).__name__] = _describe_component(component)
    print_report(report, as_json)


def _list_components(model: BaseEstimator) -> list[BaseEstimator]:
    """Return the preprocessing steps, the feature step and the head, in order."""
    components = []
    for step in get_resolved_steps(model):
        if isinstance(step, PixelClassifier):
            components += [step] if step.classifier_ is None else [step, step.classifier_]
            continue
        if hasattr(step, "features_"):
            components.append(step.features_)
        components.append(getattr(step, "classifier_", step))
    return components


def _describe_component(component: BaseEstimator) -> dict[str, object]:
    parameters = component.get_params(deep=False)
    values = {name: parameters[name] for name in parameters if name not in _OMITTED_PARAMETERS}
    for name in _FITTED_ATTRIBUTES:
        if hasattr(component, name):
            values[name.removesuffix("_")] = getattr(component, name)
    schema = getattr(component, "input_", None)
    if schema and schema.intensity:
        values["trained_on"] = str(schema.intensity)
    if schema and schema.resolution:
        values["resolution"] = str(schema.resolution)
    return {name: _to_json_value(value) for name, value in values.items()}


def _to_json_value(value: object) -> object:
    if isinstance(value, list | tuple):
        return [_to_json_value(item) for item in value]
    if isinstance(value, np.ndarray):
        return value.tolist() if value.ndim < 2 else f"array of shape {value.shape}"
    return value if isinstance(value, bool | int | float | str | None) else repr(value)
