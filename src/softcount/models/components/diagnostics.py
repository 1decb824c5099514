"""The last step of a component model's fit: its sorted parameters, and its warnings."""

from collections.abc import Hashable
from itertools import compress

import numpy as np

from softcount.backends.base import ComponentEvaluator
from softcount.core.errors import Message, Option
from softcount.core.formatting import format_list
from softcount.core.types import Array, Params
from softcount.data.encoded import EncodedData
from softcount.engine.evaluator import Iterate
from softcount.engine.strategy import Degeneracy
from softcount.families.elliptical import EllipticalFamily
from softcount.models.components.degeneracies import (
    DUPLICATE,
    EMPTY,
    MIN_GROUP_COUNT,
    OUTLIER_DOMINATED,
    UNSUPPORTED,
    DegeneracyDetector,
)
from softcount.models.components.model import ModelT
from softcount.models.components.ordering import compute_component_order

_MAX_REPORTED_ROWS = 3
_MIN_LARGE_ROW_COUNT = 20  # Fewer rows can have one value by chance.
_MAX_REPORTED_DEGENERACIES = 8


class ComponentDiagnostics(DegeneracyDetector[ModelT]):
    """Describes the degeneracies of the final fit, with the indices of the sorted components."""

    def finalize_params(
        self, iterate: Iterate, degeneracies: list[Degeneracy], evaluator: ComponentEvaluator
    ) -> tuple[Params, list[str]]:
        order = self._compute_component_order(iterate.params)
        notes = [
            self._format_degeneracy(degeneracy, order, iterate.params, evaluator)
            for degeneracy in degeneracies[:_MAX_REPORTED_DEGENERACIES]
        ]
        if omitted_count := len(degeneracies) - len(notes):
            term = self.model.component_term
            notes.append(f"there are {omitted_count} more degeneracies; fit fewer {term}s")
        if not degeneracies:
            notes = self._format_singular_components(iterate.params, order)
        return self.model.space.reorder_components(iterate.params, order), notes

    def _compute_component_order(self, params: Params) -> Array:
        return compute_component_order(self.model, params)

    def _format_singular_components(self, params: Params, order: Array) -> list[str]:
        """Return a warning for the separated groups whose rows do not span their columns."""
        is_singular = self.model.emission.find_singular(params, self.model.n_components)[order]
        if self.model.n_components == 1 or not is_singular.any():
            return []
        return [
            Message(
                f"the covariance of {self.model.component_term} "
                f"{format_list(np.flatnonzero(is_singular).tolist())} is singular: its rows are "
                "a separate group, but are too few or linearly dependent; to classify new rows, "
                "use ",
                Option("covariance", "diag"),
            )
        ]

    def _format_degeneracy(
        self, degeneracy: Degeneracy, order: Array, params: Params, evaluator: ComponentEvaluator
    ) -> str:
        """Return the warning for `degeneracy`, with the indices that `order` gives components."""
        term, data = self.model.component_term, evaluator.data
        indices = sorted(np.argsort(order)[list(degeneracy.components)])
        subject = f"{term} {indices[0]}"
        if degeneracy.kind == DUPLICATE:
            return f"{term}s {indices[0]} and {indices[1]} are identical; fit fewer {term}s"
        if degeneracy.kind == EMPTY:
            return (
                f"{subject} is empty: no rows are assigned to it; change its starting values, or "
                f"fit fewer {term}s"
            )
        if degeneracy.kind == UNSUPPORTED:
            return (
                f"{subject} has almost no labelled rows, so its label is arbitrary; label some of "
                f"its rows, or fit fewer {term}s for each label"
            )
        rows = np.flatnonzero(evaluator.predict_components(params) == degeneracy.components[0])
        if degeneracy.kind == OUTLIER_DOMINATED:
            locations = _format_locations(data, self._find_outliers(data, rows))
            return Message(
                f"{subject} is dominated by outliers: more than 99% of its variance in one column "
                f"comes from {locations}; check for a data error, or use ",
                Option("family", "student_t"),
                ", which is robust to outliers",
            )
        # The rows of a mixture are deduplicated, and those of a sequence or an image are not.
        subset = EncodedData(data.select_rows(rows).encoded_groups, data.format_location)
        distinct_count = len(subset.deduplicate_rows(always=True)) if len(rows) else 0
        is_large = distinct_count >= _MIN_LARGE_ROW_COUNT
        if is_large and (columns := self._find_tied_columns(params, degeneracy.components[0])):
            return (
                f"{subject} is degenerate: its {len(rows):,} rows have one value in column "
                f"{format_list(columns)}, so the likelihood is unbounded; omit that column, or "
                "group its values into categories"
            )
        description = f"{distinct_count} distinct rows"
        if distinct_count == 1:
            is_repeated = data.row_weights[rows].sum() > MIN_GROUP_COUNT
            description = "one repeated row" if is_repeated else "one row"
        if 0 < len(rows) <= _MAX_REPORTED_ROWS:
            description += f" ({_format_locations(data, rows)})"
        return (
            f"{subject} is degenerate: it has collapsed onto {description}, too few or too similar "
            f"to estimate a variance; check for outliers or tied values, or fit fewer {term}s"
        )

    def _find_tied_columns(self, params: Params, component: int) -> list[Hashable]:
        """Return the non-constant columns in which `component` is at the variance floor."""
        columns: list[Hashable] = []
        for group, values in self.model.emission.iter_groups(params):
            if isinstance(group.family, EllipticalFamily):
                columns += compress(
                    group.columns, group.family.find_tied_columns(values)[component]
                )
        return columns


def _format_locations(data: EncodedData, rows: Array) -> str:
    return "; ".join(map(data.format_location, rows[:_MAX_REPORTED_ROWS].tolist()))
