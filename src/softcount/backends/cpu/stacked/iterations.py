"""Fused iterations: EM on the sums of the features, without a return to the EM loop.

On small data, a pass of the loop takes a hundred times longer than the E-step of one run. These
iterations only propose parameters, which the loop then evaluates like any others.
"""

from abc import ABC, abstractmethod

import numpy as np

from softcount.backends.cpu.stacked import gaussian_mixtures
from softcount.backends.cpu.stacked import iteration_kernels as kernels
from softcount.backends.cpu.stacked.features import GaussianFeatures
from softcount.backends.cpu.stacked.gaussian_kernels import MomentRule, estimate_coefficients
from softcount.backends.cpu.stacked.passes import MixturePass
from softcount.backends.cpu.stacked.tables import TableLayout
from softcount.core.stacking import take_runs
from softcount.core.types import Array, Params
from softcount.engine.convergence import CONVERGENCE_WINDOW
from softcount.engine.evaluator import FusedLimits, FusedResult
from softcount.engine.result import StopReason
from softcount.families.gaussian import Gaussian
from softcount.runtime.threads import count_available_threads, parallel_map

# In nanoseconds. With shorter steps, threads mostly wait for the GIL.
_MIN_STEP_COST = 250_000
# For one iteration of all the runs of a kernel call, which Ctrl-C cannot interrupt.
_MAX_CALL_COST = 3_000_000
_CALLS_PER_THREAD = 4
_STOP_REASONS: dict[int, StopReason] = {
    kernels.CONVERGED: "converged",
    kernels.OUTRANKED: "max_iter",
}


class _TableEstimator(ABC):
    """The M-step of some of the runs, from sums to the tables of the next E-step."""

    def __init__(self, layout: TableLayout, params: Params) -> None:
        self._layout, self._params = layout, params

    def record_outcomes(self, states: Array) -> None:
        """Learn from `states` which runs have accepted their last tables."""
        return

    @abstractmethod
    def estimate_tables(self, sums: Array, active: Array, tables: Array) -> Array:
        """Overwrite the `tables` of the `active` runs, and return their cancellation factors."""


class _ModelEstimator(_TableEstimator):
    """Calls the M-step of the model. It may be iterative, so `params` is updated in place."""

    def __init__(self, layout: TableLayout, params: Params) -> None:
        super().__init__(layout, params)
        self._candidates, self._active = params, np.arange(0)

    def record_outcomes(self, states: Array) -> None:
        (indices,) = states["is_accepted"][self._active].nonzero()
        for name, values in self._params.items():
            values[self._active[indices]] = self._candidates[name][indices]

    def estimate_tables(self, sums: Array, active: Array, tables: Array) -> Array:
        self._active = active.copy()
        self._candidates = self._layout.run_m_step(sums, take_runs(self._params, active))
        tables[:], cancellations = self._layout.make_tables(self._candidates)
        return cancellations


class _MomentEstimator(_TableEstimator):
    """Kernels for a Gaussian whose estimates are the sample moments, which may be pooled."""

    def __init__(self, layout: TableLayout, params: Params, rule: MomentRule) -> None:
        super().__init__(layout, params)
        self.rule = rule

    def estimate_tables(self, sums: Array, active: Array, tables: Array) -> Array:
        self._layout.stacked_pass.estimate_latent_terms(self._layout.model, sums, tables)
        cancellations = np.empty(sums.shape[:2])
        estimate_coefficients(sums, self.rule, tables, cancellations)
        return cancellations


