"""The interface between component models and the code that evaluates them.

A back end binds a model to encoded data, and returns an evaluator. The evaluator owns everything
that depends on the hardware: data layouts, work partitioning, buffers and the cost model. Its
arguments and results are NumPy arrays in the row order of the data.
"""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import Generic, Protocol, TypeVar, cast, overload

from softcount.backends.results import FilterResult, ForwardBackward
from softcount.core.domains import COMPONENT_AXIS
from softcount.core.errors import DataError
from softcount.core.parameter_space import ParameterSpace
from softcount.core.stacking import stack_runs, unstack_runs
from softcount.core.types import Array, Params, Rng, Stats
from softcount.data.encoded import EncodedData
from softcount.engine.evaluator import Evaluator
from softcount.engine.model import Model
from softcount.families.base import EncodedRows, Family
from softcount.families.densities import Density
from softcount.families.product import ProductEmission
from softcount.latent.base import (
    Form_co,
    LatentForm,
    LatentProcess,
    LogitMarkovForm,
    MarkovForm,
    PottsForm,
)

Value = TypeVar("Value")

_MAX_CHEAP_PASS_COST_NS = 30_000


class ComponentSpec(Model, Generic[Form_co]):
    """The base class of the models that a back end can evaluate.

    Attributes
    ----------
    latent : LatentProcess
        The prior over states.
    emission : ProductEmission
        The distribution of a row given its state.
    space : ParameterSpace
        The parameters of both.
    allowed_states : ndarray of shape (n_states, n_labels) or None
        The mask of the states that each label code permits. The code `n_labels` marks an
        unlabelled row, which may be in any state.
    """

    latent: LatentProcess[Form_co]
    emission: ProductEmission
    space: ParameterSpace
    allowed_states: Array | None

    def merge_runs(self, params: Params) -> Params:
        """Return the emission's entries of stacked `params`, as those of R x K components.

        A parameter that all components share, or that couples them, retains its run axis.
        """
        domains, latent_domains = self.space.domains, self.latent.domains
        return {
            name: value.reshape(-1, *value.shape[2:])
            if COMPONENT_AXIS in domains[name].axes and not domains[name].couples_components
            else value
            for name, value in params.items()
            if name not in latent_domains
        }


def make_impossible_error(data: EncodedData, row: int) -> DataError:
    """Return the error for a `row` with probability 0, given the earlier rows of its sequence."""
    problem = "no component can produce this row"
    if data.lengths is not None:
        problem = "the model cannot produce the sequence up to here"
    return DataError(f"{data.format_location(row)}: {problem}")


class ComponentEvaluator(Evaluator):
    """An `Evaluator` that also gives results for each row.

    `evaluate` returns the statistics of the latent form and of the emission in one dict. It and
    the methods that return states or posteriors raise `DataError`, with the location of the row,
    if the data have probability 0.

    Parameters
    ----------
    model : ComponentSpec
    data : EncodedData
    """

    model: ComponentSpec[LatentForm]
    data: EncodedData

    def __init__(self, model: ComponentSpec[LatentForm], data: EncodedData) -> None:
        super().__init__(model, data)
        self._cache: dict[Hashable, object] = {}

    def __getstate__(self) -> dict[str, object]:
        """Omit the cache, whose views of the rows would each be pickled as a copy."""
        return vars(self) | {"_cache": {}}

    def get_cached(self, key: Hashable, compute: Callable[[], Value]) -> Value:
        """Return a value derived from the model and the data; `compute` runs once for each key."""
        if key not in self._cache:
            self._cache[key] = compute()
        return cast(Value, self._cache[key])

    @abstractmethod
    def compute_posteriors(self, params: Params) -> Array:
        """Return the posterior of each state in each row, of shape (n_rows, n_states)."""

    @abstractmethod
    def predict_components(self, params: Params) -> Array:
        """Return the state with the largest marginal posterior in each row, of shape (n_rows,)."""

    @abstractmethod
    def compute_log_likelihoods(self, params: Params) -> Array:
        """Return the unweighted log-likelihood of each sequence, or of each independent row.

        An impossible one has log-likelihood -inf; nothing is raised.
        """

    @abstractmethod
    def accumulate_stats(self, params: Params, responsibilities: Array) -> Stats:
        """Compute the statistics of the emission for responsibilities that the caller supplies.

        Parameters
        ----------
        params : dict of ndarray
            The parameters about which the statistics are centred and missing cells are imputed.
        responsibilities : ndarray of shape (n_states, n_rows)
            Already multiplied by the row weights.

        Returns
        -------
        dict of ndarray
            The argument of `ProductEmission.m_step`, without the statistics of the latent form.
        """

    def accumulate_stacked_stats(self, params: Params, responsibilities: Array) -> Stats:
        """Like `accumulate_stats`, with a leading run axis on the arguments and the result."""
        return stack_runs(list(map(self.accumulate_stats, unstack_runs(params), responsibilities)))

    @property
    def has_cheap_passes(self) -> bool:
        cost = self.estimate_stacked_run_cost()
        return cost is not None and cost < _MAX_CHEAP_PASS_COST_NS

    def estimate_stacked_run_cost(self) -> float | None:
        """Estimate the nanoseconds that each run adds to a stacked E-step; None without one."""
        return None

    @abstractmethod
    def estimate_pass_cost(self, params: Params) -> float:
        """Estimate the nanoseconds of one E-step on one thread, fixed overhead included.

        The estimate depends on the shapes of `params` but not their values, and is deterministic.
        """


