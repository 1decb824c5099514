"""The weight of unlabelled sequences in semi-supervised training."""

from typing import Literal

import numpy as np
import pandas as pd

from softcount.data.inputs import FitInputs

# The total weight of unlabelled text relative to the labelled tokens. An HMM is a poor language
# model: if plain text dominates the objective, the states represent topics instead of tags.
_UNLABELLED_TEXT_RATIO = 0.02


def resolve_unlabelled_weight(
    setting: float | Literal["auto"], inputs: FitInputs, is_text: bool
) -> float:
    """Determine the weight of each sequence that has no label.

    Parameters
    ----------
    setting : float or "auto"
        The `unlabelled_weight` of the estimator.
    inputs : FitInputs
    is_text : bool
        Whether a family has an open vocabulary. If not, "auto" is 1.

    Returns
    -------
    float
        1 unless there are both labelled and unlabelled sequences.
    """
    if inputs.labels is None or (lengths := inputs.lengths) is None:
        return 1.0
    first_rows = np.cumsum(lengths) - lengths
    label_counts = np.add.reduceat(pd.notna(inputs.labels), first_rows, dtype=int)
    if label_counts.all() or not label_counts.any():
        return 1.0
    if setting != "auto":
        return float(setting)
    if not is_text:
        return 1.0
    weights = np.ones(len(lengths)) if inputs.weights is None else inputs.weights
    labelled_ratio = (weights @ label_counts) / (weights @ (lengths * (label_counts == 0)))
    return min(1.0, _UNLABELLED_TEXT_RATIO * float(labelled_ratio))
