"""Read and write trees in bracket notation."""

import os
import re
from collections.abc import Iterable, Iterator
from typing import Any, cast

import pandas as pd

from softcount.core.errors import DataError
from softcount.io.encoding import convert_to_utf8
from softcount.io.formats import TABLE_SUFFIXES, get_suffix
from softcount.io.output import Destination, write_text
from softcount.io.sequences.corpus import Corpus
from softcount.io.source import Source, SourceLike, expand_paths, open_source
from softcount.io.tables.write import write_table
from softcount.models.pcfg.inputs import SentenceInput
from softcount.models.pcfg.trees import Node, Tree, iter_trees, to_tree

_NO_PARSE_LABEL = "NO-PARSE"
_TREEBANK_SUFFIXES = {".mrg", ".ptb", ".tree", ".trees"}
# A labelled bracket that contains another bracket, or that contains words and ends its line.
_TREE_START = re.compile(rb"\s*(?:\(\s*)?\([A-Z][^\s()]*\s*(?:\(|[^()\n]+\)\s*(?:\n|$)|[^()\n]+\()")
_NESTED_TREE_LINE = re.compile(rb"^(?:\(\s*)?\([A-Z][^\s()]*\s*\([A-Z]", re.MULTILINE)
_COMMENT_LINE = re.compile(rb"^[ \t]*[#%;*<].*", re.MULTILINE)
_COMMENT_START = re.compile(r"\s*(?:[#%;*]|//)")
# After an identifier or other text, only a bracket that contains a bracket starts a tree.
_TREE_AFTER_TEXT = re.compile(r"\((?:\s*[A-Z][^\s()]*)?\s*(?:\(|$)|\([A-Z]+ [^()]*\(")
_BRACKET = re.compile(r"[()]")
_HEAD_BYTES = 1 << 14
_EMPTY_ELEMENT_LABEL = "-NONE-"
_FUNCTION_TAGS = re.compile(r"(?<=\w)[-=].*")


def read_trees(
    source: SourceLike | Iterable[str | os.PathLike[str]],
    *,
    labelled: bool = True,
    simplify: bool = False,
    encoding: str | None = None,
) -> Corpus:
    """Read a treebank or partly bracketed sentences, optionally compressed.

    Parameters
    ----------
    source : str, path-like, file object, or list of paths
        The input. ``"-"`` selects standard input. The files of a list or a glob pattern are
        concatenated.
    labelled : bool, default True
        If True, each bracket starts with a label, as in ``(S (NP she) (VP runs))``. A tree can span
        several lines, and an unlabelled outer bracket is ROOT. Comments and lines of text between
        trees are skipped. If False, each line is a sentence with any number of brackets, as in
        ``(the dog) barks``.
    simplify : bool, default False
        Remove the Penn Treebank's empty elements and function tags: ``NP-SBJ-1`` becomes ``NP``.
    encoding : str, optional
        A codec that `bytes.decode` accepts. By default it is detected.

    Returns
    -------
    Corpus
        A list of `Tree`.

    Raises
    ------
    DataError
        If the file contains no trees, or its brackets are unbalanced.
    """
    is_open = isinstance(source, Source) or hasattr(source, "read")
    files: list[Any] = [source] if is_open else expand_paths(cast(Any, source))
    corpora = {
        file.name: _read_file(convert_to_utf8(file, encoding), labelled, simplify)
        for file in map(open_source, files)
    }
    return Corpus.from_corpora(corpora) if len(files) > 1 else corpora.popitem()[1]


def _read_file(source: Source, labelled: bool, simplify: bool) -> Corpus:
    text = re.sub(r"\r\n?", "\n", source.read_bytes().decode())
    if labelled:
        text = "\n".join(_remove_text_between_trees(text.split("\n")))
    try:
        entries = list(iter_trees(text) if labelled else _iter_bracketed_lines(text))
    except DataError as error:
        raise DataError(f"{source.name}, ", error.message, ".") from None
    if simplify:
        entries = [
            (line, simplified) for line, tree in entries if (simplified := _simplify_tree(tree))
        ]
    if not entries:
        raise source.make_error("the file contains no trees.")
    lines, trees = zip(*entries, strict=True)
    return Corpus(trees, format="trees" if labelled else "brackets", line_numbers=list(lines))


