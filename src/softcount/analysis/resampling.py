"""Encoded replicates for mixtures and HMMs: resampled rows, or simulations from the fit."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from softcount.analysis.weights import expand_weights
from softcount.core.errors import DataError
from softcount.core.types import Array, Params, Rng
from softcount.data.encoded import EncodedData
from softcount.data.table import Table
from softcount.data.weights import compute_weight_scale
from softcount.latent.logit import sample_logit_paths
from softcount.latent.mixture_markov import MixtureMarkovProcess
from softcount.latent.semi_markov import SemiMarkovProcess
from softcount.models.components.model import AnyComponentModel
from softcount.runtime.sampling import sample_categorical_rows, sample_markov_chain

# With STOP, a simulated sequence is truncated at this multiple of the maximum observed length.
_MAX_LENGTH_RATIO = 50
_MAX_SIMULATED_CELLS, _MAX_COPY_COUNT = 1 << 17, 25


def resample_rows(data: EncodedData, rng: Rng) -> Iterator[EncodedData]:
    """Yield nonparametric replicates: as many rows, or groups, drawn with replacement.

    Raises
    ------
    DataError
        If the total weight is below 2.
    """
    weights = data.sequence_weights
    if (total := weights.sum()) < 2:
        raise DataError(f"weights count rows, and {total:g} rows are too few to resample")
    probabilities = weights / total
    while True:
        counts = rng.multinomial(round(total), probabilities)
        rows = np.flatnonzero(counts)
        if data.lengths is None:
            yield data.select_rows(rows, counts[rows].astype(np.float64))
        else:
            yield data.take_runs(data.bounds[rows], data.sizes[rows], counts[rows] * 1.0)


def simulate_rows(
    model: AnyComponentModel, params: Params, data: EncodedData, table: Table, rng: Rng
) -> Iterator[EncodedData]:
    """Yield parametric replicates of rows, with the groups and missing cells of `data`."""
    units, weights = expand_weights(data.sequence_weights * compute_weight_scale(data.weights))
    sizes, first_rows = data.sizes[units], data.bounds[units]
    templates = np.repeat(first_rows - (np.cumsum(sizes) - sizes), sizes) + np.arange(sizes.sum())
    lengths = None if data.lengths is None else sizes
    template = data.select_rows(templates, None if (weights == 1).all() else weights, lengths)
    weight_table = model.latent.make_tables(params)["weights"]
    priors = np.exp(weight_table.compute_logs(data.get_covariates()[first_rows]))
    # Several replicates are drawn at once, because encoding has a large fixed cost.
    row_count, cell_count = len(template), sum(rows.shape[1] for rows in data.encoded_groups)
    copy_count = min(1 + _MAX_SIMULATED_CELLS // (row_count * cell_count), _MAX_COPY_COUNT)
    source_rows, unit_rows = (
        np.tile(templates, copy_count),
        np.tile(np.arange(len(units)), copy_count),
    )
    masks = [_find_missing(table.select(group.columns)) for group in model.emission.groups]
    masks = [None if mask is None else mask[source_rows] for mask in masks]
    tiled_groups = [rows[source_rows] for rows in data.encoded_groups]
    while True:
        components = np.repeat(sample_categorical_rows(priors, unit_rows, rng), sizes[unit_rows])
        groups = zip(model.emission.iter_groups(params), tiled_groups, masks, strict=True)
        samples = [
            group.sample_like(values, components, rows, mask, rng)
            for (group, values), rows, mask in groups
        ]
        for start in range(0, len(source_rows), row_count):
            encoded_groups = tuple(rows[start : start + row_count] for rows in samples)
            yield replace(template, encoded_groups=encoded_groups)


def simulate_sequences(
    model: AnyComponentModel, params: Params, data: EncodedData, table: Table, rng: Rng
) -> Iterator[EncodedData]:
    """Yield parametric replicates, with one simulated sequence for each observed one.

    It has the same length, missing cells and labelled positions. With STOP its length is drawn,
    and the pattern of missing cells and labels is repeated along it. `table` is `data` before
    encoding.
    """
    sequences, weights = expand_weights(data.sequence_weights)
    observed_lengths, first_rows = data.sizes[sequences], data.bounds[sequences]
    start, transitions = _smooth_transitions(model, params, data)
    smoothed = params | {"start": start, "transitions": transitions}
    start_cdf, transition_cdfs = start.cumsum(), transitions.cumsum(axis=1)
    max_lengths = observed_lengths
    if transition_cdfs.shape[1] > len(start_cdf):  # The last column is STOP.
        max_lengths = np.full_like(observed_lengths, _MAX_LENGTH_RATIO * observed_lengths.max())
    missing_masks = [_find_missing(table.select(group.columns)) for group in model.emission.groups]
    replicate_weights = None if (weights == 1).all() else weights
    while True:
        if isinstance(latent := model.latent, SemiMarkovProcess):
            lengths = observed_lengths
            states = np.concatenate([latent.sample(smoothed, length, rng) for length in lengths])
        else:
            states, lengths = _sample_paths(start_cdf, transition_cdfs, max_lengths, rng)
        if isinstance(latent, MixtureMarkovProcess):
            offsets = sample_categorical_rows(params["component_weights"], states, rng)
            states = states * latent.components_per_state + offsets
        steps = np.arange(len(states)) - np.repeat(np.cumsum(lengths) - lengths, lengths)
        templates = np.repeat(first_rows, lengths) + steps % np.repeat(observed_lengths, lengths)
        covariates = None if data.covariates is None else data.covariates[templates]
        if covariates is not None:
            states = _sample_conditional_paths(model, params, covariates, lengths, rng)
        encoded_groups = tuple(
            group.sample_like(
                values, states, rows[templates], None if mask is None else mask[templates], rng
            )
            for (group, values), rows, mask in zip(
                model.emission.iter_groups(params), data.encoded_groups, missing_masks, strict=True
            )
        )
        label_codes = None
        if model.label_map and data.label_codes is not None:
            label_codes = data.label_codes[templates]
            is_labelled = label_codes < len(model.label_map.classes)
            label_codes[is_labelled] = model.label_map.class_indices[states[is_labelled]]
        location = "simulated step {}".format
        yield model.add_contexts(
            EncodedData(
                encoded_groups, location, replicate_weights, lengths, label_codes, None, covariates
            )
        )


def _smooth_transitions(
    model: AnyComponentModel, params: Params, data: EncodedData
) -> Iterator[Array]:
    """Yield `start` and `transitions`, with half a count split among a row's unobserved entries.

    A transition that was never observed is not known to be impossible, so some replicates must
    contain it. Fixed entries do not change.
    """
    stats, _ = model.e_step(params, data)
    tables = model.latent.get_probabilities(params)
    if isinstance(model.latent, MixtureMarkovProcess):  # Its counts are by component, not by state.
        stats = model.latent.m_step(stats, params, {})
    for name in ("start", "transitions"):
        if name not in params:  # It derives from other parameters.
            yield tables[name]
            continue
        counts = params[name] * np.maximum(stats[name].sum(axis=-1, keepdims=True), 1.0)
        is_unobserved = (counts < 0.5) & ~model.space.fixed_masks.get(name, np.False_)
        floors = 0.5 * is_unobserved / np.maximum(is_unobserved.sum(axis=-1, keepdims=True), 1)
        yield model.space.apply_constraints(name, np.maximum(counts, floors), params[name])


def _sample_conditional_paths(
    model: AnyComponentModel, params: Params, covariates: Array, lengths: Array, rng: Rng
) -> Array:
    tables = model.latent.make_tables(params)
    starts = np.exp(tables["start"].compute_logs(covariates[np.cumsum(lengths) - lengths]))
    first_states = sample_categorical_rows(starts, np.arange(len(starts)), rng)
    return sample_logit_paths(tables["transitions"], covariates, first_states, lengths, rng)


def _sample_paths(
    start_cdf: Array, transition_cdfs: Array, max_lengths: Array, rng: Rng
) -> tuple[Array, Array]:
    """Return concatenated state paths, each up to its maximum length or STOP, and their lengths."""
    paths, uniforms = [], np.empty(0)
    for max_length in max_lengths.tolist():
        if len(uniforms) <= max_length:
            uniforms = rng.random(2 * max_length + 1)
        # The copy releases the buffer of `max_length` states, of which the path is a view.
        paths.append(sample_markov_chain(start_cdf, transition_cdfs, uniforms[:max_length]).copy())
        uniforms = uniforms[len(paths[-1]) + 1 :]
    return np.concatenate(paths), np.array([len(path) for path in paths])


def _find_missing(table: Table) -> Array | None:
    mask = np.asarray(pd.isna(table.values))
    return mask if mask.any() else None
