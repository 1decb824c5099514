"""A direct NumPy implementation of each density form, against which back ends are checked.

Each function returns the log-densities (K, N) and the statistics for responsibilities (K, N).
"""

import numpy as np
from scipy import stats
from scipy.special import gammaln

from softcount.families import densities


def evaluate_linear(density, rows, responsibilities):
    return density.coefficients @ rows.T, {"sums": responsibilities @ rows}


def evaluate_lookup(density, rows, responsibilities):
    one_hot = (rows[..., None] == np.arange(density.probabilities.shape[1])).sum(axis=1)
    return np.log(density.probabilities) @ one_hot.T, {"counts": responsibilities @ one_hot}


def evaluate_multinomial(density, rows, responsibilities):
    cells, probabilities = rows.toarray(), density.probabilities
    missing_mask = np.isnan(cells[:, :-1])
    counts, log_coefficients = np.nan_to_num(cells[:, :-1]), cells[:, -1]
    totals, observed_mass = counts.sum(axis=1), probabilities @ ~missing_mask.T
    log_densities = np.log(probabilities) @ counts.T - totals * np.log(observed_mass)
    imputed_sums = probabilities * ((responsibilities * totals / observed_mass) @ missing_mask)
    sums = [responsibilities @ counts + imputed_sums, responsibilities @ log_coefficients]
    return log_densities + log_coefficients, {"sums": np.column_stack(sums)}


def condition_gaussian(density, component, row):
    """Return the distance², log-determinant, and conditional deviation mean and covariance."""
    covariance = density.covariances[component % len(density.covariances)]
    covariance = np.diag(covariance) if density.is_diagonal else covariance
    observed = ~np.isnan(row)
    deviation, marginal = (
        (row - density.means[component])[observed],
        covariance[observed][:, observed],
    )
    gain = np.linalg.solve(marginal, covariance[observed]).T
    residual = (covariance - gain @ covariance[observed]) * np.outer(~observed, ~observed)
    distance = deviation @ np.linalg.solve(marginal, deviation)
    return distance, np.linalg.slogdet(marginal)[1], gain @ deviation, residual


def condition_rows(density, rows):
    """Stack the results of `condition_gaussian` into arrays with leading shape (K, N)."""
    shape = len(density.means), len(rows)
    results = [condition_gaussian(density, k, rows[n]) for k, n in np.ndindex(shape)]
    return [
        np.reshape(values, shape + np.shape(values[0])) for values in zip(*results, strict=True)
    ]


def sum_moments(density, rows, deviations, residuals, weights, residual_weights):
    sums = np.einsum("kn,knd->kd", weights, deviations)
    if density.is_diagonal:
        squares = np.einsum("kn,knd->kd", weights, deviations**2)
        return {"counts": weights @ ~np.isnan(rows), "sums": sums, "squares": squares}
    squares = np.einsum("kn,knd,kne->kde", weights, deviations, deviations)
    squares += np.einsum("kn,knde->kde", residual_weights, residuals)
    return {"counts": weights.sum(axis=1, keepdims=True), "sums": sums, "squares": squares}


def evaluate_gaussian(density, rows, responsibilities):
    distances, log_determinants, *moments = condition_rows(density, rows)
    constants = (~np.isnan(rows)).sum(axis=1) * np.log(2 * np.pi)
    statistics = sum_moments(density, rows, *moments, responsibilities, responsibilities)
    return -0.5 * (distances + log_determinants + constants), statistics


def evaluate_student(density, rows, responsibilities):
    distances, log_determinants, *moments = condition_rows(density.gaussian, rows)
    df, p = density.degrees_of_freedom[:, None], (~np.isnan(rows)).sum(axis=1)

    def compute_log_densities(df):
        constants = gammaln((df + p) / 2) - gammaln(df / 2) - p / 2 * np.log(df * np.pi)
        return constants - log_determinants / 2 - (df + p) / 2 * np.log1p(distances / df)

    step = 2e-3
    stencil = np.array([compute_log_densities(df + step * offset) for offset in range(-2, 3)])
    totals = (stencil * responsibilities).sum(axis=2)
    weights = responsibilities * (df + p) / (df + distances)
    unweighted = sum_moments(density.gaussian, rows, *moments, responsibilities, responsibilities)
    return stencil[2], sum_moments(density.gaussian, rows, *moments, weights, responsibilities) | {
        "rows": unweighted["counts"],
        "total": responsibilities.sum(axis=1),
        "weight": weights.sum(axis=1),
        "slope": np.array([1, -8, 0, 8, -1]) @ totals / (12 * step),
        "curvature": np.array([-1, 16, -30, 16, -1]) @ totals / (12 * step**2),
    }


def evaluate_custom(density, rows, responsibilities):
    return density.log_density(rows).T, density.compute_stats(rows, responsibilities.T)


def make_exponential_density(rates):
    """A `CustomDensity` of one column."""
    return densities.CustomDensity(
        lambda rows: stats.expon.logpdf(rows, scale=1 / rates),
        lambda rows, weights: {"counts": weights.sum(axis=0), "sums": rows[:, 0] @ weights},
    )


REFERENCES = {
    densities.LinearDensity: evaluate_linear,
    densities.LookupDensity: evaluate_lookup,
    densities.MultinomialDensity: evaluate_multinomial,
    densities.GaussianDensity: evaluate_gaussian,
    densities.StudentDensity: evaluate_student,
    densities.CustomDensity: evaluate_custom,
}
