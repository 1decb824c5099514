"""The construction of the model that the structural settings of an `HMM` describe."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from itertools import combinations
from numbers import Real
from typing import Any, Self, get_args

import numpy as np

from softcount.core.errors import ArgumentError, DataError, Option
from softcount.core.parameter_space import Fixed
from softcount.core.validation import check_argument, check_choice, check_integer, to_float_array
from softcount.data.formulas.covariates import Covariates
from softcount.families.product import ProductEmission
from softcount.latent.logit import LogitMarkovProcess
from softcount.latent.markov import MarkovProcess
from softcount.latent.mixture_markov import MixtureMarkovProcess
from softcount.latent.persistent import PersistentMarkovProcess
from softcount.latent.semi_markov import Durations, SemiMarkovProcess
from softcount.latent.stationary import StationaryMarkovProcess
from softcount.latent.topology import Topology, make_left_to_right_init
from softcount.models.components.model import Supervision
from softcount.models.hmm.mixture_emissions import MixtureMarkovModel
from softcount.models.hmm.model import MarkovModel
from softcount.models.hmm.tagging.model import TaggerModel

_EXCLUDES = " cannot be combined with "
_FORMULA_SETTINGS = {"transitions_formula", "start_formula"}
# Each of the other settings selects its own latent process.
_COMBINABLE_SETTINGS = {"stop", "topology", "components_per_state"}


@dataclass(frozen=True)
class ChainStructure:
    """The settings of `HMM` with the same names. Their defaults give a plain chain."""

    transitions_formula: str | None = None
    start_formula: str | None = None
    durations: Durations | None = None
    min_mean_duration: float = 1.0
    stationary: bool = False
    stop: bool = False
    topology: Topology = "full"
    components_per_state: int = 1

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> Self:
        """Select the fields from the attributes of an `HMM`. A bound of "auto" becomes none."""
        values = {field.name: settings[field.name] for field in fields(cls)}
        if isinstance(bound := values["min_mean_duration"], str) and bound == "auto":
            del values["min_mean_duration"]
        return cls(**values)

    def get_options(self) -> dict[str, Any]:
        """Return the settings that differ from those of a plain chain."""
        plain, items = vars(ChainStructure()), vars(self).items()
        return {name: value for name, value in items if value and value != plain[name]}

    def validate_settings(self) -> None:
        """Raise `ArgumentError` for an invalid setting, or an impossible combination."""
        check_choice("topology", self.topology, get_args(Topology))
        check_integer("components_per_state", self.components_per_state)
        bound = self.min_mean_duration
        is_valid = isinstance(bound, Real) and 1 <= bound < np.inf
        check_argument(is_valid, "min_mean_duration", bound, '"auto" or a number of at least 1')
        if self.durations is not None:
            check_choice("durations", self.durations, get_args(Durations))
        for first, second in combinations(self.get_options().items(), 2):
            names = {first[0], second[0]}
            if not (names <= _COMBINABLE_SETTINGS or names == _FORMULA_SETTINGS):
                raise ArgumentError(Option(*first), _EXCLUDES, Option(*second))

    def make_model(
        self,
        size: int,
        pseudocount: float,
        emission: ProductEmission,
        init: Mapping[str, object] | None,
        fixed: Fixed,
        supervision: Supervision,
    ) -> MarkovModel:
        """Build the model with `size` components in all; see `MarkovModel` for the arguments."""
        # A pilot fit may have any size.
        per_state = 1 if size % self.components_per_state else self.components_per_state
        state_count, has_stop = size // per_state, bool(self.stop)
        if self.topology == "left_to_right":
            init = make_left_to_right_init(state_count, has_stop, init, fixed)
        if self.stationary and init:  # The public parameters include the derived start.
            init = {name: value for name, value in init.items() if name != "start"}
        arguments = emission, init, fixed, supervision
        is_text = emission.has_open_vocabulary and len(emission.groups) == 1
        is_tagger = supervision.dictionary or is_text
        if (self.durations or per_state > 1) and (is_tagger or emission.covariates):
            option = Option("durations" if self.durations else "components_per_state")
            other = "the words family or a dictionary" if is_tagger else "formulas"
            raise DataError(option, _EXCLUDES + other)
        if per_state > 1:
            latent = MixtureMarkovProcess(state_count, per_state, pseudocount, has_stop)
            return MixtureMarkovModel(latent, *arguments)
        chain = self._make_chain(size, pseudocount, emission.covariates)
        if is_tagger and isinstance(chain, MarkovProcess) and not self.stationary:
            return TaggerModel(chain, *arguments)
        if supervision.dictionary:
            raise DataError(Option("dictionary"), _EXCLUDES + "formulas or a stationary start")
        return MarkovModel(chain, *arguments)

    def _make_chain(
        self, size: int, pseudocount: float, covariates: Covariates | None
    ) -> MarkovProcess | LogitMarkovProcess:
        if covariates and covariates.bases.keys() & LogitMarkovProcess.table_names:
            return LogitMarkovProcess(size, pseudocount, covariates.bases)
        if self.durations and size > 1:  # The only stay of a single state never ends.
            return SemiMarkovProcess(size, pseudocount, self.durations)
        if self.min_mean_duration > 1:
            return PersistentMarkovProcess(size, pseudocount, self.min_mean_duration)
        chain_class = StationaryMarkovProcess if self.stationary else MarkovProcess
        return chain_class(size, pseudocount, bool(self.stop))


def infer_structure_settings(params: Mapping[str, object]) -> dict[str, Any]:
    """Return the settings of `HMM` that the names of `params` imply."""
    settings: dict[str, Any] = {"stop": "stop" in params}
    if "dwell_means" in params:
        settings["durations"] = "negative_binomial" if "dwell_sizes" in params else "poisson"
    if "component_weights" in params:
        settings["components_per_state"] = count_components_per_state(params)
    return settings


def count_components_per_state(params: Mapping[str, object]) -> int:
    """Return the length of a row of "component_weights", or 1 if `params` has none."""
    if "component_weights" not in params:
        return 1
    weights = to_float_array("component_weights", params["component_weights"])
    return max(np.atleast_1d(weights).shape[-1], 1)
