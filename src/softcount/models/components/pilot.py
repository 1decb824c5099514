"""Short fits to a sample, by which `family="auto"` compares candidate families."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Generic

import numpy as np

from softcount.core.errors import suppress_fit_warnings
from softcount.core.types import Array, Params
from softcount.data.column_statistics import TableStatistics
from softcount.data.encoded import EncodedData
from softcount.data.inputs import FitInputs
from softcount.data.weights import compute_weight_scale
from softcount.engine.em import em
from softcount.engine.result import Result
from softcount.engine.strategy import FitStrategy
from softcount.families.binding import bind_to_data
from softcount.families.product import ProductEmission
from softcount.families.registry import Assignment
from softcount.models.components.model import ModelT
from softcount.models.components.zero_smoothing import TrainingSize, smooth_estimated_zeros

_START_COUNT, _MAX_ITERATIONS, _TOLERANCE = 5, 30, 1e-4
_THOROUGH_START_COUNT, _THOROUGH_TOLERANCE = 18, 1e-6
_MAX_ROW_COUNT = 10_000
_SUBSEQUENCE_COUNT = 20


@dataclass(frozen=True, eq=False)
class PilotFit:
    """The result of a pilot fit.

    Attributes
    ----------
    is_degenerate : bool
        Whether a component is degenerate or has a singular covariance.
    bic : float
    components : ndarray of shape (n_sampled_rows,)
    """

    is_degenerate: bool
    bic: float
    components: Array


@dataclass(frozen=True, eq=False)
class PilotFitter(Generic[ModelT]):
    """Fits candidate families to the same sample of the training data, with a fixed seed.

    Attributes
    ----------
    inputs : FitInputs
    statistics : TableStatistics
    label_codes : ndarray of shape (n_rows,) or None
    make_model : callable
        Builds the model from its size and its emission.
    make_strategy : callable
    """

    inputs: FitInputs
    statistics: TableStatistics
    label_codes: Array | None
    make_model: Callable[[int, ProductEmission], ModelT]
    make_strategy: Callable[[ModelT], FitStrategy]

    def fit_candidate(
        self, assignment: Assignment, size: int, excluded_rows: Array | None = None
    ) -> PilotFit:
        """Fit `size` components. The continuous cells of `excluded_rows` are treated as missing."""
        model, data = self._make_problem(assignment, size, excluded_rows)
        data = _draw_sample(data)
        result = self._run_em(model, data)
        penalty = model.space.n_free * float(np.log(data.total_weight))
        return PilotFit(
            result.degenerate or bool(model.emission.find_singular(result.params, size).any()),
            penalty - 2 * result.log_likelihood,
            model.make_evaluator(data).predict_components(result.params),
        )

    def estimate_params(self, assignment: Assignment, size: int) -> Params:
        """Fit `size` components to the subsample on which a full fit would compare its starts."""
        model, data = self._make_problem(assignment, size, None)
        subsampler, rng = self.make_strategy(model).subsampler, np.random.default_rng(0)
        subsample = subsampler.draw_subsample(model.make_evaluator(data), rng)
        return self._run_em(model, subsample, is_thorough=True).params

    def compute_held_out_accuracy(self, assignment: Assignment, size: int) -> float:
        """Fit every other labelled sequence, label the rest, and average with the reverse."""
        model, data = self._make_problem(assignment, size, None)
        assert model.label_map is not None
        class_indices, class_count = model.label_map.class_indices, len(model.label_map.classes)
        is_even = np.arange(len(data.sizes)) % 2 == 0
        halves = [_draw_sample(data.select_sequences(mask)) for mask in (is_even, ~is_even)]
        match_count = labelled_count = 0
        for training, test in (halves, halves[::-1]):
            assert test.label_codes is not None
            training_size = TrainingSize(len(training), 1.0)
            params = smooth_estimated_zeros(
                model, self._run_em(model, training).params, training_size
            )
            states = model.make_evaluator(replace(test, label_codes=None)).predict_components(
                params
            )
            is_labelled = test.label_codes < class_count
            match_count += int((class_indices[states] == test.label_codes)[is_labelled].sum())
            labelled_count += int(is_labelled.sum())
        return match_count / max(labelled_count, 1)

    def _make_problem(
        self, assignment: Assignment, size: int, excluded_rows: Array | None
    ) -> tuple[ModelT, EncodedData]:
        emission = ProductEmission(bind_to_data(assignment, self.statistics), self.statistics.names)
        encoded_groups = list(emission.encode(self.statistics))
        for index, group in enumerate(emission.groups):
            if excluded_rows is not None and len(excluded_rows) and group.family.is_continuous:
                encoded_groups[index] = encoded_groups[index].copy()
                encoded_groups[index][excluded_rows] = np.nan
        data = self.inputs.to_encoded_data(tuple(encoded_groups), self.label_codes)
        if (scale := compute_weight_scale(data.weights)) != 1:
            data = replace(data, weights=data.sequence_weights * scale)
        model = self.make_model(size, emission)
        return model, model.add_contexts(data)

    def _run_em(self, model: ModelT, data: EncodedData, is_thorough: bool = False) -> Result:
        strategy, data = self.make_strategy(model), model.prepare_training_data(data)
        evaluator = model.make_evaluator(data)
        start_count = min(strategy.initializer.get_default_start_count(evaluator), _START_COUNT)
        with suppress_fit_warnings():
            return em(
                model,
                evaluator,
                strategy=strategy,
                n_init=_THOROUGH_START_COUNT if is_thorough else start_count,
                max_iter=_MAX_ITERATIONS,
                tol=_THOROUGH_TOLERANCE if is_thorough else _TOLERANCE,
                n_jobs=1,
                progress=False,
            )


def _draw_sample(data: EncodedData) -> EncodedData:
    """Return random rows, or evenly spaced subsequences, of large data; small data unchanged."""
    if len(data) <= 2 * _MAX_ROW_COUNT:
        return data
    if data.lengths is None:
        rows = np.random.default_rng(0).choice(len(data), _MAX_ROW_COUNT, replace=False)
        return data.select_rows(rows, None if data.weights is None else data.weights[rows])
    length = _MAX_ROW_COUNT // _SUBSEQUENCE_COUNT
    starts = np.linspace(0, len(data) - length, _SUBSEQUENCE_COUNT).astype(np.intp)
    return data.take_runs(starts, np.full(_SUBSEQUENCE_COUNT, length), None)
