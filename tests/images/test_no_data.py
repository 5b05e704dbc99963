import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from support import make_tinted_images

from pcanet import CNNClassifier, DBNClassifier, PCANet, PCANetClassifier, PrepareImages
from pcanet._images.no_data import fill_no_data


def test_no_data_is_filled_by_reflection(rng):
    image = rng.random((6, 20, 2))
    is_missing = np.broadcast_to((np.arange(20) >= 3)[:, None], image.shape)
    expected = np.pad(image[:, :3], ((0, 0), (0, 17), (0, 0)), "symmetric")
    assert_array_equal(fill_no_data(np.ma.array(image, mask=is_missing), "image"), expected)


@pytest.mark.parametrize("fraction", [0.02, 0.5, 0.995])
def test_bands_are_filled_independently(rng, fraction):
    image = np.ma.array(np.tile([1.0, 2.0], (40, 50, 1)), mask=rng.random((40, 50, 2)) < fraction)
    image.data[image.mask] = np.nan
    assert_array_equal(fill_no_data(image, "image"), np.tile([1, 2], (40, 50, 1)))


@pytest.mark.parametrize(
    "model",
    [
        PCANetClassifier(PCANet((2, 3), 3, color_bins=8), random_state=0),
        make_pipeline(PrepareImages(12), CNNClassifier("8C3-2S", random_state=0)),
        DBNClassifier([20], random_state=0),
    ],
)
def test_masked_values_do_not_affect_the_model(model):
    images, labels = make_tinted_images(60)
    is_missing = np.zeros(images.shape, bool)
    is_missing[::5, :, :6] = True
    sentinel_images, nan_images = (
        np.ma.array(np.where(is_missing, value, images), mask=is_missing)
        for value in (-9999.0, np.nan)
    )
    first, second = (
        clone(model).fit(sentinel_images, labels),
        clone(model).fit(list(nan_images), labels),
    )
    method = "predict_proba" if hasattr(model, "predict_proba") else "decision_function"
    assert_allclose(
        getattr(first, method)(list(sentinel_images)),
        getattr(second, method)(nan_images),
        atol=1e-6,
    )
    assert first.score(sentinel_images, labels) == first.score(*make_tinted_images(45)) == 1


def test_fully_masked_image_error_contains_its_index(images):
    masked = np.ma.array(images)
    masked[4] = np.ma.masked
    with pytest.raises(ValueError, match="image 4 has no data"):
        PCANet().fit(masked)


def test_masked_feature_vectors_are_rejected(digits):
    with pytest.raises(ValueError, match="masked values"):
        DBNClassifier().fit(np.ma.masked_equal(digits[0].reshape(900, 64), 3), digits[1])
