"""Batched, multithreaded inference in PyTorch, with a tuned batch size and worker count."""

import ctypes
import itertools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch

from ..measure import time_call

# glibc's M_TRIM_THRESHOLD, M_MMAP_THRESHOLD and M_ARENA_MAX: one heap that retains freed memory.
_MALLOC_OPTIONS = {-1: 2**30, -3: 2**25, -8: 1}

type Network = Callable[[torch.Tensor], torch.Tensor]


def retain_freed_memory() -> None:
    """Configure malloc so that temporary tensors cause no page faults."""
    for parameter, value in _MALLOC_OPTIONS.items():
        ctypes.CDLL(None).mallopt(parameter, value)


def map_batches[T](
    function: Callable[[Any], T], batches: Sequence[Any], n_threads: int, n_workers: int
) -> list[T]:
    """Apply `function` to `n_workers` batches at a time, dividing `n_threads` among them."""
    worker_threads = n_threads // n_workers
    torch.set_num_threads(worker_threads)
    if n_workers == 1:
        return list(map(function, batches))
    initializer = partial(torch.set_num_threads, worker_threads)
    with ThreadPoolExecutor(n_workers, initializer=initializer) as pool:
        return list(pool.map(function, batches))


def time_transform(transformer: Any, images: np.ndarray, repeats: int) -> float:
    """Return the minimum seconds of `transformer.transform(images)`, for tuning."""
    return min(time_call(partial(transformer.transform, images))[1] for _ in range(repeats))


@dataclass(frozen=True)
class BatchedNetwork:
    """Applies a network that maps uint8 (n, h, w, c) images to (n, d) features."""

    network: Network
    n_threads: int
    batch_size: int = 8
    n_workers: int = 1

    def tune(self, images: np.ndarray) -> Self:
        """Return the copy whose batch size and worker count are fastest on `images`."""
        retain_freed_memory()
        grid = itertools.product((1, 2, 4, 8, 16), {1, self.n_threads})
        candidates = [replace(self, batch_size=size, n_workers=n) for size, n in grid]
        sample = images[: max(16, 8 * self.n_threads)]
        return min(candidates, key=partial(time_transform, images=sample, repeats=2))

    def transform(self, images: np.ndarray) -> np.ndarray:
        tensor = torch.from_numpy(images.reshape(*images.shape[:3], -1))
        batches = torch.split(tensor, self.batch_size)
        forward = torch.inference_mode()(self.network)
        return torch.cat(map_batches(forward, batches, self.n_threads, self.n_workers)).numpy()
