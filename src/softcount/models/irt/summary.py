"""The summary tables of an item response model."""

import numpy as np
import pandas as pd

from softcount.models.irt.design import POLYTOMOUS_KINDS
from softcount.models.irt.item_bank import ItemBank
from softcount.models.irt.loadings import standardize_slopes
from softcount.models.irt.population import MEAN
from softcount.models.summary import Section


def make_sections(bank: ItemBank) -> list[Section]:
    """Return the tables of the items, the loadings of several abilities and the population."""
    loadings = [_make_loading_section(bank)] if bank.design.factor_count > 1 else []
    return [_make_item_section(bank), *loadings, _make_population_section(bank)]


def _make_item_section(bank: ItemBank) -> Section:
    curves, design, kind = bank.curves, bank.design, bank.design.kind
    names = [f"slope {name}" for name in design.factor_names]
    columns = dict(zip(names if len(names) > 1 else ["slope"], curves.slopes.T, strict=True))
    intercepts = np.where(design.boundary_mask, curves.intercepts, np.nan)
    for name, values in (("difficulty", curves.difficulties), ("intercept", intercepts)):
        for number, column in enumerate(values.T, 1):
            columns[f"{name} {number}" if kind in POLYTOMOUS_KINDS else name] = column
    if kind == "3pl":
        columns["guessing"] = curves.guessing
    table = pd.DataFrame(columns, bank.item_index)
    table.iloc[design.level_counts == 1] = np.nan
    caption = "A difficulty is the ability at which "
    if kind in ("pcm", "gpcm"):
        caption += "two adjacent responses are equally probable"
    else:
        caption += "a higher response has probability 0.5" + ", excluding guessing" * (
            kind == "3pl"
        )
    caption += ", in the direction of the item's slopes" * (len(names) > 1)
    return Section("items", "Items", table, caption + ".", decimals=3)


def _make_loading_section(bank: ItemBank) -> Section:
    loadings, communalities = standardize_slopes(bank.curves.slopes, bank.population.covariances[0])
    table = pd.DataFrame(loadings, bank.item_index, bank.design.factor_names)
    table.insert(loadings.shape[1], "communality", communalities, allow_duplicates=True)
    caption = "The standardized slopes, and the fraction of each item's variance that they explain."
    return Section("loadings", "Loadings", table, caption, decimals=3)


def _make_population_section(bank: ItemBank) -> Section:
    design, population = bank.design, bank.population
    names, deviations = design.factor_names, population.deviations
    columns = {"mean": population.means} if MEAN in bank.params else {}
    columns |= {"variance": deviations**2, "reliability": bank.compute_reliabilities()}
    if len(names) > 1:
        correlations = population.covariances / (deviations[:, None] * deviations[:, :, None])
        columns |= {f"correlation {name}": correlations[:, d] for d, name in enumerate(names)}
    index = pd.Index(names)
    if design.group_names:
        labels = [f"{group}: {name}" for group in design.group_names for name in names]
        index = pd.Index(labels if len(names) > 1 else design.group_names, name="group")
    table = pd.DataFrame({name: values.ravel() for name, values in columns.items()}, index)
    caption = "Reliability is the fraction of the variance that complete responses explain."
    return Section("ability", "Population", table, caption, decimals=3)
