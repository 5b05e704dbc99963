"""Compares PCANet with the NumPy reference."""

import numpy as np
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from support import assert_csr_equal, make_noise, make_pair_strategy, thread_counts

from pcanet import PCANet

pytestmark = pytest.mark.kernels

stages = st.lists(st.tuples(st.integers(1, 5), make_pair_strategy(2, 5)), min_size=1, max_size=3)
paddings = st.sampled_from(["zeros", "edge"])
poolings = st.sampled_from([None, None, "spectral", "max", "mean", "lp"])


def assert_codes_match(model, images, **options):
    """Compare every bit whose response is not within float32 rounding of 0."""
    responses = reference.compute_responses(images, model.filters_, **options)
    codes = model.hash_maps(images).reshape(-1, 1, *responses.shape[2:])
    bits = codes >> np.arange(responses.shape[1])[::-1, None, None] & 1
    is_unambiguous = abs(responses) > 1e-5 * abs(responses).max()
    assert is_unambiguous.any()
    assert_array_equal(bits[is_unambiguous], responses[is_unambiguous] > 0)


def make_random_banks(stages, n_channels):
    return [
        make_noise((n_filters, 1 if stage else n_channels, *patch), np.float64) + 0.3
        for stage, (n_filters, patch) in enumerate(stages)
    ]


@given(
    stages,
    st.integers(1, 19),
    st.integers(1, 4),
    make_pair_strategy(20, 37),
    paddings,
    poolings,
    thread_counts,
)
def test_hash_maps_with_given_filters(
    stages, n_images, n_channels, size, padding, pooling, n_threads
):
    images = make_noise((n_images, *size, n_channels), np.float32)
    options = {"padding": padding, "pooling": pooling if len(stages) > 1 else None}
    banks = make_random_banks(stages, n_channels)
    model = PCANet(filters=banks, channel_axis=3, n_threads=n_threads, **options).fit(images)
    assert_codes_match(model, images, **options)


@given(
    st.sampled_from([5, 7]),
    st.integers(1, 4),
    st.integers(1, 9),
    make_pair_strategy(7, 37),
    paddings,
)
def test_hash_maps_of_the_strip_kernel(side, n_filter_quads, n_images, size, padding):
    images = make_noise((n_images, *size), np.float32)
    banks = make_random_banks([(2, (3, 3)), (4 * n_filter_quads, (side, side))], 1)
    assert_codes_match(PCANet(filters=banks, padding=padding).fit(images), images, padding=padding)


