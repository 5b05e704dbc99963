"""`open_images`, which dispatches on the type of its input."""

import os
import reprlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._images.array_source import ArraySource
from .._images.chunked_array import ChunkedArray, is_chunked_array
from .._images.inputs import InputLayout, as_source, is_image_input, open_dataset
from .._images.items import get_sample_label, is_dataset, is_encoded_image, read_encoded_image
from .._images.sources import ImageSource
from .._runtime.arrays import as_real_array
from .._runtime.checks import check_positive
from .._runtime.types import PathLike
from .arrays import attach_label_file, is_array_file, open_array_file
from .containers.opening import CONTAINER_SUFFIXES, is_container, open_containers, select_split
from .containers.source import ContainerSource
from .decode import IMAGE_SUFFIXES
from .directories import list_files, open_directory
from .encoded import BytesSource
from .files import FileSource
from .labels import extract_labels_from_names, validate_labels
from .path_filter import PathFilter
from .tables import DataFrame, open_csv_list, open_data_frame

type ImageData = PathLike | Iterable[PathLike] | DataFrame | ArrayLike


def open_images(
    data: ImageData,
    labels: PathLike | ArrayLike | None = None,
    *,
    include: str | Sequence[str] = (),
    exclude: str | Sequence[str] = (),
    label_pattern: str | None = None,
    encoding: str = "utf-8",
    split: str | None = None,
    image_column: str | None = None,
    white_level: float | None = None,
    keep_size: bool = False,
) -> ImageSource:
    """Open images and their labels as a lazy, re-iterable source.

    Image files are decoded when they are accessed, and .npy files are memory-mapped.

    Parameters
    ----------
    data : path-like, iterable of path-like, data frame, array-like or dataset
        One of:

        - a directory, whose top-level subdirectories, if it has any, are the classes;
        - a CSV list (.csv, .tsv or .txt) or a pandas or Polars data frame of paths and labels;
        - a zip or tar archive, a WebDataset shard or a Parquet file, or a directory or an iterable
          of such files;
        - a .npy, .npz or idx file;
        - one image file, or an iterable of paths;
        - an array of shape (n_images, height, width) or (n_images, height, width, n_channels), of
          any real dtype, or any object with such a ``shape`` that supports slicing;
        - a list of arrays, of Pillow images, or of encoded images as bytes or binary file objects;
        - a map-style dataset, such as a PyTorch ``Dataset``. If its items have labels and `labels`
          is None, every item is read once to collect them.
    labels : array-like of shape (n_images,), path-like or str, default=None
        The labels, a .npy or idx file of them, or the name of a column of a data frame or a
        Parquet file, or a key of WebDataset's .json files. A one-hot matrix is converted to class
        indices. None uses any labels in `data`.
    include : str or sequence of str, default=()
        Case-insensitive glob patterns for file and directory names, such as ``"*.jpg"``. If any
        are given, only the files that match one are opened.
    exclude : str or sequence of str, default=()
        Glob patterns for the files and directories to omit, such as ``"masks"``.
    label_pattern : str, default=None
        A regular expression whose first group extracts the label from each file name, or from the
        relative path if it contains a slash. It cannot be combined with `labels`.
    encoding : str, default="utf-8"
        The text encoding of a CSV list.
    split : {"train", "val", "test"}, default=None
        The split to read from an .npz file or a directory of shards that has several. None is
        "train".
    image_column : str, default=None
        The column of a Parquet file that holds the images. None finds it by its type.
    white_level : float, default=None
        The pixel value of white, such as 4095 for 12-bit images stored as uint16.
    keep_size : bool, default=False
        Whether the images have the resolution of the training images, so that models must not
        resize them.

    Returns
    -------
    ImageSource
        Indexing it with an integer gives an array of shape (height, width) or
        (height, width, n_channels). Its ``labels`` have shape (n_images,), or are None.

    Raises
    ------
    FileNotFoundError
        If the path `data` does not exist.
    ValueError
        If `data` contains no images or is malformed, or the labels do not match the images.

    Examples
    --------
    >>> import numpy as np
    >>> from pcanet.io import open_images
    >>> source = open_images(np.zeros((3, 8, 6), np.uint8), labels=["cat", "dog", "cat"])
    >>> len(source), source[0].shape
    (3, (8, 6))
    >>> len(source[source.labels == "cat"])
    2
    """
    path_filter = PathFilter.from_globs(include, exclude)
    if labels is not None and label_pattern is not None:
        raise ValueError(f"pass either labels or label_pattern={label_pattern!r}, not both")
    source: ImageSource
    if isinstance(data, str | os.PathLike) and Path(data).is_dir():
        source, path_filter = _open_images_or_shards(Path(data), path_filter, split, image_column)
    elif isinstance(data, str | os.PathLike):
        source = _open_file(Path(data), path_filter, encoding, split, image_column)
    elif isinstance(data, ImageSource):
        source = data._copy_with()
    elif isinstance(data, DataFrame):
        source = open_data_frame(data, labels if isinstance(labels, str) else None)
        labels = None if isinstance(labels, str) else labels
    else:
        source = _open_collection(data, labels is None, path_filter, image_column)

    if (
        isinstance(labels, str)
        and isinstance(source, ContainerSource)
        and not is_array_file(Path(labels))
    ):
        source.assign_label_column(labels)
    elif isinstance(labels, str | os.PathLike):
        source = attach_label_file(source, Path(labels))
    elif labels is not None:
        source.labels = validate_labels(labels, len(source), "the data")
    source = path_filter.filter_source(source)
    if label_pattern is not None:
        source.labels = extract_labels_from_names(source, label_pattern)
    if white_level is not None:
        source = source._with_white_level(check_positive("white_level", white_level))
    return source._with_size_kept() if keep_size else source


