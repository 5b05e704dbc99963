"""ZCA whitening of images."""

import math
from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from .._base.estimator import ImageEstimator, NonTabularTransformer, make_feature_names
from .._images.batches import ImageBatches
from .._images.inputs import Images
from .._images.items import is_stream
from .._images.streams import map_chunks
from .._runtime.checks import check_positive, format_size
from .._runtime.memory import allocate_array
from .._runtime.state_validation import validate_float_array
from .._runtime.types import Array

_MAX_VALUES_PER_IMAGE = 128 * 128  # Memory is quadratic in this count, and time is cubic.


class ZCAWhitening(NonTabularTransformer, ImageEstimator):
    """Decorrelate the pixels of images by zero-phase component analysis (ZCA).

    A flattened image ``x`` becomes ``U (S + e)^(-1/2) U^T (x - mean)``, where ``U S U^T`` is the
    covariance of the training images. The images must have one shape, with at most 16,384 values.

    Parameters
    ----------
    epsilon : float, default=0.01
        The regularization: ``e`` is `epsilon` times the mean eigenvalue. It must be positive.
    standardize : bool, default=False
        Whether to scale each image to zero mean and unit variance first.
    image_shape : tuple of int, default=None
        The (height, width) or (height, width, n_channels) of images that are passed flattened.
    channel_axis : {-1, 1, 3}, default=-1
        The channel axis of 4-D input: 1 for channels-first images.

    Attributes
    ----------
    components_ : ndarray of shape (n_features, n_features), dtype float64
        The symmetric whitening matrix, where n_features is height * width * n_channels.
    mean_ : ndarray of shape (n_features,), dtype float64
        The mean of the flattened, channels-last training images.
    image_shape_ : tuple of int
        The (height, width, n_channels) of the training images.

    Examples
    --------
    >>> import numpy as np
    >>> from pcanet import ZCAWhitening
    >>> images = np.random.default_rng(0).normal(size=(200, 3, 3)).cumsum(axis=1)
    >>> whitened = ZCAWhitening(epsilon=1e-6).fit_transform(images)
    >>> covariance = np.cov(whitened.reshape(200, 9).T, bias=True)
    >>> np.allclose(covariance, np.eye(9), atol=1e-3)
    True
    """

    _saved_name = "ZCAWhitening"
    _saved_attributes = ("components_", "mean_", "input_")

    def __init__(
        self,
        epsilon: float = 0.01,
        *,
        standardize: bool = False,
        image_shape: Sequence[int] | None = None,
        channel_axis: int = -1,
    ) -> None:
        self.epsilon = epsilon
        self.standardize = standardize
        self.image_shape = image_shape
        self.channel_axis = channel_axis

    def fit(self, X: Images, y: ArrayLike | None = None) -> Self:
        """Compute the mean and the whitening matrix.

        Parameters
        ----------
        X : array-like, list of images or ImageSource
            Images of any real dtype. An array has shape (n_images, height, width) or
            (n_images, height, width, n_channels), or is 2-D with `image_shape`.
        y : None
            Ignored.

        Returns
        -------
        self
            The fitted transformer.
        """
        self._mark_unfitted()
        images = ImageBatches.for_training(X, self._input_layout, uses_scale=not self.standardize)
        epsilon = check_positive("epsilon", self.epsilon)
        if math.prod(images.shape) > _MAX_VALUES_PER_IMAGE:
            raise ValueError(
                f"ZCAWhitening takes at most {_MAX_VALUES_PER_IMAGE:,} values per image, but the "
                f"images in X are {format_size(images.shape)}; resize them"
            )
        batch_sums = (vectors.sum(axis=0) for vectors in self._iter_flat_batches(images))
        mean = np.asarray(sum(batch_sums)) / len(images)
        centered_batches = (vectors - mean for vectors in self._iter_flat_batches(images))
        covariance = sum(vectors.T @ vectors for vectors in centered_batches)
        eigenvalues, eigenvectors = np.linalg.eigh(covariance / len(images))
        regularization = epsilon * eigenvalues.mean() or 1.0
        eigenvectors *= (eigenvalues.clip(0) + regularization) ** -0.25
        self.components_ = eigenvectors @ eigenvectors.T  # A symmetric product takes half the time.
        self.mean_, self.input_ = mean, images.schema
        return self

    def transform(self, X: Images) -> Array:
        """Whiten images of the training shape.

        Parameters
        ----------
        X : array-like, list of images or ImageSource
            Images of any real dtype. An array has shape (n_images, height, width) or
            (n_images, height, width, n_channels), or is 2-D with `image_shape`.

        Returns
        -------
        ndarray, dtype float32
            The whitened images, with the shape and the channel axis of `X`.
        """
        self._check_is_fitted()
        if is_stream(X):
            return map_chunks(self.transform, X, self._input_layout, self.input_.shape)
        images = ImageBatches.for_model(X, self._input_layout, self.input_)
        whitened_images, start = allocate_array((len(images), *images.shape), np.float32), 0
        for vectors in self._iter_flat_batches(images):
            output = whitened_images[start : start + len(vectors)].reshape(vectors.shape)
            output[:] = (vectors - self.mean_) @ self.components_
            start += len(vectors)
        if images.shape[2] == 1 and self._has_no_channel_axis(images):
            whitened_images = whitened_images[..., 0]
        elif self.channel_axis == 1:
            whitened_images = np.moveaxis(whitened_images, -1, 1)
        is_flat = getattr(X, "ndim", 0) == 2
        return whitened_images.reshape(len(images), -1) if is_flat else whitened_images

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> Array:
        """Return the names of the flattened output values.

        Parameters
        ----------
        input_features : array-like of str, default=None
            Ignored.

        Returns
        -------
        ndarray of shape (n_features,), dtype object
            "zcawhitening0", "zcawhitening1" and so on.
        """
        self._check_is_fitted()
        return make_feature_names("zcawhitening", len(self.mean_))

    def _check_state(self) -> None:
        n_features = math.prod(self.input_.shape)
        validate_float_array("mean_", self.mean_, n_features)
        validate_float_array("components_", self.components_, n_features, n_features)

    def _has_no_channel_axis(self, images: ImageBatches) -> bool:
        first_image = images.source._read_decoded(0)
        return first_image.pixels.ndim == 2 or first_image.stored_band_count is not None

    def _iter_flat_batches(self, images: ImageBatches) -> Iterator[Array]:
        """Yield float64 batches of shape (batch_size, n_features), standardized if requested."""
        for batch in images:
            vectors = batch.reshape(len(batch), -1).astype(np.float64)
            if self.standardize:
                vectors -= vectors[:, :1].copy()  # A constant image becomes exactly 0.
                vectors -= vectors.mean(axis=1, keepdims=True)
                deviations = vectors.std(axis=1, keepdims=True)
                vectors /= np.where(deviations > 0, deviations, 1)
            yield vectors
