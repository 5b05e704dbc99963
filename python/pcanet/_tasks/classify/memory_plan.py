"""Decides whether the training features are held in memory, or recomputed in each pass."""

import math
from typing import NamedTuple

from ..._heads.gram import estimate_gram_bytes
from ..._runtime.checks import check_positive
from ..._runtime.memory import format_bytes, get_available_bytes
from ..._runtime.types import INT32_MAX
from ..._sparse.csr import BYTES_PER_NONZERO

SIZE_MARGIN = 1.1  # The size of the features is an estimate.
_DEFAULT_MEMORY_FRACTION = 0.6
_MAX_CHUNK_BYTES = 1 << 26
_UNCHECKED_SOLVER_BYTES = 1 << 24  # Less than this counts as scratch space, like a batch of images.
_LINEAR_SVC_BYTES_PER_NONZERO = 36  # with its float64 and LIBLINEAR copies


class MemoryLimits(NamedTuple):
    budget: float  # the bytes that training plans to use
    limit: float  # the bytes beyond which it fails

    @classmethod
    def from_max_memory(cls, max_memory: float | None) -> MemoryLimits:
        if max_memory is None:
            available_bytes = get_available_bytes()
            return cls(_DEFAULT_MEMORY_FRACTION * available_bytes, available_bytes)
        limit = check_positive("max_memory", max_memory)
        return cls(limit, limit)


class MemoryPlan(NamedTuple):
    recomputes: bool
    feature_budget: float  # bytes


def compute_chunk_size(bytes_per_sample: float, budget: float) -> int:
    """Return the number of samples whose features are computed at once."""
    return max(1, int(min(_MAX_CHUNK_BYTES, budget / 4) / bytes_per_sample))


def plan_memory(feature_bytes: float, solver_bytes: float, memory: MemoryLimits) -> MemoryPlan:
    """Plan for a solver that streams the features, but holds all its weights."""
    if solver_bytes > max(memory.limit, _UNCHECKED_SOLVER_BYTES):
        raise MemoryError(
            f"the solver's weights need {format_bytes(solver_bytes)}, and the limit is "
            f"{format_bytes(memory.limit)}; raise max_memory, or reduce the feature count with a "
            "larger block_size or fewer filters"
        )
    feature_budget = memory.budget - solver_bytes
    return MemoryPlan(SIZE_MARGIN * feature_bytes > feature_budget, feature_budget)


def count_max_gram_samples(weight_bytes: float, memory: MemoryLimits) -> int:
    """Return the most samples whose Gram matrix `plan_memory` accepts beside `weight_bytes`."""
    available_bytes = max(memory.limit, _UNCHECKED_SOLVER_BYTES) - weight_bytes
    return math.isqrt(max(0, int(available_bytes / estimate_gram_bytes(1))))


def check_classifier_memory(name: str, feature_bytes: float, memory: MemoryLimits) -> None:
    """Raise `MemoryError` if a classifier that takes all features at once cannot hold them."""
    required_bytes, limit_text, overflows_indices = feature_bytes, format_bytes(memory.limit), False
    if name == "LinearSVC":
        nonzero_count = feature_bytes / BYTES_PER_NONZERO
        required_bytes = nonzero_count * _LINEAR_SVC_BYTES_PER_NONZERO
        limit_text += " and 2^31 non-zeros"
        overflows_indices = nonzero_count > INT32_MAX
    if required_bytes > memory.limit or overflows_indices:
        raise MemoryError(
            f"{name} cannot take these features: they need about {format_bytes(required_bytes)}, "
            f'and the limit is {limit_text}; use classifier="auto" or FastLinearSVC, which train '
            "within max_memory"
        )
