"""Images in one array, which may be masked, memory-mapped or chunked."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from .._runtime.arrays import split_range
from .._runtime.types import Array
from .chunked_array import ChunkedArray, materialize_array
from .decoded_image import DecodedImage
from .no_data import fill_no_data
from .sources import ImageSource, compute_batch_size

_MAX_LOADED_VALUES = 1 << 26


class ArraySource(ImageSource):
    """An (n, h, w[, c]) array. With `is_laid_out=False` it may also be (n, c, h, w)."""

    def __init__(
        self,
        array: Array | ChunkedArray,
        labels: Array | None = None,
        origin: str = "",
        is_channels_last: bool = True,
    ) -> None:
        super().__init__(np.arange(len(array)), labels)
        self._array, self._is_channels_last = array, is_channels_last
        self._origin = origin

    @property
    def _is_uniform(self) -> bool:
        return not self._transforms and not isinstance(self._array, np.ma.MaskedArray)

    def name(self, index: int) -> str:
        original_index = self._index_offset + self._keys[index]
        return f"{self._origin}[{original_index}]" if self._origin else f"image {original_index}"

    def _with_channels_last(self, channel_axis: int) -> ImageSource:
        if self._is_channels_last:
            return self
        if channel_axis == 1 and self._transforms:
            return self._copy_with(_is_channels_last=True).map(_move_channels_last)
        array = self._array
        if channel_axis == 1 and array.ndim == 4:
            transpose = partial(np.moveaxis, source=1, destination=-1)
            if isinstance(array, ChunkedArray):
                array = replace(array, arrange_axes=transpose)
            else:
                array = transpose(array)
        return self._copy_with(_is_channels_last=True, _array=array)

    def _load_if_small(self) -> Self:
        array = self._array
        if isinstance(array, ChunkedArray) and math.prod(array.shape) <= _MAX_LOADED_VALUES:
            return self._copy_with(_array=array[:])
        return self

    def take(self, indices: Array) -> Array:
        """Return the stored images at `indices` as one array, without any transform."""
        return self._array[self._keys[indices]]

    def _select_detached(self, indices: slice) -> Self:
        keys = self._keys[indices]
        labels = None if self._labels is None else self._labels[indices]
        start, stop = keys.min(), keys.max() + 1
        array, index_offset = self._array[start:stop], self._index_offset + start
        return self._copy_with(
            _array=array, _keys=keys - start, _labels=labels, _index_offset=index_offset
        )

    def _iter_stacks(self, n_threads: int) -> Iterator[DecodedImage]:
        if not self._is_uniform:
            yield from super()._iter_stacks(n_threads)
            return
        for batch_slice in split_range(len(self), compute_batch_size(self._array.shape[1:])):
            indices = self._keys[batch_slice]
            is_contiguous = len(indices) == 1 or (indices[1:] - indices[:-1] == 1).all()
            selection = slice(indices[0], indices[-1] + 1) if is_contiguous else indices
            stack = materialize_array(self._array[selection])
            if isinstance(stack, np.ma.MaskedArray):  # A Dask mask appears on computing.
                names = map(self.name, range(batch_slice.start, batch_slice.stop))
                stack = np.array(list(map(fill_no_data, stack, names, strict=True)))
            yield DecodedImage(stack, self._white_level, self._white_level is not None)

    def _load_image(self, index: int) -> DecodedImage:
        return DecodedImage(materialize_array(self._array[self._keys[index]]))

    def __getstate__(self) -> dict[str, object]:
        """Pickle a memory-mapped array as its location in its file, without the values."""
        location = _MemmapLocation.from_array(self._array)
        return {**self.__dict__, "_array": location or self._array}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        if isinstance(state["_array"], _MemmapLocation):
            self._array = state["_array"].open_array()


def _move_channels_last(image: Array) -> Array:
    return np.moveaxis(image, 0, -1) if image.ndim == 3 else image


class _MemmapLocation(NamedTuple):
    """The file, byte offset and layout of a view of a memory-mapped array."""

    path: str
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[np.generic]
    strides: tuple[int, ...]

    @classmethod
    def from_array(cls, array: Any) -> _MemmapLocation | None:
        """Return the location of `array`, or None if no file holds its values."""
        base_array = array
        while isinstance(base := getattr(base_array, "base", None), np.ndarray):
            base_array = base
        if not isinstance(base_array, np.memmap) or isinstance(array, np.ma.MaskedArray):
            return None
        if base_array.filename is None or base_array.mode == "c":  # anonymous or copy-on-write
            return None
        offset = base_array.offset + array.ctypes.data - base_array.ctypes.data
        return cls(str(base_array.filename), offset, array.shape, array.dtype, array.strides)

    def open_array(self) -> Array:
        file = np.memmap(self.path, np.uint8, "r")
        return np.ndarray(self.shape, self.dtype, file, self.offset, self.strides)
