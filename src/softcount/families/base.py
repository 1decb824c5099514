"""The interface of a family of distributions. See `protocols` for the optional methods."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self, TypeAlias, cast

import numpy as np
from scipy import sparse

from softcount.core.domains import COLUMN_AXIS, COMPONENT_AXIS, Domain
from softcount.core.types import Array, Params, Rng, Stats
from softcount.data.column_statistics import ColumnStatistics
from softcount.data.table import Table
from softcount.families.densities import Density

EncodedRows: TypeAlias = Array | sparse.csr_array
"""One row for each observation, in the layout that the family's density form requires."""

COLUMNWISE_AXES = (COMPONENT_AXIS, COLUMN_AXIS)
"""The axes of a parameter of shape (K, D)."""


@dataclass(frozen=True, eq=False)
class Moments:
    """The first two moments of each column under each component.

    Attributes
    ----------
    means : ndarray of shape (K, D)
    variances : ndarray of shape (K, D)
        A family whose variance can be infinite gives its squared scale instead.
    """

    means: Array
    variances: Array


class Family(ABC):
    """A distribution of D columns conditional on a hidden component, for all K components at once.

    A subclass is a dataclass whose fields are the user's settings. It sets `name` and
    `location_parameter`, and implements the six abstract methods. `bind` returns a copy that also
    holds what was learned from the columns, in attributes that end in an underscore; every other
    method is called on that copy. No method may modify its arguments.

    Attributes
    ----------
    name : str
        Identifies the family in the `family` setting and in model files.
    location_parameter : str
        The parameter that distinguishes components, with shape (K, D). If `init` contains it,
        there is a single start.
    is_continuous : bool, default False
        Whether the density is that of real numbers, so that it is unbounded at a single row.
    has_open_vocabulary : bool, default False
        Whether the values are natural-language tokens, for which an HMM has other defaults.
    serialized_attributes : tuple of str, default ()
        The attributes that a model file stores, under their names without the underscore. When
        the file is loaded, `bind` reads them with `ColumnStatistics.get_stored`.
    summary_settings : tuple of str, default ()
        The settings that a summary shows beside the family's name.
    supports_stacking : bool, optional
        Declare it True if the components are estimated independently of each other. The methods
        that a fit calls then receive the components of many starts as one set, which is much
        faster on small data. It is not inherited.
    n_columns_ : int
        D.
    warnings_ : sequence of str
        Warnings about the training columns, which `bind` may set.
    """

    registry: ClassVar[dict[str, type["Family"]]] = {}
    """Every subclass that has been defined, by `name`."""

    name: ClassVar[str]
    location_parameter: ClassVar[str]
    is_continuous: ClassVar[bool] = False
    has_open_vocabulary: ClassVar[bool] = False
    serialized_attributes: ClassVar[tuple[str, ...]] = ()
    summary_settings: ClassVar[tuple[str, ...]] = ()

    n_columns_: int
    warnings_: Sequence[str] = ()

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            Family.registry[cls.name] = cls

    def bind(self, columns: ColumnStatistics) -> Self:
        """Create a copy of the family for specific columns.

        Parameters
        ----------
        columns : ColumnStatistics
            Describes the training data, a model file or the shape of given parameters.

        Returns
        -------
        Family
            A copy with `n_columns_`. An override calls this method and adds its attributes.

        Raises
        ------
        DataError
            If every cell of a training column is missing.
        """
        columns.check_observed()
        return self._with_column_count(len(columns.names))

    def encode(self, table: Table) -> EncodedRows:
        """Validate cells and convert them to the rows that the density evaluates.

        Parameters
        ----------
        table : Table
            N rows of the family's D columns.

        Returns
        -------
        ndarray or sparse array with N rows
            By default, the cells as float64 with NaN where missing.

        Raises
        ------
        DataError
            If a cell is outside the family's support.
        """
        return table.to_float_array()

    @abstractmethod
    def get_domains(self, n_components: int) -> dict[str, Domain]:
        """Declare the parameters.

        Parameters
        ----------
        n_components : int

        Returns
        -------
        dict of str to Domain
            The shape, the named axes and the valid values of each parameter. If the M-step
            enforces a bound, the domain's `clip_to_bounds` must enforce it too.
        """

    @abstractmethod
    def get_default_params(self, n_components: int) -> Params:
        """Return valid parameters under which every row has a positive density.

        Parameters
        ----------
        n_components : int

        Returns
        -------
        dict of str to ndarray
            The components may be identical.
        """

    @abstractmethod
    def make_density(self, params: Params) -> Density:
        """Describe the density at the given parameters.

        Parameters
        ----------
        params : dict of str to ndarray

        Returns
        -------
        Density
            One of the forms in `softcount.families.densities`; always the same form.
        """

    @abstractmethod
    def m_step(self, stats: Stats, params: Params, fixed: dict[str, Array]) -> Params:
        """Maximize the expected log-likelihood plus the log prior.

        The caller then restores the fixed entries and normalizes `Simplex` parameters.

        Parameters
        ----------
        stats : dict of str to ndarray
            The statistics that the density form defines, summed over all rows.
        params : dict of str to ndarray
            The parameters of the E-step. An entry with no counts should keep its value.
        fixed : dict of str to ndarray of bool
            A mask for each parameter that has fixed entries. It matters only if the optimum of
            a free entry depends on a fixed one.

        Returns
        -------
        dict of str to ndarray
            Every parameter.
        """

    def log_prior(self, params: Params) -> float:
        """Compute the log prior density, up to a constant.

        Parameters
        ----------
        params : dict of str to ndarray

        Returns
        -------
        float
            0 by default.
        """
        return 0.0

    @abstractmethod
    def get_moments(self, params: Params) -> Moments:
        """Compute the moments, for summaries, plots, imputation and the order of components.

        Parameters
        ----------
        params : dict of str to ndarray

        Returns
        -------
        Moments
        """

    @abstractmethod
    def sample(self, params: Params, components: Array, rng: Rng) -> Sequence[Array]:
        """Draw one row from each of the given components.

        Parameters
        ----------
        params : dict of str to ndarray
        components : ndarray of int, shape (N,)
        rng : numpy.random.Generator

        Returns
        -------
        sequence of ndarray
            D columns of shape (N,), which may differ in dtype.
        """

    def set_params(self, **settings: object) -> Self:
        """Change settings in place, as scikit-learn does for a name like `family__covariance`.

        Parameters
        ----------
        **settings
            New values of the dataclass's fields, which are validated.

        Returns
        -------
        Family
            This object.
        """
        vars(self).update(vars(replace(cast(Any, self), **settings)))
        return self

    def _with_column_count(self, n_columns: int) -> Self:
        family = copy.copy(self)
        family.n_columns_ = n_columns
        return family


def safe_divide(numerator: Array, denominator: Array, default: Array | float) -> Array:
    """Divide by counts that may be 0.

    Parameters
    ----------
    numerator, denominator, default : ndarray
        Arrays that broadcast together.

    Returns
    -------
    ndarray
        The quotient, or `default` where `denominator` is at most 1e-300.
    """
    is_positive = denominator > 1e-300
    if is_positive.all():
        return numerator / denominator
    return np.where(is_positive, numerator / np.where(is_positive, denominator, 1.0), default)
