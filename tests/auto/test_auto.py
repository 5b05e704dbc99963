import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import gaussian_filter
from sklearn.base import clone
from support import make_tinted_images

from pcanet import AutoClassifier, AutoRegressor, load, save
from pcanet._tasks.auto import base, estimators, search
from pcanet._tasks.auto.candidates import list_candidates
from pcanet._tasks.classify import heads, ridge_fit


def make_textures(rng, image_count, side=12, sigma=1.0):
    values = gaussian_filter(rng.standard_normal((image_count, side, side)), (0, sigma, sigma))
    return np.uint8((128 + 40 * values / values.std()).clip(0, 255))


def test_validation_score_and_confidence_match_test_accuracy(digits, tmp_path):
    model = AutoClassifier().fit(digits[0][:300], digits[1][:300])
    accuracy = model.score(*digits[2:])
    assert accuracy > 0.95
    assert abs(model.validation_score_ - accuracy) < 0.03
    assert model.search_[0]["candidate"] == model.chosen_
    probabilities = model.predict_proba(digits[2])
    assert abs(probabilities.max(axis=1).mean() - accuracy) < 0.03
    assert_array_equal(probabilities.argmax(axis=1), model.predict(digits[2]))
    save(model, tmp_path / "model")
    assert_array_equal(load(tmp_path / "model").predict_proba(digits[2]), probabilities)


def test_large_dataset_uses_second_round_and_svm(digits, monkeypatch):
    monkeypatch.setattr(search, "_FIRST_ROUND_SIZE_RANGE", (50, 50))
    monkeypatch.setattr(heads, "MAX_GRAM_SAMPLES", 100)
    monkeypatch.setattr(estimators, "_MAX_SPARSE_GRAM_SAMPLES", 100)
    monkeypatch.setattr(search, "_SECOND_ROUND_COST_FRACTION", 9)
    monkeypatch.setattr(search, "_MAX_FINALIST_LOSS_RATIO", 9)
    model = AutoClassifier().fit(*digits[:2])
    assert {row["round"]: row["images"] for row in model.search_} == {1: 50, 2: 225}
    assert 250 < model.validation_["images"] < 350
    assert abs(model.validation_score_ - model.score(*digits[2:])) < 0.03


def test_model_is_invariant_to_thread_count_and_channel_axis():
    images, labels = make_tinted_images(30, 10)
    channels_first = np.moveaxis(images, -1, 1)
    serial_model = AutoClassifier(n_threads=1).fit(images, labels)
    parallel_model = AutoClassifier(n_threads=3, channel_axis=1).fit(channels_first, labels)
    assert serial_model.search_ == parallel_model.search_
    assert_array_equal(
        serial_model.predict_proba(images), parallel_model.predict_proba(channels_first)
    )


def test_images_of_different_sizes_are_classified(rng):
    labels = np.arange(40) % 2
    images = [
        make_textures(rng, 1, 13 + i % 5, 0.5 + label)[0, i % 3 :] for i, label in enumerate(labels)
    ]
    assert AutoClassifier().fit(images[:30], labels[:30]).score(images[30:], labels[30:]) >= 0.9


def test_duplicates_and_groups_do_not_inflate_validation_score(rng):
    images, labels = make_textures(rng, 60), np.arange(60) % 2
    duplicates = np.concatenate([images, images, images[:, ::-1]])
    assert AutoClassifier().fit(duplicates, np.tile(labels, 3)).validation_score_ < 0.67
    near_duplicates = np.concatenate([images, images + rng.integers(0, 25, images.shape, np.uint8)])
    labels, groups = np.tile(labels, 2), np.tile(np.arange(60), 2).astype(str)
    assert AutoClassifier().fit(near_duplicates, labels).validation_score_ > 0.8
    assert AutoClassifier().fit(near_duplicates, labels, groups).validation_score_ < 0.67


def test_validation_score_is_corrected_for_selection_bias(rng, monkeypatch):
    datasets = [make_textures(rng, 20, 8) for _ in range(16)]

    def compute_mean_score():
        return np.mean(
            [AutoClassifier().fit(x, np.arange(20) % 2).validation_score_ for x in datasets]
        )

    corrected_score = compute_mean_score()
    monkeypatch.setattr(search, "_estimate_selection_bias", lambda trials, _: np.zeros(20))
    assert 0.42 < corrected_score < min(0.56, compute_mean_score() - 0.04)


