"""The Newton steps of a fit, and the handling of variances at the boundary of their domain."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import compress

import numpy as np

from softcount.core.types import Params, Rng
from softcount.engine.evaluator import Evaluator, Iterate
from softcount.engine.strategy import Degeneracy, Diagnostics, FitStrategy, Initializer
from softcount.models.variance.model import VarianceModel
from softcount.models.variance.newton import NewtonStep
from softcount.models.variance.terms import RESIDUAL_NAME

# A residual variance below this fraction of the total variance is reported as 0, and likewise an
# eigenvalue of a covariance matrix, relative to their sum.
_ZERO_THRESHOLD = 1e-7
_STEP_LENGTHS = (1.0, 0.5, 0.1)


def make_strategy(model: VarianceModel, use_newton_steps: bool) -> FitStrategy:
    """Return the strategy for `model`."""
    lengths = _STEP_LENGTHS if use_newton_steps else ()
    return FitStrategy(
        initializer=_VarianceInitializer(model),
        diagnostics=_VarianceDiagnostics(model),
        step_rules=[partial(NewtonStep, model, length) for length in lengths],
    )


@dataclass(frozen=True)
class _VarianceInitializer(Initializer[Evaluator]):
    """One start suffices, because `VarianceModel.start` is deterministic."""

    model: VarianceModel

    def get_default_start_count(self, evaluator: Evaluator) -> int:
        return 1

    def propose_perturbations(
        self, params: Params, degeneracies: list[Degeneracy], evaluator: Evaluator, rng: Rng
    ) -> Iterator[Params]:
        """Yield positive variances where `init` sets them to 0, which is a fixed point of EM."""
        model, data = self.model, evaluator.data
        variance = 0.1 * params[RESIDUAL_NAME]
        covariances = [variance * term.unit_variance * np.eye(term.size) for term in data.terms]
        positive = model.from_covariances([*covariances, np.eye(1)], data)
        names = compress(model.variance_names, model.free_variance_mask)
        if zero_names := [n for n in names if not np.any(model.space.initial_params.get(n, 1))]:
            yield params | {name: positive[name] for name in zero_names}


@dataclass(frozen=True)
class _VarianceDiagnostics(Diagnostics[Evaluator]):
    """Reports variances that are estimated as 0, and singular covariance matrices."""

    model: VarianceModel

    def finalize_params(
        self, iterate: Iterate, degeneracies: list[Degeneracy], evaluator: Evaluator
    ) -> tuple[Params, list[str]]:
        model, params, data = self.model, iterate.params, evaluator.data
        spectra = list(map(np.linalg.eigvalsh, model.to_covariances(params, data)))
        totals = [values.sum() for values in spectra[:-1]]
        totals.append(np.dot(totals, [term.mean_diagonal for term in data.terms]))
        warnings = []
        for name, values, total in compress(
            zip(model.variance_names, spectra, totals, strict=True), model.free_variance_mask
        ):
            if values[0] <= _ZERO_THRESHOLD * total:
                state = "is at its lower bound of 0, so it has no standard error"
                if len(values) > 1:
                    state = (
                        "is singular (a variance of 0, or perfectly correlated effects), so its "
                        "standard errors are unreliable"
                    )
                warnings.append(f"{name} {state}")
        if model.is_restricted:
            # The coefficients lag by one iteration, and the REML objective does not depend on them.
            params = params | {"coefficients": iterate.stats["coefficients"]}
        return params, warnings
