"""A feature extractor and ridge regression in one estimator."""

from functools import partial
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.utils import Tags

from ..._base.calibration import HeldOutScores
from ..._base.feature_step import FeatureStep
from ..._base.targets import Targets
from ..._images.batches import ImageBatches
from ..._images.inputs import Images
from ..._runtime.state_validation import validate_float_array, validate_state
from ..._runtime.types import Array
from .heads import FULL_HOLDOUT
from .ridge_model import RidgeModel


class PCANetRegressor(RegressorMixin, RidgeModel):
    """Learns image features, and predicts one or several numbers from them by ridge regression.

    Parameters
    ----------
    features : PCANet, MomentNet or list of them, default=None
        The feature extractor. A list is concatenated, and None is ``MomentNet()``.
    alpha : float, default=None
        The L2 penalty. None selects the one with the lowest leave-one-out error.
    augment : bool, default=None
        Whether to train on augmented views too, which makes the model robust to blur, JPEG
        compression and lighting. Validation selects among these changes, color changes and
        rotations. None is True for dense features.
    max_memory : float, default=None
        The bytes for the features and the solver. None is 60% of the available memory. With over
        4,096 images the solver is iterative, and recomputes the features beyond it in each pass.
    image_shape : tuple of int, default=None
        The (h, w) or (h, w, c) of one image, for input with one flattened image in each row.
    channel_axis : int, default=-1
        The axis of the channels: 1 for channels-first images.
    random_state : int or RandomState, default=None
        If set, it replaces the seed of the features.
    n_threads : int, default=None
        The number of threads. None is OpenMP's default.
    verbose : bool, default=False
        Whether to show progress bars.

    Attributes
    ----------
    features_ : PCANet, MomentNet or JoinedFeatures
        The fitted feature extractor.
    columns_ : ndarray of int or None
        The indices of the features that are used, or None for all.
    augmentations_ : tuple of str
        Those of "degradation", "lighting", "color" and "rotation" that training used.
    coef_ : ndarray of shape (n_features,) or (n_outputs, n_features)
        The weights.
    intercept_ : float or ndarray of shape (n_outputs,)
        The bias.
    output_names_ : tuple of str or None
        The column names of `y`, if it had any.
    alpha_ : float
        The penalty that was used.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from pcanet import PCANetRegressor
    >>> images = load_digits().images
    >>> brightness = images.mean(axis=(1, 2))
    >>> model = PCANetRegressor().fit(images[:200], brightness[:200])
    >>> model.score(images[200:300], brightness[200:300]) > 0.9
    True
    """

    _saved_name = "PCANetRegressor"
    _saved_attributes = (
        "coef_", "intercept_", "alpha_", "features_", "columns_", "bytes_per_row_",
        "augmentations_", "output_names_",
    )  # fmt: skip

    def fit(self, X: Images, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Learn the features and the regression.

        Parameters
        ----------
        X : array-like of shape (n_samples, h, w[, c]), list of images or ImageSource
            The training images.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The regression targets.
        sample_weight : array-like of shape (n_samples,), default=None
            The non-negative weight of each image.

        Returns
        -------
        self
            The fitted estimator.
        """
        step, images = self._start_fit(X)
        targets = Targets.for_regression(y, len(images), sample_weight)
        self._fit(step, images, targets, holdout_count=0)
        return self

    def predict(self, X: Images) -> Array:
        """Predict the target of each image.

        Parameters
        ----------
        X : array-like of shape (n_samples, h, w[, c]), list of images or ImageSource
            The images.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_outputs)
            The float64 predictions.
        """
        self._check_is_fitted()
        predict_batch = partial(self._compute_linear_scores, self.coef_, self.intercept_)
        return self._map_batches(predict_batch, X)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _fit_and_validate(self, X: Images, targets: Targets) -> HeldOutScores:
        return self._fit(*self._start_fit(X), targets, FULL_HOLDOUT.test_count)

    def _fit(
        self, step: FeatureStep, images: ImageBatches, targets: Targets, holdout_count: int
    ) -> HeldOutScores:
        result = self._fit_ridge(step, images, targets, holdout_count)
        indices, predictions = result.held_out
        self.output_names_ = targets.output_names
        is_single = targets.n_outputs == 1
        self.intercept_: Array | float = (
            result.intercepts.item() if is_single else result.intercepts
        )
        self.coef_: Array = result.coefficients[0] if is_single else result.coefficients
        return HeldOutScores(indices, predictions[:, 0] if is_single else predictions)

    def _check_state(self) -> None:
        super()._check_state()
        output_shape = np.shape(self.intercept_)[:1]
        validate_float_array("coef_", self.coef_, *output_shape, self._feature_count)
        validate_float_array("intercept_", np.array(self.intercept_), *output_shape)
        names = self.output_names_
        validate_state(names is None or (len(names),) == output_shape, "output_names_")
