"""Stores scikit-learn's linear classifiers as arrays, independently of its version."""

import copy
import inspect
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike
from scipy.special import expit, softmax
from sklearn import linear_model
from sklearn.base import BaseEstimator
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.svm import LinearSVC
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if

from .._base.estimator import Classifier, make_feature_names
from .._runtime.checks import check_choice
from .._runtime.state_validation import validate_float_array
from .._runtime.types import Array
from .._sparse.csr import Csr
from .scoring import LinearClassifier

LINEAR_MODEL_TYPES: dict[str, type[BaseEstimator]] = {
    "LinearDiscriminantAnalysis": LinearDiscriminantAnalysis,
    "LinearSVC": LinearSVC,
    "LogisticRegression": linear_model.LogisticRegression,
    "LogisticRegressionCV": linear_model.LogisticRegressionCV,
    "Perceptron": linear_model.Perceptron,
    "RidgeClassifier": linear_model.RidgeClassifier,
    "RidgeClassifierCV": linear_model.RidgeClassifierCV,
    "SGDClassifier": linear_model.SGDClassifier,
}
_LINKS = (None, "softmax", "softmax of both signs", "sigmoids", "modified Huber")


def get_nondefault_options(model_type: type, parameters: Mapping[str, object]) -> dict[str, object]:
    """Return the `parameters` that `model_type` accepts and that differ from its defaults."""
    supported = inspect.signature(model_type).parameters
    return {
        name: value
        for name, value in parameters.items()
        if name in supported and repr(value) != repr(supported[name].default)
    }


class LinearModel(Classifier, LinearClassifier):
    """The class that a saved scikit-learn linear classifier is loaded as.

    It holds only arrays, so its outputs do not depend on the version of scikit-learn. It has
    `predict_proba` and `transform` if the original has them.

    Parameters
    ----------
    kind : str, default="LinearSVC"
        The scikit-learn class that `fit` trains: "LinearDiscriminantAnalysis", "LinearSVC",
        "LogisticRegression", "LogisticRegressionCV", "Perceptron", "RidgeClassifier",
        "RidgeClassifierCV" or "SGDClassifier".
    options : dict, default=None
        Constructor parameters of that class.

    Attributes
    ----------
    coef_ : ndarray of shape (n_classes, n_features), or (1, n_features) for two classes
        The weights.
    intercept_ : ndarray of shape (n_classes,), or (1,) for two classes
        The intercepts.
    classes_ : ndarray of shape (n_classes,)
        The sorted class labels.
    n_features_in_ : int
        The number of features seen in `fit`.

    Examples
    --------
    >>> from pcanet import LinearModel
    >>> model = LinearModel("RidgeClassifier", {"alpha": 0.1}).fit([[0.0], [1.0]], ["a", "b"])
    >>> model.predict([[0.9]]).tolist()
    ['b']
    """

    _saved_name = "LinearModel"
    _saved_attributes = (
        "coef_", "intercept_", "classes_", "n_features_in_", "link_", "centre_", "projection_"
    )  # fmt: skip

    link_: str | None  # The function that maps scores to probabilities.
    centre_: Array | None
    projection_: Array | None

    def __init__(self, kind: str = "LinearSVC", options: dict[str, object] | None = None) -> None:
        self.kind = kind
        self.options = options

    def fit(self, X: ArrayLike | Csr, y: ArrayLike, **fit_options: object) -> Self:
        """Train the scikit-learn class `kind`, and keep its weights.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The features.
        y : array-like of shape (n_samples,)
            Class labels.
        **fit_options : dict
            Passed to the `fit` method of the scikit-learn class.

        Returns
        -------
        self : LinearModel
            The fitted estimator.
        """
        model_type = LINEAR_MODEL_TYPES[check_choice("kind", self.kind, LINEAR_MODEL_TYPES)]
        original = model_type(**get_nondefault_options(model_type, self.options or {}))
        original.fit(X, y, **fit_options)
        set_fitted_state(self, original.get_params(deep=False), _get_attributes(original))
        return self

    @available_if(lambda self: getattr(self, "link_", None) is not None)
    def predict_proba(self, X: ArrayLike | Csr) -> Array:
        """Estimate class probabilities with the link function of the original.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The features.

        Returns
        -------
        probabilities : float64 ndarray of shape (n_samples, n_classes)
            The columns follow `classes_`.
        """
        scores = self.decision_function(X)
        if self.link_ == "softmax of both signs":
            scores = np.column_stack([-scores, scores])
        if self.link_ in ("softmax", "softmax of both signs"):
            return np.asarray(softmax(scores, axis=1))
        probabilities = expit(scores) if self.link_ == "sigmoids" else (scores.clip(-1, 1) + 1) / 2
        if probabilities.ndim == 1:
            return np.column_stack([1 - probabilities, probabilities])
        probabilities[~probabilities.any(axis=1)] = 1
        return np.asarray(probabilities / probabilities.sum(axis=1, keepdims=True))

    @available_if(lambda self: getattr(self, "link_", None) is not None)
    def predict_log_proba(self, X: ArrayLike | Csr) -> Array:
        """Compute the logarithm of `predict_proba`.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The features.

        Returns
        -------
        log_probabilities : float64 ndarray of shape (n_samples, n_classes)
            The columns follow `classes_`.
        """
        with np.errstate(divide="ignore"):
            return np.asarray(np.log(self.predict_proba(X)))

    @available_if(lambda self: self.kind == "LinearDiscriminantAnalysis")
    def transform(self, X: ArrayLike) -> Array:
        """Project onto the axes of linear discriminant analysis.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The features.

        Returns
        -------
        projected : float ndarray of shape (n_samples, n_components)
            The coordinates along the axes.
        """
        self._check_is_fitted()
        if self.projection_ is None:
            raise NotImplementedError("the lsqr solver learns no projection; use svd or eigen")
        features = self._check_feature_matrix(X, fitting=False)
        return np.asarray((features - self.centre_) @ self.projection_)

    @available_if(lambda self: getattr(self, "projection_", None) is not None)
    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> Array:
        """Get the names of the columns that `transform` returns.

        Parameters
        ----------
        input_features : array-like of str, default=None
            Ignored.

        Returns
        -------
        names : object ndarray of shape (n_components,)
            The lowercase class name, followed by the column index.
        """
        assert self.projection_ is not None
        return make_feature_names(self.kind.lower(), self.projection_.shape[1])

    def _check_state(self) -> None:
        super()._check_state()
        check_choice("kind", self.kind, LINEAR_MODEL_TYPES)
        check_choice("link_", self.link_, _LINKS)
        if self.projection_ is not None:
            assert self.centre_ is not None
            validate_float_array("centre_", self.centre_, self.n_features_in_)
            n_components = self.projection_.shape[1]
            validate_float_array("projection_", self.projection_, self.n_features_in_, n_components)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self.kind != "LinearDiscriminantAnalysis"
        return tags


