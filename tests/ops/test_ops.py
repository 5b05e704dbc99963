import numpy as np
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from support import float_dtypes, make_noise, make_pair_strategy, thread_counts

from pcanet import ops

pytestmark = pytest.mark.kernels


@given(
    make_pair_strategy(1, 4),
    make_pair_strategy(1, 9),
    make_pair_strategy(0, 40),
    make_pair_strategy(1, 3),
    st.booleans(),
    float_dtypes,
    thread_counts,
)
def test_im2col(leading_shape, patch, margin, stride, remove_mean, dtype, n_threads):
    x = make_noise((*leading_shape, *np.add(patch, margin)), dtype)
    patches = ops.im2col(x, patch, stride, remove_mean, n_threads=n_threads)
    assert patches.dtype == dtype
    expected = reference.im2col(x, patch, stride, remove_mean)
    assert_allclose(patches, expected, atol=50 * np.finfo(dtype).eps)


@given(
    make_pair_strategy(1, 4),
    st.integers(1, 19),
    make_pair_strategy(1, 8),
    make_pair_strategy(0, 40),
    st.booleans(),
    float_dtypes,
    thread_counts,
)
def test_conv2d(leading_shape, n_filters, patch, margin, is_same_padding, dtype, n_threads):
    x = make_noise((*leading_shape, *np.add(1 if is_same_padding else patch, margin)), dtype)
    filters = make_noise((n_filters, leading_shape[1], *patch), dtype)
    padding = "same" if is_same_padding else "valid"
    responses = ops.conv2d(x, filters, padding, n_threads=n_threads)
    assert responses.dtype == dtype
    tolerance = 10 * filters[0].size * np.finfo(dtype).eps  # each term adds rounding error
    assert_allclose(responses, reference.conv2d(x, filters, padding), atol=tolerance)


def test_conv2d_of_a_tiled_large_image():
    x, filters = make_noise((1, 2, 70, 1100), np.float32), make_noise((3, 2, 4, 5), np.float32)
    assert_allclose(ops.conv2d(x, filters), reference.conv2d(x, filters), atol=1e-4)


@given(
    st.integers(1, 3), st.integers(1, 16), make_pair_strategy(1, 70), float_dtypes, thread_counts
)
def test_binary_hash(n_images, n_bits, size, dtype, n_threads):
    responses = make_noise((n_images, n_bits, *size), dtype).round()
    codes = ops.binary_hash(responses, n_threads=n_threads)
    assert codes.dtype == (np.uint8 if n_bits <= 8 else np.uint16)
    assert_array_equal(codes, reference.binary_hash(responses))


@given(
    st.integers(1, 3),
    st.integers(1, 600),
    make_pair_strategy(1, 20),
    make_pair_strategy(0, 30),
    make_pair_strategy(1, 12),
    thread_counts,
)
def test_block_histogram(n_images, n_bins, block, margin, stride, n_threads):
    codes = np.random.default_rng(n_bins).integers(n_bins, size=(n_images, *np.add(block, margin)))
    codes = codes.astype(np.min_scalar_type(n_bins - 1) if n_images > 1 else np.int64)
    counts = ops.block_histogram(codes, n_bins, block, stride, n_threads=n_threads)
    assert counts.dtype == np.int32
    assert_array_equal(counts, reference.block_histogram(codes, n_bins, block, stride))


@pytest.mark.parametrize("side", [15, 16, 256, 300])
def test_counts_do_not_overflow(side):
    counts = ops.block_histogram(np.ones((1, side, side), np.uint8), 2, side, 1)
    assert counts.ravel().tolist() == [0, side * side]


def test_conv2d_accepts_any_dtype_and_memory_layout(rng):
    x, filters = rng.integers(0, 255, (2, 1, 9, 9)), rng.integers(-3, 3, (2, 1, 3, 3))
    expected = reference.conv2d(x, filters)
    for variant in (x, np.asfortranarray(x), x.astype(">f4"), x[..., ::-1].copy()[..., ::-1]):
        responses = ops.conv2d(variant, filters)
        assert responses.dtype == np.float32
        assert_array_equal(responses, expected)


def test_empty_batches_give_empty_results():
    x = np.zeros((0, 2, 5, 5), np.float32)
    assert ops.im2col(x, 3).shape == (0, 9, 18)
    assert ops.conv2d(x, np.ones((4, 2, 3, 3))).shape == (0, 4, 5, 5)
    assert ops.conv2d(np.ones((1, 2, 5, 5)), x).shape == (1, 0, 5, 5)
    assert ops.block_histogram(ops.binary_hash(x), 4, 2, 2).shape == (0, 2, 2, 4)
    assert ops.pool2d_backward(ops.pool2d(x, 2), x, 2).shape == x.shape


X = np.zeros((1, 2, 6, 6), np.float32)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.im2col(X, 7), "smaller than patch_size"),
        (lambda: ops.im2col(X, 3, 0), "stride must be"),
        (lambda: ops.im2col(X, 2**70), "patch_size must be"),
        (lambda: ops.im2col(X[0], 3), r"shape \(n, c, h, w\)"),
        (lambda: ops.im2col(X + 0j, 3), "x has dtype complex"),
        (lambda: ops.im2col(X, 3, n_threads=10**6), "n_threads"),
        (lambda: ops.conv2d(X, np.ones((1, 3, 3, 3))), "2 channels but the filters have 3"),
        (lambda: ops.conv2d(X, X, "full"), "padding must be"),
        (lambda: ops.binary_hash(np.ones((1, 17, 2, 2))), "from 1 to 16"),
        (lambda: ops.block_histogram(np.uint8(X[0] + 4), 4, 2, 2), "below n_bins=4"),
        (lambda: ops.block_histogram(np.int64(X[0] - 1), 4, 2, 2), "range from -1"),
        (lambda: ops.block_histogram(X[0], 4, 2, 2), "must be integers"),
    ],
)
def test_errors_name_the_invalid_argument(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_oversized_result_raises_memory_error_with_its_size():
    with pytest.raises(MemoryError, match=r"[\d,.]+ GB"):
        ops.im2col(np.broadcast_to(np.float32(0), (1000, 1, 4000, 4000)), 15)
