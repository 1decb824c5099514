"""Saving a snapshot of a search to a file, and resuming from it."""

import json
import time
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from softcount.core.atomic_write import check_writable, open_atomic
from softcount.core.errors import DataError, Option
from softcount.core.types import Array, Params, PathLike, Rng
from softcount.engine.search_context import SearchContext
from softcount.engine.settings import Settings
from softcount.engine.step_rules import StepContext

_FORMAT = "softcount checkpoint 4"
# The interval between writes, as a multiple of the duration of the last write.
_WRITE_INTERVAL_FACTOR = 20
# Relative tolerances, because another processor may round differently.
_OBJECTIVE_TOLERANCE, _PARAMS_TOLERANCE = 1e-12, 1e-7
_OTHER_PROBLEM = "is from a fit to other data, or of another model"


class Checkpoint:
    """The checkpoint file of one fit, which is read if it exists.

    Parameters
    ----------
    path : str or path-like
    settings : Settings
    rng : numpy.random.Generator
        Reset to its state at the beginning of the stored fit.

    Raises
    ------
    DataError
        If the file is not a checkpoint, or was written with other settings.
    OSError
        If `path` is not writable.
    """

    def __init__(self, path: PathLike, settings: Settings, rng: Rng) -> None:
        self._path = Path(path).expanduser()
        self._next_write_time = 0.0
        check_writable(self._path)
        self._state: dict[str, Any] = {
            "format": _FORMAT,
            "settings": _serialize_settings(settings),
            "rng": rng.bit_generator.state,
        }
        if self._path.exists() and self._path.stat().st_size:
            current_settings, self._state = self._state["settings"], self._read_state()
            for name, value in current_settings.items():
                if (stored := self._state["settings"][name]) != value:
                    raise self._make_mismatch_error(
                        "is from a fit with ", Option(name, stored), f", not {value!r}"
                    )
            rng.bit_generator.state = self._state["rng"]

    @property
    def is_due(self) -> bool:
        """Whether enough time has passed since the last write."""
        return time.monotonic() >= self._next_write_time

    def load_snapshot(self, context: SearchContext) -> dict[str, Any] | None:
        """Return the stored snapshot, if any, given a search whose first stage has just begun.

        Raises
        ------
        DataError
            If the snapshot is from other data or another model.
        """
        description, objective, arrays = fingerprint = _compute_fingerprint(context)
        stored = self._state.setdefault("fingerprint", fingerprint)
        if stored[0] != description:
            raise self._make_mismatch_error(_OTHER_PROBLEM)
        self._check_close(stored[1], objective, _OBJECTIVE_TOLERANCE)
        for name, value in arrays.items():
            self._check_close(stored[2][name], value, _PARAMS_TOLERANCE)
        return self._state.pop("snapshot", None)

    def write_snapshot(self, make_snapshot: Callable[[], dict[str, Any]]) -> None:
        """Replace the file atomically. The snapshot consists of JSON values and arrays."""
        start_time = time.monotonic()
        arrays: dict[str, Any] = {}

        def extract_array(array: Array) -> dict[str, str]:
            arrays[name := str(len(arrays))] = array
            return {"__array__": name}

        state = self._state | {"snapshot": make_snapshot()}
        metadata = np.frombuffer(json.dumps(state, default=extract_array).encode(), np.uint8)
        with open_atomic(self._path) as stream:
            np.savez(stream.buffer, metadata=metadata, allow_pickle=False, **arrays)
        now = time.monotonic()
        self._next_write_time = now + _WRITE_INTERVAL_FACTOR * (now - start_time)

    def _check_close(self, stored: Array | float, actual: Array | float, tolerance: float) -> None:
        margin = tolerance * np.max(np.abs(actual), initial=0.0)
        if np.shape(stored) != np.shape(actual) or not np.allclose(stored, actual, 0.0, margin):
            raise self._make_mismatch_error(_OTHER_PROBLEM)

    def _make_mismatch_error(self, *reason: str | Option) -> DataError:
        return DataError(
            f"the checkpoint {self._path} ", *reason, "; remove it, or use another path"
        )

    def _read_state(self) -> dict[str, Any]:
        try:
            with self._path.open("rb") as stream, np.load(stream, allow_pickle=False) as arrays:

                def insert_array(node: dict[str, Any]) -> Any:
                    return arrays[node["__array__"]][()] if "__array__" in node else node

                state = json.loads(arrays["metadata"].tobytes(), object_hook=insert_array)
            if state["format"] == _FORMAT:
                return state
        except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile):
            pass
        raise self._make_mismatch_error(
            "is damaged, or is not a checkpoint of this version of softcount"
        )


def _compute_fingerprint(context: SearchContext) -> tuple[list[object], float, Params]:
    """Describe the problem by its structure, and by one step of each kind on the full data.

    Those steps depend on every row, prior and constraint, and on the settings of the step rules.
    """
    strategy, loop = context.strategy, context.full_loop
    start = strategy.subsampler.smooth_params(context.state.active[0].iterate.params)
    iterate = loop.evaluator.compute_iterate(start)
    update = loop.evaluator.model.m_step(iterate.stats, iterate.params)
    step = StepContext(iterate, update, 0, None)
    rules = [make_rule(loop.evaluator) for make_rule in strategy.step_rules]
    steps = [start, update, *(rule.propose_params(step) for rule in rules if rule.is_active)]
    arrays = {
        f"{index}.{name}": np.array(value)
        for index, params in enumerate(steps)
        for name, value in (params or {}).items()
    }
    has_stop_rule = strategy.should_stop is not None
    description = [sorted(arrays), has_stop_rule, strategy.max_step_halvings, context.start_count]
    return description, iterate.objective, arrays


def _serialize_settings(settings: Settings) -> dict[str, object]:
    """Return the settings that affect the result, as JSON values."""
    seed = settings.random_state
    return {
        "algorithm": settings.algorithm,
        "n_init": settings.n_init if settings.n_init == "auto" else int(settings.n_init),
        "max_iter": int(settings.max_iter),
        "tol": float(settings.tol),
        "random_state": int(seed) if isinstance(seed, int | np.integer) else None,
    }
