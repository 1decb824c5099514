"""Load the data, the model and the initial values that a command's arguments name."""

import dataclasses
import json
from collections.abc import Sized
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import softcount as sc
from softcount.cli.options import ReadOptions, drop_unset
from softcount.core.errors import DataError, Option

if TYPE_CHECKING:
    from softcount.io.model_data.loading import LoadedInput
    from softcount.models.estimator import AnyEstimator


def read_table_input(
    file: str, read_options: ReadOptions, columns: list[str], **roles: str | None
) -> "LoadedInput":
    """Read `columns` of a table. `roles` name the columns of groups, labels and weights."""
    from softcount.io.model_data.columns import ColumnRequest
    from softcount.io.model_data.loading import read_input

    request = ColumnRequest(columns, drop_unset(**roles))
    return read_input(file, "table", request, read_options.get_arguments())


def load_model(
    path: str, method_name: str, jobs: int | None = None, device: str | None = None
) -> "AnyEstimator":
    """Load a model that has the method `method_name`, and set where it runs."""
    model = sc.load(path)
    if not callable(getattr(type(model), method_name, None)):
        raise DataError(f"{path}: a {type(model).__name__} model does not support {method_name}")
    if device and "device" not in model.get_params():
        raise DataError(f"{path}: a {type(model).__name__} model has no ", Option("device"))
    return model.set_params(n_jobs=-1 if jobs is None else jobs, **drop_unset(device=device))


@dataclass(frozen=True)
class InitialValues:
    """The content of `--init`: parameters and, from a saved model, its structure and columns."""

    params: dict[str, Any] = field(default_factory=dict)
    family: Any = None
    columns: list[str] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)
    groups: str | None = None

    def complete_settings(self, **options: Any) -> dict[str, Any]:
        """Return `options`, with the saved model's setting in place of each that is None."""
        return {name: value or self.settings.get(name) for name, value in options.items()}

    @property
    def component_count(self) -> int | None:
        """The length of the first axis, which indexes components except in a tied covariance."""
        for name, value in self.params.items():
            if not name.endswith("covariances") and isinstance(value, Sized):
                return len(value)
        return None


def read_initial_values(path: str | None) -> InitialValues:
    """Read a JSON object of parameters, or a saved model."""
    from softcount.io.model_data.inputs import get_fitted_columns
    from softcount.io.source import open_source

    if path is None:
        return InitialValues()
    source = open_source(path)
    try:
        document = json.loads(source.read_bytes())
    except (ValueError, RecursionError) as error:
        raise source.make_error(f"the file is not JSON ({error}).") from None
    if not isinstance(document, dict):
        raise source.make_error('expected parameters by name, such as {"means": [0, 5]}.')
    if "format" not in document:
        return InitialValues(document)
    model = sc.load(path)
    families = {
        # The probabilities refer to the fitted categories, whichever of them the new data contain.
        names: dataclasses.replace(family, categories=family.levels_)
        if isinstance(family, sc.Categorical)
        else dataclasses.replace(family)
        for names, family in getattr(model, "families_", {}).items()
    }
    columns = get_fitted_columns(model)
    family = families if columns else next(iter(families.values()), None)
    groups = model.fitted_.schema.roles.get("groups")
    return InitialValues(model.params_, family, columns, model.get_params(), groups and str(groups))
