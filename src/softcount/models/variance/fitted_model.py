"""A mixed model together with the structure that it learned from its training data."""

from dataclasses import dataclass, replace
from itertools import chain
from typing import Self, TypeAlias

import numpy as np
import pandas as pd

from softcount.core.errors import DataError
from softcount.core.types import Array, Params
from softcount.data.state import State, check_distinct, get_field, get_list
from softcount.engine.evaluator import make_evaluator
from softcount.engine.information import compute_uncertainty
from softcount.models.variance.data import DecorrelatedData
from softcount.models.variance.design_matrix import (
    MAX_DENSE_ORDER,
    DesignMatrixSpec,
    FormulaMatrixSpec,
    encode_levels,
)
from softcount.models.variance.estimates import (
    Estimates,
    TermEstimates,
    make_fraction_weights,
    read_array,
)
from softcount.models.variance.information import InformationModel, ProfileModel
from softcount.models.variance.inputs import VarianceInputs
from softcount.models.variance.model import VarianceModel, make_parameter_space
from softcount.models.variance.terms import RESIDUAL_NAME, RandomTerm

LabelledValues: TypeAlias = list[tuple[str, float]]


@dataclass(eq=False, kw_only=True)
class FittedVarianceModel(VarianceModel):
    """A `VarianceModel` with everything that prediction, scoring and summaries require.

    Attributes
    ----------
    design : DesignMatrixSpec
    terms : list of RandomTerm
        The term of `groups` and `kinship`, if there is one, is first.
    fixed_coefficient_mask : ndarray of bool, shape (n_coefficients,)
        The coefficients that were fixed, or were set to 0 because of collinearity.
    has_kinship : bool
        Whether the fit used a kinship matrix, which is too large to store.
    estimates : Estimates
        Empty until EM has finished.
    """

    design: DesignMatrixSpec
    terms: list[RandomTerm]
    fixed_coefficient_mask: Array
    has_kinship: bool
    estimates: Estimates

    @classmethod
    def from_params(cls, params: State, n_coefficients: int, is_restricted: bool) -> Self:
        """Create a model with numeric covariates named 0, 1, ... and no random effects."""
        terms = [RandomTerm()]
        return cls(
            space=make_parameter_space(n_coefficients, terms, params),
            terms=terms,
            is_restricted=is_restricted,
            design=DesignMatrixSpec(dict.fromkeys(range(n_coefficients - 1))),
            fixed_coefficient_mask=np.zeros(n_coefficients, dtype=bool),
            has_kinship=False,
            estimates=Estimates.from_terms(n_coefficients, terms),
        )

    @classmethod
    def from_state(cls, state: State, params: State, is_restricted: bool) -> Self:
        """Invert `to_state`, with `params` as initial values. Raise a `DataError` if invalid."""
        design = DesignMatrixSpec(get_field(state, "levels", dict))
        for levels in design.levels.values():
            if levels is not None:
                check_distinct("levels", levels)
        if "fixed_term" in state:
            term = RandomTerm.from_state(get_field(state, "fixed_term", dict), MAX_DENSE_ORDER)
            design = FormulaMatrixSpec({}, term)
        n_coefficients = len(design.coefficient_names)
        terms = [RandomTerm()]
        if "terms" in state:
            terms = list(map(RandomTerm.from_state, get_list(state, "terms", dict)))
        check_distinct("terms", ["residual", *(term.name for term in terms)])
        if not terms or not all(term.columns for term in terms[1:]):
            raise DataError("'terms' must not be empty, and each after the first must have columns")
        return cls(
            space=make_parameter_space(n_coefficients, terms, params),
            terms=terms,
            is_restricted=is_restricted,
            design=design,
            fixed_coefficient_mask=read_array(state, "held", (n_coefficients,)).astype(bool),
            has_kinship=get_field(state, "has_kinship", bool),
            estimates=Estimates.from_state(
                get_field(state, "estimates", dict), n_coefficients, terms
            ),
        )

    def to_state(self) -> State:
        """Return the structure under its model-file keys."""
        design, state = self.design, dict[str, object]()
        if isinstance(design, FormulaMatrixSpec):
            state["fixed_term"] = design.term.to_state()
        return state | {
            "levels": self.design.levels,
            "estimates": self.estimates.to_state(),
            "held": self.fixed_coefficient_mask,
            "has_kinship": self.has_kinship,
            "terms": [term.to_state() for term in self.terms],
        }

    def with_estimates(self, params: Params, data: DecorrelatedData) -> Self:
        """Return the model with the `estimates` of the fitted `params` on its training `data`."""
        equations = self.solve_equations(params, data)
        terms = [TermEstimates.from_equations(equations, data, i) for i in range(len(data.terms))]
        model = replace(self, estimates=replace(self.estimates, terms=terms))
        coefficient_errors = np.sqrt(np.maximum(equations.compute_coefficient_variances(), 0.0))
        profile = ProfileModel(space=self.space, is_restricted=self.is_restricted)
        errors = compute_uncertainty(make_evaluator(profile, data), params).compute_errors(
            lambda point: np.array([row[1] for row in chain(*model.list_variances(point))])
        )
        return replace(model, estimates=Estimates(terms, np.r_[coefficient_errors, errors]))

    def make_information_model(self, data: DecorrelatedData) -> InformationModel:
        return InformationModel.from_model(self, data)

    def list_variances(self, params: Params) -> tuple[LabelledValues, LabelledValues]:
        """Return the variances with their fractions, and the correlations of the effects."""
        variances, correlations = [], []
        for term in self.terms:
            matrix, names = np.atleast_2d(params[term.parameter_name]), term.effect_names
            for row, column in np.argwhere(np.tri(len(names))).tolist():
                if row == column:
                    suffix = "" if list(names) == ["intercept"] else f"[{names[row]}]"
                    variances.append((f"{term.name}_variance{suffix}", matrix[row, row]))
                    continue
                suffix = f"[{names[column]}, {names[row]}]"
                variances.append((f"{term.name}_covariance{suffix}", matrix[row, column]))
                product = matrix[row, row] * matrix[column, column]
                value = matrix[row, column] / np.sqrt(product) if product > 0 else np.nan
                correlations.append((f"{term.name}{suffix}", value))
        variances.append((RESIDUAL_NAME, float(params[RESIDUAL_NAME])))
        weights = make_fraction_weights(len(self.terms))
        labels = ["intraclass_correlation", *(f"{term.name}_fraction" for term in self.terms)]
        if self.has_kinship:
            labels[len(weights) > 1] = "heritability"
        fractions = weights @ self._compute_fractions(params)
        return [*variances, *zip(labels, fractions, strict=False)], correlations

    def compute_variance_fractions(self, params: Params) -> pd.Series:
        """Return the fraction of an average record's variance by term, and of the "residual"."""
        names = [*(term.name for term in self.terms), "residual"]
        return pd.Series(self._compute_fractions(params), names, name="fraction")

    def _compute_fractions(self, params: Params) -> Array:
        pairs = zip(self.terms, self.estimates.terms, strict=True)
        variances = [(params[term.parameter_name] * item.moments).sum() for term, item in pairs]
        return np.r_[variances, params[RESIDUAL_NAME]] / (sum(variances) + params[RESIDUAL_NAME])

    def predict_random_effects(self, inputs: VarianceInputs) -> Array:
        """Return the sum of each row's effects, over the terms whose groups `inputs` have."""
        table, total = inputs.table, np.zeros(len(inputs.table))
        for term, estimates in zip(self.terms, self.estimates.terms, strict=True):
            if not set(term.columns).issubset(table.columns):
                continue
            if (column := term.read_groups(table) if term.columns else inputs.groups) is not None:
                indices = encode_levels(column, estimates.names, "its effect is set to 0")
                effects = np.pad(estimates.values, ((0, 1), (0, 0)))[indices]
                total += (effects * term.build_matrix(table)).sum(axis=1)
        return total

    def make_effect_frames(self) -> dict[str, pd.DataFrame]:
        """Return `VarianceComponents.random_effects_`."""
        return {
            term.name: pd.DataFrame(
                estimates.values,
                pd.Index(estimates.names, name=term.name, tupleize_cols=False),
                list(term.effect_names),
            )
            for term, estimates in zip(self.terms, self.estimates.terms, strict=True)
        }

    def make_effects_table(self) -> pd.DataFrame:
        """Return the result of `VarianceComponents.make_effects_table`."""
        tables = {
            (term.name, effect): estimates.make_table(term, index)
            for term, estimates in zip(self.terms, self.estimates.terms, strict=True)
            for index, effect in enumerate(term.effect_names)
        }
        table = pd.concat(tables, names=["term", "effect", "group"]).reset_index()
        return table if self.terms[-1].columns else table.drop(columns=["term", "effect"])

    def list_effect_tables(self) -> list[tuple[str, str, pd.DataFrame]]:
        """Return a key, a title and the predictions for each effect. The first key is "effects"."""
        tables: list[tuple[str, str, pd.DataFrame]] = []
        for term, estimates in zip(self.terms, self.estimates.terms, strict=True):
            for index, effect in enumerate(term.effect_names):
                label = term.name if effect == "intercept" else f"{term.name}[{effect}]"
                title = f"Effects of {label}"
                if not term.columns:
                    title = "Breeding values" if self.has_kinship else "Group effects"
                key = f"effects: {label}" if tables else "effects"
                tables.append((key, title, estimates.make_table(term, index)))
        return tables
