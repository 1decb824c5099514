import numpy as np
import pandas as pd
import pytest

import softcount as sc
from softcount.partitioned.sources import TableScan
from tests.scale.helpers import GRAMMAR, make_sentences

CENTRES = np.array([[0.0, 0.0], [3.0, 0.0], [0.0, 3.0]])


def make_three_groups(count, seed=0):
    """Sorted by group, which is the worst order for online EM."""
    groups = np.arange(count) * 3 // count
    return np.random.default_rng(seed).normal(size=(count, 2)) + CENTRES[groups] + 1e4


@pytest.mark.parametrize("covariance", ["full", "diag"])
def test_recentred_moments_equal_moments_about_new_means(covariance):
    rows, family = make_three_groups(90), sc.Gaussian(covariance)
    model = sc.Mixture(1, family).fit(rows)
    fitted_model, data = model.fitted_.model, model.encode_inputs(rows)[1]
    old, new = (model.params_ | {"means": model.means_ + shift} for shift in ([1, -2], [0.5, 3]))
    recentred = fitted_model.recentre(fitted_model.e_step(old, data)[0], old, new)
    for name, value in fitted_model.e_step(new, data)[0].items():
        np.testing.assert_allclose(recentred[name], value, rtol=1e-9)


@pytest.mark.parametrize("family", ["gaussian", "student_t"])
@pytest.mark.parametrize("partitioned", [False, True])
def test_online_passes_outperform_more_plain_iterations(family, partitioned):
    rows = make_three_groups(60_000)
    data = TableScan([p.copy for p in np.split(rows, 2)], ["a", "b"]) if partitioned else rows
    start = {"init": {"means": 1e4 + 1 + CENTRES / 5}, "family": family, "tol": 0}
    best = sc.Mixture(3, family).fit(rows).log_likelihood_
    online = sc.Mixture(3, algorithm="online", max_iter=2, **start).fit(data)
    plain = sc.Mixture(3, algorithm="plain", max_iter=6, **start).fit(rows)
    assert plain.log_likelihood_ < online.log_likelihood_ > 1.005 * best
    assert online.log_likelihood_ == pytest.approx(online.log_likelihood(rows), rel=1e-12)


def test_online_fit_converges_to_optimum():
    sequences = np.split(make_three_groups(9000), 90)
    cases = [
        (lambda **s: sc.Mixture(3, n_init=1, **s), make_three_groups(9000)),
        (lambda **s: sc.HMM(3, n_init=1, **s), sequences),
        (lambda **s: sc.PCFG(GRAMMAR, tol=1e-9, **s), make_sentences(900)),
    ]
    for make_estimator, data in cases:
        online = make_estimator(algorithm="online").fit(data)
        assert online.result_.converged
        assert (np.diff(online.result_.objective) > -1e-6).all()
        assert online.log_likelihood_ == pytest.approx(
            make_estimator().fit(data).log_likelihood_, rel=1e-5
        )


def test_partial_fit_approaches_batch_fit_across_save_and_load(tmp_path):
    rows = np.random.default_rng(1).permutation(make_three_groups(30_000))
    model = sc.Mixture(3)
    for number, batch in enumerate(np.split(rows, 30)):
        model.partial_fit(batch)
        if number == 0:
            first = model.score(rows)
        if number == 15:
            sc.save(model, tmp_path / "half.json")
            model = sc.load(tmp_path / "half.json")
    best = sc.Mixture(3).fit(rows).score(rows)
    assert first < model.score(rows) > 1.001 * best
    assert model.log_likelihood_ == pytest.approx(model.log_likelihood(batch))


def test_partial_fit_preserves_fixed_values_and_earlier_categories():
    first = pd.DataFrame({"x": [0.1, 0.2, 0.4, 5.1, 5.3, 5.6], "c": list("aabbcc")})
    model = sc.Mixture(2, init={"weights": [0.3, 0.7]}, fixed="weights").partial_fit(first)
    for _ in range(5):
        model.partial_fit(first[:1])
    assert model.weights_.tolist() == [0.3, 0.7]
    assert np.isfinite(model.log_likelihood(first))


def test_partial_fit_improves_sequence_and_sentence_models():
    sequences = np.split(np.random.default_rng(0).permutation(make_three_groups(3000)), 30)
    for model, data in [
        (sc.HMM(3, n_init=1), sequences),
        (sc.PCFG(GRAMMAR), make_sentences(300)[::-1]),
    ]:
        with pytest.warns(sc.FitWarning, match="max_iter"):
            before = model.set_params(max_iter=1).partial_fit(data[:3]).score(data)
        for first in range(3, len(data), 9):
            model.partial_fit(data[first : first + 9])
        assert model.score(data) > before
