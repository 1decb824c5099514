"""The settings and fitted state of an estimator, and their serialization."""

import copy
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, Generic, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from softcount.core.errors import DataError
from softcount.core.parameter_space import Fixed, ParameterSpace
from softcount.core.types import Params, Rng, Seed
from softcount.core.validation import check_argument, check_integer, check_positive, make_rng
from softcount.data.schema import Schema
from softcount.data.state import State, get_field
from softcount.engine.model import Model
from softcount.engine.result import Result
from softcount.engine.settings import Settings, validate_settings
from softcount.models.result_state import deserialize_result, get_number, serialize_result
from softcount.models.specs import FittedModel, ModelT


@dataclass(kw_only=True, eq=False, repr=False)
class EstimatorState(Settings, BaseEstimator, Generic[ModelT]):
    """The part of `Estimator` that stores, saves and restores a `FittedModel`."""

    init: Mapping[str, Any] | None = None
    fixed: Fixed = ()

    _fitted: FittedModel[ModelT] | None = field(default=None, init=False)
    _weight_scale: float = field(default=1.0, init=False)

    def __setattr__(self, name: str, value: Any) -> None:
        if name.endswith("_") and name[:-1] in vars(self).get("params_", ()):
            raise AttributeError(
                f"assigning to {name} would not change the model; create a new one with "
                f"from_params, or start a fit from init={{{name[:-1]!r}: ...}}"
            )
        super().__setattr__(name, value)

    # Hooks

    def _restore_model(self, schema: Schema, structure: State, params: State) -> ModelT:
        """Validate a saved `structure` and build its model, with `params` as initial values."""
        raise NotImplementedError

    def _restore_training_info(self, structure: State) -> None:
        """Finish loading, once the model, the parameters and any result are in place."""

    def _serialize_structure(self) -> State:
        """Return what `_restore_model` needs in addition to the schema and the parameters."""
        return {}

    def _validate_settings(self) -> None:
        """Raise `ArgumentError` if a setting is invalid."""
        validate_settings(self)
        is_mapping = isinstance(self.init, Mapping | None)
        check_argument(is_mapping, "init", self.init, "a dict of initial values by name")

    def _set_fitted_attributes(self) -> None:
        """Set the attributes that derive from `fitted_`. Called whenever that changes."""

    def to_public_params(self, params: Params) -> Params:
        """Convert the fitted model's internal `params` to the names and shapes of `params_`."""
        return params

    def get_column_levels(self) -> dict[Hashable, Sequence[Any]]:
        """Return the levels of each categorical training column, by column name."""
        return {}

    def get_entry_names(self, name: str) -> list[Sequence[object]]:
        """Return the labels along the leading axes of the parameter `name`, if they have any."""
        return []

    # Reading the fitted state

    @property
    def is_fitted(self) -> bool:
        """Whether the estimator has parameters, from a fit, `from_params` or a model file."""
        return self._fitted is not None

    @property
    def fitted_(self) -> FittedModel[ModelT]:
        """The schema, model and parameters. Raises `NotFittedError` if there are none."""
        if self._fitted is None:
            self._check_is_fitted()
        assert self._fitted is not None
        return self._fitted

    @property
    def _model(self) -> ModelT:
        return self.fitted_.model

    @property
    def _params(self) -> Params:
        return self.fitted_.params

    def _check_is_fitted(self) -> None:
        if self._fitted is None:
            raise NotFittedError(f"this {type(self).__name__} is not fitted yet; call fit first")

    def _make_rng(self, random_state: Seed) -> Rng:
        """Return the generator for a sampling method; by default, from the estimator's seed."""
        self._check_is_fitted()
        return make_rng(self.random_state if random_state is None else random_state)

    # Setting the fitted state

    def _set_fitted_state(
        self, schema: Schema, model: ModelT, params: Params, n_parameters: int | None
    ) -> None:
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        space = _get_space(model)
        params = {name: params[name] for name in space.domains if name in params}
        self._fitted = FittedModel(schema, model, params)
        public_params = self.to_public_params(params)
        for name, value in public_params.items():
            if name.isidentifier():
                setattr(self, f"{name}_", value)
        self.params_ = public_params
        self.n_parameters_ = space.n_free if n_parameters is None else n_parameters
        if schema.columns:
            self.n_features_in_ = len(schema.columns)
        if feature_names := schema.feature_names:
            self.feature_names_in_ = np.array(feature_names, dtype=object)
        self._set_fitted_attributes()

    def _set_initialized_model(
        self, schema: Schema, model: ModelT, n_parameters: int | None = None
    ) -> Self:
        """Become fitted without EM, with the initial values of `model.space` as parameters."""
        self._validate_settings()
        space = _get_space(model)
        if missing := space.uninitialized_names:
            raise DataError(
                f"params is missing {', '.join(missing)}; expected {', '.join(space.domains)}"
            )
        self._set_fitted_state(schema, model, space.initial_params, n_parameters)
        return self

    def _store_result(self, result: Result, observation_count: float) -> None:
        self.result_ = result
        self.log_likelihood_ = result.log_likelihood
        self.n_observations_ = observation_count
        self.n_iter_ = result.n_iter

    def _replace_log_likelihood(self, total: float, observation_count: float | None = None) -> None:
        """Correct the stored totals, for a fit whose objective is not the reported likelihood."""
        count = self.n_observations_ if observation_count is None else observation_count
        self._store_result(replace(self.result_, log_likelihood=total), count)

    def with_params(self, params: Params) -> Self:
        """Return a copy with other parameters, in the form of `fitted_.params`, and no result."""
        fitted = self.fitted_
        estimator: Self = copy.copy(self)
        estimator._set_fitted_state(fitted.schema, fitted.model, params, self.n_parameters_)
        return estimator

    def set_reader_options(self, options: Mapping[str, Any]) -> None:
        """Store the options, such as `missing`, with which the training file was read.

        They are saved with the model, and are the defaults for later files. Options that describe
        the layout of a file, such as `separator`, are ignored.
        """
        fitted = self.fitted_
        self._fitted = replace(fitted, schema=fitted.schema.with_reader_options(options))

    # Serialization

    def to_state(self) -> State:
        """Return the settings and fitted state, as `from_state` takes them."""
        state = {
            "settings": self.get_params(deep=False),
            "schema": self.fitted_.schema.to_state(),
            "structure": self._serialize_structure(),
            "params": {name: value.tolist() for name, value in self.params_.items()},
            "n_parameters": self.n_parameters_,
        }
        if hasattr(self, "result_"):
            state["n_observations"] = self.n_observations_
            if self._weight_scale != 1:
                state["weight_scale"] = self._weight_scale
            state["result"] = serialize_result(self.result_)
        return state

    @classmethod
    def from_state(cls, state: State) -> Self:
        """Create the estimator whose `to_state` returned `state`.

        Raises
        ------
        InputError
            If a field is missing or invalid.
        """
        settings = get_field(state, "settings", dict)
        known = {setting.name for setting in fields(cls) if setting.init}
        if unknown := [name for name in settings if name not in known]:
            raise DataError(f"{cls.__name__} has no setting {unknown[0]!r}")
        estimator = cls(**settings)
        estimator._validate_settings()
        check_integer("n_parameters", n_parameters := get_field(state, "n_parameters"), minimum=0)
        schema = Schema.from_state(get_field(state, "schema"))
        structure, params = (get_field(state, key, dict) for key in ("structure", "params"))
        model = estimator._restore_model(schema, structure, params)
        estimator._set_initialized_model(schema, model, n_parameters)
        if "result" in state:
            check_positive("n_observations", count := get_number(state, "n_observations"))
            estimator._store_result(deserialize_result(state["result"], estimator.params_), count)
        if "weight_scale" in state:
            check_positive("weight_scale", scale := get_number(state, "weight_scale"))
            estimator._weight_scale = scale
        estimator._restore_training_info(structure)
        return estimator


def _get_space(model: Model) -> ParameterSpace:
    assert model.space is not None, "the model of an estimator must have a parameter space"
    return model.space
