import numpy as np
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from support import float_dtypes, make_noise, make_pair_strategy, thread_counts

from pcanet import ops

pytestmark = pytest.mark.kernels
METHODS = ["spectral", "max", "mean", "lp", "stochastic"]
SIDES = [2, 3, 5, 16]


@pytest.mark.parametrize("method", METHODS)
@given(
    make_pair_strategy(1, 7) | st.just((2, 2)),
    make_pair_strategy(0, 25),
    st.none() | make_pair_strategy(1, 4),
    st.sampled_from([0.5, 1, 2, 3.7]),
    float_dtypes,
    thread_counts,
)
def test_forward(method, size, margin, stride, p, dtype, n_threads):
    x = make_noise((2, 3, *np.add(size, margin)), dtype)
    x = abs(x) if method == "stochastic" else x
    pooled_maps = ops.pool2d(x, size, method, stride=stride, p=p, n_threads=n_threads)
    assert pooled_maps.dtype == dtype
    tolerance = 40 * np.finfo(dtype).eps
    assert_allclose(pooled_maps, reference.pool2d(x, size, method, stride, p), tolerance, tolerance)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "size", [(8, 8), (16, 16), (17, 17), (3, 40), (40, 21), (70, 70), (130, 5)]
)
def test_large_windows(method, size):
    x = abs(make_noise((3, 2 * size[0], 2 * size[1] + 1), np.float32) + 0.5)
    assert_allclose(ops.pool2d(x, size, method), reference.pool2d(x, size, method), rtol=1e-5)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("size", "stride"), [((2, 2), None), ((3, 3), (1, 2)), ((2, 4), (3, 3)), ((7, 8), None)]
)
def test_backward_matches_finite_differences(method, size, stride):
    x = make_noise((size[0] + 4, size[1] + 5), np.float64)
    x = abs(x) if method == "stochastic" else x
    grad = make_noise(ops.pool2d(x, size, method, stride=stride).shape, np.float64)
    expected = reference.estimate_gradient(
        lambda x: (grad * reference.pool2d(x, size, method, stride, 3)).sum(), x
    )
    actual = ops.pool2d_backward(grad, x, size, method, stride=stride, p=3)
    assert_allclose(actual, expected, atol=1e-6)


def test_backward_does_not_depend_on_threads():
    x = make_noise((3, 200, 200), np.float32)
    grad = ops.pool2d(x, 3, stride=1)
    serial, parallel = (ops.pool2d_backward(grad, x, 3, stride=1, n_threads=n) for n in (1, 3))
    assert_array_equal(serial, parallel)


def test_copy_rule_broadcasts_the_window_gradient():
    grad = np.array([[1.0, 2.0]])
    copied_gradient = ops.pool2d_backward(grad, make_noise((2, 5), np.float64), 2, rule="copy")
    assert copied_gradient.tolist() == [[1, 1, 2, 2, 0]] * 2


@pytest.mark.parametrize("side", SIDES)
def test_degenerate_blocks(side):
    ramp = np.arange(1.0, side + 1)
    tied = np.diag([3.0, -3.0, *[1.0] * (side - 2)])
    blocks = np.float32([0 * tied, np.eye(side), np.eye(side)[::-1], np.outer(ramp, ramp), tied])
    norms = ops.pool2d(blocks, side)
    assert_allclose(norms.ravel(), [0, 1, 1, ramp @ ramp, 3], rtol=1e-5)
    gradients = ops.pool2d_backward(np.ones_like(norms), blocks, side)
    assert_allclose((gradients * blocks).sum((1, 2)), norms.ravel(), rtol=1e-5)  # u^T A v = sigma
    assert_allclose((gradients**2).sum((1, 2)), [0, 1, 1, 1, 1], rtol=1e-5)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("side", SIDES)
@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_extreme_magnitudes(method, side, scale):
    x = abs(make_noise((2 * side, 2 * side), np.float32)) + 0.1
    pooled_maps, scaled_maps = ops.pool2d(x, side, method), x * np.float32(scale)
    assert_allclose(ops.pool2d(scaled_maps, side, method), pooled_maps * scale, rtol=1e-5)
    gradients = [
        ops.pool2d_backward(pooled_maps, values, side, method) for values in (x, scaled_maps)
    ]
    assert_allclose(*gradients, atol=1e-4 * pooled_maps.max())


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("side", SIDES)
def test_nan_affects_only_its_window(method, side):
    x = abs(make_noise((3 * side, 3 * side), np.float32))
    expected = ops.pool2d(x, side, method)
    x[side + 1, side] = expected[1, 1] = np.nan
    assert_array_equal(ops.pool2d(x, side, method), expected)


def test_stochastic_pooling_is_seeded_and_samples_in_proportion():
    x = np.tile(np.float32([[0, 1], [3, 4]]), (200, 200))
    options = {"method": "stochastic", "training": True}
    sampled_maps = ops.pool2d(x, 2, seed=1, **options)
    assert_allclose(
        [(sampled_maps == v).mean() for v in (0, 1, 3, 4)], [0, 1 / 8, 3 / 8, 0.5], atol=0.01
    )
    assert_array_equal(sampled_maps, ops.pool2d(x, 2, seed=1, n_threads=1, **options))
    assert (sampled_maps != ops.pool2d(x, 2, seed=2, **options)).any()
    selection_mask = ops.pool2d_backward(np.ones_like(sampled_maps), x, 2, seed=1, **options)
    assert_array_equal(ops.pool2d(selection_mask * x, 2, "max"), sampled_maps)


@pytest.mark.parametrize("training", [False, True])
def test_stochastic_pooling_of_zeros_and_negatives(training):
    zeros, options = np.zeros((2, 2)), {"method": "stochastic", "training": training, "seed": 0}
    assert ops.pool2d(zeros, 2, **options) == 0
    assert np.isfinite(ops.pool2d_backward([[1.0]], zeros, 2, **options)).all()
    with pytest.raises(ValueError, match="negative"):
        ops.pool2d(zeros - 1, 2, **options)


def test_errors_name_the_invalid_argument():
    x = np.ones((4, 4))
    with pytest.raises(ValueError, match="smaller than pooling size"):
        ops.pool2d(x, 5)
    with pytest.raises(ValueError, match="p must be"):
        ops.pool2d(x, 2, "lp", p=0)
    with pytest.raises(ValueError, match="pooled shape"):
        ops.pool2d_backward(x, x, 2)
    with pytest.raises(ValueError, match="pass the seed"):
        ops.pool2d_backward(x[:2, :2], x, 2, "stochastic", training=True)
