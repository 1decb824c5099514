import numpy as np
import pytest
from numpy.testing import assert_allclose

import softcount as sc
from softcount.data.column_statistics import TableStatistics
from softcount.data.dataset import Dataset
from softcount.data.inputs import FitInputs
from softcount.data.table import to_table


class SampledDataset(Dataset):
    """Partitions in memory, of which the first serves as the sample."""

    is_sample = True

    def __init__(self, partitions):
        super().__init__(partitions[0])
        self.partitions, self.pass_count = partitions, 0

    def has_all_values(self, column):
        return False

    def reduce_partitions(self, function, merge):
        self.pass_count += 1
        results = [function(partition) for partition in self.partitions]
        return merge([results[0], merge(results[1:])])


@pytest.fixture
def dataset():
    return SampledDataset(
        [
            FitInputs.from_rows([2, 1, 2], sample_weight=[1, 2, 3]),
            FitInputs.from_rows([3, np.nan, 2], labels=["x", "x", None]),
            FitInputs.from_rows([np.nan]),
        ]
    )


def test_value_counts_and_levels_cover_all_partitions_in_one_pass(dataset):
    statistics = TableStatistics.from_dataset(dataset)
    (counts,) = statistics.value_counts
    actual = dict(
        zip(counts.values, zip(counts.unlabelled, counts.labelled, strict=True), strict=True)
    )
    assert actual == {1: (2, 0), 2: (5, 0), 3: (0, 1)}
    assert statistics.get_levels(None) == [[1, 2, 3]]
    assert dataset.pass_count == 1


@pytest.mark.parametrize("family", [sc.Gaussian(), sc.Poisson(), sc.Categorical([1, 2, 3])])
def test_bind_makes_no_pass_unless_counts_are_needed(dataset, family):
    family.bind(TableStatistics.from_dataset(dataset))
    assert dataset.pass_count == 0


def test_scale_ignores_outliers_and_distance_between_clusters():
    values = np.random.default_rng(0).normal(size=1000)
    expected = TableStatistics(to_table(values)).numeric.scale
    assert_allclose(expected, 1, rtol=0.2)
    values[0], values[500:] = 1e12, values[500:] + 1e6
    assert_allclose(TableStatistics(to_table(values)).numeric.scale, 2 * expected, rtol=0.2)


def test_rare_value_outside_sample_makes_column_observed_and_non_constant():
    cells = np.tile([1.0, np.nan], (100_000, 1))
    cells[-1] = 2
    statistics = TableStatistics(to_table(cells))
    statistics.check_observed()
    assert statistics.numeric.is_constant.tolist() == [False, True]
