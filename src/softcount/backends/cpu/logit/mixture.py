"""The posteriors of independent units: groups of rows, or else rows."""

import numpy as np

from softcount.core.errors import DataError
from softcount.core.types import Array, Stats
from softcount.data.encoded import EncodedData
from softcount.families.densities import LOG_ZERO
from softcount.latent.base import LogitMixtureForm
from softcount.latent.logit import differentiate_logit


class UnitPosteriors:
    """Inference for U units. `form` and `log_densities` (..., K, N) may have a leading run axis.

    Attributes
    ----------
    posteriors : ndarray of shape (..., K, U)
    log_likelihoods : ndarray of shape (..., U)
    """

    def __init__(self, form: LogitMixtureForm, data: EncodedData, log_densities: Array) -> None:
        self._data, covariates = data, data.get_covariates()
        if data.lengths is not None:
            covariates = covariates[data.bounds[:-1]]
            log_densities = np.add.reduceat(log_densities, data.bounds[:-1], axis=-1)
        self._terms = np.ascontiguousarray(covariates.T)
        logits, log_normalizers = form.weights.offsets[..., None], np.zeros(1)
        if len(self._terms):
            logits = logits + form.weights.coefficients @ self._terms
            self._priors, log_normalizers = _normalize_columns(logits)
        self.posteriors, log_totals = _normalize_columns(logits + log_densities)
        self.log_likelihoods = log_totals - log_normalizers

    def compute_stats(self) -> tuple[Stats, Array]:
        """Return the statistics of the form, and weighted responsibilities (..., K, N)."""
        counts = self.posteriors * self._data.sequence_weights
        responsibilities = self.repeat_for_rows(counts)
        stats = {"weights": counts.sum(axis=-1), "row_counts": responsibilities.sum(axis=-1)}
        if len(self._terms):
            derivatives = differentiate_logit(self._priors, counts, self._terms)
            stats["weights_gradient"], stats["weights_information"] = derivatives
        return stats, responsibilities

    def repeat_for_rows(self, values: Array) -> Array:
        """Repeat `values` (..., U) for the rows of each unit."""
        lengths = self._data.lengths
        return values if lengths is None else np.repeat(values, lengths, axis=-1)

    def check_possible(self) -> None:
        """Raise `DataError` at the first unit of a single run that has probability 0."""
        if self.log_likelihoods[unit := self.log_likelihoods.argmin()] == -np.inf:
            location = self._data.format_location(int(self._data.bounds[unit]))
            noun = "row" if self._data.lengths is None else "row's group"
            raise DataError(f"{location}: no component can produce this {noun}")


def _normalize_columns(logits: Array) -> tuple[Array, Array]:
    """Return the softmax and the log-sum-exp of each column, which may be all -inf."""
    maxima = logits.max(axis=-2, keepdims=True, initial=LOG_ZERO)
    values = np.exp(logits - maxima)
    totals = values.sum(axis=-2, keepdims=True)
    values /= np.maximum(totals, 1.0)
    with np.errstate(divide="ignore"):
        return values, (np.log(totals) + maxima)[..., 0, :]
