"""Gradients of the log-likelihood from the statistics of an E-step, by Fisher's identity."""

from functools import singledispatch
from typing import cast

import numpy as np

from softcount.backends.base import ComponentSpec
from softcount.core.domains import Simplex
from softcount.core.types import Array, Params, Stats
from softcount.families.base import Family, safe_divide
from softcount.families.densities import (
    GaussianDensity,
    LinearDensity,
    LookupDensity,
    StudentDensity,
)
from softcount.families.factor_analyzer import FactorAnalyzer
from softcount.families.product import select_group_stats
from softcount.families.regression.autoregression import Autoregression
from softcount.families.regression.family import Regression
from softcount.latent.base import LatentForm
from softcount.latent.logit import COEFFICIENT_NAMES, LogitProcess

_RELATIVE_STEP = 1e-5


def compute_component_gradient(
    model: ComponentSpec[LatentForm], params: Params, stats: Stats
) -> Params:
    """Return the gradient for probability tables, logits and the common families."""
    gradient = {
        name: safe_divide(stats[name], params[name], 0.0)
        for name, domain in model.latent.domains.items()
        if isinstance(domain, Simplex) and name in stats and stats[name].shape == domain.shape
    }
    for name, basis in model.latent.bases.items() if isinstance(model.latent, LogitProcess) else ():
        gradient[COEFFICIENT_NAMES[name]] = stats[f"{name}_gradient"] @ basis.factor
    for index, (group, values) in enumerate(model.emission.iter_groups(params)):
        group_stats = select_group_stats(stats, index)
        gradient |= group.add_prefix(_differentiate_family(group.family, values, group_stats))
    return gradient


@singledispatch
def _differentiate_family(family: Family, params: Params, stats: Stats) -> Params:
    density = family.make_density(params)
    if isinstance(density, GaussianDensity) and params.keys() == {"means", "covariances"}:
        return _differentiate_gaussian(density.covariances, params, stats)
    if isinstance(density, StudentDensity):
        moments = stats | {"counts": stats["rows"]}
        gradient = _differentiate_gaussian(density.gaussian.covariances, params, moments)
        is_free = np.shape(params.get("degrees_of_freedom", ())) == stats["slope"].shape
        return gradient | ({"degrees_of_freedom": stats["slope"]} if is_free else {})
    if isinstance(density, LinearDensity):
        return _differentiate_columnwise(family, params, stats["sums"])
    if isinstance(density, LookupDensity) and len(params) == 1:
        ((name, table),) = params.items()
        if table.size == density.probabilities.size:
            ratios = safe_divide(stats["counts"], density.probabilities, 0.0)
            return {name: ratios.reshape(table.shape)}
    return {}


def _differentiate_gaussian(covariances: Array, params: Params, stats: Stats) -> Params:
    """`stats` are those of a `GaussianDensity` with these `covariances`."""
    counts, sums, squares = stats["counts"], stats["sums"], stats["squares"]
    if is_diagonal := covariances.ndim == 2:
        precisions = 1 / covariances
        means, gradient = sums * precisions, (squares * precisions - counts) * precisions / 2
    else:
        precisions = np.linalg.inv(covariances)
        means = (precisions @ sums[..., None])[..., 0]
        gradient = (precisions @ squares @ precisions - counts[..., None] * precisions) / 2
    if params["covariances"].ndim < gradient.ndim:  # Spherical or tied.
        gradient = gradient.sum(axis=1 if is_diagonal else 0)
    is_direct = gradient.shape == params["covariances"].shape
    return {"means": means} | ({"covariances": gradient} if is_direct else {})


def _differentiate_columnwise(family: Family, params: Params, sums: Array) -> Params:
    """An entry (k, d) changes only the coefficients of column d, so all can move at once."""
    gradient, shape = {}, (len(sums), family.n_columns_)
    for name, value in params.items():
        if value.shape != shape or (sums.shape[1] - 1) % shape[1]:
            continue
        steps = _RELATIVE_STEP * np.abs(value)
        forward, backward = (
            cast(LinearDensity, family.make_density(params | {name: value + step})).coefficients
            for step in (steps, -steps)
        )
        changes = ((forward - backward) * sums)[:, :-1].reshape(shape[0], -1, shape[1]).sum(axis=1)
        gradient[name] = np.where(np.abs(changes) < 1e100, safe_divide(changes, 2 * steps, 0.0), 0)
    return gradient


@_differentiate_family.register
def _differentiate_regression(family: Regression, params: Params, stats: Stats) -> Params:
    gradient = {"coefficients": stats["gradient"] @ family.basis_.factor}
    if (variances := params.get("variances")) is not None:
        gradient["coefficients"] /= variances[:, None]
        gradient["variances"] = (stats["squares"] / variances - stats["counts"]) / (2 * variances)
    if "shapes" in params:
        gradient["shapes"] = stats["shape_gradient"]
    if basis := family.zero_basis_:
        gradient["zero_coefficients"] = stats["zero_gradient"] @ basis.factor
    return gradient


@_differentiate_family.register
def _differentiate_autoregression(family: Autoregression, params: Params, stats: Stats) -> Params:
    covariances, products = family.get_covariances(params), stats["gradient"] @ family.basis_.factor
    moments = {"counts": stats["counts"][:, None], "sums": products[..., 0]}
    if covariances.ndim == 2:
        moments["squares"] = np.diagonal(stats["squares"], axis1=1, axis2=2)
        coefficients = products / covariances[..., None]
    else:
        moments["squares"], coefficients = stats["squares"], np.linalg.inv(covariances) @ products
    gradient = _differentiate_gaussian(covariances, params, moments)
    del gradient["means"]
    return gradient | {"coefficients": coefficients}


@_differentiate_family.register
def _differentiate_factor_analyzer(family: FactorAnalyzer, params: Params, stats: Stats) -> Params:
    noise = params["noise_variances"]
    slopes, counts = stats["cross"] / noise[..., None], stats["gram"][:, :1, 0]
    variances = (stats["squares"] / noise - counts) / (2 * noise)
    return {"means": slopes[..., 0], "loadings": slopes[..., 1:], "noise_variances": variances}
