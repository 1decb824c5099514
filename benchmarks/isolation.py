"""Run a function in a new process."""

import logging
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any, TypeVar

T = TypeVar("T")


def silence_warnings() -> None:
    """Suppress warnings: most benchmark fits deliberately stop before convergence."""
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)


def run_in_subprocess(function: Callable[..., T], *arguments: Any) -> T:
    with ProcessPoolExecutor(1, get_context("spawn"), silence_warnings) as pool:
        return pool.submit(function, *arguments).result()
