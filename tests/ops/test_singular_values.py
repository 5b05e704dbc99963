"""The Jacobi solvers behind `block_singular_values` and spectral pooling, against LAPACK."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal
from support import float_dtypes, make_noise, make_pair_strategy, thread_counts

from pcanet import ops

pytestmark = pytest.mark.kernels
TOLERANCES = {np.float32: 1e-6, np.float64: 1e-13}  # Relative to the largest singular value.
# The closed form, each unrolled kernel, the general kernels, and Eigen for the last two.
SIZES = [
    (1, 6),
    (2, 2),
    (3, 3),
    (4, 4),
    (5, 5),
    (6, 6),
    (3, 7),
    (8, 8),
    (13, 11),
    (4, 130),
    (129, 9),
]
SPECTRA = {
    "uniform": lambda rng, shape: rng.random(shape),
    "rank-deficient": lambda rng, shape: rng.random(shape) * (rng.random(shape) < 0.5),
    "repeated": lambda rng, shape: rng.integers(1, 3, shape).astype(float),
    "clustered": lambda rng, shape: (
        1 - rng.random(shape) * 10 ** rng.uniform(-15, 0, (shape[0], 1))
    ),
    "graded": lambda rng, shape: 10 ** rng.uniform(-20, 0, shape),
}


def make_blocks(rng, size, spectrum, dtype, n_blocks=150):
    """Return blocks with the given spectrum, from nearly diagonal to randomly rotated ones."""
    rank, angles = min(size), 10 ** rng.uniform(-6, 2, (n_blocks, 1, 1))
    left, right = (
        np.linalg.qr(np.eye(side, rank) + angles * rng.normal(size=(n_blocks, side, rank))).Q
        for side in size
    )
    return (left * SPECTRA[spectrum](rng, (n_blocks, rank))[:, None] @ right.mT).astype(dtype)


def check_against_lapack(blocks):
    """Check the singular values, the spectral norm and its gradient of each of `blocks`."""
    size, tolerance = blocks.shape[1:], TOLERANCES[blocks.dtype.type]
    expected = np.linalg.svd(np.float64(blocks), compute_uv=False)
    scales = np.where(is_nonzero := expected[:, :1] > 0, expected[:, :1], 1)
    values, norms = ops.block_singular_values(blocks, size)[:, 0, 0], ops.pool2d(blocks, size)
    assert (values[:, :-1] >= values[:, 1:]).all()
    assert_allclose(values / scales, expected / scales, 0, tolerance)
    assert_allclose(norms[:, 0], expected[:, :1], tolerance)
    # These three properties define u1 v1^T even if the largest singular value is repeated.
    gradients = np.float64(ops.pool2d_backward(np.ones_like(norms), blocks, size))
    unit_blocks = blocks / scales[..., None]
    assert_allclose(np.linalg.norm(gradients, "nuc", (1, 2)), is_nonzero[:, 0], 0, 4 * tolerance)
    assert_allclose(np.linalg.norm(gradients, "fro", (1, 2)), is_nonzero[:, 0], 0, 4 * tolerance)
    assert_allclose(gradients @ unit_blocks.mT @ unit_blocks, gradients, 0, 4 * tolerance)


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("spectrum", SPECTRA)
def test_large_blocks_that_need_lanczos_restarts(rng, spectrum, dtype):
    check_against_lapack(make_blocks(rng, (130, 40), spectrum, dtype, n_blocks=12))


def test_small_example():
    x = [[3, 0, 1, 1], [0, -4, 1, 1]]
    assert_allclose(ops.block_singular_values(x, 2), [[[4, 3], [2, 0]]], atol=1e-6)


@given(
    make_pair_strategy(1, 9),
    make_pair_strategy(0, 20),
    st.none() | make_pair_strategy(1, 4),
    float_dtypes,
    thread_counts,
)
def test_blocks_of_maps(size, margin, stride, dtype, n_threads):
    x = make_noise((2, 3, *np.add(size, margin)), dtype)
    row_step, column_step = stride or size
    blocks = sliding_window_view(x, size, (2, 3))[:, :, ::row_step, ::column_step]
    expected = np.linalg.svd(np.float64(blocks), compute_uv=False)
    actual = ops.block_singular_values(x, size, stride=stride, n_threads=n_threads)
    assert (actual.dtype, actual.shape) == (dtype, expected.shape)
    assert (abs(actual - expected) <= TOLERANCES[actual.dtype.type] * expected[..., :1]).all()


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("size", SIZES, ids=str)
def test_difficult_spectra(rng, size, dtype):
    for spectrum in SPECTRA:
        check_against_lapack(make_blocks(rng, size, spectrum, dtype))


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("size", SIZES, ids=str)
def test_sparse_integer_blocks(rng, size, dtype):
    """These have exact zeros, exact ties, and a largest value that index 0 is decoupled from."""
    densities = rng.random((200, 1, 1)) ** 3
    blocks = rng.integers(-2, 3, (200, *size)) * (rng.random((200, *size)) < densities)
    blocks[0], blocks[1] = 0, 1
    check_against_lapack(blocks.astype(dtype))


@pytest.mark.parametrize(("dtype", "exponent"), [(np.float32, 35), (np.float64, 300)])
@pytest.mark.parametrize("size", SIZES, ids=str)
def test_tiny_and_huge_values(rng, size, dtype, exponent):
    scales = 10.0 ** rng.choice([-exponent, exponent], (40, 1, 1))
    check_against_lapack((rng.uniform(-1, 1, (40, *size)) * scales).astype(dtype))


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("size", [(40, 33), (130, 20)], ids=str)
def test_large_blocks(rng, size, dtype):
    check_against_lapack(rng.normal(size=(3, *size)).astype(dtype))


@pytest.mark.parametrize("size", SIZES, ids=str)
def test_gradient_is_the_outer_product_of_the_leading_vectors(rng, size):
    blocks = np.float32(rng.normal(size=(100, *size)))
    left, values, right = np.linalg.svd(np.float64(blocks), full_matrices=False)
    relative_gaps = 1 - values[:, 1:2].sum(axis=1) / values[:, 0]
    actual = ops.pool2d_backward(np.ones((100, 1, 1)), blocks, size)
    errors = abs(actual - left[..., :1] * right[:, :1]).max(axis=(1, 2))
    assert (errors * relative_gaps).max() < 1e-6


@pytest.mark.parametrize("size", SIZES, ids=str)
def test_a_block_does_not_depend_on_the_others(rng, size):
    blocks = np.concatenate([make_blocks(rng, size, name, np.float32, 8) for name in SPECTRA])
    for function in (
        lambda x: ops.block_singular_values(x, size),
        lambda x: ops.pool2d(x, size),
        lambda x: ops.pool2d_backward(np.ones((len(x), 1, 1)), x, size),
    ):
        assert_array_equal(function(blocks), [function(block[None])[0] for block in blocks])


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("size", SIZES, ids=str)
def test_a_block_that_is_not_finite_gives_nan(size, value):
    blocks = make_noise((3, *size), np.float32)
    expected = ops.block_singular_values(blocks, size)
    blocks[1, -1, -1], expected[1] = value, np.nan
    assert_array_equal(ops.block_singular_values(blocks, size), expected)
    assert np.isfinite(ops.pool2d(blocks, size)).ravel().tolist() == [True, False, True]


def test_empty_batch_and_invalid_arguments():
    assert ops.block_singular_values(np.ones((0, 6, 6)), (3, 2)).shape == (0, 2, 3, 2)
    with pytest.raises(ValueError, match="smaller than pooling size"):
        ops.block_singular_values(np.ones((4, 4)), 5)
    with pytest.raises(ValueError, match=r"shape \(\.\.\., h, w\)"):
        ops.block_singular_values(np.ones(4), 2)
