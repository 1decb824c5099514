"""Detection of numbers such as 99 that mark a skipped item and are not on the response scale."""

import re
from collections import Counter
from itertools import pairwise
from typing import Any

import numpy as np

from softcount.core.errors import DataError, Option
from softcount.core.formatting import format_list
from softcount.data.categories import factorize_column, get_level_indices
from softcount.data.table import Table

_CONVENTIONAL_CODE = re.compile(r"-\d+|9*[789]|9+[56]|([5-8])\1+")


def check_for_skip_codes(table: Table, response_levels: list[list[Any]]) -> None:
    """Raise `DataError` if the extreme numeric responses of an item are detached from its scale.

    Such a number could mean "missing" or "wrong", or be a typing error, so no default is safe.
    """
    common_levels = find_common_levels(response_levels)
    item_counts = Counter(level for levels in response_levels for level in levels)
    for item, levels in enumerate(response_levels):
        is_numeric = all(isinstance(level, int | float) for level in levels)
        if len(levels) < 3 or not is_numeric or hasattr(table.get_dtype(item), "categories"):
            continue
        # A level that only this item lacks is not a gap in the scale.
        inner_levels = (x for x in common_levels if isinstance(x, int | float))
        scale = sorted({*levels, *(x for x in inner_levels if levels[0] < x < levels[-1])})
        if codes := [x for x in _find_detached_levels(scale, item_counts) if x in levels]:
            raise DataError(
                f"{locate_rarest_level(table, item, codes)}: {format_list(codes)} is outside the "
                f"scale {format_list([level for level in levels if level not in codes])}; replace "
                "a code for a skipped item with a missing value (when reading a file, ",
                Option("missing", list(map(str, codes))),
                "), or list the valid responses in ",
                Option("categories"),
            )


def find_common_levels(response_levels: list[list[Any]]) -> list[Any]:
    """Return the levels that occur in at least half of the items."""
    item_counts = Counter(level for levels in response_levels for level in levels)
    return [level for level, count in item_counts.items() if 2 * count >= len(response_levels)]


def locate_rarest_level(table: Table, item: int, levels: list[Any]) -> str:
    """Format the location of the first cell with the rarest of `levels`: the likeliest typo."""
    codes, values = factorize_column(table, item)
    rarest = min(get_level_indices(values, levels), key=lambda code: np.sum(codes == code))
    return table.format_location(int(np.argmax(codes == rarest)), item)


def _find_detached_levels(scale: list[float], item_counts: Counter[Any]) -> list[float]:
    """Return the ascending `scale` beyond its widest gap, if those values look like codes."""
    distances = [high - low for low, high in pairwise(scale)]
    split, step = int(np.argmax(distances)) + 1, min(distances)
    if scale[0] == -1 and step == 1 and scale[-1] > 2:
        return scale[:1]  # A bipolar scale would be symmetric about 0.
    lower, upper = scale[:split], scale[split:]
    is_lower_detached = lower[-1] < 0 <= upper[0] or len(lower) == 1
    detached, retained = (lower, upper) if is_lower_detached else (upper, lower)
    distance = distances[split - 1]
    is_symmetric = scale[0] == -scale[-1] and -scale[1] == scale[-2]
    is_conventional = all(_CONVENTIONAL_CODE.fullmatch(str(level)) for level in detached)
    is_recurrent = min(item_counts[level] for level in detached) > 1
    if is_conventional and not is_symmetric and distance >= (2 if is_recurrent else 3) * step:
        return detached
    return detached if distance > 2 * (retained[-1] - retained[0] + step) else []
