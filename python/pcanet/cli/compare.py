"""The `compare` and `demo` commands, which train and score on one split."""

from pathlib import Path
from typing import Any

import click
lazy import numpy as np
lazy from sklearn.datasets import load_digits

from . import options
from .reports import print_report
lazy from .. import presets
lazy from .._base.labels import split_stratified
lazy from ..io import open_images
lazy from ..io.label_identity import resolve_label_variants
lazy from .comparison import score_all_models, score_model
lazy from .data import DataOptions, get_labels
lazy from .model_options import ModelOptions

_DEMO_TEST_FRACTION = 0.25


@click.command("compare")
@options.data_argument
@options.data_options
@options.model_options
@click.option(
    "--test-size",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    default=0.2,
    show_default=True,
    help="The fraction of the images that is held out.",
)
@options.run_options
def compare_models(
    path: Path,
    preset: str | None,
    resize: str | None,
    grayscale: bool,
    pyramid: str | None,
    seed: int,
    test_size: float,
    threads: int | None,
    as_json: bool,
    **data_options: Any,
) -> None:
    """Score every model and a raw-pixel baseline on one split."""
    data = DataOptions(**data_options)
    source = data.select_readable(data.open_source(path))
    source.labels = resolve_label_variants(get_labels(source), data.label_variants)
    model_options = ModelOptions(preset, resize, grayscale, pyramid, seed)
    print_report(score_all_models(source, model_options, test_size, threads), as_json)


@click.command("demo")
@options.seed_option
@options.run_options
def run_demo(seed: int, threads: int | None, as_json: bool) -> None:
    """Train and score on scikit-learn's 8x8 digits."""
    digits = load_digits()
    source = open_images(digits.images.astype(np.uint8), digits.target)
    split = split_stratified(digits.target, _DEMO_TEST_FRACTION, np.random.default_rng(seed))
    train_source, test_source = map(source.select, split)
    model = presets.get("tiny-digits").set_params(n_threads=threads, random_state=seed)
    metrics = score_model(model, train_source, test_source)
    report = {
        "training_images": len(train_source),
        "test_images": len(test_source),
        **metrics,
        "images_per_second": round(len(test_source) / metrics["predict_seconds"]),
    }
    print_report(report, as_json)
