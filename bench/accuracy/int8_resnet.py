"""Accuracy beside int8 ResNet-18, with few labels and with many, and under changes of the input."""

import io
from collections.abc import Callable, Iterator
from typing import Any

import click
import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter
from sklearn.base import clone
from sklearn.preprocessing import normalize

from pcanet import AutoClassifier, GramRidgeClassifier, MomentNet, presets

from ..datasets.images import Split, fit_and_score, make_split, open_directory, split_directory
from ..registry import RunOptions, register_benchmark
from ..tables import print_header, print_row
lazy from ..baselines.int8_resnet import Int8ResNet, quantize_model, resize_image

_DATASETS = "UC Merced", "KTH-TIPS", "EuroSAT", "NEU", "Flowers"
_RESNET, _AUTO = "ResNet-18", "AutoClassifier"
_EXTRACTORS = {
    "MomentNet": MomentNet(),
    "moments-fast": presets.get("moments-fast").features,
    "float32": MomentNet(max_side=None, precision="float32"),
}
_MODELS = _RESNET, *_EXTRACTORS, _AUTO
_MAX_TRAIN_COUNT, _MAX_TEST_COUNT = 800, 420
_FEW_LABELS, _N_DRAWS = 10, 3


def _load_split(options: RunOptions, name: str, max_train_count: int, max_test_count: int) -> Split:
    images = open_directory(options, name)
    train, test = split_directory(name, images)
    return make_split(images, images.labels, train[:max_train_count], test[:max_test_count])


def _draw_few_labels(split: Split) -> Iterator[Split]:
    for seed in range(_N_DRAWS):
        order = np.random.default_rng(seed).permutation(len(split.y_train))
        classes = (order[split.y_train[order] == label] for label in np.unique(split.y_train))
        indices = np.concatenate([members[:_FEW_LABELS] for members in classes])
        yield split._replace(x_train=split.x_train[indices], y_train=split.y_train[indices])


def _score_ridge(split: Split) -> float:
    mean = split.x_train.mean(axis=0)
    x_train, x_test = normalize(split.x_train - mean), normalize(split.x_test - mean)
    return fit_and_score(GramRidgeClassifier(), split._replace(x_train=x_train, x_test=x_test))


def _load_resnet(splits: list[Split]) -> Callable[[Any], np.ndarray]:
    """Calibrate on training images of all the sets."""
    model = quantize_model([image for split in splits for image in split.x_train[:13]])
    network = Int8ResNet(model, n_threads=1)
    return lambda images: network.transform(map(resize_image, images))


@register_benchmark("accuracy.resnet")
@click.option("--model", "names", type=click.Choice(_MODELS), multiple=True, default=_MODELS)
def compare_accuracy(options: RunOptions, names: tuple[str, ...]) -> None:
    """Accuracy with ten labels per class, and then with up to 800 labels."""
    splits = [_load_split(options, name, _MAX_TRAIN_COUNT, _MAX_TEST_COUNT) for name in _DATASETS]
    print_header("Model", *_DATASETS, "Mean")
    for name in names:
        if name == _RESNET:
            transform = _load_resnet(splits)
        scores = []
        for split in splits:
            if name in _EXTRACTORS:
                transform = clone(_EXTRACTORS[name]).fit(split.x_train).transform
            if name != _AUTO:
                split = split._replace(
                    x_train=transform(split.x_train), x_test=transform(split.x_test)
                )
            score = _score_auto if name == _AUTO else _score_ridge
            scores.append([np.mean(list(map(score, _draw_few_labels(split)))), score(split)])
        percentages = 100 * np.vstack([scores, np.mean(scores, axis=0)])
        print_row(name, *(f"{few:.1f}, {many:.1f}" for few, many in percentages))


def _score_auto(split: Split) -> float:
    return fit_and_score(AutoClassifier(), split)


def _compress_as_jpeg(image: np.ndarray) -> np.ndarray:
    file = io.BytesIO()
    Image.fromarray(image).save(file, "JPEG", quality=75)
    return np.asarray(Image.open(file))


_CHANGES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "Unchanged": np.asarray,
    "JPEG 75": _compress_as_jpeg,
    "Blur 0.7": lambda x: np.uint8(gaussian_filter(np.float32(x), 0.7, axes=(0, 1)).round()),
    "10% darker": lambda x: np.uint8((0.9 * x).round()),
}


@register_benchmark("accuracy.robustness")
def score_robustness(options: RunOptions) -> None:
    """AutoClassifier, trained on 1,000 EuroSAT images, on 2,000 changed test images."""
    split = _load_split(options, "EuroSAT", 1000, 2000)
    print_header("Augment", *_CHANGES)
    for augment in True, False:
        model = AutoClassifier(augment=augment).fit(split.x_train, split.y_train)
        scores = (model.score(split.x_test.map(x), split.y_test) for x in _CHANGES.values())
        print_row(augment, *(f"{100 * score:.1f}" for score in scores))
