"""The inverse-Wishart prior on covariances."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from softcount.core.domains import Covariance, Domain, Positive
from softcount.core.parameter_space import ParameterSpace
from softcount.core.types import Array


@dataclass(frozen=True, eq=False)
class CovariancePrior:
    """A prior that is equivalent to `strength` extra rows with the covariance `mode`.

    Attributes
    ----------
    strength : float
    mode : ndarray of shape (D, D) or (D,)
        A matrix for a correlated structure, and variances otherwise.
    """

    strength: float
    mode: Array

    @classmethod
    def from_setting(
        cls, strength: float, setting: ArrayLike | None, scale: Array, is_correlated: bool
    ) -> Self:
        """Validate the `prior_covariance` setting.

        Parameters
        ----------
        strength : float
        setting : float, array-like of shape (D,) or (D, D), or None
            None stands for ``scale**2``.
        scale : ndarray of shape (D,)
        is_correlated : bool
            Whether `mode` is to be a matrix.

        Returns
        -------
        CovariancePrior
        """
        name, n_columns = "prior_covariance", len(scale)
        value = scale**2 if setting is None else setting
        if np.ndim(value) == 0:
            value = np.full(n_columns, value)
        is_matrix = np.ndim(value) == 2
        domain: Domain = Covariance((n_columns,) * 2) if is_matrix else Positive((n_columns,))
        mode = ParameterSpace({name: domain}, {name: value}).initial_params[name]
        return cls(strength, mode if is_matrix == is_correlated else np.diag(mode))

    def add_pseudo_rows(self, scatter: Array, counts: Array) -> tuple[Array, Array]:
        """Return `scatter` and `counts` with the prior's rows added."""
        return scatter + self.strength * self.mode, counts + self.strength

    def compute_log_density(self, covariances: Array, scale: Array) -> float:
        """Compute the log-density minus its value at the mode, which is independent of units.

        Parameters
        ----------
        covariances : ndarray of shape (M, D, D) or (M, D)
        scale : ndarray of shape (D,)
            The columns' scale, for numerical conditioning.

        Returns
        -------
        float
            The sum over the M covariances.
        """
        if self.mode.ndim == 2:
            scaling = np.outer(scale, scale)
            ratios = np.linalg.solve(covariances / scaling, self.mode / scaling)
            traces = np.trace(ratios, axis1=-2, axis2=-1)
            divergences = traces - np.linalg.slogdet(ratios)[1] - len(scale)
        else:
            ratios = self.mode / covariances
            divergences = ratios - np.log(ratios) - 1
        return -0.5 * self.strength * float(np.sum(divergences))
