"""Reference implementation: a state-space model as one joint Gaussian over all states and cells."""

import numpy as np
from scipy import linalg, stats


def make_random_params(rng, n_states, n_channels):
    def make_covariance(size):
        factor = rng.normal(size=(size, size))
        return factor @ factor.T / size + 0.2 * np.eye(size)

    transitions = rng.normal(size=(n_states, n_states))
    return {
        "transitions": 0.85 * transitions / np.abs(np.linalg.eigvals(transitions)).max(),
        "process_noise": make_covariance(n_states),
        "loadings": rng.normal(size=(n_channels, n_states)),
        "means": rng.normal(size=n_channels),
        "measurement_noise": make_covariance(n_channels),
        "initial_mean": rng.normal(size=n_states),
        "initial_covariance": make_covariance(n_states),
    }


class JointGaussian:
    """The posterior of all states followed by all cells, given the non-NaN cells of `rows`."""

    def __init__(self, params, rows):
        (t, d), k = rows.shape, len(params["transitions"])
        to_states = np.linalg.inv(np.eye(t * k) - np.kron(np.eye(t, k=-1), params["transitions"]))
        to_cells = np.kron(np.eye(t), params["loadings"]) @ to_states
        transform = np.block([[to_states, np.zeros((t * k, t * d))], [to_cells, np.eye(t * d)]])
        noises = [params["process_noise"]] * (t - 1) + [params["measurement_noise"]] * t
        noise_covariance = linalg.block_diag(params["initial_covariance"], *noises)
        offsets = np.r_[params["initial_mean"], np.zeros((t - 1) * k), np.tile(params["means"], t)]
        mean, covariance = transform @ offsets, transform @ noise_covariance @ transform.T

        observed, values = t * k + np.flatnonzero(~np.isnan(rows)), rows[~np.isnan(rows)]
        marginal = covariance[np.ix_(observed, observed)]
        gain = np.linalg.solve(marginal, covariance[observed]).T
        self.log_likelihood = len(observed) and stats.multivariate_normal.logpdf(
            values, mean[observed], marginal
        )
        self.mean = mean + gain @ (values - mean[observed])
        self.covariance = covariance - gain @ covariance[observed]
        self.state_indices = np.arange(t * k).reshape(t, k)
        self.cell_indices = t * k + np.arange(t * d).reshape(t, d)
        self.states, self.cells = self.mean[self.state_indices], self.mean[self.cell_indices]

    def get_covariance(self, indices):
        return self.covariance[np.ix_(indices, indices)]

    def compute_em_update(self):
        """Return the parameters after one EM iteration, computed from raw second moments."""
        mean = np.append(self.mean, 1.0)
        moments = linalg.block_diag(self.covariance, 0.0) + np.outer(mean, mean)

        def fit_regression(outputs, inputs):
            indices, m = np.hstack([outputs, inputs]), outputs.shape[1]
            average = np.mean([moments[np.ix_(row, row)] for row in indices], axis=0)
            coefficients = average[:m, m:] @ np.linalg.inv(average[m:, m:])
            return coefficients, average[:m, :m] - coefficients @ average[m:, :m]

        states = self.state_indices
        transitions, process_noise = fit_regression(states[1:], states[:-1])
        states_and_constant = np.column_stack([states, np.full(len(states), -1)])
        coefficients, measurement_noise = fit_regression(self.cell_indices, states_and_constant)
        return {
            "transitions": transitions,
            "process_noise": process_noise,
            "loadings": coefficients[:, :-1],
            "means": coefficients[:, -1],
            "measurement_noise": measurement_noise,
            "initial_mean": self.states[0],
            "initial_covariance": self.get_covariance(states[0]),
        }
