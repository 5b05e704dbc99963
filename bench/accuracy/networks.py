"""Test accuracy of the CNN and the DBN."""

import warnings
from functools import partial
from typing import Any

import click
import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import SGDClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVC

from pcanet import DBNClassifier, PrepareImages, ops, presets

from ..datasets.images import fit_and_score, load_archive, load_official_split, split_archive
from ..measure import time_call
from ..registry import RunOptions, register_benchmark
from ..tables import format_mean_std, print_header, print_row


@register_benchmark("accuracy.cnn-pooling")
@click.option(
    "--pooling",
    "methods",
    type=click.Choice(ops.POOLING_METHODS),
    multiple=True,
    default=ops.POOLING_METHODS,
    help="Repeatable.",
)
def score_pooling_methods(options: RunOptions, methods: tuple[str, ...]) -> None:
    """The paper's CNNs with each pooling method, over three seeds."""
    seeds, caltech = range(options.select(3, quick=2)), load_archive(options, "Caltech")
    splits = {
        "cnn-mnist": [load_official_split(options, "MNIST")] * len(seeds),
        "cnn-caltech": [split_archive("Caltech", *caltech, seed) for seed in seeds],
    }
    print_header("Pooling", "MNIST", "Caltech")
    for pooling in methods:
        cells = []
        for preset, runs in splits.items():
            model = presets.get(preset).set_params(pooling=pooling)
            model.set_params(epochs=options.select(model.epochs, quick=1))
            scores = [fit_and_score(model.set_params(random_state=i), runs[i]) for i in seeds]
            cells.append(format_mean_std(scores))
        print_row(pooling, *cells)


@register_benchmark("accuracy.cnn-cifar10")
def score_cnn_cifar10(options: RunOptions) -> None:
    """The `cnn-cifar10` preset."""
    accuracy = fit_and_score(presets.get("cnn-cifar10"), load_official_split(options, "CIFAR-10"))
    print_header("Preset", "CIFAR-10")
    print_row("cnn-cifar10", f"{100 * accuracy:.2f}")


@register_benchmark("accuracy.dbn-mnist")
def score_dbn_mnist(options: RunOptions) -> None:
    """The DBN with its defaults on MNIST, over three seeds."""
    x_train, y_train, x_test, y_test = load_official_split(options, "MNIST")
    print_header("Seed", "Accuracy", "Seconds")
    for seed in range(options.select(3, quick=1)):
        model, seconds = time_call(partial(DBNClassifier(random_state=seed).fit, x_train, y_train))
        print_row(seed, f"{100 * model.score(x_test, y_test):.2f}", f"{seconds:.0f}")


def _make_pixel_pipeline(classifier: Any) -> Any:
    flatten = FunctionTransformer(lambda images: images.reshape(len(images), -1).astype(np.float32))
    return make_pipeline(flatten, StandardScaler(), classifier)


def _make_scene_models(options: RunOptions, seed: int) -> dict[str, Any]:
    parameters: dict[str, Any] = options.select({}, quick={"epochs": 1, "pretrain_epochs": 1})
    make_dbn = partial(DBNClassifier, random_state=seed, **parameters)
    return {
        "SVM (RBF)": _make_pixel_pipeline(SVC()),
        "Nearest neighbor (KD-tree)": _make_pixel_pipeline(
            KNeighborsClassifier(1, algorithm="kd_tree")
        ),
        "SGD": _make_pixel_pipeline(SGDClassifier(random_state=seed)),
        "MLP (400, 400)": _make_pixel_pipeline(MLPClassifier((400, 400), random_state=seed)),
        "DBN, no dropout": make_dbn(dropout=0),
        "DBN, standard dropout (default)": make_dbn(),
        "DBN, local dropout": make_dbn(dropout_mode="local"),
        "DBN, standard dropout and evolution": make_dbn(evolve="output"),
        "PCANet + SVM": presets.get("scenes").set_params(random_state=seed),
        "PCANet + DBN": make_pipeline(presets.get("scenes").features, make_dbn()),
        "MomentNet + ridge": presets.get("moments").set_params(random_state=seed),
        "MomentNet + DBN": make_pipeline(presets.get("moments").features, make_dbn()),
    }


@register_benchmark("accuracy.dbn-scenes")
def score_dbn_scenes(options: RunOptions) -> None:
    """The DBN and other classifiers on 28x28 grayscale remote-sensing scenes."""
    warnings.simplefilter("ignore", ConvergenceWarning)
    seeds, splits = range(options.select(5, quick=2)), {}
    for name in "UC Merced", "EuroSAT", "RESISC45":
        images, labels = load_archive(options, name)
        images = PrepareImages(28, grey=True).fit_transform(images)
        splits[name] = [split_archive(name, images, labels, seed) for seed in seeds]
    print_header("Model", *splits)
    for name in _make_scene_models(options, seed=0):
        cells = []
        for runs in splits.values():
            scores = [fit_and_score(_make_scene_models(options, i)[name], runs[i]) for i in seeds]
            cells.append(format_mean_std(scores, digits=1))
        print_row(name, *cells)
