"""Opening of label files, and their pairing with scenes by file name and by page."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from .._images.scenes import Color, Scene
from .._runtime.types import PathLike
from ..io.decode import IMAGE_SUFFIXES
from .label_images import open_label_pages
from .opening import Paths, is_tiff_stack, list_paths, open_stack
lazy from .vector_labels import VectorLabels

VECTOR_SUFFIXES = (".geojson", ".json", ".gpkg", ".shp", ".fgb", ".kml", ".gml", ".zip")
_SCENE_SUFFIXES = (*IMAGE_SUFFIXES, ".npy", ".vrt", ".nc", ".img")


def open_marks(
    path: PathLike,
    scene: Scene | None = None,
    colours: Mapping[int, Color] | None = None,
    *,
    label_column: str | None = None,
) -> Scene:
    """Open the labels of one scene.

    The values of a single-band or indexed image are class IDs. Each color of an RGB image is one
    class. No-data and transparent pixels are unlabeled; for other images, the `ignore_index` of
    `PixelClassifier` decides. Vector labels need the `geo` extra.

    Parameters
    ----------
    path : str or path-like
        A label image, or a GeoJSON, GeoPackage or shapefile.
    scene : Scene, default=None
        The labeled scene. Vector labels are rasterized onto its grid, and require it. The pixels
        of an RGB image that was painted over it are unlabeled where they equal it.
    colours : mapping of int to (red, green, blue), default=None
        The class IDs to give to these colors. Other colors are numbered from blue to red.
    label_column : str, default=None
        The attribute of the vector features that holds class IDs or class names, as "column" or
        "layer.column". It may be omitted if there is only one.

    Returns
    -------
    Scene
        One band of class IDs, with the attributes `colours` and `class_names`.
    """
    layers = _open_layers(Path(path), [scene] if scene else [], colours or {}, label_column)
    if len(layers) > 1:
        raise ValueError(
            f"{path} is a stack of {len(layers)} pages; open it with "
            "pcanet.maps.open_labeled_scenes"
        )
    return layers[0]


def open_labeled_scenes(
    paths: Paths, marks: PathLike, *, label_column: str | None = None, match_bands: bool = True
) -> tuple[list[Scene], list[Scene]]:
    """Open scenes with their labels, as `pcanet train --marks` does.

    Parameters
    ----------
    paths : str, path-like or sequence of these
        The files of one scene or stack, or directories in which files of one name form a scene.
    marks : str or path-like
        A label file, or a directory of them with the names of the scenes. One vector file may
        label a directory of georeferenced scenes.
    label_column : str, default=None
        As for `open_marks`.
    match_bands : bool, default=True
        As for `open_scene`.

    Returns
    -------
    scenes, labels : list of Scene
        The arguments of `PixelClassifier.fit`, with one entry for each page of each scene.
    """
    image_paths, marks = list_paths(paths), Path(marks)
    scenes: list[Scene] = []
    layers: list[Scene] = []
    if marks.suffix.lower() in VECTOR_SUFFIXES and image_paths[0].is_dir():
        features = VectorLabels.read(marks, label_column)
        for files in group_scene_files(image_paths).values():
            scenes += open_stack(files, match_bands=match_bands, unnamed_axis="bands")
        if scenes_without_grid := [scene for scene in scenes if scene.grid is None]:
            raise ValueError(
                f"{scenes_without_grid[0].name} is not georeferenced, so it needs its own labels"
            )
        return scenes, [features.rasterize(scene) for scene in scenes]
    for files, label_path in _pair_files(image_paths, marks):
        pages = _open_pages(files, label_path, match_bands)
        page_layers = _open_layers(label_path, pages, {}, label_column)
        if len(page_layers) != len(pages):
            raise ValueError(
                f"{files[0]} has {len(pages)} pages, but {label_path} labels {len(page_layers)}; "
                "give one page of labels for each page, empty where nothing is labeled"
            )
        scenes += pages
        layers += page_layers
    return scenes, layers


def group_scene_files(directories: Sequence[Path]) -> dict[str, list[Path]]:
    """Return, for each file stem, its file in each of the directories."""
    indexes = [_index_by_stem(directory, _SCENE_SUFFIXES) for directory in directories]
    files = {stem: path for index in indexes for stem, path in index.items()}
    if not files:
        raise ValueError(f"{directories[0]} holds no images")
    return {stem: _look_up_stem(path, directories, indexes) for stem, path in files.items()}


def _open_pages(files: list[Path], label_path: Path, match_bands: bool) -> list[Scene]:
    """Open a scene. An unnamed TIFF axis holds pages if the labels have pages, and else bands."""
    has_pages = label_path.suffix.lower() not in VECTOR_SUFFIXES and is_tiff_stack(label_path)
    return open_stack(
        files, match_bands=match_bands, unnamed_axis="pages" if has_pages else "bands"
    )


def _open_layers(
    path: Path, scenes: list[Scene], known_colors: Mapping[int, Color], label_column: str | None
) -> Sequence[Scene]:
    if path.suffix.lower() not in VECTOR_SUFFIXES:
        if label_column is not None:
            raise ValueError(f"--label-column is for vector labels, but {path} is an image")
        return open_label_pages(path, scenes, known_colors)
    if not scenes:
        raise ValueError(f"{path} holds vector labels; pass the scene to rasterize them onto")
    return [VectorLabels.read(path, label_column).rasterize(scenes[0])]


def _pair_files(image_paths: list[Path], marks: Path) -> list[tuple[list[Path], Path]]:
    if not marks.is_dir():
        return [(image_paths, marks)]
    indexes = [_index_by_stem(directory, _SCENE_SUFFIXES) for directory in image_paths]
    label_paths = _index_by_stem(marks, (*_SCENE_SUFFIXES, *VECTOR_SUFFIXES)).values()
    if not label_paths:
        raise ValueError(f"{marks} holds no label files")
    return [(_look_up_stem(path, image_paths, indexes), path) for path in label_paths]


def _look_up_stem(
    path: Path, directories: Sequence[Path], indexes: list[dict[str, Path]]
) -> list[Path]:
    for directory, index in zip(directories, indexes, strict=True):
        if path.stem not in index:
            raise ValueError(f"{path} has no image of the same name in {directory}")
    return [index[path.stem] for index in indexes]


def _index_by_stem(directory: Path, suffixes: Sequence[str]) -> dict[str, Path]:
    if not directory.is_dir():
        raise ValueError(f"{directory} must be a directory of images, like the other arguments")
    files: dict[str, Path] = {}
    for path in sorted(directory.iterdir()):
        is_listed = path.suffix.lower() in suffixes and not path.name.startswith(".")
        if is_listed and files.setdefault(path.stem, path) != path:
            raise ValueError(f"{files[path.stem]} and {path} have one name; keep one of them")
    return files
