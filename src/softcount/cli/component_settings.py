"""Convert the options of `fit mixture` and `fit hmm` to estimator settings."""

import dataclasses
import re
from typing import TYPE_CHECKING, Any

from softcount.cli.formula_settings import RegressionOptions
from softcount.cli.inputs import InitialValues
from softcount.cli.options import ComponentOptions, drop_unset, split_names
from softcount.core.errors import DataError, issue_warning

if TYPE_CHECKING:
    from softcount.io.model_data.loading import LoadedInput
    from softcount.models.estimator import AnyEstimator


def make_settings(
    options: ComponentOptions,
    initial: InitialValues,
    data: "LoadedInput",
    estimator_class: "type[AnyEstimator]",
    regression_options: RegressionOptions,
    formulas: dict[str, Any],
) -> dict[str, Any]:
    """Return the settings that `Mixture` and `HMM` have in common, and their latent `formulas`."""
    has_family_option = bool(options.family or _get_family_settings(options))
    has_family_option = has_family_option or regression_options != RegressionOptions()
    return formulas | drop_unset(
        family=_parse_family(options, regression_options, data, estimator_class(**formulas))
        if has_family_option
        else initial.family,
        pseudocount=options.pseudocount,
        device=options.device,
        precision=options.precision and options.precision.value,
        init=initial.params or None,
        fixed=tuple(split_names(options.fixed)),
    )


def add_formula_columns(
    names: list[str],
    options: ComponentOptions,
    regression_options: RegressionOptions,
    formulas: dict[str, Any],
) -> list[str]:
    """Return the columns to read: any selected `names`, and those that the formulas need."""
    if not names:
        return names
    from softcount.models.components.covariates.training import find_formula_columns

    trials = _parse_trials(options)
    regression = regression_options.make_regression("binomial", trials)
    return [
        *names,
        *sorted(find_formula_columns(regression or "auto", formulas.values()) - {*names}),
    ]


def is_selection(options: ComponentOptions) -> bool:
    """Return whether the options give several sizes or several covariance structures."""
    return ":" in (options.size or "") or len(_parse_structures(options)) > 1


def make_structure_grid(options: ComponentOptions, family: Any) -> dict[str, Any]:
    """Return the `grid` argument of `select`, if any: `family` with each of the structures."""

    def set_structure(setting: Any, name: str) -> Any:
        if isinstance(setting, dict):
            return {columns: set_structure(item, name) for columns, item in setting.items()}
        has_structure = hasattr(setting, "covariance")
        return dataclasses.replace(setting, covariance=name) if has_structure else setting

    if len(names := _parse_structures(options)) < 2:
        return {}
    return {"grid": {"family": [set_structure(family, name) for name in names]}}


def parse_size_range(flag: str, text: str) -> tuple[int, range | None]:
    """Return N and None for "N", or A and the sizes to select from for "A:B"."""
    bounds = re.fullmatch(r"([0-9]{1,9})(?::([0-9]{1,9}))?", text)
    if not bounds or not 0 < int(bounds[1]) <= int(bounds[2] or bounds[1]):
        raise DataError(f"{flag} must be 1 or more, or a range such as 1:6, not {text!r}")
    return int(bounds[1]), range(int(bounds[1]), int(bounds[2]) + 1) if bounds[2] else None


def parse_size(
    options: ComponentOptions, initial: InitialValues, data: "LoadedInput"
) -> tuple[int, dict[str, Any]]:
    """Return the component count and, for a selection, the sizes and criterion of `select`."""
    size, sizes = parse_size_range("-k", options.size or "1")
    if not options.size:
        size = initial.component_count or options.per_label * _count_labels(data) or 2
    if is_selection(options):
        if options.init and sizes:
            raise DataError("--init determines the size, so -k cannot be a range")
        criterion = options.criterion and options.criterion.value
        return size, drop_unset(sizes=sizes or [size], criterion=criterion)
    if options.criterion:
        raise DataError("--criterion selects among sizes; give a range, such as -k 1:6")
    return size, {}


def _count_labels(data: "LoadedInput") -> int:
    labels = data.fit_params.get("labels")
    if data.is_table:
        return 0 if labels is None else data.sample_frame[labels].nunique()
    tags = [*filter(None, labels or ()), *data.fit_params.get("dictionary", {}).values()]
    return len(set().union(*tags) - {None})


