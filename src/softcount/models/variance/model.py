"""The E-step and M-step of a linear mixed model, on decorrelated data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from softcount.core.domains import Covariance, Domain, NonNegative, Positive, Real
from softcount.core.errors import DataError
from softcount.core.parameter_space import Fixed, ParameterSpace
from softcount.core.types import Array, Params, Rng, Stats
from softcount.engine.model import Model
from softcount.models.variance.data import DecorrelatedData
from softcount.models.variance.equations import Equations, make_symmetric_basis, solve_equations
from softcount.models.variance.terms import RESIDUAL_NAME, RandomTerm

# Candidate ratios of a term's variance to the residual variance, in units of `unit_variance`.
_VARIANCE_RATIO_GRID = np.r_[0.0, np.logspace(-5, 8, 27)]
_MAX_GRID_OPERATION_COUNT = 200_000
_RELATIVE_RESIDUAL_FLOOR = 1e-12
_SEMIDEFINITE_TOLERANCE = 1e-9


class SemidefiniteCovariance(Covariance):
    """A covariance matrix that may be singular, extrapolated as its symmetric square root."""

    def validate_value(self, name: str, value: Array) -> None:
        Domain.validate_value(self, name, value)
        variances = np.diag(value)
        super().validate_value(
            name, value + np.diag(_SEMIDEFINITE_TOLERANCE * variances + (variances == 0))
        )
        if value[variances == 0].any():
            raise DataError(f"{name} has a variance of 0 with a covariance that is not 0")

    def to_coordinates(self, value: Array) -> Array:
        values, vectors = np.linalg.eigh(value / self.scale / np.transpose(self.scale))
        return vectors * np.sqrt(np.maximum(values, 0.0))[..., None, :] @ vectors.mT


def make_parameter_space(
    n_coefficients: int,
    terms: Sequence[RandomTerm],
    init: Mapping[str, object] | None,
    fixed: Fixed = (),
    data: DecorrelatedData | None = None,
) -> ParameterSpace:
    """Make the parameter space of a mixed model.

    Parameters
    ----------
    n_coefficients : int
    terms : sequence of RandomTerm
    init, fixed
        As for `ParameterSpace`. A covariance matrix is fixed entirely or not at all.
    data : DecorrelatedData, optional
        The training data, which determine the scales and the floor of the residual variance.

    Returns
    -------
    ParameterSpace
    """
    scale = 1.0 if data is None else np.sqrt(data.ols_residual_variance)
    # The M-step derives the coefficients from the variances, so extrapolation nearly ignores them.
    coefficient_scales = 1.0 if data is None else 1e6 * (scale + np.abs(data.basis.offsets))
    domains: dict[str, Domain] = {"coefficients": Real((n_coefficients,), coefficient_scales)}
    for index, term in enumerate(terms):
        scales = np.ones(size := len(term.effect_names))
        if data is not None:
            scales = scale / np.linalg.norm(data.terms[index].factor, axis=0)
            scales /= np.sqrt(data.terms[index].mean_diagonal or 1.0)
        domains[term.parameter_name] = (
            SemidefiniteCovariance((size, size), scales[:, None])
            if size > 1
            else NonNegative((), scales.item())
        )
    floor = 0.0 if data is None else _RELATIVE_RESIDUAL_FLOOR * scale**2
    domains[RESIDUAL_NAME] = Positive((), scale, lower_bound=floor)
    space = ParameterSpace(domains, init, fixed)
    for name, mask in space.fixed_masks.items():
        if name != "coefficients" and mask.any() and not mask.all():
            raise DataError(f"{name} can be fixed only as a whole, not by entry")
    return space


@dataclass(eq=False, kw_only=True)
class VarianceModel(Model):
    """A linear mixed model whose latent variables are the random effects.

    Each M-step first sets the coefficients to their generalized least-squares estimate, given the
    variances. The restricted likelihood is not a sum over rows, so the data are a single shard.

    Parameters
    ----------
    space : ParameterSpace
        From `make_parameter_space`.
    is_restricted : bool
        Whether to use REML, under which the coefficients are also latent.
    """

    space: ParameterSpace = field()  # Overrides the default of `Model.space`.
    is_restricted: bool

    @property
    def variance_names(self) -> list[str]:
        """The parameter of each random term, and last that of the residual."""
        return list(self.space.domains)[1:]

    @property
    def free_variance_mask(self) -> Array:
        """Whether each of `variance_names` is estimated, as opposed to fixed."""
        masks = self.space.fixed_masks
        return np.array([not np.any(masks.get(name, False)) for name in self.variance_names])

    def to_covariances(self, params: Params, data: DecorrelatedData) -> list[Array]:
        """Return the variances of `params` as `Equations` takes them."""
        return [
            factor @ np.atleast_2d(params[name]) @ factor.T
            for name, factor in zip(self.variance_names, get_factors(data), strict=True)
        ]

    def from_covariances(self, covariances: Sequence[Array], data: DecorrelatedData) -> Params:
        """Invert `to_covariances`. The results are semidefinite in spite of rounding."""
        params = {}
        for name, factor, covariance in zip(
            self.variance_names, get_factors(data), covariances, strict=True
        ):
            if len(factor) == 1:
                params[name] = np.array(max(covariance.item(), 0.0) / factor.item() ** 2)
            else:
                values, vectors = np.linalg.eigh(covariance)
                root = np.linalg.solve(factor, vectors * np.sqrt(np.maximum(values, 0.0)))
                params[name] = root @ root.T
        return params

    def solve_equations(self, params: Params, data: DecorrelatedData) -> Equations:
        """Solve the mixed-model equations at the variances of `params`."""
        return solve_equations(data, self.to_covariances(params, data))

    def n_observations(self, data: DecorrelatedData) -> float:
        """Return the number of complete records."""
        return data.n_records

    def start(self, data: DecorrelatedData, rng: Rng) -> Params:
        """Divide the variance between the terms, then apply `init`.

        With one variance ratio, few levels or a kinship matrix can give several local maxima, so a
        grid is searched. That is skipped where the equations are large.
        """
        variance = data.ols_residual_variance / (len(data.terms) + 1)
        covariances = [
            variance / (t.mean_diagonal or 1.0) / t.size * np.eye(t.size) for t in data.terms
        ]
        covariances.append(np.array([[variance]]))
        initial_params, (row_count, order) = self.space.initial_params, data.between.shape
        is_small = row_count * order**2 <= _MAX_GRID_OPERATION_COUNT
        has_one_ratio = [term.size for term in data.terms] == [1]
        is_free = RESIDUAL_NAME not in initial_params
        if has_one_ratio and is_free and (is_small or data.eigenvectors is not None):
            covariances = self._search_grid(data)
        params = self.from_covariances(covariances, data) | initial_params
        return {"coefficients": self.solve_equations(params, data).coefficients} | params

    def e_step(self, params: Params, shard: DecorrelatedData) -> tuple[Stats, float]:
        """Return the statistics and the log-likelihood, which is restricted under REML.

        The statistics are the generalized least-squares `coefficients`, the expected mean square
        for each of `variance_names`, and the `gradient` and `information` for `NewtonStep`.
        """
        equations = self.solve_equations(params, shard)
        gradients = equations.compute_gradients(self.is_restricted)
        counts = [int(np.count_nonzero(term.record_counts)) for term in shard.terms]
        counts[shard.primary_index] = max(int(shard.loadings.any(axis=(1, 2)).sum()), 1)
        mean_squares = [
            covariance + 2 * covariance @ gradient @ covariance / count
            for covariance, gradient, count in zip(
                equations.covariances, gradients, [*counts, shard.n_records], strict=True
            )
        ]
        entries = [(make_symmetric_basis(len(item)) * item).sum(axis=(1, 2)) for item in gradients]
        stats = self.from_covariances(mean_squares, shard) | {
            "coefficients": equations.coefficients,
            "gradient": np.concatenate(entries),
            "information": equations.information,
        }
        return stats, equations.compute_log_likelihood(params["coefficients"], self.is_restricted)

    def m_step(self, stats: Stats, params: Params) -> Params:
        """Set each variance to its expected mean square, subject to the floor and `fixed`."""
        updated = {name: stats[name] for name in self.space.domains}
        return self.space.project(self.space.clip_to_bounds(updated))

    def _search_grid(self, data: DecorrelatedData) -> list[Array]:
        """Return the covariances that maximize the profile likelihood on a grid of ratios."""
        ratios, profiles = _VARIANCE_RATIO_GRID * data.terms[0].unit_variance, []
        for ratio in ratios:
            equations = Equations(data, [np.array([[ratio]]), np.eye(1)], data.response)
            count, log_determinant = equations.compute_normalizer(self.is_restricted)
            variance = equations.squared_distance / count
            profiles.append((-count * np.log(variance) - log_determinant, variance))
        log_likelihoods, residual_variances = np.array(profiles).T
        if not self.is_restricted and (data.has_within_rows or not data.loadings.all()):
            # If the fixed effects fit every row without a random effect, as the intercept does for
            # centred markers, the likelihood is unbounded in the ratio. Exclude that final ascent.
            decreases = np.flatnonzero(np.diff(log_likelihoods) < 0)
            if len(decreases):
                log_likelihoods = log_likelihoods[: decreases[-1] + 1]
        index = int(np.argmax(log_likelihoods))
        return [np.array([[ratio * residual_variances[index]]]) for ratio in (ratios[index], 1.0)]


def get_factors(data: DecorrelatedData) -> list[Array]:
    """Return the `factor` of each term, and last that of the residual."""
    return [*(term.factor for term in data.terms), np.eye(1)]
