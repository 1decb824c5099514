"""Predictions from calibrated items."""

from collections.abc import Callable, Hashable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from softcount.core.errors import DataError
from softcount.core.types import Array, Params, Rng
from softcount.core.validation import to_float_array
from softcount.data.categories import decode_levels
from softcount.models.irt.grid import Grid
from softcount.models.irt.links import Link
from softcount.models.irt.model import ItemResponseModel
from softcount.models.irt.patterns import GroupedResponses
from softcount.models.irt.quadrature import QuadratureEStep

_MAX_ABILITY = 100
_SAMPLES_PER_CHUNK = 2048


class AbilityEstimates(NamedTuple):
    """The posterior of each person's abilities."""

    means: Array  # (n_persons, D)
    standard_errors: Array  # (n_persons, D)
    log_likelihoods: Array  # (n_persons,)
    weights: Array  # (n_persons,)


class ItemBank:
    """A model of J items and D abilities, with its parameters.

    Attributes
    ----------
    design : ItemDesign
    curves : ItemCurves
    population : Population
    params : dict of str to ndarray
    """

    def __init__(self, model: ItemResponseModel, params: Params) -> None:
        self._model, self.design, self.params = model, model.design, params
        self.curves = model.parameters.make_curves(params)
        self.population = model.parameters.make_population(params)

    @cached_property
    def grids(self) -> list[Grid]:
        """The quadrature rule of each group."""
        return self._model.make_grids(self.params)

    @property
    def item_index(self) -> pd.Index:
        """The item names."""
        return pd.Index(self.design.items, name="item", tupleize_cols=False)

    def evaluate_steepest(self, abilities: Array) -> Link:
        """Evaluate each item at `abilities` (Q,) along the direction in which it is steepest."""
        return self.curves.evaluate_predictors(np.outer(self.curves.discriminations, abilities))

    def compute_information(self, link: Link) -> Array:
        """Return each item's Fisher information (J, Q) in its steepest direction."""
        information = link.compute_derivatives(link.probabilities).predictor_information
        return self.curves.discriminations[:, None] ** 2 * information

    def compute_reliabilities(self) -> Array:
        """Return the marginal reliability (G, D) of a complete set of responses."""
        slopes, reliabilities = self.curves.slopes, []
        for grid, covariance in zip(self.grids, self.population.covariances, strict=True):
            link = self.curves.evaluate_abilities(grid.nodes)
            item_information = link.compute_derivatives(link.probabilities).predictor_information
            information = np.tensordot(
                item_information, slopes[:, None] * slopes[:, :, None], (0, 0)
            )
            shrinkage = np.eye(len(covariance)) + covariance @ information
            posteriors = np.linalg.solve(shrinkage, covariance[None])
            errors = np.einsum("q,qdd->d", np.exp(grid.log_weights), posteriors)
            variances = covariance.diagonal()
            reliabilities.append((variances - errors) / np.where(variances, variances, 1.0))
        return np.array(reliabilities)

    def estimate_abilities(self, data: GroupedResponses) -> AbilityEstimates:
        """Return the posterior mean and standard deviation of each person's abilities."""
        moments, log_likelihoods = self._compute_posterior_means(
            data, lambda nodes: np.hstack([nodes, nodes**2])
        )
        means, second_moments = np.hsplit(moments, 2)
        deviations = np.sqrt(np.maximum(second_moments - means**2, 0.0))
        weights = data.merge_rows([group.weights for group in data.groups])
        if data.unknown_mask is not None:
            log_likelihoods = log_likelihoods + data.unknown_mask @ self._score_unknown_responses()
        return AbilityEstimates(means, deviations, log_likelihoods, weights)

    def predict_levels(self, data: GroupedResponses) -> Array:
        """Return the index (n_persons, J) of each person's most probable level of each item."""
        item_count, level_count = self.design.scores.shape

        def find_modes(predictive: Array) -> Array:
            maxima, *others = predictive.reshape(-1, level_count, item_count).swapaxes(0, 1)
            modes = np.zeros(maxima.shape, dtype=np.uint8)
            for level, values in enumerate(others, 1):  # `argmax` is slow along a short axis.
                np.maximum(modes, (values > maxima) * np.uint8(level), out=modes)
                np.maximum(maxima, values, out=maxima)
            return modes

        def compute_probabilities(nodes: Array) -> Array:
            return self.curves.evaluate_abilities(nodes).probabilities.T.reshape(len(nodes), -1)

        return self._compute_posterior_means(data, compute_probabilities, find_modes)[0]

    def sample_responses(self, groups: Array, rng: Rng) -> tuple[dict[Hashable, Array], Array]:
        """Draw a person from each of `groups` (N,); return responses by item, and abilities."""
        design, count = self.design, len(groups)
        eigenvalues, eigenvectors = np.linalg.eigh(self.population.covariances)
        factors = eigenvectors * np.sqrt(np.maximum(eigenvalues, 0.0))[:, None]
        noise = rng.normal(size=(count, 1, design.factor_count))
        abilities = self.population.means[groups] + np.vecdot(factors[groups], noise)
        uniforms = rng.random((len(design.items), 1, count))
        codes = np.empty((len(design.items), count), dtype=np.uint8)
        for start in range(0, count, _SAMPLES_PER_CHUNK):
            rows = slice(start, start + _SAMPLES_PER_CHUNK)
            probabilities = self.curves.evaluate_abilities(abilities[rows]).probabilities
            is_above = uniforms[:, :, rows] > probabilities[:, :-1].cumsum(axis=1)
            codes[:, rows] = (is_above & design.boundary_mask[:, :, None]).sum(axis=1)
        columns = map(decode_levels, design.response_levels, codes)
        return dict(zip(design.items, columns, strict=True)), abilities

    def make_probability_table(self, abilities: object) -> pd.DataFrame:
        """Return the probability of each (item, level) column at each of `abilities`."""
        (index, link), design = self._evaluate_user_abilities(abilities), self.design
        level_mask = np.arange(design.level_counts.max()) < design.level_counts[:, None]
        pairs = [
            (item, level)
            for item, levels in zip(design.items, design.response_levels, strict=True)
            for level in levels
        ]
        columns = pd.MultiIndex.from_tuples(pairs, names=["item", "answer"])
        return pd.DataFrame(link.probabilities[level_mask].T, index, columns)

    def make_information_table(self, abilities: object) -> pd.DataFrame:
        """Return the Fisher information of each item at each of `abilities`."""
        index, link = self._evaluate_user_abilities(abilities)
        return pd.DataFrame(self.compute_information(link).T, index, self.item_index)

    def _score_unknown_responses(self) -> Array:
        """Return a log-probability (J,) below that of each item's levels at every ability."""
        nodes = np.concatenate([grid.nodes for grid in self.grids])
        minima = self.curves.evaluate_abilities(nodes).probabilities.min(axis=2)
        level_mask = np.arange(minima.shape[1]) < self.design.level_counts[:, None]
        return np.log(np.maximum(minima.min(axis=1, where=level_mask, initial=1.0) / 2, 1e-300))

    def _compute_posterior_means(
        self,
        data: GroupedResponses,
        function: Callable[[Array], Array],
        transform: Callable[[Array], Array] = np.asarray,
    ) -> tuple[Array, Array]:
        """Apply `QuadratureEStep.compute_posterior_means` to `function` of each group's nodes."""
        results: Iterator[tuple[Array, Array]] = (
            QuadratureEStep(self.curves, grid, patterns).compute_posterior_means(
                function(grid.nodes), transform
            )
            for grid, patterns in zip(self.grids, data.groups, strict=True)
            if len(patterns)
        )
        means, log_likelihoods = zip(*results, strict=True)
        return data.merge_rows(list(means)), data.merge_rows(list(log_likelihoods))

    def _evaluate_user_abilities(self, abilities: object) -> tuple[pd.Index, Link]:
        abilities = np.arange(-40, 41) / 10 if abilities is None else abilities
        values, names = to_float_array("abilities", abilities), self.design.factor_names
        if not (np.abs(values) <= _MAX_ABILITY).all():
            raise DataError(f"abilities must be numbers between -{_MAX_ABILITY} and {_MAX_ABILITY}")
        if values.ndim < 2 or len(names) == 1:
            return pd.Index(values.ravel(), name="ability"), self.evaluate_steepest(values.ravel())
        if values.shape[1:] != (len(names),):
            raise DataError(f"abilities has shape {values.shape}; expected {len(names)} columns")
        index = pd.MultiIndex.from_arrays(values.T, names=names)
        return index, self.curves.evaluate_abilities(values)
