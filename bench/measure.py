"""Measurement of time and memory."""

import multiprocessing
import statistics
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

import psutil

_MIN_ROUND_SECONDS = 0.05
_SPIN_WAIT_SECONDS = 0.03  # Idle OpenMP threads of the previous function spin for this long.
_MEMORY_POLL_SECONDS = 0.002

type OutputCheck = Callable[[Any, Any], object]


class Measurement[T](NamedTuple):
    """One call's result and duration, and the resident set size before it and at its peak."""

    result: T
    seconds: float
    initial_bytes: int
    peak_bytes: int


def time_call[T](function: Callable[[], T]) -> tuple[T, float]:
    """Return the result of one call and its duration in seconds."""
    start = time.perf_counter()
    return function(), time.perf_counter() - start


def time_interleaved[K](
    functions: Mapping[K, Callable[[], Any]],
    *,
    check: OutputCheck | None,
    rounds: int = 3,
    warm_each_round: bool = False,
    prune: bool = False,
) -> dict[K, float]:
    """Return each function's seconds per call: the minimum over rounds of a round's median.

    The functions alternate, so that background load affects them equally. Each first gets a
    warm-up call, whose time is discarded and whose output is checked.

    Parameters
    ----------
    functions : mapping
        The function under test, followed by its baselines.
    check : callable or None
        `check(actual, expected)` must be true for the outputs of the first function and of each
        baseline. None is for functions that compute different things.
    rounds : int, default=3
        Number of rounds. A round repeats each function for at least 50 ms.
    warm_each_round : bool, default=False
        Also discard a call before each round. A virtual machine returns free pages to its host,
        and faulting them in again can cost more than the computation.
    prune : bool, default=False
        Omit the baselines whose warm-up call takes over three times as long as the fastest's.
    """
    warm_up_seconds = _warm_up(functions, check)
    limit = 3 * min(warm_up_seconds.values(), default=0) + _MIN_ROUND_SECONDS
    medians: dict[K, list[float]] = {
        name: [] for name in functions if not prune or warm_up_seconds.get(name, 0) < limit
    }
    for _ in range(rounds):
        for name, values in medians.items():
            time.sleep(_SPIN_WAIT_SECONDS)
            if warm_each_round:
                functions[name]()
            durations: list[float] = []
            while sum(durations) < _MIN_ROUND_SECONDS:
                durations.append(time_call(functions[name])[1])
            values.append(statistics.median(durations))
    return {name: min(values) for name, values in medians.items()}


def _warm_up[K](
    functions: Mapping[K, Callable[[], Any]], check: OutputCheck | None
) -> dict[K, float]:
    """Call each function once, check the outputs, and return the baselines' durations."""
    first, *baselines = functions
    actual, seconds = functions[first](), {}
    for name in baselines:
        expected, seconds[name] = time_call(functions[name])
        if check and not check(actual, expected):
            raise AssertionError(f"the outputs of {first!r} and {name!r} do not match")
    return seconds


def measure_call[T](function: Callable[[], T]) -> Measurement[T]:
    """Time one call, while a thread polls the resident set size."""
    process, finished_event = psutil.Process(), threading.Event()
    sizes = [process.memory_info().rss]

    def poll_memory() -> None:
        while not finished_event.wait(_MEMORY_POLL_SECONDS):
            sizes.append(process.memory_info().rss)

    thread = threading.Thread(target=poll_memory)
    thread.start()
    try:
        result, seconds = time_call(function)
    finally:
        finished_event.set()
        thread.join()
    return Measurement(result, seconds, sizes[0], max(*sizes, process.memory_info().rss))


def run_in_subprocess[T](function: Callable[..., T], *arguments: object) -> T:
    """Call `function` in a new process, whose allocator retains no memory from earlier calls."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()