@pytest.mark.parametrize("side", [5, 7])
@pytest.mark.parametrize("amplitude", [1e-4, 1e-9, 1e-20])
def test_low_contrast_codes_are_accurate_next_to_a_high_contrast_region(side, amplitude):
    images = make_noise((5, 40, 23), np.float32)
    images[:, 14:] *= amplitude
    banks = make_random_banks([(2, (3, 3)), (8, (side, side))], 1)
    low_contrast_region = np.s_[:, :, 15 + side // 2 :]
    responses = reference.compute_responses(images, banks)[low_contrast_region]
    codes = (
        PCANet(filters=banks)
        .fit(images)
        .hash_maps(images)[low_contrast_region]
        .reshape(10, 1, -1, 23)
    )
    bits = codes >> np.arange(8)[::-1, None, None] & 1
    assert np.mean(bits != (responses > 0)) < 1e-4


@pytest.mark.parametrize("exponent", [-100, 90])
def test_codes_are_scale_invariant(images, exponent):
    model = PCANet().fit(images)
    assert_array_equal(model.hash_maps(np.float32(images * 2.0**exponent)), model.hash_maps(images))


def test_a_linear_ramp_has_zero_codes(images):
    ramp = np.add.outer(3 * np.arange(40), 2 * np.arange(40)).astype(np.uint8)
    model = PCANet(filters=PCANet().fit(images).filters_).fit(ramp[None])
    assert not model.hash_maps(ramp[None])[..., 6:-6, 6:-6].any()


@pytest.mark.parametrize("pooling", [None, "spectral"])
@pytest.mark.parametrize("padding", ["zeros", "edge"])
def test_a_tiled_large_image_matches_the_reference(padding, pooling):
    images = make_noise((1, 201, 333, 2), np.float32)
    options = {"padding": padding, "pooling": pooling, "pool_size": (2, 3)}
    model = PCANet((3, 9), (4, 5), block_size=(9, 14), norm=None, n_threads=2, **options)
    assert_codes_match(model.fit(images), images, **options)
    maps = reference.compute_responses(images, model.filters_[:1], pool_last=True, **options)
    covariance = reference.compute_patch_covariance(maps.reshape(-1, 1, *maps.shape[2:]), (5, 5))
    assert_allclose(model.explained_variance_[1], np.linalg.eigvalsh(covariance)[:-10:-1], 1e-5)
    expected = reference.compute_histograms(model.hash_maps(images), 9, (9, 14), 0.5)
    assert_array_equal(model.transform(images).toarray(), expected)


@given(
    st.integers(1, 11),
    st.integers(1, 18),
    make_pair_strategy(1, 17),
    make_pair_strategy(3, 15),
    st.sampled_from([0, 0.3, 0.5]),
    st.sampled_from([None, (3, 1), (4, 2, 1)]),
    thread_counts,
)
def test_histograms_match_the_reference(
    n_bits, n_images, block, margin, overlap, pyramid, n_threads
):
    images = make_noise((n_images, *np.add(block, margin)), np.float32)
    banks = make_random_banks([(2, (3, 3)), (n_bits, (3, 4))], 1)
    options = {"block_size": block, "block_overlap": overlap, "pyramid": pyramid}
    model = PCANet(filters=banks, norm=None, n_threads=n_threads, **options).fit(images)
    features = model.transform(images)
    expected = reference.compute_histograms(
        model.hash_maps(images), n_bits, block, overlap, pyramid
    )
    assert_array_equal(features.toarray(), expected)
    assert_array_equal(features.indices, expected.nonzero()[1])
    assert features.dtype == np.float32
    assert features.indices.dtype == features.indptr.dtype == np.int32
    assert features.shape[1] == model.n_features_out_


@given(
    st.integers(1, 9),
    st.integers(1, 3),
    make_pair_strategy(2, 6),
    make_pair_strategy(8, 30),
    paddings,
    thread_counts,
)
def test_filters_are_eigenvectors_of_all_patches(
    n_images, n_channels, patch, size, padding, n_threads
):
    images = make_noise((n_images, *size, n_channels), np.float64).cumsum(axis=1)
    model = PCANet((3, 2), [patch, patch], padding=padding, n_threads=n_threads).fit(images)
    second_stage_input = reference.compute_responses(images, model.filters_[:1], padding).reshape(
        -1, 1, *size
    )
    for stage, maps in enumerate([reference.to_channels_first(images), second_stage_input]):
        covariance = reference.compute_patch_covariance(maps, patch)
        variances = model.explained_variance_[stage]
        flat_filters = model.filters_[stage].reshape(len(variances), -1)
        assert_allclose(
            variances, np.linalg.eigvalsh(covariance)[::-1][: len(flat_filters)], rtol=1e-5
        )
        assert_allclose(
            flat_filters @ covariance, flat_filters * variances[:, None], atol=1e-5 * variances[0]
        )
        assert_allclose(np.linalg.norm(flat_filters, axis=1), 1)


@pytest.mark.parametrize("pyramid", [None, (2, 1)])
def test_norms(images, pyramid):
    counts, hellinger, paper = (
        PCANet((3, 4), 3, block_size=5, pyramid=pyramid, norm=norm).fit_transform(images).toarray()
        for norm in (None, "hellinger", "paper")
    )
    assert_allclose(hellinger, np.sqrt(counts / counts.sum(axis=1, keepdims=True)), rtol=1e-6)
    scale = 1 / np.linalg.norm(counts, axis=1, keepdims=True) if pyramid else 2**4 / 5**2
    assert_allclose(paper, counts * scale, rtol=1e-6)


@pytest.mark.parametrize("intensity", [0, 255, 0.7, 1e6 + 0.1])
def test_flat_patches_respond_with_exactly_zero(images, intensity):
    model = PCANet(padding="edge").fit(images)
    assert not model.hash_maps(np.full((17, 14, 18), intensity)).any()
    half_constant_images = np.float32(images)
    half_constant_images[:, :, :15] = intensity
    assert not model.hash_maps(half_constant_images)[..., :9].any()


def test_features_are_independent_of_thread_count_batch_size_and_order(rng):
    images = rng.random((70, 20, 28), np.float32)
    serial, parallel = (PCANet(n_threads=n).fit(images) for n in (1, 3))
    for expected, actual in zip(serial.filters_, parallel.filters_, strict=True):
        assert_array_equal(expected, actual)
    features = serial.transform(images)
    assert_csr_equal(features, parallel.transform(images))
    assert_csr_equal(features[::-1], parallel.transform(images[::-1]))
    assert_csr_equal(features, PCANet(filters=serial.filters_).fit_transform(images))
    for start, batch in zip(range(0, 70, 3), serial.iter_transform(images, 3), strict=True):
        assert_csr_equal(features[start : start + 3], batch)


def test_filter_signs_are_independent_of_image_order(images):
    forward, backward = PCANet().fit(images), PCANet().fit(images[::-1])
    assert_allclose(forward.filters_, backward.filters_, atol=1e-5)


@pytest.mark.parametrize(("offset", "dtype"), [(60000, np.uint16), (1e12, np.float64)])
def test_a_large_offset_loses_no_precision(images, offset, dtype):
    baseline, shifted = images // 32, (images // 32 + np.float64(offset)).astype(dtype)
    baseline_model, shifted_model = (
        PCANet(padding="edge").fit(baseline),
        PCANet(padding="edge").fit(shifted),
    )
    assert_allclose(baseline_model.filters_, shifted_model.filters_, atol=1e-9)
    assert_csr_equal(baseline_model.transform(baseline), shifted_model.transform(shifted))
    assert_codes_match(shifted_model, shifted, padding="edge")


@pytest.mark.parametrize("n_bits", [3, 16])
@pytest.mark.parametrize("side", [16, 260])
def test_counts_of_large_blocks_do_not_overflow(side, n_bits):
    model = PCANet([n_bits], 5, filters="dct", block_size=side, padding="edge", norm=None)
    features = model.fit_transform(np.full((2, side, side), 255, np.uint8))
    assert features.data.tolist() == [side * side] * 2


def test_columns_beyond_int32():
    images = make_noise((2, 70, 70), np.float32)
    model = PCANet((8, 16), 5, block_size=1, block_overlap=0, norm=None).fit(images)
    features = model.transform(images)
    assert features.indices.dtype == np.int64
    expected = np.arange(8 * 70 * 70) * 2**16 + model.hash_maps(images)[1].ravel()
    assert_array_equal(features.indices[features.indptr[1] :], expected)


def test_default_blocks_are_a_quarter_of_the_side_and_cover_the_map():
    for side, block, n_blocks in [(28, 7, 6), (32, 8, 7), (47, 11, 7), (27, 6, 8), (44, 11, 6)]:
        model = PCANet([4], 3, norm=None).fit(images := make_noise((2, side, side), np.float32))
        assert model.block_size_ == (block, block)
        counts = model.transform(images).toarray().reshape(2, n_blocks, n_blocks, 16)
        start = 20 if side == 28 else side - block  # one pixel may be uncovered
        corner = model.hash_maps(images)[0, 0, start : start + block, start : start + block]
        assert_array_equal(counts[0, -1, -1], np.bincount(corner.ravel(), minlength=16))


def test_fractional_block_size(images):
    model = PCANet([4], 3, block_size=(0.5, 1.0), block_overlap=0).fit(images)
    assert (model.block_size_, model.n_features_out_) == ((7, 18), 2 * 16)


def test_a_pyramid_accepts_mixed_image_sizes():
    images = [make_noise((height, 24, 3), np.float32) for height in (30, 16, 16, 41)]
    model = PCANet((2, 4), 3, block_size=(4, 6), pyramid=(2, 1), norm=None).fit(images)
    for image, row in zip(images, model.transform(images).toarray(), strict=True):
        expected = reference.compute_histograms(model.hash_maps([image]), 4, (4, 6), 0.5, (2, 1))
        assert_array_equal(row, expected[0])


def test_fractional_blocks_scale_with_each_image_under_a_pyramid():
    images = [make_noise((side, side), np.float32) for side in (32, 8, 64)]
    model = PCANet((2, 4), 3, pyramid=(2, 1), norm=None).fit(images)
    images.append(make_noise((16, 16), np.float32))
    for image, row in zip(images, model.transform(images).toarray(), strict=True):
        block_size = (len(image) // 4,) * 2
        expected = reference.compute_histograms(
            model.hash_maps([image]), 4, block_size, 0.5, (2, 1)
        )
        assert_array_equal(row, expected[0])
    with pytest.raises(ValueError, match=r"image 1 is too small.*2x9.*patch_size"):
        model.transform([images[0], images[0][:2, :9]])


def test_plotted_responses_match_the_reference(images):
    model = PCANet((3, 4), 3, pooling="max", padding="edge").fit(images)
    for stage in (0, 1):
        options = {"pooling": "max", "padding": "edge"}
        expected = reference.compute_responses(images[:1], model.filters_[: stage + 1], **options)[
            0
        ]
        actual = model.extractor_.compute_responses(images[0, ..., None], stage, 2)
        assert_allclose(actual, expected[:2], atol=1e-3)
