"""Opens one or several container files as one source."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from ..path_filter import PathFilter
from .archives import open_archives
from .source import ContainerSource
from .tar_files import TAR_SUFFIXES
lazy from .parquet import open_parquet_files

CONTAINER_SUFFIXES = (".zip", ".parquet", *TAR_SUFFIXES)

_SPLIT_PATTERN = re.compile(
    r"(?<![a-z])(?:(?P<train>train(?:ing)?)|(?P<test>test(?:ing)?)|(?P<val>val(?:id|idation)?|dev))"
    r"(?![a-z])"
)


def is_container(path: Path) -> bool:
    return path.name.lower().endswith(CONTAINER_SUFFIXES) and not path.is_dir()


def open_containers(
    paths: Sequence[Path],
    path_filter: PathFilter,
    image_column: str | None,
    root: Path | None = None,
) -> ContainerSource:
    """Open the zip files, the tar files or the Parquet files at `paths`, in that order.

    Images are named after their file's path relative to `root`, or to the files' common directory.
    """
    paths = [Path(os.path.abspath(path)) for path in paths]
    display_names = _list_relative_paths(paths, root)
    paths_by_format = {_get_format(path): path for path in paths}
    if len(paths_by_format) > 1:
        first_path, second_path, *_ = paths_by_format.values()
        raise ValueError(f"{first_path} and {second_path} differ in format; pass one format")
    if ".parquet" in paths_by_format:
        return open_parquet_files(paths, display_names, image_column)
    has_prefix = root is not None or len(paths) > 1
    return open_archives(
        paths, [f"{name}/" if has_prefix else "" for name in display_names], path_filter
    )


def select_split(paths: list[Path], split: str) -> list[Path]:
    """If the shards' names show several splits, as train-0.tar and test-0.tar do, select one."""
    names = _list_relative_paths(paths, None)
    matches = (_SPLIT_PATTERN.search(name.lower()) for name in names)
    splits = [match and match.lastgroup for match in matches]
    split_names = sorted(set(filter(None, splits)))
    if len(split_names) < 2:
        return paths
    if split not in split_names:
        raise ValueError(f"split={split!r} is not in {split_names}; choose one with --split")
    return [path for path, name in zip(paths, splits, strict=True) if name == split]


def _list_relative_paths(paths: Sequence[Path], root: Path | None) -> list[str]:
    start = root or os.path.commonpath([path.parent for path in paths])
    return [os.path.relpath(path, start) for path in paths]


def _get_format(path: Path) -> str:
    return ".tar" if path.name.lower().endswith(TAR_SUFFIXES) else path.suffix.lower()
