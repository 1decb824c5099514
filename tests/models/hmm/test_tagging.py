"""Text: the Words family, labels and their weight, and tag dictionaries."""

from itertools import pairwise, product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import xlogy

import softcount as sc
from softcount.data.encoded import EncodedData
from softcount.models.hmm.word_clusters import cluster_words, count_bigrams
from tests import oracles
from tests.oracles import assert_bitwise_equal, assert_close, make_plain_em_settings

pytestmark = pytest.mark.filterwarnings("error")

SUFFIXES = {"DET": "", "ADJ": "ik", "NOUN": "um", "VERB": "et"}
PATTERNS = [["DET", "NOUN", "VERB"], ["DET", "ADJ", "NOUN", "VERB", "DET", "NOUN"]]


def sample_corpus(sentence_count, seed):
    """Return synthetic sentences and tags, with Zipfian stems and one suffix for each tag."""
    rng = np.random.default_rng(seed)

    def sample_word(tag):
        stem = "".join("bdfghjlmnp"[int(digit)] for digit in str(rng.zipf(1.3)))
        return rng.choice(["la", "sa"]).item() if tag == "DET" else stem + SUFFIXES[tag]

    tags = [PATTERNS[rng.integers(2)] for _ in range(sentence_count)]
    return [list(map(sample_word, pattern)) for pattern in tags], tags


TEXT, TAGS = sample_corpus(200, 0)
NEW_TEXT, NEW_TAGS = sample_corpus(50, 1)
FEW_TAGS = TAGS[:20] + [None] * 180
DICTIONARY = {"la": "DET", "dum": ["NOUN", "ADJ"], "det": {"VERB"}, "dik": "ADJ", "zzz": "NOUN"}
TAGGING_CASES = {
    "no labels": {},
    "labels": {"labels": TAGS},
    "few labels": {"labels": FEW_TAGS},
    "dictionary": {"dictionary": DICTIONARY},
    "both": {"labels": FEW_TAGS, "dictionary": DICTIONARY},
}


def get_family(model):
    (family,) = model.families_.values()
    return family


@pytest.fixture(scope="module", params=TAGGING_CASES)
def fit_params(request):
    return TAGGING_CASES[request.param]


@pytest.fixture(scope="module")
def fitted(fit_params):
    return sc.HMM(4).fit(TEXT, **fit_params)


def test_predict_tags_new_text(fitted, fit_params):
    accuracy = sc.accuracy(NEW_TAGS, fitted.predict(NEW_TEXT))
    assert (accuracy.plain if fit_params else accuracy.one_to_one) > 0.95


@pytest.mark.parametrize("algorithm", ["plain", "accelerated"])
def test_objective_is_monotonic(fit_params, algorithm, ignore_fit_warnings):
    model = sc.HMM(9, stop=True, states_per_label=2, algorithm=algorithm, n_init=1, max_iter=25)
    assert np.diff(model.fit(TEXT, **fit_params).result_.objective).min() > -1e-8
    assert model.result_.stop_reason != "objective_fell"
    np.testing.assert_allclose(model.probabilities_.sum(axis=1), 1)


def test_reported_log_likelihood_ignores_unlabelled_weight(fitted, fit_params):
    assert fitted.log_likelihood_ == pytest.approx(fitted.log_likelihood(TEXT, **fit_params))
    assert fitted.n_observations_ == sum(map(len, TEXT))


@given(st.lists(st.text() | st.sampled_from(["la", "LA", "det", "<any word>"]), min_size=1))
def test_log_likelihood_is_finite_for_any_sentence(fitted, sentence):
    assert np.isfinite(fitted.log_likelihood([sentence]))


def test_save_and_load_preserve_tagger(fitted, tmp_path):
    sc.save(fitted, tmp_path / "model.json")
    loaded = sc.load(tmp_path / "model.json")
    assert_bitwise_equal(loaded.params_, fitted.params_)
    assert (
        loaded.fitted_.model.supervision.dictionary == fitted.fitted_.model.supervision.dictionary
    )
    np.testing.assert_array_equal(loaded.score_samples(NEW_TEXT), fitted.score_samples(NEW_TEXT))


