"""Microbenchmarks of each kernel and estimator, on generated images. `make bench` runs them."""

# mypy: allow-untyped-defs

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from pcanet import ChiSquareNeighbors, CNNClassifier, FastLinearSVC, MomentNet, PCANet, ops

pytestmark = pytest.mark.benchmark(max_time=0.3)


@pytest.fixture(scope="module", params=[(500, 28, 28), (1, 700, 500)], ids=["small", "large"])
def images(request):
    noise = np.random.default_rng(0).standard_normal(request.param, np.float32)
    return gaussian_filter(noise, (0, 1, 1))


@pytest.fixture(scope="module")
def responses(images):
    return ops.conv2d(images[:, None], PCANet().fit(images).filters_[0])


@pytest.fixture(scope="module")
def labeled_data():
    images = np.random.default_rng(0).integers(0, 256, (1000, 28, 28), np.uint8)
    return images, PCANet().fit_transform(images), np.arange(len(images)) % 10


@pytest.mark.parametrize("remove_mean", [False, True])
def test_im2col(benchmark, images, remove_mean):
    assert benchmark(ops.im2col, images[:, None], 7, 1, remove_mean).shape[2] == 49


def test_conv2d(benchmark, images):
    assert benchmark(ops.conv2d, images[:, None], np.ones((8, 1, 7, 7))).shape[1] == 8


def test_binary_hash(benchmark, responses):
    assert benchmark(ops.binary_hash, responses).max() == 255


def test_block_histogram(benchmark, responses):
    counts = benchmark(ops.block_histogram, ops.binary_hash(responses), 256, 7, 4)
    assert (counts.sum(axis=-1) == 49).all()


@pytest.mark.parametrize("size", [2, 3, 5, 16])
@pytest.mark.parametrize("method", ops.POOLING_METHODS)
class TestPooling:
    def test_forward(self, benchmark, responses, method, size):
        assert (benchmark(ops.pool2d, abs(responses), size, method) > 0).all()

    def test_backward(self, benchmark, responses, method, size):
        x = abs(responses)
        assert benchmark(ops.pool2d_backward, ops.pool2d(x, size), x, size, method).any()


@pytest.mark.parametrize("cells", [1, 4])
def test_second_order_pool(benchmark, responses, cells):
    x = np.concatenate([responses] * 6, axis=1)
    assert benchmark(ops.second_order_pool, x, cells).shape[1:] == (cells, cells, 48, 48)


@pytest.mark.parametrize("size", [8, 47, 95])
def test_matrix_sqrt(benchmark, size):
    x = np.random.default_rng(0).standard_normal((100, size, 4 * size), np.float32)
    roots = benchmark(ops.matrix_sqrt, x @ x.mT)
    np.testing.assert_allclose(roots @ roots, x @ x.mT, atol=0.05)


def test_moments(benchmark, images):
    assert len(benchmark(MomentNet().fit(images).transform, images)) == len(images)


def test_fit(benchmark, images):
    assert len(benchmark(PCANet().fit, images).filters_) == 2


@pytest.mark.parametrize("method", ["transform", "hash_maps"])
def test_apply(benchmark, images, method):
    assert benchmark(getattr(PCANet().fit(images), method), images).shape[0] == len(images)


def test_cnn_epoch(benchmark, labeled_data):
    images, _, labels = labeled_data
    assert len(benchmark(CNNClassifier(epochs=1).fit, images, labels).history_["loss"]) == 1


def test_svm(benchmark, labeled_data):
    _, features, labels = labeled_data
    assert (
        benchmark(FastLinearSVC(C=10, tol=0.1).fit, features, labels).score(features, labels) > 0.9
    )


def test_chi_square(benchmark, labeled_data):
    _, features, labels = labeled_data
    model = ChiSquareNeighbors().fit(features, labels)
    assert (benchmark(model.predict, features[:100]) == labels[:100]).all()
