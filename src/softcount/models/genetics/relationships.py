"""The additive relationship matrix, from a pedigree or from genotypes."""

from collections.abc import Hashable
from graphlib import CycleError, TopologicalSorter

import numpy as np
import pandas as pd
from scipy.linalg import blas

from softcount.core.errors import DataError, Option
from softcount.core.formatting import format_list
from softcount.core.types import Array
from softcount.data.categories import factorize_column
from softcount.data.column_names import classify_name
from softcount.data.table import Table, to_table
from softcount.models.genetics.calls import parse_genotype, parse_snp

MAX_INDIVIDUAL_COUNT = 30_000

_UNKNOWN_PARENTS = frozenset(["0", "", ".", "-", "*", "?", "na", "unknown"])
_PEDIGREE_COLUMNS = (
    ("id", "iid", "individual", "animal", "progeny", "offspring"),
    ("sire", "father", "pat", "dad", "sire_id", "father_id"),
    ("dam", "mother", "mat", "mom", "dam_id", "mother_id"),
)
_MAX_DISTINCT_CALL_COUNT = 4  # Of a phased, biallelic variant.
_TILE_CELL_COUNT = 2**21


def compute_kinship(*, pedigree: object = None, genotypes: object = None) -> pd.DataFrame:
    """Compute the additive relationship matrix, which is twice the matrix of coancestries.

    Parameters
    ----------
    pedigree : frame or array-like, optional
        The columns individual, sire and dam: by those names (or id, father and mother), or else
        the first three. With two columns, the index names the individuals. The rows may be in any
        order. An unknown parent is missing or 0, and a parent without a row is a founder.
    genotypes : frame or array-like of shape (n_individuals, n_variants), optional
        Dosages from 0 to 2, or calls such as "A/G", as from `read_genotypes`. The index, or a first
        column of identifiers, names the individuals. The result is VanRaden's first method, with
        the allele frequencies of the sample; a missing call has the mean dosage.

    Returns
    -------
    pandas.DataFrame
        Labelled with the individuals on both axes, for the `kinship` of `VarianceComponents.fit`.

    Raises
    ------
    DataError
        Unless exactly one argument is passed; if it is invalid; or above 30,000 individuals.
    """
    if (pedigree is None) == (genotypes is None):
        raise DataError("pass exactly one of ", Option("pedigree"), " and ", Option("genotypes"))
    if pedigree is not None:
        names, matrix = _compute_pedigree_matrix(to_table(pedigree))
    else:
        names, matrix = _compute_genomic_matrix(to_table(genotypes))
    index = pd.Index(names, tupleize_cols=False)
    return pd.DataFrame(matrix, index.rename("individual"), index, copy=False)


def _check_individual_count(count: int) -> None:
    if not 0 < count <= MAX_INDIVIDUAL_COUNT:
        raise DataError(
            f"there are {count:,} individuals, but a relationship matrix must have from 1 to "
            f"{MAX_INDIVIDUAL_COUNT:,}"
        )


def _compute_pedigree_matrix(table: Table) -> tuple[list[Hashable], Array]:
    """Apply the tabular method to one generation at a time."""
    names, parents = _read_pedigree(table)
    _check_individual_count(count := len(names))
    sorter = TopologicalSorter(dict(enumerate(set(pair) - {-1} for pair in parents.tolist())))
    try:
        sorter.prepare()
    except CycleError as error:
        cycle = [names[index] for index in error.args[1][:-1]]
        raise DataError(
            f"the pedigree makes {cycle[0]!r} its own ancestor, through {format_list(cycle)}"
        ) from None
    # The last row and column remain 0, for the index -1 of an unknown parent.
    matrix, tile_size = np.zeros((count + 1, count + 1)), _TILE_CELL_COUNT // count
    while generation := sorter.get_ready():
        for start in range(0, len(generation), tile_size):
            indices = np.array(generation[start : start + tile_size])
            sires, dams = parents[indices].T
            rows = (matrix[sires] + matrix[dams]) / 2
            rows[:, indices] = (rows[:, sires] + rows[:, dams]) / 2
            rows[np.arange(len(indices)), indices] = 1 + matrix[sires, dams] / 2
            matrix[indices], matrix[:, indices] = rows, rows.T
        sorter.done(*generation)
    return names, matrix[:-1, :-1]


