"""The model, starts and diagnostics of an HMM whose states each emit from a mixture."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np
import scipy

from softcount.backends.base import ComponentEvaluator, MarkovEvaluator
from softcount.backends.registry import get_backend
from softcount.core.parameter_space import Fixed
from softcount.core.types import Array, Params, Rng
from softcount.data.encoded import EncodedData
from softcount.data.labels import LabelMap
from softcount.engine.evaluator import Iterate
from softcount.engine.strategy import Degeneracy
from softcount.families.densities import LOG_ZERO, Density, LinearDensity, safe_log
from softcount.families.product import ProductEmission
from softcount.latent.markov import MarkovProcess, split_stop_column
from softcount.latent.mixture_markov import MixtureMarkovProcess
from softcount.models.components import clustering
from softcount.models.components.diagnostics import ComponentDiagnostics
from softcount.models.components.model import Supervision
from softcount.models.hmm.initialization import MarkovInitializer
from softcount.models.hmm.model import MarkovModel

_CHUNK_ENTRY_COUNT = 1 << 19
_GROUPING_ITERATIONS = 5


class _PrecomputedEmission(ProductEmission):
    """Has no parameters: each row holds its log-density under each state."""

    def make_densities(self, params: Params) -> list[Density]:
        return [LinearDensity(np.eye(len(params["start"])))]


class MixtureMarkovModel(MarkovModel):
    """A `MarkovModel` over the components of a `MixtureMarkovProcess`, whose outputs are states."""

    component_term = "component"

    latent: MixtureMarkovProcess
    supports_stacking = property(MarkovModel.has_stackable_parts)

    def __init__(
        self,
        latent: MixtureMarkovProcess,
        emission: ProductEmission,
        init: Mapping[str, object] | None,
        fixed: Fixed,
        supervision: Supervision,
    ) -> None:
        super().__init__(latent, emission, init, fixed, supervision)
        states = np.arange(latent.state_count)
        state_map = LabelMap(states.tolist(), states.repeat(latent.components_per_state), 0)
        self.output_map = self.label_map or state_map

    def make_state_model(self, emission: ProductEmission) -> MarkovModel:
        """Return a model with the same chain of states, and one component in each."""
        latent = MarkovProcess(self.latent.state_count, has_stop=self.latent.has_stop)
        init = {
            name: value
            for name, value in self.space.initial_params.items()
            if name in latent.domains
        }
        if latent.has_stop and "transitions" in init:
            init = split_stop_column(init)
        return MarkovModel(latent, emission, init)

    def make_state_evaluator(self, params: Params, data: EncodedData) -> MarkovEvaluator:
        weights, densities = params["component_weights"], self.emission.make_densities(params)
        log_densities = np.empty((len(data), len(weights)))
        chunk_size = 1 + _CHUNK_ENTRY_COUNT // weights.size
        for first in range(0, len(data), chunk_size):
            rows, terms = slice(first, first + chunk_size), safe_log(weights).reshape(-1, 1)
            for density, encoded in zip(densities, data.encoded_groups, strict=True):
                terms = terms + get_backend().compute_log_densities(
                    density, encoded[rows], weights.size
                )
            if self.allowed_states is not None and data.label_codes is not None:
                is_allowed = np.pad(self.allowed_states, ((0, 0), (0, 1)), constant_values=True)
                terms[~is_allowed[:, data.label_codes[rows]]] = -np.inf
            terms = terms.reshape(*weights.shape, -1)
            maxima = terms.max(axis=1, initial=LOG_ZERO)
            terms -= maxima[:, None]  # SciPy's logsumexp would take half of a prediction.
            log_densities[rows] = (maxima + safe_log(np.exp(terms, out=terms).sum(axis=1))).T
        np.maximum(log_densities, LOG_ZERO, out=log_densities)
        state_data = replace(data, encoded_groups=(log_densities,), label_codes=None)
        return self.make_state_model(_PrecomputedEmission((), ())).make_evaluator(state_data)


class MixtureMarkovInitializer(MarkovInitializer):
    """Alternates between splitting clustered states, and grouping clustered components."""

    model: MixtureMarkovModel

    @cached_property
    def _state_initializer(self) -> MarkovInitializer:
        return MarkovInitializer(self.model.make_state_model(self.model.emission))

    def cluster_rows(self, evaluator: ComponentEvaluator, attempt: int, rng: Rng) -> Array:
        data = evaluator.data
        if data.label_codes is not None:
            return super().cluster_rows(evaluator, attempt, rng)
        if self._is_ordered_by_time(data):
            return self._split_states(evaluator, attempt, rng)
        if attempt % 2 == 0:
            return self._split_states(evaluator, attempt // 2, rng)
        # Every third attempt of the base class clusters the rows themselves, not rolling features.
        responsibilities = super().cluster_rows(evaluator, 3 * (attempt // 2), rng)
        return responsibilities[self._group_components(responsibilities, data, rng)]

    def _split_states(self, evaluator: ComponentEvaluator, attempt: int, rng: Rng) -> Array:
        """Cluster the rows into states, and then the rows of each state into components."""
        initializer, data, points = (
            self._state_initializer,
            evaluator.data,
            self.get_points(evaluator),
        )
        state_evaluator = evaluator.get_cached(
            "states", lambda: initializer.model.make_evaluator(data)
        )
        states = initializer.cluster_rows(state_evaluator, attempt, rng).argmax(axis=0)
        component_states = (
            np.arange(self.model.n_components) // self.model.latent.components_per_state
        )
        forbidden_mask, weights = component_states[:, None] != states, data.row_weights
        centres = clustering.choose_kmeans_pp_centres(
            points, weights * (1 + 1e-9 - forbidden_mask), rng
        )
        centres = clustering.run_kmeans(points, weights, centres, forbidden_mask)
        return clustering.assign_to_nearest(points, centres, forbidden_mask)

    def _group_components(self, responsibilities: Array, data: EncodedData, rng: Rng) -> Array:
        """Order the components so that those of a state have similar neighbours in time."""
        size, latent = self.model.n_components, self.model.latent
        counts = self.count_transitions(responsibilities * data.row_weights, data)[:, :size] + 1e-9
        profiles = np.sqrt(
            np.hstack([table / table.sum(axis=1, keepdims=True) for table in (counts, counts.T)])
        )
        centres = clustering.choose_kmeans_pp_centres(
            profiles, np.ones((latent.state_count, size)), rng
        )
        for _ in range(_GROUPING_ITERATIONS):  # k-means with clusters of equal size.
            slots = centres.repeat(latent.components_per_state, axis=0)
            order: Array = scipy.optimize.linear_sum_assignment(
                scipy.spatial.distance.cdist(slots, profiles, "sqeuclidean")
            )[1]
            centres = profiles[order].reshape(latent.state_count, -1, 2 * size).mean(axis=1)
        return order


class MixtureMarkovDiagnostics(ComponentDiagnostics[MixtureMarkovModel]):
    """Sorts the states by the mean of the first column, and the components within each state."""

    def finalize_params(
        self, iterate: Iterate, degeneracies: list[Degeneracy], evaluator: ComponentEvaluator
    ) -> tuple[Params, list[str]]:
        params, notes = super().finalize_params(iterate, degeneracies, evaluator)
        order, weights = self._compute_component_order(iterate.params), params["component_weights"]
        states = order[:: weights.shape[1]] // weights.shape[1]
        targets = np.append(states, np.arange(len(states), params["transitions"].shape[1]))
        return params | {
            "start": params["start"][states],
            "transitions": params["transitions"][np.ix_(states, targets)],
            "component_weights": weights.ravel()[order].reshape(weights.shape),
        }, notes

    def _compute_component_order(self, params: Params) -> Array:
        model, order = self.model, super()._compute_component_order(params)
        if model.space.initial_params:
            return order
        weights = params["component_weights"]
        first_keys = model.emission.get_sort_keys(params)[:, 0].reshape(weights.shape)
        states = order // weights.shape[1]
        keys = [states, (weights * first_keys).sum(axis=1)[states]]
        if label_map := model.label_map:
            keys.append(np.minimum(label_map.class_indices, label_map.n_labelled_classes)[order])
        return order[np.lexsort(keys)]
