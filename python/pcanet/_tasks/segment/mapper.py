"""Application of a fitted head to the tiles of one scene."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from sklearn.base import BaseEstimator
from tqdm import tqdm

from ..._images.scenes import Scene, Window, split_into_tiles
from ..._runtime.types import Array
from .tiling import Tile, Tiler


class FusedHead(NamedTuple):
    """A linear head on unscaled features, which is applied without storing them."""

    weights: Array  # (features, classes)
    intercepts: Array


class MapTile(NamedTuple):
    window: Window
    labels: Array  # (h, w); the no-data value where the scene has no data
    probabilities: Array | None  # (classes, h, w); NaN where the scene has no data


@dataclass(frozen=True)
class Mapper:
    tiler: Tiler
    head: FusedHead | BaseEstimator
    classes: Array
    nodata: int
    tile_size: int
    verbose: bool

    @property
    def windows(self) -> list[Window]:
        return split_into_tiles(self.tiler.scene.shape, self.tile_size)

    def with_scene(self, scene: Scene, n_threads: int) -> Mapper:
        """Return the same mapper for a detached part of the scene."""
        return replace(self, tiler=replace(self.tiler, scene=scene, n_threads=n_threads))

    def read_tiles(self) -> Iterator[Tile]:
        windows = self.windows
        tiles = self.tiler.read_tiles(windows)
        yield from tqdm(tiles, total=len(windows), unit=" tiles") if self.verbose else tiles

    def map_tiles(self, with_probabilities: bool = False) -> Iterator[MapTile]:
        return (self.map_tile(tile, with_probabilities) for tile in self.read_tiles())

    def map_tile(self, tile: Tile, with_probabilities: bool) -> MapTile:
        is_missing = tile.nodata_mask
        if isinstance(self.head, FusedHead) and (is_missing is None or not is_missing.all()):
            scores, class_indices = self.tiler.compute_scores(tile, *self.head)
            labels = self.classes.take(class_indices)
            probabilities = _apply_softmax(scores) if with_probabilities else None
        else:
            labels, probabilities = self._predict_from_features(tile, with_probabilities)
        if is_missing is not None:
            labels[is_missing] = self.nodata
            if probabilities is not None:
                np.copyto(probabilities, np.nan, where=is_missing)
        return MapTile(tile.window, labels, probabilities)

    def _predict_from_features(
        self, tile: Tile, with_probabilities: bool
    ) -> tuple[Array, Array | None]:
        size, is_valid = tile.window.size, tile.data_mask
        labels = np.zeros(size, self.classes.dtype)
        shape = len(self.classes), *size
        probabilities = np.empty(shape, np.float32) if with_probabilities else None
        if is_valid.any() and not isinstance(self.head, FusedHead):
            features = self.tiler.compute_features(tile)
            labels[is_valid] = self.head.predict(features)
            if probabilities is not None:
                probabilities[:, is_valid] = self.head.predict_proba(features).T
        return labels, probabilities


def _apply_softmax(scores: Array) -> Array:
    """Apply the softmax in place, over the first axis."""
    scores -= scores.max(axis=0)
    np.exp(scores, out=scores)
    scores /= sum(scores)  # plane by plane, so that the order is the same for any tile shape
    return scores
