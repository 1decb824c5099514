"""Pseudo-residuals: each cell's quantile under its predictive distribution, as a normal score."""

from collections.abc import Hashable

import numpy as np
import pandas as pd
from scipy.special import ndtri, softmax

from softcount.backends.registry import get_backend
from softcount.core.errors import DataError
from softcount.core.types import Array, Params, Rng
from softcount.data.encoded import EncodedData
from softcount.data.table import Table
from softcount.families.base import Family
from softcount.families.categorical import Categorical
from softcount.families.product import ProductEmission
from softcount.families.regression.base import IS_OBSERVED, ConditionalFamily
from softcount.families.tails import Tails, make_tails

_MIN_TAIL_PROBABILITY = 1e-300


def compute_pseudo_residuals(
    emission: ProductEmission,
    params: Params,
    table: Table,
    data: EncodedData,
    priors: Array,
    rng: Rng,
) -> dict[Hashable, Array]:
    """Return the residuals (n_rows,) of each column whose family has a distribution function.

    `data` is `table`, encoded. `priors` (n_rows, K) are the probabilities of the components before
    each row is observed.
    """
    if table.is_sparse:
        raise DataError("pseudo-residuals require dense data")
    residuals = {}
    for (group, values), rows in zip(
        emission.iter_groups(params), data.encoded_groups, strict=True
    ):
        family, cells = group.family, None
        for index, column in enumerate(group.columns):
            if (tails := make_tails(family, values, index, rows)) is None:
                break
            if cells is None:
                cells = _read_cells(family, table.select(group.columns), rows)
            residuals[column] = _compute_scores(tails, cells[:, index], priors, rng)
    if not residuals:
        raise DataError(
            "no column has a family with a distribution function, so none has residuals"
        )
    order = {column: index for index, column in enumerate(table.columns)}
    return dict(sorted(residuals.items(), key=lambda item: order.get(item[0], -1)))


def remove_row_evidence(
    filtered: Array, emission: ProductEmission, params: Params, data: EncodedData
) -> Array:
    """Convert `filtered` probabilities (N, K) to those before each row is observed.

    Dividing by the row's density needs no transition table, so it applies to any hidden process.
    """
    groups = zip(emission.iter_groups(params), data.encoded_groups, strict=True)
    log_densities = sum(
        get_backend()
        .compute_log_densities(group.family.make_density(values), rows, filtered.shape[1])
        .T
        for (group, values), rows in groups
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        return softmax(np.where(filtered > 0, np.log(filtered) - log_densities, -np.inf), axis=1)


def _compute_scores(tails: Tails, values: Array, priors: Array, rng: Rng) -> Array:
    probabilities = np.vecdot(priors, np.array(tails.compute_tails(values[:, None])))
    if tails.is_discrete:  # Spread the probability of each value uniformly.
        previous = np.vecdot(priors, np.array(tails.compute_tails(values[:, None] - 1)))
        probabilities += rng.random(len(values)) * (previous - probabilities)
    # The smaller tail has no rounding error near 1.
    scores = ndtri(np.maximum(probabilities.min(axis=0), _MIN_TAIL_PROBABILITY))
    return np.where(np.isnan(values), np.nan, np.copysign(scores, np.subtract(*probabilities)))


def _read_cells(family: Family, table: Table, rows: Array) -> Array:
    """Return the values or level indices (n_rows, D), with NaN where they are not modelled."""
    if isinstance(family, Categorical):
        width = max(map(len, family.levels_))
        is_missing = pd.isna(table.values) if family.order else rows >= rows.shape[1] * width
        return np.where(is_missing, np.nan, rows % width)
    if isinstance(family, ConditionalFamily):
        return np.where(rows[:, [IS_OBSERVED]], table.to_float_array(), np.nan)
    return table.to_float_array()
