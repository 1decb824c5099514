"""Detection of degenerate components."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Generic

import numpy as np

from softcount.backends.base import ComponentEvaluator
from softcount.core.stacking import get_run, is_stackable, stack_runs, take_runs, unstack_runs
from softcount.core.types import Array, Params
from softcount.data.encoded import EncodedData
from softcount.engine.evaluator import Iterate, RunSelection
from softcount.engine.iterate_batch import stack_iterates
from softcount.engine.strategy import Degeneracy, Diagnostics
from softcount.families.elliptical import EllipticalFamily
from softcount.latent.markov import MarkovProcess, find_equivalent_states
from softcount.models.components.label_support import find_unsupported_components
from softcount.models.components.model import ModelT
from softcount.models.components.ordering import TIE_TOLERANCE

# The values of `Degeneracy.kind`.
EMPTY = "empty"
COLLAPSED = "collapsed"
OUTLIER_DOMINATED = "outlier_dominated"
DUPLICATE = "duplicate"
UNSUPPORTED = "unsupported"

_EMPTY_COUNT_THRESHOLD = 1e-3
# A component with fewer rows than this multiple of the minimum may be nearly coplanar by chance.
_SMALL_COMPONENT_FACTOR = 3
# A separated component is a group, not outliers, if it has several rows or this fraction of all.
MIN_GROUP_COUNT, _MIN_GROUP_FRACTION = 1.5, 0.05
_MAX_PAIRED_COMPONENTS = 32
# A tight cluster has this many rows above the minimum, and this fraction of the average variance.
_MIN_SPARE_ROW_COUNT, _TIGHT_VARIANCE = 2, 0.01
# In coordinates in which the standard deviation of the data is about 1.
_OUTLIER_VARIANCE_THRESHOLD = 50.0
_MAX_OUTLIER_COUNT = 3
_MIN_ROWS_FOR_OUTLIER_TEST = 12


class DegeneracyDetector(Diagnostics[ComponentEvaluator], Generic[ModelT]):
    """Finds degenerate components of each kind.

    Parameters
    ----------
    model : ComponentModel
    """

    def __init__(self, model: ModelT) -> None:
        self.model = model

    def find_degeneracies(
        self, iterate: Iterate, evaluator: ComponentEvaluator
    ) -> list[Degeneracy]:
        return self._diagnose_runs([iterate], [evaluator])[0]

    def find_batch_degeneracies(
        self, iterates: Sequence[Iterate], evaluators: Sequence[ComponentEvaluator]
    ) -> list[list[Degeneracy]]:
        if is_stackable(self.model):
            return self._diagnose_runs(iterates, evaluators)
        return super().find_batch_degeneracies(iterates, evaluators)

    def has_spurious_cluster(self, params: Params, counts: Array) -> bool:
        """Return whether a component, with `counts` (K,), is a few close rows inside another.

        That is a valid optimum for the given size. It is no evidence for that size, because the
        closest few rows of one group often gain more likelihood than their parameters cost.
        """
        counts = counts[None]
        is_small = counts < _SMALL_COMPONENT_FACTOR * self.model.emission.min_row_count
        if not is_small.any():
            return False
        is_suspect = is_small & self._find_tight_clusters(params, counts, counts)
        is_empty = counts < _EMPTY_COUNT_THRESHOLD
        is_separated = self._find_separated(stack_runs([params]), is_suspect, is_empty)
        return bool((is_suspect & ~is_separated).any())

    def _diagnose_runs(
        self, iterates: Sequence[Iterate], evaluators: Sequence[ComponentEvaluator]
    ) -> list[list[Degeneracy]]:
        """Compute masks (R, K) of suspect components, and examine only the runs that have any."""
        model, emission = self.model, self.model.emission
        if model.n_components == 1 and emission.min_row_count >= len(evaluators[0].data):
            return [[] for _ in iterates]  # This is simply the mean and variance of a few rows.
        if len(iterates) > 1:
            batch = stack_iterates(iterates)
            stacked, weights = batch.params, model.latent.get_state_counts(batch.stats)
            merged = model.merge_runs(stacked)
        else:
            merged, weights = iterates[0].params, model.latent.get_state_counts(iterates[0].stats)
            stacked, weights = stack_runs([merged]), weights[None]
        counts = self._count_effective_rows(stacked, weights, evaluators)
        is_empty = counts < _EMPTY_COUNT_THRESHOLD
        is_collapsed = emission.find_collapsed(merged, counts.size).reshape(counts.shape)
        is_collapsed |= counts < emission.min_row_count
        if model.space.fixed_masks.keys() <= model.latent.domains.keys():
            is_small = (counts < _SMALL_COMPONENT_FACTOR * emission.min_row_count) & ~is_empty
            is_small &= ~is_collapsed
            if is_small.any():
                is_small &= ~self._find_tight_clusters(merged, weights, counts)
            axis = slice(None) if len(iterates) > 1 else 0
            is_collapsed |= emission.find_narrow(merged, weights[axis], is_small[axis])
        is_collapsed &= ~is_empty
        if (runs := np.flatnonzero(is_collapsed.any(axis=1) & ((~is_empty).sum(axis=1) > 1))).size:
            datasets = [evaluators[run].data for run in runs.tolist()]
            is_group = self._find_groups(weights[runs], counts[runs], datasets)
            is_collapsed[runs] &= ~self._find_separated(
                take_runs(stacked, runs), is_collapsed[runs] & is_group, is_empty[runs]
            )
        # Overdispersion is a cheap necessary condition, which usually avoids a pass over the data.
        is_wide = emission.find_overdispersed(merged, counts.size).reshape(counts.shape)
        is_wide &= ~(is_empty | is_collapsed)
        results: list[list[Degeneracy]] = [[] for _ in iterates]
        for kind, mask in ((EMPTY, is_empty), (COLLAPSED, is_collapsed)):
            for run, k in np.argwhere(mask).tolist() if mask.any() else ():
                results[run].append(Degeneracy(kind, (k,)))
        for run in np.flatnonzero(is_wide.any(axis=1)).tolist():
            indices = self._find_outlier_dominated(
                iterates[run].params, is_wide[run], evaluators[run]
            )
            results[run] += [Degeneracy(OUTLIER_DOMINATED, (k,)) for k in indices]
        for run, is_equal in self._iter_equal_emissions(stacked):
            pairs = self._find_duplicates(iterates[run].params, is_equal, ~is_empty[run])
            results[run] += [Degeneracy(DUPLICATE, pair) for pair in pairs]
        for run in range(len(iterates)) if model.label_map else ():
            arguments = iterates[run].params, model.label_map, evaluators[run]
            indices = find_unsupported_components(*arguments)
            results[run] += [Degeneracy(UNSUPPORTED, (k,)) for k in indices]
        return results

    def _find_tight_clusters(self, params: Params, weights: Array, row_counts: Array) -> Array:
        """Mark the components (R, K) that are narrow in every column, and have enough rows.

        Any few rows lie near some plane, but they do not lie near one point.
        """
        emission = self.model.emission
        fractions = weights / weights.sum(axis=1, keepdims=True)
        is_tight = fractions > _MIN_GROUP_FRACTION
        is_tight &= row_counts >= emission.min_row_count + _MIN_SPARE_ROW_COUNT
        for group, values in emission.iter_groups(params):
            if isinstance(group.family, EllipticalFamily):
                variances = group.family.get_moments(values).variances.reshape(*fractions.shape, -1)
                is_tight &= (variances < _TIGHT_VARIANCE * (fractions[:, None] @ variances)).all(
                    axis=2
                )
            elif group.family.is_continuous:
                is_tight[:] = False
        return is_tight

    def _find_groups(self, weights: Array, row_counts: Array, datasets: list[EncodedData]) -> Array:
        """Mark the components (R, K) that have too many rows to be mere outliers."""
        minima = {
            data: data.row_weights.min(where=data.row_weights > 0, initial=1.0)
            for data in set(datasets)
        }
        counts = np.maximum(weights / [[minima[data]] for data in datasets], row_counts)
        is_common = weights > _MIN_GROUP_FRACTION * weights.sum(axis=1, keepdims=True)
        return counts > np.where(is_common, MIN_GROUP_COUNT, _MAX_OUTLIER_COUNT + 0.5)

    def _find_separated(self, stacked: Params, is_candidate: Array, is_empty: Array) -> Array:
        """Mark the candidates (R, K) that are separated from all others, so are not artefacts."""
        model, size, result = self.model, self.model.n_components, is_candidate.copy()
        indices = np.flatnonzero(is_candidate.any(axis=1))
        # Several runs are examined as one model, of which only the diagonal blocks are used.
        step = max(1, _MAX_PAIRED_COMPONENTS // size) if is_stackable(model) else 1
        for first in range(0, len(indices), step):
            runs = indices[first : first + step]
            params = (
                get_run(stacked, runs[0])
                if len(runs) == 1
                else model.merge_runs(take_runs(stacked, runs))
            )
            pairs = model.emission.find_separated_pairs(params, len(runs) * size)
            blocks = np.einsum("rkrl->rkl", pairs.reshape(len(runs), size, len(runs), size))
            result[runs] &= (blocks | np.eye(size, dtype=bool) | is_empty[runs, None]).all(axis=2)
        return result

    def _count_effective_rows(
        self, stacked: Params, weights: Array, evaluators: Sequence[ComponentEvaluator]
    ) -> Array:
        """Return the unweighted row counts (R, K), or sufficiently large lower bounds."""
        model, counts = self.model, weights.copy()
        small_count = _SMALL_COMPONENT_FACTOR * model.emission.min_row_count
        for evaluator, group in groupby(range(len(counts)), evaluators.__getitem__):
            if (row_weights := evaluator.data.weights) is None:
                continue
            runs, max_weight = np.array(list(group)), row_weights.max()
            counts[runs] /= max_weight
            runs = runs[counts[runs].min(axis=1) < max(small_count, _EMPTY_COUNT_THRESHOLD)]
            if len(runs) and row_weights.min() < max_weight:
                unweighted = evaluator.get_cached(
                    "unweighted",
                    partial(model.make_evaluator, replace(evaluator.data, weights=None)),
                )
                stats, _ = unweighted.evaluate_stacked(
                    take_runs(stacked, runs), RunSelection(runs, 1)
                )
                counts[runs] = [model.latent.get_state_counts(run) for run in unstack_runs(stats)]
        return counts

    def _find_outlier_dominated(
        self, params: Params, is_suspect: Array, evaluator: ComponentEvaluator
    ) -> list[int]:
        """Return the suspect components whose variance is due to a few outliers.

        Unless it is flagged, such a fit ranks above one in which a component collapses onto them.
        """
        if not is_suspect.any():
            return []
        assignments = evaluator.predict_components(params)
        masks = {k: assignments == k for k in np.flatnonzero(is_suspect).tolist()}
        if small_indices := [k for k in masks if masks[k].sum() < _MIN_ROWS_FOR_OUTLIER_TEST]:
            # One of several nearly equal components can be assigned only the outliers.
            is_probable = evaluator.compute_posteriors(params) > 0.5 / len(is_suspect)
            masks |= {k: is_probable[:, k] for k in small_indices}
        return [
            k for k in masks if len(self._find_outliers(evaluator.data, np.flatnonzero(masks[k])))
        ]

    def _find_outliers(self, data: EncodedData, rows: Array) -> Array:
        """Return the few of `rows`, if any, that contribute over 99% of a column's variance."""
        weights = data.row_weights[rows]
        for group, encoded in zip(self.model.emission.groups, data.encoded_groups, strict=True):
            if not group.is_outlier_sensitive or len(rows) < _MIN_ROWS_FOR_OUTLIER_TEST:
                continue
            points = group.embed_rows(encoded[rows])
            squares = weights[:, None] * np.square(points - np.median(points, axis=0))
            farthest = np.argpartition(squares, -_MAX_OUTLIER_COUNT, axis=0)[-_MAX_OUTLIER_COUNT:]
            largest, totals = np.take_along_axis(squares, farthest, axis=0), squares.sum(axis=0)
            is_dominated = largest.sum(axis=0) > 0.99 * totals
            is_dominated &= totals > _OUTLIER_VARIANCE_THRESHOLD * weights.sum()
            if is_dominated.any():
                return rows[np.unique(farthest[is_dominated & (largest > 0.01 * totals)])]
        return rows[:0]

    def _iter_equal_emissions(self, stacked: Params) -> Iterator[tuple[int, Array]]:
        """Yield runs, each with a mask (K, K) of the pairs with equal emission parameters."""
        coordinates = self.model.compute_emission_coordinates(stacked)
        # Close points have close norms, which excludes most runs without a K × K × P array.
        norms = np.sort(np.linalg.norm(coordinates, axis=2))
        for run in np.flatnonzero((np.diff(norms) < TIE_TOLERANCE).any(axis=1)).tolist():
            points = coordinates[run]
            distances = [np.linalg.norm(points - point, axis=1) for point in points]
            yield run, np.array(distances) < TIE_TOLERANCE

    def _find_duplicates(
        self, params: Params, is_equal: Array, is_used: Array
    ) -> list[tuple[int, int]]:
        """Pair each used component with the first earlier one that is equivalent to it."""
        model = self.model
        if is_equal.sum() <= len(is_equal):
            return []
        if label_map := model.label_map:
            is_equal &= label_map.class_indices[:, None] == label_map.class_indices
        if isinstance(model.latent, MarkovProcess) and is_equal.sum() > len(is_equal):
            transitions = model.latent.make_form(params).transitions
            is_equal = find_equivalent_states(transitions, is_equal, TIE_TOLERANCE)
        is_equal = np.triu(is_equal, 1) & is_used & is_used[:, None]
        duplicate_indices = np.flatnonzero(is_equal.any(axis=0)).tolist()
        return [(int(np.argmax(is_equal[:, k])), k) for k in duplicate_indices]
