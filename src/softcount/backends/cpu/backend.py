"""The entry point of the CPU back end."""

from collections.abc import Callable, Mapping, Sequence
from typing import cast, overload

import numpy as np

from softcount.backends.base import (
    Backend,
    ComponentEvaluator,
    ComponentSpec,
    MarkovEvaluator,
    PottsEvaluator,
)
from softcount.backends.cpu.conditional.markov import LogitMarkovEvaluator
from softcount.backends.cpu.conditional.mixture import LogitMixtureEvaluator
from softcount.backends.cpu.cost_model import CostModel
from softcount.backends.cpu.densities.gaussian import FullGaussianDensity
from softcount.backends.cpu.densities.joint import JointDensity, get_tile_factory
from softcount.backends.cpu.markov.evaluator import CpuMarkovEvaluator
from softcount.backends.cpu.markov.mixture_states import CpuMixtureMarkovEvaluator
from softcount.backends.cpu.mixture import CpuMixtureEvaluator
from softcount.backends.cpu.potts import CpuPottsEvaluator
from softcount.backends.cpu.semi_markov.evaluator import CpuSemiMarkovEvaluator
from softcount.backends.cpu.tiling import TiledData
from softcount.core.types import Array, Params
from softcount.data.encoded import EncodedData
from softcount.families import protocols
from softcount.families.base import EncodedRows, Family
from softcount.families.densities import Density, GaussianDensity, StudentDensity
from softcount.latent.base import (
    IndependentForm,
    LatentForm,
    LogitMarkovForm,
    LogitMixtureForm,
    MarkovForm,
    PottsForm,
    SemiMarkovForm,
)
from softcount.latent.mixture_markov import MixtureMarkovProcess
from softcount.runtime.buffers import round_up
from softcount.runtime.simd import LANES
from softcount.runtime.threads import map_rows

_EVALUATOR_TYPES: Mapping[type[LatentForm], Callable[..., ComponentEvaluator]] = {
    IndependentForm: CpuMixtureEvaluator,
    SemiMarkovForm: CpuSemiMarkovEvaluator,
    MarkovForm: CpuMarkovEvaluator,
    PottsForm: CpuPottsEvaluator,
    LogitMixtureForm: LogitMixtureEvaluator,
    LogitMarkovForm: LogitMarkovEvaluator,
}


class CpuBackend(Backend):
    """Evaluates every latent form and every density form."""

    @overload
    def bind(
        self, model: ComponentSpec[MarkovForm | LogitMarkovForm], data: EncodedData
    ) -> MarkovEvaluator: ...
    @overload
    def bind(self, model: ComponentSpec[PottsForm], data: EncodedData) -> PottsEvaluator: ...
    @overload
    def bind(self, model: ComponentSpec[LatentForm], data: EncodedData) -> ComponentEvaluator: ...
    def bind(self, model: ComponentSpec[LatentForm], data: EncodedData) -> ComponentEvaluator:
        if isinstance(model.latent, MixtureMarkovProcess):
            return CpuMixtureMarkovEvaluator(cast(ComponentSpec[MarkovForm], model), data)
        return _EVALUATOR_TYPES[model.latent.form_type](model, data)

    def compute_log_densities(
        self, density: Density, rows: EncodedRows, n_components: int
    ) -> Array:
        n_rows, width = rows.shape
        cost_model = CostModel([density], [width], n_components, parameter_count=0)
        tiled_data = TiledData(EncodedData((rows,), str), [get_tile_factory(density)], cost_model)
        out = np.empty((n_components, n_rows))
        return tiled_data.compute_log_densities(JointDensity([density], None), out)

    def impute_rows(
        self, family: Family, params: Params, rows: EncodedRows, posteriors: Array
    ) -> Sequence[Array]:
        density = family.make_density(params)
        if isinstance(density, StudentDensity):  # Its conditional means are the Gaussian's.
            density = density.gaussian
        if isinstance(density, GaussianDensity) and not density.is_diagonal:
            return list(_compute_conditional_means(density, rows, posteriors).T)
        return protocols.impute_rows(family, params, rows, posteriors)


def _compute_conditional_means(density: GaussianDensity, rows: Array, posteriors: Array) -> Array:
    gaussian = FullGaussianDensity(density)

    def compute_slice(row_slice: slice) -> Array:
        row_count = len(rows[row_slice])
        indices = row_slice.start + np.arange(round_up(row_count, LANES)) % row_count
        tile = gaussian.make_tile(rows.take(indices, axis=0))
        return gaussian.compute_conditional_means(tile, posteriors.take(indices, axis=0))[
            :row_count
        ]

    return np.concatenate(map_rows(compute_slice, rows))
