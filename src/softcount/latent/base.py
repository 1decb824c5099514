"""The interface of a latent process, and the forms in which a back end receives one.

A latent process is the prior over the hidden state of each row. It owns its parameters and their
M-step, and describes itself at given parameters as a *form*: plain data that a back end evaluates.
Each form fixes the names and shapes of the statistics that the E-step returns for it.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Generic, Self, TypeAlias, TypeVar

import numpy as np
from scipy.special import log_softmax

from softcount.core.domains import Domain
from softcount.core.priors import compute_dirichlet_log_prior
from softcount.core.types import Array, Params, Stats


@dataclass(frozen=True, eq=False)
class IndependentForm:
    """States that are independent across rows.

    The statistic is `weights` (n_states,): the expected count of each state.

    Attributes
    ----------
    log_weights : ndarray of shape (n_states,)
    """

    log_weights: Array


@dataclass(frozen=True, eq=False)
class MarkovForm:
    """States that form a first-order Markov chain within each sequence.

    The statistics are the expected counts `start` (n_states,) and `transitions`. The latter has
    shape (n_states, n_states), with an extra last column for STOP if `stop` is not None.

    Attributes
    ----------
    start : ndarray of shape (n_states,)
    transitions : ndarray of shape (n_states, n_states)
    stop : ndarray of shape (n_states,) or None
        The probability of ending the sequence in each state. None if lengths are not modelled.
    """

    start: Array
    transitions: Array
    stop: Array | None


@dataclass(frozen=True, eq=False)
class SemiMarkovForm(MarkovForm):
    """A Markov chain of stays, each of which lasts for 1 plus a negative binomial draw.

    The statistics are those of `MarkovForm`, the expected rows `state_counts` (n_states,), and
    `DURATION_STATS`.

    Attributes
    ----------
    dwell_means, dwell_sizes : ndarray of shape (n_states,)
        The parameters of the draw. An infinite size gives a Poisson distribution.
    """

    dwell_means: Array
    dwell_sizes: Array

    def get_run(self, index: int | None) -> Self:
        """Index the leading run axis of a stacked form or, with None, add that axis."""
        durations = self.dwell_means[index], self.dwell_sizes[index]
        return type(self)(self.start[index], self.transitions[index], None, *durations)


CHECKERBOARD_KEYS = ("even_posteriors", "odd_posteriors")
"""The names of the statistics that hold the posteriors of the two halves of a lattice."""


@dataclass(frozen=True, eq=False)
class PottsForm(IndependentForm):
    """States with a Potts prior on a lattice, to be inferred by one mean-field sweep.

    The statistics are `weights` (n_states,) and, under `CHECKERBOARD_KEYS`, the posteriors of each
    half of the lattice. These have shape (n_states, half_size + 1); the last column is zero, and
    stands for an absent neighbour.

    Attributes
    ----------
    log_weights : ndarray of shape (n_states,)
    smoothing : float
        The penalty, in nats, for each pair of neighbours whose states differ.
    odd_posteriors : ndarray of shape (n_states, odd_size + 1) or None
        The result of the previous sweep. With None, the even half is updated as if it had no
        neighbours.
    """

    smoothing: float
    odd_posteriors: Array | None

    def compute_external_field(self, axis_count: int) -> Array:
        """Compute the log-weights, interpolated towards uniform as `smoothing` grows.

        The neighbours already favour large segments. Applying the weights in full as well would
        erode the small ones.

        Parameters
        ----------
        axis_count : int
            The number of spatial axes of the lattice.

        Returns
        -------
        ndarray of shape (n_states,)
        """
        prior_weight = max(math.exp(-2 * axis_count * self.smoothing), 1e-12)
        n_states = len(self.log_weights)
        return prior_weight * self.log_weights - (1 - prior_weight) * math.log(n_states)


@dataclass(frozen=True, eq=False)
class LogitTable:
    """Probabilities ``softmax(offsets + coefficients @ covariates[row, columns])``.

    If Q > 0, the statistics of a table `name` include `name_gradient` (..., K, Q) and the blocks
    `name_information` (B, K * Q, K * Q) of the negative Hessian, which are 0 for outcome 0.

    Attributes
    ----------
    offsets : ndarray of shape (..., K)
    coefficients : ndarray of shape (..., K, Q)
    columns : slice
        Selects Q columns of `EncodedData.covariates`.
    """

    offsets: Array
    coefficients: Array
    columns: slice

    @classmethod
    def from_probabilities(cls, probabilities: Array) -> Self:
        """Create a table without covariates."""
        with np.errstate(divide="ignore"):
            return cls(np.log(probabilities), np.empty((*probabilities.shape, 0)), slice(0, 0))

    def get_row(self, index: int) -> Self:
        """Return the distribution at `index` of the first axis."""
        return type(self)(self.offsets[index], self.coefficients[index], self.columns)

    def compute_logs(self, covariates: Array) -> Array:
        """Return the log-probabilities (N, ..., K) for the rows `covariates`."""
        logits = np.inner(covariates[:, self.columns], self.coefficients) + self.offsets
        return log_softmax(logits, axis=-1)


@dataclass(frozen=True, eq=False)
class LogitMixtureForm:
    """One independent state for each row or, if the data have `lengths`, for each sequence.

    The statistics are the expected counts `weights` of these units and `row_counts` of the rows,
    both (n_states,), and those of `LogitTable`. A sequence has the covariates of its first row.
    """

    weights: LogitTable


@dataclass(frozen=True, eq=False)
class LogitMarkovForm:
    """A Markov chain. The statistics are those of `MarkovForm` and of each `LogitTable`."""

    start: LogitTable
    transitions: LogitTable


LatentForm: TypeAlias = (
    IndependentForm | MarkovForm | PottsForm | LogitMixtureForm | LogitMarkovForm
)

Form_co = TypeVar("Form_co", bound=LatentForm, covariant=True)


class LatentProcess(ABC, Generic[Form_co]):
    """The prior over hidden states.

    The default `m_step` and `log_prior` are those of probability tables whose statistics are
    expected counts under the same names.

    A subclass declares `supports_stacking = True` if `m_step`, `make_form` and `get_state_counts`
    broadcast over a leading run axis. The attribute is not inherited.

    Parameters
    ----------
    n_states : int
    pseudocount : float, default 0
        Added to every expected count: a Dirichlet prior with concentration `1 + pseudocount`.
    """

    def __init__(self, n_states: int, pseudocount: float = 0.0) -> None:
        self.n_states = n_states
        self.pseudocount = pseudocount

    @property
    @abstractmethod
    def form_type(self) -> type[Form_co]:
        """The class of the result of `make_form`, by which a back end selects its evaluator."""

    @property
    @abstractmethod
    def domains(self) -> dict[str, Domain]:
        """The domain of each parameter, by name."""

    @abstractmethod
    def make_form(self, params: Params) -> Form_co:
        """Describe the process at `params`, which may also hold the parameters of the emission."""

    @abstractmethod
    def get_state_counts(self, stats: Stats) -> Array:
        """Return the expected total weight of the rows in each state, of shape (n_states,)."""

    def get_default_params(self) -> Params:
        """Return the parameters under which all states are equally probable."""
        return {
            name: np.full(domain.shape, 1 / domain.shape[-1])
            for name, domain in self.domains.items()
        }

    def get_probabilities(self, params: Params) -> Params:
        """Return the probability tables by name, at the mean of any covariates."""
        return {name: params[name] for name in self.domains}

    def make_tables(self, params: Params) -> dict[str, LogitTable]:
        """Return the probability tables by name, as functions of any covariates."""
        tables = self.get_probabilities(params)
        return {name: LogitTable.from_probabilities(table) for name, table in tables.items()}

    def recentre(self, stats: Stats, old: Params, new: Params) -> Stats:
        """Convert `stats` at `old` to statistics at `new`. Counts do not change."""
        return stats

    def m_step(self, stats: Stats, params: Params, fixed: dict[str, Array]) -> Params:
        """Estimate the parameters of the process.

        Parameters
        ----------
        stats : dict of ndarray
            The statistics of the form. Other entries are ignored.
        params, fixed : dict of ndarray
            The current parameters and the masks of their fixed entries, for an iterative M-step.

        Returns
        -------
        dict of ndarray
            Unnormalized tables. The caller's `ParameterSpace` normalizes them and restores fixed
            entries and structural zeros.
        """
        return {name: stats[name] + self.pseudocount for name in self.domains}

    def log_prior(self, params: Params) -> float:
        """Return the log prior of the parameters of the process, up to a constant."""
        return math.fsum(
            compute_dirichlet_log_prior(params[name], self.pseudocount) for name in self.domains
        )
