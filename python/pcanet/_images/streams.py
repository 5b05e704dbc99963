"""Iterables of images or batches, which are read once, a bounded number of images at a time."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from PIL import Image

from .._runtime.arrays import as_real_array
from .._runtime.types import Array, Shape
from .decoded_image import DecodedImage
from .inputs import Images, InputLayout, as_source, reject_paths, to_channels_last
from .items import (
    get_sample_image,
    is_encoded_image,
    is_sample,
    is_stream,
    read_encoded_image,
)
from .pillow import convert_pillow_image, count_bands
from .sources import MAX_BATCH_VALUES, ImageSource, ListSource
lazy from ..io.encoded import BytesSource

type _BufferedImage = DecodedImage | bytes

_MAX_CHUNK_IMAGES, _MAX_CHUNK_BYTES = 1024, 8 * MAX_BATCH_VALUES
_MAX_COLOR_CHANNELS = 4


def iter_chunks(
    X: Images, input_layout: InputLayout, shape: Shape, max_count: int = _MAX_CHUNK_IMAGES
) -> Iterator[Images]:
    """Yield a stream as sources of up to `max_count` images, and any other `X` as it is.

    `shape` is that of the model's training images.
    """
    if not is_stream(X):
        yield X
        return
    buffer: list[Any] = []
    start = byte_count = 0

    def flush_buffer() -> Iterator[ImageSource]:
        nonlocal buffer, start, byte_count
        if buffer:
            is_encoded = isinstance(buffer[0], bytes)
            source = BytesSource(buffer) if is_encoded else ListSource(buffer, False)
            source = source._copy_with(_index_offset=start)
            buffer, start, byte_count = [], start + len(buffer), 0
            yield source

    for image in _iter_images(X, input_layout, shape):
        if buffer and type(image) is not type(buffer[0]):
            yield from flush_buffer()
        if isinstance(image, ImageSource):
            start += len(image)
            yield image
            continue
        buffer.append(image)
        byte_count += len(image) if isinstance(image, bytes) else image.pixels.nbytes
        if (start + len(buffer)) % max_count == 0 or byte_count >= _MAX_CHUNK_BYTES:
            yield from flush_buffer()
    yield from flush_buffer()
    if start == 0:
        raise ValueError("X yields no images; an iterator can be read only once")


def map_chunks(
    function: Callable[[Images], Array], X: Images, input_layout: InputLayout, shape: Shape
) -> Array:
    """Return `function(X)`, or for a stream the concatenated results for its chunks."""
    if not is_stream(X):
        return function(X)
    return np.concatenate([function(chunk) for chunk in iter_chunks(X, input_layout, shape)])


def _iter_images(
    items: Any, input_layout: InputLayout, shape: Shape
) -> Iterator[_BufferedImage | ImageSource]:
    """Flatten batches and samples. Each image is copied, since an iterable may reuse a buffer."""
    for item in items:
        if is_sample(item):
            item = get_sample_image(item)
        if isinstance(item, ImageSource):
            yield from [as_source(item, input_layout)] if len(item) else []
        elif isinstance(item, Image.Image):
            yield DecodedImage(convert_pillow_image(item), stored_band_count=count_bands(item))
        elif is_encoded_image(item):
            yield read_encoded_image(item)
        elif isinstance(item, list | tuple) and not (item and np.isscalar(_get_leaf(item))):
            yield from _iter_images(item, input_layout, shape)
        else:
            reject_paths(_get_leaf(item))
            array = as_real_array("the images", item, keep_mask=True).copy()
            yield from map(DecodedImage, _to_batch(array, input_layout, shape))


def _get_leaf(item: Any) -> Any:
    """Return the first element of nested lists. Encoded bytes become None: they are no scalar."""
    while isinstance(item, list | tuple) and item:
        item = item[0]
    return None if is_encoded_image(item) else item


def _to_batch(array: Array, input_layout: InputLayout, shape: Shape) -> Array:
    """Return an image or a batch as (n, h, w[, c]). `shape` decides which a 3-D `array` is."""
    if array.ndim == 3:
        is_one_image = shape[2] > 1 or array.shape[2] <= _MAX_COLOR_CHANNELS < shape[1]
    elif array.ndim == 2:
        is_one_image = input_layout.image_shape is None or array.shape[1] != math.prod(shape)
    else:
        is_one_image = array.ndim == 1
    return to_channels_last(array[None] if is_one_image else array, input_layout)
