"""Average-information Newton steps, constrained to positive semidefinite covariances."""

from collections.abc import Sequence

import numpy as np

from softcount.core.types import Array, Params
from softcount.engine.evaluator import Evaluator, Iterate
from softcount.engine.step_rules import StepContext, StepRule
from softcount.models.variance.equations import make_symmetric_basis
from softcount.models.variance.identifiability import expand_to_entries
from softcount.models.variance.model import VarianceModel
from softcount.models.variance.terms import RESIDUAL_NAME

# While EM changes a variance by more than this fraction, it is faster than Newton's method.
_MAX_EM_CHANGE = 0.3
_MIN_RESIDUAL_FRACTION = 0.03  # Of its current value, after one step.
_MIN_INFORMATION, _RIDGE = 1e-6, 1e-8
_ZERO_TOLERANCE = 1e-9
_MAX_CUT_COUNT = 50
_STATIONARY_GAIN_PER_RECORD = 1e-17
_RELATIVE_ROUNDING_ERROR = 1e-14
_MAX_ROUNDING_GAIN = 1e-6


class NewtonStep(StepRule):
    """Maximizes the quadratic model of the likelihood in the variances.

    EM converges sublinearly to a variance of 0 or a correlation of 1; this step reaches them.

    Parameters
    ----------
    model : VarianceModel
    step_length : float
        The fraction of the step that is proposed. Rules with decreasing lengths are a line search.
    evaluator : Evaluator
    """

    def __init__(self, model: VarianceModel, step_length: float, evaluator: Evaluator) -> None:
        self._model, self._step_length, self._data = model, step_length, evaluator.data

    def propose_params(self, context: StepContext) -> Params | None:
        model, data, stats = self._model, self._data, context.current.stats
        covariances = model.to_covariances(context.current.params, data)
        updates = model.to_covariances(context.em_update, data)
        if not model.free_variance_mask.any() or any(
            abs(np.trace(update - covariance)) > _MAX_EM_CHANGE * np.trace(covariance)
            for covariance, update in zip(covariances, updates, strict=True)
        ):
            return context.em_update
        targets, gain = self._maximize_quadratic(
            covariances, stats["gradient"], stats["information"]
        )
        params = context.current.params | {"coefficients": stats["coefficients"]}
        # A full step with a very small gain is rejected only because of rounding errors.
        is_full = self._step_length == 1
        if gain > (_STATIONARY_GAIN_PER_RECORD * data.n_records if is_full else _MAX_ROUNDING_GAIN):
            moved = [
                (1 - self._step_length) * covariance + self._step_length * target
                for covariance, target in zip(covariances, targets, strict=True)
            ]
            params |= model.from_covariances(moved, data)
        return model.project(params)

    def review_candidate(self, context: StepContext, candidate: Iterate | None) -> bool:
        objective = context.current.objective
        tolerance = _RELATIVE_ROUNDING_ERROR * abs(objective)
        return candidate is not None and candidate.objective >= objective - tolerance

    def _maximize_quadratic(
        self, covariances: Sequence[Array], gradient: Array, information: Array
    ) -> tuple[list[Array], float]:
        """Return the feasible covariances with the largest predicted gain, and that gain."""
        variance, sizes = covariances[-1].item(), [len(item) for item in covariances]
        scales = [
            np.trace(covariance) + variance * term.unit_variance
            for covariance, term in zip(covariances, self._data.terms, strict=False)
        ]
        scales.append(variance + self._data.ols_residual_variance)
        is_free = expand_to_entries(self._model.free_variance_mask, sizes)
        diagonal = np.diag(information)
        diagonal = np.maximum(diagonal, _MIN_INFORMATION / expand_to_entries(scales, sizes) ** 2)
        units = np.diag(diagonal**-0.5)[:, is_free]
        curvature = units.T @ information @ units
        np.fill_diagonal(curvature, 1.0)
        values, vectors = np.linalg.eigh(curvature)
        transform = units @ vectors / np.sqrt(np.maximum(values, _RIDGE))

        floor = getattr(self._model.space.domains[RESIDUAL_NAME], "lower_bound", 0.0)
        bound = min(max(floor, _MIN_RESIDUAL_FRACTION * variance), variance)
        tolerances = [_ZERO_TOLERANCE * scale for scale in [*scales[:-1], variance]]
        unconstrained = transform.T @ gradient
        slacks, step = _project_step(
            [*covariances[:-1], covariances[-1] - bound], tolerances, transform, unconstrained
        )
        return [*slacks[:-1], slacks[-1] + bound], float(step @ (unconstrained - step / 2))


def _project_step(
    matrices: Sequence[Array], tolerances: Sequence[float], transform: Array, target: Array
) -> tuple[list[Array], Array]:
    """Find the step nearest to `target` that leaves `matrices` positive semidefinite.

    A step adds ``transform @ step`` to their lower triangles. Each negative eigenvector v adds the
    linear constraint vᵀ matrix v ≥ 0 (a cutting plane), and the resulting least-distance problem is
    solved by non-negative least squares. Return the updated matrices and the step.
    """
    bases = [make_symmetric_basis(len(matrix)) for matrix in matrices]
    transforms = np.split(transform, np.cumsum([len(basis) for basis in bases])[:-1])
    step, cuts = target, list[Array]()
    for _ in range(_MAX_CUT_COUNT):
        updated, cut_count = [], len(cuts)
        for matrix, basis, rows, tolerance in zip(
            matrices, bases, transforms, tolerances, strict=True
        ):
            values, vectors = np.linalg.eigh(matrix + np.tensordot(rows @ step, basis, 1))
            updated.append(vectors * (values * (values > tolerance)) @ vectors.T)
            for vector in vectors.T[values < -tolerance] if rows.any() else ():
                normal = basis @ vector @ vector @ rows
                violation = -vector @ matrix @ vector - normal @ target
                cuts.append(np.r_[normal, violation] / np.linalg.norm(normal))
        if len(cuts) == cut_count:
            break
        from scipy.optimize import nnls  # Slow to import, and needed only at a boundary.

        system = np.array(cuts).T
        system[-1] /= (distance := np.abs(system[-1]).max())
        right_side = np.eye(len(system))[-1]
        residual = system @ nnls(system, right_side, maxiter=100 * len(cuts))[0] - right_side
        step = target - distance * residual[:-1] / residual[-1]
    return updated, step
