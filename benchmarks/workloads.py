"""Synthetic data, and the initial parameters that every library receives."""

from bisect import bisect
from dataclasses import KW_ONLY, dataclass, field, replace
from itertools import accumulate
from typing import Literal, Self

import numpy as np

Model = Literal["mixture", "HMM"]
Family = Literal["full", "diag", "tied", "spherical", "categorical", "poisson"]
GAUSSIAN_FAMILIES = ("full", "diag", "tied", "spherical")
Params = dict[str, np.ndarray]  # in softcount's names and shapes


@dataclass(frozen=True)
class Workload:
    model: Model
    family: Family
    n_components: int
    X: np.ndarray  # (N, D); categories are the codes 0..V-1
    lengths: np.ndarray | None = None  # None for a mixture or a single sequence
    n_symbols: int = 0
    start: Params = field(default_factory=dict)  # if empty, each library initializes itself

    @property
    def is_gaussian(self) -> bool:
        return self.family in GAUSSIAN_FAMILIES

    @property
    def sequence_arguments(self) -> dict[str, np.ndarray]:
        return {} if self.lengths is None else {"lengths": self.lengths}

    def split_sequences(self) -> list[np.ndarray]:
        return [self.X] if self.lengths is None else np.split(self.X, self.lengths.cumsum()[:-1])

    def take_head(self, n_rows: int) -> Self:
        """Return the first `n_rows` rows, as a single sequence for an HMM."""
        return replace(self, X=self.X[:n_rows], lengths=None)


@dataclass(frozen=True)
class WorkloadSpec:
    """A random model of a given shape, from which a workload is sampled."""

    model: Model
    family: Family
    size: int  # rows, or sequences if `length` is given
    _: KW_ONLY
    n_components: int
    n_features: int = 1
    n_symbols: int = 0  # symbols in each categorical column
    length: int = 0
    is_text: bool = False  # Zipf-distributed words, and sentences of variable length
    separation: float = 4.0  # typical distance between two components, in standard deviations
    self_transition_probability: float = 0.9
    note: str = ""

    @property
    def name(self) -> str:
        shape = [_abbreviate_count(self.size)]
        if self.length:
            shape.append(f"about {self.length}" if self.is_text else str(self.length))
        if self.n_features > 1:
            shape.append(str(self.n_features))
        symbols = f"V={_abbreviate_count(self.n_symbols)}" if self.n_symbols else ""
        parts = (
            self.model,
            self.family,
            " × ".join(shape),
            symbols,
            f"K={self.n_components}",
            self.note,
        )
        return ", ".join(filter(None, parts))

    def sample(self, scale: float = 1.0) -> Workload:
        rng = np.random.default_rng(0)
        true_params, random_params = self._sample_params(rng), self._sample_params(rng)
        # Far from the optimum, but near enough that no component empties without regularisation.
        start = {name: 0.6 * true_params[name] + 0.4 * random_params[name] for name in true_params}
        size = max(1, round(self.size * scale))
        lengths = self._sample_lengths(size, rng)
        X = sample_rows(self.family, true_params, size if lengths is None else lengths.sum(), rng)
        return Workload(
            self.model, self.family, self.n_components, X, lengths, self.n_symbols, start
        )

    def get_true_params(self) -> Params:
        """Return the parameters from which `sample` draws the rows."""
        return self._sample_params(np.random.default_rng(0))

    def _sample_lengths(self, size: int, rng: np.random.Generator) -> np.ndarray | None:
        if self.is_text:
            return 2 + rng.poisson(rng.gamma(4, (self.length - 2) / 4, size))
        return np.full(size, self.length) if self.length else None

    def _sample_params(self, rng: np.random.Generator) -> Params:
        k = self.n_components
        weights = rng.dirichlet(np.full(k, 10.0))
        if self.model == "mixture":
            return {"weights": weights, **self._sample_emission_params(rng)}
        diagonal = self.self_transition_probability
        transitions = diagonal * np.eye(k) + (1 - diagonal) * rng.dirichlet(np.ones(k), k)
        return {"start": weights, "transitions": transitions, **self._sample_emission_params(rng)}

    def _sample_emission_params(self, rng: np.random.Generator) -> Params:
        k, d, v = self.n_components, self.n_features, self.n_symbols
        if self.family == "categorical":
            unnormalized = rng.lognormal(0, self.separation / 4, (k, d, v) if d > 1 else (k, v))
            if self.is_text:
                unnormalized /= np.arange(1, v + 1)
            return {"probabilities": unnormalized / unnormalized.sum(axis=-1, keepdims=True)}
        centres = rng.normal(0, self.separation / np.sqrt(2 * d), (k, d))
        if self.family == "poisson":
            return {"rates": (4 + centres / 2) ** 2}  # sqrt(count) has standard deviation 1/2
        if self.family in ("diag", "spherical"):
            shape = (k, d) if self.family == "diag" else k
            return {"means": centres, "covariances": rng.lognormal(0, 0.25, shape)}
        shape = (k, d, 8 * d) if self.family == "full" else (d, 8 * d)
        factors = rng.normal(0, 1 / np.sqrt(8 * d), shape)
        return {"means": centres, "covariances": factors @ factors.mT}


def sample_rows(family: Family, params: Params, size: int, rng: np.random.Generator) -> np.ndarray:
    """Sample (size, D) observations from a mixture or an HMM, using only NumPy."""
    states = _sample_states(params, size, rng)
    rows_by_state = [
        _sample_emissions(family, params, *pair, rng) for pair in enumerate(np.bincount(states))
    ]
    sorted_rows = np.concatenate(rows_by_state)
    rows = np.empty_like(sorted_rows)
    rows[np.argsort(states, kind="stable")] = sorted_rows
    return rows


def _sample_states(params: Params, size: int, rng: np.random.Generator) -> np.ndarray:
    if "weights" in params:
        return rng.choice(len(params["weights"]), size, p=params["weights"])
    first_state = rng.choice(len(params["start"]), p=params["start"])
    cumulative_probabilities = params["transitions"].cumsum(axis=1)[:, :-1].tolist()
    chain = accumulate(
        rng.random(size - 1),
        lambda state, uniform: bisect(cumulative_probabilities[state], uniform),
        initial=first_state,
    )
    return np.fromiter(chain, int, size)


def _sample_emissions(
    family: Family, params: Params, state: int, size: int, rng: np.random.Generator
) -> np.ndarray:
    if family == "categorical":
        columns = np.atleast_2d(params["probabilities"][state])
        return np.column_stack(
            [rng.choice(len(probabilities), size, p=probabilities) for probabilities in columns]
        )
    if family == "poisson":
        rates = params["rates"][state]
        return rng.poisson(rates, (size, len(rates)))
    mean = params["means"][state]
    covariance = params["covariances"] if family == "tied" else params["covariances"][state]
    return rng.multivariate_normal(
        mean, covariance if covariance.ndim == 2 else covariance * np.eye(len(mean)), size
    )


def _abbreviate_count(count: int) -> str:
    for unit, suffix in (1_000_000, "M"), (1_000, "k"):
        if count % unit == 0:
            return f"{count // unit}{suffix}"
    return str(count)
