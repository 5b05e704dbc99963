"""Consistency checks for the state of a model that is loaded from a file."""

import numpy as np
from numpy.typing import DTypeLike

from .types import Array


def validate_state(condition: object, name: str) -> None:
    """Raise ValueError for the saved attribute `name` unless `condition` is true."""
    if not condition:
        raise ValueError(f"{name} is inconsistent with the rest of the model")


def validate_float_array(
    name: str, array: Array, *shape: int, dtype: DTypeLike | None = None
) -> None:
    """Check that `array` is finite and floating-point, with `shape` and, if given, `dtype`."""
    validate_state(array.shape == shape and array.dtype.kind == "f", name)
    validate_state(dtype is None or array.dtype == dtype, name)
    validate_state(np.isfinite(array).all(), name)


def validate_indices(name: str, indices: Array, upper_bound: int, ascending: bool = True) -> None:
    """Check for 1-D `indices` in [0, `upper_bound`), strictly increasing if `ascending`."""
    validate_state(indices.ndim == 1 and indices.dtype.kind == "i", name)
    validate_state(((indices >= 0) & (indices < upper_bound)).all(), name)
    validate_state(not ascending or (np.diff(indices) > 0).all(), name)


def validate_classes(classes: Array) -> None:
    """Check that `classes` is 1-D and has at least two elements."""
    validate_state(classes.ndim == 1 and len(classes) > 1, "classes_")
