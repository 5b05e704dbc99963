"""Embeddings from archives and Parquet files to Parquet, and search in the result."""

# mypy: disable-error-code="import-not-found, import-untyped"

import io
import itertools
import json
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
import zipfile
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np
import psutil
from PIL import Image
from sklearn.preprocessing import normalize
lazy import faiss
lazy import pyarrow as pa
lazy import pyarrow.parquet as pq
lazy import webdataset

from pcanet import Embedding, MomentNet, save, shards
from pcanet._heads.cosine import search_by_cosine
from pcanet._runtime.threads import resolve_thread_count
from pcanet.io import open_images

from ..datasets.images import open_directory
from ..measure import time_call, time_interleaved
from ..registry import RunOptions, register_benchmark
from ..tables import print_header, print_row
lazy from ..baselines.int8_resnet import Int8ResNet, quantize_model, read_jpeg

type Samples = list[tuple[bytes, int]]

_IMAGES_PER_TAR = 2000
_POLL_SECONDS = 0.05


def _encode_samples(options: RunOptions) -> Samples:
    """Return up to one tar file's worth of UC Merced as 256x256 JPEGs, with class indices."""
    source = open_directory(options, "UC Merced")[:_IMAGES_PER_TAR]
    samples = []
    for image, label in zip(source, np.unique(source.labels, return_inverse=True)[1], strict=True):
        Image.fromarray(image).resize((256, 256)).save(file := io.BytesIO(), "JPEG", quality=90)
        samples.append((file.getvalue(), int(label)))
    return samples


def _write_tar_shards(directory: Path, samples: Samples, shard_count: int) -> Path:
    """Write `samples` as a WebDataset shard, and copy it."""
    directory.mkdir()
    with tarfile.open(first_path := directory / "00000.tar", "w") as archive:
        for index, (content, label) in enumerate(samples):
            for suffix, data in ("cls", str(label).encode()), ("jpg", content):
                member = tarfile.TarInfo(f"{index:06}.{suffix}")
                member.size, member.mtime = len(data), 0.5  # `webdataset` also needs pax headers.
                archive.addfile(member, io.BytesIO(data))
    for index in range(1, shard_count):
        shutil.copy(first_path, directory / f"{index:05}.tar")
    return directory


def _write_sources(directory: Path, samples: Samples) -> dict[str, Path]:
    """Write the same images in each input format."""
    files = {f"{label:02}/{index:06}.jpg": data for index, (data, label) in enumerate(samples)}
    paths = {"directory": directory / "images"}
    for name, content in files.items():
        (directory / "images" / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / "images" / name).write_bytes(content)
    paths["tar, WebDataset"] = _write_tar_shards(directory / "tar", samples, 1)
    for title, method in (
        ("zip, stored", zipfile.ZIP_STORED),
        ("zip, Deflate", zipfile.ZIP_DEFLATED),
    ):
        paths[title] = directory / f"{method}.zip"
        with zipfile.ZipFile(paths[title], "w", method) as archive:
            for name, content in files.items():
                archive.writestr(name, content)
    cells = [{"bytes": content, "path": name} for name, content in files.items()]
    table = pa.table({"image": cells, "label": [label for _, label in samples]})
    for title, size in ("Parquet, row groups of 100", 100), ("Parquet, one row group", None):
        paths[title] = directory / f"{size}.parquet"
        pq.write_table(table, paths[title], row_group_size=size)
    return paths


@register_benchmark("speed.sources")
@click.option("--rounds", default=3, help="The number of timed rounds.")
def time_sources(options: RunOptions, rounds: int) -> None:
    """The default embedding of the same JPEGs from each input format, to a Parquet file."""
    samples = _encode_samples(options)
    model = Embedding().fit([content for content, _ in samples[::16]])
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)

        def extract_features(path: Path) -> np.ndarray:
            shards.extract(model, open_images(path), directory / "out.parquet", force=True)
            return np.asarray(shards.load_features(directory / "out.parquet")[0])

        paths = _write_sources(directory, samples)
        functions = {title: partial(extract_features, path) for title, path in paths.items()}
        seconds = time_interleaved(functions, check=np.array_equal, rounds=rounds)
    print_header(f"{len(samples):,} JPEGs in", "Images/s", "Of the fastest")
    for title, duration in seconds.items():
        print_row(
            title, f"{len(samples) / duration:,.0f}", f"{min(seconds.values()) / duration:.0%}"
        )


def _run_command(*arguments: object, kill_at: Path | None = None) -> tuple[float, int]:
    """Run `pcanet` until it ends or `kill_at` exists. Return its seconds and its peak RSS."""
    command = [sys.executable, "-m", "pcanet", *map(str, arguments)]
    start_time, peak_bytes = time.perf_counter(), 0
    with psutil.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak_bytes = max(peak_bytes, process.memory_info().rss)
            if kill_at and kill_at.exists():
                process.kill()
            time.sleep(_POLL_SECONDS)
    assert (process.returncode != 0) == (kill_at is not None), process.returncode
    return time.perf_counter() - start_time, peak_bytes


