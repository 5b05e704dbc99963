"""Plain, OME and ImageJ TIFF files as scenes, read through tifffile at any file size."""

import math
import threading
from collections import OrderedDict
from collections.abc import Iterator
from io import BufferedReader
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
from tifffile import TiffFile

from .._images.scenes import Band, Scene, Window
from .._runtime.types import Array
from ..io.decode import report_decoding_errors
from ..io.tiff import SampleFormat, decode_planes, get_decoder_tags, supports_windows
from ..io.tiff_layout import TiffArray, find_all_arrays
from .array_scenes import DecodedScene, MemoryMappedScene
from .views import ConvertedScene

MAX_DECODED_BYTES = 1 << 26  # a larger file is read by windows
_SEGMENT_CACHE_BYTES = 1 << 27
_FORMAT_SAMPLE_SIZE = 256


def open_tiff_scenes(
    tiff: TiffFile, file: BufferedReader, path: Path, unnamed_axis_is_stack: bool
) -> list[Scene]:
    """Open each plane of the file."""
    arrays = find_all_arrays(tiff, unnamed_axis_is_stack)
    byte_count = sum(
        math.prod(array.shape) * np.dtype(array.page.dtype).itemsize for array in arrays
    )
    cache, scenes = _SegmentCache(), list[Scene]()
    for array in arrays:
        is_addressable = array.data_offset is not None or array.page_indices is not None
        if byte_count > MAX_DECODED_BYTES and is_addressable and supports_windows(array.page):
            scenes += _open_windowed(array, path, cache)
        else:
            scenes += (DecodedScene(plane, path) for plane in decode_planes(array, file))
    channel_names = _read_channel_names(tiff)
    for scene in scenes:
        if len(channel_names) == scene.shape[2]:
            scene.bands = [Band(name) for name in channel_names]
        # Three channels of a microscope, or of a data cube, are not RGB.
        is_color = arrays[0].sample_count == arrays[0].page.samplesperpixel
        scene.is_picture = is_color and not any(channel_names)
    return scenes


def _read_channel_names(tiff: TiffFile) -> list[str | None]:
    if not tiff.is_ome or not tiff.ome_metadata:
        return []
    image = ElementTree.fromstring(tiff.ome_metadata).find("{*}Image")
    channels = () if image is None else image.iterfind("{*}Pixels/{*}Channel")
    return [channel.get("Name") for channel in channels]


def _open_windowed(array: TiffArray, path: Path, cache: _SegmentCache) -> Iterator[Scene]:
    center = Window(*(slice(length // 2, length // 2 + 1) for length in array.size))
    sample_window = center.expand(_FORMAT_SAMPLE_SIZE // 2, array.size)
    sample_format, page_indices = None, array.page_indices
    for plane_index in range(array.plane_count):
        stored: Scene
        if array.data_offset is not None:
            dtype = np.dtype(array.page.dtype).newbyteorder(array.page.parent.byteorder)
            values = np.memmap(path, dtype, "r", array.data_offset, array.shape)
            stored = MemoryMappedScene(path, values, array.select_plane(values, plane_index))
        elif page_indices is not None:
            pages = [array.pages[index] for index in page_indices[plane_index]]
            stored = _SegmentedScene(path, pages, cache)
        if sample_format is None:
            samples = stored.read(sample_window)
            sample_format = SampleFormat.from_page(array.page, samples)
            band_count = sample_format.interpret(samples).shape[2]
        scene = ConvertedScene(stored, sample_format.interpret, [Band()] * band_count)
        scene.white_level = sample_format.white_level
        yield scene


class _SegmentCache:
    """The most recently decoded strips or tiles of one file. Adjacent windows share them."""

    def __init__(self) -> None:
        self._segments: OrderedDict[int, Array] = OrderedDict()  # by file offset
        self._byte_count, self._lock = 0, threading.Lock()

    def get(self, offset: int) -> Array | None:
        with self._lock:
            if offset in self._segments:
                self._segments.move_to_end(offset)
            return self._segments.get(offset)

    def put(self, offset: int, segment: Array, min_count: int) -> None:
        """Add a segment, and evict others down to the byte limit or to `min_count` segments."""
        with self._lock:
            if self._segments.setdefault(offset, segment) is segment:
                self._byte_count += segment.nbytes
            while self._byte_count > _SEGMENT_CACHE_BYTES and len(self._segments) > min_count:
                self._byte_count -= self._segments.popitem(last=False)[1].nbytes

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _SegmentCache, ()


class _SegmentedScene(Scene):
    """The stored samples of compressed pages. A read decodes only the segments that it overlaps."""

    def __init__(self, path: Path, pages: list[Any], cache: _SegmentCache) -> None:
        keyframe = pages[0].keyframe
        separate_count, _, height, width, self._contiguous_count = keyframe.shaped
        self._segment_size = min(keyframe.rowsperstrip or height, height), width
        if keyframe.is_tiled:
            self._segment_size = keyframe.tilelength, keyframe.tilewidth
        row_count = math.ceil(height / self._segment_size[0])
        # (sample groups, segment rows, segment columns, 2): the offset and the length in the file
        self._extents = np.array(
            [np.column_stack([page.dataoffsets, page.databytecounts]) for page in pages], np.int64
        ).reshape(len(pages) * separate_count, row_count, -1, 2)
        self._path, self._cache, self._dtype = path.absolute(), cache, keyframe.dtype
        self._keyframe_index = keyframe.treeindex
        self.name, self._files = str(path), [str(self._path)]
        self.shape = height, width, len(self._extents) * self._contiguous_count

    def read(self, window: Window) -> Array:
        window = Window(*window)
        samples = np.zeros((*window.size, len(self._extents), self._contiguous_count), self._dtype)
        (top, left), (segment_height, segment_width) = window.corner, self._segment_size
        with report_decoding_errors(self.name), TiffFile(self._path) as tiff:
            page = tiff.pages[self._keyframe_index[0]].aspage()
            for index in self._keyframe_index[1:]:
                page = page.pages[index].aspage()
            page.photometric, page.extrasamples = get_decoder_tags(page)
            columns = range(left - left % segment_width, window.columns.stop, segment_width)
            for row in range(top - top % segment_height, window.rows.stop, segment_height):
                for column in columns:
                    overlap = Window(
                        slice(max(row, top), min(row + segment_height, window.rows.stop)),
                        slice(max(column, left), min(column + segment_width, window.columns.stop)),
                    )
                    position = row // segment_height, column // segment_width
                    for group in range(len(self._extents)):
                        if (segment := self._decode_segment(page, group, position)) is not None:
                            target = samples[overlap.relative_to(window.corner)]
                            target[:, :, group] = segment[overlap.relative_to((row, column))]
        return samples.reshape(*window.size, -1)

    def _decode_segment(self, page: Any, group: int, position: tuple[int, int]) -> Array | None:
        """Return (h, w, contiguous samples), or None for a segment that the file omits."""
        offset, length = self._extents[group, *position].tolist()
        if length == 0:
            return None
        if (segment := self._cache.get(offset)) is None:
            page.parent.filehandle.seek(offset)
            index = position[0] * self._extents.shape[2] + position[1]
            data = page.parent.filehandle.read(length)
            segment = page.decode(data, index, jpegtables=page.jpegtables)[0][0]
            self._cache.put(offset, segment, min_count=len(self._extents))
        return segment
