"""Initialization, stopping rule and diagnostics of a state-space fit."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from softcount.core.types import Params, Rng
from softcount.engine.evaluator import Evaluator, Iterate
from softcount.engine.strategy import Degeneracy, Diagnostics, FitStrategy, Initializer
from softcount.models.statespace.mode_check import ModeCheck
from softcount.models.statespace.model import StateSpaceModel
from softcount.models.statespace.subspace import choose_horizon

_GROWTH_RATE_THRESHOLD = 1e-6


def make_strategy(model: StateSpaceModel, mode_check: ModeCheck | None) -> FitStrategy:
    """Return the strategy for `model`. With `mode_check`, a run stops when its modes converge."""
    diagnostics = _StateSpaceDiagnostics(model.channels.noiseless_log_likelihood, mode_check)
    return FitStrategy(
        initializer=_SubspaceInitializer(model),
        diagnostics=diagnostics,
        should_stop=diagnostics.should_stop,
    )


@dataclass(frozen=True)
class _SubspaceInitializer(Initializer[Evaluator]):
    """One subspace estimate by default. Further starts use random horizons."""

    model: StateSpaceModel

    def get_default_start_count(self, evaluator: Evaluator) -> int:
        return 1

    def generate_starts(self, evaluator: Evaluator, rng: Rng) -> Iterator[Params]:
        model, data = self.model, evaluator.data
        yield model.start(data, rng)
        min_horizon = math.ceil(model.n_states / model.n_channels)
        max_horizon = 2 * choose_horizon(data, model.n_states)
        while True:
            yield model.estimate_start(data, int(rng.integers(min_horizon, max_horizon + 1)))

    def propose_perturbations(
        self, params: Params, degeneracies: list[Degeneracy], evaluator: Evaluator, rng: Rng
    ) -> Iterator[Params]:
        """Yield nothing: parameters in different state bases cannot be interpolated."""
        return iter(())


@dataclass(frozen=True)
class _StateSpaceDiagnostics(Diagnostics[Evaluator]):
    """Reports noiseless data and unstable dynamics."""

    noiseless_log_likelihood: float
    mode_check: ModeCheck | None

    def _is_exact_fit(self, iterate: Iterate) -> bool:
        """Return whether the prediction errors are below the floor of the measurement noise."""
        return iterate.log_likelihood > self.noiseless_log_likelihood

    def should_stop(self, current: Iterate, candidate: Iterate) -> bool:
        """Stop at converged modes, or at an exact fit, after which steps fit rounding error."""
        gain = candidate.objective - current.objective
        return self._is_exact_fit(current) or bool(
            self.mode_check
            and self.mode_check.have_modes_converged(current.params, candidate.params, gain)
        )

    def find_degeneracies(self, iterate: Iterate, evaluator: Evaluator) -> list[Degeneracy]:
        return [Degeneracy("noiseless")] if self._is_exact_fit(iterate) else []

    def finalize_params(
        self, iterate: Iterate, degeneracies: list[Degeneracy], evaluator: Evaluator
    ) -> tuple[Params, list[str]]:
        if degeneracies:
            return iterate.params, [
                "the model predicts the data exactly, so the noise covariances and the "
                "log-likelihood are not meaningful; the data may be a time index, a deterministic "
                "function or a simulation without noise"
            ]
        growth_rate = np.abs(np.linalg.eigvals(iterate.params["transitions"])).max() - 1
        if growth_rate < _GROWTH_RATE_THRESHOLD:
            return iterate.params, []
        return iterate.params, [
            f"the dynamics are unstable: a state grows by {growth_rate:.3%} per step, so forecasts "
            "diverge; the data may have a trend"
        ]
