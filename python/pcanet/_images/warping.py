"""Affine warps. A 3x3 matrix maps an output pixel's (row, column, 1) to its input position."""

import math

import numpy as np

from .._runtime.native import core
from .._runtime.types import Array, Pair


def warp_image(
    image: Array, matrix: Array, size: Pair | None = None, pad_edges: bool = True
) -> Array:
    """Interpolate a float32 (h, w[, c]) image. Beyond it lie its edge pixels, or else 0."""
    height, width = image.shape[:2]
    size = size or (height, width)
    pixels = np.ascontiguousarray(image).reshape(height, width, -1)
    out = np.empty((*size, pixels.shape[2]), np.float32)
    core.warp_image(pixels, matrix, pad_edges, out)
    return out.reshape(*size, *image.shape[2:])


def make_resize_matrix(input_size: Pair, output_size: Pair) -> Array:
    """Return the matrix that aligns the outer edges of two grids."""
    rows, columns = input_size[0] / output_size[0], input_size[1] / output_size[1]
    return np.array([[rows, 0, (rows - 1) / 2], [0, columns, (columns - 1) / 2], [0, 0, 1]])


def make_rigid_matrix(size: Pair, angle: float, row_shift: float, column_shift: float) -> Array:
    """Return the matrix that rotates by `angle` radians about the center, and then shifts."""
    cosine, sine, y, x = math.cos(angle), math.sin(angle), (size[0] - 1) / 2, (size[1] - 1) / 2
    return np.array(
        [
            [cosine, -sine, row_shift + (y - cosine * y + sine * x)],
            [sine, cosine, column_shift + (x - sine * y - cosine * x)],
            [0, 0, 1],
        ]
    )


def rescale_matrix(matrix: Array, size: Pair, new_size: Pair) -> Array:
    """Return the warp `matrix` of an image of `size` for that image at `new_size`."""
    to_new_grid, to_grid = make_resize_matrix(new_size, size), make_resize_matrix(size, new_size)
    return np.asarray(to_new_grid @ matrix @ to_grid)
