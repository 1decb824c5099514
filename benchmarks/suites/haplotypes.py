"""Haplotype frequencies from many SNPs, compared with the true simulated values."""

from typing import NamedTuple

import numpy as np
import pandas as pd

import softcount as sc
from benchmarks.options import Options
from benchmarks.report import Row, format_number, print_table
from benchmarks.timing import time_call


class PopulationSpec(NamedTuple):
    n_snps: int
    n_people: int
    missing_fraction: float
    crossover_probability: float = 0.01  # Of changing founder between adjacent SNPs.

    @property
    def name(self) -> str:
        return "{} SNPs × {:,} people, {:.0%} missing, {:.0%} crossover".format(*self)


POPULATION_SPECS = [
    PopulationSpec(20, 5000, 0.0),
    PopulationSpec(20, 5000, 0.05),
    PopulationSpec(20, 5000, 0.05, crossover_probability=0.1),
    PopulationSpec(40, 5000, 0.02),
]
N_FOUNDERS = 12
MUTATION_PROBABILITY = 0.001


def run_suite(options: Options) -> None:
    print_table(
        "Haplotypes",
        f"A complete default fit. Chromosomes are mosaics of {N_FOUNDERS} founders. The gain is in "
        "log-likelihood, over the true frequencies in the sample; the error is the largest in any "
        "frequency.",
        ["Workload", "Seconds", "True haplotypes", "Listed", "Gain", "Error", "Pair accuracy"],
        (measure_fit(spec, options) for spec in POPULATION_SPECS if options.matches_row(spec.name)),
    )


def simulate_genotypes(spec: PopulationSpec, n_people: int) -> tuple[np.ndarray, np.ndarray]:
    """Return allele counts (n_people, n_snps) and the true haplotypes (n_people, 2) as text."""
    rng, shape = np.random.default_rng(0), (n_people, 2, spec.n_snps)
    founders = rng.random((N_FOUNDERS, spec.n_snps)) < rng.uniform(0.2, 0.6, spec.n_snps)
    choices = rng.choice(N_FOUNDERS, shape, p=rng.dirichlet(np.ones(N_FOUNDERS)))
    segments = np.cumsum(rng.random(shape) < spec.crossover_probability, axis=2) % spec.n_snps
    sources = np.take_along_axis(choices, segments, axis=2)
    alleles = founders[sources, np.arange(spec.n_snps)] ^ (rng.random(shape) < MUTATION_PROBABILITY)
    calls = np.where(rng.random(shape[::2]) < spec.missing_fraction, np.nan, alleles.sum(axis=1))
    return calls, np.sort(np.where(alleles, "1", "0").view(f"U{spec.n_snps}")[..., 0])


def measure_fit(spec: PopulationSpec, options: Options) -> Row:
    calls, pairs = simulate_genotypes(spec, options.scale_count(spec.n_people))
    seconds, model = time_call(lambda: sc.Haplotypes().fit(calls))
    true_frequencies = pd.Series(pairs.ravel()).value_counts(normalize=True)
    true_model = sc.Haplotypes.from_params(
        {"frequencies": true_frequencies}, list(true_frequencies.index)
    )
    pair_accuracy = (model.predict(calls).iloc[:, :2].to_numpy() == pairs).all(axis=1).mean()
    return (
        spec.name,
        format_number(seconds),
        f"{len(true_frequencies):,}",
        f"{len(model.haplotypes_):,}",
        format_number(model.log_likelihood_ - true_model.log_likelihood(calls)),
        f"{model.to_series().sub(true_frequencies, fill_value=0).abs().max():.4f}",
        f"{pair_accuracy:.1%}",
    )
