"""Time and memory of PCANet, and of the nearest-neighbor search on its features."""

import copy
from collections.abc import Callable
from functools import partial
from pathlib import Path

import click
import numpy as np
from PIL import Image
from sklearn.metrics.pairwise import additive_chi2_kernel
lazy from matplotlib.figure import Figure

from pcanet import ChiSquareNeighbors, PCANet, presets

from ..baselines.fma_peak import measure_fma_peaks
from ..datasets.images import (
    crop_photos,
    load_archive,
    load_official_split,
    open_directory,
    split_directory,
)
from ..measure import measure_call, run_in_subprocess, time_interleaved
from ..registry import RunOptions, register_benchmark
from ..tables import print_header, print_row
lazy from ..baselines.hashing import TorchPCANet, count_multiply_adds, match_histograms


@register_benchmark("speed.transform")
@click.option("--threads", "thread_counts", multiple=True, default=(1, 2), help="Repeatable.")
@click.option("--plot", type=click.Path(path_type=Path), help="Plot the speedups to this file.")
def time_transform(options: RunOptions, thread_counts: tuple[int, ...], plot: Path | None) -> None:
    """PCANet.transform against tuned PyTorch, and as a fraction of the FMA peak."""
    peaks = measure_fma_peaks(max(thread_counts))
    print("FMA peak:", ", ".join(f"{peaks[n] / 1e9:.0f} G/s on {n}" for n in thread_counts))
    print_header("Images", "Threads", "Images/s", "PyTorch", "Speedup", "Scaling", "Of FMA peak")
    speedups: dict[int, dict[str, float]] = {n: {} for n in thread_counts}
    for name, (model, images) in _fit_models(options).items():
        serial_baseline = TorchPCANet(model, 1).tune(images)
        functions: dict[tuple[int, str], Callable[[], object]] = {}
        for n in thread_counts:
            variants = {
                "pcanet": copy.copy(model).set_params(n_threads=n),
                "torch": serial_baseline,
            }
            if n > 1:  # Multithreaded tuning is noisy, so also replicate the serial optimum.
                variants["torch"] = TorchPCANet(model, n).tune(images)
                variants["replicas"] = serial_baseline.copy_with_config(n, n_workers=n)
            functions |= {(n, key): partial(x.transform, images) for key, x in variants.items()}
        check = partial(match_histograms, tolerance=1e-3)
        seconds = time_interleaved(functions, check=check, warm_each_round=True)
        for n in thread_counts:
            baseline_seconds = min(
                t for (k, key), t in seconds.items() if k <= n and key != "pcanet"
            )
            rates = len(images) / seconds[n, "pcanet"], len(images) / baseline_seconds
            speedups[n][name] = rates[0] / rates[1]
            print_row(
                name,
                n,
                *(f"{rate:,.{int(rate < 100)}f}" for rate in rates),
                f"{speedups[n][name]:.1f}x",
                f"{seconds[thread_counts[0], 'pcanet'] / seconds[n, 'pcanet']:.2f}",
                f"{rates[0] * count_multiply_adds(model) / peaks[n]:.0%}",
            )
    if plot:
        _plot_speedups(speedups, plot)


def _fit_models(options: RunOptions) -> dict[str, tuple[PCANet, np.ndarray]]:
    digits = load_official_split(options, "MNIST").x_train[:10_000]
    scenes, photos = (load_archive(options, name)[0] for name in ("EuroSAT", "RESISC45 photos"))
    mosaic = np.concatenate([np.concatenate(photos[i : i + 6], axis=1) for i in range(0, 24, 6)])
    height, width = options.select((1000, 1500), quick=(100, 150))
    large_image = np.array(Image.fromarray(mosaic[:height, :width]).convert("L"))
    cifar_model = presets.get("cifar10").features.set_params(norm="hellinger")
    workloads = {
        "MNIST": (PCANet(), digits),
        "32x32 color, CIFAR-10 network": (cifar_model, scenes[::10, :32, :32].copy()),
        "256x256 color": (PCANet(), photos[:: options.select(2, quick=24)].copy()),
        f"{width}x{height}": (PCANet(), large_image[None]),
    }
    fitted_workloads = {
        f"{name}, {len(x):,}": (model.fit(x), x) for name, (model, x) in workloads.items()
    }
    return fitted_workloads | {"MNIST, 1": (workloads["MNIST"][0], digits[:1])}


