"""Initialization, subsampling and diagnostics that use the neighbourhood structure of an image.

Split-merge proposals and the inherited diagnostics use the posteriors of the plain mixture, which
take one pass instead of several sweeps.
"""

from typing import cast

import numpy as np

from softcount.backends.base import ComponentEvaluator
from softcount.core.types import Array, Rng
from softcount.engine.evaluator import Iterate
from softcount.engine.strategy import Degeneracy, FitStrategy
from softcount.models.components.degeneracies import COLLAPSED
from softcount.models.components.diagnostics import ComponentDiagnostics
from softcount.models.components.initialization import ComponentInitializer
from softcount.models.components.subsampling import ComponentSubsampler
from softcount.models.segmentation.data import PixelData
from softcount.models.segmentation.model import PottsModel

_MAX_START_COUNT = 8
_MIN_SAMPLE_SIZE = 16_000
_SAMPLE_SIZE_PER_SEGMENT = 3000
# A segment is a region, not scattered pixels, if this fraction of its neighbours belongs to it.
_MIN_REGION_COHESION = 0.7


def make_strategy(model: PottsModel) -> FitStrategy:
    """Build the fit strategy of a segmentation.

    Parameters
    ----------
    model : PottsModel

    Returns
    -------
    FitStrategy
    """
    subsampler = _PatchSubsampler(model)
    return FitStrategy(_PottsInitializer(model, subsampler), subsampler, _PottsDiagnostics(model))


class _PottsInitializer(ComponentInitializer[PottsModel]):
    """Clusters local means in two attempts of three; they separate segments that noise blends."""

    def get_default_start_count(self, evaluator: ComponentEvaluator) -> int:
        return min(super().get_default_start_count(evaluator), _MAX_START_COUNT)

    def get_clustering_features(
        self, evaluator: ComponentEvaluator, attempt: int, rng: Rng
    ) -> Array:
        points = self.get_points(evaluator)
        if not self.model.latent.smoothing or attempt % 3 == 2:
            return points

        def compute_local_means() -> Array:
            neighbours = _get_pixel_data(evaluator).lattice.gather_neighbours(points)
            return np.nanmean(np.concatenate([neighbours, points[None]]), axis=0)

        return evaluator.get_cached("local_means", compute_local_means)


class _PatchSubsampler(ComponentSubsampler):
    """Draws random patches, so that the pixels of the subsample have neighbours."""

    def draw_subsample(self, evaluator: ComponentEvaluator, rng: Rng) -> PixelData:
        data = _get_pixel_data(evaluator)
        size = max(_MIN_SAMPLE_SIZE, _SAMPLE_SIZE_PER_SEGMENT * self.model.n_components)
        return data if len(data) <= 2 * size else data.sample_patches(size, rng)


class _PottsDiagnostics(ComponentDiagnostics[PottsModel]):
    """Accepts a region of constant colour, such as a black background, as a valid segment."""

    def find_degeneracies(
        self, iterate: Iterate, evaluator: ComponentEvaluator
    ) -> list[Degeneracy]:
        degeneracies, latent = super().find_degeneracies(iterate, evaluator), self.model.latent
        if not latent.smoothing or all(item.kind != COLLAPSED for item in degeneracies):
            return degeneracies
        labels = latent.get_posteriors(iterate.stats).argmax(axis=0)
        neighbour_labels = _get_pixel_data(evaluator).lattice.gather_neighbours(labels)
        matching_counts, neighbour_counts = (
            np.bincount(labels, mask.sum(axis=0), latent.n_states)
            for mask in (neighbour_labels == labels, ~np.isnan(neighbour_labels))
        )
        is_region = matching_counts > _MIN_REGION_COHESION * neighbour_counts
        return [
            item
            for item in degeneracies
            if not (item.kind == COLLAPSED and is_region[item.components[0]])
        ]


def _get_pixel_data(evaluator: ComponentEvaluator) -> PixelData:
    return cast(PixelData, evaluator.data)
