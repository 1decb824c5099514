"""`evaluate`: all the scores that apply to a fitted estimator and a data set."""

import math
from typing import Any

from softcount.analysis.accuracy import accuracy
from softcount.core.errors import issue_warning
from softcount.models.estimator import AnyEstimator
from softcount.models.pcfg.trees import bracket_f1


def evaluate(
    estimator: AnyEstimator, X: Any, *, labels: Any = None, **fit_params: Any
) -> dict[str, float]:
    """Compute the log-likelihood of data and, if they have gold labels, the accuracy.

    Parameters
    ----------
    estimator : fitted estimator
    X : data
        The tags of a corpus and the trees of a treebank are gold labels.
    labels : array-like or column name, optional
        The gold labels, which are not passed to the estimator.
    **fit_params
        The other arguments that accompany `X` in `fit`.

    Returns
    -------
    dict of str to float
        `log_likelihood`, `n_observations` and `mean_log_likelihood`. With gold labels, also
        `accuracy`, `many_to_one`, `one_to_one` and `n_labelled`, or, for a grammar, `bracket_f1`,
        `bracket_precision` and `bracket_recall`.
    """
    gold = getattr(X, "tags", None) if labels is None and isinstance(X, list) else labels
    if isinstance(gold, str):
        X, gold = X.drop(columns=gold), X[gold]
    total, count = estimator.measure(X, **fit_params)
    if total == -math.inf:
        issue_warning("the model cannot produce these data; predict reports the location")
    scores = {"log_likelihood": total, "n_observations": count}
    scores["mean_log_likelihood"] = total / count
    if estimator.input_spec.kind == "sentences":
        return scores | _compute_bracket_scores(estimator, X)
    if gold is None:
        return scores
    return scores | _compute_accuracies(estimator, X, gold, **fit_params)


def _compute_bracket_scores(estimator: AnyEstimator, X: Any) -> dict[str, float]:
    if getattr(X, "format", None) != "trees":
        return {}
    scores = bracket_f1(estimator.predict(X), X)
    return {f"bracket_{name}": value for name, value in scores._asdict().items()}


def _compute_accuracies(
    estimator: AnyEstimator, X: Any, gold: Any, sample_weight: Any = None, **fit_params: Any
) -> dict[str, float]:
    if isinstance(sample_weight, str):
        X, sample_weight = X.drop(columns=sample_weight), X[sample_weight]
    scores = accuracy(gold, estimator.predict(X, **fit_params), sample_weight=sample_weight)
    return {
        "accuracy": scores.plain,
        "many_to_one": scores.many_to_one,
        "one_to_one": scores.one_to_one,
        "n_labelled": scores.n_labelled,
    }
