"""The `PCFG` estimator."""

from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

from numpy.typing import ArrayLike
from sklearn.exceptions import NotFittedError

from softcount.core.errors import DataError, Option
from softcount.core.types import PathLike
from softcount.core.validation import check_argument, check_integer, check_non_negative
from softcount.data.dataset import Dataset
from softcount.data.schema import Schema
from softcount.data.state import State
from softcount.engine.em import OnStep
from softcount.models.pcfg import summary
from softcount.models.pcfg.grammar import count_complete_rules
from softcount.models.pcfg.inputs import BracketsLike, SentenceInput, tokenize_partition
from softcount.models.pcfg.model import (
    PROBABILITIES,
    UNOBSERVED_RULES,
    InducedPCFGModel,
    PCFGModel,
    restore_model,
)
from softcount.models.pcfg.parser import Parser
from softcount.models.pcfg.parsing_estimator import ParsingEstimator
from softcount.models.pcfg.strategy import make_strategy
from softcount.models.pcfg.text import format_grammar, parse_grammar
from softcount.models.pcfg.training_data import encode_training_sentences, select_terminals
from softcount.models.pcfg.treebank import estimate_treebank_grammar
from softcount.models.pcfg.trees import to_tree
from softcount.models.specs import FitProblem, InputSpec
from softcount.models.summary import Section
from softcount.partitioned.partitions import Partition, PartitionedCollection

_MAX_RULES = 50_000_000  # A fit needs a few hundred bytes for each rule.


