"""The family for natural-language tokens, where most words are rare and new ones occur."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal, Self

import numpy as np

from softcount.core.domains import Domain, Simplex
from softcount.core.errors import DataError
from softcount.core.formatting import format_list
from softcount.core.types import Array, Params, Stats
from softcount.core.validation import check_integer, check_non_negative
from softcount.data.categories import factorize_column
from softcount.data.column_statistics import ColumnStatistics, TableStatistics
from softcount.data.table import Table
from softcount.data.value_counts import ValueCounts
from softcount.data.word_classes import ANY_WORD
from softcount.families.base import Family
from softcount.families.categorical import Categorical
from softcount.families.protocols import interpolate_params
from softcount.families.words.dirichlet_tree import DirichletTree
from softcount.families.words.prior import WordPrior
from softcount.families.words.vocabulary import Vocabulary, WordCounts

_DEFAULT_SPARSITY = 0.5


@dataclass(frozen=True, eq=False, kw_only=True)
class _TreeSimplex(Simplex):
    """Probabilities that satisfy the fixed fractions of `tree`."""

    tree: DirichletTree

    def clip_to_bounds(self, value: Array) -> Array:
        return self.tree.restore_fixed_fractions(value)


@dataclass
class Words(Categorical):
    """One column of words, in which every string has a positive probability.

    The parameter is `probabilities` (K, V), over words and then over orthographic classes, such
    as `<a -ing>`; `levels_[0]` names them. Any other string counts as a case variant of itself or,
    if there is none, as its class. A Dirichlet-tree prior shrinks rare words towards their classes.
    The defaults depend on whether `fit` has labels.

    Parameters
    ----------
    categories : sequence of str, optional
        The `levels_[0]` of an earlier fit. By default, learned from the data.
    pseudocount : float, default 0.03
        Added to each word's expected count under each component.
    min_count : int or "auto", default "auto"
        A word with no label or dictionary entry that occurs fewer times counts as its class.
        "auto" is 1 with labels; without, it grows with the text, and is 10 from 60,000 tokens on.
    sparsity : float or "auto", default "auto"
        The strength of a prior that a word has one main state: the state with the highest emission
        probability gains this fraction of the word's count. "auto" is 0.5, or 0 with labels or a
        dictionary.

    Attributes
    ----------
    levels_ : list of list of str
    vocabulary_ : Vocabulary
    prior_ : WordPrior
    """

    pseudocount: float = 0.03
    min_count: int | Literal["auto"] = "auto"
    sparsity: float | Literal["auto"] = "auto"

    name = "words"
    has_open_vocabulary = True
    serialized_attributes = ("levels_", "priors_")

    if TYPE_CHECKING:  # At run time, fields would be settings.
        vocabulary_: Vocabulary = field(init=False)
        prior_: WordPrior = field(init=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.min_count != "auto":
            check_integer("min_count", self.min_count)
        if self.sparsity != "auto":
            check_non_negative("sparsity", self.sparsity)

    @property
    def priors_(self) -> list[dict[str, list[float]]]:
        """The prior, as a model file stores it."""
        return self.prior_.to_state()

    def bind(self, columns: ColumnStatistics) -> Self:
        if len(columns.names) > 1:
            raise DataError(f"the words family takes one column, not {format_list(columns.names)}")
        if (prior_state := columns.get_stored("priors")) is None:
            family = Family.bind(self, columns)
            family.vocabulary_, family.prior_ = self._learn_vocabulary(columns)
            family.levels_ = [list(family.vocabulary_.symbols)]
        else:
            family = super().bind(columns)
            family.vocabulary_ = _read_vocabulary(family.levels_[0])
            family.prior_ = WordPrior.from_state(prior_state, len(family.levels_[0]))
        return family

    def encode(self, table: Table) -> Array:
        codes, values = factorize_column(table, 0)
        if table.lengths is None:
            texts = [text for text in map(str, values) if text.count(" ") > 1]
            texts = [text for text in texts if text not in self.levels_[0]]
            if len(texts) > len(values) / 2:
                raise DataError(
                    f"{texts[0][:40]!r} is not one word; split each sentence with text.split()"
                )
        return self._encode_words(codes, values)

    def encode_cached(self, columns: TableStatistics) -> Array:
        codes, (values,) = columns.pop_factorization()
        return self._encode_words(codes[:, 0], values)

    def get_domains(self, n_components: int) -> dict[str, Domain]:
        simplex = super().get_domains(n_components)["probabilities"]
        domain = _TreeSimplex(
            simplex.shape, axes=simplex.axes, levels=self.levels_, tree=self.prior_.tree
        )
        return {"probabilities": domain}

    def m_step(self, stats: Stats, params: Params, fixed: dict[str, Array]) -> Params:
        current = params["probabilities"]
        mask = fixed.get("probabilities")
        if mask is not None and ((mask & (current > 0)).any(axis=1) & ~mask.all(axis=1)).any():
            raise DataError("the words family can fix only entire rows of probabilities, or zeros")
        return {"probabilities": self.prior_.estimate_probabilities(stats["counts"], current)}

    def log_prior(self, params: Params) -> float:
        return self.prior_.log_prior(params["probabilities"])

    def smooth_params(self, params: Params, pooled: Params) -> Params:
        """Move `params` towards `pooled`, unless the pseudocount already prevents zeros."""
        if self.pseudocount:
            return params
        probabilities = interpolate_params(params, pooled)["probabilities"]
        return {"probabilities": self.prior_.tree.restore_fixed_fractions(probabilities)}

    def _learn_vocabulary(self, columns: ColumnStatistics) -> tuple[Vocabulary, WordPrior]:
        dictionary_words = columns.supervision.dictionary_words
        counts, labelled, unlabelled = _count_words(columns)
        min_count, sparsity = self.min_count, self.sparsity
        if min_count == "auto":
            min_count = 1 if labelled else int(np.clip(sum(counts.values()) ** 0.5 / 24, 1, 10))
        if sparsity == "auto":
            sparsity = 0.0 if labelled or dictionary_words else _DEFAULT_SPARSITY
        if declared := self._parse_categories(1):
            symbols = list(map(str, declared[0]))
            vocabulary = Vocabulary(symbols if ANY_WORD in symbols else [*symbols, ANY_WORD])
        elif columns.has_data:
            vocabulary = Vocabulary.from_counts(counts, labelled, dictionary_words, min_count)
        else:
            raise DataError("the words family needs its categories: an earlier fit's levels_[0]")
        tree_arrays = vocabulary.build_tree(labelled or counts, unlabelled, self.pseudocount)
        bonuses = sparsity * vocabulary.count_symbols(unlabelled)
        bonuses[vocabulary.n_words :] = 0.0  # A class contains words with different main states.
        return vocabulary, WordPrior(*tree_arrays, bonuses)

    def _encode_words(self, codes: Array, values: list[Hashable]) -> Array:
        """The symbol (N, 1) of each of `codes` (N,), which index `values`; -1 is a missing cell."""
        code_map = [*map(self.vocabulary_.get_code, map(str, values)), len(self.levels_[0])]
        return np.array(code_map, dtype=np.uint32)[codes, None]


def _count_words(columns: ColumnStatistics) -> tuple[WordCounts, WordCounts, WordCounts]:
    """The counts of all tokens, of the labelled ones, and of the unlabelled as EM weights them."""
    (counts,) = columns.value_counts
    counts = ValueCounts.from_parts([replace(counts, values=list(map(str, counts.values)))])

    def to_mapping(weights: Array) -> WordCounts:
        pairs = zip(counts.values, weights.tolist(), strict=True)
        return {str(word): weight for word, weight in pairs if weight}

    return (
        to_mapping(counts.labelled + counts.unlabelled),
        to_mapping(counts.labelled),
        to_mapping(counts.unlabelled * columns.supervision.unlabelled_weight),
    )


def _read_vocabulary(levels: list[Hashable]) -> Vocabulary:
    symbols = [level for level in levels if isinstance(level, str)]
    if len(symbols) < len(levels) or ANY_WORD not in symbols:
        raise DataError(f"the words must be text, and must include {ANY_WORD!r}")
    return Vocabulary(symbols)
