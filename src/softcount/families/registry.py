"""Resolves the `family` setting: names, mappings, "auto" and inference from parameters."""

import dataclasses
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from softcount.core.errors import ArgumentError, DataError, Option
from softcount.core.formatting import format_list
from softcount.core.types import Params
from softcount.core.validation import check_argument
from softcount.data import column_types
from softcount.data.column_roles import format_unused_columns
from softcount.data.table import Table
from softcount.families.base import Family
from softcount.families.binomial import Binomial  # noqa: F401  Importing a family registers it.
from softcount.families.categorical import Categorical
from softcount.families.covariance.structures import infer_structure_name
from softcount.families.factor_analyzer import FactorAnalyzer
from softcount.families.gamma import Gamma
from softcount.families.gaussian import Gaussian
from softcount.families.multinomial import Multinomial
from softcount.families.negative_binomial import NegativeBinomial
from softcount.families.poisson import Poisson
from softcount.families.regression.autoregression import Autoregression  # noqa: F401
from softcount.families.regression.family import Regression  # noqa: F401
from softcount.families.student_t import StudentT
from softcount.families.von_mises import VonMises
from softcount.families.words.family import Words  # noqa: F401
from softcount.families.zero_inflated import ZeroInflated

# The keys are columns or tuples of columns. Mapping is invariant in its key, hence Any.
FamilySetting: TypeAlias = str | Family | Mapping[Any, str | Family]
Assignment: TypeAlias = list[tuple[Family, Sequence[Hashable]]]

_EXCLUSION_REASONS = {
    "identifier": "has values that seldom repeat",
    "date": "holds dates or times",
    "empty": "has no values",
}
_TOKENIZING_ADVICE = (
    "split each with text.split() or list(text), or in the shell give --format text or --characters"
)
_UNTOKENIZED_WARNING = (
    f"each string is fitted as one symbol; if they are sequences, {_TOKENIZING_ADVICE}"
)


def get_family_classes() -> dict[str, type[Family]]:
    """Return the built-in families and every one that the user has defined, by name."""
    return Family.registry


def is_auto(setting: object) -> bool:
    """Return whether a `family` setting is "auto"."""
    return isinstance(setting, str) and setting == "auto"


def make_family(setting: object, **options: object) -> Family:
    """Create a family from its name.

    Parameters
    ----------
    setting : str or Family
        A name, in any case. A family is returned unchanged.
    **options
        The settings of the named family.

    Returns
    -------
    Family

    Raises
    ------
    ArgumentError
        If the name is unknown, or a required setting is absent.
    """
    if isinstance(setting, Family):
        return setting
    classes = get_family_classes()
    is_registered = isinstance(setting, str) and setting.lower() in classes
    expected = f"'auto', a family, or one of {', '.join(sorted(classes))}"
    check_argument(is_registered, "family", setting, expected)
    family_class = classes[str(setting).lower()]
    for field in dataclasses.fields(family_class):  # type: ignore[arg-type]
        has_default = (field.default, field.default_factory) != (dataclasses.MISSING,) * 2
        if not has_default and field.name not in options:
            raise ArgumentError(f"the {setting} family needs its ", Option(field.name))
    return family_class(**options)


def uses_open_vocabulary(setting: FamilySetting) -> bool:
    """Return whether a `family` setting names a family of natural-language tokens."""
    entries = setting.values() if isinstance(setting, Mapping) else [setting]
    return not is_auto(setting) and any(make_family(e).has_open_vocabulary for e in entries)


def assign_families(setting: FamilySetting, table: Table) -> tuple[Assignment, list[str]]:
    """Choose the family of each training column.

    Parameters
    ----------
    setting : "auto", str, Family or mapping
    table : Table
        The training rows, or a sample of them.

    Returns
    -------
    assignment : list of (Family, sequence of hashable)
    warnings : list of str
        About columns that are not fitted, or that may be fitted by mistake.
    """
    if isinstance(setting, Mapping):
        return parse_family_mapping(setting, table.columns), []
    warnings = [_UNTOKENIZED_WARNING] if column_types.is_untokenized_text(table) else []
    if is_auto(setting):
        if warnings:
            raise DataError(
                f"the strings seem to be entire sequences; {_TOKENIZING_ADVICE}; to fit each as "
                "one symbol, use ",
                Option("family", "categorical"),
            )
        return _assign_by_column_type(table)
    return [(make_family(setting), table.columns)], warnings


