"""Activity recognition from a wrist sensor, for a participant absent from the training data."""

import os
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

import softcount as sc
from benchmarks.options import Options
from benchmarks.report import EMPTY_CELL, Row, format_verdict, print_table

ACTIVITIES = {1: "stand", 2: "sit", 3: "sit", 4: "walk", 5: "walk", 6: "stairs", 7: "stairs"}
FAMILIES = {
    "Gaussian()": sc.Gaussian(),
    'Gaussian("diag")': sc.Gaussian("diag"),
    "StudentT()": sc.StudentT(),
    'StudentT("diag")': sc.StudentT("diag"),
}
STATES_PER_LABEL = (1, 3)
TARGET_ACCURACY = 0.80

Recording = tuple[pd.DataFrame, pd.Series]


def run_suite(options: Options) -> None:
    print_table(
        "Activity recognition",
        "FORTH-TRACE. The settings are chosen by validation: training on participant 8 and scoring "
        "on 9, and the reverse. The test trains on both and scores on participant 10.",
        ["Family", "States per label", "Validation", "Test", "Target", "Verdict"],
        measure_accuracies(),
    )


def measure_accuracies() -> Iterator[Row]:
    if not (data_directory := os.environ.get("SOFTCOUNT_DATA")):
        yield ["all", "SOFTCOUNT_DATA does not name the directory of real data sets"]
        return
    first, second, test = (
        read_recording(data_directory, participant) for participant in (8, 9, 10)
    )
    validation = {
        setting: np.mean(
            [
                compute_accuracy(*setting, [first], second),
                compute_accuracy(*setting, [second], first),
            ]
        )
        for setting in product(FAMILIES, STATES_PER_LABEL)
    }
    for (family, n_states), score in validation.items():
        test_accuracy = compute_accuracy(family, n_states, [first, second], test)
        is_selected = score == max(validation.values())
        target_cells = (
            [f"≥ {TARGET_ACCURACY:.2f}", format_verdict(test_accuracy >= TARGET_ACCURACY)]
            if is_selected
            else [EMPTY_CELL, EMPTY_CELL]
        )
        yield [f"`{family}`", str(n_states), f"{score:.3f}", f"{test_accuracy:.3f}", *target_cells]


def read_recording(data_directory: str, participant: int) -> Recording:
    """Return the six channels and the labels. Transitions between activities are unlabelled."""
    name = f"corpora/forth_trace/participant{participant}_right_wrist.csv"
    table = sc.read_table(Path(data_directory, name))
    return table.filter(regex="^(acc|gyro)_"), table["activity"].map(ACTIVITIES)


def compute_accuracy(
    family: str, states_per_label: int, training: list[Recording], test: Recording
) -> float:
    signals, labels = zip(*training, strict=True)
    model = sc.HMM(4 * states_per_label, FAMILIES[family], states_per_label=states_per_label)
    return sc.accuracy(test[1], model.fit(signals, labels=labels).predict(test[0])).plain
