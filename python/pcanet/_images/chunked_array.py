"""Arrays that are read on demand, such as those of Dask, Zarr and HDF5."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._runtime.arrays import as_real_array
from .._runtime.types import Array


def is_chunked_array(value: Any) -> bool:
    """Return whether `value` has a shape and supports slicing, but is not an ndarray."""
    shape: tuple[int, ...] = getattr(value, "shape", ())
    if len(shape) < 2 or not hasattr(value, "__getitem__") or isinstance(value, np.ndarray):
        return False
    if isinstance(getattr(value, "dtype", None), np.dtype):
        return True
    # A table also has a shape, and a dataset may have that of one image.
    return len(shape) > 2 and (not hasattr(value, "__len__") or len(value) == shape[0])


def materialize_array(array: Any) -> Array:
    """Return a NumPy array. A Dask array is computed first, which keeps any mask."""
    values = array.compute() if hasattr(array, "compute") else array
    return as_real_array("the images", values, keep_mask=True)


@dataclass(frozen=True)
class ChunkedArray:
    """Reads only the requested images of `array`, and passes them through `arrange_axes`."""

    array: Any
    arrange_axes: Callable[[Array], Array] = np.asanyarray

    @property
    def shape(self) -> tuple[int, ...]:
        placeholder = np.broadcast_to(0, self.array.shape)
        return self.arrange_axes(placeholder).shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __len__(self) -> int:
        return int(self.array.shape[0])

    def __getitem__(self, indices: int | slice | Array) -> Array:
        if isinstance(indices, slice):
            bounds = slice(*indices.indices(len(self))[:2])
            return self.arrange_axes(materialize_array(self.array[bounds]))
        if np.ndim(indices) == 0:
            image: Array = np.asanyarray(self[int(indices) : int(indices) + 1][0])
            return image
        sorted_indices, inverse = np.unique(indices, return_inverse=True)  # as HDF5 requires
        if hasattr(self.array, "chunks"):  # Dask, Zarr and HDF5 then decode each chunk once.
            return self.arrange_axes(materialize_array(self.array[sorted_indices]))[inverse]
        # Any other array need support only slicing.
        runs = np.split(sorted_indices, np.flatnonzero(np.diff(sorted_indices) > 1) + 1)
        stacks = [self[int(run[0]) : int(run[-1]) + 1] for run in runs]
        is_masked = any(isinstance(stack, np.ma.MaskedArray) for stack in stacks)
        images: Array = np.ma.concatenate(stacks) if is_masked else np.concatenate(stacks)
        return images[inverse]
