"""`StandardErrors`: the errors and Wald intervals of the public parameters."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np
import pandas as pd
from scipy.special import expit, logit, ndtri

from softcount.analysis.entry_labels import EntryLabels
from softcount.analysis.parameter_table import make_parameter_table
from softcount.analysis.summary_errors import SummaryQuantities
from softcount.core.domains import Domain, Probability
from softcount.core.formatting import format_list
from softcount.core.parameter_space import ParameterSpace
from softcount.core.tangents import get_limits
from softcount.core.types import Array, Params
from softcount.engine.information import Uncertainty
from softcount.models.estimator import AnyEstimator

Method: TypeAlias = Literal["observed", "sandwich"]


@dataclass(frozen=True, eq=False)
class StandardErrors:
    """The result of `compute_standard_errors`. Each dict has the names and shapes of `params_`.

    Attributes
    ----------
    method : {"observed", "sandwich"}
    level : float
    notes : list of str
    is_identified : bool
        False if the information is singular, apart from the known invariances of the model.
    """

    method: Method
    level: float
    notes: list[str]
    is_identified: bool
    _estimates: Params = field(repr=False)
    _factors: Params = field(repr=False)
    _limits: dict[str, tuple[Array, Array]] = field(repr=False)
    _entry_notes: dict[str, Array] = field(repr=False)
    _make_labels: Callable[[], dict[str, EntryLabels]] = field(repr=False)
    _uncertainty: Uncertainty = field(repr=False)

    @cached_property
    def standard_errors(self) -> dict[str, Array]:
        """The error of each entry: 0 if it is fixed, and NaN on a boundary or if unidentified."""
        return {name: np.linalg.norm(factor, axis=-1) for name, factor in self._factors.items()}

    @cached_property
    def intervals(self) -> dict[str, tuple[Array, Array]]:
        """Wald intervals: on the logit scale for a probability, and the log scale if positive."""
        quantile = ndtri((1 + self.level) / 2)
        return {
            name: _compute_interval(self._estimates[name], quantile * errors, *self._limits[name])
            for name, errors in self.standard_errors.items()
        }

    @cached_property
    def table(self) -> pd.DataFrame:
        """One row per entry: `estimate`, `standard_error`, `low`, `high` and `note`.

        The note is "fixed", "boundary", "unidentified" or empty.
        """
        columns = self._estimates, self.standard_errors, self.intervals, self._entry_notes
        return make_parameter_table(self._make_labels(), *columns)

    @cached_property
    def covariance(self) -> pd.DataFrame:
        """The covariance matrix of the entries, with the index of `table` on both axes."""
        labels = self._make_labels()
        factor = np.array([self._factors[name][index] for name in labels for index in labels[name]])
        return pd.DataFrame(factor @ factor.T, self.table.index, self.table.index)

    def compute_table_errors(self, estimator: AnyEstimator) -> dict[str, pd.DataFrame]:
        """Return the errors of the tables of `estimator.summary()`, by the delta method."""
        basis, quantities = self._uncertainty.basis, SummaryQuantities(estimator)
        if not len(basis):
            return {}
        factor = self._uncertainty.propagate_errors(quantities.compute_jacobian(basis))
        return quantities.make_tables(np.linalg.norm(factor, axis=1))

    def __str__(self) -> str:
        return self.table.to_string()


def make_standard_errors(
    uncertainty: Uncertainty,
    space: ParameterSpace,
    params: Params,
    to_public: Callable[[Params], Params],
    make_labels: Callable[[], dict[str, EntryLabels]],
    method: Method,
    level: float,
) -> StandardErrors:
    """Propagate `uncertainty` to the public parameters, ``to_public(params)``."""
    estimates = {name: np.asarray(value) for name, value in to_public(params).items()}

    def flatten_params(point: Params) -> Array:
        return np.concatenate([np.ravel(value) for value in to_public(point).values()])

    def split_entries(rows: Array) -> Params:
        blocks = np.split(rows, np.cumsum([value.size for value in estimates.values()])[:-1])
        return {
            name: block.reshape(value.shape + rows.shape[1:])
            for (name, value), block in zip(estimates.items(), blocks, strict=True)
        }

    factor, boundary_mask = uncertainty.compute_error_factor(flatten_params)
    errors = np.linalg.norm(factor, axis=1)
    conditions = [boundary_mask, errors == 0, np.isnan(errors)]
    entry_notes = split_entries(np.select(conditions, ["boundary", "fixed", "unidentified"], ""))
    limits = {
        name: _get_public_limits(space.domains.get(name), value.shape)
        for name, value in estimates.items()
    }
    return StandardErrors(
        method,
        level,
        _format_notes(uncertainty, entry_notes),
        uncertainty.is_identified,
        estimates,
        split_entries(factor),
        limits,
        entry_notes,
        make_labels,
        uncertainty,
    )


def _get_public_limits(domain: Domain | None, shape: tuple[int, ...]) -> tuple[Array, Array]:
    """A parameter that the model derives, such as `stop`, is a probability."""
    return get_limits(domain if domain and domain.shape == shape else Probability(shape))


def _format_notes(uncertainty: Uncertainty, entry_notes: dict[str, Array]) -> list[str]:
    boundary, unidentified = (
        [name for name, values in entry_notes.items() if (values == note).any()]
        for note in ("boundary", "unidentified")
    )
    notes = []
    if not uncertainty.is_maximum:
        notes.append("the estimate is not a maximum of the likelihood, so errors are unreliable")
    elif not uncertainty.is_identified:
        notes.append(
            f"the model is not identified: other values of {format_list(unidentified)} fit the "
            "data equally well, so those entries have no standard error"
        )
    if boundary:
        notes.append(
            f"some entries of {format_list(boundary)} are on the boundary of their range; they "
            "have no standard error, and the other errors treat them as known"
        )
    return notes


def _compute_interval(
    estimate: Array, radius: Array, lower: Array, upper: Array
) -> tuple[Array, Array]:
    """Return limits that are symmetric on a scale that maps (`lower`, `upper`) to the real line."""
    is_positive = (lower == 0) & (radius > 0)
    conditions = [is_positive & (upper == 1), is_positive]
    with np.errstate(all="ignore"):
        low, high = (
            np.select(
                conditions,
                [
                    expit(logit(estimate) + shift / (estimate * (1 - estimate))),
                    estimate * np.exp(shift / estimate),
                ],
                estimate + shift,
            )
            for shift in (-radius, radius)
        )
    return low, high
