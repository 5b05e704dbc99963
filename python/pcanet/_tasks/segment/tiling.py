"""Tiled evaluation of per-pixel features. A halo makes the result independent of the tiling."""

import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..._features.pixels import PixelFeatures
from ..._images.batches import as_kernel_dtype
from ..._images.scenes import Scene, Window, compute_valid_mask
from ..._runtime.native import core
from ..._runtime.types import Array, Pair

_FILE_BLOCK_SIZE = 256  # tiles consist of whole blocks of a tiled raster file
_MAX_TILE_SIZE, _MAX_TILE_BYTES = 1024, 1 << 28


def choose_tile_size(n_bands: int, n_outputs: int) -> int:
    """Return the side of the largest tile whose inputs and outputs fit in the memory budget."""
    size = math.isqrt(_MAX_TILE_BYTES // (8 * n_bands + 8 * n_outputs))
    return min(max(1, size // _FILE_BLOCK_SIZE) * _FILE_BLOCK_SIZE, _MAX_TILE_SIZE)


class Tile(NamedTuple):
    """The pixels of a window and of its halo."""

    window: Window  # in scene coordinates, without the halo
    batch: Array  # (1, h, w, c), with the halo
    valid_mask: Array | None  # (h, w), with the halo; None if all pixels are valid
    origin: Pair  # the scene coordinates of the first pixel of `batch`

    @property
    def interior(self) -> Window:
        """`window` in the coordinates of `batch`."""
        return self.window.relative_to(self.origin)

    @property
    def nodata_mask(self) -> Array | None:
        """The no-data pixels of `window`, or None if the tile and its halo have none."""
        return None if self.valid_mask is None else ~self.valid_mask[self.interior]

    @property
    def data_mask(self) -> Array:
        """The valid pixels of `window`."""
        mask = self.valid_mask
        return np.ones(self.window.size, bool) if mask is None else mask[self.interior]


@dataclass(frozen=True)
class Tiler:
    """Reads and evaluates the tiles of one scene. Its scratch buffers are not thread-safe."""

    features: PixelFeatures
    scene: Scene
    scale_factor: float  # converts the scene's values to the scale of training
    n_threads: int

    @cached_property
    def _pyramid(self) -> core.Pyramid:
        return self.features.create_pyramid()

    def add_halo(self, window: Window) -> Window:
        """Return the aligned window of the scene that the features of `window` depend on."""
        alignment, spans = self.features.alignment, []
        for span in window:
            # Both ends are aligned, since upsampling reads the next pixel of the coarsest level.
            start, stop = span.start // alignment, math.ceil(span.stop / alignment)
            spans.append(slice(start * alignment, stop * alignment))
        return Window(*spans).expand(self.features.halo, self.scene.shape)

    def read_tile(self, window: Window) -> Tile:
        padded_window = self.add_halo(window)
        pixels = self.scene.read(padded_window)
        values = np.asarray(pixels)
        if self.scale_factor != 1:
            values = values * self.scale_factor
        return Tile(
            window, as_kernel_dtype(values[None]), compute_valid_mask(pixels), padded_window.corner
        )

    def read_tiles(self, windows: list[Window]) -> Iterator[Tile]:
        """Yield the tile of each window. With several threads, the next one is prefetched."""
        if self.n_threads == 1 or len(windows) == 1:
            yield from map(self.read_tile, windows)
            return
        with ThreadPoolExecutor(1) as executor:
            yield from executor.map(self.read_tile, windows, buffersize=1)

    def compute_raw_features(self, tile: Tile, positions: Array) -> Array:
        """Return the raw features at (n, 2) scene coordinates, which are in row-major order."""
        indices = np.ravel_multi_index(tuple((positions - tile.origin).T), tile.batch.shape[1:3])
        out = np.empty((len(positions), self.features.n_columns), np.float32)
        core.compute_pixel_features(
            self._pyramid, tile.batch, tile.valid_mask, indices, out, self.n_threads
        )
        return out

    def compute_features(self, tile: Tile) -> Array:
        """Return the standardized features of the tile's valid pixels, in row-major order."""
        positions = np.argwhere(tile.data_mask) + tile.window.corner
        return self.features.standardize(self.compute_raw_features(tile, positions))

    def compute_scores(self, tile: Tile, weights: Array, intercepts: Array) -> tuple[Array, Array]:
        """Apply (n_features, n_classes) `weights` to the raw features, without storing those.

        Return the (n_classes, h, w) scores and their (h, w) argmax.
        """
        scores = np.empty((len(intercepts), *tile.window.size), np.float32)
        class_indices = np.empty(tile.window.size, np.int32)
        core.compute_pixel_scores(
            self._pyramid,
            tile.batch,
            tile.valid_mask,
            tile.interior.corner,
            weights,
            intercepts,
            scores,
            class_indices,
            self.n_threads,
        )
        return scores, class_indices
