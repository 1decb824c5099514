"""A semi-Markov chain: each state has a duration distribution, and no transition to itself."""

from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np

from softcount.core.dispersion import NegativeBinomialSums
from softcount.core.domains import COMPONENT_AXIS, Domain, LogPositive, Simplex
from softcount.core.errors import DataError
from softcount.core.priors import compute_dirichlet_log_prior
from softcount.core.types import Array, Params, Rng, Stats
from softcount.latent.base import SemiMarkovForm
from softcount.latent.durations import DURATION_STATS, MEAN_RANGE, SIZE_RANGE
from softcount.latent.markov import MarkovProcess

Durations: TypeAlias = Literal["poisson", "negative_binomial"]

_PROBABILITY_NAMES = ("start", "transitions")


class _OffDiagonalSimplex(Simplex):
    """A stochastic matrix whose diagonal, its `padding`, is zero."""

    def validate_value(self, name: str, value: Array) -> None:
        if np.diagonal(value, axis1=-2, axis2=-1).any():
            raise DataError(f"with durations, the diagonal of {name} must be 0")
        super().validate_value(name, value)

    def apply_constraints(self, value: Array, reference: Array, fixed_mask: Array | None) -> Array:
        off_diagonal = value * (1 - np.eye(value.shape[-1]))
        return super().apply_constraints(off_diagonal, reference, fixed_mask)


class SemiMarkovProcess(MarkovProcess):
    """A chain whose stays last for 1 plus a draw. The last stay of a sequence is right-censored.

    The parameters are those of `MarkovProcess`, the mean of the draw `dwell_means` (n_states,)
    and, for a negative binomial, `dwell_sizes` (n_states,).

    Parameters
    ----------
    n_states : int
        At least 2.
    pseudocount : float
        As for `LatentProcess`.
    durations : {"poisson", "negative_binomial"}
    """

    form_type = SemiMarkovForm
    supports_stacking = True

    def __init__(self, n_states: int, pseudocount: float, durations: Durations) -> None:
        super().__init__(n_states, pseudocount)
        self.has_sizes = durations == "negative_binomial"

    @cached_property
    def domains(self) -> dict[str, Domain]:
        k, axes = self.n_states, (COMPONENT_AXIS,)
        ranges = {"dwell_means": MEAN_RANGE} | (
            {"dwell_sizes": SIZE_RANGE} if self.has_sizes else {}
        )
        return {
            "start": Simplex((k,), axes=axes),
            "transitions": _OffDiagonalSimplex(
                (k, k), axes=2 * axes, padding=np.eye(k, dtype=bool)
            ),
        } | {
            name: LogPositive((k,), axes=axes, lower_bound=lower, upper_bound=upper)
            for name, (lower, upper) in ranges.items()
        }

    def make_form(self, params: Params) -> SemiMarkovForm:
        sizes = params.get("dwell_sizes", np.full(params["start"].shape, np.inf))
        return SemiMarkovForm(
            params["start"], params["transitions"], None, params["dwell_means"], sizes
        )

    def get_probabilities(self, params: Params) -> Params:
        return {name: params[name] for name in _PROBABILITY_NAMES}

    def get_state_counts(self, stats: Stats) -> Array:
        return stats["state_counts"]

    def m_step(self, stats: Stats, params: Params, fixed: dict[str, Array]) -> Params:
        tables = {name: stats[name] + self.pseudocount for name in _PROBABILITY_NAMES}
        return tables | self._estimate_durations(stats, params, fixed)

    def _estimate_durations(self, stats: Stats, params: Params, fixed: dict[str, Array]) -> Params:
        """Without derivatives, as in a start, the negative binomial is geometric."""
        counts, sums = stats["stay_counts"], stats["draw_sums"]
        means = np.divide(sums, counts, out=params["dwell_means"].copy(), where=counts > 1e-300)
        means = np.clip(means, *MEAN_RANGE)
        means = np.where(fixed.get("dwell_means", False), params["dwell_means"], means)
        if not self.has_sizes:
            return {"dwell_means": means}
        sizes = np.ones(means.shape)
        if "size_slopes" in stats:
            sizes = _select_sums(stats).estimate_shapes(means, params["dwell_sizes"])
        return {"dwell_means": means, "dwell_sizes": sizes.clip(*SIZE_RANGE)}

    def recentre(self, stats: Stats, old: Params, new: Params) -> Stats:
        if not self.has_sizes:
            return stats
        sizes = old["dwell_sizes"], new["dwell_sizes"]
        slopes, curvatures = _select_sums(stats).move_derivatives(new["dwell_means"], *sizes)
        return stats | {"size_slopes": slopes, "size_curvatures": curvatures}

    def log_prior(self, params: Params) -> float:
        return sum(
            compute_dirichlet_log_prior(params[name], self.pseudocount)
            for name in _PROBABILITY_NAMES
        )

    def sample(self, params: Params, n_samples: int, rng: Rng) -> Array:
        states = super().sample(params, n_samples, rng)
        rates = params["dwell_means"][states]
        if self.has_sizes:
            sizes = params["dwell_sizes"][states]
            rates = rng.gamma(sizes, rates / sizes)
        ends = np.minimum(np.cumsum(1 + rng.poisson(rates)), n_samples)
        return np.repeat(states, np.diff(ends, prepend=0))


def _select_sums(stats: Stats) -> NegativeBinomialSums:
    return NegativeBinomialSums._make(stats[name] for name in DURATION_STATS)
