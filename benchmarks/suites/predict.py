"""Prediction with a fitted model, on large inputs and on 100 rows."""

from collections.abc import Iterator
from functools import partial
from itertools import product

from benchmarks.libraries import are_close, get_reference_peer, load_adapter, softcount
from benchmarks.options import Options
from benchmarks.report import Row, format_milliseconds, format_minimum_target, print_table
from benchmarks.timing import measure_best_time
from benchmarks.workloads import WorkloadSpec

METHODS = ("predict", "predict_proba", "score")
WORKLOAD_SPECS = [
    WorkloadSpec("mixture", "full", 1_000_000, n_features=2, n_components=4),
    WorkloadSpec("mixture", "full", 200_000, n_features=16, n_components=16),
    WorkloadSpec("mixture", "diag", 100_000, n_features=64, n_components=64),
    WorkloadSpec("HMM", "categorical", 1_000_000, n_symbols=4, n_components=4),
    WorkloadSpec("HMM", "diag", 1_000_000, n_features=3, n_components=4),
    WorkloadSpec("HMM", "full", 400, length=500, n_features=8, n_components=16),
]


def run_suite(options: Options) -> None:
    print_table(
        "Prediction",
        "The same parameters in softcount and in scikit-learn or hmmlearn. A timing counts only "
        "if the results agree.",
        ["Workload", "Call", "softcount, ms", "Peer, ms", "Speed-up", "Target", "Verdict"],
        (
            [spec.name, *row]
            for spec in WORKLOAD_SPECS
            if options.matches_row(spec.name)
            for row in compare_methods(spec, options)
        ),
    )


def compare_methods(spec: WorkloadSpec, options: Options) -> Iterator[Row]:
    workload = spec.sample(options.scale)
    peer = get_reference_peer(workload)
    skip_reason = options.get_skip_reason(peer)
    softcount_model = softcount.make_plain_fit(workload, 1)()
    peer_model = None if skip_reason else load_adapter(peer).make_plain_fit(workload, 1)()

    sizes = [("all rows", workload, 4), ("100 rows", workload.take_head(100), 1)]
    for (size, data, target), method in product(sizes, METHODS):
        softcount_call = partial(
            getattr(softcount_model, method), data.X, **data.sequence_arguments
        )
        softcount_seconds = measure_best_time(softcount_call)
        row = [f"`{method}`, {size}", format_milliseconds(softcount_seconds)]
        if skip_reason:
            yield [*row, skip_reason]
            continue
        peer_call = partial(getattr(peer_model, method), data.X, **data.sequence_arguments)
        peer_seconds = measure_best_time(peer_call)
        # hmmlearn's score is a total, whereas the other libraries return a mean.
        divisor = len(data.X) if (peer, method) == ("hmmlearn", "score") else 1
        results_agree = are_close(softcount_call(), peer_call() / divisor)
        comparison = (
            format_minimum_target(peer_seconds / softcount_seconds, target)
            if results_agree
            else ["**disagrees**"]
        )
        yield [*row, format_milliseconds(peer_seconds), *comparison]
