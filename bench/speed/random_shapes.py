"""Kernels, methods and commands on random shapes, each against its fastest baseline."""

import secrets
import warnings
import zlib
from contextlib import suppress

import click
import numpy as np
from threadpoolctl import threadpool_limits
lazy import torch

from ..baselines.fma_peak import measure_fma_peaks
from ..measure import time_interleaved
from ..registry import RunOptions, register_benchmark
from ..tables import print_header, print_row
from .cases.sampling import Case, CaseBuilder, RejectedSampleError, Sampler
lazy from .cases import commands, estimators, features, kernels, networks


@register_benchmark("speed.random-shapes")
@click.option("--operation", "names", multiple=True, help="Repeatable; by default, all.")
@click.option("--cases", "case_count", default=4, help="Cases per operation.")
@click.option("--seed", type=int, default=lambda: secrets.randbelow(10**6))
def time_random_shapes(
    options: RunOptions, names: tuple[str, ...], case_count: int, seed: int
) -> None:
    """Every kernel, method and command on random shapes, dtypes and parameters."""
    builders: dict[str, CaseBuilder] = {}
    for module in kernels, features, estimators, networks, commands:
        builders |= module.CASE_BUILDERS
    if unknown_names := set(names) - set(builders):
        raise click.UsageError(
            f"Unknown --operation {min(unknown_names)}; use {', '.join(builders)}"
        )
    warnings.simplefilter("ignore")
    peaks, summaries = measure_fma_peaks(max_threads=2), []
    print(f"seed: {seed}")
    print_header(
        "Speedup", "Of FMA peak", "Operation", "Case", "Input", "Threads", "ms", "Baseline, ms"
    )
    for name in names or builders:
        speedups, fast_count = [], 0
        for index in range(options.select(case_count, quick=1)):
            # The seed of a case does not depend on which other operations run.
            rng = np.random.default_rng([seed, index, zlib.crc32(name.encode())])
            n_threads = int(rng.integers(1, 3))
            torch.set_num_threads(n_threads)
            with threadpool_limits(n_threads):
                case = _sample_case(builders[name], Sampler(rng, n_threads, options.quick))
                seconds, *baseline_seconds = time_interleaved(
                    {f"{name} on {case.description}": case.function, **case.baselines},
                    check=case.check,
                    rounds=2,
                    warm_each_round=True,
                    prune=True,
                ).values()
            speedups.append(speedup := min(baseline_seconds) / seconds)
            utilization = case.multiply_adds / seconds / peaks[n_threads]
            fast_count += speedup >= 3 or utilization >= 0.7
            cells = f"{speedup:.2f}x", f"{utilization:.0%}" if utilization else ""
            times = (f"{1e3 * value:.3g}" for value in (seconds, min(baseline_seconds)))
            print_row(*cells, name, index, case.description, n_threads, *times)
        quantiles = (f"{value:.1f}x" for value in np.quantile(speedups, (0, 0.5, 1)))
        summaries.append((name, *quantiles, f"{fast_count} of {len(speedups)}"))
    print_header("Operation", "Minimum", "Median", "Maximum", "Cases at 3x or 70% of the FMA peak")
    for summary in summaries:
        print_row(*summary)


def _sample_case(build_case: CaseBuilder, sampler: Sampler) -> Case:
    while True:
        with suppress(RejectedSampleError):
            return build_case(sampler)
