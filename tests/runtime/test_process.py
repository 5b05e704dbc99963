"""Threads, forks, signals, imports and instruction sets."""

import multiprocessing
import re
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import assert_csr_equal, run_python
from threadpoolctl import threadpool_limits

from pcanet import PCANet, show_config
from pcanet._runtime.native import ISA, SUPPORTED_ISAS, core


@pytest.mark.spawns
@pytest.mark.parametrize("isa", [isa for isa in SUPPORTED_ISAS if isa != ISA])
def test_kernels_pass_on_other_instruction_sets(isa):
    # The other modules are slow to import.
    paths = sorted(Path(__file__).parents[1].rglob("test_*.py"))
    kernel_paths = [str(path) for path in paths if re.search(r"mark\.kernels", path.read_text())]
    script = f"""
import pytest, pcanet
status = pytest.main(["-qm", "kernels", *{kernel_paths!r}])
pcanet.show_config()
exit(status)
"""
    result = run_python(script, PCANET_ISA=isa)
    assert result.returncode == 0, result.stdout
    assert f"isa: {isa}\n" in result.stdout


@pytest.mark.spawns
def test_unknown_instruction_set_is_rejected():
    assert "PCANET_ISA=mmx cannot run" in run_python("import pcanet.ops", PCANET_ISA="mmx").stderr


@pytest.mark.spawns
@pytest.mark.parametrize(
    ("statement", "lazy_modules"),
    [
        ("import pcanet.cli", "numpy"),
        ("from pcanet import ops", "sklearn"),
        ("from pcanet import *", "torch dask matplotlib"),
    ],
)
def test_imports_are_lazy(statement, lazy_modules):
    loaded_modules = run_python(f"{statement}; import sys; print(*sys.modules)").stdout.split()
    assert "pcanet" in loaded_modules
    assert not set(lazy_modules.split()) & set(loaded_modules)


@pytest.mark.spawns
@pytest.mark.parametrize(
    ("module", "dependency"), [("torch", "torch"), ("dask", "dask"), ("plotting", "matplotlib")]
)
def test_missing_extra_error_contains_install_hint(module, dependency):
    result = run_python(f"import sys; sys.modules[{dependency!r}] = None; import pcanet.{module}")
    assert 'pip install ".[' in result.stderr.splitlines()[-1]


def test_threadpoolctl_sets_the_thread_count():
    with threadpool_limits(3, "openmp"):
        assert show_config()["threads"] == (3 if core.has_openmp else 1)


@pytest.mark.spawns
def test_threadpoolctl_applies_to_the_first_call():
    script = """
import pcanet, threadpoolctl
with threadpoolctl.threadpool_limits(1):
    pcanet.show_config()
print(pcanet.shards.extract.__name__)
"""
    assert run_python(script).stdout.split()[-3:] == ["threads:", "1", "extract"]


@pytest.mark.spawns
def test_thread_count_respects_cpu_quota():
    script = """
import os, joblib
os.environ.pop("OMP_NUM_THREADS", None)
joblib.cpu_count = lambda: 1
import pcanet
pcanet.show_config()
"""
    assert "threads: 1" in run_python(script).stdout


def test_concurrent_calls_match_serial_result(images):
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: PCANet(n_threads=2).fit_transform(images), range(8)))
    for result in results:
        assert_csr_equal(result, PCANet().fit_transform(images))


@pytest.mark.forks
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_can_transform(rng):
    images = rng.random((200, 28, 28))
    model = PCANet(n_threads=2).fit(images)
    expected = model.transform(images)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: assert_csr_equal(model.transform(images), expected)
    )
    child.start()
    child.join(30)
    child.kill()
    assert child.exitcode == 0


@pytest.mark.spawns
def test_sigint_interrupts_long_kernel_call():
    script = """
import signal, numpy as np, pcanet
image = np.random.default_rng(0).random((1, 2000, 2000))
model = pcanet.PCANet((200, 200, 8), 15, filters="dct", block_size=16, pyramid=[1])
model.fit(image[:, :16, :16])
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
signal.signal(signal.SIGALRM, lambda *_: signal.raise_signal(signal.SIGINT))
signal.setitimer(signal.ITIMER_REAL, 0.2)
model.hash_maps(image[:, :200, :200])  # minutes of work
"""
    result = run_python(script)
    assert result.returncode == -signal.SIGINT
    assert "core.hash_maps" in result.stderr


@pytest.mark.spawns
def test_a_failed_allocation_in_a_parallel_region_is_a_memory_error():
    script = """
import resource, numpy as np, psutil, pcanet
x = np.ones((2, 3000, 3000), np.float32)
pcanet.ops.pool2d(x, 2, n_threads=2)  # starts the threads before the memory limit
limit = psutil.Process().memory_info().vms + 2**24
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
try:
    pcanet.ops.pool2d(x, 3000, n_threads=2)
except MemoryError as error:
    print(error, pcanet.ops.pool2d(x[:, :2, :2], 2).sum())
"""
    assert run_python(script).stdout.strip() == "std::bad_alloc 4.0"
