"""Applies a model to the images of a command, batch by batch."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from sklearn.base import BaseEstimator, is_regressor
from tqdm import tqdm

from .._base.calibration import expand_binary_scores
from .._runtime.arrays import split_range
from .._runtime.types import Array
from .._tasks.classify.pipelines import apply_steps, get_label_encoding, get_resolved_steps
from ..io import BadImageError, ImageSource
from ..io.label_identity import find_class_indices
from .data import DataOptions, get_labels, skip_bad_images
from .reports import is_progress_shown

type BatchFunction = Callable[[ImageSource], Array]

_BATCH_SIZE = 1024


class BatchResult(NamedTuple):
    source: ImageSource
    outputs: Array


class LabeledPredictions(NamedTuple):
    """True labels are spelled as the model's classes; unknown ones keep their own spelling."""

    source: ImageSource
    true_labels: Array
    predicted_labels: Array
    scores: Array  # of the predicted labels


def get_score_function(model: BaseEstimator) -> BatchFunction:
    """Return the function that gives a score per class, a logit per label, or predictions."""
    if get_label_encoding(model):
        *preprocessing, classifier = get_resolved_steps(model)
        return lambda source: classifier.decision_function(apply_steps(preprocessing, source))
    if is_regressor(model):
        return lambda source: np.asarray(model.predict(source))
    method = getattr(model, "predict_proba", None) or getattr(model, "decision_function", None)
    if method is None:
        raise ValueError("this model only extracts features; train a classifier with pcanet train")
    return lambda source: expand_binary_scores(method(source))


def map_batches(
    function: BatchFunction, source: ImageSource, skip_bad: bool, batch_size: int = _BATCH_SIZE
) -> Iterator[BatchResult]:
    """Apply `function` to consecutive batches, with `skip_bad` without their unusable images."""
    with tqdm(total=len(source), unit=" images", disable=not is_progress_shown()) as progress_bar:
        for batch_slice in split_range(len(source), batch_size):
            batch = source.select(batch_slice)
            try:
                yield BatchResult(batch, function(batch))
            except BadImageError:
                if not skip_bad:
                    raise
                if usable_source := skip_bad_images(batch, function):
                    yield BatchResult(usable_source, function(usable_source))
            progress_bar.update(len(batch))


def collect_outputs(
    function: BatchFunction, source: ImageSource, skip_bad: bool
) -> tuple[ImageSource, Array]:
    """Return the usable images of `source`, and the outputs of `function` for them."""
    results = list(map_batches(function, source, skip_bad))
    if not results:
        raise ValueError("none of the images can be used")
    names = {name for result in results for name in result.source.names()}
    usable_source = source.select(np.flatnonzero([name in names for name in source.names()]))
    return usable_source, np.concatenate([result.outputs for result in results])


def predict_labeled(
    model: BaseEstimator, source: ImageSource, data: DataOptions
) -> LabeledPredictions:
    """Classify labeled images, and match their labels to the model's classes."""
    compute_scores = get_score_function(model)
    if is_regressor(model):
        raise ValueError("this needs a classifier, but the model is a regressor")
    if get_label_encoding(model):
        raise ValueError("this needs one label per image, but the model predicts several")
    labels, classes = get_labels(source), model.classes_
    matches_variants = data.label_variants != "keep"
    if (find_class_indices(labels, classes, matches_variants) < 0).all():
        raise ValueError(
            f"the model knows none of these labels: its classes start with {classes[:3].tolist()}, "
            f"and the data's labels with {np.unique(labels)[:3].tolist()}"
        )

    def find_best_class(batch: ImageSource) -> Array:
        scores = compute_scores(batch)
        return np.column_stack([scores.argmax(axis=1), scores.max(axis=1)])

    source, outputs = collect_outputs(find_best_class, source, data.skip_bad)
    labels = get_labels(source)
    class_indices = find_class_indices(labels, classes, matches_variants)
    if not (labels.dtype.kind in "iuf" and classes.dtype.kind in "iuf"):
        labels, classes = labels.astype(str), classes.astype(str)
    true_labels = np.where(class_indices < 0, labels, classes[class_indices])
    return LabeledPredictions(
        source, true_labels, classes[outputs[:, 0].astype(int)], outputs[:, 1]
    )
