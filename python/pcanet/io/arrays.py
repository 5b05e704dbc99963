"""Image sources from array files: .npy, .npz and MNIST's idx format."""

import gzip
import math
import re
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from .._images.array_source import ArraySource
from .._images.sources import ImageSource
from .._runtime.arrays import as_real_array
from .._runtime.memory import allocate_array
from .._runtime.types import Array
from .labels import validate_labels

_IDX_DTYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
_IDX_NAME_PATTERN = re.compile(r"(idx\d?|ubyte)(\.gz)?$", re.IGNORECASE)
_IMAGE_KEYS = ("images", "image", "imgs", "x", "data", "arr0")
_LABEL_KEYS = ("labels", "label", "y", "target", "targets", "arr1")
_MAX_GZIP_RATIO = 1032  # The DEFLATE format cannot compress further.


def is_array_file(path: Path) -> bool:
    return path.suffix.lower() in (".npy", ".npz") or bool(_IDX_NAME_PATTERN.search(path.name))


def open_array_file(path: Path, split: str | None) -> ImageSource:
    """Open the images of an array file, with any labels that it holds.

    The labels of an idx file are found by name: train-labels-idx1 for train-images-idx3.
    """
    images, labels, split_name = _read_arrays(path, split)
    if images.ndim not in (3, 4):
        raise ValueError(f"{path} has shape {images.shape}; expected (n, h, w) or (n, h, w, c)")
    if labels is not None:
        labels = validate_labels(labels, len(images), str(path))
    origin = f"{path.name}:{split_name}" if split_name else path.name
    source = ArraySource(as_real_array(str(path), images), labels, origin, is_channels_last=False)
    source = source._with_dependency(path)
    label_path = path.with_name(path.name.replace("images", "labels").replace("idx3", "idx1"))
    if _IDX_NAME_PATTERN.search(path.name) and label_path != path and label_path.exists():
        return attach_label_file(source, label_path)
    return source


def attach_label_file(source: ImageSource, path: Path) -> ImageSource:
    """Return a copy of `source` with the labels of the array file at `path`."""
    if not is_array_file(path):
        raise ValueError(
            f"labels: {path} is not a .npy or idx file; pass a CSV list of paths and labels "
            "instead of the images"
        )
    labeled_source = source._with_dependency(path)
    labeled_source.labels = validate_labels(
        np.array(_read_arrays(path, None)[0]), len(source), "the data"
    )
    return labeled_source


def _read_arrays(path: Path, split: str | None) -> tuple[Array, Array | None, str]:
    """Return the main array, any labels, and the split's name, which is "" without splits."""
    try:
        if path.suffix.lower() == ".npy":
            return np.lib.format.open_memmap(path, "r"), None, ""
        if path.suffix.lower() == ".npz":
            with path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
                return _select_npz_arrays(arrays, split or "train")
        return read_idx(path), None, ""
    except (ValueError, EOFError, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"cannot read {path}: {error}") from error


def _select_npz_arrays(arrays: Mapping[str, Array], split: str) -> tuple[Array, Array | None, str]:
    """Find the images and labels of `split` by conventional names, such as x_train."""
    names_by_key = {re.sub(r"[\s_-]", "", name.lower()): name for name in arrays}

    def find_names(keys: tuple[str, ...], split_name: str) -> list[str]:
        spellings = dict.fromkeys(
            spelling for key in keys for spelling in (key + split_name, split_name + key)
        )
        return [names_by_key[spelling] for spelling in spellings if spelling in names_by_key]

    split_names = [
        split_name for split_name in ("train", "val", "test") if find_names(_IMAGE_KEYS, split_name)
    ]
    split_name = ""
    if split_names and not find_names(_IMAGE_KEYS, ""):
        split_name = split_names[0] if len(split_names) == 1 else split
        if split_name not in split_names:
            raise ValueError(f"split={split!r} is not in {split_names}; choose one with --split")
    names = find_names(_IMAGE_KEYS, split_name) or list(arrays)
    if len(names) != 1 and "images" not in names:
        raise ValueError(f'ambiguous arrays {list(arrays)}; name them "images" and "labels"')
    labels = next((arrays[name] for name in find_names(_LABEL_KEYS, split_name)), None)
    return arrays[names[0]], labels, split_name


def read_idx(path: Path) -> Array:
    """Read an idx file: two zero bytes, a dtype code, ndim, the big-endian shape, the values."""
    is_compressed = path.suffix.lower() == ".gz"
    with gzip.open(path) if is_compressed else open(path, "rb") as file:
        magic = file.read(4)
        if (
            len(magic) < 4
            or magic[:2] != b"\0\0"
            or magic[2] not in _IDX_DTYPES
            or not 0 < magic[3] <= 4
        ):
            raise ValueError(f"invalid idx magic number {magic!r}")
        shape = tuple(int.from_bytes(file.read(4), "big") for _ in range(magic[3]))
        dtype, data_offset = np.dtype(_IDX_DTYPES[magic[2]]), 4 + 4 * magic[3]
        byte_count = math.prod(shape) * dtype.itemsize
        size_error = ValueError(f"the file size does not match the header's shape {shape}")
        if not is_compressed:
            if byte_count == 0 or data_offset + byte_count != path.stat().st_size:
                raise size_error
            return np.memmap(path, dtype, "r", data_offset, shape)
        if not 0 < byte_count <= _MAX_GZIP_RATIO * path.stat().st_size:
            raise size_error
        values = allocate_array(
            shape, dtype, "decompress the file, so that it can be memory-mapped"
        )
        if file.readinto(values.reshape(-1).view(np.uint8).data) != byte_count or file.read(1):
            raise size_error
        return values
