"""Zip and tar archives as image sources. No member is written to disk."""

import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
lazy from compression import zstd

import numpy as np

from ..._runtime.types import Array
from ..decode import IMAGE_SUFFIXES
from ..directories import SYSTEM_DIRECTORIES, check_no_masks, find_splits
from ..labels import normalize_text_labels
from ..path_filter import PathFilter
from .sequential import SEQUENTIAL_ENTRY, Content, Segment, SequentialSource
from .source import ENTRY_FIELDS, ContainerSource, check_file_size
from .tar_files import TarMember, is_compressed_tar, iter_tar_members, open_tar
from .webdataset import SIDECAR_SUFFIXES, SidecarValues
from .zip_files import check_zip_member, list_zip_members, read_zip_member

_ARCHIVE_ENTRY = np.dtype(
    [
        *ENTRY_FIELDS,
        ("path", object),
        ("offset", np.int64),
        ("size", np.int64),
        ("stored_size", np.int64),
        ("method", np.int16),
        ("checksum", np.uint32),
    ]
)
_TAR_METHOD = -1  # in place of a zip member's compression method
_HIDDEN_PATTERN = re.compile(
    rf"/(?:\.(?!\.?/)|(?:{'|'.join(map(re.escape, SYSTEM_DIRECTORIES))})/)"
)


class ArchiveSource(ContainerSource):
    """The members of zip files and of uncompressed tar files, which allow random access."""

    def _read_content(self, index: int) -> bytes:
        _, _, path, offset, size, stored_size, method, checksum = self._keys[index].item()
        if offset < 0:
            raise ValueError("it is a link to no image in the archive")
        check_file_size(max(size, stored_size))
        with open(path, "rb", buffering=0) as file:
            if method != _TAR_METHOD:
                return read_zip_member(file, offset, size, stored_size, method, checksum)
            file.seek(offset)
            return file.read(size)


def open_archives(
    paths: Sequence[Path], name_prefixes: list[str], path_filter: PathFilter
) -> ContainerSource:
    """Open zip files or tar files, with labels from WebDataset sidecars or else directories."""
    is_sequential = any(map(is_compressed_tar, paths))
    parts, values, member_names = [], [], []
    for path, name_prefix in zip(paths, name_prefixes, strict=True):
        entries, archive_values = _index_archive(path, None, is_sequential)
        member_names += entries["name"].tolist()
        entries["name"] = name_prefix + entries["name"]
        parts.append(entries)
        values += archive_values
    if not member_names:
        raise ValueError(f"{paths[0]} contains no images (JPEG, PNG, TIFF, BMP, GIF, WebP, etc.)")
    source_type = SequentialSource if is_sequential else ArchiveSource
    source = source_type(np.concatenate(parts), paths, partial(_read_json_field, paths))

    names = source.names()
    selected_names = [
        member_name
        for member_name, name in zip(member_names, names, strict=True)
        if path_filter.accepts(name)
    ]
    if not path_filter.include:
        check_no_masks(Path(), list(filter(path_filter.accepts, names)), source)
    prefix = _find_common_directory(selected_names)
    if any(value is not None for value in values):
        source.assign_labels(values)
    else:
        directories = (name.removeprefix(prefix).rpartition("/")[0] for name in member_names)
        source.labels = normalize_text_labels(name.partition("/")[0] for name in directories)
    if splits := find_splits([name.removeprefix(prefix) for name in selected_names]):
        source.label_error = (
            f"the archive's directories are splits, not classes ({', '.join(splits)}); select one, "
            f"as in --include '{prefix}{splits[0]}/*' (include= in open_images)"
        )
    return source


def _find_common_directory(names: list[str]) -> str:
    """Return the directories that all `names` start with, except one that directly has them all."""
    directories = sorted({tuple(name.split("/")[:-1]) for name in names}) or [()]
    first, last = directories[0], directories[-1]
    depth = 0
    while depth < len(first) and first[depth] == last[depth]:
        depth += 1
    return "".join(f"{name}/" for name in first[: depth - (depth == len(last))])


