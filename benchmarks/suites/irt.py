"""Item response models against the PyPI package mirt."""

from functools import partial
from typing import NamedTuple

import numpy as np

import softcount as sc
from benchmarks.libraries import OPTIMUM_TOLERANCE
from benchmarks.options import Options
from benchmarks.report import (
    EMPTY_CELL,
    Row,
    format_milliseconds,
    format_minimum_target,
    format_number,
    print_table,
)
from benchmarks.timing import measure_best_time, time_call


class ResponseSpec(NamedTuple):
    model: str
    n_people: int
    n_items: int
    n_levels: int = 2
    target: float | None = None

    @property
    def name(self) -> str:
        return f"{self.model}, {self.n_people:,} people × {self.n_items} items"


RESPONSE_SPECS = [
    ResponseSpec("2pl", 100_000, 40, target=10),
    ResponseSpec("2pl", 10_000, 100),
    ResponseSpec("graded", 20_000, 20, 5),
]
MIRT_MODEL_NAMES = {"2pl": "2PL", "graded": "GRM"}


def run_suite(options: Options) -> None:
    print_table(
        "Item response",
        "A complete default fit, with mirt's standard errors off. It counts only if softcount's "
        "log-likelihood is no lower. Both fits are scored on softcount's grid; mirt has 21 nodes.",
        [
            "Workload",
            "softcount, ms",
            "mirt, ms",
            "mirt's shortfall",
            "Speed-up",
            "Target",
            "Verdict",
        ],
        (compare_fits(spec, options) for spec in RESPONSE_SPECS if options.matches_row(spec.name)),
    )


def simulate_responses(spec: ResponseSpec, n_people: int) -> np.ndarray:
    rng = np.random.default_rng(0)
    thresholds = np.linspace(1.5, -1.5, spec.n_levels + 1)[1:-1] * 1.5
    params = {
        "slopes": rng.lognormal(0, 0.3, spec.n_items),
        "intercepts": rng.normal(size=(spec.n_items, 1)) + thresholds,
    }
    return np.ascontiguousarray(sc.ItemResponse.from_params(params, spec.model).sample(n_people)[0])


def compare_fits(spec: ResponseSpec, options: Options) -> Row:
    responses, model = (
        simulate_responses(spec, options.scale_count(spec.n_people)),
        sc.ItemResponse(spec.model),
    )
    softcount_seconds = measure_best_time(partial(model.fit, responses))
    if skip_reason := options.get_skip_reason("mirt"):
        return spec.name, format_milliseconds(softcount_seconds), skip_reason
    import mirt

    fit = partial(
        mirt.fit_mirt, responses, MIRT_MODEL_NAMES[spec.model], compute_standard_errors=False
    )
    peer_seconds, result = min((time_call(fit) for _ in range(2)), key=lambda run: run[0])
    peer_params = result.model.parameters
    slopes, difficulties = (
        peer_params["discrimination"],
        peer_params.get("difficulty", peer_params.get("thresholds")),
    )
    intercepts = -slopes[:, None] * difficulties.reshape(spec.n_items, -1)
    peer_model = sc.ItemResponse.from_params(
        {"slopes": slopes, "intercepts": intercepts}, spec.model
    )
    shortfall = model.log_likelihood_ - peer_model.log_likelihood(responses)
    verdict_cells: Row = (EMPTY_CELL, EMPTY_CELL, "**void**")
    if shortfall > -OPTIMUM_TOLERANCE:
        ratio = peer_seconds / softcount_seconds
        verdict_cells = (
            format_minimum_target(ratio, spec.target)
            if spec.target
            else [f"{format_number(ratio)}×"]
        )
    return (
        spec.name,
        format_milliseconds(softcount_seconds),
        format_milliseconds(peer_seconds),
        f"{shortfall:,.2f}",
        *verdict_cells,
    )
