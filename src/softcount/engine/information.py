"""The observed information at an estimate, its inverse, and the delta method."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from softcount.core.errors import DataError
from softcount.core.stacking import unstack_runs
from softcount.core.tangents import TangentBasis
from softcount.core.types import Array, Params
from softcount.engine.derivatives import Differentiator, get_hessian_names
from softcount.engine.evaluator import Evaluator
from softcount.engine.loop import EMLoop
from softcount.engine.run import Budget

MAX_PARAMETER_COUNT = 1000
"""The information of more free parameters is refused."""

MAX_E_STEP_COUNT = 50_000

# A step of 0.01 standard errors has this second difference, unless rounding requires more.
_TARGET_DIFFERENCE = 1e-4
_RELATIVE_ROUNDING = 1e-9
_TARGET_RATIO = 30
_MAX_STEP_ROUNDS = 5
_MAX_STEP_GROWTH = 100
_MAX_MARGIN_FRACTION = 0.25
# An estimate is on a boundary within this margin if the log-likelihood is also nearly linear.
_MAX_BOUNDARY_MARGIN = 1e-3
_ZERO_MARGIN = 1e-12
_BOUNDARY_PROBE = 1e-6
_MIN_ONE_SIDED_OBSERVATION_COUNT = 5000  # With fewer, E-steps are cheap and curvature varies.
# Eigenvalues of the information with a unit diagonal.
_MIN_ONE_SIDED_EIGENVALUE = 1e-2
_WEAK_EIGENVALUE = 1e-3
_NULL_EIGENVALUE = 1e-6
_MAX_NULL_FRACTION = 0.05
_REFINEMENT_TOLERANCE = 1e-14
_REFINEMENT_ITERATIONS = 500


@dataclass(frozen=True, eq=False)
class Uncertainty:
    """The asymptotic covariance of an estimate.

    Attributes
    ----------
    basis : TangentBasis
        The P directions that are not on a boundary, scaled to steps for finite differences.
    boundary : TangentBasis
        The directions that are held, because the estimate is on a boundary.
    factor : ndarray of shape (P, R)
        The covariance along `basis` is ``factor @ factor.T``.
    null_space : ndarray of shape (P, P - R)
        Orthonormal columns along which the information is not positive.
    weights : ndarray of shape (P,)
        The square root of the diagonal of the information, by which `null_space` is multiplied.
    is_identified : bool
        Whether the known invariances of the model account for all of `null_space`.
    is_maximum : bool
        False if the information has a clearly negative eigenvalue.
    """

    basis: TangentBasis
    boundary: TangentBasis
    factor: Array
    null_space: Array
    weights: Array
    is_identified: bool
    is_maximum: bool

    def compute_jacobian(self, function: Callable[[Params], Array]) -> Array:
        """Return the Jacobian (M, P) along `basis` of a function with M values."""
        return _compute_jacobian(self.basis, function)

    def compute_error_factor(self, function: Callable[[Params], Array]) -> tuple[Array, Array]:
        """Apply the delta method to a function with M values.

        Returns
        -------
        factor : ndarray of shape (M, R)
            Of their covariance. A row is NaN if its value is unidentified or on a boundary.
        boundary_mask : ndarray of bool, shape (M,)
            The values that only the directions of `boundary` change.
        """
        factor = self.propagate_errors(self.compute_jacobian(function))
        probes = self.boundary.rescale_directions(np.full(len(self.boundary), _BOUNDARY_PROBE))
        effects = np.abs(_compute_jacobian(probes, function)).sum(axis=1)
        boundary_mask = np.linalg.norm(factor, axis=1) < effects
        factor[boundary_mask] = np.nan
        return factor, boundary_mask

    def compute_errors(self, function: Callable[[Params], Array]) -> Array:
        """Return the standard errors (M,) that correspond to `compute_error_factor`."""
        return np.linalg.norm(self.compute_error_factor(function)[0], axis=1)

    def propagate_errors(self, jacobian: Array) -> Array:
        """Return a factor (M, R) of the covariance of M quantities; NaN if one is unidentified."""
        normalized = jacobian / self.weights
        null_parts = np.linalg.norm(normalized @ self.null_space, axis=1)
        is_unidentified = null_parts > _MAX_NULL_FRACTION * np.linalg.norm(normalized, axis=1)
        factor = jacobian @ self.factor if self.factor.size else np.zeros((len(jacobian), 1))
        return np.where(is_unidentified[:, None], np.nan, factor)

    def to_sandwich(self, scores: Array, weights: Array) -> Self:
        """Return the robust form, from the `scores` (N, P) and `weights` of independent units."""
        whitened = scores @ self.factor
        whitened -= np.average(whitened, axis=0, weights=weights)
        whitened *= np.sqrt(weights)[:, None]
        values, vectors = np.linalg.eigh(whitened.T @ whitened)
        return replace(self, factor=self.factor @ vectors * np.sqrt(np.maximum(values, 0)))


def check_parameter_count(count: int) -> None:
    """Raise `DataError` if `count` exceeds `MAX_PARAMETER_COUNT`."""
    if count > MAX_PARAMETER_COUNT:
        raise DataError(
            f"the model has {count:,} free parameters, but the observed information is limited to "
            f"{MAX_PARAMETER_COUNT:,}; use the bootstrap"
        )


def compute_uncertainty(
    evaluator: Evaluator,
    params: Params,
    parameter_count: int | None = None,
    max_e_step_count: float = MAX_E_STEP_COUNT,
) -> Uncertainty:
    """Invert the observed information of the objective at its maximum, `params`.

    Parameters
    ----------
    evaluator : Evaluator
        Its model must have a `space`.
    params : dict of str to ndarray
    parameter_count : int, optional
        The number of identifiable parameters, if an invariance such as a rotation makes it less
        than the number of free entries.
    max_e_step_count : float, default 50,000

    Returns
    -------
    Uncertainty

    Raises
    ------
    DataError
        If there are too many parameters, or more than `max_e_step_count` E-steps are required.
    """
    model = evaluator.model
    assert model.space is not None
    check_parameter_count(free_count := model.space.count_free_parameters(model.unestimated_names))
    is_large = evaluator.n_observations >= _MIN_ONE_SIDED_OBSERVATION_COUNT
    is_one_sided = is_large and (parameter_count or free_count) >= free_count
    arguments = evaluator, max_e_step_count
    basis, boundary, information = _compute_information(*arguments, params, is_one_sided)
    direction_count = len(basis) + len(boundary)  # With the surplus ones of projected domains.
    invariance_count = max(direction_count - (parameter_count or direction_count), 0)
    weights, values, vectors = _decompose_information(information)
    is_weak = not invariance_count and (values < _WEAK_EIGENVALUE).any()
    is_one_sided &= not set(basis.names) <= set(get_hessian_names(model))
    if is_weak or (is_one_sided and (values < _MIN_ONE_SIDED_EIGENVALUE).any()):
        if is_weak:
            # On a ridge, the smallest eigenvalue is proportional to the remaining gradient.
            loop = EMLoop(evaluator, "accelerated")
            (run,) = loop.start_runs([params])
            loop.advance_runs([run], Budget(_REFINEMENT_ITERATIONS, _REFINEMENT_TOLERANCE, 2))
            params = run.iterate.params
        basis, boundary, information = _compute_information(*arguments, params, False)
        weights, values, vectors = _decompose_information(information)
    is_invariance = np.argsort(np.argsort(np.abs(values))) < invariance_count - len(boundary)
    is_null = is_invariance | (values < _NULL_EIGENVALUE)
    factor = vectors[:, ~is_null] / np.sqrt(values[~is_null]) / weights[:, None]
    is_maximum = bool((values[~is_invariance] > -_WEAK_EIGENVALUE).all())
    is_identified = bool(is_null.sum() <= invariance_count)
    null_space = vectors[:, is_null]
    return Uncertainty(basis, boundary, factor, null_space, weights, is_identified, is_maximum)


def _compute_jacobian(basis: TangentBasis, function: Callable[[Params], Array]) -> Array:
    if not len(steps := basis.directions):
        return np.zeros((len(function(basis.origin)), 0))
    points = unstack_runs(basis.displace_params(np.concatenate([steps, -steps])))
    forward, backward = np.split(np.array([function(point) for point in points]), 2)
    return (forward - backward).T / 2


def _decompose_information(information: Array) -> tuple[Array, Array, Array]:
    """Return the scales that give a unit diagonal, and the eigenvalues and vectors after that."""
    weights = np.sqrt(np.maximum(np.abs(np.diagonal(information)), _TARGET_DIFFERENCE / 1e3))
    values, vectors = np.linalg.eigh(information / np.outer(weights, weights))
    return weights, values, vectors


def _compute_information(
    evaluator: Evaluator, max_e_step_count: float, params: Params, is_one_sided: bool
) -> tuple[TangentBasis, TangentBasis, Array]:
    """Return the interior directions, the boundary directions and the information of the former."""
    model = evaluator.model
    assert model.space is not None
    full_basis = TangentBasis.from_space(model.space, params, model.unestimated_names)
    is_interior = full_basis.margins > _ZERO_MARGIN
    basis = full_basis.select(is_interior)
    differentiator = Differentiator(evaluator, basis, is_one_sided)
    slow_count = np.isin(basis.names, differentiator.gradient_names, invert=True).sum()
    if (count := 2 * len(basis) + slow_count * (slow_count - 1)) > max_e_step_count:
        raise DataError(
            f"the observed information of {len(basis):,} parameters requires {count:,} E-steps, "
            f"but the limit is {max_e_step_count:,.0f}; use the bootstrap"
        )
    target = max(_TARGET_DIFFERENCE, _RELATIVE_ROUNDING * abs(differentiator.log_likelihood))
    steps, diagonal, differences = _choose_steps(
        differentiator, basis, target, evaluator.n_observations
    )
    is_retained = (basis.margins > _MAX_BOUNDARY_MARGIN) | (-diagonal > target / _TARGET_RATIO)
    is_interior[is_interior] = is_retained
    basis = basis.rescale_directions(steps).select(is_retained)
    hessian = differentiator.complete_hessian(
        basis, diagonal[is_retained], differences[np.ix_(is_retained, is_retained)]
    )
    return basis, full_basis.select(~is_interior), -hessian


def _choose_steps(
    differentiator: Differentiator, basis: TangentBasis, target: float, observation_count: float
) -> tuple[Array, Array, Array]:
    """Return steps whose second differences are near `target`, and the differences at them."""
    max_steps = _MAX_MARGIN_FRACTION * np.minimum(basis.margins, 1)
    initial_steps = np.sqrt(target / observation_count * np.minimum(basis.margins, 1))
    initial_steps = np.minimum(initial_steps, max_steps)
    steps = initial_steps.copy()
    directions = basis.directions * initial_steps[:, None]
    diagonal, differences = np.zeros(len(basis)), np.zeros((len(basis), len(basis)))
    is_analytic, hessian = differentiator.compute_analytic_hessian()
    proposals, is_pending = steps, ~is_analytic
    for _ in range(_MAX_STEP_ROUNDS):
        if not is_pending.any():
            break
        steps = np.where(is_pending, proposals, steps)
        offsets = (basis.directions * steps[:, None])[is_pending]
        diagonal[is_pending], differences[is_pending] = differentiator.probe_offsets(
            offsets, directions
        )
        growth = np.sqrt(target / np.maximum(np.abs(diagonal), target / _MAX_STEP_GROWTH**2))
        proposals = np.minimum(steps * growth, max_steps)
        is_pending = (np.abs(np.log(growth**2)) > np.log(_TARGET_RATIO)) & (proposals != steps)
        is_pending &= ~is_analytic
    curvatures = np.maximum(np.abs(np.diagonal(hessian)), target)
    steps[is_analytic] = np.minimum(np.sqrt(target / curvatures), max_steps[is_analytic])
    differences *= steps / initial_steps
    differences[is_analytic] = differences[:, is_analytic].T
    hessian = hessian * np.outer(steps[is_analytic], steps[is_analytic])
    differences[np.ix_(is_analytic, is_analytic)] = hessian
    diagonal[is_analytic] = np.diagonal(hessian)
    return steps, diagonal, differences
