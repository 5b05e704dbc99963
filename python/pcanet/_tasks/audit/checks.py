"""The checks of one data set, and the search for leaks between two."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from ..._duplicates.matching import EXACT_SIMILARITY, DuplicatePairs, find_duplicate_pairs
from ..._duplicates.signatures import Signatures, compute_signatures, concatenate_signatures
from ..._images.batches import ImageBatches
from ..._images.inputs import InputLayout
from ..._images.sources import ImageSource
from ..._runtime.arrays import split_range
from ..._runtime.types import Array
from ...io.files import find_valid_images
from .features import LabeledSet, compute_embeddings
from .label_errors import LabelScores, score_labels
from .outliers import score_outliers

_MIN_OUTLIER_SCORE = 2.0
_MIN_IMAGES_TO_EMBED = 4
_FILES_PER_TASK = 32


class Issue(NamedTuple):
    """A finding about the image at `image_index`. A higher score is a stronger finding."""

    image_index: int
    issue_type: str
    score: float
    detail: str = ""  # an error message, or a suggested label
    related_index: int | None = None  # of a duplicate; for a leak, in the training set


class AuditResult(NamedTuple):
    issues: list[Issue]
    label_agreement: float | None  # the fraction of the held-out predictions that match the label


def find_unreadable_images(source: ImageSource, n_threads: int) -> tuple[Array, list[Issue]]:
    """Return the indices of the readable images, and an issue for each other one."""
    tasks = split_range(len(source), _FILES_PER_TASK)
    with ThreadPoolExecutor(n_threads) as executor:
        results = executor.map(find_valid_images, map(source.select, tasks), buffersize=n_threads)
        issues = [
            Issue(task.start + offset, "unreadable", 1.0, message)
            for task, (_, errors) in zip(tasks, results, strict=True)
            for offset, message in errors.items()
        ]
    return np.delete(np.arange(len(source)), [issue.image_index for issue in issues]), issues


def audit_images(
    source: ImageSource, labels: Array | None, input_layout: InputLayout, seed: int
) -> AuditResult:
    """Find the duplicates, label errors and outliers among readable images. "" is no label."""
    images = _make_batches(source, input_layout)
    signatures = compute_signatures(images)
    pairs = find_duplicate_pairs(signatures, images.n_threads)
    issues, groups = _list_closest_pairs(pairs, "duplicate"), pairs.compute_groups()
    _, distinct_indices, group_indices = np.unique(groups, return_index=True, return_inverse=True)
    scores, agreement = np.zeros(len(source)), None
    if len(distinct_indices) >= _MIN_IMAGES_TO_EMBED:
        labeled_indices = np.flatnonzero([] if labels is None else labels.astype(str) != "")
        labels = np.empty(0) if labels is None else labels[labeled_indices]
        classes, class_indices = np.unique(labels, return_inverse=True)
        labeled = LabeledSet(labeled_indices, class_indices, groups[labeled_indices])
        embeddings = compute_embeddings(source, labeled, input_layout, seed)
        scores = score_outliers(embeddings[distinct_indices])[group_indices]
        if len(classes) > 1:
            rng = np.random.default_rng(seed)
            result = score_labels(embeddings[labeled_indices], class_indices, labeled.groups, rng)
            issues += _list_label_errors(result, labeled_indices, classes)
            agreement = result.agreement
    return AuditResult(issues + _list_outliers(scores, signatures), agreement)


def find_leaks(training: ImageSource, test: ImageSource, input_layout: InputLayout) -> list[Issue]:
    """Find the readable `test` images that duplicate a `training` image."""
    training_images = _make_batches(training, input_layout)
    test_images = ImageBatches.for_model(test, input_layout, training_images.schema)
    signatures = [compute_signatures(images) for images in (training_images, test_images)]
    pairs = find_duplicate_pairs(concatenate_signatures(signatures), training_images.n_threads)
    offset = len(training)
    is_leak = (pairs.first < offset) & (pairs.second >= offset)
    leak_pairs = DuplicatePairs(pairs.n_images, *(values[is_leak] for values in pairs[1:]))
    leaks = {issue.image_index: issue for issue in _list_closest_pairs(leak_pairs, "leak")}
    # Of several identical test images, only the first is paired with a training image.
    is_repeat = (pairs.first >= offset) & (pairs.similarities >= EXACT_SIMILARITY)
    for first, second in zip(pairs.first[is_repeat], pairs.second[is_repeat], strict=True):
        if first in leaks:
            leaks.setdefault(int(second), leaks[first])
    return [issue._replace(image_index=index - offset) for index, issue in leaks.items()]


def _make_batches(source: ImageSource, input_layout: InputLayout) -> ImageBatches:
    return ImageBatches.for_training(source, input_layout, any_size=True, uses_color=False)


def _list_closest_pairs(pairs: DuplicatePairs, issue_type: str) -> list[Issue]:
    """Relate each image that duplicates an earlier one to the most similar of those."""
    order = np.argsort(-pairs.similarities, kind="stable")
    closest = order[np.unique(pairs.second[order], return_index=True)[1]]
    columns = (
        values[closest].tolist() for values in (pairs.first, pairs.second, pairs.similarities)
    )
    return [
        Issue(second, issue_type, similarity, related_index=first)
        for first, second, similarity in zip(*columns, strict=True)
    ]


def _list_label_errors(scores: LabelScores, image_indices: Array, classes: Array) -> list[Issue]:
    suggestions = classes[scores.suggested_classes].astype(str)
    return [
        Issue(int(image_indices[row]), "label_error", scores.probabilities[row], suggestions[row])
        for row in np.flatnonzero(scores.probabilities > 0.5)
    ]


def _list_outliers(scores: Array, signatures: Signatures) -> list[Issue]:
    """A constant image gets the top score, although its features resemble any smooth image's."""
    is_constant = ~signatures.coefficients.any(axis=(1, 2))
    scores = np.where(is_constant, max(scores.max(), _MIN_OUTLIER_SCORE), scores)
    return [
        Issue(index, "outlier", scores[index], "constant image" if is_constant[index] else "")
        for index in np.flatnonzero(scores >= _MIN_OUTLIER_SCORE).tolist()
    ]
