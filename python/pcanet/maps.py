"""Scenes and labels from files, and maps to files, for `PixelClassifier`."""

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
from tqdm import tqdm

from ._images.scenes import Scene, SceneLike, Window, as_scenes, detach_scene, list_scene_files
from ._rasters.opening import open_scene, open_stack
from ._rasters.pairing import open_labeled_scenes, open_marks
from ._rasters.writer import TIFF_SUFFIXES, RasterSpec, open_raster_writer
from ._runtime.threads import resolve_thread_count
from ._runtime.types import Array, PathLike
from ._tasks.segment.colors import assign_colors
from ._tasks.segment.estimator import PixelClassifier
from ._tasks.segment.mapper import Mapper, MapTile
from ._tasks.segment.prediction import create_mapper
from .io.writing import check_outputs_are_not_inputs
lazy from .dask import run_on_cluster

__all__ = ["Scene", "open_labeled_scenes", "open_marks", "open_scene", "open_stack", "write_map"]

_PENDING_TILES_PER_THREAD = 4


def write_map(
    model: PixelClassifier,
    scene: SceneLike | Sequence[SceneLike],
    path: PathLike,
    *,
    probabilities: PathLike | None = None,
    scheduler: str | None = None,
    overwrite: bool = True,
) -> dict[int, int]:
    """Predict a scene tile by tile, and write its map.

    The map has the scene's georeferencing, a color table, the class names, and `model.nodata_` as
    its no-data value. Each file appears complete or not at all.

    Parameters
    ----------
    model : PixelClassifier
        A fitted model.
    scene : Scene, array of shape (h, w) or (h, w, c), or list of these
        The image. A list, as from `open_stack`, gives a TIFF with a page for each image.
    path : str or path-like
        The map: a .tif or a .png file.
    probabilities : str or path-like, default=None
        A further .tif file, with a float32 band for each class.
    scheduler : str, default=None
        The address of a Dask scheduler whose workers see the scene's files at the same paths.
    overwrite : bool, default=True
        Whether to replace an existing file. If False, that raises a FileExistsError.

    Returns
    -------
    dict of int to int
        The pixel count of `model.nodata_` and of each class.
    """
    scenes = as_scenes(scene, "image")
    paths = [Path(name) for name in (path, probabilities) if name is not None]
    _check_outputs(model, scenes, paths)
    mapper = create_mapper(model, scenes[0])
    values = [model.nodata_, *model.classes_.tolist()]
    counts = np.zeros(max(values) + 1, int)
    with ExitStack() as stack:
        writers = [
            stack.enter_context(open_raster_writer(output, scenes, spec, overwrite))
            for output, spec in zip(paths, _describe_outputs(model), strict=False)
        ]

        def write_tile(page_index: int, tile: MapTile) -> Array:
            writers[0](page_index, tile.window, tile.labels[None])
            if tile.probabilities is not None:
                writers[1](page_index, tile.window, tile.probabilities)
            return np.bincount(tile.labels.ravel(), minlength=len(counts))

        # With several threads, a tile is compressed while the next one is computed.
        executor = stack.enter_context(ThreadPoolExecutor(1))
        apply = partial(executor.map, buffersize=1) if mapper.tiler.n_threads > 1 else map
        for page_index, page in enumerate(scenes):
            mapper = create_mapper(model, page) if page_index else mapper
            tiles = _map_tiles(mapper, probabilities is not None, scheduler, model.n_threads)
            counts += sum(apply(partial(write_tile, page_index), tiles))
    return {value: int(counts[value]) for value in values}


def _check_outputs(model: PixelClassifier, scenes: list[Scene], paths: list[Path]) -> None:
    for path, suffixes in zip(paths, ((*TIFF_SUFFIXES, ".png"), TIFF_SUFFIXES), strict=False):
        if path.suffix.lower() not in suffixes:
            raise ValueError(f"{path} must end in {' or '.join(suffixes)}")
    if len(scenes) > 1 and paths[0].suffix.lower() not in TIFF_SUFFIXES:
        raise ValueError(f"{paths[0]} must end in .tif to hold the maps of {len(scenes)} pages")
    if len({path.resolve() for path in paths}) < len(paths):
        raise ValueError("the map and the probabilities need a file each")
    if len(paths) > 1 and not hasattr(model, "predict_proba"):
        raise ValueError("this model's classifier gives no probabilities")
    check_outputs_are_not_inputs(paths, list_scene_files(*scenes))


def _describe_outputs(model: PixelClassifier) -> tuple[RasterSpec, RasterSpec]:
    """Return the specifications of the map and of the probabilities."""
    colors, names = assign_colors(model.classes_, model.colours_), model.class_names_
    descriptions = [names.get(class_id, f"class {class_id}") for class_id in colors]
    return (
        RasterSpec(model.classes_.dtype, model.nodata_, colors=colors, class_names=names),
        RasterSpec(np.dtype(np.float32), np.nan, descriptions),
    )


def _map_tiles(
    mapper: Mapper, with_probabilities: bool, scheduler: str | None, n_threads: int | None
) -> Iterable[MapTile]:
    if not scheduler:
        return mapper.map_tiles(with_probabilities)
    scene, windows = mapper.tiler.scene, mapper.windows
    worker_threads = 1 if n_threads in (None, -1) else resolve_thread_count(n_threads)
    template = mapper.with_scene(detach_scene(scene, Window.whole((1, 1))), worker_threads)
    tasks = ((window, detach_scene(scene, mapper.tiler.add_halo(window))) for window in windows)
    map_task = partial(_map_detached_tile, template, with_probabilities)
    tiles = run_on_cluster(scheduler, map_task, tasks, _PENDING_TILES_PER_THREAD)
    return tqdm(tiles, total=len(windows), unit=" tiles", disable=not mapper.verbose)  # type: ignore[no-any-return]


def _map_detached_tile(
    template: Mapper, with_probabilities: bool, task: tuple[Window, Scene]
) -> MapTile:
    window, scene = task
    mapper = template.with_scene(scene, template.tiler.n_threads)
    return mapper.map_tile(mapper.tiler.read_tile(window), with_probabilities)
