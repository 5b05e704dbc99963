"""Array conversion and index selection."""

import numpy as np
from numpy.typing import DTypeLike

from .types import Array


def as_real_array(name: str, value: object, keep_mask: bool = False) -> Array:
    """Convert `value`, the parameter `name`, to an array of real numbers.

    Masked values raise ValueError unless `keep_mask` is true.
    """
    array = np.asarray(value)
    if array.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} has dtype {array.dtype}")
    if array.dtype.kind == "O":
        array = array.astype(np.float64)
    if array.dtype.kind not in "buif":
        raise ValueError(f"{name} must contain real numbers, not {array.dtype}")
    if array is not value and isinstance(value, np.ma.MaskedArray) and value.mask.any():
        if not keep_mask:
            raise ValueError(f"{name} has masked values; fill them, or drop those samples")
        return np.ma.MaskedArray(array, value.mask)
    return array


def decode_byte_strings(labels: Array) -> Array:
    """Decode byte strings, such as those of HDF5 files, as UTF-8. Other `labels` are unchanged."""
    is_bytes = labels.dtype == object and labels.size > 0 and isinstance(labels.flat[0], bytes)
    return (
        np.strings.decode(labels.astype(bytes)) if is_bytes or labels.dtype.kind == "S" else labels
    )


def as_native_layout(array: Array, dtype: DTypeLike) -> Array:
    """Return `array` as `dtype`, C-contiguous and aligned, as the kernels require."""
    array = np.ascontiguousarray(array, dtype)
    return array if array.flags.aligned else array.copy()


def split_range(count: int, chunk_size: int) -> list[slice]:
    """Split `range(count)` into consecutive slices of `chunk_size` indices, or at least 1."""
    chunk_size = max(1, chunk_size)
    return [slice(start, min(start + chunk_size, count)) for start in range(0, count, chunk_size)]


def draw_random_indices(count: int, max_count: int, rng: np.random.Generator) -> Array:
    """Draw up to `max_count` sorted indices below `count`, without replacement."""
    return np.sort(rng.permutation(count)[:max_count])


def get_spaced_indices(count: int, max_count: int) -> Array:
    """Return up to `max_count` evenly spaced indices below `count`."""
    return np.linspace(0, count - 1, min(count, max_count)).astype(np.intp)