def _open_file(
    path: Path, path_filter: PathFilter, encoding: str, split: str | None, image_column: str | None
) -> ImageSource:
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist")
    if is_container(path):
        return open_containers([path], path_filter, image_column)
    if is_array_file(path):
        return open_array_file(path, split)
    if path.suffix.lower() in IMAGE_SUFFIXES:
        return FileSource(path.parent, [path.name])
    if path.suffix.lower() in (".csv", ".tsv", ".txt"):
        return open_csv_list(path, encoding)
    raise ValueError(
        f"{path} is not a directory, an image, a .csv list, or a .zip, .tar, .parquet, .npy, .npz "
        "or idx file; extract any other archive first, and save a spreadsheet as CSV"
    )


def _open_images_or_shards(
    root: Path, path_filter: PathFilter, split: str | None, image_column: str | None
) -> tuple[ImageSource, PathFilter]:
    """Open the image files below `root`, or if `path_filter` accepts none, the container files.

    Also return the filter for the images, which lacks `include` if that selected the containers.
    """
    names = list_files(root, IMAGE_SUFFIXES + CONTAINER_SUFFIXES)
    image_names = [name for name in names if name.lower().endswith(IMAGE_SUFFIXES)]
    if len(image_names) == len(names) or any(map(path_filter.accepts, image_names)):
        return open_directory(root, image_names, path_filter), path_filter
    shard_names = [name for name in names if name.lower().endswith(CONTAINER_SUFFIXES)]
    selected_names = list(filter(path_filter.accepts, shard_names))
    paths = select_split([root / name for name in selected_names or shard_names], split or "train")
    source = open_containers(paths, path_filter, image_column, root)
    return source, path_filter._replace(include=None) if selected_names else path_filter


def _open_collection(
    data: Any, needs_labels: bool, path_filter: PathFilter, image_column: str | None
) -> ImageSource:
    if isinstance(data, np.ndarray) and data.ndim in (3, 4):
        return ArraySource(
            as_real_array("the images", data, keep_mask=True), is_channels_last=False
        )
    if is_chunked_array(data) and ChunkedArray(data).ndim in (3, 4):
        return ArraySource(ChunkedArray(data), is_channels_last=False)
    if is_dataset(data) and not (len(data) and isinstance(data[0], str | os.PathLike)):
        return _open_labeled_dataset(data) if needs_labels else open_dataset(data)
    if isinstance(data, bytes) or is_encoded_image(data):
        data = [data]
    if not isinstance(data, Iterable):
        raise TypeError(f"data must be a path, a table or images, not {type(data).__name__}")
    items: list[Any] = list(data)
    is_binary = all(isinstance(item, bytes) or is_encoded_image(item) for item in items)
    if is_binary and any(map(is_encoded_image, items)):
        return BytesSource(list(map(read_encoded_image, items)))
    if is_image_input(items):
        return as_source(items, InputLayout())
    for index, item in enumerate(items):
        if is_encoded_image(item) or not isinstance(item, str | bytes | os.PathLike):
            raise ValueError(f"data[{index}] must be a path, not {reprlib.repr(item)}")
    names = [os.fsdecode(item) for item in items]
    if names and all(is_container(Path(name)) for name in names):
        return open_containers(list(map(Path, names)), path_filter, image_column)
    return FileSource(Path(), names)


def _open_labeled_dataset(dataset: Any) -> ImageSource:
    """Open `dataset`, and if its items have labels, read them all in one pass."""
    source = open_dataset(dataset)
    first_label = get_sample_label(dataset[0]) if len(source) else None
    if first_label is not None and np.ndim(first_label) < 2:  # A mask is not a label.
        labels = [get_sample_label(dataset[index]) for index in range(len(source))]
        source.labels = validate_labels(labels, len(source), "the dataset")
    return source
