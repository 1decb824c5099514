"""The part of `HMM` that fits, stores and applies a guesser for unknown words."""

from dataclasses import replace

from softcount.backends.base import ComponentEvaluator
from softcount.core.types import Array, Params
from softcount.data.encoded import EncodedData
from softcount.data.inputs import FitInputs
from softcount.data.state import State
from softcount.engine.evaluator import make_evaluator
from softcount.families.product import select_group_stats
from softcount.families.words.family import Words
from softcount.models.components.covariates.estimator import CovariateEstimator
from softcount.models.hmm.model import MarkovModel
from softcount.models.hmm.tagging.guesser import StateGuesser
from softcount.models.hmm.tagging.model import TaggerModel
from softcount.models.hmm.tagging.unknown_words import UnknownWordData, to_symbol_data
from softcount.models.specs import FitProblem
from softcount.runtime.threads import use_threads


class TaggingEstimator(CovariateEstimator[MarkovModel]):
    """After a fit to tagged text, decoding uses the spelling of unknown words.

    Likelihoods and further training do not: they are those of the symbols of `Words`.
    """

    def _finalize_model(self, problem: FitProblem[MarkovModel], params: Params) -> MarkovModel:
        model = super()._finalize_model(problem, params)
        family = model.emission.groups[0].family
        if not (isinstance(model, TaggerModel) and isinstance(family, Words) and model.label_map):
            return model
        words = family.vocabulary_.symbols[: family.vocabulary_.n_words]
        with use_threads(self.n_jobs):
            stats = make_evaluator(model, problem.data).compute_iterate(params).stats
            guesser = StateGuesser.from_counts(
                words, select_group_stats(stats, 0)["counts"][:, : len(words)]
            )
        return model.with_guesser(guesser)

    def _encode_inputs(self, inputs: FitInputs) -> EncodedData:
        data, group = super()._encode_inputs(inputs), self._model.emission.groups[0]
        if self._guesser is None or not isinstance(group.family, Words):
            return data
        table = inputs.table.select(group.columns)
        spelled = UnknownWordData.from_table(data, table, group.family, self._guesser)
        return spelled if spelled.words else data

    def _compute_log_likelihoods(self, evaluator: ComponentEvaluator) -> Array:
        if (data := to_symbol_data(evaluator.data)) is not evaluator.data:
            evaluator = self._model.make_evaluator(data)
        return super()._compute_log_likelihoods(evaluator)

    def _serialize_structure(self) -> State:
        guesser = self._guesser
        return super()._serialize_structure() | ({"guesser": guesser.to_state()} if guesser else {})

    def _restore_training_info(self, structure: State) -> None:
        super()._restore_training_info(structure)
        if "guesser" in structure and isinstance(model := self._model, TaggerModel):
            guesser = StateGuesser.from_state(structure["guesser"], model.n_components)
            self._fitted = replace(self.fitted_, model=model.with_guesser(guesser))

    @property
    def _guesser(self) -> StateGuesser | None:
        return model.guesser if isinstance(model := self._model, TaggerModel) else None
