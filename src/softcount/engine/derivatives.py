"""The gradient and the Hessian of the log-likelihood, from batches of E-steps.

By Fisher's identity, the statistics of an E-step determine the gradient. Differences of the
gradient then give the Hessian of P parameters in P E-steps, or in 2P if they are central. For the B
parameters whose gradient the model does not supply, second differences of the log-likelihood take
B(B - 1) more. The parameters whose Hessian the model supplies take none.
"""

from collections.abc import Callable, Iterator
from typing import Any, Protocol, runtime_checkable

import numpy as np

from softcount.core.stacking import is_stackable, unstack_runs
from softcount.core.tangents import TangentBasis
from softcount.core.types import Array, Params, Stats
from softcount.engine.evaluator import MANY_RUNS, Evaluator, RunSelection
from softcount.engine.model import SupportsInformation

_BATCH_SIZE = 256
_GRADIENT_TOLERANCE = 0.02
# One-sided differences have errors of first order, so their steps are shorter.
_ONE_SIDED_FRACTION, _ONE_SIDED_TOLERANCE = 0.1, 1e-3


@runtime_checkable
class SupportsGradient(Protocol):
    """A model that differentiates its log-likelihood analytically."""

    def compute_gradient(self, params: Params, stats: Stats) -> Params:
        """Return the gradient for any subset of the parameters, from the E-step at `params`."""


@runtime_checkable
class SupportsHessian(SupportsGradient, Protocol):
    """A model that also has the second derivatives for the parameters `hessian_names`."""

    hessian_names: tuple[str, ...]

    def compute_hessian(self, params: Params, directions: Params, data: Any) -> Array:
        """Return the Hessian (A, A) of the log-likelihood along A stacked `directions`."""


def get_hessian_names(model: object) -> tuple[str, ...]:
    """Return the parameters whose second derivatives `model` supplies."""
    return model.hessian_names if isinstance(model, SupportsHessian) else ()


