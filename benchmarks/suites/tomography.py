"""Reconstructing the Shepp-Logan phantom from scikit-image's sinogram, against its transforms."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy.ndimage import gaussian_filter

import softcount as sc
from benchmarks.options import Options
from benchmarks.report import (
    Row,
    format_milliseconds,
    format_minimum_target,
    format_number,
    format_verdict,
    print_table,
)
from benchmarks.timing import REPEAT_COUNT, time_call

ANGLES = np.arange(180.0)
FILTERS = ("ramp", "shepp-logan", "cosine", "hamming", "hann")
SMOOTHING_WIDTHS = np.arange(0, 5, 0.1)
SETTINGS = {"MLEM": {}, "6 subsets": {"n_subsets": 6}, "Prior": {"prior": "tv"}}
SHORT_FIT_ITERATIONS, LONG_FIT_ITERATIONS = 2, 14


def run_suite(options: Options) -> None:
    if skip_reason := options.get_skip_reason("scikit-image"):
        print(f"\nTomography: {skip_reason}, and it makes the sinogram.")
        return
    from skimage.data import shepp_logan_phantom
    from skimage.transform import radon, resize

    phantom = resize(shepp_logan_phantom(), (options.scale_count(256),) * 2)
    means = radon(phantom, ANGLES)
    print_table(
        "Tomography: one iteration",
        "256 × 256 pixels, 180 angles. The peer is radon and an unfiltered iradon.",
        ["Iteration", "softcount, ms", "scikit-image, ms", "Speed-up", "Target", "Verdict"],
        _compare_iterations(phantom, means),
    )
    print_table(
        "Tomography: error",
        "The norm of the error over that of the phantom. Back-projection has the best of its five "
        "filters, the best Gaussian smoothing, and its negative pixels set to 0. The target for "
        "the prior is 15% below it.",
        ["Counts", "Method", "Iterations", "Seconds", "Error", "Back-projection", "Verdict"],
        (
            row
            for total_count in (1e5, 1e6, 1e7)
            for row in _compare_errors(phantom, means, total_count)
        ),
    )


def _compare_iterations(phantom: np.ndarray, means: np.ndarray) -> Iterator[Row]:
    from skimage.transform import iradon, radon

    def time_best_call(call: partial) -> float:
        return min(time_call(call)[0] for _ in range(REPEAT_COUNT))

    peer_seconds = time_best_call(partial(radon, phantom, ANGLES)) + time_best_call(
        partial(iradon, means, filter_name=None)
    )
    counts = np.random.default_rng(0).poisson(100 * means)  # High counts prevent early stopping.
    for name, early_stopping in (("MLEM", False), ("MLEM with the stopping rule", True)):
        fits = (
            sc.Tomography(algorithm="plain", early_stopping=early_stopping, max_iter=max_iter).fit
            for max_iter in (SHORT_FIT_ITERATIONS, LONG_FIT_ITERATIONS)
        )
        short_seconds, long_seconds = (time_best_call(partial(fit, counts)) for fit in fits)
        softcount_seconds = (long_seconds - short_seconds) / (
            LONG_FIT_ITERATIONS - SHORT_FIT_ITERATIONS
        )
        yield [
            name,
            format_milliseconds(softcount_seconds),
            format_milliseconds(peer_seconds),
            *format_minimum_target(peer_seconds / softcount_seconds, 5),
        ]


def _compare_errors(phantom: np.ndarray, means: np.ndarray, total_count: float) -> Iterator[Row]:
    from skimage.transform import iradon

    scale = total_count / means.sum()
    counts = np.random.default_rng(0).poisson(scale * means).astype(float)

    def compute_relative_error(image: np.ndarray) -> float:
        return float(np.linalg.norm(image / scale - phantom) / np.linalg.norm(phantom))

    back_projections = [iradon(counts, filter_name=name) for name in FILTERS]
    peer_error = min(
        compute_relative_error(gaussian_filter(image, width).clip(0))
        for image in back_projections
        for width in SMOOTHING_WIDTHS
    )
    for name, settings in SETTINGS.items():
        seconds, model = time_call(partial(sc.Tomography(**settings).fit, counts))
        error = compute_relative_error(model.image_)
        values = map(format_number, (model.n_iter_, seconds, error, peer_error))
        verdict = format_verdict(error < 0.85 * peer_error) if model.prior else ""
        yield [format_number(total_count), name, *values, verdict]
