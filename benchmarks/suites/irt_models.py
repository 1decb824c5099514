"""Partial credit and multidimensional item response models against R's mirt."""

import shutil
import subprocess
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import pandas as pd

import softcount as sc
from benchmarks.options import Options
from benchmarks.report import Row, format_milliseconds, format_minimum_target, print_table
from benchmarks.timing import measure_within_budget

R_SCRIPT = Path(__file__).parents[1] / "libraries" / "mirt.R"
R_ITEM_TYPES = {"pcm": "Rasch", "gpcm": "gpcm", "2pl": "2PL"}
TARGET = 10


class ModelSpec(NamedTuple):
    model: str
    n_people: int
    n_items: int
    n_factors: int = 1
    is_confirmatory: bool = False

    @property
    def name(self) -> str:
        structure = "confirmatory" if self.is_confirmatory else "exploratory"
        factors = f", {self.n_factors} {structure}" * (self.n_factors > 1)
        return f"{self.model}{factors}, {self.n_people:,} people × {self.n_items} items"

    @property
    def item_groups(self) -> list[np.ndarray]:
        return np.array_split(np.arange(self.n_items), self.n_factors)


MODEL_SPECS = [
    ModelSpec("pcm", 300, 24),
    ModelSpec("gpcm", 300, 24),
    ModelSpec("pcm", 20_000, 30),
    ModelSpec("gpcm", 20_000, 30),
    ModelSpec("2pl", 300, 24, 2),
    ModelSpec("2pl", 300, 24, 2, is_confirmatory=True),
    ModelSpec("2pl", 5000, 30, 2),
    ModelSpec("2pl", 5000, 30, 2, is_confirmatory=True),
    ModelSpec("2pl", 2000, 30, 3, is_confirmatory=True),
]


def run_suite(options: Options) -> None:
    print_table(
        "Item response against R's mirt",
        "A complete default fit; Rscript must be on the PATH. The shortfall is the difference "
        "between the log-likelihoods that the two programs report.",
        ["Workload", "softcount, ms", "mirt, ms", "Shortfall", "Speed-up", "Target", "Verdict"],
        (compare_fits(spec, options) for spec in MODEL_SPECS if options.matches_row(spec.name)),
    )


def simulate_responses(spec: ModelSpec, n_people: int) -> np.ndarray:
    rng = np.random.default_rng(0)
    slopes = np.zeros((spec.n_items, spec.n_factors))
    for factor, items in enumerate(spec.item_groups):
        slopes[items, factor] = rng.lognormal(0.2, 0.25, len(items))
    abilities = rng.multivariate_normal(
        [0] * spec.n_factors, (1 + np.eye(spec.n_factors)) / 2, n_people
    )
    logits = abilities @ slopes.T + rng.normal(0, 0.7, spec.n_items)
    thresholds = [0] if spec.model == "2pl" else [-1.5, 0, 1.5]
    return np.digitize(logits + rng.logistic(size=logits.shape), thresholds)


def fit_with_mirt(spec: ModelSpec, responses: np.ndarray) -> tuple[float, float]:
    """Return the seconds that the fit takes within R, and its log-likelihood."""
    syntax = str(spec.n_factors)
    if spec.is_confirmatory:
        factors = {f"F{d}": items + 1 for d, items in enumerate(spec.item_groups, 1)}
        lines = [f"{name} = {items[0]}-{items[-1]}" for name, items in factors.items()]
        syntax = ";".join([*lines, f"COV = {'*'.join(factors)}"])
    with TemporaryDirectory() as directory:
        path = Path(directory, "responses.csv")
        pd.DataFrame(responses).to_csv(path, index=False)
        command = ["Rscript", str(R_SCRIPT), str(path), R_ITEM_TYPES[spec.model], syntax]
        output = subprocess.run(command, capture_output=True, check=True, text=True).stdout
    seconds, log_likelihood = map(float, output.split()[-2:])
    return seconds, log_likelihood


def compare_fits(spec: ModelSpec, options: Options) -> Row:
    responses = simulate_responses(spec, max(200, options.scale_count(spec.n_people)))
    factors = dict(enumerate(spec.item_groups)) if spec.is_confirmatory else spec.n_factors
    model = sc.ItemResponse(spec.model, factors=factors).fit(responses)
    seconds = measure_within_budget(partial(model.fit, responses), 0.3)
    if "mirt" not in options.peers or not shutil.which("Rscript"):
        return spec.name, format_milliseconds(seconds), "mirt skipped"
    peer_seconds, peer_log_likelihood = fit_with_mirt(spec, responses)
    return (
        spec.name,
        format_milliseconds(seconds),
        format_milliseconds(peer_seconds),
        f"{model.log_likelihood_ - peer_log_likelihood:,.2f}",
        *format_minimum_target(peer_seconds / seconds, TARGET),
    )
