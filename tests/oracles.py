"""Reference implementations that share no code with softcount, and common test data."""

import json
from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy import stats
from scipy.special import logsumexp

GROUPS = np.repeat([0, 1, 0, 1, 0, 1], 50)
BLOBS = np.random.default_rng(0).normal(size=(300, 2)) + 6 * GROUPS[:, None] * [1, 0]
BLOBS.flags.writeable = False


def safe_log(values):
    with np.errstate(divide="ignore"):
        return np.log(values)


def compute_accuracy(labels, expected=GROUPS):
    return np.mean(np.asarray(labels) == expected)


def make_plain_em_settings(count):
    """Settings for exactly `count` iterations of textbook EM."""
    return {"algorithm": "plain", "max_iter": count, "tol": 0}


def assert_close(actual, expected, rtol=1e-8, atol=1e-12):
    """Compare each of the `expected` parameters."""
    for name, value in expected.items():
        np.testing.assert_allclose(actual[name], value, rtol=rtol, atol=atol, err_msg=name)


def assert_bitwise_equal(actual, expected):
    assert actual.keys() == expected.keys()
    assert_close(actual, expected, rtol=0, atol=0)


def compute_marginal_log_densities(distribution, rows):
    """(N,) log-densities of the observed cells, from `distribution(mask of observed columns)`."""
    result, observed = np.zeros(len(rows)), ~np.isnan(rows)
    for mask in np.unique(observed[observed.any(axis=1)], axis=0):
        has_pattern = (observed == mask).all(axis=1)
        result[has_pattern] = distribution(mask).logpdf(rows[has_pattern][:, mask])
    return result


def compute_gaussian_log_densities(means, covariances, rows):
    """(N, K), given (K, D, D) covariances."""

    def make_marginal(mean, covariance):
        return lambda mask: stats.multivariate_normal(mean[mask], covariance[np.ix_(mask, mask)])

    components = map(make_marginal, means, covariances)
    return np.column_stack(
        [compute_marginal_log_densities(marginal, rows) for marginal in components]
    )


@dataclass
class Inference:
    """Inference results for one sequence. α excludes the current observation; β includes it."""

    log_alpha: np.ndarray
    log_beta: np.ndarray
    posterior: np.ndarray
    transitions: np.ndarray
    log_likelihood: float
    best_path_log_probability: float


def _get_log_chain(params):
    stop = params.get("stop", np.ones(len(params["start"])))
    return safe_log(params["start"]), safe_log(params["transitions"]), safe_log(stop)


def compute_path_log_probability(params, emissions, path):
    start, transitions, stop = _get_log_chain(params)
    path = np.asarray(path)
    transition_total = transitions[path[:-1], path[1:]].sum()
    return (
        start[path[0]]
        + transition_total
        + emissions[np.arange(len(path)), path].sum()
        + stop[path[-1]]
    )


def enumerate_paths(params, emissions):
    """Sum over every path, given log-densities (T, K). Also returns the pair posteriors."""
    start, transitions, stop = map(np.exp, _get_log_chain(params))
    (n_steps, k), emissions = emissions.shape, np.exp(emissions)

    def compute_path_weight(path, first):
        """Multiply the transitions along `path` and the emissions of all but its last state."""
        steps = range(len(path) - 1)
        return np.prod(
            [emissions[first + t, path[t]] * transitions[path[t : t + 2]] for t in steps]
        )

    alpha, beta = np.zeros((2, n_steps, k))
    for t in range(n_steps):
        for path in product(range(k), repeat=t + 1):
            alpha[t, path[-1]] += start[path[0]] * compute_path_weight(path, 0)
        for path in product(range(k), repeat=n_steps - t):
            beta[t, path[0]] += (
                compute_path_weight(path, t) * emissions[-1, path[-1]] * stop[path[-1]]
            )
    joint = np.zeros((k,) * n_steps)
    for path in np.ndindex(joint.shape):
        joint[path] = (
            start[path[0]] * compute_path_weight(path, 0) * emissions[-1, path[-1]] * stop[path[-1]]
        )
    path_posteriors, axes = joint / (joint.sum() or 1.0), list(range(n_steps))
    posterior = np.array([np.einsum(path_posteriors, axes, [t]) for t in axes])
    pairs = np.array([np.einsum(path_posteriors, axes, [t, t + 1]) for t in axes[:-1]]).reshape(
        -1, k, k
    )
    totals = safe_log(joint.sum()), safe_log(joint.max())
    return Inference(safe_log(alpha), safe_log(beta), posterior, pairs.sum(axis=0), *totals), pairs


def run_forward_backward(params, emissions):
    """The textbook recursions, entirely in log space, given log-densities (T, K)."""
    start, transitions, stop = _get_log_chain(params)
    alpha, beta = np.empty((2, *emissions.shape))
    alpha[0], beta[-1], best = start, emissions[-1] + stop, start
    for t in range(1, len(emissions)):
        alpha[t] = np.logaddexp.reduce((alpha[t - 1] + emissions[t - 1])[:, None] + transitions)
        beta[-1 - t] = emissions[-1 - t] + np.logaddexp.reduce(transitions + beta[-t], axis=1)
        best = ((best + emissions[t - 1])[:, None] + transitions).max(axis=0)
    # Normalising each step by its total cancels the rounding error that long sums accumulate.
    totals = logsumexp(alpha + beta, axis=1, keepdims=True)
    pairs = np.exp((alpha + emissions - totals)[:-1, :, None] + transitions + beta[1:, None])
    posterior = np.exp(alpha + beta - totals)
    return Inference(alpha, beta, posterior, pairs.sum(0), totals[0, 0], (best + beta[-1]).max())


def compute_chain_update(params, inferences, weights):
    """Baum-Welch's new start, transitions and stop. A state without counts keeps its row."""
    pairs = list(zip(weights, inferences, strict=True))
    start = sum(weight * inference.posterior[0] for weight, inference in pairs)
    counts, old = (
        sum(weight * inference.transitions for weight, inference in pairs),
        params["transitions"],
    )
    if "stop" in params:
        counts = np.column_stack(
            [counts, sum(w * inference.posterior[-1] for w, inference in pairs)]
        )
        old = np.column_stack([old, params["stop"]])
    table = normalize_counts(counts, old)
    stop = {"stop": table[:, -1]} if "stop" in params else {}
    return {"start": start / start.sum(), "transitions": table[:, : len(start)]} | stop


def normalize_counts(counts, default=0.0):
    totals = counts.sum(axis=-1, keepdims=True)
    return np.where(totals > 0, counts / np.where(totals > 0, totals, 1.0), default)


def load_model_reference(real_data, name):
    """Return the values that a peer computed for the model `name`."""
    models = json.loads((real_data / "models/reference.json").read_text())["models"]
    return next(model for model in models if model["id"] == name)
