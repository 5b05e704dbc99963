"""Compares MomentNet with the NumPy reference."""

from dataclasses import replace

import numpy as np
import pytest
import reference
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import uniform_filter
from support import make_noise, make_pair_strategy, thread_counts

from pcanet import MomentNet, PrepareImages
from pcanet._base.feature_step import make_batches
from pcanet._features.moments import cascade
from pcanet._features.moments.estimator import resolve_config
from pcanet._features.moments.variants import FeatureVariants
from pcanet.io import open_images

pytestmark = pytest.mark.kernels

stages = st.lists(
    st.tuples(st.integers(1, 17), st.sampled_from([1, 3, 3, 5]), st.integers(1, 3)),
    min_size=1,
    max_size=3,
)
POOLING_OPTIONS = [{"pooling": name} for name in ("spectral", "max", "lp")]
poolings = st.tuples(
    st.sampled_from([{}, {}, {"bottleneck": 5}, {"precision": "float32"}, *POOLING_OPTIONS]),
    st.sampled_from([2, 3, 4, 8]),
)


def make_smooth_images(shape):
    return uniform_filter(make_noise(shape, np.float32), (1, 2, 2, 1))


def assert_features_match(model, images):
    extractor = model.extractor_
    features = (
        reference.compute_moment_entries(images, extractor.stages) - extractor.centers
    ) * extractor.gains
    features /= np.linalg.norm(features, axis=1, keepdims=True)
    actual = model.transform(open_images(images, keep_size=True))
    # Where float32 and float64 round an activation differently, its neighbors change too.
    assert_allclose(actual, features, atol=1e-2 if extractor.stages.projections else 2e-4)
    assert np.median(abs(actual - features).max(axis=1)) < 3e-3


@settings(max_examples=40)
@given(
    stages, st.sampled_from([1, 2, 3, 13, 21]), make_pair_strategy(1, 40), poolings, thread_counts
)
@example([(23, 3, 1), (47, 3, 0), (9, 3, 2)], 3, (70, 33), ({}, 3), 2)
def test_features_match_the_reference(stages, n_channels, size, pooling, n_threads):
    counts, patches, cells = zip(*stages, strict=True)
    options = {"cells": cells, "pool_size": pooling[1], "channel_axis": 3, **pooling[0]}
    model = MomentNet(counts, patches, n_threads=n_threads, **options)
    assert_features_match(
        model.fit(make_smooth_images((6, 9, 8, n_channels))),
        make_smooth_images((2, *size, n_channels)),
    )


@pytest.mark.parametrize("size", [(37, 1101), (1030, 22), (515, 530)])
@pytest.mark.parametrize("precision", ["int8", "float32"])
def test_a_tiled_large_image_matches_the_reference(size, precision):
    images = make_smooth_images((1, *size, 1))
    model = MomentNet(
        (6, 3, 2), (5, 3, 3), cells=(1, 3, 2), scales=1, precision=precision, n_threads=3
    )
    model.fit(make_smooth_images((6, 20, 20, 1)))
    assert_features_match(model, images)
    assert_array_equal(model.transform(images), model.set_params(n_threads=1).transform(images))


@pytest.mark.parametrize("size", [(12, 16), (21, 35)])
def test_integer_stages_match_the_reference_exactly(size):
    images = make_smooth_images((8, *size, 3))
    stages = MomentNet((23, 9, 14, 5)).fit(images).extractor_.stages
    maps = [np.moveaxis(stages.compute_stage_input(s, images, 1, 1), 3, 1) for s in range(4)]
    for stage in range(3):
        activations = reference.compute_quantized_activations(maps[stage], stages, stage)
        window = [3 + (side + 3) % 2 for side in activations.shape[2:]]
        expected = reference.pool_quantized(activations, window)
        assert np.isclose(maps[stage + 1], expected).mean() > 0.999


def test_int8_features_approximate_the_unquantized_network(monkeypatch):
    images = make_smooth_images((8, 24, 24, 3)).cumsum(axis=1)
    extractor = MomentNet((11, 15, 15)).fit(images).extractor_
    monkeypatch.setitem(cascade.ROOT_ACCURACY, "float32", cascade.ROOT_ACCURACY["int8"])
    config = replace(extractor.stages.config, precision="float32")
    unquantized = replace(extractor, stages=replace(extractor.stages, config=config))
    actual, expected = (
        x.extract_at_scale([images], 1, np.empty((8, x.n_columns), np.float32), 1)
        for x in (extractor, unquantized)
    )
    assert (actual * expected).sum(axis=1).min() > 0.98


