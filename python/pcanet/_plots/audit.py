"""A contact sheet of the issues that an audit found."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from .._runtime.extras import require_extra
from .._runtime.types import Array

with require_extra("plot"):
    from matplotlib.figure import Figure

    from .results import draw_captioned_image

TILES_PER_ROW = 8


class Tile(NamedTuple):
    image: Array
    caption_lines: Sequence[str]


def get_figure_format(path: Path) -> str:
    """Return the format that the suffix of `path` names, or raise if Matplotlib lacks it."""
    figure_format = path.suffix[1:].lower() or "png"
    if figure_format not in Figure().canvas.get_supported_filetypes():
        raise ValueError(f"cannot write a figure to {path}; use .png, .jpg, .svg or .pdf")
    return figure_format


def plot_contact_sheet(sections: dict[str, list[Tile]]) -> Figure:
    """Draw the tiles of each titled section in rows."""
    row_counts = [math.ceil(len(tiles) / TILES_PER_ROW) for tiles in sections.values()]
    height = 2.4 * sum(row_counts) + 0.4 * max(1, len(sections))
    figure = Figure(figsize=(2 * TILES_PER_ROW, height), layout="constrained")
    if not sections:
        figure.suptitle("No readable image has an issue")
        return figure
    panels = figure.subfigures(len(sections), squeeze=False, height_ratios=row_counts)[:, 0]
    for panel, row_count, (title, tiles) in zip(panels, row_counts, sections.items(), strict=True):
        panel.suptitle(title)
        for position, tile in enumerate(tiles, 1):
            draw_captioned_image(panel.add_subplot(row_count, TILES_PER_ROW, position), *tile)
    return figure
