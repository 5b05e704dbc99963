"""A JPEG that is much larger than a model's working resolution is decoded at a reduced size."""

import numpy as np
import pytest
from PIL import ExifTags, Image
from sklearn.datasets import load_sample_images

from pcanet import MomentNet
from pcanet._base.feature_step import make_batches
from pcanet.io import open_images, read_image


@pytest.fixture(scope="module")
def photos():
    return [Image.fromarray(image) for image in load_sample_images().images]


@pytest.fixture(scope="module")
def model(photos):
    crops = [np.asarray(photo)[:, x : x + 300] for photo in photos for x in range(0, 340, 60)]
    return MomentNet((11, 15), max_side=32).fit(crops)


@pytest.mark.parametrize(("side", "decoded_side"), [(120, 120), (130, 65), (403, 101), (601, 76)])
def test_features_of_a_file_match_those_of_its_array(tmp_path, photos, model, side, decoded_side):
    exif, path = Image.Exif(), tmp_path / "photo.jpg"
    exif[ExifTags.Base.Orientation] = 6
    photos[0].resize((side, side)).save(path, quality=90, exif=exif)
    assert next(iter(make_batches(model, open_images([path])))).shape == (
        1,
        decoded_side,
        decoded_side,
        3,
    )
    similarity = model.transform(open_images([path]))[0] @ model.transform([read_image(path)])[0]
    assert similarity > (0.99999 if side == decoded_side else 0.95)


def test_a_mapped_function_receives_the_full_image(tmp_path, photos, model):
    photos[0].save(path := tmp_path / "photo.jpg")
    actual = model.transform(open_images([path]).map(lambda image: image[100:200, 300:400]))
    np.testing.assert_array_equal(actual, model.transform([read_image(path)[100:200, 300:400]]))
