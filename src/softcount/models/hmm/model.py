"""A component model whose latent process is a Markov chain."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from softcount.backends.base import MarkovEvaluator
from softcount.core.parameter_space import Fixed
from softcount.core.types import Params
from softcount.data.encoded import EncodedData
from softcount.families.product import ProductEmission
from softcount.latent.base import LogitMarkovForm, MarkovForm
from softcount.latent.logit import LogitMarkovProcess
from softcount.latent.markov import MarkovProcess, merge_stop_column
from softcount.models.components.model import UNSUPERVISED, ComponentModel, Supervision


class MarkovModel(ComponentModel[MarkovForm | LogitMarkovForm]):
    """A hidden Markov model.

    Parameters
    ----------
    latent : MarkovProcess or LogitMarkovProcess
    emission, supervision
        As for `ComponentModel`.
    init, fixed
        As for `HMM`, with `stop` as a separate parameter. In `space`, it is the last column of
        `transitions`.
    """

    component_term = "state"
    is_sequential = True

    latent: MarkovProcess | LogitMarkovProcess
    supports_stacking = property(ComponentModel.has_stackable_parts)

    def __init__(
        self,
        latent: MarkovProcess | LogitMarkovProcess,
        emission: ProductEmission,
        init: Mapping[str, object] | None = None,
        fixed: Fixed = (),
        supervision: Supervision = UNSUPERVISED,
    ) -> None:
        if latent.has_stop:
            init, fixed = merge_stop_column(latent.domains["start"].shape[0], init or {}, fixed)
        super().__init__(latent, emission, init, fixed, supervision)

    def make_evaluator(self, data: EncodedData) -> MarkovEvaluator:
        return self.backend.bind(self, data)

    def make_state_evaluator(self, params: Params, data: EncodedData) -> MarkovEvaluator:
        """Return an evaluator for `params` alone, in which each state is one component."""
        return self.make_evaluator(data)

    def prepare_training_data(self, data: EncodedData) -> EncodedData:
        """Multiply the weight of each sequence that has no label by `unlabelled_weight`."""
        weight = self.supervision.unlabelled_weight
        if weight == 1 or self.label_map is None or data.label_codes is None:
            return data
        min_codes = np.minimum.reduceat(data.label_codes, data.bounds[:-1])
        is_unlabelled = min_codes == len(self.label_map.classes)
        return replace(data, weights=data.sequence_weights * np.where(is_unlabelled, weight, 1.0))
