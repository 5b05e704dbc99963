"""`enrol` either matches `fit` on all samples, or raises an error."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from saved_models import MODELS_DIRECTORY
from sklearn.base import clone

from pcanet import (
    ChiSquareNeighbors,
    Embedding,
    MomentNet,
    PCANet,
    PCANetClassifier,
    WhitenedCosineNeighbors,
    load,
    save,
)
from pcanet._base.estimator import get_fitted_state
from pcanet._heads import neighbors
from pcanet.persistence.encoding import SavedEstimator
from pcanet.persistence.version_2 import build_from_version_2

HEADS = [ChiSquareNeighbors(), WhitenedCosineNeighbors()]


@pytest.fixture
def features(rng):
    return rng.random((70, 300)) * (rng.random((70, 300)) < 0.2)


@pytest.mark.parametrize("head", HEADS)
def test_enrolling_into_a_saved_model_matches_fitting(features, head, tmp_path):
    labels = np.arange(30)
    save(clone(head).fit(features[:2], labels[:2]), tmp_path / "model")
    model = load(tmp_path / "model").enrol(features[2:5], labels[2:5])
    model.enrol(features[5:30], labels[5:])
    expected = clone(head).fit(features[:30], labels)
    assert_allclose(model.predict_proba(features), expected.predict_proba(features), atol=1e-5)


@pytest.mark.parametrize("head", HEADS)
def test_enrolling_adds_the_columns_of_new_images(rng, head):
    images, labels = rng.random((20, 12, 12)), np.arange(12)
    template = PCANetClassifier(PCANet((2, 12), 5, filters="dct", block_size=6), head)
    model = clone(template).fit(images[:2], labels[:2])
    model.predict(images)  # Fills the caches that enrolling must invalidate.
    model.enrol(images[2:12], labels[2:])
    expected = clone(template).fit(images[:12], labels)
    assert_array_equal(model.columns_, expected.columns_)
    assert_allclose(model.predict_proba(images), expected.predict_proba(images), atol=1e-5)


def test_a_large_gallery_keeps_its_projection(features, monkeypatch):
    monkeypatch.setattr(neighbors, "_MAX_SIZE_TO_REFIT", 50)
    model = WhitenedCosineNeighbors().fit(features[:2], [0, 1])
    projection = model.enrol(features[2:60], np.arange(2, 60)).projection_
    assert model.gallery_features_ is None
    assert model.enrol(features[60:], np.arange(60, 70)).projection_ is projection
    assert_array_equal(model.predict(features), np.arange(70))


def test_version_2_model_with_few_components_rejects_enrol(features):
    model = WhitenedCosineNeighbors().fit(features[:3], np.arange(3))
    state = get_fitted_state(model)
    del state["gallery_features_"]
    old_model = build_from_version_2(
        SavedEstimator(type(model).__name__, model.get_params(), state)
    )
    with pytest.raises(ValueError, match=r"only 2 components.*train a new model"):
        old_model.enrol(features[3:], np.arange(3, 70))
    assert_array_equal(old_model.predict_proba(features), model.predict_proba(features))


@pytest.mark.parametrize("version", ["v1", "v2"])
@pytest.mark.parametrize("name", ["chi_square", "whitened_cosine"])
def test_legacy_models_with_a_complete_gallery_support_enrol(rng, version, name):
    pipeline = load(MODELS_DIRECTORY / version / f"{name}.pcanet")
    features = pipeline[0].transform(rng.integers(0, 200, (1, 8, 8), np.uint8))
    assert pipeline[-1].enrol(features, ["new"]).predict(features).tolist() == ["new"]


def test_embedding_fitted_on_few_images_rejects_enrol(rng):
    images = rng.random((6, 12, 12))
    model = PCANetClassifier(Embedding(features=MomentNet((3, 4))), WhitenedCosineNeighbors())
    with pytest.raises(ValueError, match="Embedding was fitted on too few images"):
        model.fit(images[:3], [0, 1, 2]).enrol(images[3:], [3, 4, 5])
