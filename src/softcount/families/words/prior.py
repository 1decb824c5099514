"""The prior of `Words`: a Dirichlet tree, and a preference for one main state for each word."""

from typing import Self

import numpy as np

from softcount.core.errors import DataError
from softcount.core.types import Array
from softcount.core.validation import to_float_array
from softcount.data.state import get_field
from softcount.families.words.dirichlet_tree import DirichletTree

# The keys in a model file of the arguments of `WordPrior`, in order.
_STATE_KEYS = ("parents", "pseudocounts", "shares", "pulls")


class WordPrior:
    """A prior on the probabilities (K, V) of a vocabulary's symbols.

    Parameters
    ----------
    parents, pseudocounts, fixed_fractions : ndarray of shape (n_nodes,)
        As for `DirichletTree`.
    sparsity_bonuses : ndarray of shape (V,)
        The count that is added to the component in which a symbol is most probable.

    Attributes
    ----------
    tree : DirichletTree
    """

    def __init__(
        self, parents: Array, pseudocounts: Array, fixed_fractions: Array, sparsity_bonuses: Array
    ) -> None:
        self.tree = DirichletTree(len(sparsity_bonuses), parents, pseudocounts, fixed_fractions)
        self._arrays = parents, pseudocounts, fixed_fractions, sparsity_bonuses
        self._bonuses = sparsity_bonuses

    @classmethod
    def from_state(cls, state: object, n_symbols: int) -> Self:
        """Restore a prior.

        Parameters
        ----------
        state : object
            The result of `to_state`.
        n_symbols : int

        Returns
        -------
        WordPrior

        Raises
        ------
        DataError
            If `state` is invalid.
        """
        if not isinstance(state, list) or len(state) != 1:
            raise DataError("priors must have one entry")
        arrays = [to_float_array(key, get_field(state[0], key, list)) for key in _STATE_KEYS]
        parents, n_nodes = arrays[0], len(arrays[0])
        is_valid = (
            [array.shape for array in arrays] == [(n_nodes,)] * 3 + [(n_symbols,)]
            and all((np.isfinite(array) & (array >= 0)).all() for array in arrays)
            and parents.max(initial=0) < n_nodes - n_symbols
        )
        if not is_valid:
            raise DataError(f"priors does not describe a tree over {n_symbols} symbols")
        return cls(parents.astype(np.intp), *arrays[1:])

    def to_state(self) -> list[dict[str, list[float]]]:
        """Return the prior as JSON values, in a list with an entry for the one column."""
        return [dict(zip(_STATE_KEYS, (array.tolist() for array in self._arrays), strict=True))]

    def estimate_probabilities(self, counts: Array, current: Array) -> Array:
        """Perform the M-step.

        Parameters
        ----------
        counts : ndarray of shape (K, V)
        current : ndarray of shape (K, V)
            The current probabilities, whose zeros are structural.

        Returns
        -------
        ndarray of shape (K, V)
        """
        if self._bonuses.any():
            # A minorization: any component's log-probability is a lower bound on the maximum.
            counts = counts.copy()
            counts[current.argmax(axis=0), np.arange(len(self._bonuses))] += self._bonuses
        return self.tree.estimate_probabilities(counts, current > 0)

    def log_prior(self, probabilities: Array) -> float:
        """Return the log prior of `probabilities` (K, V), up to a constant."""
        log_prior = self.tree.log_prior(probabilities)
        if (has_bonus := self._bonuses > 0).any():
            maxima = probabilities.max(axis=0)[has_bonus]
            log_prior += float(self._bonuses[has_bonus] @ np.log(maxima))
        return log_prior
