"""The vectorized sigmoid and softmax, against SciPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, softmax

from pcanet._networks.dbn.numerics import apply_sigmoid, compute_softmax

pytestmark = pytest.mark.kernels


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("size", [0, 1, 16, 1003])
def test_sigmoid_overwrites_only_its_argument(rng, size, dtype):
    values = rng.uniform(-30, 30, size + 1).astype(dtype)
    expected = np.append(expit(np.float64(values[:-1])), values[-1])
    apply_sigmoid(values[:-1])
    assert_allclose(values, expected, rtol=30 * np.finfo(dtype).eps)


def test_sigmoid_clips_its_argument_and_propagates_nan():
    actual = apply_sigmoid(np.float32([-np.inf, -1e4, np.inf, np.nan]))
    assert_allclose(actual, expit([-30, -30, 30, np.nan]), rtol=1e-5)


@pytest.mark.parametrize("n_classes", [1, 2, 16, 37])
@pytest.mark.parametrize("offset", [-1e3, 0, 1e3])
def test_softmax_sums_to_one_in_double_precision(rng, n_classes, offset):
    logits = np.float32(
        offset + rng.normal(size=(9, n_classes)) * np.geomspace(0.1, 1e3, 9)[:, None]
    )
    probabilities = compute_softmax(logits)
    assert_allclose(probabilities, softmax(np.float64(logits), axis=1), rtol=2e-5, atol=1e-37)
    assert_allclose(probabilities.sum(axis=1), 1, rtol=1e-14)
