"""Targets with several columns: an indicator matrix, or several columns of classes or numbers."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse
from scipy.special import expit, log_expit, softmax

from .._runtime.state_validation import validate_classes, validate_state
from .._runtime.types import Array
from .labels import encode_labels


def has_several_columns(y: Any) -> bool:
    """Return whether `y` is a matrix, a data frame or a structured array of several columns."""
    if isinstance(y, np.ndarray) and y.dtype.names:
        return True
    shape = y.shape if hasattr(y, "shape") else np.asarray(y).shape
    return len(shape) == 2 and shape[1] > 1


def split_columns(y: Any, n_samples: int) -> tuple[list[Array], tuple[str, ...] | None]:
    """Return the columns of `y`, and their names if it has any."""
    values = y.toarray() if scipy.sparse.issparse(y) else np.asarray(y)
    if len(values) != n_samples:
        raise ValueError(f"inconsistent numbers of samples: {n_samples} images, {len(values)} in y")
    if names := values.dtype.names:
        return [values[name] for name in names], names
    columns = [np.array(x.tolist()) if x.dtype == object else x for x in values.T]
    return columns, tuple(map(str, getattr(y, "columns", ()))) or None


def join_columns(columns: list[Array], names: list[str]) -> Array:
    """Return a structured array, which `split_columns` inverts."""
    return np.asarray(
        np.rec.fromarrays(columns, dtype=list(zip(names, (x.dtype for x in columns), strict=True)))
    )


@dataclass(frozen=True, eq=False)
class LabelEncoding:
    """Maps label columns to indicators: one for each tag, or one for each class of each column."""

    names: Array  # of the columns, or else their indices
    classes: list[Array] | None  # of each column; None for an indicator matrix

    @classmethod
    def from_labels(cls, y: Any, n_samples: int) -> tuple[LabelEncoding, Array]:
        """Return the encoding of `y`, and its (n_samples, n_indicators) float64 indicators."""
        columns, column_names = split_columns(y, n_samples)
        names = np.array(column_names) if column_names else np.arange(len(columns))
        if all(x.dtype.kind in "buif" and np.isin(x, (0, 1)).all() for x in columns):
            return cls(names, None), np.column_stack(columns).astype(np.float64)
        classes, indicators = [], []
        for name, column in zip(names.tolist(), columns, strict=True):
            try:
                column_classes, indices = encode_labels(column, n_samples)
            except ValueError as error:
                raise ValueError(f"in the label column {name!r}: {error}") from None
            classes.append(column_classes)
            indicators.append(indices[:, None] == np.arange(len(column_classes)))
        return cls(names, classes), np.hstack(indicators).astype(np.float64)

    @property
    def indicator_names(self) -> list[str]:
        """The name of each tag, or for each class of each column, column=class."""
        if self.classes is None:
            return list(map(str, self.names))
        columns = zip(self.names, self.classes, strict=True)
        return [f"{name}={label}" for name, classes in columns for label in classes]

    @property
    def column_slices(self) -> list[slice]:
        """The indicators of each column of classes."""
        boundaries = itertools.accumulate(map(len, self.classes or ()), initial=0)
        return list(itertools.starmap(slice, itertools.pairwise(boundaries)))

    def compute_probabilities(self, logits: Array) -> Array:
        """Return each indicator's probability. Those of one column of classes sum to 1."""
        if self.classes is None:
            return np.asarray(expit(logits))
        return np.hstack([softmax(log_expit(logits[:, x]), axis=1) for x in self.column_slices])

    def select_indicators(self, logits: Array) -> Array:
        """Return the mask of the predicted tags, or of the top class of each column."""
        if self.classes is None:
            return logits > 0
        mask = np.zeros(logits.shape, bool)
        for x in self.column_slices:
            mask[np.arange(len(logits)), x.start + logits[:, x].argmax(axis=1)] = True
        return mask

    def select_labels(self, logits: Array) -> Array:
        """Return the (n_samples, n_columns) predicted labels."""
        if self.classes is None:
            return self.select_indicators(logits).astype(int)
        pairs = zip(self.classes, self.column_slices, strict=True)
        columns = [classes[logits[:, x].argmax(axis=1)] for classes, x in pairs]
        is_mixed = len({column.dtype.kind for column in columns}) > 1
        return np.stack(columns, axis=1, dtype=object if is_mixed else None)

    def validate_state(self) -> None:
        validate_state(self.names.ndim == 1, "the label names")
        validate_state(self.classes is None or len(self.classes) == len(self.names), "classes_")
        for classes in self.classes or ():
            validate_classes(classes)
