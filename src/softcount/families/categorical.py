"""The categorical family, for survey responses, symbols and other discrete values."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd

from softcount.core.domains import COMPONENT_AXIS, LEVEL_AXIS, Domain, Simplex
from softcount.core.errors import DataError, Option, issue_warning
from softcount.core.formatting import to_python_scalar
from softcount.core.priors import compute_dirichlet_log_prior
from softcount.core.types import Array, Params, Rng, Stats
from softcount.core.validation import check_argument, check_integer, check_non_negative
from softcount.data.categories import (
    allows_variants,
    decode_levels,
    factorize_table,
    get_level_indices,
)
from softcount.data.column_statistics import (
    ColumnStatistics,
    TableStatistics,
    format_unknown_values,
)
from softcount.data.table import Table
from softcount.families import symbol_contexts
from softcount.families.base import COLUMNWISE_AXES, Family, Moments
from softcount.families.densities import LookupDensity
from softcount.runtime.jit import kernel
from softcount.runtime.sampling import sample_categorical_rows

_MAX_PROBABILITY_COUNT = 1 << 27
_EMBEDDING_SIZE = 64
_MAX_ORDER = 26
_MAX_PRODUCT_SIZE = 1 << 16


@dataclass
class Categorical(Family):
    """Categories, independent across columns given the component.

    The parameter is `probabilities`: (K, V) for one column, and (K, D, V) for several, where V is
    the maximum number of categories in a column and shorter rows are padded with zeros. A category
    that did not occur in training gives a warning, favours no component, and scores below every
    known category.

    Parameters
    ----------
    categories : sequence, or one sequence for each column, optional
        The values in the order of `probabilities`. By default, those in the data, sorted or, for
        an ordered pandas category, in its order.
    pseudocount : float, default 0
        Added to every expected count: a Dirichlet prior with concentration `1 + pseudocount`.
    order : int, default 0
        In an HMM, the number of previous symbols on which a symbol also depends. For one column
        only. `probabilities` then has shape (K, V ** order, V), with the contexts in lexicographic
        order. A symbol with fewer observed predecessors has probability 1 / V in every state.

    Attributes
    ----------
    levels_ : list of list
        The categories of each column.
    """

    categories: Sequence[Any] | None = None
    pseudocount: float = 0.0
    order: int = field(default=0, kw_only=True)

    name = "categorical"
    location_parameter = "probabilities"
    supports_stacking = True
    serialized_attributes: ClassVar[tuple[str, ...]] = ("levels_",)

    if TYPE_CHECKING:  # At run time, fields would be settings.
        levels_: list[list[Hashable]] = field(init=False)

    def __post_init__(self) -> None:
        check_non_negative("pseudocount", self.pseudocount)
        check_integer("order", self.order, minimum=0)
        max_order = 0 if self.has_open_vocabulary else _MAX_ORDER
        expected = f"at most {max_order} for the {self.name} family"
        check_argument(self.order <= max_order, "order", self.order, expected)

    @property
    def missing_code(self) -> int:
        """The code of a missing cell, and of a category that did not occur in training."""
        row_count = self._count_contexts() + 1 if self.order else self.n_columns_
        return row_count * max(map(len, self.levels_))

    def bind(self, columns: ColumnStatistics) -> Self:
        if self.categories is None:  # With declared categories, a column may be entirely missing.
            columns.check_observed()
        family = self._with_column_count(len(columns.names))
        family.levels_ = columns.get_levels(self._parse_categories(family.n_columns_))
        if self.order:
            if family.n_columns_ > 1:
                raise DataError(
                    Option("order", self.order),
                    f" applies to one column, not {family.n_columns_}; assign a categorical family "
                    "to each column separately",
                )
            family.get_domains(1)  # Checks the table size before the codes can overflow.
        return family

    def infer_column_count(self, shape: tuple[int, ...]) -> int:
        """Return D for `probabilities` of shape (K, D, V), and otherwise 1."""
        return shape[1] if len(shape) == 3 and not self.order else 1

    def encode(self, table: Table) -> Array:
        if _is_already_encoded(table, self.levels_[0]):
            return table.values.astype(np.uint32)
        return self._encode_factorized(table, *factorize_table(table))

    def encode_cached(self, columns: TableStatistics) -> Array:
        """Encode the cells that `bind` factorized."""
        return self._encode_factorized(columns.table, *columns.pop_factorization())

    def add_contexts(self, codes: Array, bounds: Array) -> Array:
        """Return `codes` (N, 1) with their contexts within the sequences at `bounds`."""
        out = np.empty(codes.shape, dtype=np.uint32)
        symbol_contexts.encode_contexts(codes, bounds, len(self.levels_[0]), self.order, out)
        return out

    def get_domains(self, n_components: int) -> dict[str, Domain]:
        level_counts, levels = self._count_levels(), self.levels_
        row_count = self._count_contexts() * self.n_columns_
        shape = (n_components, row_count, int(level_counts.max()))
        if math.prod(shape) > _MAX_PROBABILITY_COUNT:
            raise DataError(
                f"a table of {' × '.join(map(str, shape))} probabilities would take over 1 GiB; "
                + (
                    "lower the order"
                    if self.order
                    else "leave out the columns with the most categories"
                )
            )
        if self.order:
            domain = Simplex(shape, axes=(COMPONENT_AXIS, "context", LEVEL_AXIS), levels=levels)
        elif self.n_columns_ == 1:
            domain = Simplex(shape[::2], axes=(COMPONENT_AXIS, LEVEL_AXIS), levels=levels)
        else:
            is_padding = np.arange(shape[2]) >= level_counts[:, None]
            padding = np.broadcast_to(is_padding, shape) if is_padding.any() else None
            axes = (*COLUMNWISE_AXES, LEVEL_AXIS)
            domain = Simplex(shape, axes=axes, padding=padding, levels=levels)
        return {"probabilities": domain}

    def get_default_params(self, n_components: int) -> Params:
        level_counts = self._count_levels()[:, None]
        uniform = (np.arange(level_counts.max()) < level_counts) / level_counts
        probabilities = np.tile(uniform, (n_components, self._count_contexts(), 1))
        is_matrix = self.n_columns_ == 1 and not self.order
        return {"probabilities": probabilities[:, 0] if is_matrix else probabilities}

    def make_density(self, params: Params) -> LookupDensity:
        probabilities = params["probabilities"]
        if self.order:
            return LookupDensity(symbol_contexts.add_uniform_context(probabilities))
        return LookupDensity(probabilities.reshape(len(probabilities), -1))

    def m_step(self, stats: Stats, params: Params, fixed: dict[str, Array]) -> Params:
        current = params["probabilities"]
        counts = stats["counts"][:, : current[0].size].reshape(current.shape)
        if self.pseudocount:
            counts = counts + self.pseudocount * (current > 0)
        return {"probabilities": counts}

    def log_prior(self, params: Params) -> float:
        return compute_dirichlet_log_prior(params["probabilities"], self.pseudocount)

    def get_moments(self, params: Params) -> Moments:
        """Return the mean and variance (K, D) of the index into each column's levels."""
        probabilities = self._reshape_by_column(params)
        indices = np.arange(probabilities.shape[2], dtype=np.float64)
        means = probabilities @ indices
        return Moments(means, np.maximum(probabilities @ indices**2 - means**2, 0.0))

    def sample(self, params: Params, components: Array, rng: Rng) -> Sequence[Array]:
        if self.order:  # The rows are consecutive steps.
            table = params["probabilities"]
            symbols = symbol_contexts.sample_symbols(table, components, self.order, rng)
            return [decode_levels(self.levels_[0], symbols)]
        pairs = zip(self.levels_, self.get_level_probabilities(params), strict=True)
        return [
            decode_levels(levels, sample_categorical_rows(probabilities, components, rng))
            for levels, probabilities in pairs
        ]

    def impute(self, params: Params, rows: Array, posteriors: Array) -> Sequence[Array]:
        """Predict the most probable category of each missing cell, as D columns (N,)."""
        columns = zip(self.levels_, self.get_level_probabilities(params), rows.T, strict=True)
        return [
            decode_levels(levels, _find_modes(posteriors, table, codes == self.missing_code))
            for levels, table, codes in columns
        ]

    def embed_rows(self, rows: Array) -> Array:
        """Return centred one-hot vectors or, if they would be long, a random projection of them."""
        code_count = self.n_columns_ * int(self._count_levels().max())
        if self.order:
            rows = np.where(rows == self.missing_code, code_count, rows % code_count)
        if code_count <= _EMBEDDING_SIZE:
            vectors = np.eye(code_count + 1, code_count)
        else:
            vectors = np.random.default_rng(0).normal(size=(code_count + 1, _EMBEDDING_SIZE))
            vectors /= np.sqrt(_EMBEDDING_SIZE)
            vectors[-1] = 0.0
        points = sum(vectors[codes] for codes in rows.T)
        return np.sqrt(2) * (points - np.mean(points, axis=0))

    def get_trial_count(self) -> float:
        """Return the draws that a cell adds to the average context: 1 without an `order`."""
        return 1 / self._count_contexts()

    def get_level_probabilities(self, params: Params) -> list[Array]:
        """Return, for each column with V levels, their probabilities (K, V)."""
        probabilities = self._reshape_by_column(params)
        return [probabilities[:, j, : len(levels)] for j, levels in enumerate(self.levels_)]

    def _parse_categories(self, n_columns: int) -> list[list[Hashable]] | None:
        """The `categories` setting as one list for each column."""
        if self.categories is None:
            return None
        expected = "distinct values, or one list of them for each column"
        check_argument(np.iterable(self.categories), "categories", self.categories, expected)
        entries = list(self.categories)
        if not (entries and all(map(pd.api.types.is_list_like, entries))):
            entries = [entries] * n_columns
        levels = [list(map(to_python_scalar, values)) for values in entries]
        are_distinct = all(map(_are_distinct, levels))
        is_valid = are_distinct and len(levels) == n_columns
        check_argument(is_valid, "categories", self.categories, expected)
        return levels

    def _count_contexts(self) -> int:
        return len(self.levels_[0]) ** int(self.order)

    def _count_levels(self) -> Array:
        return np.array([len(levels) for levels in self.levels_])

    def _reshape_by_column(self, params: Params) -> Array:
        """The probabilities as (K, D, V), for one column too; with an `order`, the marginals."""
        if self.order:
            return symbol_contexts.compute_stationary_frequencies(params["probabilities"])[:, None]
        return params["probabilities"].reshape(len(params["probabilities"]), self.n_columns_, -1)

    def _encode_factorized(self, table: Table, codes: Array, values: list[list[Hashable]]) -> Array:
        """Overwrite `codes` (N, D), which index `values`, with the codes of a `LookupDensity`."""
        missing_code = self.missing_code
        stride = missing_code // self.n_columns_
        code_map: list[int] = []
        offsets = []
        for j, levels in enumerate(self.levels_):
            level_indices = get_level_indices(levels, values[j], allows_variants(table, j))
            if -1 in (indices := level_indices.tolist()):
                cells = format_unknown_values(table, j, codes[:, j], values[j], level_indices)
                issue_warning(f"{cells} not seen in training, so treated as missing in predictions")
            code_map.append(missing_code)  # For the code -1.
            offsets.append(len(code_map))
            code_map += [missing_code if index < 0 else index + j * stride for index in indices]
        is_identity = code_map[1:] == list(range(len(code_map) - 1)) and len(offsets) == 1
        if not is_identity or codes.min(initial=0) < 0:
            _remap_codes(codes, np.array(offsets), np.array(code_map, dtype=np.int32))
        return codes.view(np.uint32)


