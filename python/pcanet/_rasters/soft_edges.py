"""Detection of the values that antialiasing or interpolation put at the edges of labeled regions.

Such a value is thin, and lies between the values of two opposite neighbors. A thin line of its own
value does not, and so stays a class.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
from scipy.ndimage import label

from .._images.scenes import Scene, compute_valid_mask, split_into_tiles
from .._runtime.types import Array
from .labels import TILE_SIZE

type ToVectors = Callable[[Array], Array]  # from (n,) codes to (n, components) floats

_MIN_INTERIOR_FRACTION = 0.05  # of the pixels of a solid value, whose neighbors all equal them
_MIN_BLENDED_FRACTION = 0.5  # of the pixels of an interpolated value
_MAX_PATH_EXCESS = 0.01  # relative to the distance between the two neighbors
_MIN_THIN_CLASS_PIXELS = 20
_MAX_ISOLATED_PIXELS = 10
_DIRECTIONS = ((0, 1), (1, 0), (1, 1), (1, -1))
_INVALID_CODE = -(2**62)


class _Tile(NamedTuple):
    padded_codes: Array  # int64, with a margin of one pixel; _INVALID_CODE if masked or outside

    def shift(self, row_offset: int, column_offset: int) -> Array:
        height, width = self.padded_codes.shape
        rows = slice(1 + row_offset, height - 1 + row_offset)
        return self.padded_codes[rows, 1 + column_offset : width - 1 + column_offset]


def find_interpolated_codes(
    scene: Scene, counts: Mapping[int, int], to_vectors: ToVectors, min_count: int
) -> set[int]:
    """Return the codes of the soft edges in one band, if there are `min_count` or more."""
    if len(counts) < min_count + 2:
        return set()
    codes = np.array(sorted(counts))
    totals = np.array([counts[code] for code in codes.tolist()])
    is_thin = _count_interior_pixels(scene, codes) < _MIN_INTERIOR_FRACTION * totals
    if is_thin.sum() < min_count or is_thin.all():
        return set()
    blended_counts = _count_blended_pixels(scene, codes, is_thin, to_vectors)
    is_blend = is_thin & (blended_counts >= _MIN_BLENDED_FRACTION * totals)
    if is_blend.sum() < min_count:
        return set()
    # Corners, junctions and the overshoot of a filter add rare values that are not blends of two.
    return set(codes[is_blend | (is_thin & (totals < _MIN_THIN_CLASS_PIXELS))].tolist())


def require_solid_regions(scene: Scene, edge_codes: set[int], background: int | None) -> None:
    """Raise if a region consists of soft edges alone, since removing them would remove it."""
    isolated_count, sorted_codes = 0, sorted(edge_codes)
    for tile in _iter_tiles(scene):
        is_edge = np.isin(tile.padded_codes, sorted_codes)
        is_solid = (
            ~is_edge & (tile.padded_codes != _INVALID_CODE) & (tile.padded_codes != background)
        )
        components, count = label(is_edge | is_solid, np.ones((3, 3)))
        has_core = np.bincount(components[is_solid], minlength=count + 1) > 0
        has_core[components[[0, -1]]] = has_core[components[:, [0, -1]]] = True
        isolated_count += int(np.count_nonzero(~has_core[components[is_edge]]))
    if isolated_count > _MAX_ISOLATED_PIXELS:
        raise ValueError(
            f"{scene.name} has antialiased strokes that are too thin to show the flat value of "
            "their class; draw them without antialiasing, and resize by nearest neighbor"
        )


def _iter_tiles(scene: Scene) -> Iterator[_Tile]:
    for window in split_into_tiles(scene.shape, TILE_SIZE):
        padded_window = window.expand(1, scene.shape)
        pixels = scene.read(padded_window)
        is_valid = compute_valid_mask(pixels)
        values = np.asarray(pixels)[..., 0]
        padded_codes = np.full(np.add(window.size, 2), _INVALID_CODE, np.int64)
        target = padded_codes[
            padded_window.relative_to((window.corner[0] - 1, window.corner[1] - 1))
        ]
        np.copyto(target, values, "unsafe", where=True if is_valid is None else is_valid)
        yield _Tile(padded_codes)


def _count_codes(codes: Array, values: Array) -> Array:
    return np.bincount(np.searchsorted(codes, values), minlength=len(codes))


def _count_interior_pixels(scene: Scene, codes: Array) -> Array:
    counts = np.zeros(len(codes), int)
    for tile in _iter_tiles(scene):
        center = tile.shift(0, 0)
        is_interior = center != _INVALID_CODE
        for row, column in _DIRECTIONS:
            is_interior &= tile.shift(row, column) == center
            is_interior &= tile.shift(-row, -column) == center
        counts += _count_codes(codes, center[is_interior])
    return counts


def _count_blended_pixels(
    scene: Scene, codes: Array, is_thin: Array, to_vectors: ToVectors
) -> Array:
    counts = np.zeros(len(codes), int)
    for tile in _iter_tiles(scene):
        positions = np.isin(tile.shift(0, 0), codes[is_thin]).nonzero()
        center = tile.shift(0, 0)[positions]
        is_blended = np.zeros(len(center), bool)
        for row, column in _DIRECTIONS:
            previous_codes = tile.shift(-row, -column)[positions]
            next_codes = tile.shift(row, column)[positions]
            is_usable = (previous_codes != _INVALID_CODE) & (next_codes != _INVALID_CODE)
            is_usable &= (previous_codes != center) & (next_codes != center)
            start, middle, end = (
                to_vectors(side_codes[is_usable])
                for side_codes in (previous_codes, center, next_codes)
            )
            direct_distance = np.linalg.norm(end - start, axis=1)
            path_length = np.linalg.norm([middle - start, end - middle], axis=2).sum(axis=0)
            is_blended[is_usable] |= path_length <= (1 + _MAX_PATH_EXCESS) * direct_distance
        counts += _count_codes(codes, center[is_blended])
    return counts
