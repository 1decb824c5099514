"""The defaults under which the states of a nucleotide sequence are regions.

The likelihood favours states that switch every few bases, to model codons or the dependence between
neighbouring bases. Emissions of a higher order absorb that dependence, and a bound on the expected
stay excludes the remaining local patterns, which more states would otherwise always find.
"""

from collections.abc import Callable, Collection, Hashable
from dataclasses import replace

from softcount.core.types import Params
from softcount.data.column_statistics import TableStatistics
from softcount.data.inputs import FitInputs
from softcount.families.categorical import Categorical
from softcount.families.product import FamilyChoice
from softcount.families.registry import Assignment
from softcount.latent.persistent import PersistentMarkovProcess
from softcount.models.hmm.model import MarkovModel
from softcount.models.hmm.strategy import make_strategy
from softcount.models.hmm.summary import compute_mean_durations, compute_stationary_distribution
from softcount.models.specs import FitProblem

_NUCLEOTIDES = frozenset("ACGTUNacgtun")
_MIN_NUCLEOTIDE_COUNT = 4
_MIN_BASE_COUNT = 2000
_MIN_PILOT_STAY = 20
_MIN_REGION_LENGTH = 50
_MAX_ORDER = 2


def is_nucleotide_sequence(assignment: Assignment, statistics: TableStatistics) -> bool:
    """Return whether the data are one categorical column of enough bases to have regions."""
    (family, columns), *others = assignment
    if others or len(columns) > 1 or type(family) is not Categorical:
        return False
    (levels,) = statistics.select(columns).get_levels(None)
    return len(statistics.table) >= _MIN_BASE_COUNT and _are_nucleotides(levels)


def bound_region_lengths(
    problem: FitProblem[MarkovModel], inputs: FitInputs
) -> FitProblem[MarkovModel]:
    """Bound the stays of a plain chain, if `inputs` are unlabelled bases with a long sequence."""
    model, emission, size = problem.model, problem.model.emission, problem.model.n_components
    levels = emission.groups[0].levels
    if levels is None or len(emission.used_columns) > 1 or inputs.labels is not None:
        return problem
    max_length = len(inputs.table) if inputs.lengths is None else inputs.lengths.max()
    if max_length < _MIN_BASE_COUNT or not _are_nucleotides(levels[0]) or size == 1:
        return problem
    reason = f"The expected duration of each state is at least {_MIN_REGION_LENGTH} bases."
    emission = replace(emission, reasons=[*emission.reasons, reason])
    chain = PersistentMarkovProcess(size, model.latent.pseudocount, _MIN_REGION_LENGTH)
    bounded = MarkovModel(chain, emission).with_backend(model.backend)
    return replace(problem, model=bounded, strategy=make_strategy(bounded))


def choose_emission_order(
    assignment: Assignment, fit_two_states: Callable[[Assignment], Params]
) -> FamilyChoice:
    """Choose the lowest order at which two unconstrained states persist; 0 if there is none."""
    ((_, columns),) = assignment
    for order in range(_MAX_ORDER + 1):
        candidate: Assignment = [(Categorical(order=order), columns)]
        if _compute_mean_stay(fit_two_states(candidate)) >= _MIN_PILOT_STAY:
            reason = (
                f"The emissions have order {order}, because with a lower order the states model "
                "neighbouring bases instead of regions."
            )
            return FamilyChoice(candidate, [reason] if order else [])
    return FamilyChoice(assignment)


def _are_nucleotides(levels: Collection[Hashable]) -> bool:
    return len(levels) >= _MIN_NUCLEOTIDE_COUNT and _NUCLEOTIDES.issuperset(levels)


def _compute_mean_stay(params: Params) -> float:
    exit_rate = compute_stationary_distribution(params) @ (1 / compute_mean_durations(params))
    return 1 / max(float(exit_rate), 1e-300)
