"""A Markov chain with a lower bound on the expected duration of each state."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from softcount.core.domains import Domain, Simplex
from softcount.core.errors import DataError, Option
from softcount.core.types import Array
from softcount.latent.markov import MarkovProcess


@dataclass(frozen=True, eq=False, kw_only=True)
class _PersistentTransitions(Simplex):
    """A stochastic matrix whose diagonal is at least ``1 - 1 / min_mean_duration``."""

    min_mean_duration: float

    def validate_value(self, name: str, value: Array) -> None:
        super().validate_value(name, value)
        if np.diagonal(value).min() < (bound := 1 - 1 / self.min_mean_duration) - 1e-9:
            option = Option("min_mean_duration", self.min_mean_duration)
            raise DataError("with ", option, f", the diagonal of {name} must be at least {bound:g}")

    def apply_constraints(self, value: Array, reference: Array, fixed_mask: Array | None) -> Array:
        """Normalize, and scale down the free exits. For counts, that is the constrained maximum."""
        table = super().apply_constraints(value, reference, fixed_mask)
        identity = np.eye(table.shape[-1])
        exits = table * (1 - identity)
        free_exits = exits if fixed_mask is None else np.where(fixed_mask, 0.0, exits)
        excess = np.maximum(exits.sum(axis=-1, keepdims=True) - 1 / self.min_mean_duration, 0.0)
        free_total = free_exits.sum(axis=-1, keepdims=True)
        fraction = np.minimum(excess / np.maximum(free_total, 1e-300), 1.0)
        return table + fraction * (identity * free_total - free_exits)


class PersistentMarkovProcess(MarkovProcess):
    """A `MarkovProcess` in which no state has an expected stay below `min_mean_duration` steps.

    Parameters
    ----------
    n_states, pseudocount
        As for `MarkovProcess`.
    min_mean_duration : float
        Above 1.
    """

    supports_stacking = True

    def __init__(self, n_states: int, pseudocount: float, min_mean_duration: float) -> None:
        super().__init__(n_states, pseudocount)
        self.min_mean_duration = min_mean_duration

    @cached_property
    def domains(self) -> dict[str, Domain]:
        domains = super().domains
        table = domains["transitions"]
        bounded = _PersistentTransitions(
            table.shape, axes=table.axes, min_mean_duration=self.min_mean_duration
        )
        return domains | {"transitions": bounded}
