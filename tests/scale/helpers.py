"""Parameters, data and assertions that the tests of partitioned data share."""

from itertools import pairwise

import numpy as np

EMISSION_PARAMS = {
    "means": [[0.5, 0.0], [2.0, 2.5]],
    "covariances": [np.eye(2)] * 2,
    "probabilities": [[0.5, 0.1, 0.4], [0.3, 0.1, 0.6]],
}
MIXTURE_PARAMS = EMISSION_PARAMS | {"weights": [0.5, 0.5]}
HMM_PARAMS = EMISSION_PARAMS | {"start": [0.5, 0.5], "transitions": [[0.7, 0.3], [0.4, 0.6]]}
PLAIN_EM_SETTINGS = {"algorithm": "plain", "max_iter": 6, "tol": 0}
GRAMMAR = """
S -> S S [0.3] | A B [0.4] | B A [0.3]
A -> 'a' [0.5] | 'b' [0.3] | 'z' [0.2]
B -> 'b' [0.6] | 'a' [0.4]
"""


def make_sentences(count=60):
    """Return `count` + 1 sentences. Only the last contains the word "z"."""
    rng = np.random.default_rng(0)
    samples = [rng.choice(["a", "b"], 2 * rng.integers(1, 4), p=[0.7, 0.3]) for _ in range(count)]
    return [*(words.tolist() for words in samples), ["z", "b"]]


def split_at(data, split_indices):
    return [data[start:stop] for start, stop in pairwise([0, *split_indices, len(data)])]


def make_dask_frame(frame, split_indices):
    import dask
    import dask.dataframe

    return dask.dataframe.from_delayed(
        list(map(dask.delayed, split_at(frame, split_indices))), frame[:0]
    )


def make_dask_bag(items, split_indices):
    import dask
    import dask.bag

    return dask.bag.from_delayed(
        [dask.delayed(partition, traverse=False) for partition in split_at(items, split_indices)]
    )


def assert_same_fit(actual, expected, tolerance=1e-9):
    assert actual.params_.keys() == expected.params_.keys()
    for name, value in expected.params_.items():
        np.testing.assert_allclose(
            actual.params_[name], value, rtol=0, atol=tolerance, err_msg=name
        )
    np.testing.assert_allclose(actual.log_likelihood_, expected.log_likelihood_, rtol=tolerance)
    assert actual.n_observations_ == expected.n_observations_
    assert actual.n_parameters_ == expected.n_parameters_
