"""A mixture with a Potts prior, fitted by mean-field EM. `latent.potts` derives the objective."""

from softcount.backends.base import PottsEvaluator
from softcount.core.types import Array, Params, Stats
from softcount.data.encoded import EncodedData
from softcount.engine.convergence import has_converged
from softcount.latent.base import PottsForm
from softcount.latent.potts import PottsProcess
from softcount.models.components.model import ComponentModel

_MAX_SWEEPS = 500
_SWEEP_TOLERANCE = 1e-5


class PottsModel(ComponentModel[PottsForm]):
    """A component model of `PixelData`. The parameters are those of `ComponentModel`."""

    component_term = "segment"

    latent: PottsProcess

    def make_evaluator(self, data: EncodedData) -> PottsEvaluator:
        return self.backend.bind(self, data)

    def get_warm_start(self, stats: Stats) -> Params:
        """Return the posteriors from which the next mean-field sweep continues."""
        return self.latent.get_warm_start(stats)

    def run_mean_field(self, params: Params, data: EncodedData) -> tuple[Array, float]:
        """Repeat mean-field sweeps at constant parameters until the lower bound converges.

        Parameters
        ----------
        params : dict of str to ndarray
        data : PixelData

        Returns
        -------
        posteriors : ndarray of shape (n_components, n_pixels)
        lower_bound : float
            Of the log-likelihood.
        """
        evaluator = self.make_evaluator(data).without_emission_stats()
        threshold = _SWEEP_TOLERANCE * evaluator.n_observations
        iterate = evaluator.compute_iterate(params)
        history = [iterate.objective]
        for _ in range(_MAX_SWEEPS if self.latent.smoothing else 0):
            if has_converged(history, threshold, is_accelerated=False):
                break
            iterate = evaluator.compute_iterate(params, self.get_warm_start(iterate.stats))
            history.append(iterate.objective)
        return self.latent.get_posteriors(iterate.stats), iterate.log_likelihood
