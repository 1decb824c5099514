"""Independent rows on the device."""

import numpy as np
from torch import Tensor

from softcount.backends.gpu.batches import Batch
from softcount.backends.gpu.density import Sums
from softcount.backends.gpu.evaluator import (
    IMPOSSIBLE_THRESHOLD,
    GpuEvaluator,
    JointDensity,
)
from softcount.backends.gpu.softmax_kernels import apply_softmax
from softcount.core.types import Array, Params, Stats
from softcount.latent.base import IndependentForm


class GpuMixtureEvaluator(GpuEvaluator[IndependentForm]):
    """The evaluator of `IndependentForm`. Responsibilities exist for one batch at a time."""

    _max_batch_elements = 1 << 26

    def _run_e_step(
        self, density: JointDensity, form: IndependentForm
    ) -> tuple[Stats, Stats, Array]:
        log_weights = self._to_device(form.log_weights)

        def evaluate_batch(batch: Batch) -> Sums:
            values = density.compute_log_densities(batch)
            _, sums = apply_softmax(values, log_weights, batch.weights)
            return density.compute_sums(batch, values) | {"latent": sums}

        sums = self._sum_batches(evaluate_batch)
        counts, totals = sums["latent"][:, :-1], sums["latent"][:, -1]
        if not (totals > IMPOSSIBLE_THRESHOLD).all():
            with self._open_batches() as batches:  # Raises at the first impossible row.
                for batch in batches:
                    self._compute_posteriors(batch, density, log_weights)
        weights = counts.reshape(form.log_weights.shape)
        return {"weights": weights}, density.finalize_stats(sums), totals

    def _compute_posteriors(
        self, batch: Batch, density: JointDensity, log_weights: Tensor
    ) -> Tensor:
        values = density.compute_log_densities(batch)
        self._check_rows_possible(batch, apply_softmax(values, log_weights, None)[0])
        return values[:, 0]

    def _prepare_pass(self, params: Params) -> tuple[JointDensity, Tensor]:
        log_weights = self._latent.make_form(params).log_weights
        return self._make_density(params), self._to_device(log_weights)

    def compute_posteriors(self, params: Params) -> Array:
        terms = self._prepare_pass(params)
        return self._collect_rows(lambda batch: self._compute_posteriors(batch, *terms).double())

    def predict_components(self, params: Params) -> Array:
        terms = self._prepare_pass(params)
        return self._collect_rows(lambda batch: self._compute_posteriors(batch, *terms).argmax(1))

    def compute_log_likelihoods(self, params: Params) -> Array:
        density, log_weights = self._prepare_pass(params)

        def compute_batch(batch: Batch) -> Tensor:
            values, _ = apply_softmax(density.compute_log_densities(batch), log_weights, None)
            return values.masked_fill_(values < IMPOSSIBLE_THRESHOLD, -np.inf)[:, 0]

        return self._collect_rows(compute_batch)
