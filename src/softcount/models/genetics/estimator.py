"""The base class of `AlleleFrequencies` and `Haplotypes`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import ClassVar, Generic, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from softcount.core.errors import DataError, issue_warning
from softcount.core.types import Array, PathLike, Seed
from softcount.core.validation import check_integer
from softcount.data.dataset import Dataset
from softcount.data.encoded import EncodedData
from softcount.data.inputs import FitInputs
from softcount.data.outputs import assemble_rows
from softcount.data.schema import Schema
from softcount.data.state import State, check_distinct
from softcount.engine.em import OnStep
from softcount.engine.strategy import FitStrategy
from softcount.models.estimator import Estimator
from softcount.models.genetics.data import PhaseData, factorize_individuals
from softcount.models.genetics.model import (
    FREQUENCIES,
    GeneCountingInitializer,
    GeneCountingModel,
    LocusT,
)
from softcount.models.specs import FitProblem
from softcount.runtime.threads import use_threads

UNOBSERVED_FREQUENCY = 1e-12
"""For prediction, the frequency of a variant that is possible but whose estimate is 0."""


class BestPairs(NamedTuple, Generic[LocusT]):
    """The result of `PhaseData.find_best_pairs`, and the locus whose variants it indexes."""

    locus: LocusT
    pairs: Array
    posteriors: Array


class GeneCountingEstimator(Estimator[GeneCountingModel[LocusT], FitInputs, PhaseData]):
    """An estimator of `frequencies`, from which each individual has drawn two variants."""

    _variant_term: ClassVar[str]
    """What a variant is called in column names and messages."""

    def _learn_model(
        self, inputs: FitInputs
    ) -> tuple[GeneCountingModel[LocusT], EncodedData, list[str]]:
        """Return the model of the training data, their distinct encoded rows, and warnings."""
        raise NotImplementedError

    def _restore_locus(self, structure: State) -> LocusT:
        """Build the locus of a model file."""
        raise NotImplementedError

    def fit(
        self,
        X: object,
        y: object = None,
        *,
        sample_weight: ArrayLike | None = None,
        on_step: OnStep | None = None,
        checkpoint: PathLike | None = None,
    ) -> Self:
        """Estimate the frequencies, assuming unrelated individuals in Hardy-Weinberg equilibrium.

        Parameters
        ----------
        X : array-like or frame of shape (n_individuals, n_columns)
        y : ignored
        sample_weight : array-like of shape (n_individuals,) or column name, optional
            The number of individuals that each row represents.
        on_step : callable, optional
            Called with the parameters and the objective after each iteration.
        checkpoint : path-like, optional
            A file that stores the progress of the fit, from which an interrupted fit resumes.

        Returns
        -------
        self

        Raises
        ------
        DataError
            If a cell is invalid, or a row has probability 0 under `init`.
        """
        return self._run_fit(X, {"sample_weight": sample_weight}, on_step, checkpoint)

    def score_samples(self, X: object) -> Array | pd.Series:
        """Compute the log-probability of each individual.

        Parameters
        ----------
        X : array-like or frame of shape (n_individuals, n_columns)

        Returns
        -------
        ndarray or Series of shape (n_individuals,)
            -inf for an individual with no compatible pair of positive frequency.
        """
        inputs, data = self.encode_inputs(X)
        log_likelihoods = self._compute_log_likelihoods(data)[data.inverse_indices]
        return inputs.format_output(log_likelihoods, "log_likelihood")

    def predict(self, X: object) -> pd.DataFrame:
        """Find the most probable pair of alleles or haplotypes of each individual.

        Parameters
        ----------
        X : array-like or frame of shape (n_individuals, n_columns)

        Returns
        -------
        pandas.DataFrame of shape (n_individuals, 3)
            The two variants, and the posterior `probability` of the pair. A variant that did not
            occur in training is possible. If zeros in `init` or `from_params` exclude every pair,
            the row is empty, with a warning.
        """
        inputs, data = self.encode_inputs(X)
        locus, pairs, posteriors = self._predict_pairs(data)
        names = np.array([*locus.variants, None], dtype=object)[pairs]
        columns = {f"{self._variant_term}_{side + 1}": names[:, side] for side in (0, 1)}
        rows = pd.DataFrame(columns | {"probability": posteriors}).take(data.inverse_indices)
        table = inputs.full_table
        rows.index = table.values.index if table.is_frame else pd.RangeIndex(len(rows))
        return rows

    def sample(
        self, n_samples: int = 1, *, random_state: Seed = None
    ) -> tuple[Array | pd.DataFrame, Array]:
        """Draw individuals.

        Parameters
        ----------
        n_samples : int, default 1
        random_state : int or Generator, optional
            By default, that of the estimator.

        Returns
        -------
        X : ndarray or frame of shape (n_samples, n_columns)
            The observed values, in the notation of the training data.
        pairs : ndarray of shape (n_samples,)
            The two variants of each individual, separated by "/".
        """
        rng = self._make_rng(random_state)
        check_integer("n_samples", n_samples)
        locus, frequencies = self._model.locus, self._params[FREQUENCIES]
        probabilities = frequencies / frequencies.sum()
        pairs = np.sort(rng.choice(len(frequencies), (n_samples, 2), p=probabilities))
        columns = dict(zip(locus.columns, locus.decode_pairs(pairs), strict=True))
        first, second = np.array(locus.variants, dtype=object)[pairs.T]
        has_names = self.fitted_.schema.feature_names is not None
        return assemble_rows(columns, has_names), first + "/" + second

    def to_series(self) -> pd.Series:
        """Return the frequencies, indexed by name and in descending order."""
        names = pd.Index(self._model.locus.variants, name=self._variant_term)
        frequencies = pd.Series(self._params[FREQUENCIES], names, name="frequency")
        return frequencies.sort_values(ascending=False, kind="stable")

    def _compute_log_likelihoods(self, data: PhaseData) -> Array:
        with np.errstate(divide="ignore"):
            return np.log(data.compute_likelihoods(self._params[FREQUENCIES]))

    def _find_impossible_variants(self) -> Array:
        """Return the mask of the frequencies that are 0 by specification, not by estimation."""
        specified = (self.init or {}) if hasattr(self, "result_") else self._params
        default = np.ones_like(self._params[FREQUENCIES])
        return np.ravel(specified.get(FREQUENCIES, default)) == 0

    def _find_best_pairs(self, data: PhaseData) -> BestPairs[LocusT]:
        """Find the best pairs, treating an estimated zero as a variant not yet observed."""
        floors = UNOBSERVED_FREQUENCY * ~self._find_impossible_variants()
        frequencies = np.maximum(self._params[FREQUENCIES], floors)
        return BestPairs(self._model.locus, *data.find_best_pairs(frequencies))

    def _predict_pairs(self, data: PhaseData) -> BestPairs[LocusT]:
        """Call `_find_best_pairs`, and warn about individuals who have no pair."""
        best = self._find_best_pairs(data)
        if len(failed_rows := np.flatnonzero(np.isnan(best.posteriors))):
            issue_warning(
                f"no pair of the possible {self._variant_term}s is compatible with "
                f"{data.individuals.row_weights[failed_rows].sum():,.0f} of the rows, the first "
                f"being {data.individuals.format_location(int(failed_rows[0]))}"
            )
        return best

    def _set_known_frequencies(self, locus: LocusT, params: Mapping[str, ArrayLike]) -> Self:
        check_distinct("the column names", list(locus.columns))
        return self._set_initialized_model(
            Schema(locus.columns), GeneCountingModel(locus, init=params)
        )

    # Estimator hooks

    def _prepare_fit(self, dataset: Dataset[FitInputs]) -> FitProblem[GeneCountingModel[LocusT]]:
        model, individuals, notes = self._learn_model(dataset.inputs)
        schema, data = Schema.from_inputs(dataset.inputs), model.locus.enumerate_phases(individuals)
        return FitProblem(schema, model, data, notes, FitStrategy(GeneCountingInitializer()))

    def _prepare_refit(self, inputs: FitInputs) -> FitProblem[GeneCountingModel[LocusT]]:
        return FitProblem(self.fitted_.schema, self._model, self._encode_inputs(inputs))

    def get_entry_names(self, name: str) -> list[Sequence[object]]:
        return [self._model.locus.variants]

    def _encode_inputs(self, inputs: FitInputs) -> PhaseData:
        locus = self._model.locus
        rows = inputs.to_encoded_data((locus.encode(inputs.table.select(locus.columns)),))
        individuals, inverse_indices = factorize_individuals(rows)
        with use_threads(self.n_jobs):
            return replace(locus.enumerate_phases(individuals), inverse_indices=inverse_indices)

    def _compute_log_likelihood(self, data: PhaseData) -> tuple[float, float]:
        total = self._compute_log_likelihoods(data) @ data.individuals.row_weights
        return float(total), data.individuals.total_weight

    def _serialize_structure(self) -> State:
        return self._model.locus.to_state()

    def _restore_model(
        self, schema: Schema, structure: State, params: State
    ) -> GeneCountingModel[LocusT]:
        locus = self._restore_locus(structure)
        if list(locus.columns) != schema.used_columns:
            raise DataError("the columns in 'structure' differ from those in 'schema'")
        return GeneCountingModel(locus, init=params)
