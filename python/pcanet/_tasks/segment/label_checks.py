"""Checks that the labels of a training set mean what the default `ignore_index` assumes."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np
from scipy.ndimage import maximum_filter

from ..._rasters.label_values import IGNORE_INDEX_HINT, ResolvedLabels
from ..._rasters.labels import UNLABELED, LabelScene
from ..._runtime.types import Array
from .training import TrainingWindow

_MIN_CLASS_PIXELS, _MAX_COMPARED_PIXELS = 30, 1000
_MAX_DEVIATION = 3.0  # the RMS z-score over the bands, up to which a pixel resembles a class
_DECISION_THRESHOLD = 0.9
_BORDER_FILTER_SIZE = 5


def count_class_pixels(layers: Sequence[LabelScene]) -> Counter[int]:
    counts = Counter[int]()
    for layer in layers:
        for code, class_id in layer.class_ids.items():
            counts[class_id] += layer.code_counts[code]
    return counts


def require_two_classes(class_ids: Array, labels: ResolvedLabels) -> None:
    if len(classes := np.unique(class_ids)) >= 2:
        return
    description = (
        f"only the class {classes[0]}" if len(classes) else "no labeled pixel in the scene"
    )
    message = f"the labels have {description}, and two classes are needed"
    if labels.ignored_values:
        message += (
            f". The value {labels.ignored_values[0]} is taken as unlabeled. {IGNORE_INDEX_HINT}"
        )
    raise ValueError(message)


def check_default_ignore_index(labels: ResolvedLabels, windows: Sequence[TrainingWindow]) -> None:
    """Raise if the scene contradicts the default meaning of the background value.

    The pixels beside a stroke resemble its class, and those beside an object in a dense mask do
    not. So an unlabeled background must resemble the classes, and a class 0 must not.
    """
    counts = count_class_pixels(labels.layers)
    if not labels.is_default or any(layer.is_vector for layer in labels.layers):
        return
    name = labels.layers[0].name
    if labels.ignored_values:
        fractions = _measure_inlier_fractions(windows, UNLABELED)
        if fractions and max(fractions) < 1 - _DECISION_THRESHOLD:
            raise ValueError(
                f"{name} looks like a dense mask: its pixels of value {labels.ignored_values[0]}, "
                "which means unlabeled by default, form a background unlike every class. "
                f"{IGNORE_INDEX_HINT}"
            )
    elif len(counts) > 2 and 2 * counts[0] > sum(math.prod(x.shape) for x in labels.layers):
        fractions = _measure_inlier_fractions(windows, 0)
        if fractions and min(fractions) > _DECISION_THRESHOLD:
            raise ValueError(
                f"{name} declares no-data, so 0 is a class, but its pixels of value 0 look like "
                f"unlabeled parts of the other classes. {IGNORE_INDEX_HINT}"
            )


def _measure_inlier_fractions(windows: Sequence[TrainingWindow], background: int) -> list[float]:
    """Return the fractions of background pixels that resemble a class: beside one, and anywhere.

    The list is empty if there are too few pixels for an estimate.
    """
    foreground_pixels, foreground_labels = [], []
    border_pixels, background_pixels = list[Array](), list[Array]()
    for (pixels,), labels, is_valid in windows:
        is_background = is_valid & (labels == background)
        is_foreground = is_valid & (labels != background) & (labels != UNLABELED)
        is_border = is_background & maximum_filter(is_foreground, _BORDER_FILTER_SIZE)
        foreground_labels.append(labels[is_foreground])
        foreground_pixels.append(pixels[is_foreground])
        for is_selected, arrays in (is_border, border_pixels), (is_background, background_pixels):
            indices = np.flatnonzero(is_selected)
            indices = indices[:: 1 + len(indices) * len(windows) // _MAX_COMPARED_PIXELS]
            arrays.append(pixels.reshape(-1, pixels.shape[2])[indices])
    values, labels = np.concatenate(foreground_pixels), np.concatenate(foreground_labels)
    members = [values[labels == class_id] for class_id in np.unique(labels)]
    groups = [np.concatenate(border_pixels), np.concatenate(background_pixels)]
    if not members or min(map(len, (*members, *groups))) < _MIN_CLASS_PIXELS:
        return []
    means = np.array([pixels.mean(axis=0) for pixels in members])
    deviations = np.array([pixels.std(axis=0) for pixels in members]) + 1e-3 * values.std(axis=0)
    deviations[deviations == 0] = np.inf  # a constant band is uninformative
    distances = (
        np.square((pixels[:, None] - means) / deviations).mean(axis=2) for pixels in groups
    )
    return [float(np.mean(distance.min(axis=1) <= _MAX_DEVIATION**2)) for distance in distances]
