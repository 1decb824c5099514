"""Generated column names."""

from collections import Counter
from collections.abc import Container, Sequence
from itertools import chain, count


def make_default_names(column_count: int) -> list[str]:
    """Return the names x1, x2, ... of a table without a header."""
    return fill_empty_names([""] * column_count)


def fill_empty_names(names: Sequence[str]) -> list[str]:
    """Name unnamed columns x1, x2, ... by position, and repeats of a name ``name_2``, ..."""
    filled_names, used_names = [], set(names)
    name_counts: Counter[str] = Counter()
    for number, name in enumerate(names, start=1):
        name_counts[name] += 1
        if not name or name_counts[name] > 1:
            name = f"{name}_{name_counts[name]}" if name else f"x{number}"
            while name in used_names:
                name += "_"
            used_names.add(name)
        filled_names.append(name)
    return filled_names


def make_unique_name(name: str, used_names: Container[object]) -> str:
    """Return the first of ``name``, ``name_2``, ``name_3``, ... that is not in `used_names`."""
    candidates = chain([name], (f"{name}_{number}" for number in count(2)))
    return next(candidate for candidate in candidates if candidate not in used_names)
