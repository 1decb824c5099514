"""Type aliases that every package uses."""

import os
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[Any, Any]

Params: TypeAlias = dict[str, Array]
"""Model parameters by name."""

Stats: TypeAlias = dict[str, Array]
"""Expected sufficient statistics by name. They are additive across shards."""

Rng: TypeAlias = np.random.Generator
Seed: TypeAlias = int | np.random.Generator | np.random.RandomState | None
PathLike: TypeAlias = str | os.PathLike[str]
