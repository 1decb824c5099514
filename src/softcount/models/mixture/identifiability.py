"""Whether a latent class model is identified, from its structure alone."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import comb

from softcount.families.binomial import Binomial
from softcount.families.categorical import Categorical
from softcount.models.mixture.model import MixtureModel

_MAX_RANK_TEST_SIZE = 300
_RANK_TOLERANCE = 1e-11


class _Item(NamedTuple):
    level_count: int
    is_binomial: bool


def count_unidentified_parameters(model: MixtureModel) -> int:
    """Count the free parameters that no amount of data determines.

    The result is 0 unless every column is categorical or binomial. It is also 0 with labels, fixed
    entries or covariates, which may identify the model; `compute_standard_errors` tests those.
    """
    has_constraints = model.label_map is not None or bool(model.space.fixed_masks)
    if model.n_components == 1 or has_constraints or list(model.latent.domains) != ["weights"]:
        return 0
    items: list[_Item] = []
    for group in model.emission.groups:
        family = group.family
        if isinstance(family, Categorical):
            items += [_Item(len(levels), False) for levels in family.levels_]
        elif isinstance(family, Binomial):
            trials = np.broadcast_to(family.trials, len(group.columns)).tolist()
            items += [_Item(count + 1, True) for count in trials]
        else:
            return 0
    return _compute_rank_deficiency(model.n_components, tuple(sorted(items, reverse=True)))


def format_identifiability_notes(model: MixtureModel) -> list[str]:
    """Return a warning if `model` is not identified."""
    if not (count := count_unidentified_parameters(model)):
        return []
    free_count = model.space.n_free
    return [
        f"the model is not identified: these columns determine only {free_count - count} of its "
        f"{free_count} parameters, so other estimates fit equally well; use fewer components or "
        "more columns"
    ]


@lru_cache(maxsize=64)
def _compute_rank_deficiency(class_count: int, items: tuple[_Item, ...]) -> int:
    if _satisfies_kruskal_condition(class_count, items):
        return 0
    sizes = [1 if item.is_binomial else item.level_count - 1 for item in items]
    parameter_count = class_count * (1 + sum(sizes))  # With unnormalized weights.
    if parameter_count > _MAX_RANK_TEST_SIZE or len(items) == 1:
        return max(parameter_count - math.prod(item.level_count for item in items), 0)
    jacobian = _sample_jacobian(class_count, items, 2 * parameter_count)
    return parameter_count - int(np.linalg.matrix_rank(jacobian, rtol=_RANK_TOLERANCE))


def _satisfies_kruskal_condition(class_count: int, items: tuple[_Item, ...]) -> bool:
    """Test a sufficient condition, on a partition of the items into three blocks."""
    cell_counts = [1, 1, 1]
    for item in items:
        if item.is_binomial and item.level_count >= 2 * class_count:
            return True
        cell_counts.sort()
        cell_counts[0] = min(cell_counts[0] * item.level_count, class_count)
    return sum(cell_counts) >= 2 * class_count + 2


def _sample_jacobian(class_count: int, items: tuple[_Item, ...], row_count: int) -> np.ndarray:
    """Differentiate random linear functions of the cell probabilities, at random parameters."""
    rng, factors, derivatives = np.random.default_rng(0), [], []
    for item in items:
        loadings, trials = rng.normal(size=(row_count, item.level_count)), item.level_count - 1
        if item.is_binomial:
            rates = rng.permutation(class_count) + rng.uniform(0.2, 0.8, class_count)
            rates, successes = rates / class_count, np.arange(item.level_count)[:, None]
            table = comb(trials, successes) * rates**successes * (1 - rates) ** (trials - successes)
            derivatives.append((loadings @ (table * (successes - trials * rates)))[..., None])
        else:
            table = rng.dirichlet(np.ones(item.level_count), class_count).T
            derivatives.append((loadings[:, 1:] - loadings[:, :1])[:, None])
        factors.append(loadings @ table)
    products = np.prod(factors, axis=0)
    blocks = [
        ((products / factor)[..., None] * derivative).reshape(row_count, -1)
        for factor, derivative in zip(factors, derivatives, strict=True)
    ]
    return np.hstack([products, *blocks])
