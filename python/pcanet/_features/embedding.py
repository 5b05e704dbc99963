"""Dense embeddings from the leading principal components of a feature extractor."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from sklearn.preprocessing import normalize

from .._base.estimator import Transformer
from .._base.feature_step import (
    Extractor,
    FeatureStep,
    InputRequirements,
    StatisticReducer,
    fit_batches,
    get_input_requirements,
)
from .._base.pca import fit_pca
from .._base.training import make_generator
from .._base.views import draw_view_indices, make_views
from .._heads.neighbors import MIN_COMPONENTS_TO_ENROL
from .._images.batches import ImageBatches
from .._images.inputs import InputLayout
from .._images.schema import InputSchema
from .._runtime.arrays import draw_random_indices
from .._runtime.checks import check_choice, check_integer
from .._runtime.memory import allocate_array
from .._runtime.native import core
from .._runtime.state_validation import validate_float_array, validate_indices
from .._runtime.types import Array, Seed
from .._sparse.csr import find_nonzero_columns, keep_columns
from .joined import clone_features, merge_input_layouts
from .moments.estimator import MomentNet
from .nuisance import NuisanceWhitening

_MAX_COMPONENTS = 4096
_MIN_SAMPLE_SIZE = 2048
_MAX_VIEWS, _MAX_VIEWS_PER_IMAGE = 512, 4
_BATCH_BYTES = 1 << 26


@dataclass(frozen=True, eq=False)
class Projection:
    """An extractor that projects the features of `inner` and normalizes the result."""

    inner: Extractor
    columns: Array | None  # The indices of the sparse features that occurred in training.
    axes: Array  # Of shape (n_columns, n_components).
    offset: Array

    is_dense, has_rare_columns, packed_transform = True, False, None

    @property
    def n_columns(self) -> int:
        return len(self.offset)

    @property
    def max_bytes_per_sample(self) -> int:
        return 4 * self.n_columns

    def estimate_bytes_per_sample(self, images: ImageBatches) -> float:
        return self.max_bytes_per_sample

    def transform(self, images: ImageBatches) -> Array:
        embeddings, start = allocate_array((len(images), self.n_columns), np.float32), 0
        for batch in images.split(_BATCH_BYTES // self.inner.max_bytes_per_sample):
            features, out = self.inner.transform(batch), embeddings[start : start + len(batch)]
            if self.columns is None:
                core.multiply(features, self.axes, False, out, images.n_threads)
            else:
                out[:] = keep_columns(features, self.columns) @ self.axes
            start += len(batch)
        embeddings -= self.offset
        embeddings[~embeddings.any(axis=1), 0] = 1  # A zero vector cannot be normalized.
        return np.asarray(normalize(embeddings, copy=False))


class Embedding(Transformer, FeatureStep):
    """Maps images to float32 unit vectors, for similarity search and clustering.

    The vectors are the leading principal components of a feature extractor's output. They are
    learned without labels, from a sample of ``max(2048, 2 * n_components)`` images. Components
    past the rank of the sample are 0.

    Parameters
    ----------
    n_components : int, default=256
        The length of the vectors, at most 4,096.
    features : PCANet, MomentNet or list of them, default=None
        The feature extractor. A list is concatenated. None is ``MomentNet()``.
    augment : bool, default=True
        Whether to suppress the directions in which blur, JPEG compression and lighting move dense
        features. It does not apply to the sparse features of a ``PCANet``.
    image_shape : tuple of int, default=None
        The shape of one image, for input that has one flattened image in each row.
    channel_axis : int, default=-1
        The channel axis of a 4-D input array.
    random_state : int or RandomState, default=0
        Seeds the sample and the augmented views.
    n_threads : int, default=None
        The number of threads. None is OpenMP's thread count. The result does not depend on it.
    verbose : bool, default=False
        Whether to show progress bars.

    Attributes
    ----------
    features_ : estimator
        The fitted feature extractor.
    columns_ : integer ndarray of shape (n_columns,), or None
        The indices of the sparse features that occurred in the sample. None for dense features.
    axes_ : float32 ndarray of shape (n_columns, n_components)
        The projection matrix.
    offset_ : float32 ndarray of shape (n_components,)
        The projection of the sample's mean.

    Examples
    --------
    >>> import numpy as np
    >>> from pcanet import Embedding, MomentNet
    >>> images = np.random.default_rng(0).random((20, 12, 12))
    >>> Embedding(8, MomentNet((3, 4))).fit_transform(images).shape
    (20, 8)
    """

    _saved_name = "Embedding"
    _saved_attributes = ("input_", "features_", "columns_", "axes_", "offset_", "class_names_")

    def __init__(
        self,
        n_components: int = 256,
        features: FeatureStep | Sequence[FeatureStep] | None = None,
        *,
        augment: bool = True,
        image_shape: Sequence[int] | None = None,
        channel_axis: int = -1,
        random_state: Seed = 0,
        n_threads: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.n_components = n_components
        self.features = features
        self.augment = augment
        self.image_shape = image_shape
        self.channel_axis = channel_axis
        self.random_state = random_state
        self.n_threads = n_threads
        self.verbose = verbose

    @property
    def _input_requirements(self) -> InputRequirements:
        return get_input_requirements(self._make_features())._replace(uses_resolution=True)

    @property
    def _input_layout(self) -> InputLayout:
        features = self.features_ if self.__sklearn_is_fitted__() else self._make_features()
        return merge_input_layouts(super()._input_layout, [features])

    def _fit_extractor(
        self, images: ImageBatches, y: ArrayLike | None, reducer: StatisticReducer
    ) -> InputSchema:
        n_components = check_integer("n_components", self.n_components, maximum=_MAX_COMPONENTS)
        step = fit_batches(self._make_features(), images, y, reducer)
        sample_size = max(_MIN_SAMPLE_SIZE, 2 * n_components)
        rng = make_generator(self.random_state)
        sample = images.select(draw_random_indices(len(images), sample_size, rng))
        features, columns, whitening = step.extractor_.transform(sample), None, None
        if not isinstance(features, np.ndarray):
            columns = find_nonzero_columns([features])
            features = keep_columns(features, columns)
        elif check_choice("augment", self.augment, (True, False)):
            whitening = _fit_whitening(step, sample, features, rng)
            features = whitening.apply(features)
        axes, _, offset = fit_pca(features, n_components, images.n_threads)
        if whitening and axes.size:
            axes = np.ascontiguousarray(whitening.apply(axes.T).T)
        padding = 0, n_components - len(offset)
        self.axes_ = np.pad(axes, ((0, 0), padding))
        self.offset_ = np.pad(offset, padding).astype(np.float32)
        self.features_: FeatureStep = step
        self.columns_ = columns
        return step.input_

    @property
    def extractor_(self) -> Projection:
        self._check_is_fitted()
        return Projection(self.features_.extractor_, self.columns_, self.axes_, self.offset_)

    def _check_state(self) -> None:
        n_features = self.features_.n_features_out_
        if not self.features_.extractor_.is_dense:
            validate_indices("columns_", np.asarray(self.columns_), n_features)
        n_features = n_features if self.columns_ is None else len(self.columns_)
        validate_float_array("axes_", self.axes_, n_features, self.n_components, dtype=np.float32)
        validate_float_array("offset_", self.offset_, self.n_components, dtype=np.float32)

    def _make_features(self) -> FeatureStep:
        return clone_features(MomentNet() if self.features is None else self.features)


def _fit_whitening(
    step: FeatureStep, images: ImageBatches, features: Array, rng: np.random.Generator
) -> NuisanceWhitening:
    """Without labels to validate on, color and orientation are kept."""
    n_views = min(_MAX_VIEWS, _MAX_VIEWS_PER_IMAGE * len(images))
    indices = draw_view_indices(np.arange(len(images)), n_views, rng)
    max_side = get_input_requirements(step).max_side
    views = make_views(images, indices, ("lighting", "degradation"), max_side, rng)
    differences = step.extractor_.transform(views) - features[indices]
    return NuisanceWhitening.from_differences(differences, images.n_threads)


def check_embedding_rank(step: object) -> None:
    """Raise if `step` is an `Embedding` from too few images to separate newly enrolled ones."""
    if isinstance(step, Embedding):
        rank = np.count_nonzero(step.axes_.any(axis=0))
        if rank < min(MIN_COMPONENTS_TO_ENROL, *step.axes_.shape):
            raise ValueError(
                f"cannot enrol: the model's Embedding was fitted on too few images, and has only "
                f"{rank} components; fit a new model on the old and the new images together"
            )
