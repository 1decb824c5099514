"""Samples and forecasts given covariates, where generated values may be later rows' lags."""

from collections.abc import Hashable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from softcount.core.errors import DataError, Option
from softcount.core.types import Array, Params, Rng
from softcount.data.formulas.covariates import Covariates
from softcount.data.formulas.expressions import COLUMN, LAG
from softcount.data.outputs import assemble_rows
from softcount.data.table import Table, to_table
from softcount.families.column_group import ColumnGroup
from softcount.families.regression.base import ConditionalFamily
from softcount.latent.logit import sample_logit_paths
from softcount.models.components.covariates.windows import Windows
from softcount.models.specs import FittedModel
from softcount.runtime.sampling import sample_categorical_rows

_FORECAST_PATH_COUNT = 20_000


class Simulator:
    """Generates the rows that follow `history`.

    Parameters
    ----------
    fitted : FittedModel
    future : frame or None
        The covariates of the generated rows.
    history : DataFrame or None
        The last observed rows. With None, lags before the first row are training medians.
    posterior : ndarray of shape (K,) or None
        The state probabilities of the last observed row. With None, the chain starts.
    """

    def __init__(
        self,
        fitted: FittedModel[Any],
        future: Any,
        history: pd.DataFrame | None = None,
        posterior: Array | None = None,
    ) -> None:
        self._model, self._params = fitted.model, fitted.params
        self._covariates: Covariates = fitted.model.emission.covariates
        self._history, self._posterior = history, posterior
        self.future = pd.DataFrame() if future is None else pd.DataFrame(to_table(future).values)
        if self._covariates.is_markov and fitted.model.latent.has_stop:
            raise DataError("a model with both covariates and STOP cannot be sampled or forecast")
        for family in fitted.model.conditional_families.values():
            raise DataError(
                "sampling given covariates does not support ", Option("order", family.order)
            )
        self._tables = fitted.model.latent.make_tables(fitted.params)
        groups = fitted.model.emission.groups
        self._conditional = [g for g in groups if isinstance(g.family, ConditionalFamily)]
        self._responses = [column for group in self._conditional for column in group.columns]
        self._modelled = set(map(str, fitted.model.emission.used_columns))

    def sample_paths(
        self, step_count: int, path_count: int, rng: Rng, states: Array | None = None
    ) -> tuple[Array, dict[Hashable, Array]]:
        """Return the states, unless given, and each modelled column, as arrays (paths, steps)."""
        lag, feedback = self._covariates.max_lag, self._linear_feedback
        columns = self._make_columns(step_count, path_count)
        path = np.empty((path_count, step_count), dtype=np.intp) if states is None else states
        blocks: dict[Hashable, list[Array]] = {}
        length = 1 if feedback is None and self._covariates.is_markov else step_count
        for first in range(0, step_count, length):
            views = {name: item[:, first : first + lag + length] for name, item in columns.items()}
            windows = Windows(self._covariates, views, (path_count, length))
            if states is None:
                self._draw_states(windows, path, first, rng)
            components = path[:, first : first + length].ravel()
            for group, params in self._order_groups():
                if isinstance(family := group.family, ConditionalFamily):
                    rows = windows.encode_group(group)
                    values = list(family.sample_responses(params, components, rows, rng).T)
                else:
                    values = list(family.sample(params, components, rng))
                for name, column in zip(group.columns, values, strict=True):
                    blocks.setdefault(name, []).append(column.reshape(windows.shape))
                    if feedback is None and str(name) in views:
                        views[str(name)][:, lag:] = blocks[name][-1]
        result = {name: np.hstack(blocks[name]) for name in self._model.emission.used_columns}
        if feedback is not None and feedback.any():
            responses = np.stack([result[name] for name in self._responses], axis=-1)
            padded = np.pad(responses.astype(np.float64), ((0, 0), (lag, 0), (0, 0)))
            matrices = feedback.reshape(*feedback.shape[:2], -1)
            for step in range(step_count):
                lags = padded[:, step : step + lag].reshape(path_count, 1, -1)
                padded[:, lag + step] += np.vecdot(matrices[path[:, step]], lags)
            for index in np.flatnonzero(feedback.any(axis=(0, 2, 3))):
                result[self._responses[index]] = padded[:, lag:, index]
        return path, result

    def draw_components(self, row_count: int, group_column: str | None, rng: Rng) -> Array:
        """Draw the components (1, N) of a mixture: one for each group, if `future` has groups."""
        windows = Windows(self._covariates, self._make_columns(row_count, 1), (1, row_count))
        log_weights = self._tables["weights"].compute_logs(windows.make_latent_matrix())
        components = _draw_outcomes(np.exp(log_weights), rng)
        if group_column in self.future.columns:
            codes = pd.factorize(self.future[group_column], use_na_sentinel=False)[0]
            components = components[np.unique(codes, return_index=True)[1]][codes]
        return components[None]

    def compute_expectations(self, step_count: int) -> tuple[Array, dict[Hashable, Array]]:
        """Return the state probabilities (steps, K), and each column's mean or mode (steps,)."""
        emission, feedback = self._model.emission, self._linear_feedback
        if feedback is None:  # There is no closed form.
            rng, size = np.random.default_rng(0), self._model.n_components
            path, columns = self.sample_paths(step_count, _FORECAST_PATH_COUNT, rng)
            states = (path[..., None] == np.arange(size)).mean(axis=0)
            expected = {name: columns[name].mean(axis=0) for name in self._responses}
        else:
            states, means = self._propagate_means(step_count, feedback)
            expected = dict(zip(self._responses, means.T, strict=True))
        groups = [g for g in emission.groups if not isinstance(g.family, ConditionalFamily)]
        expected |= replace(emission, groups=groups).predict_values(self._params, states)
        return states, {name: expected[name] for name in emission.used_columns}

    def _propagate_means(self, step_count: int, feedback: Array) -> tuple[Array, Array]:
        """Propagate the expectation of each lag times the indicator of each state."""
        windows = Windows(self._covariates, self._make_columns(step_count, 1), (1, step_count))
        terms, size = windows.make_latent_matrix(), self._model.n_components
        means = [np.empty((size, step_count, 0))] + [
            group.family.compute_means(
                group.select_params(self._params), windows.encode_group(group)
            )
            for group in self._conditional
        ]
        intercepts = np.concatenate(means, axis=2)
        states, result = np.empty((step_count, size)), np.empty(intercepts.shape[1:])
        lags = np.zeros((size, self._covariates.max_lag, len(self._responses)))
        for step in range(step_count):
            transitions = np.exp(self._tables["transitions"].compute_logs(terms[[step]]))[0]
            states[step] = (
                states[step - 1] @ transitions if step else self._compute_start(terms[:1])[0]
            )
            lags = np.einsum("ij,ild->jld", transitions, lags)
            joint = states[step, :, None] * intercepts[:, step]
            joint += np.einsum("kdle,kle->kd", feedback, lags)
            result[step] = joint.sum(axis=0)
            lags = np.concatenate([lags, joint[:, None]], axis=1)[:, 1:]
        return states, result

    @cached_property
    def _linear_feedback(self) -> Array | None:
        """The coefficients (K, D, max_lag, D) of earlier responses, oldest first.

        None if generated values enter the formulas in any other way.
        """
        covariates, names = self._covariates, list(map(str, self._responses))
        size, lag = self._model.n_components, covariates.max_lag
        feedback = np.zeros((size, len(names), lag, len(names)))
        linear = {
            g.family.get_terms_key(g.columns): g for g in self._conditional if g.family.is_linear
        }
        for key, spec in covariates.specs.items():
            for term in spec.parse().terms:
                references = [item for factor in term for item in factor.iter_references()]
                if not any(name in self._modelled for name, _ in references):
                    continue
                (name, offset), factor = references[0], term[0]
                is_lag = factor.operation == LAG and factor.operands[0].operation == COLUMN
                if not (key in linear and len(term) == 1 and is_lag and offset and name in names):
                    return None
                group = linear[key]
                values = group.select_params(self._params)["coefficients"]
                values = values[..., group.family.terms_.index(factor.text)].reshape(size, -1)
                rows = [names.index(str(column)) for column in group.columns]
                feedback[:, rows, lag - offset, names.index(name)] = values
        return feedback

    def _order_groups(self) -> list[tuple[ColumnGroup, Params]]:
        """Put the regressions last, since another column of their row may be a covariate."""
        groups = self._model.emission.iter_groups(self._params)
        return sorted(groups, key=lambda pair: isinstance(pair[0].family, ConditionalFamily))

    def _make_columns(self, step_count: int, path_count: int) -> dict[str, Array]:
        """Return the history and the future covariates. With linear feedback, responses are 0."""
        covariates, lag, history = self._covariates, self._covariates.max_lag, self._history
        if history is None:
            medians = {name: covariates.quantiles[str(name)][1] for name in covariates.columns}
            history = pd.DataFrame(medians, index=range(lag))
        history = history.set_axis(range(-len(history), 0))
        future = self.future.reset_index(drop=True).reindex(columns=covariates.exogenous_columns)
        frame = pd.concat([history, future]).reindex(range(-lag, step_count))
        table = Table(frame.reindex(columns=covariates.columns), covariates.columns)
        columns = dict(covariates.read_variables(table, None).columns)
        for name, values in columns.items():
            columns[name] = np.tile(values, (path_count, 1))
            if name in self._modelled and self._linear_feedback is not None:
                columns[name][:, lag:] = 0.0
        return columns

    def _compute_start(self, terms: Array) -> Array:
        """Return the probabilities (N, K) of the first generated state."""
        if self._posterior is None:
            return np.exp(self._tables["start"].compute_logs(terms))
        return self._posterior @ np.exp(self._tables["transitions"].compute_logs(terms))

    def _draw_states(self, windows: Windows, path: Array, first: int, rng: Rng) -> None:
        """Fill the steps of `path` that `windows` covers, from step `first`."""
        terms, (count, length) = windows.make_latent_matrix(), windows.shape
        table = self._tables["transitions"]
        if first:
            probabilities = np.exp(table.compute_logs(terms))[np.arange(count), path[:, first - 1]]
        else:
            probabilities = self._compute_start(terms[::length])
        states = _draw_outcomes(probabilities, rng)
        if length > 1:
            states = sample_logit_paths(table, terms, states, np.full(count, length), rng)
        path[:, first : first + length] = states.reshape(count, length)


def sample_conditional_rows(
    fitted: FittedModel[Any], covariates: Any, row_count: int, rng: Rng
) -> tuple[Any, Array]:
    """Draw a row and a state for each row of `covariates` or, if that is None, `row_count` rows.

    Raises
    ------
    DataError
        If a covariate is absent or missing.
    """
    simulator, formulas = Simulator(fitted, covariates), fitted.model.emission.covariates
    frame = simulator.future
    row_count, states = row_count if covariates is None else len(frame), None
    if not formulas.is_markov:
        if formulas.max_lag:
            raise DataError("a mixture whose formulas have lags cannot be sampled")
        states = simulator.draw_components(row_count, fitted.schema.roles.get("groups"), rng)
    path, columns = simulator.sample_paths(row_count, 1, rng, states)
    values = {name: column[0] for name, column in columns.items()}
    if covariates is None:
        return assemble_rows(values, fitted.schema.has_names), path[0]
    frame = frame.copy()
    for name, column in values.items():
        frame[name] = column
    return frame, path[0]


def _draw_outcomes(probabilities: Array, rng: Rng) -> Array:
    return sample_categorical_rows(probabilities, np.arange(len(probabilities)), rng)
