"""The features of a training set, computed on demand and cached if they fit in memory."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..._heads.gram import BlockReader, estimate_gram_bytes, estimate_weight_bytes
from ..._images.batches import ImageBatches
from ..._runtime.arrays import split_range
from ..._runtime.types import Array
from ..._sparse.csr import BYTES_PER_NONZERO, FeatureMatrix
from ..._sparse.matrices import PACKED_BYTES_PER_NONZERO, NativeMatrix, ValidatedMatrix
from .memory_plan import MemoryLimits, compute_chunk_size, plan_memory


@dataclass(frozen=True)
class TrainingFeatures:
    transform: Callable[[ImageBatches], FeatureMatrix]
    packed_transform: Callable[[ImageBatches], NativeMatrix] | None
    images: ImageBatches
    feature_count: int
    bytes_per_sample: float
    is_dense: bool
    memory: MemoryLimits

    def __len__(self) -> int:
        return len(self.images)

    @property
    def total_bytes(self) -> float:
        return self.bytes_per_sample * len(self)

    @property
    def native_bytes_per_sample(self) -> float:
        if self.packed_transform:
            return self.bytes_per_sample * (PACKED_BYTES_PER_NONZERO / BYTES_PER_NONZERO)
        return self.bytes_per_sample

    @cached_property
    def matrix(self) -> FeatureMatrix:
        return self.transform(self.images)

    @cached_property
    def native_matrix(self) -> NativeMatrix:
        if self.packed_transform:
            return self.packed_transform(self.images)
        return ValidatedMatrix.from_array(self.matrix, self.images.n_threads)

    def read_rows(self, indices: slice | Array) -> FeatureMatrix:
        if "matrix" in vars(self):
            return self.matrix[indices]
        return self.transform(self.images.select(indices))

    def read_native_rows(self, indices: Array) -> NativeMatrix:
        if self.packed_transform:
            return self.packed_transform(self.images.select(indices))
        return ValidatedMatrix.from_array(self.read_rows(indices), self.images.n_threads)

    def select(self, indices: Array) -> TrainingFeatures:
        subset = replace(self, images=self.images.select(indices))
        if "matrix" in vars(self):
            vars(subset)["matrix"] = self.matrix[indices]
        return subset

    def compute_scores(self, indices: Array, coef: Array, intercept: Array) -> Array:
        """Apply a linear model to the samples at `indices`, in bounded memory."""
        chunk_size = compute_chunk_size(self.bytes_per_sample, self.memory.budget)
        matrices = (
            self.read_native_rows(indices[x]) for x in split_range(len(indices), chunk_size)
        )
        n_threads = self.images.n_threads
        return np.concatenate(
            [x.compute_linear_scores(coef, intercept, n_threads) for x in matrices]
        )

    def make_block_reader(self, output_count: int) -> tuple[BlockReader, int]:
        """Return a reader for the Gram solver, and the number of dense rows that it may cache."""
        solver_bytes = estimate_gram_bytes(len(self))
        solver_bytes += estimate_weight_bytes(self.feature_count, output_count)
        dense_row_bytes = 4 * self.feature_count
        feature_bytes = self.total_bytes + (0 if self.is_dense else dense_row_bytes * len(self))
        plan = plan_memory(feature_bytes, solver_bytes, self.memory)
        if plan.recomputes:
            return self.read_rows, max(1, int(plan.feature_budget / dense_row_bytes / 2))
        return self.matrix.__getitem__, len(self)
