"""Parquet files with a column of encoded images, as Hugging Face's `datasets` writes them."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from ..._images.sources import normalize_column_name
from ..._runtime.extras import require_extra
from ..._runtime.memory import check_memory_limit
from ..._runtime.types import Array
from ..tables import LABEL_HEADERS, PATH_HEADERS, find_column
from .sequential import SEQUENTIAL_ENTRY, Content, Segment, SequentialSource

with require_extra("parquet"):
    import pyarrow as pa
    import pyarrow.parquet as pq

_IMAGE_HEADERS = ("image", "img")
_BATCH_BYTES, _MAX_BATCH_ROWS = 1 << 22, 256
_READ_BUFFER_BYTES = 1 << 20


def open_parquet_files(
    paths: Sequence[Path], display_names: list[str], image_column: str | None
) -> SequentialSource:
    """Open the rows of `paths`. None for `image_column` selects the column of images by type."""
    with report_parquet_errors(paths[0]):
        schema = pq.read_schema(paths[0])
        image_column = _select_image_column(schema, image_column)
        label_column = _find_named_column(schema.names, LABEL_HEADERS, image_column)
    parts = []
    for path, display_name in zip(paths, display_names, strict=True):
        with report_parquet_errors(path):
            parts.append(_index_file(path, display_name, image_column))
    entries, stored_paths = map(np.concatenate, zip(*parts, strict=True))
    if len(entries) == 0:
        raise ValueError(f"{paths[0]} contains no rows")
    if all(stored_paths) and len(set(stored_paths)) == len(entries):
        entries["name"] = stored_paths
    source = SequentialSource(entries, paths, partial(_read_column, paths))
    if label_column:
        source.assign_label_column(label_column)
    return source


@contextmanager
def report_parquet_errors(path: Path) -> Iterator[None]:
    """Re-raise the errors of an invalid file as a `ValueError` that names `path`."""
    try:
        yield
    except (pa.ArrowException, ValueError, OSError) as error:
        raise ValueError(f"cannot read {path}: {error}") from error


def _select_image_column(schema: pa.Schema, requested_name: str | None) -> str:
    names = [str(field.name) for field in schema if _holds_images(field.type)]
    if requested_name in names or (requested_name is None and len(names) == 1):
        return requested_name or names[0]
    if requested_name is None and (name := _find_named_column(names, _IMAGE_HEADERS)):
        return name
    if not names:
        raise ValueError(
            f"none of its columns {schema.names} holds encoded images, as binary values or as "
            "structs with a 'bytes' field"
        )
    raise ValueError(
        f"its image columns are {names}; select one with --image-column (image_column= in "
        "open_images)"
    )


def _holds_images(data_type: pa.DataType) -> bool:
    if pa.types.is_struct(data_type):
        return "bytes" in data_type.names
    return data_type in (pa.binary(), pa.large_binary(), pa.binary_view())


def _find_named_column(
    names: list[str], headers: tuple[str, ...], excluded_name: str | None = None
) -> str | None:
    names = [name for name in names if name != excluded_name]
    index = find_column(list(map(normalize_column_name, names)), headers)
    return None if index is None else names[index]


def _index_file(path: Path, display_name: str, image_column: str) -> tuple[Array, Array]:
    """Return the entries, named by their row numbers, and the path that each row stores."""
    with pq.ParquetFile(path) as file:
        schema, metadata = file.schema_arrow, file.metadata
        image_type = schema.field(_select_image_column(schema, image_column)).type
        is_struct = pa.types.is_struct(image_type)
        stored_paths: list[Any] = [None] * metadata.num_rows
        if is_struct and "path" in image_type.names:
            stored_paths = file.read([f"{image_column}.path"]).flatten().column(0).to_pylist()
        path_column = _find_named_column(schema.names, PATH_HEADERS, image_column)
        if path_column and not any(stored_paths):
            stored_paths = file.read([path_column]).column(0).to_pylist()
    stored_paths = [name if isinstance(name, str) else "" for name in stored_paths]
    entries: list[tuple[object, ...]] = []
    for group_index in range(metadata.num_row_groups):
        group = metadata.row_group(group_index)
        iter_contents = partial(_iter_contents, path, group_index, image_column)
        segment = Segment(iter_contents, group.num_rows, group.total_byte_size)
        for position, row in enumerate(range(len(entries), len(entries) + group.num_rows)):
            name = f"{display_name}[{row}]/{stored_paths[row]}".removesuffix("/")
            entries.append((name, 0, segment, position))
    return np.array(entries, SEQUENTIAL_ENTRY), np.array(stored_paths, object)


@lru_cache(maxsize=8)
def _read_footer(path: Path, modification_time: int) -> pq.FileMetaData:
    """Parse the metadata once, since it grows with the number of row groups."""
    return pq.read_metadata(path)


def _iter_contents(path: Path, group_index: int, image_column: str) -> Iterator[Content]:
    """Yield the images of one row group, which is streamed in batches and may exceed memory."""
    metadata = _read_footer(path, path.stat().st_mtime_ns)
    group = metadata.row_group(group_index)
    bytes_per_row = max(1, group.total_byte_size // group.num_rows)
    check_memory_limit("a row", bytes_per_row, "cut the images into tiles")
    batch_size = min(max(1, _BATCH_BYTES // bytes_per_row), _MAX_BATCH_ROWS)
    options = {"buffer_size": _READ_BUFFER_BYTES, "pre_buffer": False}
    with pq.ParquetFile(path, metadata=metadata, **options) as file:
        for batch in file.iter_batches(batch_size, [group_index], [image_column], False):
            for cell in batch.column(0).to_pylist():
                yield _get_content(cell, path)


def _get_content(cell: bytes | dict[str, Any] | None, parquet_path: Path) -> Content:
    if isinstance(cell, dict):
        if cell["bytes"] is None and cell.get("path"):
            return os.path.join(parquet_path.parent, str(cell["path"]))
        cell = cell["bytes"]
    return cell if isinstance(cell, bytes) else ValueError("its row has no image")


def _read_column(paths: Sequence[Path], name: str) -> list[object]:
    """Read a column of all files. The indices of a ClassLabel become the class names."""
    values: list[object] = []
    for path in paths:
        with report_parquet_errors(path), pq.ParquetFile(path) as file:
            schema = file.schema_arrow
            column = _find_named_column(schema.names, (normalize_column_name(name),))
            if column is None:
                raise ValueError(f"it has no column named {name!r}; its columns are {schema.names}")
            cells = file.read([column]).column(0).to_pylist()
            class_names = _get_class_names(schema, column)
            values += [_name_classes(cell, class_names) for cell in cells] if class_names else cells
    return values


def _get_class_names(schema: pa.Schema, column: str) -> list[str]:
    with suppress(KeyError, TypeError, ValueError, AttributeError):  # not written by `datasets`
        feature = json.loads(schema.metadata[b"huggingface"])["info"]["features"][column]
        return list(feature.get("feature", feature)["names"])
    return []


def _name_classes(cell: object, class_names: list[str]) -> object:
    if isinstance(cell, list):
        return [_name_classes(item, class_names) for item in cell]
    if not isinstance(cell, int):
        return cell
    if cell >= len(class_names):
        raise ValueError(f"it has the label {cell}, but declares {len(class_names)} classes")
    return None if cell < 0 else class_names[cell]  # -1 is an unlabeled image.
