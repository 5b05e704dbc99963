"""The int8 form of a later stage: a 1x1 PCA projection, and then its filters."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..._runtime.state_validation import validate_float_array
from ..._runtime.types import Array

# Saved models depend on these constants.
ACTIVATION_SCALE = 32  # the integer that stands for an activation of 1
_LEVELS_PER_DEVIATION, _ZERO_POINT = 14, 64  # of a projected channel, which is in [1, 127]
_MAX_WEIGHT = 127


@dataclass(frozen=True, eq=False)
class ChannelProjection:
    """The leading principal components of the channels that enter a stage."""

    axes: Array  # orthonormal, of shape (rank, n_channels); 0 beyond the rank of the data
    means: Array  # of each component
    deviations: Array

    def validate_state(self, rank: int, n_channels: int) -> None:
        validate_float_array("projection.axes", self.axes, rank, n_channels, dtype=np.float64)
        validate_float_array("projection.means", self.means, rank)
        validate_float_array("projection.deviations", self.deviations, rank)


class QuantizedLayer(NamedTuple):
    """Output f is scales[f] * (the correlation of the inputs with weights[f]) + biases[f]."""

    weights: Array  # int8, of shape (n_filters, n_channels, side, side)
    scales: Array
    biases: Array


def quantize_stage(
    projection: ChannelProjection, bank: Array, biases: Array
) -> tuple[QuantizedLayer, QuantizedLayer]:
    """Factor and quantize `bank`, whose filters lie in the subspace of `projection`.

    Rounding treats both signs alike, so the layers have the same symmetries as `bank`.
    """
    steps = np.where(projection.deviations > 0, projection.deviations, 1) / _LEVELS_PER_DEVIATION
    weights, scales = _quantize_filters(projection.axes[..., None, None])
    projection_layer = QuantizedLayer(
        weights, scales / steps / ACTIVATION_SCALE, _ZERO_POINT - projection.means / steps
    )
    projected_bank = np.einsum("fcij,kc->fkij", bank, projection.axes)
    weights, scales = _quantize_filters(projected_bank * steps[:, None, None])
    mean_responses = np.einsum("fkij,k->f", projected_bank, projection.means)
    zero_point_responses = scales * _ZERO_POINT * weights.sum(axis=(1, 2, 3))
    filter_layer = QuantizedLayer(weights, scales, biases + mean_responses - zero_point_responses)
    return projection_layer, filter_layer


def _quantize_filters(bank: Array) -> tuple[Array, Array]:
    """Return `bank` as int8 weights, and the scale of each filter."""
    scales = abs(bank).max(axis=(1, 2, 3)) / _MAX_WEIGHT
    weights = bank / np.where(scales > 0, scales, 1)[:, None, None, None]
    return np.ascontiguousarray(weights.round(), np.int8), scales
