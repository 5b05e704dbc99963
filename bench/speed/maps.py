"""Speed of PixelClassifier and of `pcanet map`."""

import resource
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
lazy import rasterio

from pcanet import PixelClassifier, save

from ..datasets.scenes import LABEL_SAMPLERS, SCENE_NAMES, LabeledScenes, fill_scenes, load_scenes
from ..measure import run_in_subprocess, time_call, time_interleaved
from ..registry import RunOptions, register_benchmark
from ..tables import print_header, print_row
lazy from ..baselines.forest import ForestSegmenter

_SENTINEL_TILE_SIZE = 10_980
_STRIP_HEIGHT = 256


@register_benchmark("speed.maps")
def time_maps(options: RunOptions) -> None:
    """PixelClassifier against scikit-image's features and a random forest.

    The baseline's no-data pixels are filled beforehand. The two models differ, so their outputs
    are compared by accuracy.maps.
    """
    print_header("Scene", "Threads", "Predict, ns per pixel", "Speedup", "Train, s", "Speedup")
    time_pair = partial(time_interleaved, check=None, rounds=1)
    n_trees = options.select(100, quick=3)
    for name, train, test, label_masks in _load_timed_scenes(options):
        filled_test, *filled_train = fill_scenes([test.images[0], *train.images])
        for n_threads in options.select((1, 2), quick=(1,)):
            model, baseline = (
                PixelClassifier(n_threads=n_threads),
                ForestSegmenter(n_threads, n_trees),
            )
            fits = {
                "pcanet": partial(model.fit, train.images, label_masks),
                "forest": partial(baseline.fit, filled_train, label_masks),
            }
            predictions = {
                "pcanet": partial(model.predict, test.images[0]),
                "forest": partial(baseline.predict, filled_test),
            }
            fit_seconds, predict_seconds = time_pair(fits), time_pair(predictions)
            print_row(
                name,
                n_threads,
                f"{1e9 * predict_seconds['pcanet'] / test.masks[0].size:.0f}",
                f"{predict_seconds['forest'] / predict_seconds['pcanet']:.0f}x",
                f"{fit_seconds['pcanet']:.2f}",
                f"{fit_seconds['forest'] / fit_seconds['pcanet']:.1f}x",
            )


def _load_timed_scenes(
    options: RunOptions,
) -> Iterator[tuple[str, LabeledScenes, LabeledScenes, list[np.ndarray]]]:
    """Yield each data set with 5,000 labels, then a small crop, where fixed costs dominate."""
    for name in SCENE_NAMES:
        train, test = load_scenes(options, name)
        yield name, train, test, LABEL_SAMPLERS["5,000 at random"](train.masks, seed=0)
    train, test = load_scenes(options, "Membranes")
    crop = LabeledScenes([train.images[0][:128, :128]], [train.masks[0][:128, :128]])
    yield "128x128 crop", crop, test, LABEL_SAMPLERS["300 per class"](crop.masks, seed=0)


@register_benchmark("speed.large-map")
def time_large_map(options: RunOptions) -> None:
    """`pcanet map` on four Landsat bands, tiled to the size of a Sentinel-2 tile."""
    size = options.select(_SENTINEL_TILE_SIZE, quick=1000)
    train, _ = load_scenes(options, "Landsat")
    pixels = (30 * fill_scenes(train.images)[0][..., :4]).astype(np.uint16)
    model = PixelClassifier().fit(pixels, LABEL_SAMPLERS["300 per class"](train.masks, seed=0)[0])
    with tempfile.TemporaryDirectory() as directory:
        model_path, scene_path, map_path = (
            Path(directory, name) for name in ("model.pcanet", "scene.tif", "map.tif")
        )
        save(model, model_path)
        run_in_subprocess(_write_large_scene, scene_path, pixels, size)
        command = [sys.executable, "-m", "pcanet", "map", model_path, scene_path, "-o", map_path]
        seconds, peak_bytes = run_in_subprocess(_measure_command, command)
        _check_map(model, scene_path, map_path, window_size=min(size, 2600))
    print_header("File to file", "Seconds", "Peak GB")
    print_row(f"{size:,} x {size:,}, 4 uint16 bands", f"{seconds:.1f}", f"{peak_bytes / 1e9:.2f}")


def _measure_command(command: list[str | Path]) -> tuple[float, int]:
    """Return the seconds and the peak resident bytes of `command`."""
    _, seconds = time_call(partial(subprocess.run, command, check=True, capture_output=True))
    return seconds, 1024 * resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss


def _write_large_scene(path: Path, pixels: np.ndarray, size: int) -> None:
    """Write reflected copies of `pixels` plus noise, with a no-data corner as at a swath edge."""
    source_rows, source_columns = (
        np.pad(np.arange(length), (0, size), "symmetric")[:size] for length in pixels.shape[:2]
    )
    grid = {"crs": "EPSG:32617", "transform": rasterio.Affine(10, 0, 600000, 0, -10, 4000000)}
    layout = {"count": 4, "dtype": "uint16", "nodata": 0, "tiled": True, "compress": "deflate"}
    rng, corner_width = np.random.default_rng(0), 4000 * size // _SENTINEL_TILE_SIZE
    with rasterio.open(path, "w", "GTiff", size, size, zlevel=1, **grid, **layout) as raster:
        for top in range(0, size, _STRIP_HEIGHT):
            rows = np.arange(top, min(top + _STRIP_HEIGHT, size))
            strip = pixels[source_rows[rows]][:, source_columns]
            strip += rng.integers(30, size=strip.shape, dtype=np.uint16)
            strip[2 * rows[:, None] + np.arange(size) < corner_width] = 0
            raster.write(np.moveaxis(strip, 2, 0), window=((top, rows[-1] + 1), (0, size)))


def _check_map(model: PixelClassifier, scene_path: Path, map_path: Path, window_size: int) -> None:
    """Check the map's grid, and compare its top left window with `model.predict`."""
    window = (0, window_size), (0, window_size)
    interior = np.s_[:-200, :-200]  # The window's edge lacks the context of the whole scene.
    with rasterio.open(scene_path) as scene, rasterio.open(map_path) as output:
        for attribute in ("crs", "transform", "shape"):
            assert getattr(output, attribute) == getattr(scene, attribute), attribute
        expected = model.predict(scene.read(window=window, masked=True).transpose(1, 2, 0))
        np.testing.assert_array_equal(output.read(1, window=window)[interior], expected[interior])
