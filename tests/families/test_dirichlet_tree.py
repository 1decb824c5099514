import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import softmax

from softcount.families.words.dirichlet_tree import DirichletTree

# The root contains categories 0 and 1, and a group of 2, 3 and (with a fixed fraction) 4.
TREE = DirichletTree(
    5,
    parents=np.array([0, 0, 1, 1, 1, 0, 0]),
    pseudocounts=np.array([0.5, 0.5, 1, 2, 9, 9, 3]),
    fixed_fractions=np.array([0, 0, 0, 0, 0.25, 0, 0]),
)
COUNTS = np.array([[4.0, 0, 3, 1, 2]])


def test_estimate_matches_numerical_optimum():
    def make_probabilities(x):
        top, inner = softmax(x[:3]), softmax(x[3:])
        return np.array([[*top[:2], *(0.75 * top[2] * inner), 0.25 * top[2]]])

    def compute_loss(x):
        return -np.sum(COUNTS * np.log(make_probabilities(x))) - TREE.log_prior(
            make_probabilities(x)
        )

    expected = make_probabilities(minimize(compute_loss, np.zeros(5)).x)
    np.testing.assert_allclose(
        TREE.estimate_probabilities(COUNTS, np.ones((1, 5))), expected, atol=1e-5
    )


def test_fixed_fraction_becomes_one_if_siblings_are_excluded():
    allowed = np.array([[1, 0, 0, 0, 1]])
    assert TREE.estimate_probabilities(COUNTS * allowed, allowed)[0] == pytest.approx(
        [9 / 19, 0, 0, 0, 10 / 19]
    )
