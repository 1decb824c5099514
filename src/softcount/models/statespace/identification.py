"""`identify_modes`: operational modal analysis without a model order."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from itertools import compress
from numbers import Integral
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from softcount.core.errors import DataError, issue_warning
from softcount.core.formatting import format_list
from softcount.core.types import Array
from softcount.core.validation import check_argument, check_integer, check_positive
from softcount.models.statespace.bands import StableModes
from softcount.models.statespace.channels import ChannelStatistics
from softcount.models.statespace.estimator import StateSpace
from softcount.models.statespace.modes import (
    ModalParameters,
    compute_damping_ratios,
    compute_frequencies,
    estimate_spectrum,
    normalize_shapes,
)
from softcount.models.statespace.sensor_errors import RepairedData, repair_channels
from softcount.models.statespace.stabilisation import MIN_ORDER_COUNT, PoleEstimate
from softcount.models.statespace.summary import make_shape_sections
from softcount.models.summary import Section, Summary
from softcount.runtime.threads import use_threads

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from softcount.models.drawing import Picture

_MAX_ORDER = 200
_MAX_CLIPPED_FRACTION = 0.25


@dataclass(frozen=True, eq=False)
class IdentifiedModes(ModalParameters):
    """The M modes that are stable across model orders, by ascending frequency.

    Attributes
    ----------
    frequencies, damping_ratios, shapes, scaled_shapes, channels
        As for `ModalParameters`.
    frequency_standard_errors, damping_ratio_standard_errors : ndarray of shape (M,)
    shape_standard_errors : ndarray of shape (M, D)
        The root mean square of the complex error of each entry of `shapes`.
    poles : DataFrame
        The stabilisation diagram: `order`, `frequency`, `damping_ratio`, and the number of the
        `mode` that the pole belongs to, or 0.
    spectrum : Series
        Welch's estimate of the mean power density of the standardized channels, by frequency.
    sampling_rate : float
    frequency_unit : str
    n_observations : int
    notes : list of str
        The warnings about stuck and clipped samples, and pure tones.
    """

    frequency_standard_errors: Array
    damping_ratio_standard_errors: Array
    shape_standard_errors: Array = field(repr=False)
    poles: pd.DataFrame = field(repr=False)
    spectrum: pd.Series = field(repr=False)
    sampling_rate: float = field(repr=False)
    frequency_unit: str = field(repr=False)
    n_observations: int = field(repr=False)
    notes: list[str] = field(repr=False)

    @property
    def table(self) -> pd.DataFrame:
        """One row for each mode: its estimates, their standard errors and its number of orders."""
        columns = {
            "frequency": self.frequencies,
            "frequency_se": self.frequency_standard_errors,
            "damping_ratio": self.damping_ratios,
            "damping_ratio_se": self.damping_ratio_standard_errors,
            "order_count": np.bincount(self.poles["mode"], minlength=1)[1:],
        }
        return pd.DataFrame(columns, self.mode_index)

    def to_frame(self) -> pd.DataFrame:
        """Return `table`, with the magnitude and the phase of each channel in `scaled_shapes`."""
        shapes = (
            self.shape_magnitudes.add_prefix("magnitude_"),
            self.shape_phases.add_prefix("phase_"),
        )
        return pd.concat([self.table, *shapes], axis=1)

    def summary(self) -> Summary:
        """Tabulate the modes and their shapes."""
        count, statistics = len(self.frequencies), {"n_observations": self.n_observations}
        title = f"{count} stable mode{'s' * (count != 1)}"
        caption = (
            f"Frequencies are in {self.frequency_unit}; se is a standard error. The order count is "
            "the number of model orders that have the mode."
        )
        sections = [Section("modes", "Modes", self.table, caption), *make_shape_sections(self)]
        return Summary(title, statistics, sections if count else [], self.notes)

    def pictures(self, X: object = None, /) -> list["Picture"]:
        """Return the panels of `plot`. `X` is ignored, because the result holds its spectrum."""
        from softcount.models.statespace.plots import make_diagram_picture, make_shape_pictures

        diagram = make_diagram_picture(self, self.poles, self.spectrum, self.frequency_unit)
        return [diagram, *make_shape_pictures(self)]

    def plot(self) -> "Figure":
        """Draw the stabilisation diagram and the mode shapes."""
        from softcount.models.drawing import stack_pictures

        return stack_pictures(self.pictures())


def identify_modes(
    X: object,
    sampling_rate: float | None = None,
    orders: Sequence[int] | int | Literal["auto"] = "auto",
    *,
    horizon: int | None = None,
    **fit_params: Any,
) -> IdentifiedModes:
    """Find the vibration modes of a structure, by stochastic subspace identification.

    Parameters
    ----------
    X : array-like or frame of shape (n_steps, D), or a list of them
        The response, as for `StateSpace.fit`. The channels may have different units.
    sampling_rate : float, optional
        Steps per second. By default, that of the time column, or else 1.
    orders : sequence of int, int or "auto", default "auto"
        The numbers of states to compare; one number selects the even orders up to it. "auto" goes
        to twice the number of significant states, and at most to 100.
    horizon : int, optional
        The number of block rows of the Hankel matrix. By default, up to 240 divided by D, and the
        low frequencies are identified from decimated data.
    **fit_params
        `lengths`, `groups`, `sample_weight` and `inputs`, as for `StateSpace.fit`.

    Returns
    -------
    IdentifiedModes

    Raises
    ------
    DataError
        If the data are invalid, constant, or too short for `orders` or `horizon`.
    """
    if sampling_rate is not None:
        check_positive("sampling_rate", sampling_rate)
    order_list = _parse_orders(orders)
    inputs = StateSpace().read_inputs(X, **fit_params)
    for warning in inputs.column_roles.format_warnings():
        issue_warning(warning)
    data, time_base, _ = inputs.encode_training_data(sampling_rate)
    repaired = repair_channels(data)
    data = repaired.data
    scales = ChannelStatistics.from_data(data).scales
    if horizon is not None:
        check_integer("horizon", horizon, minimum=2)
    with use_threads(1):
        if horizon is None:
            modes = StableModes.from_data(data, order_list)
        else:
            modes = StableModes.from_horizon(data, horizon, order_list)
    if modes is None:
        raise DataError(
            f"the data are too short to identify modes: {len(data.rows):,} steps of {len(scales)} "
            f"channels, and {data.lengths.max():,} in the longest sequence; pass one row for each "
            "step and one column for each channel"
        )
    modes = modes.remove_tones(data)
    estimates = modes.estimates
    rate, shape = time_base.sampling_rate, (len(estimates), len(scales))
    poles = np.array([estimate.pole for estimate in estimates], dtype=complex)
    shapes = np.reshape([estimate.shape for estimate in estimates], shape) + 0j
    pole_errors = np.reshape([_compute_pole_errors(e, rate) for e in estimates], (-1, 2))
    frequencies = compute_frequencies(poles, rate)
    rows = np.nan_to_num((data.take_longest(1).rows - np.nanmean(data.rows, axis=0)) / scales)
    tone_frequencies = compute_frequencies(np.array(modes.tones), rate)
    notes = _format_warnings(repaired, inputs.channel_names, tone_frequencies)
    for note in notes:
        issue_warning(note)
    return IdentifiedModes(
        frequencies=frequencies,
        damping_ratios=compute_damping_ratios(poles),
        shapes=normalize_shapes(shapes),
        scaled_shapes=normalize_shapes(shapes / scales),
        channels=inputs.channel_names,
        frequency_standard_errors=pole_errors[:, 0],
        damping_ratio_standard_errors=pole_errors[:, 1],
        shape_standard_errors=np.reshape(
            [_compute_shape_errors(estimate) for estimate in estimates], shape
        ),
        poles=_tabulate_poles(modes, rate),
        spectrum=estimate_spectrum(rows, rate, frequencies),
        sampling_rate=rate,
        frequency_unit=time_base.frequency_unit,
        n_observations=len(data.rows),
        notes=notes,
    )


def _format_warnings(
    repaired: RepairedData, channels: Sequence[Hashable], tone_frequencies: Array
) -> list[str]:
    is_severe = repaired.clipped_fractions.max() > _MAX_CLIPPED_FRACTION
    risk = "; so many can cause spurious modes" if is_severe else ""
    problems = {
        "stuck at one value, and were skipped": repaired.stuck_fractions,
        f"clipped, and were estimated from the adjacent ones{risk}": repaired.clipped_fractions,
    }
    warnings = [
        f"column {format_list(list(compress(channels, fractions)))}: up to "
        f"{100 * fractions.max():.2g}% of the samples are {problem}"
        for problem, fractions in problems.items()
        if fractions.any()
    ]
    if len(tone_frequencies):
        frequencies = ", ".join(dict.fromkeys(f"{value:.4g}" for value in tone_frequencies))
        warnings.append(
            f"frequency {frequencies}: a pure tone, such as mains hum or a machine's harmonic, "
            "which is not reported as a mode"
        )
    return warnings


def _parse_orders(orders: object) -> list[int] | None:
    """Return the distinct orders in ascending order, or None for "auto"."""
    if isinstance(orders, str) and orders == "auto":
        return None
    values: Any = range(2, int(orders) + 1, 2) if isinstance(orders, Integral) else orders
    is_valid = (
        pd.api.types.is_list_like(values)
        and all(isinstance(order, Integral) and 1 < int(order) <= _MAX_ORDER for order in values)
        and len(set(values)) >= MIN_ORDER_COUNT
    )
    expected = f"'auto', or at least {MIN_ORDER_COUNT} model orders from 2 to {_MAX_ORDER}"
    check_argument(is_valid, "orders", orders, expected)
    return sorted(set(values))


def _compute_pole_errors(estimate: PoleEstimate, sampling_rate: float) -> tuple[float, float]:
    """Return the standard errors of the frequency and of the damping ratio."""
    pole, relative = estimate.pole, estimate.pole_deviations / estimate.pole
    frequency_error = np.linalg.norm(relative.real) * abs(pole) * sampling_rate / (2 * np.pi)
    return float(frequency_error), float(np.linalg.norm(relative.imag) * pole.imag / abs(pole))


def _compute_shape_errors(estimate: PoleEstimate) -> Array:
    """Return the standard error of the ratio of each channel to the largest."""
    shape, deviations = estimate.shape, estimate.shape_deviations
    reference = np.abs(shape).argmax()
    deviations = deviations - np.outer(deviations[:, reference], shape / shape[reference])
    return np.linalg.norm(deviations, axis=0) / abs(shape[reference])


def _tabulate_poles(modes: StableModes, sampling_rate: float) -> pd.DataFrame:
    mode_numbers = np.zeros(len(modes.poles), dtype=int)
    for number, estimate in enumerate(modes.estimates, 1):
        mode_numbers[estimate.member_indices] = number
    columns = {
        "order": modes.orders,
        "frequency": compute_frequencies(modes.poles, sampling_rate),
        "damping_ratio": compute_damping_ratios(modes.poles),
        "mode": mode_numbers,
    }
    return pd.DataFrame(columns).sort_values(["order", "frequency"], ignore_index=True)
