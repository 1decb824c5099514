"""Anderson acceleration, restricted so that it converges to the optimum that EM would reach.

The last few iterations give a low-dimensional linear model of the EM map. Along each of its
eigenvectors EM covers a constant fraction of the remaining distance per iteration, so the remaining
iterations are a geometric series. This differs from the textbook method in two ways. The sum is
limited to a maximum multiple of the EM step, which grows while proposals are accepted. And along a
direction in which EM diverges from a saddle point, the step leads away from that point, whereas the
textbook method would converge to it.
"""

from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from softcount.core.parameter_space import ParameterSpace
from softcount.core.stacking import replace_runs, take_runs
from softcount.core.types import Array, Params

_HISTORY_SIZE = 6
_INITIAL_STEP_FACTOR = 4.0
_RIDGE = 1e-10
_MAX_BACKOFF_EXPONENT = 30
_RUN_STATE = np.dtype(
    [
        ("depth", np.int64),  # The number of usable differences; negative during a backoff.
        ("rejection_count", np.int64),
        ("step_factor", np.float64),
        ("max_step_factor", np.float64),
    ]
)


class AndersonAcceleration:
    """Extrapolates a batch of runs beyond their EM updates. The runs do not affect each other.

    Parameters
    ----------
    space : ParameterSpace or None
    project : callable
        Maps stacked parameters to the feasible set, or returns None to reject at least one run.
    run_count : int
    """

    def __init__(
        self,
        space: ParameterSpace | None,
        project: Callable[[Params], Params | None],
        run_count: int,
    ) -> None:
        self._space = space
        self._project = project
        self._iterates: deque[Array] = deque(maxlen=_HISTORY_SIZE + 1)
        self._mapped_iterates: deque[Array] = deque(maxlen=_HISTORY_SIZE + 1)
        self._last_update: Params | None = None
        initial_state = (-1, 0, _INITIAL_STEP_FACTOR, _INITIAL_STEP_FACTOR)
        self._states = np.array([initial_state] * run_count, dtype=_RUN_STATE)

    def record_updates(self, params: Params, updates: Params) -> None:
        """Add the stacked `params` and their EM `updates` to the history."""
        is_known = params is self._last_update
        self._iterates.append(
            self._mapped_iterates[-1] if is_known else self._flatten_params(params)
        )
        self._mapped_iterates.append(self._flatten_params(updates))
        self._last_update = updates
        self._states["depth"] += 1

    def restart_run(self, index: int) -> None:
        """Discard the history of a run, so that it has no proposal until the update after next."""
        self._states["depth"][index] = -1

    def propose_params(self, params: Params, updates: Params) -> tuple[Params, Array]:
        """Return `updates` with some runs extrapolated, and the indices of those runs."""
        proposals, is_proposed = updates, np.zeros(len(self._states), dtype=bool)
        pending = [np.flatnonzero(self._states["depth"] > 0)]
        while pending:
            if not len(indices := pending.pop()):
                continue
            if (projected := self._try_extrapolation(indices, params)) is not None:
                proposals = replace_runs(proposals, indices, projected)
                is_proposed[indices] = True
            elif len(indices) > 1:  # Bisect, to isolate the runs that fail.
                pending += np.array_split(indices, 2)
            else:
                self._record_rejections(indices)
                self._states["depth"][indices] += 1  # The EM update takes no further E-step.
        return proposals, np.flatnonzero(is_proposed)

    def record_outcomes(self, indices: Array, is_accepted: Array) -> None:
        """Adapt the step limits of the runs at `indices`, whose proposals were evaluated."""
        states, accepted = self._states, indices[is_accepted]
        states["rejection_count"][accepted] = 0
        is_limited = states["step_factor"][accepted] > 0.99 * states["max_step_factor"][accepted]
        states["max_step_factor"][accepted[is_limited]] *= 2
        if len(accepted) < len(indices):
            self._record_rejections(indices[~is_accepted])

    def retain_runs(self, indices: Array) -> None:
        """Drop all runs except those at `indices`."""
        self._states, self._last_update = self._states[indices], None
        for history in (self._iterates, self._mapped_iterates):
            for position in range(len(history)):
                history[position] = history[position][indices]

    def to_state(self) -> dict[str, Any]:
        """Return the state for a checkpoint, as JSON values and arrays."""
        return {
            "iterates": list(self._iterates),
            "mapped_iterates": list(self._mapped_iterates),
            "states": self._states,
        }

    def restore_state(self, state: dict[str, Any]) -> None:
        """Restore the result of `to_state` in a new instance."""
        self._iterates.extend(state["iterates"])
        self._mapped_iterates.extend(state["mapped_iterates"])
        self._states = state["states"]

    def _try_extrapolation(self, indices: Array, params: Params) -> Params | None:
        runs = slice(None) if len(indices) == len(self._states) else indices
        try:
            with np.errstate(all="raise", under="ignore"):
                return self._project(
                    self._unflatten_params(self._extrapolate_iterates(runs), params, runs)
                )
        except (np.linalg.LinAlgError, FloatingPointError):
            return None

    def _extrapolate_iterates(self, runs: Array | slice) -> Array:
        states = self._states
        iterate, mapped = self._iterates[-1][runs], self._mapped_iterates[-1][runs]
        size = min(len(self._iterates) - 1, iterate.shape[1])
        basis = _compute_differences(self._iterates, size)[runs]
        mapped_basis = _compute_differences(self._mapped_iterates, size)[runs]
        # A run with a shorter history has zero vectors instead, which contribute nothing.
        is_unused = np.arange(size) >= states["depth"][runs, None]
        basis[is_unused] = mapped_basis[is_unused] = 0.0
        gram = basis @ basis.mT
        diagonal = gram.reshape(len(gram), -1)[:, :: size + 1]
        diagonal += _RIDGE * diagonal + is_unused
        # The Jacobian of the EM map and the current EM step, both in the coordinates of `basis`.
        products = basis @ mapped_basis.mT, basis @ (mapped - iterate)[:, :, None]
        solution = np.linalg.solve(gram, np.concatenate(products, axis=2))
        # NumPy returns real arrays if it can, which would make rounding depend on the other runs.
        eigenvalues, eigenvectors = (
            array.astype(np.complex128, copy=False) for array in np.linalg.eig(solution[:, :, :-1])
        )
        complements = 1 - eigenvalues
        fractions = np.maximum(np.abs(complements), 1 / states["max_step_factor"][runs, None])
        states["step_factor"][runs] = 1 / fractions.min(axis=1)
        factors = np.exp(-1j * (np.angle(complements) * (complements.real > 0))) / fractions
        coefficients = factors[:, :, None] * np.linalg.solve(eigenvectors, solution[:, :, -1:])
        steps = np.ascontiguousarray((eigenvectors @ coefficients).real.mT)
        return mapped + (steps @ mapped_basis)[:, 0]

    def _record_rejections(self, indices: Array) -> None:
        """Restart the linear model. Exponential backoff limits the E-steps lost to rejections."""
        states = self._states
        states["max_step_factor"][indices] = np.maximum(states["step_factor"][indices] / 2, 1.0)
        counts = states["rejection_count"][indices] + 1
        states["rejection_count"][indices] = counts
        exponents = np.minimum(counts - 2, _MAX_BACKOFF_EXPONENT)
        states["depth"][indices] = -1 - np.where(counts > 2, 1 << np.maximum(exponents, 0), 0)

    def _flatten_params(self, params: Params) -> Array:
        if self._space is not None:
            return self._space.flatten_params(params)
        blocks = [params[name].reshape(len(self._states), -1) for name in sorted(params)]
        return np.concatenate(blocks, axis=1)

    def _unflatten_params(self, vectors: Array, template: Params, runs: Array | slice) -> Params:
        """Invert `_flatten_params`. Arrays of `template` outside the space are unchanged."""
        if self._space is not None:
            return take_runs(template, runs) | self._space.unflatten_params(vectors)
        names = sorted(template)
        stops = np.cumsum([template[name][0].size for name in names[:-1]], dtype=int)
        return {
            name: block.reshape(len(vectors), *template[name].shape[1:])
            for name, block in zip(names, np.split(vectors, stops, axis=1), strict=True)
        }


def _compute_differences(history: deque[Array], count: int) -> Array:
    """Return the last `count` differences (R, count, P) of `history`, the newest first."""
    run_count, size = history[0].shape
    differences = np.empty((run_count, count, size))
    for lag in range(count):
        np.subtract(history[-1 - lag], history[-2 - lag], out=differences[:, lag])
    return differences