def test_duplicates_with_different_targets_do_not_inflate_validation_score(rng):
    images, targets = make_textures(rng, 50, 24, 1.5), rng.standard_normal(50)
    images = np.concatenate([images, np.uint8((images * 1.1).clip(0, 255))])
    targets = np.concatenate([targets, targets + 0.01])
    assert AutoRegressor().fit(images, targets).validation_score_ < 0.2


def test_search_respects_max_memory(rng, monkeypatch):
    def measure_search(*arguments):
        tracemalloc.start()
        result = search.search_candidates(*arguments)
        peak_bytes.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        return result

    peak_bytes, images = [], make_textures(rng, 200, 24)
    monkeypatch.setattr(base, "search_candidates", measure_search)
    for max_memory in (None, 5e7):
        AutoClassifier(max_memory=max_memory).fit(images, np.arange(200) % 2)
    assert peak_bytes[1] < 5e7 < peak_bytes[0]


def test_balanced_class_weight_raises_minority_recall(rng):
    def make_dataset(counts):
        class_images = [
            make_textures(rng, image_count, 12, sigma)
            for image_count, sigma in zip(counts, (1, 1.15), strict=True)
        ]
        return np.concatenate(class_images), np.repeat([0, 1], counts)

    training_set, (images, labels) = make_dataset([280, 14]), make_dataset([100, 100])
    recalls = [
        AutoClassifier(class_weight=weights).fit(*training_set).predict(images)[labels == 1].mean()
        for weights in ("balanced", None)
    ]
    assert recalls[0] > max(0.6, recalls[1] + 0.1)


@pytest.mark.parametrize(
    ("common_weight", "expected_candidate"),
    [(1, "small blocks"), (0.27, "thin blocks"), (0, "moments")],
)
def test_one_shot_gallery_selects_candidate_by_rule(rng, common_weight, expected_candidate):
    gallery = common_weight * 2.0 * make_textures(rng, 1, 48, 3) + make_textures(rng, 26, 48)
    model = AutoClassifier().fit(gallery[:24], np.arange(24))
    assert expected_candidate in model.chosen_
    assert np.isnan(model.validation_score_)
    model.enrol(gallery[24:], [24, 25])
    probes = gallery + rng.normal(0, 2, gallery.shape)
    assert_array_equal(model.predict(probes), np.arange(26))
    assert_array_equal(model.kneighbors(probes, 2)[1][:, 0], np.arange(26))


def test_gallery_classes_may_differ_in_size(digits):
    indices = [*np.unique(digits[1], return_index=True)[1], 899]
    model = AutoClassifier().fit(digits[0][indices], digits[1][indices])
    assert model.score(digits[0][indices], digits[1][indices]) == 1


@pytest.mark.parametrize("max_gram_samples", [4096, 50])
def test_regressor_validation_score_matches_test_score(
    rng, monkeypatch, tmp_path, max_gram_samples
):
    monkeypatch.setattr(ridge_fit, "MAX_GRAM_SAMPLES", max_gram_samples)
    sigmas = rng.uniform(0.5, 2, 260)
    images = np.concatenate([make_textures(rng, 1, 16, sigma) for sigma in sigmas])
    targets = 1e6 + 10 * sigmas
    model = AutoRegressor().fit(images[:160], targets[:160])
    assert model.score(images[160:], targets[160:]) == pytest.approx(
        model.validation_score_, abs=0.06
    )
    assert model.validation_score_ > 0.85
    save(model, tmp_path / "model")
    assert_allclose(load(tmp_path / "model").predict(images), model.predict(images))
    assert not hasattr(clone(model), "model_")


@pytest.mark.parametrize("shape", [(1, 1), (3, 40), (9, 9, 20)])
def test_constant_and_tiny_images_are_classified(shape):
    images = np.arange(8).reshape(8, *[1] * len(shape)) * np.ones(shape)
    model = AutoClassifier(channel_axis=3).fit(images, np.arange(8) // 4)
    assert model.predict(images[[0, 7]]).tolist() == [0, 1]


@pytest.mark.parametrize("side", [1, 8, 28, 64, 100, 200, 300, 512, 4000])
def test_candidate_cost_is_bounded(side):
    assert all(0 < candidate.cost < 25_000 for candidate in list_candidates((side, side, 3), side))
