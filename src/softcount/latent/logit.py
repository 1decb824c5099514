"""Latent processes whose probabilities are multinomial logits of covariates."""

from collections.abc import Mapping
from functools import cached_property
from itertools import accumulate
from typing import Generic

import numpy as np
from scipy.special import softmax

from softcount.core.coefficients import TERM_AXIS, LogitCoefficients, TermBasis
from softcount.core.domains import COMPONENT_AXIS, Domain, Simplex
from softcount.core.priors import compute_dirichlet_log_prior
from softcount.core.types import Array, Params, Rng, Stats
from softcount.latent.base import (
    Form_co,
    LatentProcess,
    LogitMarkovForm,
    LogitMixtureForm,
    LogitTable,
)
from softcount.runtime.sampling import sample_categorical_rows

COEFFICIENT_NAMES = {
    "weights": "weight_coefficients",
    "transitions": "transition_coefficients",
    "start": "start_coefficients",
}
"""The parameter that replaces each probability table if the table has a formula."""


class LogitProcess(LatentProcess[Form_co], Generic[Form_co]):
    """Probability tables, any of which may depend on covariates.

    Parameters
    ----------
    n_states : int
    pseudocount : float
        As for `LatentProcess`. For a table with a formula, these are observations at the mean of
        the covariates.
    bases : mapping of str to TermBasis
        The terms of each table that has a formula, by the table's name.
    """

    table_names: tuple[str, ...]
    """In the order of their terms in `EncodedData.covariates`."""

    def __init__(self, n_states: int, pseudocount: float, bases: Mapping[str, TermBasis]) -> None:
        super().__init__(n_states, pseudocount)
        self.bases = {name: bases[name] for name in self.table_names if name in bases}

    @cached_property
    def coefficient_domains(self) -> dict[str, LogitCoefficients]:
        """The domain of the coefficients of each table that has a formula, by the table's name."""
        return {
            name: make_logit_domain(self._get_table_shape(name), basis)
            for name, basis in self.bases.items()
        }

    @cached_property
    def domains(self) -> dict[str, Domain]:
        domains: dict[str, Domain] = {}
        for name in self.table_names:
            if name in self.bases:
                domains[COEFFICIENT_NAMES[name]] = self.coefficient_domains[name]
            else:
                shape = self._get_table_shape(name)
                domains[name] = Simplex(shape, axes=(COMPONENT_AXIS,) * len(shape))
        return domains

    def make_tables(self, params: Params) -> dict[str, LogitTable]:
        tables, first_column = {}, 0
        for name in self.table_names:
            if basis := self.bases.get(name):
                coefficients = basis.to_orthonormal(params[COEFFICIENT_NAMES[name]])
                columns = slice(first_column, first_column := first_column + len(basis))
                tables[name] = LogitTable(np.zeros(coefficients.shape[:-1]), coefficients, columns)
            else:
                tables[name] = LogitTable.from_probabilities(params[name])
        return tables

    def get_probabilities(self, params: Params) -> Params:
        return {
            name: softmax(params[COEFFICIENT_NAMES[name]] @ self.bases[name].means, axis=-1)
            if name in self.bases
            else params[name]
            for name in self.table_names
        }

    def estimate_from_counts(self, counts: Stats) -> Params:
        """Return the parameters of constant tables, which are proportional to positive `counts`."""
        params = {}
        for name in self.table_names:
            table = counts[name] + self.pseudocount
            if basis := self.bases.get(name):
                logits = np.log(table / table[..., :1])
                params[COEFFICIENT_NAMES[name]] = logits[..., None] * basis.constant_coefficients
            else:
                params[name] = table
        return params

    def get_default_params(self) -> Params:
        shapes = {name: self._get_table_shape(name) for name in self.table_names}
        params = self.estimate_from_counts({name: np.ones(shapes[name]) for name in shapes})
        return params | {
            name: np.full(shapes[name], 1 / self.n_states) for name in shapes if name in params
        }

    def m_step(self, stats: Stats, params: Params, fixed: dict[str, Array]) -> Params:
        if any(f"{name}_gradient" not in stats for name in self.bases):  # A clustering's counts.
            return self.estimate_from_counts(stats)
        updated = {n: stats[n] + self.pseudocount for n in self.table_names if n not in self.bases}
        for name, domain in self.coefficient_domains.items():
            key = COEFFICIENT_NAMES[name]
            gradient, information = stats[f"{name}_gradient"], stats[f"{name}_information"]
            if self.pseudocount:
                prior = self._differentiate_prior(name, params)
                gradient, information = gradient + prior[0], information + prior[1]
            updated[key] = domain.compute_newton_update(
                params[key], gradient, information, fixed.get(key)
            )
        return updated

    def recentre(self, stats: Stats, old: Params, new: Params) -> Stats:
        stats = dict(stats)
        for name, basis in self.bases.items():
            key, information = COEFFICIENT_NAMES[name], stats[f"{name}_information"]
            step = basis.to_orthonormal(new[key] - old[key])
            change = information @ step.reshape(len(information), -1, 1)
            stats[f"{name}_gradient"] = stats[f"{name}_gradient"] - change.reshape(step.shape)
        return stats

    def log_prior(self, params: Params) -> float:
        tables = self.get_probabilities(params).values() if self.pseudocount else ()
        return sum(compute_dirichlet_log_prior(table, self.pseudocount) for table in tables)

    def _differentiate_prior(self, name: str, params: Params) -> tuple[Array, Array]:
        basis, size = self.bases[name], self.n_states
        terms = (basis.means @ basis.inverse)[:, None]
        counts = np.full((size, 1), self.pseudocount)
        rows = self.get_probabilities(params)[name].reshape(-1, size, 1)
        pairs = [differentiate_logit(row, counts, terms) for row in rows]
        gradients, blocks = zip(*pairs, strict=True)
        shape = self.coefficient_domains[name].shape
        return np.reshape(gradients, shape), np.concatenate(blocks)

    def _get_table_shape(self, name: str) -> tuple[int, ...]:
        return (self.n_states,) * (1 + (name == "transitions"))


