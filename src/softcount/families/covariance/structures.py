"""Covariance structures: how the covariances of K components are parametrized and estimated."""

from abc import ABC, abstractmethod
from typing import ClassVar, Literal, TypeAlias

import numpy as np

from softcount.core.domains import COLUMN_AXIS, COMPONENT_AXIS, Domain, Positive
from softcount.core.errors import DataError
from softcount.core.types import Array, Params
from softcount.families.base import COLUMNWISE_AXES, safe_divide
from softcount.families.covariance import constraints
from softcount.families.covariance.dependencies import Dependencies
from softcount.families.covariance.prior import CovariancePrior

StructureName: TypeAlias = Literal["full", "diag", "tied", "spherical"]

_MATRIX_AXES = (COLUMN_AXIS, COLUMN_AXIS)


class CovarianceStructure(ABC):
    """The covariance parameters of an elliptical family, and their M-step.

    Parameters
    ----------
    scale : ndarray of shape (D,)
        The within-cluster scale of each column.
    prior : CovariancePrior, optional
    floor : ndarray of shape (D,), optional
        By default, `compute_variance_floor` of `scale`.

    Attributes
    ----------
    is_correlated : bool
        Whether the covariances are matrices, not variances.
    is_shared : bool
        Whether all components have the same covariance.
    couples_components : bool
        Whether the covariance of one component constrains those of the others.
    supports_stacking : bool, optional
        As for `Family`. A shared parameter then has a leading axis, with an entry for each run.
    floor : ndarray of shape (D,)
        The minimum variance of each column.
    """

    is_correlated: bool
    is_shared: ClassVar[bool] = False
    couples_components: ClassVar[bool] = False

    def __init__(
        self, scale: Array, prior: CovariancePrior | None = None, floor: Array | None = None
    ) -> None:
        self.scale = scale
        self.prior = prior
        self.floor = constraints.compute_variance_floor(scale) if floor is None else floor

    @property
    def embedding_scale(self) -> Array | float:
        """The divisor of the columns for initial clustering."""
        return self.scale

    @abstractmethod
    def get_domains(self, n_components: int) -> dict[str, Domain]:
        """Return the domain of each covariance parameter."""

    @abstractmethod
    def get_default_params(self, n_components: int) -> Params:
        """Return the covariance parameters that are closest to ``diag(scale**2)``."""

    @abstractmethod
    def get_covariances(self, params: Params) -> Array:
        """Return variances (K, D), or matrices (K, D, D), or one shared matrix (1, D, D)."""

    @abstractmethod
    def m_step(
        self, scatter: Array, counts: Array, params: Params, fixed: dict[str, Array]
    ) -> Params:
        """Estimate the covariance parameters, subject to the prior and the floor.

        Parameters
        ----------
        scatter : ndarray of shape (K, D, D) if correlated, else (K, D)
            The weighted sums of squared deviations from the new means.
        counts : ndarray of shape (K, 1) if correlated, else (K, D)
        params : dict of str to ndarray
            The current parameters.
        fixed : dict of str to ndarray of bool

        Returns
        -------
        dict of str to ndarray
        """

    @abstractmethod
    def find_collapsed(self, params: Params, dependencies: Dependencies, is_exempt: Array) -> Array:
        """Return a mask (K,) of the components at the floor in a direction where the data vary.

        `is_exempt` (K, D) marks the columns in which a component is a valid point mass.
        """

    def compute_relative_variances(self, params: Params, weights: Array, mask: Array) -> Array:
        """Return the least variance of each component in `mask`, relative to the average one.

        `mask` and the `weights` of the average have shape (K,), or (R, K) for stacked runs.
        """
        if self.is_shared:
            return np.ones(mask.sum())
        covariances = self.get_covariances(params)
        entries = covariances.reshape(*weights.shape, -1)
        pooled = (weights / weights.sum(axis=-1, keepdims=True))[..., None, :] @ entries
        if not self.is_correlated:
            return (entries / pooled)[mask].min(axis=-1)
        shape = (-1, *covariances.shape[1:])
        references = np.broadcast_to(pooled, entries.shape)[mask].reshape(shape)
        whitening = np.linalg.inv(np.linalg.cholesky(references))
        return np.linalg.eigvalsh(whitening @ entries[mask].reshape(shape) @ whitening.mT)[:, 0]

    def get_min_row_count(self, rank: int) -> float:
        """Return the distinct rows that a component needs without a prior, for data of `rank`."""
        return 2.5

    def _add_prior(self, scatter: Array, counts: Array) -> tuple[Array, Array]:
        return self.prior.add_pseudo_rows(scatter, counts) if self.prior else (scatter, counts)


