"""The base class of every estimator: the template fit and summaries."""

from dataclasses import replace
from operator import methodcaller
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeAlias

from sklearn.utils.metadata_routing import UNUSED

from softcount.core.errors import issue_warning
from softcount.core.types import Params, PathLike
from softcount.core.validation import check_argument
from softcount.data.dataset import Dataset
from softcount.engine.em import OnStep
from softcount.engine.evaluator import make_evaluator
from softcount.engine.result import Interrupted, Result
from softcount.engine.settings import validate_settings
from softcount.models.input_reader import InputsT
from softcount.models.scorer import DataT, Scorer, get_weight_scale
from softcount.models.specs import FitProblem, ModelT
from softcount.models.summary import (
    Section,
    Summary,
    SupportsTableErrors,
    count_starts_at_best,
    make_columns_section,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from softcount.models.drawing import Picture

__all__ = ["AnyEstimator", "DataT", "Estimator", "InputsT", "OnStep"]

_SETTINGS_DOC = """init : dict, optional
        Initial values of any subset of the parameters, with the names and shapes of `params_`.
    fixed : names, or dict of name to boolean mask, default ()
        The parameters or entries that keep their `init` value.
    algorithm, n_init, max_iter, tol, random_state, n_jobs, progress
        As for :func:`softcount.em`. If `init` has every parameter, it is the only start."""


class Estimator(Scorer[ModelT, InputsT, DataT]):
    """Base class of the estimators, generic in the model, its inputs and its encoded data.

    A subclass is a dataclass of its settings. It sets `input_spec`, declares a `fit` that calls
    `_run_fit`, and implements `_prepare_fit`, `_encode_inputs`, `_compute_log_likelihood` and
    `_restore_model`. The base classes `Scorer`, `InputReader` and `EstimatorState` declare the
    hooks for scoring, input and fitted state. ``{settings}`` in a docstring becomes the shared
    settings.

    Attributes
    ----------
    params_ : dict of str to ndarray
        Each is also an attribute: `params_["means"]` is `means_`.
    log_likelihood_ : float
    n_parameters_ : int
        The number of free parameters.
    n_observations_ : float
        The total weight of the training data.
    n_iter_ : int
    result_ : Result
    """

    __metadata_request__fit: ClassVar[dict[str, Any]] = {}
    __metadata_request__score: ClassVar[dict[str, Any]] = {}

    def __init_subclass__(cls, **options: Any) -> None:
        if "input_spec" in vars(cls):
            # scikit-learn routes only declared metadata. Pipeline always passes `sample_weight`.
            names = [name for name in cls.input_spec.fit_params if name != "y"]
            cls.__metadata_request__score = {"groups": UNUSED} | dict.fromkeys(names)
            spec = cls.input_spec
            if "groups" in names and spec.kind == "rows" and "y" not in spec.fit_params:
                # Optional groups of rows are by default for the splitter alone.
                cls.__metadata_request__fit = {"groups": False}
                cls.__metadata_request__score["groups"] = False
        super().__init_subclass__(**options)
        cls.__doc__ = cls.__doc__ and cls.__doc__.replace("{settings}", _SETTINGS_DOC)

    # Required hooks

    def _prepare_fit(self, dataset: Dataset[InputsT]) -> FitProblem[ModelT]:
        """Build the model for the training data and encode them, without modifying `self`."""
        raise NotImplementedError

    # Optional hooks

    def _prepare_refit(self, inputs: InputsT) -> FitProblem[ModelT]:
        """Build the problem that `prepare_refit` returns."""
        return self._prepare_fit(Dataset(inputs))

    def _finalize_model(self, problem: FitProblem[ModelT], params: Params) -> ModelT:
        """Return the model to store after EM, including an interrupted run, reached `params`."""
        return problem.model

    def _record_training_data(self, inputs: InputsT, observation_count: float) -> None:
        """Store what later calls need to know about the training data, or about their sample."""
        self._weight_scale = get_weight_scale(inputs)

    def _title(self) -> str:
        """Return the title of the summary."""
        return type(self).__name__

    def _sections(self) -> list[Section]:
        """Return the tables of the summary."""
        return []

    # Fitting

    def fit(self, X: Any, *args: Any, **kwargs: Any) -> Self:
        """Fit the model. Each subclass declares and documents its arguments."""
        raise NotImplementedError

    def _run_fit(
        self,
        X: Any,
        fit_params: dict[str, Any],
        on_step: OnStep | None = None,
        checkpoint: PathLike | None = None,
    ) -> Self:
        """Read the data, build the model, run EM and store the result, even if interrupted."""
        self._validate_settings()
        with self._limit_threads(fit_params):
            dataset = self._open_dataset(X, fit_params)
            problem = self._make_problem(methodcaller("_prepare_fit", dataset))
            # Partitioned sentences have no sample until the estimator draws one.
            inputs = None if self.input_spec.kind == "sentences" else dataset.inputs
            del dataset
            data = problem.data
            data = data.bind_model(problem.model) if isinstance(data, Dataset) else data
            evaluator = make_evaluator(problem.model, data)
        problem = replace(problem, data=evaluator.data)  # Releases the unencoded partitions.
        for note in problem.notes:
            issue_warning(note)
        settings = vars(validate_settings(self))

        def store_result(result: Result) -> None:
            model = self._finalize_model(problem, result.params)
            self._set_fitted_state(problem.schema, model, result.params, problem.n_parameters)
            result = replace(result, params=self.params_, notes=[*problem.notes, *result.notes])
            self._store_result(result, evaluator.n_observations)
            if inputs is not None:
                self._record_training_data(inputs, evaluator.n_observations)

        try:
            store_result(
                problem.run_em(evaluator, on_step=on_step, checkpoint=checkpoint, **settings)
            )
        except Interrupted as interruption:
            store_result(interruption.result)
            raise
        return self

    def prepare_refit(self, X: Any, **fit_params: Any) -> FitProblem[ModelT]:
        """Prepare to fit the same model again, without changing the estimator.

        The model has the constraints of `init` and `fixed`, which a loaded model does not.

        Parameters
        ----------
        X, **fit_params
            As for `fit`, in memory.

        Returns
        -------
        FitProblem
        """
        self._check_is_fitted()
        with self._limit_threads(fit_params):
            inputs = self.read_inputs(X, **fit_params)
            problem = self._make_problem(methodcaller("_prepare_refit", inputs))
        data = problem.data
        return replace(problem, data=data.inputs) if isinstance(data, Dataset) else problem

    # Summaries and plots

    def summary(self, errors: SupportsTableErrors | None = None) -> Summary:
        """Summarize the fit statistics, the parameters and the warnings.

        Parameters
        ----------
        errors : the result of `compute_standard_errors` or `bootstrap`, optional
            Adds a standard error beside each estimate, in its units.

        Returns
        -------
        Summary
        """
        self._check_is_fitted()
        if errors is not None:
            is_valid = isinstance(errors, SupportsTableErrors)
            check_argument(is_valid, "errors", errors, "the result of compute_standard_errors")
            return self.summary().with_errors(errors, self)
        if not hasattr(self, "result_"):
            return Summary(
                self._title(), {"n_parameters": self.n_parameters_}, self._make_all_sections()
            )
        result, count = self.result_, float(self.n_observations_)
        statistics = {
            "log_likelihood": self.log_likelihood_,
            "n_observations": int(count) if count.is_integer() else count,
            "n_parameters": self.n_parameters_,
            "bic": self.bic(),
            "aic": self.aic(),
            "stop_reason": result.stop_reason,
            "n_iter": result.n_iter,
            "n_starts": len(result.starts),
            "n_starts_at_best": count_starts_at_best(result.starts),
        }
        return Summary(self._title(), statistics, self._make_all_sections(), result.notes)

    def _make_all_sections(self) -> list[Section]:
        roles = self.fitted_.schema.get_role_names()
        return [*([make_columns_section(roles)] if roles else []), *self._sections()]

    def pictures(self, X: Any = None, **fit_params: Any) -> list["Picture"]:
        """Return the panels of `plot`, each with a title, a caption and a `figure` method."""
        return []

    def plot(self, X: Any = None, **fit_params: Any) -> "Figure":
        """Draw the model and, optionally, the data.

        Parameters
        ----------
        X, **fit_params : optional
            As for `fit`, in memory.

        Returns
        -------
        matplotlib.figure.Figure
            It displays in a notebook and has `savefig`. It needs neither a display nor pyplot.
        """
        from softcount.models.drawing import stack_pictures  # Matplotlib is slow to import.

        return stack_pictures(self.pictures(X, **fit_params))


AnyEstimator: TypeAlias = Estimator[Any, Any, Any]
