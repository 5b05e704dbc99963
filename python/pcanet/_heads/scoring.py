"""Prediction from the weights of a linear classifier."""

from numpy.typing import ArrayLike

from .._base.estimator import Estimator
from .._base.labels import select_top_classes
from .._runtime.state_validation import validate_classes, validate_float_array
from .._runtime.threads import resolve_thread_count
from .._runtime.types import Array
from .._sparse.csr import Csr
from .._sparse.matrices import ValidatedMatrix


class LinearClassifier(Estimator):
    """Base class of the classifiers whose scores are ``X @ coef_.T + intercept_``."""

    coef_: Array
    intercept_: Array
    classes_: Array
    n_features_in_: int
    n_threads: int | None = None

    def decision_function(self, X: ArrayLike | Csr) -> Array:
        """Compute the score of each class.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The features.

        Returns
        -------
        scores : float64 ndarray of shape (n_samples, n_classes), or (n_samples,) for two classes
            With two classes, a positive score predicts ``classes_[1]``.
        """
        self._check_is_fitted()
        n_threads = resolve_thread_count(self.n_threads)
        matrix = ValidatedMatrix.from_array(self._check_feature_matrix(X, fitting=False), n_threads)
        return matrix.compute_linear_scores(self.coef_, self.intercept_, n_threads)

    def predict(self, X: ArrayLike | Csr) -> Array:
        """Predict the class with the highest score.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The features.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            Entries of `classes_`.
        """
        scores = self.decision_function(X)
        return select_top_classes(self.classes_, scores)

    def _check_state(self) -> None:
        validate_classes(self.classes_)
        n_outputs = 1 if len(self.classes_) == 2 else len(self.classes_)
        validate_float_array("coef_", self.coef_, n_outputs, self.n_features_in_)
        validate_float_array("intercept_", self.intercept_, n_outputs)
