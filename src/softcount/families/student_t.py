"""The multivariate Student's t family, which is robust to outliers."""

from dataclasses import dataclass

import numpy as np

from softcount.core.domains import COMPONENT_AXIS, Domain, LogPositive
from softcount.core.stacking import is_stackable
from softcount.core.types import Array, Params, Rng, Stats
from softcount.families.base import safe_divide
from softcount.families.densities import StudentDensity
from softcount.families.elliptical import EllipticalFamily

_DF = "degrees_of_freedom"
_MIN_DF, _MAX_DF = 1.0, 1000.0
_INITIAL_DF = 10.0


@dataclass
class StudentT(EllipticalFamily):
    """A multivariate Student's t, with `means`, `covariances` and `degrees_of_freedom` (K,).

    `covariances` holds the scale matrices: a component's covariance is df / (df - 2) times its
    entry. Fitted degrees of freedom are between 1 and 1000, which is practically Gaussian.

    Parameters
    ----------
    covariance, prior_strength, prior_covariance
        As for `Gaussian`.
    """

    name = "student_t"

    @property
    def supports_stacking(self) -> bool:
        """Whether the covariance structure does."""
        return is_stackable(self.structure_)

    def get_domains(self, n_components: int) -> dict[str, Domain]:
        domain = LogPositive(
            (n_components,), axes=(COMPONENT_AXIS,), lower_bound=_MIN_DF, upper_bound=_MAX_DF
        )
        return super().get_domains(n_components) | {_DF: domain}

    def get_default_params(self, n_components: int) -> Params:
        return super().get_default_params(n_components) | {_DF: np.full(n_components, _INITIAL_DF)}

    def make_density(self, params: Params) -> StudentDensity:
        return StudentDensity(self._make_gaussian_density(params), params[_DF])

    def m_step(self, stats: Stats, params: Params, fixed: dict[str, Array]) -> Params:
        df = _update_degrees_of_freedom(params[_DF], stats["slope"], stats["curvature"])
        row_counts = stats["rows"]
        if self._has_free_scale(fixed):
            # Parameter expansion (PX-EM): dividing by the mean scale weight converges far faster.
            expanded_counts = (
                row_counts * safe_divide(stats["weight"], stats["total"], 1.0)[:, None]
            )
            updated = self._update_means_and_covariances(stats, expanded_counts, params, fixed)
            # If the floor clips the result, the expanded step can lower the likelihood.
            no_exemptions = np.zeros(params["means"].shape, dtype=bool)
            is_clipped = self.structure_.find_collapsed(updated, self.dependencies_, no_exemptions)
            if not is_clipped.any():
                return updated | {_DF: df}
            row_counts = np.where(is_clipped[:, None], row_counts, expanded_counts)
        return self._update_means_and_covariances(stats, row_counts, params, fixed) | {_DF: df}

    def recentre(self, stats: Stats, old: Params, new: Params) -> Stats:
        # A first-order correction. Without it, online EM would apply the same gradient repeatedly.
        slope = stats["slope"] + np.minimum(stats["curvature"], 0) * (new[_DF] - old[_DF])
        return super().recentre(stats, old, new) | {"slope": slope}

    def describe_params(self, params: Params) -> dict[str, Array]:
        """Return the mean and the scale (K, D), and the degrees of freedom (K, 1)."""
        scales = np.sqrt(self.get_moments(params).variances)
        return {"mean": params["means"], "scale": scales, "df": params[_DF][:, None]}

    def _has_free_scale(self, fixed: dict[str, Array]) -> bool:
        """Whether each component's scale matrix can be multiplied by a separate factor."""
        return not (
            self.structure_.couples_components
            or self.prior_strength
            or fixed.keys() - {"means", _DF}
            or self.dependencies_.rank_deficiency
        )

    def _sample_deviations(self, params: Params, components: Array, rng: Rng) -> Array:
        df = params[_DF][components, None]
        return super()._sample_deviations(params, components, rng) * np.sqrt(df / rng.chisquare(df))


def _update_degrees_of_freedom(df: Array, slope: Array, curvature: Array) -> Array:
    """Half a Newton step in log df, on the observed-data likelihood.

    The EM update needs thousands of iterations when the tails are light. This step is simultaneous
    with those of the means and the scale matrices, so it is halved and limited to a factor of √e
    to prevent a joint overshoot.
    """
    gradient = df * slope
    negative_hessian = np.maximum(-(df**2) * curvature - gradient, np.abs(gradient))
    step = 0.5 * safe_divide(gradient, negative_hessian, 0.0)
    return np.clip(df * np.exp(step), _MIN_DF, _MAX_DF)