@dataclass(eq=False, repr=False)
class PCFG(ParsingEstimator):
    """A probabilistic context-free grammar.

    A sentence is a list of words, a string that is split at whitespace, or a `Tree`, which
    supplies its words and its brackets. Methods take one sentence or a list of sentences; a list
    of single words is one sentence. An observation is a word.

    Parameters
    ----------
    grammar : str, optional
        Rules in NLTK's format, such as ``S -> NP VP [0.9] | 'yes' [0.1]``. Probabilities are
        optional, and are the starting values of `fit`. By default, `fit` induces a grammar.
    n_nonterminals, n_preterminals : int, default 8 and 16
        In an induced grammar, the numbers of symbols with binary rules and with lexical rules.
    min_count : int, default 2
        In an induced grammar, a word with a lower count is replaced by a class that depends on its
        shape and suffix, as are unknown words later. With 1 there are no classes.
    pseudocount : float, default 0
        Added to each rule's expected count, as a Dirichlet prior. A rule that starts at
        probability 0 remains at 0.
    max_chart_bytes : float, default 4e9
        A sentence whose chart could need more memory is skipped, with a warning. Each thread has
        one chart.
    {settings}
        `fixed` also accepts the names of symbols, whose rules then keep their probabilities.

    Attributes
    ----------
    probabilities_ : ndarray of shape (n_rules,)
        In the order of `rules_`.
    """

    grammar: str | None = None
    n_nonterminals: int = 8
    n_preterminals: int = 16
    _: KW_ONLY
    min_count: int = 2
    pseudocount: float = 0.0
    max_chart_bytes: float = 4e9
    tol: float = 1e-7

    input_spec = InputSpec(
        "sentences",
        fit_params=("brackets", "sample_weight"),
        size_setting="n_nonterminals",
        supports_partitions=True,
    )

    def fit(
        self,
        X: object,
        y: object = None,
        *,
        brackets: BracketsLike = None,
        sample_weight: ArrayLike | None = None,
        on_step: OnStep | None = None,
        checkpoint: PathLike | None = None,
    ) -> Self:
        """Fit the rule probabilities by the inside-outside algorithm.

        Sentences that have no parse, or exceed `max_chart_bytes`, are excluded, with a warning.

        Parameters
        ----------
        X : list of sentences, or a Dask bag or series of them
        y : ignored
        brackets : list, optional
            For each sentence: None, a tree, or (start, end) spans that no constituent may cross.
        sample_weight : array-like of shape (n_sentences,), optional
            A weight of 2 is equivalent to a repeated sentence.
        on_step : callable, optional
            Called with the parameters and the objective after each iteration.
        checkpoint : path-like, optional
            A file that stores the progress of the fit, from which an interrupted fit resumes.

        Returns
        -------
        self

        Raises
        ------
        DataError
            If the grammar or a sentence is invalid, or no sentence has a parse.
        """
        fit_params = {"brackets": brackets, "sample_weight": sample_weight}
        return self._run_fit(X, fit_params, on_step, checkpoint)

    @classmethod
    def from_text(cls, grammar: str, **settings: Any) -> Self:
        """Create a grammar that is ready to use without fitting.

        Parameters
        ----------
        grammar : str
            Rules in NLTK's format. A symbol's remaining probability is divided equally among its
            rules that specify none.
        **settings
            The other parameters of `PCFG`.

        Returns
        -------
        PCFG

        Raises
        ------
        DataError
            If the text is invalid. The message includes the line number.
        """
        estimator = cls(grammar, **settings)
        estimator._validate_settings()
        return estimator._set_initialized_model(Schema(), estimator._make_text_model())

    @classmethod
    def from_params(cls, params: Mapping[str, ArrayLike], grammar: str, **settings: Any) -> Self:
        """Create a grammar as `from_text` does, with `params` replacing its probabilities.

        Parameters
        ----------
        params : dict
            `probabilities`, of shape (n_rules,).
        grammar, **settings
            As for `from_text`.

        Returns
        -------
        PCFG
        """
        return cls.from_text(grammar, init=params, **settings)

    @classmethod
    def from_trees(cls, trees: Iterable[object], *, min_count: int = 2, **settings: Any) -> Self:
        """Create the grammar of a treebank, with relative frequencies as probabilities.

        Parameters
        ----------
        trees : list of Tree, or of strings in bracket notation
            If their root labels differ, the start symbol is ROOT.
        min_count : int, default 2
            A word with a lower count is replaced by its class. With 1 there are no classes.
        **settings
            The other parameters of `PCFG`.

        Returns
        -------
        PCFG

        Raises
        ------
        DataError
            If `trees` is empty, or an item is not a tree.
        """
        check_integer("min_count", min_count)
        items = [trees] if isinstance(trees, str) else trees
        treebank = [to_tree(item, f"item {index}") for index, item in enumerate(items)]
        text = format_grammar(*estimate_treebank_grammar(treebank, min_count))
        return cls.from_text(text, **settings)

    # Estimator hooks

    def _validate_settings(self) -> None:
        super()._validate_settings()
        check_non_negative("pseudocount", self.pseudocount)
        check_non_negative("max_chart_bytes", self.max_chart_bytes)
        if self.grammar is None:
            for name in ("n_nonterminals", "n_preterminals", "min_count"):
                check_integer(name, getattr(self, name))

    def _check_is_fitted(self) -> None:
        if self.grammar is not None and not self.is_fitted:
            raise NotFittedError(
                "this PCFG is not fitted yet; call fit first, or use the probabilities in the text "
                "with PCFG.from_text(grammar)"
            )
        super()._check_is_fitted()

    def _read_inputs(self, X: object, **fit_params: Any) -> SentenceInput:
        return SentenceInput.from_raw(X, **fit_params)

    def _open_partitions(self, X: object, fit_params: dict[str, Any]) -> PartitionedCollection:
        return super()._open_partitions(X, fit_params).map_partitions(tokenize_partition)

    def _read_partition(self, partition: Partition) -> SentenceInput:
        return SentenceInput.from_partition(partition)

    def _prepare_fit(self, dataset: Dataset[SentenceInput]) -> FitProblem[PCFGModel]:
        if self.grammar is None:
            dataset = dataset.persist_partitions()  # Counting the words takes an additional pass.
            model = self._make_induced_model(select_terminals(dataset, self.min_count))
        else:
            model = self._make_text_model()
        parser = Parser(model.chart_parser, model.initial_probabilities)
        data, notes = encode_training_sentences(dataset, parser, self.max_chart_bytes)
        init = model.space.initial_params if model.has_unique_start else None
        return FitProblem(Schema(), model, data, notes, make_strategy(model), init)

    def _make_text_model(self) -> PCFGModel:
        check_argument(isinstance(self.grammar, str), "grammar", self.grammar, "a string of rules")
        return PCFGModel(*parse_grammar(str(self.grammar)), self.init, self.fixed, self.pseudocount)

    def _make_induced_model(self, words: list[str]) -> PCFGModel:
        sizes = self.n_nonterminals, self.n_preterminals
        if (rule_count := count_complete_rules(*sizes, len(words))) > _MAX_RULES:
            raise DataError(
                f"the grammar would have {rule_count:,} rules, and the maximum is {_MAX_RULES:,}; "
                "reduce ",
                Option("n_nonterminals"),
                " or ",
                Option("n_preterminals"),
            )
        return InducedPCFGModel(*sizes, words, self.init, self.fixed, self.pseudocount)

    def _title(self) -> str:
        return summary.format_title(self._model.grammar)

    def _sections(self) -> list[Section]:
        return summary.make_sections(self._model.grammar, self._params[PROBABILITIES])

    def _serialize_structure(self) -> State:
        return self._model.to_state() | {UNOBSERVED_RULES: self._parser.unobserved_rules.tolist()}

    def _restore_model(self, schema: Schema, structure: State, params: State) -> PCFGModel:
        return restore_model(structure, params, self.fixed, self.pseudocount)
