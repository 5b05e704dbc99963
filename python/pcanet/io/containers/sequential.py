"""Random access to image files that can be read only in order, as in a .tar.gz file."""

import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from ..._runtime.fork import defer_fork
from ..._runtime.types import Array
from .source import ENTRY_FIELDS, ColumnReader, ContainerSource

# The bytes of a file, the path of a file elsewhere, or the reason why the file is unreadable.
type Content = bytes | str | Exception

SEQUENTIAL_ENTRY = np.dtype([*ENTRY_FIELDS, ("segment", object), ("position", np.int64)])
_MAX_CACHED_BYTES = 1 << 26
_MIN_CACHED_FILES = 2 * (os.process_cpu_count() or 1)  # Prefetching threads lag by up to this.
_MAX_CURSORS = 4
_MAX_READ_AMPLIFICATION = 4


@dataclass(frozen=True, eq=False)
class Segment:
    """A sequence of files that is read from its start: a tar file, or a Parquet row group."""

    iter_contents: Callable[[], Iterator[Content]]
    file_count: int
    byte_count: int


class SequentialReader:
    """Reads segments through cursors, and caches the latest files for threads that lag behind.

    Reading a file that precedes the cursor and is no longer cached restarts its segment.
    """

    def __init__(self) -> None:
        self._lock, self._process_id = threading.Lock(), os.getpid()
        self._cursors: OrderedDict[Segment, tuple[int, Iterator[Content]]] = OrderedDict()
        self._cache: OrderedDict[tuple[Segment, int], Content] = OrderedDict()
        self._cached_bytes = 0

    def read(self, segment: Segment, position: int) -> Content:
        with suppress(KeyError):
            return self._cache[segment, position]
        with defer_fork(), self._lock:
            if (segment, position) not in self._cache:
                self._advance_to(segment, position)
            return self._cache[segment, position]

    def _advance_to(self, segment: Segment, position: int) -> None:
        if self._process_id != os.getpid():  # A forked child shares the parent's file offsets.
            self._cursors, self._process_id = OrderedDict(), os.getpid()
        start, contents = self._cursors.pop(segment, (0, None))
        if contents is None or start > position:
            start, contents = 0, segment.iter_contents()
        for current_position in range(start, position + 1):
            content = next(contents, None)
            if content is None:
                raise ValueError("its container has changed since it was opened")
            self._add_to_cache((segment, current_position), content)
        if position + 1 < segment.file_count:
            self._cursors[segment] = position + 1, contents
        if len(self._cursors) > _MAX_CURSORS:
            self._cursors.popitem(last=False)

    def _add_to_cache(self, key: tuple[Segment, int], content: Content) -> None:
        self._cached_bytes += content.__sizeof__()
        if key in self._cache:
            self._cached_bytes -= self._cache.pop(key).__sizeof__()
        self._cache[key] = content
        while self._cached_bytes > _MAX_CACHED_BYTES and len(self._cache) > _MIN_CACHED_FILES:
            self._cached_bytes -= self._cache.popitem(last=False)[1].__sizeof__()

    def __reduce__(self) -> tuple[object, ...]:
        return SequentialReader, ()


class SequentialSource(ContainerSource):
    """Entries of the dtype `SEQUENTIAL_ENTRY`. A negative position is a dangling link."""

    def __init__(self, entries: Array, paths: Sequence[Path], read_column: ColumnReader) -> None:
        super().__init__(entries, paths, read_column)
        self._reader = SequentialReader()
        self._preloaded_contents: dict[int, Content] = {}
        segments = set(entries["segment"])
        file_count = sum(segment.file_count for segment in segments)
        self._detached_bytes_per_image = sum(item.byte_count for item in segments) // file_count

    def _read_content(self, index: int) -> bytes | str:
        _, entry_index, segment, position = self._keys[index].item()
        content = self._preloaded_contents.get(entry_index)
        if content is None:
            content = self._read_entry(segment, position)
        if isinstance(content, Exception):
            raise ValueError(str(content))
        return content

    def _read_entry(self, segment: Segment, position: int) -> Content:
        if position < 0:
            return ValueError("it is a link to no image in the archive")
        try:
            return self._reader.read(segment, position)
        except Exception as error:  # Decompressors raise many exception types on damaged data.
            return ValueError(str(error))

    def _select_detached(self, indices: slice) -> Self:
        """Load the subset's files now if they are a small part of the segments that hold them."""
        subset = self.select(indices)._copy_with(_reader=SequentialReader())
        entries = self._keys[indices]
        segment_file_count = sum(segment.file_count for segment in set(entries["segment"]))
        if segment_file_count <= _MAX_READ_AMPLIFICATION * len(entries):
            return subset
        contents = {
            entry_index: self._read_entry(segment, position)
            for _, entry_index, segment, position in entries.tolist()
        }
        return subset._copy_with(_preloaded_contents=contents)
