"""Accuracy and CPU time of pcanet's features and of frozen pretrained networks, with one head."""

import itertools
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import normalize
lazy import torch
lazy from matplotlib.figure import Figure

from pcanet import FastLinearSVC, GramRidgeClassifier, MomentNet, PrepareImages, presets

from ..datasets.images import Split, fit_and_score, make_split, open_directory, split_directory
from ..measure import time_interleaved
from ..registry import RunOptions, register_benchmark
from ..tables import format_mean_std, print_header, print_row
lazy from ..baselines.batching import BatchedNetwork, Network
lazy from ..baselines.pretrained import load_pretrained

_NETWORK_NAMES = "ResNet-18", "ResNet-50", "DINOv2-small"
_PCANET_INPUT_SIZES = {"UC Merced": 64, "KTH-TIPS": 200, "EuroSAT": 64}
_IMAGES_PER_CACHE_FILE = 500
_MAX_RIDGE_SAMPLES, _ALPHA_SEARCH_SAMPLES = 4096, 2048


@register_benchmark("accuracy.pretrained")
@click.option(
    "--cache",
    type=click.Path(path_type=Path),
    required=True,
    help="Directory for the networks' features.",
)
@click.option("--plot", type=click.Path(path_type=Path), help="Plot the results to this file.")
@click.option("--dtype", type=click.Choice(["float32", "bfloat16"]), default="float32")
def compare_pretrained(options: RunOptions, cache: Path, plot: Path | None, dtype: str) -> None:
    """MomentNet and PCANet against ResNet-18, ResNet-50 and DINOv2-small."""
    names = _NETWORK_NAMES[: options.select(None, quick=1)]
    networks = {name: load_pretrained(name, getattr(torch, dtype)) for name in names}
    cache /= options.select(dtype, quick=f"{dtype}-quick")
    datasets = {name: open_directory(options, name) for name in _PCANET_INPUT_SIZES}
    times = {name: _time_features(options, name, x, networks) for name, x in datasets.items()}
    scores = {
        name: _score_features(options, name, x, networks, cache) for name, x in datasets.items()
    }
    print_header("Features", *(title for name in datasets for title in (name, "ms")))
    for model in scores["EuroSAT"]:
        cells = []
        for name in datasets:
            cells += [format_mean_std(scores[name][model], 1), f"{times[name][model]:.1f}"]
        print_row(model, *cells)
    if plot:
        _plot_results(scores, times, plot)


def _make_extractors(dataset: str) -> dict[str, Any]:
    resize = PrepareImages(_PCANET_INPUT_SIZES[dataset])
    return {
        "MomentNet": make_pipeline(MomentNet(max_side=None, precision="float32", symmetry="all")),
        "PCANet": make_pipeline(resize, presets.get("scenes").features),
    }


def _extract_cached(network: BatchedNetwork, images: Any, directory: Path) -> np.ndarray:
    directory.mkdir(parents=True, exist_ok=True)
    feature_batches = []
    for start in range(0, len(images), _IMAGES_PER_CACHE_FILE):
        path = directory / f"{start}.npy"
        if not path.exists():
            groups = itertools.groupby(images[start : start + _IMAGES_PER_CACHE_FILE], np.shape)
            np.save(path, np.concatenate([network.transform(np.stack([*x])) for _, x in groups]))
        feature_batches.append(np.load(path))
    return np.concatenate(feature_batches)


def _score_head(split: Split) -> float:
    """Center and L2-normalize in place, and score ridge, or for a large training set an SVM."""
    mean = split.x_train.mean(axis=0)
    for features in split.x_train, split.x_test:
        normalize(np.subtract(features, mean, out=features), copy=False)
    ridge = GramRidgeClassifier()
    if len(split.x_train) <= _MAX_RIDGE_SAMPLES:
        return fit_and_score(ridge, split)
    ridge.fit(split.x_train[:_ALPHA_SEARCH_SAMPLES], split.y_train[:_ALPHA_SEARCH_SAMPLES])
    svm = FastLinearSVC(C=1 / (2 * ridge.alpha_), tol=0.1, intercept_scaling=0.3, random_state=0)
    return fit_and_score(svm, split)


def _score_features(
    options: RunOptions, dataset: str, images: Any, networks: dict[str, Network], cache: Path
) -> dict[str, list[float]]:
    """Return each model's accuracies on five splits."""
    frozen_features = {
        name: _extract_cached(BatchedNetwork(network, 2, 4, 2), images, cache / name / dataset)
        for name, network in networks.items()
    }
    scores = defaultdict(list)
    for seed in range(options.select(5, quick=2)):
        train, test = split_directory(dataset, images, seed)
        for name, extractor in _make_extractors(dataset).items():
            features = extractor.fit(images[train]).transform(images)
            features = features if isinstance(features, np.ndarray) else features.toarray()
            scores[name].append(_score_head(make_split(features, images.labels, train, test)))
        for name, features in frozen_features.items():
            scores[name].append(_score_head(make_split(features, images.labels, train, test)))
    return scores


def _time_features(
    options: RunOptions, dataset: str, images: Any, networks: dict[str, Network]
) -> dict[str, float]:
    """Return each model's single-threaded milliseconds per decoded image, including resizing."""
    count = options.select(16, quick=2)
    candidates = images[:: len(images) // (2 * count)]
    sample = np.stack([x for x in candidates if x.shape == images[0].shape][:count])
    models = _make_extractors(dataset)
    for pipeline in models.values():
        pipeline.fit(sample)[-1].set_params(n_threads=1)
    models |= {name: BatchedNetwork(network, 1).tune(sample) for name, network in networks.items()}
    functions = {name: partial(model.transform, sample) for name, model in models.items()}
    seconds = time_interleaved(functions, check=None)
    return {name: 1000 * value / len(sample) for name, value in seconds.items()}


def _plot_results(
    scores: dict[str, dict[str, list[float]]], times: dict[str, dict[str, float]], path: Path
) -> None:
    figure = Figure((10, 3), layout="constrained")
    for axes, dataset in zip(figure.subplots(1, len(scores)), scores, strict=True):
        for name, values in scores[dataset].items():
            percentages, marker = 100 * np.array(values), "s" if name in _NETWORK_NAMES else "o"
            point = times[dataset][name], percentages.mean()
            axes.errorbar(*point, percentages.std(ddof=1), marker=marker, linestyle="", label=name)
        axes.set(title=dataset, xscale="log", xlabel="CPU milliseconds per image")
    figure.axes[0].set_ylabel("Accuracy, %")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside right center")
    figure.savefig(path, dpi=90)
