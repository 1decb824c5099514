"""The `Mixture` estimator."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import TYPE_CHECKING, Any, Self

from softcount.core.errors import DataError
from softcount.core.parameter_space import Fixed
from softcount.core.types import Array, PathLike, Seed
from softcount.core.validation import check_integer, check_non_negative
from softcount.data.dataset import Dataset
from softcount.data.formulas.covariates import Role
from softcount.data.inputs import FitInputs
from softcount.data.labels import LabelMap
from softcount.engine.em import OnStep
from softcount.engine.strategy import FitStrategy
from softcount.families.product import ProductEmission
from softcount.families.registry import FamilySetting
from softcount.latent.independent import IndependentProcess
from softcount.latent.logit import LogitMixtureProcess
from softcount.models.components.covariates.estimator import CovariateEstimator, check_no_covariates
from softcount.models.components.covariates.simulation import sample_conditional_rows
from softcount.models.components.covariates.strategy import adapt_strategy
from softcount.models.components.diagnostics import ComponentDiagnostics
from softcount.models.components.initialization import ComponentInitializer
from softcount.models.components.model import UNSUPERVISED, Supervision
from softcount.models.components.outputs import (
    format_probabilities,
    sample_rows,
    sum_by_label,
    to_labels,
)
from softcount.models.components.subsampling import ImportanceSubsampler, SequenceSubsampler
from softcount.models.components.summary import format_component_count
from softcount.models.lazy_output import supports_lazy_input
from softcount.models.mixture.identifiability import format_identifiability_notes
from softcount.models.mixture.model import MixtureModel
from softcount.models.specs import FitProblem, InputSpec
from softcount.partitioned.partitions import PartitionedCollection
from softcount.partitioned.sequence_alignment import align_to_sequences
from softcount.runtime.sampling import sample_categorical
from softcount.runtime.threads import use_threads

if TYPE_CHECKING:
    from softcount.models.drawing import Picture


@dataclass(eq=False, repr=False)
class Mixture(CovariateEstimator[MixtureModel]):
    """A finite mixture: each row comes from one of K components, with probabilities `weights_`.

    Parameters
    ----------
    n_components : int, default 2
    family : "auto", family, name or dict, default "auto"
        A dict maps a column, or a tuple of columns, to a family. "auto" models the numeric columns
        as one joint Gaussian, and text, boolean and low-cardinality integer columns as categorical.
        It restricts the covariances if rows are few, uses Student's t if there are gross outliers,
        and keeps the order of small counts. The summary shows the choice.
    components_per_label : int, default 1
        The number of components that represent each label, if `fit` receives labels.
    pseudocount : float, default 0
        Added to the expected count of each component: a Dirichlet prior on the weights.
    weights_formula : str, optional
        Makes the weights a multinomial logit of covariates, such as ``"~ age + C(site)"``. The
        parameter `weight_coefficients` (K, Q), whose first row is 0, then replaces `weights`.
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

    n_components: int = 2
    family: FamilySetting = "auto"
    _: KW_ONLY
    components_per_label: int = 1
    pseudocount: float = 0.0
    weights_formula: str | None = None
    device: str = "cpu"
    precision: str = "float64"

    input_spec = InputSpec(
        "rows",
        fit_params=("groups", "labels", "sample_weight"),
        remembered_roles=("groups",),
        size_setting="n_components",
        supports_partitions=True,
        predicts_probabilities=True,
    )

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        groups: Any = None,
        labels: Any = None,
        sample_weight: Any = None,
        on_step: OnStep | None = None,
        checkpoint: PathLike | None = None,
    ) -> Self:
        """Fit the mixture by EM.

        Parameters
        ----------
        X : array, frame, sparse matrix, Dask collection or `scan_table`
            Of shape (n_rows, n_columns) or (n_rows,). NaN, None, `pd.NA` and masked cells are
            missing.
        y : ignored
        groups : array of shape (n_rows,) or column name, optional
            All rows of a group come from one component, and the weights are fractions of the
            groups. A column name also applies to later data that have the column.
        labels : array of shape (n_rows,) or column name, optional
            The known class of each row, or None or NaN. `predict` then returns these labels.
        sample_weight : array of shape (n_rows,) or column name, optional
            A weight of 2 is equivalent to a repeated row or, with `groups`, a repeated group.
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
            If the data are invalid, or have too few rows for `n_components`.
        """
        if y is not None and getattr(X, "ndim", 2) == 1:
            raise DataError(
                "fit(x, y) would ignore y: pass both as columns of one table, or y as labels=y"
            )
        fit_params = {"groups": groups, "labels": labels, "sample_weight": sample_weight}
        return self._run_fit(X, fit_params, on_step, checkpoint)

    @supports_lazy_input
    def predict(self, X: Any, *, groups: Any = None, labels: Any = None) -> Any:
        """Predict the most probable component of each row or, after a fit with labels, its label.

        Parameters
        ----------
        X, groups, labels
            As for `fit`.

        Returns
        -------
        ndarray or Series of shape (n_rows,)
        """
        with use_threads(self.n_jobs):
            inputs, data = self.encode_inputs(X, groups=groups, labels=labels)
            evaluator, label_map = self._model.make_evaluator(data), self._model.label_map
            if label_map is None or len(label_map.classes) == self._model.n_components:
                predictions = to_labels(
                    evaluator.predict_components(self._predictive_params), label_map
                )
            else:
                probabilities = sum_by_label(
                    evaluator.compute_posteriors(self._predictive_params), label_map
                )
                predictions = label_map.decode_classes(probabilities.argmax(axis=1))
        return inputs.format_output(predictions, "component")

    @supports_lazy_input
    def score_samples(self, X: Any, *, groups: Any = None, labels: Any = None) -> Any:
        """Compute the log-density of each row.

        Parameters
        ----------
        X, groups, labels
            As for `fit`.

        Returns
        -------
        ndarray or Series of shape (n_rows,)
            -inf for a row that has probability 0. With groups, an array with an entry for each.
        """
        with use_threads(self.n_jobs):
            inputs, data = self.encode_inputs(X, groups=groups, labels=labels)
            log_densities = self._compute_log_likelihoods(self._model.make_evaluator(data))
        if inputs.lengths is not None:
            return inputs.expand_sequence_values(log_densities)
        return inputs.format_output(log_densities, "log_density")

    @supports_lazy_input
    def predict_weights(self, X: Any, *, groups: Any = None) -> Any:
        """Compute the prior probabilities of the components, from the covariates alone.

        Parameters
        ----------
        X, groups
            As for `fit`. The modelled columns may be absent.

        Returns
        -------
        ndarray or frame of shape (n_rows, n_components)
        """
        inputs, data = self._encode_covariates(X, {"groups": groups})
        return format_probabilities(self._predict_states(data), inputs, self._model.label_map)

    def sample(
        self, n_samples: int = 1, *, covariates: Any = None, random_state: Seed = None
    ) -> tuple[Any, Array]:
        """Draw rows from the model.

        Parameters
        ----------
        n_samples : int, default 1
        covariates : frame, optional
            For a model with formulas or groups: draws one row for each of its rows, instead of
            `n_samples`. The result includes its columns.
        random_state : int or Generator, optional
            By default, the `random_state` of the estimator.

        Returns
        -------
        X : DataFrame or ndarray of shape (n_samples, n_columns)
            A frame if the training columns had names.
        components : ndarray of shape (n_samples,)
            The component or label of each row.
        """
        check_integer("n_samples", n_samples)
        rng = self._make_rng(random_state)
        if self._covariates and (self._covariates.specs or covariates is not None):
            rows, components = sample_conditional_rows(self.fitted_, covariates, n_samples, rng)
        else:
            check_no_covariates(covariates)
            components = sample_categorical(self._params["weights"], n_samples, rng)
            rows = sample_rows(self.fitted_, components, rng)
        return rows, to_labels(components, self._model.label_map)

    def pictures(self, X: Any = None, **fit_params: Any) -> list["Picture"]:
        from softcount.models.components.categorical_plots import make_categorical_pictures
        from softcount.models.components.numeric_plots import make_numeric_pictures

        profiles, rows = self._make_profiles(), self._assign_rows(X, fit_params)
        pictures, profiles = self._make_covariate_pictures(profiles, rows, X, fit_params)
        return [
            *pictures,
            *make_numeric_pictures(profiles, rows),
            *make_categorical_pictures(profiles),
        ]

    def _get_latent_formulas(self) -> dict[Role, str | None]:
        return {"weights": self.weights_formula}

    def _read_inputs(self, X: Any, groups: Any = None, **fit_params: Any) -> FitInputs:
        if groups is None:
            return FitInputs.from_rows(X, **fit_params)
        return FitInputs.from_sequences(X, groups=groups, **fit_params)

    def _align_partitions(
        self, partitions: PartitionedCollection, X: Any, fit_params: dict[str, Any]
    ) -> PartitionedCollection:
        has_groups = fit_params.get("groups") is not None
        return align_to_sequences(partitions, X, fit_params) if has_groups else partitions

    def _validate_settings(self) -> None:
        super()._validate_settings()
        check_integer("components_per_label", self.components_per_label)
        check_non_negative("pseudocount", self.pseudocount)

    def _infer_supervision(
        self, inputs: FitInputs, size: int, family: FamilySetting
    ) -> tuple[Supervision, Array | None]:
        if inputs.labels is None:
            return UNSUPERVISED, None
        label_map, codes = LabelMap.from_labels(inputs.labels, size, self.components_per_label)
        return Supervision(label_map), codes

    def _make_model(
        self,
        size: int,
        emission: ProductEmission,
        init: Mapping[str, object] | None,
        fixed: Fixed,
        supervision: Supervision,
    ) -> MixtureModel:
        covariates, pseudocount = emission.covariates, self.pseudocount
        latent = (
            LogitMixtureProcess(size, pseudocount, covariates.bases)
            if covariates and (covariates.is_grouped or "weights" in covariates.bases)
            else IndependentProcess(size, pseudocount)
        )
        return MixtureModel(latent, emission, init, fixed, supervision)

    def _prepare_fit(self, dataset: Dataset[FitInputs]) -> FitProblem[MixtureModel]:
        problem = super()._prepare_fit(dataset)
        return replace(
            problem, notes=[*problem.notes, *format_identifiability_notes(problem.model)]
        )

    def _make_strategy(self, model: MixtureModel) -> FitStrategy:
        covariates = model.emission.covariates
        subsampler = (
            SequenceSubsampler(model, can_split=False)
            if covariates and covariates.is_grouped
            else ImportanceSubsampler(model)
        )
        initializer = ComponentInitializer(model, subsampler)
        return adapt_strategy(
            model, FitStrategy(initializer, subsampler, ComponentDiagnostics(model))
        )

    def _title(self) -> str:
        return f"Mixture of {format_component_count(self._make_profiles())}"
