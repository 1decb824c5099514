"""Exact closure of cycles of unary rules.

Each symbol in a cycle gets an auxiliary exit symbol, which takes over those of its rules that
leave the cycle. The symbol is then linked to every exit symbol of its cycle, with the total weight
of the paths between them. The unary rules that the chart parser sees are therefore acyclic.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from softcount.core.types import Array
from softcount.models.pcfg.grammar import NO_RULE, Grammar

_MIN_PATH_WEIGHT = 1e-290  # Dividing a count by less could overflow.


@dataclass(frozen=True, eq=False)
class UnaryCycle:
    """A strongly connected component of the graph of unary rules.

    Attributes
    ----------
    symbols : ndarray of shape (K,)
        The symbol indices, in ascending order.
    rules : ndarray of shape (K, K)
        The index of the rule `symbols[i] -> symbols[j]`, or `NO_RULE`.
    """

    symbols: Array
    rules: Array

    def _make_transition_matrix(self, probabilities: Array) -> Array:
        return np.where(self.rules != NO_RULE, probabilities[self.rules], 0.0)

    def sum_paths(self, probabilities: Array) -> Array:
        """Compute the total weight of all paths between each pair of symbols.

        This is (I − U)⁻¹ for the transition matrix U. Kleene's elimination only adds non-negative
        terms, so small entries keep their relative accuracy.

        Parameters
        ----------
        probabilities : ndarray of shape (n_rules,)

        Returns
        -------
        ndarray of shape (K, K)
        """
        path_weights = self._make_transition_matrix(probabilities)
        for pivot in range(len(path_weights)):
            exit_probability = 1 - path_weights[pivot, pivot]
            if exit_probability > 0:  # Otherwise the symbol never derives a word.
                incoming_weights = path_weights[:, pivot] / exit_probability
                path_weights += np.outer(incoming_weights, path_weights[pivot])
        return path_weights + np.eye(len(path_weights))

    def find_best_paths(self, probabilities: Array) -> tuple[Array, Array]:
        """Find the most probable path between each pair of symbols, by Floyd-Warshall.

        Parameters
        ----------
        probabilities : ndarray of shape (n_rules,)

        Returns
        -------
        path_weights : ndarray of shape (K, K)
        successors : ndarray of shape (K, K)
            The symbol that follows the source on each path, as an index into `symbols`.
        """
        path_weights = self._make_transition_matrix(probabilities)
        np.fill_diagonal(path_weights, 1.0)
        successors = np.indices(path_weights.shape)[1]
        for pivot in range(len(path_weights)):
            pivot_weights = np.outer(path_weights[:, pivot], path_weights[pivot])
            successors = np.where(pivot_weights > path_weights, successors[:, [pivot]], successors)
            path_weights = np.maximum(path_weights, pivot_weights)
        return path_weights, successors

    def get_path_rules(self, successors: Array, source: int, target: int) -> list[int]:
        """Return the rules along a best path, from the `successors` of `find_best_paths`."""
        rules = []
        while source != target:
            rules.append(int(self.rules[source, successors[source, target]]))
            source = successors[source, target]
        return rules

    def compute_rule_counts(
        self, probabilities: Array, path_weights: Array, path_counts: Array
    ) -> Array:
        """Convert expected counts of paths to expected counts of rules.

        Parameters
        ----------
        probabilities : ndarray of shape (n_rules,)
        path_weights : ndarray of shape (K, K)
            The result of `sum_paths`.
        path_counts : ndarray of shape (K, K)

        Returns
        -------
        ndarray of shape (K, K)
            The expected count of each entry of `rules`.
        """
        gradients = np.zeros_like(path_weights)
        np.divide(path_counts, path_weights, out=gradients, where=path_weights > _MIN_PATH_WEIGHT)
        transitions = self._make_transition_matrix(probabilities)
        return transitions * (path_weights.T @ gradients @ path_weights.T)


def find_unary_cycles(grammar: Grammar) -> list[UnaryCycle]:
    """Find the strongly connected components that contain at least one unary rule."""
    rules = np.flatnonzero(grammar.is_unary)
    parents, children = grammar.parents[rules], grammar.first_items[rules]
    graph = coo_array((np.ones(len(rules)), (parents, children)), (len(grammar.symbols),) * 2)
    _, components = connected_components(graph, connection="strong")
    is_cyclic = components[parents] == components[children]
    cycles = []
    for component in np.unique(components[parents[is_cyclic]]):
        symbols = np.flatnonzero(components == component)
        mask = is_cyclic & (components[parents] == component)
        rule_matrix = np.full((len(symbols), len(symbols)), NO_RULE)
        sources, targets = symbols.searchsorted(parents[mask]), symbols.searchsorted(children[mask])
        rule_matrix[sources, targets] = rules[mask]
        cycles.append(UnaryCycle(symbols, rule_matrix))
    return cycles
