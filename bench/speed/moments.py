"""Speed of MomentNet."""

import tempfile
from functools import partial
from pathlib import Path

import click
import numpy as np
from PIL import Image
from sklearn.base import clone

from pcanet import GramRidgeClassifier, MomentNet, presets
from pcanet.io import open_images

from ..datasets.images import crop_photos
from ..measure import time_interleaved
from ..registry import RunOptions, register_benchmark
from ..tables import print_header, print_row
lazy from ..baselines.int8_resnet import Int8ResNet, quantize_model, resize_image

_threads_option = click.option(
    "--threads", "thread_counts", multiple=True, default=(1, 2), help="Repeatable."
)


def _have_unit_rows(features: np.ndarray, baseline_features: np.ndarray) -> bool:
    """The two sides compute different features, so only their form can be checked."""
    has_unit_rows = np.allclose(np.linalg.norm(features, axis=1), 1, atol=1e-4)
    return has_unit_rows and bool(np.ptp(baseline_features, axis=0).any())


def _print_rates(cells: list[object], rate: float, baseline_rate: float) -> None:
    print_row(*cells, f"{rate:.1f}", f"{baseline_rate:.1f}", f"{rate / baseline_rate:.1f}x")


@register_benchmark("speed.moments")
@_threads_option
def time_moments(options: RunOptions, thread_counts: tuple[int, ...]) -> None:
    """MomentNet.transform against int8 ResNet-18, whose input is resized beforehand."""
    fast_network = presets.get("moments-fast").features
    print_header("Model", "Side", "Threads", "Images/s", "ResNet-18", "Speedup")
    for side, baseline_side, networks in (
        (256, 224, {"MomentNet()": MomentNet(), "moments-fast": fast_network}),
        (128, 128, {"MomentNet()": MomentNet()}),
    ):
        training_images = crop_photos(options.select(64, quick=4), side)
        quantized_model = quantize_model(training_images[:8], baseline_side)
        models = {name: clone(x).fit(training_images) for name, x in networks.items()}
        for n_threads in thread_counts:
            images = crop_photos(options.select(96, quick=8) * n_threads, side)
            resized = np.stack([resize_image(x, baseline_side) for x in images[: 8 * n_threads]])
            baseline = Int8ResNet(quantized_model, n_threads).tune(resized)
            for name, model in models.items():
                functions = {
                    "pcanet": partial(model.set_params(n_threads=n_threads).transform, images),
                    "ResNet-18": partial(baseline.transform, resized),
                }
                seconds, other = time_interleaved(functions, check=_have_unit_rows).values()
                _print_rates([name, side, n_threads], len(images) / seconds, len(resized) / other)


def _write_jpegs(directory: Path, count: int, size: tuple[int, int]) -> list[Path]:
    """Write crops of photos at quality 90. A large one is a mosaic, with as much detail."""
    tile_counts = -(-np.array(size) // 256)
    paths = [directory / f"{size[0]}-{index}.jpg" for index in range(count)]
    for path, tile in zip(paths, crop_photos(count, 256), strict=True):
        pixels = np.tile(tile, (*tile_counts, 1))[: size[0], : size[1]]
        Image.fromarray(pixels).save(path, quality=90)
    return paths


@register_benchmark("speed.moments-files")
@_threads_option
def time_files(options: RunOptions, thread_counts: tuple[int, ...]) -> None:
    """From JPEG files to predictions. Both sides decode a large file at a reduced size."""
    training_images = crop_photos(options.select(64, quick=6), 256)
    labels = training_images[..., 2].mean(axis=(1, 2)).argsort().argsort() % 2
    model = presets.get("moments").set_params(augment=False).fit(training_images, labels)
    quantized_model = quantize_model(training_images[:8])
    resized = np.stack([resize_image(image) for image in training_images[:16]])
    head = GramRidgeClassifier().fit(Int8ResNet(quantized_model, 1).transform(resized), labels[:16])

    def predict_baseline(baseline: Int8ResNet, paths: list[Path]) -> np.ndarray:
        return head.predict(baseline.transform_files(paths))

    print_header("Size", "Threads", "Images/s", "ResNet-18", "Speedup")
    with tempfile.TemporaryDirectory() as directory:
        large_size = options.select((3000, 4000), quick=(600, 800))
        for size, count in ((256, 256), options.select(32, quick=4)), (large_size, 8):
            paths = _write_jpegs(Path(directory), count, size)
            for n_threads in thread_counts:
                baseline = Int8ResNet(quantized_model, n_threads).tune(resized)
                model.set_params(n_threads=n_threads)
                functions = {
                    "pcanet": partial(lambda paths: model.predict(open_images(paths)), paths),
                    "ResNet-18": partial(predict_baseline, baseline, paths),
                }
                seconds, other = time_interleaved(
                    functions, check=lambda x, y: x.shape == y.shape
                ).values()
                _print_rates([f"{size[1]}x{size[0]}", n_threads], count / seconds, count / other)
