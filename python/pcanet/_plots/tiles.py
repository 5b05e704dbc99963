"""Draws feature maps and filters as grids of tiles."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike
from PIL import Image

from .._images.inputs import Images
from .._images.sources import ImageSource
from .._runtime.types import Array

type SingleImage = ArrayLike | Image.Image | ImageSource

MAX_TILES_PER_ROW = 8
SIGNED_COLORMAP = "RdBu_r"


def create_panels(count: int, width: float, panel_height: float) -> tuple[Figure, list[Axes]]:
    """Return a figure with `count` axes above each other. Sizes are in inches."""
    figure = Figure(figsize=(width, panel_height * count), layout="constrained")
    return figure, list(figure.subplots(count, squeeze=False)[:, 0])


def draw_tiles(
    axes: Axes, tiles: Array, tiles_per_row: int, title: str, colormap: str = SIGNED_COLORMAP
) -> None:
    """Draw (n, h, w) or (n, h, w, 3) tiles in a grid. Signed tiles are normalized one by one."""
    tiles = tiles.astype(float)
    if colormap == SIGNED_COLORMAP:
        peaks = abs(tiles).max(axis=tuple(range(1, tiles.ndim)), keepdims=True)
        tiles = 0.5 + tiles / np.where(peaks > 0, 2 * peaks, 1)
    else:
        tiles = (tiles - tiles.min()) / (np.ptp(tiles) or 1)
    height, width = tiles.shape[1:3]
    gap, row_count = 1 + width // 16, math.ceil(len(tiles) / tiles_per_row)
    canvas_size = row_count * (height + gap) - gap, tiles_per_row * (width + gap) - gap
    canvas = np.full((*canvas_size, *tiles.shape[3:]), 1.0 if tiles.ndim == 4 else np.nan)
    for index, tile in enumerate(tiles):
        row, column = divmod(index, tiles_per_row)
        top, left = row * (height + gap), column * (width + gap)
        canvas[top : top + height, left : left + width] = tile
    axes.imshow(canvas, colormap, vmin=0, vmax=1, interpolation="nearest")
    axes.set_title(title, loc="left", fontsize=10)
    axes.set_axis_off()


def to_tiles(planes: Array) -> Array:
    """Convert (n, c, h, w) to tiles: three channels as RGB, and other counts side by side."""
    if planes.shape[1] == 3:
        return np.moveaxis(planes, 1, -1)
    return np.concatenate(list(planes[:, :MAX_TILES_PER_ROW].swapaxes(0, 1)), axis=2)


def to_batch(image: SingleImage) -> Images:
    """Return a batch that holds one image, or the first image of a source."""
    if isinstance(image, ImageSource):
        return image.select(slice(1))
    return [image] if isinstance(image, Image.Image) else np.asanyarray(image)[None]
