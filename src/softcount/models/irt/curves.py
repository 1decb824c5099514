"""Item response curves: the probability of each response as a function of the abilities."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from softcount.core.types import Array
from softcount.models.irt.design import ItemDesign
from softcount.models.irt.links import AdjacentLogits, CumulativeLogits, Link

_CUMULATIVE_KINDS = ("3pl", "graded")


@dataclass(frozen=True, eq=False)
class ItemCurves:
    """The parameters of J items with up to C ordered levels, which measure D abilities.

    Attributes
    ----------
    design : ItemDesign
    values : ndarray of shape (J, D + C - 1) or, for the 3PL model, (J, D + C)
        Each item's slopes, its intercepts and its guessing probability.
    """

    design: ItemDesign
    values: Array

    @classmethod
    def from_parts(
        cls,
        design: ItemDesign,
        slopes: Array | float,
        intercepts: Array | float,
        guessing: Array | float = 0.0,
    ) -> Self:
        """Broadcast the parameters to the shapes of their properties, with 0 as padding."""
        parts = [slopes * design.loading_mask, intercepts * design.boundary_mask]
        if design.kind == "3pl":
            parts.append((guessing * design.boundary_mask[:, 0])[:, None])
        return cls(design, np.concatenate(parts, axis=1) + 0.0)

    @property
    def slopes(self) -> Array:
        """A view of shape (J, D)."""
        return self.values[:, : self.design.factor_count]

    @property
    def intercepts(self) -> Array:
        """A view of shape (J, C - 1)."""
        return self.values[:, self.design.factor_count :][:, : self.design.boundary_mask.shape[1]]

    @property
    def guessing(self) -> Array:
        """Of shape (J,)."""
        return self.values[:, -1] if self.design.kind == "3pl" else np.zeros(len(self.values))

    @property
    def is_cumulative(self) -> bool:
        """Whether the link is `CumulativeLogits`."""
        return self.design.kind in _CUMULATIVE_KINDS

    @property
    def valid_mask(self) -> Array:
        """Whether each item has probabilities in [0, 1]."""
        if not self.is_cumulative:
            return np.ones(len(self.values), dtype=bool)
        is_decreasing = (np.diff(self.intercepts) < 0) | ~self.design.boundary_mask[:, 1:]
        return is_decreasing.all(axis=1) & (self.guessing >= 0) & (self.guessing < 1)

    @property
    def discriminations(self) -> Array:
        """The slope (J,) of each item in its steepest direction; for one ability, with its sign."""
        slopes = self.slopes
        return slopes[:, 0] if slopes.shape[1] == 1 else np.linalg.norm(slopes, axis=1)

    @property
    def difficulties(self) -> Array:
        """The position (J, C - 1) of each boundary in that direction, or NaN if it has none."""
        intercepts, slopes = self.intercepts, self.discriminations[:, None]
        if not self.is_cumulative:
            intercepts = np.diff(intercepts, prepend=0.0)
            slopes = slopes * np.diff(self.design.scores)
        return -intercepts / np.where(self.design.boundary_mask & (slopes != 0), slopes, np.nan)

    def evaluate_predictors(self, predictors: Array) -> Link:
        """Evaluate the curves where ``slopes @ ability`` equals `predictors` (J, Q)."""
        design = self.design
        if not self.is_cumulative:
            return AdjacentLogits(predictors, self.intercepts, design.boundary_mask, design.scores)
        guessing = self.guessing if design.kind == "3pl" else None
        return CumulativeLogits(predictors, self.intercepts, design.boundary_mask, guessing)

    def evaluate_abilities(self, abilities: Array) -> Link:
        """Evaluate the curves at `abilities` (Q, D)."""
        return self.evaluate_predictors(self.slopes @ abilities.T)

    def transform_predictors(self, slopes: Array, offsets: Array | float = 0.0) -> Self:
        """Return curves with new `slopes` (J, D), and `offsets` (J, 1) added to the predictors."""
        curves = replace(self, values=self.values.copy())
        curves.slopes[:] = slopes
        weights = self.design.boundary_mask if self.is_cumulative else self.design.scores[:, 1:]
        curves.intercepts[:] += weights * offsets
        return curves
