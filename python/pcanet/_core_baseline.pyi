"""The compiled core. `_core_avx2` and `_core_avx512` have the same_padding interface.

Arrays must be C-contiguous, aligned, and of exactly the dtype that the kernel expects, since they
are never converted. Results are written to `out`.
"""

import enum
from collections.abc import Sequence

from ._runtime.types import Array, Pair

compiler: str
vector_bytes: int
has_openmp: bool

def get_supported_isas() -> list[str]: ...
def get_default_thread_count() -> int: ...
def disable_extensions() -> None: ...

class BlockGrid:
    def __init__(
        self, map: Sequence[int], block: Pair, tops: Sequence[int], lefts: Sequence[int]
    ) -> None: ...

def im2col(
    x: Array, patch: Pair, stride: Pair, remove_mean: bool, out: Array, n_threads: int
) -> None: ...
def conv2d(x: Array, filters: Array, same_padding: bool, out: Array, n_threads: int) -> None: ...
def binary_hash(responses: Array, out: Array, n_threads: int) -> None: ...
def block_histogram(codes: Array, grid: BlockGrid, out: Array, n_threads: int) -> None: ...

class PoolMethod(enum.Enum):
    spectral = 0
    max = 1
    mean = 2
    lp = 3
    stochastic = 4

class Pooling:
    def __init__(
        self,
        method: PoolMethod,
        window: Pair,
        stride: Pair,
        p: float,
        training: bool,
        seed: int,
        copy_gradient: bool,
    ) -> None: ...
    @property
    def window(self) -> Pair: ...
    @property
    def stride(self) -> Pair: ...

def compute_peak_magnitudes(batch: Array, n_threads: int) -> Array: ...
def block_singular_values(x: Array, pooling: Pooling, out: Array, n_threads: int) -> None: ...
def pool(x: Array, pooling: Pooling, out: Array, n_threads: int) -> None: ...
def pool_backward(grad: Array, x: Array, pooling: Pooling, out: Array, n_threads: int) -> None: ...

class Padding(enum.Enum):
    zeros = 0
    edge = 1

class HashNetwork:
    def __init__(
        self, banks: Sequence[Array], padding: Padding, pooling: Pooling | None
    ) -> None: ...
    def get_input_size(self, image: Sequence[int], stage: int) -> Pair: ...

class ColorBins:
    def __init__(self, ranges: Sequence[float], n_bins: int) -> None: ...

class HistogramLayout:
    def __init__(self, grid: BlockGrid, code_bits: int, cells: Sequence[Sequence[int]]) -> None: ...
    @property
    def columns_per_map(self) -> int: ...
    @property
    def max_nonzeros_per_map(self) -> int: ...

class Norm(enum.Enum):
    counts = 0
    hellinger = 1
    paper = 2

class OutputCapacityError(MemoryError): ...

def add_patch_scatter(
    network: HashNetwork, batch: Array, patch: Pair, out: Array, n_threads: int
) -> None: ...
def hash_maps(network: HashNetwork, batch: Array, out: Array, n_threads: int) -> None: ...
def count_color_axes(channels: int) -> int: ...
def compute_color_axes(batch: Array, out: Array) -> None: ...
def compute_last_responses(network: HashNetwork, batch: Array, out: Array) -> None: ...
def extract_features(
    network: HashNetwork,
    batch: Array,
    layout: HistogramLayout,
    color: ColorBins,
    norm: Norm,
    n_threads: int,
    data: Array,
    indices: Array,
    indptr: Array,
) -> None: ...
def can_pack(layout: HistogramLayout, color: ColorBins) -> bool: ...
def extract_packed(
    network: HashNetwork,
    batch: Array,
    layout: HistogramLayout,
    color: ColorBins,
    norm: Norm,
    n_threads: int,
    entries: Array,
    scales: Array,
    indptr: Array,
) -> None: ...

class LayerType(enum.Enum):
    convolution = 0
    pooling = 1
    dense = 2

class Activation(enum.Enum):
    relu = 1
    sigmoid = 2

class Loss(enum.Enum):
    cross_entropy = 0
    squared_error = 1

class LayerPlan:
    def __init__(
        self,
        layer_type: LayerType,
        input_shape: Sequence[int],
        units: int,
        window: int,
        same_padding: bool,
    ) -> None: ...
    @property
    def fan_in(self) -> int: ...
    @property
    def n_parameters(self) -> int: ...
    @property
    def output_shape(self) -> tuple[int, int, int]: ...

class Cnn:
    def __init__(
        self,
        layers: Sequence[LayerPlan],
        means: Sequence[float],
        scales: Sequence[float],
        dense_activation: Activation,
        pooling: Pooling,
        loss: Loss,
        label_smoothing: float,
        n_threads: int,
    ) -> None: ...

