"""Migration of model files from earlier format versions.

Version 2 adds the `schema` entry. In version 1, each estimator stored its columns and their roles
in its own keys of `structure`.
"""

from collections.abc import Callable

from softcount.core.errors import DataError
from softcount.data.state import State, get_field, get_list

FORMAT_VERSION = 2


def migrate_document(document: State) -> State:
    """Convert a parsed model file to the current format version.

    Parameters
    ----------
    document : dict

    Returns
    -------
    dict

    Raises
    ------
    DataError
        If the version is unknown, or a field that the migration needs is invalid.
    """
    version = get_field(document, "version")
    if type(version) is not int or not 1 <= version <= FORMAT_VERSION:
        raise DataError(
            f"it has format version {version!r}, and this softcount reads versions 1 to "
            f"{FORMAT_VERSION}; upgrade softcount"
        )
    return _migrate_version_1(document) if version == 1 else document


def _migrate_version_1(document: State) -> State:
    structure = get_field(document, "structure", dict)
    schema: State = {"columns": [], "unused_columns": [], "roles": {}}
    if read_schema_fields := _VERSION_1_READERS.get(get_field(document, "estimator", str)):
        schema |= read_schema_fields(structure)
    if (groups := structure.get("groups")) is not None:
        schema["roles"]["groups"] = groups
    if "sample_weight_column" in document:
        schema["roles"]["sample_weight"] = document["sample_weight_column"]
    return document | {"version": 2, "schema": schema}


def _read_component_columns(structure: State) -> State:
    columns = get_list(structure, "columns")
    used = [name for part in get_list(structure, "parts") for name in get_list(part, "columns")]
    return {"columns": columns, "unused_columns": [name for name in columns if name not in used]}


def _read_variance_columns(structure: State) -> State:
    return {
        "columns": list(get_field(structure, "levels", dict)),
        "roles": dict(get_field(structure, "columns", dict)),
    }


_VERSION_1_READERS: dict[str, Callable[[State], State]] = {
    "Mixture": _read_component_columns,
    "HMM": _read_component_columns,
    "Segmenter": _read_component_columns,
    "ItemResponse": lambda structure: {"columns": get_list(structure, "items")},
    "StateSpace": lambda structure: {"columns": get_list(structure, "channels")},
    "AlleleFrequencies": lambda structure: {"columns": [get_field(structure, "column")]},
    "Haplotypes": lambda structure: {
        "columns": [get_field(snp, "name") for snp in get_list(structure, "snps")]
    },
    "VarianceComponents": _read_variance_columns,
}
