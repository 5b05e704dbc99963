"""The fitted layers of a MomentNet: its band normalization and its filter banks."""

import math
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property

import numpy as np

from ..._runtime.native import core
from ..._runtime.state_validation import validate_float_array, validate_state
from ..._runtime.types import Array, Shape
from ...ops import build_native_pooling
from .config import MAX_BANDS, MomentNetConfig
from .quantization import ACTIVATION_SCALE, ChannelProjection, quantize_stage
from .symmetry import DihedralPermutations

CONTRAST_FLOOR = 0.01  # relative to the mean variance of the responses
MIN_SUBSAMPLED_AREA = 1024  # a cell of this many pixels is sampled in a checkerboard pattern
# The smallest accurate root and its tolerance, which take five Newton-Schulz steps and two.
ROOT_ACCURACY = {"float32": (0.03, 0.05), "int8": (0.04, 0.8)}


@dataclass(frozen=True, eq=False)
class BandNormalization:
    """Maps a pixel x to (x - offsets) * scales, times `projection` if there are many bands."""

    offsets: Array
    scales: Array
    projection: Array | None


@dataclass(frozen=True, eq=False)
class MomentCascade:
    config: MomentNetConfig = field(metadata={"key": "settings"})
    bands: BandNormalization
    banks: tuple[Array, ...] = ()
    biases: tuple[Array, ...] = ()
    # One for each stage after the first, in the int8 network. A bank lies in its subspace.
    projections: tuple[ChannelProjection, ...] = ()

    def append_stage(
        self, bank: Array, biases: Array, projection: ChannelProjection | None
    ) -> MomentCascade:
        projections = (*self.projections, projection) if projection else self.projections
        banks, all_biases = (*self.banks, bank), (*self.biases, biases)
        return replace(self, banks=banks, biases=all_biases, projections=projections)

    @cached_property
    def native(self) -> core.MomentNetwork:
        quantized_layers = None
        if self.config.precision == "int8":
            later_stages = self.projections, self.banks[1:], self.biases[1:]
            quantized_layers = list(map(quantize_stage, *later_stages, strict=True))
        return core.MomentNetwork(
            offsets=self.bands.offsets.tolist(),
            scales=self.bands.scales.tolist(),
            projection=self.bands.projection,
            banks=self.banks,
            biases=[biases.tolist() for biases in self.biases],
            cells=self.config.cells[: len(self.banks)],
            pooling=build_native_pooling(self.config.pooling, self.config.pool_size, stride=2),
            root=core.RootAccuracy(*ROOT_ACCURACY[self.config.precision]),
            contrast_floor=CONTRAST_FLOOR,
            min_subsampled_area=MIN_SUBSAMPLED_AREA,
            max_side=self.config.max_side or math.inf,
            activation_scale=ACTIVATION_SCALE,
            quantized_layers=quantized_layers,
        )

    @cached_property
    def channel_permutations(self) -> list[DihedralPermutations]:
        """The permutations of each stage's channels under flips and rotations of the image."""
        permutations = [DihedralPermutations.make_identity(self.banks[0].shape[1])]
        for bank in self.banks:
            permutations.append(
                permutations[-1]
                .extend_to_grid(bank.shape[2])
                .extend_to_activations(flatten_filters(bank))
            )
        return permutations[1:]

    def validate_state(self, shape: Shape) -> None:
        """Raise ValueError unless the arrays, read from a file, match `config` and `shape`."""
        config, bands, n_bands = self.config, self.bands, shape[2]
        validate_state(
            MomentNetConfig.from_parameters(shape, **asdict(config)) == config, "settings"
        )
        validate_float_array("bands.offsets", bands.offsets, n_bands)
        validate_float_array("bands.scales", bands.scales, n_bands)
        validate_state((bands.projection is None) == (n_bands <= MAX_BANDS), "bands.projection")
        if bands.projection is not None:
            validate_float_array("bands.projection", bands.projection, n_bands, MAX_BANDS)
        shapes = config.get_bank_shapes(n_bands)
        for bank, biases, bank_shape in zip(self.banks, self.biases, shapes, strict=True):
            validate_float_array("filters_", bank, *bank_shape, dtype=np.float64)
            validate_float_array("biases", biases, bank_shape[0])
        ranks = config.bottleneck or ()
        validate_state(len(self.projections) == len(ranks), "projections")
        for projection, rank, bank_shape in zip(self.projections, ranks, shapes[1:], strict=False):
            projection.validate_state(rank, bank_shape[1])

    def compute_stage_input(self, stage: int, batch: Array, scale: float, n_threads: int) -> Array:
        """Compute the (n, h, w, c) input maps of `stage`, which may be the next to be fitted."""
        network = self.native if stage < len(self.banks) else self._network_with_placeholder
        return core.compute_stage_inputs(network, batch, scale, stage, n_threads)

    @cached_property
    def _network_with_placeholder(self) -> core.MomentNetwork:
        n_channels = min(len(self.bands.offsets), MAX_BANDS)
        n_channels = 2 * len(self.banks[-1]) if self.banks else n_channels
        projection = ChannelProjection(np.zeros((1, n_channels)), np.zeros(1), np.zeros(1))
        bank = np.zeros((1, n_channels, 1, 1))
        cascade = replace(self, config=replace(self.config, cells=(*self.config.cells, 1)))
        return cascade.append_stage(bank, np.zeros(1), projection if self.banks else None).native

    def __reduce__(self) -> tuple[object, ...]:
        return MomentCascade, (self.config, self.bands, self.banks, self.biases, self.projections)


def flatten_filters(bank: Array) -> Array:
    """Flatten an (L, c, k, k) `bank` to (L, k * k * c), the channels-last order of a patch."""
    return np.moveaxis(bank, 1, -1).reshape(len(bank), -1)
