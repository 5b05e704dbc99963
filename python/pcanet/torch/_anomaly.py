"""A fitted anomaly detector in PyTorch."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from .._features.cells import CELL_SIDES, FRAME_ALIGNMENT
from .._features.moments.cascade import MomentCascade
from .._heads.gaussian import GaussianField
from .._images.warping import make_resize_matrix
from .._runtime.types import Array, Pair
from .._tasks.anomaly.model import MIN_CELL_COVERAGE, AnomalyModel
from ._base import FittedModule
from ._registration import RegistrationLayer, invert_rigid_matrices, warp_maps
from ._resizing import resize_maps
from ._stages import BandLayer, StageLayer


class _CellLayer(torch.nn.Module):
    def __init__(self, cascade: MomentCascade) -> None:
        super().__init__()
        self.bands, self.stage = BandLayer(cascade.bands), StageLayer(cascade, 0)

    def forward(self, frames: Tensor) -> Tensor:
        activations = self.stage.pool_activations(self.stage(self.bands(frames)))
        return torch.cat(
            [_halve_maps(activations), self.bands(_halve_maps(_halve_maps(frames)))], 1
        )


class _DistanceLayer(FittedModule):
    """Maps one level's features to their smoothed Mahalanobis distances."""

    means: Tensor
    factors: Tensor
    offset_bounds: Tensor
    smoothing_filter: Tensor

    def __init__(self, field: GaussianField, offset_bounds: Array) -> None:
        super().__init__()
        self.store_arrays(
            means=field.means,
            factors=field.factors[..., : field.means.shape[2]],
            offset_bounds=offset_bounds,
            smoothing_filter=np.outer([1, 2, 1], [1, 2, 1])[None, None] / 16,
        )

    def forward(self, features: Tensor, coverage: Tensor) -> Tensor:
        n_features, height, width = features.shape[1:]
        weights = resize_maps(coverage, (height, width))
        offsets = (features * weights).sum((2, 3)) / (weights.sum((2, 3)) + 1e-6)
        offsets = torch.minimum(
            torch.maximum(offsets, self.offset_bounds[0]), self.offset_bounds[1]
        )
        residuals = features.permute(0, 2, 3, 1) - offsets[:, None, None] - self.means
        rows, columns = self.factors.shape[:2]
        block = height // rows, width // columns
        blocks = residuals.reshape(-1, rows, block[0], columns, block[1], n_features).permute(
            1, 3, 0, 2, 4, 5
        )
        squares = (blocks.flatten(2, 4) @ self.factors).square().sum(3)
        squares = squares.reshape(rows, columns, -1, *block).permute(2, 0, 3, 1, 4)
        distances = F.pad(squares.reshape(-1, 1, height, width).sqrt(), [1] * 4, "replicate")
        return resize_maps(F.conv2d(distances, self.smoothing_filter), _get_size(coverage))


class AnomalyModule(FittedModule):
    """Maps float32 (n, c, h, w) images to their (n,) anomaly scores and (n, h, w) maps."""

    band_means: Tensor
    level_scales: Tensor
    roi: Tensor

    def __init__(self, model: AnomalyModel) -> None:
        super().__init__()
        encoder, scorer, normalization = model.encoder, model.scorer, model.encoder.normalization
        self.size, self.exposure, self.deviation = (
            encoder.size,
            normalization.exposure,
            normalization.deviation,
        )
        self.gain_range = normalization.min_gain, normalization.max_gain
        self.registration = (
            RegistrationLayer(encoder.registration) if encoder.registration else None
        )
        self.cell_layers = torch.nn.ModuleList(map(_CellLayer, encoder.features.stages))
        bounds = scorer.offset_bounds.swapaxes(0, 1)
        self.distance_layers = torch.nn.ModuleList(
            map(_DistanceLayer, scorer.fields, bounds, strict=True)
        )
        self.has_roi = encoder.roi is not None
        self.store_arrays(
            band_means=normalization.band_means[:, None, None],
            level_scales=model.level_scales[:, None, None],
            roi=np.ones((1, 1, 1, 1)) if encoder.roi is None else encoder.roi[None, None],
        )

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        frames, roi = self._make_frames(images)
        size, grid = (
            _get_size(frames),
            (frames.shape[2] // CELL_SIDES[0], frames.shape[3] // CELL_SIDES[0]),
        )
        matrices = frames.new_tensor(np.eye(3)).expand(frames.shape[0], 3, 3)
        if self.registration:
            matrices = self.registration(frames, roi)
            frames = warp_maps(frames, matrices, size)
        to_grid, to_frame = (
            frames.new_tensor(make_resize_matrix(*x)) for x in ((grid, size), (size, grid))
        )
        cell_roi = resize_maps(roi, grid)
        cell_roi = (cell_roi / cell_roi.max()).expand(frames.shape[0], 1, *grid)
        coverage = warp_maps(cell_roi, to_grid @ matrices @ to_frame, grid, pad_edges=False)

        fine_level = self.cell_layers[0](frames)
        levels = fine_level, _halve_maps(fine_level), self.cell_layers[1](_halve_maps(frames))
        distances = [
            layer(x, coverage) for layer, x in zip(self.distance_layers, levels, strict=True)
        ]
        scores = (torch.cat(distances, 1) / self.level_scales).amax(1, keepdim=True)
        scores = scores * (coverage >= MIN_CELL_COVERAGE)

        matrices = to_grid @ invert_rigid_matrices(matrices)
        if self.size:
            matrices = matrices @ frames.new_tensor(make_resize_matrix(size, _get_size(images)))
        maps = warp_maps(scores, matrices, _get_size(images), pad_edges=False)
        if self.has_roi:
            maps = maps * (resize_maps(self.roi, _get_size(images)) >= 0.5)
        return scores.amax((1, 2, 3)), maps[:, 0]

    def _make_frames(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return the normalized frames, and the region of interest at their size."""
        if self.size:
            pixels, roi = resize_maps(images, self.size), self.roi
        else:
            margins = [-side % FRAME_ALIGNMENT for side in images.shape[2:]]
            rows, columns = (
                torch.tensor(
                    np.pad(np.arange(side), (0, margin), "symmetric"), device=images.device
                )
                for side, margin in zip(images.shape[2:], margins, strict=True)
            )
            pixels = images.index_select(2, rows).index_select(3, columns)
            roi = F.pad(self.roi, (0, margins[1], 0, margins[0])) if self.has_roi else self.roi
        roi = roi.expand(1, 1, *pixels.shape[2:])
        exposures = (pixels * roi).mean((1, 2, 3), keepdim=True) / roi.mean()
        gains = (self.exposure / exposures.clamp(min=1e-30)).clamp(*self.gain_range)
        return (gains * pixels - self.band_means) / self.deviation, roi


def _get_size(maps: Tensor) -> Pair:
    return maps.shape[2], maps.shape[3]


def _halve_maps(maps: Tensor) -> Tensor:
    return resize_maps(maps, (maps.shape[2] // 2, maps.shape[3] // 2))
