"""A family with its columns, and the defaults of the optional protocols that act on rows."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np
import pandas as pd

from softcount.core.types import Array, Params, Rng
from softcount.data.column_statistics import TableStatistics
from softcount.data.table import Table, to_table
from softcount.families import protocols
from softcount.families.base import EncodedRows, Family

_Value = TypeVar("_Value")


@dataclass(frozen=True)
class ColumnGroup:
    """A bound family and the columns that it models.

    Attributes
    ----------
    family : Family
    columns : sequence of hashable
    prefix : str
        Precedes the family's parameter names in the model, where they would otherwise collide.
    """

    family: Family
    columns: Sequence[Hashable]
    prefix: str = ""

    @cached_property
    def parameter_names(self) -> tuple[str, ...]:
        """The names of the family's parameters, without the prefix."""
        return tuple(self.family.get_domains(1))

    @property
    def levels(self) -> list[list[Hashable]] | None:
        """The categories of each column, or None if the columns are numeric."""
        return self.family.levels_ if isinstance(self.family, protocols.SupportsLevels) else None

    @property
    def is_outlier_sensitive(self) -> bool:
        """Whether diagnostics should look for outliers in these columns."""
        return isinstance(self.family, protocols.SupportsOutlierCheck)

    def select_params(self, entries: Mapping[str, _Value]) -> dict[str, _Value]:
        """Select the entries that belong to this group.

        Parameters
        ----------
        entries : mapping
            Values by the model's parameter names. Any of them may be absent.

        Returns
        -------
        dict
            Values by the family's parameter names.
        """
        prefix, names = self.prefix, self.parameter_names
        return {name: entries[prefix + name] for name in names if prefix + name in entries}

    def add_prefix(self, entries: Mapping[str, _Value]) -> dict[str, _Value]:
        """Rename entries; the inverse of `select_params`.

        Parameters
        ----------
        entries : mapping
            Values by the family's parameter names.

        Returns
        -------
        dict
            Values by the model's parameter names.
        """
        return {self.prefix + name: value for name, value in entries.items()}

    def encode(self, source: Table | TableStatistics) -> EncodedRows:
        """Encode the group's columns.

        Parameters
        ----------
        source : Table or TableStatistics
            N rows under the training column names, or the statistics of the training table.

        Returns
        -------
        ndarray or sparse array with N rows
        """
        selected = source.select(self.columns)
        if isinstance(selected, Table):
            return self.family.encode(selected)
        if isinstance(self.family, protocols.SupportsCachedEncoding):
            return self.family.encode_cached(selected)
        return self.family.encode(selected.table)

    def embed_rows(self, rows: EncodedRows) -> Array:
        """Map rows to points for clustering.

        Parameters
        ----------
        rows : ndarray or sparse array with N rows

        Returns
        -------
        ndarray of shape (N, E)
        """
        if isinstance(self.family, protocols.SupportsEmbedding):
            return self.family.embed_rows(rows)
        features = pd.DataFrame(rows, dtype=np.float64)
        return np.nan_to_num(((features - features.mean()) / features.std()).to_numpy(), posinf=0)

    def impute(self, params: Params, rows: EncodedRows, posteriors: Array) -> Sequence[Array]:
        """Predict every cell; see `protocols.impute_rows` for the arguments and the result."""
        return protocols.impute_rows(self.family, params, rows, posteriors)

    def sample_like(
        self,
        params: Params,
        components: Array,
        template_rows: EncodedRows,
        missing_mask: Array | None,
        rng: Rng,
    ) -> EncodedRows:
        """Draw encoded rows with the same missing cells as existing ones.

        Parameters
        ----------
        params : dict of str to ndarray
            The family's parameters.
        components : ndarray of int, shape (N,)
        template_rows : ndarray or sparse array with N rows
            The existing encoded rows.
        missing_mask : ndarray of bool, shape (N, D), or None
            Their missing cells; None if there are none.
        rng : numpy.random.Generator

        Returns
        -------
        ndarray or sparse array with N rows
        """
        family = self.family
        if isinstance(family, protocols.SupportsConditionalSampling):
            return family.sample_like(params, components, template_rows, rng)
        frame = pd.DataFrame(dict(enumerate(family.sample(params, components, rng))), copy=False)
        return family.encode(to_table(frame if missing_mask is None else frame.mask(missing_mask)))
