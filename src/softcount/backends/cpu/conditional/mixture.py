"""The evaluator of mixtures whose weights have covariates, or whose rows are grouped."""

import numpy as np

from softcount.backends.cpu.conditional.base import ShardedEvaluator
from softcount.backends.cpu.logit.mixture import UnitPosteriors
from softcount.core.types import Array, Params
from softcount.latent.base import LogitMixtureForm


class LogitMixtureEvaluator(ShardedEvaluator[LogitMixtureForm]):
    """The evaluator of `LogitMixtureForm`."""

    _inference_type = UnitPosteriors

    def compute_posteriors(self, params: Params) -> Array:
        shards = self._map_shards(params, UnitPosteriors)
        for units in shards:
            units.check_possible()
        return np.concatenate([units.repeat_for_rows(units.posteriors).T for units in shards])
