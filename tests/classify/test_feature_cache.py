import numpy as np
from numpy.testing import assert_array_equal

from pcanet._sparse.matrices import ValidatedMatrix
from pcanet._tasks.classify import feature_cache


class IndexFeatures:
    """Stub features of 100 samples, each a single float32 value equal to the sample's index."""

    native_bytes_per_sample = 4

    def __init__(self):
        self.computed_indices = []

    def __len__(self):
        return 100

    def read_native_rows(self, indices):
        self.computed_indices += indices.tolist()
        return ValidatedMatrix.from_array(np.float32(indices[:, None]), 1)


def count_computed_samples(monkeypatch, capacity, epochs):
    """Return the number of cache misses in each epoch, for a cache of `capacity` samples."""
    monkeypatch.setattr(feature_cache, "compute_chunk_size", lambda *_: 1)
    features, miss_counts = IndexFeatures(), []
    cache = feature_cache.FeatureCache(features, 4 * (capacity + 2))
    for indices in epochs:
        features.computed_indices.clear()
        values = [
            np.concatenate([matrix.values for matrix in matrices])[row_indices, 0]
            for matrices, row_indices, _ in cache.read_chunks(indices)
        ]
        assert_array_equal(np.concatenate(values), indices)
        miss_counts.append(len(features.computed_indices))
    return miss_counts


def test_cache_grows_when_samples_are_smaller_than_estimated(monkeypatch, rng):
    epochs = [rng.permutation(100) for _ in range(3)]
    # SIZE_MARGIN limits the first epoch to caching 90 of the 100 samples.
    assert count_computed_samples(monkeypatch, 100, epochs) == [100, 10, 0]


def test_cached_samples_are_evicted_for_the_active_set(monkeypatch):
    epochs = np.arange(100), np.arange(40, 90), np.arange(40, 90)
    assert count_computed_samples(monkeypatch, 50, epochs) == [100, 50, 0]
