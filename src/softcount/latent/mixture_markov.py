"""A Markov chain whose states each emit from a mixture."""

from functools import cached_property

import numpy as np

from softcount.core.domains import Domain, Simplex
from softcount.core.types import Array, Params, Rng, Stats
from softcount.latent.base import MarkovForm
from softcount.latent.markov import MarkovProcess
from softcount.runtime.sampling import sample_categorical_rows

STATE_AXIS = "state"


class MixtureMarkovProcess(MarkovProcess):
    """A chain over K states of M components each, evaluated as a chain over the K * M components.

    Component m of state k has index ``k * M + m``. The parameters are `start` and `transitions`
    of the K states, and `component_weights` (K, M).

    Parameters
    ----------
    state_count, components_per_state : int
        K and M. The attribute `n_states` is their product.
    pseudocount, has_stop
        As for `MarkovProcess`.
    """

    supports_stacking = True

    def __init__(
        self, state_count: int, components_per_state: int, pseudocount: float, has_stop: bool
    ) -> None:
        super().__init__(state_count * components_per_state, pseudocount, has_stop)
        self.state_count, self.components_per_state = state_count, components_per_state

    @cached_property
    def domains(self) -> dict[str, Domain]:
        k, m = self.state_count, self.components_per_state
        return {
            "start": Simplex((k,), axes=(STATE_AXIS,)),
            "transitions": Simplex((k, k + self.has_stop), axes=(STATE_AXIS, STATE_AXIS)),
            "component_weights": Simplex((k, m), axes=(STATE_AXIS, "state_component")),
        }

    def make_form(self, params: Params) -> MarkovForm:
        m, weights = self.components_per_state, params["component_weights"]
        weights = weights.reshape(*weights.shape[:-2], -1)
        table = params["transitions"].repeat(m, axis=-2)
        transitions = table[..., : self.state_count].repeat(m, axis=-1) * weights[..., None, :]
        stop = table[..., -1].copy() if self.has_stop else None
        return MarkovForm(params["start"].repeat(m, axis=-1) * weights, transitions, stop)

    def expand_stats(self, start: Array, transitions: Array, component_counts: Array) -> Stats:
        """Convert the counts of the states to statistics of the form that give the same M-step.

        Those depend only on the totals of each pair of states and of each component. The first
        component of a state receives its counts, and row 0 then corrects the component totals.
        """
        m, size = self.components_per_state, self.n_states
        stats = {"start": np.zeros(size), "transitions": np.zeros((size, size + self.has_stop))}
        stats["start"][::m], stats["transitions"][::m, ::m] = start, transitions
        moved_counts = component_counts.reshape(-1, m).copy()
        moved_counts[:, 0] = -moved_counts[:, 1:].sum(axis=1)
        stats["transitions"][0, :size] += moved_counts.ravel()
        return stats

    def m_step(self, stats: Stats, params: Params, fixed: dict[str, Array]) -> Params:
        firsts = np.arange(0, self.n_states + self.has_stop, self.components_per_state)
        state_firsts = firsts[: self.state_count]
        outgoing = np.add.reduceat(stats["transitions"], state_firsts, axis=-2)
        counts = np.maximum(self.get_state_counts(stats), 0.0)
        return super().m_step(
            {
                "start": np.add.reduceat(stats["start"], state_firsts, axis=-1),
                "transitions": np.maximum(np.add.reduceat(outgoing, firsts, axis=-1), 0.0),
                "component_weights": counts.reshape(*counts.shape[:-1], self.state_count, -1),
            },
            params,
            fixed,
        )

    def sample(self, params: Params, n_samples: int, rng: Rng) -> Array:
        """Draw one path of components; see `MarkovProcess.sample`."""
        states = super().sample(params, n_samples, rng)
        offsets = sample_categorical_rows(params["component_weights"], states, rng)
        return states * self.components_per_state + offsets
