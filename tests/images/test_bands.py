"""Band handling for files, arrays and Pillow images."""

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose
from PIL import Image
from sklearn.pipeline import make_pipeline
from support import assert_csr_equal, make_tinted_images

from pcanet import CNNClassifier, DBNClassifier, PCANet, PrepareImages
from pcanet.io import open_images, read_image


@pytest.mark.parametrize("band_count", [2, 4])
def test_extra_band_is_not_treated_as_alpha(tmp_path, rng, band_count):
    bands, path = rng.integers(0, 4000, (16, 16, band_count), np.uint16), tmp_path / "bands.tif"
    tifffile.imwrite(path, bands, photometric="minisblack", planarconfig="contig")
    grayscale = PrepareImages(grey=True).fit_transform(open_images(path))[0]
    assert_allclose(grayscale, bands.mean(axis=2), atol=0.5)
    with pytest.raises(ValueError, match=rf"bands\.tif is 16x16 with {band_count} channels"):
        PCANet().fit(make_tinted_images(3)[0]).transform(open_images(path))


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P", "CMYK", "L", "LA", "1"])
def test_file_pillow_image_and_array_give_equal_features(tmp_path, mode):
    images = make_tinted_images(3)[0]
    model, exif = PCANet().fit(images), Image.Exif()
    exif[274] = 6
    path = tmp_path / ("a.tif" if mode == "CMYK" else "a.png")
    Image.fromarray(np.dstack([images[0], images[1, ..., 0]])).convert(mode).save(path, exif=exif)
    expected = model.transform(open_images(path))
    with Image.open(path) as pillow_image:
        assert_csr_equal(model.transform([Image.fromarray(images[2]), pillow_image])[1:], expected)
    if read_image(path).ndim == 3:
        assert_csr_equal(model.transform([read_image(path)]), expected)


@pytest.mark.parametrize(
    "model",
    [
        PCANet(color_bins=4),
        make_pipeline(PrepareImages(12), PCANet(color_bins=4)),
        CNNClassifier("3F", epochs=1),
        DBNClassifier([3], epochs=1),
    ],
)
def test_color_model_rejects_grayscale_files(tmp_path, model):
    images, labels = make_tinted_images(6)
    for index, image in enumerate(images):
        Image.fromarray(image).save(tmp_path / f"{index}.png")
    Image.fromarray(images[0]).convert("L").save(tmp_path / "grey.png")
    source = open_images(tmp_path)
    with pytest.raises(ValueError, match=r"grey\.png is grayscale.*depends on color"):
        model.fit(source[:6], labels).transform(source)
    with pytest.raises(ValueError, match=r"image 0 is grayscale.*depends on color"):
        model.transform([Image.fromarray(images[0]).convert("L")])
    assert model.fit(source[1:], labels).transform(source).shape[0] == 7
