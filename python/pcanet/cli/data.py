"""Opens the DATA argument of a command, and reads its labels."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import click
import numpy as np

from .._runtime.text import escape_unprintable
from .._runtime.types import Array
from ..io import ImageSource, open_images
from ..io.containers.opening import is_container
from ..io.decode import IMAGE_SUFFIXES
from ..io.files import find_valid_images, validate_images
from ..io.label_identity import resolve_label_variants
from ..io.labels import normalize_text_labels
from .options import get_single_column

LABEL_HINT = (
    "use one subdirectory per class, a CSV list with a label column, --label-column, "
    "--label-pattern or --labels"
)


@dataclass(frozen=True)
class DataOptions:
    """The options that say how to read DATA."""

    labels: Path | None
    label_pattern: str | None
    label_column: tuple[str, ...]
    label_variants: str | None
    include: tuple[str, ...]
    exclude: tuple[str, ...]
    encoding: str
    split: str | None
    image_column: str | None
    white_level: float | None
    keep_size: bool
    skip_bad: bool

    def open_source(self, data: Path | Sequence[Path], default_split: str = "train") -> ImageSource:
        """Open a directory or a file, or a sequence of image files or of shards."""
        source = open_images(
            data,
            self.labels,
            include=self.include,
            exclude=self.exclude,
            label_pattern=self.label_pattern,
            encoding=self.encoding,
            split=self.split or default_split,
            image_column=self.image_column,
            white_level=self.white_level,
            keep_size=self.keep_size,
        )
        if name := get_single_column(self.label_column):
            source.labels = normalize_text_labels(source.column(name))
        return source

    def open_with_columns(self, data: Path, default_split: str = "train") -> ImageSource:
        """Open `data` for a command that itself reads several label columns."""
        names = self.label_column if len(self.label_column) == 1 else ()
        return replace(self, label_column=names).open_source(data, default_split)

    def select_readable(self, source: ImageSource) -> ImageSource:
        """With `--skip-bad`, return only the images that can be read."""
        return skip_bad_images(source, validate_images) if self.skip_bad else source


def join_data_paths(paths: Sequence[Path]) -> Path | Sequence[Path]:
    """Return the input of `open_source` for one DATA argument, or several shards or images."""
    if len(paths) == 1:
        return paths[0]
    if not (all(map(is_container, paths)) or all(map(is_image_file, paths))):
        raise click.UsageError("pass one DATA, or several archives, Parquet files or image files")
    return paths


def is_image_file(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES and not path.is_dir()


def report_skipped_images(errors: Iterable[str]) -> None:
    for error in errors:
        click.echo(f"Skipped: {escape_unprintable(error)}", err=True)


def skip_bad_images(source: ImageSource, process: Callable[[ImageSource], object]) -> ImageSource:
    """Return the images that `process` accepts, and list the others on the standard error."""
    indices, errors = find_valid_images(source, process)
    report_skipped_images(errors.values())
    return source.select(indices)


def get_labels(source: ImageSource) -> Array:
    """Return the labels of `source`, or raise if any image has none."""
    labels = source.labels
    if labels is None:
        raise ValueError(f"the images have no labels; {LABEL_HINT}")
    if labels.dtype.kind == "U" and (is_unlabeled := labels == "").any():
        raise ValueError(f"{source.name(int(is_unlabeled.argmax()))} has no label; {LABEL_HINT}")
    return labels


def read_text_column(source: ImageSource, name: str) -> Array:
    """Return the column `name`, or raise if it has a blank cell."""
    cells = source.column(name)
    if (is_blank := cells == "").any():
        raise ValueError(f"{source.name(int(is_blank.argmax()))} has no value in the column {name}")
    return np.asarray(normalize_text_labels(cells))


def read_groups(source: ImageSource, name: str) -> Array:
    """Merging two groups by mistake is harmless, while splitting one inflates an estimate."""
    return resolve_label_variants(read_text_column(source, name), "merge")