@pytest.mark.parametrize("dtype", [np.uint16, np.float32, np.float64])
def test_a_weak_signal_on_a_large_offset_keeps_its_precision(dtype):
    signal = np.uint8(make_smooth_images((6, 40, 30, 2)) * 20 % 12)
    expected, actual = (
        MomentNet((7, 9), max_side=24).fit_transform(x) for x in (signal, signal + dtype(60_000))
    )
    assert (actual * expected).sum(axis=1).min() > 0.99


@pytest.mark.parametrize("precision", ["int8", "float32"])
@pytest.mark.parametrize(("shape", "size"), [((90, 40, 3), (30, 13)), ((50, 50, 5), (20, 20))])
def test_a_large_image_is_downscaled_to_the_working_resolution(shape, size, precision):
    images = make_smooth_images((4, *shape))
    model = MomentNet((5, 4), max_side=20, precision=precision).fit(images)
    resized_images = PrepareImages(size).fit_transform(images)
    assert_allclose(model.transform(images), model.transform(resized_images), atol=5e-3)


def test_keep_size_applies_the_scale_of_the_training_images():
    model = MomentNet((5, 4), max_side=10).fit(make_smooth_images((4, 20, 20, 1)))
    wide_images = make_smooth_images((2, 20, 60, 1))
    stages = model.extractor_.stages
    stages = replace(stages, config=replace(stages.config, max_side=None))
    expected = replace(model.extractor_, stages=stages).extract_at_scale(
        [wide_images], 0.5, np.empty((2, model.n_features_out_), np.float32), 1
    )
    assert_array_equal(model.transform(open_images(wide_images, keep_size=True)), expected)


def test_filters_whiten_the_flipped_and_rotated_patches():
    images = make_smooth_images((20, 12, 12, 2)).cumsum(axis=1)
    model = MomentNet([9], 3).fit(images)
    bands, (bank,) = model.extractor_.stages.bands, model.filters_
    x = np.pad((images - bands.offsets) * bands.scales, [(0, 0), (1, 1), (1, 1), (0, 0)], "edge")
    x = np.concatenate([np.rot90(y, k, (1, 2)) for y in (x, x[:, ::-1]) for k in range(4)])
    covariance = np.cov(sliding_window_view(x, (3, 3), (1, 2)).reshape(-1, 18).T, bias=True)
    filters, (variances,) = bank.reshape(9, -1), model.explained_variance_
    assert_allclose(variances[:8], np.linalg.eigvalsh(covariance)[:-9:-1], rtol=1e-3)
    whitened_variances = variances / (variances + 0.03 * variances.mean())
    assert_allclose(
        filters @ covariance @ filters.T,
        np.diag(whitened_variances / whitened_variances.mean()),
        atol=1e-3,
    )


@pytest.mark.parametrize("pooling", ["mean", "spectral"])
@pytest.mark.parametrize("size", [(16, 16), (75, 66)])
def test_symmetry_gives_exactly_the_requested_invariance(size, pooling):
    images, options = (
        make_smooth_images((5, *size, 3)),
        {"cells": (2, 1, 3), "pooling": pooling, "scales": (1, 0.6)},
    )
    baseline, mirror, dihedral = (
        MomentNet((7, 8, 5), symmetry=symmetry, **options).fit(images)
        for symmetry in (None, "mirror", "all")
    )
    mirrored_images, rotated_images = images[:, :, ::-1], np.rot90(images, 1, (1, 2))

    def compute_max_difference(model, other_images):
        return abs(model.transform(other_images) - model.transform(images)).max()

    assert max(
        compute_max_difference(mirror, mirrored_images),
        compute_max_difference(dihedral, mirrored_images),
        compute_max_difference(dihedral, rotated_images),
    ) < (2e-3 if pooling == "mean" else 1e-4)
    assert (
        min(
            compute_max_difference(baseline, mirrored_images),
            compute_max_difference(mirror, rotated_images),
        )
        > 1e-2
    )
    # Mirror symmetry averages the moment entries of an image and its reflection.
    stages, extractor = mirror.extractor_.stages, mirror.extractor_
    mean = sum(reference.compute_moment_entries(x, stages) for x in (images, mirrored_images)) / 2
    raw_extractor = replace(extractor, centers=np.float32([]), gains=np.float32([]))
    entries = raw_extractor.extract_at_scale(
        [images], 1, np.empty((5, raw_extractor.n_columns_per_scale), np.float32), 1
    )
    assert_allclose(entries @ entries.T, mean @ mean.T, rtol=1e-3)


