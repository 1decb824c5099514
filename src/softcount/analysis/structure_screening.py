"""The screening of a grid of Gaussian covariance structures, without an estimator for each.

On small data the fixed cost of a fit exceeds its arithmetic. Here all structures of a size share
their starts, which are cuts of a few hierarchical clusterings, and advance as one batch.
"""

import copy
from collections.abc import Iterator
from typing import Any, NamedTuple, cast

import numpy as np
import scipy
from sklearn.base import clone

from softcount.analysis.candidate_fit import CandidateFitter
from softcount.analysis.candidates import Candidate, CandidateSet
from softcount.analysis.classification import Classification
from softcount.backends.cpu.stacked.structure_runs import Runs, StructureEM
from softcount.core.types import Array, Params
from softcount.data.encoded import EncodedData
from softcount.families.covariance.registry import STRUCTURE_CODES, get_code, make_structure
from softcount.families.gaussian import Gaussian
from softcount.models.estimator import AnyEstimator
from softcount.models.mixture.estimator import Mixture
from softcount.runtime.threads import use_threads

_MAX_COLUMN_COUNT, _MAX_FEATURE_COUNT = 16, 1 << 21
_MAX_CLUSTERED_ROW_COUNT = 1000
# Each row is shared among the other clusters with this weight, so no start is singular.
_START_SMOOTHING = 0.01
_FIRST_STEP_COUNT, _LATER_STEP_COUNT, _FINAL_STEP_COUNT = 8, 60, 200
_MAX_FINAL_ROW_VISITS = 200_000
_MIN_GAIN_PER_ROW, _FINAL_GAIN_PER_ROW = 1e-4, 1e-6


class ScreenedFit(NamedTuple):
    """A row of the table and its parameters, which are None if every start has collapsed."""

    row: dict[str, Any]
    params: Params | None


