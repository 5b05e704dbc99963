"""PCANetClassifier with MomentNet and JoinedFeatures as its features."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from pcanet import (
    DBNClassifier,
    FastLinearSVC,
    GramRidgeClassifier,
    JoinedFeatures,
    MomentNet,
    PCANet,
    PCANetClassifier,
)
from pcanet._tasks.classify import heads

MOMENT_NET, PCA_NET = MomentNet((7, 15), 3, cells=(2, 1)), PCANet((3, 4), 3, block_size=4)


@pytest.mark.parametrize(
    ("max_gram_samples", "head_type"), [(4096, GramRidgeClassifier), (30, FastLinearSVC)]
)
def test_heads_are_invariant_to_memory_limit_and_thread_count(
    digits, monkeypatch, max_gram_samples, head_type
):
    monkeypatch.setattr(heads, "MAX_GRAM_SAMPLES", max_gram_samples)
    monkeypatch.setattr(heads, "_GRAM_SAMPLES_PER_CLASS", 0)
    in_memory, streamed_model = (
        PCANetClassifier(MOMENT_NET, max_memory=limit, n_threads=n_threads, random_state=0).fit(
            digits[0][:40], digits[1][:40]
        )
        for limit, n_threads in ((None, 1), (1.5e6, 3))
    )
    assert type(in_memory.classifier_) is head_type
    assert in_memory.score(*digits[2:]) > 0.7
    assert_array_equal(in_memory.classifier_.coef_, streamed_model.classifier_.coef_)


@pytest.mark.parametrize(
    "model",
    [
        PCANetClassifier(MOMENT_NET, C=5),
        PCANetClassifier(MOMENT_NET, LogisticRegression()),
        PCANetClassifier([PCA_NET, MOMENT_NET]),
        PCANetClassifier([PCA_NET, PCANet((2, 10), (3, 5), block_size=4)], max_memory=3e6),
        make_pipeline(
            MomentNet(), DBNClassifier([30], n_reduced=50, learning_rate=0.01, random_state=0)
        ),
    ],
)
def test_model_classifies_digits(digits, model):
    assert model.fit(digits[0][:400], digits[1][:400]).score(*digits[2:]) > 0.9


@pytest.mark.parametrize("first_step", [PCA_NET, MomentNet([3])])
def test_joined_features_concatenate_step_outputs(digits, first_step):
    images = digits[0][:30]
    step_outputs = [step.fit_transform(images) for step in (first_step, MOMENT_NET)]
    X = JoinedFeatures([first_step, MOMENT_NET], image_shape=(8, 8)).fit_transform(
        images.reshape(30, 64)
    )
    if first_step is PCA_NET:
        X, step_outputs[0] = X.toarray(), step_outputs[0].toarray()
    assert_allclose(X, np.hstack(step_outputs) / np.sqrt(2), rtol=1e-6)
