"""The `predict` command."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
lazy from sklearn.base import is_outlier_detector

from . import options
from .reports import print_report
lazy from ..io.writing import is_stream, print_csv, write_csv
lazy from .anomaly import (
    build_verdict_header,
    iter_verdict_rows,
    prepare_heatmap_directory,
    select_usable,
)
lazy from .anomaly_data import select_split
lazy from .data import DataOptions, is_image_file
lazy from .files import check_output_path, load_model
lazy from .prediction_tables import build_table
lazy from .predictions import get_score_function, map_batches


@click.command("predict")
@options.model_argument
@options.data_arguments
@options.data_options
@options.add_output_options("The CSV file.  [default: the standard output]", required=False)
@click.option(
    "--top",
    type=options.POSITIVE_INT,
    default=1,
    show_default=True,
    help="The number of labels for each image.",
)
@click.option(
    "--heatmaps",
    type=options.OUTPUT_PATH,
    help="For an anomaly detector, a directory for overlays.",
)
@options.run_options
def predict_images(
    model_file: Path,
    paths: tuple[Path, ...],
    output: Path | None,
    force: bool,
    top: int,
    heatmaps: Path | None,
    threads: int | None,
    as_json: bool,
    **data_options: Any,
) -> None:
    """Write a CSV with each image's path, label and score, or its predicted value.

    The score is a probability, or a margin if the model has none. Paths are relative to the CSV
    file, so that it reads back as a list. An anomaly detector writes its verdict, its score and
    the box of the worst region.
    """
    data, model = DataOptions(**data_options), load_model(model_file, threads)
    is_detector = is_outlier_detector(model)
    if is_detector:
        paths = tuple(select_split(path, "test") for path in paths)
    sources = [data.open_source(item, "test") for item in _group_image_files(paths)]
    list_directory = Path()
    if output:
        inputs = itertools.chain([str(model_file)], *(source.files() for source in sources))
        check_output_path(output, force, inputs)
        list_directory = list_directory if is_stream(output) else output.parent
    if is_detector:
        options.reject_options(["top"], "lists classes, but this model is an anomaly detector")
        if heatmaps:
            prepare_heatmap_directory(heatmaps, sources, force)
        sources = [select_usable(model, source, data) for source in sources]
        header = build_verdict_header(heatmaps)
        rows = iter_verdict_rows(model, sources, list_directory, heatmaps, force)
    else:
        options.reject_options(["heatmaps"], "needs an anomaly detector")
        compute_scores, table = get_score_function(model), build_table(model, top)
        header = ["path", *table.header]
        rows = (
            [name, *table.format_cells(scores)]
            for source in sources
            for batch, outputs in map_batches(compute_scores, source, data.skip_bad)
            for name, scores in zip(batch._get_paths_from(list_directory), outputs, strict=True)
        )
    counter = itertools.count()
    counted_rows = (row for row, _ in zip(rows, counter, strict=False))
    if output:
        write_csv(output, header, counted_rows, overwrite=force)
    else:
        print_csv(header, counted_rows)
    report = {"predictions": str(output or "standard output"), "images": next(counter)}
    print_report(report, as_json, output, to_stderr=output is None)


def _group_image_files(paths: tuple[Path, ...]) -> Iterator[Path | list[Path]]:
    """Join consecutive image files into one source, so that they are validated as a batch."""
    for is_image, group in itertools.groupby(paths, is_image_file):
        if is_image:
            yield list(group)
        else:
            yield from group
