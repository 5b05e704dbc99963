"""An extraction as one Parquet file, which is assembled from shards in a hidden directory."""

import json
import os
import shutil
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import scipy.sparse

from .._runtime.extras import require_extra
from .._runtime.types import Array
from .._sparse.csr import FeatureMatrix
from ..io.containers.parquet import report_parquet_errors
from ..io.writing import check_outputs_are_not_inputs, create_atomic_path, is_stream
from .job import ExtractionJob
from .metadata import ExtractionMetadata
from .output_directory import check_resumable, lock_directory
from .shard import load_shard, read_skipped_images

with require_extra("parquet"):
    import pyarrow as pa
    import pyarrow.parquet as pq

_METADATA_KEY, _SKIPPED_KEY = b"pcanet", b"pcanet.skipped"
_ROW_GROUP_BYTES = 1 << 24


def run_parquet_extraction(path: Path, job: ExtractionJob, force: bool) -> dict[str, int]:
    """Write the features of `job` to `path`, unless it holds them, and return the counts."""
    if job.metadata.libsvm:
        raise ValueError("LIBSVM text is written beside shards; pass a directory as the output")
    if is_stream(path):
        raise ValueError(f"{path} is a pipe or a device; a Parquet output must be a file")
    check_outputs_are_not_inputs([path], job.source.files())
    if path.exists() and not force:
        return _check_existing_file(path, job)
    target = Path(os.path.realpath(path))
    directory = target.with_name(f".{target.name}.shards")
    with lock_directory(directory, path):
        previous_metadata = ExtractionMetadata.read(directory)
        if previous_metadata and previous_metadata != job.metadata:
            old_files = [directory / name for name in previous_metadata.list_files()]
            if not force and any(map(Path.exists, old_files)):
                check_resumable(f"{path} has an unfinished", previous_metadata, job.metadata)
            for old_file in old_files:
                old_file.unlink(missing_ok=True)
        counts = job.write_missing_files(directory)
        with create_atomic_path(path, force, directory) as temporary_path:
            _write_file(temporary_path, directory, job)
        shutil.rmtree(directory)
    return counts


def _check_existing_file(path: Path, job: ExtractionJob) -> dict[str, int]:
    try:
        metadata = read_parquet_metadata(path)
    except ValueError:
        metadata = None
    if metadata is None:
        raise FileExistsError(f"{path} exists; pass --force to replace it")
    expected_metadata = replace(job.metadata, shard_size=metadata.shard_size)
    check_resumable(f"{path} holds an", metadata, expected_metadata)
    return job.count_outputs(metadata.n_shards, metadata.n_shards, len(list_skipped_images(path)))


def _write_file(path: Path, directory: Path, job: ExtractionJob) -> None:
    skipped_images: list[dict[str, str]] = []
    all_labels = job.source._labels_if_valid

    def iter_tables() -> Iterator[pa.Table]:
        for shard_path, image_slice in job.plan_shards(directory).items():
            errors = read_skipped_images(shard_path, libsvm=False) or {}
            names = job.source.select(image_slice).names()
            skipped_images.extend({"path": names[i], "error": errors[i]} for i in errors)
            offsets = np.delete(np.arange(len(names)), list(errors))
            labels = np.full(len(names), "") if all_labels is None else all_labels[image_slice]
            yield pa.table(
                {
                    "path": _to_text_array([names[offset] for offset in offsets]),
                    "label": _to_label_array(labels[offsets]),
                    "embedding": _to_feature_array(load_shard(shard_path)),
                }
            )

    tables = iter_tables()
    buffered_tables = [next(tables)]
    # Neither a dictionary nor compression makes floats smaller, and both are slow.
    options = {"use_dictionary": ["label"], "write_statistics": ["label"], "compression": "none"}
    with pq.ParquetWriter(path, buffered_tables[0].schema, **options) as writer:
        buffered_bytes = buffered_tables[0].nbytes
        for table in tables:
            if buffered_bytes >= _ROW_GROUP_BYTES:
                writer.write_table(pa.concat_tables(buffered_tables))
                buffered_tables, buffered_bytes = [], 0
            buffered_tables.append(table)
            buffered_bytes += table.nbytes
        writer.write_table(pa.concat_tables(buffered_tables))
        writer.add_key_value_metadata(
            {_METADATA_KEY: job.metadata.to_json(), _SKIPPED_KEY: json.dumps(skipped_images)}
        )


def _to_text_array(texts: list[str]) -> pa.Array:
    """Parquet requires UTF-8, so other bytes in a file name are escaped. "" becomes null."""
    encoded_texts = (text.encode(errors="surrogateescape") for text in texts)
    cells = [text.decode(errors="backslashreplace") or None for text in encoded_texts]
    return pa.array(cells, pa.string())


def _to_label_array(labels: Array) -> pa.Array:
    if labels.dtype.kind in "biuf":
        return pa.array(labels.astype(labels.dtype.newbyteorder("=")))
    return _to_text_array(labels.astype(str).tolist())


def _to_feature_array(features: FeatureMatrix) -> pa.Array:
    """Return fixed-size lists for dense rows, and structs of two lists for sparse ones."""
    if isinstance(features, np.ndarray):
        return pa.FixedSizeListArray.from_arrays(features.reshape(-1), features.shape[1])
    index_dtype = np.result_type(np.int32, np.min_scalar_type(-features.shape[1]))
    offsets = pa.array(features.indptr, pa.int64())
    parts = features.indices.astype(index_dtype, copy=False), features.data
    lists = [pa.LargeListArray.from_arrays(offsets, part) for part in parts]
    return pa.StructArray.from_arrays(lists, ["indices", "values"])


def read_parquet_metadata(path: Path) -> ExtractionMetadata | None:
    """Return the metadata of the Parquet file `path`, or None if it is not an extraction."""
    content = _read_footer_value(path, _METADATA_KEY)
    return None if content is None else ExtractionMetadata.from_json(content, path)


def list_skipped_images(path: Path) -> list[dict[str, str]]:
    """Return the "path" and the "error" of each image that has no row in `path`."""
    return list(json.loads(_read_footer_value(path, _SKIPPED_KEY) or b"[]"))


def _read_footer_value(path: Path, key: bytes) -> bytes | None:
    with report_parquet_errors(path):
        return (pq.read_metadata(path).metadata or {}).get(key)


def read_parquet_manifest(path: Path) -> tuple[Array, Array]:
    """Return the path and the label of each row."""
    with report_parquet_errors(path):
        paths, labels = pq.read_table(path, columns=["path", "label"]).columns
    if pa.types.is_string(labels.type):
        return paths.to_numpy(), labels.fill_null("").to_numpy().astype(str)
    return paths.to_numpy(), labels.to_numpy()


def iter_parquet_features(path: Path, n_features: int) -> Iterator[FeatureMatrix]:
    """Yield the features of each row group."""
    with report_parquet_errors(path), pq.ParquetFile(path) as file:
        for group_index in range(file.num_row_groups):
            rows = file.read_row_group(group_index, ["embedding"]).column(0).combine_chunks()
            if not pa.types.is_struct(rows.type):
                yield rows.flatten().to_numpy().reshape(len(rows), n_features)
                continue
            indices, values = rows.field("indices"), rows.field("values")
            parts = values.flatten(), indices.flatten(), indices.offsets
            features = scipy.sparse.csr_array(
                tuple(np.array(part) for part in parts), shape=(len(rows), n_features)
            )
            features.check_format()
            yield features
