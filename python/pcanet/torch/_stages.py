"""MomentNet's stages in PyTorch. The int8 arithmetic is reproduced by rounding float32 values."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from .._features.moments.cascade import CONTRAST_FLOOR, BandNormalization, MomentCascade
from .._features.moments.quantization import ACTIVATION_SCALE, quantize_stage
from ._base import FittedModule

_MAX_SCORE, _MAX_ACTIVATION = 1e4, 127


class BandLayer(FittedModule):
    """Standardizes the bands, and reduces many to their principal components."""

    offsets: Tensor
    scales: Tensor
    projection: Tensor

    def __init__(self, bands: BandNormalization) -> None:
        super().__init__()
        self.store_arrays(offsets=bands.offsets, scales=bands.scales)
        self.has_projection = bands.projection is not None
        if bands.projection is not None:
            self.store_arrays(projection=bands.projection)

    def forward(self, maps: Tensor) -> Tensor:
        # With the bands first, OpenVINO fails to fuse the scales into a preceding resize.
        pixels = (maps.permute(0, 2, 3, 1) - self.offsets) * self.scales
        pixels = pixels.clamp(-_MAX_SCORE, _MAX_SCORE)
        pixels = pixels @ self.projection if self.has_projection else pixels.contiguous()
        return pixels.permute(0, 3, 1, 2)


class StageLayer(FittedModule):
    """Convolves, normalizes the contrast, and rectifies both signs."""

    filters: Tensor
    biases: Tensor
    projection: Tensor
    projection_biases: Tensor

    def __init__(self, cascade: MomentCascade, index: int) -> None:
        super().__init__()
        self.pooling, self.pool_size = cascade.config.pooling, cascade.config.pool_size
        self.is_quantized = cascade.config.precision == "int8"
        self.has_projection = self.is_quantized and index > 0
        self.contrast_floor, self.activation_scale = CONTRAST_FLOOR, ACTIVATION_SCALE
        filters, biases = cascade.banks[index], cascade.biases[index]
        if self.has_projection:
            projection, layer = quantize_stage(cascade.projections[index - 1], filters, biases)
            scales = ACTIVATION_SCALE * projection.scales[:, None, None, None]
            self.store_arrays(
                projection=scales * projection.weights, projection_biases=projection.biases
            )
            filters, biases = layer.scales[:, None, None, None] * layer.weights, layer.biases
        self.store_arrays(filters=filters, biases=biases)

    def forward(self, maps: Tensor) -> Tensor:
        if self.has_projection:
            maps = F.conv2d(maps, self.projection, self.projection_biases)
            maps = maps.round().clamp(1, _MAX_ACTIVATION)
        padded_maps = F.pad(maps, [self.filters.shape[2] // 2] * 4, "replicate")
        responses = F.conv2d(padded_maps, self.filters, self.biases)
        energies = responses.square().mean(1, keepdim=True) + self.contrast_floor
        responses = responses / energies.sqrt().sqrt()
        if self.is_quantized:
            responses = (responses * self.activation_scale).round()
            responses = responses.clamp(-_MAX_ACTIVATION, _MAX_ACTIVATION) / self.activation_scale
        return torch.cat([responses, -responses], 1).relu_()

    def pool_activations(self, maps: Tensor) -> Tensor:
        """Return the next stage's input. A window grows where it would be asymmetric."""
        window = [self.pool_size + (side + self.pool_size) % 2 for side in maps.shape[2:]]
        margins = [margin for side in reversed(window) for margin in ((side - 1) // 2, side // 2)]
        maps = F.pad(maps, margins, "replicate")
        if self.pooling == "max":
            return F.max_pool2d(maps, window, 2)
        if self.pooling == "lp":
            return _sum_windows(maps.square(), window).sqrt()
        sums, area = _sum_windows(maps, window), math.prod(window)
        if not self.is_quantized:
            return sums / area
        unit: float = 2 ** (area - 1).bit_length() / self.activation_scale
        return torch.floor(sums / unit + 0.5) * (unit / area)


def _sum_windows(maps: Tensor, window: list[int]) -> Tensor:
    return F.conv2d(maps, maps.new_ones(maps.shape[1], 1, *window), stride=2, groups=maps.shape[1])
