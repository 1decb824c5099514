"""The sections of a summary that describe formulas and the coefficients of the latent process."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from softcount.data.formulas.covariates import Covariates
from softcount.latent.logit import COEFFICIENT_NAMES, LogitProcess
from softcount.models.specs import FittedModel
from softcount.models.summary import Section

_TITLES = {"weights": "Weight", "transitions": "Transition", "start": "Start"}
_SECTION_NAMES = {"weights": ["weights"], "transitions": ["states", "transitions"]}


def add_covariate_sections(
    sections: list[Section], fitted: FittedModel[Any], names: Sequence[Hashable]
) -> list[Section]:
    """Add the formulas and the logit coefficients to `sections`, whose last is the emission's."""
    covariates, latent = fitted.model.emission.covariates, fitted.model.latent
    if covariates is None:
        return sections
    tables = list(latent.bases) if isinstance(latent, LogitProcess) else []
    averaged = {name for table in tables for name in _SECTION_NAMES.get(table, ["states"])}
    result = [_make_formulas_section(covariates)] if covariates.specs else []
    for section in sections:
        caption = section.caption
        if section.name == "weights" and section.name in averaged:
            caption = "The probability of each component at the mean of the covariates."
        elif section.name in averaged:
            caption += " At the mean of the covariates."
        elif section.name == "weights" and covariates.is_grouped:
            caption = caption.replace("rows", "groups")
        if section.name == "parameters":
            result += [_make_logit_section(table, fitted, names) for table in tables]
        result.append(replace(section, caption=caption))
    return result


def _make_formulas_section(covariates: Covariates) -> Section:
    specs = {key: spec for key, spec in covariates.specs.items() if spec.role != "response"}
    table = pd.DataFrame(
        {"formula": [spec.text.removeprefix("0 + I") for spec in specs.values()]},
        pd.Index(["regression" if key == spec.text else key for key, spec in specs.items()]),
    )
    caption = ""
    if covariates.is_markov and (count := covariates.presample_count):
        rows = "row of each sequence is" if count == 1 else f"{count} rows of each sequence are"
        caption = f"The first {rows} left out of the likelihood, and used only for lags."
    return Section("formulas", "Formulas", table.rename_axis("part"), caption)


def _make_logit_section(table: str, fitted: FittedModel[Any], names: Sequence[Hashable]) -> Section:
    values, terms = fitted.params[COEFFICIENT_NAMES[table]], fitted.model.latent.bases[table].names
    index = pd.Index(terms, name="term")
    if table == "transitions":
        index = pd.MultiIndex.from_product([names, terms], names=["from", "term"])
    frame = pd.DataFrame(values.mT.reshape(len(index), -1), index, list(names))
    term = fitted.model.component_term
    caption = f"The log odds of the column's {term} against {term} {names[0]}."
    return Section(COEFFICIENT_NAMES[table], f"{_TITLES[table]} coefficients", frame, caption)
