"""The tables of the summary of a hidden Markov model, and its stationary distribution."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd

from softcount.core.formatting import escape_and_truncate
from softcount.core.types import Array, Params
from softcount.families.categorical import Categorical
from softcount.models.components.profiles import ComponentProfiles
from softcount.models.summary import Section

TRANSITIONS_CAPTION = "The probability of a transition from the row's state to the column's."

_MAX_MATRIX_SIZE = 12
_PREVIEW_TRANSITION_COUNT = 4
_MAX_SQUARINGS = 64


def compute_stationary_distribution(params: Params) -> Array:
    """Compute the long-run fraction of steps in each state, by repeated squaring.

    Parameters
    ----------
    params : dict of ndarray
        `start` (K,) and `transitions`, (K, K) or, with a STOP column, (K, K + 1). The chain begins
        from `start`, which matters if it is reducible, and restarts after STOP.

    Returns
    -------
    ndarray of shape (K,)
    """
    start, table = params["start"], params["transitions"]
    state_count = len(start)
    transitions = table[:, :state_count] + table[:, state_count:].sum(axis=1, keepdims=True) * start
    # The lazy chain has the same stationary distribution, and is aperiodic.
    power = (np.eye(state_count) + transitions) / 2
    for _ in range(_MAX_SQUARINGS):
        previous, power = power, power @ power
        power /= power.sum(axis=1, keepdims=True)
        if np.allclose(power, previous, rtol=1e-13, atol=0):
            break
    fractions = start @ power
    if "dwell_means" not in params:
        return fractions
    fractions *= compute_mean_durations(params)  # The chain is that of the stays.
    return fractions / fractions.sum()


def compute_mean_durations(params: Params) -> Array:
    """Return the expected number of steps (K,) of a stay in each state."""
    if "dwell_means" in params:
        return 1 + params["dwell_means"]
    with np.errstate(divide="ignore"):
        return 1 / (1 - np.diagonal(params["transitions"]))


def get_state_profiles(profiles: ComponentProfiles) -> ComponentProfiles:
    """Return `profiles` with the names and proportions of the states, not of their components."""
    if (weights := profiles.params.get("component_weights")) is None:
        return profiles
    proportions = profiles.proportions.reshape(weights.shape).sum(axis=1)
    names = list(range(len(weights)))
    return replace(profiles, names=names, component_term="state", proportions=proportions)


def make_transition_table(profiles: ComponentProfiles) -> pd.DataFrame:
    """Label the transition matrix with the names of the states.

    Parameters
    ----------
    profiles : ComponentProfiles

    Returns
    -------
    DataFrame of shape (K, K), or (K, K + 1) with a column "STOP"
    """
    table = profiles.params["transitions"]
    targets = [*profiles.names, "STOP"][: table.shape[1]]
    return pd.DataFrame(table, pd.Index(profiles.names, name="from"), targets)


def make_chain_sections(profiles: ComponentProfiles) -> list[Section]:
    """Make the sections for the states and the transitions.

    Parameters
    ----------
    profiles : ComponentProfiles

    Returns
    -------
    list of Section
    """
    states = get_state_profiles(profiles)
    sections = [_make_states_section(states), _make_transitions_section(states)]
    if (weights := profiles.params.get("component_weights")) is not None:
        columns = {"state": np.arange(weights.size) // weights.shape[1], "weight": weights.ravel()}
        table = pd.DataFrame(columns, pd.Index(profiles.names, name="component"))
        caption = "The weight of each component within its state."
        sections.append(Section("components", "Components", table, caption, decimals=(0, 3)))
    return [*sections, *_iter_context_sections(profiles)]


def _iter_context_sections(profiles: ComponentProfiles) -> Iterator[Section]:
    """Yield the conditional probabilities of each column that has an `order`."""
    for group, params in profiles.emission.iter_groups(profiles.params):
        if not isinstance(family := group.family, Categorical) or not family.order:
            continue
        levels = [str(level) for level in family.levels_[0]]
        contexts = list(map(" ".join, product(levels, repeat=family.order)))
        index = pd.MultiIndex.from_product([profiles.names, contexts], names=["state", "after"])
        table = pd.DataFrame(params["probabilities"].reshape(len(index), -1), index, levels)
        suffix = f" of {name}" if isinstance(name := group.columns[0], str) else ""
        caption = (
            "Given the state and the previous symbols. Parameters has the long-run frequencies."
        )
        title = f"Conditional probabilities{suffix}"
        yield Section(f"{group.prefix}contexts", title, table, caption, decimals=3)


def _make_states_section(profiles: ComponentProfiles) -> Section:
    params = profiles.params
    durations = compute_mean_durations(params)
    table = pd.DataFrame(
        {"start": params["start"], "stationary": profiles.proportions, "duration": durations},
        pd.Index(profiles.names, name=profiles.component_term),
    )
    caption = (
        "For each state: the start probability, the long-run fraction of the steps, and the "
        "expected duration in steps."
    )
    if "dwell_sizes" in params:
        table["size"] = params["dwell_sizes"]
        caption += " A smaller size means more variable durations."
    return Section("states", "States", table, caption, decimals=(3, 3, 1, 2)[: table.shape[1]])


def _make_transitions_section(profiles: ComponentProfiles) -> Section:
    table = make_transition_table(profiles)
    if len(table) <= _MAX_MATRIX_SIZE:
        # Use enough decimals that a rare transition does not print as zero.
        min_probability = table.to_numpy()[table.to_numpy() > 1e-6].min()
        decimals = max(3, 1 - int(np.floor(np.log10(min_probability))))
        return Section("transitions", "Transitions", table, TRANSITIONS_CAPTION, decimals=decimals)
    top_transitions = [_format_top_transitions(row) for _, row in table.iterrows()]
    preview = pd.DataFrame({"to": top_transitions}, table.index)
    return Section("transitions", "Transitions", table, "The most probable transitions.", preview)


def _format_top_transitions(probabilities: pd.Series) -> str:
    largest = probabilities.nlargest(_PREVIEW_TRANSITION_COUNT)
    return ", ".join(
        f"{escape_and_truncate(target, 16)} ({probability:.2f})"
        for target, probability in largest[largest > 0].items()
    )
