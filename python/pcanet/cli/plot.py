"""The `plot` command."""

from pathlib import Path
from typing import Any

import click
lazy import numpy as np
lazy from matplotlib.figure import Figure
lazy from sklearn.base import BaseEstimator, is_outlier_detector

from . import options
from .reports import print_report
from .scenes import match_bands_option, open_pages_for
lazy from .. import plotting
lazy from .._images.scenes import list_scene_files
lazy from .._networks.cnn.classifier import CNNClassifier
lazy from .._tasks.classify.pipelines import (
    FeatureChain,
    apply_steps,
    get_feature_step,
    get_resolved_steps,
    get_steps,
)
lazy from .._tasks.segment.estimator import PixelClassifier
lazy from ..io import ImageSource
lazy from ..io.writing import open_atomically
lazy from .anomaly import select_usable
lazy from .anomaly_data import read_verdicts, select_split
lazy from .data import DataOptions
lazy from .files import check_output_path, load_model
lazy from .predictions import predict_labeled

_PLOT_TYPES = ("filters", "stages", "maps", "weights", "history", "confusion", "mistakes")
_REQUIRED_ATTRIBUTES = {"maps": "feature_maps", "weights": "units_", "history": "history_"}


@click.command("plot")
@options.model_argument
@click.argument("paths", metavar="[DATA]...", type=options.EXISTING_PATH, nargs=-1)
@options.data_options
@options.add_output_options("The figure: .png, .svg or .pdf.")
@click.option(
    "--kind", "plot_type", type=click.Choice(_PLOT_TYPES), help="[default: by the model's type]"
)
@click.option(
    "--index",
    "image_index",
    type=click.IntRange(0),
    default=0,
    show_default=True,
    help="The index of the image in DATA, or of the page in a stack.",
)
@options.normal_label_option
@match_bands_option
@options.run_options
def plot_model(
    model_file: Path,
    paths: tuple[Path, ...],
    output: Path,
    force: bool,
    plot_type: str | None,
    image_index: int,
    normal_labels: tuple[str, ...],
    match_bands: bool,
    threads: int | None,
    as_json: bool,
    **data_options: Any,
) -> None:
    """Plot a model, or its response to images.

    stages and maps show one image of DATA; confusion and mistakes need labeled DATA. A pixel
    classifier plots its map over a scene, and an anomaly detector its ROC curve and worst images.
    """
    model = load_model(model_file, threads, allows_pixel_model=True)
    if isinstance(model, PixelClassifier):
        if plot_type or not paths:
            raise ValueError("a pixel classifier plots a scene; pass its files, and no --kind")
        pages = open_pages_for(model, paths, match_bands)
        if image_index >= len(pages):
            raise ValueError(f"--index must be below {len(pages)}, the number of pages")
        scene = pages[image_index]
        check_output_path(output, force, [model_file, *list_scene_files(scene)])
        figure, plot_type = plotting.plot_map(model, scene), "map"
    elif is_outlier_detector(model):
        if plot_type or not paths:
            raise ValueError("an anomaly detector plots its results; pass DATA, and no --kind")
        data, path = (
            DataOptions(**data_options),
            select_split(options.get_single_path(paths), "test"),
        )
        images = data.open_source(path, "test")
        check_output_path(output, force, [model_file, *images.files()])
        images = select_usable(model, images, data)
        y = None if images.labels is None else read_verdicts(images, normal_labels)
        figure, plot_type = plotting.plot_anomalies(model, images, y), "anomalies"
    else:
        data = DataOptions(**data_options)
        source = data.open_source(options.get_single_path(paths), "test") if paths else None
        check_output_path(output, force, [model_file, *(source.files() if source else ())])
        plot_type = plot_type or _choose_plot_type(model, has_data=source is not None)
        figure = _build_figure(plot_type, model, source, data, image_index)
    with open_atomically(output, overwrite=force) as file:
        figure.savefig(file, format=output.suffix[1:] or "png", dpi=120)
    print_report({"picture": str(output), "kind": plot_type}, as_json, output)


def _choose_plot_type(model: BaseEstimator, has_data: bool) -> str:
    steps = get_resolved_steps(model)
    if any(map(get_feature_step, steps)):
        return "stages" if has_data else "filters"
    if isinstance(steps[-1], CNNClassifier):
        return "maps" if has_data else "history"
    return "weights"


def _build_figure(
    plot_type: str,
    model: BaseEstimator,
    source: ImageSource | None,
    data: DataOptions,
    image_index: int,
) -> Figure:
    *preprocessing, last_step = get_steps(model)
    if not hasattr(last_step, _REQUIRED_ATTRIBUTES.get(plot_type, "fit")):
        raise ValueError(f"a {type(last_step).__name__} has no {plot_type} to plot")
    if plot_type == "filters":
        return plotting.plot_filters(FeatureChain.from_model(model).features)
    if plot_type == "weights":
        return plotting.plot_weights(last_step)
    if plot_type == "history":
        return plotting.plot_history(last_step)
    if source is None:
        raise ValueError(f"--kind {plot_type} needs DATA")
    if plot_type == "confusion":
        predictions = predict_labeled(model, source, data)
        return plotting.plot_confusion(predictions.true_labels, predictions.predicted_labels)
    if plot_type == "mistakes":
        return plotting.plot_mistakes(*predict_labeled(model, source, data))
    source = data.select_readable(source)
    if plot_type == "maps":
        return plotting.plot_feature_maps(
            last_step, _read_image(preprocessing, source, image_index)
        )
    preprocessing, features = FeatureChain.from_model(model)
    return plotting.plot_stages(features, _read_image(preprocessing, source, image_index))


def _read_image(preprocessing: list[BaseEstimator], source: ImageSource, index: int) -> Any:
    if index >= len(source):
        raise ValueError(f"--index must be below {len(source)}, the number of images")
    images = apply_steps(preprocessing, source.select(slice(index, index + 1)))
    return images[0] if isinstance(images, np.ndarray) else images
