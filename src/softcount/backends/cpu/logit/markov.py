"""Forward-backward for a chain whose transitions may differ in every step."""

import numpy as np

from softcount.backends.base import make_impossible_error
from softcount.backends.cpu.logit import markov_kernels as kernels
from softcount.core.types import Array, Stats
from softcount.data.encoded import EncodedData
from softcount.families.densities import LOG_ZERO
from softcount.latent.base import LogitMarkovForm
from softcount.latent.logit import differentiate_logit
from softcount.runtime.jit import as_read_only


class ForwardPass:
    """The forward algorithm. `form` and `log_densities` (..., K, T) may have a leading run axis.

    `log_start` (K,) replaces the start probabilities of `form`.

    Attributes
    ----------
    data : EncodedData
    log_start : ndarray of shape (..., K, S)
    values : ndarray of shape (..., T, K)
        The filtered probabilities, until `compute_stats` replaces them by weighted posteriors.
    step_log_likelihoods, log_likelihoods : ndarray of shape (..., T) and (..., S)
    """

    def __init__(
        self,
        form: LogitMarkovForm,
        data: EncodedData,
        log_densities: Array,
        log_start: Array | None = None,
    ) -> None:
        self._form, self.data, self._chain = form, data, get_chain_arguments(form, data)
        self.log_start = add_log_start(form, data, log_densities, log_start)
        log_scales = log_densities.max(axis=-2, initial=LOG_ZERO)
        self.values = np.ascontiguousarray(np.exp(log_densities - log_scales[..., None, :]).mT)
        offsets, coefficients, terms, bounds = self._chain
        totals = np.empty(log_scales.shape)
        for run in np.ndindex(totals.shape[:-1]):
            kernels.run_forward(
                offsets[run], coefficients[run], terms, bounds, self.values[run], totals[run]
            )
        with np.errstate(divide="ignore"):
            self.step_log_likelihoods = np.log(totals) + log_scales
        self.log_likelihoods = np.add.reduceat(self.step_log_likelihoods, bounds[:-1], axis=-1)

    def check_possible(self) -> None:
        """Raise `DataError` at the first step of a single run that has probability 0."""
        if self.log_likelihoods.min() == -np.inf:
            raise make_impossible_error(self.data, int(self.step_log_likelihoods.argmin()))

    def compute_stats(self) -> tuple[Stats, Array]:
        """Return the statistics of the form, and weighted responsibilities (..., K, T)."""
        offsets, coefficients, terms, bounds = self._chain
        *run_shape, size, _, term_count = coefficients.shape
        counts, gradient = np.zeros(offsets.shape), np.zeros(coefficients.shape)
        blocks = np.zeros((*offsets.shape, size, term_count, term_count))
        weights = as_read_only(self.data.sequence_weights)
        for run in np.ndindex(*run_shape):
            chain = offsets[run], coefficients[run], terms, bounds
            sums = counts[run], gradient[run], blocks[run]
            kernels.run_smoother(*chain, self.values[run], weights, *sums)
        start_counts = self.values[..., bounds[:-1], :].mT
        stats = {"transitions": counts, "start": start_counts.sum(axis=-1)}
        if term_count:
            blocks += blocks.swapaxes(-4, -3) * ~np.eye(size, dtype=bool)[:, :, None, None]
            shape = *run_shape, size, size * term_count, size * term_count
            stats["transitions_gradient"] = gradient
            stats["transitions_information"] = blocks.swapaxes(-3, -2).reshape(shape)
        start_terms = self.data.get_covariates()[bounds[:-1], self._form.start.columns].T
        if len(start_terms):
            derivatives = differentiate_logit(np.exp(self.log_start), start_counts, start_terms)
            stats["start_gradient"], stats["start_information"] = derivatives
        return stats, self.values.mT


def get_chain_arguments(
    form: LogitMarkovForm, data: EncodedData
) -> tuple[Array, Array, Array, Array]:
    """Return the first four arguments of the kernels."""
    table = form.transitions
    arrays = table.offsets, table.coefficients, data.get_covariates()[:, table.columns]
    offsets, coefficients, terms = map(as_read_only, arrays)
    return offsets, coefficients, terms, as_read_only(data.bounds, np.intp)


def add_log_start(
    form: LogitMarkovForm, data: EncodedData, log_densities: Array, log_start: Array | None = None
) -> Array:
    """Add the log start probabilities (..., K, S) to `log_densities` in place, and return them."""
    first_rows = data.bounds[:-1]
    if log_start is None:
        logs = np.moveaxis(form.start.compute_logs(data.get_covariates()[first_rows]), 0, -1)
    else:
        logs = log_start[:, None]
    log_densities[..., first_rows] += logs
    return logs
