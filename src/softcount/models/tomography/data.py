"""Projection counts together with the measurement model that produced them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, TypeAlias

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, aslinearoperator
from scipy.special import gammaln

from softcount.core.errors import DataError
from softcount.core.types import Array, Rng
from softcount.models.tomography.projector import ParallelBeam
from softcount.models.tomography.thinning import draw_held_out_counts

SystemMatrix: TypeAlias = LinearOperator | sparse.csr_array


@dataclass(frozen=True, eq=False)
class ProjectionData:
    """Poisson counts with mean ``attenuation * (system @ image) + background``.

    Every array has the shape of the input counts, whose last axis indexes the views. A missing bin
    is 0 in all of them.

    Attributes
    ----------
    system : LinearOperator or csr_array of shape (counts.size, n_pixels)
    image_shape : tuple of int
    counts, attenuation, background : ndarray
    observed_mask : ndarray of bool
    held_out_counts : ndarray or None
        A random half of each count, for early stopping.
    is_subset : bool
        Whether these are only some of the views.
    """

    system: SystemMatrix
    image_shape: tuple[int, ...]
    counts: Array
    attenuation: Array
    background: Array
    observed_mask: Array
    held_out_counts: Array | None = None
    is_subset: bool = False

    @cached_property
    def sensitivity(self) -> Array:
        """The expected total count from unit activity in each pixel, with shape (n_pixels,)."""
        return self.back_project(np.ones(self.counts.shape))

    @cached_property
    def log_factorial_sum(self) -> float:
        """The sum of log(count!), the constant term of the negative log-likelihood."""
        return float(gammaln(self.counts + 1).sum())

    @property
    def uncovered_mask(self) -> Array:
        """The pixels that contribute to no observed bin, with shape `image_shape`."""
        return (self.sensitivity == 0).reshape(self.image_shape)

    def compute_expected_counts(self, image: Array) -> Array:
        """Return the mean count of each bin under `image`."""
        # An operator that is based on fast transforms can round 0 to a small negative number.
        projection = np.maximum(self.system @ image.ravel(), 0.0)
        return self.attenuation * projection.reshape(self.counts.shape) + self.background

    def back_project(self, values: Array) -> Array:
        """Apply the adjoint of the attenuated projection to `values`, giving shape (n_pixels,)."""
        return np.maximum(self.system.T @ (self.attenuation * values).ravel(), 0.0)

    def drop_unexplained_counts(self) -> tuple[Self, list[str]]:
        """Mark as missing the bins whose count has probability 0 under every image.

        Returns
        -------
        data : ProjectionData
        warnings : list of str

        Raises
        ------
        DataError
            If no positive count remains.
        """
        has_zero_mean = self.compute_expected_counts(np.ones(self.system.shape[1])) == 0
        is_unexplained = has_zero_mean & (self.counts > 0)
        if not is_unexplained.any():
            return self, []
        problem = (
            f"{self._format_first_count(is_unexplained)}, but that bin covers no pixel and has no "
            "background"
        )
        if not (counts := np.where(is_unexplained, 0.0, self.counts)).any():
            raise DataError(f"{problem}; the same is true of every positive count")
        data = replace(self, counts=counts, observed_mask=self.observed_mask & ~is_unexplained)
        return data, [f"{problem}; such bins ({is_unexplained.sum():,}) are excluded"]

    def hold_out_counts(self, rng: Rng) -> Self:
        """Return a copy with `held_out_counts`."""
        is_sinogram = isinstance(self.system, ParallelBeam)
        held_out_counts = draw_held_out_counts(self.counts, self.observed_mask, is_sinogram, rng)
        return replace(self, held_out_counts=held_out_counts)

    def select_views(self, views: slice) -> Self:
        """Return the subset of the data that `views` selects along the last axis."""
        held_out_counts = self.held_out_counts
        return replace(
            self,
            system=self._select_system_rows(views),
            counts=self.counts[..., views],
            attenuation=self.attenuation[..., views],
            background=self.background[..., views],
            observed_mask=self.observed_mask[..., views],
            held_out_counts=None if held_out_counts is None else held_out_counts[..., views],
            is_subset=True,
        )

    def split_slices(self) -> list[Self]:
        """Return the independent slices of a stack; other data have none."""
        system = self.system
        if not isinstance(system, ParallelBeam) or self.image_shape[:-2] != (system.n_slices,):
            return []
        projector = system.select_slice()
        slices = zip(
            self.counts, self.attenuation, self.background, self.observed_mask, strict=True
        )
        return [type(self)(projector, projector.image_shape, *arrays) for arrays in slices]

    def _select_system_rows(self, views: slice) -> SystemMatrix:
        system = self.system
        if isinstance(system, ParallelBeam):
            return system.select_views(views)
        rows = np.arange(self.counts.size).reshape(self.counts.shape)[..., views].ravel()
        if isinstance(system, LinearOperator):  # A general operator always computes every row.
            return aslinearoperator(sparse.eye_array(system.shape[0]).tocsr()[rows]) @ system
        return system[rows]

    def _format_first_count(self, mask: Array) -> str:
        index = np.argwhere(mask)[0].tolist()
        return f"counts{index} is {self.counts[tuple(index)]:g}"
