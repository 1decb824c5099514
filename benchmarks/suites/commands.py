"""The end-to-end time of every command, against a short equivalent script."""

import compileall
import os
import subprocess
import sys
import sysconfig
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from shutil import copy
from tempfile import TemporaryDirectory
from typing import NamedTuple

import softcount as sc
from benchmarks.libraries import get_installed_version
from benchmarks.options import Options
from benchmarks.report import EMPTY_CELL, Row, format_maximum_target, format_number, print_table
from benchmarks.sample_files import write_applied_files, write_core_files
from benchmarks.timing import time_call

SOFTCOUNT_EXECUTABLE = Path(sysconfig.get_path("scripts"), "softcount")
FAITHFUL_PATH = Path(__file__).parents[2] / "examples" / "faithful.csv"
SMALL_SIZE, LARGE_SIZE = 200, 1_000_000

# The scripts are assembled from these fragments, and exchange models as pickle files.
IMPORT_PANDAS = "import pandas as pd, pickle"
READ_TABLE = f"{IMPORT_PANDAS}; X = pd.read_csv('numbers.csv')"
READ_GENOME = (
    f"{IMPORT_PANDAS}; import numpy as np"
    "; bases = b''.join(open('genome.fasta', 'rb').read().split()[1:])"
    "; X = np.unique(np.frombuffer(bases, np.uint8), return_inverse=True)[1][:, None]"
)
READ_CONLLU = (
    "sentences = [[(f[1], f[3]) for line in block.splitlines() if len(f := line.split('\\t')) > 1]"
    " for block in open('words.conllu').read().strip().split('\\n\\n')]"
)
IMPORT_MIXTURE = "from sklearn.mixture import GaussianMixture"
IMPORT_HMM = "from hmmlearn.hmm import CategoricalHMM, GaussianHMM"
HMMLEARN_SETTINGS = "n_iter=10, tol=-1e9, implementation='scaling', random_state=0"
TEN_ITERATION_FLAGS = "--algorithm plain --n-init 1 --max-iter 10 --tol 0"


class Job(NamedTuple):
    command: str
    peer: str  # "import" is a baseline, not a peer: it imports scikit-learn and fits nothing
    script: str
    has_large_run: bool = False


def format_save_code(fit_code: str, name: str) -> str:
    return f"m = {fit_code}; pickle.dump(m, open('{name}', 'wb'))"


def format_load_code(name: str) -> str:
    return f"m = pickle.load(open('{name}', 'rb'))"


def make_baseline_job(command: str, table: str = "", has_large_run: bool = False) -> Job:
    read_code = f"pd.read_csv('{table}')" if table else ""
    return Job(command, "import", f"{IMPORT_PANDAS}; {IMPORT_MIXTURE}; {read_code}", has_large_run)


