"""The base classes of the estimators, and the functions through which other layers use them.

The hooks of these classes are private, so that the public estimators show only their user API.
"""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags
from sklearn.utils.validation import validate_data

from .._images.inputs import InputLayout
from .._images.schema import InputSchema
from .._runtime.arrays import decode_byte_strings
from .._runtime.state_validation import validate_state
from .._runtime.types import Array, Shape
from .._sparse.csr import Csr, FeatureMatrix
from .._sparse.matrices import FLOAT_DTYPES, as_feature_matrix
from .label_columns import has_several_columns, split_columns

_MAX_FEATURE_NAMES = 1_000_000


class Estimator(BaseEstimator):
    """An estimator that declares the fitted attributes that a model file stores."""

    _saved_name: ClassVar[str]  # It never changes, even if the class is renamed.
    _saved_attributes: ClassVar[tuple[str, ...]]  # `fit` sets the first of them last.

    def _check_state(self) -> None:
        """Raise unless the attributes from a file are consistent with the parameters."""
        raise NotImplementedError

    @property
    def _input_layout(self) -> InputLayout:
        return InputLayout()

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, self._saved_attributes[0])

    def _check_is_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():  # check_is_fitted costs a third of one small image.
            raise NotFittedError(f"this {type(self).__name__} is not fitted yet; call fit first")

    def _mark_unfitted(self) -> None:
        """Ensure that a failed `fit` leaves no partly updated model."""
        self.__dict__.pop(self._saved_attributes[0], None)

    def _check_feature_matrix(
        self, X: ArrayLike | Csr, fitting: bool, dtypes: Sequence[type] = FLOAT_DTYPES
    ) -> FeatureMatrix:
        """Return `X` as a matrix, and record or check the number and the names of its columns."""
        features = as_feature_matrix(X, dtypes)
        has_names = hasattr(X, "columns")
        if fitting or has_names or features.shape[1] != self.n_features_in_:
            validate_data(self, X if has_names else features, reset=fitting, skip_check_array=True)
        return features


class ImageEstimator(Estimator):
    """An estimator of images. `input_` is the schema of its training images."""

    image_shape: Sequence[int] | None
    channel_axis: int
    input_: InputSchema

    @property
    def image_shape_(self) -> Shape | None:
        """The (height, width, channels) of the first training image."""
        return self.input_.shape

    @property
    def _input_layout(self) -> InputLayout:
        return InputLayout(self.image_shape, self.channel_axis, *get_run_options(self))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags


class ThreadedImageEstimator(ImageEstimator):
    n_threads: int | None
    verbose: bool


class Classifier(ClassifierMixin):
    def score(self, X: object, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the accuracy on labeled data.

        Parameters
        ----------
        X : array-like or ImageSource
            The samples, in any form that ``predict`` takes.
        y : array-like of shape (n_samples,) or (n_samples, n_labels)
            The true labels. With several columns, all must match.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each sample.

        Returns
        -------
        float
            The weighted fraction of correct predictions.
        """
        if has_several_columns(y):
            predictions = self.predict(X)
            columns = split_columns(y, len(predictions))[0]
            matches = [x == labels for x, labels in zip(predictions.T, columns, strict=True)]
            weights = None if sample_weight is None else np.asarray(sample_weight)
            return float(np.average(np.all(matches, axis=0), weights=weights))
        return float(super().score(X, decode_byte_strings(np.asarray(y)), sample_weight))


class Transformer(TransformerMixin):
    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags


class NonTabularTransformer(Transformer):
    """A transformer whose output is sparse or holds images, and so is never a data frame."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(auto_wrap_output_keys=None, **options)

    def set_output(self, *, transform: str | None = None) -> Self:
        """Accept an output container, so that a pipeline can set that of its other steps.

        Parameters
        ----------
        transform : str, default=None
            Ignored.

        Returns
        -------
        self
            The unchanged estimator.
        """
        return self


def get_saved_name(estimator_type: type[Estimator]) -> str:
    """Return the name under which model files store the class."""
    return estimator_type._saved_name


def get_fitted_state(estimator: Estimator) -> dict[str, object]:
    """Return the attributes that a model file stores, which are none before `fit`."""
    if not estimator.__sklearn_is_fitted__():
        return {}
    state = {name: getattr(estimator, name) for name in estimator._saved_attributes}
    if hasattr(estimator, "feature_names_in_"):
        state["feature_names_in_"] = estimator.feature_names_in_
    return state


def restore_fitted_state(estimator: Estimator, state: Mapping[str, object]) -> None:
    """Set and validate the attributes that `get_fitted_state` returned."""
    expected_names = estimator._saved_attributes
    if state.keys() - {"feature_names_in_"} != set(expected_names):
        raise ValueError(f"{estimator._saved_name} should hold {', '.join(expected_names)}")
    for name, value in state.items():
        setattr(estimator, name, value)
    if hasattr(estimator, "feature_names_in_"):
        expected_shape = (estimator.n_features_in_,)
        validate_state(estimator.feature_names_in_.shape == expected_shape, "feature_names_in_")
    if isinstance(estimator, ImageEstimator):
        validate_state(isinstance(estimator.input_, InputSchema), "input_")
    estimator._check_state()


def get_input_layout(estimator: Estimator) -> InputLayout:
    """Return the parameters with which `estimator` reads images."""
    return estimator._input_layout


def get_run_options(estimator: BaseEstimator) -> tuple[int | None, bool]:
    """Return `n_threads` and `verbose`, the parameters that do not affect results."""
    return getattr(estimator, "n_threads", None), getattr(estimator, "verbose", False)


def with_run_options[T](estimator: T, n_threads: int | None, verbose: bool) -> T:
    """Return `estimator`, or a shallow copy of it, with these values of its run options.

    Estimators of other libraries are returned unchanged.
    """
    if not isinstance(estimator, Estimator) or get_run_options(estimator) == (n_threads, verbose):
        return estimator
    configured_estimator = object.__new__(type(estimator))
    configured_estimator.__dict__.update(estimator.__dict__)
    for name, value in ("n_threads", n_threads), ("verbose", verbose):
        if hasattr(estimator, name):
            setattr(configured_estimator, name, value)
    return configured_estimator


def inherit_run_options[T](component: T, owner: BaseEstimator) -> T:
    """Return `component` with the run options that `owner` sets, and otherwise its own."""
    n_threads, verbose = get_run_options(owner)
    default_n_threads, default_verbose = get_run_options(component)
    n_threads = default_n_threads if n_threads is None else n_threads
    return with_run_options(component, n_threads, verbose or default_verbose)


def make_feature_names(prefix: str, count: int) -> Array:
    """Return names as scikit-learn generates them: pcanet0, pcanet1, and so on."""
    if count > _MAX_FEATURE_NAMES:  # A notebook asks for all names, and accepts this error.
        raise ValueError(
            f"there are {count:,} features, and at most {_MAX_FEATURE_NAMES:,} get names; "
            "refer to them by index"
        )
    return np.array([f"{prefix}{index}" for index in range(count)], object)
