"""MomentNet: dense image features from the second moments of PCA filter responses."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from ..._base.estimator import Transformer
from ..._base.feature_step import FeatureStep, InputRequirements, StatisticReducer
from ..._base.training import make_generator
from ..._images.batches import ImageBatches
from ..._images.schema import InputSchema
from ..._runtime.state_validation import validate_float_array, validate_state
from ..._runtime.types import Array, Seed, Shape
from .config import MomentNetConfig, resolve_max_side
from .extractor import MomentExtractor
from .learning import draw_sample, fit_extractor


class MomentNet(Transformer, FeatureStep):
    """Dense features from cascaded PCA filter banks and second-order pooling.

    Each stage convolves its input, normalizes the contrast at each pixel, and rectifies the
    responses into positive and negative channels. The matrix square root of their second moments in
    each cell gives the stage's features. The channels, pooled at stride 2, are the next stage's
    input.

    Images may have any size, and large ones are downscaled as they are read. The output is
    float32, and each feature vector has unit L2 norm.

    Parameters
    ----------
    n_filters : int or sequence of int, default=None
        The number of filters in all stages, or in each. None depends on the size and the band count
        of the training images, as does the default number of stages.
    patch_size : int or sequence of int, default=None
        The odd side of the square filters in all stages, or in each. None is 3, but 5 in the first
        stage for fewer than three bands.
    cells : int or sequence of int, default=None
        The number of pooling cells per side in all stages, or in each. A stage with 0 contributes
        no features. None is 1, or 2 in the first stages for small images.
    scales : float or sequence of float, default=None
        The factors in (0, 1] by which each image is resized, after `max_side` is applied. With
        several, the output is the mean and the standard deviation of the features over the scales.
        None is 1, or seven scales from 1 to 1/8 if the images still have over 160 pixels per side.
    max_side : float, "auto" or None, default="auto"
        The working resolution. An image with more pixels than a square of this side is downscaled
        to that area, at its own aspect ratio. None is no limit. "auto" is 96, or None if `scales`
        is given.
    precision : {"int8", "float32"}, default=None
        "int8" has 7-bit activations, and before each later stage a 1x1 PCA projection. Its first
        convolution is still in float32. None is "int8" for mean pooling, and "float32" for the
        other methods, which need it.
    bottleneck : int or sequence of int, default=None
        The number of channels after the projection before each later stage of an "int8" network.
        None is 20 and then 16, or more where a stage needs it for its number of filters.
    pooling : {"mean", "spectral", "max", "lp"}, default="mean"
        The pooling between stages, at stride 2. "lp" uses p = 2.
    pool_size : int, default=3
        The side of the pooling window. It grows by one pixel along an axis where the windows would
        otherwise be asymmetric.
    symmetry : {None, "mirror", "all"}, default=None
        "mirror" makes the features invariant to horizontal flips, and "all" to all flips and
        90-degree rotations. Neither needs an extra pass over the image.
    image_shape : tuple of int, default=None
        The (height, width) or (height, width, n_channels) of images that are passed flattened.
    channel_axis : {-1, 1, 3}, default=-1
        The channel axis of 4-D input: 1 for channels-first images.
    random_state : int or RandomState, default=0
        Seeds the sampling of images and patches in `fit`.
    n_threads : int, default=None
        The number of threads. None uses OpenMP's default.
    verbose : bool, default=False
        Whether to show progress bars.

    Attributes
    ----------
    filters_ : list of ndarray of shape (n_filters, n_channels, size, size), dtype float64
        The filter bank of each stage.
    explained_variance_ : list of ndarray of shape (n_filters,), dtype float64
        The variance of each stage's input patches along each filter.
    n_filters_ : tuple of int
        The number of filters in each stage.
    patch_size_ : tuple of int
        The filter size of each stage.
    cells_ : tuple of int
        The number of pooling cells per side in each stage.
    scales_ : tuple of float
        The factors by which each image is resized.
    n_features_out_ : int
        The number of output features.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.datasets import load_digits
    >>> from pcanet import MomentNet
    >>> images = load_digits().images[:100]
    >>> net = MomentNet(n_filters=(7, 7), symmetry="all").fit(images)
    >>> features = net.transform(images)
    >>> features.shape
    (100, 240)
    >>> np.allclose(net.transform(np.rot90(images, axes=(1, 2))), features, atol=1e-3)
    True
    """

    _saved_name = "MomentNet"
    _saved_attributes = ("input_", "explained_variance_", "class_names_", "extractor_")

    def __init__(
        self,
        n_filters: int | Sequence[int] | None = None,
        patch_size: int | Sequence[int] | None = None,
        *,
        cells: int | Sequence[int] | None = None,
        scales: float | Sequence[float] | None = None,
        max_side: float | str | None = "auto",
        precision: str | None = None,
        bottleneck: int | Sequence[int] | None = None,
        pooling: str = "mean",
        pool_size: int = 3,
        symmetry: str | None = None,
        image_shape: Sequence[int] | None = None,
        channel_axis: int = -1,
        random_state: Seed = 0,
        n_threads: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.n_filters = n_filters
        self.patch_size = patch_size
        self.cells = cells
        self.scales = scales
        self.max_side = max_side
        self.precision = precision
        self.bottleneck = bottleneck
        self.pooling = pooling
        self.pool_size = pool_size
        self.symmetry = symmetry
        self.image_shape = image_shape
        self.channel_axis = channel_axis
        self.random_state = random_state
        self.n_threads = n_threads
        self.verbose = verbose

    @property
    def _input_requirements(self) -> InputRequirements:
        return InputRequirements(
            any_size=True,
            uses_values=True,
            uses_resolution=True,
            max_side=resolve_max_side(self.max_side, self.scales),
            is_rotation_invariant=self.symmetry == "all",
        )

    def _fit_extractor(
        self, images: ImageBatches, y: ArrayLike | None, reducer: StatisticReducer
    ) -> InputSchema:
        """Fit to a sample of `images`, which is small enough to load in this process."""
        rng = make_generator(self.random_state)
        sample, median_shape = draw_sample(images, self._input_requirements.max_side, rng)
        config = resolve_config(self, median_shape)
        extractor, self.explained_variance_ = fit_extractor(config, sample, rng, images.n_threads)
        side = math.sqrt(median_shape[0] * median_shape[1])
        training_scale = min(1.0, (config.max_side or side) / side)
        self._extractor = replace(extractor, training_scale=training_scale)
        return replace(images.schema, any_size=True)

    @property
    def extractor_(self) -> MomentExtractor:
        """The fitted feature extractor."""
        self._check_is_fitted()
        return self._extractor

    @extractor_.setter
    def extractor_(self, extractor: MomentExtractor) -> None:
        self._extractor = extractor

    @property
    def filters_(self) -> list[Array]:
        """The (n_filters, n_channels, size, size) filter bank of each stage."""
        return list(self.extractor_.stages.banks)

    @property
    def n_filters_(self) -> tuple[int, ...]:
        """The number of filters in each stage."""
        return self.extractor_.stages.config.n_filters

    @property
    def patch_size_(self) -> tuple[int, ...]:
        """The filter size of each stage."""
        return self.extractor_.stages.config.patch_size

    @property
    def cells_(self) -> tuple[int, ...]:
        """The number of pooling cells per side in each stage."""
        return self.extractor_.stages.config.cells

    @property
    def scales_(self) -> tuple[float, ...]:
        """The factors by which each image is resized."""
        return self.extractor_.stages.config.scales

    def _check_state(self) -> None:
        self.extractor_.stages.validate_state(self.input_.shape)
        for variances, n_filters in zip(self.explained_variance_, self.n_filters_, strict=True):
            validate_float_array("explained_variance_", variances, n_filters)
        validate_state(0 < self.extractor_.training_scale <= 1, "training_scale")
        n_features = self.extractor_.n_columns_per_scale
        validate_float_array("centers", self.extractor_.centers, n_features, dtype=np.float32)
        validate_float_array("gains", self.extractor_.gains, n_features, dtype=np.float32)


def resolve_config(model: MomentNet, median_shape: Shape) -> MomentNetConfig:
    """Validate the parameters of `model`, and resolve its defaults for `median_shape`."""
    return MomentNetConfig.from_parameters(
        median_shape,
        n_filters=model.n_filters,
        patch_size=model.patch_size,
        cells=model.cells,
        scales=model.scales,
        pooling=model.pooling,
        pool_size=model.pool_size,
        symmetry=model.symmetry,
        max_side=model.max_side,
        precision=model.precision,
        bottleneck=model.bottleneck,
    )