# In order: a command may use the model that an earlier one saved.
JOBS = [
    Job(
        "fit mixture numbers.csv -k 3 -o mixture.json",
        "scikit-learn",
        f"{READ_TABLE}; {IMPORT_MIXTURE}; "
        f"{format_save_code('GaussianMixture(3, random_state=0).fit(X)', 'mixture')}",
        has_large_run=True,
    ),
    Job(
        "fit mixture numbers.csv -k 1:4",
        "scikit-learn",
        f"{READ_TABLE}; {IMPORT_MIXTURE}; "
        "print([GaussianMixture(k, random_state=0).fit(X).bic(X) for k in range(1, 5)])",
        has_large_run=True,
    ),
    Job(
        "fit mixture numbers.csv -k 3 --report report.html",
        "scikit-learn",
        f"{READ_TABLE}; {IMPORT_MIXTURE}; m = GaussianMixture(3, random_state=0).fit(X)"
        "; X = X[:4000]"
        "; pd.plotting.scatter_matrix(X, c=m.predict(X))[0, 0].figure.savefig('pairs.png')",
        has_large_run=True,
    ),
    Job(
        "predict mixture.json numbers.csv -o out.csv",
        "scikit-learn",
        f"{READ_TABLE}; {format_load_code('mixture')}; p = m.predict_proba(X)"
        "; X.assign(k=p.argmax(1), p=p.max(1).round(6)).to_csv('out.csv', index=False)",
        has_large_run=True,
    ),
    Job(
        "score mixture.json numbers.csv",
        "scikit-learn",
        f"{READ_TABLE}; {format_load_code('mixture')}; print(m.score(X))",
        has_large_run=True,
    ),
    Job(
        "impute mixture.json missing.csv -o out.csv",
        "scikit-learn",
        f"{IMPORT_PANDAS}; from sklearn.impute import SimpleImputer; X = pd.read_csv('missing.csv')"
        "; X[:] = SimpleImputer().fit_transform(X); X.to_csv('out.csv', index=False)",
        has_large_run=True,
    ),
    Job(
        "sample mixture.json -n {size} -o out.csv",
        "scikit-learn",
        f"{IMPORT_PANDAS}; {format_load_code('mixture')}; X, k = m.sample({{size}})"
        "; pd.DataFrame(X).assign(k=k).to_csv('out.csv', index=False)",
        has_large_run=True,
    ),
    Job(
        "show mixture.json",
        "scikit-learn",
        f"{IMPORT_PANDAS}; {format_load_code('mixture')}; print(m.means_)",
    ),
    Job(
        f"fit hmm numbers.csv -k 3 {TEN_ITERATION_FLAGS}",
        "hmmlearn",
        f"{READ_TABLE}; {IMPORT_HMM}; "
        f"print(GaussianHMM(3, 'full', {HMMLEARN_SETTINGS}).fit(X).means_)",
        has_large_run=True,
    ),
    Job(
        f"fit hmm genome.fasta -k 2 {TEN_ITERATION_FLAGS} -o genome.json",
        "hmmlearn",
        f"{READ_GENOME}; {IMPORT_HMM}; "
        f"{format_save_code(f'CategoricalHMM(2, {HMMLEARN_SETTINGS}).fit(X)', 'genome')}",
        has_large_run=True,
    ),
    Job(
        "predict genome.json genome.fasta -o out.csv",
        "hmmlearn",
        f"{READ_GENOME}; {format_load_code('genome')}; path = pd.Series(m.predict(X))"
        "; path[path.diff() != 0].to_csv('out.csv')",
        has_large_run=True,
    ),
    Job(
        "fit hmm words.conllu -o tagger.json",
        "nltk",
        f"{READ_CONLLU}; from nltk.tag import hmm; "
        "hmm.HiddenMarkovModelTrainer().train_supervised(sentences)",
        has_large_run=True,
    ),
    Job(
        "predict tagger.json words.conllu -o out.conllu",
        "import",
        f"{IMPORT_PANDAS}; {IMPORT_MIXTURE}; {READ_CONLLU}",
        has_large_run=True,
    ),
    make_baseline_job("fit irt responses.csv", "responses.csv", has_large_run=True),
    make_baseline_job("fit alleles blood.csv", "blood.csv", has_large_run=True),
    make_baseline_job("fit haplotypes snps.csv", "snps.csv", has_large_run=True),
    make_baseline_job(
        "fit variance grouped.csv --response y --groups group", "grouped.csv", has_large_run=True
    ),
    make_baseline_job(
        f"fit statespace numbers.csv {TEN_ITERATION_FLAGS}", "numbers.csv", has_large_run=True
    ),
    make_baseline_job("fit pcfg text.txt --grammar rules.cfg"),
    make_baseline_job("segment disc.png -o labels.png"),
    make_baseline_job("reconstruct sinogram.npy -o image.npy"),
    make_baseline_job("coins HHH TTT HHH TTT"),
]
FAITHFUL_JOB = Job(
    "fit mixture faithful.csv -k 2",
    "scikit-learn",
    f"{IMPORT_PANDAS}; {IMPORT_MIXTURE}; "
    "print(GaussianMixture(2).fit(pd.read_csv('faithful.csv')).means_)",
)


