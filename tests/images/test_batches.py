"""Accepted and rejected input types."""

import numpy as np
import pytest
from PIL import Image
from sklearn.exceptions import NotFittedError
from support import assert_csr_equal

from pcanet import PCANet
from pcanet._features.hashing.extractor import HashExtractor
from pcanet._images import sources
from pcanet._runtime import memory
from pcanet._sparse import csr


def test_features_are_invariant_to_dtype_and_memory_layout(images, tmp_path):
    model = PCANet().fit(images)
    expected = model.transform(images)
    np.save(tmp_path / "images.npy", images)
    unaligned_images = np.frombuffer(b"\0" + np.float64(images).tobytes(), offset=1).reshape(
        images.shape
    )
    variants = [images.astype(dtype) for dtype in ("i2", "i8", "u2", ">u2", "f2", ">f4", "f8", "g")]
    variants += [np.asfortranarray(images), images[::-1, ::-1].copy()[::-1, ::-1], unaligned_images]
    variants += [images[..., None], np.load(tmp_path / "images.npy", mmap_mode="r")]
    for variant in variants:
        variant.flags.writeable = False
        assert_csr_equal(model.transform(variant), expected)
    for image_list in (list(images), images.tolist(), [Image.fromarray(image) for image in images]):
        assert_csr_equal(model.transform(image_list), expected)


def test_channels_first_and_flattened_input(rng):
    images = rng.random((6, 12, 10, 3))
    expected = PCANet().fit_transform(images)
    channels_first = np.moveaxis(images, -1, 1)
    assert_csr_equal(PCANet(channel_axis=1).fit_transform(channels_first), expected)
    assert_csr_equal(PCANet(channel_axis=1).fit_transform(list(channels_first)), expected)
    assert_csr_equal(PCANet(image_shape=(12, 10, 3)).fit_transform(images.reshape(6, -1)), expected)
    flattened_model = PCANet(image_shape=(12, 10, 3), channel_axis=1)
    assert_csr_equal(flattened_model.fit_transform(channels_first.reshape(6, -1)), expected)


def test_results_are_invariant_to_batch_size(images, monkeypatch):
    model = PCANet(color_bins=4).fit(images)
    expected = model.transform(images)
    monkeypatch.setattr(sources, "MAX_BATCH_VALUES", 3 * images[0].size)
    assert_csr_equal(model.transform(images), expected)
    np.testing.assert_allclose(PCANet().fit(list(images)).filters_, model.filters_, atol=1e-6)


def test_blank_images_in_a_batch(images):
    images[:5], images[5:10] = 0, 255
    features = PCANet().fit_transform(images)
    np.testing.assert_allclose(features.power(2).sum(axis=1), 1, rtol=1e-5)


@pytest.mark.parametrize(
    ("value", "message"), [(np.nan, "NaN"), (-np.inf, "infinity"), (-3.4e38, "no-data")]
)
def test_invalid_value_error_names_the_image(images, value, message, monkeypatch):
    monkeypatch.setattr(sources, "MAX_BATCH_VALUES", 3 * images[0].size)
    corrupted_images = np.float32(images)
    corrupted_images[13, 2, 2] = value
    for method in (PCANet().fit, PCANet().fit(images).transform):
        with pytest.raises(ValueError, match=f"image 13.*{message}"):
            method(corrupted_images)


@pytest.mark.parametrize(
    ("options", "shape", "message"),
    [
        ({}, (0, 9, 9), "no images"),
        ({}, (4, 0, 9), "no pixels"),
        ({}, (4, 6, 9), "smaller than patch_size"),
        ({}, (20, 20, 3), r"image\[None\]"),
        ({"block_size": 10}, (4, 9, 9), "smaller than block_size"),
        ({"patch_size": 3}, (4, 3, 32, 32), "channel_axis=1"),
        ({}, (4, 13, 32, 32), "channel_axis=1"),
        ({}, (4, 81), "image_shape"),
        ({"image_shape": (8, 9)}, (4, 81), "does not match image_shape"),
        ({"n_filters": (9, 4), "patch_size": 3}, (4, 9, 9), "rank 8"),
        ({"n_filters": (4,)}, (2, 7, 7), "have rank 2"),
        ({"n_filters": (8, 17)}, (4, 9, 9), "last stage.*16"),
        ({"n_filters": ()}, (4, 9, 9), "stage"),
        ({"patch_size": (3, 3, 3)}, (4, 9, 9), "one entry per stage"),
        ({"block_size": 2, "block_overlap": 0.9}, (4, 9, 9), "stride.* 0"),
        ({"block_overlap": 1}, (4, 9, 9), "block_overlap"),
        ({"pyramid": (0,)}, (4, 9, 9), "pyramid level"),
        ({"norm": "l2"}, (4, 9, 9), "norm must be"),
        ({"filters": [np.ones((2, 3, 3, 3))]}, (4, 9, 9), "3 channels"),
        ({"filters": [np.ones((3, 3))]}, (4, 9, 9), r"\(L, C, k1, k2\)"),
        ({"filters": "lda"}, (4, 9, 9), "pass y"),
        ({"pooling": "max", "n_filters": (4,)}, (4, 9, 9), "between stages"),
        ({"pooling": "max"}, (4, 9, 9), "pooled maps"),
        ({"pooling": "stochastic"}, (4, 20, 20), "pooling must be"),
    ],
)
def test_fit_error_messages(rng, options, shape, message):
    with pytest.raises(ValueError, match=message):
        PCANet(**options).fit(rng.random(shape))


def test_transform_error_messages(images):
    with pytest.raises(NotFittedError):
        PCANet().transform(images)
    model = PCANet().fit(images)
    with pytest.raises(ValueError, match=r"image 1 is 13x18.*resize.*pyramid"):
        model.transform([images[0], images[1, 1:]])
    with pytest.raises(ValueError, match="3 channels"):
        model.transform(np.stack([images] * 3, axis=-1))
    with pytest.raises(ValueError, match="open_images"):
        model.transform(["a.png"])
    with pytest.raises(ValueError, match="fit it again"):
        model.set_params(block_overlap=0).transform(images)


def test_memory_error_reports_the_feature_size(images):
    large_batch = np.broadcast_to(images[0], (5_000_000, 14, 18))
    with pytest.raises(MemoryError, match=r"[\d.,]+ GB.*iter_transform"):
        PCANet(block_overlap=0.8).fit(images).transform(large_batch)


def test_memory_limit_applies_to_the_actual_nonzero_count(images, monkeypatch):
    model = PCANet().fit(images)
    for module in (memory, csr):
        monkeypatch.setattr(module, "get_available_bytes", lambda: 8_000_000)
        monkeypatch.setattr(module, "MAX_UNCHECKED_BYTES", 0)
    mostly_blank = np.zeros((600, 14, 18), np.uint8)
    assert model.transform(mostly_blank).nnz == 600 * model.n_features_out_ // 256
    mostly_blank[1::2] = images[0]
    monkeypatch.setattr(
        HashExtractor, "_estimate_nonzeros_per_row", lambda *_: 1
    )  # an estimate that misleads
    with pytest.raises(MemoryError, match="iter_transform"):
        model.transform(mostly_blank)
