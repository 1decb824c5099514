"""The response levels of each item, their order, and their encoding."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from softcount.core.errors import DataError, Option, issue_warning
from softcount.core.formatting import format_list
from softcount.core.parameter_space import Fixed, parse_fixed
from softcount.core.types import Array
from softcount.core.validation import to_float_array
from softcount.data.categories import factorize_table, sort_levels
from softcount.data.column_statistics import TableStatistics
from softcount.data.stored_statistics import StoredStatistics
from softcount.data.table import Table
from softcount.families.categorical import Categorical
from softcount.models.irt.design import ItemDesign, ResponseLevels
from softcount.models.irt.skip_codes import (
    check_for_skip_codes,
    find_common_levels,
    locate_rarest_level,
)

_MAX_LEVEL_COUNT = 30
# Each negative word sorts before its affirmative.
_TRUTH_VALUE_PAIRS = ({"false", "true"}, {"f", "t"}, {"no", "yes"}, {"n", "y"})


class InferredLevels(NamedTuple):
    """The fields of `ItemDesign` that the training data give, the encoded data and warnings."""

    response_levels: ResponseLevels
    response_scales: ResponseLevels
    codes: Array
    notes: list[str]


def encode_responses(design: ItemDesign, table: Table) -> Array:
    """Return the codes (n_rows, J) of new responses, as `Categorical.encode` defines them.

    A response of the scale that did not occur in training becomes the nearest level that did.
    """
    table, scales = table.select(design.items), design.response_scales
    codes = _encode_levels(table, scales)
    if scales == design.response_levels:
        return codes
    width, item_count = max(map(len, scales)), len(scales)
    code_map = np.full(item_count * width + 1, design.scores.size, dtype=codes.dtype)
    is_present = np.bincount(codes.ravel(), minlength=len(code_map)) > 0
    for item, (levels, scale) in enumerate(zip(design.response_levels, scales, strict=True)):
        ranks = np.array(list(map(scale.index, levels)))
        for rank, response in enumerate(scale):
            nearest, code = int(np.argmin(np.abs(ranks - rank))), item * width + rank
            code_map[code] = item * design.scores.shape[1] + nearest
            if is_present[code] and response not in levels:
                location = table.format_location(int(np.argmax(codes[:, item] == code)), item)
                issue_warning(
                    f"{location}: {response!r} not seen in training; scored as {levels[nearest]!r}"
                )
    return code_map[codes]


def find_unknown_responses(design: ItemDesign, table: Table, codes: Array) -> Array | None:
    """Mark the cells (n_rows, J) that have a value but a missing code; None if there is none."""
    is_unknown = codes == design.scores.size
    if is_unknown.any():
        is_unknown &= factorize_table(table.select(design.items))[0] >= 0
    return is_unknown if is_unknown.any() else None


def count_anchored_levels(init: Mapping[str, Any] | None, fixed: Fixed, item_count: int) -> Array:
    """Return the number of levels (J,) that each item's fixed intercepts imply, or else 0."""
    intercepts = to_float_array("intercepts", (init or {}).get("intercepts", ()))
    mask = np.asarray(parse_fixed(fixed).get("intercepts", False))
    if intercepts.shape[:1] != (item_count,) or mask.shape[:1] not in ((), (item_count,)):
        return np.zeros(item_count, dtype=int)  # `ParameterSpace` reports a wrong shape.
    is_anchored = mask.any(axis=tuple(range(1, mask.ndim)))
    is_used = intercepts.reshape(item_count, -1) != 0
    return is_anchored * (is_used * np.arange(2, 2 + is_used.shape[1])).max(axis=1, initial=2)


