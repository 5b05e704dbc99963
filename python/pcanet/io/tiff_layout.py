"""The pages of a TIFF file that hold its images, and the meaning of their axes."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from tifffile import TiffFile, TiffPage, TiffPageSeries

from .._runtime.types import Array

_THUMBNAIL_RATIO = 4  # of the side lengths, for a first page that is not flagged as a thumbnail
_STACK_AXES = "ZT"  # depth and time
_MICROSCOPY_FLAGS = {"ome", "imagej", "stk", "lsm", "fluoview"}


@dataclass(frozen=True, eq=False)
class TiffArray:
    """An array in a TIFF file. Each axis is Y, X, the band axis, or an axis of a stack."""

    page: TiffPage  # its tags apply to all pages
    pages: Sequence[Any]
    axes: str  # without those of length 1
    shape: tuple[int, ...]
    band_axis: int | None
    decode: Callable[[], Array]
    data_offset: int | None  # if the array is stored uncompressed and contiguously

    @property
    def size(self) -> tuple[int, int]:
        return self.shape[self.axes.index("Y")], self.shape[self.axes.index("X")]

    @property
    def sample_count(self) -> int:
        return 1 if self.band_axis is None else self.shape[self.band_axis]

    @property
    def plane_count(self) -> int:
        return math.prod(self.shape) // (math.prod(self.size) * self.sample_count)

    @property
    def page_indices(self) -> Array | None:
        """The (planes, pages per plane) indices into `pages`; None if a page is not one image."""
        page_shape = tuple(length for length in self.page.shape if length > 1)
        leading_count = len(self.shape) - len(page_shape)
        inner_axes = self.axes[leading_count:].replace("Y", "").replace("X", "")
        is_band_leading = self.band_axis is not None and self.band_axis < leading_count
        if (
            self.size != (self.page.imagelength, self.page.imagewidth)
            or self.page.imagedepth > 1
            or self.shape[leading_count:] != page_shape
            or len(self.pages) != math.prod(self.shape[:leading_count])
            or len(inner_axes) != (self.band_axis is not None and not is_band_leading)
        ):
            return None
        indices = np.arange(len(self.pages)).reshape(self.shape[:leading_count])
        if self.band_axis is not None and is_band_leading:
            indices = np.moveaxis(indices, self.band_axis, -1)
        return indices.reshape(self.plane_count, -1)

    def select_plane(self, values: Array, plane_index: int) -> Array:
        """Return a (height, width, samples) view of one plane of all the `values`."""
        values = values.reshape(self.shape)
        image_axes = [self.axes.index("Y"), self.axes.index("X")]
        if self.band_axis is None:
            values, image_axes = values[..., None], [*image_axes, values.ndim]
        else:
            image_axes.append(self.band_axis)
        values = np.moveaxis(values, image_axes, (-3, -2, -1))
        return np.asarray(values[np.unravel_index(plane_index, values.shape[:-3])])


def is_microscopy_page(page: TiffPage) -> bool:
    return not _MICROSCOPY_FLAGS.isdisjoint(page.flags)


def find_first_array(tiff: TiffFile, unnamed_axis_is_stack: bool = False) -> TiffArray:
    """Return the first full-resolution page, or the array that metadata says starts there."""
    page = _find_first_full_page(tiff)
    series = _find_series(tiff, page)
    if series is None:
        return _wrap_page(page)
    pages = list(series.pages)
    local_pages = [frame for frame in pages if frame is not None and frame.parent is tiff]
    if len(local_pages) == len(pages):
        return _wrap_series(series, unnamed_axis_is_stack)
    # This is one file of a multi-file OME data set. Its pages are channels or planes.
    channel_count = dict(zip(series.axes, series.shape, strict=True)).get("C")
    axes = ("C" if channel_count == len(local_pages) else "Z") + page.axes
    squeezed_layout = _squeeze_axes(axes, (len(local_pages), *page.shape), unnamed_axis_is_stack)
    return TiffArray(
        page,
        local_pages,
        *squeezed_layout,
        lambda: np.stack([p.asarray() for p in local_pages]),
        None,
    )


def find_all_arrays(tiff: TiffFile, unnamed_axis_is_stack: bool) -> list[TiffArray]:
    """Return the arrays that hold all the images of the file, without thumbnails."""
    first = find_first_array(tiff, unnamed_axis_is_stack)
    if not tiff.pages.is_multipage:
        return [first]
    if is_microscopy_page(first.page) or first.page.is_shaped:
        # Further series of another size are previews, such as the label of a slide.
        other_series = [
            _wrap_series(series, unnamed_axis_is_stack)
            for series in tiff.series
            if series.keyframe.offset != first.page.offset
            and all(frame is not None and frame.parent is tiff for frame in series.pages)
            and not series.keyframe.is_reduced
            and (first.page.is_shaped or series.keyframe.shape == first.page.shape)
        ]
        return [first, *other_series]
    pages = (page.aspage() for page in tiff.pages[first.page.index + 1 :])
    return [first, *(_wrap_page(page) for page in pages if _is_full_page(page))]


def _is_full_page(page: TiffPage) -> bool:
    return not page.is_reduced and not page.is_mask


def _wrap_page(page: TiffPage) -> TiffArray:
    data_offset = page.dataoffsets[0] if page.is_final else None
    squeezed_layout = _squeeze_axes(page.axes, page.shape, unnamed_axis_is_stack=False)
    return TiffArray(
        page, [page], *squeezed_layout, lambda: page.asarray(maxworkers=1), data_offset
    )


def _wrap_series(series: TiffPageSeries, unnamed_axis_is_stack: bool) -> TiffArray:
    squeezed_layout = _squeeze_axes(series.axes, series.shape, unnamed_axis_is_stack)
    page, pages = series.keyframe, list(series.pages)
    data_offset = series.dataoffset if page.is_final else None
    return TiffArray(
        page, pages, *squeezed_layout, lambda: series.asarray(maxworkers=1), data_offset
    )


def _find_first_full_page(tiff: TiffFile) -> TiffPage:
    first = tiff.pages.first
    if not tiff.pages.is_multipage and not first.is_reduced:
        return first
    if _is_full_page(first):
        second = tiff.pages[1].aspage()
        ratios = second.imagelength / first.imagelength, second.imagewidth / first.imagewidth
        is_thumbnail = min(ratios) >= _THUMBNAIL_RATIO and not first.is_shaped
        return second if is_thumbnail else first
    pages = (page.aspage() for page in itertools.chain(first.pages or (), tiff.pages))
    return next(filter(_is_full_page, pages), first)


def _find_series(tiff: TiffFile, page: TiffPage) -> TiffPageSeries | None:
    """Return the series that contains `page`, if metadata says that its pages form one array."""
    if not tiff.pages.is_multipage and not (tiff.is_imagej or tiff.is_stk):
        return None
    if not (page.is_shaped or is_microscopy_page(page)):
        return None
    for series in tiff.series:
        offsets = (frame.offset for frame in series.pages if frame and frame.parent is tiff)
        if series.kind not in ("generic", "uniform") and page.offset in offsets:
            return series
    return None


def _squeeze_axes(
    axes: str, shape: tuple[int, ...], unnamed_axis_is_stack: bool
) -> tuple[str, tuple[int, ...], int | None]:
    """Drop the axes of length 1, and return the axes, the shape and the index of the band axis."""
    retained_axes = [
        (axis, size) for axis, size in zip(axes, shape, strict=True) if size > 1 or axis in "YX"
    ]
    axes = "".join(axis for axis, _ in retained_axes)
    shape = tuple(size for _, size in retained_axes)
    if axes == "QYX" and not unnamed_axis_is_stack and _are_bands_last(shape):
        axes = "YXS"
    excluded_axes = "YX" + _STACK_AXES + ("QI" if unnamed_axis_is_stack else "")
    candidates = [index for index, axis in enumerate(axes) if axis not in excluded_axes]
    return axes, shape, candidates[-1] if candidates else None


def _are_bands_last(shape: tuple[int, ...]) -> bool:
    """For an array without named axes, take the two most similar lengths as height and width."""
    first, middle, last = shape
    if (first == middle) != (last == middle):
        return first == middle
    is_first_closer_to_middle = abs(np.log(first / middle)) < abs(np.log(last / middle))
    if min(first, last) <= 4 or (first != last and is_first_closer_to_middle == (last < first)):
        return last < first
    raise ValueError(
        f"it holds an array of shape {shape} and does not say which axis has the bands; save it "
        'again with planarconfig="contig" if they are last, or "separate" if they are first'
    )
