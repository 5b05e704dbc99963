import numpy as np
import pytest
import reference
from hypothesis import example, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from support import float_dtypes, make_noise, make_pair_strategy, thread_counts

from pcanet import ops

pytestmark = pytest.mark.kernels


@given(
    st.integers(1, 3),
    st.integers(1, 53),
    make_pair_strategy(1, 20),
    make_pair_strategy(1, 4),
    float_dtypes,
    thread_counts,
)
@example(2, 19, (150, 131), (1, 2), np.float32, 2)
@example(1, 9, (45, 47), (1, 1), np.float64, 1)
def test_second_order_pool(n_images, n_channels, size, cells, dtype, n_threads):
    x = make_noise((n_images, n_channels, *size), dtype)
    moments = ops.second_order_pool(x, cells, n_threads=n_threads)
    assert moments.dtype == dtype
    assert_allclose(moments, reference.second_order_pool(x, cells), atol=100 * np.finfo(dtype).eps)
    assert_array_equal(moments, ops.second_order_pool(x, cells, n_threads=1))


@given(
    st.integers(1, 30),
    make_pair_strategy(1, 40),
    st.sampled_from([np.uint8, np.uint16, ">u2", np.int8]),
)
def test_second_order_pool_converts_integers_to_float32(n_channels, size, dtype):
    x = np.random.default_rng(0).integers(2**16, size=(2, n_channels, *size)).astype(dtype)
    assert_array_equal(ops.second_order_pool(x), ops.second_order_pool(np.float32(x)))


@given(
    st.integers(1, 70), st.sampled_from([0.2, 4]), st.sampled_from([1e-20, 1, 1e20]), float_dtypes
)
@example(131, 0.2, 1e-20, np.float32)
@example(131, 4, 1e20, np.float32)
def test_matrix_sqrt(side, samples_per_side, scale, dtype):
    x = make_noise((2, 3, side, 1 + int(samples_per_side * side)), np.float64)
    matrices = (scale * x @ x.swapaxes(-1, -2)).astype(dtype)
    roots, expected = ops.matrix_sqrt(np.tril(matrices)), reference.matrix_sqrt(matrices)
    assert roots.dtype == dtype
    # The smallest eigenvalues of a rank-deficient matrix are rounding noise.
    exponent = 0.5 if samples_per_side < 1 else 1
    assert_allclose(roots, expected, atol=50 * np.finfo(dtype).eps ** exponent * expected.max())


@pytest.mark.parametrize("side", [1, 3, 40])
def test_matrix_sqrt_of_zero_and_invalid_matrices(side):
    assert not ops.matrix_sqrt(np.zeros((side, side))).any()
    for invalid_matrix in (np.diag([1.0] * side + [-0.5]), np.diag([1] * side + [np.nan])):
        with pytest.raises(ValueError, match="negative eigenvalue"):
            ops.matrix_sqrt(invalid_matrix)
    with pytest.raises(ValueError, match="shape"):
        ops.matrix_sqrt(np.ones((2, 3)))
