"""The tables of fit statistics in a report."""

from collections.abc import Mapping
from typing import Any

from softcount.analysis.fit_statistics import compute_fit_statistics
from softcount.core.errors import InputError, suppress_fit_warnings
from softcount.models.irt.estimator import ItemResponse
from softcount.models.mixture.estimator import Mixture
from softcount.models.summary import Section
from softcount.partitioned.sources import is_partitioned

_MAX_PARAMETER_COUNT = 200
_MAX_ROW_COUNT = 200_000


def make_fit_sections(model: object, X: Any, fit_params: Mapping[str, Any]) -> list[Section]:
    """Return the sections of `compute_fit_statistics`, for a small mixture or item model."""
    if X is None or not isinstance(model, Mixture | ItemResponse) or is_partitioned(X):
        return []
    row_count = getattr(model, "n_observations_", 0)
    if model.n_parameters_ > _MAX_PARAMETER_COUNT or row_count > _MAX_ROW_COUNT:
        return []
    try:
        with suppress_fit_warnings():
            return compute_fit_statistics(model, X, **fit_params).summary().displayed_sections
    except InputError:  # The data may be impossible under the model.
        return []
