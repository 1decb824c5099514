"""The coverage of Wald intervals, and the level of the likelihood-ratio test, by simulation."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

import softcount as sc
from benchmarks.report import Row

# An estimator, its data, the other arguments of `fit`, and the true parameters.
Simulation = tuple[Any, Any, dict[str, Any], dict[str, Any]]

CHAIN = {"start": [0.5, 0.5], "transitions": [[0.95, 0.05], [0.1, 0.9]]}
RATES = np.array([[0.85, 0.8, 0.75, 0.8, 0.7, 0.85], [0.2, 0.3, 0.15, 0.25, 0.3, 0.2]])


def simulate_gaussians(rng: np.random.Generator) -> Simulation:
    covariances = [[[1.0, 0.4], [0.4, 1.0]], [[0.5, 0.0], [0.0, 2.0]]]
    truth = {"weights": [0.4, 0.6], "means": [[0.0, 0.0], [3.0, 2.0]], "covariances": covariances}
    X = sc.Mixture.from_params(truth, "gaussian").sample(1000, random_state=rng)[0]
    return sc.Mixture(2, "gaussian", init=truth), X, {}, truth


def simulate_latent_class_regression(rng: np.random.Generator) -> Simulation:
    ages = rng.normal(size=1000)
    classes = (rng.logistic(size=1000) < 0.3 + ages).astype(int)
    frame = pd.DataFrame(rng.random((1000, 6)) < RATES[classes], columns=list("abcdef"))
    probabilities = np.stack([1 - RATES, RATES], axis=-1)
    truth = {"weight_coefficients": [[0.0, 0.0], [0.3, 1.0]], "probabilities": probabilities}
    model = sc.Mixture(2, "categorical", weights_formula="~ age", init=truth)
    return model, frame.assign(age=ages), {}, truth


def simulate_poisson_hmm(rng: np.random.Generator) -> Simulation:
    truth = {"transitions": CHAIN["transitions"], "rates": [[2.0], [7.0]]}
    X = sc.HMM.from_params(CHAIN | truth, "poisson").sample(1000, random_state=rng)[0]
    return sc.HMM(2, "poisson", init=CHAIN | truth), X, {}, truth


def simulate_switching_regression(rng: np.random.Generator) -> Simulation:
    chain = sc.HMM.from_params(CHAIN | {"rates": [[1.0], [2.0]]}, "poisson")
    states, x = chain.sample(600, random_state=rng)[1], rng.normal(size=600)
    coefficients, variances = np.array([[0.0, 1.0], [2.0, -1.0]]), np.array([1.0, 0.5])
    y = rng.normal(coefficients[states, 0] + coefficients[states, 1] * x, variances[states] ** 0.5)
    truth = {"transitions": CHAIN["transitions"], "coefficients": coefficients}
    truth["variances"] = variances
    model = sc.HMM(2, sc.Regression("y ~ x"), init=CHAIN | truth)
    return model, pd.DataFrame({"x": x, "y": y}), {}, truth


def simulate_items(rng: np.random.Generator) -> Simulation:
    truth = {"slopes": np.linspace(0.7, 1.8, 8), "intercepts": np.linspace(-1, 1, 8)}
    X = sc.ItemResponse.from_params(truth).sample(1000, random_state=rng)[0]
    return sc.ItemResponse(), X, {}, truth


def simulate_random_slopes(rng: np.random.Generator) -> Simulation:
    covariance, groups = np.array([[1.0, 0.3], [0.3, 0.5]]), rng.integers(80, size=800)
    x, effects = rng.normal(size=800), rng.multivariate_normal([1, 2], covariance, 80)[groups]
    frame = pd.DataFrame({"g": groups, "x": x, "y": rng.normal(effects[:, 0] + effects[:, 1] * x)})
    truth = {"coefficients": [1.0, 2.0], "g_covariance": covariance, "residual_variance": 1.0}
    return sc.VarianceComponents(random_effects={"g": "~ 1 + x"}), frame, {"y": "y"}, truth


COVERAGE_CASES: dict[str, Callable[[np.random.Generator], Simulation]] = {
    "Gaussian mixture": simulate_gaussians,
    "latent class regression": simulate_latent_class_regression,
    "Poisson HMM": simulate_poisson_hmm,
    "switching regression": simulate_switching_regression,
    "2PL": simulate_items,
    "random slopes": simulate_random_slopes,
}
# The family, the size of the smaller model, and a function that draws its data.
NULL_CASES: dict[str, tuple[str, int, Callable[[np.random.Generator], Any]]] = {
    "Gaussians, 1 against 2": ("gaussian", 1, lambda rng: rng.normal(size=(200, 2))),
    "latent classes, 2 against 3": (
        "categorical",
        2,
        lambda rng: rng.random((500, 6)) < RATES[rng.integers(2, size=500)],
    ),
}


def measure_coverage(name: str, count: int) -> Row:
    """An entry without an interval counts as not covered. Fixed entries are omitted."""
    rng, rows = np.random.default_rng(0), []
    for _ in range(count):
        model, X, fit_params, truth = COVERAGE_CASES[name](rng)
        errors = sc.compute_standard_errors(model.fit(X, **fit_params), X, **fit_params)
        row = []
        for key, value in truth.items():
            low, high = errors.intervals[key]
            row += np.ravel((low <= value) & (value <= high))[np.ravel(low != high)].tolist()
        rows.append(row)
    rates = np.mean(rows, axis=0)
    return name, str(len(rates)), *(f"{x:.1%}" for x in (rates.mean(), rates.min(), rates.max()))


def measure_false_positives(name: str, count: int) -> Row:
    (family, size, sample_data), rng = NULL_CASES[name], np.random.default_rng(0)
    models = [sc.Mixture(size + extra, family, n_init=2) for extra in (0, 1)]
    tests = (sc.compare_models(*models, sample_data(rng), 19, rng) for _ in range(count))
    p_values = np.array([test.p_value for test in tests])
    return name, *(f"{np.mean(p_values <= level):.1%}" for level in (0.05, 0.1))
