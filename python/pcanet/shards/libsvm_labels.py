"""Numeric LIBSVM labels that denote the same class in every extraction."""

from collections.abc import Sequence

import numpy as np
from sklearn.base import BaseEstimator

from .._images.sources import ImageSource
from .._runtime.types import Array
from .._tasks.classify.pipelines import FeatureChain
from ..io.label_identity import find_class_indices

_MAX_LISTED_CLASSES = 20


def encode_libsvm_labels(
    source: ImageSource, model: BaseEstimator, requested_classes: Sequence[object] | None
) -> tuple[list[str], Array]:
    """Return the class names, and the LIBSVM label of each image.

    A label is the index of its class. Numeric classes are their own labels, and have no names.
    """
    labels = source.labels
    if labels is None:
        return [], np.zeros(len(source), int)
    if requested_classes is None and labels.dtype.kind in "biuf":
        return [], labels.astype(int) if labels.dtype == bool else labels
    classes = (
        _get_model_classes(model)
        if requested_classes is None
        else np.array([str(name) for name in requested_classes])
    )
    if classes is None:
        if all(str(label).isdecimal() for label in set(labels.tolist())):
            return [], labels.astype(int)
        raise ValueError(
            "the model has no classes, so LIBSVM labels could differ between extractions; "
            f"list all classes, as in --classes {_format_classes(labels)}"
        )
    if len(np.unique(classes)) < len(classes):
        raise ValueError(f"classes contains duplicates: {classes.tolist()}")
    class_indices = find_class_indices(labels, classes)
    if (class_indices < 0).any():
        unknown_labels, example_name = (
            _format_classes(labels[class_indices < 0]),
            source.name(int(class_indices.argmin())),
        )
        raise ValueError(
            f"the labels {unknown_labels!r} (first in {example_name}) are not among the classes "
            f"{_format_classes(classes)}; list them all with --classes"
        )
    if classes.dtype.kind in "iuf":
        return [], classes[class_indices]
    return classes.astype(str).tolist(), class_indices


def _get_model_classes(model: BaseEstimator) -> Array | None:
    if hasattr(model, "classes_"):
        return np.asarray(model.classes_)
    return FeatureChain.from_model(model).features.class_names_


def _format_classes(labels: Array) -> str:
    names = np.unique(labels.astype(str)).tolist()
    return ",".join(
        names[:_MAX_LISTED_CLASSES] + (["..."] if len(names) > _MAX_LISTED_CLASSES else [])
    )
