"""Each stage of the multistart search has an effect that no other stage provides."""

import numpy as np
import pytest
from sklearn.datasets import load_iris

import softcount as sc
from benchmarks.workloads import WorkloadSpec
from softcount.engine.loop import EMLoop
from softcount.engine.run import Budget
from softcount.models.components import initialization

pytestmark = pytest.mark.filterwarnings("ignore::softcount.FitWarning")


def sample_grid_clusters(side, row_count, seed=0):
    """Return rows from `side` x `side` separated clusters, on which EM has many local optima."""
    rng = np.random.default_rng(seed)
    centres = 7.0 * np.indices((side, side)).reshape(2, -1).T
    proportions = rng.dirichlet(np.full(side * side, 3.0))
    return rng.normal(size=(row_count, 2)) + rng.choice(centres, row_count, p=proportions)


def test_multistart_beats_single_start():
    rows = sample_grid_clusters(4, 600, seed=2)
    single, multiple = (
        sc.Mixture(16, sc.Gaussian("spherical"), n_init=count, algorithm="plain").fit(rows)
        for count in (1, 20)
    )
    assert multiple.log_likelihood_ > single.log_likelihood_ + 1


def test_successive_halving_prunes_starts_early():
    rows = np.random.default_rng(0).normal(size=(300, 3))
    starts = sc.Mixture(4, "gaussian", n_init=30, algorithm="plain").fit(rows).result_.starts
    iteration_counts = np.array([start.n_iter for start in starts])
    assert sum(start.stop_reason == "outranked" for start in starts) >= 21
    assert (iteration_counts <= 12).sum() >= 21
    assert 3 <= (iteration_counts > 12).sum() <= 9
    assert iteration_counts.max() > 40


def test_auto_start_count_stops_when_optimum_repeats():
    separated = sample_grid_clusters(2, 3000)
    unstructured = np.random.default_rng(0).normal(size=(3000, 2))
    easy, hard = (sc.Mixture(4, "gaussian").fit(rows) for rows in (separated, unstructured))
    assert len(easy.result_.starts) < len(hard.result_.starts) / 2


def test_split_merge_improves_on_every_start():
    rows = sample_grid_clusters(6, 2000)
    model = sc.Mixture(36, sc.Gaussian("spherical"), n_init=2).fit(rows)
    assert model.log_likelihood_ > max(start.objective for start in model.result_.starts) + 10


def test_slow_neighbour_runs_until_it_passes_incumbent():
    # One move leads to this optimum, and trails the second best for about 30 iterations.
    spec = WorkloadSpec("mixture", "diag", 3000, n_features=6, n_components=12, separation=5)
    model = sc.Mixture(12, sc.Gaussian("diag")).fit(spec.sample().X)
    assert model.log_likelihood_ == pytest.approx(-31110.07, abs=0.01)


def test_perturbation_finds_optimum_that_differs_in_few_rows(monkeypatch):
    def count_improvements():
        starts = problem.strategy.initializer.propose_neighbours(
            incumbent.params_, evaluator, range(100), np.random.default_rng(0)
        )
        loop = EMLoop(evaluator, "accelerated", problem.strategy)
        loop.finish_runs(runs := loop.start_runs(starts), Budget(80, 1e-5))
        loop.diagnose_runs(runs)
        min_objective = incumbent.log_likelihood_ + 0.1
        return sum(run.objective > min_objective and not run.degeneracies for run in runs)

    rows = load_iris().data
    incumbent = sc.Mixture(4, "gaussian", n_init=1, random_state=0).fit(rows)
    problem = incumbent.prepare_refit(rows)
    evaluator = problem.model.make_evaluator(problem.data)
    count = count_improvements()
    monkeypatch.setattr(initialization, "_PERTURBATION_PERIOD", 1000)
    assert count > count_improvements() + 3


