"""Infer the type of each column of delimited text from all of its cells.

Each part of the input is summarized in a `ColumnProfile`, and profiles are added. The types
therefore do not depend on the order of the rows, or on their division into partitions and files.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Self, TypeAlias

from softcount.core.errors import Option
from softcount.data.column_names import classify_name
from softcount.data.column_types import SUFFIXED_INTEGER
from softcount.io.source import Source
from softcount.io.tables.cells import (
    AMBIGUOUS_NOTATIONS,
    DECISIVE_NOTATIONS,
    DOTTED_CODE,
    KNOWN_UNIT,
    Notation,
    NumberFormat,
    could_be_dotted_codes,
    get_notations,
    split_unit,
)
from softcount.io.tables.dialect import TableDialect

MAX_CODE_COUNT = 31
"""Integers with at most this many distinct values can be codes of categories."""

_MAX_LABEL_COUNT = 300  # Enough for the codes of all countries.
# Words among numbers are errors, not labels, if they are within either of these limits.
_MAX_INVALID_FRACTION = 0.1
_MAX_DISTINCT_INVALID_COUNT = 3
_MAX_LEVEL_COUNT = 10
_UPPER_CASE_CODE = re.compile("[A-Z]{2,5}")
_REGION_CODES = frozenset({"EU", "EMEA", "APAC", "LATAM", "APJ", "MENA", "OC"})
_REGION_NAME = re.compile("region|countr|continent|market|territor|geo|iso", re.IGNORECASE)


@dataclass
class ColumnProfile:
    """The evidence for the type of a column.

    Attributes
    ----------
    unit_counts : Counter of str
        The number of numeric cells with each unit; "" for none.
    notations : Counter of Notation
        The number of numeric cells with each notation.
    word_count : int
        The number of cells that are neither numeric nor missing.
    numbers, words, markers : set of str
        The distinct cells of each kind. A set stops growing once it exceeds its limit.
    dotted_codes : Counter of str
        The numeric cells that match `DOTTED_CODE`, counted while no other number has occurred.
    """

    unit_counts: Counter[str] = field(default_factory=Counter)
    notations: Counter[Notation] = field(default_factory=Counter)
    word_count: int = 0
    numbers: set[str] = field(default_factory=set)
    words: set[str] = field(default_factory=set)
    markers: set[str] = field(default_factory=set)
    dotted_codes: Counter[str] = field(default_factory=Counter)

    @classmethod
    def from_cells(
        cls, cell_counts: Iterable[tuple[str, int]], number_format: NumberFormat
    ) -> Self:
        """Summarize stripped cells, each with its number of occurrences."""
        profile, has_only_codes = cls(), True
        for cell, count in cell_counts:
            if cell in number_format.numeric_missing_markers:
                profile.markers.add(cell)
            elif quantity := split_unit(cell):
                profile.unit_counts[quantity[1]] += count
                for notation in get_notations(quantity[0]):
                    profile.notations[notation] += count
                if len(profile.numbers) <= MAX_CODE_COUNT:
                    profile.numbers.add(cell)
                if has_only_codes := has_only_codes and bool(DOTTED_CODE.fullmatch(cell)):
                    profile.dotted_codes[cell] += count
            else:
                profile.word_count += count
                if len(profile.words) <= _MAX_LABEL_COUNT:
                    profile.words.add(cell)
        return profile

    def add_profile(self, other: "ColumnProfile") -> None:
        """Add the evidence from other cells of the same column."""
        self.unit_counts += other.unit_counts
        self.notations += other.notations
        self.word_count += other.word_count
        self.markers |= other.markers
        self.dotted_codes += other.dotted_codes
        if len(self.numbers) <= MAX_CODE_COUNT:
            self.numbers |= other.numbers
        if len(self.words) <= _MAX_LABEL_COUNT:
            self.words |= other.words

    @property
    def unit(self) -> str:
        """The most frequent unit."""
        return max(sorted(self.unit_counts), key=self.unit_counts.__getitem__, default="")

    @property
    def decimal_marks(self) -> set[str]:
        """The decimal marks that some cell requires."""
        return {mark for mark, notation in DECISIVE_NOTATIONS.items() if self.notations[notation]}

    @property
    def has_colliding_codes(self) -> bool:
        """Whether all numbers are dotted codes, two of which are one float, as 1.1 and 1.10 are."""
        codes = self.dotted_codes
        return (
            codes.total() == self.unit_counts.total()
            and could_be_dotted_codes(codes)
            and len(set(map(float, codes))) < len(codes)
        )

    @property
    def is_empty(self) -> bool:
        """Whether every cell is empty."""
        return not self.unit_counts and not self.word_count and self.markers <= {""}


class ColumnType(NamedTuple):
    """How to convert the cells of a column.

    Attributes
    ----------
    dtype : {"str", "int64", "float64"}
    markers : frozenset of str
        The cells that are missing values.
    decimal : str or None
        The decimal mark, or None if it is ambiguous.
    unit : str
        The unit of every number.
    """

    dtype: Literal["str", "int64", "float64"]
    markers: frozenset[str]
    decimal: str | None = "."
    unit: str = ""


VERBATIM_TYPE = ColumnType("str", frozenset({""}))
"""Text in which only an empty cell is missing."""

Profiles: TypeAlias = dict[str, ColumnProfile]
ColumnTypes: TypeAlias = dict[str, ColumnType]


class FileProfile(NamedTuple):
    """A file, and the profiles of those of its columns that are not read verbatim, by name."""

    source: Source
    dialect: TableDialect
    columns: Profiles


def add_profiles(parts: Iterable[Profiles]) -> Profiles:
    """Add the profiles of the columns that have the same name."""
    totals: Profiles = {}
    for part in parts:
        for name, profile in part.items():
            totals.setdefault(name, ColumnProfile()).add_profile(profile)
    return totals


def infer_column_types(files: Sequence[FileProfile], decimal: str | None) -> list[ColumnTypes]:
    """Return the types for each of `files`, which together form one table.

    Only the decimal mark can differ between files, unless the user set `decimal`.
    """
    totals = add_profiles(file.columns for file in files)
    text_types: ColumnTypes = {}
    for file in files:
        number_format = file.dialect.number_format
        for name in file.columns:
            if name not in text_types and _is_text(name, totals[name], file.dialect):
                markers = _choose_text_markers(file.source, name, totals[name], number_format)
                text_types[name] = ColumnType("str", markers)

    def collect_marks(profiles: Mapping[str, ColumnProfile]) -> set[str]:
        numeric_names = profiles.keys() - text_types.keys()
        return {mark for name in numeric_names for mark in profiles[name].decimal_marks}

    all_marks = collect_marks(totals)
    marks_by_file = [collect_marks(file.columns) for file in files]
    types_by_file = [dict(text_types) for _ in files]
    for name in [name for name in totals if name not in text_types]:
        total = totals[name]
        marks = {
            index: decimal
            or _choose_decimal_mark(
                file, name, marks_by_file[index] or total.decimal_marks or all_marks
            )
            for index, file in enumerate(files)
            if name in file.columns
        }
        has_fractions = Notation.FRACTION in total.notations or any(
            AMBIGUOUS_NOTATIONS[mark or "."] in files[index].columns[name].notations
            for index, mark in marks.items()
        )
        for index, mark in marks.items():
            markers = files[index].dialect.number_format.numeric_missing_markers
            types_by_file[index][name] = ColumnType(
                "float64" if has_fractions or total.markers else "int64", markers, mark, total.unit
            )
    return types_by_file


def _is_text(name: str, profile: ColumnProfile, dialect: TableDialect) -> bool:
    """Return whether a column holds labels. If not, the conversion rejects any word in it."""
    number_count = profile.unit_counts[profile.unit]
    word_count = profile.word_count + profile.unit_counts.total() - number_count
    has_fractions = Notation.FRACTION in profile.notations
    has_few_numbers = len(profile.numbers) <= MAX_CODE_COUNT
    if Notation.CODE in profile.notations:
        return True
    if profile.has_colliding_codes and classify_name(name) != "quantity":
        return True
    if not number_count:
        return bool(word_count) or not profile.markers <= dialect.number_format.text_missing_markers
    if not word_count:
        # Months written as 01 to 12 are codes, but one age typed as 08 is a number.
        padded_count = sum(number.isdigit() and number[0] == "0" for number in profile.numbers)
        has_equal_widths = all(len(number) == 2 for number in profile.numbers)
        return has_few_numbers and has_equal_widths and padded_count > 1
    if name in profile.words and word_count < number_count:
        return False  # The header is repeated, as in concatenated files.
    if not profile.word_count:  # The units differ.
        return has_few_numbers or not all(
            map(KNOWN_UNIT.fullmatch, set(profile.unit_counts) - {""})
        )
    has_few_words = len(profile.words) <= _MAX_DISTINCT_INVALID_COUNT
    if has_fractions and has_few_words and not has_few_numbers:
        return False
    if word_count >= number_count:
        return True
    if not has_fractions:
        # Labels such as 1, 2, Crew; chromosomes 1 to 22, X, Y; or identifiers such as 136A.
        max_number_count = (
            MAX_CODE_COUNT if all(map(str.isupper, profile.words)) else _MAX_LEVEL_COUNT
        )
        are_levels = len(profile.numbers) <= max_number_count and word_count > 1
        if (
            are_levels
            or name in dialect.quoted_names
            or all(map(SUFFIXED_INTEGER.fullmatch, profile.words))
        ):
            return True
    return not has_few_words and word_count > _MAX_INVALID_FRACTION * (word_count + number_count)


def _choose_decimal_mark(file: FileProfile, name: str, context_marks: set[str]) -> str | None:
    """Choose by the column's own cells, or else by the marks that other columns and files use."""
    profile, has_semicolons = file.columns[name], file.dialect.separator == ";"
    counts = profile.notations
    if profile.decimal_marks:
        return "," if counts[Notation.COMMA] > counts[Notation.POINT] else "."
    has_points, has_commas = (
        counts[Notation.POINT_OR_THOUSANDS],
        counts[Notation.COMMA_OR_THOUSANDS],
    )
    if not has_points and not has_commas:
        return file.dialect.number_format.decimal
    if context_marks == {"."}:
        return "."
    if context_marks == {","}:
        # Only a semicolon-separated file makes 1.234 plausible as a number of thousands.
        return "," if has_semicolons or not has_points else None
    if not has_semicolons:
        return None if has_commas else "."
    if has_points:
        return None
    file.source.issue_warning(
        f"a number such as 1,234 in column {name!r} is read as a decimal, because the separator "
        "is a semicolon. If the comma separates thousands, set ",
        Option("decimal", "."),
        ".",
    )
    return ","


def _choose_text_markers(
    source: Source, name: str, profile: ColumnProfile, number_format: NumberFormat
) -> frozenset[str]:
    """Return the markers of a missing value, without NA if it is the code of a region."""
    markers, labels = number_format.text_missing_markers, profile.words
    if number_format.missing is not None or "NA" not in profile.markers or profile.unit_counts:
        return markers
    has_region_name = bool(_REGION_NAME.search(name))
    are_codes = 0 < len(labels) <= _MAX_LABEL_COUNT and all(map(_UPPER_CASE_CODE.fullmatch, labels))
    if not are_codes or not (has_region_name or labels & _REGION_CODES or labels >= {"US", "ZA"}):
        return markers
    source.issue_warning(
        f"'NA' is kept as a value of column {name!r}, like its other codes of regions. Set ",
        Option("missing", ["NA"]),
        " if it marks a missing value, or ",
        Option("missing", []),
        " if it does not.",
    )
    return markers - {"NA"}