def _read_pedigree(table: Table) -> tuple[list[Hashable], Array]:
    """Return the individuals, with unlisted founders last, and their parents' indices or -1."""
    if len(table.columns) == 2 and table.has_row_labels:
        table = to_table(table.values.reset_index())
    if len(table.columns) < 3:
        raise DataError("a pedigree must have the three columns individual, sire and dam")
    headers = [str(column).lower() for column in table.columns]
    named = [
        next((headers.index(n) for n in names if n in headers), -1) for names in _PEDIGREE_COLUMNS
    ]
    unnamed = (index for index in range(len(headers)) if index not in named)
    individuals, sires, dams = (_read_names(table, i if i >= 0 else next(unnamed)) for i in named)
    if None in individuals:
        raise DataError(
            f"{table.format_location(individuals.index(None))}: the individual is missing"
        )
    # A column is text if any of its cells is, so 7 and "7" are the same individual.
    names = list({str(name): name for name in individuals}.values())
    indices = {str(name): index for index, name in enumerate(names)}

    def find_parent(name: Hashable) -> int:
        if name is None or (str(name) not in indices and str(name).lower() in _UNKNOWN_PARENTS):
            return -1
        if str(name) not in indices:
            indices[str(name)] = len(names)
            names.append(name)
        return indices[str(name)]

    parents: dict[int, list[int]] = {}
    for row, (name, sire, dam) in enumerate(zip(individuals, sires, dams, strict=True)):
        pair = [find_parent(sire), find_parent(dam)]
        if parents.setdefault(indices[str(name)], pair) != pair:
            raise DataError(
                f"{table.format_location(row)}: {name!r} is repeated with other parents"
            )
    return names, np.array([parents.get(index, [-1, -1]) for index in range(len(names))])


def _read_names(table: Table, column_index: int) -> list[Hashable]:
    """Return the cells of a column, with None if missing. A gap must not turn 7 into 7.0."""
    codes, values = factorize_column(table, column_index)
    names = [int(v) if isinstance(v, float) and v.is_integer() else v for v in values] + [None]
    return [names[code] for code in codes.tolist()]


def _compute_genomic_matrix(table: Table) -> tuple[list[Hashable], Array]:
    _check_individual_count(count := len(table))
    names = table.values.index.tolist() if table.is_frame else list(range(count))
    if _has_identifier_column(table):
        names, table = _read_names(table, 0), table.drop_column(table.columns[0])
    if (is_repeated := pd.Index(names).duplicated()).any():
        row = int(np.argmax(is_repeated))
        raise DataError(f"{table.format_location(row)}: the individual {names[row]!r} is repeated")
    is_numeric = np.array([dtype.kind in "biuf" for dtype in table.dtypes], dtype=bool)
    is_numeric = np.broadcast_to(is_numeric, len(table.columns))  # An array has one dtype.
    matrix, total, tile_size = np.zeros((count, count), order="F"), 0.0, _TILE_CELL_COUNT // count
    # Counting every allele of a variant counts a biallelic one twice, so dosages have weight 2.
    for mask, read_dosages, weight in (
        (is_numeric, _read_dosages, 2.0),
        (~is_numeric, _count_alleles, 1.0),
    ):
        columns = [table.columns[index] for index in np.flatnonzero(mask).tolist()]
        for start in range(0, len(columns), tile_size):
            dosages = read_dosages(table.select(columns[start : start + tile_size]))
            is_known = ~np.isnan(dosages)
            means = dosages.sum(axis=0, where=is_known) / np.maximum(is_known.sum(axis=0), 1)
            total += weight * float(means @ (1 - means / 2))
            if dosages.size:
                centred = np.where(is_known, dosages - means, 0.0)
                matrix = blas.dsyrk(weight, centred, 1.0, matrix, overwrite_c=True)
    if not np.diag(matrix).any():
        raise DataError("the genotypes have no variant that differs between individuals")
    matrix += np.triu(matrix, 1).T
    matrix /= total
    return names, matrix


def _has_identifier_column(table: Table) -> bool:
    if not table.is_frame or not table.columns:
        return False
    values = factorize_column(table, 0)[1]
    if len(values) < len(table):
        return False
    is_identifier = classify_name(table.columns[0]) == "identifier"
    is_identifier |= len(values) > _MAX_DISTINCT_CALL_COUNT
    if table.get_dtype(0).kind in "biuf":
        return is_identifier and max(values) > 2  # Imputed dosages can all differ.
    return is_identifier or not all(map(parse_genotype, values))


def _read_dosages(table: Table) -> Array:
    dosages = table.to_float_array()
    table.raise_if_invalid((dosages < 0) | (dosages > 2), dosages, "is not a dosage from 0 to 2")
    return dosages


def _count_alleles(table: Table) -> Array:
    """Return a column of dosages for each allele of each variant, with NaN for a missing call."""
    cells = np.asarray(table.values, dtype=object).ravel(order="F")
    try:
        snp = parse_snp(to_table(pd.DataFrame({"call": cells}, dtype=object)), [0], False)
    except DataError:
        for index in range(len(table.columns)):  # Raises the error with its location.
            parse_snp(table, [index], False)
        raise
    alleles = {allele: index for index, allele in enumerate(sorted(snp.alleles))}
    pairs = np.full((snp.codes.max() + 2, 2), -1)
    for code, call in snp.calls.items():
        pairs[code] = [alleles[allele] for allele in call.alleles]
    calls = pairs[snp.codes].reshape(len(table.columns), len(table), 2)
    variants, rows = np.nonzero(is_known := calls[:, :, 0] >= 0)
    columns, keys = pd.factorize((variants[:, None] * len(alleles) + calls[is_known]).ravel())
    counts = np.bincount(columns * len(table) + rows.repeat(2), minlength=len(keys) * len(table))
    dosages = counts.reshape(len(keys), len(table))
    return np.where(is_known[keys // max(len(alleles), 1)], dosages, np.nan).T
