import numpy as np
import psutil
import pytest

from pcanet._runtime import memory


@pytest.mark.parametrize(
    ("memberships", "limits"),
    [
        ("0::/", {"memory.max": 5000}),
        ("0::/job/step", {"job/memory.max": 5000, "job/step/memory.max": "max"}),
        ("4:cpu:/x\n3:memory:/slurm/7", {"memory/slurm/7/memory.limit_in_bytes": 5000}),
        ("3:memory:/docker/7", {"memory/memory.limit_in_bytes": 5000}),
    ],
)
def test_cgroup_limit_is_read(tmp_path, memberships, limits):
    for name, text in {"memberships": memberships, **limits}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert memory.read_cgroup_limit(tmp_path / "memberships", tmp_path) == 5000


def test_pages_of_mapped_files_do_not_count_as_used(tmp_path, monkeypatch):
    np.save(tmp_path / "a.npy", np.ones(1 << 26, np.uint8))
    limit = psutil.Process().memory_info().rss + (1 << 27)
    monkeypatch.setattr(memory, "_get_cgroup_limit", lambda: limit)
    mapped, initial_bytes = np.load(tmp_path / "a.npy", "r"), memory.get_available_bytes()
    assert mapped.max() == 1
    assert memory.get_available_bytes() > initial_bytes - (1 << 25)
