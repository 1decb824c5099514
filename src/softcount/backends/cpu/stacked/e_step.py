"""The E-step of many runs on small data, with one kernel call for several runs."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Self

import numpy as np

from softcount.backends.base import ComponentEvaluator, ComponentSpec
from softcount.backends.cpu.run_batches import repeat_inexact_runs
from softcount.backends.cpu.stacked.features import FeatureMap, OneHotFeatures, make_feature_map
from softcount.backends.cpu.stacked.iterations import FusedIterations
from softcount.backends.cpu.stacked.passes import PASS_TYPES
from softcount.backends.cpu.stacked.tables import TableLayout
from softcount.core.stacking import is_stackable
from softcount.core.types import Array, Params, Stats
from softcount.data.encoded import EncodedData
from softcount.engine.evaluator import (
    Evaluator,
    FusedLimits,
    FusedResult,
    ReplicateEvaluator,
    RunSelection,
)
from softcount.latent.base import LatentForm

# Features that exceed the L3 cache are slower to read than the tiled E-step is to compute them.
_MAX_FEATURE_ENTRIES = 1 << 21
# In nanoseconds. Above it, the tiled E-step is faster, since it uses all threads and lanes.
_MAX_COST_OF_ONE_RUN = 300_000
# One-hot features beyond this many for each column cost more than a table lookup.
_MAX_LEVELS_PER_COLUMN = 32


class StackedEStep:
    """Evaluates stacked runs of a model whose log-densities are all linear in fixed features.

    Parameters
    ----------
    model : ComponentSpec
    datasets : sequence of EncodedData
    feature_maps : sequence of FeatureMap
        One for each column group.
    """

    def __init__(
        self,
        model: ComponentSpec[LatentForm],
        datasets: Sequence[EncodedData],
        feature_maps: Sequence[FeatureMap[Any]],
    ) -> None:
        self._layout = TableLayout(model, datasets, feature_maps)
        self._has_many_levels = any(
            isinstance(item, OneHotFeatures)
            and item.feature_count > _MAX_LEVELS_PER_COLUMN * rows.shape[1]
            for item, rows in zip(feature_maps, datasets[0].encoded_groups, strict=True)
        )

    @classmethod
    def from_data(cls, model: ComponentSpec[LatentForm], data: EncodedData) -> Self | None:
        """Return None unless the model has a stacked E-step, and the features of `data` are few."""
        cell_count = len(data) * sum(rows.shape[1] for rows in data.encoded_groups)
        is_supported = is_stackable(model) and model.latent.form_type in PASS_TYPES
        if not is_supported or not 0 < cell_count <= _MAX_FEATURE_ENTRIES // 2:
            return None
        densities = model.emission.make_densities(model.emission.get_default_params(1))
        maps = [item for item in map(make_feature_map, densities, data.encoded_groups) if item]
        entry_count = len(data) * sum(item.feature_count for item in maps)
        is_usable = len(maps) == len(densities) and entry_count <= _MAX_FEATURE_ENTRIES
        return cls(model, [data], maps) if is_usable else None

    def has_same_layout(self, datasets: Sequence[EncodedData]) -> bool:
        """Return whether `datasets` are independent rows, or have the sequences of these data."""
        original = self._layout.datasets[0]
        return original.lengths is None or all(
            np.array_equal(data.sizes, original.sizes)
            and np.array_equal(data.sequence_weights, original.sequence_weights)
            for data in datasets
        )

    def with_datasets(self, datasets: Sequence[EncodedData]) -> Self:
        """Return the E-step of replicates, which have missing cells only if these data do."""
        return type(self)(self._layout.model, datasets, self._layout.feature_maps)

    def estimate_cost(self, run_count: int) -> float | None:
        """Estimate the nanoseconds per run, or return None if tiled E-steps are faster."""
        layout = self._layout
        cost = layout.estimate_cost(run_count)
        is_favoured = run_count > 1 and not self._has_many_levels
        limit = layout.pass_type.max_cost if is_favoured else _MAX_COST_OF_ONE_RUN
        return cost if cost <= limit else None

    def evaluate_stacked(self, params: Params, selection: RunSelection) -> tuple[Stats, Array]:
        """Evaluate stacked `params`. A run that may be inexact has the log-likelihood NaN."""
        layout, sources = self._layout, self._get_sources(selection)
        sums, log_likelihoods = layout.evaluate_tables(*layout.make_tables(params), sources)
        sums[np.isnan(log_likelihoods)] = 0.0
        return layout.convert_sums(sums, params), log_likelihoods

    def fuse_iterations(
        self, params: Params, selection: RunSelection, limits: FusedLimits
    ) -> FusedResult:
        """See `Evaluator.fuse_iterations`."""
        sources = self._get_sources(selection)
        return FusedIterations(self._layout, params, sources, limits).run_iterations()

    def accumulate_stats(self, params: Params, responsibilities: Array) -> Stats:
        """Return the emission's statistics for stacked `params` and responsibilities (R, K, N)."""
        layout = self._layout
        return layout.convert_emission_sums(responsibilities @ layout.features.T, params)

    def _get_sources(self, selection: RunSelection) -> Array:
        return selection.replicate_indices * (len(self._layout.datasets) > 1)


class StackedReplicateEvaluator(ReplicateEvaluator):
    """A `ReplicateEvaluator` whose runs are evaluated by `e_step`, which holds the replicates."""

    def __init__(
        self, original: ComponentEvaluator, replicates: Sequence[EncodedData], e_step: StackedEStep
    ) -> None:
        super().__init__(original, replicates)
        self._e_step = e_step

    def evaluate_stacked(self, params: Params, selection: RunSelection) -> tuple[Stats, Array]:
        results = self._e_step.evaluate_stacked(params, selection)
        evaluate_separately = partial(Evaluator.evaluate_stacked, self)
        return repeat_inexact_runs(*results, params, selection, evaluate_separately)

    def can_fuse_iterations(self, stage_run_count: int) -> bool:
        return True

    def fuse_iterations(
        self, params: Params, selection: RunSelection, limits: FusedLimits
    ) -> FusedResult:
        return self._e_step.fuse_iterations(params, selection, limits)
