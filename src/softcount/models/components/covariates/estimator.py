"""The part of `Mixture` and `HMM` that evaluates formulas."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd

from softcount.backends.base import MarkovEvaluator
from softcount.core.coefficients import Coefficients
from softcount.core.errors import DataError, Option, issue_warning
from softcount.core.formatting import format_list
from softcount.core.types import Array, Seed
from softcount.core.validation import make_rng
from softcount.data.dataset import Dataset
from softcount.data.encoded import EncodedData
from softcount.data.formulas.covariates import Covariates, Role
from softcount.data.formulas.inputs import ConditionalInputs, apply_covariates
from softcount.data.formulas.parsing import check_one_sided
from softcount.data.inputs import FitInputs
from softcount.data.schema import Schema
from softcount.data.table import Table
from softcount.families.product import FamilyChoice
from softcount.families.registry import FamilySetting
from softcount.families.regression.base import ConditionalFamily
from softcount.latent.mixture_markov import MixtureMarkovProcess
from softcount.latent.semi_markov import SemiMarkovProcess
from softcount.models.components.covariates import training
from softcount.models.components.covariates.summary import add_covariate_sections
from softcount.models.components.model import ModelT
from softcount.models.components.profiles import AssignedRows, ComponentProfiles
from softcount.models.components.residuals import compute_pseudo_residuals, remove_row_evidence
from softcount.models.components.tabular_estimator import TabularEstimator
from softcount.models.lazy_output import supports_lazy_input
from softcount.models.residuals import Residuals
from softcount.models.specs import FitProblem
from softcount.models.summary import Section
from softcount.runtime.threads import use_threads

if TYPE_CHECKING:
    from softcount.models.drawing import Picture


class CovariateEstimator(TabularEstimator[ModelT]):
    """A tabular estimator whose families and latent process may depend on covariates.

    Attributes
    ----------
    terms_ : dict of str to list of str
        For each parameter that holds coefficients, the names along its last axis.
    """

    def _get_latent_formulas(self) -> dict[Role, str | None]:
        """Return the formula setting of each probability table."""
        raise NotImplementedError

    @property
    def _covariates(self) -> Covariates | None:
        return self._model.emission.covariates

    # Fitting

    def _validate_settings(self) -> None:
        super()._validate_settings()
        for role, formula in self._get_latent_formulas().items():
            check_one_sided(f"{role}_formula", formula)

    def _get_declared_columns(self) -> Collection[Hashable]:
        names = training.find_formula_columns(self.family, self._get_latent_formulas().values())
        return {*super()._get_declared_columns(), *names}

    def _resolve_family(self, inputs: FitInputs) -> FamilySetting:
        return training.resolve_family(self.family, inputs.table)

    def _prepare_fit(self, dataset: Dataset[FitInputs]) -> FitProblem[ModelT]:
        source, is_markov = dataset.inputs, self.input_spec.kind == "sequences"
        formulas = self._get_latent_formulas()
        if not (covariates := training.fit_covariates(self.family, formulas, source, is_markov)):
            return super()._prepare_fit(dataset)
        conditional = dataset.map_inputs(partial(apply_covariates, covariates))
        problem = super()._prepare_fit(conditional)
        used_columns = {*problem.model.emission.used_columns, *covariates.columns}
        schema = Schema.from_inputs(source, used_columns)
        notes = training.format_omitted_rows(
            problem.model.emission, cast(Dataset[ConditionalInputs], conditional)
        )
        return replace(
            problem,
            schema=replace(schema, covariate_columns=covariates.exogenous_columns),
            notes=[*problem.notes, *notes],
        )

    def _choose_families(self, inputs: FitInputs, *arguments: Any) -> FamilyChoice:
        if self.input_spec.kind == "rows":  # The pilot fits ignore groups, as they do formulas.
            inputs = replace(inputs, weights=inputs.row_weights, lengths=None)
        return super()._choose_families(inputs, *arguments)

    def _set_fitted_attributes(self) -> None:
        super()._set_fitted_attributes()
        domains = self._model.space.domains
        self.terms_ = {
            name: list(domain.basis.names)
            for name, domain in domains.items()
            if isinstance(domain, Coefficients)
        }

    # New data

    def read_source_inputs(self, X: Any, **fit_params: Any) -> FitInputs:
        """As `read_inputs`, without evaluating formulas or removing rows."""
        return super().read_inputs(X, **fit_params)

    def read_inputs(self, X: Any, **fit_params: Any) -> FitInputs:
        inputs = self.read_source_inputs(X, **fit_params)
        return self._apply_formulas(inputs) if self.is_fitted else inputs

    def encode_matched_inputs(self, inputs: FitInputs) -> EncodedData:
        """Encode `inputs` that have the form of the result of `read_inputs`."""
        return self._encode_inputs(inputs)

    def _apply_formulas(self, inputs: FitInputs) -> FitInputs:
        covariates = self._covariates
        is_grouped = self.input_spec.kind == "rows" and inputs.lengths is not None
        if is_grouped and not (covariates and covariates.is_grouped):
            raise DataError("the model was fitted without ", Option("groups"), ", so it takes none")
        if covariates is None:
            return inputs
        if not len(conditional := apply_covariates(covariates, inputs)):
            raise DataError(
                f"no row has all the values and lags of {format_list(covariates.columns)} that "
                "the formulas require"
            )
        return conditional

    def _encode_covariates(
        self, X: Any, fit_params: Mapping[str, Any]
    ) -> tuple[FitInputs, EncodedData]:
        """As `encode_inputs`, but a column that no formula's terms read may be absent."""
        self._check_is_fitted()
        inputs = self.read_source_inputs(X, **fit_params)
        table, covariates = inputs.table, self._covariates
        required = covariates.term_columns if covariates else ()
        known = {*table.columns, *required}
        if absent := [name for name in self.fitted_.schema.used_columns if name not in known]:
            columns = [*table.columns, *absent]
            frame = pd.DataFrame(table.values).set_axis(table.columns, axis=1)
            table = replace(table, values=frame.reindex(columns=columns), columns=columns)
        inputs = self._apply_formulas(replace(inputs, table=table))
        return inputs, self._encode_inputs(inputs)

    def _make_example_inputs(self) -> tuple[Any, dict[str, Any]]:
        """Return one sequence of median covariates. Sampling would require covariates."""
        if (covariates := self._covariates) is None:
            return super()._make_example_inputs()
        cells = dict.fromkeys(self.fitted_.schema.used_columns, np.nan)
        cells |= {name: covariates.quantiles[str(name)][1] for name in covariates.columns}
        rows = pd.DataFrame(cells, index=range(covariates.max_lag + 1))
        return rows, {"groups": np.zeros(len(rows))} if covariates.is_grouped else {}

    def _impute_cells(
        self, inputs: FitInputs, data: EncodedData
    ) -> dict[Hashable, tuple[Array, Array]]:
        cells = super()._impute_cells(inputs, data)
        if isinstance(inputs, ConditionalInputs):
            _warn_of_unfilled_cells(inputs.source.table, cells, self._model.emission.used_columns)
        return cells

    def _predict_states(self, data: EncodedData) -> Array:
        """Return the state probabilities (N, K) of each row, given its covariates and the past."""
        model, params, covariates = self._model, self._predictive_params, data.get_covariates()
        tables, size = model.latent.make_tables(params), model.n_components
        if "weights" in tables:
            return np.exp(tables["weights"].compute_logs(covariates))
        evaluator = model.make_evaluator(data)
        assert isinstance(evaluator, MarkovEvaluator)
        filtered = evaluator.filter_states(params).posteriors
        if isinstance(model.latent, SemiMarkovProcess | MixtureMarkovProcess):
            return remove_row_evidence(filtered, model.emission, params, data)
        previous = np.roll(filtered, 1, axis=0)
        states = np.zeros(previous.shape)
        for index in range(size):
            row = tables["transitions"].get_row(index).compute_logs(covariates)
            states += previous[:, [index]] * np.exp(row[:, :size])
        first_rows = data.bounds[:-1]
        states[first_rows] = np.exp(tables["start"].compute_logs(covariates[first_rows]))
        return states / states.sum(axis=1, keepdims=True)

    def make_residuals(
        self, X: Any, random_state: Seed, fit_params: Mapping[str, Any]
    ) -> Residuals:
        emission, params, rng = (
            self._model.emission,
            self._predictive_params,
            make_rng(random_state),
        )
        with use_threads(self.n_jobs):
            inputs, data = self.encode_inputs(X, **fit_params)
            priors = self._predict_states(data)
        columns = compute_pseudo_residuals(emission, params, inputs.table, data, priors, rng)
        return Residuals(inputs, list(columns), np.column_stack(list(columns.values())))

    @supports_lazy_input
    def predict_response(self, X: Any, **fit_params: Any) -> Any:
        """Compute the expected response of each row, given its covariates.

        The row's own response is not used. An HMM also conditions on the earlier rows of the
        sequence, so this is its one-step-ahead prediction.

        Parameters
        ----------
        X, **fit_params
            As for `fit`. The responses may be absent, unless a formula has their lags.

        Returns
        -------
        ndarray, Series or frame of shape (n_rows,) or (n_rows, n_responses)
            NaN for a row that lacks a covariate or a lag.

        Raises
        ------
        DataError
            If no family is a `Regression` or an `Autoregression`.
        """
        with use_threads(self.n_jobs):
            inputs, data = self._encode_covariates(X, fit_params)
            states = self._predict_states(data)
            columns: dict[Hashable, Array] = {}
            groups = self._model.emission.iter_groups(self._params)
            for (group, params), rows in zip(groups, data.encoded_groups, strict=True):
                if isinstance(group.family, ConditionalFamily):
                    columns |= zip(group.columns, group.impute(params, rows, states), strict=True)
        if not columns:
            raise DataError("predict_response needs a Regression or Autoregression family")
        if len(columns) == 1:
            ((name, values),) = columns.items()
            return inputs.format_output(values, str(name))
        return inputs.format_output(np.column_stack(list(columns.values())), list(columns))

    def get_column_levels(self) -> dict[Hashable, Sequence[Any]]:
        levels = super().get_column_levels()
        return (self._covariates.get_column_levels() if self._covariates else {}) | levels

    # Summaries and plots

    def _sections(self) -> list[Section]:
        return add_covariate_sections(super()._sections(), self.fitted_, self.component_names_)

    def _make_covariate_pictures(
        self,
        profiles: ComponentProfiles,
        rows: AssignedRows | None,
        X: Any,
        fit_params: Mapping[str, Any],
    ) -> tuple[list["Picture"], ComponentProfiles]:
        """Return the plots against covariates, and the `profiles` that have no covariates."""
        from softcount.models.components.covariates.plots import make_covariate_pictures

        if self._covariates is None:
            return [], profiles
        inputs = None if X is None else self.read_inputs(X, **fit_params)
        assert isinstance(inputs, ConditionalInputs | None)
        pictures = make_covariate_pictures(self.fitted_, profiles, rows, inputs)
        emission = profiles.emission
        groups = [g for g in emission.groups if not isinstance(g.family, ConditionalFamily)]
        return pictures, replace(profiles, emission=replace(emission, groups=groups))


def _warn_of_unfilled_cells(
    table: Table, cells: Mapping[Hashable, tuple[Array, Array]], columns: Sequence[Hashable]
) -> None:
    modelled = table.select([name for name in columns if name in table.columns])
    filled_count = sum(pd.notna(cells[name][1]).sum() for name in modelled.columns if name in cells)
    if count := np.asarray(pd.isna(modelled.values)).sum() - filled_count:
        issue_warning(
            f"{count:,} of the missing cells are not imputed, because they lack a covariate or lag"
        )


def check_no_covariates(covariates: object) -> None:
    """Raise `DataError` if `covariates` were passed to a model without formulas."""
    if covariates is not None:
        raise DataError("the model has no formulas, so it takes no ", Option("covariates"))
