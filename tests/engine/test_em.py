"""`em` with a custom model, and the stop reasons."""

import numpy as np
import pytest

import softcount as sc
from tests.oracles import BLOBS, make_plain_em_settings

# Rao's genetic linkage counts, as in Dempster, Laird and Rubin (1977).
COUNTS = np.array([125, 18, 20, 34])
THETA = (15 + np.sqrt(53809)) / 394


class Linkage:
    """Cell probabilities (1/2 + θ/4, (1 - θ)/4, (1 - θ)/4, θ/4)."""

    def start(self, counts, rng):
        return {"theta": rng.uniform(0.1, 0.9)}

    def e_step(self, params, counts):
        theta = params["theta"]
        cells = np.array([2 + theta, 1 - theta, 1 - theta, theta]) / 4
        successes = counts[0] * theta / (2 + theta) + counts[3]
        return {"successes": successes, "failures": counts[1] + counts[2]}, counts @ np.log(cells)

    def m_step(self, stats, params):
        return {"theta": stats["successes"] / (stats["successes"] + stats["failures"])}


class ShardedLinkage(Linkage):
    def shards(self, counts):
        return np.diag(counts)

    def project(self, params):
        return params if 0 < params["theta"] < 1 else None


@pytest.mark.parametrize("algorithm", ["plain", "accelerated"])
@pytest.mark.parametrize("model", [Linkage(), ShardedLinkage()])
def test_em_finds_root_of_score_for_custom_model(model, algorithm):
    result = sc.em(model, COUNTS, algorithm=algorithm)
    assert result.converged
    assert result.params["theta"] == pytest.approx(THETA, abs=1e-7)
    assert result.log_likelihood == pytest.approx(-205.715887046)


def test_plain_em_reproduces_published_iterates():
    iterates = []
    result = sc.em(
        Linkage(),
        COUNTS,
        init={"theta": 0.5},
        on_step=lambda params, _: iterates.append(params["theta"]),
        **make_plain_em_settings(4),
    )
    np.testing.assert_allclose(iterates, [0.608247423, 0.624321051, 0.626488879, 0.626777323], 1e-8)
    assert (result.n_iter, result.n_e_steps, result.stop_reason) == (4, 5, "max_iter")


def test_log_prior_is_added_once_for_multiple_shards():
    class WithPrior(ShardedLinkage):
        def log_prior(self, params):
            return -7.0

    result = sc.em(WithPrior(), COUNTS)
    assert result.objective[-1] == pytest.approx(result.log_likelihood - 7)


def test_em_reports_objective_decrease():
    class IncorrectMStep(Linkage):
        def m_step(self, stats, params):
            return {"theta": params["theta"] / 2}

    with pytest.warns(sc.FitWarning, match="lowered the objective"):
        assert sc.em(IncorrectMStep(), COUNTS, init={"theta": 0.5}).stop_reason == "objective_fell"


def test_em_propagates_error_from_worker_thread():
    class Failing(ShardedLinkage):
        def e_step(self, params, counts):
            return super().e_step(params, counts) if not counts[3] else {}["absent"]

    with pytest.raises(KeyError, match="absent"):
        sc.em(Failing(), COUNTS, n_jobs=2)


@pytest.mark.parametrize(
    "setting",
    [
        {"algorithm": "fast"},
        {"n_init": 0},
        {"max_iter": -1},
        {"max_iter": 2.5},
        {"tol": -1},
        {"tol": np.nan},
        {"n_jobs": 0},
        {"progress": "yes"},
        {"random_state": "seed"},
    ],
    ids=str,
)
def test_em_names_invalid_setting(setting):
    with pytest.raises(ValueError, match=f"{next(iter(setting))} must be"):
        sc.em(Linkage(), COUNTS, **setting)


@pytest.mark.filterwarnings("ignore::softcount.FitWarning")
@pytest.mark.parametrize("estimator", [sc.Mixture, sc.HMM])
@pytest.mark.parametrize(("repeat_count", "n_steps"), [(1, 1), (1, 3), (300, 3)])
def test_interrupted_fit_retains_best_run(estimator, repeat_count, n_steps):
    rows, steps = np.tile(BLOBS, (repeat_count, 1)), iter(range(n_steps - 1))
    rows += np.random.default_rng(0).normal(size=rows.shape) / 10

    def raise_interrupt(params, objective):
        if next(steps, None) is None:
            raise KeyboardInterrupt

    model = estimator(3)
    with pytest.raises(KeyboardInterrupt):
        model.fit(rows, on_step=raise_interrupt)
    assert model.result_.stop_reason == "interrupted"
    assert "unfinished" in model.result_.notes[-1]
    assert model.log_likelihood_ == pytest.approx(model.log_likelihood(rows))
