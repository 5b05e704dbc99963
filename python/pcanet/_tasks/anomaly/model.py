"""A fitted anomaly detector: from an image to its grid of scores and its map."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..._features.cells import CELL_SIDES, FRAME_ALIGNMENT, CellFeatures
from ..._heads.gaussian import GaussianField, smooth_grid
from ..._images.decoded_image import BadImageError
from ..._images.warping import make_resize_matrix, rescale_matrix, warp_image
from ..._runtime.checks import format_size
from ..._runtime.state_validation import validate_float_array, validate_state
from ..._runtime.types import Array, Pair
from .frames import (
    ExposureNormalization,
    check_roi_size,
    pad_to_cells,
    resize_image,
    resize_mask,
    resize_roi,
)
from .registration import Registration, get_thumbnail_size

MIN_CELL_COVERAGE = 0.25  # A cell is scored if this much of it is in the image and the region.


class FrameFeatures(NamedTuple):
    levels: list[Array]
    matrix: Array  # the warp that registered the frame
    size: Pair  # of the frame
    coverage: Array  # of each cell of the first level


@dataclass(frozen=True, eq=False)
class FrameEncoder:
    """The steps from an image to its features."""

    size: Pair | None  # the working size; None for tiles at the image's own resolution
    roi: Array | None  # a float32 mask, at the working size if there is one
    normalization: ExposureNormalization
    registration: Registration | None
    features: CellFeatures

    def encode_frame(
        self, pixels: Array, n_threads: int = 1, jitter: Array | None = None
    ) -> FrameFeatures:
        """Encode the result of `resize_image`. `jitter` is a further warp, for augmentation."""
        frame, matrix = self.normalization.apply(pixels, self.padded_roi), np.eye(3)
        if self.registration:
            matrix = self.registration.find_matrix(frame, self.padded_roi)
        if jitter is not None:
            matrix = matrix @ jitter
        if (matrix != np.eye(3)).any():
            frame = warp_image(frame, matrix)
        if self.size:
            levels = self.features.compute_levels(frame)
        else:
            levels = self.features.compute_tiled_levels(frame, n_threads)
        size, grid = frame.shape[:2], levels[0].shape[:2]
        coverage = np.ones(grid, np.float32) if self.cell_roi is None else self.cell_roi
        coverage = warp_image(coverage, rescale_matrix(matrix, size, grid), pad_edges=False)
        return FrameFeatures(levels, matrix, size, coverage)

    @cached_property
    def padded_roi(self) -> Array | None:
        return None if self.roi is None else pad_to_cells(self.roi, "constant")

    @cached_property
    def cell_roi(self) -> Array | None:
        if self.padded_roi is None:
            return None
        height, width = self.padded_roi.shape
        return resize_roi(self.padded_roi, (height // CELL_SIDES[0], width // CELL_SIDES[0]))

    def validate_state(self, n_bands: int) -> None:
        self.normalization.validate_state(n_bands)
        self.features.validate_state(n_bands)
        if self.roi is not None:
            shape = self.size or self.roi.shape[:2]
            validate_float_array("roi", self.roi, shape[0], shape[1], dtype=np.float32)
            validate_state(self.roi.mean() > 0, "roi")
        if self.registration:
            shape = get_thumbnail_size(self.size) if self.size else (-1, -1)
            validate_float_array("template", self.registration.template, *shape, dtype=np.float32)


def average_cells(frame: FrameFeatures) -> Array:
    """Return the (n_levels, n_features) means over the cells, weighted by their coverage."""
    means = []
    for level in frame.levels:
        weights = resize_mask(frame.coverage, level.shape[:2])
        means.append(np.einsum("ij,ijk->k", weights, level) / (weights.sum() + 1e-6))
    return np.stack(means)


@dataclass(frozen=True, eq=False)
class CellScorer:
    """The distribution of the normal cells at each level."""

    fields: list[GaussianField]
    # The mean cell of a frame is subtracted from its cells, but only within these bounds. That
    # removes the usual variation between parts, and leaves an unusual change of the whole part.
    offset_bounds: Array  # of shape (2, n_levels, n_features)

    def compute_distances(self, frame: FrameFeatures) -> Array:
        """Return each level's distances on the grid of the first, which are 0 where not scored."""
        offsets, grid = average_cells(frame).clip(*self.offset_bounds), frame.coverage.shape
        distances = np.empty((len(self.fields), *grid), np.float32)
        for out, field, level, offset in zip(
            distances, self.fields, frame.levels, offsets, strict=True
        ):
            values = smooth_grid(field.compute_distances(level, offset))
            out[:] = resize_mask(values, grid)
        distances *= frame.coverage >= MIN_CELL_COVERAGE
        return distances


@dataclass(frozen=True, eq=False)
class AnomalyModel:
    encoder: FrameEncoder
    scorer: CellScorer
    level_scales: Array  # a high quantile, over held-out normal images, of each level's maximum
    aspect_range: tuple[float, float]  # of the ratio of width to height

    def check_size(self, size: Pair, name: str) -> None:
        """Raise unless the model can take an image of `size`, which has this `name`."""
        if self.encoder.size is None:
            check_roi_size(self.encoder.roi, size, name)
        elif not self.aspect_range[0] <= size[1] / size[0] <= self.aspect_range[1]:
            raise BadImageError(
                f"{name} is {format_size(size)}, but the training images have the proportions of "
                f"{format_size(self.encoder.size)}; crop it alike, or train with tile=True (--tile)"
            )

    def score_image(self, image: Array, n_threads: int, with_map: bool) -> tuple[float, Array]:
        """Return the anomaly score of an (h, w, c) image, and its map or an empty array."""
        frame = self.encoder.encode_frame(resize_image(image, self.encoder.size), n_threads)
        distances = self.scorer.compute_distances(frame)
        scores = (distances / self.level_scales[:, None, None]).max(axis=0)
        anomaly_map = self._render_map(scores, frame, image.shape[:2]) if with_map else np.empty(0)
        return float(scores.max()), anomaly_map

    def validate_state(self, n_bands: int) -> None:
        self.encoder.validate_state(n_bands)
        n_levels, n_features, size = (
            len(CELL_SIDES),
            self.encoder.features.n_features,
            self.encoder.size,
        )
        validate_state(size is None or not np.mod(size, FRAME_ALIGNMENT).any(), "size")
        for field, side in zip(self.scorer.fields, CELL_SIDES, strict=True):
            field.validate_state((size[0] // side, size[1] // side) if size else (1, 1), n_features)
        bounds = self.scorer.offset_bounds
        validate_float_array("offset_bounds", bounds, 2, n_levels, n_features, dtype=np.float32)
        validate_float_array("level_scales", self.level_scales, n_levels, dtype=np.float32)
        validate_state(
            (self.level_scales > 0).all() and len(self.aspect_range) == 2, "level_scales"
        )

    def _render_map(self, scores: Array, frame: FrameFeatures, size: Pair) -> Array:
        matrix = make_resize_matrix(scores.shape, frame.size) @ np.linalg.inv(frame.matrix)
        if self.encoder.size:
            matrix = matrix @ make_resize_matrix(frame.size, size)
        anomaly_map = warp_image(scores, matrix, size, pad_edges=False)
        if self.encoder.roi is not None:
            anomaly_map *= resize_mask(self.encoder.roi, size) >= 0.5
        return anomaly_map