class Differentiator:
    """Evaluates the log-likelihood and its gradient near the origin of a basis.

    Parameters
    ----------
    evaluator : Evaluator
    basis : TangentBasis
    is_one_sided : bool
        Whether four digits suffice, so that differences of a complete gradient can be one-sided.

    Attributes
    ----------
    log_likelihood : float
        The value at the origin.
    gradient_names : list of str
        The parameters whose gradient follows from the statistics of an E-step.
    """

    def __init__(self, evaluator: Evaluator, basis: TangentBasis, is_one_sided: bool) -> None:
        self._evaluator, self._model, self._basis = evaluator, evaluator.model, basis
        no_offset = np.zeros((1, basis.directions.shape[1]))
        ((params, stats, self.log_likelihood),) = self._iter_e_steps(no_offset)
        names: list[str] = []
        if isinstance(self._model, SupportsGradient):
            gradient = self._model.compute_gradient(params, stats)
            names, self._gradient = list(gradient), basis.flatten_params(gradient)
        elif isinstance(self._model, SupportsInformation):
            names = list(params)
        self.gradient_names = [name for name in names if name not in basis.projections]
        # Checking a runtime protocol takes longer than a small E-step.
        self._has_gradient = isinstance(self._model, SupportsGradient)
        is_complete = self._has_gradient and set(basis.names) <= set(self.gradient_names)
        self._is_one_sided = is_one_sided and is_complete

    def compute_analytic_hessian(self) -> tuple[Array, Array]:
        """Return a mask of the directions whose Hessian the model supplies, and that Hessian."""
        model, basis = self._model, self._basis
        if not (mask := np.isin(basis.names, get_hessian_names(model))).any():
            return mask, np.zeros((0, 0))
        assert isinstance(model, SupportsHessian)
        directions = basis.unflatten_params(basis.directions[mask])
        return mask, model.compute_hessian(basis.origin, directions, self._evaluator.data)

    def probe_offsets(self, offsets: Array, directions: Array) -> tuple[Array, Array]:
        """Take differences with each of the M steps in `offsets` (M, n_entries).

        Returns
        -------
        second_differences : ndarray of shape (M,)
            Of the log-likelihood.
        gradient_differences : ndarray of shape (M, P)
            Of its derivatives along the P `directions`, for one step.
        """
        diagonal, differences = np.zeros(len(offsets)), np.zeros((len(offsets), len(directions)))
        is_pending = np.ones(len(offsets), dtype=bool)
        if self._is_one_sided:
            diagonal, changes = self._probe_forward(offsets)
            differences, expected = changes @ directions.T, np.vecdot(changes, offsets)
            is_pending = ~np.isclose(diagonal, expected, rtol=_ONE_SIDED_TOLERANCE, atol=0)
        if is_pending.any():
            results = self._probe_central(offsets[is_pending], directions)
            diagonal[is_pending], differences[is_pending] = results
        return diagonal, differences

    def _probe_forward(self, offsets: Array) -> tuple[Array, Array]:
        """Return the second differences, and the changes (M, n_entries) of the gradient."""
        model: Any = self._model
        values, gradients, fraction = [], [], _ONE_SIDED_FRACTION
        for params, stats, value in self._iter_e_steps(fraction * offsets):
            values.append(value - self.log_likelihood)
            gradients.append(self._basis.flatten_params(model.compute_gradient(params, stats)))
        remainders = np.array(values) - fraction * offsets @ self._gradient
        return 2 * remainders / fraction**2, (np.array(gradients) - self._gradient) / fraction

    def _probe_central(self, offsets: Array, directions: Array) -> tuple[Array, Array]:
        values, gradients = [], []
        for params, stats, value in self._iter_e_steps(np.concatenate([offsets, -offsets])):
            values.append(value - self.log_likelihood)
            gradients.append(self._compute_gradient(params, stats, directions))
        forward, backward = np.split(np.array(gradients), 2)
        return np.reshape(values, (2, -1)).sum(axis=0), (forward - backward) / 2

    def complete_hessian(self, basis: TangentBasis, diagonal: Array, differences: Array) -> Array:
        """Return the Hessian of the objective along `basis`, from `probe_offsets`."""
        # The gradient is not used where it contradicts the log-likelihood, as it would if a
        # subclass changed the meaning of a parameter.
        has_gradient = np.isin(basis.names, self.gradient_names) & np.isclose(
            np.diagonal(differences), diagonal, rtol=_GRADIENT_TOLERANCE, atol=0
        )
        known = differences * has_gradient
        hessian = (known + known.T) / np.maximum(has_gradient[:, None] + 1.0 * has_gradient, 1)
        hessian[np.ix_(~has_gradient, ~has_gradient)] = _compute_second_differences(
            self._compute_likelihood_changes,
            basis.directions[~has_gradient],
            diagonal[~has_gradient],
        )
        return hessian + self._compute_prior_hessian(basis.directions)

    def _iter_e_steps(self, offsets: Array) -> Iterator[tuple[Params, Stats, float]]:
        for start in range(0, len(offsets), _BATCH_SIZE):
            stacked = self._basis.displace_params(offsets[start : start + _BATCH_SIZE])
            runs = unstack_runs(stacked)
            if is_stackable(self._model):
                selection = RunSelection(np.zeros(len(runs), dtype=np.intp), MANY_RUNS)
                stats, values = self._evaluator.evaluate_stacked(stacked, selection)
                yield from zip(runs, unstack_runs(stats), values.tolist(), strict=True)
            else:
                for params, result in zip(runs, self._evaluator.evaluate(runs), strict=True):
                    yield params, *result

    def _compute_likelihood_changes(self, offsets: Array) -> Array:
        return np.array([value for *_, value in self._iter_e_steps(offsets)]) - self.log_likelihood

    def _compute_gradient(self, params: Params, stats: Stats, directions: Array) -> Array:
        model: Any = self._model
        if self._has_gradient:
            return directions @ self._basis.flatten_params(model.compute_gradient(params, stats))
        if not self.gradient_names:
            return np.zeros(len(directions))
        offset = self._basis.flatten_params(params) - self._basis.flatten_params(self._basis.origin)
        points = self._basis.displace_params(offset + np.concatenate([directions, -directions]))
        values = [model.expected_log_likelihood(run, stats, params) for run in unstack_runs(points)]
        return np.subtract(*np.reshape(values, (2, -1))) / 2

    def _compute_prior_hessian(self, directions: Array) -> Array:
        hessian = np.zeros((len(directions), len(directions)))
        if not (centre := self._model.log_prior(self._basis.origin)):
            return hessian

        def compute_changes(offsets: Array) -> Array:
            runs = unstack_runs(self._basis.displace_params(offsets))
            return np.array([self._model.log_prior(run) for run in runs]) - centre

        diagonal = compute_changes(directions) + compute_changes(-directions)
        mask = diagonal != 0
        hessian[np.ix_(mask, mask)] = _compute_second_differences(
            compute_changes, directions[mask], diagonal[mask]
        )
        return hessian


def _compute_second_differences(
    compute_changes: Callable[[Array], Array], directions: Array, diagonal: Array
) -> Array:
    """Return the Hessian with this `diagonal`, from two evaluations for each pair of directions."""
    hessian = np.diag(diagonal)
    all_rows, all_columns = np.tril_indices(len(directions), -1)
    for start in range(0, len(all_rows), _BATCH_SIZE):
        rows, columns = (item[start : start + _BATCH_SIZE] for item in (all_rows, all_columns))
        offsets = directions[rows] + directions[columns]
        sums = compute_changes(offsets) + compute_changes(-offsets)
        hessian[rows, columns] = (sums - diagonal[rows] - diagonal[columns]) / 2
        hessian[columns, rows] = hessian[rows, columns]
    return hessian