class FusedIterations:
    """The state of R runs, which start from stacked `params` on the data sets `sources` (R,)."""

    def __init__(
        self, layout: TableLayout, params: Params, sources: Array, limits: FusedLimits
    ) -> None:
        self._layout, self._sources, self._min_objectives = layout, sources, limits.min_objectives
        self._params = {name: value.copy() for name, value in params.items()}
        self._tables, self._cancellations = layout.make_tables(params)
        accepted = np.zeros((len(sources), 2, *self._tables.shape[1:]))
        self._progress = kernels.RunProgress(*_make_states(limits), accepted, layout.is_count)

    def run_iterations(self) -> FusedResult:
        """Iterate until every run has stopped; see `Evaluator.fuse_iterations`."""
        layout, (states, histories, accepted, _) = self._layout, self._progress
        estimator = _make_estimator(layout, self._params)
        if isinstance(estimator, _MomentEstimator) and isinstance(layout.stacked_pass, MixturePass):
            e_step_count = self._iterate_in_kernels(layout.stacked_pass, estimator.rule)
        else:
            e_step_count = sum(parallel_map(self._iterate_runs, self._divide_runs()))
        # A stalled run ends at its last candidate, and any other at the update of that candidate.
        is_stalled = states["status"] == kernels.STALLED
        firsts, stops = states["first_length"], states["length"] - is_stalled
        is_discarded = (states["status"] == kernels.CONVERGED) | (
            states["status"] == kernels.OUTRANKED
        )
        is_discarded &= histories[np.arange(len(stops)), stops - 1] < self._min_objectives
        (indices,) = ((stops > firsts) & ~is_discarded).nonzero()
        sums = accepted[indices, 1 - is_stalled[indices]]
        rows = zip(histories[indices], firsts[indices], stops[indices], strict=True)
        return FusedResult(
            indices,
            layout.run_m_step(sums, take_runs(self._params, indices)) if len(indices) else {},
            [history[first:stop].tolist() for history, first, stop in rows],
            [_STOP_REASONS.get(status) for status in states["status"].tolist()],
            e_step_count,
        )

    def _iterate_in_kernels(self, mixture: MixturePass, rule: MomentRule) -> int:
        """Iterate Gaussian mixtures without the GIL, and return the number of E-steps."""
        (run_count, size, _), sources = self._tables.shape, self._sources
        thresholds = self._progress.states["threshold"]
        is_float32 = gaussian_mixtures.can_use_float32(mixture.rows, size, sources, thresholds)
        is_float32 &= rule.indicator_count <= 1
        # Unused arguments still need their types, or the kernel would be compiled twice.
        no_rows = mixture.rows._replace(features=np.empty((0, 0, 0, 0), np.float32)), np.empty(0)
        float32_rows, scales = mixture.float32_rows if is_float32.any() else no_rows
        rows = mixture.rows, float32_rows, scales, is_float32
        starts = sources, self._tables, self._cancellations

        def iterate_runs(first: int) -> int:
            runs, workspace = np.arange(first, run_count, call_count), mixture.get_workspace(size)
            return gaussian_mixtures.iterate_runs(
                runs, *rows, *starts, rule, self._progress, workspace, workspace.view(np.float32)
            )

        cost = run_count * self._layout.estimate_cost(run_count)
        balanced_count = _CALLS_PER_THREAD * count_available_threads() * (cost > _MIN_STEP_COST)
        call_count = min(run_count, max(balanced_count, 1 + int(cost / _MAX_CALL_COST)))
        return sum(parallel_map(iterate_runs, range(call_count)))

    def _divide_runs(self) -> list[Array]:
        """Give each thread its own runs, because a step is too short to wake threads for."""
        layout, run_count = self._layout, len(self._sources)
        cost = run_count * layout.estimate_cost(run_count)
        groups = np.arange(run_count) // layout.pass_type.lane_count
        task_count = min(
            count_available_threads(), groups[-1] + 1, max(1, int(cost / _MIN_STEP_COST))
        )
        return [np.flatnonzero(groups % task_count == task) for task in range(task_count)]

    def _iterate_runs(self, active: Array) -> int:
        """Iterate the runs at the indices `active`, and return the number of E-steps."""
        layout, progress, e_step_count = self._layout, self._progress, 0
        estimator = _make_estimator(layout, self._params)
        tables, cancellations = self._tables[active], self._cancellations[active]
        candidates = np.zeros(tables.shape)
        with np.errstate(all="ignore"):  # An extrapolation can be infeasible, and is then rejected.
            while True:
                e_step_count += len(active)
                sources = self._sources[active]
                sums, log_likelihoods = layout.evaluate_tables(tables, cancellations, sources)
                count = kernels.review_candidates(
                    log_likelihoods, sums, progress, active, candidates
                )
                estimator.record_outcomes(progress.states)
                if not count:
                    return e_step_count
                active, tables, candidates = active[:count], tables[:count], candidates[:count]
                cancellations = estimator.estimate_tables(candidates, active, tables)


def _make_states(limits: FusedLimits) -> tuple[Array, Array]:
    """Return the state of each run, and a row that begins with its most recent objectives."""
    tails = [history[-CONVERGENCE_WINDOW:] for history in limits.histories]
    states = np.zeros(len(tails), dtype=kernels.RUN_STATE)
    states["first_length"] = states["length"] = list(map(len, tails))
    states["max_length"] = states["length"] + limits.max_counts
    states["threshold"], states["target"] = limits.thresholds, limits.targets
    histories = np.empty((len(tails), CONVERGENCE_WINDOW + max(limits.max_counts)))
    histories[:, :CONVERGENCE_WINDOW] = [
        tail + [0.0] * (CONVERGENCE_WINDOW - len(tail)) for tail in tails
    ]
    return states, histories


def _make_estimator(layout: TableLayout, params: Params) -> _TableEstimator:
    model, (features, *other_features) = layout.model, layout.feature_maps
    family, space = model.emission.groups[0].family, model.space
    has_fixed_entries = any(
        name not in model.latent.domains or space.initial_params[name][mask].any()
        for name, mask in space.fixed_masks.items()
    )
    if (
        isinstance(features, GaussianFeatures)
        and isinstance(family, Gaussian)
        and family.has_moment_estimates
        and type(model.latent) is layout.stacked_pass.plain_process_type
        and not (other_features or has_fixed_entries)
    ):
        floor = np.array(family.structure_.floor)
        rule = MomentRule(features.indicator_count, family.has_pooled_moments, floor)
        return _MomentEstimator(layout, params, rule)
    return _ModelEstimator(layout, params)
