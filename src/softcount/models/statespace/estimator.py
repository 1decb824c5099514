"""The `StateSpace` estimator."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from softcount.core.errors import DataError, Option, issue_warning
from softcount.core.types import Params, PathLike
from softcount.core.validation import check_choice, check_integer, check_positive, to_float_array
from softcount.data.column_roles import ColumnRoles, infer_column_roles
from softcount.data.dataset import Dataset
from softcount.data.inputs import FitInputs
from softcount.data.schema import Schema
from softcount.data.state import State
from softcount.engine.em import OnStep
from softcount.models.specs import FitProblem, InputSpec
from softcount.models.statespace.inputs import StateSpaceInputs
from softcount.models.statespace.model import (
    StateSpaceModel,
    compute_unforced_rows,
)
from softcount.models.statespace.modes import Modes
from softcount.models.statespace.prediction import KalmanEstimator
from softcount.models.statespace.problem import make_fit_problem, restore_model, serialize_structure
from softcount.models.statespace.summary import make_gain_section, make_sections
from softcount.models.summary import Section
from softcount.partitioned.sources import check_y_is_not_lengths
from softcount.runtime.threads import use_threads

if TYPE_CHECKING:
    from softcount.models.drawing import Picture

_DEFAULT_TOL = 1e-5


@dataclass(eq=False, repr=False)
class StateSpace(KalmanEstimator):
    """A linear Gaussian state-space model with K latent states and D observed channels.

    ::

        state[0]     = initial_mean_ + N(0, initial_covariance_)
        state[t + 1] = transitions_ @ state[t] + N(0, process_noise_)
        row[t]       = means_ + loadings_ @ state[t] + N(0, measurement_noise_)

    Measured inputs u[t] add ``input_gains_ @ u[t]`` to state[t + 1] and ``feedthrough_ @ u[t]`` to
    row[t]. It accepts sequences in the same forms as `HMM`, and any cell may be missing. A time
    column orders the rows, and steps that it skips are missing.

    Parameters
    ----------
    n_states : int, default 2
        Allow two for each vibration mode, and more for the background spectrum.
    sampling_rate : float, optional
        Steps per second, for frequencies. By default, that of the time column, or else 1.
    learn_initial : bool or "auto", default "auto"
        Whether to estimate the distribution of the first state, or fix it at its starting value.
        "auto" estimates it if there are more than ``2 * n_states`` sequences; fewer would overfit.
    early_stopping : bool, default True
        Stop when the vibration modes have converged. It is off if `tol` is below its default.
    {settings}

    Attributes
    ----------
    sampling_rate_ : float
    """

    n_states: int = 2
    sampling_rate: float | None = None
    _: KW_ONLY
    learn_initial: bool | Literal["auto"] = "auto"
    early_stopping: bool = True
    tol: float = _DEFAULT_TOL

    input_spec = InputSpec(
        "sequences",
        fit_params=("lengths", "groups", "sample_weight", "inputs"),
        remembered_roles=("groups",),
        size_setting="n_states",
        selection_settings={"early_stopping": False},
        latent_name="state",
    )

    def fit(
        self,
        X: object,
        y: object = None,
        *,
        lengths: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        inputs: object = None,
        on_step: OnStep | None = None,
        checkpoint: PathLike | None = None,
    ) -> Self:
        """Fit the model by EM, starting from a subspace estimate.

        Parameters
        ----------
        X : array-like or frame of shape (n_steps, D), or a list of them
            NaN marks a missing cell. Date, identifier and time-index columns are not used.
        y : None
        inputs : column names, or array-like of shape (n_steps, M), optional
            Measured inputs, such as forces. Columns are also read from new data.
        lengths, groups, sample_weight, on_step, checkpoint : optional
            As for `HMM.fit`.

        Returns
        -------
        self

        Raises
        ------
        DataError
            If the data are invalid, constant, or have no more values than the model has parameters.
        """
        _check_y_is_unused("fit", X, y, lengths, groups)
        fit_params = {"lengths": lengths, "groups": groups, "sample_weight": sample_weight}
        return self._run_fit(X, fit_params | {"inputs": inputs}, on_step, checkpoint)

    @classmethod
    def from_params(cls, params: Mapping[str, ArrayLike], **settings: Any) -> Self:
        """Create a model that can be used without fitting.

        Parameters
        ----------
        params : mapping of str to array-like
            All seven parameters, or nine with inputs, with the names and shapes of `params_`.
        **settings
            Arguments of the constructor. `n_states` is inferred from `params`.

        Returns
        -------
        StateSpace
        """
        n_states, n_channels = (
            to_float_array(name, params.get(name, 0)).size for name in ("initial_mean", "means")
        )
        estimator = cls(**settings)
        estimator.n_states, schema = n_states, Schema(range(n_channels))
        model = estimator._restore_model(schema, {}, dict(params))
        return estimator._set_initialized_model(schema, model, model.count_free_params())

    def score(
        self,
        X: Any,
        y: Any = None,
        *,
        sample_weight: Any = None,
        groups: Any = None,
        **fit_params: Any,
    ) -> float:
        """Compute the mean log-likelihood of a step. The parameters are those of `fit`."""
        _check_y_is_unused("score", X, y, fit_params.get("lengths"), groups)
        return super().score(X, sample_weight=sample_weight, groups=groups, **fit_params)

    def modes(self, *, validate: bool = True) -> Modes:
        """Return the frequency, damping ratio and shape of each vibration mode.

        Parameters
        ----------
        validate : bool, default True
            Return only the modes that `identify_modes` also finds in the training data, and warn
            if it finds others. If False, return every complex pair of poles.

        Returns
        -------
        Modes
        """
        if not validate:
            return Modes.from_params(self._params, self.sampling_rate_, self._channel_names)
        checked = self._model.check_modes(self._params, self._channel_names)
        if len(checked.missed):
            frequencies = ", ".join(f"{value:.4g}" for value in checked.missed["frequency"])
            issue_warning(
                f"the model does not reproduce the modes at {frequencies} "
                f"{self._model.time_base.frequency_unit}, so they are omitted; use identify_modes, "
                "or increase ",
                Option("n_states"),
            )
        return checked.confirmed

    def pictures(self, X: object = None, **fit_params: object) -> list["Picture"]:
        """Return panels of the fitted spectrum, that of `X` if passed, and the mode shapes."""
        from softcount.models.statespace.plots import make_shape_pictures, make_spectrum_picture

        model, params, sequence = self._model, self._params, None
        if X is not None:
            sequence = compute_unforced_rows(
                params, self.encode_inputs(X, **fit_params)[1].take_longest(1)
            )
        modes = model.check_modes(params, self._channel_names).confirmed
        spectrum = make_spectrum_picture(params, modes, model.time_base, sequence)
        return [spectrum, *make_shape_pictures(modes)]

    def _validate_settings(self) -> None:
        super()._validate_settings()
        check_integer("n_states", self.n_states)
        if self.sampling_rate is not None:
            check_positive("sampling_rate", self.sampling_rate)
        check_choice("early_stopping", self.early_stopping, (True, False))
        check_choice("learn_initial", self.learn_initial, (True, False, "auto"))

    def _read_inputs(self, X: object, **fit_params: Any) -> StateSpaceInputs:
        return StateSpaceInputs.from_arguments(X, **fit_params)

    def _infer_roles(self, inputs: FitInputs) -> ColumnRoles:
        assert isinstance(inputs, StateSpaceInputs)  # A ramp input would resemble a clock.
        return infer_column_roles(inputs.table, inputs.lengths, inputs.input_columns)

    def _prepare_fit(self, dataset: Dataset[StateSpaceInputs]) -> FitProblem[StateSpaceModel]:
        settings = self.n_states, self.sampling_rate, self.init, self.fixed, self.learn_initial
        return make_fit_problem(
            dataset.inputs, *settings, self.early_stopping and self.tol >= _DEFAULT_TOL
        )

    def _get_axis_labels(self, problem: FitProblem[StateSpaceModel]) -> list[Sequence[Hashable]]:
        inputs = problem.model.input_columns
        return [[name for name in problem.schema.used_columns if name not in inputs], inputs]

    def _finalize_model(
        self, problem: FitProblem[StateSpaceModel], params: Params
    ) -> StateSpaceModel:
        with use_threads(self.n_jobs):
            return problem.model.to_fitted_model(params)

    def _serialize_structure(self) -> State:
        return serialize_structure(self._model)

    def _restore_model(self, schema: Schema, structure: State, params: State) -> StateSpaceModel:
        return restore_model(schema, structure, params, self.n_states, self.sampling_rate)

    def _set_fitted_attributes(self) -> None:
        self.state_names_ = [f"state_{index}" for index in range(self._model.n_states)]
        self.sampling_rate_ = self._model.time_base.sampling_rate
        # These attributes describe the rows of `loadings_`, so they omit the unused columns.
        self.n_features_in_ = len(self._channel_names)
        if feature_names := Schema(self._channel_names).feature_names:
            self.feature_names_in_ = np.array(feature_names, dtype=object)

    def _title(self) -> str:
        n_states = self._model.n_states
        return f"State-space model with {n_states} state{'s' * (n_states != 1)}"

    def _sections(self) -> list[Section]:
        model, params, channels = self._model, self._params, self._channel_names
        checked = model.check_modes(params, channels)
        sections = make_sections(params, checked, model.time_base.frequency_unit)
        if model.n_inputs:
            names = list(model.input_columns or range(model.n_inputs))
            sections.append(make_gain_section(params, channels, names))
        return sections


def _check_y_is_unused(method: str, X: object, y: object, lengths: object, groups: object) -> None:
    check_y_is_not_lengths(method, X, y, lengths, groups)
    if y is not None:
        raise DataError(
            f"{method}(X, y) would ignore y; pass a measured input, such as a force, as ",
            Option("inputs"),
        )
