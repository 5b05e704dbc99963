"""The color of each class of a map."""

import colorsys
from collections.abc import Iterable, Mapping

from ..._images.scenes import Color

_GOLDEN_ANGLE = 0.381966  # in turns; consecutive multiples of it stay far apart


def assign_colors(
    class_ids: Iterable[int], explicit_colors: Mapping[int, Color]
) -> dict[int, Color]:
    """Return each class's color from `explicit_colors`, or else a default color."""
    return {
        int(class_id): explicit_colors.get(class_id) or _compute_default_color(index)
        for index, class_id in enumerate(class_ids)
    }


def _compute_default_color(index: int) -> Color:
    hue, value = (0.58 + index * _GOLDEN_ANGLE) % 1, (0.9, 0.65)[index // 5 % 2]
    red, green, blue = (round(255 * level) for level in colorsys.hsv_to_rgb(hue, 0.75, value))
    return red, green, blue
