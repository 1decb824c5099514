"""Reading and writing files from Python. `commands` times the command line."""

import json
from collections.abc import Callable, Iterator
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import pandas as pd

import softcount as sc
from benchmarks.options import Options
from benchmarks.report import Row, format_maximum_target, format_number, print_table
from benchmarks.sample_files import write_core_files
from benchmarks.timing import measure_within_budget

TIME_BUDGET = 0.5  # seconds of repeats


class Task(NamedTuple):
    name: str
    softcount_call: Callable[[], object]
    baseline_name: str
    baseline_call: Callable[[], object]
    target: float | None = None


def run_suite(options: Options) -> None:
    print_table(
        "Files",
        "A million rows, words or parameters, and five million bases. A baseline that is not "
        "pandas checks nothing. Growth is the time for this size over the time for a tenth of it.",
        ["Task", "softcount, s", "Growth", "Baseline", "Baseline, s", "Ratio", "Target", "Verdict"],
        measure_tasks(options),
    )


def measure_tasks(options: Options) -> Iterator[Row]:
    with TemporaryDirectory() as directory, chdir(directory):
        small_seconds = {
            task.name: measure_within_budget(task.softcount_call, TIME_BUDGET)
            for task in prepare_tasks(options, 100_000)
        }
        for task in prepare_tasks(options, 1_000_000):
            softcount_seconds, baseline_seconds = (
                measure_within_budget(task.softcount_call, TIME_BUDGET),
                measure_within_budget(task.baseline_call, TIME_BUDGET),
            )
            ratio = softcount_seconds / baseline_seconds
            ratio_cells = (
                format_maximum_target(ratio, task.target)
                if task.target
                else [f"{format_number(ratio)}×"]
            )
            growth = f"{format_number(softcount_seconds / small_seconds[task.name])}×"
            yield [
                task.name,
                format_number(softcount_seconds),
                growth,
                task.baseline_name,
                format_number(baseline_seconds),
                *ratio_cells,
            ]


def prepare_tasks(options: Options, size: int) -> list[Task]:
    """Write the input files for `size` to the working directory, and return the selected tasks."""
    write_core_files(Path(), size := options.scale_count(size))
    table = sc.read_table("mixed.csv")
    added = pd.DataFrame({"heavy": table["mass"].gt(80).astype(int)})
    numbers = sc.read_table("numbers.csv")
    mixture = sc.Mixture(3, n_init=1).fit(numbers)
    emissions = np.random.default_rng(0).dirichlet(np.ones(size // 50 + 1), 50)
    uniform = {"start": np.full(50, 0.02), "transitions": np.full((50, 50), 0.02)}
    sc.save(large_model := sc.HMM.from_params(uniform | {"probabilities": emissions}), "large.json")
    all_tasks = [
        Task(
            "read_table",
            lambda: sc.read_table("mixed.csv"),
            "`read_csv`",
            lambda: pd.read_csv("mixed.csv"),
            target=1.5,
        ),
        Task(
            "write_table",
            lambda: sc.write_table(table, "out.csv"),
            "`to_csv`",
            lambda: table.to_csv("out.csv", index=False),
            target=1,
        ),
        Task(
            "write_back",
            lambda: sc.write_back("mixed.csv", "out.csv", added=added),
            "`read_csv`, `to_csv`",
            lambda: pd.read_csv("mixed.csv").join(added).to_csv("out.csv", index=False),
            target=1,
        ),
        Task(
            "read_sequences, FASTA",
            lambda: sc.read_sequences("genome.fasta"),
            "`factorize` of the bytes",
            lambda: pd.factorize(np.frombuffer(Path("genome.fasta").read_bytes(), np.uint8)),
        ),
        Task(
            "read_sequences, CoNLL-U",
            lambda: sc.read_sequences("words.conllu"),
            "`split` of each line",
            lambda: [
                line.split("\t")[1:4:2] for line in Path("words.conllu").read_text().splitlines()
            ],
        ),
        Task(
            "save",
            lambda: sc.save(large_model, "out.json"),
            "`json.dumps`",
            lambda: Path("out.json").write_text(json.dumps(emissions.tolist())),
        ),
        Task(
            "load",
            lambda: sc.load("large.json"),
            "`json.loads`",
            lambda: json.loads(Path("large.json").read_text()),
        ),
        Task(
            "write_report",
            lambda: sc.write_report(mixture, numbers, "out.html"),
            "`scatter_matrix` of 4,000 rows",
            lambda: pd.plotting.scatter_matrix(numbers[:4000])[0, 0].figure.savefig("out.png"),
        ),
    ]
    return [task for task in all_tasks if options.matches_row(task.name)]
