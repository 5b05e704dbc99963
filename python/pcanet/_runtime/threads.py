"""Thread counts for the native core and the BLAS."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import joblib
from threadpoolctl import ThreadpoolController
from tqdm.std import TqdmDefaultWriteLock

from .checks import check_integer
from .fork import defer_fork
from .native import core

MAX_THREADS = 1024

_blas_lock = threading.RLock()

# Even a disabled progress bar takes this lock, and tqdm does not reset it in a forked child.
os.register_at_fork(after_in_child=TqdmDefaultWriteLock.th_lock._at_fork_reinit)  # noqa: SLF001


@cache
def _get_blas_controller() -> ThreadpoolController:
    """Return the controller of the loaded BLAS libraries. Finding them takes milliseconds."""
    return ThreadpoolController().select(user_api="blas")


@cache
def _get_cpu_limits() -> tuple[int, int]:
    """Return the number of CPUs in the affinity mask, and the container's CPU quota."""
    has_affinity = hasattr(os, "sched_getaffinity")
    n_cpus = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    return n_cpus, n_cpus if "OMP_NUM_THREADS" in os.environ else joblib.cpu_count()


def resolve_thread_count(n_threads: int | None) -> int:
    """Return the number of threads that `n_threads` stands for.

    None or -1 is OpenMP's thread count. Unless the user has set that, the CPU quota limits it.
    """
    if n_threads is not None and n_threads != -1:
        return check_integer("n_threads", n_threads, maximum=MAX_THREADS)
    openmp_threads = core.get_default_thread_count()
    n_cpus, quota = _get_cpu_limits()
    return min(openmp_threads, quota) if openmp_threads == n_cpus else openmp_threads


@contextmanager
def limit_blas_threads(n_threads: int | None) -> Iterator[None]:
    """Limit the BLAS to `n_threads` threads. None keeps its thread count, within the CPU quota."""
    n_cpus, quota = _get_cpu_limits()
    limit = None if n_threads is None and quota >= n_cpus else resolve_thread_count(n_threads)
    with defer_fork(), _get_blas_controller().limit(limits=limit):
        yield


@contextmanager
def use_single_blas_thread() -> Iterator[None]:
    """Run the BLAS on one thread, so that rounding does not depend on the thread count.

    This is also faster for small products. The limit is process-wide, so a lock keeps one Python
    thread from lifting it while another relies on it.
    """
    with defer_fork(), _blas_lock, _get_blas_controller().limit(limits=1):
        yield
