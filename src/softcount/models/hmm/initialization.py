"""Starts for hidden Markov models, which use the order of the rows."""

import numpy as np
import scipy

from softcount.backends.base import ComponentEvaluator
from softcount.core.types import Array, Rng, Stats
from softcount.data.encoded import EncodedData
from softcount.models.components import clustering
from softcount.models.components.initialization import ComponentInitializer
from softcount.models.hmm.model import MarkovModel
from softcount.models.hmm.word_clusters import cluster_words, count_bigrams

_MIN_WINDOW_SIZE = 3
_MAX_WINDOW_SIZE = 2000
_RESIDUAL_WINDOW_SIZE = 9
_MIN_SEGMENT_LENGTH = 4
_STAY_PSEUDOCOUNT = 0.05
_MIN_BIGRAM_STATE_COUNT = 5
_MIN_POOLED_SEQUENCE_COUNT = 5
_MAX_POOLED_START_COUNT = 12


class MarkovInitializer(ComponentInitializer[MarkovModel]):
    """Clusters rolling features, and orders the states of a left-to-right model by time."""

    _max_start_count = 100
    _stacked_budget_ns = 1.2e8

    def get_default_start_count(self, evaluator: ComponentEvaluator) -> int:
        count = super().get_default_start_count(evaluator)
        is_reliable = self._has_reliable_time_segmentation(evaluator.data)
        return min(count, _MAX_POOLED_START_COUNT) if is_reliable else count

    def compute_latent_counts(self, weighted_responsibilities: Array, data: EncodedData) -> Stats:
        size = self.model.n_components
        counts = self.count_transitions(weighted_responsibilities, data)
        # The pseudocounts scale with the changes of state, so that they do not hide persistence.
        change_counts = counts.sum(axis=-1) - np.diagonal(counts, axis1=-2, axis2=-1)
        pseudocounts = (0.2 * change_counts[..., None] + data.total_weight / len(data)) / size
        return {"start": np.ones(change_counts.shape), "transitions": counts + pseudocounts}

    def count_transitions(self, weighted_responsibilities: Array, data: EncodedData) -> Array:
        """Count transitions, treating the states of consecutive rows as independent.

        Parameters
        ----------
        weighted_responsibilities : ndarray of shape (..., n_states, n_rows)
        data : EncodedData

        Returns
        -------
        ndarray of shape (..., n_states, n_states), or (..., n_states, n_states + 1) with STOP
        """
        last_rows = data.bounds[1:] - 1
        sources = weighted_responsibilities / data.row_weights
        sources[..., last_rows] = 0.0
        counts = sources[..., :-1] @ weighted_responsibilities[..., 1:].mT
        if not self.model.latent.has_stop:
            return counts
        stop_counts = weighted_responsibilities.take(last_rows, axis=-1).sum(axis=-1, keepdims=True)
        return np.concatenate([counts, stop_counts], axis=-1)

    def get_clustering_features(
        self, evaluator: ComponentEvaluator, attempt: int, rng: Rng
    ) -> Array:
        """Cycle through the rows, their rolling means, and those with the rolling deviations.

        Rolling features separate persistent states whose individual rows overlap.
        """
        points = self.get_points(evaluator)
        max_window_size = min(evaluator.data.sizes.max() / 8, _MAX_WINDOW_SIZE)
        if attempt % 3 == 0 or max_window_size < _MIN_WINDOW_SIZE:
            return points
        window_size = round(np.exp(rng.uniform(np.log(_MIN_WINDOW_SIZE), np.log(max_window_size))))
        means = scipy.ndimage.uniform_filter1d(points, window_size, axis=0)
        if attempt % 3 == 1:
            return means
        deviations = scipy.ndimage.uniform_filter1d(np.abs(points - means), window_size, axis=0)
        # The filter is a running sum, whose rounding error after a huge value can be negative.
        log_deviations = np.log(np.maximum(deviations, 0.0) + 1e-2)
        return np.concatenate([means, log_deviations - log_deviations.mean(axis=0)], axis=1)

    def list_split_features(
        self, evaluator: ComponentEvaluator, responsibilities: Array
    ) -> list[Array]:
        """Add the rolling means of the standardized residuals.

        They are wide in a state that covers two persistent ones, however narrow its rows are.
        """
        points = self.get_points(evaluator)
        if evaluator.data.sizes.max() < 3 * _RESIDUAL_WINDOW_SIZE:
            return [points]
        fractions = responsibilities / (responsibilities.sum(axis=1, keepdims=True) + 1e-9)
        residuals = points - responsibilities.T @ (fractions @ points)
        variances = fractions @ np.square(residuals)
        # The added variance keeps rare symbols from dominating.
        residuals /= np.sqrt(responsibilities.T @ (variances + 0.1 * variances.mean() + 1e-12))
        return [scipy.ndimage.uniform_filter1d(residuals, _RESIDUAL_WINDOW_SIZE, axis=0), points]

    def cluster_rows(self, evaluator: ComponentEvaluator, attempt: int, rng: Rng) -> Array:
        """As in the base class, but alternating with clusterings that suit the kind of model.

        These are bigram clusters for one column of symbols, and intervals of time for a
        left-to-right model.
        """
        data, size = evaluator.data, self.model.n_components
        # Without rolling features, the random projections are the only other useful method.
        if attempt % 3 == 0 and attempt % 4 != 3 and self._has_many_symbols(data):
            symbols = data.encoded_groups[0][:, 0]
            return np.eye(size + 1, size).T[:, self._cluster_symbols(evaluator, rng)[symbols]]
        if not self._is_ordered_by_time(data):
            return super().cluster_rows(evaluator, attempt, rng)
        times = _compute_relative_times(data)
        if attempt % 2 == 0:
            return _segment_by_time(times, size, rng if attempt else None)
        responsibilities = super().cluster_rows(evaluator, attempt // 2, rng)
        mean_times = responsibilities @ times / (responsibilities.sum(axis=1) + 1e-9)
        return responsibilities[np.argsort(mean_times)]

    def _has_many_symbols(self, data: EncodedData) -> bool:
        """Whether unlabelled `data` are one column with more symbols than the many states."""
        model = self.model
        levels = model.emission.groups[0].levels
        if levels is None or len(model.emission.used_columns) > 1 or data.label_codes is not None:
            return False
        has_many_states = _MIN_BIGRAM_STATE_COUNT <= model.n_components < len(levels[0])
        return has_many_states and not self._is_ordered_by_time(data)

    def _cluster_symbols(self, evaluator: ComponentEvaluator, rng: Rng) -> Array:
        """Return the cluster of each symbol, followed by n_states for a missing one."""
        size, symbol_count = self.model.space.domains["probabilities"].shape
        bigram_counts = evaluator.get_cached(
            "bigram_counts", lambda: count_bigrams(evaluator.data, symbol_count)
        )
        return np.append(cluster_words(bigram_counts, size, rng), size)

    def _is_ordered_by_time(self, data: EncodedData) -> bool:
        """Whether the model is left-to-right, and no labels determine its states."""
        transitions = self.model.space.initial_params.get("transitions")
        is_left_to_right = transitions is not None and not np.tril(transitions, -1).any()
        return is_left_to_right and data.label_codes is None

    def _has_reliable_time_segmentation(self, data: EncodedData) -> bool:
        """Whether equal intervals of time, pooled over the sequences, locate the states well."""
        return self._is_ordered_by_time(data) and len(data.sizes) >= _MIN_POOLED_SEQUENCE_COUNT


class SemiMarkovInitializer(MarkovInitializer):
    """Converts the self-transitions of each start to stays of the same mean length."""

    def compute_latent_counts(self, weighted_responsibilities: Array, data: EncodedData) -> Stats:
        stats = super().compute_latent_counts(weighted_responsibilities, data)
        # The pseudocounts of the transitions would nearly halve a stay that occurs only once.
        counts = self.count_transitions(weighted_responsibilities, data)
        repeat_counts = np.diagonal(counts, axis1=-2, axis2=-1)
        stay_counts = weighted_responsibilities.sum(axis=-1) - repeat_counts
        extra = _STAY_PSEUDOCOUNT * data.total_weight / len(data)
        return stats | {"stay_counts": stay_counts + extra, "draw_sums": repeat_counts + extra}

    def cluster_rows(self, evaluator: ComponentEvaluator, attempt: int, rng: Rng) -> Array:
        """In every second start, cluster the means of random segments of the rows.

        Stays that are longer than any rolling window, and nearly constant, are otherwise missed.
        """
        data, size = evaluator.data, self.model.n_components
        if data.label_codes is not None or self._is_ordered_by_time(data):
            return super().cluster_rows(evaluator, attempt, rng)
        if attempt % 2 == 0:
            return super().cluster_rows(evaluator, attempt // 2, rng)
        points = self.get_points(evaluator)
        count = round(size * max(len(data) / (size * _MIN_SEGMENT_LENGTH), 1) ** rng.random())
        starts = np.union1d(data.bounds[:-1], rng.integers(len(data), size=count))
        lengths = np.diff(starts, append=len(data))
        means = (np.add.reduceat(points, starts) / lengths[:, None]).repeat(lengths, axis=0)
        centres = clustering.choose_kmeans_pp_centres(means, np.ones((size, len(data))), rng)
        return clustering.assign_to_nearest(means, centres, None)


def _compute_relative_times(data: EncodedData) -> Array:
    """Return the position of each row within its sequence, between 0 and 1."""
    lengths = data.sizes
    steps = np.arange(len(data)) - np.repeat(data.bounds[:-1], lengths)
    return (steps + 0.5) / np.repeat(lengths, lengths)


def _segment_by_time(times: Array, state_count: int, rng: Rng | None) -> Array:
    """Assign one interval of `times` to each state: equal ones or, with `rng`, random ones."""
    if rng is None:
        fractions = np.full(state_count, 1 / state_count)
    else:
        fractions = rng.dirichlet(np.full(state_count, 2.0))
    states = np.searchsorted(np.cumsum(fractions)[:-1], times)
    return (states == np.arange(state_count)[:, None]).astype(np.float64)
