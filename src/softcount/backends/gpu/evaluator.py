"""What the GPU evaluators of all latent forms have in common."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from threading import Lock
from typing import Any, ClassVar, Generic, TypeVar, cast

import numpy as np
import torch
from torch import Tensor

from softcount.backends.base import ComponentEvaluator, ComponentSpec, make_impossible_error
from softcount.backends.gpu.batches import Batch, BatchedData
from softcount.backends.gpu.density import (
    DeviceDensity,
    DeviceLinear,
    DeviceLookup,
    DeviceMultinomial,
    Sums,
)
from softcount.backends.gpu.gaussian import DeviceStudent, make_device_gaussian
from softcount.backends.gpu.rows import copy_to_device
from softcount.core.stacking import (
    concatenate_runs,
    count_runs,
    is_stackable,
    split_run_axis,
    take_runs,
)
from softcount.core.types import Array, Params, Stats
from softcount.data.encoded import EncodedData
from softcount.engine.evaluator import RunSelection
from softcount.families import densities as forms
from softcount.families.product import merge_group_stats, select_group_stats
from softcount.latent.base import LatentForm

FormT = TypeVar("FormT", bound=LatentForm)

DENSITY_FACTORIES: Mapping[type, Callable[..., DeviceDensity[Any]]] = {
    forms.GaussianDensity: make_device_gaussian,
    forms.LinearDensity: DeviceLinear,
    forms.LookupDensity: DeviceLookup,
    forms.MultinomialDensity: DeviceMultinomial,
    forms.StudentDensity: DeviceStudent,
}

# Passes from several threads run one at a time, so that only one has working memory on a device.
_PASS_LOCK = Lock()

_MAX_STACKED_STATES = 1024
# In float32, smaller gains per observation are indistinguishable from rounding error.
_FLOAT32_MIN_TOL = 1e-6

IMPOSSIBLE_THRESHOLD = forms.LOG_ZERO * 1e-20
"""A log-likelihood below this derives from `LOG_ZERO`, and stands for -inf."""


class JointDensity:
    """The densities of all column groups, for `run_count` sets of parameters of K components each.

    `label_table` (n_labels + 1, K) is 0 for the states that each label allows, and otherwise -inf.
    """

    def __init__(
        self, densities: Sequence[DeviceDensity[Any]], label_table: Tensor | None, run_count: int
    ) -> None:
        self._densities, self._label_table, self.run_count = densities, label_table, run_count

    def compute_log_densities(self, batch: Batch) -> Tensor:
        """Return a new array of shape (n_rows, n_runs, K)."""
        terms = (
            density.compute_log_densities(rows)
            for density, rows in zip(self._densities, batch.groups, strict=True)
        )
        total = next(terms)
        for term in terms:
            total = total.to(torch.result_type(total, term)).add_(term)
        total = total.contiguous().view(len(total), self.run_count, -1)
        if batch.labels is not None and self._label_table is not None:
            total += self._label_table[batch.labels.values]
        return total

    def compute_sums(self, batch: Batch, responsibilities: Tensor) -> Sums:
        """Return the sums of a batch, given weighted `responsibilities` (n_rows, n_runs, K)."""
        weights = responsibilities.flatten(1)
        pairs = zip(self._densities, batch.groups, strict=True)
        return merge_group_stats([density.compute_sums(rows, weights) for density, rows in pairs])

    def finalize_stats(self, sums: Stats) -> Stats:
        """Convert the total of the results of `compute_sums` to the statistics of the emission."""
        return merge_group_stats(
            [
                density.finalize_stats(
                    density.make_accumulators() | select_group_stats(sums, index)
                )
                for index, density in enumerate(self._densities)
            ]
        )


class GpuEvaluator(ComponentEvaluator, Generic[FormT]):
    """Owns the batches of the data. A subclass supplies the E-step of one latent form.

    Parameters
    ----------
    host_evaluator : ComponentEvaluator
        The CPU evaluator of the model and the data. It runs no E-step, but its cost estimates
        determine the search, which is therefore the same on every device.
    device : torch.device
    dtype : torch.dtype
        The precision of the Gaussian matrix products.
    """

    _max_batch_elements: ClassVar[int]

    def __init__(
        self, host_evaluator: ComponentEvaluator, device: torch.device, dtype: torch.dtype
    ) -> None:
        model = cast(ComponentSpec[FormT], host_evaluator.model)
        super().__init__(model, host_evaluator.data)
        self._host_evaluator = host_evaluator
        self._latent, self._n_states = model.latent, model.latent.n_states
        self._device, self._dtype = device, dtype
        self.min_tol = _FLOAT32_MIN_TOL if dtype == torch.float32 else 0.0

    @abstractmethod
    def _run_e_step(self, density: JointDensity, form: FormT) -> tuple[Stats, Stats, Array]:
        """Return the statistics of the form and of the emission, and the log-likelihoods (n_runs,).

        The arrays of `form` and the latent statistics have a leading run axis, or none for one run.
        """

    def evaluate(self, params_batch: Sequence[Params]) -> list[tuple[Stats, float]]:
        results = (
            self._run_e_step(self._make_density(params), self._latent.make_form(params))
            for params in params_batch
        )
        return [(latent | emission, float(totals[0])) for latent, emission, totals in results]

    def evaluate_stacked(self, params: Params, selection: RunSelection) -> tuple[Stats, Array]:
        if not is_stackable(self.model) or self._max_run_count == 1:
            return super().evaluate_stacked(params, selection)
        results = []
        for first_run in range(0, count_runs(params), self._max_run_count):
            runs = take_runs(params, slice(first_run, first_run + self._max_run_count))
            density = self._make_density(self.model.merge_runs(runs), count_runs(runs))
            latent_stats, stats, totals = self._run_e_step(density, self._latent.make_form(runs))
            results.append((latent_stats | split_run_axis(stats, len(totals)), totals))
        stats = concatenate_runs([stats for stats, _ in results])
        return stats, np.concatenate([totals for _, totals in results])

    @property
    def _max_run_count(self) -> int:
        """The number of runs that one pass evaluates, within the memory of a batch."""
        state_count = min(self._max_batch_elements // len(self.data), _MAX_STACKED_STATES)
        return max(state_count // self._n_states, 1)

    def accumulate_stats(self, params: Params, responsibilities: Array) -> Stats:
        return self._accumulate_stats(self._make_density(params), responsibilities)

    def accumulate_stacked_stats(self, params: Params, responsibilities: Array) -> Stats:
        if not is_stackable(self.model):
            return super().accumulate_stacked_stats(params, responsibilities)
        density = self._make_density(self.model.merge_runs(params), count_runs(params))
        stats = self._accumulate_stats(density, responsibilities.reshape(-1, len(self.data)))
        return split_run_axis(stats, count_runs(params))

    def _accumulate_stats(self, density: JointDensity, responsibilities: Array) -> Stats:
        sums = self._sum_batches(
            lambda batch: density.compute_sums(
                batch, self._to_device(responsibilities[:, batch.rows].T)
            )
        )
        return density.finalize_stats(sums)

    def estimate_stacked_run_cost(self) -> float | None:
        return self._host_evaluator.estimate_stacked_run_cost()

    def estimate_pass_cost(self, params: Params) -> float:
        return self._host_evaluator.estimate_pass_cost(params)

    def count_minibatches(self) -> int:
        return self._host_evaluator.count_minibatches()

    def _select_minibatch(self, data: EncodedData, index: int, count: int) -> EncodedData | None:
        return data.get_minibatch(index, count)

    def _to_device(self, array: Array) -> Tensor:
        return copy_to_device(array, self._device)

    @contextmanager
    def _open_batches(self) -> Iterator[BatchedData]:
        """Begin a pass. Triton launches its kernels on the current device, so select this one."""
        is_cuda = self._device.type == "cuda"
        with _PASS_LOCK, torch.cuda.device(self._device) if is_cuda else nullcontext():
            yield self.get_cached(BatchedData, self._split_data)

    def _split_data(self) -> BatchedData:
        groups = self.data.encoded_groups
        width = sum(rows.shape[1] for rows in groups if isinstance(rows, np.ndarray))
        max_row_count = self._max_batch_elements // max(self._n_states, width)
        return BatchedData(self.data, max(max_row_count, 1), self._device)

    def _sum_batches(self, compute_batch: Callable[[Batch], Sums]) -> Stats:
        """Add up the sums of all batches by key, and transfer the totals to the host at once."""
        totals: Sums = {}
        with self._open_batches() as batches:
            for sums in map(compute_batch, batches):
                totals |= {key: totals[key] + v if key in totals else v for key, v in sums.items()}
        flat = torch.cat([total.reshape(-1) for total in totals.values()]).cpu()
        parts = flat.split([total.numel() for total in totals.values()])
        return {
            name: part.numpy().reshape(total.shape)
            for (name, total), part in zip(totals.items(), parts, strict=True)
        }

    def _make_density(self, params: Params, run_count: int = 1) -> JointDensity:
        densities = [
            DENSITY_FACTORIES[type(density)](density, self._device, self._dtype)
            for density in self.model.emission.make_densities(params)
        ]
        return JointDensity(
            densities, self.get_cached("label_table", self._make_label_table), run_count
        )

    def _make_label_table(self) -> Tensor | None:
        if (allowed_states := self.model.allowed_states) is None:
            return None
        table = np.where(allowed_states.T, 0.0, -np.inf)
        return self._to_device(np.vstack([table, np.zeros(self._n_states)]))

    def _collect_rows(self, compute_batch: Callable[[Batch], Tensor]) -> Array:
        """Concatenate the per-row results of all batches on the host."""
        with self._open_batches() as batches:
            parts = [compute_batch(batch).cpu().numpy() for batch in batches]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _check_rows_possible(self, batch: Batch, log_likelihoods: Tensor) -> None:
        """Raise at the first row whose log-likelihood, of shape (n_rows, n_runs), is -inf."""
        is_impossible = ~(log_likelihoods > IMPOSSIBLE_THRESHOLD).all(dim=1)
        if is_impossible.any():
            row = batch.rows.start + int(is_impossible.nonzero()[0])
            raise make_impossible_error(self.data, row)
