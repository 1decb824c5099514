"""How an estimator reads its input, in memory or in partitions."""

import copy
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Generic, Self, TypeVar, cast

from softcount.data.alignment import align_parameters, has_labelled_values
from softcount.data.column_roles import ColumnRoles, infer_column_roles
from softcount.data.dataset import Dataset
from softcount.data.inputs import FitInputs
from softcount.data.roles import get_column_names
from softcount.data.schema import match_names_ignoring_case
from softcount.models.estimator_state import EstimatorState
from softcount.models.specs import FitProblem, InputSpec, ModelT
from softcount.partitioned.dataset import PartitionedDataset
from softcount.partitioned.partitions import Partition, PartitionedCollection
from softcount.partitioned.sequence_alignment import align_to_sequences
from softcount.partitioned.sources import check_in_memory, is_partitioned, to_partitions

InputsT = TypeVar("InputsT")


class InputReader(EstimatorState[ModelT], Generic[ModelT, InputsT]):
    """The part of `Estimator` that validates input and matches it to the fitted schema."""

    input_spec: ClassVar[InputSpec]

    # Hooks

    def _read_inputs(self, X: Any, **fit_params: Any) -> InputsT:
        """Validate the input. The default handles the kinds "rows" and "sequences"."""
        if self.input_spec.kind == "sequences":
            return cast(InputsT, FitInputs.from_sequences(X, **fit_params))
        return cast(InputsT, FitInputs.from_rows(X, **fit_params))

    def _open_partitions(self, X: Any, fit_params: dict[str, Any]) -> PartitionedCollection:
        """Return partitioned input as a lazy collection of `Partition`."""
        return to_partitions(X, fit_params)

    def _read_partition(self, partition: Partition) -> InputsT:
        """Validate the input of one non-empty partition."""
        return self._read_inputs(partition.data, **partition.fit_params)

    def _get_declared_columns(self) -> Collection[Hashable]:
        """Return the columns that the settings select, which are fitted whatever they resemble."""
        return ()

    def _get_axis_labels(self, problem: FitProblem[ModelT]) -> list[Sequence[Hashable]]:
        """Return the labels of the parameters' axes, to which a labelled `init` is aligned."""
        space = problem.model.space
        domains = space.domains.values() if space else ()
        levels = [values for domain in domains for values in getattr(domain, "levels", None) or ()]
        return [problem.schema.used_columns, *levels]

    # Training data

    def _make_problem(self, prepare: Callable[[Self], FitProblem[ModelT]]) -> FitProblem[ModelT]:
        """Call `prepare` with `init` and `fixed` aligned by label; warn of excluded columns."""
        problem = prepare(self)
        if has_labelled_values(self.init) or has_labelled_values(self.fixed):
            labels, aligned = self._get_axis_labels(problem), copy.copy(self)
            aligned.init = align_parameters(self.init, labels)
            aligned.fixed = align_parameters(self.fixed, labels)
            problem = prepare(aligned)
        if self._get_declared_columns():
            return problem
        notes = [*problem.schema.column_roles.format_warnings(), *problem.notes]
        return replace(problem, notes=notes)

    def _open_dataset(self, X: Any, fit_params: dict[str, Any]) -> Dataset[InputsT]:
        if not self._should_partition(X):
            return Dataset(self._apply_inferred_roles(self._read_inputs(X, **fit_params)))
        partitions = self._open_partitions(X, fit_params)
        if self.input_spec.kind == "sentences":
            return PartitionedDataset.from_partitions(partitions, self._read_partition)
        partitions = partitions if partitions.is_recomputable else partitions.persist_partitions()
        partitions = self._align_partitions(partitions, X, fit_params)
        dataset = PartitionedDataset.from_table_partitions(partitions, self._read_partition)
        roles = self._infer_roles(cast(FitInputs, dataset.inputs))
        if roles == ColumnRoles():
            return dataset
        # The roles come from a sample of all partitions, so applying them takes a second pass.
        read_partition = partial(self._read_partition_with_roles, roles)
        return PartitionedDataset.from_table_partitions(partitions, read_partition)

    def _infer_roles(self, inputs: FitInputs) -> ColumnRoles:
        return infer_column_roles(inputs.table, inputs.lengths, self._get_declared_columns())

    def _apply_inferred_roles(self, inputs: InputsT) -> InputsT:
        if not isinstance(inputs, FitInputs):
            return inputs
        return cast(InputsT, inputs.apply_roles(self._infer_roles(inputs)))

    def _read_partition_with_roles(self, roles: ColumnRoles, partition: Partition) -> InputsT:
        return cast(InputsT, cast(FitInputs, self._read_partition(partition)).apply_roles(roles))

    def _should_partition(self, X: Any) -> bool:
        """Whether to read `X` in partitions. Every estimator can read a memory map in full."""
        if not self.input_spec.supports_partitions:
            check_in_memory(X, type(self).__name__)
        return self.input_spec.supports_partitions and is_partitioned(X)

    def _align_partitions(
        self, partitions: PartitionedCollection, X: Any, fit_params: dict[str, Any]
    ) -> PartitionedCollection:
        is_sequences = self.input_spec.kind == "sequences"
        return align_to_sequences(partitions, X, fit_params) if is_sequences else partitions

    # New data

    def read_inputs(self, X: Any, **fit_params: Any) -> InputsT:
        """Validate data in memory and, if the estimator is fitted, match them to its schema.

        Parameters
        ----------
        X, **fit_params
            As for `fit`.

        Returns
        -------
        object
            `FitInputs` for rows and sequences.
        """
        check_in_memory(X, f"this operation on {type(self).__name__}")
        inputs = self._read_inputs(X, **self._resolve_fit_params(X, fit_params))
        if self._fitted is None or not isinstance(inputs, FitInputs):
            return self._apply_inferred_roles(inputs)
        return cast(InputsT, self._fitted.schema.match_inputs(inputs, type(self).__name__))

    def _partition_new_data(self, X: Any, fit_params: dict[str, Any]) -> PartitionedCollection:
        self._check_is_fitted()
        fit_params = self._resolve_fit_params(X, fit_params)
        return self._align_partitions(self._open_partitions(X, fit_params), X, fit_params)

    def _resolve_fit_params(self, X: Any, fit_params: dict[str, Any]) -> dict[str, Any]:
        """Reject unknown arguments, and default each remembered role to its training column."""
        spec = self.input_spec
        for name in fit_params:
            if name not in spec.fit_params:
                raise TypeError(
                    f"{type(self).__name__} got an unexpected keyword argument {name!r}"
                )
        if self._fitted is None or fit_params.get("lengths") is not None:
            return fit_params
        remembered = {
            role: column
            for role, column in self._fitted.schema.roles.items()
            if role in spec.remembered_roles and fit_params.get(role) is None
        }
        if not remembered:
            return fit_params
        names = get_column_names(X)
        respelled = match_names_ignoring_case(
            names, [*remembered.values(), *self._fitted.schema.columns]
        )
        actual_names = {respelled.get(name, name): name for name in names}
        return fit_params | {
            role: actual_names[column]
            for role, column in remembered.items()
            if column in actual_names
        }