@pytest.mark.parametrize(
    ("shape", "scale", "size"),
    [
        ((30, 20, 3), 0.5, (15, 10)),
        ((31, 47, 1), 0.18, (6, 8)),
        ((3, 40, 19), 0.125, (1, 5)),
        ((9, 1500, 2), 0.71, (6, 1065)),
    ],
)
def test_multiscale_features_are_the_mean_and_std_over_scales(shape, scale, size):
    images = make_smooth_images((4, *shape))
    model = MomentNet((5, 4), scales=(1, scale, 1), precision="float32", channel_axis=3).fit(images)
    resized_images = images, PrepareImages(size, channel_axis=3).fit_transform(images), images
    features = np.empty((3, 4, model.n_features_out_ // 2), np.float32)
    for x, out in zip(resized_images, features, strict=True):
        model.extractor_.extract_at_scale([x], 1, out, 1)
    expected = np.hstack([features.mean(axis=0), features.std(axis=0)])
    assert_allclose(model.transform(images), expected, atol=2e-5)


def test_features_are_independent_of_thread_count_batch_size_and_order():
    images = [make_smooth_images((1, 20 + i % 3, 31, 3))[0] * (1 + i / 9) for i in range(9)]
    serial, parallel = (
        MomentNet((7, 9), scales=(0.9, 0.5), n_threads=n).fit(images) for n in (1, 3)
    )
    features = serial.transform(images)
    assert (features.dtype, features.shape[1]) == (np.float32, serial.n_features_out_)
    assert_array_equal(features, parallel.transform(images))
    assert_array_equal(features[::-1], parallel.transform(images[::-1]))
    assert_array_equal(features, np.concatenate(list(serial.iter_transform(images, 2))))


@pytest.mark.parametrize(
    "images",
    [
        np.zeros((3, 9, 9)),
        np.full((1, 30, 30, 3), 200, np.uint8),
        np.tile(np.arange(12.0), (4, 12, 1)) * np.arange(4)[:, None, None],
        make_smooth_images((4, 9, 9, 3)) * [1, 0, 1e-12] + [0, 5, 0],
        make_smooth_images((2, 1, 1, 1)),
    ],
)
def test_flat_images_constant_bands_and_low_ranks(images):
    model = MomentNet((40, 5)).fit(images)
    other_images = images + images[::-1, ::-1]
    norms = np.linalg.norm(model.transform(np.concatenate([images, other_images])), axis=1)
    assert_allclose(norms, 1, rtol=1e-5)
    assert model.filters_[0].shape[0] == 40


@pytest.mark.parametrize(
    ("options", "side", "cells", "n_scales", "max_side"),
    [
        ({}, 8, (1, 1), 1, 96),
        ({}, 28, (2, 2, 1), 1, 96),
        ({}, 600, (1,) * 4, 1, 96),
        ({"scales": (1, 0.5)}, 600, (1,) * 5, 2, None),
        ({"max_side": None}, 160, (1,) * 4, 1, None),
        ({"max_side": None}, 161, (1,) * 4, 7, None),
    ],
)
def test_defaults_depend_on_the_working_size(options, side, cells, n_scales, max_side):
    config = resolve_config(MomentNet(**options), (side, side, 3))
    assert (config.cells, len(config.scales), config.max_side) == (cells, n_scales, max_side)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"patch_size": 4}, "must be odd"),
        ({"n_filters": (4, 4), "cells": (1, 1, 1)}, "one entry per stage"),
        ({"n_filters": ()}, "number of stages"),
        ({"max_side": 0.5}, "max_side must be at least 1"),
        ({"max_side": "full"}, "max_side must be"),
        ({"precision": "int8", "pooling": "max"}, "needs pooling"),
        ({"precision": "float32", "bottleneck": 8}, "bottleneck needs"),
        ({"n_filters": (4, 4), "bottleneck": (4, 4)}, "each stage after the first"),
        ({"cells": 0}, "remove it"),
        ({"symmetry": "turn"}, "symmetry must be"),
        ({"n_filters": 255, "patch_size": 5}, "values in a patch"),
    ],
)
def test_errors_name_the_invalid_parameter(images, options, message):
    with pytest.raises(ValueError, match=message):
        MomentNet(**options).fit(images)


@pytest.mark.parametrize("symmetry", [None, "mirror", "all"])
def test_variants_match_a_separately_fitted_network(symmetry):
    images, scales = make_smooth_images((9, 20, 16, 3)), (1, 0.5)
    model = MomentNet((5, 4), cells=(2, 1), scales=scales, symmetry=symmetry).fit(images)
    base_model = MomentNet((5, 4), cells=1, scales=scales).fit(images)
    features = FeatureVariants(
        base_model.extractor_.stages, make_batches(base_model, images)
    ).compute_features((2, 1), scales, symmetry)
    assert_allclose(features, model.transform(images), atol=1e-5)
