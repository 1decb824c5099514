"""The left-to-right preset."""

import numpy as np
import pytest

import softcount as sc


@pytest.mark.parametrize("stop", [False, True])
def test_left_to_right_recovers_stages_in_time_order(stop):
    stages = np.random.default_rng(0).normal(np.repeat([9.0, 0.0, 5.0], 50), 0.5)
    model = sc.HMM(3, stop=stop, topology="left_to_right").fit(stages)
    np.testing.assert_array_equal(model.predict(stages), np.repeat([0, 1, 2], 50))
    np.testing.assert_allclose(np.diagonal(model.transitions_, 1), 1 / 50, rtol=1e-3)
    assert model.n_parameters_ == 6 + 2 + 3 * stop


def test_left_to_right_rejects_backward_transition():
    model = sc.HMM(2, topology="left_to_right", init={"transitions": np.full((2, 2), 0.5)})
    with pytest.raises(sc.DataError, match=r"transitions\[1, 0\] is positive.*left_to_right"):
        model.fit(np.arange(9.0) ** 0.5)
