"""Time per plain EM iteration, against the fastest peer that gives the same result."""

from collections.abc import Iterable
from typing import NamedTuple

from benchmarks.libraries import SOFTCOUNT, are_close, load_adapter
from benchmarks.options import Options
from benchmarks.report import Row, format_milliseconds, format_minimum_target, print_table
from benchmarks.timing import SHORT_FIT_ITERATIONS, measure_iteration
from benchmarks.workloads import WorkloadSpec


class Comparison(NamedTuple):
    spec: WorkloadSpec
    peers: tuple[str, ...]
    target: float


SENTENCE_SPEC = WorkloadSpec(
    "HMM",
    "categorical",
    10_000,
    length=24,
    n_symbols=10_000,
    n_components=45,
    is_text=True,
    separation=8,
    self_transition_probability=0.1,
)
COMPARISONS = [
    Comparison(
        WorkloadSpec("mixture", "full", 1_000_000, n_features=2, n_components=4),
        ("pomegranate", "scikit-learn"),
        25,
    ),
    Comparison(
        WorkloadSpec("mixture", "full", 200_000, n_features=16, n_components=16),
        ("scikit-learn", "pomegranate"),
        18,
    ),
    Comparison(
        WorkloadSpec("mixture", "diag", 100_000, n_features=64, n_components=64),
        ("scikit-learn",),
        7,
    ),
    Comparison(
        WorkloadSpec("mixture", "categorical", 200_000, n_features=20, n_symbols=4, n_components=8),
        ("stepmix",),
        30,
    ),
    Comparison(SENTENCE_SPEC, ("deeptime", "hmmlearn"), 35),
    Comparison(
        WorkloadSpec("HMM", "categorical", 200, length=100, n_symbols=50, n_components=128),
        ("dynamax", "deeptime", "hmmlearn"),
        30,
    ),
    Comparison(
        WorkloadSpec("HMM", "categorical", 1_000_000, n_symbols=4, n_components=4),
        ("deeptime", "hmmlearn"),
        12,
    ),
    Comparison(
        WorkloadSpec("HMM", "categorical", 200_000, n_symbols=50, n_components=32),
        ("deeptime", "dynamax", "hmmlearn"),
        8,
    ),
    Comparison(
        WorkloadSpec("HMM", "diag", 1_000_000, n_features=3, n_components=4),
        ("hmmlearn", "dynamax"),
        20,
    ),
    Comparison(
        WorkloadSpec("HMM", "full", 400, length=500, n_features=8, n_components=16),
        ("pomegranate", "dynamax", "hmmlearn"),
        30,
    ),
]


def run_suite(options: Options) -> None:
    print_comparisons("Time per iteration", COMPARISONS, options)


def print_comparisons(title: str, comparisons: Iterable[Comparison], options: Options) -> None:
    print_table(
        title,
        "Plain EM in float64 from one start: a long fit minus a short one, per iteration. A peer "
        f"counts only if its log-likelihood after {SHORT_FIT_ITERATIONS} iterations "
        "matches to 1e-8.",
        ["Workload", "softcount, ms", "Peers, ms", "Over the fastest", "Target", "Verdict"],
        (
            compare_iterations(comparison, options)
            for comparison in comparisons
            if options.matches_row(comparison.spec.name)
        ),
    )


def compare_iterations(comparison: Comparison, options: Options) -> Row:
    workload = comparison.spec.sample(options.scale)
    softcount_cost = measure_iteration(load_adapter(SOFTCOUNT), workload)
    entries, valid_peer_seconds = [], []
    for peer in comparison.peers:
        if skip_reason := options.get_skip_reason(peer):
            entries.append(skip_reason)
            continue
        peer_cost = measure_iteration(load_adapter(peer), workload)
        entry = f"{peer} {format_milliseconds(peer_cost.seconds)}"
        if are_close(softcount_cost.log_likelihood, peer_cost.log_likelihood):
            valid_peer_seconds.append(peer_cost.seconds)
        else:
            relative_error = peer_cost.log_likelihood / softcount_cost.log_likelihood - 1
            entry += f" (**disagrees** by {relative_error:.0e})"
        entries.append(entry)
    target_cells = (
        format_minimum_target(min(valid_peer_seconds) / softcount_cost.seconds, comparison.target)
        if valid_peer_seconds
        else []
    )
    return [
        comparison.spec.name,
        format_milliseconds(softcount_cost.seconds),
        ", ".join(entries),
        *target_cells,
    ]
