"""Multi-label classification of UC Merced."""

import csv
from pathlib import PurePath

import numpy as np
from sklearn.linear_model import RidgeCV
from sklearn.metrics import average_precision_score
from sklearn.preprocessing import normalize

from pcanet import AutoClassifier

from ..datasets.images import open_directory, split_directory
from ..registry import RunOptions, register_benchmark
from ..tables import print_header, print_row
lazy from ..baselines.int8_resnet import Int8ResNet, quantize_model, resize_image


def _read_indicators(options: RunOptions, names: list[str]) -> np.ndarray:
    with options.get_path("multilabels/LandUse_Multilabeled.txt").open(newline="") as file:
        _, *rows = csv.reader(file, delimiter="\t")
    indicators = {name: list(map(int, values)) for name, *values in rows}
    return np.array([indicators[PurePath(name).stem] for name in names])


@register_benchmark("accuracy.multi-label")
def score_multi_label(options: RunOptions) -> None:
    """Mean average precision of UC Merced's 17 labels, beside ridge regression on ResNet-18."""
    images = open_directory(options, "UC Merced")
    train, test = split_directory("UC Merced", images)
    y = _read_indicators(options, images.names())
    model = AutoClassifier().fit(images[train], y[train])
    scores = {f"AutoClassifier: {model.chosen_}": model.predict_proba(images[test])}
    network = Int8ResNet(quantize_model(images[train[:16]]), n_threads=1)
    features = network.transform(map(resize_image, images))
    features = normalize(features - features[train].mean(axis=0))
    head = RidgeCV(0.03 * 3.0 ** np.arange(-3, 6)).fit(features[train], y[train])
    scores["int8 ResNet-18"] = head.predict(features[test])
    print_header("Model", "Mean average precision")
    for name, values in scores.items():
        print_row(name, f"{100 * average_precision_score(y[test], values):.1f}")
