import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_outlier_detector
from support import add_spots, make_parts

from pcanet import AnomalyDetector, load, save
from pcanet._features import cells
from pcanet.io import BadImageError, open_images


@functools.cache
def fit_detector(mode):
    return AnomalyDetector(0.05).fit(make_parts(40, mode))


@pytest.mark.parametrize("mode", ["aligned", "rotating", "texture"])
def test_mode_is_selected_and_defects_are_located(mode):
    detector, images = fit_detector(mode), make_parts(40, mode, seed=1)
    assert detector.mode_ == mode
    for normal_images in images, np.uint8(0.92 * images):
        assert (detector.predict(normal_images) == -1).mean() <= 0.15
    assert (detector.predict(add_spots(images)) == -1).all()
    maps = detector.predict_anomaly_map(add_spots(images))
    assert (maps.shape, maps.dtype) == (images.shape, np.float32)
    peaks = np.unravel_index(maps.reshape(40, -1).argmax(axis=1), (64, 64))
    assert abs(np.array(peaks) - 31.5).max() < 6
    assert_allclose(maps.max(axis=(1, 2)), -detector.score_samples(add_spots(images)), rtol=0.1)


def test_outlier_conventions_and_model_file(tmp_path):
    detector, images = fit_detector("rotating"), make_parts(4, "rotating", seed=1)
    assert is_outlier_detector(detector)
    scores = detector.score_samples(images)
    assert_array_equal(detector.decision_function(images), scores - detector.offset_)
    assert_array_equal(detector.score_samples(iter(images)), scores)
    assert_array_equal(detector.score_samples(images / 255), scores)
    save(detector, tmp_path / "model")
    assert_array_equal(load(tmp_path / "model").score_samples(images), scores)


def test_change_of_the_whole_image_is_anomalous():
    images = make_parts(2, "texture", seed=1)
    changed_images = [images[0] // 3, np.full_like(images[0], 120), np.zeros_like(images[0])]
    assert fit_detector("texture").predict(changed_images).tolist() == [-1, -1, -1]


def test_maps_have_each_image_size_and_other_proportions_are_rejected():
    detector, (image,) = fit_detector("aligned"), make_parts(1, seed=1)
    maps = detector.predict_anomaly_map([image, image.repeat(2, 0).repeat(2, 1)])
    assert [anomaly_map.shape for anomaly_map in maps] == [(64, 64), (128, 128)]
    with pytest.raises(BadImageError, match="image 0 is 64x40"):
        detector.predict([image[:, :40]])


def test_model_is_invariant_to_threads_and_caching():
    images = make_parts(12, "rotating")
    serial_detector = AnomalyDetector(0.1, n_threads=1).fit(images)
    cached_images = open_images(images).map(np.copy)
    parallel_detector = clone(serial_detector).set_params(n_threads=3).fit(cached_images)
    assert serial_detector.threshold_ == parallel_detector.threshold_
    assert_array_equal(
        *(x.predict_anomaly_map(images) for x in (serial_detector, parallel_detector))
    )


def test_duplicates_do_not_lower_the_threshold_or_the_promised_rate():
    images = make_parts(12, "texture")
    with pytest.warns(UserWarning, match="12 distinct normal images can promise .* 7.69%"):
        detector = AnomalyDetector().fit(np.concatenate([images, images + 1] * 3))
    assert detector.false_positive_rate_ == 1 / 13
    assert (detector.predict(make_parts(30, "texture", seed=1)) == -1).mean() < 0.25
    with pytest.raises(ValueError, match="at least 3 normal images"):
        AnomalyDetector().fit(images, groups=np.arange(12) % 2)


def test_labeled_defects_are_only_scored():
    images = make_parts(14)
    mixed_images = np.concatenate([images[:10], add_spots(images[10:])])
    detector = AnomalyDetector(0.1).fit(mixed_images, [1] * 10 + [-1] * 4)
    assert detector.threshold_ == AnomalyDetector(0.1).fit(images[:10]).threshold_
    assert [detector.validation_[x] for x in ("defects", "image_auroc", "recall")] == [4, 1, 1]
    with pytest.raises(ValueError, match=r"1 \(normal\) or -1"):
        AnomalyDetector().fit(images, np.arange(14) % 2)


@pytest.mark.parametrize("tile", [False, True])
def test_region_of_interest_limits_the_score(tile):
    roi, images = np.indices((64, 64))[1] < 24, make_parts(5, "texture", seed=1)
    detector = AnomalyDetector(0.1, roi=roi, tile=tile).fit(make_parts(12, "texture"))
    scores = detector.score_samples(images)
    assert_allclose(detector.score_samples(add_spots(images, left=56)), scores, rtol=1e-5)
    assert (detector.predict(add_spots(images, left=10)) == -1).all()
    assert not detector.predict_anomaly_map(images)[:, ~roi].any()


def test_tiles_keep_a_small_defect_and_do_not_change_the_map(monkeypatch):
    detector = AnomalyDetector(0.1, tile=True).fit(make_parts(12, "texture"))
    strip = np.tile(np.hstack([x := make_parts(1, "texture", 1, 200)[0], x[:, ::-1]]), 3)[:70]
    defective_strip = add_spots(strip[None], 20, 1100)
    (expected,) = detector.predict_anomaly_map(defective_strip)
    assert abs(np.array(np.unravel_index(expected.argmax(), strip.shape)) - (22, 1102)).max() < 5
    monkeypatch.setattr(cells, "_TILE_SIDE", 48)
    assert_array_equal(detector.predict_anomaly_map(defective_strip)[0], expected)


@pytest.mark.parametrize(
    ("n_bands", "scale", "offset"), [(3, 200, 0), (20, 1e-3, -0.1), (2, 1, 1e6)]
)
def test_any_band_count_and_depth(rng, n_bands, scale, offset):
    def convert_images(images):
        bands = images[..., None] * np.linspace(0.5, 1, n_bands) + rng.random(
            (*images.shape, n_bands)
        )
        return (scale * bands + offset).astype(np.uint16 if scale > 1 else float)

    detector, images = (
        AnomalyDetector(0.1).fit(convert_images(make_parts(12))),
        make_parts(5, seed=1),
    )
    normal_scores, defect_scores = map(
        detector.score_samples, map(convert_images, (images, add_spots(images)))
    )
    assert defect_scores.max() < min(normal_scores.min(), detector.offset_)


def test_periodic_texture_is_not_registered(rng):
    stripes = 50 * np.sin(np.arange(64) / 2 + rng.uniform(0, 7, (12, 1, 1)))
    assert AnomalyDetector(0.3).fit(rng.normal(128 + stripes, 5, (12, 64, 64))).mode_ == "texture"


def test_frames_of_a_rigid_fixture_are_distinct_and_a_small_region_is_scored(rng):
    images = make_parts(1) + rng.normal(0, 0.5, (11, 64, 64))
    detector = AnomalyDetector(0.1, roi=np.pad([[1]], 100)).fit(images[:10])
    assert detector.validation_["groups"] == 10
    assert detector.predict(add_spots(images[10:])).tolist() == [-1]
