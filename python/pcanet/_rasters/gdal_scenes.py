"""Geospatial rasters as scenes, read by windows through GDAL."""

import copy
import math
import uuid
import weakref
from contextlib import suppress
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from .._images.decoded_image import BadImageError
from .._images.scenes import Scene, Window
from .._runtime.types import Array
from ..io.gdal import borrow_dataset, close_datasets, configure_gdal, open_dataset
from ..io.geo import DatasetLayout
from .grids import read_grid
from .views import StackedScene

CLASS_NAME_TAG_PREFIX = "CLASS_"
_COORDINATE_VARIABLES = {"lat", "lon", "latitude", "longitude"}


class _DatasetOwner:
    """The key of a scene's datasets in the pool. They are closed when it is collected."""

    def __init__(self) -> None:
        self.key = uuid.uuid4()
        weakref.finalize(self, close_datasets, self.key)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _DatasetOwner, ()


class GdalScene(Scene):
    """One GDAL dataset or subdataset. It holds no open file, so it can be shared and pickled."""

    def __init__(self, dataset: Any, name: str) -> None:
        self.layout = layout = DatasetLayout.from_dataset(dataset)
        self.declares_nodata = any(value is not None for value in dataset.nodatavals)
        self._dataset_name, self._files = dataset.name, list(dataset.files)
        self._owner, self._is_stored = _DatasetOwner(), False
        self.name, self.grid = name, read_grid(dataset)
        self.shape = dataset.height, dataset.width, layout.band_count
        self.white_level = layout.white_level
        self.is_picture = self.grid is None and (layout.is_rgb or layout.band_count == 1)
        self.class_names = _read_class_names(dataset)
        if layout.palette is None:
            self.bands = layout.bands

    def read(self, window: Window) -> Array:
        with (
            configure_gdal(BadImageError, f"cannot read {self.name}: "),
            borrow_dataset(self._owner.key, self._dataset_name) as dataset,
        ):
            samples = self.layout.read_stored(dataset, Window(*window))
        return samples if self._is_stored else self.layout.interpret(samples)

    def _as_stored(self) -> Scene:
        stored_scene = copy.copy(self)
        stored_scene._is_stored = True  # noqa: SLF001
        stored_scene.shape = (*self.shape[:2], len(self.layout.data_indexes))
        stored_scene.bands, stored_scene.white_level = (), None
        return stored_scene


def open_gdal_scenes(path: Path) -> list[Scene]:
    """Open each page of a TIFF, or the one scene of another format."""
    with configure_gdal(), open_dataset(path.absolute()) as dataset:
        if dataset.count == 0 and dataset.subdatasets:
            return [_stack_variables(dataset.subdatasets, path)]
        if dataset.driver == "GTiff" and dataset.subdatasets:
            return [_open_subdataset(name, str(path)) for name in dataset.subdatasets]
        return [GdalScene(dataset, str(path))]


def _open_subdataset(dataset_name: str, name: str) -> GdalScene:
    with open_dataset(dataset_name) as dataset:
        return GdalScene(dataset, name)


def _stack_variables(dataset_names: list[str], path: Path) -> Scene:
    """Stack the variables of a container such as NetCDF as bands that have their names."""
    scenes = []
    for dataset_name in dataset_names:
        variable = dataset_name.rpartition(":")[2].strip("/")
        if variable.lower() not in _COORDINATE_VARIABLES:
            scene = _open_subdataset(dataset_name, f"the variable {variable} of {path}")
            suffixes = [f" {index + 1}" for index in range(len(scene.bands))]
            scene.bands = [
                band._replace(description=band.description or variable + suffix)
                for band, suffix in zip(
                    scene.bands, suffixes if suffixes[1:] else [""], strict=False
                )
            ]
            scenes.append(scene)
    # Smaller variables without georeferencing are metadata, such as the bounds of an axis.
    largest_size = max((scene.shape[:2] for scene in scenes), key=math.prod)
    images = [scene for scene in scenes if scene.grid or scene.shape[:2] == largest_size]
    return StackedScene(images, str(path))


def _read_class_names(dataset: Any) -> dict[int, str]:
    """Read the tags that `pcanet map` writes, or the category names in a .aux.xml file."""
    names = {
        int(key.removeprefix(CLASS_NAME_TAG_PREFIX)): name
        for key, name in dataset.tags(1).items()
        if key.startswith(CLASS_NAME_TAG_PREFIX)
        and key.removeprefix(CLASS_NAME_TAG_PREFIX).isdecimal()
    }
    for file_name in dataset.files:
        if file_name.endswith(".aux.xml"):
            with suppress(ElementTree.ParseError):  # GDAL also ignores a malformed side-car
                categories = ElementTree.parse(file_name).iterfind(".//CategoryNames/Category")
                names |= {value: item.text for value, item in enumerate(categories) if item.text}
    return names
