"""Raises MemoryError for an allocation that would get the process killed by the OOM killer."""

import math
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

import numpy as np
import psutil
from numpy.typing import DTypeLike

from .types import Array

MAX_UNCHECKED_BYTES = 1 << 26  # Up to this size, querying the available memory dominates the cost.


def read_cgroup_limit(cgroup_file: Path, mount_point: Path) -> float:
    """Return the lowest memory limit of the cgroups in `cgroup_file` and their ancestors."""
    limits = [math.inf]
    with suppress(OSError):  # not Linux
        for line in cgroup_file.read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if controllers == "":  # cgroup v2
                root, file_name = mount_point, "memory.max"
            elif "memory" in controllers.split(","):
                root, file_name = mount_point / "memory", "memory.limit_in_bytes"
            else:
                continue
            cgroup_path = PurePosixPath(group.lstrip("/"))
            for cgroup in (cgroup_path, *cgroup_path.parents):
                with suppress(OSError, ValueError):  # not mounted, or unlimited
                    limits.append(int((root / cgroup / file_name).read_text()))
    return min(limits)


@cache
def _get_cgroup_limit() -> float:
    return read_cgroup_limit(Path("/proc/self/cgroup"), Path("/sys/fs/cgroup"))


def get_available_bytes() -> int:
    """Return the available memory in bytes, within any cgroup limit."""
    available_bytes = int(psutil.virtual_memory().available)
    if _get_cgroup_limit() == math.inf:
        return available_bytes
    usage = psutil.Process().memory_info()
    used_bytes = usage.rss - usage.shared  # File-backed pages are reclaimable.
    return int(min(available_bytes, _get_cgroup_limit() - used_bytes))


def format_bytes(byte_count: float) -> str:
    return f"{byte_count / 1e9:,.1f} GB" if byte_count >= 1e9 else f"{byte_count / 1e6:,.1f} MB"


def fits_in_memory(byte_count: float) -> bool:
    """Return whether an allocation of `byte_count` bytes fits in the available memory."""
    return byte_count <= MAX_UNCHECKED_BYTES or byte_count <= get_available_bytes()


def check_memory_limit(description: str, byte_count: float, hint: str) -> None:
    """Raise MemoryError, with `description` and `hint`, if `byte_count` bytes do not fit."""
    if not fits_in_memory(byte_count):
        raise MemoryError(
            f"{description} would take {format_bytes(byte_count)}, but "
            f"{format_bytes(get_available_bytes())} of memory is available; {hint}"
        )


def allocate_array(
    shape: tuple[int, ...], dtype: DTypeLike, hint: str = "pass fewer images per call"
) -> Array:
    """Return an uninitialized array, or raise MemoryError with `hint` if it does not fit."""
    byte_count = math.prod(shape) * np.dtype(dtype).itemsize
    check_memory_limit(f"a result of shape {shape}", byte_count, hint)
    return np.empty(shape, dtype)
