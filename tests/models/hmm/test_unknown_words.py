import json
from itertools import product

import numpy as np
import pytest
from sklearn.feature_extraction import DictVectorizer
from sklearn.linear_model import LogisticRegression

import softcount as sc
from softcount.data.word_features import extract_word_features
from softcount.models.hmm.tagging import guesser

# Only the first character determines the tag, so suffixes and transitions are uninformative.
PREFIXES = {"X": "大", "Y": "小"}
STEMS = "山水火木金土日月"
TAGS = [[first, second] for first, second, _ in product("XY", "XY", STEMS)]
SENTENCES = [[PREFIXES[tag] + STEMS[i % len(STEMS)] for tag in tags] for i, tags in enumerate(TAGS)]
UNKNOWN = [["大人", "小人", None, "小山", "大天"], ["小天"]]


@pytest.fixture(scope="module")
def tagger():
    return sc.HMM(2, "words").fit(SENTENCES, labels=TAGS)


def test_unknown_word_is_tagged_by_its_prefix(tagger):
    first, second = tagger.predict(UNKNOWN)
    assert [*first[:2], *first[3:], *second] == list("XYYXY")
    assert tagger.predict_proba(UNKNOWN)[1][0, 1] > 0.75


def test_guesser_is_saved_and_does_not_change_likelihoods(tagger, tmp_path):
    sc.save(tagger, path := tmp_path / "model.json")
    expected = tagger.predict_proba(UNKNOWN)[0]
    np.testing.assert_array_equal(sc.load(path).predict_proba(UNKNOWN)[0], expected)

    content = json.loads(path.read_text())
    stored = content["structure"].pop("guesser")
    path.write_text(json.dumps(content))
    without_guesser = sc.load(path)
    np.testing.assert_allclose(without_guesser.predict_proba(UNKNOWN)[1], 0.5)
    np.testing.assert_array_equal(
        without_guesser.score_samples(UNKNOWN), tagger.score_samples(UNKNOWN)
    )
    assert without_guesser.score(UNKNOWN) == tagger.score(UNKNOWN)

    content["structure"]["guesser"] = stored | {"weights": stored["weights"][1:]}
    path.write_text(json.dumps(content))
    with pytest.raises(sc.DataError, match="guesser must have"):
        sc.load(path)


def test_partial_fit_accepts_unknown_words():
    model = sc.HMM(2, "words").fit(SENTENCES, labels=TAGS)
    assert np.isfinite(model.partial_fit(UNKNOWN).probabilities_).all()


def test_guesser_matches_logistic_regression():
    words = ["walked", "talked", "asked", "cats", "dogs", "hats", "quickly", "slowly", "sadly"]
    states = [0, 0, 0, 1, 1, 1, 2, 2, 0]
    actual = guesser.StateGuesser.from_counts(words, np.eye(3)[:, states])
    vectorizer = DictVectorizer(sparse=False)
    design = vectorizer.fit_transform(dict.fromkeys(extract_word_features(w), 1) for w in words)
    peer = LogisticRegression(C=1 / 0.1, fit_intercept=False, tol=1e-8)
    columns = [vectorizer.vocabulary_[name] for name in actual.features]
    np.testing.assert_allclose(actual.weights, peer.fit(design, states).coef_.T[columns], atol=0.01)