def infer_response_levels(
    table: Table, categories: Sequence[Any] | None, is_polytomous: bool, anchored_counts: Array
) -> InferredLevels:
    """Find the responses that occur in each column of `table`, and encode the table.

    Parameters
    ----------
    table : Table
    categories : sequence, or one sequence per item, optional
        The possible responses, from lowest to highest.
    is_polytomous : bool
        Whether an item may have more than two levels.
    anchored_counts : ndarray of shape (n_items,)
        An item with fewer observed levels has every response of its scale as a level.

    Returns
    -------
    InferredLevels

    Raises
    ------
    DataError
        If a column is not a valid item, or every column is constant.
    """
    family = Categorical(categories).bind(TableStatistics(table))
    codes = family.encode(table)
    if categories is None:
        response_levels = list(map(_order_truth_values, family.levels_))
        check_for_skip_codes(table, response_levels)
        scales = _infer_scales(table, response_levels)
    else:
        scales, width = family.levels_, max(map(len, family.levels_))
        used_mask = np.isin(np.arange(len(scales) * width), codes).reshape(-1, width)
        response_levels = [
            [level for level, is_used in zip(levels, row, strict=False) if is_used]
            for levels, row in zip(scales, used_mask, strict=True)
        ]
    for item, count in enumerate(anchored_counts):
        if len(response_levels[item]) < count <= len(scales[item]):
            response_levels[item] = scales[item]
        _check_item(table, item, response_levels[item], is_polytomous, categories is not None)
    if max(map(len, response_levels)) < 2:
        raise DataError("every person has the same responses, so there is nothing to fit")
    if response_levels != family.levels_:
        codes = _encode_levels(table, response_levels)
    notes = _format_notes(table.columns, response_levels, scales)
    return InferredLevels(response_levels, scales, codes, notes)


def _encode_levels(table: Table, response_levels: ResponseLevels) -> Array:
    statistics = StoredStatistics(table.columns, {"levels": response_levels})
    return Categorical().bind(statistics).encode(table)


def _infer_scales(table: Table, response_levels: ResponseLevels) -> ResponseLevels:
    """Return each item's ordered categories or, if they include its levels, the common levels."""
    common_levels = _order_truth_values(sort_levels(find_common_levels(response_levels)))
    scales = []
    for item, levels in enumerate(response_levels):
        dtype = table.get_dtype(item)
        scale = dtype.categories.tolist() if getattr(dtype, "ordered", False) else common_levels
        scales.append(scale if [level for level in scale if level in levels] == levels else levels)
    return scales


def _check_item(
    table: Table, item: int, levels: list[Any], is_polytomous: bool, is_ordered: bool
) -> None:
    name = table.columns[item]
    if not levels:
        raise DataError(f"column {name!r} has no responses; remove it")
    if len(levels) > _MAX_LEVEL_COUNT:
        raise DataError(
            f"column {name!r} has {len(levels):,} different values, but an item can have at most "
            f"{_MAX_LEVEL_COUNT}; select the columns that are items"
        )
    is_ordered = is_ordered or getattr(table.get_dtype(item), "ordered", False)
    non_numeric = [level for level in levels if not isinstance(level, int | float)]
    if non_numeric and not (is_ordered or _are_truth_values(levels)):
        raise DataError(
            f"{locate_rarest_level(table, item, non_numeric)}: the order of "
            f"{format_list(non_numeric)} is unknown; score the responses as numbers, or set ",
            Option("categories"),
            ", from lowest to highest",
        )
    if len(levels) > 2 and not is_polytomous:
        raise DataError(
            f"{locate_rarest_level(table, item, levels)}: the item has the responses "
            f"{format_list(levels)}, but this model requires two; use the 'graded', 'pcm' or "
            "'gpcm' model, or replace any code for a skipped item with a missing value"
        )


def _are_truth_values(levels: list[Any]) -> bool:
    words = {str(level).casefold() for level in levels}
    return any(words <= pair for pair in _TRUTH_VALUE_PAIRS)


def _order_truth_values(levels: list[Any]) -> list[Any]:
    """Put false before true, and no before yes, whatever their case."""
    return sorted(levels, key=lambda x: str(x).casefold()) if _are_truth_values(levels) else levels


def _format_notes(
    items: Sequence[Hashable], response_levels: ResponseLevels, possible_levels: ResponseLevels
) -> list[str]:
    notes = []
    item_levels = list(zip(items, response_levels, possible_levels, strict=True))
    if constant_items := [item for item, levels, _ in item_levels if len(levels) == 1]:
        notes.append(
            f"every person has the same response to {format_list(constant_items)}; a constant "
            "item carries no information about ability, so it has no parameters"
        )
    for item, levels, possible in item_levels:
        if len(levels) > 1 and (unused := [level for level in possible if level not in levels]):
            notes.append(
                f"no person responded {format_list(unused)} to {item!r}, so its levels are "
                f"{format_list(levels)}"
            )
    return notes
