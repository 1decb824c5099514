"""Detection of tables with two columns for each SNP, as in linkage and PED files."""

from collections.abc import Hashable, Sequence
from itertools import zip_longest

import numpy as np

from softcount.core.errors import DataError, Option
from softcount.core.types import Array
from softcount.data.categories import factorize_column
from softcount.data.table import Table
from softcount.models.genetics.calls import MISSING_MARKERS

_DOSAGES = frozenset("012")
# Hardy-Weinberg equilibrium gives an absent dosage with this expected count a probability of 2e-9.
_MAX_EXPECTED_ABSENT_COUNT = 20.0


def infer_columns_per_snp(table: Table) -> int:
    """Return 2 if each column of `table` has single alleles, and 1 if it has calls or dosages.

    Raises
    ------
    DataError
        If the values are implausible as dosages, but the column names do not form pairs.
    """
    codes, values = zip(
        *(factorize_column(table, index) for index in range(len(table.columns))), strict=True
    )
    texts = [[str(value).strip() for value in column_values] for column_values in values]
    symbols = set().union(*texts) - MISSING_MARKERS
    if not symbols or any(len(symbol) > 1 for symbol in symbols):
        return 1
    if symbols != {"0"} and all(map(str.isalpha, symbols - {"0"})):
        return 2
    if len(table.columns) % 2:
        return 1
    cells = np.column_stack(
        [np.array([*text, "."], "U1")[column] for text, column in zip(texts, codes, strict=True)]
    )
    if not all(map(_is_biallelic, np.hsplit(cells, cells.shape[1] // 2))):
        return 1
    if _are_names_paired(table.columns) or not symbols <= _DOSAGES:
        return 2
    if _count_expected_absent_dosages(cells) > _MAX_EXPECTED_ABSENT_COUNT:
        raise DataError(
            "too few homozygotes occur for the values to be dosages; set ",
            Option("columns_per_snp", 2),
            " if adjacent columns are the two alleles of a SNP, or ",
            Option("columns_per_snp", 1),
            " if they are dosages",
        )
    return 1


def _is_biallelic(pairs: Array) -> bool:
    """Whether two columns of single characters, shape (n_rows, 2), can be the alleles of a SNP."""
    # The call 0 0 is either missing or a homozygote.
    alleles = set(np.unique(pairs[(pairs != "0").any(axis=1)]).tolist()) - MISSING_MARKERS
    return len(alleles) <= 2 and ("0" not in alleles or alleles <= {"0", "1"})


def _count_expected_absent_dosages(cells: Array) -> float:
    """Return the expected count of the homozygotes that the columns of dosages lack."""
    counts = np.stack([(cells == dosage).sum(axis=0) for dosage in "012"])
    # Zeros that occur only in both columns of a pair are missing calls, not homozygotes.
    is_paired_zero = (cells == "0").reshape(len(cells), -1, 2).all(axis=2)
    counts[0] *= counts[0] > np.repeat(is_paired_zero.sum(axis=0), 2)
    totals = np.maximum(counts.sum(axis=0), 1)
    expected = (counts[[0, 2]] + counts[1] / 2) ** 2 / totals
    is_polymorphic = np.count_nonzero(counts, axis=0) > 1
    return float(expected[(counts[[0, 2]] == 0) & is_polymorphic].sum())


def _are_names_paired(columns: Sequence[Hashable]) -> bool:
    """Whether there are several pairs of adjacent names, and all differ in the same way."""
    names = list(map(str, columns))
    differences = {
        tuple(pair for pair in zip_longest(first, second) if pair[0] != pair[1])
        for first, second in zip(names[::2], names[1::2], strict=True)
    }
    return len(names) > 2 and len(differences) == 1
