"""Writing one shard, and checking that a shard on disk is complete.

A shard's metadata holds the skipped images and the size of its LIBSVM file. It is stored inside an
.npz shard, and in a JSON sidecar of an .npy shard.
"""

import json
import os
import sys
import threading
import zlib
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO
from zipfile import BadZipFile, ZipFile

import numpy as np
import scipy.sparse
from sklearn.datasets import dump_svmlight_file

from .._images.sources import ImageSource
from .._runtime.types import Array
from .._sparse.csr import FeatureMatrix
from .._tasks.classify.pipelines import FeatureChain
from ..io import BadImageError
from ..io.files import find_valid_images
from ..io.writing import open_atomically

_METADATA_KEYS = ("skipped", "libsvm_bytes")
_CSR_ATTRIBUTES = ("data", "indices", "indptr", "shape")


@dataclass(frozen=True)
class ShardTask:
    """The picklable inputs from which a worker writes one shard."""

    chain: FeatureChain
    source: ImageSource
    path: Path
    skip_bad: bool
    libsvm_labels: Array | None

    def write(self, compute_slots: threading.Semaphore | None = None) -> int:
        """Write the shard and return its image count. The features, written last, complete it.

        `compute_slots` is held during the computation, but not during the writes.
        """
        with compute_slots or nullcontext():
            features, indices, errors = self._compute_features()
        metadata: dict[str, Any] = {"skipped": json.dumps(errors)}
        if self.libsvm_labels is not None:
            with open_atomically(self.path.with_suffix(".svm")) as file:
                if len(indices):
                    dump_svmlight_file(
                        features, self.libsvm_labels[indices], file, zero_based=False
                    )
                metadata["libsvm_bytes"] = file.tell()
            _drop_page_cache(self.path.with_suffix(".svm"))
        if isinstance(features, np.ndarray):
            with open_atomically(self.path.with_suffix(".json")) as file:
                file.write(json.dumps(metadata).encode())
            with open_atomically(self.path) as file:
                np.save(file, features)
        else:
            # This is the layout of scipy.sparse.save_npz, with the metadata added.
            contents = {name: getattr(features, name) for name in _CSR_ATTRIBUTES}
            with open_atomically(self.path) as file:
                _write_npz(file, contents | {"format": b"csr"} | metadata)
        _drop_page_cache(self.path)
        return len(self.source)

    def _compute_features(self) -> tuple[FeatureMatrix, Array, dict[int, str]]:
        """Return the features, the indices of their images, and the others' errors by index."""
        try:
            return self.chain.transform(self.source), np.arange(len(self.source)), {}
        except BadImageError:
            if not self.skip_bad:
                raise
        indices, errors = find_valid_images(self.source, self.chain.transform)
        if len(indices):
            return self.chain.transform(self.source.select(indices)), indices, errors
        extractor = self.chain.features.extractor_
        create_empty = np.empty if extractor.is_dense else scipy.sparse.csr_array
        return create_empty((0, extractor.n_columns), dtype=np.float32), indices, errors


def _write_npz(file: BinaryIO, values: dict[str, Any]) -> None:
    """Write what `np.savez` does, without its copy of each array."""
    with ZipFile(file, "w") as archive:
        for name, value in values.items():
            array = np.asarray(value, order="C")
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                header = np.lib.format.header_data_from_array_1_0(array)
                np.lib.format.write_array_header_1_0(member, header)
                member.write(array.reshape(-1).view(np.uint8).data)


def load_shard(path: Path) -> FeatureMatrix:
    """Read the features of a shard, or raise ValueError if it is damaged."""
    try:
        if path.suffix == ".npy":
            return np.load(path)
        with open(path, "rb") as file:
            features = scipy.sparse.load_npz(file)
        features.check_format()
        return features
    except (EOFError, BadZipFile, KeyError, ValueError, zlib.error) as error:
        raise ValueError(f"{path} is damaged ({error}); delete it, and extract again") from None


def _drop_page_cache(path: Path) -> None:
    """Free the cached pages of `path`; the next shard reuses them faster than new ones."""
    if sys.platform == "linux":
        with open(path, "rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def read_skipped_images(path: Path, libsvm: bool) -> dict[int, str] | None:
    """Return the skipped images' errors by index, or None if a file is missing or truncated."""
    try:
        metadata = _read_metadata(path)
        if libsvm:
            size = path.with_suffix(".svm").stat().st_size
            if size != metadata.get("libsvm_bytes", size):
                return None
        return {int(index): message for index, message in json.loads(metadata["skipped"]).items()}
    except FileNotFoundError, EOFError, BadZipFile, KeyError, ValueError, zlib.error:
        return None


def _read_metadata(path: Path) -> dict[str, Any]:
    if path.suffix == ".npy":
        np.lib.format.open_memmap(path, "r")  # This raises for a truncated file.
        return dict(json.loads(path.with_suffix(".json").read_bytes()))
    with ZipFile(path) as archive:
        names = (name for name in _METADATA_KEYS if f"{name}.npy" in archive.namelist())
        return {
            name: np.lib.format.read_array(archive.open(f"{name}.npy")).item() for name in names
        }
