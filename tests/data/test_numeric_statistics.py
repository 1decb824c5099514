"""The statistics of numeric columns that are estimated from a sample of the rows."""

import numpy as np

from softcount.data.numeric_statistics import NumericStatistics


def test_sample_of_continuous_columns_has_no_ties():
    ties = NumericStatistics.from_rows(np.random.default_rng(0).standard_t(2, (5000, 10))).ties
    assert not ties.resolution.any()
    assert not ties.isolated_values