def test_from_params_reproduces_tagger(fitted):
    copy = sc.HMM.from_params(fitted.params_, sc.Words(get_family(fitted).levels_[0]))
    assert copy.score(NEW_TEXT) == pytest.approx(fitted.score(NEW_TEXT))


def test_bootstrap_preserves_dictionary_zeros(ignore_fit_warnings):
    model = sc.HMM(4).fit(TEXT, dictionary=DICTIONARY)
    errors = sc.bootstrap(model, TEXT, n=3).standard_errors["probabilities"]
    np.testing.assert_array_equal(errors[model.probabilities_ == 0], 0)


def test_weights_equal_repetition_with_unlabelled_text():
    weighted = sc.HMM(4).fit(TEXT, labels=FEW_TAGS, sample_weight=[2] * 100 + [1] * 100)
    repeated = sc.HMM(4).fit(TEXT + TEXT[:100], labels=FEW_TAGS + FEW_TAGS[:100])
    assert_close(weighted.params_, repeated.params_, rtol=1e-4)


def test_supervised_fit_equals_smoothed_counts():
    model = sc.HMM(4).fit(TEXT, labels=TAGS)
    pairs = [pair for tags in TAGS for pair in pairwise(tags)]
    counts = [[pairs.count((a, b)) + 0.1 for b in model.classes_] for a in model.classes_]
    np.testing.assert_allclose(model.transitions_, oracles.normalize_counts(np.array(counts)))
    assert np.ptp(model.result_.objective) < 1e-9  # The start is the optimum.


def test_em_step_matches_enumeration_with_dictionary_and_labels():
    text = [["time", "flies", "fast"], ["fruit", "flies"], ["fast", "time", "fruit", "flies"]]
    labels = [[None, "V", None], None, None]
    dictionary = {"flies": ["N", "V"], "fruit": "N", "fast": ["A", "V"]}
    words, tags, weights = ["fast", "flies", "fruit", "time"], "ANV", [1, 0.3, 0.3]
    rng = np.random.default_rng(0)
    init = {
        "start": rng.dirichlet([1] * 3),
        "transitions": rng.dirichlet([1] * 3, 3),
        "probabilities": rng.dirichlet([1] * 4, 3),
    }
    model = sc.HMM(3, init=init, unlabelled_weight=0.3, **make_plain_em_settings(1))
    model.fit(text, labels=labels, dictionary=dictionary)

    allowed = [[tag in dictionary.get(word, tags) for word in words] for tag in tags]
    emissions = oracles.normalize_counts(init["probabilities"] * allowed)
    counts, objective = {name: np.zeros_like(value) for name, value in init.items()}, 0.0
    for sentence, known_labels, weight in zip(text, labels, weights, strict=True):
        codes = list(map(words.index, sentence))
        paths = [
            p for p in product(range(3), repeat=len(codes)) if not known_labels or tags[p[1]] == "V"
        ]
        log_emissions = oracles.safe_log(emissions[:, codes].T)
        joint = np.exp(
            [oracles.compute_path_log_probability(init, log_emissions, path) for path in paths]
        )
        objective += weight * np.log(joint.sum())
        for path, weighted_posterior in zip(paths, weight * joint / joint.sum(), strict=True):
            counts["start"][path[0]] += weighted_posterior
            np.add.at(counts["transitions"], (path[:-1], path[1:]), weighted_posterior)
            np.add.at(counts["probabilities"], (path, codes), weighted_posterior)
    assert model.result_.objective[0] == pytest.approx(objective)
    assert_close(model.params_, {name: oracles.normalize_counts(n) for name, n in counts.items()})
    assert model.n_parameters_ == 2 + 6 + np.sum(allowed) - 3


def test_predictions_respect_dictionary_extended_by_labels():
    dictionary = {"la": "ADJ", "zzz": "VERB"}
    model = sc.HMM(4).fit(TEXT, labels=TAGS, dictionary=dictionary)
    la, zzz = model.predict_proba([["la", "ZZZ"]])[0]
    assert list(model.classes_[la > 0]) == ["ADJ", "DET"]
    assert list(model.classes_[zzz > 0]) == ["VERB"]


