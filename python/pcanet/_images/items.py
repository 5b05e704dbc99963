"""The items of lists, datasets and iterables: images, encoded files and labeled samples."""

import threading
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image

from .._runtime.fork import defer_fork
from .chunked_array import is_chunked_array

_IMAGE_KEYS = ("image", "img", "images", "pixel_values", "jpg", "png", "bytes")
_LABEL_KEYS = ("label", "labels", "cls", "target")


def is_encoded_image(item: object) -> bool:
    """Return whether `item` is the content of a file, or a file object.

    A path as bytes differs from content in that it contains no NUL and no line break.
    """
    if isinstance(item, bytes):
        return b"\0" in item or b"\n" in item
    return isinstance(item, bytearray | memoryview) or is_file_object(item)


def is_file_object(item: object) -> bool:
    return hasattr(item, "read") and hasattr(item, "seekable")


def read_encoded_image(item: Any) -> bytes:
    """Return the bytes of a buffer, or the whole content of a binary file object."""
    if isinstance(item, bytes):
        return item
    if is_file_object(item):
        if item.seekable():
            item.seek(0)
        item = item.read() if isinstance(item.read(0), bytes) else item
    if not isinstance(item, bytes | bytearray | memoryview):
        raise ValueError(f"expected bytes or a file in binary mode, not {type(item).__name__}")
    return bytes(item)


def is_decoded_image(item: Any) -> bool:
    """Return whether `item` is a Pillow image, or an array of two or more dimensions."""
    return isinstance(item, Image.Image) or (not is_sample(item) and np.ndim(item) > 1)


def is_sample(item: object) -> bool:
    """Return whether `item` is a mapping, or a sequence of an image or a batch and its labels.

    A list or a tuple of images is not a sample.
    """
    if isinstance(item, Mapping):
        return True
    if not isinstance(item, list | tuple) or not item:
        return False
    first = item[0]
    if getattr(first, "ndim", 0) == 4:
        return True
    if isinstance(first, list | tuple) and not is_sample(first) and first:
        first = first[0]  # A collated batch of images of mixed sizes
    if not _is_image_object(first):
        return False
    if [getattr(part, "ndim", 0) for part in item] == [3, 2]:  # one-hot labels, or a mask
        return len(item[0]) == len(item[1])
    return not all(map(_is_image_collection, item[1:2]))


def _is_image_object(item: object) -> bool:
    return getattr(item, "ndim", 0) > 1 or isinstance(item, Image.Image) or is_encoded_image(item)


def _is_image_collection(item: object) -> bool:
    if isinstance(item, list | tuple) and item:
        return _is_image_object(item[0])
    return _is_image_object(item)


def get_sample_image(sample: Any) -> Any:
    """Return the image or the batch in a tuple, a list or a mapping."""
    if not isinstance(sample, Mapping):
        return sample[0]
    key = next((key for key in _IMAGE_KEYS if key in sample), None)
    if key is None:
        raise ValueError(f"a sample has the keys {list(sample)}; name its image 'image'")
    return get_sample_image(sample[key]) if isinstance(sample[key], Mapping) else sample[key]


def get_sample_label(sample: Any) -> Any:
    """Return the label of a dataset's item as a Python value, or None if it has none."""
    label: Any = None
    if isinstance(sample, Mapping):
        label = next((sample[key] for key in _LABEL_KEYS if key in sample), None)
    elif is_sample(sample) and len(sample) > 1:
        label = sample[1]
    return label.tolist() if hasattr(label, "tolist") else label


def is_array(value: object) -> bool:
    has_protocol = hasattr(value, "__array__") or hasattr(value, "__array_interface__")
    return has_protocol or isinstance(value, memoryview) or is_chunked_array(value)


def is_dataset(value: object) -> bool:
    """Return whether `value` has a length and items, as a PyTorch `Dataset` or a source has."""
    if isinstance(value, list | tuple | str | bytes | bytearray | Mapping) or is_array(value):
        return False
    # PyTorch's IterableDataset inherits a `__getitem__` that raises.
    is_iterable_dataset = any(base.__name__ == "IterableDataset" for base in type(value).__mro__)
    return hasattr(value, "__len__") and hasattr(value, "__getitem__") and not is_iterable_dataset


def is_stream(value: Any) -> bool:
    """Return whether `value` is an iterable without random access to its images.

    Examples are a generator, a DataLoader, and a list of batches or samples.
    """
    if isinstance(value, list | tuple):
        return bool(value) and (getattr(value[0], "ndim", 0) == 4 or is_sample(value[0]))
    if isinstance(value, str | bytes | Mapping) or is_array(value):
        return False
    return isinstance(value, Iterable) and not (is_dataset(value) or is_encoded_image(value))


class DatasetImages(Sequence[Any]):
    """The images of a dataset without their labels. Only one thread at a time reads an item."""

    def __init__(self, dataset: Any) -> None:
        self._dataset, self._lock = dataset, threading.Lock()

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, index: Any) -> Any:
        with defer_fork(), self._lock:
            item = self._dataset[int(index)]
        # A tuple in a dataset is always a sample, even if its label is a mask.
        return get_sample_image(item) if isinstance(item, tuple) or is_sample(item) else item

    def __reduce__(self) -> tuple[object, ...]:
        return DatasetImages, (self._dataset,)
