"""`select`: choose the number of components or states, and other settings."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, get_args

import pandas as pd

from softcount.analysis.candidate_fit import (
    CandidateFitter,
)
from softcount.analysis.candidate_search import CandidateSearch, Criterion
from softcount.analysis.candidates import CandidateSet, Grid
from softcount.core.validation import check_argument, check_choice, check_integer
from softcount.engine.result import Interrupted
from softcount.models.components.tabular_estimator import TabularEstimator
from softcount.models.estimator import AnyEstimator, Estimator
from softcount.partitioned.sources import check_in_memory

if TYPE_CHECKING:
    from matplotlib.figure import Figure


_REMARK_WIDTH = 30


@dataclass(frozen=True, eq=False)
class Selection:
    """The result of `select`.

    Attributes
    ----------
    best : estimator
        Fitted to all the data. Its `selection_` is `table`.
    criterion : str
    models : mapping
        The estimator of every row of `table` that could be fitted, by that row's index. That of a
        screened row may be completed on first access, from the screened parameters.
    table : DataFrame
        One row per size: `log_likelihood`, `n_parameters`, `bic`, `aic`, `icl`, `heldout` if that
        is the criterion, `entropy`, `smallest_class`, `n_starts_at_best`, `identified`,
        `degenerate`, `converged`, `best` and `problem`. The last is the error
        message of a size that could not be fitted, and is otherwise empty. With a grid, the index
        is the size and a text label for each setting, and `screened` marks the screened fits.
        `degenerate` also marks a fit with a tight cluster of a few rows inside another component.
    """

    best: AnyEstimator
    criterion: Criterion
    models: Mapping[Any, AnyEstimator] = field(repr=False)
    table: pd.DataFrame = field(repr=False)

    def __str__(self) -> str:
        """Show the criteria, rounded, and any remarks on each row; `table` has all columns."""
        table = self.table
        names = ["log_likelihood", "n_parameters", "bic", "aic", "icl", self.criterion, "entropy"]
        flags = {
            "best": table["best"],
            "degenerate": table["degenerate"],
            "unidentified": ~table["identified"],
            "not converged": ~table["converged"],
        }
        remarks = [
            problem or ", ".join(name for name, mask in flags.items() if mask.iloc[index])
            for index, problem in enumerate(table["problem"])
        ]
        columns = table[list(dict.fromkeys(names))].assign(remarks=remarks)
        return columns.to_string(
            float_format="{:.2f}".format, na_rep="", max_colwidth=_REMARK_WIDTH
        )

    def plot(self) -> "Figure":
        """Draw the criteria by size or, with a grid, `criterion` by size and setting.

        Returns
        -------
        matplotlib.figure.Figure
        """
        from softcount.analysis.selection_plot import make_size_picture  # A slow import.

        return make_size_picture(self.table, self.criterion).figure()


class SelectionInterrupted(Interrupted):
    """Raised on Ctrl-C during `select`.

    Attributes
    ----------
    best : estimator
        The best estimator so far.
    """

    def __init__(self, best: AnyEstimator) -> None:
        super().__init__(best.result_)
        self.best = best


def select(
    estimator: AnyEstimator,
    X: Any,
    sizes: Iterable[int] = range(1, 7),
    criterion: Criterion = "bic",
    *,
    grid: Grid | None = None,
    folds: int = 5,
    **fit_params: Any,
) -> Selection:
    """Fit an estimator at each size, and select the best.

    A degenerate or unidentified fit is selected only if all are. A tie selects the smaller size.

    Parameters
    ----------
    estimator : Mixture, HMM, or another estimator with an `input_spec.size_setting`
        It is cloned with all its other settings, and is not modified.
    X : data
    sizes : iterable of int, default 1 to 6
    criterion : {"bic", "aic", "icl", "heldout"}, default "bic"
        "heldout" is the cross-validated log-likelihood, the only criterion that is maximized.
    grid : dict of str to list, or list of such dicts, optional
        A scikit-learn parameter grid, which is crossed with `sizes`. With more than 20 candidates
        and ``n_init="auto"``, each is screened with one start, and the contenders are then refitted
        with the full search; "heldout" is never screened.
    folds : int, default 5
        The number of folds for "heldout".
    **fit_params
        The other arguments of `fit`.

    Returns
    -------
    Selection

    Raises
    ------
    DataError
        If no size can be fitted.
    Interrupted
        On Ctrl-C, with the best estimator so far as `best`.
    """
    _check_estimator(estimator, criterion)
    check_in_memory(X, "select")
    check_integer("folds", folds, minimum=2)
    on_step = fit_params.pop("on_step", None)
    search = CandidateSearch(estimator, CandidateSet(estimator, sizes, grid), criterion, on_step)
    fitter = CandidateFitter(estimator, X, fit_params, folds if criterion == "heldout" else None)
    try:
        search.fit_candidates(fitter)
    except KeyboardInterrupt:
        if not search.models:
            raise
        raise SelectionInterrupted(search.build_results(is_finished=False)[0]) from None
    best, models, table = search.build_results(is_finished=True)
    return Selection(best, criterion, models, table)


def _check_estimator(estimator: AnyEstimator, criterion: Criterion) -> None:
    has_size = isinstance(estimator, Estimator) and estimator.input_spec.size_setting
    check_argument(has_size, "estimator", estimator, "one with a size to choose, such as Mixture()")
    is_exact = estimator.input_spec.has_exact_likelihood
    check_argument(is_exact, "estimator", estimator, "one with an exact likelihood")
    check_choice("criterion", criterion, get_args(Criterion))
    is_supported = criterion in ("bic", "aic") or isinstance(estimator, TabularEstimator)
    expected = f"'bic' or 'aic' for {type(estimator).__name__}"
    check_argument(is_supported, "criterion", criterion, expected)
