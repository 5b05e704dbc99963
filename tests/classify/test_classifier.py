from unittest.mock import Mock

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC, LinearSVC

from pcanet import DBNClassifier, FastLinearSVC, PCANet, PCANetClassifier, presets
from pcanet._features.hashing import learning
from pcanet._features.hashing.extractor import HashExtractor
from pcanet._images.array_source import ArraySource
from pcanet._runtime.native import core
from pcanet._tasks.classify import heads
from pcanet._tasks.classify.memory_plan import MemoryLimits, plan_memory

SMALL_FEATURES = PCANet((4, 5), 3, block_size=3)


def test_default_svm_is_invariant_to_memory_limit_and_thread_count(digits):
    class_names = np.array(list("abcdefghij"))
    model = PCANetClassifier(SMALL_FEATURES, random_state=0).fit(digits[0], class_names[digits[1]])
    assert type(model.classifier_) is FastLinearSVC
    assert model.score(digits[2], class_names[digits[3]]) > 0.97
    X = model.features_.transform(digits[2]).toarray()
    assert_allclose(model.decision_function(digits[2]), X @ model.classifier_.coef_.T)
    constrained_model = (
        clone(model).set_params(max_memory=1e6, n_threads=3).fit(digits[0], class_names[digits[1]])
    )
    assert_array_equal(constrained_model.classifier_.coef_, model.classifier_.coef_)


def test_pca_filters_are_learned_from_a_subsample(digits, monkeypatch):
    monkeypatch.setattr(learning, "_MIN_SAMPLED_PIXELS", 64 * 300)
    monkeypatch.setattr(learning, "_MIN_SAMPLED_IMAGES", 100)
    images, labels = digits[0][:599].copy(), np.arange(599) % 2
    images[::2] = 0  # Sampling with an even stride would select only these images.
    pca, lda = (
        clone(SMALL_FEATURES).set_params(filters=f).fit(images, labels) for f in ("pca", "lda")
    )
    batch_sizes, add_patch_scatter = [], core.add_patch_scatter
    monkeypatch.setattr(
        core,
        "add_patch_scatter",
        lambda *args: batch_sizes.append(len(args[1])) or add_patch_scatter(*args),
    )
    sampled_features = PCANetClassifier(pca).fit(images, labels).features_
    assert sum(batch_sizes) == 2 * 300
    assert_allclose(sampled_features.explained_variance_[0], pca.explained_variance_[0], 0.15)
    assert_array_equal(clone(sampled_features).fit(images).filters_[1], pca.filters_[1])
    unsampled_features = PCANetClassifier(lda).fit(images, labels).features_
    assert_array_equal(unsampled_features.filters_[1], lda.filters_[1])


def test_byte_string_labels_are_decoded(digits):
    labels = np.array([b"a", "é".encode()])[digits[1] % 2]
    model = PCANetClassifier(SMALL_FEATURES).fit(digits[0], labels)
    assert model.classes_.tolist() == ["a", "é"]
    assert model.score(digits[0], labels) > 0.95


def test_image_shape_is_not_passed_to_the_head(digits):
    head = DBNClassifier([30], epochs=30, learning_rate=0.01)
    model = PCANetClassifier(SMALL_FEATURES, head, image_shape=(8, 8), random_state=0)
    model.fit(digits[0].reshape(-1, 64), digits[1])
    assert model.score(digits[2].reshape(-1, 64), digits[3]) > 0.9


def test_n_threads_can_be_set_after_fitting(digits, monkeypatch):
    model, thread_counts = PCANetClassifier(SMALL_FEATURES, n_threads=3).fit(*digits[:2]), []
    extract, score = core.extract_packed, core.compute_linear_scores
    monkeypatch.setattr(
        core, "extract_packed", lambda *args: thread_counts.append(args[5]) or extract(*args)
    )
    monkeypatch.setattr(
        core, "compute_linear_scores", lambda *args: thread_counts.append(args[3]) or score(*args)
    )
    model.set_params(n_threads=1).predict(digits[2])
    assert thread_counts == [1, 1]


