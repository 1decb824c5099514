"""Read numeric arrays and matrices from any supported file format."""

import numpy as np
import pandas as pd
from scipy import sparse

from softcount.core.errors import DataError
from softcount.core.types import Array
from softcount.data.table import to_table
from softcount.io.formats import ARRAY_FORMATS
from softcount.io.source import SourceLike, open_source
from softcount.io.tables.names import make_default_names
from softcount.io.tables.read import read_table


def read_array(source: SourceLike) -> Array:
    """Read a ``.npy`` file, an image or a numeric table.

    Parameters
    ----------
    source : str, path-like or file object
        The input. ``"-"`` selects standard input.

    Returns
    -------
    ndarray
        At least one-dimensional. A table with one column gives a vector.

    Raises
    ------
    DataError
        If the file is damaged, or a table has a cell that is not a number.
    """
    source = open_source(source)
    if source.detect_format() in ARRAY_FORMATS:
        from softcount.io.images import read_image  # Pillow is slow to import.

        return np.atleast_1d(read_image(source))
    table = read_table(source, row_numbers=True)
    names = list(table.columns)
    first_name, second_name = make_default_names(2)
    if len(names) > 1 and names[0] == first_name and names[1] != second_name:
        table = table.iloc[:, 1:]  # pandas and R write the row labels below an empty name.
    elif 0 < (is_text := pd.isna(pd.to_numeric(names, errors="coerce"))).sum() < len(names) / 2:
        raise DataError(
            f"the first row has {names[is_text.argmax()]!r} among numbers; correct it or, if that "
            "row is a header, remove it and any column of labels"
        )
    values = to_table(table).to_float_array()
    return values[:, 0] if values.shape[1] == 1 else values


def read_kinship(source: SourceLike) -> pd.DataFrame | Array:
    """Read a relationship matrix.

    Parameters
    ----------
    source : str, path-like or file object
        A table, as for `read_table`, or a ``.npz`` archive of one array.

    Returns
    -------
    pandas.DataFrame or ndarray
        A frame if the file names the individuals, and otherwise an array.
    """
    source = open_source(source)
    if source.suffix == ".npz":
        with source.translate_errors("an archive of one array"), source.open_binary() as stream:
            (array,) = np.load(stream, allow_pickle=False).values()
            return array
    matrix = read_table(source, row_numbers=True)
    if list(matrix.columns) != make_default_names(matrix.shape[1]):
        return matrix
    # A header of numeric names is read as an extra row, or as a row whose first cell is missing.
    if len(matrix) == matrix.shape[1] + 1 or matrix.iloc[:1, 0].isna().any():
        return read_table(source, header=True)
    return matrix.to_numpy()


def read_matrix(source: SourceLike) -> sparse.sparray | sparse.spmatrix | Array:
    """Read a SciPy sparse matrix from a ``.npz`` file, or any input of `read_array`.

    Parameters
    ----------
    source : str, path-like or file object
        The input. ``"-"`` selects standard input.

    Returns
    -------
    sparse matrix or ndarray

    Raises
    ------
    DataError
        If the file is damaged.
    """
    source = open_source(source)
    if source.suffix != ".npz":
        return read_array(source)
    with source.translate_errors("a sparse matrix"), source.open_binary() as stream:
        matrix = sparse.load_npz(stream)
        if matrix.format in ("csr", "csc", "bsr"):
            matrix.check_format()  # Matrix products do not check the indices.
        return matrix
