"""Bottom-k sampling: a bounded uniform sample that can be merged across partitions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, Self, TypeVar

import numpy as np

from softcount.core.types import Array
from softcount.data.dataset import SupportsSampling

ItemsT = TypeVar("ItemsT", bound=SupportsSampling)


@dataclass(frozen=True, eq=False)
class BottomKSample(Generic[ItemsT]):
    """A random sample of rows, sequences or sentences.

    Each item gets a uniform random key, and the items with the smallest keys are retained. Merging
    samples in any grouping therefore gives the sample of all the items.

    Parameters
    ----------
    items : SupportsSampling
    keys : ndarray of shape (n_items,)
    max_size : int
        The sample has the fewest items whose total length reaches this value.
    """

    items: ItemsT
    keys: Array
    max_size: int

    @classmethod
    def from_items(cls, items: ItemsT, seed: int, max_size: int) -> Self:
        """Sample the `items` of one partition. Each partition needs its own `seed`."""
        keys = np.random.default_rng(seed).random(len(items.lengths))
        return cls._select_bottom_k(items, keys, max_size)

    @classmethod
    def merge_samples(cls, samples: Sequence[Self]) -> Self:
        """Return the sample of the union of the items that `samples` were drawn from."""
        items = type(samples[0].items).concatenate_items([sample.items for sample in samples])
        keys = np.concatenate([sample.keys for sample in samples])
        return cls._select_bottom_k(items, keys, samples[0].max_size)

    @classmethod
    def _select_bottom_k(cls, items: ItemsT, keys: Array, max_size: int) -> Self:
        lengths = items.lengths
        if lengths.sum() <= max_size:
            return cls(items, keys, max_size)
        if lengths.min() == lengths.max() == 1:  # Selection is faster than sorting.
            max_key = np.partition(keys, max_size - 1)[max_size - 1]
        else:
            order = np.argsort(keys)
            max_key = keys[order[np.searchsorted(np.cumsum(lengths[order]), max_size)]]
        retained_mask = keys <= max_key
        return cls(items.select_items(retained_mask), keys[retained_mask], max_size)
