"""Whether the data identify the variances."""

from collections.abc import Sequence
from itertools import compress

import numpy as np
from numpy.typing import ArrayLike

from softcount.core.errors import DataError
from softcount.core.types import Array
from softcount.models.variance.data import DecorrelatedData
from softcount.models.variance.equations import Equations
from softcount.models.variance.model import VarianceModel
from softcount.models.variance.terms import RandomTerm

_SINGULARITY_TOLERANCE = 1e-11
_MIN_NULL_VECTOR_ENTRY = 1e-3


def expand_to_entries(values: ArrayLike, sizes: Sequence[int]) -> Array:
    """Repeat each of `values` for the lower triangle of a matrix with that one of `sizes`."""
    return np.repeat(values, [size * (size + 1) // 2 for size in sizes])


def check_identifiability(
    model: VarianceModel, terms: Sequence[RandomTerm], data: DecorrelatedData
) -> None:
    """Check that `data` determine the variances that `model` estimates.

    The average information of a white-noise response is singular where the expected one is.

    Raises
    ------
    DataError
        If there is no residual variation, or the information matrix is singular.
    """
    if data.n_records <= len(data.basis.indices):
        raise DataError(
            f"{data.n_records:g} complete records are too few for {len(data.basis.offsets)} fixed "
            "effects"
        )
    if not data.ols_residual_variance:
        raise DataError("the response is constant, or the fixed effects explain it exactly")
    for term in compress(terms, [item.is_collinear for item in data.terms]):
        raise DataError(f"the random effects {term.formula!r} of {term.name!r} are collinear")
    sizes = [*(term.size for term in data.terms), 1]
    variances = [*(term.unit_variance for term in data.terms), 1.0]
    covariances = [value * np.eye(size) for value, size in zip(variances, sizes, strict=True)]
    scales = expand_to_entries(variances, sizes)
    information = Equations(data, covariances, data.probe).information * np.outer(scales, scales)

    # One response cannot probe all the entries of a covariance matrix with very few levels.
    is_testable = [int(np.count_nonzero(t.record_counts)) >= 2 * t.size for t in data.terms] + [
        True
    ]
    is_diagonal = np.concatenate([np.equal(*np.tril_indices(size)) for size in sizes])
    is_tested = expand_to_entries(model.free_variance_mask, sizes)
    is_tested &= is_diagonal | expand_to_entries(is_testable, sizes)
    names = expand_to_entries(np.array(model.variance_names, dtype=object), sizes)[is_tested]
    information = information[np.ix_(is_tested, is_tested)]
    for name in names[np.diag(information) <= _SINGULARITY_TOLERANCE]:
        raise DataError(
            f"{name}: no variation between groups remains after the fixed effects: there is only "
            "one group, or the groups are also a fixed effect"
        )
    deviations = np.sqrt(np.diag(information))
    values, vectors = np.linalg.eigh(information / np.outer(deviations, deviations))
    if len(values) and values[0] <= _SINGULARITY_TOLERANCE:
        involved = list(dict.fromkeys(names[np.abs(vectors[:, 0]) > _MIN_NULL_VECTOR_ENTRY]))
        subject = " and ".join(involved) if len(involved) > 1 else f"the entries of {involved[0]}"
        raise DataError(
            f"{subject} are not separately identifiable; that requires distinct groupings, with "
            "more records than effects in some groups or with related individuals, and slopes "
            "on columns that vary within groups"
        )
