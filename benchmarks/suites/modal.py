"""`identify_modes` against pyOMA2's stochastic subspace identification."""

from functools import partial

import numpy as np
from scipy.signal import lfilter

import softcount as sc
from benchmarks.options import Options
from benchmarks.report import Row, format_number, format_verdict, print_table
from benchmarks.timing import time_call

SAMPLING_RATE = 100.0
MODE_COUNT, CHANNEL_COUNT = 10, 6
PEER_BLOCK_ROW_COUNT, PEER_ORDER = 40, 40


def print_modal_table(options: Options) -> None:
    if skip_reason := options.get_skip_reason("pyOMA-2"):
        print(f"\nModal analysis: {skip_reason}.")
        return
    print_table(
        "Modal analysis",
        "A ten-storey frame with 0.1% to 1% damping and six channels in different units. pyOMA2 "
        "gets standardized channels, the model order and the frequencies to extract. The target is "
        "agreement within 0.5%.",
        ["Steps", "Modes", "softcount, s", "pyOMA2, s", "Largest difference, %", "Verdict"],
        (_compare_modes(options.scale_count(count)) for count in (30_000, 300_000)),
    )


def simulate_frame(n_steps: int) -> np.ndarray:
    rng = np.random.default_rng(0)
    stiffness = 2 * np.eye(MODE_COUNT) - np.eye(MODE_COUNT, k=1) - np.eye(MODE_COUNT, k=-1)
    stiffness[-1, -1] = 1
    eigenvalues, shapes = np.linalg.eigh(stiffness)
    angles = 0.7 * np.pi * np.sqrt(eigenvalues / eigenvalues[-1])
    poles = np.exp(angles * (1j - rng.uniform(0.001, 0.01, MODE_COUNT)))
    responses = [lfilter([1], [1, -pole], rng.normal(size=n_steps)).imag for pole in poles]
    rows = np.transpose(responses) @ shapes[-CHANNEL_COUNT:].T
    rows += 0.1 * rows.std(axis=0) * rng.normal(size=rows.shape)
    return rows * np.geomspace(1e-3, 1e3, CHANNEL_COUNT)


def run_pyoma(rows: np.ndarray, sampling_rate: float, frequencies: np.ndarray) -> np.ndarray:
    from pyoma2.algorithms import SSI
    from pyoma2.setup import SingleSetup

    setup = SingleSetup(rows / rows.std(axis=0), sampling_rate)
    algorithm = SSI(name="ssi", method="cov", br=PEER_BLOCK_ROW_COUNT, ordmax=PEER_ORDER, step=2)
    setup.add_algorithms(algorithm)
    setup.run_by_name("ssi")
    setup.mpe("ssi", sel_freq=frequencies.tolist(), order_in=PEER_ORDER, rtol=0.02)
    return np.ravel(algorithm.result.Fn)


def _compare_modes(n_steps: int) -> Row:
    rows = simulate_frame(n_steps)
    run_pyoma(rows[:3000], SAMPLING_RATE, sc.identify_modes(rows, SAMPLING_RATE).frequencies)
    seconds, modes = time_call(partial(sc.identify_modes, rows, SAMPLING_RATE))
    peer_seconds, expected = time_call(partial(run_pyoma, rows, SAMPLING_RATE, modes.frequencies))
    difference = 100 * np.abs(modes.frequencies / expected - 1).max()
    values = n_steps, len(modes.frequencies), seconds, peer_seconds, difference
    return [*map(format_number, values), format_verdict(difference < 0.5)]
