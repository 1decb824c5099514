"""The E-step and M-step of a linear Gaussian state-space model."""

import copy
from collections.abc import Hashable, Mapping, Sequence
from typing import Self

import numpy as np

from softcount.core.domains import Covariance, Real
from softcount.core.errors import DataError, Option
from softcount.core.parameter_space import Fixed, ParameterSpace
from softcount.core.types import Array, Params, Rng, Stats
from softcount.engine.model import Model
from softcount.families.covariance.constraints import clip_eigenvalues, optimize_free_entries
from softcount.models.statespace.channels import ChannelStatistics
from softcount.models.statespace.data import SequenceBatch, SequenceData
from softcount.models.statespace.gradient import REGRESSIONS, compute_regression_gradients
from softcount.models.statespace.kalman import KalmanFilter
from softcount.models.statespace.mean_kernels import propagate_states
from softcount.models.statespace.mode_check import CheckedModes, ModeCheck, ReferenceModes
from softcount.models.statespace.modes import Modes, compute_poles
from softcount.models.statespace.state_covariance import (
    SemidefiniteCovariance,
    compute_precision,
    factorize_covariance,
    inflate_variances,
    is_singular,
)
from softcount.models.statespace.subspace import choose_horizon, estimate_subspace_params
from softcount.models.statespace.time_base import TimeBase

_INITIAL_STATE_PARAMS = ("initial_mean", "initial_covariance")
_BASIS_DEPENDENT_PARAMS = (
    "transitions",
    "process_noise",
    "loadings",
    "input_gains",
    *_INITIAL_STATE_PARAMS,
)
_NOISE_PARAMS = ("process_noise", "measurement_noise")
# The scale of the states is arbitrary, so their floor only keeps rounded variances positive.
_RELATIVE_STATE_VARIANCE_FLOOR = 1e-14
# A constant state is nearly collinear with the intercept. A floor on the Gram matrix shortens a
# step that rounding error would otherwise dominate, and does not change any fixed point.
_RELATIVE_GRAM_FLOOR = 1e-7


