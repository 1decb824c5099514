"""Stacked parameters and statistics: dicts of arrays whose first axis indexes independent runs."""

from collections.abc import Sequence

import numpy as np

from softcount.core.types import Array, Params, Stats


def is_stackable(instance: object) -> bool:
    """Return whether `instance.supports_stacking` is true and is declared by its own class.

    The attribute is not inherited, because a subclass may override a method with one that handles
    only a single run.
    """
    name = "supports_stacking"
    return name in vars(type(instance)) and bool(getattr(instance, name))


def stack_runs(runs: Sequence[Params]) -> Params:
    """Stack the arrays of `runs` as float64. The arrays of a single run are not copied."""
    if len(runs) == 1:
        return {name: np.asarray(value, dtype=np.float64)[None] for name, value in runs[0].items()}
    return {name: np.array([run[name] for run in runs], dtype=np.float64) for name in runs[0]}


def concatenate_runs(batches: Sequence[Params]) -> Params:
    """Join stacked `batches` along the run axis. A single batch is not copied."""
    if len(batches) == 1:
        return batches[0]
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


def count_runs(stacked: Params) -> int:
    """Return the length of the run axis."""
    return len(next(iter(stacked.values())))


def get_run(stacked: Params, index: int) -> Params:
    """Return views of the arrays of run `index`."""
    return {name: value[index, ...] for name, value in stacked.items()}


def unstack_runs(stacked: Params) -> list[Params]:
    """Return views of the arrays of each run; the inverse of `stack_runs`."""
    return [get_run(stacked, index) for index in range(count_runs(stacked))]


def take_runs(stacked: Params, indices: Array | slice) -> Params:
    """Return the runs at `indices`, still stacked."""
    return {name: value[indices] for name, value in stacked.items()}


def replace_runs(stacked: Params, indices: Array, replacements: Params) -> Params:
    """Return `stacked` with the runs at the increasing `indices` taken from `replacements`."""
    if len(indices) == count_runs(stacked):
        return replacements
    result = {name: value.copy() for name, value in stacked.items()}
    for name, value in result.items():
        value[indices] = replacements[name]
    return result


def merge_run_axis(stacked: Stats) -> Stats:
    """Reshape arrays (R, K, ...) to (R * K, ...), so that R runs look like one larger model."""
    return {name: value.reshape(-1, *value.shape[2:]) for name, value in stacked.items()}


def split_run_axis(merged: Stats, run_count: int) -> Stats:
    """Invert `merge_run_axis`."""
    return {name: value.reshape(run_count, -1, *value.shape[1:]) for name, value in merged.items()}


def repeat_run(params: Params, run_count: int) -> Params:
    """Stack `run_count` copies of `params`."""
    return {name: value[None].repeat(run_count, axis=0) for name, value in params.items()}
