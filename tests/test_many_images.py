"""Above a few thousand images, estimators subsample, work in chunks or change their solver."""

import numpy as np
import pytest
from sklearn.pipeline import make_pipeline

import pcanet

N_IMAGES = 4500
HASH_FEATURES = pcanet.PCANet((4, 4), 3, block_size=4)
MOMENT_FEATURES = pcanet.MomentNet((7, 7), 3, random_state=0)


@pytest.fixture(scope="module")
def large_split(digits):
    """Training images and labels, then test images and labels, resampled from disjoint digits."""
    rng, arrays = np.random.default_rng(0), []
    for images, labels in (digits[:2], digits[2:]):
        indices = rng.integers(len(images), size=N_IMAGES)
        arrays += images[indices] + rng.integers(0, 3, (N_IMAGES, 8, 8), np.uint8), labels[indices]
    return arrays


@pytest.mark.parametrize(
    "model",
    [
        pcanet.PCANetClassifier(HASH_FEATURES, random_state=0),
        pcanet.PCANetClassifier(MOMENT_FEATURES, random_state=0),
        pcanet.PCANetClassifier(HASH_FEATURES, pcanet.ChiSquareNeighbors()),
        pcanet.PCANetClassifier(HASH_FEATURES, pcanet.WhitenedCosineNeighbors(32)),
        make_pipeline(pcanet.Embedding(32, HASH_FEATURES, random_state=0), pcanet.FastLinearSVC()),
        make_pipeline(pcanet.RBM(64, epochs=2, random_state=0), pcanet.FastLinearSVC()),
        pcanet.DBNClassifier((64,), pretrain_epochs=1, epochs=20, random_state=0),
        pcanet.CNNClassifier("8C3-2S-32F", epochs=5, random_state=0),
    ],
    ids=["hashes", "moments", "chi-square", "cosine", "embedding", "rbm", "dbn", "cnn"],
)
def test_classifiers_generalize(model, large_split):
    assert model.fit(*large_split[:2]).score(*large_split[2:]) > 0.85


def test_the_regressor_generalizes(large_split):
    X_train, y_train, X_test, y_test = large_split
    model = pcanet.PCANetRegressor(HASH_FEATURES, random_state=0)
    model.fit(X_train, np.float64(y_train % 2))
    assert model.score(X_test, np.float64(y_test % 2)) > 0.6
