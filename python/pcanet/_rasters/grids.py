"""Comparison of the grids of scenes, and resampling of a scene onto a finer grid."""

from typing import Any

import numpy as np
lazy import rasterio.transform

from .._images.scenes import Grid, Scene, Window, as_stored_scene, list_scene_files
from .._runtime.types import Array, Pair
lazy from ..io.gdal import configure_gdal

# The largest offset in pixels at which two grids count as equal.
_AFFINE_TOLERANCE, _CONTROL_POINT_TOLERANCE = 0.01, 0.5


def read_grid(dataset: Any) -> Grid | None:
    """Return the georeferencing of a rasterio dataset, or None if it has none."""
    gcps, gcp_crs = dataset.gcps
    transform = None if dataset.transform.is_identity else dataset.transform
    grid = Grid(dataset.crs or gcp_crs or None, transform, gcps or None, dataset.rpcs or None)
    return grid if any(component is not None for component in grid) else None


def get_georeferencing(grid: Grid | None) -> Any:
    """Return the affine transform, control points or RPCs that locate the pixels, or None."""
    if grid is None:
        return None
    return grid.transform if grid.transform is not None else grid.gcps or grid.rpcs


def is_same_crs(first: Any, second: Any) -> bool:
    """Compare by parameters too, since programs name one coordinate system in many ways."""
    return bool(first == second or (first.to_dict() and first.to_dict() == second.to_dict()))


def align_scene(scene: Scene, reference: Scene) -> Scene:
    """Return `scene` on the grid of `reference`.

    It is resampled if it covers the same extent with larger pixels. Any other difference raises.
    """
    size = reference.shape[:2]
    if scene.shape[:2] == size and _is_colocated(scene, reference):
        return scene
    if (indices := _compute_source_indices(scene, reference)) is not None:
        return ResampledScene(scene, reference.grid, *indices)
    hint = "crop or resize one to the other"
    if reference.grid or scene.grid:
        hint = "resample one to the other, for example with gdalwarp"
    elif reference.shape[1:] == scene.shape[:2]:
        hint = "put the bands last, as with np.moveaxis(image, 0, -1)"
    raise ValueError(f"the grids differ: {reference} but {scene}; {hint}")


def _have_same_crs(first: Grid, second: Grid) -> bool:
    return not first.crs or not second.crs or is_same_crs(first.crs, second.crs)


def _is_colocated(first: Scene, second: Scene) -> bool:
    """Check that two scenes of one size have the same pixel positions, as far as they declare."""
    if first.grid is None or second.grid is None:
        return True
    if not _have_same_crs(first.grid, second.grid):
        return False
    references = get_georeferencing(first.grid), get_georeferencing(second.grid)
    if any(reference is None for reference in references):
        return True
    if first.grid.gcps and _list_gcps(first.grid) == _list_gcps(second.grid):
        return True
    size = first.shape[:2]
    first_corners, second_corners = (_locate_corners(reference, size) for reference in references)
    pixel_size = np.linalg.norm(first_corners[-1] - first_corners[0]) / np.hypot(*size)
    are_affine = first.grid.transform is not None and second.grid.transform is not None
    tolerance = _AFFINE_TOLERANCE if are_affine else _CONTROL_POINT_TOLERANCE
    return bool(abs(first_corners - second_corners).max() < tolerance * pixel_size)


def _list_gcps(grid: Grid) -> list[tuple[float, ...]]:
    return [(point.row, point.col, point.x, point.y) for point in grid.gcps or ()]


def _locate_corners(georeferencing: Any, size: Pair) -> Array:
    """Return the (4, 2) ground coordinates of the corners of an image."""
    rows, columns = [0, 0, size[0], size[0]], [0, size[1], 0, size[1]]
    heights = [getattr(georeferencing, "height_off", 0)] * len(rows)
    with configure_gdal(ValueError, "the control points are not usable: "):
        coordinates = rasterio.transform.xy(georeferencing, rows, columns, heights, offset="ul")
    return np.column_stack(coordinates)


def _compute_source_indices(scene: Scene, reference: Scene) -> tuple[Array, Array] | None:
    """Return the nearest row and column of `scene` for each row and column of `reference`.

    The result is None unless `scene` is coarser and has the same extent to within its pixel size.
    """
    source, target = scene.grid, reference.grid
    if not source or not target or source.transform is None or target.transform is None:
        return None
    to_source = np.linalg.solve(*(np.reshape(g.transform, (3, 3)) for g in (source, target)))
    shear = max(abs(to_source[0, 1]), abs(to_source[1, 0])) * max(reference.shape[:2])
    scales, offsets = to_source.diagonal()[1::-1], to_source[1::-1, 2]  # for rows and columns
    end_offsets = offsets + scales * reference.shape[:2] - scene.shape[:2]
    if (
        not _have_same_crs(source, target)
        or shear > _AFFINE_TOLERANCE
        or not (scales.min() < 0.99 and scales.max() < 1.01)
        or max(abs(offsets).max(), abs(end_offsets).max()) >= 1
    ):
        return None
    rows, columns = (
        np.floor(offset + scale * (np.arange(length) + 0.5)).astype(np.intp).clip(0, limit - 1)
        for offset, scale, length, limit in zip(
            offsets, scales, reference.shape[:2], scene.shape[:2], strict=True
        )
    )
    return rows, columns


class ResampledScene(Scene):
    """A scene on a finer grid. Nearest-neighbor resampling preserves class IDs and no-data."""

    def __init__(self, source: Scene, grid: Grid | None, rows: Array, columns: Array) -> None:
        self._source, self._rows, self._columns = source, rows, columns
        self.name, self.bands, self.white_level = source.name, source.bands, source.white_level
        self.grid, self.shape = grid, (len(rows), len(columns), source.shape[2])
        self._files = list_scene_files(source)

    def read(self, window: Window) -> Array:
        rows, columns = self._rows[window[0]], self._columns[window[1]]
        top, left = int(rows[0]), int(columns[0])
        source_window = Window(slice(top, int(rows[-1]) + 1), slice(left, int(columns[-1]) + 1))
        pixels: Array = self._source.read(source_window).take(rows - top, 0).take(columns - left, 1)
        return pixels

    def _as_stored(self) -> Scene:
        return ResampledScene(as_stored_scene(self._source), self.grid, self._rows, self._columns)
