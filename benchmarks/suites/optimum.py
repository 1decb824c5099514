"""Time to the converged optimum when components overlap, so that plain EM converges slowly."""

from bisect import bisect_left
from functools import partial

from benchmarks.libraries import (
    MAX_ITERATIONS,
    OPTIMUM_TOLERANCE,
    ReferencePeer,
    get_reference_peer,
    load_adapter,
    softcount,
)
from benchmarks.options import Options
from benchmarks.report import Row, format_minimum_target, format_number, print_table
from benchmarks.timing import measure_best_time, time_call
from benchmarks.workloads import Workload, WorkloadSpec

TARGET_SPEED_UP = 30
GAIN_TOLERANCE = 1e-6  # per iteration: stops well within OPTIMUM_TOLERANCE even for slow EM
WORKLOAD_SPECS = [
    WorkloadSpec("mixture", "full", 100_000, n_features=2, n_components=3, separation=3),
    WorkloadSpec("mixture", "full", 30_000, n_features=8, n_components=6, separation=2),
    WorkloadSpec("mixture", "diag", 100_000, n_features=8, n_components=5, separation=2.5),
    WorkloadSpec(
        "HMM",
        "diag",
        80_000,
        n_features=2,
        n_components=4,
        separation=1.5,
        self_transition_probability=0.7,
    ),
    WorkloadSpec(
        "HMM",
        "categorical",
        200_000,
        n_symbols=8,
        n_components=3,
        separation=2.5,
        self_transition_probability=0.8,
    ),
]


def run_suite(options: Options) -> None:
    print_table(
        "Time to the converged optimum",
        f"From one start until within {OPTIMUM_TOLERANCE} of the optimum, which must be the same "
        "for both. The peer is scikit-learn or hmmlearn. Later iterations are not counted.",
        [
            *("Workload", "softcount, s", "E-steps", "Peer, s", "E-steps"),
            *("Speed-up", "Target", "Verdict"),
        ],
        (
            compare_convergence(spec, options)
            for spec in WORKLOAD_SPECS
            if options.matches_row(spec.name)
        ),
    )


def compare_convergence(spec: WorkloadSpec, options: Options) -> Row:
    workload = spec.sample(options.scale)
    softcount_seconds, softcount_steps, optimum = time_softcount_convergence(workload)
    row = [spec.name, format_number(softcount_seconds), f"{softcount_steps:,}"]
    peer = get_reference_peer(workload)
    if skip_reason := options.get_skip_reason(peer):
        return [*row, skip_reason]
    peer_seconds, peer_steps, peer_optimum = time_peer_convergence(load_adapter(peer), workload)
    row += [format_number(peer_seconds), f"{peer_steps:,}"]
    if abs(optimum - peer_optimum) > OPTIMUM_TOLERANCE:
        return [*row, f"**optima differ**: softcount by {optimum - peer_optimum:+.2f}"]
    return [*row, *format_minimum_target(peer_seconds / softcount_seconds, TARGET_SPEED_UP)]


def time_softcount_convergence(workload: Workload) -> tuple[float, int, float]:
    """Return the seconds and E-steps to reach the optimum within tolerance, and the optimum."""
    fit = partial(
        softcount.fit, workload, init=workload.start, tol=GAIN_TOLERANCE / len(workload.X)
    )
    converged = fit(max_iter=MAX_ITERATIONS)
    optimum = converged.log_likelihood_
    # Accelerated iterations differ in cost, so find the shortest sufficient fit and time that.
    iteration_count = bisect_left(
        range(converged.result_.n_iter),
        optimum - OPTIMUM_TOLERANCE,
        lo=1,
        key=lambda n_iter: fit(max_iter=n_iter).log_likelihood_,
    )
    shortest_fit = partial(fit, max_iter=iteration_count)
    return measure_best_time(shortest_fit), shortest_fit().result_.n_e_steps, optimum


def time_peer_convergence(peer: ReferencePeer, workload: Workload) -> tuple[float, int, float]:
    """Return the same for a peer. Its iterations have equal cost, so one long fit is prorated."""
    peer.make_plain_fit(workload, 1)()  # warm-up
    seconds, model = time_call(lambda: peer.fit_to_convergence(workload, 0, GAIN_TOLERANCE))
    history = peer.get_log_likelihood_history(model, workload)
    iteration_count = bisect_left(history, history[-1] - OPTIMUM_TOLERANCE)
    return seconds * iteration_count / len(history), iteration_count, history[-1]
