"""The `map` command, and what `train`, `evaluate` and `plot` do with a pixel classifier."""

import math
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
lazy from sklearn.base import BaseEstimator

from . import options
from .reports import Report, build_confusion_report, is_progress_shown, print_report
lazy from .._base.estimator import with_run_options
lazy from .._images.scenes import Scene, list_scene_files
lazy from .._rasters.label_values import resolve_labels
lazy from .._rasters.labels import format_color
lazy from .._rasters.pairing import group_scene_files
lazy from .._tasks.segment.estimator import PixelClassifier
lazy from .._tasks.segment.inputs import pair_labels
lazy from .._tasks.segment.label_checks import count_class_pixels
lazy from .._tasks.segment.prediction import compute_confusion
lazy from .._tasks.segment.validation import MIN_USEFUL_KAPPA
lazy from ..io.writing import check_outputs_are_not_inputs
lazy from ..maps import open_labeled_scenes, open_stack, write_map
lazy from .files import check_output_path, load_model, save_model
lazy from .model_options import ModelOptions

_TOO_FEW_REGIONS = (
    "the labels have too few separate polygons or strokes to hold any out; label each class in "
    "several locations"
)
_CHANCE_WARNING = "the model is no better than chance on these pixels"

match_bands_option = click.option(
    "--match-bands/--no-match-bands",
    default=True,
    help="Match a scene's bands to the model's by description or file name, or take them in the "
    "given order.  [default: match]",
)
label_options = options.combine_options(
    click.option(
        "--ignore-index",
        metavar="VALUE",
        help="With --marks: the value or the color of unlabeled pixels, or none.  "
        "[default: the declared no-data or transparency, else 0]",
    ),
    match_bands_option,
)


@dataclass(frozen=True)
class LabeledScenes:
    """The arguments and options that name scenes and their labels."""

    paths: Sequence[Path]
    marks: Path
    label_column: str | None
    ignore_index: str | None
    match_bands: bool

    def open_for(self, model: PixelClassifier) -> tuple[list[Scene], list[Scene]]:
        """Set the model's `ignore_index` if the option is given, and open the files."""
        if self.ignore_index is not None:
            model.set_params(ignore_index=_parse_ignore_index(self.ignore_index))
        return open_labeled_scenes(
            self.paths, self.marks, label_column=self.label_column, match_bands=self.match_bands
        )


def _parse_ignore_index(text: str) -> int | str | None:
    if text.removeprefix("-").isdecimal():
        return int(text)
    return None if text.lower() == "none" else text


def train_pixel_model(
    data: LabeledScenes,
    output: Path,
    force: bool,
    model_type: str | None,
    model_options: ModelOptions,
    threads: int | None,
) -> Report:
    model, start = model_options.build_pixel_model(model_type, threads), time.perf_counter()
    scenes, layers = data.open_for(model)
    check_output_path(output, force, list_scene_files(*scenes, *layers))
    save_model(model.fit(scenes, layers), output, force)
    labels = resolve_labels(pair_labels(scenes, layers)[1], model.ignore_index)
    labeled_count = count_class_pixels(labels.layers).total()
    report: Report = {
        "model": str(output),
        "scenes": len(scenes),
        "bands": len(model.features_.stages.bands.offsets),
        "seconds": time.perf_counter() - start,
        "classes": len(model.classes_),
        "labeled_pixels": labeled_count,
        "unlabeled_pixels": sum(math.prod(x.shape) for x in layers) - labeled_count,
    }
    if labels.ignored_values:
        report["unlabeled_value"] = ", ".join(labels.ignored_values)
    if model.class_names_:
        report["class_names"] = model.class_names_
    if model.colours_:
        report["colours"] = {key: format_color(color) for key, color in model.colours_.items()}
    if model.validation_["pixels"] == 0:
        return report | {"held_out_regions": None, "warning": _TOO_FEW_REGIONS}
    report["held_out_regions"] = model.validation_
    return (
        report if model.validation_["better_than_chance"] else report | {"warning": _CHANCE_WARNING}
    )


