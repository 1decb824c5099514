"""Marginal maximum likelihood for item response models, by Bock and Aitkin's EM algorithm."""

from collections.abc import Sequence

import numpy as np
from scipy.special import logit

from softcount.core.errors import DataError
from softcount.core.parameter_space import ParameterSpace
from softcount.core.stacking import unstack_runs
from softcount.core.types import Array, Params, Rng, Stats
from softcount.engine.model import Model
from softcount.models.irt.curves import ItemCurves
from softcount.models.irt.design import UNIT_SLOPE_KINDS
from softcount.models.irt.fisher_scoring import MAX_SLOPE, FisherScoring
from softcount.models.irt.grid import Grid, make_grid
from softcount.models.irt.information import compute_item_gradient, compute_item_hessian
from softcount.models.irt.loadings import estimate_slopes
from softcount.models.irt.parameters import ItemParameters
from softcount.models.irt.patterns import GroupedResponses
from softcount.models.irt.population import Population, constrain_population, estimate_population
from softcount.models.irt.quadrature import QuadratureEStep

# Averaging over a standard normal ability shrinks the logit of an item of slope 1 by this factor.
_SHRINKAGE = 0.84
_MIN_EIGENVALUE = 1e-12


class ItemResponseModel(Model):
    """An item response model of J items with up to C levels, and D abilities.

    The statistics are `counts` (J, C, Q), the expected number of each response at each quadrature
    node, and `node_counts` (Q,), the expected number of people. The nodes are those of
    `make_grids`, concatenated, so they depend on the parameters of the E-step.

    Parameters
    ----------
    parameters : ItemParameters
    guessing_prior : (float, float)
    prior_weight : float, default 1.0
        The exponent of the prior.

    Raises
    ------
    DataError
        If the initial values are invalid.
    """

    space: ParameterSpace
    hessian_names = ("slopes", "intercepts", "guessing")

    def __init__(
        self, parameters: ItemParameters, guessing_prior: Sequence[float], prior_weight: float = 1.0
    ) -> None:
        self.parameters, self.design, self.space = parameters, parameters.design, parameters.space
        design, free_mask = self.design, parameters.free_item_mask.copy()
        prior = np.array(guessing_prior, dtype=np.float64)
        self._prior_mode = (prior[0] - 1) / (prior.sum() - 2)
        prior_counts = prior_weight * np.outer(prior - 1, free_mask[:, -1])
        self._is_expanded = not parameters.is_constrained
        self._has_auxiliary_slope = (
            self._is_expanded and design.kind in UNIT_SLOPE_KINDS and design.factor_count == 1
        )
        if self._has_auxiliary_slope:
            free_mask[:, 0] = design.loading_mask[:, 0]
        has_shared_slope = design.kind == "1pl" or self._has_auxiliary_slope
        self._scoring = FisherScoring(
            free_mask, has_shared_slope, prior_counts if design.kind == "3pl" else None
        )
        self._cached_grids: tuple[bytes, list[Grid]] = b"", []
        self._check_initial_params()

    def make_grids(self, params: Params) -> list[Grid]:
        """Return the quadrature rule of each group."""
        # The M-step needs the grids of the preceding E-step.
        key = b"".join(params[name].tobytes() for name in self.space.domains)
        cached_key, grids = self._cached_grids
        if key != cached_key:
            curves = self.parameters.make_curves(params)
            moments = zip(*self.parameters.make_population(params), strict=True)
            grids = [make_grid(curves, mean, covariance) for mean, covariance in moments]
            self._cached_grids = key, grids
        return grids

    def start(self, data: GroupedResponses, rng: Rng) -> Params:
        counts = data.count_responses().reshape(self.design.scores.shape)
        return self._match_marginals(counts, estimate_slopes(self.design, data))

    def n_observations(self, data: GroupedResponses) -> float:
        return data.total_weight

    def e_step(self, params: Params, shard: GroupedResponses) -> tuple[Stats, float]:
        curves = self.parameters.make_curves(params)
        results = [
            QuadratureEStep(curves, grid, patterns).compute_expected_counts()
            for grid, patterns in zip(self.make_grids(params), shard.groups, strict=True)
        ]
        counts, node_counts, log_likelihoods = zip(*results, strict=True)
        stats = {"counts": np.concatenate(counts, 2), "node_counts": np.concatenate(node_counts)}
        return stats, sum(log_likelihoods)

    def m_step(self, stats: Stats, params: Params) -> Params:
        parameters, (nodes, node_counts) = self.parameters, self._split_by_group(stats, params)
        curves = parameters.make_curves(params)
        curves = self._scoring.fit_curves(curves, stats["counts"], np.concatenate(nodes))
        current, estimate = (
            parameters.make_population(params),
            estimate_population(nodes, node_counts),
        )
        if self._is_expanded:
            reduced = self._reduce_expansion(curves, estimate, current)
            if np.abs(reduced[0].slopes).max() <= MAX_SLOPE:
                return self.space.project(parameters.make_params(*reduced))
        population = constrain_population(estimate, current, parameters.fixed_population)
        return self.space.project(parameters.make_params(curves, population))

    def compute_gradient(self, params: Params, stats: Stats) -> Params:
        """Return the gradient of the log-likelihood for the parameters of the items."""
        curves = self.parameters.make_curves(params)
        nodes = np.concatenate(self._split_by_group(stats, params)[0])
        gradient = ItemCurves(self.design, compute_item_gradient(curves, nodes, stats["counts"]))
        slopes = gradient.slopes.sum() if self.design.kind == "1pl" else gradient.slopes
        parts = {"slopes": slopes, "intercepts": gradient.intercepts, "guessing": gradient.guessing}
        return {name: np.reshape(parts[name], params[name].shape) for name in parts.keys() & params}

    def compute_hessian(self, params: Params, directions: Params, data: GroupedResponses) -> Array:
        """Return the Hessian of the log-likelihood along `directions` of the items."""
        make_curves = self.parameters.make_curves
        curves, origin = make_curves(params), make_curves({n: 0 * params[n] for n in params})
        steps = np.array([make_curves(item).values for item in unstack_runs(directions)])
        steps = (steps - origin.values).reshape(len(steps), -1)
        pairs = zip(self.make_grids(params), data.groups, strict=True)
        hessian = sum(compute_item_hessian(curves, *pair) for pair in pairs if len(pair[1]))
        return steps @ hessian @ steps.T

    def log_prior(self, params: Params) -> float:
        if "guessing" not in params:
            return 0.0
        return float(self._scoring.compute_log_priors(self.parameters.make_curves(params)).sum())

    def project(self, params: Params) -> Params | None:
        if "slopes" in params:
            params = params | {"slopes": np.clip(params["slopes"], -MAX_SLOPE, MAX_SLOPE)}
        params = self.space.project(params)
        covariances = params.get("ability_covariance")
        if covariances is not None and np.linalg.eigvalsh(covariances).min() < _MIN_EIGENVALUE:
            return None
        return params if self.parameters.make_curves(params).valid_mask.all() else None

    def _split_by_group(self, stats: Stats, params: Params) -> tuple[list[Array], list[Array]]:
        """Return the nodes of each group, and their expected counts."""
        nodes = [grid.nodes for grid in self.make_grids(params)]
        return nodes, np.split(stats["node_counts"], np.cumsum(list(map(len, nodes)))[:-1])

    def _reduce_expansion(
        self, curves: ItemCurves, estimate: Population, current: Population
    ) -> tuple[ItemCurves, Population]:
        """Transform the abilities so that the first group has the origin and unit of `current`.

        Estimating those too is parameter-expanded EM. Without it, only the prior moves the scale,
        so the iteration count grows with the length of the test.
        """
        design, slopes = self.design, curves.slopes
        if design.kind in UNIT_SLOPE_KINDS:
            matrix = slopes[design.loading_mask][0] * np.eye(design.factor_count)
            new_slopes = design.loading_mask * 1.0
        elif design.is_exploratory:
            target, source = np.linalg.cholesky([current.covariances[0], estimate.covariances[0]])
            matrix = target @ np.linalg.inv(source)
            new_slopes = slopes @ np.linalg.inv(matrix)
        else:
            scales = current.deviations[0] / estimate.deviations[0]
            matrix, new_slopes = np.diag(scales), slopes / scales
        offsets = slopes @ estimate.means[0] - new_slopes @ current.means[0]
        population = estimate.transform(matrix, current.means[0] - matrix @ estimate.means[0])
        return curves.transform_predictors(new_slopes, offsets[:, None]), population

    def _check_initial_params(self) -> None:
        params = self._match_marginals(np.ones(self.design.scores.shape), 1.0)
        curves = self.parameters.make_curves(params)
        invalid_mask = ~curves.valid_mask | ~np.isfinite(self._scoring.compute_log_priors(curves))
        if invalid_mask.any():
            requirement = (
                "guessing below 1, and above 0 unless it is fixed"
                if self.design.kind == "3pl"
                else "strictly decreasing intercepts"
            )
            item = self.design.items[int(np.argmax(invalid_mask))]
            raise DataError(f"item {item!r} requires {requirement}")

    def _match_marginals(self, counts: Array, slopes: Array | float) -> Params:
        """Complete `init` with `slopes` and with intercepts that reproduce `counts` (J, C)."""
        curves = ItemCurves.from_parts(self.design, slopes, 0.0, self._prior_mode)
        boundary_mask = self.design.boundary_mask
        counts = np.where(counts, counts, 1e-3 * counts.max())  # An anchor may have unused levels.
        counts[:, 1:] *= boundary_mask
        if curves.is_cumulative:
            tail_counts = np.cumsum(counts[:, ::-1], axis=1)[:, ::-1]
            logits = logit(np.where(boundary_mask, tail_counts[:, 1:] / tail_counts[:, :1], 0.5))
        else:
            logits = np.log(np.where(boundary_mask, counts[:, 1:] / counts[:, :1], 1.0))
        curves.intercepts[:] = logits / _SHRINKAGE
        population = self.parameters.make_population({})
        return self.parameters.make_params(curves, population) | self.space.initial_params
