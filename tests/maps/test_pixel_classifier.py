import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy.ndimage import gaussian_filter, maximum_filter
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import cohen_kappa_score, jaccard_score
from sklearn.svm import LinearSVC
from support import make_striped_scene

from pcanet import DBNClassifier, PixelClassifier
from pcanet._rasters.label_values import resolve_labels
from pcanet._tasks.segment.inputs import pair_labels
from pcanet._tasks.segment.prediction import compute_confusion
from pcanet._tasks.segment.sampling import assign_validation_groups, sample_labeled_pixels

IMAGE, TRUE_LABELS, LABELS = make_striped_scene()


def sample_and_group(labels):
    layers = resolve_labels(pair_labels(labels, labels)[1], "auto").layers
    samples = sample_labeled_pixels(layers, np.random.default_rng(0))
    return samples, assign_validation_groups(samples, layers)


@pytest.fixture(scope="module")
def model():
    return PixelClassifier().fit(IMAGE, LABELS)


def test_textures_of_equal_brightness_are_separated(model):
    test_image, true_labels, _ = make_striped_scene(131, 177, seed=1)
    assert (
        model.score(test_image, true_labels)
        == np.mean(model.predict(test_image) == true_labels)
        > 0.95
    )
    assert model.validation_score_ > 0.9
    assert model.transform(test_image[:9]).shape == (9, 177, model.n_features_out_)


def test_model_is_invariant_to_thread_count(model):
    for n_threads in (1, 3):
        assert_array_equal(
            PixelClassifier(n_threads=n_threads).fit(IMAGE, LABELS).coef_, model.coef_
        )
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(IMAGE), model.predict(IMAGE))


def test_list_input_returns_list_and_preserves_class_ids():
    class_ids = np.array([0, 7, 300, 2.0])
    images, label_mask = [IMAGE[:80], IMAGE[80:, :150]], [LABELS[:80], LABELS[80:, :150]]
    model = PixelClassifier().fit(images, [class_ids[mask] for mask in label_mask])
    assert model.classes_.tolist() == [2, 7, 300]
    _, second = model.predict(images)
    assert np.mean(second == class_ids[TRUE_LABELS[80:, :150]]) > 0.95


@pytest.mark.parametrize(
    "head", [RandomForestClassifier(10), LinearSVC(), DBNClassifier((16,), epochs=15)], ids=str
)
def test_any_classifier_can_be_the_head(head):
    model = PixelClassifier(head, n_filters=(8, 6)).fit(IMAGE, LABELS)
    image = np.ma.MaskedArray(IMAGE, np.dstack([TRUE_LABELS == 1, TRUE_LABELS == 0]))
    labels = model.predict(image)
    assert np.mean(labels == TRUE_LABELS * (TRUE_LABELS > 1)) > 0.9
    assert model.validation_score_ > 0.8
    assert hasattr(model, "predict_proba") == hasattr(head, "predict_proba")
    if hasattr(head, "predict_proba"):
        assert_array_equal(np.isnan(model.predict_proba(image)).any(axis=2), TRUE_LABELS == 1)


def test_model_is_robust_to_increased_noise(rng):
    true_labels = 1 + (np.indices((128, 128))[1] >= 64)

    def make_scene(seed, noise):
        scene_rng = np.random.default_rng(seed)
        fine_texture, coarse_texture = (
            gaussian_filter(scene_rng.normal(size=true_labels.shape), size) for size in (1, 3)
        )
        texture = np.where(
            true_labels == 1,
            fine_texture / fine_texture.std(),
            coarse_texture / coarse_texture.std(),
        )
        return 100 + 20 * texture + scene_rng.normal(0, noise, true_labels.shape)

    model = PixelClassifier().fit(
        make_scene(0, 8), true_labels * (rng.random(true_labels.shape) < 0.05)
    )
    assert model.score(make_scene(3, 24), true_labels) > 0.88


def test_no_data_does_not_affect_neighbors(model):
    is_missing = np.zeros(IMAGE.shape, bool)
    is_missing[20:50, 15:50] = is_missing[::17, 100] = True
    low_fill_image, high_fill_image = (
        np.ma.MaskedArray(np.where(is_missing, value, IMAGE), is_missing) for value in (0, 255)
    )
    assert_array_equal(model.predict_proba(low_fill_image), model.predict_proba(high_fill_image))
    assert_array_equal(
        model.predict(np.where(is_missing, np.nan, IMAGE)), model.predict(low_fill_image)
    )
    assert_array_equal(model.predict(low_fill_image) == 0, is_missing[..., 0])
    is_near_missing = maximum_filter(is_missing[..., 0], 7) & ~is_missing[..., 0]
    assert np.mean((model.predict(low_fill_image) == TRUE_LABELS)[is_near_missing]) > 0.95
    assert_array_equal(
        *(clone(model).fit(image, LABELS).coef_ for image in (low_fill_image, high_fill_image))
    )
    assert not model.predict(np.full((5, 5, 2), np.nan)).any()


def test_class_labeled_only_on_no_data_warns():
    with pytest.warns(UserWarning, match=r"classes \[2\] are left out"):
        model = PixelClassifier().fit(np.where(TRUE_LABELS[..., None] == 2, np.nan, IMAGE), LABELS)
    assert model.classes_.tolist() == [1, 3]


