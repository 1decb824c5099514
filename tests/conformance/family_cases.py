"""A data generator and an independent log-density for every family. A new family adds an entry."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats

import softcount as sc
from tests import oracles


@dataclass(frozen=True)
class FamilyCase:
    """`sample_rows(rng, classes)` takes shape (N, 1); `compute_log_densities` returns (N, K)."""

    setting: Any
    sample_rows: Callable
    compute_log_densities: Callable
    is_cpu_only: bool = False


def sample_gaussian(rng, classes):
    mixing = [[1, 0.5, 0], [0, 1, 0.3], [0, 0, 1]]
    return rng.normal(size=(len(classes), 3)) @ mixing + classes * [3, 0, -2]


def make_gaussian_case(structure, to_full_covariances):
    def compute_log_densities(params, rows):
        covariances = to_full_covariances(params["covariances"])
        return oracles.compute_gaussian_log_densities(params["means"], covariances, rows)

    return FamilyCase(sc.Gaussian(structure), sample_gaussian, compute_log_densities)


def sum_columns(compute_cell_log_densities):
    """Turn cell log-densities of shape (N, K, D) into those of independent columns."""
    return lambda params, rows: np.nansum(compute_cell_log_densities(params, rows[:, None]), axis=2)


def sample_categories(rng, classes):
    return rng.binomial([1, 2, 3, 2], 0.25 + 0.5 * classes)


@sum_columns
def compute_categorical(params, cells):
    one_hot = cells[..., None] == np.arange(4)
    return oracles.safe_log((params["probabilities"] * one_hot).sum(axis=-1) + 0 * cells)


@sum_columns
def compute_poisson(params, cells):
    return stats.poisson.logpmf(cells, params["rates"])


@sum_columns
def compute_binomial(params, cells):
    return stats.binom.logpmf(cells, [5, 9], params["probabilities"])


@sum_columns
def compute_gamma(params, cells):
    return stats.gamma.logpdf(cells, params["shapes"], scale=params["scales"])


def sample_student_t(rng, classes):
    scales = np.sqrt(rng.chisquare(4, classes.shape) / 4)
    return sample_gaussian(rng, 0 * classes) / scales + 4 * classes


def compute_student_t(params, rows):
    def make_marginal(mean, scale, df):
        return lambda mask: stats.multivariate_t(mean[mask], scale[np.ix_(mask, mask)], df)

    marginals = map(
        make_marginal, params["means"], params["covariances"], params["degrees_of_freedom"]
    )
    return np.column_stack(
        [oracles.compute_marginal_log_densities(marginal, rows) for marginal in marginals]
    )


def sample_multinomial(rng, classes):
    probabilities = np.array([0.1, 0.2, 0.3, 0.4]) + classes * [0.3, 0.1, -0.1, -0.3]
    return rng.multinomial(rng.integers(5, 20, len(classes)), probabilities)


def compute_multinomial(params, rows):
    """A row with missing cells is multinomial in its observed columns."""

    def compute_row(row, probabilities):
        counts, probabilities = row[~np.isnan(row)], probabilities[~np.isnan(row)]
        return counts.sum() and stats.multinomial.logpmf(
            counts, counts.sum(), probabilities / probabilities.sum()
        )

    return np.array([[compute_row(row, p) for p in params["probabilities"]] for row in rows])


def sample_poisson(rng, classes):
    return rng.poisson([2, 5] + 6 * classes)


def sample_factor_rows(rng, classes):
    loadings = [[1, 1, 1, 1, 1, 1], [1, -1, 0.5, 0, 1, -0.5]]
    noise = rng.normal(size=(len(classes), 6))
    return (
        rng.normal(size=(len(classes), 1)) * np.take(loadings, classes[:, 0], 0)
        + noise
        + 4 * classes
    )


def compute_factor_analyzer(params, rows):
    loadings, noise = params["loadings"], params["noise_variances"]
    covariances = loadings @ loadings.mT + noise[:, None] * np.eye(rows.shape[1])
    return oracles.compute_gaussian_log_densities(params["means"], covariances, rows)


def sample_counts_and_angles(rng, classes):
    counts = rng.negative_binomial(4, 4 / (4 + 3 + 70 * classes))
    inflated = rng.poisson(3 + 5 * classes) * (rng.random(classes.shape) > 0.4)
    return np.hstack([counts, inflated, rng.vonmises(2.5 * classes - 1, 3)])


def compute_counts_and_angles(params, rows):
    sizes, zeros = params["0.shapes"].T, params["zero_probabilities"].T
    counts, inflated, angles = rows.T[..., None]
    sampled = (1 - zeros) * stats.poisson.pmf(inflated, params["rates"].T)
    terms = [
        stats.nbinom.logpmf(counts, sizes, sizes / (sizes + params["0.means"].T)),
        np.log(zeros * (inflated == 0) + sampled),
        stats.vonmises.logpdf(angles, params["2.concentrations"].T, params["2.means"].T),
    ]
    return np.nansum(terms, axis=0)


FAMILY_CASES = {
    "full": make_gaussian_case("full", lambda covariances: covariances),
    "diag": make_gaussian_case("diag", lambda variances: variances[:, None] * np.eye(3)),
    "tied": make_gaussian_case("tied", lambda covariance: [covariance, covariance]),
    "spherical": make_gaussian_case(
        "spherical", lambda variances: variances[:, None, None] * np.eye(3)
    ),
    "VVE": make_gaussian_case("VVE", lambda covariances: covariances),
    "factor": FamilyCase(
        sc.FactorAnalyzer(), sample_factor_rows, compute_factor_analyzer, is_cpu_only=True
    ),
    "counts+angles": FamilyCase(
        {0: sc.NegativeBinomial(), 1: sc.ZeroInflated(), 2: sc.VonMises()},
        sample_counts_and_angles,
        compute_counts_and_angles,
        is_cpu_only=True,
    ),
    "categorical": FamilyCase(sc.Categorical(), sample_categories, compute_categorical),
    # A mixture of one word for each row is not identifiable, so counts are added.
    "words": FamilyCase(
        {0: sc.Words(["0", "1", "2", "3"]), (1, 2): "poisson"},
        lambda rng, classes: np.hstack(
            [rng.binomial(3, 0.2 + 0.6 * classes), sample_poisson(rng, classes)]
        ),
        lambda params, rows: (
            compute_categorical(
                {"probabilities": params["probabilities"][:, None, :4]}, rows[:, :1]
            )
            + compute_poisson(params, rows[:, 1:])
        ),
    ),
    "poisson": FamilyCase(sc.Poisson(), sample_poisson, compute_poisson),
    "binomial": FamilyCase(
        sc.Binomial([5, 9]),
        lambda rng, classes: rng.binomial([5, 9], 0.25 + 0.5 * classes),
        compute_binomial,
    ),
    "student_t": FamilyCase(sc.StudentT(), sample_student_t, compute_student_t),
    "gamma": FamilyCase(
        sc.Gamma(), lambda rng, classes: rng.gamma([2, 5] + 6 * classes, [1, 30]), compute_gamma
    ),
    "multinomial": FamilyCase(sc.Multinomial(), sample_multinomial, compute_multinomial),
    "mixed": FamilyCase(
        {(0, 1, 2): "gaussian", (3, 4, 5, 6): "categorical"},
        lambda rng, classes: np.column_stack(
            [sample_gaussian(rng, classes), sample_categories(rng, classes)]
        ),
        lambda params, rows: (
            FAMILY_CASES["full"].compute_log_densities(params, rows[:, :3])
            + compute_categorical(params, rows[:, 3:])
        ),
    ),
}