def convert_to_linear_model(original: BaseEstimator) -> LinearModel:
    """Convert a fitted scikit-learn classifier, and check that the outputs match."""
    parameters = original.get_params(deep=False)
    model = LinearModel(type(original).__name__, get_nondefault_options(type(original), parameters))
    set_fitted_state(model, parameters, _get_attributes(original))
    _check_outputs_match(model, original)
    return model


def set_fitted_state(
    model: LinearModel, parameters: Mapping[str, Any], attributes: Mapping[str, Any]
) -> None:
    """Set the attributes of `model` from the parameters and attributes of the original."""
    coef = attributes["coef_"]
    model.coef_ = np.atleast_2d(coef.toarray() if scipy.sparse.issparse(coef) else coef)
    model.intercept_ = np.zeros(len(model.coef_)) + attributes["intercept_"]
    model.classes_, model.n_features_in_ = attributes["classes_"], attributes["n_features_in_"]
    model.__dict__.pop("feature_names_in_", None)
    if "feature_names_in_" in attributes:
        model.feature_names_in_ = attributes["feature_names_in_"]
    model.link_ = _get_link(model.kind, parameters, len(model.classes_))
    model.centre_ = model.projection_ = None
    if "scalings_" in attributes:
        max_components = min(len(model.classes_) - 1, model.n_features_in_)
        n_components = parameters["n_components"] or max_components
        model.projection_ = np.array(attributes["scalings_"][:, :n_components])
        model.centre_ = attributes.get("xbar_", np.zeros(model.n_features_in_))


def _check_outputs_match(model: LinearModel, original: BaseEstimator) -> None:
    """Compare on a few samples with scores near 1, in case scikit-learn has changed a formula."""
    directions = model.coef_[:4].astype(np.float64)
    samples = directions / ((directions**2).sum(axis=1, keepdims=True) + 1e-30)
    model, original = copy.copy(model), copy.copy(original)
    for estimator in (model, original):
        estimator.__dict__.pop("feature_names_in_", None)
    matches = original.predict(samples).shape == (len(samples),)
    for method in ("decision_function", "predict_proba"):
        if matches and hasattr(original, method):
            expected = getattr(original, method)(samples)
            matches = hasattr(model, method) and np.allclose(
                getattr(model, method)(samples), expected, rtol=1e-3, atol=1e-3
            )
    if not matches:
        raise TypeError(f"cannot save this {model.kind}: no LinearModel reproduces its outputs")


def _get_attributes(original: BaseEstimator) -> dict[str, object]:
    return {**vars(original), "classes_": original.classes_}  # It may be a property.


def _get_link(type_name: str, parameters: Mapping[str, object], n_classes: int) -> str | None:
    """Return the name of the function that maps scores to probabilities, if there is one."""
    if type_name == "SGDClassifier":
        links = {"log_loss": "sigmoids", "modified_huber": "modified Huber"}
        return links.get(str(parameters["loss"]))
    if not type_name.startswith(("Logistic", "LinearDiscriminant")):
        return None
    scheme = parameters.get("multi_class")
    if scheme == "multinomial":
        return "softmax of both signs" if n_classes == 2 else "softmax"
    is_one_vs_rest = scheme == "ovr" or parameters["solver"] == "liblinear"
    return "sigmoids" if is_one_vs_rest or n_classes == 2 else "softmax"