class MarkovEvaluator(ComponentEvaluator):
    """The evaluator of a hidden Markov model. No sequence may be empty."""

    @abstractmethod
    def run_viterbi(self, params: Params) -> tuple[Array, Array]:
        """Find the most probable path of states of each sequence.

        Parameters
        ----------
        params : dict of ndarray

        Returns
        -------
        path : ndarray of shape (n_rows,)
            A tie goes to the lower state.
        log_probabilities : ndarray of shape (n_sequences,)
            The joint log-probability of each sequence and its path.
        """

    @abstractmethod
    def filter_states(self, params: Params, log_start: Array | None = None) -> FilterResult:
        """Run the forward algorithm, without the transition to STOP.

        Parameters
        ----------
        params : dict of ndarray
        log_start : ndarray of shape (n_states,), optional
            Replaces the log start probabilities. Pass `next_log_probabilities` of an earlier result
            to continue its sequence.

        Returns
        -------
        FilterResult
        """

    @abstractmethod
    def run_forward_backward(self, params: Params) -> ForwardBackward:
        """Return the forward and backward tables. The data must be exactly one sequence."""

    @abstractmethod
    def sample_paths(self, params: Params, n_paths: int, rng: Rng) -> Array:
        """Draw paths of states from the posterior, as an array of shape (n_rows, n_paths)."""


class PottsEvaluator(ComponentEvaluator):
    """The evaluator of a Potts model, on data that satisfy `SupportsLattice`.

    `evaluate` runs one mean-field sweep, and returns the variational lower bound in place of the
    log-likelihood. The results for each row ignore the neighbours: they are those of a mixture.
    """

    @abstractmethod
    def without_emission_stats(self) -> Evaluator:
        """Return an evaluator that skips the statistics of the emission, for inference only."""


class Backend(Protocol):
    """Evaluates latent forms and density forms on one kind of hardware."""

    @overload
    def bind(
        self, model: ComponentSpec[MarkovForm | LogitMarkovForm], data: EncodedData
    ) -> MarkovEvaluator: ...
    @overload
    def bind(self, model: ComponentSpec[PottsForm], data: EncodedData) -> PottsEvaluator: ...
    @overload
    def bind(self, model: ComponentSpec[LatentForm], data: EncodedData) -> ComponentEvaluator: ...
    def bind(self, model: ComponentSpec[LatentForm], data: EncodedData) -> ComponentEvaluator:
        """Make the evaluator of `model` on `data`.

        Binding is cheap. Data layouts are built on first use and cached in the evaluator, so reuse
        one evaluator for repeated passes over the same data.

        Parameters
        ----------
        model : ComponentSpec
        data : EncodedData

        Returns
        -------
        ComponentEvaluator
            Of the subtype for the latent form of `model`.
        """

    def compute_log_densities(
        self, density: Density, rows: EncodedRows, n_components: int
    ) -> Array:
        """Evaluate one density form. Missing cells are marginalized out.

        Parameters
        ----------
        density : Density
        rows : ndarray or sparse array of shape (n_rows, n_features)
            The result of `Family.encode`.
        n_components : int

        Returns
        -------
        ndarray of shape (n_components, n_rows)
        """

    def impute_rows(
        self, family: Family, params: Params, rows: EncodedRows, posteriors: Array
    ) -> Sequence[Array]:
        """Predict each cell, if it were missing, from the posteriors and its row's observed cells.

        Parameters
        ----------
        family : Family
        params : dict of ndarray
            The parameters of `family`.
        rows : ndarray or sparse array of shape (n_rows, n_features)
            The result of `family.encode`.
        posteriors : ndarray of shape (n_rows, n_components)

        Returns
        -------
        sequence of ndarray of shape (n_rows,)
            One array for each column of `family`.
        """
