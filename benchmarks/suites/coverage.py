"""How often the bootstrap's 95% intervals cover the true parameters."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

import softcount as sc
from benchmarks.libraries import softcount
from benchmarks.options import Options
from benchmarks.report import Row, format_verdict, print_table
from benchmarks.workloads import Family, Model, Params, Workload, sample_rows

N_ROWS = 1_000
N_RESAMPLES = 200
N_SIMULATIONS = 500  # exact 95% coverage then misses the target in one row of several hundred
MIN_COVERAGE, MAX_COVERAGE = 0.92, 0.98


class Simulation(NamedTuple):
    model: Model
    family: Family
    true_params: Params  # two components, in the order of a fit: by ascending mean

    @property
    def name(self) -> str:
        return f"{self.model}, {self.family}, {N_ROWS:,} rows"


SIMULATIONS = [
    Simulation(
        "mixture",
        "full",
        {
            "weights": np.array([0.35, 0.65]),
            "means": np.array([[0.0], [4.0]]),
            "covariances": np.array([[[1.0]], [[1.5]]]),
        },
    ),
    Simulation(
        "HMM",
        "poisson",
        {
            "start": np.array([0.6, 0.4]),
            "transitions": np.array([[0.9, 0.1], [0.15, 0.85]]),
            "rates": np.array([[3.0], [9.0]]),
        },
    ),
]


def run_suite(options: Options) -> None:
    print_table(
        "Bootstrap coverage",
        f"95% intervals from {N_RESAMPLES} resamples, over {options.scale_count(N_SIMULATIONS)} "
        f"simulated data sets. The target is {MIN_COVERAGE:.0%} to {MAX_COVERAGE:.0%}.",
        ["Simulation", "Parameter", "Truth", "Covered", "Verdict"],
        (
            [simulation.name, *row]
            for simulation in SIMULATIONS
            if options.matches_row(simulation.name)
            for row in measure_coverage(simulation, options)
        ),
    )


def measure_coverage(simulation: Simulation, options: Options) -> Iterator[Row]:
    trials = [
        simulate_intervals(simulation, seed) for seed in range(options.scale_count(N_SIMULATIONS))
    ]
    for name, true_value in simulation.true_params.items():
        if name == "start":  # one sequence has only one sample of the initial state
            continue
        low, high = np.stack([intervals[name] for intervals in trials], axis=1)
        for index, coverage in np.ndenumerate(
            np.mean((low <= true_value) & (true_value <= high), axis=0)
        ):
            is_met = MIN_COVERAGE <= coverage <= MAX_COVERAGE
            yield [
                f"`{name}{list(index)}`",
                f"{true_value[index]:g}",
                f"{coverage:.1%}",
                format_verdict(is_met),
            ]


def simulate_intervals(
    simulation: Simulation, seed: int
) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    X = sample_rows(simulation.family, simulation.true_params, N_ROWS, np.random.default_rng(seed))
    model = softcount.fit_with_defaults(Workload(simulation.model, simulation.family, 2, X), seed)
    return sc.bootstrap(model, X, n=N_RESAMPLES).intervals