def _plot_speedups(speedups: dict[int, dict[str, float]], path: Path) -> None:
    figure = Figure(figsize=(8, 3.2), layout="constrained")
    axes, bar_height = figure.subplots(), 0.8 / len(speedups)
    for index, (n_threads, values) in enumerate(speedups.items()):
        positions = np.arange(len(values)) + (index + 0.5) * bar_height - 0.4
        label = "1 thread" if n_threads == 1 else f"{n_threads} threads"
        bars = axes.barh(positions, list(values.values()), bar_height, label=label)
        axes.bar_label(bars, fmt="%.1fx", padding=2)
        axes.set_yticks(range(len(values)), list(values))
    axes.set_xlabel("Speedup of PCANet.transform over tuned PyTorch")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper right", ncols=len(speedups), frameon=False)
    figure.savefig(path, dpi=100)


@register_benchmark("speed.fit")
def time_fit(options: RunOptions) -> None:
    """Time and working memory of PCANet.fit and PCANet.transform on MNIST."""
    digits, model = load_official_split(options, "MNIST").x_train, PCANet()
    functions: dict[str, Callable[[], object]]
    functions = {"fit": partial(model.fit, digits), "transform": partial(model.transform, digits)}
    print_header(f"{len(digits):,} MNIST images", "Seconds")
    for name, seconds in time_interleaved(functions, check=None, warm_each_round=True).items():
        print_row(name, f"{seconds:.2f}")
    mostly_blank = digits * (np.arange(len(digits)) % 20 == 0)[:, None, None]
    print_header("Images", "Peak MB beyond input and output")
    for name, images in ("MNIST", digits), ("95% blank", mostly_blank):
        for count in options.select([6000, 60_000], quick=[len(images)]):
            working_bytes = run_in_subprocess(_measure_working_memory, images[:count])
            print_row(f"{name}, {count:,}", round(working_bytes / 1e6))


def _measure_working_memory(images: np.ndarray) -> int:
    run = measure_call(partial(PCANet().fit_transform, images))
    output_bytes = int(run.result.data.nbytes + run.result.indices.nbytes)
    return run.peak_bytes - run.initial_bytes - output_bytes


@register_benchmark("speed.hyperspectral")
def time_hyperspectral_fit(options: RunOptions) -> None:
    """PCANet.fit on 200 bands. Noise is the worst case, because its eigenvalues are clustered."""
    rng, n_bands = np.random.default_rng(0), options.select(200, quick=5)
    noise = rng.normal(size=(8, 32, 32, n_bands))
    spectra = rng.normal(size=(3, n_bands)).cumsum(axis=1)
    print_header(f"Eight 32x32 images of {n_bands} bands", "Seconds", "Peak GB")
    for name, images in ("Scenes", crop_photos(8, 32) @ spectra + noise), ("Noise", noise):
        run = run_in_subprocess(measure_call, partial(PCANet().fit, images))
        print_row(name, f"{run.seconds:.1f}", f"{run.peak_bytes / 1e9:.2f}")


@register_benchmark("speed.neighbors")
def time_neighbors(options: RunOptions) -> None:
    """ChiSquareNeighbors on a gallery of 38 faces, next to the transform of the queries."""
    images = open_directory(options, "Yale B")
    train, test = split_directory("Yale B", images)
    gallery, queries = (np.stack(list(images[indices])) for indices in (train, test[::18][:128]))
    extractors = {
        "`faces`": presets.get("faces").features,
        "the paper's, 8x6": PCANet(patch_size=5, block_size=(8, 6), block_overlap=0, norm=None),
    }
    print_header("Blocks", "Batch size", "Transform, ms per query", "Search", "Ratio")
    for name, extractor in extractors.items():
        gallery_features = extractor.fit_transform(gallery)
        model = ChiSquareNeighbors().fit(gallery_features, np.arange(len(gallery)))
        for batch in queries, queries[:1]:
            features = extractor.transform(batch)
            kernel = additive_chi2_kernel(features[[0]].toarray(), gallery_features.toarray())
            np.testing.assert_allclose(model.kneighbors(features)[0][0, 0], -kernel.max(), 1e-2)
            functions = {
                "transform": partial(extractor.transform, batch),
                "search": partial(model.predict, features),
            }
            seconds = time_interleaved(functions, check=None, rounds=5, warm_each_round=True)
            cells = (f"{1e3 * value / len(batch):.2f}" for value in seconds.values())
            print_row(name, len(batch), *cells, f"{seconds['search'] / seconds['transform']:.0%}")
