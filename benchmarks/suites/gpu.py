"""Time per iteration and whole default fits on a GPU, beside the peers that run on one."""

import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch

from benchmarks.libraries import are_close, load_adapter, softcount
from benchmarks.options import Options
from benchmarks.report import Row, format_milliseconds, format_number, format_verdict, print_table
from benchmarks.timing import measure_iteration, time_call
from benchmarks.workloads import Workload, WorkloadSpec

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # JAX shares the GPU.


class Comparison(NamedTuple):
    spec: WorkloadSpec
    target_milliseconds: dict[str, float]
    peers: tuple[str, ...]
    peer_scale: float = 1.0  # The fraction of the data that the peers receive.


MIXTURE_PEERS = ("torchgmm", "gmmx", "pomegranate")
COMPARISONS = [
    Comparison(
        WorkloadSpec("mixture", "full", 10_000_000, n_features=2, n_components=4),
        {"float64": 1},
        MIXTURE_PEERS,
    ),
    Comparison(
        WorkloadSpec("mixture", "full", 2_000_000, n_features=16, n_components=16),
        {"float64": 2.5},
        MIXTURE_PEERS,
    ),
    Comparison(
        WorkloadSpec("mixture", "diag", 1_000_000, n_features=64, n_components=64),
        {"float64": 2.5, "float32": 1},
        MIXTURE_PEERS,
    ),
    Comparison(
        WorkloadSpec("mixture", "diag", 1_000_000, n_features=128, n_components=1024),
        {"float64": 45, "float32": 15},
        (),
    ),
    Comparison(
        WorkloadSpec("HMM", "full", 4000, length=500, n_features=8, n_components=16),
        {"float64": 4},
        ("dynamax", "pomegranate"),
    ),
    Comparison(
        WorkloadSpec("HMM", "categorical", 100_000, length=24, n_symbols=10_000, n_components=45),
        {"float64": 10},
        ("dynamax",),
        peer_scale=0.01,
    ),
    Comparison(
        WorkloadSpec("HMM", "diag", 10_000_000, n_features=3, n_components=4),
        {"float64": 10},
        ("dynamax",),
        peer_scale=0.001,
    ),
]


@dataclass(frozen=True)
class SoftcountOnDevice:
    device: str
    precision: str = "float64"

    def make_plain_fit(self, workload: Workload, n_iter: int) -> Callable[[], Any]:
        settings = {"algorithm": "plain", "tol": 0, "max_iter": n_iter, **vars(self)}
        return partial(softcount.fit, workload, init=workload.start, **settings)

    def compute_log_likelihood(self, model: Any, workload: Workload) -> float:
        return model.log_likelihood_


def run_suite(options: Options) -> None:
    comparisons = [item for item in COMPARISONS if options.matches_row(item.spec.name)]
    print_table(
        f"Time per iteration on {torch.cuda.get_device_name()}",
        "Plain EM from one start: a long fit minus a short one. The error is that of the "
        "log-likelihood, relative to the CPU's. The peers use float64, except gmmx.",
        ["Workload", "Precision", "ms", "Error", "Target", "Verdict", "Peers, ms"],
        (row for item in comparisons for row in compare_iterations(item, options)),
    )
    print_table(
        "Default fits",
        "The whole fit of data in host memory. The first GPU fit includes any compilation.",
        ["Workload", "GPU, first, s", "GPU, s", "CPU, s", "Log-likelihood per row, GPU − CPU"],
        (compare_fits(item.spec, options) for item in comparisons if item.peers),
    )


def compare_iterations(comparison: Comparison, options: Options) -> list[Row]:
    workload, rows = comparison.spec.sample(options.scale), []
    expected = softcount.make_plain_fit(workload, 2)().log_likelihood_
    peer_workload = workload
    if comparison.peer_scale < 1:
        peer_workload = comparison.spec.sample(options.scale * comparison.peer_scale)
    peer_entries = [time_peer(peer, peer_workload, options) for peer in comparison.peers]
    suffix = f" for {comparison.peer_scale:.1%} of the data" if comparison.peer_scale < 1 else ""
    for precision, target in comparison.target_milliseconds.items():
        cost = measure_iteration(SoftcountOnDevice("cuda", precision), workload)
        rows.append(
            [
                comparison.spec.name,
                precision,
                format_milliseconds(cost.seconds),
                f"{abs(cost.log_likelihood / expected - 1):.0e}",
                f"≤ {target:g}",
                format_verdict(1000 * cost.seconds <= target),
                ", ".join(peer_entries) + suffix if precision == "float64" else "",
            ]
        )
    return rows


def time_peer(peer: str, workload: Workload, options: Options) -> str:
    if skip_reason := options.get_skip_reason(peer):
        return skip_reason
    try:
        with torch.device("cuda" if peer == "pomegranate" else "cpu"):
            cost = measure_iteration(load_adapter(peer), workload)
    except RuntimeError as error:  # Both PyTorch and JAX report exhausted memory this way.
        return f"{peer} failed ({str(error)[:40]})"
    finally:
        torch.cuda.empty_cache()
    expected = SoftcountOnDevice("cuda").make_plain_fit(workload, 2)().log_likelihood_
    entry = f"{peer} {format_milliseconds(cost.seconds)}"
    if math.isnan(cost.log_likelihood):
        return f"{entry} (another start)"
    if are_close(cost.log_likelihood, expected):
        return entry
    return f"{entry} (differs by {abs(cost.log_likelihood / expected - 1):.0e})"


def compare_fits(spec: WorkloadSpec, options: Options) -> Row:
    workload = spec.sample(options.scale)
    times, models = zip(
        *(time_call(partial(softcount.fit, workload, device=d)) for d in ("cuda", "cuda", "cpu")),
        strict=True,
    )
    difference = (models[1].log_likelihood_ - models[2].log_likelihood_) / len(workload.X)
    return [spec.name, *map(format_number, times), f"{difference:.0e}"]
