"""Evaluates a model's formulas on rows that simulation or plotting generates."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from softcount.core.errors import DataError, Option
from softcount.core.types import Array
from softcount.data.formulas.covariates import LATENT_ROLES, Covariates
from softcount.data.formulas.expressions import Variables
from softcount.data.formulas.inputs import CovariateTable
from softcount.families.column_group import ColumnGroup
from softcount.families.regression.base import ConditionalFamily


@dataclass(frozen=True, eq=False)
class Windows:
    """M sequences of `covariates.max_lag` rows of history and n further rows, which are evaluated.

    Attributes
    ----------
    covariates : Covariates
    columns : mapping of str to ndarray of shape (M, max_lag + n)
    shape : tuple of int
        (M, n). Results have M * n rows, ordered by sequence.
    """

    covariates: Covariates
    columns: Mapping[str, Array]
    shape: tuple[int, int]

    def make_latent_matrix(self) -> Array:
        """Return the terms of the latent process, as in `EncodedData.covariates`."""
        matrices = [self._make_matrix(key) for key in LATENT_ROLES if key in self.covariates.specs]
        return np.hstack([np.empty((self.shape[0] * self.shape[1], 0)), *matrices])

    def encode_group(self, group: ColumnGroup) -> Array:
        """Return encoded rows without responses for `group`, whose family is conditional."""
        family = group.family
        assert isinstance(family, ConditionalFamily)
        suffix = family.get_terms_key(group.columns)
        matrices = {
            key: self._make_matrix(key)
            for key in self.covariates.specs
            if key == suffix or key.endswith(f" of {suffix}")
        }
        cells = np.full((self.shape[0] * self.shape[1], len(group.columns)), np.nan)
        table = CovariateTable(cells, group.columns, covariates=self.covariates, matrices=matrices)
        return family.encode(table)

    def _make_matrix(self, key: str) -> Array:
        (count, length), lag = self.shape, self.covariates.max_lag
        variables = Variables(
            {name: values.ravel() for name, values in self.columns.items()},
            np.tile(np.arange(lag + length), count),
            lambda row: f"generated row {row % (lag + length) - lag}",
        )
        values = self.covariates.make_matrix(key, variables).reshape(count, lag + length, -1)
        if np.isnan(matrix := values[:, lag:].reshape(count * length, -1)).any():
            spec = self.covariates.specs[key]
            name = next(
                name
                for name, offset in spec.parse().references
                if pd.isna(self.columns[name][:, lag - offset :][:, :length]).any()
            )
            raise DataError(
                f"{spec.text!r} needs values of {name!r} that are missing; pass them in ",
                Option("covariates"),
                ", or in the last rows of the sequence",
            )
        return matrix
