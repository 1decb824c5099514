"""Read delimited text whose dialect is known.

pandas parses every file. Cheap checks then detect what it would misread silently (short rows, words
in numeric columns, codes with leading zeros), and only the affected columns are parsed again.

Until the last step, columns are labelled by their zero-based index and rows by their record index,
counting blank rows, so that any cell can be traced to its line.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd

from softcount.core.types import Array
from softcount.data.schema import match_names_ignoring_case
from softcount.io.source import Source
from softcount.io.tables.cells import (
    AMBIGUOUS_NOTATIONS,
    MAX_EXACT_INTEGER,
    Notation,
    could_be_dotted_codes,
    get_notations,
    is_number,
)
from softcount.io.tables.column_types import (
    MAX_CODE_COUNT,
    VERBATIM_TYPE,
    ColumnProfile,
    ColumnTypes,
    FileProfile,
    Profiles,
    infer_column_types,
)
from softcount.io.tables.columns import InvalidCellError, TextColumn
from softcount.io.tables.dialect import TableDialect
from softcount.io.tables.names import fill_empty_names
from softcount.io.tables.options import TableOptions
from softcount.io.tables.parser import RowParser

_INTEGER_SAMPLE_SIZE = 1000
_BOOLEANS = ("true", "false")


def read_delimited(
    files: Sequence[tuple[Source, TableDialect]], options: TableOptions
) -> list[pd.DataFrame]:
    """Read delimited files that together form one table.

    Parameters
    ----------
    files : sequence of (Source, TableDialect)
        UTF-8 text without a footer, and its dialect.
    options : TableOptions
        The user's options.

    Returns
    -------
    list of pandas.DataFrame
        For each file, named and typed columns, indexed by one-based row number.

    Raises
    ------
    DataError
        If a table is ragged, or a numeric column contains a word or an ambiguous number.
    """
    parts = [ParsedRows(source, dialect, options) for source, dialect in files]
    profiles = [
        FileProfile(*file, part.compute_profiles(is_only_part=len(files) == 1))
        for file, part in zip(files, parts, strict=True)
    ]
    types_by_file = infer_column_types(profiles, options.decimal)
    return [
        part.convert_columns(types, find_margins(profile, options))
        for part, types, profile in zip(parts, types_by_file, profiles, strict=True)
    ]


def resolve_names(
    source: Source, dialect: TableDialect, options: TableOptions
) -> tuple[list[str], list[int]]:
    """Return the final name of each column, and the indices of those that are not read verbatim."""
    names = fill_empty_names(dialect.names)
    text_names = set(options.text_columns)
    for name in sorted(text_names.difference(names)):
        raise source.make_error(f"there is no column {name!r}. The columns are {names}.")
    indices = [index for index, name in enumerate(names) if name not in text_names]
    if options.interpret is not None:
        typed_names = set(options.interpret)
        renames = match_names_ignoring_case(names, typed_names)
        names = [str(renames.get(name, name)) for name in names]
        indices = [index for index in indices if names[index] in typed_names]
    return names, indices


def find_margins(file: FileProfile, options: TableOptions) -> set[str]:
    """Return the columns with neither a name nor a value, as a trailing separator creates."""
    names, _ = resolve_names(file.source, file.dialect, options)
    unnamed_names = [names[index] for index in _find_possible_margins(file.dialect)]
    return {name for name in unnamed_names if file.columns[name].is_empty}


def _find_possible_margins(dialect: TableDialect) -> list[int]:
    unnamed_indices = [index for index, name in enumerate(dialect.names) if not name]
    return [index for index in unnamed_indices if not any(dialect.get_sample_cells(index))]


class ParsedRows:
    """The rows of a file or of a partition, parsed but not yet converted to their final types.

    Parameters
    ----------
    source : Source
        UTF-8 text without a footer.
    dialect : TableDialect
        Its dialect.
    options : TableOptions
        The user's options.
    """

    def __init__(self, source: Source, dialect: TableDialect, options: TableOptions) -> None:
        self._parser = parser = RowParser(source, dialect)
        for record in dialect.sample:
            parser.check_width(record)
        self._names, typed_indices = resolve_names(source, dialect, options)
        self._typed_indices = set(typed_indices)
        self._margin_indices = set(_find_possible_margins(dialect))
        numeric_indices, label_indices = _predict_types(
            dialect, self._typed_indices - self._margin_indices
        )
        frame = parser.parse_columns(numeric_indices, label_indices)
        blank_rows = parser.find_blank_rows(frame)
        self._has_blank_rows = bool(blank_rows)
        frame = frame.drop(index=blank_rows) if blank_rows else frame
        self._index = frame.index
        self._numbers = {index: frame[index] for index in numeric_indices}
        self._texts = {
            index: TextColumn(name, frame[index], dialect.number_format)
            for index, name in enumerate(self._names)
            if index not in self._numbers
        }
        with ThreadPoolExecutor(1) as pool:  # Counting the labels takes as long as the checks.
            pool.map(TextColumn.count_cells, list(self._texts.values()))  # The counts are cached.
            misread_indices = _find_misread_columns(parser, frame, numeric_indices, label_indices)
        self._parse_as_text(misread_indices)

    def compute_profiles(self, is_only_part: bool = False) -> Profiles:
        """Return the profile of each column that is typed, or could be an empty margin.

        With `is_only_part`, the evidence that matters only beside other rows is not collected.
        """
        dialect = self._parser.dialect
        profiles = {index: self._profile_numbers(index, is_only_part) for index in self._numbers}
        if dialect.separator == ";" or dialect.number_format.decimal == ",":
            # Only the text shows whether 1,250 or 1.250 has a decimal mark.
            ambiguous_notation = AMBIGUOUS_NOTATIONS[dialect.number_format.decimal]
            self._parse_as_text(
                [index for index in profiles if ambiguous_notation in profiles[index].notations]
            )
        for index in self._texts.keys() & (self._typed_indices | self._margin_indices):
            profiles[index] = self._texts[index].compute_profile()
        return {self._names[index]: profiles[index] for index in sorted(profiles)}

    def convert_columns(self, types: ColumnTypes, margins: set[str]) -> pd.DataFrame:
        """Return a frame with `types` and without `margins`, indexed by one-based row number."""
        parser, columns = self._parser, {}
        type_by_index = {
            index: types[name] if index in self._typed_indices else VERBATIM_TYPE
            for index, name in enumerate(self._names)
            if name not in margins
        }
        decimal = parser.dialect.number_format.decimal
        self._parse_as_text(
            [
                index
                for index in self._numbers
                if (column_type := type_by_index[index]).dtype == "str"
                or (column_type.decimal, column_type.unit) != (decimal, "")
            ]
        )
        for index, column_type in type_by_index.items():
            try:
                columns[self._names[index]] = (
                    self._numbers[index].astype(column_type.dtype)
                    if index in self._numbers
                    else self._texts[index].convert_cells(column_type)
                )
            except InvalidCellError as error:
                line = parser.find_line(error.row_index)
                raise parser.source.make_error(error.message, line=line) from None
        frame = pd.DataFrame(columns, index=self._index, copy=False)
        frame.index += parser.dialect.first_data_line
        return frame

    def _parse_as_text(self, column_indices: list[int]) -> None:
        if not column_indices:
            return
        frame = self._parser.parse_text_columns(column_indices)
        for index, cells in (frame.loc[self._index] if self._has_blank_rows else frame).items():
            self._numbers.pop(index, None)
            self._texts[index] = TextColumn(
                self._names[index], cells, self._parser.dialect.number_format
            )

    def _profile_numbers(self, index: int, is_only_part: bool) -> ColumnProfile:
        """Summarize a column that pandas parsed, from its values and its first cells."""
        dialect, values = self._parser.dialect, self._numbers[index].to_numpy()
        number_format = dialect.number_format
        profile = ColumnProfile()
        for cell in dialect.get_sample_cells(index):
            if not cell.isdigit() and cell not in number_format.numeric_missing_markers:
                profile.notations.update(get_notations(cell))
                if profile.decimal_marks:
                    break
        missing_count = np.count_nonzero(np.isnan(values)) if values.dtype.kind == "f" else 0
        profile.markers = {""} if missing_count else set()
        profile.unit_counts += {"": len(values) - int(missing_count)}
        # A missing value or a blank line also makes pandas choose floats.
        is_promoted = (missing_count or self._has_blank_rows) and _are_integers(values)
        if values.dtype.kind == "f" and not is_promoted:
            profile.notations[Notation.FRACTION] += 1
            if not profile.decimal_marks:
                profile.notations[AMBIGUOUS_NOTATIONS[number_format.decimal]] += 1
        if is_only_part:
            return profile
        distinct_values = pd.unique(values[:_INTEGER_SAMPLE_SIZE])
        if len(distinct_values) <= MAX_CODE_COUNT + 1:
            distinct_values = pd.unique(values)
        present_values = distinct_values[~np.isnan(distinct_values)][: MAX_CODE_COUNT + 1]
        profile.numbers = {str(value).removesuffix(".0") for value in present_values.tolist()}
        return profile


def _predict_types(dialect: TableDialect, typed_indices: set[int]) -> tuple[list[int], list[int]]:
    """Return the columns that start with plain numbers, and those that start with words."""
    numeric_indices, label_indices = [], []
    number_format = dialect.number_format
    for index in range(dialect.width):
        cells = dialect.get_sample_cells(index)
        if could_be_dotted_codes(set(cells) - number_format.numeric_missing_markers):
            continue  # Only the text distinguishes 1.1 from 1.10.
        if number_format.are_plain_numbers(cells):
            numeric_indices += [index] if index in typed_indices else []
        elif not any(is_number(cell) or cell.lower() in _BOOLEANS for cell in set(cells)):
            label_indices.append(index)
    return numeric_indices, label_indices


def _find_misread_columns(
    parser: RowParser, frame: pd.DataFrame, numeric_indices: list[int], label_indices: list[int]
) -> list[int]:
    """Return the numeric and label columns that pandas misread."""
    misread_indices = [
        index for index in label_indices if pd.api.types.infer_dtype(frame[index]) != "string"
    ]
    integer_indices: list[int] = []
    for index in numeric_indices:
        values = frame[index].to_numpy()
        if values.dtype.kind not in "if":
            misread_indices.append(index)
        elif len(values) and _are_integers(values):
            is_inexact = (
                max(np.fmax.reduce(values), -float(np.fmin.reduce(values))) >= MAX_EXACT_INTEGER
            )
            (misread_indices if is_inexact else integer_indices).append(index)
    # Without a decimal in the sample, a later 1.000 between semicolons could be a thousand.
    dialect = parser.dialect
    is_mark_unverified = dialect.separator == ";" and not any(
        dialect.number_format.decimal in cell for _, cells in dialect.sample for cell in cells
    )
    if integer_indices and (
        parser.has_zero_padding() or (is_mark_unverified and parser.has_decimal_mark())
    ):
        pattern = r"^\s*0[0-9]|[.,]" if is_mark_unverified else r"^\s*0[0-9]"
        texts = parser.parse_text_columns(integer_indices)
        misread_indices += [
            index for index in integer_indices if texts[index].str.contains(pattern).any()
        ]
    return sorted(misread_indices)


def _are_integers(column: pd.Series | Array) -> bool:
    """Return whether no value has a fractional part. NaN is ignored."""
    values = np.asarray(column)
    parts = (values[:_INTEGER_SAMPLE_SIZE], values)  # The first avoids a pass over most floats.
    return values.dtype.kind == "i" or not any((part > np.floor(part)).any() for part in parts)
