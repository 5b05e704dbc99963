"""A ridge classifier for fewer samples than features."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from .._base.estimator import Classifier
from .._base.labels import select_top_classes
from .._base.targets import Targets
from .._runtime.checks import check_positive
from .._runtime.threads import resolve_thread_count
from .._runtime.types import Array
from .._sparse.matrices import ValidatedMatrix
from .gram import BlockReader, RidgeTargets, compute_lower_gram, solve_ridge
from .scoring import LinearClassifier


class GramRidgeClassifier(Classifier, LinearClassifier):
    """One-vs-rest ridge classifier on dense features, solved through the Gram matrix.

    Each class minimizes ``alpha |w|^2 + sum_i (w.x_i + b - y_i)^2``, with targets of 1 and -1.
    The intercept is the weight of a constant feature, and so is regularized too. Memory grows
    with the square of the number of samples.

    Parameters
    ----------
    alpha : float, default=None
        The regularization strength. None selects it by the exact leave-one-out squared error.
    n_threads : int, default=None
        The number of threads. None is OpenMP's thread count. The result does not depend on it.

    Attributes
    ----------
    coef_ : ndarray of shape (n_classes, n_features), or (1, n_features) for two classes
        The weights.
    intercept_ : ndarray of shape (n_classes,), or (1,) for two classes
        The intercepts.
    classes_ : ndarray of shape (n_classes,)
        The sorted class labels.
    alpha_ : float
        The regularization strength that was used.
    leave_one_out_score_ : float
        The leave-one-out accuracy on the training samples.
    n_features_in_ : int
        The number of features seen in `fit`.

    Examples
    --------
    >>> from pcanet import GramRidgeClassifier
    >>> X = [[0.0, 1.0], [0.1, 0.9], [1.0, 0.0], [0.9, 0.1]]
    >>> model = GramRidgeClassifier().fit(X, [0, 0, 1, 1])
    >>> model.predict([[0.8, 0.3]]).tolist(), model.leave_one_out_score_
    ([1], 1.0)
    """

    _saved_name = "GramRidgeClassifier"
    _saved_attributes = (
        "coef_", "intercept_", "classes_", "n_features_in_", "alpha_", "leave_one_out_score_"
    )  # fmt: skip

    alpha_: float
    leave_one_out_score_: float

    def __init__(self, alpha: float | None = None, *, n_threads: int | None = None) -> None:
        self.alpha = alpha
        self.n_threads = n_threads

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the classifier.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Dense features, which are converted to float32.
        y : array-like of shape (n_samples,)
            Class labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative factors for each sample's loss.

        Returns
        -------
        self : GramRidgeClassifier
            The fitted estimator.
        """
        self._mark_unfitted()
        features = self._check_feature_matrix(X, fitting=True, dtypes=[np.float32])
        if not isinstance(features, np.ndarray):
            raise TypeError("GramRidgeClassifier needs a dense X; for sparse X, use FastLinearSVC")
        ValidatedMatrix.from_array(
            features, resolve_thread_count(self.n_threads)
        )  # Raises for NaN and infinity.
        targets = Targets.for_classification(y, len(features), sample_weight)
        fit_ridge_in_blocks(self, features.__getitem__, targets, n_cached=len(features))
        return self


def fit_ridge_in_blocks(
    model: GramRidgeClassifier, read_block: BlockReader, targets: Targets, n_cached: int
) -> Array:
    """Fit `model` with about `n_cached` samples in memory. Return leave-one-group-out scores."""
    alpha = None if model.alpha is None else check_positive("alpha", model.alpha)
    n_threads = resolve_thread_count(model.n_threads)
    gram = compute_lower_gram(read_block, len(targets), n_cached, n_threads)
    ridge_targets = make_ridge_targets(targets)
    solution = solve_ridge(gram, ridge_targets, alpha, n_threads)
    coefficients = solution.compute_coefficients(read_block, n_threads)
    predictions = select_top_classes(
        np.arange(len(targets.classes)), np.squeeze(solution.held_out_scores)
    )
    model.leave_one_out_score_ = float(np.mean((predictions == targets.y)[: targets.n_originals]))
    model.alpha_, model.intercept_ = solution.alpha, solution.intercepts
    model.classes_, model.n_features_in_ = targets.classes, coefficients.shape[1]
    model.coef_ = coefficients
    return np.squeeze(solution.correct_class_scores(ridge_targets, targets.n_originals))


def make_ridge_targets(targets: Targets) -> RidgeTargets:
    """Encode classes as 1 and -1, in one column if there are two. Standardize numeric targets."""
    if targets.is_numeric:
        means, deviations = targets.mean_and_std
        values = (targets.y.reshape(len(targets), -1) - means) / deviations
    else:
        values = 2 * (targets.y[:, None] == np.arange(len(targets.classes))).astype(np.int8) - 1
        values = values[:, 1:] if len(targets.classes) == 2 else values
    is_recalibrated = not targets.is_numeric and bool(targets.log_class_weights.any())
    return RidgeTargets(
        values.astype(np.float32, order="C"), targets.weights, targets.groups, is_recalibrated
    )
