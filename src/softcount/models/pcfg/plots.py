"""Plots of a grammar: rule probabilities and parse trees."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import islice

import numpy as np
import pandas as pd
from matplotlib.collections import LineCollection
from matplotlib.figure import FigureBase

from softcount.models.drawing import (
    GREY,
    TEXT_COLOUR,
    Picture,
    escape_mathtext,
    get_colours,
    make_axes,
)
from softcount.models.pcfg.inputs import SentenceInput
from softcount.models.pcfg.parser import Parser
from softcount.models.pcfg.summary import make_rule_table
from softcount.models.pcfg.trees import Tree

_MAX_SYMBOLS = 24
_MAX_RULES_PER_SYMBOL = 5
_MIN_PROBABILITY = 0.001
_PANELS_PER_ROW = 4
_MAX_TREES = 3
_MAX_PARSE_ATTEMPTS = 30
_PREFERRED_SENTENCE_LENGTH = 9  # Long enough to have structure, and short enough to be legible.
_MAX_TEXT_LENGTH = 16
_MAX_NODE_LABEL_LENGTH = 12

_format_text = partial(escape_mathtext, max_length=_MAX_TEXT_LENGTH)


def make_pictures(
    parser: Parser, inputs: SentenceInput | None, max_chart_bytes: float
) -> list[Picture]:
    """Plot the parse trees of up to three sentences of `inputs`, then the most probable rules."""
    rule_picture = _make_rule_picture(make_rule_table(parser.grammar, parser.probabilities))
    if inputs is None:
        return [rule_picture]
    return [*islice(_iter_tree_pictures(parser, inputs, max_chart_bytes), _MAX_TREES), rule_picture]


def _make_rule_picture(table: pd.DataFrame) -> Picture:
    table = table[(table["probability"] >= _MIN_PROBABILITY) | ~table.index.duplicated()]
    top_rules = table.groupby(level=0, sort=False).head(_MAX_RULES_PER_SYMBOL)
    all_groups = list(top_rules.groupby(level=0, sort=False))
    groups = all_groups[:_MAX_SYMBOLS]
    max_rule_count = max(len(rules) for _, rules in groups)

    def draw_rules(figure: FigureBase) -> None:
        grid = make_axes(figure, len(groups), min(len(groups), _PANELS_PER_ROW), sharex=True)
        for axes, (symbol, rules) in zip(grid, groups, strict=True):
            axes.barh(range(len(rules)), rules["probability"], color=get_colours(1))
            axes.set_yticks(range(len(rules)), list(map(_format_text, rules["yields"])))
            axes.set(xlim=(0, 1), ylim=(max_rule_count - 0.5, -0.5))
            axes.set_title(f"{_format_text(symbol)} →", fontsize=10, loc="left")

    caption = f"The most probable rules of each symbol, up to {_MAX_RULES_PER_SYMBOL}."
    if len(groups) < len(all_groups):
        caption += f" Only the first {len(groups)} symbols are plotted."
    height = math.ceil(len(groups) / _PANELS_PER_ROW) * (0.45 + 0.18 * max_rule_count) + 0.3
    return Picture("Rules", caption, height, draw_rules)


def _iter_tree_pictures(
    parser: Parser, inputs: SentenceInput, max_chart_bytes: float
) -> Iterator[Picture]:
    """Parse sentences one at a time, those closest to the preferred length first."""
    order = np.argsort(np.abs(inputs.lengths - _PREFERRED_SENTENCE_LENGTH), kind="stable")
    for index in order[:_MAX_PARSE_ATTEMPTS]:
        sentence = SentenceInput.from_raw([inputs.sentences[index]], [inputs.brackets[index]])
        [tree], [log_probability] = parser.encode(sentence, max_chart_bytes).find_best_trees()
        if tree is not None:
            yield _make_tree_picture(tree, inputs.format_location(index), log_probability)


def _make_tree_picture(tree: Tree, location: str, log_probability: float) -> Picture:
    # Words are on the baseline, spaced by their length. A node is centred above its children.
    word_widths = np.array([max(len(_format_text(word)), 4) + 1.5 for word in tree.words])
    word_centres = word_widths.cumsum() - word_widths / 2
    points = {~position: (x, 0.0) for position, x in enumerate(word_centres)}
    edges = []
    for node, children in reversed(list(enumerate(tree.get_children()))):
        x = (points[children[0]][0] + points[children[-1]][0]) / 2
        points[node] = x, 1 + max(points[child][1] for child in children)
        edges += [(points[node], points[child]) for child in children]
    tree_width, tree_height = word_widths.sum(), points[0][1]
    font_size = float(np.clip(1000 / tree_width, 3, 10))

    def draw_tree(figure: FigureBase) -> None:
        axes = figure.subplots()
        axes.add_collection(LineCollection(edges, colors=GREY, linewidths=0.8, zorder=1))
        background = {"facecolor": "white", "edgecolor": "none", "pad": 1.5}
        add_text = partial(axes.text, ha="center", va="center", fontsize=font_size, bbox=background)
        for position, word in enumerate(tree.words):
            add_text(*points[~position], _format_text(word), color=TEXT_COLOUR)
        for index, node in enumerate(tree.nodes):
            label = escape_mathtext(node.label, _MAX_NODE_LABEL_LENGTH)
            add_text(*points[index], label, color=get_colours(1)[0], weight="bold")
        axes.set(xlim=(0, max(tree_width, 60)), ylim=(-0.5, tree_height + 0.5))
        axes.set_axis_off()

    caption = f"The most probable tree, with log-probability {log_probability:.2f}."
    return Picture(f"Parse of {location}", caption, min(0.4 * (tree_height + 1), 9.0), draw_tree)
