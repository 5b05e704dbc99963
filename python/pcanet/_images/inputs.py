"""The input types that estimators accept, and their conversion to an image source."""

import math
import os
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike
from PIL import Image

from .._runtime.arrays import as_real_array
from .._runtime.checks import as_list, check_choice, check_integer
from .._runtime.types import Array, Shape
from .array_source import ArraySource
from .chunked_array import ChunkedArray, is_chunked_array
from .items import (
    DatasetImages,
    is_dataset,
    is_decoded_image,
    is_encoded_image,
    is_stream,
    read_encoded_image,
)
from .sources import ImageSource, ListSource
lazy from ..io.encoded import BytesSource

type Images = ArrayLike | Iterable[Any] | ImageSource

_MIN_SINGLE_IMAGE_SIDE = 24


class InputLayout(NamedTuple):
    """The estimator parameters that control how input is read. See `PCANet`."""

    image_shape: Sequence[int] | None = None
    channel_axis: int = -1
    n_threads: int | None = None
    verbose: bool = False


def _as_item_list(X: object) -> list[Any] | None:
    """Return the items of a list, a tuple or a 1-D object array, and otherwise None."""
    is_column = getattr(X, "dtype", None) == np.object_ and getattr(X, "ndim", 0) == 1
    return list(X) if isinstance(X, list | tuple) or is_column else None  # type: ignore[call-overload]


def is_image_input(X: Any) -> bool:
    """Return whether `X` contains images, as opposed to feature vectors."""
    if is_stream(X) or is_dataset(X):
        return True
    if items := _as_item_list(X):
        return is_encoded_image(items[0]) or is_decoded_image(items[0])
    return len(getattr(X, "shape", ())) > 2


def as_source(X: Images, input_layout: InputLayout) -> ImageSource:
    """Convert an array, a list, a dataset or a source of images to a non-empty source."""
    channel_axis = check_choice("channel_axis", input_layout.channel_axis, (-1, 1, 3))
    if isinstance(X, ImageSource):
        source = X._with_channels_last(channel_axis)
    elif is_dataset(X):
        source = open_dataset(X)._with_channels_last(channel_axis)
    else:
        source = _open_list_or_array(X, input_layout)
    if len(source) == 0:
        raise ValueError("X contains no images (0 samples); pass at least one")
    return source


def open_dataset(dataset: Any) -> ImageSource:
    """Open a map-style dataset, without its labels."""
    images = DatasetImages(dataset)
    first_image = images[0] if images else None
    if is_encoded_image(first_image):
        return BytesSource(images)
    reject_paths(first_image)
    return ListSource(images, channels_first=None)


def reject_paths(item: object) -> None:
    if isinstance(item, str | bytes | os.PathLike):
        raise ValueError("expected images, not paths; open them with pcanet.io.open_images")


def _open_list_or_array(X: Any, input_layout: InputLayout) -> ImageSource:
    if is_encoded_image(X) and not isinstance(X, memoryview):
        raise ValueError("X is one image, not a batch; pass [image]")
    if scipy.sparse.issparse(X):
        raise TypeError("images cannot be sparse; pass a dense array")
    if is_stream(X):
        raise TypeError(
            "only transform, predict and iter_transform take an iterator, a loader or a list of "
            "batches or samples; pass a list of images, a dataset such as loader.dataset, or the "
            "result of pcanet.io.open_images"
        )
    items = _as_item_list(X)
    if items and is_encoded_image(items[0]):
        return BytesSource(list(map(read_encoded_image, items)))
    reject_paths(items[0] if items else X)
    if items is not None and (not items or is_decoded_image(items[0])):
        return ListSource(items, input_layout.channel_axis == 1)
    if is_chunked_array(X):
        return ArraySource(ChunkedArray(X, partial(to_channels_last, input_layout=input_layout)))
    array = as_real_array("the images", np.ma.array(items) if _has_mask(items) else X, True)
    return ArraySource(to_channels_last(array, input_layout))


def reject_single_image(X: object, training_shape: Shape | None) -> None:
    """Raise ValueError if `X` is probably one (h, w, c) or (c, h, w) image.

    It would otherwise be read as a grayscale batch. `training_shape` is None during `fit`.
    """
    if isinstance(X, Image.Image):
        raise ValueError("X is one image, not a batch; pass [image]")
    shape: tuple[int, ...] = getattr(X, "shape", ())
    if len(shape) != 3:
        return
    if training_shape is None:
        is_single_image = shape[2] in (3, 4) and min(shape[:2]) >= _MIN_SINGLE_IMAGE_SIDE
    else:
        is_narrow = shape[2] <= 4 < min(*shape[:2], training_shape[1])
        is_single_image = is_narrow or (
            training_shape[2] > 1 and training_shape[2] in (shape[0], shape[2])
        )
    if is_single_image:
        raise ValueError(
            f"X looks like one image of shape {tuple(shape)}, not a batch; pass [image], or if "
            "these are grayscale images of that shape, X[..., None]"
        )


def _has_mask(samples: Sequence[object] | None) -> bool:
    return any(isinstance(sample, np.ma.MaskedArray) for sample in samples or ())


def to_channels_last(array: Array, input_layout: InputLayout) -> Array:
    """Return `array` as (n, h, w[, c]), according to `image_shape` and `channel_axis`."""
    if array.ndim == 2 and input_layout.image_shape is not None:
        shape = [check_integer("image_shape", side) for side in as_list(input_layout.image_shape)]
        if len(shape) not in (2, 3) or math.prod(shape) != array.shape[1]:
            raise ValueError(
                f"X has {array.shape[1]} columns, which does not match image_shape="
                f"{input_layout.image_shape}; it must be (h, w) or (h, w, c) with that product"
            )
        if input_layout.channel_axis != 1 or len(shape) == 2:
            return array.reshape(len(array), *shape)
        array = array.reshape(len(array), shape[2], *shape[:2])
    if array.ndim not in (3, 4):
        raise ValueError(
            f"expected (n, h, w) or (n, h, w, c) images, but the input has shape {array.shape}. "
            "Reshape your data: for flattened images set image_shape=(h, w[, c]), "
            "and for one image pass image[None]"
        )
    return (
        np.moveaxis(array, 1, -1) if array.ndim == 4 and input_layout.channel_axis == 1 else array
    )
