import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics.pairwise import cosine_distances

from pcanet._heads.cosine import search_by_cosine
from pcanet._heads.top_k import select_top_k


@pytest.mark.parametrize("convert", [np.asarray, scipy.sparse.csr_array, scipy.sparse.csr_matrix])
@pytest.mark.parametrize(("n_queries", "n_gallery"), [(1, 1), (5, 57)])
def test_streaming_search_matches_scikit_learn(rng, convert, n_queries, n_gallery):
    queries, gallery = (np.float32(rng.poisson(0.4, (n, 50))) for n in (n_queries, n_gallery))
    queries[3:4] = gallery[20:21] = 0
    batches = (convert(gallery[start : start + 20]) for start in range(0, n_gallery, 20))
    distances, indices = search_by_cosine(convert(queries), batches, k=25, n_threads=2)
    expected = cosine_distances(queries, gallery)
    assert_allclose(distances, np.sort(expected)[:, :25], atol=1e-6)
    assert_allclose(distances, np.take_along_axis(expected, indices, axis=1), atol=1e-6)


@pytest.mark.parametrize("k", [1, 7, 40, 50])
def test_top_k_matches_a_stable_sort(rng, k):
    distances = np.vstack([rng.integers(0, 5, (9, 40)), rng.random((3, 40))])
    values, indices = select_top_k(distances, k)
    assert_array_equal(indices, distances.argsort(axis=1, kind="stable")[:, :k])
    assert_array_equal(values, np.sort(distances)[:, :k])