def _parse_trials(options: ComponentOptions) -> int | str | None:
    text = options.trials
    return int(text) if text and re.fullmatch("-?[0-9]{1,18}", text) else text


def _parse_structures(options: ComponentOptions) -> list[str]:
    if options.covariance == "all":
        from softcount.families.covariance.registry import STRUCTURE_CODES

        return list(STRUCTURE_CODES)
    return [] if options.covariance is None else list(dict.fromkeys(options.covariance.split(",")))


def _get_family_settings(options: ComponentOptions) -> dict[str, Any]:
    """The settings of the families, with the first of several covariance structures."""
    return drop_unset(
        covariance=next(iter(_parse_structures(options)), None),
        trials=_parse_trials(options),
        order=options.order,
        n_factors=options.factors,
        family=options.count_family and options.count_family.replace("-", "_"),
    )


def _parse_family(
    options: ComponentOptions,
    regression_options: RegressionOptions,
    data: "LoadedInput",
    estimator: "AnyEstimator",
) -> Any:
    """Return the `family` setting. A --family without columns applies to all unlisted columns."""
    from softcount.families.registry import get_family_classes, make_family

    family_settings = _get_family_settings(options)
    unused_settings = set(family_settings)

    def make_named_family(name: str) -> Any:
        name = name.strip().lower().replace("-", "_")
        family_class: Any = get_family_classes().get(name)
        accepted = family_settings.keys() & (
            {f.name for f in dataclasses.fields(family_class)} if family_class else ()
        )
        unused_settings.difference_update(accepted)
        return make_family(name, **{setting: family_settings[setting] for setting in accepted})

    assignments, default_name = [], "auto"
    for text in options.family or []:
        columns, _, name = text.rpartition("=")
        if columns:
            assignments.append((tuple(split_names([columns])), name))
        elif default_name == "auto":
            default_name = name
        else:
            raise DataError("only one --family can omit the columns; give the others as A,B=NAME")
    if assignments and not data.is_table:
        raise DataError("sequences have no columns; give --family a name alone")

    family: Any
    response_name = None if default_name == "auto" else default_name.lower().replace("-", "_")
    if regression := regression_options.make_regression(response_name, _parse_trials(options)):
        unused_settings.discard("trials")
        others = {columns: make_named_family(name) for columns, name in assignments}
        family = (
            {regression.response_expression.text: regression, **others} if others else regression
        )
    elif not assignments and default_name != "auto":
        family = make_named_family(default_name)
    elif data.is_table:
        named = {column for columns, _ in assignments for column in columns}
        assignments += _assign_unlisted_columns(data, named, default_name, estimator)
        family = {columns: make_named_family(name) for columns, name in assignments}
    else:
        family = "auto" if options.order is None else make_named_family("categorical")
    for setting in unused_settings:
        flag = {"n_factors": "factors", "family": "count-family"}.get(setting, setting)
        raise DataError(f"no column has a family that takes --{flag}; choose one with --family")
    return family


def _assign_unlisted_columns(
    data: "LoadedInput", named: set[str], family: str, estimator: "AnyEstimator"
) -> list[tuple[tuple[Any, ...], str]]:
    from softcount.data.column_roles import format_unused_columns
    from softcount.families.registry import assign_families
    from softcount.models.components.covariates.training import find_formula_columns

    inputs = estimator.read_inputs(data.sample_frame, **data.fit_params)
    settings = estimator.get_params()
    formulas = [settings[name] for name in settings if name.endswith("_formula")]
    covariates = find_formula_columns("auto", formulas) - named
    table = inputs.table.select([name for name in inputs.table.columns if name not in covariates])
    groups = [(family, table.columns)]
    if family == "auto":
        assignment, _ = assign_families(family, table)
        groups = [(inferred.name, columns) for inferred, columns in assignment]
    used = named.union(covariates, *(columns for _, columns in groups))
    if unused := [name for name in inputs.all_columns or table.columns if name not in used]:
        issue_warning(format_unused_columns(unused, "holds identifiers, dates or no values"))
    unlisted = ((tuple(c for c in columns if c not in named), name) for name, columns in groups)
    return [(columns, name) for columns, name in unlisted if columns]
