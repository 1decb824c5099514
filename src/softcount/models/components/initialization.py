"""Starts and split-merge proposals. Each is an M-step on a clustering of the rows."""

from collections.abc import Iterator
from functools import partial
from itertools import chain, islice
from typing import ClassVar, Generic

import numpy as np

from softcount.backends.base import ComponentEvaluator
from softcount.core.stacking import (
    concatenate_runs,
    count_runs,
    is_stackable,
    repeat_run,
    unstack_runs,
)
from softcount.core.types import Array, Params, Rng, Stats
from softcount.data.encoded import EncodedData
from softcount.engine.strategy import Degeneracy, Initializer, Subsampler
from softcount.families.elliptical import EllipticalFamily
from softcount.models.components import clustering, split_merge
from softcount.models.components.degeneracies import DUPLICATE
from softcount.models.components.model import ModelT
from softcount.models.components.split_merge import SplitMerge

_SEARCH_BUDGET_NS = 6e8
_PASSES_PER_START = 25
_RUN_OVERHEAD_NS = 10_000
# The responsibilities of the clusterings that share an M-step have at most this many entries.
_MAX_BATCH_ENTRIES = 1 << 17
_MAX_MEAN_OFFSET = 1e6  # From the median, in units of the within-cluster scale.
_MIN_START_COUNT, _MIN_STACKED_START_COUNT = 6, 12
# Distance-based clusterings do not separate a point mass from the values beside it.
_POINT_MASS_START_INDEX = 1
_MAX_KMEANS_ROWS = 10_000
# With more candidates k-means++ rarely misses a cluster, which many costly passes would repair.
_FIRST_START_EFFORT = 3
_MIN_LLOYD_ROWS, _LLOYD_ROWS_PER_CENTRE = 1500, 200
# After this many starts, clusters that are too small for a variance get a share of every row.
_UNPADDED_START_COUNT = 4
_PERTURBATION_PERIOD = 3
_SPLITS_PER_DUPLICATE = 3
_MAX_SPLIT_DUPLICATES = 4


