"""A figure of an anomaly detector's results."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike
from sklearn import metrics

from .._base.estimator import get_input_layout
from .._images.inputs import Images, as_source
from .._runtime.types import Array
from .._tasks.anomaly.estimator import AnomalyDetector, parse_normal_mask
from .._tasks.anomaly.metrics import compute_image_metrics, get_verdict
from ..io.heatmaps import draw_heatmap
from .results import draw_captioned_image

_IMAGES_PER_ROW = 4


def plot_anomalies(
    detector: AnomalyDetector, images: Images, y: ArrayLike | None = None, count: int = 8
) -> Figure:
    """Plot the ROC curve, and the images with the highest anomaly scores under their heat maps.

    Parameters
    ----------
    detector : AnomalyDetector
        A fitted detector.
    images : array-like of shape (n_samples, h, w[, c]), list of images or ImageSource
        The images to score.
    y : array-like of shape (n_samples,), default=None
        1 for a normal image and -1 for a defective one. Unless there are both, a histogram of the
        scores replaces the curve.
    count : int, default=8
        The maximum number of images to plot.

    Returns
    -------
    matplotlib.figure.Figure
        The curve, beside a grid of images in order of decreasing score.
    """
    source = as_source(images, get_input_layout(detector))
    scores, is_normal = -detector.score_samples(source), parse_normal_mask(y, len(source))
    indices = np.argsort(-scores, kind="stable")[:count]
    row_count = max(2, math.ceil(len(indices) / _IMAGES_PER_ROW))
    figure = Figure(figsize=(4.5 + 2 * _IMAGES_PER_ROW, 2.3 * row_count), layout="constrained")
    summary, gallery = figure.subfigures(
        1, 2, squeeze=False, width_ratios=(4.5, 2 * _IMAGES_PER_ROW)
    )[0]
    _draw_scores(summary.add_subplot(), scores, is_normal, detector.threshold_)
    for position, index in enumerate(indices.tolist(), 1):
        (anomaly_map,) = detector.predict_anomaly_map(source.select(slice(index, index + 1)))
        heatmap = draw_heatmap(source.read(index), anomaly_map, detector.threshold_)
        verdict = get_verdict(scores[index], detector.threshold_)
        axes = gallery.add_subplot(row_count, _IMAGES_PER_ROW, position)
        draw_captioned_image(
            axes, heatmap, (source.name(index), f"{verdict} ({scores[index]:.2f})")
        )
    return figure


def _draw_scores(axes: Axes, scores: Array, is_normal: Array, threshold: float) -> None:
    if is_normal.all() or not is_normal.any():
        axes.hist(scores, bins=30)
        axes.axvline(threshold, color="black", label="threshold")
        axes.set(xlabel="anomaly score", ylabel="images")
    else:
        results = compute_image_metrics(scores[is_normal], scores[~is_normal], threshold)
        axes.plot(
            *metrics.roc_curve(~is_normal, scores)[:2], label=f"AUROC {results['image_auroc']:.3f}"
        )
        axes.plot(results["false_positive_rate"], results["recall"], "ko", label="threshold")
        axes.set(xlabel="false-positive rate", ylabel="recall")
    axes.legend()
