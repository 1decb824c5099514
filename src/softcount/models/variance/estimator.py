"""The `VarianceComponents` estimator."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from softcount.core.errors import DataError
from softcount.core.types import Params, PathLike
from softcount.core.validation import check_argument, check_choice, to_float_array
from softcount.data.dataset import Dataset
from softcount.data.schema import Schema
from softcount.data.state import State
from softcount.engine.em import OnStep
from softcount.models.specs import FitProblem, InputSpec
from softcount.models.summary import Section
from softcount.models.variance.fitted_model import FittedVarianceModel
from softcount.models.variance.inputs import VarianceInputs
from softcount.models.variance.kinship import KinshipLike
from softcount.models.variance.predictor import VariancePredictor
from softcount.models.variance.problem import make_problem, make_refit_problem
from softcount.models.variance.summary import make_sections

if TYPE_CHECKING:
    from softcount.models.drawing import Picture


@dataclass(eq=False, repr=False)
class VarianceComponents(VariancePredictor):
    """A linear mixed model, with crossed or nested random effects, random slopes and kinship.

    The effects of `groups` have the covariance `group_variance_` times a kinship matrix, or times
    the identity. A factor such as "cage" in `random_effects` has the parameter `cage_variance_`, or
    the matrix `cage_covariance_` if it has several effects. The other parameters are
    `coefficients_` and `residual_variance_`.

    Parameters
    ----------
    method : {"reml", "ml"}, default "reml"
        Restricted maximum likelihood accounts for the estimation of the coefficients. Only "ml"
        gives likelihoods that can be compared between models with different fixed effects.
    random_effects : mapping of str to str, optional
        A formula for each grouping column, such as ``{"school": "~ 1 + ses", "cage": "~ 1"}``. The
        key "a:b" groups by the combinations of two columns, and "a/b" (b nested in a) is both "a"
        and "a:b". Grouping columns are not fixed effects; the columns of the formulas are.
    fixed_effects : str, optional
        A formula with an intercept, such as ``"~ nitro * variety"``. It replaces the default, a
        term for each other column of `X`, and may use grouping columns, as a split plot requires.
    {settings}

    Attributes
    ----------
    coefficient_names_ : list of str
    variance_fractions_ : Series
        The fraction of the variance of an average record, by random term and for the "residual".
    intraclass_correlation_ : float
        The sum of those of the random terms.
    heritability_ : float
        The fraction of the term with a kinship matrix. Without one, the intraclass correlation.
    random_effects_ : dict of str to DataFrame
        For each term, the predicted effects by level. `summary().tables` has standard errors.
    breeding_values_ : Series
        The first of them: the effect of each individual or group.
    """

    method: Literal["reml", "ml"] = "reml"
    _: KW_ONLY
    random_effects: Mapping[str, str] | None = None
    fixed_effects: str | None = None
    tol: float = 1e-13

    input_spec = InputSpec(
        "rows",
        fit_params=("y", "groups", "kinship", "sample_weight"),
        remembered_roles=("y", "groups"),
    )

    def fit(
        self,
        X: object,
        y: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
        kinship: KinshipLike | None = None,
        sample_weight: ArrayLike | None = None,
        on_step: OnStep | None = None,
        checkpoint: PathLike | None = None,
    ) -> Self:
        """Fit the model by EM, with average-information Newton steps.

        Parameters
        ----------
        X : array-like or frame of shape (n_rows, n_columns), or None
            The fixed effects other than the intercept. A numeric column gets a slope, and a
            categorical column gets treatment contrasts.
        y : array-like of shape (n_rows,), or column name
            The response. An individual whose response is missing still gets a breeding value.
        groups : array-like of shape (n_rows,), or column name, optional
            The group or individual of each row. Column names passed as `y` and `groups` are the
            defaults for later data.
        kinship : array-like or frame of shape (n_individuals, n_individuals), optional
            The additive relationship matrix. An array is in the order of the rows. A frame is
            labelled with the values of `groups`, and an individual may have any number of records.
        sample_weight : array-like of shape (n_rows,), or column name, optional
            The integer number of repetitions of each row.
        on_step, checkpoint : optional
            As for `softcount.em`.

        Returns
        -------
        self

        Raises
        ------
        DataError
            If the data are invalid, or do not identify the variances.
        """
        fit_params = {"y": y, "groups": groups, "kinship": kinship, "sample_weight": sample_weight}
        return self._run_fit(X, fit_params, on_step, checkpoint)

    @classmethod
    def from_params(cls, params: Mapping[str, ArrayLike], **settings: Any) -> Self:
        """Create a model that can be used without fitting.

        It has no predicted random effects. To obtain them, call `fit` with the parameters as both
        `init` and `fixed`.

        Parameters
        ----------
        params : mapping of str to array-like
            `group_variance`, `residual_variance` and `coefficients`: the intercept, followed by a
            slope for each column of `X`.
        **settings
            Arguments of the constructor.

        Returns
        -------
        VarianceComponents
        """
        estimator = cls(**settings)
        if estimator.random_effects or estimator.fixed_effects:
            raise DataError(
                "from_params does not support random_effects or fixed_effects, whose formulas "
                "require data; call fit with the parameters as both init and fixed"
            )
        size = to_float_array("coefficients", params.get("coefficients", 0)).size
        model = FittedVarianceModel.from_params(dict(params), size, estimator.method == "reml")
        return estimator._set_initialized_model(Schema(list(model.design.levels)), model)

    def make_effects_table(self) -> pd.DataFrame:
        """Return all the predicted random effects in one table.

        Returns
        -------
        DataFrame
            The columns `group`, `value`, `standard_error` and `n_records`. With `random_effects`,
            the columns `term` and `effect` precede them.
        """
        return self._model.make_effects_table()

    def pictures(self, X: object = None, **fit_params: object) -> list["Picture"]:
        """Return panels of the variance fractions and the random effects. `X` is not used."""
        from softcount.models.variance.plots import make_pictures

        label = "genetic" if self._model.has_kinship else "between groups"
        fractions = self.variance_fractions_.rename({"group": label})
        return make_pictures(fractions, self._model.list_effect_tables())

    def to_public_params(self, params: Params) -> Params:
        """Return `params` with the variances as scalars."""
        return {name: value[()] for name, value in params.items()}

    def _validate_settings(self) -> None:
        super()._validate_settings()
        check_choice("method", self.method, ("reml", "ml"))
        formulas = {} if self.random_effects is None else self.random_effects
        is_valid = isinstance(formulas, Mapping) and all(
            isinstance(formula, str) for formula in formulas.values()
        )
        expected = "a dict from grouping column to formula, such as {'school': '~ 1 + ses'}"
        check_argument(is_valid, "random_effects", formulas, expected)
        is_valid = isinstance(self.fixed_effects, str | None)
        check_argument(is_valid, "fixed_effects", self.fixed_effects, "a formula such as '~ a * b'")

    def _get_axis_labels(
        self, problem: FitProblem[FittedVarianceModel]
    ) -> list[Sequence[Hashable]]:
        return [problem.model.design.coefficient_names]

    def _prepare_fit(self, dataset: Dataset[VarianceInputs]) -> FitProblem[FittedVarianceModel]:
        return make_problem(
            dataset.inputs,
            self.random_effects or {},
            self.fixed_effects,
            self.init,
            self.fixed,
            is_restricted=self.method == "reml",
            use_newton_steps=self.algorithm != "plain",
        )

    def _prepare_refit(self, inputs: VarianceInputs) -> FitProblem[FittedVarianceModel]:
        inputs = self._match_inputs(inputs)
        return make_refit_problem(self.fitted_, inputs, self.init, self.fixed)

    def get_entry_names(self, name: str) -> list[Sequence[object]]:
        if name == "coefficients":
            return [self.coefficient_names_]
        names = {term.parameter_name: term.effect_names for term in self._model.terms}
        return [names[name]] * 2 if np.ndim(self._params[name]) else []

    def _finalize_model(
        self, problem: FitProblem[FittedVarianceModel], params: Params
    ) -> FittedVarianceModel:
        model = problem.model
        with self._limit_blas_threads(model.has_kinship):
            return model.with_estimates(params, problem.data)

    def _serialize_structure(self) -> State:
        return self._model.to_state()

    def _restore_model(
        self, schema: Schema, structure: State, params: State
    ) -> FittedVarianceModel:
        return FittedVarianceModel.from_state(structure, params, self.method == "reml")

    def _set_fitted_attributes(self) -> None:
        model = self._model
        self.coefficient_names_ = model.design.coefficient_names
        self.variance_fractions_ = fractions = model.compute_variance_fractions(self._params)
        self.intraclass_correlation_ = float(fractions.to_numpy()[:-1].sum())
        self.heritability_ = (
            float(fractions.iloc[0]) if model.has_kinship else self.intraclass_correlation_
        )
        self.random_effects_ = model.make_effect_frames()
        first_effects = self.random_effects_[model.terms[0].name]
        self.breeding_values_ = first_effects.iloc[:, 0].rename("value")

    def _title(self) -> str:
        return f"Variance components by {'REML' if self._model.is_restricted else 'ML'}"

    def _sections(self) -> list[Section]:
        return make_sections(self._model, self._params)
