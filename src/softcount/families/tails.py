"""The distribution function of one column of a family, for pseudo-residuals."""

from collections.abc import Callable
from functools import singledispatch
from typing import NamedTuple

import numpy as np
from scipy import special

from softcount.core.types import Array, Params
from softcount.families.base import Family
from softcount.families.binomial import Binomial
from softcount.families.categorical import Categorical
from softcount.families.factor_analyzer import FactorAnalyzer
from softcount.families.gamma import Gamma
from softcount.families.gaussian import Gaussian
from softcount.families.negative_binomial import NegativeBinomial
from softcount.families.poisson import Poisson
from softcount.families.regression import glm
from softcount.families.regression.autoregression import Autoregression
from softcount.families.regression.family import Regression
from softcount.families.student_t import StudentT
from softcount.families.von_mises import VonMises
from softcount.families.zero_inflated import ZeroInflated


class Tails(NamedTuple):
    """`compute_tails` maps values x (N, 1) to P(X ≤ x) and P(X > x), each of shape (N, K)."""

    compute_tails: Callable[[Array], tuple[Array, Array]]
    is_discrete: bool = False


@singledispatch
def make_tails(family: Family, params: Params, column: int, rows: Array) -> Tails | None:
    """Return the tails of `column` given the covariates of the encoded `rows`, or None."""
    return None


def _make_normal_tails(means: Array, variances: Array) -> Tails:
    def compute_tails(x: Array) -> tuple[Array, Array]:
        scores = (x - means) / np.sqrt(variances)
        return special.ndtr(scores), special.ndtr(-scores)

    return Tails(compute_tails)


def _make_gamma_tails(shapes: Array, scales: Array) -> Tails:
    return Tails(
        lambda x: (special.gammainc(shapes, x / scales), special.gammaincc(shapes, x / scales))
    )


def _make_count_tails(
    compute_interior: Callable[[Array], tuple[Array, Array]], maximum: Array | float = np.inf
) -> Tails:
    def compute_tails(x: Array) -> tuple[Array, Array]:
        (lower, upper), is_above = compute_interior(x), x >= maximum
        is_outside = (x < 0) | is_above
        return np.where(is_outside, is_above, lower), np.where(is_outside, ~is_above, upper)

    return Tails(compute_tails, is_discrete=True)


def _make_poisson_tails(rates: Array) -> Tails:
    return _make_count_tails(
        lambda x: (special.gammaincc(x + 1, rates), special.gammainc(x + 1, rates))
    )


def _compute_beta_tails(x: Array, shapes: Array, probabilities: Array) -> tuple[Array, Array]:
    arguments = x + 1, shapes, probabilities
    return special.betaincc(*arguments), special.betainc(*arguments)


def _make_binomial_tails(trials: Array, probabilities: Array) -> Tails:
    return _make_count_tails(lambda x: _compute_beta_tails(x, trials - x, probabilities), trials)


def _make_negative_binomial_tails(means: Array, shapes: Array) -> Tails:
    return _make_count_tails(lambda x: _compute_beta_tails(x, shapes, means / (means + shapes)))


@make_tails.register
def _make_gaussian_family_tails(
    family: Gaussian | FactorAnalyzer, params: Params, column: int, rows: Array
) -> Tails:
    moments = family.get_moments(params)
    means, variances = np.broadcast_arrays(moments.means, moments.variances)
    return _make_normal_tails(means[:, column], variances[:, column])


@make_tails.register
def _make_student_t_family_tails(
    family: StudentT, params: Params, column: int, rows: Array
) -> Tails:
    density = family.make_density(params)
    gaussian, degrees = density.gaussian, density.degrees_of_freedom
    scales = gaussian.covariances[:, column]
    scales = scales if gaussian.is_diagonal else scales[:, column]

    def compute_tails(x: Array) -> tuple[Array, Array]:
        scores = (x - gaussian.means[:, column]) / np.sqrt(scales)
        return special.stdtr(degrees, scores), special.stdtr(degrees, -scores)

    return Tails(compute_tails)


@make_tails.register
def _make_gamma_family_tails(family: Gamma, params: Params, column: int, rows: Array) -> Tails:
    return _make_gamma_tails(params["shapes"][:, column], params["scales"][:, column])


