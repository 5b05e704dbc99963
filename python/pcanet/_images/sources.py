"""Lazy, re-iterable sequences of images from arrays, lists or files."""

import itertools
import math
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, Self, overload

import numpy as np
from PIL import Image

from .._runtime.arrays import as_real_array, split_range
from .._runtime.types import Array, PathLike
from .decoded_image import BadImageError, DecodedImage
from .no_data import fill_no_data
from .pillow import convert_pillow_image, count_bands
from .pixels import count_channels

MAX_BATCH_VALUES = 1 << 22  # bounds memory, and amortizes the overhead of a kernel call
_MAX_IMAGES_PER_TASK = 32


def compute_batch_size(shape: tuple[int, ...]) -> int:
    """Return the number of images of `shape` in one batch, which is at least 1."""
    return max(1, MAX_BATCH_VALUES // max(1, math.prod(shape)))


def normalize_column_name(header: str) -> str:
    """Convert a CSV `header` to lowercase, without spaces, hyphens or underscores."""
    return re.sub(r"[\s_-]", "", header.lower())


class ImageSource(ABC):
    """A sequence of images that are read on demand.

    Create one with `open_images`. Every image estimator accepts a source in place of an array.

    ``len(source)`` is the number of images, and iteration yields them in order. ``source[i]`` is
    an array of shape (height, width) or (height, width, n_channels), with no-data pixels filled
    in. A slice, an integer array or a boolean mask selects a new source, without reading images.

    Parameters
    ----------
    keys : ndarray of shape (n_images,)
        The key by which a subclass finds each image.
    labels : ndarray of shape (n_images,), default=None
        The label of each image.

    Examples
    --------
    >>> import numpy as np
    >>> from pcanet.io import open_images
    >>> source = open_images(np.zeros((5, 8, 6), np.uint8))
    >>> len(source[1:3]), source[0].shape
    (2, (8, 6))
    >>> source.map(np.transpose)[0].shape
    (6, 8)
    """

    is_slow_to_read = False  # whether reading benefits from threads and caching
    keeps_size = False  # whether the user states that the pixels have the training resolution
    _working_side: float | None = None
    reads_stored_values = False  # whether a declared scale and offset are ignored
    delimiter: str | None = None  # of the CSV list that the images came from
    label_error: str | None = None  # the error message, if the labels are invalid
    _index_offset = 0  # the index in the user's input of the image whose key is 0
    _detached_bytes_per_image = 0  # of encoded files that `_select_detached` may load

    def __init__(self, keys: Array, labels: Array | None = None) -> None:
        self._keys, self._labels = keys, labels
        self._transforms: tuple[Callable[[DecodedImage], DecodedImage], ...] = ()
        self._white_level: float | None = None
        self._dependency_paths: tuple[str, ...] = ()
        self._columns: dict[str, Array] = {}

    @abstractmethod
    def _load_image(self, index: int) -> DecodedImage: ...

    @property
    def labels(self) -> Array | None:
        """The label of each image: an ndarray of shape (n_images,), or None if there are none.

        Raises
        ------
        ValueError
            If the input has labels that are invalid or ambiguous. Assigning labels clears the
            error.
        """
        if self.label_error:
            raise ValueError(self.label_error)
        return self._labels

    @labels.setter
    def labels(self, labels: Array | None) -> None:
        self._labels, self.label_error = labels, None

    @property
    def _labels_if_valid(self) -> Array | None:
        """The labels, or None if they are invalid, for callers that only pass them through."""
        return None if self.label_error else self._labels

    @property
    def _is_uniform(self) -> bool:
        """Whether all images are guaranteed to have the same shape and dtype."""
        return False

    def name(self, index: int) -> str:
        """Return the name of an image, as used in error messages and manifests.

        Parameters
        ----------
        index : int
            Index of the image in this source.

        Returns
        -------
        name : str
            The file path, if any, with the image's position if the input holds several images.
        """
        return f"image {self._index_offset + self._keys[index]}"

    def names(self) -> list[str]:
        """Return the names of all images.

        Returns
        -------
        names : list of str
            The result of `name` for each image, in order.
        """
        return [self.name(index) for index in range(len(self))]

    def _get_paths_from(self, directory: PathLike) -> list[str]:
        """Return the names under which a CSV list in `directory` would find the images."""
        return self.names()

    def column(self, name: str) -> Array:
        """Return a column of a CSV list or a Parquet file, or a key of WebDataset's .json files.

        Parameters
        ----------
        name : str
            Column header. Case, spaces, hyphens and underscores are ignored.

        Returns
        -------
        values : ndarray of shape (n_images,)
            The text of the column for each image.

        Raises
        ------
        ValueError
            If there is no such column.
        """
        for header, values in self._columns.items():
            if header == normalize_column_name(name):
                return values
        hint = f"its columns are {', '.join(self._columns)}" if self._columns else "use a CSV list"
        raise ValueError(f"the data has no column named {name!r}; {hint}")

    def _with_columns(self, columns: dict[str, Array], delimiter: str) -> Self:
        """Return a copy with the additional `columns` and the `delimiter` of a CSV list."""
        return self._copy_with(_columns=columns, delimiter=delimiter)

    def files(self) -> Iterator[str]:
        """Iterate over the files from which the images and labels are read.

        Returns
        -------
        paths : iterator of str
            The paths of the files. It is empty for images in memory.
        """
        return iter(self._dependency_paths)

    def _with_dependency(self, path: PathLike) -> Self:
        """Return a copy whose `files` also include `path`."""
        return self._copy_with(_dependency_paths=(*self._dependency_paths, os.path.abspath(path)))

    def _get_stored_band_count(self, index: int) -> int | None:
        """Return 1 for a grayscale file or Pillow image and 3 for color, without decoding it."""
        return None

    def _with_channels_last(self, channel_axis: int) -> ImageSource:
        """Return a channels-last source. `channel_axis` applies only to array files."""
        return self

    def _load_if_small(self) -> Self:
        """Return the source in memory if it is a small chunked array, for random access."""
        return self

    def _with_white_level(self, white_level: float) -> Self:
        """Return a copy whose images have the user-specified `white_level`."""
        return self._copy_with(_white_level=white_level)

    def _with_stored_values(self) -> Self:
        """Return a source that ignores the scale and the offset that a raster declares."""
        return self._copy_with(reads_stored_values=True)

    def _with_size_kept(self) -> Self:
        """Return a source that models do not resize to their training resolution."""
        return self._copy_with(keeps_size=True)

    def _with_working_side(self, side: float | None) -> Self:
        """Return a source whose reader downscales to `side`, so that it may decode fewer pixels."""
        return self if side == self._working_side else self._copy_with(_working_side=side)

    def map(self, transform: Callable[[Array], Array]) -> Self:
        """Return a source that applies a function to each image as it is read.

        Parameters
        ----------
        transform : callable
            Takes and returns an array of shape (height, width) or (height, width, n_channels).
            It may be called from several threads, and more than once per image.

        Returns
        -------
        source : ImageSource
            A new source with the same names and labels.
        """
        return self._map_decoded(partial(_apply_to_pixels, transform))

    def _map_decoded(self, transform: Callable[[DecodedImage], DecodedImage]) -> Self:
        """Return a source that applies `transform` to each image and its metadata."""
        return self._copy_with(_transforms=(*self._transforms, transform), is_slow_to_read=True)

    def select(self, indices: slice | Array) -> Self:
        """Return a subset of the images, without reading them.

        Parameters
        ----------
        indices : slice or ndarray
            A slice, an array of integer indices, or a boolean mask of shape (n_images,).

        Returns
        -------
        source : ImageSource
            A new source with the selected images and their labels and columns.
        """
        labels = None if self._labels is None else self._labels[indices]
        columns = {header: values[indices] for header, values in self._columns.items()}
        return self._copy_with(_keys=self._keys[indices], _labels=labels, _columns=columns)

    def _select_detached(self, indices: slice) -> Self:
        """Return a subset that is cheap to pickle for another process."""
        return self.select(indices)

    def _iter_fingerprint(self) -> Iterator[bytes]:
        """Yield the input of a fingerprint: bytes that change whenever the images do."""
        if self.keeps_size:
            yield b"keep size"
        if self._white_level is not None:
            yield f"white {self._white_level}".encode()
        if not self._transforms:
            yield from self._iter_stored_fingerprint()
            return
        for index in range(len(self)):  # A transform is identified by its output.
            try:
                yield _as_bytes(self.read(index))
            except BadImageError:
                yield b"unreadable"

    def _read_decoded(self, index: int) -> DecodedImage:
        """Read the image at `index` with its metadata, fill no-data and apply the transforms."""
        decoded_image = self._load_image(index)
        if isinstance(decoded_image.pixels, np.ma.MaskedArray):
            decoded_image = decoded_image.with_pixels(
                fill_no_data(decoded_image.pixels, self.name(index))
            )
        if self._white_level is not None:
            decoded_image = DecodedImage(
                decoded_image.pixels, self._white_level, True, decoded_image.stored_band_count
            )
        for transform in self._transforms:
            decoded_image = transform(decoded_image)
        return decoded_image

    def read(self, index: int) -> Array:
        """Read one image.

        Parameters
        ----------
        index : int
            Index of the image in this source.

        Returns
        -------
        image : ndarray of shape (height, width) or (height, width, n_channels)
            The pixels, with no-data filled in and the functions given to `map` applied.

        Raises
        ------
        BadImageError
            If the image cannot be decoded.
        """
        return self._read_decoded(index).pixels

    def __len__(self) -> int:
        return len(self._keys)

    @overload
    def __getitem__(self, indices: int | np.integer) -> Array: ...
    @overload
    def __getitem__(self, indices: slice | Array) -> Self: ...
    def __getitem__(self, indices: int | np.integer | slice | Array) -> Array | Self:
        """Read one image, or select a subset.

        Parameters
        ----------
        indices : int, slice or ndarray
            An integer is passed to `read`, and anything else to `select`.

        Returns
        -------
        result : ndarray or ImageSource
            The image for an integer, and otherwise a new source.
        """
        return (
            self.read(int(indices))
            if isinstance(indices, int | np.integer)
            else self.select(indices)
        )

    def __iter__(self) -> Iterator[Array]:
        return map(self.read, range(len(self)))

    def _iter_stacks(self, n_threads: int) -> Iterator[DecodedImage]:
        """Yield (n, h, w[, c]) stacks of consecutive images of equal shape, dtype and metadata."""
        decoded_images = map(self._read_decoded, range(len(self)))
        reads_ahead = self.is_slow_to_read and n_threads > 1
        groups = itertools.groupby(
            self._read_ahead(n_threads) if reads_ahead else decoded_images, _get_stacking_key
        )
        for (shape, *_), group in groups:
            while batch := list(itertools.islice(group, compute_batch_size(shape))):
                yield batch[0].with_pixels(
                    np.array([decoded_image.pixels for decoded_image in batch])
                )

    def _read_ahead(self, n_threads: int) -> Iterator[DecodedImage]:
        """Prefetch about one batch on `n_threads` threads, to overlap decoding and kernels."""
        first = self._read_decoded(0)
        batch_size = compute_batch_size(first.pixels.shape)
        task_size = min(_MAX_IMAGES_PER_TASK, math.ceil(batch_size / n_threads))
        remaining_indices = range(1, len(self))

        def read_slice(task_slice: slice) -> list[DecodedImage]:
            return [self._read_decoded(index) for index in remaining_indices[task_slice]]

        yield first
        buffer_size = max(n_threads, batch_size // task_size)
        with ThreadPoolExecutor(n_threads) as executor:
            for decoded_images in executor.map(
                read_slice, split_range(len(remaining_indices), task_size), buffersize=buffer_size
            ):
                yield from decoded_images

    def _iter_stored_fingerprint(self) -> Iterator[bytes]:
        return (_as_bytes(stack.pixels) for stack in self._iter_stacks(1))

    def _copy_with(self, **attributes: object) -> Self:
        """Return a shallow copy with `attributes` replaced."""
        duplicate = object.__new__(type(self))
        duplicate.__dict__.update(self.__dict__, **attributes)
        return duplicate


def _get_stacking_key(decoded_image: DecodedImage) -> tuple[tuple[int, ...], object, object]:
    return decoded_image.pixels.shape, decoded_image.pixels.dtype, decoded_image[1:]


def _as_bytes(pixels: Array) -> bytes:
    return f"{pixels.shape}{pixels.dtype}".encode() + pixels.tobytes()


def _apply_to_pixels(
    transform: Callable[[Array], Array], decoded_image: DecodedImage
) -> DecodedImage:
    """Apply `transform`. A new dtype drops the white level, and a new channel count the bands."""
    original = decoded_image.pixels
    transformed_image = _as_image(transform(original), "the result of map")
    transformed_image = fill_no_data(transformed_image, "the result of map")
    keeps_dtype = transformed_image.dtype == original.dtype
    keeps_bands = count_channels(transformed_image) == count_channels(original)
    return DecodedImage(
        transformed_image,
        decoded_image.white_level if keeps_dtype else None,
        decoded_image.is_white_explicit and keeps_dtype,
        decoded_image.stored_band_count if keeps_bands else None,
    )


def _as_image(value: object, name: str) -> Array:
    image = as_real_array(name, value, keep_mask=True)
    if image.ndim not in (2, 3):
        raise ValueError(f"{name} must be (h, w) or (h, w, c), not {image.shape}")
    return image


class ListSource(ImageSource):
    """A sequence of arrays, Pillow images or decoded images, which may differ in size.

    With `channels_first=None`, the estimator's `channel_axis` gives the layout of the arrays.
    """

    def __init__(self, images: Sequence[Any], channels_first: bool | None) -> None:
        super().__init__(np.arange(len(images)))
        self._images = images
        self._channels_first = channels_first
        self.is_slow_to_read = not isinstance(images, list)

    def _with_channels_last(self, channel_axis: int) -> ImageSource:
        if self._channels_first is None:
            return self._copy_with(_channels_first=channel_axis == 1)
        return self

    def _get_stored_band_count(self, index: int) -> int | None:
        image = self._images[self._keys[index]]
        if isinstance(image, DecodedImage):
            return image.stored_band_count
        return count_bands(image) if isinstance(image, Image.Image) else None

    def _load_image(self, index: int) -> DecodedImage:
        image = self._images[self._keys[index]]
        if isinstance(image, DecodedImage):
            return image
        if isinstance(image, Image.Image):
            return DecodedImage(convert_pillow_image(image), stored_band_count=count_bands(image))
        pixels = _as_image(image, self.name(index))
        needs_transpose = self._channels_first and pixels.ndim == 3
        return DecodedImage(np.moveaxis(pixels, 0, -1) if needs_transpose else pixels)
