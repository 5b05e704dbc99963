"""The figure of a scene beside its map."""

import math

import numpy as np

from .._images.scenes import SceneLike, Window, as_scene
from .._runtime.extras import require_extra
from .._runtime.text import escape_unprintable
from .._runtime.types import Array
from .._tasks.segment.colors import assign_colors
from .._tasks.segment.estimator import PixelClassifier
from .._tasks.segment.mapper import Mapper
from .._tasks.segment.prediction import create_mapper

with require_extra("plot"):
    from matplotlib.figure import Figure
    from matplotlib.patches import Patch

_MAX_DISPLAY_SIZE, _MAP_OPACITY, _LEGEND_ROWS = 1200, 0.55, 24


def plot_map(model: PixelClassifier, scene: SceneLike) -> Figure:
    """Plot a scene, and beside it the model's map over the scene, with a legend.

    Parameters
    ----------
    model : PixelClassifier
        A fitted model.
    scene : Scene, or array of shape (h, w) or (h, w, c)
        The image. One with a side of over 1,200 pixels is subsampled for display.

    Returns
    -------
    matplotlib.figure.Figure
        The figure.
    """
    mapper = create_mapper(model, as_scene(scene, "the image"))
    height, width, band_count = mapper.tiler.scene.shape
    labels, pixels = _map_subsampled(mapper)
    pixels = _stretch_contrast(pixels, labels != model.nodata_, is_rgb=band_count == 3)
    colors = assign_colors(model.classes_, model.colours_)
    palette = np.ones((max(model.nodata_, *colors) + 1, 3))
    palette[list(colors)] = np.divide(list(colors.values()), 255)
    gray = pixels.mean(axis=2, keepdims=True)
    panels = {"Scene": pixels, "Map": _MAP_OPACITY * palette[labels] + (1 - _MAP_OPACITY) * gray}

    figure_height = min(max(4.7 * height / width + 0.6, 2.5), 9)
    figure = Figure(figsize=(11, figure_height), layout="constrained")
    for axes, (title, image) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        axes.imshow(image.clip(0, 1), extent=(0, width, height, 0), interpolation="nearest")
        axes.set_title(title, loc="left", fontsize=10)
    legend = figure.legend(
        [Patch(color=(red, green, blue)) for red, green, blue in palette[list(colors)].tolist()],
        [escape_unprintable(model.class_names_.get(key, str(key))) for key in colors],
        title="class",
        loc="outside right center",
        ncols=math.ceil(len(colors) / _LEGEND_ROWS),
    )
    for text in legend.get_texts():  # a dollar sign in a class name must not start a formula
        text.set(parse_math=False, usetex=False)
    return figure


def _map_subsampled(mapper: Mapper) -> tuple[Array, Array]:
    """Return the (h, w) classes and three (h, w, 3) bands of every nth pixel."""
    height, width, band_count = mapper.tiler.scene.shape
    stride = math.ceil(max(height, width) / _MAX_DISPLAY_SIZE)
    size = math.ceil(height / stride), math.ceil(width / stride)
    labels, pixels = np.zeros(size, int), np.zeros((*size, 3))
    band_indices = np.linspace(0, band_count - 1, 3).astype(int)
    for tile in mapper.read_tiles():
        source = Window(*(slice(-span.start % stride, None, stride) for span in tile.window))
        target = Window(
            *(slice(math.ceil(s.start / stride), math.ceil(s.stop / stride)) for s in tile.window)
        )
        labels[target] = mapper.map_tile(tile, with_probabilities=False).labels[source]
        pixels[target] = tile.batch[0][tile.interior][source][..., band_indices]
    return labels, pixels


def _stretch_contrast(pixels: Array, is_valid: Array, is_rgb: bool) -> Array:
    """Map the 1st to 99th percentile to 0 to 1, per band unless RGB. No-data becomes white."""
    axis = None if is_rgb else 0
    low, high = np.percentile(pixels[is_valid], (1, 99), axis) if is_valid.any() else (0, 1)
    span = np.where(high > low, high - low, 1)
    stretched_pixels: Array = (pixels.clip(low, high) - low) / span
    stretched_pixels[~is_valid] = 1
    return stretched_pixels
