"""Reading of the training data: windows around labeled pixels, and the features of those pixels."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..._features.pixels import PixelFeatures
from ..._images.no_data import fill_no_data
from ..._images.scenes import Window, apply_mask, compute_valid_mask
from ..._rasters.labels import LabelScene
from ..._runtime.types import Array
from .inputs import ScaledScene
from .sampling import group_by_tile
from .tiling import Tiler, choose_tile_size

_WINDOW_COUNT, _WINDOW_RADIUS = 12, 64
_MAX_COVERAGE = 2  # the windows' total area over that of the scenes
_RANDOM_PIXEL_COUNT = 3000


class TrainingWindow(NamedTuple):
    batch: Array  # (1, h, w, c) float64 on the scale of training, with no-data filled
    labels: Array  # (h, w)
    is_valid: Array  # (h, w)


def sample_windows(
    samples: Array,
    scenes: Sequence[ScaledScene],
    layers: Sequence[LabelScene],
    rng: np.random.Generator,
) -> list[TrainingWindow]:
    """Read the windows around a few random labeled pixels that have data.

    Each class is equally likely at a window's center, so the filters also fit a rare class. Small
    scenes get fewer windows, since more would repeat the same pixels.
    """
    class_counts = np.bincount(samples["label"])[samples["label"]]
    order = np.argsort(rng.exponential(class_counts), kind="stable")  # weighted sampling
    remaining_area = _MAX_COVERAGE * sum(math.prod(scene.shape[:2]) for scene, _ in scenes)
    windows = []
    for sample in samples[order]:
        (scene, factor), (row, column) = scenes[sample["scene"]], sample["position"].tolist()
        center = Window(slice(row, row + 1), slice(column, column + 1))
        if compute_valid_mask(scene.read(center)) is not None:
            continue
        window = center.expand(_WINDOW_RADIUS, scene.shape)
        pixels = scene.read(window)
        if (is_valid := compute_valid_mask(pixels)) is None:
            is_valid = np.ones(window.size, bool)
        pixels = fill_no_data(apply_mask(np.asarray(pixels), ~is_valid[..., None]), scene.name)
        batch = np.ascontiguousarray(pixels[None], float) * factor
        windows.append(TrainingWindow(batch, layers[sample["scene"]].read_labels(window), is_valid))
        remaining_area -= is_valid.size
        if len(windows) == _WINDOW_COUNT or remaining_area <= 0:
            break
    if not windows:
        raise ValueError("all the labeled pixels are no-data in at least one band of the scene")
    return windows


class LabeledFeatures(NamedTuple):
    """Features that are not yet centered or scaled."""

    samples: Array  # the labeled pixels that have data
    features: Array  # (samples, features)
    random_features: Array  # of random pixels from the tiles that have labels


def extract_labeled_features(
    samples: Array,
    scenes: Sequence[ScaledScene],
    features: PixelFeatures,
    rng: np.random.Generator,
    n_threads: int,
) -> LabeledFeatures:
    tile_size = choose_tile_size(scenes[0].scene.shape[2], 0)
    groups, tiler, tile_results = list(group_by_tile(samples, tile_size)), None, []
    random_count = math.ceil(_RANDOM_PIXEL_COUNT / len(groups))
    for group in groups:
        tile_samples = samples[group]
        scene, factor = scenes[tile_samples["scene"].item(0)]
        if tiler is None or tiler.scene is not scene:
            tiler = Tiler(features, scene, factor, n_threads)
        start = tile_samples["position"][0] // tile_size * tile_size
        stop = np.minimum(start + tile_size, scene.shape[:2])
        tile = tiler.read_tile(Window(*map(slice, start.tolist(), stop.tolist(), strict=True)))
        random_positions = rng.integers(start, stop, (random_count, 2))
        positions = np.concatenate([tile_samples["position"], random_positions])
        order = np.lexsort(positions.T[::-1])
        if tile.valid_mask is not None:
            order = order[tile.valid_mask[*(positions[order] - tile.origin).T]]
        values = tiler.compute_raw_features(tile, positions[order])
        is_labeled = order < len(tile_samples)
        tile_results.append(
            (tile_samples[order[is_labeled]], values[is_labeled], values[~is_labeled])
        )
    return LabeledFeatures(*map(np.concatenate, zip(*tile_results, strict=True)))