class LogitMixtureProcess(LogitProcess[LogitMixtureForm]):
    """Each row, or each group of rows, draws its state independently."""

    form_type = LogitMixtureForm
    table_names = ("weights",)
    supports_stacking = property(lambda self: not self.pseudocount)

    def make_form(self, params: Params) -> LogitMixtureForm:
        return LogitMixtureForm(**self.make_tables(params))

    def get_state_counts(self, stats: Stats) -> Array:
        return stats["row_counts"]


class LogitMarkovProcess(LogitProcess[LogitMarkovForm]):
    """A Markov chain in which the covariates of a row determine the transition into it."""

    form_type = LogitMarkovForm
    table_names = ("transitions", "start")
    has_stop = False
    supports_stacking = property(lambda self: not self.pseudocount)

    def make_form(self, params: Params) -> LogitMarkovForm:
        return LogitMarkovForm(**self.make_tables(params))

    def get_state_counts(self, stats: Stats) -> Array:
        return stats["start"] + stats["transitions"].sum(axis=-2)


def make_logit_domain(table_shape: tuple[int, ...], basis: TermBasis) -> LogitCoefficients:
    """Return the domain of the coefficients of a probability table whose axes are states."""
    axes = (*[COMPONENT_AXIS] * len(table_shape), TERM_AXIS)
    return LogitCoefficients((*table_shape, len(basis)), axes=axes, basis=basis)


def sample_logit_paths(
    transitions: LogitTable, covariates: Array, first_states: Array, lengths: Array, rng: Rng
) -> Array:
    """Draw the states (N,) of sequences with `lengths` and `first_states`, given `covariates`."""
    rows, size = np.arange(len(covariates)), len(transitions.offsets)
    successors = np.empty((len(rows), size), dtype=np.intp)
    for state in range(size):
        probabilities = np.exp(transitions.get_row(state).compute_logs(covariates))
        successors[:, state] = sample_categorical_rows(probabilities, rows, rng)
    successors[np.cumsum(lengths) - lengths] = first_states[:, None]
    states = accumulate(successors.tolist(), lambda state, row: row[state], initial=0)
    return np.fromiter(states, np.intp)[1:]


def differentiate_logit(probabilities: Array, counts: Array, terms: Array) -> tuple[Array, Array]:
    """Differentiate ``sum(counts * log(probabilities))`` with respect to logit coefficients.

    Parameters
    ----------
    probabilities, counts : ndarray of shape (..., K, N)
    terms : ndarray of shape (P, N)

    Returns
    -------
    gradient : ndarray of shape (..., K, P)
    information : ndarray of shape (..., 1, K * P, K * P)
        The entries of the reference, outcome 0, are 0.
    """
    *run_shape, size, _ = counts.shape
    expected = probabilities * counts.sum(axis=-2, keepdims=True)
    gradient = (counts - expected) @ terms.T
    gradient[..., 0, :] = 0.0
    information = np.zeros((*run_shape, size, len(terms), size, len(terms)))
    for j in range(1, size):
        for k in range(j, size):
            covariances = expected[..., j, None, :] * ((j == k) - probabilities[..., k, None, :])
            block = (terms * covariances) @ terms.T
            information[..., j, :, k, :] = information[..., k, :, j, :] = block
    return gradient, information.reshape(*run_shape, 1, size * len(terms), -1)
