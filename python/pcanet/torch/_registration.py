"""Affine warps and rigid registration in PyTorch, with operators that every ONNX runtime has."""

import itertools

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from .._runtime.types import Pair
from .._tasks.anomaly.registration import BAND_PASS_SIDES, MAX_STEPS, N_REFINEMENTS, Registration
from ._base import FittedModule
from ._resizing import resize_maps


def warp_maps(maps: Tensor, matrices: Tensor, size: Pair, pad_edges: bool = True) -> Tensor:
    """Warp (n, c, h, w) `maps` by (n, 3, 3) `matrices`, as `warp_image` does."""
    count, n_channels, height, width = maps.shape
    rows, columns = (torch.arange(side, device=maps.device).float() for side in size)
    axis_samples, is_inside = [], []
    for axis, length in enumerate((height, width)):
        terms = matrices[:, axis, :, None, None]
        positions = terms[:, 0] * rows[:, None] + terms[:, 1] * columns + terms[:, 2]
        is_inside.append((positions - (length - 1) / 2).abs() <= length / 2)
        positions = positions.clamp(0, length - 1)
        first = positions.floor()
        second, weights = (first + 1).clamp(max=length - 1), positions - first
        axis_samples.append([(first.long(), 1 - weights), (second.long(), weights)])
    pixels = maps.permute(0, 2, 3, 1).reshape(-1, n_channels)
    first_rows = height * torch.arange(count, device=maps.device)[:, None, None]
    terms = torch.stack(
        [
            F.embedding((first_rows + y) * width + x, pixels) * (y_weights * x_weights)[..., None]
            for (y, y_weights), (x, x_weights) in itertools.product(*axis_samples)
        ]
    )
    out = terms.sum(0).permute(0, 3, 1, 2)
    return out if pad_edges else out * (is_inside[0] & is_inside[1])[:, None]


def make_rigid_matrices(size: Pair, poses: Tensor) -> Tensor:
    """Return `make_rigid_matrix` of each row of angle, row shift and column shift."""
    cosines, sines, y, x = (
        poses[:, 0].cos(),
        poses[:, 0].sin(),
        (size[0] - 1) / 2,
        (size[1] - 1) / 2,
    )
    zeros = torch.zeros_like(sines)
    entries = [
        *(cosines, -sines, poses[:, 1] + (y - cosines * y + sines * x)),
        *(sines, cosines, poses[:, 2] + (x - sines * y - cosines * x)),
        *(zeros, zeros, zeros + 1),
    ]
    return torch.stack(entries, 1).reshape(-1, 3, 3)


def invert_rigid_matrices(matrices: Tensor) -> Tensor:
    rotations = matrices[:, :2, :2].mT
    rows = torch.cat([rotations, -rotations @ matrices[:, :2, 2:]], 2)
    return torch.cat([rows, matrices[:, 2:]], 1)


class RegistrationLayer(FittedModule):
    """Maps (n, c, h, w) frames to the (n, 3, 3) matrices that register them."""

    template: Tensor
    rotated_templates: Tensor
    shift_weights: Tensor
    coarse_poses: Tensor
    step_weights: Tensor
    max_steps: Tensor
    rows: Tensor
    columns: Tensor

    def __init__(self, registration: Registration) -> None:
        super().__init__()
        row_shifts, column_shifts = registration.shifts
        height, width = registration.rotated_templates.shape[1:]
        poses = itertools.product(registration.angles, 2 * row_shifts, 2 * column_shifts)
        self.store_arrays(
            template=registration.unit_template,
            rotated_templates=registration.rotated_templates[:, None],
            shift_weights=registration.shift_weights,
            coarse_poses=list(poses),
            step_weights=registration.step_weights.reshape(3, -1),
            max_steps=MAX_STEPS,
            rows=np.arange(row_shifts[0], height + row_shifts[-1]) % height,
            columns=np.arange(column_shifts[0], width + column_shifts[-1]) % width,
        )
        self.allows_rotation = registration.allows_rotation
        self.box_sides, self.n_refinements = BAND_PASS_SIDES, N_REFINEMENTS

    def forward(self, frames: Tensor, roi: Tensor) -> Tensor:
        size = self.template.shape[0], self.template.shape[1]
        gray = _filter_boxes(resize_maps(frames.sum(1, keepdim=True), size), self.box_sides[0])
        gray = (gray - _filter_boxes(gray, self.box_sides[1])) * resize_maps(roi, size)
        thumbnails = gray / (gray.square().sum((2, 3), keepdim=True).sqrt() + 1e-6)
        halves = F.conv2d(thumbnails, gray.new_ones(1, 1, 2, 2), stride=2)
        tiled_halves = halves.index_select(2, self.rows).index_select(3, self.columns)
        scores = F.conv2d(tiled_halves, self.rotated_templates) * self.shift_weights
        poses = self.coarse_poses.index_select(0, scores.flatten(1).argmax(1))
        for _ in range(self.n_refinements):
            matrices = make_rigid_matrices(size, poses)
            residuals = warp_maps(thumbnails, matrices, size) - self.template
            steps = F.linear(residuals.flatten(1), self.step_weights)
            steps = torch.minimum(torch.maximum(steps, -self.max_steps), self.max_steps)
            shifts = (matrices[:, :2, :2] * steps[:, None, 1:]).sum(2)
            poses = poses - torch.cat([steps[:, :1], shifts], 1)
        shifts = poses[:, 1:] * (frames.shape[2] // size[0])
        poses = torch.cat([poses[:, :1], shifts if self.allows_rotation else shifts.round()], 1)
        return make_rigid_matrices((frames.shape[2], frames.shape[3]), poses)


def _filter_boxes(maps: Tensor, side: int) -> Tensor:
    padded_maps = F.pad(maps, [side // 2] * 4, "replicate")
    return F.conv2d(padded_maps, maps.new_ones(1, 1, side, side) / side**2)
