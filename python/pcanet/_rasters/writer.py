"""Writing of rasters by windows: a TIFF of one or more pages, or a PNG."""

import os
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import rasterio
import rasterio.shutil
from tifffile import TiffFile

from .._images.scenes import Color, Scene, Window
from .._runtime.types import Array
from ..io.gdal import configure_gdal, open_dataset
from ..io.writing import create_atomic_path
from .gdal_scenes import CLASS_NAME_TAG_PREFIX

type WriteWindow = Callable[[int, Window, Array], None]

TIFF_SUFFIXES = (".tif", ".tiff")
_AUXILIARY_SUFFIX = ".aux.xml"
_SIDECAR_SUFFIXES = (_AUXILIARY_SUFFIX, ".ovr", ".msk", ".msk.ovr", ".vat.dbf")
_MAX_CLASSIC_TIFF_BYTES = 2 << 30  # uncompressed
_MAX_STRIPED_WIDTH = 4096  # ImageJ reads only strips, but a row of wider ones overflows the cache
_PNG_END = b"IEND\xaeB`\x82"


@dataclass(frozen=True)
class RasterSpec:
    """The bands of an output raster."""

    dtype: np.dtype[Any]
    nodata: float
    band_descriptions: Sequence[str] = ("",)  # one for each band
    colors: Mapping[int, Color] = field(default_factory=dict)  # the palette of a single band
    class_names: Mapping[int, str] = field(default_factory=dict)


@contextmanager
def open_raster_writer(
    path: Path, scenes: Sequence[Scene], spec: RasterSpec, overwrite: bool = True
) -> Iterator[WriteWindow]:
    """Create a raster with one page for each scene, with the size and the grid of that scene.

    The function that it provides takes a page index, a window and (bands, h, w) values. Pages must
    be written in order. The file appears complete or not at all.
    """
    is_png = path.suffix.lower() not in TIFF_SUFFIXES
    with (
        tempfile.TemporaryDirectory(prefix="pcanet-") as directory,
        create_atomic_path(path, overwrite=overwrite) as partial,
        configure_gdal(OSError, f"cannot write {path}: "),
    ):
        partial_sidecar = Path(f"{partial}{_AUXILIARY_SUFFIX}")
        pages = _TiffPages(Path(directory, "map.tif") if is_png else partial, scenes, spec, is_png)
        try:
            yield pages.write
            pages.close()
            if not pages.is_complete() or (is_png and not _convert_to_png(pages.path, partial)):
                raise OSError(f"cannot write all of {path}; is the disk full?")
            auxiliary_metadata = _build_auxiliary_metadata(partial_sidecar, spec.class_names)
        finally:
            pages.close()
            partial_sidecar.unlink(missing_ok=True)
    # A viewer would combine the new pixels with the side-cars of the file that was replaced.
    for suffix in _SIDECAR_SUFFIXES:
        Path(f"{path}{suffix}").unlink(missing_ok=True)
    if auxiliary_metadata:
        with create_atomic_path(Path(f"{path}{_AUXILIARY_SUFFIX}")) as partial:
            partial.write_bytes(auxiliary_metadata)


class _TiffPages:
    """A TIFF whose pages are created one after another."""

    def __init__(self, path: Path, scenes: Sequence[Scene], spec: RasterSpec, is_png: bool) -> None:
        self.path, self._scenes, self._spec, self._is_png = path, scenes, spec, is_png
        self._dataset: Any = None
        self._page_index = -1

    def write(self, page_index: int, window: Window, values: Array) -> None:
        if page_index != self._page_index:
            self.close()
            self._dataset, self._page_index = self._create_page(page_index), page_index
        self._dataset.write(values, window=rasterio.windows.Window.from_slices(*window))

    def close(self) -> None:
        if self._dataset is not None:
            self._dataset.close()

    def is_complete(self) -> bool:
        """GDAL writes the last blocks on closing, and does not raise if the disk is full then."""
        file_size = self.path.stat().st_size
        with TiffFile(self.path) as tiff:
            return len(tiff.pages) == len(self._scenes) and all(
                len(page.databytecounts) > 0
                and min(page.databytecounts) > 0
                and np.add(page.dataoffsets, page.databytecounts).max() <= file_size
                for page in tiff.pages
            )

    def _create_page(self, page_index: int) -> Any:
        spec, (height, width, _) = self._spec, self._scenes[page_index].shape
        grid, band_count = self._scenes[page_index].grid, len(spec.band_descriptions)
        pixel_count = sum(scene.shape[0] * scene.shape[1] for scene in self._scenes)
        profile = {
            "driver": "GTiff",
            "count": band_count,
            "height": height,
            "width": width,
            "dtype": spec.dtype,
            "nodata": spec.nodata,
            "tiled": grid is not None or width > _MAX_STRIPED_WIDTH,
            "compress": "deflate",
            "zlevel": 1,
            "predictor": 3 if grid and spec.dtype.kind == "f" else 1,
            "interleave": "band",
        }
        if page_index > 0:
            profile["APPEND_SUBDATASET"] = "YES"
        elif pixel_count * band_count * spec.dtype.itemsize > _MAX_CLASSIC_TIFF_BYTES:
            profile["bigtiff"] = "YES"
        if grid is not None:
            profile |= {"crs": grid.crs or rasterio.CRS(), "rpcs": grid.rpcs}
            profile |= (
                {"gcps": grid.gcps} if grid.transform is None else {"transform": grid.transform}
            )
        dataset = open_dataset(os.fspath(self.path), "w", **profile)
        # PNG has no 16-bit palette, and few programs other than GDAL read one in a TIFF.
        if spec.colors and (spec.dtype == np.uint8 or (grid and not self._is_png)):
            dataset.write_colormap(1, {int(spec.nodata): (0, 0, 0), **spec.colors})
        if any(spec.band_descriptions):
            dataset.descriptions = spec.band_descriptions
        names = {
            f"{CLASS_NAME_TAG_PREFIX}{value}": name for value, name in spec.class_names.items()
        }
        dataset.update_tags(1, **names)
        return dataset


def _convert_to_png(source: Path, target: Path) -> bool:
    """Copy the raster, and return whether the PNG is complete."""
    rasterio.shutil.copy(source, target, driver="PNG")
    with open(target, "rb") as file:
        file.seek(max(0, target.stat().st_size - len(_PNG_END)))
        return file.read() == _PNG_END


def _build_auxiliary_metadata(sidecar: Path, class_names: Mapping[int, str]) -> bytes:
    """Return what GDAL could not store in the raster itself, with the names for a GIS legend."""
    if not class_names:
        return sidecar.read_bytes() if sidecar.exists() else b""
    root = (
        ElementTree.parse(sidecar).getroot()
        if sidecar.exists()
        else ElementTree.Element("PAMDataset")
    )
    band = root.find("PAMRasterBand")
    if band is None:
        band = ElementTree.SubElement(root, "PAMRasterBand", band="1")
    categories = ElementTree.SubElement(band, "CategoryNames")
    for value in range(max(class_names) + 1):
        ElementTree.SubElement(categories, "Category").text = class_names.get(value, "")
    return bytes(ElementTree.tostring(root, "utf-8"))
