"""Draws an anomaly map over its image, on a color scale that only the threshold fixes."""

import numpy as np

from .._images.pixels import to_grayscale
from .._runtime.types import Array

# The score as a multiple of the threshold, and the red, green, blue and opacity that it gets.
_COLOR_STOPS = np.array(
    [
        [0.5, 0, 80, 255, 0.0],
        [0.75, 0, 200, 255, 0.3],
        [1.0, 255, 230, 0, 0.5],
        [2.0, 255, 0, 0, 0.6],
    ]
)
_N_COLORS = 256


def draw_heatmap(image: Array, anomaly_map: Array, threshold: float) -> Array:
    """Return an 8-bit RGB overlay: clear below half the threshold, yellow at it, red at twice."""
    pixels = image if image.shape[2:] == (3,) else to_grayscale(image)[..., None]
    if pixels.dtype != np.uint8:
        pixels = (pixels - float(pixels.min())) * (
            255 / (float(pixels.max()) - float(pixels.min()) or 1)
        )
    levels, *channels = _COLOR_STOPS.T
    scale = np.linspace(0, levels[-1], _N_COLORS)
    palette = np.column_stack([np.interp(scale, levels, x) for x in channels]).astype(np.float32)
    colors = palette[
        np.minimum(anomaly_map / (threshold * scale[1]), _N_COLORS - 1).astype(np.uint8)
    ]
    return np.asarray((pixels + colors[..., 3:] * (colors[..., :3] - pixels)).round(), np.uint8)
