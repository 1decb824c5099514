"""Stable poles by covariance-driven stochastic subspace identification (SSI).

The Hankel matrix is weighted as in canonical variate analysis, so neither the unit of a channel nor
the amplitude of a mode matters. In its singular vectors, the transition matrix of each model order
is a leading block of one matrix. A physical mode is a pole that many orders share, and whose past
predicts its future better than noise could.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from softcount.core.errors import DataError, Option
from softcount.core.types import Array
from softcount.models.statespace.hankel import HankelMatrices
from softcount.models.statespace.modes import MAX_DAMPING_RATIO, compute_damping_ratios

MIN_ORDER_COUNT = 4
"""The minimum number of model orders that must share a pole."""

_MAX_AUTO_ORDER = 100
_EXTRA_ORDER_COUNT = 20
_MIN_DAMPING_RATIO = -0.002
_MIN_ORDER_FRACTION = 0.3
_MIN_MAC = 0.9
_MAX_SPLIT_Z_SCORE = 2
# Two poles agree within this fraction of their frequency, or of their half-power bandwidth.
_FREQUENCY_TOLERANCE = 0.003
_BANDWIDTH_TOLERANCE = 0.15
_MIN_CORRELATION_OVER_NOISE = 1.1
_MIN_CORRELATION = 0.2
# A pole is part of a filter's edge if all channels change by this much across its resonance.
_MIN_FILTER_SLOPE_DECIBELS = 10
_MAX_UNRESOLVED_DAMPING_RATIO = 0.1
_RESONANCE_HALF_WIDTH_IN_DECAY_RATES = 3


@dataclass(frozen=True, eq=False)
class Realization:
    """State-space models of every order up to N, for all the data and for each of its B blocks.

    Attributes
    ----------
    correlations : ndarray of shape (N,)
        The canonical correlations between past and future.
    noise_correlation : float
        The largest canonical correlation that white noise would have.
    transitions, identities : ndarray of shape (B, N, N)
        The terms that sum to the transition matrix, and to the identity.
    loadings : ndarray of shape (B, D, N)
    autoregression : ndarray of shape (H, D, D)
        As in `HankelMatrices`, without the inputs.
    """

    correlations: Array
    noise_correlation: float
    transitions: Array
    identities: Array
    loadings: Array
    autoregression: Array

    @classmethod
    def from_hankel(cls, hankel: HankelMatrices, max_order: int | None) -> Self:
        """Decompose `hankel`. By default, the order exceeds that of the significant states."""
        d, blocks = hankel.channel_basis.shape[1], hankel.blocks
        weighted = hankel.future_whitener @ blocks.sum(axis=0)[:-d]
        left, correlations, right = np.linalg.svd(weighted, full_matrices=False)
        noise = sum(math.sqrt(size / hankel.window_count) for size in weighted.shape)
        rank = int(np.count_nonzero(correlations > 1e-6))
        if max_order is None:
            state_count = int(np.count_nonzero(correlations > noise))
            max_order = min(max(2 * state_count, state_count + _EXTRA_ORDER_COUNT), _MAX_AUTO_ORDER)
        n = min(max_order, rank)
        scales = correlations[:n] ** -0.5
        to_state = (left[:, :n] * scales).T @ hankel.future_whitener
        reduced = blocks @ (right[:n].T * scales)
        transitions, identities = to_state @ reduced[:, d:], to_state @ reduced[:, :-d]
        autoregression = hankel.autoregression[..., :d]
        return cls(correlations[:n], noise, transitions, identities, reduced[:, :d], autoregression)

    def is_filter_edge(self, pole: complex) -> bool:
        """Return whether `pole` lies on a steep slope of every channel's spectrum, not on a peak.

        High-pass and anti-aliasing filters have stable poles, which are not modes of the structure.
        """
        horizon, n_channels, _ = self.autoregression.shape
        if pole.imag * horizon < np.pi:  # The autoregression cannot resolve so low a frequency.
            return -pole.real > _MAX_UNRESOLVED_DAMPING_RATIO * abs(pole)
        half_width = max(-_RESONANCE_HALF_WIDTH_IN_DECAY_RATES * pole.real, 1 / horizon)
        frequencies = np.clip(pole.imag + half_width * np.array([-1, 0, 1]), 0, np.pi)
        phases = np.exp(1j * np.outer(frequencies, np.arange(-horizon, 0)))
        polynomials = np.eye(n_channels) - np.tensordot(phases, self.autoregression, 1)
        log_gains = -np.linalg.slogdet(polynomials)[1] / n_channels
        below, centre, above = 20 / np.log(10) * log_gains
        # The autoregression overshoots at a sharp edge, in proportion to its height.
        slope, peak = abs(below - above), centre - max(below, above)
        return bool(slope > _MIN_FILTER_SLOPE_DECIBELS and peak < 3 + 0.1 * slope)


@dataclass(frozen=True, eq=False)
class PoleEstimate:
    """One mode. `pole` is the logarithm of an eigenvalue of the transition matrix.

    Attributes
    ----------
    pole : complex
    shape : complex ndarray of shape (D,)
    pole_deviations, shape_deviations : complex ndarray of shapes (B,) and (B, D)
        The first-order contribution of each block to the error. Their squares sum to its variance.
    member_indices : ndarray of int
        The poles of the diagram that belong to this mode.
    """

    pole: complex
    shape: Array
    pole_deviations: Array
    shape_deviations: Array
    member_indices: Array

    def is_same_mode(self, other: Self) -> bool:
        """Return whether neither shape nor frequency separates the two, as when a pole splits."""
        norms = np.linalg.norm(self.shape) * np.linalg.norm(other.shape)
        error = np.linalg.norm([self.pole_deviations.imag, other.pole_deviations.imag])
        tolerance = min(_MAX_SPLIT_Z_SCORE * float(error), -min(self.pole.real, other.pole.real))
        is_similar = abs(np.vdot(self.shape, other.shape) / norms) ** 2 > _MIN_MAC
        return bool(is_similar and abs(self.pole.imag - other.pole.imag) < tolerance)


class StabilisationDiagram:
    """The P lightly damped poles of a range of model orders.

    Parameters
    ----------
    realization : Realization
    orders : sequence of int, optional
        By default, the even orders of `realization`, or all of them if there are few.

    Attributes
    ----------
    orders : ndarray of int, shape (P,)
    poles : complex ndarray of shape (P,)
        Logarithms of eigenvalues, with positive imaginary parts.
    shapes : complex ndarray of shape (P, D)
        With unit norm.
    """

    def __init__(self, realization: Realization, orders: Sequence[int] | None = None) -> None:
        self._realization = realization
        self._transitions = realization.transitions.sum(axis=0)
        self._loadings = realization.loadings.sum(axis=0)
        max_order = len(self._transitions)
        if orders is None:
            orders = range(2, max_order + 1, 2 if max_order > _EXTRA_ORDER_COUNT else 1)
        elif max(orders) > max_order:
            raise DataError(
                Option("orders"),
                f" includes {max(orders)}, but the data support at most {max_order} states",
            )
        self._order_count = len(orders)
        # Order 0 gives empty arrays of the right types.
        columns = zip(*map(self._compute_poles, [0, *orders]), strict=True)
        self.orders, self.poles, self.shapes, self._correlations = map(np.concatenate, columns)

    def find_modes(self) -> list[PoleEstimate]:
        """Cluster the significant poles, and return the stable clusters by ascending frequency."""
        poles, min_count = self.poles, max(MIN_ORDER_COUNT, _MIN_ORDER_FRACTION * self._order_count)
        tolerances = np.maximum(
            _FREQUENCY_TOLERANCE * np.abs(poles), _BANDWIDTH_TOLERANCE * -2 * poles.real
        )
        distances = np.abs(poles[:, None] - poles) / tolerances[:, None]
        is_similar = np.abs(self.shapes @ self.shapes.conj().T) ** 2 > _MIN_MAC
        is_neighbour = (distances < 1) & is_similar
        threshold = _MIN_CORRELATION_OVER_NOISE * self._realization.noise_correlation
        is_available, modes = self._correlations > max(threshold, _MIN_CORRELATION), []
        while is_available.any():
            centre = np.argmax(is_available * np.count_nonzero(is_neighbour & is_available, axis=1))
            candidates = np.flatnonzero(is_neighbour[centre] & is_available)
            if len(candidates) < min_count:
                break
            # A model has each mode once, so a second pole of the same order is another mode.
            candidates = candidates[np.argsort(distances[centre, candidates])]
            members = candidates[np.unique(self.orders[candidates], return_index=True)[1]]
            is_available[members] = False
            if len(members) >= min_count:
                modes.append(self._estimate_mode(members))
                is_same_mode = (distances[centre] < 3) & is_similar[centre]
                is_available &= ~is_same_mode | np.isin(self.orders, self.orders[members])
        modes = [mode for mode in modes if not self._realization.is_filter_edge(mode.pole)]
        modes.sort(key=lambda mode: -len(mode.member_indices))
        distinct = [m for i, m in enumerate(modes) if not any(map(m.is_same_mode, modes[:i]))]
        return sorted(distinct, key=lambda mode: abs(mode.pole))

    def _decompose_hankel(self, order: int) -> tuple[Array, Array, Array]:
        """Return the eigenvalues, and the right (columns) and left (rows) eigenvectors."""
        eigenvalues, right = np.linalg.eig(self._transitions[:order, :order])
        return eigenvalues.astype(complex), right, np.linalg.inv(right)

    def _compute_poles(self, order: int) -> tuple[Array, Array, Array, Array]:
        """Return the order, value, shape and past-future correlation of each resonant pole."""
        eigenvalues, right, left = self._decompose_hankel(order)
        indices = np.flatnonzero(eigenvalues.imag > 0)
        poles = np.log(eigenvalues[indices])
        damping_ratios = compute_damping_ratios(poles)
        is_resonant = (damping_ratios > _MIN_DAMPING_RATIO) & (damping_ratios < MAX_DAMPING_RATIO)
        right, left = right[:, indices[is_resonant]].T, left[indices[is_resonant]]
        shapes = right @ self._loadings[:, :order].T
        variances = 1 / self._realization.correlations[:order]
        correlations = ((np.abs(left) ** 2 @ variances) * (np.abs(right) ** 2 @ variances)) ** -0.5
        shapes = shapes / np.linalg.norm(shapes, axis=1, keepdims=True)
        return np.full(len(shapes), order), poles[is_resonant], shapes, correlations

    def _estimate_mode(self, members: Array) -> PoleEstimate:
        """Take the medoid of `members`, and perturb its eigenvalue problem by each block."""
        poles = self.poles[members]
        medoid = members[np.abs(poles[:, None] - poles).sum(axis=1).argmin()]
        n, realization = self.orders[medoid], self._realization
        eigenvalues, right, left = self._decompose_hankel(n)
        index = np.abs(eigenvalues - np.exp(self.poles[medoid])).argmin()
        eigenvalue, vector = eigenvalues[index], right[:, index]
        pencils = (
            realization.transitions[:, :n, :n] - eigenvalue * realization.identities[:, :n, :n]
        )
        residuals = pencils @ vector @ left.T
        separations = np.where(np.arange(n) == index, np.inf, eigenvalue - eigenvalues)
        loadings = self._loadings[:, :n]
        shape_deviations = realization.loadings[:, :, :n] @ vector
        shape_deviations += (residuals / separations) @ (loadings @ right).T
        return PoleEstimate(
            self.poles[medoid],
            loadings @ vector,
            residuals[:, index] / eigenvalue,
            shape_deviations,
            members,
        )
