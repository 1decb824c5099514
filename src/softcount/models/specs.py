"""The values that an estimator exchanges with the template fit, `analysis` and `io`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, TypeAlias, TypeVar

from softcount.core.types import Params
from softcount.data.schema import Schema
from softcount.engine.em import em
from softcount.engine.model import Model
from softcount.engine.result import Result
from softcount.engine.strategy import FitStrategy

ModelT = TypeVar("ModelT", bound=Model)

InputKind: TypeAlias = Literal["rows", "sequences", "sentences", "array"]


@dataclass(frozen=True)
class InputSpec:
    """What a class of estimator accepts and supports.

    Parameters
    ----------
    kind : {"rows", "sequences", "sentences", "array"}
        The form of `X`. An array is an image or a sinogram.
    fit_params : tuple of str, optional
        The arguments that accompany `X` in `fit` and in the scoring methods.
    remembered_roles : tuple of str, optional
        The `fit_params` that default to the column that they named in training.
    size_setting : str, optional
        The setting that `softcount.select` varies, such as "n_components".
    selection_settings : mapping, optional
        The settings that `softcount.select` overrides, so that the likelihoods are comparable.
    supports_partitions : bool, default False
        Whether `X` may be a Dask collection or a table scan.
    has_exact_likelihood : bool, default True
        If false, `log_likelihood` is a lower bound, which cannot compare model sizes.
    predicts_probabilities : bool, default False
        Whether the estimator has `predict_proba`.
    latent_name : str, default "component"
        The column name for the latent values that `sample` returns.
    """

    kind: InputKind
    fit_params: tuple[str, ...] = ()
    remembered_roles: tuple[str, ...] = ()
    size_setting: str | None = None
    selection_settings: Mapping[str, Any] = field(default_factory=dict)
    supports_partitions: bool = False
    has_exact_likelihood: bool = True
    predicts_probabilities: bool = False
    latent_name: str = "component"


@dataclass(frozen=True, eq=False)
class FittedModel(Generic[ModelT]):
    """The fitted state of an estimator.

    Parameters
    ----------
    schema : Schema
    model : Model
        Includes any structure that was learned from the data, such as category levels.
    params : dict of str to ndarray
        In the model's internal form; see `Estimator.to_public_params`.
    """

    schema: Schema
    model: ModelT
    params: Params


@dataclass(frozen=True, eq=False)
class FitProblem(Generic[ModelT]):
    """A model and its encoded training data, ready for EM.

    Parameters
    ----------
    schema : Schema
    model : Model
    data : object or Dataset
        The input of the model's E-step.
    notes : sequence of str, optional
        Warnings about the data. The fit issues them and adds them to `Result.notes`.
    strategy : FitStrategy, optional
    init : dict of str to ndarray, None or "auto", default "auto"
        The only start, or None to use the strategy's initializer. "auto" is the initial values of
        `model.space` if every parameter has one, and otherwise None.
    n_parameters : int, optional
        The number of free parameters. By default, that of `model.space`.
    """

    schema: Schema
    model: ModelT
    data: Any
    notes: Sequence[str] = ()
    strategy: FitStrategy | None = None
    init: Params | Literal["auto"] | None = "auto"
    n_parameters: int | None = None

    def run_em(self, data: Any = None, init: Params | None = None, **options: Any) -> Result:
        """Run EM.

        Parameters
        ----------
        data : object or Evaluator, optional
            Replaces the problem's data, for example with a bootstrap replicate.
        init : dict of str to ndarray, optional
            Replaces the problem's start.
        **options
            The other arguments of `softcount.em`.

        Returns
        -------
        Result
        """
        return em(
            self.model,
            self.data if data is None else data,
            init=self._get_start() if init is None else init,
            strategy=self.strategy,
            **options,
        )

    def _get_start(self) -> Params | None:
        if not isinstance(self.init, str):
            return self.init
        space = self.model.space
        return None if space is None or space.uninitialized_names else space.initial_params
