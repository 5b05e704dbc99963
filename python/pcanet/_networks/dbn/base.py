"""Input handling of the RBM and the DBN, which accept images, 2-D arrays and sparse matrices."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
import scipy.sparse
from sklearn.utils import Tags

from ..._base.estimator import ThreadedImageEstimator
from ..._images.array_source import ArraySource
from ..._images.batches import ImageBatches
from ..._images.decoded_image import DecodedImage
from ..._images.inputs import Images, InputLayout, is_image_input
from ..._images.items import is_stream
from ..._images.scale_conversion import ScaleConverter
from ..._images.schema import InputSchema
from ..._images.streams import map_chunks
from ..._runtime.arrays import split_range
from ..._runtime.checks import as_list
from ..._runtime.state_validation import validate_state
from ..._runtime.threads import limit_blas_threads
from ..._runtime.types import Array, Shape
from ..._sparse.csr import Csr, FeatureMatrix
from ..._sparse.matrices import ValidatedMatrix
from .units import VisibleUnits

type Inputs = Images | Csr

_SPARSE_DTYPES = (np.float32, np.float64)
_DENSE_DTYPES = (*_SPARSE_DTYPES, np.uint8, np.uint16)


class FlatInputEstimator(ThreadedImageEstimator):
    """An estimator that flattens each sample to a vector of visible units.

    `input_` describes a sample that has no image shape as an image of height 1.
    """

    units_: VisibleUnits
    n_features_in_: int
    is_flat_: bool

    @property
    def image_shape_(self) -> Shape | None:
        """The (height, width, n_channels) of the training images, or None for feature vectors."""
        return None if self.is_flat_ else self.input_.shape

    def _read_training_input(self, X: Inputs) -> FeatureMatrix:
        """Flatten `X` to (n_samples, n_features), and record its shape and intensity scale."""
        if self._has_images(X):
            images = ImageBatches.for_training(X, self._input_layout)
            self.input_, self.is_flat_ = images.schema, False
            return self._check_feature_matrix(_flatten_images(images), True, _DENSE_DTYPES)
        features = self._validate_features(X, is_fitting=True)
        n_features = features.shape[1]
        self.is_flat_ = self.image_shape is None
        shape = 1, n_features, 1
        if self.image_shape is not None:
            height, width, n_channels = (*as_list(self.image_shape), 1, 1)[:3]
            shape = height, width, n_channels
        if math.prod(shape) != n_features:
            raise ValueError(
                f"X has {n_features} features, but image_shape={shape} needs {math.prod(shape)}"
            )
        intensity = None
        if isinstance(features, np.ndarray):
            intensity = ImageBatches.for_training(features[:, None], InputLayout()).schema.intensity
        self.input_ = InputSchema(shape, intensity=intensity)
        return features

    def _read_input(self, X: Inputs) -> FeatureMatrix:
        """Flatten `X` to (n_samples, n_features), on the intensity scale of the training data."""
        if self._has_images(X) and not self.is_flat_:
            return _flatten_images(ImageBatches.for_model(X, self._input_layout, self.input_))
        if self._has_images(X):
            X = _flatten_images(ImageBatches.for_training(X, self._input_layout, uses_color=False))
        features, intensity = self._validate_features(X, is_fitting=False), self.input_.intensity
        if intensity is None or not isinstance(features, np.ndarray):
            return features
        shape = 1, features.shape[1], 1
        converter = ScaleConverter(intensity, ArraySource(features[:, None]), shape)
        return converter.convert(DecodedImage(features), "row {} of X".format)

    def _apply_in_batches(
        self, function: Callable[[Array], Array], X: Inputs, batch_size: int
    ) -> Array:
        """Concatenate the results of `function` on the visible units of each batch of `X`."""
        if is_stream(X) and not self.is_flat_:
            apply = partial(self._apply_in_batches, function, batch_size=batch_size)
            return map_chunks(apply, X, self._input_layout, self.input_.shape)
        features = self._read_input(X)
        batches = split_range(features.shape[0], batch_size)
        with limit_blas_threads(self.n_threads):
            results = [function(self.units_.transform(features[batch])) for batch in batches]
        return results[0] if len(results) == 1 else np.concatenate(results)

    def _has_images(self, X: Inputs) -> bool:
        return is_image_input(X) or (self.image_shape is not None and not scipy.sparse.issparse(X))

    def _validate_features(self, X: Inputs, is_fitting: bool) -> FeatureMatrix:
        dtypes = _SPARSE_DTYPES if scipy.sparse.issparse(X) else _DENSE_DTYPES
        features = self._check_feature_matrix(X, is_fitting, dtypes)
        is_float = features.dtype.kind == "f"
        return ValidatedMatrix.from_array(features, 1).values if is_float else features

    def _validate_input_state(self) -> None:
        validate_state(math.prod(self.input_.shape) == self.n_features_in_, "input_.shape")
        self.units_.validate_state(self.n_features_in_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def _flatten_images(images: ImageBatches) -> Array:
    return images.to_array().reshape(len(images), -1)
