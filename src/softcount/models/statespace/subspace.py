"""Initial parameters by stochastic subspace identification (canonical variate analysis).

The states are the linear combinations of past observations that have the highest canonical
correlation with future observations. The horizon is the number of past, and of future, steps.
"""

import math

import numpy as np

from softcount.core.types import Array, Params
from softcount.models.statespace.data import SequenceData
from softcount.models.statespace.hankel import compute_whitener

_MAX_HORIZON = 30
_MAX_REGRESSOR_COUNT = 400
_MIN_ROWS_PER_REGRESSOR = 20
_RIDGE = 1e-6
# The estimated process noise is nearly singular, and EM cannot increase the rank of a covariance.
_PROCESS_NOISE_INFLATION = 0.1


def choose_horizon(data: SequenceData, n_states: int) -> int:
    """Return the longest horizon that `data` supports, or the minimum that `n_states` requires."""
    n_channels = data.rows.shape[1]
    n_columns = n_channels + data.input_rows.shape[1]
    regressor_count = min(_MAX_REGRESSOR_COUNT, data.n_steps / _MIN_ROWS_PER_REGRESSOR)
    supported_horizon = min(_MAX_HORIZON, regressor_count / n_columns, data.lengths.max() / 4)
    return max(math.ceil(n_states / n_channels) + 1, int(supported_horizon))


def estimate_subspace_params(
    data: SequenceData, means: Array, scales: Array, n_states: int, horizon: int
) -> Params:
    """Estimate all parameters by canonical variate analysis.

    Without inputs, the states have unit covariance, so the estimated dynamics are stable.

    Parameters
    ----------
    data : SequenceData
    means, scales : ndarray of shape (D,)
        The mean and standard deviation of each channel.
    n_states : int
    horizon : int
        At least ``n_states / D``.

    Returns
    -------
    dict of str to ndarray
    """
    d, k, m = data.rows.shape[1], n_states, data.input_rows.shape[1]
    input_means, input_scales = data.input_rows.mean(axis=0), data.input_rows.std(axis=0)
    locations, all_scales = np.append(means, input_means), np.append(scales, input_scales)
    autocovariances = _compute_autocovariances(data, locations, all_scales, 2 * horizon)
    autocovariances[0] += _RIDGE * np.eye(d + m)
    lags = np.subtract.outer(*[np.arange(2 * horizon)] * 2)
    # A negative lag indexes from the end.
    two_sided = np.concatenate([autocovariances, autocovariances[:0:-1].mT])
    toeplitz = two_sided[lags].swapaxes(1, 2).reshape(2 * horizon * (d + m), -1)
    indices = np.arange(len(toeplitz)).reshape(2 * horizon, d + m)
    past, next_past = indices[:horizon].ravel(), indices[1 : horizon + 1].ravel()
    future, future_inputs = indices[horizon:, :d].ravel(), indices[horizon:, d:].ravel()
    # The states summarize what the past adds to the future inputs' prediction of the future.
    slopes = np.linalg.solve(
        toeplitz[np.ix_(future_inputs, future_inputs)], toeplitz[future_inputs]
    )
    partial = toeplitz - toeplitz[:, future_inputs] @ slopes
    past_whitener, future_whitener = (
        compute_whitener(partial[np.ix_(i, i)]) for i in (past, future)
    )
    directions = np.linalg.svd(future_whitener @ partial[np.ix_(future, past)] @ past_whitener.T)[2]

    # Regress the next state and the channels on the state and the inputs.
    regressors, responses = np.zeros((k + m, len(toeplitz))), np.zeros((k + d, len(toeplitz)))
    regressors[:k, past] = responses[:k, next_past] = directions[:k] @ past_whitener
    regressors[k:, future_inputs[:m]], responses[k:, future[:d]] = np.eye(m), np.eye(d)
    gram, cross = regressors @ toeplitz @ regressors.T, responses @ toeplitz @ regressors.T
    coefficients = np.linalg.solve(gram, cross.T).T
    noise = responses @ toeplitz @ responses.T - coefficients @ cross.T
    noise = (noise + noise.T) / 2
    coefficients[k:] *= scales[:, None]
    coefficients[:, k:] /= input_scales
    transitions, input_gains = coefficients[:k, :k], coefficients[:k, k:]
    state_mean = np.linalg.solve(np.eye(k) - transitions, input_gains @ input_means)
    params = {
        "transitions": transitions,
        "process_noise": noise[:k, :k] + _PROCESS_NOISE_INFLATION * np.diag(np.diag(noise)[:k]),
        "loadings": coefficients[k:, :k],
        "means": means - coefficients[k:] @ np.append(state_mean, input_means),
        "measurement_noise": noise[k:, k:] * np.outer(scales, scales),
        "initial_mean": state_mean,
        "initial_covariance": gram[:k, :k],
    }
    return (
        params | {"input_gains": input_gains, "feedthrough": coefficients[k:, k:]} if m else params
    )


def _compute_autocovariances(data: SequenceData, means: Array, scales: Array, n_lags: int) -> Array:
    """Estimate E[y[t + lag] y[t]ᵀ] of the standardized channels and inputs, for each lag.

    Missing values act as additional white noise.
    """
    n_channels = len(means)
    sums, observed_counts = np.zeros((n_lags, n_channels, n_channels)), np.zeros(n_channels)
    for batch in data.batches:
        rows, n_steps = np.concatenate([batch.rows, batch.input_rows], axis=2), batch.rows.shape[1]
        observed_counts += batch.weight * len(rows) * np.sum(~np.isnan(rows[0]), axis=0)
        rows = np.nan_to_num((rows - means) / scales)
        for lag in range(min(n_lags, n_steps)):
            leading, lagged = rows[:, lag:], rows[:, : n_steps - lag]
            products = leading.reshape(-1, n_channels).T @ lagged.reshape(-1, n_channels)
            sums[lag] += batch.weight * products
    return sums * data.n_steps / np.outer(observed_counts, observed_counts)