class ComponentInitializer(Initializer[ComponentEvaluator], Generic[ModelT]):
    """Estimates starting values from clusterings of the rows.

    The default methods suit independent rows. For another latent process, override
    `compute_latent_counts`, and optionally `get_clustering_features` and `cluster_rows`.

    Parameters
    ----------
    model : ComponentModel
    subsampler : Subsampler, optional
        Limits the rows from which perturbations are estimated. By default, all are used.
    """

    neighbours_per_start = 2  # A neighbour finds a rare optimum more often than a start does.

    _max_start_count: ClassVar[int] = 32
    _stacked_budget_ns: ClassVar[float] = 1e8
    """The time for the starts where runs are stacked, and so have almost no fixed cost."""

    def __init__(
        self, model: ModelT, subsampler: Subsampler[ComponentEvaluator] | None = None
    ) -> None:
        self.model = model
        self._subsampler = subsampler or Subsampler()

    def get_default_start_count(self, evaluator: ComponentEvaluator) -> int:
        if self.has_unique_start(evaluator.data):
            return 1
        params = self.model.emission.get_default_params(self.model.n_components)
        count = _SEARCH_BUDGET_NS / (_PASSES_PER_START * evaluator.estimate_pass_cost(params))
        if (run_cost := evaluator.estimate_stacked_run_cost()) is not None:
            count = self._stacked_budget_ns / (_PASSES_PER_START * (_RUN_OVERHEAD_NS + run_cost))
            count = max(count, _MIN_STACKED_START_COUNT)
        return int(np.clip(count, _MIN_START_COUNT, self._max_start_count))

    def make_starts(self, evaluator: ComponentEvaluator, indices: range, rng: Rng) -> list[Params]:
        if self.model.n_components == 1 or self._has_initial_locations:
            starts = [self.estimate_pooled_params(evaluator)] * len(indices)
        else:
            clusterings = (self._cluster_start(evaluator, index, rng) for index in indices)
            starts = self._estimate_smoothed_params(clusterings, evaluator)
        return [start | self.model.space.initial_params for start in starts]

    def propose_neighbours(
        self, params: Params, evaluator: ComponentEvaluator, indices: range, rng: Rng
    ) -> list[Params]:
        """Merge a redundant component and split a wide one, or else perturb all of them."""
        size, label_map = self.model.n_components, self.model.label_map
        class_indices = label_map.class_indices if label_map else np.zeros(size)
        can_merge = (class_indices[:, None] == class_indices) & ~np.eye(size, dtype=bool)
        if not can_merge.any() or self._has_initial_locations:
            return []
        responsibilities = np.ascontiguousarray(evaluator.compute_posteriors(params).T)
        weights = evaluator.data.row_weights
        rank_moves = partial(
            split_merge.rank_split_merge_moves, responsibilities, weights, can_merge
        )
        rankings = map(rank_moves, self.list_split_features(evaluator, responsibilities))
        moves = list(chain.from_iterable(zip(*rankings, strict=True)))
        # Small data also have many optima that differ only in a few rows.
        can_perturb = evaluator.has_cheap_passes and evaluator.data.lengths is None

        def make_clustering(index: int) -> Array:
            if can_perturb and index >= len(moves):
                count, position = divmod(index - len(moves), _PERTURBATION_PERIOD)
                if position == _PERTURBATION_PERIOD - 1:
                    perturbed = clustering.perturb_clusters(responsibilities, count % 2 == 0, rng)
                    return self._pad_small_clusters(perturbed)
                index -= count
            attempt, rank = divmod(index, len(moves))
            return self._apply_split_merge(responsibilities, moves[rank], evaluator, attempt, rng)

        return self._estimate_smoothed_params(map(make_clustering, indices), evaluator)

    def propose_perturbations(
        self,
        params: Params,
        degeneracies: list[Degeneracy],
        evaluator: ComponentEvaluator,
        rng: Rng,
    ) -> Iterator[Params]:
        """Yield a few ways to divide the rows of each pair of duplicate components."""
        pairs = [item.components for item in degeneracies if item.kind == DUPLICATE]
        if not pairs:
            return
        if (subsample := self._subsampler.draw_subsample(evaluator, rng)) is not evaluator.data:
            evaluator = self.model.make_evaluator(subsample)
        responsibilities = np.ascontiguousarray(evaluator.compute_posteriors(params).T)
        for attempt in range(_SPLITS_PER_DUPLICATE):
            for original, duplicate in pairs[:_MAX_SPLIT_DUPLICATES]:
                move = SplitMerge(duplicate, original, original, self.get_points(evaluator))
                split = self._apply_split_merge(responsibilities, move, evaluator, attempt, rng)
                yield from self._estimate_smoothed_params(iter([split]), evaluator)

    def has_unique_start(self, data: EncodedData) -> bool:
        """Return whether every start leads to the same fit of `data`."""
        model = self.model
        if model.n_components == 1 or self._has_initial_locations:
            return True
        if model.label_map is None or data.label_codes is None:
            return False
        class_count = len(model.label_map.classes)
        return class_count == model.n_components and bool(data.label_codes.max() < class_count)

    def compute_latent_counts(self, weighted_responsibilities: Array, data: EncodedData) -> Stats:
        """Compute the statistics of the latent process for a clustering.

        Parameters
        ----------
        weighted_responsibilities : ndarray of shape (n_components, n_rows)
            With a leading run axis, if the model supports stacking.
        data : EncodedData

        Returns
        -------
        dict of str to ndarray
            Smoothed, because EM cannot move a probability away from zero.
        """
        pseudocount = 1e-3 * data.total_weight / len(data)
        return {"weights": weighted_responsibilities.sum(axis=-1) + pseudocount}

    def get_points(self, evaluator: ComponentEvaluator) -> Array:
        """Return the rows as points (n_rows, n_features), scale-free and centred on the median."""

        def compute_points() -> Array:  # In Fortran order, as the clustering kernels read them.
            points = np.asfortranarray(
                self.model.emission.embed_rows(evaluator.data.encoded_groups)
            )
            return points - np.median(points, axis=0)

        return evaluator.get_cached("points", compute_points)

    def get_clustering_features(
        self, evaluator: ComponentEvaluator, attempt: int, rng: Rng
    ) -> Array:
        """Return the features (n_rows, n_features) that start or split number `attempt` uses."""
        return self.get_points(evaluator)

    def list_split_features(
        self, evaluator: ComponentEvaluator, responsibilities: Array
    ) -> list[Array]:
        """Return sets of features (n_rows, n_features) in which a component to split is wide."""
        return [self.get_points(evaluator)]

    def cluster_rows(self, evaluator: ComponentEvaluator, attempt: int, rng: Rng) -> Array:
        """Cluster the rows, respecting their labels.

        Successive attempts cycle through k-means, random centres, k-means on randomly rescaled
        features, and random projections. Every second cycle whitens the features first.

        Parameters
        ----------
        evaluator : ComponentEvaluator
        attempt : int
            The index of the start.
        rng : Generator

        Returns
        -------
        responsibilities : ndarray of shape (n_components, n_rows)
        """
        points = np.asfortranarray(self.get_clustering_features(evaluator, attempt, rng))
        weights = evaluator.data.row_weights
        sampling_weights, forbidden_mask = evaluator.get_cached(
            "label_constraints",
            partial(
                clustering.compute_label_constraints,
                self.model.label_map,
                self.model.n_components,
                evaluator.data,
            ),
        )
        cycle, method = divmod(attempt, 4)
        if cycle % 2 and points is self.get_points(evaluator):
            points = evaluator.get_cached("whitened", partial(clustering.whiten_points, points))
        elif cycle % 2:
            points = clustering.whiten_points(points)
        if method == 3:
            size = self.model.n_components
            return clustering.assign_by_random_projection(points, size, forbidden_mask, rng)
        if method == 1:
            centres = clustering.choose_random_centres(points, sampling_weights, rng)
            return clustering.assign_to_nearest(points, centres, forbidden_mask)
        if method == 2:
            points = points * rng.lognormal(size=points.shape[1])
        # A subset suffices to find centres, unless there are labelled rows, which may be rare.
        stride = 1 + len(points) // _MAX_KMEANS_ROWS if forbidden_mask is None else 1
        effort = _FIRST_START_EFFORT if not attempt and len(points) > _MIN_LLOYD_ROWS else 1
        subset, subset_weights = points[::stride], sampling_weights[:, ::stride]
        centres = clustering.choose_kmeans_pp_centres(subset, subset_weights, rng, effort)
        if forbidden_mask is None:  # Refining them takes fewer rows than finding small clusters.
            stride = 1 + len(points) // max(_MIN_LLOYD_ROWS, _LLOYD_ROWS_PER_CENTRE * len(centres))
        rows = slice(attempt % stride, None, stride)
        centres = clustering.run_kmeans(points[rows], weights[rows], centres, forbidden_mask)
        return clustering.assign_to_nearest(points, centres, forbidden_mask)

    def estimate_from_responsibilities(
        self, responsibilities: Array, evaluator: ComponentEvaluator, previous: Params
    ) -> Params:
        """Run an M-step on a clustering.

        Parameters
        ----------
        responsibilities : ndarray of shape (n_components, n_rows)
        evaluator : ComponentEvaluator
        previous : dict of str to ndarray
            Supplies the fixed entries, and the distribution of missing cells.

        Returns
        -------
        dict of str to ndarray
        """
        weighted = responsibilities * evaluator.data.row_weights
        stats = evaluator.accumulate_stats(previous, weighted)
        stats |= self.compute_latent_counts(weighted, evaluator.data)
        return self.model.m_step(stats, previous)

    def estimate_pooled_params(self, evaluator: ComponentEvaluator) -> Params:
        """Return the parameters in which every component is fitted to all the rows."""

        def compute_params() -> Params:
            size = self.model.n_components
            uniform = np.full((size, len(evaluator.data)), 1 / size)
            defaults = self.model.space.project(self.model.make_default_params())
            return self.estimate_from_responsibilities(uniform, evaluator, defaults)

        return evaluator.get_cached("pooled_params", compute_params)

    @property
    def _has_initial_locations(self) -> bool:
        return self.model.emission.has_locations(self.model.space.initial_params)

    def _cluster_start(self, evaluator: ComponentEvaluator, index: int, rng: Rng) -> Array:
        """Call `cluster_rows`. In one start, give a point mass at the minimum its own component."""
        responsibilities = self.cluster_rows(evaluator, index, rng)
        if index >= _UNPADDED_START_COUNT:
            return self._pad_small_clusters(np.ascontiguousarray(responsibilities))
        if index != _POINT_MASS_START_INDEX or self.model.label_map or not self._has_zero_mass:
            return responsibilities
        points = self.get_points(evaluator)[:, 0]
        is_minimum = points == points.min()
        component = int(responsibilities[:, points.argmin()].argmax())
        responsibilities = responsibilities.copy()
        responsibilities[component - 1] += responsibilities[component]
        responsibilities[:, is_minimum] = 0
        responsibilities[component] = is_minimum
        return responsibilities

    @property
    def _has_zero_mass(self) -> bool:
        """Whether the data are one numeric column with a point mass at 0."""
        family, *other_families = (group.family for group in self.model.emission.groups)
        if other_families or not isinstance(family, EllipticalFamily) or family.n_columns_ > 1:
            return False
        return 0 in family.statistics_.ties.isolated_values.get(0, ())

    def _replace_remote_means(self, pooled: Params) -> Params:
        """Reset a group whose means a huge value has displaced: moments about them would cancel."""
        for group, params in self.model.emission.iter_groups(pooled):
            if isinstance(family := group.family, EllipticalFamily):
                offsets = np.abs(params["means"] - family.statistics_.location) / family.scale_
                if offsets.max() > _MAX_MEAN_OFFSET:
                    defaults = self.model.space.project(self.model.make_default_params())
                    pooled = pooled | group.add_prefix(group.select_params(defaults))
        return pooled

    def _estimate_smoothed_params(
        self, clusterings: Iterator[Array], evaluator: ComponentEvaluator
    ) -> list[Params]:
        """Run an M-step on each clustering, and smooth away the zeros that a hard one leaves."""
        model, data = self.model, evaluator.data
        pooled = self._replace_remote_means(self.estimate_pooled_params(evaluator))
        smooth_params, results = model.emission.smooth_params, []
        if not is_stackable(model):
            for responsibilities in clusterings:
                params = self.estimate_from_responsibilities(responsibilities, evaluator, pooled)
                results.append(model.space.project(params | smooth_params(params, pooled)))
            return results
        entry_count = model.n_components * len(data) + sum(map(np.size, pooled.values()))
        batch_size, batch_stats = 1 + _MAX_BATCH_ENTRIES // entry_count, []
        buffer = np.empty((batch_size, model.n_components, len(data)))
        while batch := list(islice(clusterings, batch_size)):
            weighted = buffer[: len(batch)]
            for responsibilities, out in zip(batch, weighted, strict=True):
                np.multiply(responsibilities, data.row_weights, out=out)
            stats = evaluator.accumulate_stacked_stats(repeat_run(pooled, len(batch)), weighted)
            batch_stats.append(stats | self.compute_latent_counts(weighted, data))
        if not batch_stats:
            return []
        stats = concatenate_runs(batch_stats)
        previous = repeat_run(pooled, count := count_runs(stats))
        params = model.m_step_stacked(stats, previous)
        smoothed = smooth_params(model.merge_runs(params), model.merge_runs(previous))
        return unstack_runs(model.space.project(params | model.split_runs(smoothed, count)))

    def _apply_split_merge(
        self,
        responsibilities: Array,
        move: SplitMerge,
        evaluator: ComponentEvaluator,
        attempt: int,
        rng: Rng,
    ) -> Array:
        features = self.get_clustering_features(evaluator, attempt, rng) if attempt else move.points
        arguments = features, evaluator.data.row_weights, attempt, rng
        updated = split_merge.apply_move(responsibilities, move, *arguments)
        return self._pad_small_clusters(updated) if attempt else updated

    def _pad_small_clusters(self, responsibilities: Array) -> Array:
        """Let clusters grow that would be singular, and could then never gain another row."""
        if not self.model.label_map:
            clustering.pad_small_clusters(
                responsibilities, float(self.model.emission.min_row_count)
            )
        return responsibilities
