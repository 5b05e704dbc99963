"""The `fit` command."""

import time
from pathlib import Path
from typing import Any

import click

from . import options
from .reports import print_report
lazy from .._features.embedding import Embedding
lazy from .._tasks.classify.pipelines import FeatureChain
lazy from .data import DataOptions, get_labels, join_data_paths
lazy from .files import check_output_path, save_model
lazy from .model_options import ModelOptions

_DEFAULT_DIMENSIONS = 256


@click.command("fit")
@options.data_arguments
@options.data_options
@options.add_output_options("The model file.")
@click.option(
    "--model",
    "model_type",
    type=click.Choice(["pcanet", "moments"]),
    help="Learn this network's full features, unless --dims is given.  [default: an embedding]",
)
@click.option(
    "--dims",
    type=options.POSITIVE_INT,
    metavar="N",
    help=f"Learn an embedding of N dimensions.  [default: {_DEFAULT_DIMENSIONS}, unless --model, "
    "--preset or --pyramid is given]",
)
@options.model_options
@options.set_option
@options.run_options
def fit_features(
    paths: tuple[Path, ...],
    output: Path,
    force: bool,
    model_type: str | None,
    dims: int | None,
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
    """Learn an embedding of images of any sizes, or the filters of a PCANet or a MomentNet.

    No labels are needed.
    """
    if not (model_type or preset or pyramid):
        model_type, dims = "moments", dims or _DEFAULT_DIMENSIONS
    model_options = ModelOptions(preset, resize, grayscale, pyramid, seed, assignments)
    model = model_options.build_model(model_type, threads, has_head=False)
    data = DataOptions(**data_options)
    source = data.open_source(join_data_paths(paths))
    check_output_path(output, force, source.files())

    source, start_time = data.select_readable(source), time.perf_counter()
    preprocessing, features = FeatureChain.from_model(model)
    needs_labels = features.get_params().get("filters") == "lda"
    report = {"model": str(output), "model_type": type(features).__name__, "images": len(source)}
    if dims:
        features = Embedding(dims, features, random_state=seed, n_threads=threads)
        model = FeatureChain(preprocessing, features).model
    model.fit(source, get_labels(source) if needs_labels else None)
    save_model(model, output, force)
    report |= {"seconds": time.perf_counter() - start_time, "features": features.n_features_out_}
    print_report(report, as_json, output)
