"""The inverse Cholesky factor of a matrix, in tiles that do not depend on the thread count."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import scipy.linalg

from .._runtime.arrays import split_range
from .._runtime.types import Array

_TILE_SIZE, _MAX_UNTILED_SIZE = 192, 768


def invert_cholesky_factor(matrix: Array, n_threads: int) -> Array:
    """Return L^-1, where L L^T has the lower triangle `matrix`, which is overwritten.

    The BLAS must be limited to one thread. Raises `LinAlgError` unless it is positive definite.
    """
    if len(matrix) <= _MAX_UNTILED_SIZE:
        return _invert_tile_factor(matrix)
    tiles = split_range(len(matrix), _TILE_SIZE)
    with ThreadPoolExecutor(n_threads) as executor:
        for index, tile in enumerate(tiles):
            matrix[tile, tile] = _invert_tile_factor(matrix[tile, tile]).T
            list(executor.map(partial(_solve_panel, matrix, tile), tiles[index + 1 :]))
            list(executor.map(partial(_update_columns, matrix, tile), tiles[index + 1 :]))
        suffixes = [tiles[index:] for index in range(len(tiles))]
        list(executor.map(partial(_invert_columns, matrix), suffixes))
    for tile in tiles:
        matrix[tile.stop :, tile] = 0
    return matrix.T


def _invert_tile_factor(tile: Array) -> Array:
    factor = scipy.linalg.cholesky(tile, lower=True, overwrite_a=True, check_finite=False)
    return np.asarray(scipy.linalg.lapack.strtri(factor, lower=True, overwrite_c=True)[0])


def _solve_panel(matrix: Array, pivot: slice, rows: slice) -> None:
    matrix[rows, pivot] = matrix[rows, pivot] @ matrix[pivot, pivot]


def _update_columns(matrix: Array, pivot: slice, columns: slice) -> None:
    rows = slice(columns.start, None)
    matrix[rows, columns] -= (matrix[columns, pivot] @ matrix[rows, pivot].T).T


def _invert_columns(matrix: Array, tiles: list[slice]) -> None:
    """Write the columns `tiles[0]` of L^-1 as rows of the upper triangle, which L leaves free."""
    columns = tiles[0]
    for tile in tiles[1:]:
        solved = slice(columns.start, tile.start)
        products = matrix[columns, solved] @ matrix[tile, solved].T
        matrix[columns, tile] = -products @ matrix[tile, tile]
