"""The base class of the sources whose image files are stored inside container files."""

import os
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from ..._runtime.memory import check_memory_limit, format_bytes
from ..._runtime.types import Array
from ..decode import MAX_PIXELS, EncodedImage, report_decoding_errors
from ..encoded import EncodedSource
from ..labels import normalize_text_labels, validate_labels

type ColumnReader = Callable[[str], list[object]]

MAX_FILE_BYTES = 3 * MAX_PIXELS  # an uncompressed RGB image at the pixel limit
# `index` is an entry's index in the source as it was opened, before any selection.
ENTRY_FIELDS = [("name", object), ("index", np.int64)]


class ContainerSource(EncodedSource):
    """The `entries` of the files at `paths`, as a structured array that has `ENTRY_FIELDS`.

    `read_column(name)` returns a value, or None, for each entry. Columns are read on demand, since
    they can be far larger than the index.
    """

    def __init__(self, entries: Array, paths: Sequence[Path], read_column: ColumnReader) -> None:
        entries["index"] = np.arange(len(entries))
        super().__init__(entries)
        self._container_paths = self._dependency_paths = tuple(map(str, paths))
        self._read_column = read_column

    @abstractmethod
    def _read_content(self, index: int) -> bytes | str:
        """Return the content of the image file at `index`, or the path that it refers to."""

    def name(self, index: int) -> str:
        return str(self._keys["name"][index])

    def column(self, name: str) -> Array:
        values = self._read_column(name)
        return np.array([_format_cell(values[index]) for index in self._keys["index"]], object)

    def assign_label_column(self, name: str) -> None:
        """Set the labels of a source, before any selection, from the column `name`."""
        self.assign_labels(self._read_column(name))

    def assign_labels(self, values: list[object]) -> None:
        """Set the labels from one value per image, which is None for an unlabeled image."""
        for index, value in enumerate(values):
            if not isinstance(value, str | int | float | None):
                cause = value if isinstance(value, ValueError) else "it is not one number or text"
                self.label_error = (
                    f"cannot use the label of {self.name(index)}: {cause}; select the labels "
                    "with --label-column or --label-pattern"
                )
                return
        if None in values:
            self.labels = normalize_text_labels(map(_format_cell, values))
        else:
            self.labels = validate_labels(np.array(values, object), len(self), "the data")

    def _get_file(self, index: int) -> str | EncodedImage:
        name = self.name(index)
        try:
            content = self._read_content(index)
        except Exception:  # Entering the context for every image would cost more than the read.
            with report_decoding_errors(name):
                raise
        return content if isinstance(content, str) else EncodedImage(content, name)

    def _iter_stored_fingerprint(self) -> Iterator[bytes]:
        for path in self._container_paths:
            file_stat = os.stat(path)
            yield ascii((os.path.basename(path), file_stat.st_size, file_stat.st_mtime_ns)).encode()
        yield self._keys["index"].tobytes()
        yield from (ascii(name).encode() for name in self._keys["name"])


def check_file_size(byte_count: int) -> None:
    """Raise before a contained file of `byte_count` bytes is read, if it is too large."""
    if byte_count > MAX_FILE_BYTES:
        raise ValueError(
            f"its {format_bytes(byte_count)} exceed the limit of {format_bytes(MAX_FILE_BYTES)} "
            "for a file in an archive; cut it into tiles"
        )
    check_memory_limit("it", byte_count, "cut it into tiles")


def _format_cell(value: object) -> str:
    if isinstance(value, ValueError):
        raise value
    if isinstance(value, list):
        return ",".join(map(_format_cell, value))
    return "" if value is None else str(value)
