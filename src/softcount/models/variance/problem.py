"""Builds the mixed model for its training data."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import compress

import numpy as np

from softcount.core.formatting import format_list
from softcount.core.parameter_space import Fixed
from softcount.data.schema import Schema
from softcount.models.specs import FitProblem, FittedModel
from softcount.models.variance.design_matrix import DesignMatrixSpec, FormulaMatrixSpec
from softcount.models.variance.estimates import Estimates
from softcount.models.variance.fitted_model import FittedVarianceModel
from softcount.models.variance.identifiability import check_identifiability
from softcount.models.variance.inputs import VarianceInputs
from softcount.models.variance.model import VarianceModel, make_parameter_space
from softcount.models.variance.strategy import make_strategy
from softcount.models.variance.terms import make_terms


def make_problem(
    inputs: VarianceInputs,
    formulas: Mapping[str, str],
    fixed_formula: str | None,
    init: Mapping[str, object] | None,
    fixed: Fixed,
    *,
    is_restricted: bool,
    use_newton_steps: bool,
) -> FitProblem[FittedVarianceModel]:
    """Encode `inputs`; `formulas` is `random_effects`, and `fixed_formula` is `fixed_effects`."""
    has_groups = inputs.groups is not None or inputs.kinship is not None or not formulas
    terms = make_terms(formulas, inputs.table, has_groups)
    roles = {role: name for role, name in inputs.role_columns.items() if isinstance(name, str)}
    design: DesignMatrixSpec
    if fixed_formula is None:
        inputs = inputs.drop_grouping_columns(terms)
        columns, column_roles = inputs.covariates.columns, inputs.infer_column_roles()
        schema = Schema(columns, list(column_roles.excluded), roles, column_roles)
        design = DesignMatrixSpec.from_table(inputs.covariates.select(schema.used_columns))
    else:
        design = FormulaMatrixSpec.from_formula(fixed_formula, inputs.table)
        names, columns = design.term.formula_columns, inputs.covariates.columns
        schema = Schema([column for column in columns if str(column) in names], roles=roles)
        inputs = replace(inputs, covariates=inputs.table)
    names = design.coefficient_names
    # The data depend on the fixed coefficients, and the scales of the space on the data.
    space = make_parameter_space(len(names), terms, init, fixed)
    fixed_mask = space.fixed_masks.get("coefficients", np.zeros(len(names), dtype=bool))
    fixed_values = space.initial_params.get("coefficients", 0.0)
    data, warnings = inputs.decorrelate_records(design, terms, fixed_mask, fixed_values)
    check_identifiability(VarianceModel(space=space, is_restricted=True), terms, data)
    if collinear_names := list(compress(names, ~data.basis.free_mask & ~fixed_mask)):
        warnings.append(
            f"fixed effect {format_list(collinear_names)}: set to 0, because it is collinear "
            "with earlier effects"
        )
    model = FittedVarianceModel(
        space=make_parameter_space(len(names), terms, init, fixed, data),
        terms=terms,
        is_restricted=is_restricted,
        design=design,
        fixed_coefficient_mask=~data.basis.free_mask,
        has_kinship=inputs.kinship is not None,
        estimates=Estimates.from_terms(len(names), terms),
    )
    n_parameters = space.n_free - len(collinear_names)
    strategy = make_strategy(model, use_newton_steps)
    return FitProblem(schema, model, data, warnings, strategy, n_parameters=n_parameters)


def make_refit_problem(
    fitted: FittedModel[FittedVarianceModel],
    inputs: VarianceInputs,
    init: Mapping[str, object] | None,
    fixed: Fixed,
) -> FitProblem[FittedVarianceModel]:
    """Encode `inputs`, which have the covariates of `fitted`, to fit the same terms again."""
    model, coefficients = fitted.model, fitted.params["coefficients"]
    mask, terms = model.fixed_coefficient_mask, model.terms
    data, _ = inputs.decorrelate_records(model.design, terms, mask, coefficients)
    model = replace(model, space=make_parameter_space(len(mask), terms, init, fixed, data))
    return FitProblem(fitted.schema, model, data, strategy=make_strategy(model, True))
