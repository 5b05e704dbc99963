import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.decomposition import PCA
from sklearn.preprocessing import normalize

from pcanet import Embedding, MomentNet, PCANet

pytestmark = pytest.mark.kernels


@pytest.mark.parametrize("features", [MomentNet((7, 9), 3), PCANet((3, 4), 3, block_size=4)])
def test_embeddings_are_l2_normalized_principal_components(digits, features):
    model = Embedding(13, features, augment=False, n_threads=3).fit(digits[0][:300])
    raw_features = [model.features_.transform(x) for x in (digits[0][:300], digits[2])]
    raw_features = [
        np.float64(x if isinstance(x, np.ndarray) else x.toarray()) for x in raw_features
    ]
    expected = normalize(PCA(13, svd_solver="full").fit(raw_features[0]).transform(raw_features[1]))
    embeddings = model.transform(digits[2])
    assert embeddings.dtype == np.float32
    assert_allclose(embeddings @ embeddings.T, expected @ expected.T, atol=1e-3)
    single_threaded = Embedding(13, features, augment=False, n_threads=1).fit(digits[0][:300])
    assert_array_equal(
        embeddings, np.concatenate(list(single_threaded.iter_transform(digits[2], 7)))
    )


@pytest.mark.parametrize("sample_count", [1, 5])
def test_components_beyond_the_rank_are_zero(digits, sample_count):
    embeddings = Embedding(features=MomentNet((7, 9), 3)).fit_transform(digits[0][:sample_count])
    assert embeddings.shape == (sample_count, 256)
    assert_allclose(np.linalg.norm(embeddings, axis=1), 1, rtol=1e-5)
    assert not embeddings[:, sample_count:].any()
