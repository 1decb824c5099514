"""Lazy evaluation of an estimator's per-row methods on partitioned input."""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any, TypeVar, cast

import numpy as np

from softcount.core.errors import suppress_fit_warnings
from softcount.models.estimator import AnyEstimator
from softcount.partitioned.partitions import Partition, add_error_context
from softcount.partitioned.sequence_alignment import extract_spanning_groups
from softcount.partitioned.sources import TableScan, is_lazy
from softcount.partitioned.splitting import is_dask_bag, is_dask_frame

MethodT = TypeVar("MethodT", bound=Callable[..., Any])


def supports_lazy_input(method: MethodT) -> MethodT:
    """Extend a method that has a result for each row or sequence to partitioned input.

    Parameters
    ----------
    method : callable
        An estimator's method with the signature ``(self, X, **fit_params)``.

    Returns
    -------
    callable
        For a Dask collection it returns a Dask collection, and for a table scan an iterator over
        the results of the partitions. Other input goes to `method`.
    """
    name = method.__name__

    @wraps(method)
    def call_method(self: AnyEstimator, X: Any, **fit_params: Any) -> Any:
        if not is_lazy(X) or not self._should_partition(X):
            return method(self, X, **fit_params)
        option_names = set(method.__kwdefaults__ or ()) - set(self.input_spec.fit_params)
        options = {key: fit_params.pop(key) for key in option_names & fit_params.keys()}
        compute_result = partial(_call_on_partition, self._make_serial_copy(), name, options)
        if isinstance(X, TableScan):
            results = self._partition_new_data(X, fit_params).collect_results(compute_result)
            return (result for result in results if result is not None)

        from softcount.partitioned import dask_frame_output, dask_output

        self._check_is_fitted()
        kind = self.input_spec.kind
        if is_dask_bag(X) or X.ndim == 3 or kind == "sentences":
            partitions = self._partition_new_data(X, fit_params)
            return dask_output.to_dask_bag(partitions.map_partitions(compute_result))
        if name == "impute":
            meta = dask_output.get_dask_meta(X)
        else:
            with suppress_fit_warnings():
                rows, params = self._make_example_inputs()
                meta = dask_output.infer_dask_meta(partial(method, self, **params), rows, X)
        fit_params = self._resolve_fit_params(X, fit_params)
        if not is_dask_frame(X) or isinstance(meta, np.ndarray):
            # Sequences and groups may have been moved between partitions.
            is_aligned = kind == "rows" and fit_params.get("groups") is None
            partitions = self._partition_new_data(X, fit_params)
            return dask_output.to_dask_array(
                partitions.map_partitions(compute_result), X, meta, is_aligned
            )

        partitions = self._open_partitions(X, fit_params)
        spanning_groups = None
        if fit_params.get("groups") is None:
            self._align_partitions(partitions, X, fit_params)  # Rejects a sequence that is split.
        else:
            spanning_groups = extract_spanning_groups(partitions)
        if name == "impute":
            numeric_columns = set(self.fitted_.schema.columns) - self.get_column_levels().keys()
            meta = dask_frame_output.infer_imputed_meta(meta, numeric_columns)
        return dask_frame_output.map_frame(compute_result, X, fit_params, meta, spanning_groups)

    return cast(MethodT, call_method)


def _call_on_partition(
    estimator: AnyEstimator, method_name: str, options: dict[str, Any], partition: Partition
) -> Any:
    """Return the method's result for one partition, or None if that has no items."""
    if not partition.item_count:
        return None
    if estimator.input_spec.kind == "sequences" and partition.is_empty:
        return [0.0 if method_name == "score_samples" else np.empty(0)] * partition.item_count
    with add_error_context(partition.name):
        # `impute` returns the container type of its input, so it needs the original container.
        X = partition.X if method_name == "impute" else partition.data
        return getattr(estimator, method_name)(X, **options, **partition.fit_params)
