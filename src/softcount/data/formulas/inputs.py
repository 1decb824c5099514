"""Inputs with evaluated formulas, and without the rows that lack their covariates."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self, cast

import numpy as np
import pandas as pd

from softcount.core.coefficients import TermBasis
from softcount.core.errors import DataError
from softcount.core.types import Array
from softcount.data.encoded import EncodedData
from softcount.data.formulas.covariates import LATENT_ROLES, Covariates
from softcount.data.inputs import FitInputs
from softcount.data.table import Table


@dataclass(frozen=True, eq=False, kw_only=True)
class CovariateTable(Table):
    """The modelled columns, with the matrix (N, P) of each formula of `covariates`, by key."""

    covariates: Covariates
    matrices: Mapping[str, Array]

    def select_rows(self, rows: Array) -> Self:
        matrices = {key: matrix[rows] for key, matrix in self.matrices.items()}
        return replace(super().select_rows(rows), matrices=matrices)

    def get_latent_matrix(self) -> Array | None:
        """Return the columns of the latent formulas, in the order of `LATENT_ROLES`, if any."""
        matrices = [self.matrices[role] for role in LATENT_ROLES if role in self.matrices]
        # Only entries that do not affect the likelihood can be missing.
        return np.nan_to_num(np.hstack(matrices), copy=False) if matrices else None


@dataclass(frozen=True, eq=False, kw_only=True)
class ConditionalInputs(FitInputs):
    """Inputs whose `table` is a `CovariateTable` of the `source_rows` of `source.table`."""

    table: CovariateTable
    source: FitInputs
    source_rows: Array

    def select_rows(self, mask: Array) -> Self:
        """Keep the rows that `mask` (N,) selects, and the sequences that have any."""
        if mask.all():
            return self
        rows, lengths, retained_mask = np.flatnonzero(mask), self.lengths, self.retained_mask
        if lengths is not None:
            lengths = np.add.reduceat(mask, np.cumsum(lengths) - lengths, dtype=np.intp)
            retained_mask, mask = cast(Array, retained_mask).copy(), lengths > 0
            retained_mask[np.flatnonzero(retained_mask)], lengths = mask, lengths[mask]
        return replace(
            self,
            table=self.table.select_rows(rows),
            source_rows=self.source_rows[rows],
            weights=None if self.weights is None else self.weights[mask],
            labels=None if self.labels is None else self.labels[rows],
            times=None if self.times is None else self.times[rows],
            lengths=lengths,
            retained_mask=retained_mask,
        )

    def to_encoded_data(
        self, encoded_groups: tuple[Any, ...], label_codes: Array | None = None
    ) -> EncodedData:
        data = super().to_encoded_data(encoded_groups, label_codes)
        return replace(data, covariates=self.table.get_latent_matrix())

    def format_output(self, values: Array, name: str | Sequence[Hashable]) -> Any:
        """As in `FitInputs`. A removed row has NaN, or -1 for an index, or None for a label."""
        if len(values) < len(self.source):
            fill_value = {"f": np.nan, "i": -1}.get(values.dtype.kind)
            dtype = object if fill_value is None else values.dtype
            expanded = np.full((len(self.source), *values.shape[1:]), fill_value, dtype)
            expanded[self.source_rows], values = values, expanded
        return self.source.format_output(values, name)

    def fill_missing(self, imputed_cells: Mapping[Hashable, tuple[Array, Array]]) -> Any:
        cells = {
            name: (self.source_rows[rows], values)
            for name, (rows, values) in imputed_cells.items()
            if name in self.source.table.columns
        }
        return self.source.fill_missing(cells)


def apply_covariates(covariates: Covariates, inputs: FitInputs) -> ConditionalInputs:
    """Evaluate the formulas, and remove the covariate columns and the unusable rows.

    Raises
    ------
    DataError
        If a level is unknown, or a covariate of the latent process is invalid.
    """
    table, lengths = inputs.table, inputs.lengths
    variables = covariates.read_variables(table, lengths)
    matrices = {key: covariates.make_matrix(key, variables) for key in covariates.specs}
    is_retained = covariates.find_retained_rows(matrices, variables)
    if covariates.derived_columns:
        frame = pd.DataFrame(table.values).set_axis(table.columns, axis=1)
        frame = frame.assign(**{key: matrices.pop(key)[:, 0] for key in covariates.derived_columns})
        table = replace(table, values=frame, columns=list(frame.columns))
    table = table.select(
        [name for name in table.columns if name not in covariates.exogenous_columns]
    )
    if not table.columns:
        raise DataError("every column is a covariate; name the columns to model in `family`")
    contents = {item.name: getattr(table, item.name) for item in fields(Table)}
    table = CovariateTable(**contents, covariates=covariates, matrices=matrices)
    contents = {item.name: getattr(inputs, item.name) for item in fields(FitInputs)}
    contents["table"] = table
    result = ConditionalInputs(
        **contents, source=inputs, source_rows=np.arange(len(table))
    ).select_rows(is_retained)
    if covariates.is_grouped and result.lengths is not None and "weights" in matrices:
        _check_constant_in_groups(result.table, result.lengths, covariates.bases["weights"])
    return result


def _check_constant_in_groups(table: CovariateTable, lengths: Array, basis: TermBasis) -> None:
    matrix = table.matrices["weights"]
    first_rows = np.repeat(np.cumsum(lengths) - lengths, lengths)
    for row, term in np.argwhere(np.abs(matrix - matrix[first_rows]) > 1e-8)[:1].tolist():
        raise DataError(
            f"{table.format_location(row)}: the term {basis.names[term]!r} of weights_formula "
            "varies within a group, but all rows of a group have one component"
        )
