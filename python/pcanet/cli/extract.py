"""The `extract` command."""

import csv
import time
from functools import partial
from pathlib import Path
from typing import Any

import click

from . import options
from .reports import is_progress_shown, print_report
lazy from ..dask import run_on_cluster
lazy from ..shards import extract
lazy from ..shards.loading import is_parquet_path
lazy from ..shards.parquet_file import list_skipped_images
lazy from .data import DataOptions, join_data_paths, report_skipped_images
lazy from .files import load_model

_PENDING_SHARDS_PER_THREAD = 4  # A task can hold its images, so their number is bounded.


@click.command("extract")
@options.model_argument
@options.data_arguments
@options.data_options
@options.add_output_options("A .parquet file, or a directory for shards.")
@click.option(
    "--shard-size",
    type=options.POSITIVE_INT,
    help="The number of images in a shard.  [default: up to 64 MB of features]",
)
@click.option("--libsvm", is_flag=True, help="Also write each shard as LIBSVM text.")
@click.option(
    "--classes",
    metavar="A,B,...",
    help="The classes that LIBSVM labels index, or a file of them.  [default: the model's]",
)
@options.scheduler_option
@options.run_options
def extract_features(
    model_file: Path,
    paths: tuple[Path, ...],
    output: Path,
    force: bool,
    shard_size: int | None,
    libsvm: bool,
    classes: str | None,
    scheduler: str | None,
    threads: int | None,
    as_json: bool,
    **data_options: Any,
) -> None:
    """Write features to a Parquet file, or as .npz or .npy shards with a manifest.

    Run it again to resume.
    """
    start_time, data = time.perf_counter(), DataOptions(**data_options)
    counts = extract(
        load_model(model_file, threads),
        data.open_source(join_data_paths(paths))._with_dependency(model_file),
        output,
        shard_size=shard_size,
        libsvm=libsvm,
        classes=None if classes is None else _parse_class_list(classes, data.encoding),
        skip_bad=data.skip_bad,
        force=force,
        n_threads=threads,
        verbose=is_progress_shown(),
        runner=partial(run_on_cluster, scheduler, pending_per_thread=_PENDING_SHARDS_PER_THREAD)
        if scheduler
        else None,
    )
    seconds = time.perf_counter() - start_time
    if is_parquet := is_parquet_path(output):
        report_skipped_images(image["error"] for image in list_skipped_images(output))
    print_report(
        {"file" if is_parquet else "folder": str(output), **counts, "seconds": seconds}, as_json
    )


def _parse_class_list(text: str, encoding: str) -> list[str]:
    """Parse comma-separated names, or read a text file with one name per line."""
    if "," not in text and Path(text).is_file():
        names = Path(text).read_text(encoding).removeprefix("\ufeff").splitlines()
    else:
        names = next(csv.reader([text]), [])
    return [name.strip() for name in names if name.strip()]
