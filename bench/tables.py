"""Markdown tables of results."""

import os
from collections.abc import Iterable
from functools import cache

import numpy as np
lazy import cpuinfo  # type: ignore[import-untyped]


@cache
def _describe_cpu() -> str:
    description = f"{cpuinfo.get_cpu_info()['brand_raw']}, {os.process_cpu_count()} logical cores"
    isa = os.environ.get("PCANET_ISA")
    return f"{description}, limited to {isa}" if isa else description


def print_header(*titles: object) -> None:
    """Start a table, below a line that names the CPU."""
    print(f"\nCPU: {_describe_cpu()}\n")
    print_row(*titles)
    print_row(*["---"] * len(titles))


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def format_mean_std(accuracies: Iterable[float], digits: int = 2) -> str:
    """Format the mean and sample standard deviation of `accuracies` as percentages."""
    percentages = 100 * np.array(list(accuracies))
    return f"{percentages.mean():.{digits}f} ± {percentages.std(ddof=1):.{digits}f}"
