"""Weights and probabilities of the default classifiers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pcanet import ChiSquareNeighbors, MomentNet, PCANet, PCANetClassifier

FEATURES = [PCANet((2, 3), 3, block_size=4), MomentNet((3, 3), 3)]


@pytest.mark.parametrize("features", FEATURES)
@pytest.mark.parametrize("n_classes", [2, 10])
def test_confidence_matches_accuracy(digits, features, n_classes):
    model = PCANetClassifier(features, random_state=0).fit(digits[0], digits[1] % n_classes)
    probabilities, predictions = model.predict_proba(digits[2]), model.predict(digits[2])
    assert_allclose(probabilities.sum(axis=1), 1)
    assert_array_equal(probabilities.argmax(axis=1), predictions)
    accuracy = np.mean(predictions == digits[3] % n_classes)
    assert accuracy < 0.98
    assert probabilities.max(axis=1).mean() == pytest.approx(accuracy, abs=0.045)


@pytest.mark.parametrize("features", FEATURES)
def test_zero_weight_samples_are_ignored(digits, features):
    is_mislabeled = np.arange(900) % 3 > 0
    labels = np.where(is_mislabeled, (digits[1] + 1) % 10, digits[1])
    model = PCANetClassifier(features, random_state=0)
    assert model.fit(digits[0], labels).score(*digits[2:]) < 0.3
    assert model.fit(digits[0], labels, ~is_mislabeled).score(*digits[2:]) > 0.7


@pytest.mark.parametrize("features", FEATURES)
@pytest.mark.parametrize("class_weight", ["balanced", {True: 30}])
def test_class_weight_raises_minority_recall(digits, features, class_weight):
    is_included = (digits[1] != 8) | (np.arange(900) < 250)
    eights, recalls = digits[2][digits[3] == 8], []
    for weights in (None, class_weight):
        model = PCANetClassifier(features, class_weight=weights, random_state=0)
        recalls.append(
            model.fit(digits[0][is_included], digits[1][is_included] == 8).predict(eights).mean()
        )
    assert recalls[1] > recalls[0] + 0.15


def test_calibration_preserves_decision_function(digits):
    uncalibrated_model, calibrated_model = (
        PCANetClassifier(FEATURES[0], calibrate=calibrate, random_state=0).fit(*digits[:2])
        for calibrate in (False, True)
    )
    assert not hasattr(uncalibrated_model, "predict_proba")
    assert_array_equal(
        uncalibrated_model.decision_function(digits[2]),
        calibrated_model.decision_function(digits[2]),
    )


def test_invalid_weights_raise_value_error(digits):
    with pytest.raises(ValueError, match="ChiSquareNeighbors takes no weights"):
        PCANetClassifier(FEATURES[0], ChiSquareNeighbors()).fit(*digits[:2], np.arange(900))
    with pytest.raises(ValueError, match="not negative"):
        PCANetClassifier(FEATURES[0], class_weight={1: -1}).fit(*digits[:2])
