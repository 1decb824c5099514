"""Ordered subsets and early stopping for a tomographic reconstruction."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from softcount.core.types import Params, Rng
from softcount.engine.evaluator import Evaluator, Iterate
from softcount.engine.step_rules import OrderedSubsetsStep, StepContext, StopRule
from softcount.engine.strategy import Degeneracy, Diagnostics, FitStrategy, Initializer
from softcount.models.tomography.data import ProjectionData

_INVERSE_GOLDEN_RATIO = (5**0.5 - 1) / 2
# With less data in a subset, its noise and streaks increase the error of the image.
_MIN_SUBSET_VIEW_COUNT = 10
# The useful number of MLEM iterations, and so of subsets, grows about as the cube root of the count
# for each line of pixels. This count supports one subset.
_UNIT_COUNT_PER_LINE = 25
# Below this gain in log posterior for each bin, the error of a regularized image is constant.
_MIN_GAIN_PER_BIN = 5e-6


def make_strategy(n_subsets: int, data: ProjectionData, stops_early: bool) -> FitStrategy:
    """Return the strategy for `n_subsets` ordered subsets; 1 gives MLEM.

    If `stops_early`, the number is limited to what `data` support, and a pass that would
    overfit is repeated with half as many subsets.
    """
    subset_counts = [n_subsets]
    if stops_early:
        n_subsets = min(n_subsets, get_max_subset_count(data))
        subset_counts = [n_subsets >> shift for shift in range(int(n_subsets).bit_length())]
    should_stop: StopRule = _is_validation_error_increasing
    if stops_early and data.held_out_counts is None:
        should_stop = partial(_is_gain_below, _MIN_GAIN_PER_BIN * data.observed_mask.sum())
    return FitStrategy(
        initializer=_ConcaveInitializer(),
        diagnostics=_TomographyDiagnostics(),
        step_rules=[partial(_ViewSubsetsStep, count) for count in subset_counts if count > 1],
        should_stop=should_stop,
    )


def get_max_subset_count(data: ProjectionData) -> int:
    """Return the largest number of subsets that each have enough views and counts."""
    shape = data.image_shape
    line_length = shape[-1] if len(shape) > 1 else math.sqrt(shape[0])
    count_per_line = data.counts.sum() / math.prod(shape) * line_length
    view_limit = data.counts.shape[-1] / _MIN_SUBSET_VIEW_COUNT
    return max(1, int(min(view_limit, math.cbrt(count_per_line / _UNIT_COUNT_PER_LINE))))


def make_subsets(data: ProjectionData, n_subsets: int) -> list[ProjectionData]:
    """Interleave the views. Golden-ratio ordering separates the angles of consecutive subsets."""
    offsets = np.argsort(np.arange(n_subsets) * _INVERSE_GOLDEN_RATIO % 1)
    return [data.select_views(slice(offset, None, n_subsets)) for offset in offsets]


class _ViewSubsetsStep(OrderedSubsetsStep):
    """Ordered subsets of the views, which stop before they overfit."""

    def __init__(self, n_subsets: int, evaluator: Evaluator) -> None:
        super().__init__(evaluator.model, make_subsets(evaluator.data, n_subsets))
        self._evaluator = evaluator

    def review_candidate(self, context: StepContext, candidate: Iterate | None) -> bool:
        """Also reject a pass that ends beyond the minimum of the validation error.

        A pass equals many MLEM steps, so it can reduce the error and still skip its minimum.
        """
        is_accepted = super().review_candidate(context, candidate)
        if is_accepted and candidate is not None and "validation_error" in candidate.stats:
            update = self._model.m_step(candidate.stats, candidate.params)
            self.is_active = not (
                _is_validation_error_increasing(context.current, candidate)
                or _is_validation_error_increasing(
                    candidate, self._evaluator.compute_iterate(update)
                )
            )
        return self.is_active


def _is_gain_below(threshold: float, current: Iterate, candidate: Iterate) -> bool:
    return candidate.objective - current.objective < threshold


def _is_validation_error_increasing(current: Iterate, candidate: Iterate) -> bool:
    if "validation_error" not in current.stats:
        return False
    return bool(candidate.stats["validation_error"] > current.stats["validation_error"])


class _ConcaveInitializer(Initializer[Evaluator]):
    """The log-likelihood is concave, so one start suffices and there are no saddle points."""

    def get_default_start_count(self, evaluator: Evaluator) -> int:
        return 1

    def propose_perturbations(
        self, params: Params, degeneracies: list[Degeneracy], evaluator: Evaluator, rng: Rng
    ) -> Iterator[Params]:
        return iter(())


class _TomographyDiagnostics(Diagnostics[Evaluator]):
    """Removes the validation image from the result."""

    def finalize_params(
        self, iterate: Iterate, degeneracies: list[Degeneracy], evaluator: Evaluator
    ) -> tuple[Params, list[str]]:
        return {"image": iterate.params["image"]}, []