def test_other_bit_depths_are_converted_or_rejected(model):
    for image in IMAGE.astype(np.uint16) * 257, IMAGE / 255, IMAGE.astype(np.int64):
        assert_allclose(model.predict_proba(image), model.predict_proba(IMAGE), atol=1e-4)
    with pytest.raises(ValueError, match="how the two scales relate"):
        model.predict(IMAGE * 31.3)


def test_hyperspectral_and_constant_bands_are_supported(rng):
    spectra = rng.random((4, 200))
    image = (spectra[TRUE_LABELS[::3, ::3]] + rng.normal(0, 0.5, (50, 70, 200))).astype(np.float32)
    image[..., 5] = 1
    assert PixelClassifier().fit(image, LABELS[::3, ::3]).score(image, TRUE_LABELS[::3, ::3]) > 0.95
    constant_model = PixelClassifier().fit(np.ones((4, 4)), np.diag([1, 2, 1, 2]))
    assert_allclose(constant_model.predict_proba(np.ones((3, 3))), 0.5, atol=0.05)


def test_grayscale_stored_as_rgb_is_accepted():
    gray = Image.fromarray(IMAGE[..., 0])
    model = PixelClassifier(n_filters=(6,)).fit(gray, LABELS)
    assert_array_equal(model.predict(gray.convert("RGB")), model.predict(IMAGE[..., 0]))


def test_validation_does_not_leak_between_neighbors(rng):
    """Randomly labeled dots on noise can be memorized, so only leakage would raise kappa."""
    label_mask = np.zeros((240, 240), int)
    is_dot = np.arange(240) % 20 < 5
    label_mask[np.ix_(is_dot, is_dot)] = rng.integers(1, 3, (12, 12)).repeat(5, 0).repeat(5, 1)
    model = PixelClassifier().fit(rng.random((240, 240)), label_mask)
    assert abs(model.validation_["kappa"]) < 0.2


def test_one_stroke_per_class_gives_no_validation_score():
    label_mask = np.zeros_like(LABELS)
    for label, left in enumerate((20, 90, 160), 1):
        label_mask[np.arange(20, 35), left + np.arange(15)] = label
    assert len(set(sample_and_group(label_mask)[1])) == 3
    model = PixelClassifier().fit(IMAGE, label_mask)
    assert np.isnan(model.validation_score_)
    assert model.score(IMAGE, TRUE_LABELS) > 0.7


def test_dense_mask_sampling_preserves_rare_class(rng):
    label_mask = np.ones((1100, 1200), np.uint8)
    label_mask[600:], label_mask[1090:, 1190:] = 2, 3
    samples = sample_and_group(label_mask)[0]
    assert_array_equal(label_mask[*samples["position"].T], samples["label"])
    assert_allclose(np.bincount(samples["label"]), [0, 16364, 13636, 100], rtol=0.03)


def test_balanced_labels_do_not_inflate_a_rare_class(rng):
    true_labels = np.ones((160, 160), int)
    true_labels[np.ix_(*[np.arange(160) % 32 < 8] * 2)] = 2
    image = rng.normal(true_labels, 3)
    label_mask = true_labels * (
        rng.random(true_labels.shape) < 200 / np.bincount(true_labels.ravel())[true_labels]
    )
    unadjusted_model, adjusted_model = (
        PixelClassifier(class_shares=x).fit(image, label_mask) for x in ("marks", "scene")
    )
    assert np.mean(adjusted_model.predict(image) == 2) < 0.7 * np.mean(
        unadjusted_model.predict(image) == 2
    )
    assert adjusted_model.score(image, true_labels) > unadjusted_model.score(image, true_labels)


def test_metrics_match_scikit_learn(model):
    true_labels = np.roll(TRUE_LABELS, 20, axis=1)
    confusion = compute_confusion(
        clone(model).fit(IMAGE, LABELS).set_params(tile_size=64), IMAGE, true_labels
    )
    pair = true_labels.ravel(), model.predict(IMAGE).ravel()
    assert_allclose(confusion.compute_metrics()["kappa"], cohen_kappa_score(*pair))
    assert_allclose(confusion.compute_class_metrics()["iou"], jaccard_score(*pair, average=None))


@pytest.mark.parametrize(
    ("image", "label_mask", "message"),
    [
        (IMAGE, LABELS[1:], "the image has 150x210 pixels but the label array has 149x210"),
        (np.moveaxis(IMAGE, 2, 0), LABELS, "put the bands last"),
        (IMAGE, LABELS.clip(0, 1), "only the class 1.*ignore_index=None"),
        (IMAGE, 0 * LABELS, "no labeled pixel"),
        (IMAGE, LABELS - 1.0, "holds -1"),
        (IMAGE, LABELS / 2, "whole numbers"),
        (IMAGE, np.arange(LABELS.size).reshape(LABELS.shape), "over 255 classes"),
        (IMAGE, np.dstack([LABELS] * 3), "open_marks"),
        (IMAGE, None, "requires y"),
        (IMAGE[None], LABELS, "pass several as a list"),
        ([IMAGE, IMAGE], [LABELS], "2 images, but labels for 1"),
        ([IMAGE, IMAGE[..., 0]], [LABELS, LABELS], "image 1 has 1 bands, not 2"),
        (IMAGE * np.nan, LABELS, "all the labeled pixels are no-data"),
        ("scene.tif", LABELS, "open_scene"),
    ],
)
def test_invalid_input_raises_descriptive_error(image, label_mask, message):
    with pytest.raises(ValueError, match=message):
        PixelClassifier().fit(image, label_mask)
