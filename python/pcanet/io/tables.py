"""Image sources from tables of paths and labels: CSV lists and data frames."""

import csv
import io
import os
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path, PureWindowsPath
from typing import Protocol, runtime_checkable
from unicodedata import normalize

import numpy as np

from .._images.items import is_encoded_image, read_encoded_image
from .._images.sources import ImageSource, normalize_column_name
from .._runtime.types import Array
from .decode import IMAGE_SUFFIXES
from .encoded import BytesSource
from .files import FileSource
from .labels import normalize_text_labels, validate_labels
from .writing import unescape_cell

_DELIMITERS = ",;\t|"
PATH_HEADERS = ("path", "filepath", "imagepath", "filename", "file", "imagename", "image")
LABEL_HEADERS = ("label", "class", "classname", "category", "target")
_MAX_PREAMBLE_ROWS = 50
_CELL_SEPARATOR_PATTERN = re.compile(rf'[{_DELIMITERS}"\n]')
_UNCLOSED_QUOTE_MESSAGE = "line {} opens a quote that it does not close; close it or remove it"


@runtime_checkable
class DataFrame(Protocol):
    """The interface that pandas and Polars data frames have in common."""

    @property
    def columns(self) -> Iterable[object]: ...
    def __getitem__(self, column: object, /) -> Iterable[object]: ...


def open_csv_list(path: Path, encoding: str) -> FileSource:
    """Open a CSV list of paths relative to it. Without a header, the columns are path, label."""
    try:
        text = path.read_text(encoding).removeprefix("\ufeff")
        if "\0" in text:  # UTF-16 without a byte order mark
            raise UnicodeError
        table_layout = _detect_layout(text)
        names, labels, columns = _read_entries(text, path.parent, *table_layout)
    except UnicodeError:
        raise ValueError(
            f'{path} is not {encoding} text; save it as "CSV UTF-8", or pass its encoding, as in '
            "--encoding cp1252 or --encoding utf-16"
        ) from None
    except (ValueError, LookupError, csv.Error) as error:
        raise ValueError(f"{path}: {error}") from None
    source = FileSource(path.parent, names, normalize_text_labels(labels))
    return source._with_columns(columns, delimiter=table_layout[0])._with_dependency(path)


def open_data_frame(frame: DataFrame, label_name: str | None) -> ImageSource:
    """Open a data frame of encoded images, or of paths relative to the working directory."""
    columns = list(frame.columns)
    header = _normalize_header([str(column) for column in columns])
    path_column = find_column(header, PATH_HEADERS)
    if path_column is None:
        first_cells = (next(iter(frame[column]), "") for column in columns)
        path_column = next(
            (index for index, cell in enumerate(first_cells) if _is_image_name(str(cell))), None
        )
    if path_column is None:
        raise ValueError(f"none of the columns {columns} contains paths; name the column 'path'")
    if label_name is not None and label_name not in columns:
        raise ValueError(f"labels={label_name!r} is not among the columns {columns}")
    label_column = (
        columns.index(label_name) if label_name else _find_label_column(header, path_column)
    )
    source = _open_cells(list(frame[columns[path_column]]))
    if label_column is not None:
        source.labels = validate_labels(frame[columns[label_column]], len(source), "the data frame")
    return source


def _open_cells(cells: list[object]) -> ImageSource:
    """Open a column of paths, of encoded images, or of Hugging Face's structs of both."""
    cells = [cell.get("bytes") if isinstance(cell, dict) else cell for cell in cells]
    if cells and is_encoded_image(cells[0]):
        return BytesSource(list(map(read_encoded_image, cells)))
    names = []
    for row_index, cell in enumerate(cells):
        if not isinstance(cell, str | os.PathLike):
            raise ValueError(f"row {row_index} of the data frame has no path: {cell!r:.60}")
        names.append(_resolve_path(os.fspath(cell), Path()))
    return FileSource(Path(), names)


def _find_label_column(header: list[str], path_column: int) -> int | None:
    """Return the index of the column named as a label, or else of the only other column."""
    other_columns = [index for index, name in enumerate(header) if name and index != path_column]
    named_column = find_column(header, LABEL_HEADERS)
    return other_columns[0] if named_column is None and len(other_columns) == 1 else named_column


