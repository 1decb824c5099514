"""Initialization, smoothing and diagnostics for fitting a grammar."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from softcount.core.formatting import format_names
from softcount.core.types import Params, Rng
from softcount.engine.evaluator import Evaluator, Iterate
from softcount.engine.strategy import Degeneracy, Diagnostics, FitStrategy, Initializer, Subsampler
from softcount.models.pcfg.model import PROBABILITIES, InducedPCFGModel, PCFGModel

_TRAINING_START_COUNT = 8
_INDUCTION_START_COUNT = 4
_PERTURBATION_WEIGHT = 0.01
_SMOOTHING_WEIGHT = 1e-6


def make_strategy(model: PCFGModel) -> FitStrategy:
    """Return the strategy for training a grammar with specified rules, or for inducing one."""
    smoother = _RuleSmoother(model)
    if isinstance(model, InducedPCFGModel):
        initializer = _RuleInitializer(model, _INDUCTION_START_COUNT)
        return FitStrategy(initializer, smoother, _SymbolOrderDiagnostics(model))
    initializer = _RuleInitializer(model, _TRAINING_START_COUNT)
    return FitStrategy(initializer, smoother, _UnusedSymbolDiagnostics(model))


@dataclass(frozen=True)
class _RuleInitializer(Initializer[Evaluator]):
    model: PCFGModel
    start_count: int

    def get_default_start_count(self, evaluator: Evaluator) -> int:
        return self.start_count

    def propose_perturbations(
        self, params: Params, degeneracies: list[Degeneracy], evaluator: Evaluator, rng: Rng
    ) -> Iterator[Params]:
        """Mix in a random grammar; `model.start` is not random in the specified probabilities."""
        space, weights = self.model.space, self.model.draw_rule_weights(evaluator.data, rng)
        target = space.apply_constraints(PROBABILITIES, weights, self.model.initial_probabilities)
        mixed = (1 - _PERTURBATION_WEIGHT) * params[PROBABILITIES] + _PERTURBATION_WEIGHT * target
        yield space.project({PROBABILITIES: mixed})


@dataclass(frozen=True)
class _RuleSmoother(Subsampler[Evaluator]):
    model: PCFGModel

    def smooth_params(self, params: Params) -> Params:
        """Mix in the initial probabilities, under which every training sentence has a parse."""
        probabilities = params[PROBABILITIES]
        shift = _SMOOTHING_WEIGHT * (self.model.initial_probabilities - probabilities)
        return self.model.space.project({PROBABILITIES: probabilities + shift})


@dataclass(frozen=True)
class _UnusedSymbolDiagnostics(Diagnostics[Evaluator]):
    model: PCFGModel

    def finalize_params(
        self, iterate: Iterate, degeneracies: list[Degeneracy], evaluator: Evaluator
    ) -> tuple[Params, list[str]]:
        """Replace the random start of each symbol whose expected count is 0, and report it."""
        unused_mask = self.model.count_symbols(iterate.stats) == 0
        unused_indices = np.flatnonzero(unused_mask)
        if not unused_indices.size:
            return iterate.params, []
        names = format_names([self.model.grammar.symbols[index] for index in unused_indices])
        message = f"no parse uses {names}, so the probabilities of their rules were not estimated"
        probabilities = self.model.reset_rules(iterate.params[PROBABILITIES], unused_mask)
        return {PROBABILITIES: probabilities}, [message]


@dataclass(frozen=True)
class _SymbolOrderDiagnostics(Diagnostics[Evaluator]):
    model: InducedPCFGModel

    def finalize_params(
        self, iterate: Iterate, degeneracies: list[Degeneracy], evaluator: Evaluator
    ) -> tuple[Params, list[str]]:
        """Sort the nonterminals, and the preterminals, by descending expected count."""
        if not self.model.has_exchangeable_symbols:
            return iterate.params, []
        n = self.model.n_nonterminals
        counts = self.model.count_symbols(iterate.stats)[1:]  # Without the start symbol.
        is_preterminal = np.arange(len(counts)) >= n
        order = np.lexsort((-counts, is_preterminal))
        root, binary, lexical = self.model.split_rules(iterate.params[PROBABILITIES])
        tables = root[order], binary[np.ix_(order[:n], order, order)], lexical[order[n:] - n]
        return {PROBABILITIES: np.concatenate(tables, axis=None)}, []
