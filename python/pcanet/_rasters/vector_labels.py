"""Vector labels: polygons, lines and points, reprojected and rasterized onto a scene's grid."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
import rasterio.features
import rasterio.warp

from .._images.scenes import Scene, Window, apply_mask
from .._runtime.extras import require_extra
from .._runtime.types import Array
from ..io.gdal import configure_gdal
from .grids import get_georeferencing, is_same_crs
from .labels import LabelScene, count_codes

with require_extra("geo"):
    import pyogrio
    import pyogrio.raw
    import shapely

_SHAPEFILE_SUFFIXES = (".shx", ".dbf", ".prj", ".cpg")
_MAX_SLIVER_WIDTH = 1.0  # pixels; a narrower polygon may contain no pixel center


@dataclass(frozen=True, eq=False)
class VectorLabels:
    """The features of a vector file that have a geometry and a label."""

    path: Path
    crs: Any
    geometries: Array
    codes: Array  # class IDs, or keys of `names`
    names: dict[int, str]

    @classmethod
    def read(cls, path: Path, label_column: str | None) -> VectorLabels:
        try:
            layer, label_column = _find_label_column(path, label_column)
            metadata, _, wkb, (values,) = pyogrio.raw.read(
                path.absolute(), layer=layer, columns=[label_column], force_2d=True
            )
        except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
            raise ValueError(f"cannot read {path}: {error}") from error
        geometries = shapely.from_wkb(wkb, on_invalid="fix")
        texts = np.array(["" if value is None else str(value).strip() for value in values], str)
        is_usable = ~np.isin(texts, ["", "nan"]) & (shapely.get_num_coordinates(geometries) > 0)
        if not is_usable.any():
            raise ValueError(f"{path} has no feature with a geometry and a {label_column!r}")
        crs = metadata["crs"] and rasterio.CRS.from_user_input(metadata["crs"])
        return cls(path, crs, geometries[is_usable], *_encode_labels(texts[is_usable], path))

    def rasterize(self, scene: Scene) -> LabelScene:
        """Return the labels on the grid of `scene`. Windows are rasterized as they are read."""
        with configure_gdal(ValueError, f"cannot project {self.path} onto {scene.name}: "):
            geometries = shapely.transform(self.geometries, lambda xy: self._project(xy, scene))
        source = RasterizedScene(geometries, self.codes, self.path, scene)
        counts = dict.fromkeys(self.codes.tolist(), 0) | count_codes(source)[0]
        return LabelScene(
            source,
            "names" if self.names else "ids",
            counts,
            class_ids={code: code for code in counts},
            declares_unlabeled=True,
            names=self.names,
            read_features=source.read_features,
        )

    def _project(self, coordinates: Array, scene: Scene) -> Array:
        """Convert (n, 2) x and y to column and row. Without a grid, they already are."""
        georeferencing = get_georeferencing(scene.grid)
        if scene.grid is None or georeferencing is None:
            return coordinates
        x, y = coordinates.T
        crs = rasterio.CRS.from_epsg(4326) if georeferencing is scene.grid.rpcs else scene.grid.crs
        if self.crs and crs and not is_same_crs(self.crs, crs):
            x, y = rasterio.warp.transform(self.crs, crs, x, y)
        heights = np.full(len(x), getattr(georeferencing, "height_off", 0.0))
        rows, columns = rasterio.transform.rowcol(georeferencing, x, y, heights, op=np.positive)
        return np.column_stack([columns, rows])


class RasterizedScene(Scene):
    """The codes of geometries in pixel coordinates. Pixels outside them are masked."""

    def __init__(self, geometries: Array, codes: Array, path: Path, scene: Scene) -> None:
        # Smaller geometries are drawn later, so that one inside another stays visible.
        areas = shapely.area(geometries)
        order = np.argsort(-areas, kind="stable")
        self._geometries, self._codes = geometries[order], codes[order]
        self._is_sliver = (areas > 0)[order] & (
            2 * areas < _MAX_SLIVER_WIDTH * shapely.length(geometries)
        )[order]
        self._bounds = shapely.bounds(self._geometries)
        sidecar_suffixes = _SHAPEFILE_SUFFIXES if path.suffix.lower() == ".shp" else ()
        self._files = [str(path), *(str(path.with_suffix(suffix)) for suffix in sidecar_suffixes)]
        self.name, self.grid, self.shape = str(path), scene.grid, (*scene.shape[:2], 1)

    def read(self, window: Window) -> Array:
        features = self.read_features(Window(*window))[..., None]
        return apply_mask(self._codes[features], features < 0)

    def read_features(self, window: Window) -> Array:
        """Return the (h, w) index of the feature that covers each pixel, or -1."""
        min_x, min_y, max_x, max_y = self._bounds.T
        is_inside = (max_x >= window.columns.start) & (min_x <= window.columns.stop)
        is_inside &= (max_y >= window.rows.start) & (min_y <= window.rows.stop)
        shapes = []
        for index in np.flatnonzero(is_inside).tolist():
            shapes.append((self._geometries[index], index))
            if self._is_sliver[index]:
                shapes.append((shapely.point_on_surface(self._geometries[index]), index))
        features = np.full(window.size, -1, np.int32)
        if shapes:
            transform = rasterio.Affine.translation(*window.corner[::-1])
            with configure_gdal(ValueError, f"cannot rasterize {self.name}: "):
                rasterio.features.rasterize(shapes, out=features, transform=transform)
        return features


def _find_label_column(path: Path, label_column: str | None) -> tuple[str, str]:
    """Return the layer and the column that hold the labels. Without a name, it must be unique."""
    columns = [
        (layer, column)
        for layer, geometry_type in pyogrio.list_layers(path.absolute())
        if geometry_type is not None
        for column in pyogrio.read_info(path.absolute(), layer=layer)["fields"]
    ]
    matches = [pair for pair in columns if label_column in (None, pair[1], ".".join(pair))]
    if len(matches) == 1:
        return matches[0]
    has_layers = len({layer for layer, _ in columns}) > 1
    names = ", ".join(repr(".".join(pair) if has_layers else pair[1]) for pair in columns)
    problem = (
        f"has no column {label_column!r}" if label_column and not matches else "needs a column"
    )
    raise ValueError(
        f"{path} {problem} for the classes; pass --label-column (label_column=) with one of: "
        f"{names or 'it has none'}"
    )


def _encode_labels(texts: Array, path: Path) -> tuple[Array, dict[int, str]]:
    """Return whole numbers as class IDs, and any other labels as codes with their names."""
    try:
        numbers = texts.astype(np.float64)
    except ValueError:
        names, indices = np.unique(texts, return_inverse=True)
        return indices + 1, dict(enumerate(names.tolist(), 1))
    if (is_invalid := ~(abs(numbers) < 2**53) | (numbers != numbers.round())).any():
        raise ValueError(
            f"{path} has the label {texts[is_invalid][0]}, but classes must be whole numbers or "
            "names; pass another --label-column"
        )
    return numbers.astype(np.int64), {}
