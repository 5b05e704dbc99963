"""Writes the missing shards of an extraction, and then its manifest."""

import math
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tqdm import tqdm

from .._images.sources import ImageSource
from .._runtime.arrays import split_range
from .._runtime.types import Array
from .._tasks.classify.pipelines import FeatureChain
from ..io.writing import TEMPORARY_FILE_GLOB, write_csv
from .metadata import MANIFEST_FILE, ExtractionMetadata
from .shard import ShardTask, read_skipped_images

# Calls a function on each task, locally or remotely, and yields the results in any order.
type Runner = Callable[[Callable[[ShardTask], int], Iterable[ShardTask]], Iterable[int]]

_N_WRITING_THREADS = 2


@dataclass(frozen=True)
class ExtractionJob:
    """The inputs and options of one extraction."""

    metadata: ExtractionMetadata
    chain: FeatureChain
    source: ImageSource
    libsvm_labels: Array | None
    skip_bad: bool
    n_threads: int
    verbose: bool
    runner: Runner | None

    def write_missing_files(self, directory: Path) -> dict[str, int]:
        """Complete the extraction in `directory`, and return the counts of `extract`."""
        for path in directory.glob(TEMPORARY_FILE_GLOB):
            path.unlink()
        self.metadata.write(directory)
        shard_slices = self.plan_shards(directory)
        missing_shards = {
            path: indices
            for path, indices in shard_slices.items()
            if read_skipped_images(path, self.metadata.libsvm) is None
        }
        if missing_shards:
            (directory / MANIFEST_FILE).unlink(missing_ok=True)
            self._write_shards(missing_shards)

        skipped_images = {}
        for path in shard_slices:
            if (errors := read_skipped_images(path, self.metadata.libsvm)) is None:
                raise FileNotFoundError(f"{path} is missing; all workers must share its directory")
            skipped_images[path] = errors
        if not (directory / MANIFEST_FILE).exists():
            header = ("row", "shard", "shard_row", "path", "label", "error")
            rows = self._iter_manifest_rows(shard_slices, skipped_images)
            write_csv(directory / MANIFEST_FILE, header, rows)
        n_skipped = sum(map(len, skipped_images.values()))
        n_shards = len(shard_slices)
        return self.count_outputs(n_shards, n_shards - len(missing_shards), n_skipped)

    def count_outputs(self, n_shards: int, n_kept: int, n_skipped: int) -> dict[str, int]:
        """Return the result of `extract`."""
        return {
            "rows": len(self.source) - n_skipped,
            "features": self.metadata.n_features,
            "shards": n_shards,
            "shards_kept": n_kept,
            "skipped": n_skipped,
        }

    def plan_shards(self, directory: Path) -> dict[Path, slice]:
        """Return the path of each shard, and the indices of its images."""
        shard_slices = split_range(len(self.source), self.metadata.shard_size)
        return {
            directory / self.metadata.get_shard_name(shard_index): image_slice
            for shard_index, image_slice in enumerate(shard_slices)
        }

    def _iter_tasks(self, shard_slices: dict[Path, slice], n_threads: int) -> Iterator[ShardTask]:
        """Yield single-threaded tasks, except that a last incomplete round shares `n_threads`."""
        n_last = len(shard_slices) % n_threads
        chain = self.chain.with_thread_count(1)
        for shard_index, (path, image_slice) in enumerate(shard_slices.items()):
            if shard_index == len(shard_slices) - n_last:
                chain = self.chain.with_thread_count(math.ceil(n_threads / n_last))
            labels = None if self.libsvm_labels is None else self.libsvm_labels[image_slice]
            source = self.source._select_detached(image_slice)
            yield ShardTask(chain, source, path, self.skip_bad, labels)

    def _write_locally(self, shard_slices: dict[Path, slice]) -> Iterator[int]:
        """Compute one shard per core, while further threads wait for the disk."""
        write = partial(ShardTask.write, compute_slots=threading.Semaphore(self.n_threads))
        tasks = self._iter_tasks(shard_slices, self.n_threads)
        n_workers = self.n_threads + _N_WRITING_THREADS
        with ThreadPoolExecutor(n_workers) as executor:
            yield from executor.map(write, tasks, buffersize=n_workers + 1)

    def _write_shards(self, shard_slices: dict[Path, slice]) -> None:
        image_counts = (
            self.runner(ShardTask.write, self._iter_tasks(shard_slices, 1))
            if self.runner
            else self._write_locally(shard_slices)
        )
        total_count = len(self.source)
        completed_count = total_count - sum(
            indices.stop - indices.start for indices in shard_slices.values()
        )
        with tqdm(
            total=total_count, initial=completed_count, unit=" images", disable=not self.verbose
        ) as bar:
            for image_count in image_counts:
                bar.update(image_count)

    def _iter_manifest_rows(
        self, shard_slices: dict[Path, slice], skipped_images: dict[Path, dict[int, str]]
    ) -> Iterator[tuple[object, ...]]:
        row_index, labels = 0, self.source._labels_if_valid
        for path, image_slice in shard_slices.items():
            first_row = row_index
            for offset, image_index in enumerate(range(image_slice.start, image_slice.stop)):
                name = self.source.name(image_index)
                label = "" if labels is None else labels[image_index]
                if offset in skipped_images[path]:
                    yield "", "", "", name, label, skipped_images[path][offset]
                else:
                    yield row_index, path.name, row_index - first_row, name, label, ""
                    row_index += 1
