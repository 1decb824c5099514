"""Variants of a workload: another input type, family or setting, gaps, weights or labels."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

import softcount as sc
from benchmarks.workloads import Workload


@dataclass(frozen=True)
class Variant:
    """The input for softcount. The peer fits `peer_workload`: the same task, or a baseline."""

    X: Any
    peer_workload: Workload
    is_baseline: bool = False
    family: Any = None  # None selects the workload's family
    fit_params: dict[str, Any] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    peer_setup: Callable[[], object] = tuple  # preprocessing that each peer call requires


def _make_rng() -> np.random.Generator:
    return np.random.default_rng(1)


def _convert_for_both(convert: Callable[[np.ndarray], Any]) -> Callable[[Workload], Variant]:
    return lambda workload: Variant(X := convert(workload.X), replace(workload, X=X))


def _convert_for_family(
    family: Any, convert: Callable[[np.ndarray], Any]
) -> Callable[[Workload], Variant]:
    return lambda workload: Variant(convert(workload.X), workload, True, family)


def _to_frame(X: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame(X).add_prefix("x")


def _make_string_variant(workload: Workload) -> Variant:
    names = [f"symbol {code:05}" for code in range(workload.n_symbols)]
    frame = _to_frame(np.array(names, dtype=object)[workload.X])
    return Variant(
        frame,
        workload,
        family=sc.Categorical(names),
        peer_setup=lambda: [pd.factorize(frame[column]) for column in frame],
    )


def _make_missing_variant(workload: Workload) -> Variant:
    missing_mask = _make_rng().random(workload.X.shape) < 0.1
    return Variant(np.where(missing_mask, np.nan, workload.X), workload, True)


def _make_weighted_variant(workload: Workload) -> Variant:
    count = len(workload.X if workload.model == "mixture" else workload.split_sequences())
    fit_params = {"sample_weight": _make_rng().uniform(0.5, 2, count)}
    return Variant(workload.X, workload, True, fit_params=fit_params)


def _make_labelled_variant(workload: Workload) -> Variant:
    rows = np.arange(len(workload.X))
    labels = np.where(rows % 10 == 0, rows // 10 % workload.n_components, np.nan)
    return Variant(workload.X, workload, True, fit_params={"labels": labels})


def _make_mixed_variant(workload: Workload) -> Variant:
    frame = _to_frame(workload.X)
    frame["x0"] = np.where(frame["x0"] > 0, "high", "low")
    return Variant(frame, replace(workload, X=_to_frame(workload.X)), True, "auto")


def _make_words_variant(workload: Workload) -> Variant:
    letters = _make_rng().choice(list("etaoinshrd"), (workload.n_symbols, 7))
    words = np.array(["".join(word) for word in letters], dtype=object)
    return Variant(words[workload.X.ravel()], workload, True, sc.Words())


def _make_left_to_right_variant(workload: Workload) -> Variant:
    k = workload.n_components
    transitions = np.eye(k) + np.eye(k, k=1) * k / len(workload.X)
    chain = {"start": np.eye(k)[0], "transitions": transitions / transitions.sum(1, keepdims=True)}
    means = workload.start["means"][np.arange(len(workload.X)) * k // len(workload.X)]
    X = _make_rng().normal(means)
    peer_workload = replace(workload, X=X, start=workload.start | chain)
    return Variant(X, peer_workload, settings={"topology": "left_to_right"})


def _make_state_mixture_variant(workload: Workload) -> Variant:
    family = sc.Gaussian(workload.family)
    return Variant(workload.X, workload, True, family, settings={"components_per_state": 2})


def _sample_counts(X: np.ndarray) -> np.ndarray:
    return _make_rng().poisson(np.exp(X.clip(max=3)))


VARIANTS: dict[str, Callable[[Workload], Variant]] = {
    "": _convert_for_both(np.asarray),
    "float32": _convert_for_both(np.float32),
    "Fortran order": _convert_for_both(np.asfortranarray),
    "frame": _convert_for_both(_to_frame),
    "strings": _make_string_variant,
    "missing": _make_missing_variant,
    "weights": _make_weighted_variant,
    "labels": _make_labelled_variant,
    "mixed columns": _make_mixed_variant,
    "Words": _make_words_variant,
    "StudentT": _convert_for_family(sc.StudentT(), np.asarray),
    "VEV": _convert_for_family(sc.Gaussian("VEV"), np.asarray),
    "FactorAnalyzer": _convert_for_family(sc.FactorAnalyzer(1), np.asarray),
    "left to right": _make_left_to_right_variant,
    "two components": _make_state_mixture_variant,
    "VonMises": _convert_for_family(sc.VonMises(), np.arctan),
    "NegativeBinomial": _convert_for_family(sc.NegativeBinomial(), _sample_counts),
    "ZeroInflated": _convert_for_family(sc.ZeroInflated(), _sample_counts),
    "Gamma": _convert_for_family(sc.Gamma(), np.exp),
    "Poisson": _convert_for_family(sc.Poisson(), _sample_counts),
    "Binomial": _convert_for_family(
        sc.Binomial(10), lambda X: _make_rng().binomial(10, 1 / (1 + np.exp(-X)))
    ),
    "Multinomial": _convert_for_family(sc.Multinomial(), _sample_counts),
    "sparse Multinomial": _convert_for_family(
        sc.Multinomial(), lambda X: sparse.csr_array(_sample_counts(X - 3))
    ),
}
