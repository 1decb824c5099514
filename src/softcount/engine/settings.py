"""The settings that are common to all fits."""

from dataclasses import dataclass, fields
from numbers import Integral
from typing import Literal, TypeAlias, get_args

from softcount.core.types import Seed
from softcount.core.validation import (
    check_argument,
    check_choice,
    check_integer,
    check_non_negative,
    check_seed,
)

Algorithm: TypeAlias = Literal["accelerated", "plain", "online"]

MAX_ITER = 2000
TOL = 1e-10


@dataclass(kw_only=True, eq=False, repr=False)
class Settings:
    """How to run EM. `softcount.em` describes each field."""

    algorithm: Algorithm = "accelerated"
    n_init: int | Literal["auto"] = "auto"
    max_iter: int = MAX_ITER
    tol: float = TOL
    random_state: Seed = 0
    n_jobs: int | None = -1
    progress: bool | Literal["auto"] = "auto"


def validate_settings(settings: Settings) -> Settings:
    """Validate the common settings of `settings`, which may be an instance of a subclass.

    Returns
    -------
    Settings
        A copy of the common settings alone.

    Raises
    ------
    ArgumentError
        If a setting is invalid.
    """
    check_choice("algorithm", settings.algorithm, get_args(Algorithm))
    if settings.n_init != "auto":
        check_integer("n_init", settings.n_init)
    check_integer("max_iter", settings.max_iter, minimum=0)
    check_non_negative("tol", settings.tol)
    check_seed(settings.random_state)
    n_jobs = settings.n_jobs
    is_valid = n_jobs is None or (isinstance(n_jobs, Integral) and n_jobs != 0)
    check_argument(is_valid, "n_jobs", n_jobs, "a number of threads, or -1 for all cores")
    check_choice("progress", settings.progress, (True, False, "auto"))
    return Settings(**{field.name: getattr(settings, field.name) for field in fields(Settings)})
