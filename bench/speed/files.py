"""Feature extraction from JPEG files, the CLI's start-up time, and Dask."""

import os
import subprocess
import sys
import tempfile
import time
import zipfile
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np
from PIL import Image
lazy import dask.array
lazy import distributed

import pcanet
from pcanet import PCANet, presets, shards
from pcanet.io import open_images

from ..datasets.images import ARCHIVES, load_archive, load_official_split
from ..measure import measure_call, run_in_subprocess, time_interleaved
from ..registry import RunOptions, register_benchmark
from ..tables import print_header, print_row


@contextmanager
def _unpack_archive(options: RunOptions, name: str, repeats: int) -> Iterator[Path]:
    """Yield a temporary directory whose subdirectory `images` repeats the archive's files."""
    with (
        tempfile.TemporaryDirectory() as directory,
        zipfile.ZipFile(options.get_path(ARCHIVES[name])) as archive,
    ):
        members = archive.namelist()[: options.select(None, quick=8)]
        for index in range(options.select(repeats, quick=1)):
            archive.extractall(Path(directory, "images", str(index)), members)
        yield Path(directory)


def decode_files(paths: list[Path], n_threads: int, keep: bool = True) -> list[np.ndarray]:
    """Decode `paths` with Pillow, and return the images in order if `keep` is true."""

    def decode_chunk(chunk: np.ndarray) -> deque[np.ndarray]:
        return deque((np.asarray(Image.open(path)) for path in chunk), None if keep else 0)

    with ThreadPoolExecutor(n_threads) as pool:
        chunks = pool.map(decode_chunk, np.array_split(np.array(paths), n_threads))
        return [image for chunk in chunks for image in chunk]


def _extract_shards(model: PCANet, directory: Path) -> None:
    shards.extract(model, open_images(directory / "images"), tempfile.mkdtemp(dir=directory))


def _transform_batches(model: PCANet, images: np.ndarray) -> None:
    deque(model.iter_transform(images, max(16, 2**20 // images[0].size)), maxlen=0)


def _time_rewriting(directory: Path) -> tuple[int, float]:
    """Return the size of the shards in `directory`, and the time to write and sync copies."""
    byte_count, seconds = 0, 0.0
    for path in sorted(directory.glob("shard-*")):
        content, start_time = path.read_bytes(), time.perf_counter()
        with open(path.with_suffix(".copy"), "wb") as file:
            byte_count += file.write(content)
            os.fsync(file.fileno())
        seconds += time.perf_counter() - start_time
        path.unlink()  # The next copy reuses its pages.
    return byte_count, seconds


@register_benchmark("speed.extract")
@click.option("--rounds", default=3, help="The number of timed rounds.")
def time_extraction(options: RunOptions, rounds: int) -> None:
    """Extraction from JPEG files to shards, against decoding plus transforming in memory."""
    print_header(
        "JPEG files",
        "Preset",
        "Decode, s",
        "Transform, s",
        "Extract, s",
        "Efficiency",
        "Output, MB",
        "Disk alone, s",
    )
    for name, repeats in ("EuroSAT", 1), ("RESISC45 photos", 5):
        for preset in "digits", "scenes":
            with _unpack_archive(options, name, repeats) as directory:
                images = np.stack(list(open_images(directory / "images")))
                paths = sorted(directory.rglob("*.jpg"))
                model = presets.get(preset).features.fit(images)
                functions: dict[str, partial[Any]] = {
                    **{f"decode {n}": partial(decode_files, paths, n, keep=False) for n in (1, 2)},
                    "transform": partial(_transform_batches, model, images),
                    "extract": partial(_extract_shards, model, directory),
                }
                seconds = time_interleaved(functions, check=None, rounds=rounds)
                *decode, transform, extract = seconds.values()
                byte_count, disk_seconds = _time_rewriting(next(directory.glob("tmp*")))
            print_row(
                f"{len(images):,} of {images.shape[1]}x{images.shape[2]}",
                "default" if preset == "digits" else preset,
                *(f"{seconds:.2f}" for seconds in (min(decode), transform, extract)),
                f"{(min(decode) + transform) / extract:.0%}",
                f"{byte_count / 1e6:,.0f}",
                f"{disk_seconds:.2f}",
            )


@register_benchmark("speed.extract-memory")
def measure_extraction_memory(options: RunOptions) -> None:
    """Peak memory of extraction from 5,000 and 50,000 files."""
    print_header("Files", "Peak MB")
    model = presets.get("scenes").features.fit(load_archive(options, "EuroSAT")[0])
    for repeats in options.select((1, 10), quick=(1,)):
        with _unpack_archive(options, "EuroSAT", repeats) as directory:
            run = run_in_subprocess(measure_call, partial(_extract_shards, model, directory))
            print_row(f"{len(list(directory.rglob('*.jpg'))):,}", round(run.peak_bytes / 1e6))


@register_benchmark("speed.startup")
def time_startup(options: RunOptions) -> None:
    """Duration of `pcanet --help`."""
    command = [sys.executable, "-m", "pcanet", "--help"]
    functions = {"help": partial(subprocess.run, command, check=True, capture_output=True)}
    seconds = time_interleaved(functions, check=None, rounds=options.select(5, quick=1))
    print_header("Command", "Seconds")
    print_row("`pcanet --help`", f"{seconds['help']:.2f}")


@register_benchmark("speed.dask")
def time_dask(options: RunOptions) -> None:
    """Two single-threaded Dask workers on this machine against two local threads."""
    print_header("Task", "Two Dask workers, s", "Two threads, s", "Efficiency")
    with (
        _unpack_archive(options, "RESISC45 photos", 10) as directory,
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, dashboard_address=None
        ) as cluster,
        distributed.Client(cluster),
    ):
        files = open_images(directory / "images")
        digits = load_official_split(options, "MNIST").x_train
        chunks = dask.array.from_array(digits, (5000, -1, -1)).persist()
        model = presets.get("scenes").features.fit(files)
        extract = partial(shards.extract, model, files, directory / "shards", force=True)
        runner = partial(pcanet.dask.run_on_cluster, cluster.scheduler_address)
        fit, transform = partial(pcanet.dask.fit, PCANet()), partial(pcanet.dask.transform, model)
        tasks: dict[str, tuple[partial[Any], partial[Any]]] = {
            "fit, MNIST": (partial(fit, chunks), partial(PCANet().fit, digits)),
            "fit, JPEG files": (partial(fit, files), partial(PCANet().fit, files)),
            "transform, JPEG files": (partial(transform, files), partial(model.transform, files)),
            "extract, JPEG files": (partial(extract, runner=runner), extract),
        }
        assert (transform(files[:50]) != model.transform(files[:50])).nnz == 0
        for name, functions in tasks.items():
            dask_seconds, local_seconds = time_interleaved(
                dict(enumerate(functions)), check=None
            ).values()
            print_row(
                name,
                f"{dask_seconds:.2f}",
                f"{local_seconds:.2f}",
                f"{local_seconds / dask_seconds:.0%}",
            )