def test_memory_plan_recomputes_features_that_do_not_fit():
    assert plan_memory(5e8, 1e8, MemoryLimits(1e9, 1e9)) == (False, 9e8)
    assert plan_memory(9e8, 1e8, MemoryLimits(1e9, 1e9)) == (True, 9e8)
    assert plan_memory(1e9, 1.5e9, MemoryLimits(1.2e9, 2e9)).recomputes


def test_weights_exceeding_max_memory_raise_memory_error(rng):
    images = rng.integers(0, 256, (200, 28, 28), np.uint8)
    with pytest.raises(MemoryError, match=r"weights.*147\.\d MB.*50\.0 MB"):
        PCANetClassifier(max_memory=5e7).fit(images, np.arange(200) % 100)


@pytest.mark.parametrize("name", ["tiny-digits", "cnn-mnist"])
def test_presets_are_seeded(rng, name):
    images, labels = rng.random((20, 16, 16)), np.arange(20) % 2
    first, second = (presets.get(name).fit(images, labels) for _ in range(2))
    method = "predict_proba" if name.startswith("cnn") else "decision_function"
    assert_array_equal(getattr(first, method)(images), getattr(second, method)(images))


@pytest.mark.parametrize(
    ("n_bits", "sample_count", "max_memory"),
    [(5, 40, 1), (5, 900, 5e5), (5, 900, 7e5), (12, 40, 1), (12, 120, 3.8e6), (12, 120, 3.9e6)],
)
def test_recomputed_features_give_the_same_model(
    digits, monkeypatch, n_bits, sample_count, max_memory
):
    monkeypatch.setattr(heads, "FeatureCache", create_cache := Mock(wraps=heads.FeatureCache))
    features = PCANet((4, n_bits), (3, 5), block_size=3)
    svm = FastLinearSVC(C=10, tol=0.1, random_state=0, fit_intercept=False)
    in_memory, streamed_model = (
        PCANetClassifier(features, svm, max_memory=memory_limit).fit(
            digits[0][:sample_count], digits[1][:sample_count]
        )
        for memory_limit in (None, max_memory)
    )
    assert create_cache.called
    assert_array_equal(streamed_model.classifier_.coef_, in_memory.classifier_.coef_)
    assert_array_equal(streamed_model.predict(digits[2]), in_memory.predict(digits[2]))


def test_feature_matrices_respect_max_memory(digits, monkeypatch):
    matrix_bytes, transform_packed = [], HashExtractor.transform_packed
    monkeypatch.setattr(
        HashExtractor,
        "transform_packed",
        lambda *args: (
            matrix_bytes.append(2 * (matrix := transform_packed(*args)).indptr[-1]),
            matrix,
        )[1],
    )
    PCANetClassifier(SMALL_FEATURES, FastLinearSVC(tol=0.5), max_memory=3e5).fit(*digits[:2])
    assert max(matrix_bytes) < 3e5 < 2 * SMALL_FEATURES.fit_transform(digits[0]).nnz


@pytest.mark.kernels
@pytest.mark.parametrize("n_classes", [2, 3, 10])
@pytest.mark.parametrize(
    "options",
    [{}, {"norm": None, "block_size": 11}, {"norm": "paper", "pyramid": (2, 1), "block_size": 5}],
)
def test_packed_rows_give_the_model_and_scores_of_csr_rows(rng, n_classes, options):
    images, labels = rng.random((30, 22, 25)), np.arange(30) % n_classes
    images[0] = 0
    svm = FastLinearSVC(tol=0.1, random_state=0)
    model = PCANetClassifier(PCANet((3, 8), 3, **options), svm, calibrate=False).fit(images, labels)
    assert model.features_.extractor_.can_pack
    X = model.features_.transform(images)
    assert_array_equal(model.classifier_.coef_, svm.fit(X, labels).coef_)
    assert_array_equal(model.decision_function(images), svm.decision_function(X))


