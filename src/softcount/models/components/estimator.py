"""The base class of the estimators of mixtures, hidden Markov models and segmentations."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from sklearn.utils import Tags

from softcount.backends.base import Backend
from softcount.backends.registry import get_backend
from softcount.core.errors import DataError
from softcount.core.types import Array
from softcount.core.validation import check_integer
from softcount.data.column_statistics import SupervisionInfo, TableStatistics
from softcount.data.dataset import Dataset
from softcount.data.encoded import EncodedData
from softcount.data.inputs import FitInputs
from softcount.data.schema import Schema
from softcount.data.weights import compute_weight_scale
from softcount.engine.strategy import FitStrategy
from softcount.families.product import FamilyChoice, ProductEmission
from softcount.families.registry import Assignment, FamilySetting, is_auto
from softcount.latent.logit import COEFFICIENT_NAMES
from softcount.models.components.constant_columns import restore_constants
from softcount.models.components.estimator_state import ComponentState
from softcount.models.components.family_selection import FamilySelector
from softcount.models.components.model import UNSUPERVISED, AnyComponentModel, ModelT, Supervision
from softcount.models.components.pilot import PilotFitter
from softcount.models.components.zero_smoothing import (
    TrainingSize,
    compute_unseen_log_probabilities,
)
from softcount.models.specs import FitProblem

_LATENT_PARAMETER_NAMES = frozenset({*COEFFICIENT_NAMES, *COEFFICIENT_NAMES.values(), "stop"})


class ComponentEstimator(ComponentState[ModelT]):
    """An estimator whose latent variable selects one of K components for each row.

    A subclass has a `family` setting and the setting that `input_spec.size_setting` names, and
    implements `_make_model` and `_make_strategy`.

    Attributes
    ----------
    families_ : dict of tuple to Family
        The fitted family of each group of columns.
    classes_ : ndarray
        The labels, after a fit with labels.
    """

    # Hooks

    def _make_strategy(self, model: ModelT) -> FitStrategy:
        """Build the initializer, subsampler and diagnostics of `model`."""
        raise NotImplementedError

    def _get_backend(self) -> Backend:
        """Return the back end that the current settings select."""
        return get_backend()

    def _resolve_family(self, inputs: FitInputs) -> FamilySetting:
        """Return the `family` setting to apply to these training data."""
        return self.family

    def _choose_special_families(
        self, assignment: Assignment, pilot: PilotFitter[ModelT]
    ) -> FamilyChoice | None:
        """Return the families of "auto" for data to which the general rules do not apply."""
        return None

    def _infer_supervision(
        self, inputs: FitInputs, size: int, family: FamilySetting
    ) -> tuple[Supervision, Array | None]:
        """Return the supervision of a fit to `inputs`, and the label code of each row."""
        return UNSUPERVISED, None

    # Fitting

    @property
    def _size(self) -> int:
        return getattr(self, str(self.input_spec.size_setting))

    def _validate_settings(self) -> None:
        check_integer(str(self.input_spec.size_setting), self._size)
        super()._validate_settings()

    def _get_declared_columns(self) -> Collection[Hashable]:
        keys = list(self.family) if isinstance(self.family, Mapping) else []
        return {*keys, *(name for key in keys if isinstance(key, tuple) for name in key)}

    def _get_axis_labels(self, problem: FitProblem[ModelT]) -> list[Sequence[Hashable]]:
        model = problem.model
        names = [model.label_map.component_names] if model.label_map else []
        columns = [group.columns for group in model.emission.groups]
        return [*columns, *names, *super()._get_axis_labels(problem)]

    def _prepare_fit(self, dataset: Dataset[FitInputs]) -> FitProblem[ModelT]:
        inputs = dataset.inputs
        family = self._resolve_family(inputs)
        supervision, label_codes = self._infer_supervision(inputs, self._size, family)
        info = SupervisionInfo(supervision.unlabelled_weight, list(supervision.dictionary or ()))
        statistics = TableStatistics.from_dataset(dataset, supervision=info)
        choose_families = partial(
            self._choose_families, inputs, statistics, supervision, label_codes
        )
        emission = ProductEmission.from_statistics(
            family, statistics, choose_families if is_auto(self.family) else FamilyChoice
        )
        model = self._make_model(self._size, emission, self.init, self.fixed, supervision)
        model = model.with_backend(self._get_backend())
        if dataset.is_sample:
            data = dataset.map_partitions(partial(encode_training_data, model))
        else:  # `statistics` has already parsed the cells.
            modelled = inputs.drop_unused_columns(emission.used_columns)
            encoded = modelled.to_encoded_data(emission.encode(statistics), label_codes)
            data = Dataset(model.prepare_training_data(model.add_contexts(encoded)))
        if model.space.uninitialized_names and data.inputs.label_codes is None:
            _check_row_count(model, data.inputs)
        schema = Schema.from_inputs(inputs, emission.used_columns)
        notes = [*emission.warnings]
        return FitProblem(schema, model, data, notes, self._make_strategy(model))

    def _choose_families(
        self,
        inputs: FitInputs,
        statistics: TableStatistics,
        supervision: Supervision,
        label_codes: Array | None,
        assignment: Assignment,
    ) -> FamilyChoice:
        """Adapt the families of "auto" to the data, unless `init` depends on them."""
        if not _LATENT_PARAMETER_NAMES.issuperset(self.init or ()) or supervision.dictionary:
            return FamilyChoice(assignment)
        make_model = partial(self._make_model, init=None, fixed=(), supervision=supervision)
        pilot = PilotFitter(inputs, statistics, label_codes, make_model, self._make_strategy)
        if choice := self._choose_special_families(assignment, pilot):
            return choice
        class_count = len(supervision.label_map.classes) if supervision.label_map else 0
        can_compare = self.input_spec.has_exact_likelihood
        return FamilySelector(pilot, self._size, class_count, can_compare).choose_families(
            assignment
        )

    def _record_training_data(self, inputs: FitInputs, observation_count: float) -> None:
        super()._record_training_data(inputs, observation_count)
        row_count = observation_count * compute_weight_scale(inputs.weights)
        mean_length = (
            1 if inputs.lengths is None else np.average(inputs.lengths, weights=inputs.weights)
        )
        self._training_size = TrainingSize(row_count, float(row_count / mean_length))

    def _prepare_refit(self, inputs: FitInputs) -> FitProblem[ModelT]:
        fitted = self._model
        emission = fitted.emission.rebind_to_data(TableStatistics(inputs.table))
        model = self._make_model(
            fitted.n_components, emission, self.init, self.fixed, fitted.supervision
        ).with_backend(fitted.backend)
        data = encode_training_data(fitted, inputs)
        return FitProblem(self.fitted_.schema, model, data, strategy=self._make_strategy(model))

    def _encode_inputs(self, inputs: FitInputs) -> EncodedData:
        model, params = self._model, self._params
        data = _encode_data(model, inputs)
        offsets = compute_unseen_log_probabilities(model, params, inputs.table, data)
        if offsets is not None:
            data = replace(data, log_offsets=offsets)
        return restore_constants(model, params, data)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def _encode_data(model: AnyComponentModel, inputs: FitInputs) -> EncodedData:
    label_codes = None
    if inputs.labels is not None:
        if model.label_map is None:
            raise DataError("the model was fitted without labels, so it cannot take any")
        label_codes = model.label_map.encode(inputs.labels, inputs.table.format_location)
    encoded_groups = model.emission.encode(inputs.table)
    modelled = inputs.drop_unused_columns(model.emission.used_columns)
    return model.add_contexts(modelled.to_encoded_data(encoded_groups, label_codes))


def encode_training_data(model: AnyComponentModel, inputs: FitInputs) -> EncodedData:
    """Encode `inputs` for an M-step, which must see the values that predictions replace."""
    return model.prepare_training_data(_encode_data(model, inputs))


def _check_row_count(model: AnyComponentModel, data: EncodedData) -> None:
    """Raise unless there is a row for each component; a distinct one, for a continuous family."""
    size = model.n_components
    subject = f"{size} {model.component_term}s"
    if not model.emission.is_continuous:
        if max(len(data), data.total_weight) < size:
            raise DataError(f"{subject} are too many for {data.total_weight:g} rows")
        return
    if (distinct_count := data.count_distinct_rows(size)) >= size:
        return
    noun = "row" if distinct_count == 1 else "rows"
    raise DataError(f"{subject} are too many for {distinct_count} distinct {noun}")
