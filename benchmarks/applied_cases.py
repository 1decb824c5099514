"""Workloads for the applied models. Each function's first argument is the size of its data."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter
from scipy.signal import lfilter

import softcount as sc
from benchmarks.suites import (
    grammars,
    haplotypes,
    irt,
    irt_models,
    modal,
    segmentation,
    statespace,
    variance,
)

Converter = Callable[[np.ndarray], Any]


@dataclass
class AppliedCase:
    model: Any
    X: Any
    fit_params: dict[str, Any] = field(default_factory=dict)
    is_feasible_for_peer: bool = True  # False if the peer would need minutes or gigabytes.

    @property
    def sequences(self) -> list[Any]:
        return self.X if isinstance(self.X, list) else [self.X]

    @property
    def sample_size(self) -> int:
        return len(self.sequences[0] if isinstance(self.model, sc.StateSpace) else self.X)

    @property
    def n_bytes(self) -> int:
        """The size of the data, counting eight bytes for each cell or word."""
        return 8 * sum(map(np.size, [*self.sequences, *self.fit_params.values()]))


def make_missing_converter(fraction: float) -> Converter:
    return lambda X: np.where(np.random.default_rng(1).random(X.shape) < fraction, np.nan, X)


def to_fortran_float32(X: np.ndarray) -> np.ndarray:
    return np.asfortranarray(X, np.float32)


def to_strings(X: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame(np.array(["no", "yes"])[X])


def make_irt_case(
    size: int, n_items: int, kind: str = "2pl", convert: Converter = np.asarray, **settings: Any
) -> AppliedCase:
    spec = (
        irt.ResponseSpec("graded", size, n_items, 5)
        if kind == "graded"
        else irt.ResponseSpec("2pl", size, n_items)
    )
    return AppliedCase(
        sc.ItemResponse(kind, **settings), convert(irt.simulate_responses(spec, size))
    )


def make_weighted_irt_case(size: int, n_items: int) -> AppliedCase:
    case = make_irt_case(size, n_items)
    case.fit_params["sample_weight"] = np.random.default_rng(1).uniform(0.5, 2, size)
    return case


def make_extended_irt_case(
    size: int, kind: str, factor_count: int = 1, is_confirmatory: bool = False, group_count: int = 0
) -> AppliedCase:
    """Suite `irt_models` compares these models with R's mirt."""
    spec = irt_models.ModelSpec(kind, size, 24, factor_count)
    scales = {f"scale_{index}": items.tolist() for index, items in enumerate(spec.item_groups)}
    model = sc.ItemResponse(kind, factors=scales if is_confirmatory else factor_count)
    fit_params = {"groups": np.arange(size) % group_count} if group_count else {}
    return AppliedCase(model, irt_models.simulate_responses(spec, size), fit_params, False)


def make_frame_case(size: int) -> AppliedCase:
    model = sc.StateSpace(2 * modal.MODE_COUNT, modal.SAMPLING_RATE)
    return AppliedCase(model, modal.simulate_frame(size), {}, False)


def make_forced_case(size: int) -> AppliedCase:
    rng = np.random.default_rng(0)
    force = rng.normal(size=(size, 1))
    rows = lfilter([0, 1], [1, -1.6, 0.95], force, axis=0) * [1, 0.5] + rng.normal(size=(size, 2))
    return AppliedCase(sc.StateSpace(2), rows, {"inputs": force}, False)


