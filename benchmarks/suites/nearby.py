"""Other shapes, each with the target of the most similar workload in the `iteration` suite."""

from dataclasses import replace

from benchmarks.options import Options
from benchmarks.suites.iteration import SENTENCE_SPEC, Comparison, print_comparisons
from benchmarks.workloads import WorkloadSpec

MIXTURE_PEERS = ("scikit-learn",)
HMM_PEERS = ("hmmlearn",)
SYMBOL_PEERS = ("deeptime", "hmmlearn")

# States last for thousands of steps and have similar emissions, so the chain mixes slowly.
GENOME_SPEC = WorkloadSpec(
    "HMM",
    "categorical",
    1_000_000,
    n_symbols=4,
    n_components=2,
    separation=0.8,
    self_transition_probability=0.9999,
    note="genome-like",
)
COMPARISONS = [
    Comparison(WorkloadSpec("mixture", "full", 1_000_000, n_components=2), MIXTURE_PEERS, 12),
    Comparison(
        WorkloadSpec("mixture", "full", 500_000, n_features=5, n_components=7), MIXTURE_PEERS, 12
    ),
    Comparison(
        WorkloadSpec("mixture", "full", 200_000, n_features=16, n_components=3), MIXTURE_PEERS, 10
    ),
    Comparison(
        WorkloadSpec("mixture", "full", 50_000, n_features=40, n_components=10), MIXTURE_PEERS, 10
    ),
    Comparison(
        WorkloadSpec("mixture", "diag", 500_000, n_features=10, n_components=10), MIXTURE_PEERS, 5
    ),
    Comparison(
        WorkloadSpec("mixture", "diag", 50_000, n_features=200, n_components=20), MIXTURE_PEERS, 5
    ),
    Comparison(
        WorkloadSpec("mixture", "categorical", 200_000, n_features=40, n_symbols=2, n_components=3),
        ("stepmix",),
        15,
    ),
    Comparison(
        WorkloadSpec(
            "mixture", "categorical", 100_000, n_features=12, n_symbols=7, n_components=20
        ),
        ("stepmix",),
        15,
    ),
    Comparison(replace(SENTENCE_SPEC, n_symbols=20_000, n_components=17), SYMBOL_PEERS, 25),
    Comparison(
        WorkloadSpec("HMM", "categorical", 100, length=300, n_symbols=27, n_components=64),
        SYMBOL_PEERS,
        25,
    ),
    *(
        Comparison(
            WorkloadSpec("HMM", "categorical", size, n_symbols=4, n_components=k), SYMBOL_PEERS, 6
        )
        for size, k in [(1_000_000, 2), (1_000_000, 8), (500_000, 16), (200_000, 32)]
    ),
    Comparison(GENOME_SPEC, SYMBOL_PEERS, 6),
    Comparison(replace(GENOME_SPEC, n_components=8), SYMBOL_PEERS, 6),
    Comparison(WorkloadSpec("HMM", "diag", 1_000_000, n_components=2), HMM_PEERS, 12),
    Comparison(WorkloadSpec("HMM", "diag", 300_000, n_features=6, n_components=10), HMM_PEERS, 12),
    Comparison(WorkloadSpec("HMM", "poisson", 1_000_000, n_components=3), HMM_PEERS, 12),
    Comparison(
        WorkloadSpec("HMM", "full", 2_000, length=100, n_features=3, n_components=5), HMM_PEERS, 12
    ),
    Comparison(
        WorkloadSpec("HMM", "full", 20, length=5_000, n_features=12, n_components=8), HMM_PEERS, 12
    ),
]


def run_suite(options: Options) -> None:
    print_comparisons("Time per iteration, nearby shapes", COMPARISONS, options)
