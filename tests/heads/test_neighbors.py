import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.decomposition import PCA
from sklearn.metrics.pairwise import additive_chi2_kernel, cosine_distances

from pcanet import ChiSquareNeighbors, WhitenedCosineNeighbors


@pytest.fixture(params=[0.3, 0.004])
def histograms(rng, request):
    return np.float32(rng.random((55, 900)) * (rng.random((55, 900)) < request.param))


@pytest.mark.kernels
def test_chi_square_distances(histograms):
    gallery, queries = histograms[:20], histograms[20:]
    model = ChiSquareNeighbors(20).fit(scipy.sparse.csr_matrix(gallery), np.arange(20) % 4)
    distances, indices = model.kneighbors(queries)
    expected = -additive_chi2_kernel(np.float64(queries), np.float64(gallery))
    assert_allclose(distances, np.sort(expected), rtol=1e-5)
    assert_allclose(distances, np.take_along_axis(expected, indices, 1), rtol=1e-5)
    assert model.kneighbors(queries, 2, return_distance=False).shape == (35, 2)
    assert model.kneighbors(queries, 3)[0].tolist() == distances[:, :3].tolist()
    assert_array_equal(model.set_params(n_neighbors=1).predict(queries), indices[:, 0] % 4)


def test_whitened_cosine_distances(histograms):
    gallery, queries = histograms[:20], histograms[20:]
    pca = PCA(6, whiten=True, svd_solver="full").fit(gallery)
    expected = cosine_distances(pca.transform(queries), pca.transform(gallery))
    model = WhitenedCosineNeighbors(6, 20).fit(gallery, np.arange(20) % 4)
    assert_allclose(model.kneighbors(queries)[0], np.sort(expected), atol=1e-3)


def test_enrolled_and_fitted_samples_have_equal_distances(rng):
    X = rng.random((30, 40)) * (rng.random((30, 40)) < 0.2)
    X[:10, 30:], labels = 0, np.array(["b", "c"] * 5 + ["a", "long"] * 5)
    enrolled_model = ChiSquareNeighbors().fit(X[:10], labels[:10]).enrol(X[10:20], labels[10:])
    fitted_model = ChiSquareNeighbors().fit(X[:20], labels)
    np.testing.assert_allclose(
        enrolled_model.kneighbors(X, 3), fitted_model.kneighbors(X, 3), atol=1e-6
    )
    assert enrolled_model.gallery_.indices.dtype == np.int32
    assert enrolled_model.predict(X).tolist() == fitted_model.predict(X).tolist()
    with pytest.raises(ValueError, match="both be text"):
        enrolled_model.enrol(X[:1], [3])


@pytest.mark.parametrize("model", [ChiSquareNeighbors(), WhitenedCosineNeighbors()])
def test_confidence_is_low_for_unknown_class(rng, model):
    gallery, unknowns = rng.random((40, 500)), rng.random((10, 500)) ** 3
    model.fit(gallery, np.arange(40))
    assert model.predict_proba(gallery + 0.1 * rng.random((40, 500))).max(axis=1).min() > 0.9
    assert model.predict_proba(unknowns).max() < 0.6


def test_distant_query_with_large_margin_is_recognized(rng):
    gallery, noise = rng.random((40, 4000)), rng.random((2, 4000))
    model = ChiSquareNeighbors().fit(gallery, np.arange(40))
    noisy_query = np.where(rng.random(4000) < 0.2, gallery[7], noise[0] ** 1.3)
    assert model.kneighbors([noisy_query])[0] > 0.9 * model.stranger_distance_
    known_probabilities, unknown_probabilities = model.predict_proba([noisy_query, noise[1]])
    assert known_probabilities[7] > 0.99
    assert unknown_probabilities.max() < 0.7


@pytest.mark.kernels
@pytest.mark.parametrize("n_features", [1, 40, 30_000])
def test_integer_gallery_of_several_panels_matches_reference(rng, n_features):
    X = rng.integers(0, 256, (72, n_features)) * (rng.random((72, n_features)) < 0.3)
    model = ChiSquareNeighbors(70).fit(X[:70], np.arange(70))
    expected = np.sort(-additive_chi2_kernel(np.float64(X[68:]), np.float64(X[:70])))
    distances = model.kneighbors(X[68:])[0]
    assert_allclose(distances, expected, rtol=1e-5, atol=1e-3)
    assert_array_equal(model.kneighbors(X[71:])[0], distances[3:])


@pytest.mark.parametrize("shape", [(12, 300), (300, 12), (300, 5)])
@pytest.mark.parametrize(("offset", "scale"), [(0, 1e-12), (500, 1)])
def test_whitening_of_duplicate_samples_matches_pca(rng, shape, offset, scale):
    gallery = np.tile(rng.random(shape) * np.linspace(1, 2, shape[1]), (2, 1))
    queries, n_components = rng.random((4, shape[1])), min(11, shape[1])
    pca = PCA(n_components, whiten=True, svd_solver="full").fit(gallery)
    expected = cosine_distances(pca.transform(queries), pca.transform(gallery)).min(axis=1)
    model = WhitenedCosineNeighbors(20 if shape[0] == 12 else n_components)
    model.fit(offset + scale * gallery, np.arange(len(gallery)) % 2)
    assert_allclose(model.kneighbors(offset + scale * queries)[0][:, 0], expected, atol=0.01)


@pytest.mark.kernels
@pytest.mark.parametrize("scale", [1e-30, 0.37, 1e30])
def test_integer_gallery_accepts_queries_of_any_magnitude(rng, scale):
    gallery, queries = rng.integers(0, 4, (9, 131)), np.float32(scale * rng.random((3, 131)))
    expected = np.sort(-additive_chi2_kernel(np.float64(queries), np.float64(gallery)))
    model = ChiSquareNeighbors(9).fit(gallery, np.arange(9))
    assert_allclose(model.kneighbors(queries)[0], expected, rtol=1e-5)
