from itertools import permutations, product

import numpy as np
import pandas as pd
import pytest

import softcount as sc


@pytest.mark.parametrize("seed", range(5))
def test_accuracy_mappings_equal_exhaustive_search(seed):
    gold, predicted = np.random.default_rng(seed).integers([[3], [4]], size=(2, 30))

    def find_best_accuracy(mappings):
        return max(np.mean(np.array(names)[predicted] == gold) for names in mappings)

    actual = sc.accuracy(gold, predicted)
    assert actual.plain == pytest.approx(np.mean(gold == predicted))
    assert actual.many_to_one == pytest.approx(find_best_accuracy(product(range(3), repeat=4)))
    assert actual.one_to_one == pytest.approx(find_best_accuracy(permutations(range(4))))


def test_accuracy_scores_only_labelled_positions():
    actual = sc.accuracy([None, ["a", None, "b"], []], [["a"], ["a", "a", None], []])
    assert (actual.plain, actual.many_to_one, actual.n_labelled) == (0.5, 0.5, 2)
    assert sc.accuracy(pd.Series([1, np.nan, 2]), ["1", "1", "2"]).plain == 1


def test_accuracy_weight_equals_repetition():
    weighted = sc.accuracy(["a", "b", "b"], [0, 0, 1], sample_weight=[3, 1, 1])
    assert weighted.many_to_one == sc.accuracy(list("aaabb"), [0, 0, 0, 0, 1]).many_to_one == 0.8


@pytest.mark.parametrize(
    ("gold", "predicted", "message"),
    [
        ([["a"], ["a", "b"]], [[0, 1], [0]], "sequence 0 has 1 gold labels, but 2"),
        ([1, 2], [1], "2 gold labels, but 1"),
        ([None, None], [0, 1], "no position"),
        (None, [0], "no gold labels"),
        ([0, 1], np.eye(2), "predicted must have one label"),
    ],
)
def test_accuracy_rejects_invalid_input(gold, predicted, message):
    with pytest.raises(sc.DataError, match=message):
        sc.accuracy(gold, predicted)
