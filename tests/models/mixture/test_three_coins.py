"""The three-coins tables of Princeton COS 484/584, Expectation Maximization, Spring 2021."""

import numpy as np
import pytest

import softcount as sc
from tests.oracles import make_plain_em_settings

# Row t is iteration t: lambda, p1, p2, then each sequence's probability of coming from coin 1.
TABLES = {
    "two pure coins": (
        "HHH TTT HHH TTT",
        [
            [0.3, 0.3, 0.6, 0.0508, 0.6967, 0.0508, 0.6967],
            [0.3738, 0.068, 0.7578, 0.0004, 0.9714, 0.0004, 0.9714],
            [0.4859, 0.0004, 0.9722, 0.0, 1.0, 0.0, 1.0],
            [0.5, 0.0, 1.0, 0.0, 1.0, 0.0, 1.0],
        ],
    ),
    "five sequences": (
        "HHH TTT HHH TTT HHH",
        [
            [0.3, 0.3, 0.6, 0.0508, 0.6967, 0.0508, 0.6967, 0.0508],
            [0.3092, 0.0987, 0.8244, 0.0008, 0.9837, 0.0008, 0.9837, 0.0008],
            [0.394, 0.0012, 0.9893, 0.0, 1.0, 0.0, 1.0, 0.0],
            [0.4, 0.0, 1.0, 0.0, 1.0, 0.0, 1.0, 0.0],
        ],
    ),
    "one mixed sequence": (
        "HHT TTT HHH TTT",
        [
            [0.3, 0.3, 0.6, 0.1579, 0.6967, 0.0508, 0.6967],
            [0.4005, 0.0974, 0.63, 0.0375, 0.9065, 0.0025, 0.9065],
            [0.4632, 0.0148, 0.7635, 0.0014, 0.9842, 0.0, 0.9842],
            [0.4924, 0.0005, 0.8205, 0.0, 0.9941, 0.0, 0.9941],
            [0.497, 0.0, 0.8284, 0.0, 0.9949, 0.0, 0.9949],
        ],
    ),
    "saddle point": (
        "HHH TTT HHH TTT",
        [
            [0.3, 0.7, 0.7, 0.3, 0.3, 0.3, 0.3],
            [0.3, 0.5, 0.5, 0.3, 0.3, 0.3, 0.3],
            [0.3, 0.5, 0.5, 0.3, 0.3, 0.3, 0.3],
            [0.3, 0.5, 0.5, 0.3, 0.3, 0.3, 0.3],
            [0.3, 0.5, 0.5, 0.3, 0.3, 0.3, 0.3],
            [0.3, 0.5, 0.5, 0.3, 0.3, 0.3, 0.3],
            [0.3, 0.5, 0.5, 0.3, 0.3, 0.3, 0.3],
        ],
    ),
    "near the saddle": (
        "HHH TTT HHH TTT",
        [
            [0.3, 0.7001, 0.7, 0.3001, 0.2998, 0.3001, 0.2998],
            [0.2999, 0.5003, 0.4999, 0.3004, 0.2995, 0.3004, 0.2995],
            [0.2999, 0.5008, 0.4997, 0.3013, 0.2986, 0.3013, 0.2986],
            [0.2999, 0.5023, 0.499, 0.304, 0.2959, 0.304, 0.2959],
            [0.3, 0.5068, 0.4971, 0.3122, 0.2879, 0.3122, 0.2879],
            [0.3, 0.5202, 0.4913, 0.3373, 0.2645, 0.3373, 0.2645],
            [0.3009, 0.5605, 0.474, 0.4157, 0.2007, 0.4157, 0.2007],
            [0.3082, 0.6744, 0.4223, 0.6447, 0.0739, 0.6447, 0.0739],
            [0.3593, 0.8972, 0.2773, 0.95, 0.0016, 0.95, 0.0016],
            [0.4758, 0.9983, 0.0477, 0.9999, 0.0, 0.9999, 0.0],
            [0.4999, 1.0, 0.0001, 1.0, 0.0, 1.0, 0.0],
            [0.5, 1.0, 0.0, 1.0, 0.0, 1.0, 0.0],
        ],
    ),
}


def make_coin_mixture(weight, first, second, **settings):
    init = {"weights": [weight, 1 - weight], "probabilities": [first, second]}
    return sc.Mixture(2, sc.Binomial(3), init=init, **settings)


@pytest.mark.filterwarnings("ignore::softcount.FitWarning")
@pytest.mark.parametrize(("tosses", "rows"), TABLES.values(), ids=TABLES)
def test_plain_em_reproduces_published_table(tosses, rows):
    heads = [sequence.count("H") for sequence in tosses.split()]
    for iteration, row in enumerate(rows):
        model = make_coin_mixture(*rows[0][:3], **make_plain_em_settings(iteration)).fit(heads)
        actual = [model.weights_[0], *model.probabilities_[:, 0], *model.predict_proba(heads)[:, 0]]
        np.testing.assert_allclose(actual, row, rtol=0, atol=5.01e-5)


def test_default_algorithm_escapes_saddle_point():
    model = make_coin_mixture(0.3, 0.7, 0.7).fit([3, 0, 3, 0])
    assert model.result_.converged
    assert model.log_likelihood_ == pytest.approx(4 * np.log(0.5))


def test_plain_em_warns_at_saddle_point():
    with pytest.warns(sc.FitWarning, match="saddle|identical"):
        model = make_coin_mixture(0.3, 0.7, 0.7, algorithm="plain").fit([3, 0, 3, 0])
    assert model.result_.stop_reason == "saddle"
    np.testing.assert_allclose([model.weights_[0], *model.probabilities_[:, 0]], [0.3, 0.5, 0.5])
