"""scikit-learn's linear classifiers, saved as coefficients and a link function."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model
from sklearn.base import clone
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from pcanet import FastLinearSVC, load, save

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize(
    "original",
    [
        LinearSVC(fit_intercept=False),
        LinearDiscriminantAnalysis(),
        LinearDiscriminantAnalysis("eigen", n_components=1),
        linear_model.LogisticRegression(C=0.3),
        linear_model.LogisticRegressionCV(cv=2, Cs=2),
        linear_model.Perceptron(),
        linear_model.RidgeClassifier(),
        linear_model.RidgeClassifierCV(),
        linear_model.SGDClassifier("log_loss", alpha=0.1, random_state=0),
        linear_model.SGDClassifier("modified_huber", alpha=0.1, random_state=0),
        make_pipeline(LinearDiscriminantAnalysis(), FastLinearSVC(random_state=0)),
    ],
    ids=repr,
)
def test_loaded_model_predicts_and_refits_like_original(tmp_path, rng, original, n_classes):
    labels = np.arange(80) % n_classes
    features = rng.standard_normal((80, 6)) + np.eye(6)[labels]
    original = clone(original).fit(features, labels)
    save(original, tmp_path / "model")
    for model in (load(tmp_path / "model"), load(tmp_path / "model").fit(features, labels)):
        assert_array_equal(model.predict(features), original.predict(features))
        for method in ("decision_function", "predict_proba", "transform"):
            assert hasattr(model, method) == hasattr(original, method)
            if hasattr(model, method):
                assert_allclose(
                    *(getattr(estimator, method)(features) for estimator in (model, original)),
                    atol=1e-6,
                )


def test_unsupported_prediction_function_raises(tmp_path, rng, monkeypatch):
    features = rng.random((20, 3))
    with pytest.raises(TypeError, match="no LinearModel reproduces"):
        save(linear_model.RidgeClassifier().fit(features, features > 0.5), tmp_path / "model")
    model = linear_model.LogisticRegression().fit(features, np.arange(20) % 3)
    monkeypatch.setattr(type(model), "predict_proba", lambda self, X: np.eye(3))
    with pytest.raises(TypeError, match="no LinearModel reproduces"):
        save(model, tmp_path / "model")
