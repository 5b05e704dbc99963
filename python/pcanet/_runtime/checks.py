"""Argument validation. The checks run on every kernel call, so they must be cheap."""

import math
from collections.abc import Collection, Iterable
from numbers import Integral, Real
from typing import Any, TypeGuard

import numpy as np

from .types import INT32_MAX, Pair


def check_integer(name: str, value: object, minimum: int = 1, maximum: int = INT32_MAX) -> int:
    """Return the parameter `name` as an int, if `value` is in [`minimum`, `maximum`]."""
    if isinstance(value, (int, Integral)) and minimum <= int(value) <= maximum:
        return int(value)
    raise ValueError(f"{name} must be an integer from {minimum} to {maximum:,}, not {value!r}")


def check_positive(name: str, value: object) -> float:
    """Return the parameter `name` as a float, if `value` is finite and positive."""
    if isinstance(value, (float, int, Real)) and 0 < float(value) < math.inf:
        return float(value)
    raise ValueError(f"{name} must be a positive finite number, not {value!r}")


def check_fraction(name: str, value: object) -> float:
    """Return the parameter `name` as a float, if `value` is in [0, 1)."""
    if isinstance(value, (float, int, Real)) and 0 <= float(value) < 1:
        return float(value)
    raise ValueError(f"{name} must be at least 0 and below 1, not {value!r}")


def check_choice[T](name: str, value: T, options: Collection[T]) -> T:
    """Return `value`, the parameter `name`, if it is one of `options`."""
    if (value is None or isinstance(value, (str, int))) and value in options:
        return value
    raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, not {value!r}")


def is_sequence(value: object) -> TypeGuard[Iterable[Any]]:
    return isinstance(value, (list, tuple)) or (isinstance(value, np.ndarray) and value.ndim > 0)


def as_list(value: object) -> list[Any]:
    """Return the items of a sequence, or a scalar `value` as a one-element list."""
    return list(value) if is_sequence(value) else [value]


def check_pair(name: str, value: object) -> Pair:
    """Return the parameter `name` as (height, width), from one or two positive integers."""
    if type(value) is int and 0 < value <= INT32_MAX:
        return value, value
    lengths = as_list(value)
    if len(lengths) not in (1, 2):
        raise ValueError(f"{name} must be an integer or (height, width), not {value!r}")
    return check_integer(name, lengths[0]), check_integer(name, lengths[-1])


def format_size(shape: Collection[int]) -> str:
    """Format `shape` for a message, as in 28x28."""
    return "x".join(map(str, shape))


def check_window_fits(
    name: str,
    window_size: tuple[int, ...],
    input_name: str,
    input_size: tuple[int, ...],
    hint: str = "",
) -> None:
    """Raise ValueError if `window_size`, the parameter `name`, exceeds `input_size`."""
    if window_size[0] > input_size[0] or window_size[1] > input_size[1]:
        raise ValueError(
            f"the {input_name} ({format_size(input_size)}) are smaller than {name} "
            f"({format_size(window_size)}); use a smaller {name} or larger images{hint}"
        )
