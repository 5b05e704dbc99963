"""Opening of files as scenes. The kind of file selects the reader; its size never does."""

import os
from collections.abc import Sequence
from io import BufferedReader
from pathlib import Path

from PIL import Image, ImageSequence
from tifffile import TiffFile

from .._images.decoded_image import DecodedImage
from .._images.pillow import convert_pillow_image
from .._images.scenes import Scene
from .._runtime.types import PathLike
from ..io.decode import (
    IMAGE_SUFFIXES,
    TIFF_SIGNATURES,
    is_geospatial_jp2,
    read_decoded_image,
    report_decoding_errors,
)
from ..io.sidecars import has_georeferencing_sidecar, has_metadata_sidecar
from ..io.tiff import is_gdal_tiff
from ..io.tiff_layout import find_all_arrays, find_first_array
from .array_scenes import DecodedScene, open_npy_scene
from .tiff_scenes import open_tiff_scenes
from .views import StackedScene, get_bands
lazy from .gdal_scenes import open_gdal_scenes

type Paths = PathLike | Sequence[PathLike]

_ANIMATED_SUFFIXES = (".gif", ".png", ".apng", ".webp")


def open_scene(paths: Paths, *, match_bands: bool = True) -> Scene:
    """Open one image, which may be larger than memory.

    The values are physical ones if the file declares a scale or an offset, and a palette gives
    RGB. The variables of a NetCDF file become bands.

    Parameters
    ----------
    paths : str, path-like or sequence of these
        One file, or several files of one extent whose bands are stacked in this order. Coarser
        bands are resampled to the finest.
    match_bands : bool, default=True
        Whether a model matches the bands to its own by their descriptions or file names. If
        False, it takes them in the given order.

    Returns
    -------
    Scene
        The scene, which `PixelClassifier` takes in place of an array.

    Raises
    ------
    ValueError
        If the grids of the files differ, or if a file holds a stack; see `open_stack`.
    """
    scenes = open_stack(paths, match_bands=match_bands, unnamed_axis="bands")
    if len(scenes) > 1:
        raise ValueError(
            f"{list_paths(paths)[0]} is a stack of {len(scenes)} pages; open it with "
            "pcanet.maps.open_stack, which returns a scene for each page"
        )
    return scenes[0]


def open_stack(
    paths: Paths, *, match_bands: bool = True, unnamed_axis: str = "pages"
) -> list[Scene]:
    """Open each page of a multi-page image, such as a Z-stack or a time series.

    Parameters
    ----------
    paths : str, path-like or sequence of these
        As for `open_scene`. All the files must have the same number of pages.
    match_bands : bool, default=True
        As for `open_scene`.
    unnamed_axis : {"pages", "bands"}, default="pages"
        The meaning of the third axis of a TIFF array that does not name its axes.

    Returns
    -------
    list of Scene
        One scene for each page. OME and ImageJ channels are bands, not pages.
    """
    if unnamed_axis not in ("pages", "bands"):
        raise ValueError(f'unnamed_axis must be "pages" or "bands", not {unnamed_axis!r}')
    files = list_paths(paths)
    stacks = [open_pages(path, unnamed_axis == "pages") for path in files]
    for path, stack in zip(files, stacks, strict=True):
        if len(stack) != len(stacks[0]):
            raise ValueError(f"{files[0]} has {len(stacks[0])} pages, but {path} has {len(stack)}")
    scenes = [_stack_files(pages, files) for pages in zip(*stacks, strict=True)]
    for scene in scenes if not match_bands else ():
        scene.bands = [band._replace(description=None, file_name=None) for band in scene.bands]
    return scenes


def open_pages(path: Path, unnamed_axis_is_stack: bool) -> list[Scene]:
    """Open each page of one file."""
    if path.is_dir():
        raise ValueError(f"{path} is a directory; name the files of one scene")
    if path.suffix.lower() == ".npy":
        return [open_npy_scene(path)]
    with report_decoding_errors(path):
        scenes = _open_with_reader(path, unnamed_axis_is_stack)
    return name_pages(scenes, path)


def name_pages[S: Scene](scenes: list[S], path: Path) -> list[S]:
    for page_number, scene in enumerate(scenes if len(scenes) > 1 else (), 1):
        scene.name = f"page {page_number} of {path}"
    return scenes


def is_gdal_file(path: Path) -> bool:
    """Check whether the file is a geospatial raster, by its format, its tags or its side-cars."""
    with report_decoding_errors(path), open(path, "rb") as file:
        has_sidecar = has_metadata_sidecar(path) or has_georeferencing_sidecar(path)
        if _is_tiff(path, file):
            return is_gdal_tiff(TiffFile(file), has_sidecar)
        is_image = path.suffix.lower() in IMAGE_SUFFIXES
        return has_sidecar or not is_image or is_geospatial_jp2(file)


def is_tiff_stack(path: Path) -> bool:
    """Check for a TIFF with several planes, if an unnamed axis is taken as an axis of a stack."""
    with report_decoding_errors(path), open(path, "rb") as file:
        if not _is_tiff(path, file):
            return False
        return sum(array.plane_count for array in find_all_arrays(TiffFile(file), True)) > 1


def _is_tiff(path: Path, file: BufferedReader) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES and file.peek(2).startswith(TIFF_SIGNATURES)


def _open_with_reader(path: Path, unnamed_axis_is_stack: bool) -> list[Scene]:
    with open(path, "rb") as file:
        is_tiff = _is_tiff(path, file)
        if is_gdal_file(path):
            scenes = open_gdal_scenes(path)
            if is_tiff and len(scenes) > 1:
                array = find_first_array(TiffFile(file), unnamed_axis_is_stack)
                if array.plane_count == 1 and len(array.pages) == len(scenes):
                    return [StackedScene(scenes, str(path))]
            return scenes
        if is_tiff:
            return open_tiff_scenes(TiffFile(file), file, path, unnamed_axis_is_stack)
    decoded_image = read_decoded_image(path)
    if path.suffix.lower() in _ANIMATED_SUFFIXES:
        with Image.open(path) as image:
            if getattr(image, "n_frames", 1) > 1:
                frames = map(convert_pillow_image, ImageSequence.Iterator(image))
                return [DecodedScene(DecodedImage(pixels), path) for pixels in frames]
    return [DecodedScene(decoded_image, path)]


def list_paths(paths: Paths) -> list[Path]:
    files = [Path(paths)] if isinstance(paths, str | os.PathLike) else list(map(Path, paths))
    if not files:
        raise ValueError("a scene needs at least one file")
    return files


def _stack_files(scenes: Sequence[Scene], paths: list[Path]) -> Scene:
    """Stack one scene from each file, and record which file each band comes from."""
    if len(scenes) == 1:
        return scenes[0]
    names = [path.stem for path in paths]
    if len(set(names)) < len(names):  # as with one directory for each band
        names = [f"{path.absolute().parent.name}/{path.stem}" for path in paths]
    bands = [
        band._replace(file_name=name if scene.shape[2] == 1 else f"{name} band{index}")
        for scene, name in zip(scenes, names, strict=True)
        for index, band in enumerate(get_bands(scene), 1)
    ]
    return StackedScene(scenes, f"the stack of {scenes[0].name} and {len(scenes) - 1} more", bands)