@make_tails.register
def _make_poisson_family_tails(family: Poisson, params: Params, column: int, rows: Array) -> Tails:
    return _make_poisson_tails(params["rates"][:, column])


@make_tails.register
def _make_negative_binomial_family_tails(
    family: NegativeBinomial, params: Params, column: int, rows: Array
) -> Tails:
    return _make_negative_binomial_tails(params["means"][:, column], params["shapes"][:, column])


@make_tails.register
def _make_binomial_family_tails(
    family: Binomial, params: Params, column: int, rows: Array
) -> Tails:
    trials = np.broadcast_to(family.trials, family.n_columns_)[column]
    return _make_binomial_tails(trials, params["probabilities"][:, column])


@make_tails.register
def _make_zero_inflated_family_tails(
    family: ZeroInflated, params: Params, column: int, rows: Array
) -> Tails:
    counts = make_tails(family.counts_, params, column, rows)
    assert counts is not None
    return _inflate_zeros(counts, params["zero_probabilities"][:, column])


def _inflate_zeros(counts: Tails, zeros: Array) -> Tails:
    def compute_tails(x: Array) -> tuple[Array, Array]:
        lower, upper = counts.compute_tails(x)
        return zeros + (1 - zeros) * lower, (1 - zeros) * upper

    return _make_count_tails(compute_tails)


@make_tails.register
def _make_categorical_family_tails(
    family: Categorical, params: Params, column: int, rows: Array
) -> Tails | None:
    if family.has_open_vocabulary:
        return None
    table, contexts = family.get_level_probabilities(params)[column][:, None], np.zeros(1, np.intp)
    if family.order:
        level_count = table.shape[-1]
        table = family.make_density(params).probabilities.reshape(len(table), -1, level_count)
        contexts = np.minimum(rows[:, 0] // level_count, table.shape[1] - 1)
    table = np.pad(table, ((0, 0), (0, 0), (1, 0))).cumsum(axis=2)

    def compute_tails(x: Array) -> tuple[Array, Array]:
        lower = table[:, contexts, np.nan_to_num(x[:, 0]).astype(np.intp) + 1].T
        return lower, 1 - lower

    return Tails(compute_tails, is_discrete=True)


@make_tails.register
def _make_von_mises_family_tails(
    family: VonMises, params: Params, column: int, rows: Array
) -> Tails:
    from scipy.stats import vonmises  # Slow to import.

    means, concentrations = params["means"][:, column], params["concentrations"][:, column]

    def compute_tails(x: Array) -> tuple[Array, Array]:
        angles = np.nan_to_num(x + np.pi) % (2 * np.pi) - np.pi  # The circle is cut at -π.
        start, end = (vonmises.cdf(limit - means, concentrations) for limit in (-np.pi, angles))
        return end - start, 1 + start - end

    return Tails(compute_tails)


@make_tails.register
def _make_regression_family_tails(
    family: Regression, params: Params, column: int, rows: Array
) -> Tails:
    means = family.compute_means(params, rows)[..., 0].T
    if not (basis := family.zero_basis_):
        return _make_response_tails(family, params, means, rows)
    terms = rows[:, glm.FIRST_TERM : glm.FIRST_TERM + len(basis)]
    logits = terms @ basis.to_orthonormal(params["zero_coefficients"]).T
    counts = _make_response_tails(family, params, means / special.expit(-logits), rows)
    return _inflate_zeros(counts, special.expit(logits))


def _make_response_tails(family: Regression, params: Params, means: Array, rows: Array) -> Tails:
    match family.family:
        case "gaussian":
            return _make_normal_tails(means, params["variances"])
        case "poisson":
            return _make_poisson_tails(means)
        case "negative_binomial":
            return _make_negative_binomial_tails(means, params["shapes"])
        case "gamma":
            return _make_gamma_tails(params["shapes"], means / params["shapes"])
    trials = rows[:, [glm.TRIALS]]
    return _make_binomial_tails(trials, means / np.maximum(trials, 1))


@make_tails.register
def _make_autoregression_family_tails(
    family: Autoregression, params: Params, column: int, rows: Array
) -> Tails:
    means = family.compute_means(params, rows)[..., column].T
    return _make_normal_tails(means, family.get_moments(params).variances[:, column])
