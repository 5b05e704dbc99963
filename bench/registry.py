"""The registry of benchmarks, and the options that all of them take."""

import functools
import importlib
import os
import pkgutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from . import accuracy, speed

# Environment variables that limit pcanet, PyTorch, oneDNN, MKL, NumPy and OpenBLAS to an ISA.
_ISA_VARIABLES = {
    "PCANET_ISA": {"avx2": "avx2", "baseline": "baseline"},
    "ATEN_CPU_CAPABILITY": {"avx2": "avx2", "baseline": "default"},
    "ONEDNN_MAX_CPU_ISA": {"avx2": "AVX2", "baseline": "SSE41"},
    "MKL_ENABLE_INSTRUCTIONS": {"avx2": "AVX2", "baseline": "SSE4_2"},
    "NPY_DISABLE_CPU_FEATURES": {
        "avx2": "X86_V4 AVX512_ICL AVX512_SPR",
        "baseline": "X86_V3 X86_V4 AVX512_ICL AVX512_SPR",
    },
    "OPENBLAS_CORETYPE": {"avx2": "Haswell", "baseline": "Nehalem"},
}
_BENCHMARKS: dict[str, click.Command] = {}

type Benchmark = Callable[..., None]


@dataclass(frozen=True)
class RunOptions:
    """The values of `--data` and `--quick`."""

    data_directory: Path | None
    quick: bool

    def get_path(self, relative_path: str) -> Path:
        """Return the path of a file or directory that must exist in the data directory."""
        if self.data_directory is None:
            raise click.UsageError("This benchmark needs --data or PCANET_BENCH_DATA.")
        path = self.data_directory / relative_path
        if not path.exists():
            raise click.ClickException(f"{path} does not exist; see Data in docs/accuracy.md")
        return path.absolute()

    def select[T](self, full: T, *, quick: T) -> T:
        """Return `quick` in a run with `--quick`, and `full` otherwise."""
        return quick if self.quick else full


def register_benchmark(name: str) -> Callable[[Benchmark], Benchmark]:
    """Register a function that takes `RunOptions` and the values of its own click options."""

    def decorator(benchmark: Benchmark) -> Benchmark:
        @click.command(name)
        @click.option(
            "--data",
            type=click.Path(exists=True, file_okay=False, path_type=Path),
            envvar="PCANET_BENCH_DATA",
            show_envvar=True,
            help="Directory of the data sets.",
        )
        @click.option("--quick", is_flag=True, help="Smoke test on tiny inputs.")
        @click.option(
            "--isa",
            type=click.Choice(["avx2", "baseline"]),
            help="Limit pcanet and the baselines to this instruction set.",
        )
        @functools.wraps(benchmark)
        def command(data: Path | None, quick: bool, isa: str | None, **arguments: Any) -> None:
            if isa:
                _limit_instruction_set(isa)
            if quick:
                click.echo("Smoke test: these figures are not comparable with the documentation.")
            benchmark(RunOptions(data, quick), **arguments)

        _BENCHMARKS[name] = command
        return benchmark

    return decorator


def load_benchmarks() -> dict[str, click.Command]:
    """Import the modules of `speed` and `accuracy`, and return their benchmarks by name."""
    for package in (speed, accuracy):
        for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
            importlib.import_module(module.name)
    return _BENCHMARKS


def _limit_instruction_set(isa: str) -> None:
    """Restart the interpreter if needed, because libraries read the variables when they load."""
    environment = os.environ | {name: values[isa] for name, values in _ISA_VARIABLES.items()}
    if environment != os.environ:
        os.execve(sys.executable, sys.orig_argv, environment)
