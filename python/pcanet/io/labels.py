"""Normalization and validation of the labels of an image source."""

import re
import unicodedata
from collections.abc import Iterable

import numpy as np

from .._images.sources import ImageSource
from .._runtime.arrays import decode_byte_strings
from .._runtime.types import Array


def normalize_text_labels(labels: Iterable[str]) -> Array | None:
    """Return `labels` in Unicode NFC, or None if all are empty, which means unlabeled."""
    # macOS decomposes accented characters (NFD); other systems compose them (NFC).
    texts = [label if label.isascii() else unicodedata.normalize("NFC", label) for label in labels]
    return np.array(texts) if any(texts) else None


def validate_labels(values: object, image_count: int, source_name: str) -> Array | None:
    """Return labels of shape (image_count,) from a vector, a column or a one-hot matrix."""
    labels = decode_byte_strings(np.asarray(values))
    if labels.ndim == 2 and labels.shape[1] > 1 and _is_one_hot(labels):
        labels = labels.argmax(axis=1)
    if labels.shape not in ((image_count,), (image_count, 1)):
        raise ValueError(
            f"{source_name} has {image_count} images, but labels of shape {labels.shape}"
        )
    items = labels.ravel().tolist()
    if any(isinstance(item, str) for item in items):
        return normalize_text_labels("" if _is_missing(item) else str(item) for item in items)
    return np.array(items) if labels.dtype == object else labels.ravel()


def _is_one_hot(labels: Array) -> bool:
    return bool(np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all())


def _is_missing(item: object) -> bool:
    """Return whether `item` is None, NaN or pandas's NA."""
    return not isinstance(item, str) and str(item) in ("None", "nan", "<NA>")


def extract_labels_from_names(source: ImageSource, pattern: str) -> Array | None:
    """Return the first group of `pattern`, or its whole match, in each file name of `source`.

    A pattern with a slash searches the relative path instead.
    """
    try:
        expression = re.compile(pattern)
    except re.error as error:
        raise ValueError(f"label_pattern {pattern} is an invalid regex: {error}") from None
    labels = []
    for name in map(source.name, range(len(source))):
        match = expression.search(name if "/" in pattern else name.rpartition("/")[2])
        label = match and match[min(1, expression.groups)]
        if not label:
            raise ValueError(
                f"label_pattern {pattern} finds no label in {name}; change it, or omit the file "
                "with --exclude"
            )
        labels.append(label)
    return normalize_text_labels(labels)
