"""A Markov chain of states: start, transition and STOP probabilities.

Users see STOP as a separate parameter, `stop`. EM stores it as the last column of `transitions`,
so that each row is one distribution. `merge_stop_column` and `split_stop_column` convert.
"""

from collections.abc import Mapping
from functools import cached_property

import numpy as np
import scipy

from softcount.core.domains import COMPONENT_AXIS, Domain, Probability, Simplex
from softcount.core.errors import DataError
from softcount.core.parameter_space import Fixed, ParameterSpace, parse_fixed
from softcount.core.types import Array, Params, Rng, Stats
from softcount.core.validation import check_argument
from softcount.latent.base import LatentProcess, MarkovForm
from softcount.runtime.sampling import sample_markov_chain

# Joining the chunks of a long sequence takes 256 K² bytes for each thread: 1 GiB at this size.
MAX_STATE_COUNT = 2048

_MERGED_NAMES = ("transitions", "stop")
_MIN_IMPLIED_STOP = 1e-12


class MarkovProcess(LatentProcess[MarkovForm]):
    """A first-order Markov chain. The parameters are `start` (n_states,) and `transitions`.

    Parameters
    ----------
    n_states : int
        At most `MAX_STATE_COUNT`.
    pseudocount : float, default 0
        As for `LatentProcess`.
    has_stop : bool, default False
        Whether each sequence ends with a transition to STOP. `transitions` then has shape
        (n_states, n_states + 1) instead of (n_states, n_states).
    """

    form_type: type[MarkovForm] = MarkovForm
    supports_stacking = True

    def __init__(self, n_states: int, pseudocount: float = 0.0, has_stop: bool = False) -> None:
        is_supported = n_states <= MAX_STATE_COUNT
        check_argument(is_supported, "n_states", n_states, f"at most {MAX_STATE_COUNT:,}")
        super().__init__(n_states, pseudocount)
        self.has_stop = has_stop

    @cached_property
    def domains(self) -> dict[str, Domain]:
        shape = (self.n_states, self.n_states + self.has_stop)
        return {
            "start": Simplex(shape[:1], axes=(COMPONENT_AXIS,)),
            "transitions": Simplex(shape, axes=(COMPONENT_AXIS, COMPONENT_AXIS)),
        }

    def make_form(self, params: Params) -> MarkovForm:
        table = params["transitions"]
        transitions = np.ascontiguousarray(table[..., : self.n_states])
        stop = table[..., -1].copy() if self.has_stop else None
        return MarkovForm(params["start"], transitions, stop)

    def get_state_counts(self, stats: Stats) -> Array:
        return stats["start"] + stats["transitions"][..., : self.n_states].sum(axis=-2)

    def sample(self, params: Params, n_samples: int, rng: Rng) -> Array:
        """Draw one path of states.

        Parameters
        ----------
        params : dict of ndarray
        n_samples : int
            The length of the path, unless it reaches STOP earlier.
        rng : Generator

        Returns
        -------
        ndarray of shape (n_steps,)
        """
        start_cdf, transition_cdfs = params["start"].cumsum(), params["transitions"].cumsum(axis=1)
        return sample_markov_chain(start_cdf, transition_cdfs, rng.random(n_samples))


def find_equivalent_states(
    transitions: Array, has_equal_emission: Array, tolerance: float
) -> Array:
    """Find the states that can be merged without changing the probability of any sequence.

    The classes of states with equal emissions are refined until the chain is lumpable: all states
    of a class have the same probability of moving into each class.

    Parameters
    ----------
    transitions : ndarray of shape (n_states, n_states) or (n_states, n_states + 1)
    has_equal_emission : ndarray of bool, shape (n_states, n_states)
    tolerance : float
        The Euclidean distance below which two rows of probabilities are equal.

    Returns
    -------
    ndarray of bool, shape (n_states, n_states)
    """
    is_equivalent, n_states = has_equal_emission, len(transitions)
    while True:
        membership = np.unique(is_equivalent, axis=1)
        class_probabilities = transitions[:, :n_states] @ membership
        refined = is_equivalent & (
            scipy.spatial.distance.cdist(class_probabilities, class_probabilities) < tolerance
        )
        if (refined == is_equivalent).all():
            return is_equivalent
        is_equivalent = refined


def merge_stop_column(
    n_states: int, init: Mapping[str, object], fixed: Fixed
) -> tuple[dict[str, object], Fixed]:
    """Rewrite `init` and `fixed` with `stop` as the last column of `transitions`.

    If `init` has only one of the two, it implies the other: `stop` is the remainder of each row,
    and `transitions` is uniform.

    Parameters
    ----------
    n_states : int
    init : mapping of str to array-like
        Initial values. `transitions` has shape (n_states, n_states), and `stop` (n_states,).
    fixed : str, collection of str or mapping of str to mask

    Returns
    -------
    init : dict
    fixed : dict
        Neither has the key "stop". "transitions" has shape (n_states, n_states + 1).

    Raises
    ------
    DataError
        If a row of `transitions` and its `stop` do not sum to 1, or if no state can stop.
    """
    masks = parse_fixed(fixed)
    space = ParameterSpace(
        {"transitions": Probability((n_states, n_states)), "stop": Probability((n_states,))},
        {name: value for name, value in init.items() if name in _MERGED_NAMES},
        {name: masks.pop(name) for name in _MERGED_NAMES if name in masks},
    )
    merged_init = {name: value for name, value in init.items() if name not in _MERGED_NAMES}
    if space.initial_params:
        merged_init["transitions"] = _complete_transition_table(n_states, space.initial_params)
    if space.fixed_masks:
        masks["transitions"] = np.column_stack(
            [
                space.fixed_masks.get(name, np.zeros(domain.shape, dtype=bool))
                for name, domain in space.domains.items()
            ]
        )
    return merged_init, masks


def _complete_transition_table(n_states: int, initial_params: Params) -> Array:
    """Build the validated (n_states, n_states + 1) table from `transitions`, `stop` or both."""
    stop = initial_params.get("stop")
    if stop is None:
        stop = 1 - initial_params["transitions"].sum(axis=1)
        stop[stop < _MIN_IMPLIED_STOP] = 0.0  # A row sum above 1 fails the check below.
    uniform_transitions = np.outer(1 - stop, np.full(n_states, 1 / n_states))
    table = np.column_stack([initial_params.get("transitions", uniform_transitions), stop])
    Simplex(table.shape).validate_value("with stop as its last column, transitions", table)
    if not stop.any():
        raise DataError("no state can stop: each row of transitions and its stop must sum to 1")
    return table


def split_stop_column(params: Params) -> Params:
    """Return a copy of `params` with the last column of `transitions` under the name `stop`."""
    table = params["transitions"]
    return params | {"transitions": table[:, :-1].copy(), "stop": table[:, -1].copy()}