class FullCovariance(CovarianceStructure):
    """One matrix for each component: `covariances` has shape (K, D, D)."""

    is_correlated = True
    supports_stacking = True

    def get_domains(self, n_components: int) -> dict[str, Domain]:
        return self._make_domains((n_components,), (COMPONENT_AXIS,))

    def get_default_params(self, n_components: int) -> Params:
        return {"covariances": np.tile(np.diag(self.scale**2), (n_components, 1, 1))}

    def get_covariances(self, params: Params) -> Array:
        return params["covariances"]

    def m_step(
        self, scatter: Array, counts: Array, params: Params, fixed: dict[str, Array]
    ) -> Params:
        current = params["covariances"]
        estimates = safe_divide(*self._add_prior(scatter, counts[..., None]), current)
        estimates = constraints.clip_eigenvalues(estimates, self.floor)
        if "covariances" in fixed:
            estimates = constraints.fit_with_fixed_entries(current, estimates, fixed["covariances"])
        return {"covariances": estimates}

    def find_collapsed(self, params: Params, dependencies: Dependencies, is_exempt: Array) -> Array:
        directions = constraints.find_null_directions(self.get_covariances(params), self.floor)
        return directions.any(axis=1).sum(axis=1) > dependencies.rank_deficiency + is_exempt.sum(
            axis=1
        )

    def get_min_row_count(self, rank: int) -> float:
        return rank + 1.5

    def _make_domains(self, shape: tuple[int, ...], axes: tuple[str, ...]) -> dict[str, Domain]:
        """`shape` and `axes` precede those of a matrix."""
        shape, axes = shape + self.scale.shape * 2, axes + _MATRIX_AXES
        scale = self.scale[:, None]
        domain = constraints.FlooredCovariance(shape, scale, axes=axes, floor=self.floor)
        return {"covariances": domain}


class TiedCovariance(FullCovariance):
    """One matrix for all components: `covariances` has shape (D, D)."""

    is_shared = True
    couples_components = True
    supports_stacking = True

    def get_domains(self, n_components: int) -> dict[str, Domain]:
        return self._make_domains((), ())

    def get_default_params(self, n_components: int) -> Params:
        return {"covariances": np.diag(self.scale**2)}

    def get_covariances(self, params: Params) -> Array:
        if (covariances := params["covariances"]).ndim == 2:
            return covariances[None]
        return covariances.repeat(len(params["means"]) // len(covariances), axis=0)

    def m_step(
        self, scatter: Array, counts: Array, params: Params, fixed: dict[str, Array]
    ) -> Params:
        run_shape = params["covariances"].shape[:-2]
        scatter = scatter.reshape(*run_shape, -1, *scatter.shape[1:]).sum(axis=-3)
        return super().m_step(
            scatter, counts.reshape(*run_shape, -1, 1).sum(axis=-2), params, fixed
        )

    def get_min_row_count(self, rank: int) -> float:
        return 0.0


class DiagonalCovariance(CovarianceStructure):
    """One variance for each component and column: `covariances` has shape (K, D)."""

    is_correlated = False
    supports_stacking = True

    def get_domains(self, n_components: int) -> dict[str, Domain]:
        shape = (n_components, len(self.scale))
        domain = Positive(shape, self.scale, axes=COLUMNWISE_AXES, lower_bound=self.floor)
        return {"covariances": domain}

    def get_default_params(self, n_components: int) -> Params:
        return {"covariances": np.tile(self.scale**2, (n_components, 1))}

    def get_covariances(self, params: Params) -> Array:
        return params["covariances"]

    def m_step(
        self, scatter: Array, counts: Array, params: Params, fixed: dict[str, Array]
    ) -> Params:
        estimates = safe_divide(*self._add_prior(scatter, counts), params["covariances"])
        return {"covariances": np.maximum(estimates, self.floor)}

    def find_collapsed(self, params: Params, dependencies: Dependencies, is_exempt: Array) -> Array:
        is_at_floor = self.get_covariances(params) <= constraints.FLOOR_TOLERANCE * self.floor
        return np.any(is_at_floor & ~dependencies.is_constant & ~is_exempt, axis=1)


class SphericalCovariance(DiagonalCovariance):
    """One variance for each component: `covariances` has shape (K,)."""

    supports_stacking = True

    def __init__(
        self, scale: Array, prior: CovariancePrior | None = None, floor: Array | None = None
    ) -> None:
        super().__init__(scale, prior, floor)
        self.floor = np.full_like(self.floor, self.floor.min())

    @property
    def embedding_scale(self) -> float:
        return float(self.scale.mean())

    def get_domains(self, n_components: int) -> dict[str, Domain]:
        domain = Positive(
            (n_components,), self.embedding_scale, axes=(COMPONENT_AXIS,), lower_bound=self.floor[0]
        )
        return {"covariances": domain}

    def get_default_params(self, n_components: int) -> Params:
        return {"covariances": np.full(n_components, np.mean(self.scale**2))}

    def get_covariances(self, params: Params) -> Array:
        return np.repeat(params["covariances"][:, None], len(self.scale), axis=1)

    def m_step(
        self, scatter: Array, counts: Array, params: Params, fixed: dict[str, Array]
    ) -> Params:
        scatter, counts = self._add_prior(scatter, counts)
        estimates = safe_divide(scatter.sum(axis=1), counts.sum(axis=1), params["covariances"])
        return {"covariances": np.maximum(estimates, self.floor[0])}


def infer_structure_name(means: Array, covariances: Array) -> StructureName:
    """Identify the structure from the shapes of the parameters.

    Parameters
    ----------
    means : ndarray of shape (K, D) or (K,)
    covariances : ndarray

    Returns
    -------
    str

    Raises
    ------
    DataError
        If K equals D and `covariances` is a symmetric matrix, which is ambiguous.
    """
    if means.size == len(means) == covariances.size or covariances.ndim == 3:
        return "full"
    if covariances.ndim == 1:
        return "spherical"
    if covariances.shape != means.shape:
        return "tied"
    if means.shape == means.T.shape and (covariances == covariances.T).all():
        raise DataError('the covariances could be "diag" or "tied"; pass family=Gaussian(...)')
    return "diag"
