"""Parse trees in bracket notation, and bracket precision and recall."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, Self

from softcount.core.errors import DataError
from softcount.models.pcfg.grammar import START_SYMBOL, Grammar

ROOT_LABEL = "ROOT"
_DEFAULT_LABEL = "X"
_NO_PARENT = -1
_END_OF_CONSTITUENT = -1
_TOKEN_PATTERN = re.compile(r"[()\n]|[^\s()]+")
_RESERVED_CHARACTER_PATTERN = re.compile(r"[()\s]")
_BRACKET_ESCAPES = {"(": "-LRB-", ")": "-RRB-"}


class Node(NamedTuple):
    """A constituent that covers `words[start:end]`.

    `parent` is an index into `Tree.nodes`, or -1 for the root.
    """

    label: str
    start: int
    end: int
    parent: int


# Reserves the preorder index of a node until its closing bracket is read.
_PLACEHOLDER_NODE = Node(_DEFAULT_LABEL, 0, 0, _NO_PARENT)


class Tree(str):
    """A parse tree, as a string in bracket notation such as ``(S (NP she) (VP runs))``.

    In the string, a parenthesis within a word is escaped as ``-LRB-`` or ``-RRB-``.

    Parameters
    ----------
    text : str
        Exactly one tree in bracket notation.

    Attributes
    ----------
    words : list of str
        The leaves, unescaped.
    nodes : list of (label, start, end, parent)
        The constituents in preorder.

    Raises
    ------
    DataError
        If the brackets are unbalanced, or `text` does not contain exactly one tree.
    """

    words: list[str]
    nodes: list[Node]

    def __new__(cls, text: str) -> Self:
        trees = list(_iter_words_and_nodes(text, labelled=True, first_line=1))
        if len(trees) != 1:
            raise DataError(f"text must contain exactly one tree, but it contains {len(trees)}")
        _, words, nodes = trees[0]
        return cls.from_nodes(words, nodes)

    def __reduce__(self) -> tuple[Callable[..., Self], tuple[list[str], list[Node]]]:
        return self.from_nodes, (self.words, self.nodes)

    @classmethod
    def from_nodes(cls, words: list[str], nodes: list[Node]) -> Self:
        """Build a tree from its leaves and constituents.

        Parameters
        ----------
        words : list of str
            The leaves.
        nodes : list of Node
            The constituents in preorder.

        Returns
        -------
        Tree
        """
        fragments = [_escape_token(word) for word in words]
        for label, start, end, _ in reversed(nodes):
            fragments[start] = f"({_escape_token(label)} {fragments[start]}"
            fragments[end - 1] += ")"
        tree = super().__new__(cls, " ".join(fragments))
        tree.words, tree.nodes = words, nodes
        return tree

    @classmethod
    def from_derivation(cls, grammar: Grammar, rules: Iterable[int], words: list[str]) -> Self:
        """Build the tree of a leftmost derivation.

        Parameters
        ----------
        grammar : Grammar
        rules : iterable of int
            Rule indices, each applied in turn to the leftmost unexpanded symbol.
        words : list of str
            The leaves. They differ from the grammar's terminals where those are word classes.

        Returns
        -------
        Tree
        """
        symbols, right_hand_sides = grammar.symbols, grammar.right_hand_sides
        remaining_rules = iter(rules)
        # Parallel lists, since a node's end is unknown when the node is opened.
        labels: list[str] = []
        starts: list[int] = []
        ends: list[int] = []
        parents: list[int] = []
        stack, position, parent = [START_SYMBOL], 0, _NO_PARENT
        while stack:
            item = stack.pop()
            if item == _END_OF_CONSTITUENT:
                ends[parent], parent = position, parents[parent]
            elif item < len(symbols):
                labels.append(symbols[item])
                starts.append(position)
                ends.append(position)
                parents.append(parent)
                parent = len(labels) - 1
                stack += [_END_OF_CONSTITUENT, *right_hand_sides[next(remaining_rules)][::-1]]
            else:
                position += 1
        nodes = zip(labels, starts, ends, parents, strict=True)
        return cls.from_nodes(words, list(map(Node._make, nodes)))

    def get_children(self) -> list[list[int]]:
        """List the children of each node, from left to right.

        Returns
        -------
        list of list of int
            A child is an index into `nodes`, or `~position` for the word at `position`.
        """
        children: list[list[int]] = [[] for _ in self.nodes]
        next_positions = [node.start for node in self.nodes]
        for index, (_, start, end, parent) in enumerate(self.nodes[1:], start=1):
            children[parent] += [*range(~next_positions[parent], ~start, -1), index]
            next_positions[parent] = end
        for node_children, position, node in zip(children, next_positions, self.nodes, strict=True):
            node_children += range(~position, ~node.end, -1)
        return children


def iter_trees(
    text: str, *, labelled: bool = True, first_line: int = 1
) -> Iterator[tuple[int, Tree]]:
    """Parse every tree of a text in bracket notation.

    Parameters
    ----------
    text : str
    labelled : bool, default True
        Whether the first token after an opening bracket is a label. An unlabelled bracket gets
        the label ROOT if it is outermost, and X otherwise.
    first_line : int, default 1
        The line number of the start of `text`.

    Yields
    ------
    line_number : int
        The line on which the tree begins.
    tree : Tree

    Raises
    ------
    DataError
        If the brackets are unbalanced or a bracket is empty.
    """
    for line_number, words, nodes in _iter_words_and_nodes(text, labelled, first_line):
        yield line_number, Tree.from_nodes(words, nodes)


def _iter_words_and_nodes(
    text: str, labelled: bool, first_line: int
) -> Iterator[tuple[int, list[str], list[Node]]]:
    words: list[str] = []
    nodes: list[Node] = []
    open_nodes: list[tuple[int, int]] = []  # A stack of (node index, start position).
    labels: list[str] = []  # One for each open node.
    line = tree_line = first_line
    expects_label = False
    for token in _TOKEN_PATTERN.findall(text):
        if token == "\n":
            line += 1
            continue
        if token == "(":
            tree_line = tree_line if nodes else line
            labels.append(_DEFAULT_LABEL if nodes else ROOT_LABEL)
            open_nodes.append((len(nodes), len(words)))
            nodes.append(_PLACEHOLDER_NODE)
        elif not nodes:
            raise DataError(f"line {line}: {token!r} is outside every bracket")
        elif token == ")":
            label, (index, start) = labels.pop(), open_nodes.pop()
            if start == len(words):
                raise DataError(f"line {line}: the bracket {label!r} has no words")
            parent = open_nodes[-1][0] if open_nodes else _NO_PARENT
            nodes[index] = Node(label, start, len(words), parent)
            if not open_nodes:
                yield tree_line, words, nodes
                words, nodes = [], []
        elif expects_label:
            labels[-1] = token
        else:
            words.append(token.replace("-LRB-", "(").replace("-RRB-", ")"))
        expects_label = labelled and token == "("
    if nodes:
        raise DataError(f"line {tree_line}: a bracket of this tree is never closed")


def _escape_token(token: str) -> str:
    if token.isalnum():
        return token
    return _RESERVED_CHARACTER_PATTERN.sub(
        lambda match: _BRACKET_ESCAPES.get(match[0], "\N{OPEN BOX}"), token
    )


def to_tree(value: object, location: str) -> Tree:
    """Convert any object whose string form is in bracket notation, such as an NLTK tree.

    Parameters
    ----------
    value : object
    location : str
        Identifies `value` in the error message.

    Returns
    -------
    Tree

    Raises
    ------
    DataError
        If `str(value)` is not one tree in bracket notation.
    """
    try:
        return value if isinstance(value, Tree) else Tree(str(value))
    except DataError as error:
        raise DataError(f"{location} is not a tree in bracket notation: {error}") from None


class BracketScores(NamedTuple):
    """Bracket scores, micro-averaged over sentences."""

    precision: float
    recall: float
    f1: float


def bracket_f1(
    predicted: Sequence[object], gold: Sequence[object], *, labelled: bool = False
) -> BracketScores:
    """Compute the bracket precision, recall and F1 score of predicted trees.

    Brackets that cover one word or the entire sentence are excluded.

    Parameters
    ----------
    predicted, gold : list of Tree or str
        One tree for each sentence. A prediction of None, which `PCFG.parse` returns for a
        sentence with no parse, has no brackets.
    labelled : bool, default False
        Whether labels must match too. If False, a span counts once however many labels it has.

    Returns
    -------
    BracketScores
        `precision`, `recall` and `f1`. A score whose denominator is 0 is 1.

    Raises
    ------
    DataError
        If an item is not a tree, or the numbers of trees or of words differ.
    """
    if isinstance(gold, str):
        predicted, gold = [predicted], [gold]
    if len(predicted) != len(gold):
        raise DataError(f"there are {len(predicted)} predicted trees, but {len(gold)} gold trees")
    match_count = predicted_count = gold_count = 0
    for index, (predicted_item, gold_item) in enumerate(zip(predicted, gold, strict=True)):
        gold_tree = to_tree(gold_item, f"gold tree {index}")
        gold_brackets = _count_brackets(gold_tree, labelled)
        gold_count += gold_brackets.total()
        if predicted_item is None:
            continue
        predicted_tree = to_tree(predicted_item, f"predicted tree {index}")
        if len(predicted_tree.words) != len(gold_tree.words):
            raise DataError(
                f"predicted tree {index} has {len(predicted_tree.words)} words, but its gold tree "
                f"has {len(gold_tree.words)}"
            )
        predicted_brackets = _count_brackets(predicted_tree, labelled)
        predicted_count += predicted_brackets.total()
        match_count += (predicted_brackets & gold_brackets).total()
    denominators = predicted_count, gold_count, (predicted_count + gold_count) / 2
    return BracketScores(*(match_count / count if count else 1.0 for count in denominators))


def _count_brackets(tree: Tree, labelled: bool) -> Counter[tuple[object, ...]]:
    nodes = [node for node in tree.nodes if 1 < node.end - node.start < len(tree.words)]
    if labelled:
        return Counter((node.label, node.start, node.end) for node in nodes)
    return Counter({(node.start, node.end) for node in nodes})
