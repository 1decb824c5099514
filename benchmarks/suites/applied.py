"""The default fit and every method of the applied models, on fixed sizes and unusual shapes."""

import io
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone

import softcount as sc
from benchmarks import applied_cases as cases
from benchmarks.applied_cases import AppliedCase
from benchmarks.options import Options
from benchmarks.report import (
    EMPTY_CELL,
    Row,
    format_maximum_target,
    format_milliseconds,
    format_number,
    print_table,
)
from benchmarks.timing import measure_within_budget

SecondsByMethod = dict[str, float]
CallFactory = Callable[[AppliedCase], Callable[[], object]]

FORECAST_STEPS = 100
N_ITER = 5
GROWTH_COLUMNS = [
    "Workload",
    "Data, MB",
    "Peak, MB",
    "A tenth, ms",
    "All, ms",
    "Ratio",
    "Target",
    "Verdict",
]


def time_mirt(case: AppliedCase, model: Any) -> SecondsByMethod:
    import mirt

    frame = pd.DataFrame(case.X)
    responses = np.column_stack([pd.factorize(frame[item], sort=True)[0] for item in frame])
    kind = {"rasch": "1PL", "graded": "GRM"}.get(model.model, model.model.upper())
    fit = partial(mirt.fit_mirt, responses, kind, compute_standard_errors=False)
    fitted = fit()
    return {
        "fit": measure_within_budget(fit),
        "abilities": (
            scoring_seconds := measure_within_budget(partial(mirt.fscores, fitted, responses))
        ),
        "score": scoring_seconds,
        "impute": measure_within_budget(partial(mirt.impute_responses, responses, model=fitted)),
        "sample": measure_within_budget(partial(mirt.simdata, fitted, len(responses))),
    }


def time_kalman_filter(case: AppliedCase, model: Any) -> SecondsByMethod:
    from statsmodels.tsa.statespace.mlemodel import MLEModel

    def make_system(rows: Any) -> Any:
        peer = MLEModel(np.asarray(rows, dtype=float), model.n_states).ssm
        peer["design"], peer["obs_intercept"] = model.loadings_, model.means_
        peer["transition"], peer["selection"] = model.transitions_, np.eye(model.n_states)
        peer["obs_cov"], peer["state_cov"] = model.measurement_noise_, model.process_noise_
        peer.initialize_known(model.initial_mean_, model.initial_covariance_)
        return peer

    def time_sequences(call: Callable[[Any], object]) -> float:
        return measure_within_budget(lambda: [call(make_system(rows)) for rows in case.sequences])

    smoothing_seconds = time_sequences(lambda peer: peer.smooth(smoother_output=1))
    return {
        "fit": model.result_.n_e_steps * time_sequences(lambda peer: peer.smooth()),
        "predict": smoothing_seconds,
        "impute": smoothing_seconds,
        "filter": time_sequences(lambda peer: peer.filter()),
        "score": time_sequences(lambda peer: peer.loglike()),
        "forecast": measure_within_budget(
            lambda: make_system(case.sequences[0]).filter().predict(0, FORECAST_STEPS)
        ),
        "sample": measure_within_budget(
            lambda: make_system(case.sequences[0]).simulate(case.sample_size)
        ),
    }


def time_mixed_model(case: AppliedCase, model: Any) -> SecondsByMethod:
    from statsmodels.api import MixedLM, add_constant

    def make_design_matrix() -> np.ndarray:
        return add_constant(pd.get_dummies(pd.DataFrame(case.X), drop_first=True).to_numpy(float))

    def make_peer() -> Any:
        return MixedLM(case.fit_params["y"], make_design_matrix(), case.fit_params["groups"])

    fitted = make_peer().fit()
    effects = pd.DataFrame(fitted.random_effects).iloc[0]
    return {
        "fit": measure_within_budget(lambda: make_peer().fit()),
        "predict": measure_within_budget(
            lambda: fitted.predict(make_design_matrix()) + effects[case.fit_params["groups"]]
        ),
        "score": measure_within_budget(
            lambda: fitted.model.loglike(fitted.params_object) and make_peer()
        ),
    }


def time_nltk(case: AppliedCase, model: Any) -> SecondsByMethod:
    import nltk

    parser = nltk.ViterbiParser(nltk.PCFG.fromstring(model.to_text()))
    seconds = measure_within_budget(lambda: [list(parser.parse(words)) for words in case.X])
    return dict.fromkeys(("fit", "parse", "score", "expected_counts"), seconds)


