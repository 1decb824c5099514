"""Models with covariates, and their densities computed with SciPy."""

from itertools import product

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit, log_softmax, logsumexp

import softcount as sc

UNIT_COUNT, UNIT_LENGTH = 60, 5


def make_frame(seed=0):
    """Sixty sequences of five rows, with a response of each type and two persistent regimes."""
    rng, row_count = np.random.default_rng(seed), UNIT_COUNT * UNIT_LENGTH
    x, z = rng.normal(size=(2, row_count))
    states = np.cumsum(rng.random(row_count) < expit(z - 1.5)) % 2
    predictor = np.where(states, 2 + 0.5 * x, -0.5 * x)
    return pd.DataFrame(
        {
            "unit": np.repeat(np.arange(UNIT_COUNT), UNIT_LENGTH),
            "x": x,
            "z": z,
            "age": np.repeat(rng.normal(size=UNIT_COUNT), UNIT_LENGTH),
            "y": predictor + 0.4 * rng.normal(size=row_count),
            "w": 2 * states + rng.normal(size=row_count),
            "amount": rng.gamma(8, np.exp(predictor) / 8),
            "count": rng.poisson(rng.gamma(5, 4 * np.exp(predictor) / 5)),
            "visits": rng.poisson(3 * np.exp(predictor)) * (rng.random(row_count) > 0.3),
            "wins": rng.binomial(12, expit(predictor - 1)),
        }
    )


def compute_predictor(coefficients, *columns):
    return np.inner(np.column_stack([np.ones(len(columns[0])), *columns]), coefficients)


def compute_gaussian(params, frame):
    means = compute_predictor(params["coefficients"], frame.x)
    return stats.norm.logpdf(frame[["y"]], means, np.sqrt(params["variances"]))


def compute_gamma(params, frame):
    means, shapes = np.exp(compute_predictor(params["coefficients"], frame.x)), params["shapes"]
    return stats.gamma.logpdf(frame[["amount"]], shapes, scale=means / shapes)


def compute_negative_binomial(params, frame):
    means, shapes = np.exp(compute_predictor(params["coefficients"], frame.x)), params["shapes"]
    return stats.nbinom.logpmf(frame[["count"]], shapes, shapes / (shapes + means))


def compute_binomial(params, frame):
    predictor = compute_predictor(params["coefficients"], frame.x) + frame[["z"]].to_numpy() / 10
    return stats.binom.logpmf(frame[["wins"]], 12, expit(predictor))


def compute_inflated_poisson(params, frame):
    means = np.exp(compute_predictor(params["coefficients"], frame.x))
    zero, counts = expit(params["zero_coefficients"][:, 0]), frame[["visits"]].to_numpy()
    return np.log(zero * (counts == 0) + (1 - zero) * stats.poisson.pmf(counts, means))


def compute_autoregression(params, frame):
    values = frame[["y", "w"]].to_numpy()
    residuals = values[1:, None] - compute_predictor(params["coefficients"], *values[:-1].T)
    return np.column_stack(
        [
            stats.multivariate_normal.logpdf(residuals[:, k], cov=covariance)
            for k, covariance in enumerate(params["covariances"])
        ]
    )


def compute_log_table(params, name, coefficient_name, column):
    if coefficient_name in params:
        return log_softmax(compute_predictor(params[coefficient_name], column), axis=-1)
    with np.errstate(divide="ignore"):
        return np.log([params[name]] * len(column))


def enumerate_paths(params, frame, emissions, is_grouped=False):
    """Return every path of two states through the last rows of `frame`, and its log joint."""
    frame, steps = frame.iloc[len(frame) - len(emissions) :], np.arange(len(emissions))
    paths = np.array(list(product(range(2), repeat=len(emissions))))
    joint = emissions[steps, paths].sum(axis=1)
    if "transitions" in params or "transition_coefficients" in params:
        start = compute_log_table(params, "start", "start_coefficients", frame.age)
        moves = compute_log_table(params, "transitions", "transition_coefficients", frame.z)
        return paths, joint + start[0, paths[:, 0]] + moves[
            steps[1:], paths[:, :-1], paths[:, 1:]
        ].sum(axis=1)
    weights = compute_log_table(params, "weights", "weight_coefficients", frame.age)
    if is_grouped:
        return paths[[0, -1]], joint[[0, -1]] + weights[0]
    return paths, joint + weights[steps, paths].sum(axis=1)


def enumerate_states(params, frame, compute_emissions, is_grouped):
    paths, joint = enumerate_paths(params, frame, compute_emissions(params, frame), is_grouped)
    posteriors = np.full((len(frame), 2), np.nan)
    weights = np.exp(joint - logsumexp(joint))
    posteriors[-paths.shape[1] :] = np.tensordot(weights, np.eye(2)[paths], 1)
    return logsumexp(joint), posteriors


LINE = sc.Regression("y ~ x")
BINOMIAL = sc.Regression("wins ~ x", "binomial", trials=12, offset="I(z / 10)")
INFLATED = sc.Regression("visits ~ x", "poisson", zero_inflation="~ 1")
CHAIN_FORMULAS = {"transitions_formula": "~ z", "start_formula": "~ age"}

# The estimator, its family and settings, whether it has groups, and the emission's log-densities.
COVARIATE_CASES = {
    "gaussian": (sc.Mixture, LINE, {"weights_formula": "~ age"}, False, compute_gaussian),
    "shared": (
        sc.Mixture,
        sc.Regression("y ~ x", shared=["x", "variance"]),
        {},
        False,
        compute_gaussian,
    ),
    "gamma": (sc.Mixture, sc.Regression("amount ~ x", "gamma"), {}, False, compute_gamma),
    "grouped": (sc.Mixture, BINOMIAL, {"weights_formula": "~ age"}, True, compute_binomial),
    "inflated": (sc.Mixture, INFLATED, {}, False, compute_inflated_poisson),
    "transitions": (sc.HMM, LINE, CHAIN_FORMULAS, True, compute_gaussian),
    "negative_binomial": (
        sc.HMM,
        sc.Regression("count ~ x", "negative_binomial"),
        {"start_formula": "~ age"},
        True,
        compute_negative_binomial,
    ),
    "autoregression": (
        sc.HMM,
        {("y", "w"): sc.Autoregression()},
        {"stationary": True},
        True,
        compute_autoregression,
    ),
}