def test_first_move_splits_state_with_autocorrelated_residuals():
    # States 0 and 1 overlap, and together are narrower than state 2 or 3.
    params = {"start": np.full(5, 0.2), "transitions": 0.95 * np.eye(5) + 0.01}
    truth = params | {"means": [0, 1, 30, 60, 90], "covariances": [1, 1, 16, 16, 16]}
    rows = sc.HMM.from_params(truth).sample(3000, random_state=0)[0]
    merged = params | {"means": [0.5, 30, 60, 88, 92], "covariances": [1, 16, 16, 12, 12]}
    incumbent = sc.HMM(5, "gaussian", init=merged, max_iter=10, tol=0).fit(rows)
    problem = sc.HMM(5, "gaussian", n_init=1, max_iter=0, tol=0).fit(rows).prepare_refit(rows)
    (start,) = problem.strategy.initializer.propose_neighbours(
        incumbent.params_, problem.model.make_evaluator(problem.data), range(1), None
    )
    np.testing.assert_allclose(np.sort(start["means"][:, 0]), truth["means"], atol=0.5)


def test_starts_run_on_subsample_and_best_run_on_full_data():
    rows = sample_grid_clusters(2, 100_000)
    model = sc.Mixture(4, "gaussian").fit(rows)
    assert model.log_likelihood_ == pytest.approx(model.log_likelihood(rows))
    assert min(start.objective for start in model.result_.starts) > model.log_likelihood_ / 5


def test_saddle_escape_separates_duplicate_components():
    heads, init = [3, 0, 3, 0], {"weights": [0.3, 0.7], "probabilities": [0.7, 0.7]}
    plain, accelerated = (
        sc.Mixture(2, sc.Binomial(3), init=init, algorithm=algorithm).fit(heads)
        for algorithm in ("plain", "accelerated")
    )
    assert plain.result_.stop_reason == "saddle"
    assert accelerated.log_likelihood_ == pytest.approx(4 * np.log(0.5))


def test_non_degenerate_run_outranks_higher_likelihood():
    rng = np.random.default_rng(0)
    rows = np.r_[rng.normal(size=(20, 2)), rng.normal(4, size=(20, 2))]
    model = sc.Mixture(6, "gaussian", n_init=40).fit(rows)
    assert not model.result_.degenerate
    degenerate = [start.objective for start in model.result_.starts if start.degenerate]
    assert max(degenerate) > model.log_likelihood_


def test_first_start_recovers_many_states_from_bigram_clusters():
    rng, size = np.random.default_rng(0), 12
    transitions = 0.9 * rng.dirichlet(np.full(size, 0.1), size) + 0.1 / size
    emissions = np.kron(np.eye(size), rng.dirichlet(np.full(4, 5.0)))
    params = {"start": np.full(size, 1 / size), "transitions": transitions}
    truth = sc.HMM.from_params(params | {"probabilities": emissions})
    symbols = truth.sample(1500, random_state=0)[0]
    model = sc.HMM(size, "categorical", n_init=1, max_iter=10).fit(symbols)
    assert model.log_likelihood_ > truth.log_likelihood(symbols)


def test_left_to_right_model_of_many_sequences_makes_few_starts():
    sequences = list(np.random.default_rng(0).normal(size=(6, 20, 1)))
    init = {"start": [1, 0, 0], "transitions": [[0.9, 0.1, 0], [0, 0.9, 0.1], [0, 0, 1]]}
    assert 1 < len(sc.HMM(3, "gaussian", init=init).fit(sequences).result_.starts) <= 12


@pytest.mark.parametrize(("distance", "is_small"), [(8.0, True), (0.3, False)])
def test_subsample_is_smaller_for_separated_clusters(distance, is_small):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(30_000, 20)) + distance * rng.integers(2, size=(30_000, 1))
    problem = sc.Mixture(2, "gaussian", n_init=1, max_iter=0).fit(rows).prepare_refit(rows)
    evaluator = problem.model.make_evaluator(problem.data)
    assert (len(problem.strategy.subsampler.draw_subsample(evaluator, rng)) < 6000) == is_small