def run_suite(options: Options) -> None:
    compileall.compile_dir(Path(sc.__file__).parent, quiet=1)  # As pip has done for the peers.
    print_table(
        "Commands",
        "End-to-end times, against an equivalent short script that uses the peer's defaults. "
        "Where there is no peer, `import` only imports pandas and scikit-learn and reads the file. "
        "A genome has five bases, and a corpus one word, for each row. Fits that name a number of "
        "iterations run that many on both sides.",
        ["Command", "Rows", "softcount, s", "Peer", "Peer, s", "Ratio", "Target", "Verdict"],
        measure_commands(options),
    )


def measure_commands(options: Options) -> Iterator[Row]:
    with TemporaryDirectory() as name:
        copy(FAITHFUL_PATH, directory := Path(name))
        if options.matches_row(FAITHFUL_JOB.command):
            softcount_seconds, peer_seconds = (
                time_best_run(3, directory, *arguments)
                for arguments in get_command_lines(FAITHFUL_JOB, 272)
            )
            first_run_seconds = time_process(
                directory, *get_command_lines(FAITHFUL_JOB, 272)[0], NUMBA_CACHE_DIR=f"{name}/cache"
            )
            for label, elapsed, target in (
                ("", softcount_seconds, 2),
                (", first run", first_run_seconds, 10),
            ):
                cells = (
                    format_number(elapsed),
                    FAITHFUL_JOB.peer,
                    format_number(peer_seconds),
                    *format_maximum_target(elapsed / peer_seconds, target),
                )
                yield [f"`{FAITHFUL_JOB.command}`{label}", "272", *cells]
        for size, repeat_count in ((SMALL_SIZE, 2), (options.scale_count(LARGE_SIZE), 1)):
            jobs = [job for job in JOBS if job.has_large_run or size == SMALL_SIZE]
            if any(options.matches_row(job.command) for job in jobs):
                write_core_files(directory, size)
                write_applied_files(directory, size)
                yield from compare_jobs(jobs, directory, size, repeat_count, options)


def compare_jobs(
    jobs: list[Job], directory: Path, size: int, repeat_count: int, options: Options
) -> Iterator[Row]:
    for job in jobs:
        is_selected = options.matches_row(job.command)
        if not is_selected and not job.command.endswith(".json"):
            continue
        commands = get_command_lines(job, size)
        has_peer = job.peer == "import" or get_installed_version(job.peer)
        softcount_seconds, *peer_seconds = (
            time_best_run(repeat_count, directory, *arguments)
            for arguments in commands[: 1 + bool(has_peer)]
        )
        if is_selected:
            name = job.command.replace(TEN_ITERATION_FLAGS, "--max-iter 10").format(size="N")
            ratio = (
                [
                    format_number(peer_seconds[0]),
                    f"{format_number(softcount_seconds / peer_seconds[0])}×",
                ]
                if peer_seconds
                else [EMPTY_CELL]
            )
            yield [f"`{name}`", f"{size:,}", format_number(softcount_seconds), job.peer, *ratio]


def get_command_lines(job: Job, size: int) -> tuple[list[str | Path], list[str | Path]]:
    command, script = (text.format(size=size) for text in (job.command, job.script))
    return [SOFTCOUNT_EXECUTABLE, *command.split()], [sys.executable, "-c", script]


def time_best_run(repeat_count: int, directory: Path, *arguments: str | Path) -> float:
    """The first of several runs also compiles whatever is not yet cached."""
    return min(time_process(directory, *arguments) for _ in range(repeat_count))


def time_process(directory: Path, *arguments: str | Path, **environment: str) -> float:
    run_process = partial(subprocess.run, arguments, cwd=directory, env=os.environ | environment)
    elapsed, completed = time_call(partial(run_process, capture_output=True, text=True))
    if completed.returncode:
        raise RuntimeError(f"{arguments} failed:\n{completed.stderr}")
    return elapsed