class StructureScreening:
    """Screens mixtures of `data`, whose columns have the within-cluster `scale`.

    `codes` has the index in `STRUCTURE_CODES` of each point of the grid.
    """

    def __init__(self, data: EncodedData, scale: Array, codes: Array) -> None:
        self._codes, self._column_count, self._row_count = codes, len(scale), len(data)
        self._structures = [make_structure(code, scale, None) for code in STRUCTURE_CODES]
        self._min_counts = np.array([s.get_min_row_count(len(scale)) for s in self._structures])
        self._em = StructureEM(data, self._structures[-1].floor)
        self._sample = np.random.default_rng(0).permutation(len(data))[:_MAX_CLUSTERED_ROW_COUNT]
        self._trees = _cluster_rows(data.encoded_groups[0][self._sample])

    @classmethod
    def from_fit(
        cls, probe: AnyEstimator | None, fitter: CandidateFitter, candidate_set: CandidateSet
    ) -> "StructureScreening | None":
        """Return None unless the grid varies only the structure of a plain Gaussian mixture.

        `probe` is the fit of one candidate. The data must be complete, unweighted and unlabelled.
        """
        has_defaults = fitter.estimator.n_init == "auto" and not fitter.estimator.init
        has_context = any(value is not None for value in fitter.fit_params.values())
        if type(probe) is not Mixture or probe.device != "cpu" or has_context or not has_defaults:
            return None
        codes = _get_structure_codes(fitter.estimator, candidate_set)
        if codes is None or probe.fitted_.model.emission.covariates:
            return None
        data = probe.encode_inputs(fitter.X)[1]
        if not _can_screen_rows(data.encoded_groups[0], candidate_set.sizes[-1]):
            return None
        (family,) = probe.families_.values()
        return cls(data, cast(Gaussian, family).scale_, codes)

    def screen_size(self, size: int, n_jobs: int | None) -> Iterator[tuple[Candidate, ScreenedFit]]:
        """Yield the result of each candidate with `size` components."""
        codes, parameter_counts = np.unique(self._codes), self._count_parameters(size)
        labels = (
            np.array(
                [scipy.cluster.hierarchy.fcluster(tree, size, "maxclust") for tree in self._trees]
            )
            - 1
        )
        is_member = labels[:, None] == np.arange(size)[:, None]
        starts = self._em.sum_rows(self._sample, is_member + _START_SMOOTHING / size)
        min_gain = _MIN_GAIN_PER_ROW * self._row_count
        with use_threads(n_jobs), np.errstate(all="ignore"):
            sums = np.tile(starts, (len(codes), 1, 1))
            runs = self._em.start_runs(codes.repeat(len(starts)), sums)
            self._em.advance_runs(runs, _FIRST_STEP_COUNT, min_gain)
            # Each structure continues its best start, and the best clustering of any structure.
            runs = self._select_best_runs(runs, len(codes))
            bics = parameter_counts[codes] * np.log(self._row_count) - 2 * runs.log_likelihoods
            seeded = self._em.start_runs(codes, runs.sums[[bics.argmin()] * len(codes)])
            order = np.argsort(np.tile(codes, 2), kind="stable")
            runs = Runs._make(np.concatenate(p)[order] for p in zip(runs, seeded, strict=True))
            self._em.advance_runs(runs, _LATER_STEP_COUNT, min_gain)
            # A run can gain little for many steps, and then leave its plateau.
            runs = self._select_best_runs(runs, len(codes))
            runs.is_stopped[:] = runs.log_likelihoods == -np.inf
            step_count = min(_FINAL_STEP_COUNT, _MAX_FINAL_ROW_VISITS // self._row_count)
            self._em.advance_runs(runs, step_count, _FINAL_GAIN_PER_ROW * self._row_count)
        for point, index in enumerate(np.searchsorted(codes, self._codes)):
            run = Runs._make(item[index] for item in runs)
            yield Candidate(size, point), self._describe_run(run, int(parameter_counts[run.codes]))

    def _select_best_runs(self, runs: Runs, code_count: int) -> Runs:
        """Keep one of the equally many runs of each structure; one with enough rows if possible."""
        scores = runs.log_likelihoods - 1e12 * self._has_small_component(runs.codes, runs.sums)
        best = scores.reshape(code_count, -1).argmax(axis=1)
        indices = best + np.arange(code_count) * (len(scores) // code_count)
        return Runs._make(item[indices] for item in runs)

    def _has_small_component(self, codes: Array, sums: Array) -> Array:
        return sums[..., -1].min(axis=-1) < np.maximum(self._min_counts[codes], 0.5)

    def _count_parameters(self, size: int) -> Array:
        """The number of free parameters of each structure."""
        domains = [item.get_domains(size)["covariances"] for item in self._structures]
        counts = [domain.count_free(np.zeros(domain.shape, dtype=bool)) for domain in domains]
        return np.array(counts) + size * (self._column_count + 1) - 1

    def _describe_run(self, run: Runs, count: int) -> ScreenedFit:
        """`run` has the arrays of one run, without the run axis, and `count` free parameters."""
        log_likelihood = float(run.log_likelihoods)
        row: dict[str, Any] = {"identified": True, "degenerate": True, "converged": False}
        if log_likelihood == -np.inf:
            return ScreenedFit(row | {"problem": "a component collapsed in every start"}, None)
        posteriors = self._em.compute_posteriors(run.tables).T
        classification = Classification.from_posteriors(posteriors, np.ones(len(posteriors)))
        bic = count * np.log(self._row_count) - 2 * log_likelihood
        row |= {
            "log_likelihood": log_likelihood,
            "n_parameters": count,
            "bic": bic,
            "aic": 2 * (count - log_likelihood),
            "icl": bic + 2 * classification.total_entropy,
            "entropy": classification.relative_entropy,
            "smallest_class": classification.smallest_class,
            "n_starts_at_best": 1,
            "degenerate": bool(self._has_small_component(run.codes, run.sums)),
            "converged": bool(run.is_stopped),
            "problem": "",
        }
        code, order = STRUCTURE_CODES[run.codes], np.argsort(run.offsets[:, 0])
        covariances = run.covariances[order]
        if code.endswith("I"):
            covariances = covariances[:, 0, 0] if code == "VII" else covariances.diagonal(0, 1, 2)
        params = {
            "weights": np.exp(run.tables[order, -1]),
            "means": run.offsets[order] + self._em.centre,
            "covariances": covariances[0] if code == "EEE" else covariances,
        }
        return ScreenedFit(row, params)


def _get_structure_codes(estimator: AnyEstimator, candidate_set: CandidateSet) -> Array | None:
    """Return None unless every point of the grid only selects a `Gaussian` without a prior."""
    codes = []
    for point in range(candidate_set.point_count):
        settings = copy.deepcopy(candidate_set.get_settings(Candidate(1, point)))
        family = clone(estimator).set_params(**settings).family
        is_plain = settings.keys() <= {"n_components", "family", "family__covariance"}
        if not is_plain or type(family) is not Gaussian or family.prior_strength:
            return None
        codes.append(STRUCTURE_CODES.index(get_code(family.covariance)))
    return np.array(codes)


def _can_screen_rows(rows: Array, max_size: int) -> bool:
    """Whether the features fit in memory, and neither the floor nor the row count limits a fit."""
    column_count = rows.shape[1]
    is_small = column_count <= _MAX_COLUMN_COUNT and rows.size * column_count < _MAX_FEATURE_COUNT
    if not is_small or np.isnan(rows).any():
        return False
    has_full_rank = np.linalg.matrix_rank(_standardize_rows(rows), rtol=1e-4) == column_count
    return has_full_rank and len(np.unique(rows[:_MAX_CLUSTERED_ROW_COUNT], axis=0)) > max_size


def _standardize_rows(rows: Array) -> Array:
    return (rows - rows.mean(axis=0)) / np.where(np.ptp(rows, axis=0), rows.std(axis=0), np.inf)


def _cluster_rows(rows: Array) -> list[Array]:
    """Ward's trees of the rows: standardized, whitened, and halfway between the two."""
    left, values, _ = np.linalg.svd(_standardize_rows(rows), full_matrices=False)
    return [
        scipy.cluster.hierarchy.linkage(left * values**power, "ward") for power in (1.0, 0.5, 0.0)
    ]
