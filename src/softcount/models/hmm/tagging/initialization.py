"""Starts for taggers, from labels, dictionary entries and word clusters."""

import numpy as np

from softcount.backends.base import ComponentEvaluator
from softcount.core.types import Array, Params, Rng, Stats
from softcount.data.encoded import EncodedData
from softcount.models.hmm.initialization import MarkovInitializer
from softcount.models.hmm.tagging.model import TaggerModel

_START_COUNT = 4
# The responsibility, in a start, of a token that has neither a label nor a dictionary entry.
_UNCONSTRAINED_TOKEN_WEIGHT = 1e-6


class TaggerInitializer(MarkovInitializer):
    """Assigns each token to states by its label, its dictionary entry or its word cluster.

    Parameters
    ----------
    model : TaggerModel
    """

    model: TaggerModel

    def get_default_start_count(self, evaluator: ComponentEvaluator) -> int:
        is_deterministic = self._has_one_state_per_tag or self.has_unique_start(evaluator.data)
        return 1 if is_deterministic else _START_COUNT

    def make_starts(self, evaluator: ComponentEvaluator, indices: range, rng: Rng) -> list[Params]:
        model, space = self.model, self.model.space
        emissions = {"probabilities": model.allowed_emissions.astype(np.float64)}
        uniform = space.project(model.make_default_params() | emissions)
        starts = []
        for _ in indices:
            responsibilities = self._assign_tokens(evaluator, rng)
            params = self.estimate_from_responsibilities(responsibilities, evaluator, uniform)
            if not model.has_pseudocounts:  # EM cannot move a probability away from zero.
                params = space.project(
                    {name: 0.99 * params[name] + 0.01 * uniform[name] for name in uniform}
                )
            starts.append(params | space.initial_params)
        return starts

    def propose_neighbours(
        self, params: Params, evaluator: ComponentEvaluator, indices: range, rng: Rng
    ) -> list[Params]:
        """Return nothing: a split requires distances between rows, and words have none."""
        return []

    def compute_latent_counts(self, weighted_responsibilities: Array, data: EncodedData) -> Stats:
        """Return unsmoothed counts, so that the start for fully labelled text is the optimum."""
        return {
            "start": weighted_responsibilities[:, data.bounds[:-1]].sum(axis=1),
            "transitions": self.count_transitions(weighted_responsibilities, data),
        }

    @property
    def _has_one_state_per_tag(self) -> bool:
        label_map = self.model.label_map
        return label_map is not None and label_map.n_labelled_classes == self.model.n_components

    def _assign_tokens(self, evaluator: ComponentEvaluator, rng: Rng) -> Array:
        """Return the responsibilities (n_states, n_rows) of one start."""
        data, size, label_map = evaluator.data, self.model.n_components, self.model.label_map
        symbols = data.encoded_groups[0][:, 0]
        if label_map is None:
            return np.eye(size + 1, size).T[:, self._cluster_symbols(evaluator, rng)[symbols]]
        class_indices, tag_count = label_map.class_indices, label_map.n_labelled_classes
        # The extra column is for the code of a missing word.
        allowed = np.column_stack([self.model.allowed_emissions, np.ones(size, dtype=bool)])
        allowed = allowed[:, symbols]
        if data.label_codes is not None:
            is_labelled = data.label_codes < len(label_map.classes)
            allowed[:, is_labelled] = class_indices[:, None] == data.label_codes[is_labelled]
        is_unconstrained = allowed.all(axis=0)
        responsibilities = allowed * np.where(is_unconstrained, _UNCONSTRAINED_TOKEN_WEIGHT, 1.0)
        if not self._has_one_state_per_tag:
            # Word clusters divide the tokens of a tag among its states, and the unconstrained
            # tokens among the states that have no tag, which form one more group.
            clusters = self._cluster_symbols(evaluator, rng)[symbols]
            groups = np.minimum(class_indices, tag_count)
            ranks = np.arange(size) - np.searchsorted(groups, groups)
            responsibilities[groups == tag_count] = is_unconstrained
            responsibilities *= ranks[:, None] == clusters % np.bincount(groups)[groups, None]
        return responsibilities / np.maximum(responsibilities.sum(axis=0), 1.0)
