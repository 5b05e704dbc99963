"""Reads a finished extraction, from a directory of shards or from a Parquet file."""

import csv
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from .._runtime.memory import allocate_array
from .._runtime.types import Array, PathLike
from .._sparse.csr import FeatureMatrix, join_rows
from .._tasks.classify.pipelines import FeatureChain
from ..io.writing import unescape_cell
from ..persistence import compute_fingerprint
from .metadata import FORMAT_VERSION, MANIFEST_FILE, METADATA_FILE, ExtractionMetadata
from .shard import load_shard
lazy from .parquet_file import iter_parquet_features, read_parquet_manifest, read_parquet_metadata


def is_parquet_path(path: Path) -> bool:
    return path.suffix.lower() == ".parquet" and not path.is_dir()


@dataclass(frozen=True)
class Extraction:
    """The metadata and the manifest of an extraction, whose features are read on demand."""

    path: Path
    metadata: ExtractionMetadata
    manifest: Array

    @classmethod
    def open(cls, path: Path) -> Self | None:
        """Open the extraction at `path`, or return None if `path` holds something else."""
        is_parquet = is_parquet_path(path)
        metadata = read_parquet_metadata(path) if is_parquet else ExtractionMetadata.read(path)
        if metadata is None:
            return None
        paths, labels = (
            read_parquet_manifest(path) if is_parquet else _read_manifest(path, metadata)
        )
        manifest = np.empty(len(paths), [("path", object), ("label", labels.dtype)])
        manifest["path"], manifest["label"] = paths, labels
        return cls(path, metadata, manifest)

    def files(self) -> list[Path]:
        if is_parquet_path(self.path):
            return [self.path]
        return [self.path / name for name in (METADATA_FILE, *self.metadata.list_files())]

    def check_model(self, chain: FeatureChain) -> None:
        """Raise unless the features are those of `chain`."""
        if self.metadata.version < FORMAT_VERSION:
            cause = f"has format version {self.metadata.version}, so its model cannot be verified"
        elif self.metadata.model_fingerprint != compute_fingerprint(chain.steps):
            cause = "holds the features of another model"
        else:
            return
        raise ValueError(f"{self.path} {cause}; extract them again with this model")

    def iter_features(self) -> Iterator[FeatureMatrix]:
        """Yield consecutive blocks of rows, and check that they match the manifest."""
        metadata, row_count = self.metadata, 0
        if is_parquet_path(self.path):
            blocks = iter_parquet_features(self.path, metadata.n_features)
        else:
            names = map(metadata.get_shard_name, range(metadata.n_shards))
            blocks = (load_shard(self.path / name) for name in names)
        for block in blocks:
            row_count += block.shape[0]
            if block.shape[1:] != (metadata.n_features,) or row_count > len(self.manifest):
                raise self._make_mismatch_error()
            yield block
        if row_count != len(self.manifest):
            raise self._make_mismatch_error()

    def _make_mismatch_error(self) -> ValueError:
        return ValueError(
            f"{self.path} should hold {len(self.manifest):,} rows of {self.metadata.n_features:,} "
            "features, but its shards differ; extract again with --force"
        )


def load_features(path: PathLike) -> tuple[FeatureMatrix, Array]:
    """Load the features that `extract` wrote, with the path and the label of each row.

    Parameters
    ----------
    path : path-like
        A .parquet file, or a directory of shards of any format version.

    Returns
    -------
    features : ndarray or CSR matrix of shape (n_rows, n_features), dtype float32
        The features, which are sparse if the model's are.
    manifest : structured ndarray of shape (n_rows,)
        The fields "path" and "label" of each row. A label is a number or text, and "" for an
        unlabeled image. Skipped images have no row. ``pandas.DataFrame(manifest)`` converts it.

    Raises
    ------
    FileNotFoundError
        If `path` or one of its shards does not exist.
    ValueError
        If `path` is not an extraction, or is unfinished or damaged.

    Examples
    --------
    >>> from tempfile import TemporaryDirectory
    >>> import numpy as np
    >>> from pcanet import MomentNet, shards
    >>> from pcanet.io import open_images
    >>> source = open_images(np.random.default_rng(0).random((3, 12, 12)), ["a", "b", "a"])
    >>> with TemporaryDirectory() as directory:
    ...     counts = shards.extract(MomentNet([3]).fit(source), source, directory)
    ...     features, manifest = shards.load_features(directory)
    >>> len(features), manifest["label"].tolist()
    (3, ['a', 'b', 'a'])
    """
    path = Path(path)
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist")
    extraction = Extraction.open(path)
    if extraction is None:
        raise ValueError(
            f"{path} was not written by pcanet extract; expected its .parquet file, or a "
            f"directory with {METADATA_FILE}"
        )
    if not extraction.metadata.is_dense:
        return join_rows(list(extraction.iter_features())), extraction.manifest
    shape = len(extraction.manifest), extraction.metadata.n_features
    features, start = allocate_array(shape, np.float32, "read the files one part at a time"), 0
    for block in extraction.iter_features():
        features[start : start + len(block)] = block
        start += len(block)
    return features, extraction.manifest


def _read_manifest(directory: Path, metadata: ExtractionMetadata) -> tuple[Array, Array]:
    """Return the path and the label of each image that has a row."""
    path = directory / MANIFEST_FILE
    if not path.exists():
        raise ValueError(f"the extraction in {directory} is unfinished; run it again to resume")
    paths, label_texts = [], []
    with open(path, newline="", encoding="utf-8", errors="surrogateescape") as file:
        try:
            for row in csv.DictReader(file, restval=""):
                if row["row"]:
                    paths.append(unescape_cell(row["path"]))
                    label_texts.append(unescape_cell(row["label"]))
        except KeyError, csv.Error:
            raise ValueError(f"{path} is damaged; delete it and run the extraction again") from None
    labels = np.array(label_texts, str)
    for dtype in () if metadata.classes else (np.int64, np.float64):  # Only text has classes.
        with suppress(ValueError, OverflowError):
            return np.array(paths, object), labels.astype(dtype)
    return np.array(paths, object), labels
