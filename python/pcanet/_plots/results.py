"""Figures of a classifier's predictions."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike
from sklearn import metrics
from sklearn.utils import check_consistent_length

from .._images.inputs import Images, InputLayout, as_source
from .._images.pixels import resize, to_grayscale
from .._runtime.text import escape_unprintable
from .._runtime.types import Array
from .tiles import create_panels

_MAX_LABELED_CLASSES = 50
_MISTAKES_PER_ROW, _MAX_CAPTION_LENGTH, _MAX_THUMBNAIL_SIDE = 6, 30, 256
_LITERAL_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}  # for users' labels


def plot_confusion(true_labels: ArrayLike, predicted_labels: ArrayLike) -> Figure:
    """Plot the confusion matrix, shaded by the fraction of each true class.

    Parameters
    ----------
    true_labels : array-like of shape (n_samples,)
        The ground truth.
    predicted_labels : array-like of shape (n_samples,)
        The predictions.

    Returns
    -------
    matplotlib.figure.Figure
        The matrix, with class names and counts for up to 50 classes.
    """
    classes = np.union1d(true_labels, predicted_labels)
    counts = metrics.confusion_matrix(true_labels, predicted_labels, labels=classes)
    fractions = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    side = 3.5 + 0.3 * min(len(classes), _MAX_LABELED_CLASSES)
    figure, (axes,) = create_panels(1, side, side)
    axes.imshow(fractions, "Blues", vmin=0, vmax=1)
    axes.set(xlabel="predicted", ylabel="true")
    if len(classes) > _MAX_LABELED_CLASSES:
        return figure
    ticks, names = range(len(classes)), [escape_unprintable(str(name)) for name in classes]
    axes.set_xticks(ticks, names, rotation=45, ha="right", **_LITERAL_TEXT)
    axes.set_yticks(ticks, names, **_LITERAL_TEXT)
    for row, column in zip(*counts.nonzero(), strict=True):
        color = "white" if fractions[row, column] > 0.5 else "black"
        axes.text(column, row, counts[row, column], color=color, ha="center", va="center", size=8)
    return figure


def plot_mistakes(
    images: Images,
    true_labels: ArrayLike,
    predicted_labels: ArrayLike,
    scores: ArrayLike,
    count: int = 24,
) -> Figure:
    """Plot the most confident misclassifications, each with its name and both labels.

    Parameters
    ----------
    images : array-like of shape (n_samples, h, w[, c]), list of images or ImageSource
        The images that were classified.
    true_labels : array-like of shape (n_samples,)
        The ground truth.
    predicted_labels : array-like of shape (n_samples,)
        The predictions.
    scores : array-like of shape (n_samples,)
        The confidence of each prediction.
    count : int, default=24
        The maximum number of images to plot.

    Returns
    -------
    matplotlib.figure.Figure
        A grid of images, in order of decreasing score.
    """
    source = as_source(images, InputLayout())
    y_true, y_predicted, scores = map(np.asarray, (true_labels, predicted_labels, scores))
    check_consistent_length(range(len(source)), y_true, y_predicted, scores)
    error_indices = np.flatnonzero(y_true != y_predicted)
    plotted_indices = error_indices[np.argsort(-scores[error_indices], kind="stable")[:count]]
    row_count = max(1, math.ceil(len(plotted_indices) / _MISTAKES_PER_ROW))
    figure = Figure(figsize=(2 * _MISTAKES_PER_ROW, 2.4 * row_count), layout="constrained")
    figure.suptitle(
        f"{len(error_indices)} mistakes in {len(source)} images; the most confident first"
    )
    for position, index in enumerate(plotted_indices, 1):
        axes = figure.add_subplot(row_count, _MISTAKES_PER_ROW, position)
        lines = (
            source.name(index),
            f"is {y_true[index]}",
            f"taken for {y_predicted[index]} ({scores[index]:.2f})",
        )
        draw_captioned_image(axes, source.read(index), lines)
    return figure


def draw_captioned_image(axes: Axes, image: Array, caption_lines: Iterable[str]) -> None:
    axes.imshow(_make_thumbnail(image), "gray", vmin=0, vmax=1)
    axes.set_title("\n".join(map(_shorten_caption, caption_lines)), size=8, **_LITERAL_TEXT)
    axes.set_axis_off()


def _make_thumbnail(image: Array) -> Array:
    """Return a small grayscale or RGB image with values from 0 to 1."""
    image = image if image.shape[2:] == (3,) else to_grayscale(image)
    factor = min(1, _MAX_THUMBNAIL_SIDE / max(image.shape[:2]))
    height, width = (max(1, round(factor * side)) for side in image.shape[:2])
    values = resize(image[None], (height, width))[0].astype(float)
    minimum, span = (0, 255) if image.dtype == np.uint8 else (values.min(), np.ptp(values) or 1)
    return np.asarray((values - minimum) / span)


def _shorten_caption(text: str) -> str:
    text, half_length = escape_unprintable(text), _MAX_CAPTION_LENGTH // 2
    if len(text) <= _MAX_CAPTION_LENGTH:
        return text
    return f"{text[: half_length - 3]}...{text[-half_length:]}"
