"""The interface of a feature extractor, on which heads, shards, Dask and the CLI depend."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike

from .._images.batches import ImageBatches
from .._images.inputs import Images
from .._images.items import is_stream
from .._images.schema import InputSchema
from .._images.sources import ImageSource
from .._images.streams import iter_chunks
from .._runtime.checks import check_integer
from .._runtime.types import Array, Seed
from .._sparse.csr import FeatureMatrix, join_rows
from .._sparse.matrices import NativeMatrix
from .estimator import ThreadedImageEstimator, make_feature_names


class Extractor(Protocol):
    """A fitted function from validated images to a dense or CSR feature matrix."""

    @property
    def n_columns(self) -> int: ...

    @property
    def is_dense(self) -> bool: ...

    @property
    def has_rare_columns(self) -> bool:
        """Whether most columns are zero in any set of images."""

    @property
    def max_bytes_per_sample(self) -> int:
        """An upper bound for an image of the training size."""

    @property
    def packed_transform(self) -> Callable[[ImageBatches], NativeMatrix] | None:
        """A `transform` to a compact matrix that only the core reads, if there is one."""

    def estimate_bytes_per_sample(self, images: ImageBatches) -> float: ...

    def transform(self, images: ImageBatches) -> FeatureMatrix: ...


class Summable(Protocol):
    def __add__(self, other: Self, /) -> Self: ...


class StatisticReducer(Protocol):
    """Sums a statistic over all partitions of the images, locally or on a cluster."""

    def __call__[S: Summable](
        self, statistic: Callable[[ImageBatches], S], images: ImageBatches, /
    ) -> S: ...


def reduce_locally[S: Summable](
    statistic: Callable[[ImageBatches], S], images: ImageBatches, /
) -> S:
    return statistic(images)


class InputRequirements(NamedTuple):
    """The properties of its images on which a feature step depends."""

    any_size: bool
    uses_values: bool  # their scale and color, and not only the signs of their differences
    uses_resolution: bool = False
    max_side: float | None = None  # to which the step itself downscales larger images
    is_rotation_invariant: bool = False


class FeatureStep(ThreadedImageEstimator, ABC):
    """An estimator that learns an `Extractor`.

    `class_names_` holds the text labels of the training images, if any, so that their indices in
    LIBSVM files are the same for every input.
    """

    random_state: Seed
    class_names_: Array | None

    @property
    @abstractmethod
    def extractor_(self) -> Extractor: ...

    @property
    @abstractmethod
    def _input_requirements(self) -> InputRequirements: ...

    @abstractmethod
    def _fit_extractor(
        self, images: ImageBatches, y: ArrayLike | None, reducer: StatisticReducer
    ) -> InputSchema:
        """Set the subclass's fitted attributes, and return the schema of its input."""

    def fit(self, X: Images, y: ArrayLike | None = None) -> Self:
        """Learn the feature extractor from images.

        Parameters
        ----------
        X : array-like of shape (n_samples, h, w[, c]), list of images or ImageSource
            The training images, of any real dtype.
        y : array-like of shape (n_samples,), default=None
            The labels, which only a ``PCANet`` with ``filters="lda"`` uses.

        Returns
        -------
        self
            The fitted estimator.
        """
        return fit_batches(self, make_training_batches(self, X), y)

    def transform(self, X: Images) -> FeatureMatrix:
        """Extract the features of images.

        Parameters
        ----------
        X : array-like of shape (n_samples, h, w[, c]), list of images, ImageSource or iterable
            The images. An iterable of images or batches, such as a DataLoader, is read lazily.

        Returns
        -------
        ndarray or CSR matrix of shape (n_samples, n_features_out)
            The float32 features, which are sparse if they include a ``PCANet``'s histograms.
        """
        if is_stream(X):
            return join_rows(list(self.iter_transform(X)))
        return self.extractor_.transform(make_batches(self, X))

    def iter_transform(self, X: Images, batch_size: int = 1024) -> Iterator[FeatureMatrix]:
        """Extract features batch by batch, reading the images as they are needed.

        Parameters
        ----------
        X : array-like of shape (n_samples, h, w[, c]), list of images, ImageSource or iterable
            The images. An iterable of images or batches, such as a DataLoader, is read lazily.
        batch_size : int, default=1024
            The number of images in a batch.

        Returns
        -------
        iterator of ndarray or CSR matrix of shape (batch_size, n_features_out)
            Consecutive rows of ``transform(X)``. The last batch may be smaller, and so are those
            of an iterable whose images exceed 32 MiB per batch.
        """
        self._check_is_fitted()
        size = check_integer("batch_size", batch_size)
        if not is_stream(X):
            return map(self.extractor_.transform, make_batches(self, X).split(size))
        return (
            self.extractor_.transform(batch)
            for chunk in iter_chunks(X, self._input_layout, self.input_.shape, size)
            for batch in make_batches(self, chunk).split(size)
        )

    @property
    def n_features_out_(self) -> int:
        """The number of features."""
        return self.extractor_.n_columns

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> Array:
        """Return a generated name for each of up to a million features.

        Parameters
        ----------
        input_features : array-like of str, default=None
            Ignored.

        Returns
        -------
        ndarray of str objects, of shape (n_features_out,)
            The lowercase class name, followed by the feature's index.
        """
        return make_feature_names(self._saved_name.lower(), self.n_features_out_)


def get_input_requirements(step: FeatureStep) -> InputRequirements:
    return step._input_requirements


def make_training_batches(step: FeatureStep, X: Images, has_head: bool = False) -> ImageBatches:
    """Derive the input schema from `X`. A head is valid only at the training resolution."""
    any_size, uses_values, uses_resolution, max_side, _ = step._input_requirements
    return ImageBatches.for_training(
        X,
        step._input_layout,
        any_size,
        uses_scale=uses_values,
        uses_color=uses_values,
        uses_resolution=uses_resolution or has_head,
        max_side=max_side,
    )


def make_batches(step: FeatureStep, X: Images) -> ImageBatches:
    """Return `X`, converted to the input schema of a fitted step."""
    step._check_is_fitted()
    return ImageBatches.for_model(X, step._input_layout, step.input_)


def fit_batches[Step: FeatureStep](
    step: Step,
    images: ImageBatches,
    y: ArrayLike | None = None,
    reducer: StatisticReducer = reduce_locally,
) -> Step:
    """Fit `step` in place, on the thread count of `images`."""
    step._mark_unfitted()
    step.class_names_ = _get_class_names(images.source)
    step.input_ = step._fit_extractor(images, y, reducer)
    return step


def _get_class_names(source: ImageSource) -> Array | None:
    labels = source._labels_if_valid
    if labels is None or labels.dtype.kind != "U":
        return None
    return np.unique(labels[labels != ""])
