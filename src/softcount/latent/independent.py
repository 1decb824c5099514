"""Independent states: the weights of a finite mixture."""

from functools import cached_property

import numpy as np

from softcount.core.domains import COMPONENT_AXIS, Domain, Simplex
from softcount.core.types import Array, Params, Rng, Stats
from softcount.latent.base import IndependentForm, LatentProcess
from softcount.runtime.sampling import sample_categorical


class IndependentProcess(LatentProcess[IndependentForm]):
    """Each row draws its state independently. The parameter is `weights` (n_states,).

    Parameters
    ----------
    n_states, pseudocount
        As for `LatentProcess`.
    """

    form_type = IndependentForm
    supports_stacking = True

    @cached_property
    def domains(self) -> dict[str, Domain]:
        return {"weights": Simplex((self.n_states,), axes=(COMPONENT_AXIS,))}

    def make_form(self, params: Params) -> IndependentForm:
        with np.errstate(divide="ignore"):
            return IndependentForm(np.log(params["weights"]))

    def get_state_counts(self, stats: Stats) -> Array:
        return stats["weights"]

    def sample(self, params: Params, n_samples: int, rng: Rng) -> Array:
        """Draw independent states.

        Parameters
        ----------
        params : dict of ndarray
        n_samples : int
        rng : Generator

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        return sample_categorical(params["weights"], n_samples, rng)
