"""The parameter space of an item response model, and its conversion to curves and populations."""

from collections.abc import Mapping

import numpy as np

from softcount.core.domains import Domain, Probability, Real
from softcount.core.errors import DataError, Option
from softcount.core.parameter_space import Fixed, ParameterSpace
from softcount.core.types import Array, Params
from softcount.models.irt.curves import ItemCurves
from softcount.models.irt.design import POLYTOMOUS_KINDS, UNIT_SLOPE_KINDS, ItemDesign
from softcount.models.irt.population import Population, find_fixed_entries, make_population_domains


class ItemParameters:
    """The named parameters of an `ItemDesign`, with the constraints that identify them.

    A parameter of the population is omitted if it is fixed at its standard normal value.

    Parameters
    ----------
    design : ItemDesign
    init, fixed
        As for `ParameterSpace`.
    has_anchors : bool, default True
        Whether fixed items set the scale of ability, so that the population is estimated.

    Attributes
    ----------
    space : ParameterSpace
    user_space : ParameterSpace
        With only the user's initial values and fixed entries.
    free_item_mask : ndarray of bool
        The entries of `ItemCurves.values` that are estimated.
    fixed_population : Population
        The mask of the entries that are not estimated.
    """

    def __init__(
        self,
        design: ItemDesign,
        init: Mapping[str, object] | None = None,
        fixed: Fixed = (),
        has_anchors: bool = True,
    ) -> None:
        self.design = design
        domains = _make_item_domains(design) | make_population_domains(design)
        self.user_space = user_space = ParameterSpace(domains, init, fixed)
        initial, masks = dict(user_space.initial_params), dict(user_space.fixed_masks)
        fixed_flags = {name: masks.get(name, np.zeros(domains[name].shape)) for name in domains}
        fixed_items = self.make_curves(fixed_flags)  # 1 where an entry is fixed.
        self.free_item_mask = ItemCurves.from_parts(design, 1, 1, 1).values > fixed_items.values
        has_origin, has_unit = self._find_anchors(fixed_items, has_anchors)
        self.fixed_population = find_fixed_entries(design, masks, has_origin, has_unit)
        defaults = Population.from_params(design, {}).to_params(design)
        for name, mask in self.fixed_population.to_params(design).items():
            if mask.all() and name not in initial:
                del domains[name]
            elif mask.any():
                initial.setdefault(name, defaults[name])
                masks[name] = mask
        self.space = ParameterSpace(domains, initial, masks)

    @property
    def is_constrained(self) -> bool:
        """Whether the user or a bifactor design fixed an entry that depends on the scale."""
        masks = self.user_space.fixed_masks.items()
        is_fixed = any(mask.any() for name, mask in masks if name != "guessing")
        return is_fixed or bool(self.design.nested_mask.any())

    @property
    def rotation_count(self) -> int:
        """The number of free parameters of `space` that only rotate exploratory abilities."""
        count, loading_mask = self.design.factor_count, self.design.loading_mask
        has_free_slopes = self.free_item_mask[:, :count][loading_mask].all()
        return count * (count - 1) // 2 if self.design.is_exploratory and has_free_slopes else 0

    @property
    def parameter_count(self) -> int:
        """The number of free parameters, excluding rotations."""
        return self.space.n_free - self.rotation_count

    def make_curves(self, params: Params) -> ItemCurves:
        """Extract the parameters of the items."""
        design = self.design
        slopes = params["slopes"].reshape(-1, design.factor_count) if "slopes" in params else 1.0
        intercepts = params["intercepts"].reshape(design.boundary_mask.shape)
        return ItemCurves.from_parts(design, slopes, intercepts, params.get("guessing", 0.0))

    def make_population(self, params: Params) -> Population:
        """Extract the parameters of the groups."""
        return Population.from_params(self.design, params)

    def make_params(self, curves: ItemCurves, population: Population) -> Params:
        """Invert `make_curves` and `make_population`."""
        design = self.design
        slopes = curves.slopes[design.loading_mask][:1] if design.kind == "1pl" else curves.slopes
        values = {"slopes": slopes, "intercepts": curves.intercepts, "guessing": curves.guessing}
        values |= population.to_params(design)
        return {
            name: values[name].reshape(domain.shape).copy()
            for name, domain in self.space.domains.items()
        }

    def _find_anchors(self, fixed_items: ItemCurves, has_anchors: bool) -> tuple[Array, Array]:
        """Return whether the items determine the origin (D,) and the unit (D,) of each ability."""
        design, count = self.design, self.design.factor_count
        has_unit_slopes = np.full(count, design.kind in UNIT_SLOPE_KINDS)
        if not has_anchors:
            return np.zeros(count, dtype=bool), has_unit_slopes
        slopes = self.user_space.initial_params.get("slopes", np.zeros(count))
        anchor_slopes = fixed_items.slopes * slopes.reshape(-1, count)
        anchor_loadings = design.loading_mask[fixed_items.intercepts.any(axis=1)]
        has_origin, has_unit = anchor_loadings.any(axis=0), anchor_slopes.any(axis=0)
        ranks = len(anchor_loadings), np.linalg.matrix_rank(anchor_slopes)
        if design.is_exploratory and any(0 < rank < count for rank in ranks):
            raise DataError(
                Option("fixed"),
                f" must anchor at least {count} items with different slopes, to set the scale of "
                f"{count} exploratory abilities",
            )
        return np.asarray(has_origin), has_unit | has_unit_slopes


def _make_item_domains(design: ItemDesign) -> dict[str, Domain]:
    domains: dict[str, Domain] = {}
    if design.kind == "1pl":
        domains["slopes"] = Real((1,))
    elif design.kind not in UNIT_SLOPE_KINDS:
        padding = ~design.loading_mask if design.factor_count > 1 else ~design.loading_mask[:, 0]
        domains["slopes"] = Real(padding.shape, padding=padding)
    is_polytomous = design.kind in POLYTOMOUS_KINDS
    padding = ~design.boundary_mask if is_polytomous else ~design.boundary_mask[:, 0]
    domains["intercepts"] = Real(padding.shape, padding=padding)
    if design.kind == "3pl":
        domains["guessing"] = Probability(padding.shape, padding=padding)
    return domains