@pytest.mark.parametrize("family", ["auto", "words"])
def test_labelled_word_has_positive_probability(family):
    text, labels = [["a", "cat"], ["a", "dog"], ["a", "dog"]], [["D", "N"], ["D", "N"], None]
    model = sc.HMM(2, family).fit(text, labels=labels)
    assert model.probabilities_[1, get_family(model).levels_[0].index("cat")] > 0.1


@pytest.mark.parametrize(
    ("data", "family", "expected"),
    [
        (TEXT, "auto", "words"),
        (np.concatenate(TEXT), "auto", "words"),
        (TEXT, sc.Categorical(), "categorical"),
        ([["an", "in"]], "auto", "categorical"),
        (list(map("".join, product("ACGT", repeat=3))), "auto", "categorical"),
        (pd.DataFrame({"word": np.concatenate(TEXT)}), "auto", "categorical"),
    ],
)
def test_auto_family_is_words_only_for_text(data, family, expected):
    assert get_family(sc.HMM(1, family).fit(data)).name == expected


def test_predict_rejects_untokenized_sentence():
    tagger = sc.HMM(1, "words").fit([["the", "dog"], ["a", "cat", "ran"]])
    with pytest.raises(sc.DataError, match="'the dog ran' is not one word"):
        tagger.predict(["the dog ran"])


def test_fit_combines_words_with_other_columns_and_missing_values():
    frame = pd.DataFrame({"word": np.concatenate(TEXT), "tag": np.concatenate(TAGS)})
    frame["length"] = frame.word.str.len()
    frame.loc[::9, "word"] = None
    model = sc.HMM(4, {"word": "words", "length": "poisson"}).fit(frame, labels="tag")
    assert sc.accuracy(frame.tag, model.predict(frame)).plain > 0.95


def test_cluster_words_reaches_local_optimum():
    rng = np.random.default_rng(0)
    codes = rng.integers(8, size=(60, 1))
    data = EncodedData((codes,), str, np.array([1, 2, 0.5]), np.array([10, 20, 30]))
    bigram_counts = count_bigrams(data, 8)

    def compute_log_likelihood(clusters):
        indicators = np.eye(4)[np.append(clusters, 3)]
        cluster_bigrams = indicators.T @ bigram_counts @ indicators
        return (
            xlogy(cluster_bigrams, cluster_bigrams).sum()
            - 2 * xlogy(cluster_bigrams.sum(1), cluster_bigrams.sum(1)).sum()
        )

    clusters = cluster_words(bigram_counts, 3, rng)
    for word, k in product(range(8), range(3)):
        moved = np.where(np.arange(8) == word, k, clusters)
        assert compute_log_likelihood(moved) <= compute_log_likelihood(clusters) + 1e-9


@pytest.mark.parametrize(
    ("settings", "arguments", "message"),
    [
        ({}, {"dictionary": ["la"]}, "must map each word"),
        ({}, {"dictionary": {"la": []}}, "gives 'la' the tags"),
        ({}, {"dictionary": {"la": list("ABCDE")}}, "5 labels"),
        ({}, {"X": np.arange(20.0), "dictionary": {1: "A"}}, "one column of words"),
        ({"unlabelled_weight": 0}, {}, "must be positive"),
        ({"family": "words"}, {"X": np.array([["a", "b"]] * 5)}, "takes one column"),
    ],
)
def test_fit_rejects_invalid_tagging_arguments(settings, arguments, message):
    with pytest.raises(ValueError, match=message):
        sc.HMM(4, **settings).fit(**{"X": TEXT} | arguments)


def test_tagger_reaches_expected_accuracy_on_english(real_data, ignore_fit_warnings):
    directory = real_data / "corpora/ud_english_ewt"
    dev, test = (
        sc.read_sequences(directory / f"en_ewt-ud-{part}.conllu") for part in ("dev", "test")
    )

    def compute_accuracy(text, tags):
        return sc.accuracy(test.tags, sc.HMM(17).fit(text, labels=tags).predict(test)).plain

    assert compute_accuracy(dev, dev.tags) > 0.91
    sparse_tags = [tags if i % 20 == 0 else None for i, tags in enumerate(dev.tags)]
    assert compute_accuracy(dev, sparse_tags) > compute_accuracy(dev[::20], dev.tags[::20])
    assert sc.accuracy(dev.tags, sc.HMM(17).fit_predict(dev)).many_to_one > 0.60
