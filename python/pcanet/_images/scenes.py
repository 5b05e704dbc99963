"""Scenes: images of any size, which are read by windows."""

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from .._runtime.arrays import as_real_array, split_range
from .._runtime.checks import format_size
from .._runtime.types import Array, Pair, Shape
from .pillow import convert_pillow_image

type Color = tuple[int, int, int]


class Window(NamedTuple):
    """A rectangle of pixels. It can index an (h, w, ...) array."""

    rows: slice
    columns: slice

    @classmethod
    def whole(cls, size: Sequence[int]) -> Window:
        """Create the window that covers an image of shape `size`."""
        return cls(slice(0, size[0]), slice(0, size[1]))

    @property
    def corner(self) -> Pair:
        """The row and the column of the top left pixel."""
        return self.rows.start, self.columns.start

    @property
    def size(self) -> Pair:
        """The height and the width."""
        return self.rows.stop - self.rows.start, self.columns.stop - self.columns.start

    def expand(self, margin: int, shape: Sequence[int]) -> Window:
        """Expand by `margin` pixels on each side, within an image of shape `shape`."""
        axes = zip(self, shape, strict=False)
        return Window(
            *(
                slice(max(0, span.start - margin), min(end, span.stop + margin))
                for span, end in axes
            )
        )

    def relative_to(self, origin: Pair) -> Window:
        """Translate into the coordinates whose (0, 0) is at `origin`."""
        axes = zip(self, origin, strict=True)
        return Window(*(slice(span.start - offset, span.stop - offset) for span, offset in axes))


def split_into_tiles(shape: Sequence[int], tile_size: int) -> list[Window]:
    """Cover an image with square windows, in row-major order."""
    row_spans, column_spans = split_range(shape[0], tile_size), split_range(shape[1], tile_size)
    return [Window(rows, columns) for rows in row_spans for columns in column_spans]


class Grid(NamedTuple):
    """The georeferencing of a raster, in rasterio's types. Absent parts are None."""

    crs: Any
    transform: Any
    gcps: Any
    rpcs: Any

    def __str__(self) -> str:
        crs, transform = str(self.crs or "no coordinate system")[:60], self.transform
        if transform is not None:
            origin = f"({transform.c:.12g}, {transform.f:.12g})"
            return f"pixels of {transform.a:.10g} by {transform.e:.10g} from {origin} in {crs}"
        if self.gcps:
            origin = f"({self.gcps[0].x:.12g}, {self.gcps[0].y:.12g})"
            return f"pixels with control points from {origin} in {crs}"
        if self.rpcs:
            return f"pixels with RPCs around ({self.rpcs.long_off:g}, {self.rpcs.lat_off:g})"
        return f"pixels in {crs}"


class Band(NamedTuple):
    """What is declared about one band of a scene."""

    description: str | None = None
    file_name: str | None = None  # set only if the scene consists of several files
    scale: float = 1.0
    offset: float = 0.0

    def unscale(self, stored_values: Array) -> Array:
        """Convert stored values to physical values, in float64."""
        return np.asarray(stored_values.astype(np.float64) * self.scale + self.offset)


class Scene(ABC):
    """One image, in memory or in files. `PixelClassifier` takes one in place of an array.

    Attributes
    ----------
    name : str
        The name that error messages use.
    shape : tuple of (int, int, int)
        The height, the width and the number of bands.
    grid : Grid or None
        The georeferencing.
    colours : mapping of int to (red, green, blue)
        The color of each class, if the scene holds labels.
    class_names : mapping of int to str
        The name of each class, if the scene holds labels.
    """

    name: str
    shape: Shape
    grid: Grid | None = None
    colours: Mapping[int, Color] = {}
    class_names: Mapping[int, str] = {}
    bands: Sequence[Band] = ()  # empty if nothing is declared
    white_level: float | None = None  # declared by a bit depth that no dtype has
    is_picture: bool = False  # whether one band means grayscale and three bands mean RGB
    _files: Sequence[str] = ()

    @abstractmethod
    def read(self, window: Window) -> Array:
        """Read a window. Several threads may call this at once.

        Parameters
        ----------
        window : tuple of (slice, slice)
            The rows and the columns, each with an explicit start and stop.

        Returns
        -------
        ndarray or MaskedArray of shape (height, width, bands)
            The values. No-data is masked, or NaN.
        """

    def _detach(self, window: Window) -> Scene:
        return self

    def _as_stored(self) -> Scene:
        return self

    def __str__(self) -> str:
        return f"{self.name} has {format_size(self.shape[:2])} {self.grid or 'pixels'}"


