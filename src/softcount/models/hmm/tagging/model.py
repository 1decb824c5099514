"""A hidden Markov model of one column of words, optionally constrained by a tag dictionary."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from typing import Self, cast

import numpy as np

from softcount.backends.base import MarkovEvaluator
from softcount.core.errors import DataError
from softcount.core.parameter_space import Fixed
from softcount.core.types import Params, Stats
from softcount.data.encoded import EncodedData
from softcount.families.product import ProductEmission
from softcount.families.protocols import SupportsLevels
from softcount.families.words.family import Words
from softcount.latent.markov import MarkovProcess
from softcount.models.components.model import UNSUPERVISED, Supervision
from softcount.models.hmm.model import MarkovModel
from softcount.models.hmm.tagging.dictionary import compute_allowed_emissions
from softcount.models.hmm.tagging.guesser import StateGuesser
from softcount.models.hmm.tagging.unknown_words import GuessedWords, UnknownWordData


class TaggerModel(MarkovModel):
    """An HMM in which the emissions that a tag dictionary excludes are structural zeros.

    Parameters
    ----------
    latent, emission, init, fixed, supervision
        As for `MarkovModel`.

    Attributes
    ----------
    allowed_emissions : ndarray of bool of shape (n_states, n_symbols)
    has_pseudocounts : bool
        Whether the M-step adds pseudocounts to both the transitions and the emissions.
    guesser : StateGuesser or None

    Raises
    ------
    DataError
        If `emission` is not one categorical column, or `init` contradicts the dictionary.
    """

    guesser: StateGuesser | None = None

    def __init__(
        self,
        latent: MarkovProcess,
        emission: ProductEmission,
        init: Mapping[str, object] | None = None,
        fixed: Fixed = (),
        supervision: Supervision = UNSUPERVISED,
    ) -> None:
        super().__init__(latent, emission, init, fixed, supervision)
        family = emission.groups[0].family
        if len(emission.used_columns) > 1 or not isinstance(family, SupportsLevels):
            raise DataError("a dictionary requires data that are one column of words or categories")
        dictionary, label_map = supervision.dictionary, supervision.label_map
        self.has_pseudocounts = bool(latent.pseudocount and family.pseudocount)
        self.allowed_emissions = np.ones(self.space.domains["probabilities"].shape, dtype=bool)
        if dictionary and label_map:
            symbols = family.levels_[0]
            self.allowed_emissions = compute_allowed_emissions(dictionary, symbols, label_map)
            self._add_structural_zeros()

    def with_guesser(self, guesser: StateGuesser | None) -> Self:
        """Return the same model, with `guesser` for the unknown words of `UnknownWordData`."""
        model = copy.copy(self)
        model.guesser = guesser
        return model

    def make_evaluator(self, data: EncodedData) -> MarkovEvaluator:
        if self.guesser is None or not isinstance(data, UnknownWordData):
            return super().make_evaluator(data)
        model, (group, *other_groups) = copy.copy(self), self.emission.groups
        group = replace(group, family=GuessedWords(cast(Words, group.family), self.guesser, data))
        model.emission = replace(self.emission, groups=[group, *other_groups])
        return model.make_evaluator(data.to_extended_codes())

    def m_step(self, stats: Stats, params: Params) -> Params:
        # Fixed entries are copied from `params`, and the default parameters lack the zeros.
        if "probabilities" in self.space.fixed_masks:
            params = params | {"probabilities": params["probabilities"] * self.allowed_emissions}
        return super().m_step(stats, params)

    def _add_structural_zeros(self) -> None:
        """Fix the excluded emissions at zero, and renormalize any starting values."""
        masks, initial_params = self.space.fixed_masks, self.space.initial_params
        forbidden_mask = ~self.allowed_emissions
        masks["probabilities"] = forbidden_mask | masks.get("probabilities", False)
        initial = initial_params.get("probabilities")
        if initial is not None and initial[forbidden_mask].any():
            permitted = np.where(forbidden_mask, 0.0, initial)
            if not permitted.any(axis=1).all():
                raise DataError("init gives a state only words that the dictionary excludes for it")
            initial_params["probabilities"] = permitted / permitted.sum(axis=1, keepdims=True)
