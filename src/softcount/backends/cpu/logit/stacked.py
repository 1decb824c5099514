"""The posteriors of stacked runs whose latent process is a set of probability or logit tables."""

import numpy as np

from softcount.backends.base import ComponentSpec
from softcount.backends.cpu.logit.markov import ForwardPass
from softcount.backends.cpu.logit.mixture import UnitPosteriors
from softcount.core.types import Array, Params, Stats
from softcount.data.encoded import EncodedData
from softcount.latent.base import LatentForm, LatentProcess, LogitMarkovForm, LogitMixtureForm
from softcount.latent.logit import COEFFICIENT_NAMES

# After a less probable transition, the forward pass could lose a path to underflow.
_MIN_LOG_TRANSITION = -500.0


def has_only_tables(model: ComponentSpec[LatentForm]) -> bool:
    """Return whether `infer_states` applies to the latent process of `model`."""
    return (
        model.latent.domains.keys() <= {*COEFFICIENT_NAMES, *COEFFICIENT_NAMES.values()}
        # STOP and structural zeros require the exact sequential pass.
        and not getattr(model.latent, "has_stop", False)
        and "transitions" not in model.space.fixed_masks
    )


def infer_states(
    latent: LatentProcess[LatentForm], data: EncodedData, params: Params, log_densities: Array
) -> tuple[Stats, Array, Array]:
    """A `StateInference`. A run whose results may be inexact has the log-likelihood NaN."""
    tables = latent.make_tables(params)
    inference = (
        UnitPosteriors(LogitMixtureForm(**tables), data, log_densities)
        if "weights" in tables
        else ForwardPass(LogitMarkovForm(**tables), data, log_densities)
    )
    stats, responsibilities = inference.compute_stats()
    if latent.form_type is not LogitMixtureForm:
        stats.pop("row_counts", None)
    log_likelihoods = inference.log_likelihoods @ data.sequence_weights
    if "transitions" in tables:
        is_sparse = tables["transitions"].offsets.min(axis=(-2, -1)) < _MIN_LOG_TRANSITION
        log_likelihoods[is_sparse] = np.nan
    return stats, responsibilities, log_likelihoods
