"""The model that mixtures, hidden Markov models and segmentation have in common."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import ClassVar, Self, TypeAlias, TypeVar

import numpy as np

from softcount.backends.base import Backend, ComponentEvaluator, ComponentSpec
from softcount.backends.registry import get_backend
from softcount.core.errors import DataError, Option
from softcount.core.parameter_space import Fixed, ParameterSpace
from softcount.core.stacking import (
    count_runs,
    is_stackable,
    merge_run_axis,
    repeat_run,
    unstack_runs,
)
from softcount.core.types import Array, Params, Stats
from softcount.data.encoded import EncodedData
from softcount.data.labels import LabelMap
from softcount.families.categorical import Categorical
from softcount.families.product import ProductEmission
from softcount.latent.base import Form_co, LatentForm, LatentProcess
from softcount.models.components.gradients import compute_component_gradient

TagDictionary: TypeAlias = dict[str, list[str | int]]


@dataclass(frozen=True)
class Supervision:
    """What a model knows about the labels of its training data.

    Attributes
    ----------
    label_map : LabelMap, optional
        The label that each component represents.
    unlabelled_weight : float, default 1
        The weight, in the training objective, of each sequence that has no label.
    dictionary : dict of str to list, optional
        The labels that each word may have.
    """

    label_map: LabelMap | None = None
    unlabelled_weight: float = 1.0
    dictionary: TagDictionary | None = None


UNSUPERVISED = Supervision()


class ComponentModel(ComponentSpec[Form_co]):
    """A latent process selects a component for each row, and the component emits the row.

    A back end runs the E-step. Starts come from a `ComponentInitializer`, not from `start`.

    Parameters
    ----------
    latent : LatentProcess
        The prior over the components of the rows.
    emission : ProductEmission
        The distribution of a row given its component.
    init, fixed
        As for `ParameterSpace`.
    supervision : Supervision, optional

    Attributes
    ----------
    n_components : int
    label_map : LabelMap or None
    output_map : LabelMap or None
        Groups the components in predictions. By default, `label_map`.
    space : ParameterSpace
        The parameters of `latent`, followed by those of `emission`.
    allowed_states : ndarray of bool of shape (n_components, n_labels), or None
        The components that a row with each label may belong to.
    conditional_families : dict of int to Categorical
        The families whose symbols depend on the previous ones, by column group index.
    """

    component_term: ClassVar[str] = "component"
    """The word for a component in messages and summaries."""

    is_sequential: ClassVar[bool] = False
    """Whether the rows are the steps of sequences."""

    backend: Backend = get_backend()

    def __init__(
        self,
        latent: LatentProcess[Form_co],
        emission: ProductEmission,
        init: Mapping[str, object] | None = None,
        fixed: Fixed = (),
        supervision: Supervision = UNSUPERVISED,
    ) -> None:
        self.conditional_families = {
            index: group.family
            for index, group in enumerate(emission.groups)
            if isinstance(group.family, Categorical) and group.family.order
        }
        for family in () if self.is_sequential else self.conditional_families.values():
            raise DataError(Option("order", family.order), " needs sequences, so use an HMM")
        self.latent = latent
        self.emission = emission
        self.supervision = supervision
        self.label_map = self.output_map = label_map = supervision.label_map
        self.n_components = latent.n_states
        self.allowed_states = label_map.allowed_mask if label_map else None
        domains = latent.domains | emission.get_domains(self.n_components)
        self.space = ParameterSpace(domains, init, fixed)

    def with_backend(self, backend: Backend) -> Self:
        """Return the same model, evaluated by `backend`."""
        model = copy.copy(self)
        model.backend = backend
        return model

    def make_evaluator(self, data: EncodedData) -> ComponentEvaluator:
        """Bind the model to `data`. Reuse the result: it caches the layout of the data."""
        return self.backend.bind(self, data)

    def add_contexts(self, data: EncodedData) -> EncodedData:
        """Complete the encoding of the columns whose symbols depend on the previous ones."""
        if not self.conditional_families:
            return data
        groups = list(data.encoded_groups)
        for index, family in self.conditional_families.items():
            groups[index] = family.add_contexts(groups[index], data.bounds)
        return replace(data, encoded_groups=tuple(groups))

    def prepare_training_data(self, data: EncodedData) -> EncodedData:
        """Return `data` in the form, and with the weights, that EM is to use."""
        return data

    def make_default_params(self) -> Params:
        """Return uniform latent probabilities, and an emission under which any row is possible."""
        latent_params = self.latent.get_default_params()
        return latent_params | self.emission.get_default_params(self.n_components)

    def e_step(self, params: Params, shard: EncodedData) -> tuple[Stats, float]:
        return self.make_evaluator(shard).evaluate([params])[0]

    def m_step(self, stats: Stats, params: Params) -> Params:
        updated = self.emission.m_step(stats, params, self.space.fixed_masks)
        updated = self.latent.m_step(stats, params, self.space.fixed_masks) | updated
        return self._apply_constraints(updated, params)

    def log_prior(self, params: Params) -> float:
        return self.latent.log_prior(params) + self.emission.log_prior(params)

    def compute_gradient(self, params: Params, stats: Stats) -> Params:
        """Return the gradient of the log-likelihood for the parameters that have a formula."""
        return compute_component_gradient(self, params, stats)

    def has_stackable_parts(self) -> bool:
        """Return whether the latent process and every family accept stacked runs."""
        families = (group.family for group in self.emission.groups)
        return is_stackable(self.latent) and all(map(is_stackable, families))

    def m_step_stacked(self, stats: Stats, params: Params) -> Params:
        """Run `m_step` on stacked runs, whose components form one emission."""
        run_count = count_runs(params)
        masks = self.merge_runs(repeat_run(self.space.fixed_masks, run_count))
        emission_stats = {name: stats[name] for name in stats if name not in self.latent.domains}
        merged = self.emission.m_step(
            merge_run_axis(emission_stats), self.merge_runs(params), masks, run_count
        )
        updated = self.latent.m_step(stats, params, self.space.fixed_masks)
        return self._apply_constraints(updated | self.split_runs(merged, run_count), params)

    def log_prior_stacked(self, params: Params) -> Array:
        """Return `log_prior` of each of the stacked runs."""
        # The prior of all runs together is exactly 0 only for a model without a prior.
        if not self.log_prior(params | self.merge_runs(params)):
            return np.zeros(count_runs(params))
        return np.array([self.log_prior(run) for run in unstack_runs(params)])

    def compute_emission_coordinates(self, params: Params) -> Array:
        """Return the components' emission parameters as points: (..., K, P)."""
        blocks = []
        for name, domain in self.space.domains.items():
            if domain.component_axes and name not in self.latent.domains:
                coordinates = domain.to_coordinates(params[name])
                run_shape = coordinates.shape[: coordinates.ndim - len(domain.shape)]
                blocks.append(coordinates.reshape(*run_shape, self.n_components, -1))
        return np.concatenate(blocks, axis=-1)

    def split_runs(self, merged: Params, run_count: int) -> Params:
        """Invert `merge_runs`."""
        domains = self.space.domains
        return {name: merged[name].reshape(run_count, *domains[name].shape) for name in merged}

    def _apply_constraints(self, updated: Params, previous: Params) -> Params:
        return {
            name: self.space.apply_constraints(name, value, previous[name])
            for name, value in updated.items()
        }

    def n_observations(self, data: EncodedData) -> float:
        return data.total_weight

    def recentre(self, stats: Stats, old: Params, new: Params) -> Stats:
        """Convert `stats`, which are relative to `old`, to statistics relative to `new`."""
        return self.emission.recentre(self.latent.recentre(stats, old, new), old, new)


AnyComponentModel: TypeAlias = ComponentModel[LatentForm]
ModelT = TypeVar("ModelT", bound=AnyComponentModel)
