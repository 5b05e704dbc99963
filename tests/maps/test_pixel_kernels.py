"""The features and scores of pixels, against the NumPy reference and across tilings."""

import numpy as np
import pytest
import reference
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import uniform_filter
from scipy.special import softmax
from support import make_noise, make_pair_strategy, thread_counts

from pcanet import PixelClassifier

pytestmark = pytest.mark.kernels

stages = st.lists(st.tuples(st.integers(1, 17), st.sampled_from([1, 3, 5])), min_size=1, max_size=3)


def fit_model(n_bands, n_classes=3, **options):
    image = uniform_filter(make_noise((24, 24, n_bands), np.float32), (2, 2, 1))
    labels = np.arange(24 * 24).reshape(24, 24) % (2 * n_classes + 1)
    return PixelClassifier(**options).fit(image, labels * (labels <= n_classes))


def make_image_with_nodata(size, n_bands):
    image = make_noise((*size, n_bands), np.float32) / 2
    field = make_noise(size, np.float32)
    image[(uniform_filter(field, 9) > 0.1) | (field > 2), -1] = np.nan
    return image


@settings(max_examples=20)
@given(
    stages,
    make_pair_strategy(1, 40),
    st.sampled_from([1, 3, 13, 20]),
    st.booleans(),
    st.integers(2, 19),
)
@example([(15, 5), (23, 3)], (70, 300), 2, True, 3)
def test_features_and_scores_match_the_reference(stages, size, n_bands, has_nodata, n_classes):
    filter_counts, patch_sizes = zip(*stages, strict=True)
    model = fit_model(n_bands, n_classes, n_filters=filter_counts, patch_size=patch_sizes)
    image = (
        make_image_with_nodata(size, n_bands)
        if has_nodata
        else make_noise((*size, n_bands), np.float32) / 2
    )
    valid_mask, features = np.isfinite(image).all(axis=2), model.features_
    raw_features = reference.compute_pixel_features(image, valid_mask, features)
    expected = np.where(
        valid_mask[..., None], (raw_features - features.centers) * features.gains, np.nan
    )
    assert_allclose(model.transform(image), expected, atol=1e-3, rtol=1e-4)

    probabilities = model.predict_proba(image)
    assert_allclose(
        probabilities, softmax(expected @ model.coef_.T + model.intercept_, 2), atol=2e-3
    )
    predicted = np.take_along_axis(
        probabilities, model.predict(image)[..., None].astype(int) - 1, 2
    )
    assert_array_equal(predicted[..., 0], probabilities.max(axis=2))


@settings(max_examples=6)
@given(stages, st.integers(40, 150), st.sampled_from([1, 13]), thread_counts)
@example([(15, 5), (15, 3), (15, 3), (15, 3)], 128, 1, 3)
@example([(1, 1)], 49, 1, 1)
def test_no_bit_depends_on_the_tiles_or_the_threads(stages, tile_size, n_bands, n_threads):
    filter_counts, patch_sizes = zip(*stages, strict=True)
    model = fit_model(n_bands, n_filters=filter_counts, patch_size=patch_sizes, n_threads=1)
    image = make_image_with_nodata((385, 397), n_bands)
    image[:260, :260] = (
        make_noise((260, 260, n_bands), np.float32) / 2
    )  # some tiles have only valid pixels
    expected = model.predict_proba(image)
    assert_array_equal(
        model.set_params(tile_size=tile_size, n_threads=n_threads).predict_proba(image), expected
    )
