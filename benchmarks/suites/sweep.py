"""Every family and public method of `Mixture` and `HMM`, on fixed sizes and on random shapes."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from operator import attrgetter
from statistics import median
from typing import Any

import numpy as np

import softcount as sc
from benchmarks.libraries import get_reference_peer, load_adapter, softcount
from benchmarks.options import Options
from benchmarks.report import EMPTY_CELL, Row, format_number, print_table
from benchmarks.timing import measure_within_budget
from benchmarks.variants import VARIANTS, Variant
from benchmarks.workloads import GAUSSIAN_FAMILIES, Workload, WorkloadSpec

SweepCase = tuple[WorkloadSpec, str]  # with the name of a variant
Call = Callable[[], object]

N_ITER = 10
N_RANDOM = 40
SEED = 0
MAX_WORK = 4e7  # multiplications per iteration on a random shape, to keep the peers' runs short
SIZES = (100, 10_000, 300_000)
COMMON_METHODS = (
    "fit",
    "predict",
    "predict_proba",
    "score",
    "score_samples",
    "bic",
    "sample",
    "impute",
)
METHODS = {
    "mixture": (*COMMON_METHODS, "icl"),
    "HMM": (*COMMON_METHODS, "filter", "forecast", "forward_backward", "sample_paths"),
}
SINGLE_SEQUENCE_METHODS = ("forecast", "forward_backward")
NUMERIC_VARIANTS = ("", "float32", "Fortran order", "frame", "missing", "weights", "labels")
CATEGORICAL_VARIANTS = ("", "strings", "missing", "weights", "labels")
COUNT_VARIANTS = (
    "Poisson",
    "Binomial",
    "NegativeBinomial",
    "ZeroInflated",
    "Multinomial",
    "sparse Multinomial",
)
CHAIN_VARIANTS = ("left to right", "two components")
VARIANTS_BY_FAMILY = {
    "full": (*NUMERIC_VARIANTS, "mixed columns", "StudentT", "VEV", "FactorAnalyzer"),
    "diag": ("", "missing", "Gamma", "VonMises", *COUNT_VARIANTS),
    "tied": ("",),
    "spherical": ("",),
    "categorical": CATEGORICAL_VARIANTS,
}


def generate_fixed_cases(model: str) -> Iterator[SweepCase]:
    for (family, variants), size in product(VARIANTS_BY_FAMILY.items(), SIZES):
        d = 1 if (model, family) == ("HMM", "categorical") else 4
        v = 6 if family == "categorical" else 0
        spec = WorkloadSpec(
            model,
            family,
            size,
            n_components=2 if size == SIZES[0] else 5,
            n_features=d,
            n_symbols=v,
        )
        chain_variants = CHAIN_VARIANTS if (model, family) == ("HMM", "diag") else ()
        yield from ((spec, variant) for variant in (*variants, *chain_variants))
    if model == "HMM":
        yield (
            WorkloadSpec(
                model,
                "categorical",
                5_000,
                length=20,
                n_symbols=5_000,
                n_components=17,
                is_text=True,
            ),
            "Words",
        )
        yield WorkloadSpec(model, "categorical", 10_000_000, n_symbols=4, n_components=2), "strings"
        yield WorkloadSpec(model, "diag", 10_000_000, n_components=2), ""
        yield WorkloadSpec(model, "diag", 20_000, length=2, n_features=2, n_components=3), ""
        yield WorkloadSpec(model, "poisson", 300_000, n_components=3), ""


def generate_random_cases(model: str, seed: int) -> Iterator[SweepCase]:
    rng = np.random.default_rng(seed)

    def sample_log_uniform(low: float, high: float) -> int:
        return round(np.exp(rng.uniform(np.log(low), np.log(high))))

    while True:
        family = str(rng.choice([*GAUSSIAN_FAMILIES, "categorical", "categorical"]))
        k, d, v, row_count = (
            sample_log_uniform(2, 256),
            sample_log_uniform(1, 200),
            0,
            sample_log_uniform(100, 1e6),
        )
        if family == "categorical":
            d, v = (
                (1, sample_log_uniform(2, 5000))
                if model == "HMM"
                else (d, sample_log_uniform(2, 20))
            )
        per_component = d * d if family in ("full", "tied") else d * max(1, v * (d > 1))
        work = row_count * k * (per_component + 8 + k * (model == "HMM"))
        # With fewer rows, a component collapses, and the peers fail without their regularisation.
        if work < MAX_WORK * (1 + d / 8) and row_count > 30 * k * (d if family == "full" else 1):
            length = (
                sample_log_uniform(2, row_count) if model == "HMM" and rng.random() < 0.7 else 0
            )
            size = row_count // max(length, 1)
            variant = rng.choice(CATEGORICAL_VARIANTS if v else NUMERIC_VARIANTS)
            yield (
                WorkloadSpec(
                    model, family, size, n_components=k, n_features=d, n_symbols=v, length=length
                ),
                str(variant),
            )


def run_suite(options: Options) -> None:
    for model in METHODS:
        random_cases = generate_random_cases(model, SEED)
        groups = {
            "fixed sizes": list(generate_fixed_cases(model)),
            "random shapes": [next(random_cases) for _ in range(N_RANDOM)],
        }
        for group, cases in groups.items():
            print_table(
                f"Every method: {model}, {group}",
                f"The speed-up over the peer; `fit` is {N_ITER} plain iterations from one start, "
                "encoding included. The peer is scikit-learn, StepMix or hmmlearn. With †, no peer "
                "has the feature, and the baseline is its plain model on complete data of the same "
                "shape. For a method that it lacks, the baseline is its `predict_proba`.",
                ["Workload", *(f"`{method}`" for method in METHODS[model])],
                measure_cases(
                    [case for case in cases if options.matches_row(format_case_name(case))], options
                ),
            )


def format_case_name(case: SweepCase) -> str:
    return ", ".join(filter(None, [case[0].name, case[1]]))


def measure_cases(cases: list[SweepCase], options: Options) -> Iterator[Row]:
    table = []
    for spec, variant_name in cases:
        workload = spec.sample(options.scale)
        variant = VARIANTS[variant_name](workload)
        title = format_case_name((spec, variant_name)) + " †" * variant.is_baseline
        if skip_reason := options.get_skip_reason(get_reference_peer(workload)):
            yield [title, skip_reason]
            continue
        table.append(measure_speed_ups(workload, variant))
        yield [title, *(format_cell(table[-1].get(method)) for method in METHODS[spec.model])]
    if table:
        columns = [
            [row[method] for row in table if method in row] for method in METHODS[cases[0][0].model]
        ]
        for title, summary in ("Median", median), ("Worst", min):
            yield [title, *(format_cell(summary(column) if column else None) for column in columns)]
        yield ["Slower", *(f"{sum(r < 1 for r in column)} of {len(column)}" for column in columns)]


def format_cell(ratio: float | None) -> str:
    if ratio is None:
        return EMPTY_CELL
    return f"{format_number(ratio)}×" if ratio >= 1 else f"**{ratio:.2f}×**"


def measure_speed_ups(workload: Workload, variant: Variant) -> dict[str, float]:
    softcount_calls, peer_calls = (
        make_softcount_calls(workload, variant),
        make_peer_calls(variant.peer_workload),
    )
    setup_seconds = measure_within_budget(variant.peer_setup, budget=0.01)
    times = {
        method: measure_within_budget(call) + setup_seconds for method, call in peer_calls.items()
    }
    return {
        method: times.get(method, times["predict_proba"]) / measure_within_budget(call)
        for method, call in softcount_calls.items()
    }


def make_softcount_calls(workload: Workload, variant: Variant) -> dict[str, Call]:
    family = variant.family or softcount.make_family(workload)
    estimator = partial(
        getattr(sc, workload.model.replace("m", "M", 1)),
        workload.n_components,
        family,
        **variant.settings,
    )
    X, sequence_arguments = variant.X, workload.sequence_arguments
    start = variant.peer_workload.start
    if variant.family and variant.is_baseline:
        start = estimator(n_init=1, max_iter=0).fit(X, **sequence_arguments).params_
    model = estimator(init=start, algorithm="plain", tol=0, max_iter=N_ITER)
    model.fit(X, **sequence_arguments, **variant.fit_params)
    calls = {
        method: partial(getattr(model, method), X, **sequence_arguments)
        for method in METHODS[workload.model]
    }
    calls["fit"] = partial(calls["fit"], **variant.fit_params)
    calls["sample"] = partial(model.sample, len(workload.X))
    unsupported_methods = [
        *SINGLE_SEQUENCE_METHODS * bool(sequence_arguments),
        *["impute"] * hasattr(X, "toarray"),
    ]
    return {method: call for method, call in calls.items() if method not in unsupported_methods}


def make_peer_calls(workload: Workload) -> dict[str, Call]:
    peer = load_adapter(get_reference_peer(workload))
    fit = peer.make_plain_fit(workload, N_ITER)
    model, sequence_arguments = fit(), workload.sequence_arguments
    X = getattr(peer, "encode_one_hot", attrgetter("X"))(workload)
    calls: dict[str, Any] = {
        method: partial(getattr(model, method), X, **sequence_arguments)
        for method in ("predict", "predict_proba", "score", "bic")
    }
    calls["score_samples"] = calls["score"]
    if workload.model == "mixture" or len(workload.X) <= SIZES[0]:
        return calls | {"fit": fit, "sample": partial(model.sample, len(workload.X))}
    return calls | {"fit": fit}
