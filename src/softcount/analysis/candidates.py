"""The candidates of a selection: each size, crossed with each point of a parameter grid."""

import dataclasses
from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np
import pandas as pd

from softcount.core.validation import check_argument, check_integer
from softcount.families.base import Family
from softcount.models.estimator import AnyEstimator

Grid: TypeAlias = Mapping[str, Sequence[Any]] | Sequence[Mapping[str, Sequence[Any]]]


class Candidate(NamedTuple):
    """A size, and the index of a grid point. Candidates sort by size first."""

    size: int
    point: int


class CandidateSet:
    """Validates `sizes` and `grid` of `select`, and labels their combinations.

    Attributes
    ----------
    sizes : list of int
        Increasing.
    candidates : list of Candidate
        Sorted.
    point_count : int
        1 without a grid.
    """

    def __init__(self, estimator: AnyEstimator, sizes: Iterable[int], grid: Grid | None) -> None:
        self.sizes = _validate_sizes(sizes)
        self._spec = estimator.input_spec
        self._points = _expand_grid(estimator, {} if grid is None else grid)
        self._names = sorted({name for point in self._points for name in point})
        self._labels = [
            tuple(_format_setting(point[name]) if name in point else "" for name in self._names)
            for point in self._points
        ]
        check_argument(len(set(self._labels)) == len(self._labels), "grid", grid, "without repeats")
        self.point_count = len(self._points)
        self.candidates = [Candidate(s, p) for s in self.sizes for p in range(self.point_count)]

    def get_settings(self, candidate: Candidate) -> dict[str, Any]:
        """Return the arguments of `set_params` for `candidate`."""
        size = {str(self._spec.size_setting): candidate.size}
        return {**self._spec.selection_settings, **self._points[candidate.point], **size}

    def get_key(self, candidate: Candidate) -> Hashable:
        """Return the size or, with a grid, a tuple of the size and the label of each setting."""
        return (candidate.size, *self._labels[candidate.point]) if self._names else candidate.size

    def make_index(self, candidates: Iterable[Candidate]) -> "pd.Index[Any]":
        """Return the keys of `candidates` as the index of a table."""
        keys: list[Any] = list(map(self.get_key, candidates))
        if not self._names:
            return pd.Index(keys, name="size")
        return pd.MultiIndex.from_tuples(keys, names=["size", *self._names])


def _validate_sizes(sizes: Iterable[int]) -> list[int]:
    values = list(sizes) if isinstance(sizes, Iterable) else []
    check_argument(values, "sizes", sizes, "one or more sizes, such as range(1, 7)")
    for size in values:
        check_integer("sizes", size)
    return sorted(set(map(int, values)))


def _expand_grid(estimator: AnyEstimator, grid: Grid) -> list[dict[str, Any]]:
    """As scikit-learn's `ParameterGrid`, whose import takes longer than a small selection."""
    parts = list(grid) if isinstance(grid, Iterable) and not isinstance(grid, Mapping) else [grid]
    is_valid = parts and all(isinstance(part, Mapping) for part in parts)
    check_argument(is_valid, "grid", grid, "a dict, or one or more dicts")
    points: list[dict[str, Any]] = []
    for part in cast(list[Mapping[str, Any]], parts):
        for name, values in part.items():
            is_list = isinstance(values, Sequence | np.ndarray) and not isinstance(values, str)
            check_argument(is_list and len(values), f"grid[{name!r}]", values, "a list of values")
        names = sorted(part)
        points += [
            dict(zip(names, row, strict=True)) for row in product(*(part[name] for name in names))
        ]
    allowed = estimator.get_params(deep=False).keys() - {estimator.input_spec.size_setting}
    for name in {name for point in points for name in point}:
        expected = f"a setting of {type(estimator).__name__} other than its size"
        check_argument(name.partition("__")[0] in allowed, "a key of grid", name, expected)
    return points


def _format_setting(value: Any) -> str:
    """A short label, such as "Gaussian(VEV)". It omits a family's secondary default settings."""
    if isinstance(value, Family):
        settings = []
        for field in dataclasses.fields(value):  # type: ignore[arg-type]
            setting = getattr(value, field.name)
            if field.name in value.summary_settings:
                settings.append(str(setting))
            elif not np.array_equal(np.array(setting, dtype=object), field.default):  # type: ignore[arg-type]
                settings.append(f"{field.name}={setting}")
        return f"{type(value).__name__}({', '.join(settings)})"
    if isinstance(value, Mapping):
        return " + ".join(map(_format_setting, value.values()))
    return str(value)
