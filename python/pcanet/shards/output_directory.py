"""Locking, resuming and replacing an extraction. Only files in its metadata are modified."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from ..io.writing import check_outputs_are_not_inputs
from .job import ExtractionJob
from .metadata import MANIFEST_FILE, METADATA_FILE, ExtractionMetadata, make_unknown_file_error

_LOCK_FILE, _STAGING_DIRECTORY = ".extraction.lock", ".extraction-replacement"


@contextmanager
def lock_directory(directory: Path, output: Path) -> Iterator[None]:
    """Create `directory`, which holds the shards of `output`, and lock it exclusively."""
    directory.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(directory / _LOCK_FILE).acquire(blocking=False)
    except filelock.Timeout:
        raise FileExistsError(
            f"{output} is locked by another extraction; wait, or use another output"
        ) from None
    with lock:
        yield


def run_extraction(directory: Path, job: ExtractionJob, force: bool) -> dict[str, int]:
    """Run `job` under an exclusive lock on `directory`, and return its counts."""
    with lock_directory(directory, directory):
        previous_metadata = ExtractionMetadata.read(directory)
        recorded_names = previous_metadata.list_files() if previous_metadata else []
        old_files = [directory / name for name in recorded_names if (directory / name).exists()]
        check_outputs_are_not_inputs(old_files, job.source.files())
        for name in sorted(set(job.metadata.list_files()) - set(recorded_names)):
            if (directory / name).exists() or (directory / name).is_symlink():
                raise make_unknown_file_error(directory / name)
        if previous_metadata and old_files and force:
            return _replace_extraction(directory, old_files, job)
        if previous_metadata and old_files:
            check_resumable(f"{directory} holds an", previous_metadata, job.metadata)
        return job.write_missing_files(directory)


def check_resumable(
    message_prefix: str, previous_metadata: ExtractionMetadata, metadata: ExtractionMetadata
) -> None:
    """Raise unless `metadata` describes the extraction that `previous_metadata` does."""
    if difference := previous_metadata.find_first_difference(metadata):
        raise FileExistsError(
            f"{message_prefix} extraction that differs in its {difference}; use another output, "
            "or pass --force to replace it"
        )


def _replace_extraction(
    directory: Path, old_files: list[Path], job: ExtractionJob
) -> dict[str, int]:
    """Extract to a staging directory, then replace `old_files`. An interrupted run resumes."""
    staging_directory = directory / _STAGING_DIRECTORY
    if staging_directory.exists() and ExtractionMetadata.read(staging_directory) != job.metadata:
        shutil.rmtree(staging_directory)
    staging_directory.mkdir(exist_ok=True)
    try:
        counts = job.write_missing_files(staging_directory)
    except ValueError:  # Invalid input would fail again on resuming.
        shutil.rmtree(staging_directory)
        raise
    for path in old_files:
        path.unlink()
    shard_names = [name for name in job.metadata.list_files() if name != MANIFEST_FILE]
    for name in (METADATA_FILE, *shard_names, MANIFEST_FILE):
        (staging_directory / name).replace(directory / name)
    shutil.rmtree(staging_directory)
    return counts