def list_scene_files(*scenes: Scene) -> list[str]:
    """Return the path of each file that the scenes read."""
    return [path for scene in scenes for path in scene._files]  # noqa: SLF001


def detach_scene(scene: Scene, window: Window) -> Scene:
    """Return a scene that can read `window` and is cheap to send to another process."""
    return scene._detach(window)  # noqa: SLF001


def as_stored_scene(scene: Scene) -> Scene:
    """Return `scene` without the scale, offset and palette that its files declare."""
    return scene._as_stored()  # noqa: SLF001


class ArrayScene(Scene):
    """A scene in memory."""

    def __init__(self, pixels: Array, name: str, is_picture: bool = False) -> None:
        if pixels.ndim not in (2, 3) or pixels.size == 0:
            raise ValueError(
                f"{name} must be one (h, w) or (h, w, c) image, but has shape {pixels.shape}; "
                "pass several as a list"
            )
        self._pixels = pixels if pixels.ndim == 3 else pixels[..., None]
        self._origin = (0, 0)
        self.name, self.shape, self.is_picture = name, self._pixels.shape, is_picture

    def read(self, window: Window) -> Array:
        return self._pixels[Window(*window).relative_to(self._origin)]

    def _detach(self, window: Window) -> Scene:
        crop = ArrayScene(self.read(window), self.name)
        crop.shape, crop._origin = self.shape, window.corner
        return crop


type SceneLike = Scene | Image.Image | ArrayLike


def is_scene_list(images: object) -> bool:
    """Distinguish a list of images from one image that is given as nested lists."""
    if not isinstance(images, list | tuple):
        return False
    return not images or isinstance(images[0], Scene | Image.Image) or np.ndim(images[0]) > 1


def as_scene(image: Any, name: str) -> Scene:
    if isinstance(image, Scene):
        return image
    if isinstance(image, Image.Image):
        return ArrayScene(convert_pillow_image(image), name, is_picture=True)
    if isinstance(image, str | os.PathLike):
        raise ValueError("expected an image, not a path; open it with pcanet.maps.open_scene")
    return ArrayScene(as_real_array(name, image, keep_mask=True), name)


def as_scenes(images: Any, noun: str) -> list[Scene]:
    """Convert one image or a list of images. Error messages call each of them `noun`."""
    if not is_scene_list(images):
        return [as_scene(images, f"the {noun}")]
    if len(images) == 0:
        raise ValueError("there are no images; pass at least one")
    return [as_scene(image, f"{noun} {index}") for index, image in enumerate(images)]


def find_missing_samples(pixels: Array) -> Array:
    """Return the mask of the samples that are masked or not finite; it may be the scalar False."""
    is_missing = np.ma.getmask(pixels)
    if pixels.dtype.kind == "f":
        is_missing = is_missing | ~np.isfinite(np.asarray(pixels))
    return np.asarray(is_missing)


def compute_valid_mask(pixels: Array) -> Array | None:
    """Return the (h, w) mask of the pixels that are valid in every band, or None if all are."""
    is_missing = find_missing_samples(pixels)
    if not is_missing.any():
        return None
    # NumPy reduces slowly along a short last axis.
    return np.asarray(~np.ascontiguousarray(np.moveaxis(is_missing, 2, 0)).any(axis=0))


def apply_mask(pixels: Array, is_missing: Array) -> Array:
    """Add `is_missing`, which broadcasts to `pixels`, to the mask. Unmasked arrays stay plain."""
    if not is_missing.any():
        return pixels
    mask = np.ma.getmask(pixels) | np.broadcast_to(is_missing, pixels.shape)
    return np.ma.MaskedArray(np.asarray(pixels), mask)


def concatenate_bands(arrays: Sequence[Array]) -> Array:
    """Concatenate (h, w, c) arrays along c, keeping their masks."""
    if any(map(np.ma.is_masked, arrays)):
        return np.ma.concatenate(arrays, axis=2)
    return np.concatenate([np.asarray(array) for array in arrays], axis=2)