def _read_entries(
    text: str, directory: Path, delimiter: str, first_line: int, header: list[str]
) -> tuple[list[str], list[str], dict[str, Array]]:
    """Return the paths, the labels, and the cells of each uniquely named column."""
    path_column = find_column(header, PATH_HEADERS) or 0
    label_column = _find_label_column(header, path_column)
    names, table = [], []
    for line_number, cells in _parse_rows(text, delimiter):
        if line_number < first_line or _normalize_header(cells) == header:
            continue
        _check_quotes_closed(line_number, cells, (path_column, label_column))
        if any(cells[len(header) :]):
            raise ValueError(
                f"line {line_number} has more cells than the table has columns; "
                f"put quotes around a path or label that contains {delimiter!r}"
            )
        cells = [unescape_cell(cell.strip()) for cell in cells] + [""] * len(header)
        if not cells[path_column]:
            raise ValueError(f"line {line_number} has no path")
        names.append(_resolve_path(cells[path_column], directory))
        table.append(cells[: len(header)])
    if not names:
        raise ValueError("the list contains no images")
    columns_array = np.array(table, object).T
    labels = [] if label_column is None else columns_array[label_column].tolist()
    unique_columns = (
        index for index, name in enumerate(header) if name and header.count(name) == 1
    )
    return names, labels, {header[index]: columns_array[index] for index in unique_columns}


def _parse_rows(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the first line number and the cells of each row, except blanks and Markdown fences."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    line_number = 1
    try:
        for row in reader:
            if any(cell.strip() for cell in row) and not row[0].startswith("```"):
                yield line_number, [cell.strip(" \t") for cell in row]
            line_number = reader.line_num + 1
    except csv.Error:  # A cell exceeds csv.field_size_limit().
        raise ValueError(_UNCLOSED_QUOTE_MESSAGE.format(line_number)) from None


def _check_quotes_closed(
    line_number: int, cells: list[str], single_line_columns: tuple[int | None, ...]
) -> None:
    """Raise if a path or a label spans lines, or if a multiline cell contains another row."""
    for column, cell in enumerate(cells):
        _, newline, remainder = cell.partition("\n")
        if newline and (
            column in single_line_columns
            or any(map(_is_image_name, _CELL_SEPARATOR_PATTERN.split(remainder)))
        ):
            raise ValueError(_UNCLOSED_QUOTE_MESSAGE.format(line_number))


def _normalize_header(cells: list[str]) -> list[str]:
    return [normalize_column_name(cell) for cell in cells]


def find_column(header: list[str], names: tuple[str, ...]) -> int | None:
    """Return the index in `header` of the first of `names` present, in singular or plural."""
    for name in names:
        for spelling in (name, name + "s"):
            if header.count(spelling) > 1:
                raise ValueError(f"two columns are named {spelling!r}; rename one")
            if spelling in header:
                return header.index(spelling)
    return None


def _detect_layout(text: str) -> tuple[str, int, list[str]]:
    """Return the delimiter, the first data line's number and the normalized header.

    The delimiter that finds a path column earliest wins, and then the one with more columns.
    """
    candidates = []
    for delimiter in _DELIMITERS:
        header_line, header = 0, None
        for line_number, cells in islice(_parse_rows(text, delimiter), _MAX_PREAMBLE_ROWS):
            if header and any(map(_is_image_name, cells)):
                break
            if find_column(_normalize_header(cells), PATH_HEADERS) is not None:
                header_line, header = line_number, _normalize_header(cells)
            elif _is_image_name(cells[0]):
                column_count = max(index for index, cell in enumerate(cells) if cell) + 1
                header_line, header = (
                    line_number - 1,
                    ["path", "label"][: max(column_count, min(2, len(cells)))],
                )
                break
        if header:
            candidates.append((header_line, -len(header), delimiter, header))
    if not candidates:
        raise ValueError("no column of paths was found; start with the header path,label")
    header_line, _, delimiter, header = min(candidates, key=lambda table: table[:2])
    return delimiter, header_line + 1, header


def _is_image_name(cell: str) -> bool:
    return os.path.splitext(cell.strip())[1].lower() in IMAGE_SUFFIXES


def _resolve_path(cell: str, directory: Path) -> str:
    """Return the variant of the path `cell` that exists in `directory`, or else `cell` itself.

    Backslashes become slashes. A Windows absolute path resolves to its longest existing suffix,
    and Unicode may be in NFC or, as on macOS, NFD.
    """
    names = [name := cell.replace("\\", "/")]
    if re.match(r"[A-Za-z]:/|//", name):
        parts = PureWindowsPath(name).parts
        names += ["/".join(parts[start:]) for start in range(1, len(parts))]
    elif name.isascii():
        return name
    variants = (
        variant
        for candidate in names
        for variant in (candidate, normalize("NFC", candidate), normalize("NFD", candidate))
    )
    return next((variant for variant in variants if (directory / variant).exists()), name)
