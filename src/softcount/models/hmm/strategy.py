"""The choice of initializer and subsampler for a hidden Markov model."""

from softcount.engine.strategy import FitStrategy
from softcount.latent.semi_markov import SemiMarkovProcess
from softcount.models.components.covariates.strategy import adapt_strategy
from softcount.models.components.diagnostics import ComponentDiagnostics
from softcount.models.components.subsampling import ComponentSubsampler, SequenceSubsampler
from softcount.models.hmm.initialization import MarkovInitializer, SemiMarkovInitializer
from softcount.models.hmm.mixture_emissions import (
    MixtureMarkovDiagnostics,
    MixtureMarkovInitializer,
    MixtureMarkovModel,
)
from softcount.models.hmm.model import MarkovModel
from softcount.models.hmm.tagging.initialization import TaggerInitializer
from softcount.models.hmm.tagging.model import TaggerModel


def make_strategy(model: MarkovModel) -> FitStrategy:
    """Build the fit strategy of a hidden Markov model.

    Parameters
    ----------
    model : MarkovModel

    Returns
    -------
    FitStrategy
    """
    diagnostics = ComponentDiagnostics(model)
    if isinstance(model, TaggerModel):
        # Text is not subsampled: a subsample would lack most words, and possibly every label.
        return FitStrategy(TaggerInitializer(model), ComponentSubsampler(model), diagnostics)
    # A subsequence begins and ends in any state, which STOP or a constrained chain may forbid.
    is_constrained = any(name in model.space.fixed_masks for name in model.latent.domains)
    is_constrained |= "start_coefficients" in model.latent.domains
    subsampler = SequenceSubsampler(model, can_split=not (model.latent.has_stop or is_constrained))
    if isinstance(model.latent, SemiMarkovProcess):
        # The M-step of the sizes is a Newton step, which can overshoot.
        initializer = SemiMarkovInitializer(model, subsampler)
        return FitStrategy(initializer, subsampler, diagnostics, max_step_halvings=10)
    if isinstance(model, MixtureMarkovModel):
        mixture_initializer = MixtureMarkovInitializer(model, subsampler)
        return FitStrategy(mixture_initializer, subsampler, MixtureMarkovDiagnostics(model))
    strategy = FitStrategy(MarkovInitializer(model, subsampler), subsampler, diagnostics)
    return adapt_strategy(model, strategy)
