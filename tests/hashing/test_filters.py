"""Tests of the filter types and the color histograms."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.fft
from numpy.testing import assert_allclose, assert_array_equal

from pcanet import PCANet
from pcanet._base.feature_step import make_batches


@pytest.mark.parametrize("filter_type", ["pca", "random", "lda", "dct"])
def test_filters_have_unit_norm_and_zero_mean_channels(rng, filter_type):
    images = rng.random((12, 10, 11, 3))
    model = PCANet((9, 4), (3, 5), filters=filter_type, random_state=0).fit(
        images, np.arange(12) % 3
    )
    assert [bank.shape for bank in model.filters_] == [(9, 3, 3, 3), (4, 1, 5, 5)]
    for bank in model.filters_:
        assert_allclose(bank.sum(axis=(2, 3)), 0, atol=1e-12)
        assert_allclose((bank**2).sum(axis=(1, 2, 3)), 1)
        assert np.linalg.matrix_rank(bank.reshape(len(bank), -1)) == len(bank)


def test_random_filters_are_determined_by_the_seed(images):
    first, same_seed, other_seed = (
        PCANet(filters="random", random_state=seed).fit(images).filters_ for seed in (0, 0, 1)
    )
    assert_array_equal(first, same_seed)
    assert not np.allclose(first, other_seed)


def test_dct_filters_are_the_lowest_frequencies(images):
    bank = PCANet([5], filters="dct").fit(images).filters_[0][:, 0]
    spectra = scipy.fft.dctn(bank, axes=(1, 2), norm="ortho")
    assert np.argwhere(abs(spectra) > 1e-9)[:, 1:].tolist() == [
        [0, 1],
        [1, 0],
        [0, 2],
        [1, 1],
        [2, 0],
    ]


def test_lda_finds_a_discriminative_filter_that_pca_misses(rng):
    labels = np.arange(200) % 2
    stripes = np.arange(12) % 2 * np.ones((12, 1))  # vary along rows
    images = 10 * rng.standard_normal((200, 12, 1)) + labels[:, None, None] * stripes
    images += 0.1 * rng.standard_normal(images.shape)
    lda, pca = (
        PCANet([1], 3, filters=filter_type).fit(images, labels).filters_[0][0, 0]
        for filter_type in ("lda", "pca")
    )
    assert np.ptp(lda.mean(axis=0)) > 0.5
    assert np.ptp(pca.mean(axis=0)) < 0.05


def test_color_histograms_detect_an_offset_that_the_codes_ignore(rng):
    texture = rng.integers(0, 50, (10, 12, 12, 3))
    images = np.concatenate([texture, texture + np.array([100, 0, 0])])
    codes_model, color_model = (
        PCANet((4, 4), 3, padding="edge", norm=None, color_bins=bins) for bins in (None, 8)
    )
    codes, features = (
        codes_model.fit_transform(images).toarray(),
        color_model.fit_transform(images).toarray(),
    )
    assert_array_equal(codes[:10], codes[10:])
    assert_array_equal(features[:, : codes.shape[1]], codes)
    color_histograms = features[:, codes.shape[1] :].reshape(20, 12, 8)
    assert_array_equal(color_histograms.sum(axis=2), 144)
    assert not (color_histograms[:10, 0] * color_histograms[10:, 0]).any()  # red is shifted
    assert_array_equal(
        color_histograms[:10, 1:6], color_histograms[10:, 1:6]
    )  # red contrast, green and blue
    normalized = color_model.set_params(norm="hellinger").transform(images)
    assert_allclose(normalized.power(2).sum(axis=1), 1, rtol=1e-5)


@pytest.mark.kernels
@pytest.mark.parametrize("shape", [(2, 2, 2, 1), (3, 70, 67, 3), (1, 2, 5000, 4)])
def test_color_counts_match_numpy(rng, shape):
    images = rng.integers(0, 256, shape, np.uint8)
    x = np.moveaxis(np.float32(images), -1, 1)
    planes = np.concatenate([x, x[:, :-1] - x[:, 1:], x[:, :-2] - x[:, 2:]], axis=1)
    differences = (abs(np.diff(planes, axis=a, prepend=planes.take([0], a))) for a in (2, 3))
    axes = np.stack([planes, np.sqrt(sum(differences))], axis=2).reshape(len(x), -1, x[0, 0].size)
    bins = (axes + 8).clip(0, 63).astype(int) // 4
    model = PCANet([1], 2, filters="dct", color_bins=16, norm=None, channel_axis=3, n_threads=2)
    ranges = np.tile([-8.0, 56.0], (axes.shape[1], 1))
    extractor = replace(model.fit(images).extractor_, color_ranges=ranges)
    counts = extractor.transform(make_batches(model, images)).toarray()[:, -16 * len(ranges) :]
    assert_array_equal(counts, (bins[..., None] == np.arange(16)).sum(axis=2).reshape(len(x), -1))


@pytest.mark.parametrize("n_images", [3, 90])  # matrix-free, explicit covariance
def test_many_bands_give_the_filters_of_the_full_covariance(rng, n_images):
    images = rng.random((n_images, 12, 13, 31)).cumsum(axis=1).cumsum(axis=3) + 1e4
    patches = np.lib.stride_tricks.sliding_window_view(images, (7, 7), (1, 2))
    patches = (patches - patches.mean(axis=(4, 5), keepdims=True)).reshape(-1, 31 * 49)
    model = PCANet([4], channel_axis=3).fit(images)
    bank, covariance = model.filters_[0].reshape(4, -1), patches.T @ patches / len(patches)
    variances = np.linalg.eigvalsh(covariance)[:-5:-1]
    assert_allclose(bank @ covariance, variances[:, None] * bank, atol=1e-5 * variances[0])
    assert_allclose(model.explained_variance_[0], variances, rtol=1e-5)


@pytest.mark.parametrize("rank", [0, 2])
def test_rank_deficient_multiband_images_raise_an_error(rng, rank):
    images = np.zeros((3, 7, 7, 31))
    images[:rank] = rng.random((rank, 7, 7, 31))
    with pytest.raises(ValueError, match=f"have rank {rank}"):
        PCANet([4]).fit(images)
