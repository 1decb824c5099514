"""The interface between a latent-variable model and the EM engine."""

from collections.abc import Sequence
from typing import Any, Protocol, runtime_checkable

from softcount.core.parameter_space import ParameterSpace
from softcount.core.types import Array, Params, Rng, Stats


class Model:
    """The mathematics of a latent-variable model.

    `start`, `e_step` and `m_step` are required, and the other methods have defaults. `softcount.em`
    also accepts any object that has methods of these names. Parameters and statistics are flat
    dicts of float arrays; the data can be any object.

    A model can also implement `SupportsMinibatches` and `SupportsRecentring` for online EM, and
    `SupportsWarmStart` for a variational E-step. Initialization, subsampling and diagnostics are
    configured separately, by a `softcount.engine.strategy.FitStrategy`.

    Attributes
    ----------
    space : ParameterSpace or None
        The domains of the parameters. It supplies the coordinates for extrapolation and the default
        `project`. Without it, the parameter values themselves are extrapolated.
    unestimated_names : tuple of str
        The parameters that `m_step` never changes, although `space` does not fix them.
    """

    space: ParameterSpace | None = None
    unestimated_names: tuple[str, ...] = ()

    def start(self, data: Any, rng: Rng) -> Params:
        """Draw one set of starting values.

        Parameters
        ----------
        data : object
        rng : numpy.random.Generator

        Returns
        -------
        dict of str to ndarray
        """
        raise NotImplementedError("a model must implement start(data, rng)")

    def e_step(self, params: Params, shard: Any) -> tuple[Stats, float]:
        """Compute the expected sufficient statistics of one shard, without side effects.

        Parameters
        ----------
        params : dict of str to ndarray
        shard : object
            One element of `shards(data)`.

        Returns
        -------
        stats : dict of str to ndarray
        log_likelihood : float
            Both must be additive across shards.
        """
        raise NotImplementedError("a model must implement e_step(params, shard)")

    def m_step(self, stats: Stats, params: Params) -> Params:
        """Maximize the expected complete-data objective, without side effects.

        Parameters
        ----------
        stats : dict of str to ndarray
            The statistics, summed over all shards.
        params : dict of str to ndarray
            The parameters at which `stats` were computed.

        Returns
        -------
        dict of str to ndarray
            An entry that is fixed, or has no counts, must retain its value in `params`.
        """
        raise NotImplementedError("a model must implement m_step(stats, params)")

    def log_prior(self, params: Params) -> float:
        """Return the log prior density of `params`, which is added once to the log-likelihood."""
        return 0.0

    def n_observations(self, data: Any) -> float:
        """Return the number of observations in `data`, by which `tol` is multiplied."""
        return 1.0

    def shards(self, data: Any) -> Sequence[Any]:
        """Split `data` into arguments for `e_step`, independently of the thread count."""
        return [data]

    def make_information_model(self, data: Any) -> "Model":
        """Return a model with the same maximum on `data`, to differentiate for standard errors."""
        return self

    def project(self, params: Params) -> Params | None:
        """Map extrapolated parameters to the feasible set.

        The default applies the bounds and constraints of `space`. Without a `space` it returns
        None, so the model is not accelerated.

        Parameters
        ----------
        params : dict of str to ndarray

        Returns
        -------
        dict of str to ndarray, or None
            None rejects the extrapolation.
        """
        return None if self.space is None else self.space.project(self.space.clip_to_bounds(params))


@runtime_checkable
class SupportsMinibatches(Protocol):
    """A model whose data can be split into minibatches, for `algorithm="online"`."""

    def n_batches(self, data: Any) -> int:
        """Return the maximum useful number of minibatches of `data`."""

    def batch(self, data: Any, index: int, count: int) -> Any | None:
        """Return minibatch `index` of `count`, a representative sample, or None if it is empty."""


@runtime_checkable
class SupportsRecentring(Protocol):
    """A model whose statistics are relative to the parameters, such as moments about the means."""

    def recentre(self, stats: Stats, old: Params, new: Params) -> Stats:
        """Convert `stats`, which are relative to `old`, to statistics relative to `new`."""


@runtime_checkable
class SupportsWarmStart(Protocol):
    """A model whose E-step refines an approximate posterior, as mean-field inference does.

    Such an E-step returns a lower bound on the log-likelihood, which EM maximizes.
    """

    def get_warm_start(self, stats: Stats) -> Params:
        """Return the arrays to add to the `params` of the next E-step of the same run."""


@runtime_checkable
class SupportsInformation(Protocol):
    """A model whose standard errors take 2P E-steps for P parameters, instead of P² + P."""

    def expected_log_likelihood(self, params: Params, stats: Stats, reference: Params) -> float:
        """Return Q(`params` | `reference`), where `stats` come from the E-step at `reference`."""


class SupportsStacking(Protocol):
    """A model that updates many runs in one call, on arrays with a leading run axis.

    Its `project` must accept such arrays too. The result for a run must not depend on the others.

    Attributes
    ----------
    supports_stacking : bool
        Enables these methods. It is not inherited; see `softcount.core.stacking.is_stackable`.
    """

    supports_stacking: bool

    def m_step_stacked(self, stats: Stats, params: Params) -> Params:
        """Return the result of `m_step` for each run, stacked."""

    def log_prior_stacked(self, params: Params) -> Array:
        """Return the result of `log_prior` for each run."""


def recentre_stats(model: Model, stats: Stats, old: Params, new: Params) -> Stats:
    """Return `model.recentre(stats, old, new)`, or `stats` if the model has no such method."""
    return model.recentre(stats, old, new) if isinstance(model, SupportsRecentring) else stats


def adapt_model(model: object) -> Model:
    """Return a duck-typed `model` as a `Model`, with defaults for the methods that it lacks."""
    if isinstance(model, Model):
        return model
    adapter = Model()
    optional = SupportsMinibatches, SupportsRecentring, SupportsWarmStart, SupportsInformation
    for interface in (Model, *optional):
        for name, member in vars(interface).items():
            if callable(member) and not name.startswith("_") and hasattr(model, name):
                setattr(adapter, name, getattr(model, name))
    if isinstance(space := getattr(model, "space", None), ParameterSpace):
        adapter.space = space
    return adapter
