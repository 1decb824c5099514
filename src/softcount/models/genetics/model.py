"""Gene counting: EM for variant frequencies under Hardy-Weinberg equilibrium."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Generic, Protocol, TypeVar

import numpy as np

from softcount.core.domains import Simplex
from softcount.core.errors import DataError
from softcount.core.parameter_space import Fixed, ParameterSpace
from softcount.core.types import Array, Params, Rng, Stats
from softcount.data.encoded import EncodedData
from softcount.data.state import State
from softcount.data.table import Table
from softcount.engine.evaluator import Evaluator
from softcount.engine.model import Model
from softcount.engine.strategy import Initializer
from softcount.models.genetics.data import PhaseData

FREQUENCIES = "frequencies"

_START_LOG_DEVIATION = 0.5
_MIN_LIKELIHOOD = 1e-280
_SINGLE_START_THRESHOLD = 50_000  # Set members, above which restarts are not worth their cost.


class Locus(Protocol):
    """A region of a chromosome: its variants, and how a pair of them appears in a table."""

    @property
    def columns(self) -> Sequence[Hashable]:
        """The names of the data columns."""

    @property
    def variants(self) -> list[str]:
        """The names of the alleles or haplotypes."""

    def encode(self, table: Table) -> Array:
        """Return integer codes of shape (n_rows, n_columns) for a table with these columns."""

    def enumerate_phases(self, individuals: EncodedData) -> PhaseData:
        """Find the pairs of variants that are compatible with each encoded row."""

    def decode_pairs(self, pairs: Array) -> list[Array]:
        """Return the observed value of each column, for variant indices of shape (n_rows, 2)."""

    def to_state(self) -> State:
        """Return the `structure` entry of a model file."""


LocusT = TypeVar("LocusT", bound=Locus)


class GeneCountingModel(Model, Generic[LocusT]):
    """A model whose one parameter, `frequencies`, has an entry for each variant of a locus.

    Parameters
    ----------
    locus : Locus
    initial_estimate : ndarray of shape (n_variants,), optional
        Unnormalized frequencies that `start` perturbs. Uniform by default.
    init, fixed
        As for `ParameterSpace`.
    """

    space: ParameterSpace

    def __init__(
        self,
        locus: LocusT,
        initial_estimate: Array | None = None,
        init: Mapping[str, object] | None = None,
        fixed: Fixed = (),
    ) -> None:
        self.locus = locus
        if initial_estimate is None:
            initial_estimate = np.ones(len(locus.variants))
        self._initial_estimate = initial_estimate
        self.space = ParameterSpace({FREQUENCIES: Simplex(initial_estimate.shape)}, init, fixed)

    def start(self, data: PhaseData, rng: Rng) -> Params:
        # Always perturbed: for double heterozygotes, uniform frequencies are a saddle point.
        factors = rng.lognormal(0, _START_LOG_DEVIATION, len(self._initial_estimate))
        return self.space.project({FREQUENCIES: self._initial_estimate * factors})

    def e_step(self, params: Params, shard: PhaseData) -> tuple[Stats, float]:
        frequencies, weights = params[FREQUENCIES], shard.individuals.row_weights
        left, right = shard.left @ frequencies, shard.right @ frequencies
        likelihoods = shard.sum_by_individual(shard.multiplicities * left * right)
        if not (is_possible := likelihoods > _MIN_LIKELIHOOD).all():
            location = shard.individuals.format_location(int(np.argmin(is_possible)))
            raise DataError(f"{location}: the probability is 0 under the starting frequencies")
        scales = shard.multiplicities * (weights / likelihoods)[shard.individual_indices]
        gradient = shard.left.T @ (scales * right) + shard.right.T @ (scales * left)
        return {"counts": frequencies * gradient}, float(weights @ np.log(likelihoods))

    def m_step(self, stats: Stats, params: Params) -> Params:
        counts, previous = stats["counts"], params[FREQUENCIES]
        return {FREQUENCIES: self.space.apply_constraints(FREQUENCIES, counts, previous)}

    def compute_gradient(self, params: Params, stats: Stats) -> Params:
        """Return the gradient of the log-likelihood, from the E-step at `params`."""
        frequencies = params[FREQUENCIES]
        return {FREQUENCIES: stats["counts"] / np.where(frequencies > 0, frequencies, 1.0)}

    def n_observations(self, data: PhaseData) -> float:
        """Return the weighted number of individuals."""
        return data.individuals.total_weight


class GeneCountingInitializer(Initializer[Evaluator]):
    """Random starts, of which large data get only one."""

    def get_default_start_count(self, evaluator: Evaluator) -> int:
        if evaluator.data.left.nnz >= _SINGLE_START_THRESHOLD:
            return 1
        return super().get_default_start_count(evaluator)
