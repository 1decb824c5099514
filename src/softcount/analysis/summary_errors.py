"""Standard errors for every quantity in the tables of a summary."""

from math import isqrt

import numpy as np
import pandas as pd

from softcount.core.errors import suppress_fit_warnings
from softcount.core.tangents import TangentBasis
from softcount.core.types import Array, Params
from softcount.models.estimator import AnyEstimator
from softcount.models.summary import ERROR_COLUMN

_STEP_FRACTION = 0.01
_ROUNDING_ERROR = 1e-14
_MAX_UNPROBED_COUNT = 3


class SummaryQuantities:
    """The real-valued cells of the summary of `estimator`, as a function of its parameters."""

    def __init__(self, estimator: AnyEstimator) -> None:
        self._estimator = estimator
        self._tables = {
            name: table
            for name, table in _make_estimate_tables(estimator).items()
            if _find_real_columns(table).any()
        }
        self._real_masks = {name: _find_real_columns(table) for name, table in self._tables.items()}

    def compute_values(self, params: Params) -> Array:
        """Return the cells at the internal `params` as a vector. An absent cell is NaN."""
        with suppress_fit_warnings():
            tables = _make_estimate_tables(self._estimator.with_params(params))
        blocks = [
            _align_cells(tables.get(name), table, self._real_masks[name])
            for name, table in self._tables.items()
        ]
        return np.concatenate([np.empty(0), *(block.ravel() for block in blocks)])

    def compute_jacobian(self, basis: TangentBasis) -> Array:
        """Return the derivatives (n_cells, P) of the cells along `basis`.

        Summaries dominate the cost, so the differences are one-sided, and few are taken. A
        parameter whose entries are only displayed as they are takes one summary. For any other, one
        summary finds the cells that a block of its directions changes, and directions that change
        disjoint cells then share a summary.
        """
        centre, origin = self.compute_values(basis.origin), basis.flatten_params(basis.origin)
        rng = np.random.default_rng(0)  # Random scales keep the steps of a block from cancelling.
        scales = _STEP_FRACTION * rng.uniform(0.5, 1, len(basis)) * rng.choice([-1, 1], len(basis))

        def compute_changes(indices: Array) -> tuple[Array, Array]:
            offset = scales[indices] @ basis.directions[indices]
            changes = self.compute_values(basis.displace_params(offset)) - centre
            is_constant = np.isnan(centre) | (np.abs(changes) < _ROUNDING_ERROR * np.abs(centre))
            return offset, np.where(is_constant, 0.0, changes)

        jacobian = np.zeros((len(centre), len(basis)))
        cell_masks: dict[int, Array] = {}
        for name in dict.fromkeys(basis.names.tolist()):
            indices = np.flatnonzero(basis.names == name)
            if len(indices) <= _MAX_UNPROBED_COUNT or name in basis.projections:
                cell_masks |= dict.fromkeys(indices, np.isfinite(centre))
                continue
            offset, changes = compute_changes(indices)
            cells = np.flatnonzero(np.nan_to_num(changes))
            entries = _find_entries(centre[cells], changes[cells], origin, offset)
            if entries is not None:
                jacobian[np.ix_(cells, indices)] = basis.directions[np.ix_(indices, entries)].T
                continue
            for block in np.array_split(indices, isqrt(len(indices))):
                cell_masks |= dict.fromkeys(block, compute_changes(block)[1] != 0)
        for group in _group_disjoint_masks(cell_masks):
            changes = compute_changes(np.array(group))[1]
            for index in group:
                jacobian[:, index] = np.where(cell_masks[index], changes, 0.0) / scales[index]
        return jacobian

    def make_tables(self, errors: Array) -> dict[str, pd.DataFrame]:
        """Arrange `errors` like the tables. A constant has the error NaN."""
        tables, stop = {}, 0
        for name, table in self._tables.items():
            start, stop = stop, stop + table.size
            block = errors[start:stop].reshape(table.shape)
            if (is_known := np.isfinite(block) & (block > 0)).any():
                values = np.where(is_known, block, np.nan)
                tables[name] = pd.DataFrame(values, table.index, table.columns)
        return tables


def _group_disjoint_masks(masks: dict[int, Array]) -> list[list[int]]:
    """Partition the keys greedily, so that the boolean masks of one group do not overlap."""
    groups: list[tuple[list[int], Array]] = []
    for key, mask in masks.items():
        group = next((group for group in groups if not group[1][mask].any()), None)
        if group is None:
            groups.append(group := ([], np.zeros_like(mask)))
        group[0].append(key)
        group[1][mask] = True
    return [keys for keys, _ in groups]


def _find_entries(values: Array, changes: Array, origin: Array, offset: Array) -> Array | None:
    """Return the entries of `origin` that equal `values` and change likewise, if all exist."""
    moved = np.flatnonzero(offset)
    entries = moved[np.abs((values + changes)[:, None] - (origin + offset)[moved]).argmin(axis=1)]
    is_equal = np.allclose(origin[entries], values, rtol=_ROUNDING_ERROR, atol=0)
    return entries if is_equal and np.allclose(offset[entries], changes, 1e-3, 0) else None


def _make_estimate_tables(estimator: AnyEstimator) -> dict[str, pd.DataFrame]:
    return {
        section.name: section.table.drop(columns=ERROR_COLUMN)
        if section.has_error_column
        else section.table
        for section in estimator._sections()  # noqa: SLF001 - The summary without its column roles.
        if section.has_estimates
    }


def _find_real_columns(table: pd.DataFrame) -> Array:
    return np.array([dtype.kind == "f" for dtype in table.dtypes.tolist()], dtype=bool)


def _make_row_keys(table: pd.DataFrame, text_mask: Array) -> pd.Index:
    """A row is identified by its label and its text, such as the two sides of a rule."""
    if table.index.is_unique:
        return table.index
    return pd.Index(zip(table.index, *table.loc[:, text_mask].to_numpy().T, strict=True))


def _align_cells(table: pd.DataFrame | None, template: pd.DataFrame, is_real: Array) -> Array:
    """Return the real-valued cells of `table` in the order of `template`, and NaN for the rest."""
    cells = np.full(template.shape, np.nan)
    if table is None or table.shape[1] != template.shape[1]:
        return cells
    values = table.to_numpy()[:, is_real]
    keys, template_keys = (_make_row_keys(item, ~is_real) for item in (table, template))
    if keys.equals(template_keys):
        cells[:, is_real] = values
    elif keys.is_unique:  # The rows may be sorted by their estimates.
        rows = keys.get_indexer(template_keys)
        cells[np.ix_(rows >= 0, is_real)] = values[rows[rows >= 0]]
    return np.where(np.isfinite(cells), cells, np.nan)
