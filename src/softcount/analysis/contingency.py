"""The fit of a latent class or item response model to the contingency table of its items."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import chdtrc, logsumexp

from softcount.core.types import Array
from softcount.families.densities import safe_log

MISSING = -1

_MIN_EXPECTED_COUNT = 1.0
_PATTERN_BLOCK_SIZE = 4096


@dataclass(frozen=True, eq=False)
class ResponseTable:
    """Responses to J items, which are independent given one of Q classes or quadrature nodes.

    Attributes
    ----------
    items : sequence of hashable
    codes : ndarray of int, shape (n_rows, J)
        Level indices, or `MISSING`.
    weights : ndarray of shape (n_rows,)
    class_probabilities : ndarray of shape (Q,)
    level_probabilities : list of ndarray of shape (Q, n_levels)
    """

    items: Sequence[Hashable]
    codes: Array
    weights: Array
    class_probabilities: Array
    level_probabilities: list[Array]

    @property
    def _complete_mask(self) -> Array:
        return (self.codes != MISSING).all(axis=1)

    def compute_goodness_of_fit(self, parameter_count: int) -> dict[str, float]:
        """Return G², χ², their degrees of freedom and p-values, for the complete rows."""
        if not (mask := self._complete_mask).any():
            return {}
        patterns, inverse = np.unique(self.codes[mask], axis=0, return_inverse=True)
        observed = np.bincount(inverse.ravel(), self.weights[mask])
        blocks = np.array_split(patterns, 1 + len(patterns) // _PATTERN_BLOCK_SIZE)
        total = observed.sum()
        log_ratios = np.log(observed / total)
        log_ratios -= np.concatenate(list(map(self._compute_log_probabilities, blocks)))
        with np.errstate(over="ignore"):
            # The second form includes the cells that were not observed.
            g_squared, chi_squared = 2 * observed @ log_ratios, observed @ np.expm1(log_ratios)
        cell_count = math.prod(float(table.shape[1]) for table in self.level_probabilities)
        degrees = cell_count - 1 - parameter_count
        statistics = {"g_squared": float(g_squared), "chi_squared": float(chi_squared)}
        p_values = {
            f"{name}_p_value": float(chdtrc(degrees, max(value, 0))) if degrees > 0 else math.nan
            for name, value in statistics.items()
        }
        return statistics | {"degrees_of_freedom": degrees} | p_values

    def _compute_log_probabilities(self, patterns: Array) -> Array:
        joint = np.tile(safe_log(self.class_probabilities), (len(patterns), 1))
        for table, codes in zip(self.level_probabilities, patterns.T, strict=True):
            joint += safe_log(table).T[codes]
        return logsumexp(joint, axis=1)

    def compute_bivariate_residuals(self) -> pd.DataFrame:
        """Return Pearson's χ² of each two-way table, for the rows that have both items."""
        sizes = np.array([table.shape[1] for table in self.level_probabilities])
        starts, (rows, columns) = np.cumsum(sizes) - sizes, np.nonzero(self.codes != MISSING)
        entries = np.sqrt(self.weights[rows]), (rows, starts[columns] + self.codes[rows, columns])
        indicators = sparse.csr_array(entries, shape=(len(self.codes), sizes.sum()))
        observed, tables = (
            (indicators.T @ indicators).toarray(),
            np.hstack(self.level_probabilities),
        )

        def sum_blocks(cells: Array) -> Array:
            return np.add.reduceat(np.add.reduceat(cells, starts, axis=0), starts, axis=1)

        totals = sum_blocks(observed).repeat(sizes, axis=0).repeat(sizes, axis=1)
        expected = totals * (tables.T * self.class_probabilities @ tables)
        first, second = np.triu_indices(len(sizes), 1)
        statistics = sum_blocks(_compute_pearson_terms(observed, expected))[first, second]
        degrees = (sizes[first] - 1) * (sizes[second] - 1)
        names = pd.Index(self.items, tupleize_cols=False)
        index = pd.MultiIndex.from_arrays([names[first], names[second]], names=["item", "with"])
        residuals = statistics / np.where(degrees, degrees, np.nan)
        return pd.DataFrame(
            {"chi_squared": statistics, "df": degrees, "residual": residuals}, index
        )

    def compute_item_fit(self, parameter_counts: Array) -> pd.DataFrame:
        """Return the S-χ² of Orlando and Thissen, and of Kang and Chen, for the complete rows."""
        mask, tables = self._complete_mask, self.level_probabilities
        codes, weights = self.codes[mask], self.weights[mask]
        scores, prefix, rows = codes.sum(axis=1), self.class_probabilities[:, None], []
        for index, table in enumerate(tables):
            rest = prefix
            for other in tables[index + 1 :]:
                rest = _convolve_scores(rest, other)
            prefix, level_count = _convolve_scores(prefix, table), table.shape[1]
            joint = np.zeros((rest.shape[1] + level_count - 1, level_count))
            for level in range(level_count):
                joint[level : level + rest.shape[1], level] = table[:, level] @ rest
            cells = scores * level_count + codes[:, index]
            observed = np.bincount(cells, weights, joint.size).reshape(joint.shape)
            totals = np.maximum(joint.sum(axis=1, keepdims=True), 1e-300)
            expected = joint / totals * observed.sum(axis=1, keepdims=True)
            observed, expected = _merge_sparse_scores(observed, expected)
            pairs = list(map(_merge_sparse_levels, observed, expected))
            statistic = sum(_compute_pearson_terms(*pair).sum() for pair in pairs)
            degrees = sum(len(counts) - 1 for counts, _ in pairs) - int(parameter_counts[index])
            rows.append((statistic, degrees, chdtrc(degrees, statistic) if degrees > 0 else np.nan))
        items = pd.Index(self.items, name="item", tupleize_cols=False)
        return pd.DataFrame(rows, items, ["s_chi_squared", "df", "p_value"])


