"""The `Haplotypes` estimator."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from softcount.core.errors import DataError
from softcount.core.types import Array
from softcount.core.validation import check_argument, make_rng
from softcount.data.encoded import EncodedData
from softcount.data.inputs import FitInputs
from softcount.data.state import State
from softcount.models.genetics.candidates import select_haplotypes
from softcount.models.genetics.data import PhaseData
from softcount.models.genetics.estimator import (
    UNOBSERVED_FREQUENCY,
    BestPairs,
    GeneCountingEstimator,
)
from softcount.models.genetics.genotypes import (
    MISSING_CALL,
    UNKNOWN_CALL,
    SnpCodec,
    infer_snp_codecs,
)
from softcount.models.genetics.layout import infer_columns_per_snp
from softcount.models.genetics.model import FREQUENCIES, GeneCountingModel
from softcount.models.genetics.novel_haplotypes import phase_with_mutations
from softcount.models.genetics.panel import HaplotypePanel, check_snp_count, encode_calls
from softcount.models.genetics.summary import make_haplotype_sections
from softcount.models.specs import InputSpec
from softcount.models.summary import Section

if TYPE_CHECKING:
    from softcount.models.drawing import Picture


@dataclass(eq=False, repr=False)
class Haplotypes(GeneCountingEstimator[HaplotypePanel]):
    """Haplotype frequencies, and each individual's most probable pair, from SNP genotypes.

    The data have a row for each individual and a column for each of up to 50 SNPs, in chromosome
    order. A call is two alleles ("AG", "A/G", "0/1") or a dosage (0, 1, 2). The calls of an
    individual that are written with a bar ("A|G") have a known phase. Missing calls are
    marginalized.

    Parameters
    ----------
    columns_per_snp : {"auto", 1, 2}, default "auto"
        With 2, adjacent columns have the two alleles of a SNP, as in linkage and PED files. "auto"
        decides from the values and the column names.
    {settings}

    Attributes
    ----------
    haplotypes_ : list of str
        Sorted. For up to 12 SNPs, all possible haplotypes are listed. For more, those that the
        data do not support are pruned.
    frequencies_ : ndarray of shape (n_haplotypes,)
        In the order of `haplotypes_`.
    """

    _: KW_ONLY
    columns_per_snp: Literal["auto", 1, 2] = "auto"

    input_spec = InputSpec("rows", fit_params=("sample_weight",), latent_name="haplotypes")
    _variant_term = "haplotype"

    @classmethod
    def from_params(
        cls,
        params: Mapping[str, ArrayLike],
        haplotypes: Sequence[Sequence[str]],
        snps: Sequence[Hashable] | None = None,
        **settings: Any,
    ) -> Self:
        """Create a model from known frequencies.

        Parameters
        ----------
        params : dict
            `frequencies`, of shape (n_haplotypes,).
        haplotypes : sequence of str, or of sequences of str
            The alleles of each haplotype, such as "ATG".
        snps : sequence of hashable, optional
            The column names. By default 0, 1, ....
        **settings
            The parameters of `Haplotypes`.

        Returns
        -------
        Haplotypes

        Raises
        ------
        DataError
            If `params` is invalid, or the haplotypes are not distinct, biallelic and equally long.
        """
        lengths = {len(haplotype) for haplotype in haplotypes}
        names = range(max(lengths, default=0)) if snps is None else snps
        if not len(names) or lengths != {len(names)}:
            raise DataError("each haplotype must have one allele for each SNP")
        alleles = [list(map(str, haplotype)) for haplotype in haplotypes]
        codecs = [
            SnpCodec(name, sorted(set(snp_alleles)), separator="/")
            for name, snp_alleles in zip(names, zip(*alleles, strict=True), strict=True)
        ]
        estimator = cls(**settings)
        panel = HaplotypePanel.from_alleles(codecs, alleles)
        return estimator._set_known_frequencies(panel, params)

    def impute(self, X: object) -> Any:
        """Replace each missing call with that of the individual's most probable pair.

        Parameters
        ----------
        X : array-like or frame of shape (n_individuals, n_snps)

        Returns
        -------
        array-like or frame of shape (n_individuals, n_snps)
            A copy of `X`. An individual whose row in `predict` is empty is unchanged.
        """
        inputs, data = self.encode_inputs(X)
        panel, pairs, posteriors = self._predict_pairs(data)
        (calls,) = data.individuals.encoded_groups
        imputable_mask = (calls == MISSING_CALL) & ~np.isnan(posteriors)[:, None]
        imputable_mask = imputable_mask.repeat([len(snp.columns) for snp in panel.snps], axis=1)
        imputed_cells = {}
        columns = zip(panel.columns, panel.decode_pairs(pairs), imputable_mask.T, strict=True)
        for name, values, is_imputable in columns:
            if len(rows := np.flatnonzero(is_imputable[data.inverse_indices])):
                imputed_cells[name] = rows, values[data.inverse_indices][rows]
        return inputs.fill_missing(imputed_cells)

    def pictures(self, X: object = None, **fit_params: Any) -> list["Picture"]:
        """Return panels with the most frequent haplotypes, and the phasing posteriors of `X`."""
        from softcount.models.genetics.plots import make_haplotype_pictures  # Imports Matplotlib.

        data = None if X is None else self.encode_inputs(X, **fit_params)[1]
        return make_haplotype_pictures(self._model.locus, self._params[FREQUENCIES], data)

    def _validate_settings(self) -> None:
        super()._validate_settings()
        count = self.columns_per_snp
        is_valid = isinstance(count, str | int) and count in ("auto", 1, 2)
        check_argument(is_valid, "columns_per_snp", count, "'auto', 1 or 2")

    def _compute_log_likelihoods(self, data: PhaseData) -> Array:
        has_unknown_allele = (data.individuals.encoded_groups[0] == UNKNOWN_CALL).any(axis=1)
        return np.where(has_unknown_allele, -np.inf, super()._compute_log_likelihoods(data))

    def _find_best_pairs(self, data: PhaseData) -> BestPairs[HaplotypePanel]:
        """Give novel haplotypes to the individuals whom no pair of observed ones explains."""
        best = panel, pairs, posteriors = super()._find_best_pairs(data)
        frequencies = self._params[FREQUENCIES]
        is_unobserved = (frequencies[pairs] <= UNOBSERVED_FREQUENCY).any(axis=1)
        rows = np.flatnonzero(np.isnan(posteriors) | is_unobserved)
        if not len(rows) or not hasattr(self, "result_") or self._find_impossible_variants().any():
            return best
        calls = panel.pack_calls(data.individuals.encoded_groups[0][rows])
        pair_codes = panel.codes[pairs]
        pair_codes[rows], posteriors[rows] = phase_with_mutations(calls, panel.codes, frequencies)
        codes, pairs = np.unique(pair_codes, return_inverse=True)
        return BestPairs(HaplotypePanel(panel.snps, codes), pairs.reshape(-1, 2), posteriors)

    def _learn_model(
        self, inputs: FitInputs
    ) -> tuple[GeneCountingModel[HaplotypePanel], EncodedData, list[str]]:
        table, count = inputs.table, self.columns_per_snp
        snps = infer_snp_codecs(table, infer_columns_per_snp(table) if count == "auto" else count)
        check_snp_count(len(snps))
        rows = inputs.to_encoded_data((encode_calls(snps, table),))
        individuals = rows.deduplicate_rows(always=True)
        panel, frequencies = select_haplotypes(snps, individuals, make_rng(self.random_state))
        return GeneCountingModel(panel, frequencies, self.init, self.fixed), individuals, []

    def _restore_locus(self, structure: State) -> HaplotypePanel:
        return HaplotypePanel.from_state(structure)

    def _set_fitted_attributes(self) -> None:
        self.haplotypes_ = self._model.locus.variants

    def _title(self) -> str:
        snp_count = len(self._model.locus.snps)
        return f"Frequencies of {len(self.haplotypes_):,} haplotypes of {snp_count} SNPs"

    def _sections(self) -> list[Section]:
        return make_haplotype_sections(self.to_series())
