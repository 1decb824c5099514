"""Time softcount and peer libraries, check that their results agree, and print Markdown tables."""

import argparse
from importlib import import_module

from benchmarks.isolation import silence_warnings
from benchmarks.libraries import PEERS
from benchmarks.options import Options
from benchmarks.report import print_environment

DEFAULT_SUITES = ["iteration", "memory", "jobs", "optimum", "predict", "missing", "files"]
OTHER_SUITES = [
    "cores",
    "limits",
    "commands",
    "scale",
    "tagging",
    "activity",
    "hmm_variants",
    "grammars",
    "irt",
    "irt_models",
    "structures",
    "covariates",
    "haplotypes",
    "segmentation",
    "tomography",
    "statespace",
    "variance",
    "applied",
    "nearby",
    "sweep",
    "optima",
    "coverage",
    "inference",
    "gpu",
]


def parse_arguments() -> tuple[list[str], Options]:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "suites",
        nargs="*",
        metavar="SUITE",
        default=DEFAULT_SUITES,
        help=f"by default {', '.join(DEFAULT_SUITES)}; on request {', '.join(OTHER_SUITES)}",
    )
    parser.add_argument(
        "--only",
        dest="row_filter",
        default="",
        metavar="SUBSTRING",
        help="run only the rows whose name contains this",
    )
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies every workload's size")
    peer_group = parser.add_mutually_exclusive_group()
    peer_group.add_argument(
        "--peers", default=",".join(PEERS), metavar="A,B", help="from %(default)s"
    )
    peer_group.add_argument("--no-peers", action="store_true", help="time only softcount")
    arguments = parser.parse_args()

    peers = [] if arguments.no_peers else arguments.peers.split(",")
    if unknown_names := set(arguments.suites) - {*DEFAULT_SUITES, *OTHER_SUITES}:
        parser.error(f"no such suite: {', '.join(sorted(unknown_names))}")
    if unknown_names := set(peers) - set(PEERS):
        parser.error(f"no such peer: {', '.join(sorted(unknown_names))}")
    if not arguments.scale > 0:
        parser.error("--scale must be positive")
    return arguments.suites, Options(arguments.row_filter, tuple(peers), arguments.scale)


def main() -> None:
    suites, options = parse_arguments()
    silence_warnings()
    print_environment(options)
    for suite in suites:
        import_module(f"benchmarks.suites.{suite}").run_suite(options)


if __name__ == "__main__":
    main()
