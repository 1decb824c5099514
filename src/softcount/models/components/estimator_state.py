"""The fitted state of a component estimator: its creation, restoration and description."""

from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import DensityMixin

from softcount.core.errors import DataError
from softcount.core.parameter_space import Fixed
from softcount.core.params_cache import ParamsCache
from softcount.core.types import Array, Params
from softcount.core.validation import to_float_array
from softcount.data.encoded import EncodedData
from softcount.data.inputs import FitInputs
from softcount.data.labels import LabelMap
from softcount.data.schema import Schema
from softcount.data.state import State, get_field
from softcount.families.base import Family
from softcount.families.product import ProductEmission
from softcount.families.registry import FamilySetting
from softcount.latent.logit import COEFFICIENT_NAMES
from softcount.models.components.model import UNSUPERVISED, ModelT, Supervision
from softcount.models.components.profiles import ComponentProfiles
from softcount.models.components.summary import make_emission_sections, make_families_section
from softcount.models.components.zero_smoothing import (
    TrainingSize,
    smooth_estimated_zeros,
)
from softcount.models.estimator import Estimator
from softcount.models.summary import Section

_smoothed_params: ParamsCache[Params] = ParamsCache()


class ComponentState(DensityMixin, Estimator[ModelT, FitInputs, EncodedData]):
    """The part of `ComponentEstimator` that does not read data."""

    family: FamilySetting

    _size_parameter: ClassVar[str] = "weights"
    """A parameter whose length is the number of components."""

    _training_size: TrainingSize | None = None
    """None if the parameters were given, not estimated."""

    score = Estimator.score  # Not the empty method of `DensityMixin`.

    # Hooks

    def _make_model(
        self,
        size: int,
        emission: ProductEmission,
        init: Mapping[str, object] | None,
        fixed: Fixed,
        supervision: Supervision,
    ) -> ModelT:
        """Build the model with `size` components."""
        raise NotImplementedError

    def _restore_supervision(self, structure: State, size: int) -> Supervision:
        """Read the supervision from the result of `_serialize_structure`."""
        state = get_field(structure, "labels")
        return Supervision(None if state is None else LabelMap.from_state(state, size))

    def _get_component_proportions(self) -> Array:
        """Return the expected fraction of the rows in each component."""
        return self._get_displayed_params()["weights"]

    def _get_displayed_params(self) -> Params:
        """Return the parameters, with any latent probabilities that derive from them."""
        return self._params | self._model.latent.get_probabilities(self._params)

    def _make_latent_sections(self, profiles: ComponentProfiles) -> list[Section]:
        """Return the summary tables of the latent process."""
        term = profiles.component_term
        weights = pd.DataFrame(
            {"weight": profiles.proportions}, pd.Index(profiles.names, name=term)
        )
        caption = f"The fraction of the rows in each {term}."
        return [Section("weights", "Weights", weights, caption, decimals=3)]

    # Fitted state

    @classmethod
    def from_params(
        cls, params: Mapping[str, Any], family: FamilySetting = "auto", **settings: Any
    ) -> Self:
        """Create an estimator that is ready to use without fitting.

        Parameters
        ----------
        params : dict of str to array-like
            Every parameter, with the names and shapes of `params_`.
        family : "auto", family, name or dict, default "auto"
            "auto" infers the family from the names and shapes of `params`.
        **settings
            The other settings of the estimator.

        Returns
        -------
        self

        Raises
        ------
        DataError
            If a parameter is missing or invalid.
        """
        arrays = {name: np.atleast_1d(to_float_array(name, params[name])) for name in params}
        for name in sorted(arrays.keys() & COEFFICIENT_NAMES.values()):
            raise DataError(
                f"from_params does not support {name}, whose formula learns its terms from data; "
                "pass the parameters to the estimator as init, and fit it with max_iter=0"
            )
        size = cls._infer_size(arrays)
        settings |= {str(cls.input_spec.size_setting): size, "family": family}
        estimator = cls(**settings)
        estimator._validate_settings()
        emission = ProductEmission.from_params(family, arrays)
        model = estimator._make_model(size, emission, params, (), UNSUPERVISED)
        return estimator._set_initialized_model(Schema(emission.columns), model)

    @classmethod
    def _infer_size(cls, params: Mapping[str, object]) -> int:
        name = cls._size_parameter
        name = COEFFICIENT_NAMES[name] if COEFFICIENT_NAMES.get(name) in params else name
        if name not in params:
            raise DataError(f"params is missing {name}")
        if not (size := len(np.atleast_1d(to_float_array(name, params[name])))):
            raise DataError(f"{name} is empty")
        return size

    def _serialize_structure(self) -> State:
        label_map = self._model.label_map
        return self._model.emission.to_state() | {
            "labels": label_map and label_map.to_state(),
            "training_size": self._training_size and asdict(self._training_size),
        }

    def _restore_training_info(self, structure: State) -> None:
        if structure.get("training_size") is not None:
            self._training_size = TrainingSize.from_state(
                get_field(structure, "training_size", dict)
            )
        elif "training_size" not in structure and hasattr(self, "result_"):
            self._training_size = TrainingSize(self.n_observations_, 1.0)  # Format 1.
        else:
            return
        # The restored model takes every zero for structural; only those of the settings are.
        size, emission = self._model.n_components, self._model.emission
        with suppress(DataError):  # The settings may have been changed since the fit.
            model = self._make_model(size, emission, self.init, self.fixed, self._model.supervision)
            self._fitted = replace(self.fitted_, model=model)

    def _restore_model(self, schema: Schema, structure: State, params: State) -> ModelT:
        size = self._infer_size(params)
        supervision = self._restore_supervision(structure, size)
        emission = ProductEmission.from_state(structure)
        unmodelled = {*schema.column_roles.excluded, *schema.covariate_columns}
        derived = emission.covariates.derived_columns if emission.covariates else []
        if list(emission.columns) != [c for c in schema.columns if c not in unmodelled] + derived:
            raise DataError("the columns of the families are not those of the schema")
        return self._make_model(size, emission, params, (), supervision)

    def _set_fitted_attributes(self) -> None:
        self.families_: dict[tuple[Hashable, ...], Family] = {
            tuple(group.columns): group.family for group in self._model.emission.groups
        }
        if label_map := self._model.label_map:
            self.classes_ = label_map.decode_classes(np.arange(len(label_map.classes)))

    @property
    def component_names_(self) -> list[Any]:
        """The index of each component or, after a fit with labels, its label."""
        label_map = self._model.label_map
        return label_map.component_names if label_map else list(range(self._model.n_components))

    def get_column_levels(self) -> dict[Hashable, Sequence[Any]]:
        return {
            column: levels
            for group in self._model.emission.groups
            if group.levels is not None
            for column, levels in zip(group.columns, group.levels, strict=True)
        }

    def _make_profiles(self) -> ComponentProfiles:
        return ComponentProfiles(
            self._model.emission,
            self._get_displayed_params(),
            self.component_names_,
            self._model.component_term,
            self._get_component_proportions(),
        )

    def _sections(self) -> list[Section]:
        profiles = self._make_profiles()
        return [
            make_families_section(profiles),
            *self._make_latent_sections(profiles),
            *make_emission_sections(profiles),
        ]

    def smooth_estimated_zeros(self, params: Params) -> Params:
        """Return `params`, in the form of `fitted_.params`, as predictions use them."""
        # Plain EM with tol=0 traces the textbook algorithm, whose E-step must be exact.
        if (size := self._training_size) is None or (self.algorithm == "plain" and not self.tol):
            return params
        smooth = partial(smooth_estimated_zeros, model := self._model, size=size)
        return _smoothed_params.get_value(model, params, smooth, size)

    @property
    def _predictive_params(self) -> Params:
        """The parameters for inference on new data, in which no estimate is exactly 0."""
        return self.smooth_estimated_zeros(self._params)
