"""Atomic file writes, and CSV output that is safe from formula injection."""

import csv
import itertools
import os
import re
import secrets
import shutil
import stat
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from io import TextIOWrapper
from pathlib import Path
from typing import BinaryIO

from .._runtime.text import escape_unprintable
from .._runtime.types import PathLike

TEMPORARY_FILE_GLOB = ".pcanet-*.partial"
_FORMULA_PATTERN = re.compile(r"'*(?:[\t\r]|\s*[=+@-])")
_NUMBER_PATTERN = re.compile(r"[+-]?\d+(\.\d+)?(e[+-]?\d+)?")
_STDOUT_DESCRIPTOR = 1


def is_standard_output(path: Path) -> bool:
    with suppress(OSError):
        return os.path.samestat(path.stat(), os.fstat(_STDOUT_DESCRIPTOR))
    return False


def is_stream(path: Path) -> bool:
    """Return whether `path` is a pipe, a device or the standard output, and so not replaceable."""
    return path.is_fifo() or path.is_char_device() or is_standard_output(path)


def check_outputs_are_not_inputs(outputs: Iterable[Path], inputs: Iterable[PathLike]) -> None:
    """Raise if one of `outputs` is the same file as one of `inputs`, even through a link."""
    outputs_by_id = {_get_file_id(path): path for path in outputs if path.is_file()}
    for name in inputs if outputs_by_id else ():
        with suppress(OSError):  # A missing input is reported when it is read.
            if output := outputs_by_id.get(_get_file_id(name)):
                raise ValueError(f"{output} is an input of this run; choose another output path")


def _get_file_id(path: PathLike) -> tuple[int, int]:
    file_stat = os.stat(path)
    return file_stat.st_dev, file_stat.st_ino


@contextmanager
def create_atomic_path(
    path: Path, overwrite: bool = True, directory: Path | None = None
) -> Iterator[Path]:
    """Yield an empty file beside `path`, which is renamed to it once all its data is on disk.

    Without `overwrite`, a file that has appeared at `path` meanwhile is kept, and the new one is
    left under another name, which the `FileExistsError` gives. The empty file is created in
    `directory` instead, if that is given.
    """
    target = Path(os.path.realpath(path))
    temporary_name = TEMPORARY_FILE_GLOB.replace("*", secrets.token_hex(8))
    temporary_path = (directory or target.parent) / temporary_name
    try:
        with open(temporary_path, "xb") as file:
            if target.exists():
                temporary_path.chmod(target.stat().st_mode | stat.S_IWUSR)
            yield temporary_path
            if target.exists():
                shutil.copymode(target, temporary_path)
            os.fsync(file.fileno())
        if not overwrite:
            _reserve_name(target, temporary_path)
        temporary_path.replace(target)
    except OSError as error:
        if error.errno is not None and error.filename in (None, str(temporary_path)):
            error.filename = str(path)
        raise
    finally:
        temporary_path.unlink(missing_ok=True)


def _reserve_name(target: Path, temporary_path: Path) -> None:
    """Create `target` exclusively, which unlike a hard link works on every file system."""
    try:
        target.touch(exist_ok=False)
    except FileExistsError:
        fallback = temporary_path.rename(target.with_stem(f"{target.stem}-{secrets.token_hex(4)}"))
        raise FileExistsError(
            f"{target} was created during this run and is kept; this result is in {fallback}"
        ) from None


@contextmanager
def open_atomically(path: Path, overwrite: bool = True) -> Iterator[BinaryIO]:
    """Open `path` for an atomic binary write. A stream is written to directly."""
    if is_stream(path):
        with open(os.dup(_STDOUT_DESCRIPTOR) if is_standard_output(path) else path, "wb") as stream:
            yield stream
        return
    with create_atomic_path(path, overwrite) as temporary_path, open(temporary_path, "r+b") as file:
        yield file


def write_csv(
    path: Path, header: Sequence[str], rows: Iterable[Sequence[object]], overwrite: bool = True
) -> None:
    """Write a CSV file. Text that a spreadsheet would evaluate gets a leading apostrophe."""
    with open_atomically(path, overwrite) as file:
        _write_rows(file, header, rows)


def print_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write CSV to the standard output, as `write_csv` does to a file."""
    _write_rows(sys.stdout.buffer, header, rows, line_terminator="\n")


def _write_rows(
    file: BinaryIO,
    header: Sequence[str],
    rows: Iterable[Sequence[object]],
    line_terminator: str = "\r\n",
) -> None:
    rows = itertools.chain([header], rows)
    if file.isatty():
        rows = ([escape_unprintable(str(cell)) for cell in row] for row in rows)
    text = TextIOWrapper(file, "utf-8", "surrogateescape", newline="")
    try:
        writer = csv.writer(text, lineterminator=line_terminator)
        writer.writerows(map(_escape_cell, row) for row in rows)
    finally:
        text.detach()


def _escape_cell(cell: object) -> object:
    is_formula = (
        isinstance(cell, str)
        and _FORMULA_PATTERN.match(cell)
        and not _NUMBER_PATTERN.fullmatch(cell)
    )
    return f"'{cell}" if is_formula else cell


def unescape_cell(cell: str) -> str:
    """Remove the apostrophe that `write_csv` puts before a formula."""
    return cell[1:] if cell.startswith("'") and _FORMULA_PATTERN.match(cell) else cell
