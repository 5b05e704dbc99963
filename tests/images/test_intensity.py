"""Conversion between intensity scales."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from support import make_tinted_images

from pcanet import (
    CNNClassifier,
    DBNClassifier,
    MomentNet,
    PCANet,
    PCANetClassifier,
    PrepareImages,
    ZCAWhitening,
    load,
    save,
)
from pcanet.io import open_images

IMAGES, LABELS = make_tinted_images(30)
CNN = CNNClassifier("4C3-2S", epochs=3, random_state=0)
MODELS = {
    "color": PCANetClassifier(PCANet((2, 3), 3, color_bins=8), random_state=0),
    "moments": PCANetClassifier(MomentNet((5, 3))),
    "cnn": CNN,
    "dbn": DBNClassifier([8], epochs=3, random_state=0),
    "resized": make_pipeline(PrepareImages(12), clone(CNN)),
    "whitened": make_pipeline(ZCAWhitening(), clone(CNN)),
}
SCALES = {
    "8-bit": lambda x: x,
    "16-bit": lambda x: x * np.uint16(257),
    "unit": lambda x: np.float32(x / 255),
    "floats": np.float64,
    "int64": np.int64,
}


def compute_scores(model, images):
    method = getattr(model, "decision_function", None) or model.predict_proba
    return method(images)


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize("model_name", MODELS)
def test_standard_scales_give_the_8_bit_scores(tmp_path, model_name, scale):
    save(clone(MODELS[model_name]).fit(IMAGES, LABELS), tmp_path / "model")
    model = load(tmp_path / "model")
    atol = 0.02 if model_name == "resized" and scale in ("floats", "int64") else 1e-6
    for images in (IMAGES, IMAGES[:1], IMAGES[:1] // 40, IMAGES[:1] * 0):
        assert_allclose(
            compute_scores(model, SCALES[scale](images)), compute_scores(model, images), atol=atol
        )


@pytest.mark.parametrize("training_scale", SCALES)
@pytest.mark.parametrize("input_scale", ["8-bit", "16-bit", "unit"])
def test_standard_scales_are_interchangeable(training_scale, input_scale):
    model = clone(CNN).fit(SCALES[training_scale](IMAGES), LABELS)
    for images in (IMAGES, IMAGES[:1], IMAGES[:1] // 40):
        expected = compute_scores(model, SCALES[training_scale](images))
        assert_allclose(compute_scores(model, SCALES[input_scale](images)), expected, atol=1e-5)


def test_floats_up_to_255_are_converted_to_unit_range():
    model = clone(CNN).fit(IMAGES / 255, LABELS)
    assert_allclose(compute_scores(model, IMAGES + 0.01), compute_scores(model, IMAGES), atol=1e-3)


@pytest.mark.parametrize("n_unit", [3, 27])
@pytest.mark.parametrize("training_scale", ["8-bit", "unit", "mixed"])
def test_mixed_float_scales_in_one_data_set(training_scale, n_unit):
    mixed_scale_images = np.float32(IMAGES)
    mixed_scale_images[1 : 1 + n_unit] /= 255
    model = clone(CNN).fit(
        mixed_scale_images if training_scale == "mixed" else SCALES[training_scale](IMAGES), LABELS
    )
    expected = compute_scores(clone(CNN).fit(IMAGES, LABELS), IMAGES)
    assert_allclose(compute_scores(model, mixed_scale_images), expected, atol=1e-3)


def test_flattened_images_are_rescaled():
    flattened_images = IMAGES.reshape(30, -1)
    model = clone(MODELS["dbn"]).fit(flattened_images, LABELS)
    assert_array_equal(
        compute_scores(model, flattened_images / 255), compute_scores(model, flattened_images)
    )


@pytest.mark.parametrize("model", [*MODELS.values(), PCANetClassifier(random_state=0)])
def test_mixed_bit_depths_do_not_change_training(model):
    mixed_scale_images = [
        SCALES["16-bit" if i in (0, 1, 17) else "8-bit"](x) for i, x in enumerate(IMAGES)
    ]
    uniform_model, mixed_model = (
        clone(model).fit(images, LABELS) for images in (IMAGES, mixed_scale_images)
    )
    assert_allclose(
        compute_scores(mixed_model, IMAGES), compute_scores(uniform_model, IMAGES), atol=1e-5
    )


@pytest.mark.parametrize("model_name", MODELS)
def test_12_bit_data_in_uint16_requires_white_level(model_name):
    model, pixels_12_bit = (
        clone(MODELS[model_name]).fit(IMAGES, LABELS),
        np.uint16(IMAGES * (4095 / 255)),
    )
    with pytest.raises(ValueError, match=r"image 0 has .*8-bit.*--white-level"):
        model.predict(pixels_12_bit)
    assert_allclose(
        compute_scores(model, open_images(pixels_12_bit, white_level=4095)),
        compute_scores(model, IMAGES),
    )


def test_declared_bit_depth_is_used(tmp_path):
    model, pixels_12_bit = clone(CNN).fit(IMAGES, LABELS), IMAGES[0] * (4095 / 255)
    (tmp_path / "a.ppm").write_bytes(b"P6 16 16 4095\n" + pixels_12_bit.astype(">u2").tobytes())
    assert_allclose(compute_scores(model, open_images(tmp_path)), compute_scores(model, IMAGES[:1]))


def test_counts_of_unknown_depth_keep_their_units():
    counts = IMAGES * np.uint16(20) + np.uint16(3)
    model = clone(CNN).fit(counts, LABELS)
    assert_array_equal(compute_scores(model, np.float32(counts)), compute_scores(model, counts))
    dark_images = counts[:1] // 100
    unscaled_source = open_images(dark_images, white_level=model.input_.intensity.full_scale)
    assert_array_equal(compute_scores(model, dark_images), compute_scores(model, unscaled_source))
    for mismatched_images in (IMAGES, counts / 10000, counts * 12.5):
        with pytest.raises(ValueError, match=r"trained on.*--white-level"):
            model.predict(mismatched_images)


def test_sign_based_features_accept_any_scale():
    model = make_pipeline(PrepareImages(12), PCANetClassifier(random_state=0)).fit(IMAGES, LABELS)
    assert_array_equal(model.predict(IMAGES * 11.3), model.predict(IMAGES))
    assert model.predict(IMAGES * 11.3 - 700).shape == (30,)
