import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from PIL import Image
from support import make_pair_strategy, thread_counts

from pcanet import PrepareImages
from pcanet._images.pixels import resize

PIXEL_FORMATS = [
    (np.uint8, ()),
    (np.uint8, (3,)),
    (np.uint8, (5,)),
    (np.float32, (1,)),
    (np.uint16, (2,)),
]


def resize_with_pillow(image, size, resampling=Image.Resampling.BILINEAR):
    bands = np.moveaxis(
        np.atleast_3d(image if image.dtype == np.uint8 else np.float32(image)), 2, 0
    )
    resized = [Image.fromarray(band).resize(size[::-1], resampling) for band in bands]
    return np.dstack(resized).reshape(*size, *image.shape[2:])


@pytest.mark.kernels
@given(
    st.integers(1, 4),
    make_pair_strategy(1, 40),
    make_pair_strategy(1, 50),
    st.sampled_from(PIXEL_FORMATS),
    thread_counts,
)
@example(2, (300, 40), (130, 40), PIXEL_FORMATS[1], 3)
@example(2, (30, 500), (140, 9), PIXEL_FORMATS[3], 3)
def test_resize_matches_pillow(image_count, input_size, output_size, pixel_format, n_threads):
    dtype, bands = pixel_format
    shape = image_count, *input_size, *bands
    images = np.random.default_rng(0).integers(256, size=shape).astype(dtype)
    for resampling in Image.Resampling.BILINEAR, Image.Resampling.LANCZOS:
        actual = resize(images, output_size, resampling == Image.Resampling.LANCZOS, n_threads)
        expected = [resize_with_pillow(image, output_size, resampling) for image in images]
        assert_array_equal(actual, expected)


@pytest.mark.parametrize(("dtype", "bands"), PIXEL_FORMATS)
def test_transformer_resizes_bilinearly(rng, dtype, bands):
    images = rng.integers(256, size=(90, 30, 40, *bands)).astype(dtype)
    resized = PrepareImages((21, 17)).fit_transform(images)
    assert_array_equal(resized, [resize_with_pillow(image, (21, 17)) for image in images])


def test_result_exceeding_available_memory_raises(monkeypatch):
    monkeypatch.setattr("pcanet._runtime.memory.MAX_UNCHECKED_BYTES", 0)
    monkeypatch.setattr("pcanet._runtime.memory.get_available_bytes", lambda: 100_000)
    with pytest.raises(MemoryError, match="use fewer"):
        PrepareImages(50).fit_transform(np.zeros((100, 8, 8), np.uint8))
