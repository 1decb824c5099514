"""The names of the covariance structures."""

from typing import Literal, TypeAlias, get_args

from softcount.core.types import Array
from softcount.families.covariance.eigen import EigenCovariance
from softcount.families.covariance.prior import CovariancePrior
from softcount.families.covariance.structures import (
    CovarianceStructure,
    DiagonalCovariance,
    FullCovariance,
    SphericalCovariance,
    StructureName,
    TiedCovariance,
)

StructureCode: TypeAlias = Literal[
    "EII", "VII", "EEI", "VEI", "EVI", "VVI", "EEE", "VEE", "EVE", "VVE", "EEV", "VEV", "EVV", "VVV"
]

STRUCTURE_CODES: tuple[StructureCode, ...] = get_args(StructureCode)
"""mclust's codes, in its order."""

STRUCTURE_NAMES: tuple[str, ...] = (*get_args(StructureName), *STRUCTURE_CODES)
"""Every value of the `covariance` setting."""

_CODES_BY_NAME = {"full": "VVV", "diag": "VVI", "tied": "EEE", "spherical": "VII"}
_CLOSED_FORM_CLASSES: dict[str, type[CovarianceStructure]] = {
    "VVV": FullCovariance,
    "VVI": DiagonalCovariance,
    "EEE": TiedCovariance,
    "VII": SphericalCovariance,
}


def get_code(name: str) -> str:
    """Return mclust's code of the structure `name`."""
    return _CODES_BY_NAME.get(name, name)


def has_correlations(name: str) -> bool:
    """Return whether the structure `name` has covariance matrices, not variances."""
    return not get_code(name).endswith("I")


def make_structure(
    name: str, scale: Array, prior: CovariancePrior | None, floor: Array | None = None
) -> CovarianceStructure:
    """Create the structure `name`, one of `STRUCTURE_NAMES`, for columns with `scale` (D,)."""
    code = get_code(name)
    if code in _CLOSED_FORM_CLASSES:
        return _CLOSED_FORM_CLASSES[code](scale, prior, floor)
    return EigenCovariance(code, scale, prior, floor)
