"""A Dirichlet-tree prior, which shrinks rare categories towards the groups that contain them."""

import numpy as np
from scipy import sparse

from softcount.core.errors import DataError
from softcount.core.types import Array


class DirichletTree:
    """A distribution over V categories, which are the leaves of a tree of groups.

    A group may give one child a fixed fraction of its probability. It divides the remainder among
    its other children under a Dirichlet prior, so the M-step is a ratio of counts at every node.

    Each array has an entry for each node: the V categories, then the root, then the other groups.

    Parameters
    ----------
    n_categories : int
        V.
    parents : ndarray of int
        The index of the node's parent among the groups. 0 is the root, whose entry is ignored.
    pseudocounts : ndarray
    fixed_fractions : ndarray
        The node's fraction of its parent's probability, or 0 if that is estimated.

    Raises
    ------
    DataError
        If a group precedes its parent.
    """

    def __init__(
        self, n_categories: int, parents: Array, pseudocounts: Array, fixed_fractions: Array
    ) -> None:
        self._root = root = n_categories
        self._parents, self._fixed_fractions = parents, fixed_fractions[:, None]
        self._pseudocounts = np.where(fixed_fractions > 0, 0.0, pseudocounts)[:, None]
        nodes, n_groups = np.delete(np.arange(len(parents)), root), len(parents) - root
        if (parents[root + 1 :] > np.arange(n_groups - 1)).any():
            raise DataError("a group of categories precedes its parent")
        self._children = sparse.csr_array(
            (np.ones(len(nodes)), (parents[nodes], nodes)), shape=(n_groups, len(parents))
        )
        self._free_fractions = 1 - self._children @ self._fixed_fractions
        self._is_estimated = self._fixed_fractions == 0
        # The reflexive transitive closure of the parent-child relation among groups.
        self._descendants = level = sparse.eye_array(n_groups, format="csr")
        while (level := level @ self._children[:, root:]).nnz:
            self._descendants = self._descendants + level
        self._leaves = self._children[:, :root]

    def estimate_probabilities(self, counts: Array, allowed_mask: Array) -> Array:
        """Compute the maximum a posteriori estimate.

        Parameters
        ----------
        counts : ndarray of shape (K, V)
        allowed_mask : ndarray of shape (K, V)
            0 for a structural zero.

        Returns
        -------
        ndarray of shape (K, V)
        """
        is_allowed = self._sum_subtrees(allowed_mask) > 0
        weights = (self._sum_subtrees(counts) + self._pseudocounts) * is_allowed
        return self._compute_leaf_probabilities(weights)

    def restore_fixed_fractions(self, probabilities: Array) -> Array:
        """Return `probabilities` (K, V) with the fixed fractions, and the same other ratios."""
        return self._compute_leaf_probabilities(self._sum_subtrees(probabilities))

    def log_prior(self, probabilities: Array) -> float:
        """Return the log prior of `probabilities` (K, V) up to a constant, ignoring zeros."""
        fractions, _ = self._normalize_siblings(self._sum_subtrees(probabilities))
        return float(np.sum(self._pseudocounts.T @ np.log(fractions + (fractions == 0))))

    def _sum_subtrees(self, values: Array) -> Array:
        """The sum of `values` (K, V) over the leaves under each node, as (n_nodes, K)."""
        by_category = np.ascontiguousarray(values.T, dtype=np.float64)
        return np.concatenate([by_category, self._descendants @ (self._leaves @ by_category)])

    def _normalize_siblings(self, weights: Array) -> tuple[Array, Array]:
        """Each estimated node's fraction among its siblings, and which groups have such weight."""
        weights = weights * self._is_estimated
        sums = self._children @ weights
        weights /= (sums + (sums == 0))[self._parents]
        return weights, sums > 0

    def _compute_leaf_probabilities(self, weights: Array) -> Array:
        """The product of the branch probabilities from the root to each leaf, as (K, V)."""
        root, parents = self._root, self._parents
        branches, has_free_weight = self._normalize_siblings(weights)
        branches *= self._free_fractions[parents]
        # A node with a fixed fraction gets all the probability if its siblings have no weight.
        fixed = np.flatnonzero(self._fixed_fractions)
        branches[fixed] = np.where(has_free_weight[parents[fixed]], self._fixed_fractions[fixed], 1)
        branches[root] = 1.0
        with np.errstate(divide="ignore"):
            group_probabilities = np.exp(self._descendants.T @ np.log(branches[root:]))
        return np.ascontiguousarray((branches[:root] * group_probabilities[parents[:root]]).T)