def evaluate_pixel_model(model_file: Path, data: LabeledScenes, threads: int | None) -> Report:
    model = _load_pixel_model(model_file, threads)
    scenes, layers = data.open_for(model)
    confusion = compute_confusion(model, scenes, layers)
    unknown_classes = sorted(set(confusion.classes.tolist()) - set(model.classes_.tolist()))
    metrics = build_confusion_report(confusion, "pixels", unknown_classes)
    pixel_count = sum(math.prod(scene.shape[:2]) for scene in scenes)
    report = {
        "pixels": metrics["pixels"],
        "unlabeled_or_no_data_pixels": pixel_count - metrics["pixels"],
        **metrics,
        "classes": _add_class_names(metrics["classes"], model),
    }
    has_contrast = sum(row["pixels"] > 0 for row in metrics["classes"]) > 1
    if has_contrast and metrics["kappa"] <= MIN_USEFUL_KAPPA:
        report["warning"] = _CHANCE_WARNING
    return report


@click.command("map")
@options.model_argument
@click.argument("paths", metavar="SCENE...", type=options.EXISTING_PATH, nargs=-1, required=True)
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path),
    required=True,
    help="The map: .tif or .png. For a directory of images, a directory.",
)
@click.option("--force", is_flag=True, help="Replace existing outputs.")
@click.option(
    "--probabilities",
    type=click.Path(path_type=Path),
    help="A further .tif with a band for each class, or a directory of them.",
)
@match_bands_option
@options.scheduler_option
@options.run_options
def map_scene(
    model_file: Path,
    paths: Sequence[Path],
    output: Path,
    force: bool,
    probabilities: Path | None,
    match_bands: bool,
    scheduler: str | None,
    threads: int | None,
    as_json: bool,
) -> None:
    """Write the class of each pixel of a scene, on its grid.

    Several files are stacked as bands. A multi-page stack gives a multi-page TIFF, and a
    directory of images gives a directory of TIFFs.
    """
    start, model = time.perf_counter(), _load_pixel_model(model_file, threads)
    outputs = [output] if probabilities is None else [output, probabilities]
    jobs = list(_plan_jobs(paths, outputs))
    inputs = [model_file, *(path for files, _ in jobs for path in files)]
    check_outputs_are_not_inputs([path for _, job_outputs in jobs for path in job_outputs], inputs)
    for _, job_outputs in jobs:
        for path in job_outputs:
            check_output_path(path, force, ())
    counts, page_count = Counter[int](), 0
    for files, job_outputs in jobs:
        pages = open_pages_for(model, files, match_bands)
        page_counts = write_map(
            model,
            pages,
            job_outputs[0],
            probabilities=job_outputs[1] if probabilities else None,
            scheduler=scheduler,
            overwrite=force,
        )
        counts.update(page_counts)
        page_count += len(pages)
    report: Report = {"map": str(output), "seconds": time.perf_counter() - start}
    if paths[0].is_dir():
        report["images"] = len(jobs)
    if page_count > len(jobs):
        report["pages"] = page_count
    report["no_data"] = counts.pop(model.nodata_)
    rows = [{"class": class_id, "pixels": count} for class_id, count in counts.items()]
    print_report(report | {"classes": _add_class_names(rows, model)}, as_json, output)


def open_pages_for(model: PixelClassifier, paths: Sequence[Path], match_bands: bool) -> list[Scene]:
    """Open a scene or a stack. An unnamed TIFF axis holds pages if each file gives one band."""
    has_pages = len(model.features_.stages.bands.offsets) == len(paths)
    return open_stack(
        paths, match_bands=match_bands, unnamed_axis="pages" if has_pages else "bands"
    )


def _plan_jobs(
    paths: Sequence[Path], outputs: list[Path]
) -> Iterator[tuple[Sequence[Path], list[Path]]]:
    """Yield the input files and the output files of each scene."""
    if not paths[0].is_dir():
        yield paths, outputs
        return
    for directory in outputs:
        if directory.is_file() or directory.suffix.lower() in (".tif", ".tiff", ".png"):
            raise ValueError(f"{paths[0]} is a directory, so {directory} must be a directory too")
        if directory.resolve() in map(Path.resolve, paths):
            raise ValueError(f"{directory} is an input of this run; name another output")
    for stem, files in group_scene_files(paths).items():
        yield files, [directory / f"{stem}.tif" for directory in outputs]


def _load_pixel_model(path: Path, threads: int | None) -> PixelClassifier:
    model: BaseEstimator = load_model(path, threads, allows_pixel_model=True)
    if not isinstance(model, PixelClassifier):
        raise ValueError("this model labels whole images; train one for pixels with --marks")
    return with_run_options(model, threads, is_progress_shown())


def _add_class_names(rows: list[dict[str, Any]], model: PixelClassifier) -> list[dict[str, Any]]:
    if not model.class_names_:
        return rows
    return [{"class": None, "name": model.class_names_.get(row["class"], "")} | row for row in rows]