def time_gaussian_mixture(case: AppliedCase, model: Any) -> SecondsByMethod:
    from sklearn.mixture import GaussianMixture

    rows = np.nan_to_num(case.X).reshape(model.labels_.size, -1)
    peer = GaussianMixture(model.n_segments, random_state=0)
    methods = {"fit": "fit_predict"} | {
        method: method for method in ("predict", "predict_proba", "score")
    }
    return {
        method: measure_within_budget(partial(getattr(peer, peer_method), rows))
        for method, peer_method in methods.items()
    }


def time_radon(case: AppliedCase, model: Any) -> SecondsByMethod:
    from skimage.transform import iradon, radon

    angles = np.linspace(0, 180, case.X.shape[1], endpoint=False)
    forward_seconds = measure_within_budget(partial(radon, model.image_, angles))
    backward_seconds = measure_within_budget(
        partial(iradon, np.nan_to_num(case.X), angles, filter_name=None)
    )
    return {
        "fit": model.n_iter_ * (forward_seconds + backward_seconds),
        "expected_counts": forward_seconds,
        "score": forward_seconds,
    }


def time_csv_parsing(case: AppliedCase, model: Any) -> SecondsByMethod:
    text = pd.DataFrame(case.X).to_csv(index=False)
    seconds = measure_within_budget(lambda: pd.read_csv(io.StringIO(text)))
    return dict.fromkeys(("fit", "predict", "score", "impute", "sample"), seconds)


class Comparison(NamedTuple):
    title: str
    cases: dict[str, partial[AppliedCase]]  # The first argument of each is its size.
    methods: tuple[str, ...]
    peer: str | None
    time_peer: Callable[[AppliedCase, Any], SecondsByMethod]
    baseline: str


COMPARISONS = [
    Comparison(
        *(
            "ItemResponse",
            cases.ITEM_RESPONSE,
            ("abilities", "score", "impute", "sample", "test_dif"),
        ),
        *("mirt", time_mirt),
        "mirt, which is given integer codes, has 21 nodes and stops at a gain of 1e-4.",
    ),
    Comparison(
        *("StateSpace", cases.STATE_SPACE),
        ("predict", "filter", "score", "impute", "forecast", "sample", "modes"),
        *("statsmodels", time_kalman_filter),
        "statsmodels' Kalman filter; for `fit`, one smoother pass times softcount's E-steps.",
    ),
    Comparison(
        *("VarianceComponents", cases.VARIANCE, ("predict", "score")),
        *("statsmodels", time_mixed_model),
        "statsmodels' `MixedLM`.",
    ),
    Comparison(
        *("PCFG", cases.GRAMMARS, ("parse", "score", "expected_counts", "sample")),
        *("nltk", time_nltk),
        "one pass of NLTK's `ViterbiParser`, which neither trains nor sums.",
    ),
    Comparison(
        *(
            "Segmenter",
            cases.SEGMENTATION,
            ("predict", "predict_proba", "score", "estimate_bias_field"),
        ),
        *("scikit-learn", time_gaussian_mixture),
        "scikit-learn's `GaussianMixture`, which makes one start and ignores the neighbours.",
    ),
    Comparison(
        *("Tomography", cases.TOMOGRAPHY, ("expected_counts", "score")),
        *("scikit-image", time_radon),
        "scikit-image's `radon`; for `fit`, that and `iradon` times softcount's iterations.",
    ),
    Comparison(
        *("AlleleFrequencies and Haplotypes", cases.GENETICS),
        *(("predict", "score", "impute", "sample"), None, time_csv_parsing),
        "the time that pandas takes to read the table as CSV, since no peer is in Python.",
    ),
]


def make_dif_test(case: AppliedCase) -> Callable[[], object]:
    return partial(case.model.fit(case.X, **case.fit_params).test_dif, case.X, **case.fit_params)


JOBS: dict[str, tuple[partial[AppliedCase], CallFactory]] = {
    "identify_modes, 1,000,000 steps × 6": (
        partial(cases.make_frame_case, 1_000_000),
        lambda case: partial(sc.identify_modes, case.X),
    ),
    "test_dif, 20,000 × 24": (
        partial(cases.make_extended_irt_case, 20_000, "2pl", group_count=2),
        make_dif_test,
    ),
}