def parse_family_mapping(
    setting: Mapping[Hashable, str | Family], known_columns: Sequence[Hashable]
) -> Assignment:
    """Validate a mapping from columns to families.

    Parameters
    ----------
    setting : mapping
    known_columns : sequence of hashable
        A tuple key stands for several columns unless it is one of these names.

    Returns
    -------
    list of (Family, list of hashable)

    Raises
    ------
    DataError
        If a column occurs more than once.
    """
    check_argument(bool(setting), "family", setting, "a dict with at least one column")
    assignment: Assignment = []
    assigned: set[Hashable] = set()
    for key, family in setting.items():
        columns = list(key) if isinstance(key, tuple) and key not in known_columns else [key]
        check_argument(bool(columns), "a key of family", key, "a column, or a tuple of columns")
        counts = Counter(columns)
        if repeated := [name for name in counts if counts[name] > 1 or name in assigned]:
            raise DataError(f"column {format_list(repeated)} is given more than one family")
        assigned.update(columns)
        assignment.append((make_family(family), columns))
    return assignment


def _assign_by_column_type(table: Table) -> tuple[Assignment, list[str]]:
    if table.is_sparse:
        cells = table.values.data
        if ((cells < 0) | (np.floor(cells) < cells)).any():
            raise DataError(
                "a sparse matrix is fitted as multinomial counts, but this one has negative or "
                "fractional cells; to fit them as numbers, use X.toarray()"
            )
        return [(Multinomial(), table.columns)], []
    columns_by_type: dict[str, list[Hashable]] = {}
    for column, column_type in column_types.infer_column_types(table).items():
        columns_by_type.setdefault(column_type, []).append(column)
    warnings = [
        format_unused_columns(columns_by_type[column_type], reason)
        for column_type, reason in _EXCLUSION_REASONS.items()
        if column_type in columns_by_type
    ]
    # Under a density without variance, another value in new data would decide every prediction.
    if constants := columns_by_type.get("constant"):
        columns_by_type.setdefault("category", []).extend(constants)
        warnings.append(f"column {format_list(constants)}: constant; this adds no information")
    assignment: Assignment = [
        (family, columns_by_type[column_type])
        for column_type, family in (("number", Gaussian()), ("category", Categorical()))
        if column_type in columns_by_type
    ]
    if not assignment:
        raise DataError(f"nothing to fit: {'; '.join(warnings)}")
    return assignment, warnings


def infer_family(params: Params) -> Family:
    """Identify a built-in family from the names and shapes of its parameters.

    Parameters
    ----------
    params : dict of str to ndarray

    Returns
    -------
    Family

    Raises
    ------
    DataError
        If `params` matches no family, or more than one.
    """
    if {"means", "shapes"} <= params.keys() and "scales" not in params:
        is_inflated = "zero_probabilities" in params
        return ZeroInflated("negative_binomial") if is_inflated else NegativeBinomial()
    if len({"rates", "shapes", "probabilities", "means"}.intersection(params)) > 1:
        raise DataError("the parameters are of several families; pass family={columns: family}")
    if "zero_probabilities" in params:
        return ZeroInflated()
    if "concentrations" in params:
        return VonMises()
    if "loadings" in params:
        return FactorAnalyzer(params["loadings"].shape[-1] if params["loadings"].ndim == 3 else 1)
    if "rates" in params:
        return Poisson()
    if "shapes" in params:
        return Gamma()
    if "probabilities" in params:
        return Categorical()
    if "means" not in params or "covariances" not in params:
        raise DataError(f"cannot infer the family from the parameters {format_list(list(params))}")
    family_class = StudentT if "degrees_of_freedom" in params else Gaussian
    return family_class(infer_structure_name(params["means"], params["covariances"]))