def _compute_pearson_terms(observed: Array, expected: Array) -> Array:
    return (observed - expected) ** 2 / np.maximum(expected, 1e-100)


def _convolve_scores(distribution: Array, table: Array) -> Array:
    """Add an item to the distribution (Q, n_scores) of the summed score at each node."""
    result = np.zeros((len(table), distribution.shape[1] + table.shape[1] - 1))
    for level, probabilities in enumerate(table.T):
        result[:, level : level + distribution.shape[1]] += distribution * probabilities[:, None]
    return result


def _merge_sparse_scores(observed: Array, expected: Array) -> tuple[Array, Array]:
    """Merge adjacent rows (n_scores, n_levels), until each has two cells that are large enough."""
    # The two extreme scores determine every response, and those near them exclude some levels.
    (row_count, level_count), table = observed[1:-1].shape, np.stack([observed, expected], 1)[1:-1]
    groups = np.clip(np.arange(row_count), level_count - 2, row_count - level_count + 1)
    rows = [table[groups == group].sum(axis=0) for group in np.unique(groups)]
    rows, index = [row for row in rows if row[0].any()], 0
    while index < len(rows) - 1:  # A score with one person joins the next.
        if rows[index][0].sum() == 1:
            rows[index : index + 2] = [rows[index] + rows[index + 1]]
        else:
            index += 1
    index = 0
    while index < len(rows) and len(rows) > 1:
        if _merge_sparse_levels(*rows[index])[1].min() >= _MIN_EXPECTED_COUNT:
            index += 1
            continue
        index = _find_lighter_pair([row[0].sum() for row in rows], index)
        rows[index : index + 2] = [rows[index] + rows[index + 1]]
    merged = np.reshape(rows, (len(rows), 2, level_count))
    return merged[:, 0], merged[:, 1]


def _merge_sparse_levels(observed: Array, expected: Array) -> Array:
    """Merge adjacent levels, down to two, until the expected counts are large enough."""
    cells = list(np.column_stack([observed, expected]))
    while len(cells) > 2 and min(counts := [cell[1] for cell in cells]) < _MIN_EXPECTED_COUNT:
        index = _find_lighter_pair(counts, int(np.argmin(counts)))
        cells[index : index + 2] = [cells[index] + cells[index + 1]]
    return np.transpose(cells)


def _find_lighter_pair(counts: Sequence[float], index: int) -> int:
    """Return the first index of the pair of `index` and its neighbour with the lower count."""
    is_last = index == len(counts) - 1
    return index - 1 if is_last or (index and counts[index - 1] <= counts[index + 1]) else index
