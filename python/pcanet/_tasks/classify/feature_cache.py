"""Supplies the SVM with features that do not all fit in memory, recomputing the rest."""

from collections.abc import Iterator

import numpy as np

from ..._heads.svm import SampleChunk, split_into_chunks
from ..._runtime.arrays import split_range
from ..._runtime.types import Array
from ..._sparse.matrices import NativeMatrix
from .memory_plan import SIZE_MARGIN, compute_chunk_size
from .training_features import TrainingFeatures

_NOT_CACHED = -1


class FeatureCache:
    """Caches as many samples as fit, and the solver's whole active set once that fits."""

    def __init__(self, features: TrainingFeatures, budget: float) -> None:
        self._features, bytes_per_sample = features, features.native_bytes_per_sample
        self._chunk_size = compute_chunk_size(bytes_per_sample, budget)
        self._capacity = budget - 2 * self._chunk_size * bytes_per_sample
        # A sample's size is an estimate until its features have been computed once.
        self._sample_bytes = np.full(len(features), SIZE_MARGIN * bytes_per_sample)
        self._cache_rows = np.full(len(features), _NOT_CACHED)
        self._matrices: list[NativeMatrix] = []

    def read_chunks(self, indices: Array) -> Iterator[SampleChunk]:
        """Yield the samples with these `indices`, in that order."""
        cacheable = indices[self._sample_bytes[indices].cumsum() <= self._capacity]
        should_cache = len(cacheable) == len(indices) or (len(cacheable) > 0 and not self._matrices)
        if should_cache and (self._cache_rows[indices] == _NOT_CACHED).any():
            self._cache_samples(cacheable)

        row_indices, cached_count = self._cache_rows[indices], sum(map(len, self._matrices))
        misses, start = np.flatnonzero(row_indices == _NOT_CACHED), 0
        for chunk in split_range(len(misses), self._chunk_size):
            positions = misses[chunk]
            span, start = slice(start, positions[-1] + 1), positions[-1] + 1
            row_indices[positions] = cached_count + np.arange(len(positions))
            # No variable holds the recomputed matrix, so it is freed before the next one.
            yield from split_into_chunks(
                [*self._matrices, self._compute_rows(indices[positions])],
                row_indices[span],
                indices[span],
            )
        if start < len(indices):
            yield from split_into_chunks(self._matrices, row_indices[start:], indices[start:])

    def _cache_samples(self, indices: Array) -> None:
        """Add these samples to the cache, after clearing it if both do not fit."""
        new_indices = indices[self._cache_rows[indices] == _NOT_CACHED]
        used_bytes = self._sample_bytes[self._cache_rows != _NOT_CACHED].sum()
        if used_bytes + self._sample_bytes[new_indices].sum() > self._capacity:
            self._matrices, new_indices = [], indices
            self._cache_rows.fill(_NOT_CACHED)
        self._cache_rows[new_indices] = sum(map(len, self._matrices)) + np.arange(len(new_indices))
        self._matrices.append(self._compute_rows(new_indices))

    def _compute_rows(self, indices: Array) -> NativeMatrix:
        matrix = self._features.read_native_rows(indices)
        self._sample_bytes[indices] = matrix.bytes_per_value * np.diff(matrix.indptr)
        return matrix
