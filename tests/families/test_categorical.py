"""The encoding of categories."""

import numpy as np
import pytest

import softcount as sc


@pytest.mark.filterwarnings("ignore::softcount.FitWarning")
@pytest.mark.parametrize("symbols", [[0, 2, 1], [0, 3, 1], [0, -1, 1]])
def test_integer_symbols_score_like_the_same_floats(symbols):
    model = sc.Mixture(1, "categorical").fit(np.array([0, 0, 0, 1, 1, 2]))
    expected = model.score_samples(np.array(symbols, dtype=float))
    assert model.score_samples(np.array(symbols)).tolist() == expected.tolist()
