"""The multivariate Gaussian family."""

import math
from dataclasses import dataclass

import numpy as np

from softcount.core.stacking import is_stackable
from softcount.core.types import Array, Params, Stats
from softcount.families.covariance.structures import (
    DiagonalCovariance,
    FullCovariance,
    SphericalCovariance,
    TiedCovariance,
)
from softcount.families.densities import GaussianDensity
from softcount.families.elliptical import EllipticalFamily

# A standard deviation, in units of the within-cluster scale.
_OVERDISPERSION_THRESHOLD = 10.0


@dataclass
class Gaussian(EllipticalFamily):
    """A multivariate Gaussian, with the parameters `means` (K, D) and `covariances`.

    Parameters
    ----------
    covariance : {"full", "diag", "tied", "spherical"} or a code of mclust, default "full"
        As in scikit-learn; `covariances` then has shape (K, D, D), (K, D), (D, D) or (K,).
        The letters of a code, such as "VEV", say whether the volume, the shape and the orientation
        are Equal in all components, Variable or the Identity. "VVV", "VVI", "EEE" and "VII" are
        the four named structures. The others have shape (K, D) if they end in I, else (K, D, D).
    prior_strength : float, default 0
        Each covariance is estimated as if it also had this many rows with `prior_covariance`.
    prior_covariance : float or array-like of shape (D,) or (D, D), optional
        By default, each column's within-cluster variance.
    """

    name = "gaussian"

    @property
    def supports_stacking(self) -> bool:
        """Whether the covariance structure does."""
        return is_stackable(self.structure_)

    @property
    def has_moment_estimates(self) -> bool:
        """Whether the M-step returns the sample moments, pooled or not, above the floor."""
        is_unconstrained = type(self.structure_) in (FullCovariance, DiagonalCovariance)
        return (is_unconstrained or self.has_pooled_moments) and not self.prior_strength

    @property
    def has_pooled_moments(self) -> bool:
        """Whether matrices are pooled over the components, or variances over the columns."""
        return type(self.structure_) in (TiedCovariance, SphericalCovariance)

    def make_density(self, params: Params) -> GaussianDensity:
        return self._make_gaussian_density(params)

    def m_step(self, stats: Stats, params: Params, fixed: dict[str, Array]) -> Params:
        return self._update_means_and_covariances(stats, stats["counts"], params, fixed)

    def find_overdispersed(self, params: Params) -> Array:
        """Return a mask (K,) of the components that are far wider than the data's clusters."""
        n_components = len(params["means"])
        mask = np.zeros(n_components, dtype=bool)
        for name, domain in self.structure_.get_domains(n_components).items():
            widths = domain.to_coordinates(params[name])
            entry_count = math.prod(domain.shape[len(domain.component_axes) :])
            is_wide = widths.reshape(-1, entry_count).max(axis=1) > _OVERDISPERSION_THRESHOLD
            mask |= is_wide.repeat(n_components // len(is_wide))
        return mask

    def describe_params(self, params: Params) -> dict[str, Array]:
        """Return the mean and the standard deviation, each (K, D)."""
        moments = self.get_moments(params)
        return {"mean": moments.means, "sd": np.sqrt(moments.variances)}
