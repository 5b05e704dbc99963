"""Features on grids of cells: a MomentNet stage's activations and the bands, at two resolutions.

There are three levels. The first has cells of 4 pixels. The second pools it to cells of 8 pixels.
The third is the first for the image at half its size.
"""

import itertools
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from .._images.resolution import resample_images
from .._runtime.arrays import split_range
from .._runtime.state_validation import validate_state
from .._runtime.types import Array
from .moments.cascade import MomentCascade
from .moments.config import MomentNetConfig
from .moments.learning import fit_cascade

CELL_SIDES = (4, 8, 8)  # in pixels
FRAME_ALIGNMENT = 16  # The sides of an image must be multiples of this.
_TILE_SIDE, _HALO = 512, 32  # No cell depends on a pixel further away than the halo.
_PATCH_COUNT = 8000


@dataclass(frozen=True, eq=False)
class CellFeatures:
    stages: tuple[MomentCascade, ...]  # one int8 stage for each resolution

    @classmethod
    def fit(cls, images: list[Array], rng: np.random.Generator, n_threads: int) -> CellFeatures:
        """Learn the filters from float32 (h, w, c) `images`."""
        n_bands, stages = images[0].shape[2], []
        # With up to three bands, a cell's features just fit two of the widest vectors.
        n_filters = 15 if n_bands < 3 else 14 if n_bands == 3 else 22
        config = MomentNetConfig.from_parameters(
            (1, 1, n_bands),
            n_filters=[n_filters],
            patch_size=None,
            cells=1,
            scales=1,
            pooling="mean",
            pool_size=3,
            symmetry=None,
            precision="int8",
        )
        batches = [image[None] for image in images]
        for _ in range(2):
            stages.append(fit_cascade(config, batches, rng, n_threads, _PATCH_COUNT)[0])
            batches = list(map(_halve_maps, batches))
        return cls(tuple(stages))

    @property
    def n_features(self) -> int:
        n_filters, n_channels = self.stages[0].banks[0].shape[:2]
        return int(2 * n_filters + n_channels)

    def compute_levels(self, image: Array) -> list[Array]:
        """Return the (rows, columns, n_features) grid of each level of a float32 `image`."""
        batch, levels = image[None], []
        for stage in self.stages:
            activations = _halve_maps(stage.compute_stage_input(1, batch, 1.0, 1))
            batch = _halve_maps(batch)
            bands = stage.compute_stage_input(0, _halve_maps(batch), 1.0, 1)
            levels.append(np.concatenate([activations, bands], axis=3))
        return [levels[0][0], _halve_maps(levels[0])[0], levels[1][0]]

    def compute_tiled_levels(self, image: Array, n_threads: int) -> list[Array]:
        """Return the same as `compute_levels`, from tiles that fit in the cache."""
        height, width = image.shape[:2]
        shapes = ((height // side, width // side, self.n_features) for side in CELL_SIDES)
        levels = [np.empty(shape, np.float32) for shape in shapes]

        def write_tile(tile: tuple[slice, slice]) -> None:
            window = [slice(max(0, x.start - _HALO), x.stop + _HALO) for x in tile]
            grids = self.compute_levels(np.ascontiguousarray(image[*window]))
            for level, grid, side in zip(levels, grids, CELL_SIDES, strict=True):
                cells = level[*(slice(x.start // side, x.stop // side) for x in tile)]
                top, left = ((x.start - y.start) // side for x, y in zip(tile, window, strict=True))
                cells[:] = grid[top : top + cells.shape[0], left : left + cells.shape[1]]

        tiles = itertools.product(split_range(height, _TILE_SIDE), split_range(width, _TILE_SIDE))
        with ThreadPoolExecutor(n_threads) as executor:
            list(executor.map(write_tile, tiles))
        return levels

    def validate_state(self, n_bands: int) -> None:
        validate_state(len(self.stages) == 2, "stages")
        for stage in self.stages:
            stage.validate_state((1, 1, n_bands))
            validate_state(
                stage.config == self.stages[0].config and len(stage.banks) == 1, "stages"
            )


def _halve_maps(maps: Array) -> Array:
    return resample_images(maps, (maps.shape[1] // 2, maps.shape[2] // 2))
