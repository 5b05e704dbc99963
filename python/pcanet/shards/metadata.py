"""extraction.json, which identifies an extraction and determines the files that it owns."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass, field, fields
from pathlib import Path
from zipfile import BadZipFile, ZipFile

from ..io.writing import open_atomically

FORMAT_VERSION = 3
METADATA_FILE, MANIFEST_FILE = "extraction.json", "manifest.csv"
_FORMAT_NAME = "pcanet-shards"
_SHARD_NAME_PATTERN = re.compile(r"shard-(\d{5}|[1-9]\d{5,})\.npz")


@dataclass(frozen=True)
class ExtractionMetadata:
    """The contents of extraction.json. A field with another saved key declares that key."""

    version: int
    model_fingerprint: str = field(metadata={"key": "model"})
    input_fingerprint: str = field(metadata={"key": "input"})
    shard_size: int
    libsvm: bool
    n_features: int
    classes: list[str]
    n_shards: int
    is_dense: bool = False

    @classmethod
    def read(cls, directory: Path) -> ExtractionMetadata | None:
        """Read the metadata in `directory`, or return None if there is none."""
        path = directory / METADATA_FILE
        return cls.from_json(path.read_bytes(), path) if path.exists() else None

    @classmethod
    def from_json(cls, content: bytes, path: Path) -> ExtractionMetadata:
        """Parse the `content` of the file at `path`."""
        try:
            values = json.loads(content)
            if values.pop("format") != _FORMAT_NAME:
                raise ValueError
            if values["version"] > FORMAT_VERSION:
                raise FileExistsError(
                    f"{path} has format version {values['version']}, which is newer than this "
                    f"pcanet's {FORMAT_VERSION}; upgrade pcanet"
                )
            if values["version"] == 1:
                values["n_shards"] = _count_version_1_shards(path.parent)
            values.pop("has_embedding", None)  # Version 2 could save a model beside the shards.
            return cls(**{_FIELD_NAMES[key]: value for key, value in values.items()})
        except ValueError, KeyError, TypeError, AttributeError:
            raise make_unknown_file_error(path) from None

    def to_json(self) -> bytes:
        values = {key: getattr(self, name) for key, name in _FIELD_NAMES.items()}
        return json.dumps({"format": _FORMAT_NAME, **values}, indent=1).encode()

    def write(self, directory: Path) -> None:
        with open_atomically(directory / METADATA_FILE) as file:
            file.write(self.to_json())

    def get_shard_name(self, shard_index: int) -> str:
        return f"shard-{shard_index:05d}.{'npy' if self.is_dense else 'npz'}"

    def list_files(self) -> list[str]:
        """List the other output files. The manifest, which marks completion, comes first."""
        shard_paths = [
            Path(self.get_shard_name(shard_index)) for shard_index in range(self.n_shards)
        ]
        libsvm_paths = [path.with_suffix(".svm") for path in shard_paths if self.libsvm]
        sidecar_paths = [path.with_suffix(".json") for path in shard_paths if self.is_dense]
        return [MANIFEST_FILE, *map(str, libsvm_paths + sidecar_paths + shard_paths)]

    def find_first_difference(self, other: ExtractionMetadata) -> str | None:
        """Return the first saved key whose value differs, ignoring those that are derived."""
        for key, name in _FIELD_NAMES.items():
            if key not in ("n_shards", "is_dense") and getattr(self, name) != getattr(other, name):
                return key
        return None


_FIELD_NAMES: dict[str, str] = {
    item.metadata.get("key", item.name): item.name for item in fields(ExtractionMetadata)
}


def make_unknown_file_error(path: Path) -> FileExistsError:
    return FileExistsError(
        f"{path} exists and is not part of an extraction; move it, or use another directory"
    )


def _count_version_1_shards(directory: Path) -> int:
    """Count the shards by their contents, since version 1 metadata has no `n_shards`."""
    shard_count = 0
    for path in directory.glob("shard-*.npz"):
        if match := _SHARD_NAME_PATTERN.fullmatch(path.name):
            with suppress(BadZipFile), ZipFile(path) as archive:
                if "skipped.npy" in archive.namelist():
                    shard_count = max(shard_count, int(match[1]) + 1)
    return shard_count
