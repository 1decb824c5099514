"""New values in a numeric column that was constant in training, for inference on new data.

Such a column carries no information about the component. Its variance is tiny, however, so another
value would outweigh every other column.
"""

from dataclasses import replace

import numpy as np

from softcount.core.types import Params
from softcount.data.encoded import EncodedData
from softcount.families.elliptical import EllipticalFamily
from softcount.families.factor_analyzer import FactorAnalyzer
from softcount.models.components.model import AnyComponentModel

# Relative to the column's scale. A mean differs by more only after `fixed` or `partial_fit`.
_MEAN_TOLERANCE = 1e-9


def restore_constants(model: AnyComponentModel, params: Params, data: EncodedData) -> EncodedData:
    """Replace each new value of a constant column by the constant.

    The row's `log_offsets` receive the Gaussian log-density ratio of the two values, under the
    largest variance of any component, so the row still scores as an outlier.

    Parameters
    ----------
    model : ComponentModel
    params : dict of str to ndarray
    data : EncodedData

    Returns
    -------
    EncodedData
    """
    for index, (group, family_params) in enumerate(model.emission.iter_groups(params)):
        if not isinstance(family := group.family, EllipticalFamily | FactorAnalyzer):
            continue
        statistics = family.statistics_
        if not statistics.is_constant.any():
            continue
        moments, rows = family.get_moments(family_params), data.encoded_groups[index]
        mean_errors = np.abs(moments.means - statistics.location).max(axis=0) / statistics.scale
        columns = np.flatnonzero(statistics.is_constant & (mean_errors < _MEAN_TOLERANCE))
        constants = statistics.location[columns]
        deviations = np.nan_to_num(rows[:, columns] - constants)
        if not deviations.any():
            continue
        rows = rows.copy()  # The rows may be the caller's array.
        rows[:, columns] = np.where(deviations == 0, rows[:, columns], constants)
        offsets = -(deviations**2 / (2 * moments.variances[:, columns].max(axis=0))).sum(axis=1)
        data = replace(
            data,
            encoded_groups=(*data.encoded_groups[:index], rows, *data.encoded_groups[index + 1 :]),
            log_offsets=offsets if data.log_offsets is None else offsets + data.log_offsets,
        )
    return data
