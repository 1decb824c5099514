"""Markdown output."""

import os
import platform
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import scipy.linalg  # noqa: F401 (loads NumPy's and SciPy's BLAS, so that they can be listed)
from threadpoolctl import threadpool_info

import softcount as sc
from benchmarks.libraries import PEERS, get_installed_version
from benchmarks.options import Options

Row = Sequence[str]
EMPTY_CELL = "-"


def print_environment(options: Options) -> None:
    blas = {
        f"{pool['internal_api']} {pool['version']} "
        f"({pool.get('architecture', 'unknown')} kernel, {pool['num_threads']} threads)"
        for pool in threadpool_info()
        if pool["user_api"] == "blas"
    }
    packages = ["numpy", "numba", "pandas", *PEERS, "torch", "jax"]
    versions = [f"{name} {get_installed_version(name) or 'not installed'}" for name in packages]
    print("# Benchmarks\n")
    print(f"- Hardware: {_get_processor_name()}, {os.cpu_count()} cores, {platform.system()}")
    print(f"- BLAS: {', '.join(sorted(blas)) or 'unknown'}")
    print(f"- Versions: softcount {sc.__version__}, Python {platform.python_version()}")
    print(f"- Packages: {', '.join(versions)}")
    if options.scale != 1:
        print(f"- **Scale {options.scale:g}**: the names and targets below are for full size")


def print_table(title: str, caption: str, header: Row, rows: Iterable[Row]) -> None:
    """Print each row as soon as it is measured. Print nothing if there are no rows."""
    for index, row in enumerate(rows):
        if index == 0:
            print(f"\n## {title}\n\n{caption}\n")
            print(_format_row(header), _format_row(["---"] * len(header)), sep="\n")
        print(_format_row([*row, *[EMPTY_CELL] * (len(header) - len(row))]), flush=True)


def format_number(value: float) -> str:
    """Format `value` with three significant digits, or as an integer from 100 upwards."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def format_milliseconds(seconds: float) -> str:
    return format_number(1000 * seconds)


def format_verdict(is_met: bool) -> str:
    return "met" if is_met else "**missed**"


def format_minimum_target(ratio: float, target: float) -> Row:
    """Return the ratio, target and verdict cells for a ratio that must be at least `target`."""
    return f"{format_number(ratio)}×", f"≥ {target:g}×", format_verdict(ratio >= target)


def format_maximum_target(ratio: float, target: float) -> Row:
    """Return the ratio, target and verdict cells for a ratio that must be at most `target`."""
    return f"{format_number(ratio)}×", f"≤ {target:g}×", format_verdict(ratio <= target)


def _format_row(cells: Row) -> str:
    return f"| {' | '.join(cells)} |"


def _get_processor_name() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    match = cpuinfo.exists() and re.search(r"model name\s*: (.+)", cpuinfo.read_text())
    return match[1] if match else platform.processor() or platform.machine()
