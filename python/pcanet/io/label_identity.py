"""The one rule for when two labels name the same class.

Labels with the same text are one class. Labels that differ only in case, in surrounding spaces, or
in how an integer is written (7, 07, 7.0) are *variants*. A variant of a known class refers to it.
Where a variant could instead start a class of its own, the user must choose.
"""

import re
import unicodedata
from collections import defaultdict
from contextlib import suppress

import numpy as np

from .._runtime.types import Array

_INTEGER = re.compile(r"([+-]?[0-9]{1,100})(?:\.0*)?")


def find_class_indices(labels: Array, classes: Array, matches_variants: bool = True) -> Array:
    """Return each label's index in `classes`, or -1 if it matches none, or several as a variant."""
    is_numeric = classes.dtype.kind in "iuf"
    exact_indices = {name: index for index, name in enumerate(classes.astype(str).tolist())}
    variant_indices = defaultdict(list)
    if matches_variants or is_numeric:
        for name, index in exact_indices.items():
            variant_indices[_get_variant_key(name, is_numeric)].append(index)
    distinct_labels, inverse = np.unique(labels.astype(str), return_inverse=True)
    indices = []
    for label in distinct_labels.tolist():
        candidates = variant_indices[_get_variant_key(label, is_numeric)]
        indices.append(exact_indices.get(label, candidates[0] if len(candidates) == 1 else -1))
    return np.array(indices, np.intp)[inverse]


def resolve_label_variants(
    labels: Array, policy: str | None, known_classes: Array | None = None
) -> Array:
    """Return `labels` as the class names to train on, or to add to `known_classes`.

    With the policy "merge", variants take the spelling of the known class, or else their most
    frequent one. With "keep", they are separate classes. With None, they raise `ValueError`.
    """
    if known_classes is not None and known_classes.dtype.kind not in "UO":
        return _convert_to_numbers(labels)
    if known_classes is None and labels.dtype.kind != "U":
        return labels
    labels = labels.astype(str)
    if policy == "keep":
        return labels
    known_names = set() if known_classes is None else set(map(str, known_classes))
    distinct_labels, inverse, counts = np.unique(labels, return_inverse=True, return_counts=True)
    spellings = {_get_variant_key(name): name for name in sorted(known_names, reverse=True)}
    resolved_labels = distinct_labels.tolist()
    for index in np.argsort(-counts, kind="stable"):
        label = resolved_labels[index]
        if label in known_names:
            continue
        resolved_labels[index] = spellings.setdefault(_get_variant_key(label), label)
        if resolved_labels[index] != label and policy is None:
            raise ValueError(
                f"the labels {resolved_labels[index]!r} and {label!r} differ only in spelling; "
                "pass --label-variants merge if such labels are one class, or --label-variants "
                "keep if they are two"
            )
    return np.array(resolved_labels)[inverse]


def _convert_to_numbers(labels: Array) -> Array:
    """Parse text labels for a model with numeric classes, if all are numbers."""
    if labels.dtype.kind == "U":
        with suppress(ValueError):
            numbers = labels.astype(float)
            return numbers.astype(int) if (numbers % 1 == 0).all() else numbers
    return labels


def _get_variant_key(label: str, is_numeric: bool = False) -> object:
    """Return a value that all variants of `label` share. Numeric classes compare by value."""
    text = unicodedata.normalize("NFC", label).strip().casefold()
    if match := _INTEGER.fullmatch(text):
        return int(match[1])
    if is_numeric:
        with suppress(ValueError):
            return float(text)
    return text
