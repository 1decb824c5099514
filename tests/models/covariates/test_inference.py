"""Decoding, forecasts, samples, plots and the shell, for models with covariates."""

import io

import numpy as np
import pytest
from scipy.optimize import approx_fprime
from scipy.special import softmax

import softcount as sc
from softcount.backends.cpu.conditional import base
from tests.conformance import covariate_cases as cases
from tests.oracles import assert_close, make_plain_em_settings

FRAME = cases.make_frame()
FIRST_UNIT = FRAME.head(cases.UNIT_LENGTH)


def fit_hmm(family, **settings):
    return sc.HMM(2, family, n_init=2, **settings).fit(FRAME, groups="unit")


@pytest.fixture(scope="module")
def chain_model():
    return fit_hmm(cases.LINE, **cases.CHAIN_FORMULAS)


@pytest.fixture(scope="module")
def lag_model():
    return fit_hmm({("y", "w"): sc.Autoregression(2)}, transitions_formula="~ z")


def test_paths_match_enumeration(chain_model):
    params = chain_model.params_
    paths, joint = cases.enumerate_paths(
        params, FIRST_UNIT, cases.compute_gaussian(params, FIRST_UNIT)
    )
    path, log_probability = chain_model.viterbi(FIRST_UNIT)
    np.testing.assert_array_equal(path, paths[joint.argmax()])
    assert log_probability == pytest.approx(joint.max())
    pairs = np.einsum(
        "p,pti,ptj->tij", softmax(joint), np.eye(2)[paths[:, :-1]], np.eye(2)[paths[:, 1:]]
    )
    np.testing.assert_allclose(
        chain_model.forward_backward(FIRST_UNIT).pair_posterior, pairs, atol=1e-12
    )
    unobserved = FIRST_UNIT.assign(y=np.nan)
    draws = chain_model.sample_paths(unobserved, 4000).mean(axis=1)
    np.testing.assert_allclose(draws, chain_model.predict_proba(unobserved)[1], atol=0.03)


@pytest.mark.parametrize("estimator_class", [sc.Mixture, sc.HMM])
def test_three_state_logit_information_matches_finite_differences(estimator_class):
    table = "weights" if estimator_class is sc.Mixture else "transitions"
    # With labels, the complete-data likelihood is the likelihood.
    frame = FRAME.assign(label=FRAME.wins % 3)
    model = estimator_class(3, cases.LINE, **{f"{table}_formula": "~ z"}).fit(frame, labels="label")
    evaluator = model.fitted_.model.make_evaluator(model.encode_inputs(frame, labels="label")[1])
    name = f"{table[:-1]}_coefficients"
    domain, params = model.fitted_.model.space.domains[name], model.fitted_.params

    def compute_stats(step):
        value = params[name] + domain.from_coordinates(step.reshape(domain.shape))
        return evaluator.evaluate([params | {name: value}])[0][0]

    zeros = np.zeros(params[name].size)
    jacobian = approx_fprime(zeros, lambda step: compute_stats(step)[f"{table}_gradient"].ravel())
    stats = compute_stats(zeros)
    np.testing.assert_allclose(stats[f"{table}_gradient"], 0, atol=1e-3)
    np.testing.assert_allclose(
        stats[f"{table}_information"][-1, 2:, 2:], -jacobian[-4:, -4:], atol=1e-3
    )


def test_shards_and_threads_do_not_change_the_fit(chain_model, monkeypatch):
    settings = {"init": chain_model.params_, **make_plain_em_settings(2), **cases.CHAIN_FORMULAS}
    expected = fit_hmm(cases.LINE, **settings)
    monkeypatch.setattr(base, "CONDITIONAL_SHARD_ROWS", 42)
    serial, threaded = (fit_hmm(cases.LINE, n_jobs=count, **settings) for count in (1, 3))
    assert_close(serial.params_, expected.params_)
    assert_close(serial.params_, threaded.params_, rtol=0, atol=0)


