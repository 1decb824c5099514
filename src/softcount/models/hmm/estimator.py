"""The `HMM` estimator."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any, Literal, Self

import numpy as np

from softcount.core.errors import DataError
from softcount.core.parameter_space import Fixed
from softcount.core.types import Array, Params, PathLike
from softcount.core.validation import (
    check_integer,
    check_non_negative,
    check_positive,
)
from softcount.data.column_types import is_natural_language
from softcount.data.dataset import Dataset
from softcount.data.formulas.covariates import Role
from softcount.data.inputs import FitInputs
from softcount.data.roles import resolve_sequence_labels
from softcount.data.state import State, get_field
from softcount.engine.em import OnStep
from softcount.engine.strategy import FitStrategy
from softcount.families.product import FamilyChoice, ProductEmission
from softcount.families.registry import Assignment, FamilySetting, is_auto, uses_open_vocabulary
from softcount.latent.markov import split_stop_column
from softcount.latent.semi_markov import Durations
from softcount.latent.stationary import StationaryMarkovProcess
from softcount.latent.topology import Topology
from softcount.models.components.model import Supervision
from softcount.models.components.pilot import PilotFitter
from softcount.models.components.profiles import ComponentProfiles
from softcount.models.components.summary import format_component_count
from softcount.models.hmm.genome import (
    bound_region_lengths,
    choose_emission_order,
    is_nucleotide_sequence,
)
from softcount.models.hmm.inference import SequenceInference
from softcount.models.hmm.model import MarkovModel
from softcount.models.hmm.strategy import make_strategy
from softcount.models.hmm.summary import (
    get_state_profiles,
    make_chain_sections,
)
from softcount.models.hmm.tagging.dictionary import (
    make_label_map,
    make_training_dictionary,
    validate_dictionary,
)
from softcount.models.hmm.tagging.supervision import resolve_unlabelled_weight
from softcount.models.hmm.variants import (
    ChainStructure,
    count_components_per_state,
    infer_structure_settings,
)
from softcount.models.specs import FitProblem, InputSpec
from softcount.models.summary import Section
from softcount.partitioned.sources import check_y_is_not_lengths, is_partitioned

_TEXT_PSEUDOCOUNT = 0.1


@dataclass(eq=False, repr=False)
class HMM(SequenceInference):
    """A hidden Markov model, with parameters `start_` (K), `transitions_` (K, K) and the family's.

    An array, Series, DataFrame or flat list is one sequence, unless `lengths` or `groups` splits
    it. A list of arrays or of token lists is several sequences; per-step results are then lists.

    Parameters
    ----------
    n_states : int, default 2
    family : "auto", family, name or dict, default "auto"
        As for `Mixture`, but "auto" selects `Words` for natural-language tokens and, for
        nucleotides, the lowest `order` of `Categorical` at which two states are regions.
    stop : bool, default False
        Whether each sequence ends with a transition to STOP. A row of `transitions_` and its entry
        of `stop_` (K) then sum to 1 together.
    topology : {"full", "left_to_right"}, default "full"
        A left-to-right chain starts in state 0, and at each step stays or advances by one state.
    durations : {"poisson", "negative_binomial"}, optional
        Makes a hidden semi-Markov model, in which a stay lasts for 1 plus a draw with the
        parameters `dwell_means_` (K) and, for the negative binomial, `dwell_sizes_` (K).
    min_mean_duration : float or "auto", default "auto"
        A lower bound on the expected stay in each state, ``1 / (1 - transitions_[k, k])``. "auto"
        is 1, which is no bound, except for an unlabelled genome without `init` whose `family` is
        "auto" or has an `order`: there it is 50, so that the states are regions.
    components_per_state : int, default 1
        Each state emits from a mixture of M components, with `component_weights_` (K, M). In the
        parameters of the family, component m of state k has index ``k * M + m``.
    states_per_label : int, default 1
        The number of states that represent each label, if `fit` receives labels.
    pseudocount : float or "auto", default "auto"
        Added to each expected start and transition count: a Dirichlet prior. Structural zeros are
        preserved. "auto" is 0.1 with `Words`, so that no pair of tags is impossible, and else 0.
    unlabelled_weight : float or "auto", default "auto"
        If some sequences have labels, the weight of each sequence that has none. A partly labelled
        sequence has full weight. "auto" is 1, except with `Words`, where it limits the total weight
        of the unlabelled text to 2% of that of the labelled tokens.
    transitions_formula, start_formula : str, optional
        Makes that table a multinomial logit of covariates, such as ``"~ payoff"``, with state 0 as
        the reference. `transition_coefficients` (K, K, Q) or `start_coefficients` (K, Q) then
        replaces it. The covariates of a row determine the transition into that row.
    stationary : bool, default False
        Whether `start_` is the stationary distribution of the transitions, and not a parameter.
    device : "cpu", "cuda" or "cuda:N", default "cpu"
        Where E-steps and predictions run. A GPU needs the `gpu` extra.
    precision : {"float64", "float32"}, default "float64"
        The precision of Gaussian matrix products on a GPU.
    {settings}

    Attributes
    ----------
    params_ : dict of str to ndarray
        The parameters, including those of the families. Each is also an attribute, as `means_` is.
    families_ : dict of tuple to Family
        The family of each group of columns.
    classes_ : ndarray
        After a fit with labels, the values that `predict` returns.
    terms_ : dict of str to list of str
        For each parameter that holds coefficients, the names along its last axis.
    """

    n_states: int = 2
    family: FamilySetting = "auto"
    stop: bool = False
    _: KW_ONLY
    topology: Topology = "full"
    durations: Durations | None = None
    min_mean_duration: float | Literal["auto"] = "auto"
    components_per_state: int = 1
    states_per_label: int = 1
    pseudocount: float | Literal["auto"] = "auto"
    unlabelled_weight: float | Literal["auto"] = "auto"
    transitions_formula: str | None = None
    start_formula: str | None = None
    stationary: bool = False
    device: str = "cpu"
    precision: str = "float64"

    input_spec = InputSpec(
        "sequences",
        fit_params=("lengths", "groups", "labels", "dictionary", "sample_weight"),
        remembered_roles=("groups",),
        size_setting="n_states",
        supports_partitions=True,
        predicts_probabilities=True,
        latent_name="state",
    )
    _size_parameter = "start"

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        lengths: Any = None,
        groups: Any = None,
        labels: Any = None,
        dictionary: Mapping[Any, Any] | None = None,
        sample_weight: Any = None,
        on_step: OnStep | None = None,
        checkpoint: PathLike | None = None,
    ) -> Self:
        """Fit the model by the Baum-Welch algorithm.

        Parameters
        ----------
        X : sequence, list of sequences, Dask collection or `scan_table`
            A sequence has shape (n_steps,) or (n_steps, n_columns).
        y : list of lists, optional
            For tokens or a list of sequences, the same as `labels`. For a table, it is ignored.
        lengths : array of shape (n_sequences,), optional
            The number of rows in each sequence.
        groups : array of shape (n_rows,) or column name, optional
            The sequence of each row. A column name also applies to later data that have the column.
        labels : array of shape (n_rows,), list of arrays or column name, optional
            The known label of each step, or None or NaN. `predict` then returns these labels.
        dictionary : dict of word to tags, optional
            The only labels that these words may have, in addition to those in `labels`. Other words
            may have any. It becomes part of the model, and `predict` returns its tags.
        sample_weight : array of shape (n_sequences,) or column name, optional
            A weight of 2 is equivalent to a repeated sequence.
        on_step : callable, optional
            Called with the parameters and the objective after each iteration.
        checkpoint : path, optional
            A file that records the progress of the fit, from which an interrupted fit resumes.

        Returns
        -------
        self

        Raises
        ------
        DataError
            If the data are invalid, or are partitioned and there is a `dictionary`.
        """
        labels = resolve_sequence_labels(X, y, labels)
        check_y_is_not_lengths("fit", X, y, lengths, groups)
        fit_params = {
            "lengths": lengths,
            "groups": groups,
            "labels": labels,
            "sample_weight": sample_weight,
        }
        if dictionary is not None:
            if is_partitioned(X):
                raise DataError("a fit with a dictionary needs its data in memory")
            fit_params["dictionary"] = dictionary
        self._run_fit(X, fit_params, on_step, checkpoint)
        if self._model.supervision.unlabelled_weight != 1:
            # That weight applies to the objective, but not to the reported likelihood.
            self._replace_log_likelihood(*self.measure(X, **fit_params))
        return self

    @classmethod
    def from_params(
        cls, params: Mapping[str, Any], family: FamilySetting = "auto", **settings: Any
    ) -> Self:
        """Create a model from known parameters, with the arguments of `Mixture.from_params`.

        The names and shapes of `params` determine `stop`, `durations` and `components_per_state`.
        """
        model = super().from_params(params, family, **infer_structure_settings(params) | settings)
        model.n_states //= model.components_per_state
        return model

    @classmethod
    def _infer_size(cls, params: Mapping[str, object]) -> int:
        return super()._infer_size(params) * count_components_per_state(params)

    @property
    def _size(self) -> int:
        return self.n_states * self.components_per_state

    @property
    def _structure(self) -> ChainStructure:
        return ChainStructure.from_settings(vars(self))

    def to_public_params(self, params: Params) -> Params:
        latent = self._model.latent
        if isinstance(latent, StationaryMarkovProcess):
            if params["transitions"].dtype.kind == "U":  # The bootstrap's note on each entry.
                return {"start": np.full(latent.n_states, "")} | params
            return latent.get_probabilities(params) | params
        return split_stop_column(params) if latent.has_stop else params

    def _get_latent_formulas(self) -> dict[Role, str | None]:
        return {"transitions": self.transitions_formula, "start": self.start_formula}

    def _validate_settings(self) -> None:
        check_integer("n_states", self.n_states)
        self._structure.validate_settings()
        super()._validate_settings()
        check_integer("states_per_label", self.states_per_label)
        if self.pseudocount != "auto":
            check_non_negative("pseudocount", self.pseudocount)
        if self.unlabelled_weight != "auto":
            check_positive("unlabelled_weight", self.unlabelled_weight)

    def _resolve_family(self, inputs: FitInputs) -> FamilySetting:
        is_text = is_auto(self.family) and is_natural_language(inputs.table)
        return "words" if is_text else super()._resolve_family(inputs)

    def _choose_special_families(
        self, assignment: Assignment, pilot: PilotFitter[MarkovModel]
    ) -> FamilyChoice | None:
        is_free = pilot.label_codes is None and not self.init and self.topology == "full"
        if not (
            is_free
            and self._size == self.n_states > 1
            and is_nucleotide_sequence(assignment, pilot.statistics)
        ):
            return None
        return choose_emission_order(assignment, partial(pilot.estimate_params, size=2))

    def _prepare_fit(self, dataset: Dataset[FitInputs]) -> FitProblem[MarkovModel]:
        return self._bound_genome_durations(super()._prepare_fit(dataset), dataset.inputs)

    def _prepare_refit(self, inputs: FitInputs) -> FitProblem[MarkovModel]:
        return self._bound_genome_durations(super()._prepare_refit(inputs), inputs)

    def _bound_genome_durations(
        self, problem: FitProblem[MarkovModel], inputs: FitInputs
    ) -> FitProblem[MarkovModel]:
        """Resolve ``min_mean_duration="auto"``, which depends on the data."""
        model = problem.model
        is_plain = not (self._structure.get_options() or self.init or model.emission.covariates)
        has_defaults = is_auto(self.family) or model.conditional_families
        is_automatic = self.min_mean_duration == "auto" and is_plain and has_defaults
        return bound_region_lengths(problem, inputs) if is_automatic else problem

    def _infer_supervision(
        self, inputs: FitInputs, size: int, family: FamilySetting
    ) -> tuple[Supervision, Array | None]:
        dictionary = make_training_dictionary(inputs)
        label_map, codes = make_label_map(
            dictionary, inputs.labels, self.n_states, self.states_per_label
        )
        if label_map:
            class_indices = label_map.class_indices.repeat(self.components_per_state)
            label_map = replace(label_map, class_indices=class_indices)
        is_text = uses_open_vocabulary(family)
        weight = resolve_unlabelled_weight(self.unlabelled_weight, inputs, is_text)
        return Supervision(label_map, weight, dictionary), codes

    def _make_model(
        self,
        size: int,
        emission: ProductEmission,
        init: Mapping[str, object] | None,
        fixed: Fixed,
        supervision: Supervision,
    ) -> MarkovModel:
        is_text = emission.has_open_vocabulary
        default_pseudocount = _TEXT_PSEUDOCOUNT if is_text else 0.0
        pseudocount = default_pseudocount if self.pseudocount == "auto" else self.pseudocount
        return self._structure.make_model(size, pseudocount, emission, init, fixed, supervision)

    def _make_strategy(self, model: MarkovModel) -> FitStrategy:
        return make_strategy(model)

    def _serialize_structure(self) -> State:
        supervision = self._model.supervision
        return super()._serialize_structure() | {
            "dictionary": supervision.dictionary,
            "unlabelled_weight": supervision.unlabelled_weight,
        }

    def _restore_supervision(self, structure: State, size: int) -> Supervision:
        check_positive("unlabelled_weight", weight := get_field(structure, "unlabelled_weight"))
        dictionary = get_field(structure, "dictionary")
        return replace(
            super()._restore_supervision(structure, size),
            unlabelled_weight=float(weight),
            dictionary=None if dictionary is None else validate_dictionary(dictionary),
        )

    def _title(self) -> str:
        states = format_component_count(get_state_profiles(self._make_profiles()))
        return f"Hidden {'semi-' if self.durations else ''}Markov model with {states}"

    def _make_latent_sections(self, profiles: ComponentProfiles) -> list[Section]:
        return make_chain_sections(profiles)