def is_treebank(source: SourceLike, *, encoding: str | None = None) -> bool:
    """Return whether `source` has the suffix of a treebank, or a labelled tree near its start."""
    source = open_source(source)
    if source.suffix in _TREEBANK_SUFFIXES:
        return True
    head = _COMMENT_LINE.sub(b"", convert_to_utf8(source, encoding).read_bytes(_HEAD_BYTES))
    return bool(_TREE_START.match(head) or _NESTED_TREE_LINE.search(head))


def _remove_text_between_trees(lines: Iterable[str]) -> Iterator[str]:
    """Yield each line without the comments and the leading text that are outside every tree.

    An unmatched closing bracket remains for the parser to report, because a tree ended too early.
    """
    depth = 0
    for line in map(str.strip, lines):
        if depth <= 0 and not line.startswith("("):
            if _COMMENT_START.match(line):
                line = ""
            elif line.count(")") <= line.count("("):
                line = line[match.start() :] if (match := _TREE_AFTER_TEXT.search(line)) else ""
        line = _remove_trailing_comment(line, depth)
        depth += line.count("(") - line.count(")")
        yield line


def _remove_trailing_comment(line: str, depth: int) -> str:
    for bracket in _BRACKET.finditer(line):
        depth += 1 if bracket[0] == "(" else -1
        if not depth and _COMMENT_START.match(line, bracket.end()):
            return line[: bracket.end()]
    return line


def _iter_bracketed_lines(text: str) -> Iterator[tuple[int, Tree]]:
    """Yield the line number and the unlabelled tree of each non-blank line."""
    for line_number, line in enumerate(text.split("\n"), start=1):
        if line.strip():
            entry, *extra_entries = iter_trees(f"({line})", labelled=False, first_line=line_number)
            if extra_entries:
                raise DataError(f"line {line_number}: a bracket closes before it opens")
            yield entry


def _simplify_tree(tree: Tree) -> Tree | None:
    """Remove empty elements and function tags. Return None if no word remains."""
    removed_indices = {
        word_index
        for node in tree.nodes
        if node.label == _EMPTY_ELEMENT_LABEL
        for word_index in range(node.start, node.end)
    }
    words: list[str] = []
    new_positions = [0]
    for word_index, word in enumerate(tree.words):
        if word_index not in removed_indices:
            words.append(word)
        new_positions.append(len(words))
    nodes: list[Node] = []
    new_node_indices = {-1: -1}
    for node_index, (label, start, end, parent) in enumerate(tree.nodes):
        start, end = new_positions[start], new_positions[end]
        if start < end:
            new_node_indices[node_index] = len(nodes)
            base_label = label if label.startswith("-") else _FUNCTION_TAGS.sub("", label)
            nodes.append(Node(base_label, start, end, new_node_indices[parent]))
    return Tree.from_nodes(words, nodes) if words else None


def write_trees(
    trees: Iterable[Tree | str | None],
    destination: Destination = None,
    *,
    sentences: Iterable[str | list[str]] | None = None,
) -> None:
    """Write one tree on each line.

    Parameters
    ----------
    trees : iterable of Tree, str or None
        The trees. None marks a sentence without a parse.
    destination : str or path-like, optional
        A file is replaced atomically. None and ``"-"`` select standard output.
    sentences : iterable of (str or list of str), optional
        The sentences that were parsed. A tree of None is then written as ``(NO-PARSE the words)``,
        so that line numbers still match.

    Raises
    ------
    DataError
        If a tree is malformed, a tree is None and `sentences` is omitted, or the lengths differ.
    """
    tree_list = [trees] if isinstance(trees, str) else list(trees)
    word_lists = None if sentences is None else SentenceInput.from_raw(sentences).sentences
    if word_lists is not None and len(word_lists) != len(tree_list):
        raise DataError(f"there are {len(tree_list)} trees, but {len(word_lists)} sentences")
    lines = []
    for index, tree in enumerate(tree_list):
        if tree is not None:
            lines.append(f"{to_tree(tree, f'item {index}')}\n")
        elif word_lists is not None:
            lines.append(f"{_format_unparsed_sentence(word_lists[index])}\n")
        else:
            raise DataError(f"item {index} has no parse; pass sentences to write it as a flat tree")
    if get_suffix(destination) in TABLE_SUFFIXES:  # A word could start a formula in a spreadsheet.
        write_table(pd.DataFrame({"tree": [line.rstrip() for line in lines]}), destination)
    else:
        write_text(lines, destination)


def _format_unparsed_sentence(words: list[str]) -> str:
    return Tree.from_nodes(words, [Node(_NO_PARSE_LABEL, 0, len(words), -1)]) if words else ""
