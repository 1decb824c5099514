"""Conversions between the parameters and statistics of stacked runs, and the kernels' arrays.

The table of a run has one row for each of its K states: the F coefficients of the log-density,
followed by the terms of the latent process. Its sums have the same layout.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, cast

import numpy as np

from softcount.backends.base import ComponentSpec
from softcount.backends.cpu.stacked.features import FeatureMap, OneHotFeatures
from softcount.backends.cpu.stacked.kernels import discard_inexact_runs
from softcount.backends.cpu.stacked.passes import PASS_TYPES, StackedPass
from softcount.backends.gaussian import MAX_CANCELLATION
from softcount.core.stacking import count_runs, split_run_axis
from softcount.core.types import Array, Params, Stats
from softcount.data.encoded import EncodedData
from softcount.engine.model import SupportsStacking
from softcount.families.densities import safe_log
from softcount.families.product import merge_group_stats
from softcount.latent.base import LatentForm


class TableLayout:
    """The features of one or more data sets, and the columns of each group in the tables.

    Parameters
    ----------
    model : ComponentSpec
    datasets : sequence of EncodedData
    feature_maps : sequence of FeatureMap
        One for each column group.

    Attributes
    ----------
    feature_count : int
        F, including an indicator for each label.
    """

    def __init__(
        self,
        model: ComponentSpec[LatentForm],
        datasets: Sequence[EncodedData],
        feature_maps: Sequence[FeatureMap[Any]],
    ) -> None:
        self.model, self.datasets, self.feature_maps = model, datasets, feature_maps
        self.pass_type = PASS_TYPES[model.latent.form_type]
        self._label_coefficients = np.empty((model.latent.n_states, 0))
        if model.allowed_states is not None and datasets[0].label_codes is not None:
            self._label_coefficients = safe_log(model.allowed_states.astype(np.float64))
        stops = np.cumsum([item.feature_count for item in feature_maps]).tolist()
        self._columns = list(map(slice, [0, *stops], stops))
        self.feature_count: int = stops[-1] + self._label_coefficients.shape[1]

    @cached_property
    def features(self) -> Array:
        """The features (F, N) of the first data set."""
        return self._compute_features(self.datasets[0])

    @cached_property
    def stacked_pass(self) -> StackedPass[Any]:
        """The features of all data sets, in the layout of the kernel."""
        is_single = len(self.datasets) == 1
        compute = (lambda _: self.features) if is_single else self._compute_features
        return self.pass_type(self.datasets, compute, self.feature_count)

    @cached_property
    def is_count(self) -> Array:
        """A mask of the columns of the sums that cannot be negative."""
        term_count = self.stacked_pass.count_latent_terms(self.model.latent.n_states)
        return np.append(self.stacked_pass.find_non_negative_features(), [True] * term_count)

    def estimate_cost(self, run_count: int) -> float:
        """Estimate the nanoseconds of an E-step per run."""
        row_count, size = len(self.datasets[0]), self.model.latent.n_states
        return self.pass_type.estimate_cost(row_count, size, self.feature_count, run_count)

    def make_densities(self, params: Params) -> list[Any]:
        """Return the density form of each group, with the components of all the stacked runs."""
        return self.model.emission.make_densities(self.model.merge_runs(params))

    def make_tables(self, params: Params) -> tuple[Array, Array]:
        """Return the tables of stacked `params`, and the factors (R, K) that amplify rounding."""
        shape = count_runs(params), self.model.latent.n_states
        tables = self.stacked_pass.make_tables(self.model.latent.make_form(params), *shape)
        tables[..., self._columns[-1].stop : self.feature_count] = self._label_coefficients
        cancellations = np.zeros(shape)
        groups = zip(self.feature_maps, self.make_densities(params), self._columns, strict=True)
        for item, density, columns in groups:
            block, factors = item.compute_coefficients(density)
            tables[..., columns] = block.reshape(*shape, -1)
            if factors is not None:
                np.maximum(cancellations, factors.reshape(shape), out=cancellations)
        return tables, cancellations

    def evaluate_tables(
        self, tables: Array, cancellations: Array, sources: Array
    ) -> tuple[Array, Array]:
        """Return the sums and the log-likelihoods. A run that may be inexact gets NaN."""
        sums, log_likelihoods = self.stacked_pass.run_e_steps(tables, sources)
        discard_inexact_runs(cancellations, MAX_CANCELLATION, log_likelihoods)
        return sums, log_likelihoods

    def convert_emission_sums(self, sums: Array, params: Params) -> Stats:
        """Return the emission's statistics about stacked `params`, given sums (R, K, F or more)."""
        merged = sums.reshape(-1, sums.shape[2])
        groups = zip(self.feature_maps, self.make_densities(params), self._columns, strict=True)
        stats = [
            item.convert_sums(density, merged[:, columns]) for item, density, columns in groups
        ]
        return split_run_axis(merge_group_stats(stats), len(sums))

    def convert_sums(self, sums: Array, params: Params) -> Stats:
        """Return all the statistics of stacked runs, about their `params`."""
        latent_stats = self.stacked_pass.get_latent_stats(self.model, sums)
        return latent_stats | self.convert_emission_sums(sums, params)

    def run_m_step(self, sums: Array, params: Params) -> Params:
        """Run the model's M-step on `sums`, starting from stacked `params`."""
        model = cast(SupportsStacking, self.model)
        return model.m_step_stacked(self.convert_sums(sums, params), params)

    def _compute_features(self, data: EncodedData) -> Array:
        pairs = zip(self.feature_maps, data.encoded_groups, strict=True)
        blocks = [item.compute_features(rows) for item, rows in pairs]
        if (label_count := self._label_coefficients.shape[1]) and data.label_codes is not None:
            blocks.append(OneHotFeatures(label_count).compute_features(data.label_codes[:, None]))
        return blocks[0] if len(blocks) == 1 else np.concatenate(blocks)
