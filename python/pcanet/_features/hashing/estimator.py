"""PCANet: images to sparse histograms of hashed filter responses."""

import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_random_state

from ..._base.estimator import NonTabularTransformer
from ..._base.feature_step import FeatureStep, InputRequirements, StatisticReducer, make_batches
from ..._images.batches import ImageBatches
from ..._images.inputs import Images
from ..._images.schema import InputSchema
from ..._runtime.checks import as_list, check_pair
from ..._runtime.native import core
from ..._runtime.state_validation import validate_float_array, validate_state
from ..._runtime.types import Array, Pair, PairLike, Seed
from .color import fit_color_ranges
from .config import PCANetConfig
from .extractor import HashExtractor
from .learning import fit_filter_banks

_CONFIG_PARAMETERS = (
    "n_filters", "patch_size", "padding", "block_size", "block_overlap", "pyramid", "pooling",
    "pool_size", "filters", "norm", "color_bins",
)  # fmt: skip
_get_config_parameters = operator.attrgetter(*_CONFIG_PARAMETERS)


class _CachedExtractor(NamedTuple):
    parameters: tuple[object, ...]
    extractor: HashExtractor


class PCANet(NonTabularTransformer, FeatureStep):
    """Sparse histogram features from cascaded PCA filter banks and binary hashing.

    Each stage cross-correlates every input map with its filters. The signs of the last stage's L
    responses form a code from 0 to ``2**L - 1`` at each pixel, and each block of a code map gives a
    histogram. The output is a float32 CSR matrix. A feature vector reshapes to
    (n_maps, block_row, block_column, code), or with a pyramid to (n_maps, cell, code), where n_maps
    is the product of the filter counts of all stages but the last. Color histograms come last.

    Parameters
    ----------
    n_filters : sequence of int, default=(8, 8)
        The number of filters in each stage, at most 16 in the last.
    patch_size : int or sequence, default=7
        The filter size: one int, or for each stage an int or a (height, width) pair.
    padding : {"zeros", "edge"}, default="zeros"
        The padding of each stage's input. "edge" avoids border artifacts on photographs.
    block_size : int, float or pair of these, default=None
        The (height, width) of a histogram block. Integers are pixels. Floats in (0, 1] are
        fractions of each code map's size; such blocks are spaced evenly if the stride would leave
        more than one row or column uncovered. None is 0.25.
    block_overlap : float, default=0.5
        The overlap of adjacent blocks, in [0, 1). The stride is ``1 - block_overlap`` times the
        block size, rounded half up.
    pyramid : sequence of int, default=None
        The levels of a spatial pyramid, such as (4, 2, 1). Each cell max-pools the histograms of
        its blocks, so images may differ in size.
    pooling : {None, "spectral", "max", "mean", "lp"}, default=None
        The pooling between stages. "lp" uses p = 2.
    pool_size : int or pair of int, default=2
        The size and the stride of the pooling window.
    filters : {"pca", "random", "lda", "dct"} or list of ndarray, default="pca"
        How to obtain the filters; "lda" requires labels. A list has one array of shape (n_filters,
        n_channels, height, width) per stage, and overrides `n_filters` and `patch_size`.
    norm : {"hellinger", "paper", None}, default="hellinger"
        "hellinger" takes square roots and normalizes to unit L2 norm, "paper" scales as the
        authors' code does, and None keeps the counts.
    color_bins : int, default=None
        If set, global color and contrast histograms with this many bins are appended.
    image_shape : tuple of int, default=None
        The (height, width) or (height, width, n_channels) of images that are passed flattened.
    channel_axis : {-1, 1, 3}, default=-1
        The channel axis of 4-D input: 1 for channels-first images.
    random_state : int or RandomState, default=None
        Seeds the filters if ``filters="random"``.
    n_threads : int, default=None
        The number of threads. None uses OpenMP's default.
    verbose : bool, default=False
        Whether to show progress bars.

    Attributes
    ----------
    filters_ : list of ndarray of shape (n_filters, n_channels, height, width), dtype float64
        The filter bank of each stage. After the first stage, n_channels is 1.
    explained_variance_ : list of ndarray of shape (n_filters,), dtype float64
        The variance of each stage's input patches along each filter.
    block_size_ : tuple of int
        The (height, width) of a block in pixels, for the first training image.
    image_shape_ : tuple of int
        The (height, width, n_channels) of the first training image.
    n_features_out_ : int
        The number of output features.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from pcanet import PCANet
    >>> images = load_digits().images[:100]
    >>> net = PCANet(n_filters=(4, 4), patch_size=3, block_size=4).fit(images)
    >>> net.transform(images).shape  # 4 maps of 3 x 3 blocks of 16 bins
    (100, 576)
    """

    _saved_name = "PCANet"
    _saved_attributes = (
        "input_", "filters_", "explained_variance_", "color_ranges_", "fixed_block_size_",
        "class_names_",
    )  # fmt: skip

    def __init__(
        self,
        n_filters: Sequence[int] = (8, 8),
        patch_size: int | Sequence[PairLike] = 7,
        *,
        padding: str = "zeros",
        block_size: float | tuple[float, float] | None = None,
        block_overlap: float = 0.5,
        pyramid: Sequence[int] | None = None,
        pooling: str | None = None,
        pool_size: PairLike = 2,
        filters: str | Sequence[Array] = "pca",
        norm: str | None = "hellinger",
        color_bins: int | None = None,
        image_shape: Sequence[int] | None = None,
        channel_axis: int = -1,
        random_state: Seed = None,
        n_threads: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.n_filters = n_filters
        self.patch_size = patch_size
        self.padding = padding
        self.block_size = block_size
        self.block_overlap = block_overlap
        self.pyramid = pyramid
        self.pooling = pooling
        self.pool_size = pool_size
        self.filters = filters
        self.norm = norm
        self.color_bins = color_bins
        self.image_shape = image_shape
        self.channel_axis = channel_axis
        self.random_state = random_state
        self.n_threads = n_threads
        self.verbose = verbose

    @property
    def _input_requirements(self) -> InputRequirements:
        has_pyramid = self.pyramid is not None and len(as_list(self.pyramid)) > 0
        return InputRequirements(any_size=has_pyramid, uses_values=bool(self.color_bins))

    def _fit_extractor(
        self, images: ImageBatches, y: ArrayLike | None, reducer: StatisticReducer
    ) -> InputSchema:
        config = self._build_config()
        images = images.with_size_check(config.get_layout)
        config.get_bank_shapes(images.shape[2])  # validates n_filters before any image is processed
        if not images.schema.any_size:
            config.get_layout(images.shape[:2])
        self.color_ranges_ = fit_color_ranges(images) if config.color_bins else None
        rng = check_random_state(self.random_state)
        self.filters_, self.explained_variance_ = fit_filter_banks(config, images, y, rng, reducer)
        # Only format version 1 sets it: there, blocks have one size for all image sizes.
        self.fixed_block_size_: Pair | None = None
        schema = replace(images.schema, any_size=bool(config.blocks.pyramid))
        self._cache = self._build_extractor(config, schema)
        return schema

    def hash_maps(self, X: Images) -> Array:
        """Compute the code maps, which the paper calls decimal maps.

        Parameters
        ----------
        X : images
            An array of shape (n_samples, height, width) or (n_samples, height, width, n_channels),
            a list of images, or an image source.

        Returns
        -------
        ndarray of shape (n_samples, n_maps, map_height, map_width), dtype uint8 or uint16
            The binary code of each pixel. The dtype is uint16 if the last stage has more than 8
            filters. All images must have the same size.
        """
        return self.extractor_.compute_hash_maps(make_batches(self, X))

    @property
    def extractor_(self) -> HashExtractor:
        """The fitted feature extractor. It is rebuilt if a parameter such as `norm` changes."""
        self._check_is_fitted()
        if not all(
            map(operator.is_, _get_config_parameters(self), self._cache.parameters, strict=True)
        ):
            try:
                cache = self._build_extractor(self._build_config(), self.input_)
                validate_state(
                    cache.extractor.n_columns == self._cache.extractor.n_columns, "n_features_out_"
                )
            except ValueError as error:
                raise ValueError(
                    "the parameters have changed since this PCANet was fitted; fit it again"
                ) from error
            self._cache = cache
        return self._cache.extractor

    @property
    def block_size_(self) -> Pair:
        """The (height, width) of a block in pixels, for the first training image."""
        config = self.extractor_.config
        return config.blocks.get_block_size(config.get_map_size(self.input_.shape[:2]))

    def _check_state(self) -> None:
        for bank, variances in zip(self.filters_, self.explained_variance_, strict=True):
            validate_float_array("explained_variance_", variances, len(bank))
        validate_state(self.class_names_ is None or self.class_names_.ndim == 1, "class_names_")
        self._cache = self._build_extractor(self._build_config(), self.input_)
        validate_state(self._cache.extractor.n_columns, "block_size")

    def _build_config(self) -> PCANetConfig:
        return PCANetConfig.from_parameters(
            **dict(zip(_CONFIG_PARAMETERS, _get_config_parameters(self), strict=True))
        )

    def _build_extractor(self, config: PCANetConfig, schema: InputSchema) -> _CachedExtractor:
        n_channels = schema.shape[2]
        if self.fixed_block_size_:
            blocks = replace(
                config.blocks, size_in_pixels=check_pair("block_size_", self.fixed_block_size_)
            )
            config = replace(config, blocks=blocks)
        shapes = config.get_bank_shapes(n_channels)
        validate_state(len(shapes) == len(self.filters_), "filters_")
        for bank, shape in zip(self.filters_, shapes, strict=True):
            validate_float_array("filters_", bank, *shape, dtype=np.float64)
        validate_state(schema.any_size == bool(config.blocks.pyramid), "pyramid")
        color_ranges = np.empty((0, 2))
        if config.color_bins:
            color_ranges = color_ranges if self.color_ranges_ is None else self.color_ranges_
            validate_float_array(
                "color_ranges_", color_ranges, core.count_color_axes(n_channels), 2
            )
        stages = config.stages.replace_banks(*self.filters_)
        return _CachedExtractor(
            _get_config_parameters(self),
            HashExtractor(config, stages, color_ranges, schema.shape[:2]),
        )
