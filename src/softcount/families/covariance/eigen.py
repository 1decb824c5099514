"""Covariances whose volume, shape or orientation is equal in all components.

A covariance is ``volume * axes.T @ diag(shape) @ axes``, where the product of `shape` is 1. The
three letters of a code say whether each factor is Equal, Variable or the Identity.

In this module, covariances have shape (..., K, D) if the orientation is the identity, and otherwise
(..., K, D, D). The leading axes index runs.
"""

from dataclasses import dataclass

import numpy as np

from softcount.core.domains import COLUMN_AXIS, Covariance, Domain, Positive
from softcount.core.errors import DataError, Option
from softcount.core.types import Array, Params
from softcount.families.base import COLUMNWISE_AXES, safe_divide
from softcount.families.covariance import constraints, eigen_kernels
from softcount.families.covariance.dependencies import Dependencies
from softcount.families.covariance.prior import CovariancePrior
from softcount.families.covariance.structures import (
    CovarianceStructure,
    DiagonalCovariance,
    FullCovariance,
    SphericalCovariance,
)
from softcount.runtime.jit import as_read_only

# An M-step without a closed form is this many cycles of conditional maximization.
_CYCLE_COUNT = 2
# Relative to the standard deviations. It accepts published values with four significant digits.
_STRUCTURE_TOLERANCE = 1e-2
# Above this many columns, LAPACK supplies eigenvectors, and Jacobi rotations only refine them.
_MAX_UNPRECONDITIONED_SIZE = 8
_NO_EIGENVECTORS = np.empty((0, 0, 0, 0))


@dataclass(frozen=True, eq=False)
class EigenConstraint:
    """The set of covariances with the three-letter `code` and variances above `floor` (D,)."""

    code: str
    floor: Array

    @property
    def is_correlated(self) -> bool:
        """Whether the covariances are matrices, not variances."""
        return self.code[2] != "I"

    def count_parameters(self, n_components: int) -> int:
        """Return the degrees of freedom of `n_components` covariances."""
        size, repeats = len(self.floor), {"I": 0, "E": 1, "V": n_components}
        factor_sizes = 1, size - 1, size * (size - 1) // 2
        return sum(repeats[c] * count for c, count in zip(self.code, factor_sizes, strict=True))

    def apply_floor(self, covariances: Array) -> Array:
        """Raise `covariances` to the floor. The result is the same object if none is near it."""
        if self.is_correlated:
            return constraints.clip_eigenvalues(covariances, self.floor)
        is_low = covariances <= constraints.FLOOR_TOLERANCE * self.floor
        return np.maximum(covariances, self.floor) if is_low.any() else covariances

    def project(self, covariances: Array) -> Array:
        """Return nearby covariances that satisfy the constraint."""
        floored = self.apply_floor(covariances)
        counts = np.ones((*floored.shape[: -1 - self.is_correlated], 1))
        return self.apply_floor(self._run_cycles(floored, counts, floored, cycle_count=0))

    def maximize_likelihood(self, estimates: Array, counts: Array, current: Array) -> Array:
        """Return constrained covariances whose likelihood is at least that of `current`.

        Parameters
        ----------
        estimates : ndarray
            The unconstrained estimates, which may be singular.
        counts : ndarray of shape (..., K, 1)
            Positive.
        current : ndarray
            The starting point of the factors that have no closed form.
        """
        updated = self._run_cycles(estimates, counts, current, _CYCLE_COUNT)
        if self.is_correlated:
            is_low = constraints.find_near_floor(updated, self.floor)
        else:
            is_low = ~np.min(updated > constraints.FLOOR_TOLERANCE * self.floor, axis=-1)
        if is_low.any():
            runs = is_low.any(axis=-1)
            updated[runs] = self._maximize_at_floor(estimates[runs], counts[runs], current[runs])
        return updated

    def _maximize_at_floor(self, estimates: Array, counts: Array, current: Array) -> Array:
        """Fit the floored `estimates`, and keep `current` in the runs where that is better."""
        updated = self._run_cycles(self.apply_floor(estimates), counts, current, _CYCLE_COUNT)
        updated = self.apply_floor(updated)
        old, new = (self._compute_losses(item, estimates, counts) for item in (current, updated))
        updated[new > old] = current[new > old]
        return updated

    def _run_cycles(
        self, estimates: Array, counts: Array, current: Array, cycle_count: int
    ) -> Array:
        """Call the kernel, which ignores the floor."""
        rule, out = eigen_kernels.VARIANCE_RULES.index(self.code[:2]), np.empty(estimates.shape)
        shape = (-1, *out.shape[-2 - self.is_correlated :])
        estimates, current = (as_read_only(array.reshape(shape)) for array in (estimates, current))
        arguments = estimates, as_read_only(counts.reshape(shape[:2])), current, cycle_count
        if not self.is_correlated:
            eigen_kernels.fit_diagonals(rule, *arguments, out.reshape(shape))
            return out
        has_common_axes, eigenvectors = self.code[2] == "E" and shape[1] > 1, _NO_EIGENVECTORS
        if shape[-1] > _MAX_UNPRECONDITIONED_SIZE and not has_common_axes and self.code[1] == "E":
            eigenvectors = np.ascontiguousarray(
                np.linalg.eigh(np.where(np.isfinite(estimates), estimates, 0.0)).eigenvectors
            )
        eigen_kernels.fit_matrices(
            rule, has_common_axes, *arguments, eigenvectors, out.reshape(shape)
        )
        return out

    def _compute_losses(self, covariances: Array, estimates: Array, counts: Array) -> Array:
        """Return -2 times the expected log-likelihood of each run, up to a constant."""
        if self.is_correlated:
            signs, log_determinants = np.linalg.slogdet(covariances)
            regular = np.where(signs[..., None, None] > 0, covariances, np.eye(len(self.floor)))
            traces = np.einsum("...ii", np.linalg.solve(regular, estimates))
            terms = np.where(signs > 0, traces + log_determinants, np.inf)
        else:
            terms = (estimates / covariances + np.log(covariances)).sum(axis=-1)
        return (counts[..., 0] * terms).sum(axis=-1)


