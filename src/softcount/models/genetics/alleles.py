"""The `AlleleFrequencies` estimator."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from operator import itemgetter
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from softcount.core.errors import DataError, Option
from softcount.core.formatting import format_list
from softcount.core.types import Array
from softcount.data.encoded import EncodedData
from softcount.data.inputs import FitInputs
from softcount.data.state import State
from softcount.engine.evaluator import make_evaluator
from softcount.engine.information import MAX_PARAMETER_COUNT, compute_uncertainty
from softcount.models.genetics.estimator import GeneCountingEstimator
from softcount.models.genetics.model import FREQUENCIES, GeneCountingModel
from softcount.models.genetics.phenotypes import PhenotypeMap, PhenotypeSetting
from softcount.models.genetics.summary import make_allele_sections
from softcount.models.specs import InputSpec
from softcount.models.summary import Section

if TYPE_CHECKING:
    from softcount.models.drawing import Picture


@dataclass(eq=False, repr=False)
class AlleleFrequencies(GeneCountingEstimator[PhenotypeMap]):
    """The allele frequencies of one gene, from phenotypes that need not determine the genotype.

    The data are one column of phenotypes, or a dict from phenotype to count.

    Parameters
    ----------
    phenotypes : "abo" or dict, default "abo"
        The phenotype of every genotype. A genotype is written "AO", "A/O" or ("A", "O").
    {settings}

    Attributes
    ----------
    alleles_ : list of str
        Sorted.
    frequencies_ : ndarray of shape (n_alleles,)
        In the order of `alleles_`.
    """

    phenotypes: PhenotypeSetting = "abo"

    input_spec = InputSpec("rows", fit_params=("sample_weight",), latent_name="genotype")
    _variant_term = "allele"

    @classmethod
    def from_params(
        cls, params: Mapping[str, ArrayLike], phenotypes: PhenotypeSetting = "abo", **settings: Any
    ) -> Self:
        """Create a model from known frequencies.

        Parameters
        ----------
        params : dict
            `frequencies`, of shape (n_alleles,), in the sorted order of the alleles.
        phenotypes, **settings
            The parameters of `AlleleFrequencies`.

        Returns
        -------
        AlleleFrequencies

        Raises
        ------
        DataError
            If `params` or `phenotypes` is invalid.
        """
        estimator = cls(phenotypes, **settings)
        return estimator._set_known_frequencies(PhenotypeMap(phenotypes, column=0), params)

    def pictures(self, X: object = None, **fit_params: Any) -> list["Picture"]:
        """Return a panel with the frequencies, and the phenotypes of `X` or the training data."""
        from softcount.models.genetics.plots import make_allele_pictures  # Imports Matplotlib.

        locus, tables = self._model.locus, self.summary().tables
        counts = locus.training_counts
        if X is not None:
            counts = locus.count_phenotypes(self.encode_inputs(X, **fit_params)[1].individuals)
        return make_allele_pictures(tables["alleles"], tables["phenotypes"]["probability"], counts)

    def read_inputs(self, X: Any, **fit_params: Any) -> FitInputs:
        """Validate data as `Estimator.read_inputs` does. A dict of counts has no column name."""
        if self.is_fitted and _is_count_mapping(X):
            X, fit_params = _tabulate_counts(X, self._model.locus.columns[0], fit_params)
        return super().read_inputs(X, **fit_params)

    def _read_inputs(self, X: Any, **fit_params: Any) -> FitInputs:
        if _is_count_mapping(X):
            X, fit_params = _tabulate_counts(X, "phenotype", fit_params)
        return super()._read_inputs(X, **fit_params)

    def _learn_model(
        self, inputs: FitInputs
    ) -> tuple[GeneCountingModel[PhenotypeMap], EncodedData, list[str]]:
        if len(columns := inputs.table.columns) > 1:
            raise DataError(
                f"expected one column of phenotypes, not {format_list(columns)}; pass counts as ",
                Option("sample_weight"),
            )
        locus = PhenotypeMap(self.phenotypes, columns[0])
        rows = inputs.to_encoded_data((locus.encode(inputs.table),))
        individuals = rows.deduplicate_rows(always=True)
        locus.training_counts = locus.count_phenotypes(individuals)
        if not locus.training_counts.any():
            raise DataError("every phenotype is missing")
        if not (locus.is_identifiable or self.fixed):
            raise DataError(
                f"{len(locus.phenotypes)} phenotypes cannot identify the frequencies of "
                f"{format_list(locus.variants)}; merge the alleles that they do not distinguish, "
                "or give known frequencies with ",
                Option("init"),
                " and ",
                Option("fixed"),
            )
        return GeneCountingModel(locus, init=self.init, fixed=self.fixed), individuals, []

    def _restore_locus(self, structure: State) -> PhenotypeMap:
        return PhenotypeMap.from_state(structure)

    def _set_fitted_attributes(self) -> None:
        self.alleles_ = self._model.locus.variants

    def _title(self) -> str:
        return f"Frequencies of {len(self.alleles_)} alleles"

    def _sections(self) -> list[Section]:
        locus, frequencies = self._model.locus, self._params[FREQUENCIES]
        return make_allele_sections(locus, frequencies, self._compute_errors(), self.n_parameters_)

    def _compute_errors(self) -> Array | None:
        """The counts of the phenotypes are sufficient, so the errors need no other data."""
        locus = self._model.locus
        if not hasattr(self, "result_") or not self.n_parameters_:
            return None
        if not locus.training_counts.any() or self.n_parameters_ > MAX_PARAMETER_COUNT:
            return None
        model = GeneCountingModel(locus, init=self.init, fixed=self.fixed)
        evaluator = make_evaluator(model, locus.encode_training_counts())
        return compute_uncertainty(evaluator, self._params).compute_errors(itemgetter(FREQUENCIES))


def _is_count_mapping(data: object) -> bool:
    return isinstance(data, Mapping) and all(map(np.isscalar, data.values()))


def _tabulate_counts(
    counts: Mapping[Any, Any], column: Hashable, fit_params: Mapping[str, Any]
) -> tuple[pd.Series, dict[str, Any]]:
    """Return the phenotypes of `counts` as a column, and `fit_params` with their weights."""
    if fit_params.get("sample_weight") is not None:
        raise DataError(Option("sample_weight"), " cannot be combined with a dict of counts")
    phenotypes = pd.Series(list(counts), index=list(counts), name=column)
    return phenotypes, {**fit_params, "sample_weight": list(counts.values())}
