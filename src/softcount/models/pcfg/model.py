"""EM for a grammar: expected rule counts by inside-outside, normalized for each symbol."""

from collections.abc import Mapping, Sequence

import numpy as np

from softcount.core.errors import DataError
from softcount.core.parameter_space import Fixed, ParameterSpace, parse_fixed
from softcount.core.types import Array, Params, Rng, Stats
from softcount.core.validation import check_argument
from softcount.data.state import State, check_distinct, get_field, get_list
from softcount.engine.model import Model
from softcount.engine.online import get_minibatch_indices
from softcount.models.pcfg.chart_parser import ChartParser
from softcount.models.pcfg.data import WORD, EncodedSentences
from softcount.models.pcfg.grammar import Grammar, RuleProbabilities, count_complete_rules
from softcount.models.pcfg.text import format_grammar, parse_grammar
from softcount.models.pcfg.vocabulary import is_word_class

PROBABILITIES = "probabilities"
UNOBSERVED_RULES = "unobserved_rules"
_COUNTS = "counts"
_WORD_CLASS_PSEUDOCOUNT = 1e-3
_MIN_MINIBATCH_TOKENS = 500


class PCFGModel(Model):
    """A grammar whose one parameter, `probabilities`, has an entry for each rule.

    Parameters
    ----------
    grammar : Grammar
    text_probabilities : ndarray of shape (n_rules,)
        The starting values in the text of the grammar. `start` draws the NaN entries at random.
    init : mapping, optional
        Overrides all of `text_probabilities`.
    fixed : Fixed, default ()
        In addition to the usual forms, the names of symbols, which fix all their rules.
    pseudocount : float, default 0
        Added to the expected count of each free rule.
    unobserved_rules : sequence of int, default ()
        The rules whose initial probability of 0 is an estimate. Any other 0 is structural.

    Attributes
    ----------
    possible_mask : ndarray of shape (n_rules,)
        False for the structural zeros.
    """

    space: ParameterSpace

    def __init__(
        self,
        grammar: Grammar,
        text_probabilities: Array,
        init: Mapping[str, object] | None = None,
        fixed: Fixed = (),
        pseudocount: float = 0.0,
        unobserved_rules: Sequence[int] = (),
    ) -> None:
        self.grammar = grammar
        self._domain = RuleProbabilities((len(grammar),), grammar=grammar)
        is_specified = ~np.isnan(text_probabilities) | bool(init)
        if not init:
            ones = np.ones(len(grammar))
            completed = self._domain.apply_constraints(ones, text_probabilities, is_specified)
            init = {PROBABILITIES: completed}
        masks = _expand_fixed_symbols(fixed, grammar)
        self.space = ParameterSpace({PROBABILITIES: self._domain}, init, masks)
        is_fixed = self.space.fixed_masks.get(PROBABILITIES, np.zeros(len(grammar), dtype=bool))
        self.possible_mask = self.initial_probabilities > 0
        if len(unobserved_rules):
            self.possible_mask[list(unobserved_rules)] = True
            self.space.fixed_masks[PROBABILITIES] = is_fixed = is_fixed.copy()
            is_fixed[list(unobserved_rules)] = False
        self._has_initial_value = is_specified | is_fixed
        self._pseudocounts = self._make_pseudocounts(pseudocount) * ~is_fixed
        self._rules_with_prior = np.flatnonzero(self._pseudocounts)
        self.chart_parser = ChartParser(grammar)

    def _make_pseudocounts(self, pseudocount: float) -> Array:
        return np.full(len(self.grammar), pseudocount, dtype=np.float64)

    @property
    def initial_probabilities(self) -> Array:
        """The specified probabilities, with the remaining mass uniform over the other rules."""
        return self.space.initial_params[PROBABILITIES]

    @property
    def has_unique_start(self) -> bool:
        """Whether `start` has no entry to draw at random."""
        return bool(self._has_initial_value.all())

    def reset_rules(self, probabilities: Array, symbol_mask: Array) -> Array:
        """Restore the initial probabilities of the masked symbols, unless a prior sets them."""
        has_prior = self.grammar.sum_by_symbol(self._pseudocounts) > 0
        rule_mask = self.grammar.broadcast_to_rules(symbol_mask & ~has_prior)
        return np.where(rule_mask, self.initial_probabilities, probabilities)

    def draw_rule_weights(self, data: EncodedSentences, rng: Rng) -> Array:
        """Draw a positive, unnormalized weight for each rule."""
        return rng.lognormal(size=len(self.grammar))

    def start(self, data: EncodedSentences, rng: Rng) -> Params:
        probabilities = self._domain.apply_constraints(
            self.draw_rule_weights(data, rng), self.initial_probabilities, self._has_initial_value
        )
        return {PROBABILITIES: probabilities}

    def e_step(self, params: Params, shard: EncodedSentences) -> tuple[Stats, float]:
        log_probabilities, counts = self.chart_parser.run_inside_outside(
            params[PROBABILITIES], shard, count_rules=True
        )
        return {_COUNTS: counts}, float(log_probabilities @ shard.weights)

    def m_step(self, stats: Stats, params: Params) -> Params:
        counts = stats[_COUNTS]
        if self._rules_with_prior.size:
            counts = counts + self._pseudocounts
        previous = params[PROBABILITIES]
        return {PROBABILITIES: self.space.apply_constraints(PROBABILITIES, counts, previous)}

    def log_prior(self, params: Params) -> float:
        rules = self._rules_with_prior
        with np.errstate(divide="ignore"):
            return float(self._pseudocounts[rules] @ np.log(params[PROBABILITIES][rules]))

    def n_observations(self, data: EncodedSentences) -> float:
        """Return the weighted number of words."""
        return float(data.lengths @ data.weights)

    def n_batches(self, data: EncodedSentences) -> int:
        """Return the maximum useful number of minibatches."""
        return max(1, min(len(data), len(data.tokens) // _MIN_MINIBATCH_TOKENS))

    def batch(self, data: EncodedSentences, index: int, count: int) -> EncodedSentences | None:
        """Return minibatch `index` of `count`, or None if it is empty."""
        indices = get_minibatch_indices(len(data), index, count)
        return data.select_items(indices) if len(indices) else None

    def count_symbols(self, stats: Stats) -> Array:
        """Return the expected number of occurrences of each symbol."""
        return self.grammar.sum_by_symbol(stats[_COUNTS])

    def to_state(self) -> State:
        """Return the `structure` entry of a model file, which `restore_model` reads."""
        return {"rules": format_grammar(self.grammar)}


class InducedPCFGModel(PCFGModel):
    """The complete grammar of `Grammar.from_sizes`, for grammar induction.

    Parameters
    ----------
    n_nonterminals, n_preterminals : int
    words : list of str
    init, fixed, pseudocount, unobserved_rules
        As for `PCFGModel`.
    """

    def __init__(
        self,
        n_nonterminals: int,
        n_preterminals: int,
        words: list[str],
        init: Mapping[str, object] | None = None,
        fixed: Fixed = (),
        pseudocount: float = 0.0,
        unobserved_rules: Sequence[int] = (),
    ) -> None:
        self.n_nonterminals, self.n_preterminals = n_nonterminals, n_preterminals
        self.has_exchangeable_symbols = not (init or fixed)
        grammar = Grammar.from_sizes(n_nonterminals, n_preterminals, words)
        super().__init__(
            grammar, np.full(len(grammar), np.nan), init, fixed, pseudocount, unobserved_rules
        )

    def split_rules(self, rule_values: Array) -> tuple[Array, Array, Array]:
        """View values of shape (n_rules,) as tables, for N nonterminals and T preterminals.

        Returns
        -------
        root : ndarray of shape (N + T,)
        binary : ndarray of shape (N, N + T, N + T)
        lexical : ndarray of shape (T, n_words)
        """
        n, t = self.n_nonterminals, self.n_preterminals
        root, binary, lexical = np.split(rule_values, np.cumsum([n + t, n * (n + t) ** 2]))
        return root, binary.reshape(n, n + t, n + t), lexical.reshape(t, -1)

    def _make_pseudocounts(self, pseudocount: float) -> Array:
        """Add a small count for each word class, so that no unknown word has probability 0."""
        pseudocounts = super()._make_pseudocounts(pseudocount)
        *_, lexical = self.split_rules(pseudocounts)
        lexical[:, list(map(is_word_class, self.grammar.words))] += _WORD_CLASS_PSEUDOCOUNT
        return pseudocounts

    def draw_rule_weights(self, data: EncodedSentences, rng: Rng) -> Array:
        """Draw weights, with those of lexical rules proportional to the smoothed word counts."""
        rule_weights = super().draw_rule_weights(data, rng)
        *_, lexical = self.split_rules(rule_weights)
        token_weights = data.weights.repeat(data.lengths)
        word_counts = np.bincount(data.tokens[:, WORD], token_weights, lexical.shape[1])
        lexical *= word_counts + token_weights.min()
        return rule_weights

    def to_state(self) -> State:
        return {"sizes": [self.n_nonterminals, self.n_preterminals], "words": self.grammar.words}


def restore_model(structure: State, params: State, fixed: Fixed, pseudocount: float) -> PCFGModel:
    """Build a model from the result of its `to_state`, with `params` as its initial values.

    Raises
    ------
    InputError
        If a field is missing or invalid.
    """
    probabilities = get_field(params, PROBABILITIES, list)
    unobserved = get_list(structure, UNOBSERVED_RULES, int) if UNOBSERVED_RULES in structure else []
    are_valid = all(0 <= index < len(probabilities) for index in unobserved)
    check_argument(are_valid, UNOBSERVED_RULES, unobserved, "indices of rules")
    if "rules" in structure:
        grammar, values = parse_grammar(get_field(structure, "rules", str))
        return PCFGModel(grammar, values, params, fixed, pseudocount, unobserved)
    sizes, words = get_list(structure, "sizes", int), get_list(structure, "words", str)
    check_argument(len(sizes) == 2 and min(sizes) > 0, "sizes", sizes, "two positive integers")
    check_distinct("words", words)
    n_nonterminals, n_preterminals = sizes
    # Checked before the grammar is built, so that corrupt sizes cannot exhaust memory.
    if count_complete_rules(n_nonterminals, n_preterminals, len(words)) != len(probabilities):
        raise DataError(f"the number of probabilities does not match sizes={sizes}")
    return InducedPCFGModel(
        n_nonterminals, n_preterminals, words, params, fixed, pseudocount, unobserved
    )


def _expand_fixed_symbols(fixed: Fixed, grammar: Grammar) -> dict[str, object]:
    """Replace each symbol name in `fixed` with a mask of the symbol's rules."""
    masks = parse_fixed(fixed)
    symbols = [name for name in masks if name != PROBABILITIES and name in grammar.symbols]
    if symbols:
        rule_mask = grammar.get_rule_mask([name for name in symbols if masks.pop(name)])
        masks[PROBABILITIES] = rule_mask | np.asarray(masks.get(PROBABILITIES, False), dtype=bool)
    return masks