@dataclass(frozen=True, eq=False, kw_only=True)
class _ConstrainedDomain(Domain):
    constraint: EigenConstraint

    couples_components = True

    def validate_value(self, name: str, value: Array) -> None:
        super().validate_value(name, value)
        constraint = self.constraint
        if constraint.apply_floor(value) is not value:
            return  # The floor takes precedence over the structure.
        magnitudes = value
        if constraint.is_correlated:
            deviations = np.sqrt(np.diagonal(value, axis1=-2, axis2=-1))
            magnitudes = deviations[..., :, None] * deviations[..., None, :]
        if (np.abs(constraint.project(value) - value) > _STRUCTURE_TOLERANCE * magnitudes).any():
            raise DataError(
                f"{name} does not satisfy the constraints of ",
                Option("covariance", constraint.code),
            )

    def count_free(self, fixed_mask: Array) -> int:
        return 0 if fixed_mask.all() else self.constraint.count_parameters(self.shape[0])

    def clip_to_bounds(self, value: Array) -> Array:
        return self.constraint.project(value)


class _ConstrainedVariances(_ConstrainedDomain, Positive):
    """Variances (K, D) that satisfy `constraint`."""


class _ConstrainedMatrices(_ConstrainedDomain, Covariance):
    """Matrices (K, D, D) that satisfy `constraint`."""


class EigenCovariance(CovarianceStructure):
    """`covariances` has shape (K, D) if `code` ends in I, and otherwise (K, D, D).

    Parameters
    ----------
    code : str
        Three letters, of which at least one is E.
    scale, prior, floor
        As for `CovarianceStructure`.
    """

    couples_components = True
    supports_stacking = True

    def __init__(
        self,
        code: str,
        scale: Array,
        prior: CovariancePrior | None = None,
        floor: Array | None = None,
    ) -> None:
        self.is_correlated = code[2] != "I"
        # The structure without the equality constraints.
        free_class = FullCovariance if self.is_correlated else DiagonalCovariance
        self._free = (SphericalCovariance if code == "EII" else free_class)(scale, floor=floor)
        super().__init__(scale, prior, self._free.floor)
        self._constraint = EigenConstraint(code, self.floor)

    @property
    def embedding_scale(self) -> Array | float:
        return self._free.embedding_scale

    def get_domains(self, n_components: int) -> dict[str, Domain]:
        shape, axes, size = (n_components, len(self.scale)), COLUMNWISE_AXES, len(self.scale)
        constraint, scale = self._constraint, np.broadcast_to(self.embedding_scale, size)
        if not self.is_correlated:
            return {
                "covariances": _ConstrainedVariances(shape, scale, axes=axes, constraint=constraint)
            }
        domain = _ConstrainedMatrices(
            (*shape, size), scale[:, None], axes=(*axes, COLUMN_AXIS), constraint=constraint
        )
        return {"covariances": domain}

    def get_default_params(self, n_components: int) -> Params:
        return {
            "covariances": self._free.get_covariances(self._free.get_default_params(n_components))
        }

    def get_covariances(self, params: Params) -> Array:
        return params["covariances"].reshape(-1, *self.scale.shape * (1 + self.is_correlated))

    def m_step(
        self, scatter: Array, counts: Array, params: Params, fixed: dict[str, Array]
    ) -> Params:
        constraint, current = self._constraint, params["covariances"]
        if "covariances" in fixed and fixed["covariances"].any():
            if fixed["covariances"].all():
                return {"covariances": current}
            raise DataError(
                Option("covariance", constraint.code),
                " links the entries of covariances, so they must be all fixed or all free",
            )
        estimates, counts = self._estimate_unconstrained(scatter, counts, current)
        return {"covariances": constraint.maximize_likelihood(estimates, counts, current)}

    def find_collapsed(self, params: Params, dependencies: Dependencies, is_exempt: Array) -> Array:
        covariances = self.get_covariances(params)
        if self._constraint.code == "EII":
            covariances = covariances[:, 0]
        return self._free.find_collapsed({"covariances": covariances}, dependencies, is_exempt)

    def get_min_row_count(self, rank: int) -> float:
        has_bounded_likelihood = "V" not in self._constraint.code[:2]
        return 0.0 if has_bounded_likelihood else self._free.get_min_row_count(rank)

    def _estimate_unconstrained(
        self, scatter: Array, counts: Array, current: Array
    ) -> tuple[Array, Array]:
        """The estimates in the shape of `current`, and their positive counts (..., K, 1)."""
        scatter, counts = self._add_prior(
            scatter, counts[..., None] if self.is_correlated else counts
        )
        scatter = scatter.reshape(current.shape)
        counts = counts.reshape(*current.shape[: -1 - self.is_correlated], -1)
        totals = counts.max(axis=-1, keepdims=True)
        if self.is_correlated:
            estimates = safe_divide(scatter, totals[..., None], current)
        else:  # A missing cell contributes its expected square, so all columns have equal counts.
            estimates = safe_divide(scatter + (totals - counts) * current, totals, current)
        return estimates, np.maximum(totals, 1e-100)