def _read_json_field(paths: Sequence[Path], field: str) -> list[object]:
    values = [value for path in paths for value in _index_archive(path, field, False)[1]]
    if all(value is None for value in values):
        raise ValueError(f"the data has no column named {field!r}: no .json member has that key")
    return values


def _index_archive(
    path: Path, field: str | None, is_sequential: bool
) -> tuple[Array, list[object]]:
    """Return the entries of the images in `path`, and the value of `field` for each."""
    sidecars = SidecarValues(field)
    try:
        if path.suffix.lower() == ".zip":
            entries = _index_zip(path, sidecars)
        else:
            entries = _index_tar(path, sidecars, is_sequential)
    except (
        ValueError,
        OSError,
        EOFError,
        NotImplementedError,
        zipfile.BadZipFile,
        zlib.error,
        lzma.LZMAError,
        zstd.ZstdError,
    ) as error:
        raise ValueError(f"cannot read {path}: {error}") from error
    return entries, list(map(sidecars.get_value, entries["name"]))


def _index_zip(path: Path, sidecars: SidecarValues) -> Array:
    entries, path_text = [], str(path)
    with open(path, "rb") as file:
        for member in list_zip_members(path):
            name, size = member.filename, member.file_size
            location = member.header_offset, size, member.compress_size, member.compress_type
            if _has_suffix(name, IMAGE_SUFFIXES):
                check_zip_member(member)
                entries.append((name, 0, path_text, *location, member.CRC))
            elif _has_suffix(name, SIDECAR_SUFFIXES):
                check_zip_member(member)
                read = partial(read_zip_member, file, *location, member.CRC)
                sidecars.add(name, max(size, member.compress_size), read)
    return np.array(entries, _ARCHIVE_ENTRY)


def _index_tar(path: Path, sidecars: SidecarValues, is_sequential: bool) -> Array:
    members = []
    with open_tar(path) as file:
        for member in iter_tar_members(file):
            if _has_suffix(member.name, IMAGE_SUFFIXES):
                members.append(member)
            elif _has_suffix(member.name, SIDECAR_SUFFIXES):
                sidecars.add(member.name, member.size, partial(file.read, member.size))
    files = [member for member in members if member.link_target is None]
    if len(files) < len(members):
        members = _resolve_links(members, files)
    entries: list[tuple[object, ...]]
    if is_sequential:
        byte_count = sum(member.size for member in files)
        segment = Segment(partial(_iter_tar_contents, path), len(files), byte_count)
        positions = {member.offset: position for position, member in enumerate(files)}
        entries = [(name, 0, segment, positions.get(offset, -1)) for name, offset, *_ in members]
        return np.array(entries, SEQUENTIAL_ENTRY)
    path_text = str(path)
    entries = [
        (name, 0, path_text, offset, size, size, _TAR_METHOD, 0)
        for name, offset, size, _ in members
    ]
    return np.array(entries, _ARCHIVE_ENTRY)


def _resolve_links(members: list[TarMember], files: list[TarMember]) -> list[TarMember]:
    """Give each link the location of its target, if that is among `files`."""
    files_by_name: dict[str | None, TarMember] = {member.name: member for member in files}
    return [
        files_by_name.get(member.link_target, member)._replace(name=member.name)
        for member in members
    ]


def _iter_tar_contents(path: Path) -> Iterator[Content]:
    with open_tar(path) as file:
        for member in iter_tar_members(file):
            if member.link_target is None and _has_suffix(member.name, IMAGE_SUFFIXES):
                try:
                    check_file_size(member.size)
                except (ValueError, MemoryError) as error:
                    yield error
                else:
                    yield file.read(member.size)


def _has_suffix(name: str, suffixes: tuple[str, ...]) -> bool:
    """Return whether `name` has one of `suffixes`, and is not hidden or in a hidden directory."""
    return name.lower().endswith(suffixes) and not _HIDDEN_PATTERN.search(f"/{name}")
