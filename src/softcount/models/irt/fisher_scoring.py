"""The M-step of the items: Fisher scoring on the expected counts, for all items at once."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import xlog1py, xlogy

from softcount.core.types import Array
from softcount.models.irt.curves import ItemCurves
from softcount.models.irt.links import Link

MAX_SLOPE = 20.0
"""The bound on the magnitude of a slope. That of a duplicated item would be infinite."""

_MAX_STEPS = 10
_MAX_HALVINGS = 30
# After a step with less predicted gain per response, the next would gain about its square.
_STEP_TOLERANCE = 1e-3
_RELATIVE_EPSILON = 1e-14
_RIDGE = 1e-10


@dataclass(frozen=True, eq=False)
class FisherScoring:
    """Maximizes the expected complete-data objective of J items with up to C levels.

    Attributes
    ----------
    free_mask : ndarray of bool
        The entries of `ItemCurves.values` to optimize.
    has_shared_slope : bool
    prior_counts : ndarray of shape (2, J), or None
        The pseudocounts of correct and of incorrect guesses for each item.
    """

    free_mask: Array
    has_shared_slope: bool
    prior_counts: Array | None

    def compute_log_priors(self, curves: ItemCurves) -> Array:
        """Return the log prior (J,) of each item, up to a constant."""
        if self.prior_counts is None:
            return np.zeros(len(self.free_mask))
        correct, incorrect = self.prior_counts
        return xlogy(correct, curves.guessing) + xlog1py(incorrect, -curves.guessing)

    def fit_curves(self, curves: ItemCurves, counts: Array, nodes: Array) -> ItemCurves:
        """Fit the `counts` (J, C, Q) of each response at `nodes` (Q, D), starting from `curves`."""
        link, objectives = self._evaluate_curves(curves, counts, nodes)
        for _ in range(_MAX_STEPS):
            step, decrement = self._compute_step(curves, link, counts, nodes)
            min_objectives = objectives - _RELATIVE_EPSILON * np.abs(objectives)
            # Backtrack on each item's step, so that the objective never decreases.
            for _ in range(_MAX_HALVINGS):
                candidate = replace(curves, values=curves.values + step)
                link, objectives = self._evaluate_curves(candidate, counts, nodes)
                if not (is_worse := ~(objectives >= min_objectives)).any():
                    break
                step[is_worse] /= 2
            else:
                step[is_worse] = 0.0
                return replace(curves, values=curves.values + step)
            curves = candidate
            if decrement <= _STEP_TOLERANCE * counts.sum():
                break
        return curves

    def _evaluate_curves(
        self, curves: ItemCurves, counts: Array, nodes: Array
    ) -> tuple[Link, Array]:
        """Return the link and each item's objective; with a shared slope, the total for each."""
        link = curves.evaluate_abilities(nodes)
        objectives = np.vecdot(counts, link.log_probabilities).sum(axis=1)
        objectives += self.compute_log_priors(curves)
        objectives[~curves.valid_mask] = -np.inf
        if self.has_shared_slope:
            objectives[:] = objectives.sum()
        return link, objectives

    def _compute_step(
        self, curves: ItemCurves, link: Link, counts: Array, nodes: Array
    ) -> tuple[Array, float]:
        """Return the Newton step for `curves.values`, and twice its predicted gain."""
        gradient, information = self._compute_gradient_and_information(curves, link, counts, nodes)
        # The Schur complement leaves equations for the slopes, which can be pooled or bounded.
        count = nodes.shape[1]
        coupling = information[:, count:, :count]
        right_sides = np.concatenate([gradient[:, count:, None], coupling], axis=2)
        solution = np.linalg.solve(information[:, count:, count:], right_sides)
        reductions = coupling.mT @ solution
        slope_gradient = gradient[:, :count, None] - reductions[:, :, :1]
        slope_information = information[:, :count, :count] - reductions[:, :, 1:]
        if self.has_shared_slope:
            slope_gradient, slope_information = slope_gradient.sum(0), slope_information.sum(0)
        slope_step = np.linalg.solve(slope_information, slope_gradient)[..., 0]
        bound = np.maximum(np.abs(curves.slopes), MAX_SLOPE)
        slope_step = np.clip(slope_step, -bound - curves.slopes, bound - curves.slopes)
        conditional_step = solution[:, :, 0] - np.vecdot(solution[:, :, 1:], slope_step[:, None])
        step = np.concatenate([slope_step, conditional_step], axis=1) * self.free_mask
        return step, float((step * gradient).sum())

    def _compute_gradient_and_information(
        self, curves: ItemCurves, link: Link, counts: Array, nodes: Array
    ) -> tuple[Array, Array]:
        derivatives, count = link.compute_derivatives(counts), nodes.shape[1]
        gradient = np.hstack([derivatives.predictor_gradient @ nodes, derivatives.gradient])
        information = np.empty((*gradient.shape, gradient.shape[1]))
        products = (nodes.T[:, None] * nodes.T).reshape(-1, len(nodes))
        slope_information = derivatives.predictor_information @ products.T
        information[:, :count, :count] = slope_information.reshape(-1, count, count)
        information[:, count:, :count] = derivatives.cross_information @ nodes
        information[:, :count, count:] = information[:, count:, :count].mT
        information[:, count:, count:] = derivatives.information
        if self.prior_counts is not None:
            has_prior = self.free_mask[:, -1]
            correct, incorrect = self.prior_counts[:, has_prior]
            guessing = curves.guessing[has_prior]
            gradient[has_prior, -1] += correct / guessing - incorrect / (1 - guessing)
            information[has_prior, -1, -1] += (
                correct / guessing**2 + incorrect / (1 - guessing) ** 2
            )
        information *= self.free_mask[:, :, None] & self.free_mask[:, None]
        diagonal = np.einsum("jii->ji", information)
        diagonal += _RIDGE * (diagonal + _RIDGE)
        return gradient * self.free_mask, information
