"""The `train` command."""

from pathlib import Path
from typing import Any

import click

from . import options
from .reports import print_report
from .scenes import LabeledScenes, label_options, train_pixel_model
lazy from .anomaly import AnomalyOptions, train_detector
lazy from .data import DataOptions
lazy from .model_options import ModelOptions
lazy from .training import TrainOptions, train_image_model

_MODEL_TYPES = ("auto", "pcanet", "moments", "cnn", "dbn", "pcanet-dbn", "moments-dbn", "anomaly")
_IMAGE_MODEL_OPTIONS = (
    *("regress", "tag_separator", "fold_count", "weight_column", "class_weights"),
    *("preset", "resize", "grayscale", "pyramid"),
)
_ANOMALY_OPTIONS = ("false_positive_rate", "roi_path", "tile", "normal_labels")


@click.command("train")
@options.data_arguments
@options.data_options
@options.tag_separator_option
@options.marks_option
@label_options
@options.add_output_options("The model file.")
@click.option(
    "--model",
    "model_type",
    type=click.Choice(_MODEL_TYPES),
    help="[default: the preset's; pcanet with one of its parameters; else auto]",
)
@click.option("--regress", is_flag=True, help="The labels are regression targets.")
@click.option(
    "--groups",
    "group_column",
    metavar="COLUMN",
    help="Images with the same value there, such as a patient ID, are held out together.",
)
@click.option(
    "--cv", "fold_count", type=click.IntRange(2), metavar="N", help="Cross-validate in N folds."
)
@click.option("--weights", "weight_column", metavar="COLUMN", help="The sample weight column.")
@click.option(
    "--class-weights",
    metavar="WEIGHTS",
    help="balanced, none, or as in crack=5,dent=2.  [default: balanced for auto, else none]",
)
@click.option(
    "--false-positive-rate",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    default=0.02,
    show_default=True,
    help="For anomaly: the fraction of normal images that may be called anomalous.",
)
@click.option(
    "--roi",
    "roi_path",
    type=options.EXISTING_PATH,
    help="For anomaly: a mask, white where to score.",
)
@click.option("--tile", is_flag=True, help="For anomaly: keep the images' own resolution.")
@options.normal_label_option
@options.model_options
@options.set_option
@options.run_options
def train_model(
    paths: tuple[Path, ...],
    tag_separator: str | None,
    marks: Path | None,
    ignore_index: str | None,
    match_bands: bool,
    output: Path,
    force: bool,
    model_type: str | None,
    regress: bool,
    group_column: str | None,
    fold_count: int | None,
    weight_column: str | None,
    class_weights: str | None,
    false_positive_rate: float,
    roi_path: Path | None,
    tile: bool,
    normal_labels: tuple[str, ...],
    preset: str | None,
    resize: str | None,
    grayscale: bool,
    pyramid: str | None,
    seed: int,
    assignments: tuple[str, ...],
    threads: int | None,
    as_json: bool,
    **data_options: Any,
) -> None:
    """Train a model on labeled images, on normal images, or on the labeled pixels of a scene.

    It searches for the best model and reports its validation score, unless --preset, --model or
    a parameter of one particular model selects one.
    """
    model_options = ModelOptions(preset, resize, grayscale, pyramid, seed, assignments)
    if model_type != "anomaly":
        options.reject_options(_ANOMALY_OPTIONS, "needs --model anomaly")
    if model_type == "anomaly":
        names = [*_IMAGE_MODEL_OPTIONS, "marks", "ignore_index", "match_bands"]
        options.reject_options(names, "does not apply to --model anomaly")
        anomaly_options = AnomalyOptions(
            false_positive_rate, roi_path, tile, normal_labels, group_column, threads
        )
        path, data = options.get_single_path(paths), DataOptions(**data_options)
        report = train_detector(path, data, model_options, anomaly_options, output, force)
    elif marks:
        reason = "applies to whole images, not to --marks"
        label_column = options.get_single_column(data_options.pop("label_column"))
        scenes = LabeledScenes(paths, marks, label_column, ignore_index, match_bands)
        options.reject_options([*data_options, "group_column", *_IMAGE_MODEL_OPTIONS], reason)
        report = train_pixel_model(scenes, output, force, model_type, model_options, threads)
    else:
        options.reject_options(["ignore_index", "match_bands"], "needs --marks")
        report = train_image_model(
            options.get_single_path(paths),
            DataOptions(**data_options),
            model_options,
            TrainOptions(
                model_type,
                regress,
                tag_separator,
                group_column,
                weight_column,
                class_weights,
                fold_count,
                threads,
            ),
            output,
            force,
        )
    print_report(report, as_json, output)
