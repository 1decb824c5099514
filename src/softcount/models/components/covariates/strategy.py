"""Starts and diagnostics of models with regressions or logits."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from softcount.backends.base import ComponentEvaluator
from softcount.core.coefficients import Coefficients
from softcount.core.formatting import format_list
from softcount.core.types import Array, Params, Rng, Stats
from softcount.data.encoded import EncodedData
from softcount.engine.evaluator import Iterate
from softcount.engine.strategy import Degeneracy, FitStrategy
from softcount.families.product import select_group_stats
from softcount.families.regression.base import ConditionalFamily
from softcount.latent.logit import COEFFICIENT_NAMES, LogitProcess
from softcount.latent.stationary import StationaryMarkovProcess
from softcount.models.components.diagnostics import ComponentDiagnostics
from softcount.models.components.initialization import ComponentInitializer
from softcount.models.components.model import AnyComponentModel

_MAX_STEP_HALVINGS = 30
# The best mixture of regressions often has a much smaller basin than the second best.
_REGRESSION_START_FACTOR = 3
# The sizes of random subsets, in multiples of the number of terms, and in addition to one row.
_SUBSET_SIZE_FACTORS = (1, 1, 2, 1, 1, 5)
# The total weight of the rows outside a subset, which keeps its regression identified.
_BACKGROUND_WEIGHT = 1e-3
_MAX_PERSISTENCE = 0.95
# The standard error of a linear predictor with less information than this is over 30.
_MIN_INFORMATION = 1e-3


def adapt_strategy(model: AnyComponentModel, strategy: FitStrategy) -> FitStrategy:
    """Return `strategy` with what the formulas and iterative M-steps of `model` require."""
    if not model.emission.covariates and not isinstance(model.latent, StationaryMarkovProcess):
        return strategy
    assert isinstance(strategy.initializer, ComponentInitializer)
    return replace(
        strategy,
        initializer=CovariateInitializer(strategy.initializer, strategy),
        diagnostics=CovariateDiagnostics(model),
        max_step_halvings=_MAX_STEP_HALVINGS,
    )


class CovariateInitializer(ComponentInitializer[AnyComponentModel]):
    """Alternates the clusterings of `base` with regressions on small random subsets of the rows.

    Lines that cross, or a narrow line inside a wide band, are not clusters. A few rows lie on one
    such line often enough, and their regression then attracts the rest.
    """

    neighbours_per_start = 1
    _max_start_count = 100
    _stacked_budget_ns = 1.2e8

    def __init__(self, base: ComponentInitializer[Any], strategy: FitStrategy) -> None:
        super().__init__(base.model, strategy.subsampler)
        self._base = base
        families = [group.family for group in self.model.emission.groups]
        self._families = [family for family in families if isinstance(family, ConditionalFamily)]
        covariates = self.model.emission.covariates
        self._is_grouped = bool(covariates and covariates.is_grouped)

    def get_default_start_count(self, evaluator: ComponentEvaluator) -> int:
        count = super().get_default_start_count(evaluator)
        return count * _REGRESSION_START_FACTOR if self._families and count > 1 else count

    def make_starts(self, evaluator: ComponentEvaluator, indices: range, rng: Rng) -> list[Params]:
        data = evaluator.data
        if not self._families or self.has_unique_start(data) or data.label_codes is not None:
            return super().make_starts(evaluator, indices, rng)
        # Start 3 * i is clustering i.
        attempts = range(-(-indices.start // 3), -(-indices.stop // 3))
        clustered = iter(super().make_starts(evaluator, attempts, rng))
        subsets = (self._draw_subsets(data, 2 * index // 3, rng) for index in indices if index % 3)
        estimates = iter(self._estimate_smoothed_params(subsets, evaluator))
        pooled = self.estimate_pooled_params(evaluator)
        return [
            self._complete_start(next(estimates), pooled, rng) if index % 3 else next(clustered)
            for index in indices
        ]

    def compute_latent_counts(self, weighted_responsibilities: Array, data: EncodedData) -> Stats:
        if self._is_grouped:
            weighted_responsibilities = weighted_responsibilities / np.repeat(
                data.sizes, data.sizes
            )
        return self._base.compute_latent_counts(weighted_responsibilities, data)

    def get_points(self, evaluator: ComponentEvaluator) -> Array:
        points, data = super().get_points(evaluator), evaluator.data
        if not self._is_grouped:
            return points
        means = np.add.reduceat(points, data.bounds[:-1]) / data.sizes[:, None]
        return evaluator.get_cached("group_points", lambda: np.repeat(means, data.sizes, axis=0))

    def get_clustering_features(
        self, evaluator: ComponentEvaluator, attempt: int, rng: Rng
    ) -> Array:
        if self._is_grouped:
            return self.get_points(evaluator)
        return self._base.get_clustering_features(evaluator, attempt, rng)

    def cluster_rows(self, evaluator: ComponentEvaluator, attempt: int, rng: Rng) -> Array:
        if self._is_grouped:
            return super().cluster_rows(evaluator, attempt, rng)
        return self._base.cluster_rows(evaluator, attempt, rng)

    def _draw_subsets(self, data: EncodedData, attempt: int, rng: Rng) -> Array:
        """Return responsibilities (K, N) that assign a few random rows to each component."""
        size = self.model.n_components
        term_count = max(len(family.basis_) + family.n_columns_ - 1 for family in self._families)
        row_count = 1 + term_count * _SUBSET_SIZE_FACTORS[attempt % len(_SUBSET_SIZE_FACTORS)]
        weights = data.row_weights
        responsibilities = np.full((size, len(data)), _BACKGROUND_WEIGHT / data.total_weight)
        is_markov = data.lengths is not None and not self._is_grouped
        for row in responsibilities:
            if self._is_grouped:
                count = -(-row_count * len(data.sizes) // len(data))
                is_drawn = np.isin(range(len(data.sizes)), rng.choice(len(data.sizes), count))
                rows = np.flatnonzero(np.repeat(is_drawn, data.sizes))
            elif is_markov and attempt % 2:  # Consecutive rows tend to have the same state.
                rows = (rng.integers(len(data)) + np.arange(2 * row_count)) % len(data)
            else:
                rows = np.searchsorted(np.cumsum(weights), rng.random(row_count) * weights.sum())
                rows = rows.clip(max=len(data) - 1)
            row[rows] = 1 / weights[rows]
        return responsibilities

    def _complete_start(self, params: Params, pooled: Params, rng: Rng) -> Params:
        """Keep only the regressions of `params`: a subset has too few rows for anything else."""
        model = self.model
        conditional = {
            group.prefix + name: params[group.prefix + name]
            for group in model.emission.groups
            if isinstance(group.family, ConditionalFamily)
            for name in group.parameter_names
            if name != "zero_coefficients"
        }
        persistence = rng.uniform(0.0, _MAX_PERSISTENCE)
        latent = self._make_latent_start(persistence, pooled)
        return model.space.project(pooled | latent | conditional) | model.space.initial_params

    def _make_latent_start(self, persistence: float, pooled: Params) -> Params:
        """Return uniform probabilities, with the extra probability `persistence` of staying."""
        latent, size = self.model.latent, self.model.n_components
        tables = latent.get_probabilities(pooled)
        if "transitions" in tables:
            staying = np.eye(size, tables["transitions"].shape[1])
            tables["transitions"] = (
                persistence * staying + (1 - persistence) * tables["transitions"]
            )
        if isinstance(latent, LogitProcess):
            return latent.estimate_from_counts(tables)
        return {name: tables[name] for name in latent.domains}


class CovariateDiagnostics(ComponentDiagnostics[AnyComponentModel]):
    """Also warns of separation, where the likelihood rises as coefficients tend to infinity."""

    def finalize_params(
        self, iterate: Iterate, degeneracies: list[Degeneracy], evaluator: ComponentEvaluator
    ) -> tuple[Params, list[str]]:
        params, notes = super().finalize_params(iterate, degeneracies, evaluator)
        if degeneracies:
            return params, notes
        weights = evaluator.data.weights
        threshold = _MIN_INFORMATION * (1.0 if weights is None else min(1.0, weights.mean()))
        for name, domain, information in self._iter_information(iterate.stats):
            mask = self.model.space.fixed_masks.get(name)
            if terms := domain.find_unbounded_terms(information, mask, threshold):
                notes.append(
                    f"separation: {name} has no finite estimate for {format_list(terms)}, because "
                    "some outcome is predicted with certainty; the likelihood and predictions are "
                    "valid, but the size of these coefficients is arbitrary"
                )
        return params, notes

    def _iter_information(self, stats: Stats) -> Iterator[tuple[str, Coefficients, Array]]:
        latent = self.model.latent
        if isinstance(latent, LogitProcess) and not latent.pseudocount:
            for table, domain in latent.coefficient_domains.items():
                yield COEFFICIENT_NAMES[table], domain, stats[f"{table}_information"]
        for index, group in enumerate(self.model.emission.groups):
            if isinstance(family := group.family, ConditionalFamily) and not family.is_continuous:
                group_stats = select_group_stats(stats, index)
                for name, item in family.get_coefficient_domains(latent.n_states).items():
                    key = name.replace("coefficients", "information")
                    yield group.prefix + name, item, group_stats[key]
