"""The table that compares the candidates of a selection."""

import pandas as pd

from softcount.models.summary import Section

_CRITERIA = ("bic", "aic", "icl")
_USUAL_FLAGS = {"identified": True, "degenerate": False, "converged": True}
_HEADINGS = {
    "log_likelihood": "log-likelihood",
    "n_parameters": "parameters",
    "heldout": "held-out",
    "smallest_class": "smallest",
    "n_starts_at_best": "at best",
} | {name: name.upper() for name in _CRITERIA}


def make_size_section(table: pd.DataFrame, criterion: str | None) -> Section:
    """Return the section that displays `Selection.table`; `criterion` is None if unknown."""
    caption = "The best fit of each candidate, and the number of starts that reached it."
    if criterion is not None:
        caption += f" The size was selected by {_HEADINGS.get(criterion, criterion)}."
    if "screened" in table:
        caption += " A screened fit had one start, so a full search may improve it."
    if "heldout" in table:
        caption += " Held-out is the cross-validated log-likelihood; higher is better."
    is_informative = (table.ne("") & table.notna()).any()
    for name in _USUAL_FLAGS.keys() & table.columns:
        is_informative[name] = table[name].ne(_USUAL_FLAGS[name]).any()
    preview_table = table.loc[:, is_informative].rename(columns=_HEADINGS)
    decimals = [3 if name in ("entropy", "smallest") else 1 for name in preview_table]
    return Section("sizes", "Selection", table, caption, preview_table, decimals)
