"""`pcanet train` without options, and presets and embeddings on the same splits."""

import csv
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np
from sklearn.metrics import recall_score
from sklearn.neighbors import KNeighborsClassifier

from pcanet import Embedding, MomentNet, load, presets
from pcanet.io import open_images

from ..datasets.images import (
    DIRECTORIES,
    get_official_paths,
    group_exposures,
    load_archive,
    load_official_split,
    open_directory,
    split_archive,
    split_directory,
)
from ..measure import time_call
from ..registry import RunOptions, register_benchmark
from ..tables import print_header, print_row

_DATASETS = (*DIRECTORIES, "Caltech", "ORL", "MNIST", "CIFAR-10")
_DATASETS_BY_PRESET = {
    "moments": ("UC Merced", "KTH-TIPS", "NEU", "ORL", "EuroSAT"),
    "textures": ("KTH-TIPS", "NEU"),
    "objects": ("Caltech",),
    "faces": ("Yale B", "ORL"),
}
_CALIBRATION_BINS = 15


@contextmanager
def _prepare_split(options: RunOptions, name: str) -> Iterator[tuple[Path, Any]]:
    """Yield a training path for the CLI, and the `ImageSource` of the test set."""
    is_official = name in ("MNIST", "CIFAR-10")
    with tempfile.TemporaryDirectory() as directory:
        if is_official and not options.quick:
            path, test_path = get_official_paths(options, name)
            yield path, open_images(test_path)
        elif name in DIRECTORIES:
            images, path = open_directory(options, name), Path(directory, "train.csv")
            train, test = split_directory(name, images)
            paths = [options.get_path(DIRECTORIES[name]) / file for file in images[train].names()]
            groups = group_exposures(images)[train] if name == "Magnetic tiles" else train
            with path.open("w", newline="") as file:
                records = zip(paths, images.labels[train], groups, strict=True)
                csv.writer(file).writerows([("path", "label", "group"), *records])
            yield path, images[test]
        else:
            if is_official:
                split = load_official_split(options, name)
            else:
                split = split_archive(name, *load_archive(options, name), seed=0)
            path = Path(directory, "train.npz")
            np.savez(path, images=split.x_train, labels=split.y_train)
            yield path, open_images(split.x_test, split.y_test)


def _compute_calibration_error(confidences: np.ndarray, is_correct: np.ndarray) -> float:
    """Return the expected calibration error over equal-width bins."""
    bins = np.minimum(confidences * _CALIBRATION_BINS, _CALIBRATION_BINS - 1).astype(int)
    return float(abs(np.bincount(bins, confidences - is_correct)).sum() / len(bins))


@register_benchmark("accuracy.auto")
@click.option(
    "--dataset",
    "names",
    type=click.Choice(_DATASETS),
    multiple=True,
    default=_DATASETS,
    help="Repeatable.",
)
def score_auto(options: RunOptions, names: tuple[str, ...]) -> None:
    """`pcanet train` without options: accuracy, held-out estimate, calibration and time."""
    print_header("Data", "Selected", "Accuracy", "Balanced", "Estimate", "ECE", "Seconds")
    for name in names:
        with _prepare_split(options, name) as (path, test), tempfile.TemporaryDirectory() as output:
            model_path = Path(output, "model.pcanet")
            command = [sys.executable, "-m", "pcanet", "train", str(path), "-o", str(model_path)]
            command += ["--json", *(["--groups", "group"] if name == "Magnetic tiles" else [])]
            stdout, seconds = time_call(partial(subprocess.check_output, command))
            report, model = json.loads(stdout), load(model_path)
        probabilities = model.predict_proba(test)
        predictions = model.classes_[probabilities.argmax(axis=1)]
        is_correct, estimate = predictions == test.labels, ""
        if held_out := report["held_out"]:
            estimate = f"{100 * held_out['accuracy']:.2f} ± {100 * held_out['standard_error']:.2f}"
        print_row(
            name,
            report["chosen"],
            f"{100 * is_correct.mean():.2f}",
            f"{100 * recall_score(test.labels, predictions, average='macro'):.1f}",
            estimate,
            f"{_compute_calibration_error(probabilities.max(axis=1), is_correct):.3f}",
            f"{seconds:.1f}",
        )


@register_benchmark("accuracy.presets")
def score_presets(options: RunOptions) -> None:
    """Presets on the splits of accuracy.auto."""
    print_header("Preset", "Data", "Accuracy")
    for preset, names in _DATASETS_BY_PRESET.items():
        for name in names:
            with _prepare_split(options, name) as (path, test):
                train = open_images(path)
                model = presets.get(preset).fit(train, train.labels)
            print_row(preset, name, f"{100 * model.score(test, test.labels):.2f}")


@register_benchmark("accuracy.embedding")
def score_embedding(options: RunOptions) -> None:
    """1-nearest-neighbor accuracy on UC Merced, with MomentNet features and their embedding."""
    images = open_directory(options, "UC Merced")
    train, test = (images[indices] for indices in split_directory("UC Merced", images))
    extractor = MomentNet().fit(train)
    print_header("Features", "Dimensions", "Accuracy")
    for model in extractor, Embedding(options.select(256, quick=8), extractor).fit(train):
        classifier = KNeighborsClassifier(1).fit(model.transform(train), train.labels)
        accuracy = classifier.score(model.transform(test), test.labels)
        print_row(type(model).__name__, model.n_features_out_, f"{100 * accuracy:.2f}")
