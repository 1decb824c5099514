"""Initialization and diagnostics of item response models."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from softcount.core.formatting import format_list
from softcount.core.types import Array, Params, Rng
from softcount.engine.evaluator import Evaluator, Iterate
from softcount.engine.strategy import Degeneracy, Diagnostics, FitStrategy, Initializer
from softcount.models.irt.fisher_scoring import MAX_SLOPE
from softcount.models.irt.loadings import find_varimax_rotation, standardize_slopes
from softcount.models.irt.model import ItemResponseModel

_FLAT_SLOPE_THRESHOLD = 0.01
_MAX_CORRELATION = 0.99


def make_strategy(model: ItemResponseModel) -> FitStrategy:
    """Return the strategy with which `model` is fitted."""
    return FitStrategy(initializer=_ItemInitializer(model), diagnostics=_ItemDiagnostics(model))


def _find_flat_abilities(model: ItemResponseModel, params: Params) -> Array:
    """Return the mask (D,) of the abilities on which no response depends."""
    slopes = model.parameters.make_curves(params).slopes
    deviations = model.parameters.make_population(params).deviations.max(axis=0)
    return np.abs(slopes).max(axis=0) * deviations < _FLAT_SLOPE_THRESHOLD


@dataclass(frozen=True)
class _ItemInitializer(Initializer[Evaluator]):
    """Starts from `ItemResponseModel.start`, and then from random slopes."""

    model: ItemResponseModel

    def get_default_start_count(self, evaluator: Evaluator) -> int:
        return 1

    def generate_starts(self, evaluator: Evaluator, rng: Rng) -> Iterator[Params]:
        yield (first := self.model.start(evaluator.data, rng))
        while True:
            yield self._randomize_slopes(first, rng) | self.model.space.initial_params

    def propose_perturbations(
        self, params: Params, degeneracies: list[Degeneracy], evaluator: Evaluator, rng: Rng
    ) -> Iterator[Params]:
        # With all its slopes at 0, the direction of an ability is undetermined: a saddle point.
        if _find_flat_abilities(self.model, params).any():
            yield self._randomize_slopes(params, rng)

    def _randomize_slopes(self, params: Params, rng: Rng) -> Params:
        """Draw the slopes or, if they are all 1, the variances of the abilities."""
        model, params = self.model, dict(params)
        if "slopes" in params:
            slopes = np.asarray(rng.lognormal(0.0, 0.5, params["slopes"].shape))
            if model.design.is_exploratory:
                slopes[:, 1:] = rng.normal(0.0, 0.5, slopes[:, 1:].shape)
            params["slopes"] = slopes
        else:
            population = model.parameters.make_population({})
            scales = np.diag(rng.lognormal(0.0, 0.5, model.design.factor_count))
            params |= population.transform(scales).to_params(model.design)
        parts = model.parameters.make_curves(params), model.parameters.make_population(params)
        return model.space.project(model.parameters.make_params(*parts))


@dataclass(frozen=True)
class _ItemDiagnostics(Diagnostics[Evaluator]):
    """Orients the abilities, and reports diverging, negative and zero slopes."""

    model: ItemResponseModel

    def find_degeneracies(self, iterate: Iterate, evaluator: Evaluator) -> list[Degeneracy]:
        slopes = self.model.parameters.make_curves(iterate.params).slopes
        free_mask = self.model.parameters.free_item_mask[:, : slopes.shape[1]]
        is_diverging = ((np.abs(slopes) > 0.5 * MAX_SLOPE) & free_mask).any(axis=1)
        return [Degeneracy("diverging_slope", (int(j),)) for j in np.flatnonzero(is_diverging)]

    def finalize_params(
        self, iterate: Iterate, degeneracies: list[Degeneracy], evaluator: Evaluator
    ) -> tuple[Params, list[str]]:
        model, design, notes = self.model, self.model.design, []
        params = self._orient_abilities(iterate.params)
        if items := [design.items[degeneracy.components[0]] for degeneracy in degeneracies]:
            notes.append(
                f"the slope of {format_list(items)} diverges to infinity, and is limited to "
                f"{MAX_SLOPE:g}; there are too few people, or one item duplicates another"
            )
        is_negative = model.parameters.make_curves(params).slopes < -_FLAT_SLOPE_THRESHOLD
        negative = np.flatnonzero(is_negative.any(axis=1)).tolist()
        if negative and not design.is_exploratory:
            notes.append(
                f"the slope of {format_list([design.items[j] for j in negative])} is negative, so "
                "higher ability predicts a lower response; check the scoring key, or whether the "
                "item is reverse-worded"
            )
        if (is_flat := _find_flat_abilities(model, params)).all():
            notes.append("the items measure no common ability: every curve is flat")
        elif is_flat.any() or self._has_collinear_abilities(params):
            notes.append(
                f"the responses do not distinguish {design.factor_count} abilities; a model with "
                "fewer fits about as well"
            )
        return params, notes

    def _orient_abilities(self, params: Params) -> Params:
        """Rotate to varimax and make most slopes positive, unless `init` sets the orientation."""
        parameters = self.model.parameters
        initial_names = parameters.user_space.initial_params.keys()
        if "slopes" not in params or initial_names - {"intercepts", "guessing"}:
            return params
        curves, population = parameters.make_curves(params), parameters.make_population(params)
        rotation = np.eye(self.model.design.factor_count)
        if self.model.design.is_exploratory:
            rotation = find_varimax_rotation(standardize_slopes(curves.slopes, rotation)[0])
            votes = (curves.slopes @ rotation) ** 3
        else:
            votes = np.sign(curves.slopes)
        rotation = rotation * np.where(votes.sum(axis=0) < 0, -1.0, 1.0)
        curves = curves.transform_predictors(curves.slopes @ rotation)
        return self.model.space.project(
            parameters.make_params(curves, population.transform(rotation.T))
        )

    def _has_collinear_abilities(self, params: Params) -> bool:
        population = self.model.parameters.make_population(params)
        products = population.deviations[:, :, None] * population.deviations[:, None]
        return bool(
            (np.abs(np.tril(population.covariances, -1)) > _MAX_CORRELATION * products).any()
        )
