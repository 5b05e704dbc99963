"""Access to GDAL through rasterio: its configuration, its errors and a pool of open datasets."""

import os
import threading
import warnings
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Any

import rasterio
from rasterio._err import CPLE_BaseError
from rasterio.errors import NotGeoreferencedWarning, RasterioError

_OPTIONS = {
    "GDAL_CACHEMAX": 256 << 20,  # bytes; the default is a fraction of the machine's memory
    "GDAL_DISABLE_READDIR_ON_OPEN": True,  # side-car files are found without listing a directory
}
_MAX_IDLE_DATASETS = 64

_lock = threading.RLock()  # guards the pool and the process-wide warning filters
_idle_datasets: list[tuple[Hashable, Any]] = []  # (owner, dataset), least recently used first


def _reset_after_fork() -> None:
    """Drop the inherited datasets, whose file offsets are shared with the parent process."""
    global _lock
    _lock = threading.RLock()
    _idle_datasets.clear()


os.register_at_fork(after_in_child=_reset_after_fork)


@contextmanager
def configure_gdal(error_type: type[Exception] = OSError, prefix: str = "") -> Iterator[None]:
    """Configure GDAL, and re-raise its errors as `error_type` with `prefix` before the cause."""
    try:
        with rasterio.Env(**_OPTIONS):
            yield
    except (RasterioError, CPLE_BaseError) as error:
        raise error_type(f"{prefix}{error.__cause__ or error}") from error


def open_dataset(source: Any, mode: str = "r", **options: Any) -> Any:
    """Call `rasterio.open` without its warning about missing georeferencing."""
    with _lock, warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning):
        return rasterio.open(source, mode, **options)


@contextmanager
def borrow_dataset(owner: Hashable, name: str) -> Iterator[Any]:
    """Provide the dataset `name` for exclusive use, since a GDAL dataset is not thread-safe.

    It then stays open, with its cached blocks, for the next call with the same `owner`. The number
    of idle datasets is bounded, and so is the number of file descriptors.
    """
    with _lock:
        entry = next((entry for entry in _idle_datasets if entry[0] == owner), None)
        if entry is not None:
            _idle_datasets.remove(entry)
    entry = entry or (owner, open_dataset(name))
    try:
        yield entry[1]
    finally:
        with _lock:
            _idle_datasets.append(entry)
            if len(_idle_datasets) > _MAX_IDLE_DATASETS:
                _idle_datasets.pop(0)[1].close()


def close_datasets(owner: Hashable) -> None:
    """Close the idle datasets of `owner`."""
    with _lock:
        for entry in [entry for entry in _idle_datasets if entry[0] == owner]:
            _idle_datasets.remove(entry)
            entry[1].close()
