"""Fits the Gaussians of the normal cells, with cross-validation from sums over the folds."""

import itertools
import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from ..._features.cells import CELL_SIDES
from ..._heads.gaussian import GridMoments
from ..._images.warping import make_rigid_matrix
from ..._runtime.arrays import get_spaced_indices
from ..._runtime.threads import use_single_blas_thread
from ..._runtime.types import INT32_MAX, Array
from .frames import (
    resize_mask,
)
from .model import CellScorer, FrameEncoder, FrameFeatures, average_cells
from .training_frames import TrainingFrames

MAX_FITTED_IMAGES = 400
_MAX_TILED_PIXELS, _MIN_TILED_IMAGES = 1 << 26, 10
_N_OFFSET_IMAGES, _OFFSET_DEVIATIONS = 24, 4
_MIN_VIEWS, _IMAGES_PER_VIEW, _IMAGES_PER_PRODUCT = 80, 4, 32
_MAX_LOG_GAMMA, _MAX_LOG_GAIN, _MAX_LOG_BAND_GAIN, _MAX_JITTER_PIXELS = 0.08, 0.1, 0.01, 1.0


@dataclass
class ScorerTrainer:
    frames: TrainingFrames
    encoder: FrameEncoder
    rng: np.random.Generator

    def fit_scorer(self, folds: Array) -> tuple[CellScorer, Array]:
        """Return the scorer of all folds, and each image's held-out maximum at each level."""
        offset_bounds, origins = self._fit_offsets()
        fold_indices = [np.flatnonzero(folds == fold) for fold in np.unique(folds)]
        fold_moments = [self._sum_moments(x, offset_bounds, origins) for x in fold_indices]

        def fit_without(fold: int | None) -> CellScorer:
            moments = [x for index, x in enumerate(fold_moments) if index != fold]
            totals = [sum(parts[1:], parts[0]) for parts in zip(*moments, strict=True)]
            with (
                use_single_blas_thread(),
                ThreadPoolExecutor(self.frames.images.n_threads) as executor,
            ):
                fields = executor.map(GridMoments.fit_field, totals, origins)
                return CellScorer(list(fields), offset_bounds)

        maxima = np.empty((len(folds), len(CELL_SIDES)), np.float32)
        for fold, indices in enumerate(fold_indices):
            scorer = fit_without(fold)
            encoded_frames = self.frames.map_indices(self._encode_image, indices.tolist())
            for index, frame in zip(indices, encoded_frames, strict=True):
                maxima[index] = scorer.compute_distances(frame).max(axis=(1, 2))
                self.frames.progress_bar.update()
        return fit_without(None), maxima

    def _encode_image(self, index: int, seed: int | None = None) -> FrameFeatures:
        """Encode an image, or with a `seed` a view of it under other light, slightly displaced."""
        pixels, jitter = self.frames.read_pixels(index), None
        if seed is not None:
            rng = np.random.default_rng(seed)
            pixels = _change_lighting(pixels, rng)
            shifts = rng.uniform(-_MAX_JITTER_PIXELS, _MAX_JITTER_PIXELS, 3)
            jitter = make_rigid_matrix(
                pixels.shape[:2], shifts[0] / max(pixels.shape[:2]), *shifts[1:]
            )
        return self.encoder.encode_frame(pixels, self.frames.images.n_threads, jitter)

    def _encode_views(self, indices: Array, view_count: int) -> Iterator[FrameFeatures]:
        """Encode the images at `indices`, and then `view_count` views of them."""
        seeds = [None] * len(indices) + self.rng.integers(INT32_MAX, size=view_count).tolist()
        indices = np.resize(indices, len(seeds))
        return self.frames.map_indices(
            lambda i: self._encode_image(int(indices[i]), seeds[i]), range(len(seeds))
        )

    def _limit_count(self, count: int) -> int:
        """Return how many images, up to `count`, are worth fitting to."""
        if self.frames.size:
            return count
        pixel_count = float(self.frames.sizes.prod(axis=1).mean())
        fraction = max(_MIN_TILED_IMAGES, _MAX_TILED_PIXELS / pixel_count) / MAX_FITTED_IMAGES
        return max(math.ceil(count * min(1, fraction)), min(count, _MIN_TILED_IMAGES // 2))

    def _fit_offsets(self) -> tuple[Array, list[Array]]:
        """Return the bounds of the mean cell, and for each level a rough mean of its grids."""
        indices = get_spaced_indices(len(self.frames), self._limit_count(_N_OFFSET_IMAGES))
        offsets, sums = [], [np.zeros((1, 1, 1))] * len(CELL_SIDES)
        for frame in self._encode_views(indices, len(indices) // 2):
            offsets.append(average_cells(frame))
            if self.frames.size:
                sums = [x + y - z for x, y, z in zip(sums, frame.levels, offsets[-1], strict=True)]
        margins = _OFFSET_DEVIATIONS * np.std(offsets, axis=0)
        bounds = np.mean(offsets, axis=0) + np.stack([-margins, margins])
        return bounds, [(total / len(offsets)).astype(np.float32) for total in sums]

    def _sum_moments(
        self, indices: Array, offset_bounds: Array, origins: list[Array]
    ) -> list[GridMoments]:
        """Return one fold's moments at each level. Subtracting `origins` avoids cancellation."""
        fraction = len(indices) / len(self.frames)
        count = math.ceil(fraction * self._limit_count(MAX_FITTED_IMAGES))
        fitted_indices = self.rng.permutation(indices)[:count]
        view_count = math.ceil(fraction * _MIN_VIEWS) if self.frames.size else 1
        view_count = max(view_count, len(fitted_indices) // _IMAGES_PER_VIEW)
        totals: list[GridMoments] = []
        batch_size = _IMAGES_PER_PRODUCT if self.frames.size else 1
        for batch in itertools.batched(
            self._encode_views(fitted_indices, view_count), batch_size, strict=False
        ):
            offsets = np.array([average_cells(frame) for frame in batch]).clip(*offset_bounds)
            moments = []
            for level, origin in enumerate(origins):
                grids = np.stack([frame.levels[level] for frame in batch])
                grids -= offsets[:, level, None, None]
                grids -= origin
                moments.append(self._compute_moments(grids, level, batch[0].coverage))
            totals = [x + y for x, y in zip(totals, moments, strict=True)] if totals else moments
        self.frames.progress_bar.update(len(indices))
        return totals

    def _compute_moments(self, grids: Array, level: int, coverage: Array) -> GridMoments:
        """All cells of tiled images share one Gaussian. Otherwise, blocks of 8 pixels do."""
        with use_single_blas_thread():
            if self.frames.size:
                return GridMoments.from_grids(grids, max(1, CELL_SIDES[1] // CELL_SIDES[level]))
            is_covered = resize_mask(coverage, grids.shape[1:3]) > 0
            return GridMoments.from_grids(grids[0, is_covered][:, None, None], 1)


def _change_lighting(pixels: Array, rng: np.random.Generator) -> Array:
    """Change the gamma and the gains."""
    pixels = pixels.astype(np.result_type(pixels, np.float32))
    peak, gamma = pixels.max(), math.exp(rng.uniform(-_MAX_LOG_GAMMA, _MAX_LOG_GAMMA))
    log_gains = rng.uniform(-_MAX_LOG_GAIN, _MAX_LOG_GAIN)
    log_gains += rng.uniform(-_MAX_LOG_BAND_GAIN, _MAX_LOG_BAND_GAIN, pixels.shape[2])
    if pixels.min() < 0 or peak == 0:
        return np.asarray(pixels * np.exp(log_gains).astype(pixels.dtype))
    return np.asarray(peak * (pixels / peak) ** gamma * np.exp(log_gains).astype(pixels.dtype))
