"""scikit-learn's estimator checks. Subclasses project their feature vectors to 8x8 images."""

import numpy as np
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks
from sklearn.utils.validation import validate_data

import pcanet


class ImageInputMixin:
    def _project_to_images(self, X, reset=False):
        features = validate_data(self, X, reset=reset)
        projection = np.random.default_rng(0).standard_normal((features.shape[1] + 1, 64))
        return (features @ projection[1:] + projection[0]).reshape(-1, 8, 8)

    def fit(self, X, y=None):
        return super().fit(self._project_to_images(X, reset=True), y)


class TransformMixin(ImageInputMixin):
    def transform(self, X):
        result = super().transform(self._project_to_images(X))
        return result.reshape((result.shape[0], -1))


class PredictMixin(ImageInputMixin):
    def predict(self, X):
        return super().predict(self._project_to_images(X))


class PCANet(TransformMixin, pcanet.PCANet):
    pass


class MomentNet(TransformMixin, pcanet.MomentNet):
    pass


class ZCAWhitening(TransformMixin, pcanet.ZCAWhitening):
    pass


class PCANetClassifier(PredictMixin, pcanet.PCANetClassifier):
    def decision_function(self, X):
        return super().decision_function(self._project_to_images(X))

    def predict_proba(self, X):
        return super().predict_proba(self._project_to_images(X))


class PCANetRegressor(PredictMixin, pcanet.PCANetRegressor):
    pass


class Embedding(TransformMixin, pcanet.Embedding):
    pass


class CNNClassifier(PredictMixin, TransformMixin, pcanet.CNNClassifier):
    def predict_proba(self, X):
        return super().predict_proba(self._project_to_images(X))


ESTIMATORS = [
    PCANet((2, 3), 3),
    PCANetClassifier(pcanet.PCANet((3, 4), 3)),
    CNNClassifier("3C3-2S-8F", epochs=20),
    MomentNet((3, 2), 3),
    PCANetRegressor(pcanet.MomentNet((5, 4), 3)),
    Embedding(3, pcanet.MomentNet((3, 2), 3)),
    ZCAWhitening(),
    pcanet.GramRidgeClassifier(),
    pcanet.FastLinearSVC(),
    pcanet.ChiSquareNeighbors(),
    pcanet.WhitenedCosineNeighbors(),
    pcanet.RBM(5, epochs=2),
    pcanet.DBNClassifier((16,), epochs=30, learning_rate=0.02, pretrain_epochs=1),
]


def get_expected_failures(estimator):
    if isinstance(estimator, pcanet.GramRidgeClassifier):
        reason = "leave-one-out keeps the duplicates of a sample, so another alpha is selected"
        return {"check_sample_weight_equivalence_on_dense_data": reason}
    if not isinstance(estimator, pcanet.FastLinearSVC):
        return {}
    reason = "compares to 1e-7, far below the solver's tolerance; LinearSVC fails it too"
    return {
        f"check_sample_weight_equivalence_on_{matrix_format}_data": reason
        for matrix_format in ("dense", "sparse")
    }


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.filterwarnings("ignore:Can't check dok sparse matrix")
@parametrize_with_checks(ESTIMATORS, expected_failed_checks=get_expected_failures)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_pipeline_output_has_feature_names(digits):
    pytest.importorskip("pandas")
    net = pcanet.PCANet((2, 3), 3, block_size=4)
    model = make_pipeline(pcanet.PrepareImages(8), net, pcanet.RBM(3, epochs=1))
    frame = model.set_output(transform="pandas").fit_transform(digits[0][:50])
    assert list(frame) == list(model.get_feature_names_out()) == ["rbm0", "rbm1", "rbm2"]
    assert net.get_feature_names_out()[-1] == f"pcanet{net.n_features_out_ - 1}"
