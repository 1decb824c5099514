"""The summary of a fitted model: fit statistics, tables and notes."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from html import escape
from typing import Any, Protocol, runtime_checkable

import pandas as pd

from softcount.core.formatting import escape_and_truncate, format_cell, format_names, to_json_value
from softcount.engine.result import StartResult
from softcount.models.display import Decimals, TextTable, wrap_paragraph

ERROR_COLUMN = "standard_error"
"""The column in which a table of one quantity has the errors that its model stores."""

_SAME_OPTIMUM_TOLERANCE = 0.1
_STATISTIC_LABELS = {
    "log_likelihood": "Log-likelihood",
    "n_observations": "Observations",
    "n_parameters": "Free parameters",
    "bic": "BIC",
    "aic": "AIC",
    "stop_reason": "Stopped",
    "n_iter": "Iterations",
    "n_starts": "Starts",
    "n_starts_at_best": "Starts at the best",
}


@runtime_checkable
class SupportsTableErrors(Protocol):
    """The result of `compute_standard_errors` or of `bootstrap`."""

    @property
    def notes(self) -> list[str]:
        """The warnings about the errors."""

    def compute_table_errors(self, estimator: Any) -> dict[str, pd.DataFrame]:
        """Return the standard errors of the tables of `estimator.summary()`, by name."""


@dataclass(frozen=True, eq=False)
class Section:
    """One table of a summary.

    Parameters
    ----------
    name : str
        The section's key in `Summary.tables`.
    title : str
        The heading.
    table : DataFrame
        The complete table.
    caption : str, optional
        A paragraph below the heading.
    preview_table : DataFrame, optional
        Displayed instead of a `table` that is too large to read. If it is empty, the section is
        not displayed.
    decimals : int or sequence of int, optional
        The decimal count of all columns, or of each. By default, four significant digits.
    has_estimates : bool, default True
        False if the numbers are not estimates, as in a test, and so have no standard errors.
    errors : DataFrame, optional
        The standard errors of `table`, displayed in parentheses.
    """

    name: str
    title: str
    table: pd.DataFrame
    caption: str = ""
    preview_table: pd.DataFrame | None = None
    decimals: Decimals = None
    has_estimates: bool = True
    errors: pd.DataFrame | None = None

    @property
    def has_error_column(self) -> bool:
        """Whether the second column of `table` has the standard errors of the first."""
        return self.has_estimates and self.table.columns[1:].tolist() == [ERROR_COLUMN]

    def with_errors(self, errors: pd.DataFrame | None) -> "Section":
        """Return the section with `errors`, which replace those in its column of errors."""
        if not self.has_error_column:
            return replace(self, errors=errors)
        column = {ERROR_COLUMN: float("nan") if errors is None else errors.iloc[:, 0]}
        preview = None if self.preview_table is None else self.preview_table.assign(**column)
        return replace(self, table=self.table.assign(**column), preview_table=preview)

    def _format_table(self) -> tuple[TextTable, str]:
        frame = self.table if self.preview_table is None else self.preview_table
        errors, caption = self.errors, self.caption
        if errors is not None and frame is not self.table:
            is_unique = errors.index.is_unique and errors.columns.is_unique
            errors = errors.reindex_like(frame) if is_unique else None
        text_table = TextTable(frame, self.decimals, errors)
        if text_table.has_errors:
            caption += " Standard errors are in parentheses."
        if text_table.is_truncated:
            caption += f' Truncated; the full table is summary().tables["{self.name}"].'
        return text_table, caption.strip()

    def iter_lines(self) -> Iterator[str]:
        """Yield the section as lines of aligned text."""
        text_table, caption = self._format_table()
        yield escape_and_truncate(self.title)
        yield from wrap_paragraph(caption)
        yield from text_table.iter_lines()

    def to_html(self) -> str:
        """Return the section as an HTML fragment."""
        text_table, caption = self._format_table()
        return (
            f"<h3>{_escape_html(self.title)}</h3><p>{_escape_html(caption)}</p>"
            f'<div style="overflow-x:auto">{text_table.to_html()}</div>'
        )


@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """A description of a model. It prints as aligned text, and displays as HTML in a notebook.

    Attributes
    ----------
    title : str
        The kind and size of the model.
    fit : dict
        `n_parameters` and, for a model that was fitted, `log_likelihood`, `n_observations`, `bic`,
        `aic`, `stop_reason`, `n_iter`, `n_starts` and `n_starts_at_best`.
    sections : list of Section
        The tables, with their headings.
    notes : list of str
        The warnings of the fit.
    """

    title: str
    fit: dict[str, Any]
    sections: Sequence[Section]
    notes: Sequence[str] = ()

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        """Each complete table by name, and its errors as NAME_standard_errors."""
        tables = {section.name: section.table for section in self.sections}
        return tables | {
            f"{section.name}_standard_errors": section.errors
            for section in self.sections
            if section.errors is not None
        }

    def with_errors(self, errors: "SupportsTableErrors", estimator: Any) -> "Summary":
        """Return the summary of `estimator` with standard errors beside its estimates."""
        tables = errors.compute_table_errors(estimator)
        sections = [item.with_errors(tables.get(item.name)) for item in self.sections]
        notes = list(dict.fromkeys([*self.notes, *errors.notes]))
        return replace(self, sections=sections, notes=notes)

    @property
    def displayed_sections(self) -> list[Section]:
        """The sections whose preview table is not empty."""
        return [
            section
            for section in self.sections
            if section.preview_table is None or not section.preview_table.empty
        ]

    def format_fit_statistics(self) -> dict[str, str]:
        """Return the entries of `fit` as display labels and formatted values."""
        return {
            _STATISTIC_LABELS.get(name, name): format_cell(value, 2)
            for name, value in self.fit.items()
        }

    def to_dict(self) -> dict[str, Any]:
        """Convert the summary to JSON-serializable values.

        Returns
        -------
        dict
            `title`, `fit`, `tables` and `notes`. Each table is a dict of `index`, `columns` and
            `data`, a list of rows. Non-finite numbers become None.
        """
        tables = {
            name: {
                "index": table.index.tolist(),
                "columns": table.columns.tolist(),
                "data": table.to_numpy(dtype=object).tolist(),
            }
            for name, table in self.tables.items()
        }
        return to_json_value(
            {"title": self.title, "fit": self.fit, "tables": tables, "notes": self.notes}
        )

    def __repr__(self) -> str:
        statistics = self.format_fit_statistics()
        width = max(map(len, statistics), default=0)
        blocks = [
            [
                escape_and_truncate(self.title),
                *(f"  {name:{width}}  {text}" for name, text in statistics.items()),
            ],
            *(list(section.iter_lines()) for section in self.displayed_sections),
        ]
        if self.notes:
            blocks.append(
                ["Notes", *(line for note in self.notes for line in wrap_paragraph(note, "  - "))]
            )
        return "\n\n".join(map("\n".join, blocks))

    def _repr_html_(self) -> str:
        statistics = "".join(
            f"<tr><th>{escape(name)}</th><td>{escape(text)}</td></tr>"
            for name, text in self.format_fit_statistics().items()
        )
        sections = "".join(section.to_html() for section in self.displayed_sections)
        notes = "".join(f"<li>{_escape_html(note)}</li>" for note in self.notes)
        notes = notes and f"<h3>Notes</h3><ul>{notes}</ul>"
        # The classes prevent MathJax from typesetting names that contain dollar signs.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><h2>{_escape_html(self.title)}</h2>'
            f"<table>{statistics}</table>{sections}{notes}</div>"
        )


def make_columns_section(roles: Mapping[Hashable, str]) -> Section:
    """Return the section that gives the role of each training column."""
    index = pd.Index(list(roles), name="column", tupleize_cols=False)
    names: dict[str, list[Hashable]] = {}
    for name, role in roles.items():
        names.setdefault(role, []).append(name)
    preview_table = pd.DataFrame(
        {"columns": list(map(format_names, names.values()))}, pd.Index(list(names), name="role")
    )
    table = pd.DataFrame({"role": list(roles.values())}, index)
    return Section("columns", "Columns", table, preview_table=preview_table)


def count_starts_at_best(starts: Sequence[StartResult]) -> int:
    """Count the starts that reached the best objective, preferring non-degenerate ones."""
    objectives = [start.objective for start in starts if not start.degenerate]
    objectives = objectives or [start.objective for start in starts]
    best = max(objectives, default=0.0)
    return sum(objective >= best - _SAME_OPTIMUM_TOLERANCE for objective in objectives)


def _escape_html(text: str) -> str:
    return escape(escape_and_truncate(text))
