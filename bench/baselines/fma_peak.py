"""The CPU's peak rate of multiply-adds, on the instruction set that pcanet uses."""

import os
import subprocess
import tempfile
from pathlib import Path

from pcanet import show_config

_BENCH_DIRECTORY = Path(__file__).parents[1]
_ISA_FLAGS = {"baseline": "", "avx2": "-mavx2 -mfma", "avx512": "-march=skylake-avx512"}


def measure_fma_peaks(max_threads: int) -> dict[int, float]:
    """Return multiply-adds per second by thread count: the best of three runs of n processes."""
    flags = ["-std=c++20", "-O2", f"-I{_BENCH_DIRECTORY.parent / 'cpp'}"]
    flags += _ISA_FLAGS[str(show_config()["isa"]).removesuffix("-plain")].split()
    with tempfile.TemporaryDirectory() as directory:
        source, program = _BENCH_DIRECTORY / "fma_peak.cpp", Path(directory, "fma_peak")
        subprocess.run([os.environ.get("CXX", "c++"), *flags, source, "-o", program], check=True)
        counts = range(1, max_threads + 1)
        return {n: max(_measure_rate(program, n) for _ in range(3)) for n in counts}


def _measure_rate(program: Path, process_count: int) -> float:
    processes = [subprocess.Popen(program, stdout=subprocess.PIPE) for _ in range(process_count)]
    return sum(float(process.communicate()[0]) for process in processes)