def _time_baseline(shard_path: Path, samples: Samples, output: Path) -> float:
    """Return the images/s of WebDataset and int8 ResNet-18, without its start-up and tuning."""
    n_threads, count = resolve_thread_count(None), len(samples) // 2
    images = np.stack([read_jpeg(io.BytesIO(content)) for content, _ in samples[::16]])
    network = Int8ResNet(quantize_model(list(images)), n_threads).tune(images)

    def extract_features() -> None:
        dataset = webdataset.WebDataset(str(shard_path), shardshuffle=False)
        records: list[Any] = list(
            itertools.islice(dataset.to_tuple("__key__", "cls", "jpg"), count)
        )
        keys, labels, contents = zip(*records, strict=True)
        with ThreadPoolExecutor(n_threads) as executor:
            files = map(io.BytesIO, contents)
            features = network.transform(executor.map(read_jpeg, files, buffersize=4 * n_threads))
        embeddings = pa.FixedSizeListArray.from_arrays(features.ravel(), features.shape[1])
        columns = {"path": keys, "label": list(map(int, labels)), "embedding": embeddings}
        pq.write_table(pa.table(columns), output)

    return count / time_call(extract_features)[1]


@register_benchmark("speed.webdataset")
@click.option("--shards", "shard_count", default=50, help="The number of tars of 2,000 JPEGs.")
@click.option("--resume", is_flag=True, help="In place of the baseline, kill a run and resume it.")
def time_webdataset(options: RunOptions, shard_count: int, resume: bool) -> None:
    """`pcanet extract` from tar shards to Parquet, against WebDataset and int8 ResNet-18."""
    samples, shard_count = _encode_samples(options), options.select(shard_count, quick=20)
    model = Embedding().fit([content for content, _ in samples[::4]])
    expected = model.transform([content for content, _ in samples])
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        data, output = (
            _write_tar_shards(directory / "tar", samples, shard_count),
            directory / "a.parquet",
        )
        save(model, directory / "model")
        arguments = "extract", directory / "model", data, "-o", output
        if resume:
            middle_index = len(samples) * shard_count // 1024
            _run_command(
                *arguments, kill_at=directory / f".a.parquet.shards/shard-{middle_index:05}.npy"
            )
            assert not output.exists()
        seconds, peak_bytes = _run_command(*arguments)
        features = shards.load_features(output)[0]
        assert np.array_equal(features, np.tile(expected, (shard_count, 1)))
        if resume:
            click.echo(f"The resumed run gave the expected {len(features):,} rows.")
            return
        baseline_speed = _time_baseline(data / "00000.tar", samples, directory / "b.parquet")
    speed = len(features) / seconds
    print_header("JPEGs", "pcanet, images/s", "Peak MB", "Baseline, images/s", "Speedup")
    cells = (f"{value:,.0f}" for value in (len(features), speed, peak_bytes / 1e6, baseline_speed))
    print_row(*cells, f"{speed / baseline_speed:.1f}x")


def _write_random_shards(_: object, tasks: Iterable[Any]) -> Iterator[int]:
    """Stand in for the workers of an extraction, which would take minutes."""
    rng = np.random.default_rng(1)
    for task in tasks:
        vectors = rng.random((len(task.source), 256), np.float32) - np.float32(0.5)
        np.save(task.path, normalize(vectors, copy=False))
        task.path.with_suffix(".json").write_text(json.dumps({"skipped": "{}"}))
        yield len(vectors)


@register_benchmark("speed.search")
def time_search(options: RunOptions) -> None:
    """Exact search in a million random unit vectors from Parquet, against faiss's flat index."""
    rng, count = np.random.default_rng(0), options.select(1_000_000, quick=3000)
    images, queries = (rng.integers(0, 256, (n, 8, 8), np.uint8) for n in (count, 20))
    model = Embedding(256, MomentNet([6], cells=2), augment=False).fit(images[:512])
    with tempfile.TemporaryDirectory() as directory_name:
        model_path, query_path, output = (
            Path(directory_name, name) for name in ("model", "query.png", "a.parquet")
        )
        save(model, model_path)
        Image.fromarray(queries[0]).save(query_path)
        shards.extract(
            model, open_images(images), output, shard_size=1 << 14, runner=_write_random_shards
        )
        (features, _), load_seconds = time_call(partial(shards.load_features, output))
        command_seconds, peak_bytes = _run_command("search", model_path, query_path, "--in", output)
    index = faiss.IndexFlatIP(features.shape[1])
    index.add(features)
    blocks = np.array_split(features, max(1, count >> 14))
    n_threads = resolve_thread_count(None)

    def search(query_images: np.ndarray) -> np.ndarray:
        return search_by_cosine(model.transform(query_images), blocks, 10, n_threads)[1]

    def search_with_faiss(query_images: np.ndarray) -> np.ndarray:
        return np.asarray(index.search(model.transform(query_images), 10)[1])

    agreement = np.mean(search(queries) == search_with_faiss(queries))
    functions = {
        "pcanet": partial(search, queries[:1]),
        "faiss": partial(search_with_faiss, queries[:1]),
    }
    seconds = time_interleaved(functions, check=np.array_equal)
    print_header(f"{count:,} embeddings", "Result")
    print_row("`load_features`", f"{load_seconds:.1f} s")
    print_row(
        "One query after loading; in faiss", "; ".join(f"{x:.2f} s" for x in seconds.values())
    )
    print_row("Top 10 of 20 queries equal to faiss's", f"{agreement:.0%}")
    print_row("`pcanet search`, one query", f"{command_seconds:.1f} s, {peak_bytes / 1e6:.0f} MB")