def make_state_space_case(
    size: int, n_states: int, n_channels: int, length: int = 0, convert: Converter = np.asarray
) -> AppliedCase:
    spec = statespace.SeriesSpec(n_states, n_channels, size // (length or size), length or size)
    sequences = list(map(convert, statespace.make_problem(spec).sequences))
    return AppliedCase(sc.StateSpace(n_states), sequences if length else sequences[0])


def make_variance_case(
    size: int, group_size: int, n_covariates: int = 3, as_text: bool = False
) -> AppliedCase:
    X, y, groups = variance.simulate_grouped_data(size, size // group_size, n_covariates)
    if as_text:
        X, groups = (
            pd.DataFrame(X).assign(site=(np.arange(size) % 20).astype(str)),
            groups.astype(str),
        )
    return AppliedCase(
        sc.VarianceComponents(), X, {"y": y, "groups": groups}, size // group_size <= 1000
    )


def make_grammar_case(size: int, n_phrases: int, induced: bool = False) -> AppliedCase:
    grammar, _ = grammars.make_sparse_case(n_phrases, 5)
    model = sc.PCFG() if induced else sc.PCFG("\n".join(grammar.rules_))
    return AppliedCase(
        model, grammar.sample(size, max_length=15)[0], {}, size <= 2000 and not induced
    )


def make_image_case(size: int, convert: Converter = np.asarray) -> AppliedCase:
    return AppliedCase(
        sc.Segmenter(2 if size <= 100 else 4),
        convert(segmentation.make_phantom(math.isqrt(size))[0]),
    )


def make_volume_case(size: int) -> AppliedCase:
    rng, shape = np.random.default_rng(0), (round(math.cbrt(size)),) * 3
    true_labels = gaussian_filter(rng.normal(size=(*shape, 3)), (5, 5, 5, 0)).argmax(axis=3)
    return AppliedCase(sc.Segmenter(3), true_labels + 0.4 * rng.normal(size=shape))


def make_biased_case(size: int, is_volume: bool = False) -> AppliedCase:
    case = make_volume_case(size) if is_volume else make_image_case(size)
    field = np.linspace(0.8, 1.2, len(case.X))[:, None, None]
    fit_params = {"spacing": (1, 1, 3)} if is_volume else {}
    return AppliedCase(case.model.set_params(bias_field=True), (case.X + 2) * field, fit_params)


def make_stack_case(size: int) -> AppliedCase:
    """`size` is the number of voxels, in slices of 64 × 64."""
    slice_count, is_inside = max(size // 64**2, 1), np.hypot(*np.indices((64, 64)) - 32) < 25
    geometry = {"pixel_size": 4.0, "bin_size": 4.0, "centre_offset": 1.5}
    projector = sc.ParallelBeam(64, np.arange(0, 180, 3), **geometry)
    lengths = (projector @ is_inside.ravel()).reshape(64, -1)
    means = np.broadcast_to(lengths * np.exp(-0.01 * lengths), (slice_count, *lengths.shape))
    fit_params = geometry | {"centre_offset": "auto", "attenuation_map": 0.01 * is_inside}
    counts = np.random.default_rng(0).poisson(means)
    return AppliedCase(sc.Tomography(prior="tv"), counts, fit_params, False)


def make_tomography_case(
    size: int, convert: Converter = np.asarray, **settings: Any
) -> AppliedCase:
    """`size` is the pixel count times the angle count, which is the cost of a projection."""
    side = round(math.cbrt(size))
    y, x = np.indices((side, side)) / side - 0.5
    image = 1.0 * (np.hypot(x, y) < 0.4) + 3.0 * (np.hypot(x - 0.12, y) < 0.1)
    means = sc.ParallelBeam(side, np.linspace(0, 180, side, endpoint=False)) @ image.ravel()
    return AppliedCase(
        sc.Tomography(**settings),
        convert(np.random.default_rng(0).poisson(means).reshape(side, side)),
    )


def make_allele_case(size: int) -> AppliedCase:
    true_model = sc.AlleleFrequencies.from_params({"frequencies": [0.25, 0.1, 0.65]})
    return AppliedCase(sc.AlleleFrequencies(), pd.Series(true_model.sample(size)[0][:, 0]))


def make_haplotype_case(size: int, n_snps: int, missing_fraction: float = 0.0) -> AppliedCase:
    return AppliedCase(
        sc.Haplotypes(),
        haplotypes.simulate_genotypes(
            haplotypes.PopulationSpec(n_snps, size, missing_fraction), size
        )[0],
    )


ITEM_RESPONSE = {
    "Tiny, 100 × 10": partial(make_irt_case, 100, 10),
    "10,000 × 20": partial(make_irt_case, 10_000, 20),
    "Large, 200,000 × 40": partial(make_irt_case, 200_000, 40),
    "Many items, 2,000 × 500": partial(make_irt_case, 2000, 500),
    "90% missing, 10,000 × 300": partial(
        make_irt_case, 10_000, 300, convert=make_missing_converter(0.9)
    ),
    "Strings, 10,000 × 20": partial(
        make_irt_case, 10_000, 20, convert=to_strings, categories=["no", "yes"]
    ),
    "Fortran float32, 10,000 × 20": partial(make_irt_case, 10_000, 20, convert=to_fortran_float32),
    "Weights, 10,000 × 20": partial(make_weighted_irt_case, 10_000, 20),
    **{
        f"{kind}, 10,000 × 20": partial(make_irt_case, 10_000, 20, kind)
        for kind in ("3pl", "graded")
    },
    "pcm, 2,000 × 24": partial(make_extended_irt_case, 2000, "pcm"),
    "Large gpcm, 100,000 × 24": partial(make_extended_irt_case, 100_000, "gpcm"),
    "2 exploratory abilities, 2,000 × 24": partial(make_extended_irt_case, 2000, "2pl", 2),
    "Large, 3 confirmatory abilities, 20,000 × 24": partial(
        make_extended_irt_case, 20_000, "2pl", 3, is_confirmatory=True
    ),
    "3 groups, 2,000 × 24": partial(make_extended_irt_case, 2000, "2pl", group_count=3),
}
STATE_SPACE = {
    "Tiny, 100 steps, 2 states, 2 channels": partial(make_state_space_case, 100, 2, 2),
    "10,000 steps, 4 states, 3 channels": partial(make_state_space_case, 10_000, 4, 3),
    "Large, 300,000 steps": partial(make_state_space_case, 300_000, 4, 3),
    "5% missing, 10,000 steps": partial(
        make_state_space_case, 10_000, 4, 3, convert=make_missing_converter(0.05)
    ),
    "Fortran float32, 10,000 steps": partial(
        make_state_space_case, 10_000, 4, 3, convert=to_fortran_float32
    ),
    "Large frame, 20 states, 100,000 steps": partial(make_frame_case, 100_000),
    "Large, a measured input, 300,000 steps": partial(make_forced_case, 300_000),
    "1,000 series of 20 steps": partial(make_state_space_case, 20_000, 2, 2, 20),
    "30 states, 10 channels, 5,000 steps": partial(make_state_space_case, 5000, 30, 10),
    "100 channels, 2,000 steps": partial(make_state_space_case, 2000, 4, 100),
    "40 channels, 5% missing, 1,000 steps": partial(
        make_state_space_case, 1000, 4, 40, convert=make_missing_converter(0.05)
    ),
}
VARIANCE = {
    "Tiny, 100 rows in 10 groups": partial(make_variance_case, 100, 10),
    "10,000 rows in 500 groups": partial(make_variance_case, 10_000, 20),
    "Large, 1,000,000 rows in 50,000 groups": partial(make_variance_case, 1_000_000, 20),
    "Strings, 10,000 rows": partial(make_variance_case, 10_000, 20, as_text=True),
    "100 covariates, 10,000 rows": partial(make_variance_case, 10_000, 20, 100),
    "200,000 rows in 100,000 groups": partial(make_variance_case, 200_000, 2),
}
GRAMMARS = {
    "Tiny, 100 sentences, 60 rules": partial(make_grammar_case, 100, 4),
    "1,000 sentences, 450 rules": partial(make_grammar_case, 1000, 30),
    "Large, 30,000 sentences": partial(make_grammar_case, 30_000, 30),
    "Induced, 300 sentences": partial(make_grammar_case, 300, 30, induced=True),
}
SEGMENTATION = {
    "Tiny, 10 × 10": partial(make_image_case, 100),
    "300 × 300": partial(make_image_case, 90_000),
    "Large, 1,000 × 1,000": partial(make_image_case, 1_000_000),
    "5% missing, 300 × 300": partial(make_image_case, 90_000, make_missing_converter(0.05)),
    "Fortran float32, 300 × 300": partial(make_image_case, 90_000, to_fortran_float32),
    "Volume, 100 × 100 × 100": partial(make_volume_case, 1_000_000),
    "Bias field, 300 × 300": partial(make_biased_case, 90_000),
    "Large, bias field and spacing, 100 × 100 × 100": partial(make_biased_case, 1_000_000, True),
}
TOMOGRAPHY = {
    "Tiny, 10 bins × 10 angles": partial(make_tomography_case, 10**3),
    "64 × 64": partial(make_tomography_case, 64**3),
    "Large, 256 × 256": partial(make_tomography_case, 256**3),
    "5% missing, 64 × 64": partial(make_tomography_case, 64**3, make_missing_converter(0.05)),
    "6 subsets, 128 × 128": partial(make_tomography_case, 128**3, n_subsets=6),
    "Prior, 128 × 128": partial(make_tomography_case, 128**3, prior="tv"),
    "Large stack with prior, offset and map, 30 × 64 × 64": partial(make_stack_case, 30 * 64**2),
}
GENETICS = {
    "Tiny, 100 blood groups": partial(make_allele_case, 100),
    "Large, 1,000,000 blood groups": partial(make_allele_case, 1_000_000),
    "Tiny, 100 people × 5 SNPs": partial(make_haplotype_case, 100, 5),
    "Large, 200,000 × 10 SNPs, 2% missing": partial(make_haplotype_case, 200_000, 10, 0.02),
    "5,000 × 20 SNPs, 2% missing": partial(make_haplotype_case, 5000, 20, 0.02),
}