def test_training_uses_only_nonzero_columns(digits):
    model = PCANetClassifier(PCANet((4, 16), (3, 5), block_size=4)).fit(*digits[:2])
    assert_array_equal(model.columns_, np.unique(model.features_.transform(digits[0]).indices))
    assert model.classifier_.coef_.shape == (10, len(model.columns_))
    assert model.score(*digits[2:]) > 0.9


def test_oversized_linear_svc_is_rejected_before_extraction(digits):
    large_dataset = np.broadcast_to(digits[0][0], (10_000_000, 8, 8))
    with pytest.raises(MemoryError, match=r"LinearSVC cannot.*FastLinearSVC"):
        PCANetClassifier(SMALL_FEATURES, LinearSVC()).fit(
            large_dataset, np.arange(len(large_dataset)) % 2
        )


def test_sklearn_heads_and_pipelines_are_supported(digits):
    model = PCANetClassifier(SMALL_FEATURES, LogisticRegression()).fit(*digits[:2])
    assert (model.predict_proba(digits[2]).argmax(axis=1) == digits[3]).mean() > 0.9
    assert not hasattr(PCANetClassifier(SMALL_FEATURES, LinearSVC()), "predict_proba")
    model = PCANetClassifier(SMALL_FEATURES, LinearSVC()).fit(*digits[:2])
    X = model.features_.transform(digits[2])
    assert_allclose(model.decision_function(digits[2]), model.classifier_.decision_function(X))
    assert_array_equal(model.predict(digits[2]), model.classifier_.predict(X))
    for svm in (LinearSVC(), SVC()):
        pipeline = make_pipeline(SMALL_FEATURES, svm).fit(digits[0][:400], digits[1][:400])
        assert pipeline.score(digits[2][:200], digits[3][:200]) > 0.95


def test_grid_search_sets_feature_parameters(digits):
    grid = {"features__patch_size": [3], "features__n_filters": [(1, 1), (4, 4)]}
    search = GridSearchCV(PCANetClassifier(image_shape=(8, 8)), grid, cv=2)
    search.fit(digits[0][:200].reshape(200, 64), digits[1][:200])
    assert search.best_params_["features__n_filters"] == (4, 4)


@pytest.mark.parametrize("name", presets.names())
def test_each_preset_fits_separable_classes(name, rng):
    side = 65 if name == "cnn-caltech" else 32
    labels = np.arange(12) % 2
    images = (
        rng.random((12, side, side, 3))
        + labels[:, None, None, None] * (np.arange(side) % 4)[:, None]
    )
    model = presets.get(name)
    assert model.fit(images, labels).score(images, labels) == 1
    assert not hasattr(presets.get(name), "classes_")


@pytest.mark.parametrize("max_memory", [None, 3e6])
def test_mirror_augments_with_flipped_images(digits, max_memory):
    train, labels, test, test_labels = digits
    model = presets.get("tiny-digits").set_params(max_memory=max_memory, random_state=0)
    assert model.fit(train, labels).score(test[:, :, ::-1], test_labels) < 0.7
    model.set_params(mirror=True).fit(train, labels)
    assert model.score(test[:, :, ::-1], test_labels) > 0.95
    assert model.score(test, test_labels) > 0.95


def test_training_decodes_small_datasets_once(digits, monkeypatch):
    images, labels, reads = digits[0][:200], digits[1][:200], []
    source = ArraySource(images).map(lambda image: reads.append(1) or image)
    model = PCANetClassifier(PCANet((4, 4), 3), random_state=0)
    cached_coef = model.fit(source, labels).classifier_.coef_
    assert len(reads) < 1.5 * len(images)
    monkeypatch.setattr("pcanet._images.batches.ImageBatches.with_cache", lambda images: images)
    np.testing.assert_array_equal(model.fit(source, labels).classifier_.coef_, cached_coef)
    assert len(reads) > 4 * len(images)
