"""A Potts prior on a lattice, with a mean-field posterior.

A labelling z has the prior

    exp(Σ_i field[z_i] − smoothing × #{pairs of neighbours that differ}) / Z,

and the posterior is approximated by a product of independent distributions q_i. EM maximizes

    Σ_i Σ_k q_ik (field_k + log f_k(x_i) − log q_ik) − smoothing × Σ_neighbours (1 − q_i · q_j).

This is a lower bound on the log-likelihood, since Z ≤ 1, and equals it without smoothing. An E-step
maximizes it over one half of a checkerboard and then over the other, so it never decreases.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Protocol

import numpy as np

from softcount.core.domains import COMPONENT_AXIS, Domain, Simplex
from softcount.core.types import Array, Params, Stats
from softcount.latent.base import CHECKERBOARD_KEYS, LatentProcess, PottsForm

_WARM_START_KEY = CHECKERBOARD_KEYS[1]


class Checkerboard(Protocol):
    """A lattice in two halves, such that every neighbour of a pixel is in the other half."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The extent of each of the 2 or 3 spatial axes."""

    @property
    def half_sizes(self) -> tuple[int, int]:
        """The pixel count of each half. The rows of the data are the even half, then the odd."""

    @property
    def neighbour_indices(self) -> Sequence[Array]:
        """For each half, the uint32 indices (2 × n_axes, half_size) of neighbours in the other.

        The index of an absent neighbour is the size of the other half.
        """

    @property
    def axis_weights(self) -> Array:
        """For each axis, the factor by which a pair of neighbours along it scales `smoothing`."""

    @property
    def pair_weight(self) -> float:
        """The total weight of the pairs of neighbours."""


class SupportsLattice(Protocol):
    """Encoded data whose rows are the pixels of a lattice."""

    @property
    def lattice(self) -> Checkerboard:
        """The neighbourhood structure of the rows."""


class PottsProcess(LatentProcess[PottsForm]):
    """Neighbouring pixels tend to have the same state. The parameter is `weights` (n_states,).

    Parameters
    ----------
    n_states : int
    smoothing : float
        The penalty, in nats, for each pair of neighbours whose states differ.
    """

    form_type = PottsForm

    def __init__(self, n_states: int, smoothing: float) -> None:
        super().__init__(n_states)
        self.smoothing = smoothing

    @cached_property
    def domains(self) -> dict[str, Domain]:
        return {"weights": Simplex((self.n_states,), axes=(COMPONENT_AXIS,))}

    def make_form(self, params: Params) -> PottsForm:
        with np.errstate(divide="ignore"):
            log_weights = np.log(params["weights"])
        return PottsForm(log_weights, self.smoothing, params.get(_WARM_START_KEY))

    def get_state_counts(self, stats: Stats) -> Array:
        return stats["weights"]

    def get_warm_start(self, stats: Stats) -> Params:
        """Return the entries to add to the parameters so that the next sweep continues this one."""
        return {_WARM_START_KEY: stats[_WARM_START_KEY]}

    def get_posteriors(self, stats: Stats) -> Array:
        """Return the mean-field posteriors of a sweep, of shape (n_states, n_pixels)."""
        return np.concatenate([stats[key][:, :-1] for key in CHECKERBOARD_KEYS], axis=1)
