"""Fits of a mixture to the training rows of many folds, as one joint search."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

from softcount.core.types import Array
from softcount.core.validation import make_rng
from softcount.data.table import Table
from softcount.engine.joint_search import run_joint_search
from softcount.engine.loop import EMLoop
from softcount.engine.search_context import SearchContext
from softcount.engine.settings import validate_settings
from softcount.engine.strategy import FitStrategy
from softcount.families.elliptical import EllipticalFamily
from softcount.models.components.tabular_estimator import TabularEstimator
from softcount.models.components.zero_smoothing import TrainingSize, smooth_estimated_zeros
from softcount.models.estimator import OnStep
from softcount.models.mixture.estimator import Mixture
from softcount.models.specs import FittedModel

_MAX_BATCH_CELLS, _MAX_BATCH_SIZE = 1 << 19, 16


def can_fit_folds_jointly(estimator: TabularEstimator[Any]) -> bool:
    """Return whether the fitted `estimator` has learned nothing that its folds would inherit.

    Labels, formulas, priors and a vocabulary are learned from the rows, and so is the encoding of
    some continuous families.
    """
    model, params = estimator.fitted_.model, estimator.fitted_.params
    families = [group.family for group in model.emission.groups]
    return (
        isinstance(estimator, Mixture)
        and estimator.algorithm == "accelerated"
        and not (estimator.init or model.label_map or model.emission.covariates)
        and not (model.emission.has_open_vocabulary or model.log_prior(params))
        and all(isinstance(item, EllipticalFamily) for item in families if item.is_continuous)
    )


def fit_folds_jointly(
    estimator: TabularEstimator[Any],
    table: Table,
    training_weights: Iterable[Array],
    seed: int,
    on_step: OnStep | None,
) -> Iterator[FittedModel[Any]]:
    """Yield the fit of each fold, using the threads of `use_threads`.

    Parameters
    ----------
    estimator : Mixture
        Fitted to `table`. It supplies the settings, the families and their categories, but none of
        its estimates.
    table : Table
    training_weights : iterable of ndarray of shape (n_rows,)
        One for each fold. A held-out row has weight 0.
    seed : int
        For the starts.
    on_step : callable or None

    Yields
    ------
    FittedModel
        Its parameters are smoothed for prediction.
    """
    shared, settings = estimator.prepare_refit(table), validate_settings(estimator)
    evaluator, folds = shared.model.make_evaluator(shared.data), iter(training_weights)
    batch_size = min(1 + _MAX_BATCH_CELLS // (len(table) * len(table.columns)), _MAX_BATCH_SIZE)
    while batch := list(islice(folds, batch_size)):
        # The model of a fold has the column scales and variance floors of its training rows.
        problems = [estimator.prepare_refit(table, sample_weight=weights) for weights in batch]
        contexts = [
            SearchContext(
                problem.model.make_evaluator(problem.data),
                problem.strategy or FitStrategy(),
                replace(settings, progress=False),
                make_rng(seed),
                has_init=False,
                has_few_starts=True,
            )
            for problem in problems
        ]
        replicates = evaluator.bind_replicates([problem.data for problem in problems])
        loop = EMLoop(replicates, settings.algorithm, shared.strategy)
        for problem, run in zip(problems, run_joint_search(loop, contexts, on_step), strict=True):
            # This M-step replaces any floor of the shared model with that of the fold.
            params = problem.model.m_step(run.iterate.stats, run.iterate.params)
            row_count = problem.data.total_weight
            params = smooth_estimated_zeros(
                problem.model, params, TrainingSize(row_count, row_count)
            )
            yield FittedModel(problem.schema, problem.model, params)