def test_lags_do_not_cross_sequences(lag_model):
    assert lag_model.n_observations_ == cases.UNIT_COUNT * (cases.UNIT_LENGTH - 2)
    separate = [lag_model.log_likelihood(rows) for _, rows in FRAME.head(15).groupby("unit")]
    np.testing.assert_allclose(lag_model.score_samples(FRAME.head(15)), separate)
    assert "The first 2 rows of each sequence" in str(lag_model.summary())


def test_online_filter_matches_one_call(lag_model):
    series, online_filter = FRAME.drop(columns="unit").head(12), lag_model.track()
    chunks = [online_filter.filter(series[a:b]) for a, b in [(0, 1), (1, 4), (4, 5), (5, 12)]]
    np.testing.assert_allclose(np.vstack(chunks), lag_model.filter(series))


def test_forecast_matches_prediction_and_simulation(lag_model):
    series = FRAME.drop(columns="unit").head(9)
    forecast = lag_model.forecast(series[:5], 4, covariates=series[5:][["z"]])
    np.testing.assert_allclose(
        forecast.expected.iloc[0], lag_model.predict_response(series).iloc[5]
    )
    np.testing.assert_allclose(
        forecast.sample(3, 20_000).mean(), forecast.expected.iloc[3], atol=0.04
    )
    with pytest.raises(sc.DataError, match="values of 'z' that are missing"):
        lag_model.forecast(series, 2)


@pytest.mark.parametrize(
    ("family", "row_count"),
    [
        (sc.Regression("y ~ x + lag(y, 2)"), 3000),
        (sc.Regression("count ~ log1p(lag(count))", "poisson"), 600),
    ],
)
def test_refit_of_sample_recovers_coefficients(family, row_count):
    model = fit_hmm(family)
    sample, states = model.sample(
        covariates=FRAME[["x"]].sample(row_count, replace=True, random_state=0)
    )
    refit = sc.HMM(2, family).fit(sample.reset_index(drop=True), labels=states)
    np.testing.assert_allclose(refit.coefficients_, model.coefficients_, atol=0.15)


def test_mixture_sample_has_one_component_for_each_group():
    model = sc.Mixture(2, cases.BINOMIAL, n_init=2).fit(FRAME, groups="unit")
    sample, components = model.sample(covariates=FRAME[["unit", "x", "z"]])
    assert np.ptp(components) == 1
    assert not np.ptp(components.reshape(-1, cases.UNIT_LENGTH), axis=1).any()
    assert sample.wins.mean() == pytest.approx(model.predict_response(FRAME).mean(), abs=0.5)


def test_summary_and_plots_name_the_terms(chain_model):
    tables = chain_model.summary().tables
    assert ("y", "x") in tables["parameters"].index
    assert (
        tables["transition_coefficients"].loc[(1, "z"), 1]
        == chain_model.transition_coefficients_[1, 1, 1]
    )
    pictures = {picture.title: picture for picture in chain_model.pictures(FRAME)}
    assert {"Regression of y", "Transitions from state 1", "Start probabilities"} <= pictures.keys()
    x, y = pictures["Regression of y"].figure().axes[0].lines[1].get_data()
    np.testing.assert_allclose(y, np.polyval(chain_model.coefficients_[1, ::-1], x))
    pictures["Transitions from state 1"].figure().savefig(io.BytesIO())


@pytest.mark.usefixtures("ignore_fit_warnings")
@pytest.mark.parametrize("name", ["grouped", "transitions", "autoregression"])
def test_bootstrap_and_held_out_selection(name):
    estimator_class, family, settings, *_ = cases.COVARIATE_CASES[name]
    estimator = estimator_class(2, family, n_init=2, tol=1e-6, **settings)
    selection = sc.select(estimator, FRAME, sizes=[1, 2], criterion="heldout", groups="unit")
    assert len(selection.best.coefficients_) == 2
    table = sc.bootstrap(selection.best, FRAME, n=8, groups="unit").table.loc["coefficients"]
    assert table.index[0].endswith("Intercept")
    assert table.standard_error.between(0.005, 0.6).all()
