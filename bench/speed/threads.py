"""Thread scaling, and slowdown under CPU contention, on crops of two photos."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import click
import numpy as np
from threadpoolctl import threadpool_limits

from pcanet import (
    RBM,
    AutoClassifier,
    CNNClassifier,
    DBNClassifier,
    MomentNet,
    PCANet,
    PCANetClassifier,
    PixelClassifier,
)

from ..datasets.images import crop_photos
from ..measure import time_call, time_interleaved
from ..registry import RunOptions, register_benchmark
from ..tables import print_header, print_row

type Workloads = Iterator[tuple[str, Callable[[], object]]]


def _make_thumbnails(options: RunOptions, n_classes: int) -> tuple[np.ndarray, np.ndarray]:
    """Return 28x28 grayscale images, labeled by brightness quantile."""
    images = np.ascontiguousarray(crop_photos(options.select(10_000, quick=40), 28)[..., 1])
    return images, images.mean(axis=(1, 2)).argsort().argsort() * n_classes // len(images)


def _make_label_mask(scene: np.ndarray) -> np.ndarray:
    """Label every eighth pixel along each axis by thresholding the first band."""
    mask = np.zeros(scene.shape[:2], int)
    mask[::8, ::8] = 1 + (scene[::8, ::8, 0] > np.median(scene[..., 0]))
    return mask


def _generate_scaling_workloads(options: RunOptions) -> Workloads:
    images, labels = _make_thumbnails(options, n_classes=10)
    photos = crop_photos(options.select(256, quick=2), 128)
    scenes = crop_photos(1, options.select(3000, quick=128))
    yield f"`PCANet.fit`, {images.shape}", lambda: PCANet().fit(images).filters_[1]
    for x in images, photos, scenes:
        yield f"`PCANet.transform`, {x.shape}", partial(PCANet().fit(x[:64]).transform, x)
    for train, x in (photos[:64], photos), (photos, scenes):
        yield f"`MomentNet.transform`, {x.shape}", partial(MomentNet().fit(train).transform, x)
    crop = scenes[0, :400, :400]
    segmenter = PixelClassifier().fit(crop, _make_label_mask(crop))
    yield f"`PixelClassifier.predict`, {scenes.shape}", partial(segmenter.predict, scenes[0])

    def fit_and_predict(model: Any, x: np.ndarray) -> object:
        return model.set_params(random_state=0).fit(x, labels[: len(x)]).predict(x[:100])

    for model, x in (PCANetClassifier(), images[:3000]), (CNNClassifier(epochs=1), images):
        yield f"`{type(model).__name__}.fit`, {x.shape}", partial(fit_and_predict, model, x)


def _run_with_threads(function: Callable[[], object], n_threads: int) -> object:
    with threadpool_limits(n_threads):
        return function()


@register_benchmark("speed.threads")
@click.option(
    "--threads", "thread_counts", multiple=True, default=(2, 4, 8, 16), help="Repeatable."
)
def time_thread_scaling(options: RunOptions, thread_counts: tuple[int, ...]) -> None:
    """Speedup of the main methods over one thread."""
    print_header("Workload", "Seconds on one thread", *thread_counts)
    for name, workload in _generate_scaling_workloads(options):
        functions = {n: partial(_run_with_threads, workload, n) for n in (1, *thread_counts)}
        seconds = time_interleaved(functions, check=lambda a, b: abs(a - b).max() == 0)
        speedups = (f"{seconds[1] / seconds[n]:.1f}x" for n in thread_counts)
        print_row(name, f"{seconds[1]:.2f}", *speedups)


def _generate_contention_workloads(options: RunOptions) -> Workloads:
    images, labels = _make_thumbnails(options, n_classes=4)
    photos = crop_photos(options.select(200, quick=2), 64)
    scene = crop_photos(1, options.select(400, quick=64))[0]
    extractor, mask = PCANet().fit(images), _make_label_mask(scene)
    yield f"`PCANet.transform`, {images.shape}", partial(extractor.transform, images)
    yield "the same, in batches of 8", lambda: list(extractor.iter_transform(images, 8))
    yield f"`MomentNet.fit_transform`, {photos.shape}", partial(MomentNet().fit_transform, photos)
    yield f"`PixelClassifier.fit`, {scene.shape}", partial(PixelClassifier().fit, scene, mask)
    for model, count in (
        (PCANetClassifier(), 3000),
        (AutoClassifier(), 200),
        (CNNClassifier(epochs=3), 10_000),
        (RBM(epochs=3), 10_000),
        (DBNClassifier(), 48),
        (DBNClassifier(epochs=5), 3000),
    ):
        fit = partial(model.set_params(random_state=0).fit, images[:count], labels[:count])
        yield f"`{type(model).__name__}.fit`, {images[:count].shape}", fit


@contextmanager
def _occupy_cores() -> Iterator[None]:
    """Run one busy-looping process per core."""
    with ExitStack() as stack:
        for _ in range(os.process_cpu_count() or 1):
            process = subprocess.Popen([sys.executable, "-c", "while True: pass"])
            stack.callback(stack.enter_context(process).kill)
        yield


@register_benchmark("speed.contention")
def time_contention(options: RunOptions) -> None:
    """Slowdown with one competing process per core. A fair scheduler gives 2x."""
    print_header("Workload", "Idle, s", "Contended, s", "Slowdown")
    for name, workload in _generate_contention_workloads(options):
        idle_seconds = min(time_call(workload)[1] for _ in range(2))
        with _occupy_cores():
            contended_seconds = time_call(workload)[1]
        print_row(
            name,
            f"{idle_seconds:.2f}",
            f"{contended_seconds:.2f}",
            f"{contended_seconds / idle_seconds:.1f}x",
        )
