"""Encoded images in memory, and the values that saved models read from scaled rasters."""

import io
from pathlib import Path

import pytest
import rasterio
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from saved_models import IMAGES, MODELS_DIRECTORY

from pcanet import PCANet, load
from pcanet.io import BadImageError, open_images, read_image


def encode_image(image, file_format):
    Image.fromarray(image).save(buffer := io.BytesIO(), file_format)
    return buffer.getvalue()


def write_scaled_geotiff(path, image):
    transform = rasterio.Affine(10, 0, 5e5, 0, -10, 4e6)
    with rasterio.open(path, "w", "GTiff", 8, 8, 1, "EPSG:32633", transform, "uint8") as dataset:
        dataset.write(image, 1)
        dataset.scales, dataset.offsets = [0.5], [20]


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "TIFF", "BMP", "PPM", "WEBP"])
def test_bytes_decode_as_their_file_does(tmp_path, images, file_format):
    (tmp_path / "image").write_bytes(content := encode_image(images[0], file_format))
    for data in (content, [content], [bytearray(content)]):
        assert_array_equal(open_images(data)[0], read_image(tmp_path / "image"))


def test_geotiff_bytes_give_physical_values(tmp_path):
    write_scaled_geotiff(tmp_path / "a.tif", IMAGES[0])
    assert_array_equal(open_images([(tmp_path / "a.tif").read_bytes()])[0], IMAGES[0] / 2 + 20)


def test_paths_as_bytes_stay_paths(tmp_path, images):
    (tmp_path / "a.png").write_bytes(encode_image(images[0], "PNG"))
    assert_array_equal(open_images([bytes(tmp_path / "a.png")])[0], images[0])


def test_errors_name_the_image_without_its_content(images):
    content = encode_image(images[0], "PNG")
    with pytest.raises(BadImageError, match="cannot read image 1"):
        open_images([content, content[:40]])[1]
    with pytest.raises(ValueError, match=r"data\[1\] must be a path, not .{1,40}$"):
        open_images([Path("a.png"), content])
    with pytest.raises(ValueError, match="not paths; open them with"):
        PCANet().fit([b"a.png"])


@pytest.mark.parametrize("name", ["v1/cnn", "v2/cnn", "v2/moments"])
def test_earlier_models_keep_reading_stored_values(tmp_path, name):
    write_scaled_geotiff(tmp_path / "a.tif", IMAGES[0])
    model = load(MODELS_DIRECTORY / f"{name}.pcanet")
    assert_allclose(model.predict_proba(open_images(tmp_path)), model.predict_proba(IMAGES[:1]))
