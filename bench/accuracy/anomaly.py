"""Anomaly detection with the default settings, beside PatchCore."""

from pathlib import PurePath

import click
import numpy as np
from sklearn.metrics import roc_auc_score

from pcanet import AnomalyDetector
from pcanet.io import read_image

from ..datasets.anomalies import MVTEC_CATEGORIES, AnomalySplit, load_anomaly_split
from ..registry import RunOptions, register_benchmark
from ..tables import print_header, print_row
lazy from ..baselines.patchcore import PatchCore

_DATASETS = (*MVTEC_CATEGORIES, "Magnetic tiles", "AITEX")
_PIXEL_STEP = 3  # The pixel AUROC is that of a grid of pixels with this spacing.


def _darken_image(image: np.ndarray) -> np.ndarray:
    return np.asarray((0.92 * image).round(), np.uint8)


def _compute_pixel_auroc(detector: AnomalyDetector, split: AnomalySplit) -> float:
    assert split.mask_directory
    maps = np.asarray(detector.predict_anomaly_map(split.test))
    masks = np.zeros(maps.shape, bool)
    for index in np.flatnonzero(split.is_defective):
        path = PurePath(split.test.name(index))
        masks[index] = read_image(split.mask_directory / path.with_stem(f"{path.stem}_mask")) > 0
    return float(
        roc_auc_score(*(x[:, ::_PIXEL_STEP, ::_PIXEL_STEP].ravel() for x in (masks, maps)))
    )


@register_benchmark("accuracy.anomaly")
@click.option("--dataset", "names", type=click.Choice(_DATASETS), multiple=True, default=_DATASETS)
def score_detector(options: RunOptions, names: tuple[str, ...]) -> None:
    """AnomalyDetector(): AUROC, and the recall and false positives at a requested 2%."""
    print_header("Data", "Mode", "AUROC", "Pixel AUROC", "Recall", "False positives", "8% darker")
    for name in names:
        split = load_anomaly_split(options, name)
        detector = AnomalyDetector().fit(split.train, groups=split.groups)
        margins, normal_images = (
            detector.decision_function(split.test),
            split.test[~split.is_defective],
        )
        dark_margins = detector.decision_function(normal_images.map(_darken_image))
        print_row(
            name,
            detector.mode_,
            f"{100 * roc_auc_score(split.is_defective, -margins):.1f}",
            f"{100 * _compute_pixel_auroc(detector, split):.1f}" if split.mask_directory else "",
            f"{100 * np.mean(margins[split.is_defective] < 0):.0f}",
            *(f"{np.sum(x < 0)} of {len(x)}" for x in (margins[~split.is_defective], dark_margins)),
        )


@register_benchmark("accuracy.patchcore")
@click.option(
    "--dataset", "names", type=click.Choice(_DATASETS), multiple=True, default=_DATASETS[3:]
)
def score_patchcore(options: RunOptions, names: tuple[str, ...]) -> None:
    """PatchCore on int8 ResNet-18 with a 1% coreset, on the splits of accuracy.anomaly."""
    print_header("Data", "AUROC")
    for name in names:
        split = load_anomaly_split(options, name)
        baseline = PatchCore(split.train[:16], n_threads=1).fit(split.train, 0.01)
        scores = [baseline.score_image(image)[0] for image in split.test]
        print_row(name, f"{100 * roc_auc_score(split.is_defective, scores):.1f}")
