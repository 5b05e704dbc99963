"""A feature extractor and one calibrated linear score for each label, in one estimator."""

from functools import partial
from typing import Self

from numpy.typing import ArrayLike
from sklearn.utils import Tags

from ..._base.calibration import HeldOutScores, fit_sigmoids
from ..._base.estimator import Classifier
from ..._base.feature_step import FeatureStep
from ..._base.label_columns import LabelEncoding
from ..._base.targets import Targets
from ..._images.batches import ImageBatches
from ..._images.inputs import Images
from ..._runtime.state_validation import validate_float_array
from ..._runtime.types import Array
from .heads import FULL_HOLDOUT
from .ridge_model import RidgeModel


class MultiLabelClassifier(Classifier, RidgeModel):
    """Learns image features, and predicts several labels for each image.

    The head is ridge regression on the labels' indicators. A sigmoid for each label, fitted to
    held-out scores, turns them into probabilities.

    Parameters
    ----------
    features : PCANet, MomentNet or list of them, default=None
        The feature extractor. A list is concatenated, and None is ``MomentNet()``.
    alpha : float, default=None
        The L2 penalty. None selects the one with the lowest leave-one-out error.
    augment : bool, default=None
        Whether to train on augmented views too, as ``PCANetClassifier`` does. None is True for
        dense features.
    max_memory : float, default=None
        The bytes for the features and the solver. None is 60% of the available memory.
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
    coef_ : ndarray of shape (n_indicators, n_features)
        The weights of the logit of each label, or of each class of each column.
    intercept_ : ndarray of shape (n_indicators,)
        Their biases.
    alpha_ : float
        The penalty that was used.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.datasets import load_digits
    >>> from pcanet import MultiLabelClassifier
    >>> digits = load_digits()
    >>> is_odd_and_large = np.column_stack([digits.target % 2, digits.target > 4])
    >>> model = MultiLabelClassifier().fit(digits.images[:200], is_odd_and_large[:200])
    >>> digits.target[200:203].tolist(), model.predict(digits.images[200:203]).tolist()
    ([1, 5, 0], [[1, 0], [1, 1], [0, 0]])
    """

    _saved_name = "MultiLabelClassifier"
    _saved_attributes = (
        "coef_", "intercept_", "alpha_", "encoding_", "features_", "columns_", "bytes_per_row_",
        "augmentations_",
    )  # fmt: skip

    def fit(self, X: Images, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Learn the features and the labels.

        Parameters
        ----------
        X : array-like of shape (n_samples, h, w[, c]), list of images or ImageSource
            The training images.
        y : array-like, sparse matrix or data frame of shape (n_samples, n_labels)
            An indicator matrix of 0 and 1, or several columns of classes.
        sample_weight : array-like of shape (n_samples,), default=None
            The non-negative weight of each image.

        Returns
        -------
        self
            The fitted estimator.
        """
        step, images = self._start_fit(X)
        self._fit(step, images, Targets.for_label_columns(y, len(images), sample_weight))
        return self

    @property
    def classes_(self) -> Array | list[Array]:
        """The names or indices of an indicator matrix's columns, or each column's classes."""
        self._check_is_fitted()
        return self.encoding_.classes or self.encoding_.names

    def decision_function(self, X: Images) -> Array:
        """Compute the logit of each label.

        Parameters
        ----------
        X : array-like of shape (n_samples, h, w[, c]), list of images or ImageSource
            The images.

        Returns
        -------
        ndarray of shape (n_samples, n_indicators)
            The float64 logits. Columns of classes have one for each class, side by side.
        """
        self._check_is_fitted()
        score_batch = partial(self._compute_linear_scores, self.coef_, self.intercept_)
        return self._map_batches(score_batch, X).reshape(-1, len(self.intercept_))

    def predict_proba(self, X: Images) -> Array | list[Array]:
        """Estimate the probability of each label.

        Parameters
        ----------
        X : array-like of shape (n_samples, h, w[, c]), list of images or ImageSource
            The images.

        Returns
        -------
        ndarray of shape (n_samples, n_labels), or list of ndarray of shape (n_samples, n_classes)
            The float64 probabilities. Columns of classes give a list, as in scikit-learn.
        """
        logits = self.decision_function(X)
        probabilities = self.encoding_.compute_probabilities(logits)
        return [probabilities[:, x] for x in self.encoding_.column_slices] or probabilities

    def predict(self, X: Images) -> Array:
        """Predict the labels of each image.

        Parameters
        ----------
        X : array-like of shape (n_samples, h, w[, c]), list of images or ImageSource
            The images.

        Returns
        -------
        ndarray of shape (n_samples, n_labels)
            1 where a label's probability exceeds 0.5 and else 0, or the class in each column.
        """
        logits = self.decision_function(X)
        return self.encoding_.select_labels(logits)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = tags.target_tags.multi_output = True
        tags.target_tags.single_output = False
        return tags

    def _fit_and_validate(self, X: Images, targets: Targets) -> HeldOutScores:
        return self._fit(*self._start_fit(X), targets)

    def _fit(self, step: FeatureStep, images: ImageBatches, targets: Targets) -> HeldOutScores:
        assert targets.encoding
        result = self._fit_ridge(step, images, targets, FULL_HOLDOUT.test_count)
        indices, scores = result.held_out
        scales, offsets = fit_sigmoids(scores, targets.y[indices], targets.weights[indices])
        self.encoding_: LabelEncoding = targets.encoding
        self.intercept_: Array = scales * result.intercepts + offsets
        self.coef_: Array = scales[:, None] * result.coefficients
        return HeldOutScores(indices, scales * scores + offsets)

    def _check_state(self) -> None:
        super()._check_state()
        self.encoding_.validate_state()
        n_indicators = len(self.encoding_.indicator_names)
        validate_float_array("coef_", self.coef_, n_indicators, self._feature_count)
        validate_float_array("intercept_", self.intercept_, n_indicators)
