"""The likelihood of a mixed model, in the form that `engine.information` differentiates."""

import copy
from typing import Self

import numpy as np

from softcount.core.coefficients import Coefficients, TermBasis
from softcount.core.types import Array, Params, Stats
from softcount.models.variance.data import DecorrelatedData
from softcount.models.variance.equations import make_symmetric_basis
from softcount.models.variance.model import VarianceModel, get_factors


class ProfileModel(VarianceModel):
    """The likelihood of the variances, in which the coefficients are at their optimum."""

    unestimated_names: tuple[str, ...] = ("coefficients",)

    def n_observations(self, data: DecorrelatedData) -> float:
        """Return a count that scales the first steps of the differences for every variance.

        The information of the residual grows with the records, and that of a term with its levels.
        """
        level_count = max(len(term.record_counts) for term in data.terms)
        return float(np.sqrt(data.n_records * min(level_count, data.n_records)))

    def e_step(self, params: Params, shard: DecorrelatedData) -> tuple[Stats, float]:
        """Add the gradient for each variance parameter NAME, as the statistic "NAME gradient"."""
        equations = self.solve_equations(params, shard)
        stats, log_likelihood = super().e_step(
            params | {"coefficients": equations.coefficients}, shard
        )
        entries = iter(stats["gradient"])
        for name, factor in zip(self.variance_names, get_factors(shard), strict=True):
            basis = make_symmetric_basis(len(factor))
            gradient = sum(next(entries) * matrix / matrix.sum() for matrix in basis)
            stats[f"{name} gradient"] = factor.T @ gradient @ factor
        return stats, log_likelihood

    def compute_gradient(self, params: Params, stats: Stats) -> Params:
        """Return the gradient of the profile log-likelihood."""
        gradient = {name: stats[f"{name} gradient"] for name in self.variance_names}
        return gradient | {"coefficients": np.zeros(len(params["coefficients"]))}


class InformationModel(ProfileModel):
    """Adds the information of the coefficients given the variances, Xᵀ V⁻¹ X.

    That is the convention of lme4 and statsmodels. The two sets are asymptotically independent.
    """

    unestimated_names = ()
    hessian_names = ("coefficients",)

    @classmethod
    def from_model(cls, model: VarianceModel, data: DecorrelatedData) -> Self:
        """Fix the collinear coefficients, and move the others along orthogonal directions."""
        space, is_fixed = copy.copy(model.space), ~data.basis.free_mask
        coordinates = data.basis.to_coordinates(np.eye(size := len(is_fixed)))
        factor = np.linalg.qr(np.vstack([coordinates, np.diag(1.0 * is_fixed)]), mode="r")
        basis = TermBasis(list(map(str, range(size))), np.asarray(factor), np.zeros(size))
        scale = np.sqrt(data.ols_residual_variance * data.n_records)
        space.domains = space.domains | {"coefficients": Coefficients((size,), scale, basis=basis)}
        space.fixed_masks = space.fixed_masks | {"coefficients": is_fixed}
        return cls(space=space, is_restricted=model.is_restricted)

    def compute_hessian(self, params: Params, directions: Params, data: DecorrelatedData) -> Array:
        """Return the Hessian along `directions` of the coefficients."""
        equations = self.solve_equations(params, data)
        whitened = equations.whiten_coefficients(directions["coefficients"].T)
        return -whitened.T @ whitened