def _are_distinct(values: list[Hashable]) -> bool:
    return all(map(pd.api.types.is_hashable, values)) and 0 < len(set(values)) == len(values)


def _is_already_encoded(table: Table, levels: Sequence[Hashable]) -> bool:
    """Whether `table` is one array of symbols from 0 to V - 1, and those are the `levels`."""
    cells = table.values
    if not isinstance(cells, np.ndarray) or cells.shape[1] > 1 or cells.dtype.kind not in "iu":
        return False
    is_range = list(levels) == list(range(len(levels)))
    return bool(is_range and cells.min(initial=0) >= 0 and cells.max(initial=0) < len(levels))


def _find_modes(posteriors: Array, probabilities: Array, mask: Array) -> Array:
    """Return the argmax of each row of `posteriors @ probabilities` in `mask`, and 0 elsewhere."""
    modes, rows = np.zeros(len(mask), dtype=np.intp), np.flatnonzero(mask)
    chunk_size = 1 + _MAX_PRODUCT_SIZE // probabilities.shape[1]
    for start in range(0, len(rows), chunk_size):
        chunk = rows[start : start + chunk_size]
        modes[chunk] = (posteriors[chunk] @ probabilities).argmax(axis=1)
    return modes


@kernel
def _remap_codes(codes: Array, offsets: Array, code_map: Array) -> None:
    for row in range(len(codes)):
        for j in range(len(offsets)):
            codes[row, j] = code_map[np.uintp(offsets[j] + codes[row, j])]
