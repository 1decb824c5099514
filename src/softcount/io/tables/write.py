"""Write a table as CSV, TSV or Parquet."""

from collections.abc import Iterable
from itertools import islice

import pandas as pd

from softcount.core.atomic_write import open_atomic
from softcount.core.errors import DataError
from softcount.core.validation import check_choice
from softcount.io.formats import PARQUET_SUFFIXES, get_suffix, require_extra
from softcount.io.output import Destination, write_text
from softcount.io.tables.csv_text import format_frames

_TSV_SUFFIXES = {".tsv", ".tab", ".bed"}
_UNWRITABLE_SUFFIXES = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".npy"}


def write_table(
    frame: pd.DataFrame | Iterable[pd.DataFrame],
    destination: Destination = None,
    *,
    separator: str = ",",
) -> None:
    r"""Write a table without its index.

    In CSV and TSV, text that a spreadsheet would evaluate as a formula is prefixed with an
    apostrophe, and control characters are escaped. Integers are written without a decimal point.

    Parameters
    ----------
    frame : pandas.DataFrame or iterable of pandas.DataFrame
        The table, or its partitions in order.
    destination : str or path-like, optional
        The suffixes ``.tsv`` and ``.parquet`` select those formats, and any other selects CSV.
        ``.bed`` is TSV without a header, and ``.gz`` compresses text. A file is replaced
        atomically. None and ``"-"`` select standard output.
    separator : {",", ";", "\t"}, default ","
        Ignored if the suffix selects TSV.

    Raises
    ------
    DataError
        If the suffix names a spreadsheet or ``.npy`` file, which cannot be written.
    ImportError
        If Parquet is selected and its extra is not installed.
    """
    check_choice("separator", separator, (",", ";", "\t"))
    frames = [frame] if isinstance(frame, pd.DataFrame) else frame
    if destination is not None and get_suffix(destination) in PARQUET_SUFFIXES:
        require_extra("parquet")
        with open_atomic(destination) as stream:
            stream.buffer.write(pd.concat(frames).to_parquet(index=False))
    else:
        chunks = format_frames(frames, choose_separator(destination, separator))
        write_text(islice(chunks, int(get_suffix(destination) == ".bed"), None), destination)


def choose_separator(destination: Destination, default: str) -> str:
    """Return the separator that the suffix of `destination` requires, or else `default`."""
    if (suffix := get_suffix(destination)) in _UNWRITABLE_SUFFIXES:
        raise DataError(f"{destination}: {suffix} cannot be written. Use .csv, .tsv or .parquet.")
    return "\t" if suffix in _TSV_SUFFIXES else default
