"""The options that every table reader accepts."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

from softcount.core.errors import ArgumentError, Option
from softcount.core.validation import check_argument


@dataclass(kw_only=True)
class TableOptions:
    """The validated options of `read_table`, which documents them.

    `read_table`, `scan_table` and `write_back` all pass this object to the same readers. The
    iterables are copied to lists, and a single string is one item.

    Raises
    ------
    ArgumentError
        If `separator`, `decimal` or `header` is invalid.
    """

    separator: str | None = None
    decimal: str | None = None
    header: bool | None = None
    skip_rows: int | None = None
    encoding: str | None = None
    sheet: str | int | None = None
    text_columns: Iterable[str] = ()
    missing: Iterable[str] | None = None
    interpret: Iterable[str] | None = None

    def __post_init__(self) -> None:
        if self.separator == r"\t":  # A shell passes the escape sequence unexpanded.
            self.separator = "\t"
        if (separator := self.separator) is not None:
            is_valid = len(separator.encode()) == 1 and separator not in '"\r\n'
            check_argument(is_valid, "separator", separator, "one ASCII character")
        check_argument(self.decimal in (None, ".", ","), "decimal", self.decimal, "'.' or ','")
        if not isinstance(self.header, bool | None):
            raise ArgumentError(
                Option("header"),
                f" must be True or False, not {self.header!r}. To skip lines, set ",
                Option("skip_rows"),
            )
        self.text_columns = _to_string_list(self.text_columns)
        self.missing = None if self.missing is None else _to_string_list(self.missing)
        self.interpret = None if self.interpret is None else _to_string_list(self.interpret)

    @classmethod
    def from_keywords(cls, **options: Any) -> Self:
        """Validate the keyword arguments of `read_table`, ignoring `row_numbers`."""
        options.pop("row_numbers", None)
        return cls(**options)


def _to_string_list(values: Iterable[str]) -> list[str]:
    return [values] if isinstance(values, str) else [str(value) for value in values]
