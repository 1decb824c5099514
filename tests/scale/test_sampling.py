"""The mergeable samples of partitioned data."""

import numpy as np
import pandas as pd
import pytest

from softcount.data.inputs import FitInputs
from softcount.partitioned.table_sample import TableSample
from tests.scale.helpers import split_at

pytestmark = pytest.mark.usefixtures("small_samples")


def sample_partitions(frame, read_inputs):
    partitions = split_at(frame, [200, 400])
    return [TableSample.from_inputs(read_inputs(rows), i) for i, rows in enumerate(partitions)]


def get_sampled_frame(sample):
    return sample.make_covering_inputs().table.values


def test_merge_is_associative(visits):
    first, second, third = sample_partitions(visits, FitInputs.from_rows)
    pd.testing.assert_frame_equal(
        get_sampled_frame(
            TableSample.merge_samples([first, TableSample.merge_samples([second, third])])
        ),
        get_sampled_frame(
            TableSample.merge_samples([TableSample.merge_samples([first, second]), third])
        ),
    )


def test_covering_inputs_are_distinct_input_rows_with_rare_values_and_extremes(visits):
    sample = TableSample.merge_samples(sample_partitions(visits, FitInputs.from_rows))
    frame = get_sampled_frame(sample)
    assert frame.index.is_unique
    assert len(frame) < sample.row_count == len(visits)
    pd.testing.assert_frame_equal(frame, visits.loc[frame.index])
    assert set(frame["colour"]) == {"red", "blue", "green"}
    assert {visits["a"].idxmin(), visits["a"].idxmax()} <= set(frame.index)
    assert sample.high_cardinality_columns == {"a", "b"}


def test_start_inputs_consist_of_entire_sequences(visits):
    samples = sample_partitions(visits, lambda X: FitInputs.from_sequences(X, groups="visitor"))
    inputs = TableSample.merge_samples(samples).make_start_inputs()
    np.testing.assert_array_equal(inputs.lengths, [20] * 8)
    assert inputs.role_columns == {"groups": "visitor"}
