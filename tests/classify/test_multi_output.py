"""Several labels or regression targets for each image."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Ridge
from sklearn.metrics import average_precision_score

from pcanet import (
    AutoClassifier,
    AutoRegressor,
    MomentNet,
    MultiLabelClassifier,
    PCANetClassifier,
    PCANetRegressor,
    load,
    save,
)
from pcanet._tasks.classify import ridge_fit

MOMENT_NET = MomentNet((7, 7), 3)


def make_indicators(labels):
    return np.column_stack([labels % 2, labels > 4, labels == 0]).astype(int)


def test_indicator_matrix_gives_calibrated_probabilities(digits, tmp_path):
    model = AutoClassifier().fit(digits[0][:200], make_indicators(digits[1][:200]))
    probabilities, expected = model.predict_proba(digits[2]), make_indicators(digits[3])
    assert_array_equal(model.classes_, [0, 1, 2])
    assert_array_equal(model.predict(digits[2]), probabilities > 0.5)
    assert_allclose(probabilities.mean(axis=0), expected.mean(axis=0), atol=0.04)
    assert model.validation_["mean_average_precision"] == pytest.approx(
        average_precision_score(expected, probabilities), abs=0.03
    )
    assert model.validation_score_ == pytest.approx(model.score(digits[2], expected), abs=0.06)
    assert model.validation_score_ > 0.85
    save(model, tmp_path / "model")
    assert_array_equal(load(tmp_path / "model").predict_proba(digits[2]), probabilities)


def test_sparse_and_named_indicators_give_the_same_model(digits):
    indicators = np.pad(make_indicators(digits[1][:80]), ((0, 0), (0, 1)))
    frame = pd.DataFrame(indicators > 0, columns=["odd", "large", "zero", "never"])
    sparse_model, named_model = (
        MultiLabelClassifier(MOMENT_NET).fit(digits[0][:80], y)
        for y in (scipy.sparse.csr_array(indicators), frame)
    )
    assert named_model.classes_.tolist() == list(frame)
    assert_array_equal(sparse_model.coef_, named_model.coef_)
    assert named_model.predict_proba(digits[2])[:, 3].max() < 0.05


def test_columns_of_classes_follow_the_multioutput_convention(digits):
    def make_frame(labels):
        return pd.DataFrame({"parity": np.where(labels % 2, "odd", "even"), "third": labels // 4})

    model = MultiLabelClassifier(MOMENT_NET).fit(digits[0][:300], make_frame(digits[1][:300]))
    assert [classes.tolist() for classes in model.classes_] == [["even", "odd"], [0, 1, 2]]
    parity, third = model.predict_proba(digits[2])
    assert_allclose([parity.sum(axis=1), third.sum(axis=1)], 1)
    assert_array_equal(model.predict(digits[2])[:, 1], third.argmax(axis=1))
    assert model.score(digits[2], make_frame(digits[3])) > 0.8


def test_single_label_classifier_names_the_alternative(digits):
    with pytest.raises(ValueError, match="MultiLabelClassifier"):
        PCANetClassifier().fit(digits[0], make_indicators(digits[1]))


def test_outputs_of_any_scale_are_weighted_equally(digits):
    def measure_images(images):
        return np.column_stack([1e6 * images.mean(axis=(1, 2)), images[:, :4].std(axis=(1, 2))])

    model = AutoRegressor().fit(digits[0][:150], measure_images(digits[0][:150]))
    assert model.predict(digits[2]).shape == (400, 2)
    assert min(row["r2"] for row in model.validation_["outputs"]) > 0.7
    assert model.score(digits[2], measure_images(digits[2])) == pytest.approx(
        model.validation_score_, abs=0.06
    )


def test_iterative_solver_matches_ridge_within_any_memory_limit(digits, monkeypatch):
    monkeypatch.setattr(ridge_fit, "MAX_GRAM_SAMPLES", 10)
    images, values = digits[0][:200], make_indicators(digits[1][:200]) * [1.0, 10.0, 100.0]
    in_memory, streamed = (
        PCANetRegressor(MOMENT_NET, alpha=0.5, augment=False, **options).fit(images, values)
        for options in ({"n_threads": 1}, {"n_threads": 3, "max_memory": 3e5})
    )
    assert_array_equal(in_memory.coef_, streamed.coef_)
    features = in_memory.features_.transform(images)
    expected = Ridge(0.5).fit(features, values).predict(features)
    assert abs((in_memory.predict(images) - expected) / values.std(axis=0)).max() < 0.05