def run_suite(options: Options) -> None:
    for comparison in COMPARISONS:
        print_table(
            f"Every method: {comparison.title}",
            "softcount's milliseconds and, in brackets, its speed-up. `fit` is a complete "
            f"default fit. The baseline is {comparison.baseline}",
            ["Workload", *(f"`{method}`" for method in ("fit", *comparison.methods))],
            measure_methods(comparison, options),
        )
    print_table(
        "Applied models: ten times the data",
        f"A fit of {N_ITER} plain iterations, set-up included, on each model's large workload. The "
        "peak is the memory that Python and NumPy allocate during it.",
        GROWTH_COLUMNS,
        (
            [f"{comparison.title}, {name}", *measure_growth(make_case, make_short_fit, options)]
            for comparison in COMPARISONS
            for name, make_case in comparison.cases.items()
            if name.startswith("Large") and options.matches_row(f"{comparison.title}, {name}")
        ),
    )
    print_table(
        "Applied jobs: ten times the data",
        "A complete call with its defaults.",
        GROWTH_COLUMNS,
        (
            [name, *measure_growth(make_case, make_call, options)]
            for name, (make_case, make_call) in JOBS.items()
            if options.matches_row(name)
        ),
    )


def make_scaled_case(
    make_case: partial[AppliedCase], options: Options, fraction: float = 1.0
) -> AppliedCase:
    size, *other_arguments = make_case.args
    return make_case.func(
        max(100, round(fraction * options.scale_count(size))),
        *other_arguments,
        **make_case.keywords,
    )


def measure_methods(comparison: Comparison, options: Options) -> Iterator[Row]:
    for name, make_case in comparison.cases.items():
        if not options.matches_row(f"{comparison.title}, {name}"):
            continue
        case = make_scaled_case(make_case, options)
        softcount_seconds = {
            method: measure_within_budget(call)
            for method, call in iter_calls(case, comparison.methods)
        }
        has_peer = case.is_feasible_for_peer and not (
            comparison.peer and options.get_skip_reason(comparison.peer)
        )
        peer_seconds = comparison.time_peer(case, case.model) if has_peer else {}
        yield [
            name,
            *(
                format_cell(softcount_seconds.get(method), peer_seconds.get(method))
                for method in ("fit", *comparison.methods)
            ),
        ]


def iter_calls(
    case: AppliedCase, methods: tuple[str, ...]
) -> Iterator[tuple[str, Callable[[], object]]]:
    model, X, fit_params = case.model, case.X, case.fit_params
    model.fit(X, **fit_params)  # Triggers JIT compilation.
    yield "fit", partial(model.fit, X, **fit_params)
    predict_params = {name: fit_params[name] for name in fit_params.keys() - {"y", "sample_weight"}}
    inputs = {"inputs": fit_params["inputs"]} if "inputs" in fit_params else {}
    future_inputs = {"future_inputs": np.zeros(FORECAST_STEPS)} if inputs else {}
    special_arguments = {
        "sample": ((case.sample_size,), inputs),
        "forecast": ((case.sequences[0], FORECAST_STEPS), inputs | future_inputs),
        "modes": ((), {}),
    }
    is_applicable = {
        "test_dif": "groups" in fit_params,
        "estimate_bias_field": getattr(model, "bias_field", False),
    }
    for name in methods:
        if not is_applicable.get(name, hasattr(model, name)):
            continue
        if name in special_arguments:
            arguments, keywords = special_arguments[name]
            yield name, partial(getattr(model, name), *arguments, **keywords)
        else:
            call = partial(
                getattr(model, name), X, **fit_params if name == "score" else predict_params
            )
            call()  # Triggers JIT compilation.
            yield name, call


def format_cell(softcount_seconds: float | None, peer_seconds: float | None) -> str:
    if softcount_seconds is None or peer_seconds is None:
        return EMPTY_CELL if softcount_seconds is None else format_milliseconds(softcount_seconds)
    ratio = (
        f"{format_number(peer_seconds / softcount_seconds)}×"
        if peer_seconds >= softcount_seconds
        else f"**{peer_seconds / softcount_seconds:.2g}×**"
    )
    return f"{format_milliseconds(softcount_seconds)} ({ratio})"


def make_short_fit(case: AppliedCase) -> Callable[[], object]:
    model = clone(case.model).set_params(algorithm="plain", n_init=1, max_iter=N_ITER, tol=0)
    return partial(model.fit, case.X, **case.fit_params)


def measure_growth(
    make_case: partial[AppliedCase], make_call: CallFactory, options: Options
) -> Row:
    small_case, full_case = (
        make_scaled_case(make_case, options, fraction) for fraction in (0.1, 1.0)
    )
    small_seconds, full_seconds = (
        measure_within_budget(make_call(case), budget=0.5) for case in (small_case, full_case)
    )
    tracemalloc.start()
    make_call(full_case)()
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    sizes = format_number(full_case.n_bytes / 1e6), format_number(peak_bytes / 1e6)
    return [
        *sizes,
        format_milliseconds(small_seconds),
        format_milliseconds(full_seconds),
        *format_maximum_target(full_seconds / small_seconds, 11),
    ]
