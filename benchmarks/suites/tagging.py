"""Part-of-speech tagging of the English Web Treebank, with every setting at its default."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import softcount as sc
from benchmarks.options import Options
from benchmarks.report import EMPTY_CELL, Row, format_number, format_verdict, print_table
from benchmarks.timing import time_call
from softcount.data.word_classes import get_shape
from softcount.io.sequences.corpus import Corpus

N_TAGS = 17
N_SEEDS = 10
N_LABELLED = 100
SUPERVISED_TARGET, UNSUPERVISED_TARGET = 0.91, 0.60
MAX_CRF_DEFICIT = 0.01
PEER_ITERATIONS = 100


def run_suite(options: Options) -> None:
    print_table(
        "Tagging",
        "UPOS tags of UD English EWT. Labelled fits train on its dev file and are scored on its "
        "test file; unlabelled fits take both, and are scored many-to-one. With several runs, the "
        "figures are the mean (lowest to highest) accuracy and the median time.",
        ["Job", "Accuracy", "Seconds", "Target", "Verdict"],
        measure_tagging(options),
    )


def measure_tagging(options: Options) -> Iterator[Row]:
    if not (data_directory := os.environ.get("SOFTCOUNT_DATA")):
        yield ["all", "SOFTCOUNT_DATA does not name the directory of real data sets"]
        return
    dev, test = (
        sc.read_sequences(Path(data_directory, f"corpora/ud_english_ewt/en_ewt-ud-{part}.conllu"))
        for part in ("dev", "test")
    )
    sc.HMM(N_TAGS, n_init=1, max_iter=2).fit(dev).predict(dev)  # warm-up
    jobs = {
        "supervised": measure_supervised,
        "unsupervised": measure_unsupervised,
        "few_labels": measure_few_labels,
    }
    for name, job in jobs.items():
        if options.matches_row(name):
            yield from job(dev, test, options)


def measure_supervised(dev: Corpus, test: Corpus, options: Options) -> Iterator[Row]:
    seconds, score = train_and_test(dev, dev.tags, test)
    target = f"≥ {SUPERVISED_TARGET}", format_verdict(score >= SUPERVISED_TARGET)
    yield ["supervised", f"{score:.4f}", format_number(seconds), *target]
    crf_seconds, crf_score = train_and_test_crf(dev, test)
    target = (
        f"at most {MAX_CRF_DEFICIT} higher",
        format_verdict(crf_score - score <= MAX_CRF_DEFICIT),
    )
    yield ["supervised, python-crfsuite", f"{crf_score:.4f}", format_number(crf_seconds), *target]


def train_and_test_crf(train: Corpus, test: Corpus) -> tuple[float, float]:
    """As `train_and_test`, for a CRF with word, shape, affix and neighbour features."""
    import pycrfsuite

    def train_crf(path: str) -> None:
        settings = {"c2": 0.1, "max_iterations": PEER_ITERATIONS}
        trainer = pycrfsuite.Trainer(params=settings, verbose=False)
        for sentence, tags in zip(train, train.tags, strict=True):
            trainer.append(extract_crf_features(sentence), list(tags))
        trainer.train(path)

    with TemporaryDirectory() as directory:
        path = str(Path(directory, "model.crf"))
        seconds, _ = time_call(partial(train_crf, path))
        tagger = pycrfsuite.Tagger()
        tagger.open(path)
        predicted = [tagger.tag(extract_crf_features(sentence)) for sentence in test]
    return seconds, sc.accuracy(test.tags, predicted).plain


def extract_crf_features(sentence: list[str]) -> list[list[str]]:
    lowered = ["<start>", *map(str.lower, sentence), "<end>"]
    return [
        [
            *("bias", f"word {word}", f"shape {get_shape(original)}"),
            *(f"previous {previous}", f"next {following}"),
            *(f"prefix {length} {word[:length]}" for length in (1, 2, 3)),
            *(f"suffix {length} {word[-length:]}" for length in (1, 2, 3)),
        ]
        for original, previous, word, following in zip(
            sentence, lowered, lowered[1:], lowered[2:], strict=False
        )
    ]


def measure_unsupervised(dev: Corpus, test: Corpus, options: Options) -> Iterator[Row]:
    sentences, tags = dev + test, dev.tags + test.tags
    models = [sc.HMM(N_TAGS, random_state=seed) for seed in range(options.scale_count(N_SEEDS))]
    seconds = np.median([time_call(partial(model.fit, sentences))[0] for model in models])
    scores = [sc.accuracy(tags, model.predict(sentences)).many_to_one for model in models]
    name, peer_seconds = "no labels, hmmlearn", np.inf
    if skip_reason := options.get_skip_reason("hmmlearn"):
        yield [name, skip_reason]
    else:
        peer_seconds, states = time_call(partial(predict_with_hmmlearn, sentences))
        score = sc.accuracy(tags, states).many_to_one
        yield [f"{name}, {PEER_ITERATIONS} iterations", f"{score:.3f}", format_number(peer_seconds)]
    is_met = min(scores) >= UNSUPERVISED_TARGET and seconds < peer_seconds
    target = f"≥ {UNSUPERVISED_TARGET:.2f}, in less time", format_verdict(is_met)
    yield [f"no labels, {len(scores)} seeds", format_range(scores), format_number(seconds), *target]


def measure_few_labels(dev: Corpus, test: Corpus, options: Options) -> Iterator[Row]:
    runs = []
    for seed in range(options.scale_count(N_SEEDS)):
        order = np.random.default_rng(seed).permutation(len(dev))
        sentences, tags = (
            [dev[index] for index in order],
            [dev.tags[index] for index in order[:N_LABELLED]],
        )
        padded_tags = tags + [None] * (len(dev) - N_LABELLED)
        labelled_only = train_and_test(sentences[:N_LABELLED], tags, test)
        runs.append([labelled_only, train_and_test(sentences, padded_tags, test)])
    seconds, scores = np.transpose(runs)
    name = f"{N_LABELLED} labelled sentences, {len(runs)} draws"
    yield [
        f"{name}, alone",
        format_range(scores[0]),
        format_number(np.median(seconds[0])),
        EMPTY_CELL,
    ]
    n_better = np.sum(scores[1] > scores[0])
    target = f"better than alone ({n_better} of {len(runs)})", format_verdict(n_better == len(runs))
    yield [
        f"{name}, with the rest",
        format_range(scores[1]),
        format_number(np.median(seconds[1])),
        *target,
    ]


def train_and_test(sentences: list, tags: list, test: Corpus) -> tuple[float, float]:
    """Fit one state for each tag in `tags`. Return the seconds and the exact-match accuracy."""
    n_tags = len(set().union(*filter(None, tags)))
    seconds, model = time_call(partial(sc.HMM(n_tags).fit, sentences, labels=tags))
    return seconds, sc.accuracy(test.tags, model.predict(test)).plain


def predict_with_hmmlearn(sentences: list) -> np.ndarray:
    from hmmlearn.hmm import CategoricalHMM

    codes = np.unique(np.concatenate(sentences), return_inverse=True)[1][:, None]
    lengths = list(map(len, sentences))
    model = CategoricalHMM(N_TAGS, n_iter=PEER_ITERATIONS, random_state=0, implementation="scaling")
    return model.fit(codes, lengths).predict(codes, lengths)


def format_range(scores: list[float]) -> str:
    return f"{np.mean(scores):.3f} ({min(scores):.3f} to {max(scores):.3f})"
