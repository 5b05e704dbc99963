"""Features on a Dask cluster, or on Dask's local threads if there is no client.

Images are a Dask array, a list of files or a `pcanet.io` source. Each task runs on the estimator's
`n_threads`, or on one thread if that is None or -1, since Dask runs the tasks side by side.
"""

import itertools
import math
import operator
import queue
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial, reduce

import numpy as np
from numpy.typing import ArrayLike

from ._base.estimator import get_input_layout
from ._base.feature_step import (
    FeatureStep,
    Summable,
    fit_batches,
    make_batches,
    make_training_batches,
)
from ._images.array_source import ArraySource
from ._images.batches import ImageBatches
from ._images.inputs import to_channels_last
from ._images.sources import ImageSource, compute_batch_size
from ._runtime.arrays import split_range
from ._runtime.extras import require_extra
from ._runtime.threads import resolve_thread_count
from ._runtime.types import Array
from ._sparse.csr import FeatureMatrix, join_rows
from .io.opening import ImageData, open_images

with require_extra("dask"):
    import dask
    import dask.array
    import distributed
    from dask.delayed import Delayed

__all__ = ["fit", "transform"]

type Distributed = dask.array.Array | ImageSource | ImageData

_MIN_TASKS, _MAX_FILES_PER_TASK = 16, 1024
_SUMS_PER_TASK = 16
_POLL_SECONDS = 0.5


def fit[Step: FeatureStep](
    estimator: Step, images: Distributed, y: ArrayLike | None = None
) -> Step:
    """Fit a feature step in place, summing the patch statistics of the chunks stage by stage.

    Parameters
    ----------
    estimator : PCANet or MomentNet
        The feature step.
    images : dask.array.Array of shape (n, h, w[, c]), list of paths, or ImageSource
        The training images.
    y : array-like of shape (n,), default=None
        The labels, which only LDA filters use.

    Returns
    -------
    PCANet or MomentNet
        `estimator`, fitted.
    """
    source = _open_source(estimator, images)

    def sum_statistic[S: Summable](
        statistic: Callable[[ImageBatches], S], batches: ImageBatches, /
    ) -> S:
        sums = list(map(dask.delayed(statistic), _split_into_tasks(estimator, images, batches)))
        while len(sums) > 1:  # a fixed tree, so that the result does not depend on the scheduling
            groups = split_range(len(sums), _SUMS_PER_TASK)
            sums = [dask.delayed(reduce)(operator.add, sums[group]) for group in groups]
        total: S = sums[0].compute()
        return total

    return fit_batches(estimator, make_training_batches(estimator, source), y, sum_statistic)


def transform(estimator: FeatureStep, images: Distributed) -> FeatureMatrix:
    """Compute features, and gather them into one matrix. If they exceed memory, use `extract`.

    Parameters
    ----------
    estimator : PCANet or MomentNet
        A fitted feature step.
    images : dask.array.Array of shape (n, h, w[, c]), list of paths, or ImageSource
        The images.

    Returns
    -------
    ndarray or CSR array of shape (n, n_features), dtype float32
        The features, as `estimator.transform` returns them.
    """
    source = _open_source(estimator, images)
    chunks = _split_into_tasks(estimator, images, make_batches(estimator, source))
    return join_rows(list(dask.compute(*map(dask.delayed(estimator.extractor_.transform), chunks))))


def run_on_cluster[T, R](
    address: str,
    function: Callable[[T], R],
    items: Iterable[T],
    pending_per_thread: int | None = None,
) -> Iterator[R]:
    """Yield function(item) for each item, in the order in which the workers finish.

    `pending_per_thread` bounds the submitted tasks, and so the memory that their inputs and
    results take. None submits all the tasks at once.
    """
    with distributed.Client(address) as client:
        finished_futures: queue.SimpleQueue[distributed.Future] = queue.SimpleQueue()
        pending_futures, remaining_items = set[distributed.Future](), iter(items)

        def submit_tasks() -> None:
            count = None
            if pending_per_thread:  # Workers may join during the run.
                limit = pending_per_thread * max(1, sum(client.nthreads().values()))
                count = max(0, limit - len(pending_futures))
            batch = list(itertools.islice(remaining_items, count))
            for future in client.map(
                function, batch, pure=False, batch_size=pending_per_thread and 1
            ):
                pending_futures.add(future)
                future.add_done_callback(finished_futures.put)

        submit_tasks()
        while pending_futures:
            future = _wait_for_future(client, finished_futures)
            if future is None or future.cancelled():
                raise ConnectionError(
                    f"the scheduler at {address} was lost; run this again to resume"
                )
            pending_futures.remove(future)
            submit_tasks()
            yield future.result()
            future.release()  # otherwise the workers would keep all the results


def _wait_for_future(
    client: distributed.Client, finished_futures: queue.SimpleQueue[distributed.Future]
) -> distributed.Future | None:
    while client.status == "running":
        with suppress(queue.Empty):
            return finished_futures.get(timeout=_POLL_SECONDS)
    return None


def _open_source(estimator: FeatureStep, images: Distributed) -> ImageSource:
    if not isinstance(estimator, FeatureStep):
        raise TypeError(
            f"pcanet.dask works with a PCANet or a MomentNet, not a {type(estimator).__name__}"
        )
    if isinstance(images, dask.array.Array):
        return ArraySource(to_channels_last(images, get_input_layout(estimator)))
    return images if isinstance(images, ImageSource) else open_images(images)


def _split_into_tasks(
    estimator: FeatureStep, images: Distributed, batches: ImageBatches
) -> list[Delayed]:
    """Return delayed `ImageBatches` for each task, wrapped so that Dask does not traverse them."""
    n_threads = (
        1 if estimator.n_threads in (None, -1) else resolve_thread_count(estimator.n_threads)
    )
    if isinstance(images, dask.array.Array):
        array: dask.array.Array = to_channels_last(images, get_input_layout(estimator))
        array = array.rechunk(dict.fromkeys(range(1, array.ndim), -1))
        template = batches.for_source(ArraySource(np.empty((0, *batches.shape))), n_threads)
        wrap = dask.delayed(partial(_wrap_block, template))
        blocks = enumerate(zip(array.to_delayed().ravel(), array.chunks[0], strict=True))
        return [wrap(block, f"chunk {index}") for index, (block, length) in blocks if length]
    files_per_task = math.ceil(len(batches) / _MIN_TASKS)
    size = min(files_per_task, _MAX_FILES_PER_TASK, 16 * compute_batch_size(batches.shape))
    task_sources = (
        batches.source._select_detached(indices) for indices in split_range(len(batches), size)
    )
    return [
        dask.delayed(partial(_identity, batches.for_source(task_source, n_threads)))()
        for task_source in task_sources
    ]


def _identity(batches: ImageBatches) -> ImageBatches:
    return batches


def _wrap_block(template: ImageBatches, block: Array, name: str) -> ImageBatches:
    return template.for_source(ArraySource(block, origin=name), template.n_threads)