class StateSpaceModel(Model):
    """A linear Gaussian state-space model, whose M-step is three linear regressions.

    Parameters
    ----------
    n_states : int
    channels : ChannelStatistics
    init, fixed
        As for `ParameterSpace`.
    learn_initial : bool, default False
        If False, the distribution of the first state retains its starting value.
    input_scales : sequence of float, optional
        The standard deviation of each measured input.

    Attributes
    ----------
    input_columns : list of hashable
        The training columns that hold the inputs; none if they were passed separately.
    time_base : TimeBase
    mode_check : ModeCheck or None
        Set during a fit that estimates the transitions.
    reference_modes : ReferenceModes or None
        The modes of the training data, if they were identified.
    """

    space: ParameterSpace
    input_columns: Sequence[Hashable] = ()
    time_base = TimeBase()
    mode_check: ModeCheck | None = None
    reference_modes: ReferenceModes | None = None

    def __init__(
        self,
        n_states: int,
        channels: ChannelStatistics,
        init: Mapping[str, object] | None,
        fixed: Fixed = (),
        learn_initial: bool = False,
        input_scales: Sequence[float] = (),
    ) -> None:
        self.n_states, self.n_channels = n_states, len(channels.means)
        self.channels = channels
        self.learn_initial = learn_initial
        self.unestimated_names = () if learn_initial else tuple(_INITIAL_STATE_PARAMS)
        k, d, row_scales = n_states, self.n_channels, channels.scales[:, None]
        domains = {
            "transitions": Real((k, k)),
            "process_noise": SemidefiniteCovariance((k, k)),
            "loadings": Real((d, k), row_scales),
            "means": Real((d,), channels.scales),
            "measurement_noise": Covariance((d, d), row_scales),
            "initial_mean": Real((k,)),
            "initial_covariance": SemidefiniteCovariance((k, k)),
        }
        self.n_inputs = m = len(input_scales)
        if m:
            domains["input_gains"] = Real((k, m), 1 / np.array(input_scales))
            domains["feedthrough"] = Real((d, m), row_scales / np.array(input_scales))
        self.space = ParameterSpace(domains, init, fixed)

    def check_singular_noise(self) -> None:
        """Raise a `DataError` for a singular `process_noise` under which EM cannot estimate."""
        initial_params = self.space.initial_params
        if not is_singular(noise := initial_params.get("process_noise", np.eye(1))):
            return
        for name in ("transitions", "input_gains"):
            if name in self.space.uninitialized_names:
                raise DataError(
                    f"process_noise is singular, so EM cannot estimate {name} for the states "
                    "without noise; give it in ",
                    Option("init"),
                )
        block = np.ix_(*[np.diag(noise) > 0] * 2)
        fixed_mask = self._get_fixed_mask("process_noise")[block]
        if fixed_mask.any() and not fixed_mask.all() and is_singular(noise[block]):
            raise DataError(
                "process_noise has perfectly correlated entries, so ",
                Option("fixed"),
                " must include all of them or none",
            )

    def to_fitted_model(self, params: Params) -> Self:
        """Return a copy without training data, with their modes if `params` have any to check."""
        model = copy.copy(self)
        if self.mode_check and len(compute_poles(params["transitions"])):
            model.reference_modes = self.mode_check.reference
        model.mode_check = None
        return model

    def check_modes(self, params: Params, channel_names: Sequence[Hashable]) -> CheckedModes:
        """Compute the modes of `params`, and compare them with those of the training data."""
        rate = self.time_base.sampling_rate
        modes, poles = (
            Modes.from_params(params, rate, channel_names),
            compute_poles(params["transitions"]),
        )
        return CheckedModes.from_modes(modes, poles, self.reference_modes, rate)

    def count_free_params(self) -> int:
        """Return the number of free entries, capped at the number of identifiable parameters.

        The likelihood is invariant to a change of the state basis, and it does not determine the
        process noise uniquely.
        """
        k, d = self.n_states, self.n_channels
        free_count = self.space.n_free
        identifiable_count = k * d + min(k * d, k * (k + 1) // 2) + d * (d + 3) // 2
        identifiable_count += (k + d) * self.n_inputs
        if self.learn_initial:
            identifiable_count += k * (k + 3) // 2
        else:
            for name in _INITIAL_STATE_PARAMS:
                free_count -= self.space.domains[name].count_free(self._get_fixed_mask(name))
        return min(free_count, identifiable_count)

    def n_observations(self, data: SequenceData) -> float:
        """Return the weighted number of steps."""
        return data.n_steps

    def shards(self, data: SequenceData) -> Sequence[SequenceBatch]:
        """Return the batches of sequences that have the same filter covariances."""
        return data.batches

    def start(self, data: SequenceData, rng: Rng) -> Params:
        """Return the subspace estimate for the default horizon."""
        return self.estimate_start(data, choose_horizon(data, self.n_states))

    def estimate_start(self, data: SequenceData, horizon: int) -> Params:
        """Return the subspace estimate for `horizon`, overridden by the values in `init`."""
        means, scales = self.channels.means, self.channels.scales
        initial_params = self.space.initial_params
        params = estimate_subspace_params(data, means, scales, self.n_states, horizon)
        if initial_params.keys() & _BASIS_DEPENDENT_PARAMS:
            # `init` uses another state basis than the estimate, so use values that suit any basis.
            loadings = initial_params.get("loadings", params["loadings"])
            state_variance = np.sum(scales**2) / (np.sum(loadings**2) or 1.0)
            identity = np.eye(self.n_states)
            offset = means - initial_params.get("means", means)
            params |= {
                "process_noise": 0.1 * state_variance * identity,
                "measurement_noise": np.diag(scales**2) / 2,
                "initial_mean": np.linalg.lstsq(loadings, offset)[0],
                "initial_covariance": state_variance * identity,
            }
            if self.n_inputs:
                params["input_gains"] = np.zeros_like(params["input_gains"])
        return params | initial_params

    def e_step(self, params: Params, shard: SequenceBatch) -> tuple[Stats, float]:
        """Return the weighted `KalmanFilter.compute_stats` and log-likelihood of a batch."""
        kalman_filter = KalmanFilter(params, shard, reuse_buffers=True)
        stats = {
            name: shard.weight * value for name, value in kalman_filter.compute_stats().items()
        }
        return stats, shard.weight * float(kalman_filter.log_likelihoods.sum())

    def m_step(self, stats: Stats, params: Params) -> Params:
        """Update the coefficients and the noise covariance of each regression."""
        updated = dict(params)
        for regression in REGRESSIONS[: 2 + self.learn_initial]:
            updated |= self._fit_regression(stats, params, *regression)
        return updated

    def compute_gradient(self, params: Params, stats: Stats) -> Params:
        """Return the gradient of the log-likelihood, from the E-step at `params`."""
        return compute_regression_gradients(params, stats, 2 + self.learn_initial)

    def project(self, params: Params) -> Params:
        """Apply the variance floors and the fixed entries.

        Raises
        ------
        numpy.linalg.LinAlgError
            If the fixed entries make a covariance indefinite, which rejects the extrapolation.
        """
        noises = {
            name: self._apply_floor(name, params[name], params[name]) for name in _NOISE_PARAMS
        }
        params = self.space.project(params | noises)
        np.linalg.cholesky(params["measurement_noise"])
        for name in ("process_noise", "initial_covariance"):
            np.linalg.cholesky(inflate_variances(params[name]))
        if self.learn_initial:
            return params
        initial_params = self.space.initial_params
        return params | {
            name: initial_params.get(name, params[name]) for name in _INITIAL_STATE_PARAMS
        }

    def _get_fixed_mask(self, name: str) -> Array:
        shape = self.space.domains[name].shape
        return self.space.fixed_masks.get(name, np.zeros(shape, dtype=bool))

    def _fit_regression(
        self,
        stats: Stats,
        params: Params,
        regression: str,
        coefficient_names: list[str],
        noise_name: str,
    ) -> Params:
        """Update one regression. `coefficient_names` are the column blocks of its coefficients."""
        count, gram, cross, scatter = (
            stats[f"{regression}_{name}"] for name in ("count", "gram", "cross", "scatter")
        )
        if not count:
            return {}
        coefficient_names = [name for name in coefficient_names if name in params]
        free_mask = ~np.column_stack([self._get_fixed_mask(name) for name in coefficient_names])
        floored_gram = clip_eigenvalues(gram, _RELATIVE_GRAM_FLOOR * _replace_zeros(np.diag(gram)))
        step = _solve_normal_equations(floored_gram, cross, params[noise_name], free_mask)
        widths = [params[name].size // len(step) for name in coefficient_names]
        blocks = np.split(step, np.cumsum(widths)[:-1], axis=1)
        updated = {
            name: params[name] + block.reshape(params[name].shape)
            for name, block in zip(coefficient_names, blocks, strict=True)
        }
        reduction = step @ (cross - step @ gram / 2).T
        covariance = (scatter - reduction - reduction.T) / count
        covariance = (covariance + covariance.T) / 2
        updated[noise_name] = self._constrain_noise(noise_name, covariance, params[noise_name])
        return updated

    def _constrain_noise(self, name: str, covariance: Array, previous: Array) -> Array:
        """Return the M-step of a noise covariance, given its unconstrained estimate."""
        fixed_mask = self._get_fixed_mask(name)
        if fixed_mask.all():
            return previous
        covariance = self._apply_floor(name, covariance, previous)
        if not fixed_mask.any():
            return covariance
        fixed_mask, off_diagonal = fixed_mask | fixed_mask.T, ~np.eye(len(previous), dtype=bool)
        # The variances of a diagonal matrix are estimated independently, in closed form.
        if not fixed_mask[off_diagonal].all() or previous[off_diagonal].any():
            block = np.ix_(*[np.diag(previous) > 0] * 2)
            if not fixed_mask[block].all():
                covariance[block] = optimize_free_entries(
                    previous[block], covariance[block], fixed_mask[block]
                )
        return np.where(fixed_mask, previous, covariance)

    def _apply_floor(self, name: str, covariance: Array, reference: Array) -> Array:
        if name == "measurement_noise":
            return clip_eigenvalues(covariance, self.channels.noise_floors)
        block = np.ix_(*[np.diag(reference) > 0] * 2)  # A variance of 0 stays 0.
        floors = _RELATIVE_STATE_VARIANCE_FLOOR * np.diag(reference[block])
        floored = np.zeros_like(covariance)
        floored[block] = clip_eigenvalues(covariance[block], floors)
        return floored


def sample_sequence(params: Params, input_rows: Array, rng: Rng) -> tuple[Array, Array]:
    """Draw the response to `input_rows` (T, M), and return its rows (T, D) and states (T, K)."""
    n_steps = len(input_rows)

    def draw_noise(covariance_name: str, count: int) -> Array:
        factor = factorize_covariance(params[covariance_name])
        return rng.standard_normal((count, len(factor))) @ factor.T

    states = draw_noise("process_noise", n_steps)
    states[:1] = params["initial_mean"] + draw_noise("initial_covariance", 1)
    state_effects, row_effects = compute_input_effects(params, input_rows)
    states[1:] += state_effects[:-1]
    propagate_states(params["transitions"].copy(), states)
    rows = params["means"] + states @ params["loadings"].T + row_effects
    return rows + draw_noise("measurement_noise", n_steps), states


def compute_input_effects(params: Params, input_rows: Array) -> tuple[Array, Array]:
    """Return what `input_rows` (T, M) add to the next states (T, K) and to the rows (T, D)."""
    d, k = params["loadings"].shape
    return (
        input_rows @ params.get("input_gains", np.empty((k, 0))).T,
        input_rows @ params.get("feedthrough", np.empty((d, 0))).T,
    )


def compute_unforced_rows(params: Params, data: SequenceData) -> Array:
    """Return one sequence with its missing cells imputed, minus its response to the inputs."""
    rows = KalmanFilter(params, data.batches[0]).compute_expected_rows()[0]
    state_effects, row_effects = compute_input_effects(params, data.input_rows)
    states = np.vstack([np.zeros_like(state_effects[:1]), state_effects[:-1]])
    propagate_states(params["transitions"].copy(), states)
    return rows - states @ params["loadings"].T - row_effects


def _replace_zeros(values: Array) -> Array:
    return np.where(values > 0, values, 1.0)


def _solve_normal_equations(gram: Array, cross: Array, noise: Array, free_mask: Array) -> Array:
    """Return the generalized least-squares step of the coefficients in `free_mask`."""
    step = np.zeros(free_mask.shape)
    if (free_mask == free_mask[0]).all():
        # All outputs have the same inputs, so the solution does not depend on `noise`.
        is_free = free_mask[0]
        step[:, is_free] = np.linalg.solve(gram[is_free][:, is_free], cross[:, is_free].T).T
    else:
        precision, (rows, columns) = compute_precision(noise), np.nonzero(free_mask)
        normal_matrix = precision[np.ix_(rows, rows)] * gram[np.ix_(columns, columns)]
        step[free_mask] = np.linalg.solve(normal_matrix, (precision @ cross)[free_mask])
    return step
