"""Subsamples of large data, on which starts are compared."""

import numpy as np

from softcount.backends.base import ComponentEvaluator
from softcount.backends.chunking import split_sequences_evenly
from softcount.core.types import Array, Params, Rng
from softcount.data.encoded import EncodedData
from softcount.engine.strategy import Subsampler
from softcount.latent.independent import IndependentProcess
from softcount.models.components.initialization import ComponentInitializer
from softcount.models.components.model import AnyComponentModel, ComponentModel

_SMOOTHING_WEIGHT = 1e-6
# On fewer rows, the best start is the one that overfits the subsample, unless no clusters overlap.
_ROWS_PER_PARAMETER, _SEPARATED_ROWS_PER_PARAMETER = 20, 4
_MIN_CERTAINTY = 0.97
_ROW_SAMPLE_SIZE_RANGE = (4000, 60_000)
_SEQUENCE_SAMPLE_SIZE_RANGE = (30_000, 300_000)
_MAX_SUBSEQUENCE_LENGTH = 1500


class ComponentSubsampler(Subsampler[ComponentEvaluator]):
    """Smooths the parameters of a component model. Only subclasses draw a subsample.

    Parameters
    ----------
    model : ComponentModel
    """

    def __init__(self, model: AnyComponentModel) -> None:
        self.model = model

    def smooth_params(self, params: Params) -> Params:
        space, defaults = self.model.space, self.model.make_default_params()
        target = defaults | self.model.emission.smooth_params(params, defaults)
        smoothed = space.project(
            {
                name: value + _SMOOTHING_WEIGHT * (target[name] - value)
                for name, value in params.items()
            }
        )
        # The user's starting values are used exactly.
        return {
            name: value if value is space.initial_params.get(name) else smoothed[name]
            for name, value in params.items()
        }


class ImportanceSubsampler(ComponentSubsampler):
    """Draws an importance sample of independent rows.

    Outlying rows and rows with rare labels are oversampled, so that the subsample includes small
    distant clusters and every label. The weights of the result correct for this.
    """

    def draw_subsample(self, evaluator: ComponentEvaluator, rng: Rng) -> EncodedData:
        model, data = self.model, evaluator.data
        counts = np.multiply(
            [_SEPARATED_ROWS_PER_PARAMETER, _ROWS_PER_PARAMETER], model.space.n_free
        )
        small_size, size = np.clip(counts, *_ROW_SAMPLE_SIZE_RANGE).tolist()
        if len(data) <= 2 * size or model.n_components == 1:
            return data
        weights = data.row_weights
        outlier_scores = self._compute_outlier_scores(data, small_size, rng)
        # A mixture of sampling distributions, in which the row weights count twice.
        importance_scores = [weights, weights, weights * (outlier_scores + 1e-9)]
        if model.label_map and data.label_codes is not None:
            importance_scores.append(weights / np.bincount(data.label_codes)[data.label_codes])
        total = sum(scores / scores.sum() for scores in importance_scores)
        distribution, uniforms = total / len(importance_scores), rng.random(len(data))

        def draw_rows(expected_count: int) -> EncodedData:
            probabilities = np.minimum(expected_count * distribution, 1.0)
            rows = np.flatnonzero(uniforms < probabilities)
            corrected_weights = weights[rows] / probabilities[rows]
            return data.select_rows(rows, corrected_weights * (len(rows) / corrected_weights.sum()))

        can_shrink = 2 * small_size < size and data.covariates is None
        if can_shrink and self._has_separated_clusters(sample := draw_rows(small_size), rng):
            return sample
        return draw_rows(size)

    def _has_separated_clusters(self, sample: EncodedData, rng: Rng) -> bool:
        """Return whether the first start assigns nearly every row with certainty."""
        evaluator = self.model.make_evaluator(sample)
        (start,) = ComponentInitializer(self.model).make_starts(evaluator, range(1), rng)
        certainties = evaluator.compute_posteriors(self.smooth_params(start)).max(axis=1)
        return bool(np.average(certainties, weights=sample.row_weights) > _MIN_CERTAINTY)

    def _compute_outlier_scores(self, data: EncodedData, sample_size: int, rng: Rng) -> Array:
        """Return the squared excess of each row's negative log-density over the median.

        The density is one component, fitted to a uniform sample of `sample_size` rows.
        """
        model = ComponentModel(IndependentProcess(1), self.model.emission)
        model = model.with_backend(self.model.backend)
        unlabelled = EncodedData(data.encoded_groups, data.format_location)
        rows = rng.integers(len(data), size=sample_size)
        sample_evaluator = model.make_evaluator(
            unlabelled.select_rows(rows, data.row_weights[rows])
        )
        params = ComponentInitializer(model).estimate_pooled_params(sample_evaluator)
        log_densities = model.make_evaluator(unlabelled).compute_log_likelihoods(params)
        losses = -np.maximum(log_densities, -1e12)
        return np.maximum(losses - np.median(losses[rows]), 0.0) ** 2


class SequenceSubsampler(ComponentSubsampler):
    """Draws random sequences, or random subsequences of long ones.

    Parameters
    ----------
    model : ComponentModel
    can_split : bool
        Whether a subsequence is a valid input of the model.
    """

    def __init__(self, model: AnyComponentModel, can_split: bool) -> None:
        super().__init__(model)
        self._can_split = can_split

    def draw_subsample(self, evaluator: ComponentEvaluator, rng: Rng) -> EncodedData:
        model, data = self.model, evaluator.data
        size = int(np.clip(_ROWS_PER_PARAMETER * model.space.n_free, *_SEQUENCE_SAMPLE_SIZE_RANGE))
        if len(data) <= 2 * size or model.n_components == 1:
            return data
        chunk_counts = np.ones_like(data.sizes)
        if self._can_split:
            chunk_counts = -(-data.sizes // _MAX_SUBSEQUENCE_LENGTH)
        sequence_indices, first_rows, lengths = split_sequences_evenly(
            data, np.arange(len(chunk_counts)), chunk_counts
        )
        order = rng.permutation(len(lengths))
        selected = np.sort(order[: np.searchsorted(np.cumsum(lengths[order]), size) + 1])
        if lengths[selected].sum() > len(data) / 2:
            return data
        weights = None if data.weights is None else data.weights[sequence_indices[selected]]
        return data.take_runs(first_rows[selected], lengths[selected], weights)
