"""What a pass derives from the parameters alone, and its reuse between predictions."""

from collections.abc import Callable, Hashable
from functools import cached_property, partial
from typing import Any, Generic, TypeVar, cast

import numpy as np

from softcount.backends.base import ComponentSpec
from softcount.backends.cpu.densities.joint import JointDensity
from softcount.backends.cpu.densities.lookup import make_lookup_table
from softcount.core.params_cache import ParamsCache
from softcount.core.types import Params
from softcount.latent.base import Form_co

Value = TypeVar("Value")


class PreparedParams(Generic[Form_co]):
    """The forms of a model at `params`. It does not refer to the model itself."""

    def __init__(self, model: ComponentSpec[Form_co], params: Params) -> None:
        self.densities = model.emission.make_densities(params)
        self._latent, self._allowed_states = model.latent, model.allowed_states
        self.params = params
        self._cache: dict[Hashable, object] = {}

    @cached_property
    def form(self) -> Form_co:
        return self._latent.make_form(self.params)

    def get_cached(self, key: Hashable, compute: Callable[[], Value]) -> Value:
        """Return a value derived from the parameters; `compute` runs once for each key."""
        if key not in self._cache:
            self._cache[key] = compute()
        return cast(Value, self._cache[key])

    def get_joint_density(self, has_labels: bool) -> JointDensity:
        """Return the density of a row, for data with or without label codes."""

        def make_joint_density() -> JointDensity:
            if not has_labels or self._allowed_states is None:
                return JointDensity(self.densities, None)
            log_indicators = np.where(self._allowed_states, 0.0, -np.inf)
            return JointDensity(self.densities, make_lookup_table(log_indicators, 0.0))

        return self.get_cached((JointDensity, has_labels), make_joint_density)


_cache: ParamsCache[PreparedParams[Any]] = ParamsCache()


def prepare_for_inference(model: ComponentSpec[Form_co], params: Params) -> PreparedParams[Form_co]:
    """Return `PreparedParams`, reusing the model's last ones if the values are the same.

    Preparation takes longer than a prediction for a few hundred rows.
    """
    return _cache.get_value(model, params, partial(PreparedParams, model))