def cnn_compute_loss(
    cnn: Cnn, parameters: Array, batch: Array, labels: Array
) -> tuple[float, int]: ...
def cnn_forward(cnn: Cnn, parameters: Array, batch: Array, layer: int, out: Array) -> None: ...
def cnn_gradient(
    cnn: Cnn, parameters: Array, batch: Array, labels: Array, seed: int, out: Array
) -> tuple[float, int]: ...
def adam_step(
    gradient: Array,
    step: int,
    learning_rate: float,
    weight_decay: float,
    moments: Array,
    parameters: Array,
    n_threads: int,
) -> None: ...

class Matrix:
    @property
    def is_finite(self) -> bool: ...
    @property
    def is_sorted(self) -> bool: ...

def truncate_array(array: Array, size: int) -> None: ...
def make_dense_matrix(values: Array, n_threads: int) -> Matrix: ...
def make_sparse_matrix(
    data: Array, indices: Array, indptr: Array, shape: Pair, n_threads: int
) -> Matrix: ...

PANEL_ROWS: int

def make_packed_matrix(
    entries: Array, indptr: Array, scales: Array, apply_sqrt: bool, width: int, n_threads: int
) -> Matrix: ...
def compute_linear_scores(samples: Matrix, weights: Array, out: Array, n_threads: int) -> None: ...
def multiply(left: Array, right: Array, accumulate: bool, out: Array, n_threads: int) -> None: ...
def multiply_sparse_left(
    left: Array, right: Array, accumulate: bool, out: Array, n_threads: int
) -> None: ...
def compute_chi_square_distances(
    samples: Matrix, panel: Array, totals: Array, out: Array, n_threads: int
) -> None: ...

class SvmSolver:
    def __init__(
        self,
        labels: Array,
        sample_costs: Array,
        positive_costs: Array,
        negative_costs: Array,
        n_features: int,
        constant_feature: float,
        squared_hinge: bool,
        tolerance: float,
        targets: Array | None,
        n_threads: int,
    ) -> None: ...
    def get_active_samples(self) -> Array: ...
    def finish_epoch(self) -> bool: ...

def svm_update_samples(
    solver: SvmSolver, matrices: Sequence[Matrix], row_indices: Array, sample_ids: Array
) -> None: ...
def svm_release_weights(solver: SvmSolver, out: Array) -> None: ...

class RootAccuracy:
    def __init__(self, min_root: float, tolerance: float) -> None: ...

class MomentNetwork:
    def __init__(
        self,
        offsets: Sequence[float],
        scales: Sequence[float],
        projection: Array | None,
        banks: Sequence[Array],
        biases: Sequence[Sequence[float]],
        cells: Sequence[int],
        pooling: Pooling,
        root: RootAccuracy,
        contrast_floor: float,
        min_subsampled_area: int,
        max_side: float,
        activation_scale: float,
        quantized_layers: Sequence[Sequence[Sequence[object]]] | None,
    ) -> None: ...

class FeatureEncoder:
    def __init__(
        self,
        n_entries: int,
        orbits: Sequence[Array],
        average_orbits: bool,
        centers: Array,
        gains: Array,
    ) -> None: ...
    @property
    def n_columns(self) -> int: ...

def apply_sigmoid(x: Array) -> None: ...
def compute_softmax(logits: Array, out: Array) -> None: ...
def resize_images(batch: Array, is_lanczos: bool, out: Array, n_threads: int) -> None: ...
def downscale_images(batch: Array, out: Array, n_threads: int) -> None: ...
def extract_moments(
    network: MomentNetwork,
    encoder: FeatureEncoder,
    batches: Sequence[Array],
    scale: float,
    out: Array,
    n_threads: int,
) -> None: ...
def encode_features(
    encoder: FeatureEncoder, entries: Array, out: Array, n_threads: int
) -> None: ...
def compute_stage_inputs(
    network: MomentNetwork, batch: Array, scale: float, stage: int, n_threads: int
) -> Array: ...
def second_order_pool(x: Array, cells: Pair, out: Array, n_threads: int) -> None: ...
def compute_square_roots(
    matrices: Array, accuracy: RootAccuracy, out: Array, n_threads: int
) -> None: ...

class Pyramid:
    def __init__(
        self,
        network: MomentNetwork,
        intensity_filters: Array,
        intensity_biases: Sequence[float],
        n_levels: int,
    ) -> None: ...

def compute_pixel_features(
    pyramid: Pyramid,
    image: Array,
    valid_mask: Array | None,
    pixel_indices: Array,
    out: Array,
    n_threads: int,
) -> None: ...
def compute_pixel_scores(
    pyramid: Pyramid,
    image: Array,
    valid_mask: Array | None,
    corner: Pair,
    weights: Array,
    intercepts: Array,
    scores: Array,
    labels: Array,
    n_threads: int,
) -> None: ...

FACTOR_ALIGNMENT: int

def warp_image(image: Array, matrix: Array, pad_edges: bool, out: Array) -> None: ...
def compute_mahalanobis_distances(
    features: Array, offset: Array, means: Array, factors: Array, out: Array
) -> None: ...
