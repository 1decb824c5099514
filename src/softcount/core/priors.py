"""Log priors that families and latent processes share."""

import numpy as np

from softcount.core.types import Array


def compute_dirichlet_log_prior(probabilities: Array, pseudocount: float) -> float:
    """Compute the log-density of a symmetric Dirichlet prior, up to a constant.

    Parameters
    ----------
    probabilities : ndarray
        One or more distributions. Entries that are 0 are structural zeros and are excluded.
    pseudocount : float
        The concentration minus 1.

    Returns
    -------
    float
    """
    return pseudocount and pseudocount * float(np.log(probabilities[probabilities > 0]).sum())
