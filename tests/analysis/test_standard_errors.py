"""Standard errors against closed forms, published values and simulation."""

import json
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose
from scipy import signal, stats
from scipy.special import logsumexp

import softcount as sc
from softcount.core.domains import Positive, Real, Simplex
from softcount.core.parameter_space import ParameterSpace
from softcount.core.tangents import TangentBasis
from softcount.engine.evaluator import make_evaluator
from tests.conformance.registry import CASE_FACTORIES

pytestmark = pytest.mark.usefixtures("ignore_fit_warnings")


@pytest.fixture
def references(real_data):
    document = json.loads((real_data / "models" / "reference.json").read_text())
    return {item["id"]: item for item in document["models"]}


def sample_counts(rng, row_count=400):
    return rng.poisson(np.where(rng.random(row_count) < 0.4, 2.0, 9.0))


@pytest.mark.parametrize("covariance", ["full", "tied", "diag", "spherical"])
def test_one_gaussian_has_the_closed_form_errors(covariance):
    X = np.random.default_rng(0).normal(size=(200, 2)) @ [[1e3, 999], [0, 30]] + 1e5
    model = sc.Mixture(1, sc.Gaussian(covariance)).fit(X)
    errors = sc.compute_standard_errors(model, X).standard_errors
    matrix = model.covariances_.squeeze()
    variances = np.diag(matrix) if matrix.ndim == 2 else matrix
    assert_allclose(errors["means"][0], np.sqrt(variances / 200), rtol=1e-3)
    products = np.outer(variances, variances) + matrix**2 if matrix.ndim == 2 else 2 * matrix**2
    count = 400 if covariance == "spherical" else 200
    assert_allclose(errors["covariances"].squeeze(), np.sqrt(products / count), rtol=1e-3)


def test_sandwich_uses_the_empirical_variance_and_weights_are_repetitions():
    counts = sample_counts(np.random.default_rng(0))
    values, weights = np.unique(counts, return_counts=True)
    model = sc.Mixture(1, "poisson").fit(values, sample_weight=weights)
    for method, variance in [("observed", counts.mean()), ("sandwich", counts.var())]:
        errors = sc.compute_standard_errors(model, values, method, sample_weight=weights)
        assert_allclose(errors.standard_errors["rates"], np.sqrt(variance / 400), rtol=1e-3)
    assert errors.table["note"].tolist() == ["fixed", ""]


def test_hmm_matches_reference_and_marks_the_boundary(real_data, references):
    data = pd.read_csv(real_data / "models" / "speed.csv")[["rt", "correct", "series"]]
    model = sc.HMM(2, {"rt": "gaussian", "correct": "categorical"}).fit(data, groups="series")
    errors = sc.compute_standard_errors(model, data)
    expected, tables = references["hmm_se_speed"]["standard_errors"], model.summary(errors).tables
    parameters = tables["parameters_standard_errors"]
    assert_allclose(parameters.loc["rt", "mean"], expected["rt_mean"], rtol=0.01)
    assert_allclose(parameters.loc["rt", "sd"], expected["rt_sd"], rtol=0.01)
    assert_allclose(parameters.iloc[-1], expected["p_correct"], rtol=0.01)
    entries = model.transitions_[:, 1]
    logit_errors = errors.standard_errors["transitions"][:, 1] / (entries * (1 - entries))
    assert_allclose(logit_errors, np.ravel(expected["transition_coefficients"]), rtol=0.01)
    assert (errors.table.loc["start", "note"] == "boundary").all()
    assert np.isnan(errors.standard_errors["start"]).all()
    exits = 1 - np.diag(model.transitions_)
    durations = tables["states_standard_errors"]["duration"]
    assert_allclose(durations, np.array([0.023799, 0.017918]) / exits**2, rtol=0.01)


@pytest.mark.parametrize(
    ("name", "kind"),
    [("irt_se_lsat7", "2pl"), ("gpcm_verbal_aggression", "gpcm"), ("pcm_verbal_aggression", "pcm")],
)
def test_item_response_matches_mirt(real_data, references, name, kind):
    reference = references[name]
    data = pd.read_csv(real_data / "models" / reference["file"])[reference["columns"]]
    model = sc.ItemResponse(kind).fit(data)
    errors = sc.compute_standard_errors(model, data)
    for key, expected in reference["standard_errors"].items():
        if key == "difficulties":
            actual = model.summary(errors).tables["items_standard_errors"]["difficulty"]
        else:
            actual = errors.standard_errors[key]
        assert_allclose(np.ravel(actual), np.ravel(expected), rtol=0.01)


def test_item_response_errors_of_many_people_match_differences(monkeypatch):
    truth = {"slopes": np.linspace(0.7, 2, 30), "intercepts": np.linspace(-1, 1, 30)}
    responses = sc.ItemResponse.from_params(truth).sample(4000, random_state=0)[0]
    model = sc.ItemResponse().fit(responses)
    actual = sc.compute_standard_errors(model, responses).table["standard_error"]
    monkeypatch.setattr(type(model.fitted_.model), "hessian_names", ())
    expected = sc.compute_standard_errors(model, responses).table["standard_error"]
    assert_allclose(actual, expected, rtol=1e-3)


def test_summary_errors_of_correlations_match_the_closed_form(monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4, 300, 6)) @ rng.normal(size=(4, 6, 6)) + 500 * np.eye(4, 6)[:, None]
    model = sc.Mixture(4, "gaussian", n_init=2).fit(X := X.reshape(-1, 6))
    errors = sc.compute_standard_errors(model, X)
    expected = (1 - model.summary().tables["correlations"] ** 2) / np.sqrt(300)
    monkeypatch.setattr(model, "with_params", spy := Mock(wraps=model.with_params))
    assert_allclose(errors.compute_table_errors(model)["correlations"], expected, rtol=0.01)
    assert 0 < spy.call_count < model.n_parameters_ / 2


def test_intervals_cover_and_stay_in_range():
    rng, is_covered = np.random.default_rng(0), []
    truth = {"weights": np.array([0.4, 0.6]), "rates": np.array([[2.0], [9.0]])}
    for _ in range(150):
        counts = sample_counts(rng)
        model = sc.Mixture(2, "poisson", init=truth).fit(counts)
        intervals = sc.compute_standard_errors(model, counts).intervals
        for name, (low, high) in intervals.items():
            is_covered += ((low < truth[name]) & (truth[name] < high)).ravel().tolist()
    assert 0.93 <= np.mean(is_covered) <= 0.97
    rare = ["a"] * 49 + ["b"]
    table = sc.compute_standard_errors(sc.Mixture(1).fit(rare), rare).table.loc["probabilities"]
    assert (table["low"] > 0).all()
    assert (table["high"] < 1).all()


class PoissonMixture:
    space = ParameterSpace({"weights": Simplex((2,)), "rates": Positive((2,))})

    def e_step(self, params, counts):
        rates = params["rates"]
        joint = np.log(params["weights"]) + counts[:, None] * np.log(rates) - rates
        totals = logsumexp(joint, axis=1)
        posteriors = np.exp(joint - totals[:, None])
        return {"sizes": posteriors.sum(axis=0), "sums": counts @ posteriors}, totals.sum()


class PoissonMixtureWithInformation(PoissonMixture):
    call_count = 0

    def expected_log_likelihood(self, params, stats, reference):
        self.call_count += 1
        linear = np.log(params["weights"]) - params["rates"]
        return stats["sizes"] @ linear + stats["sums"] @ np.log(params["rates"])


@pytest.mark.parametrize("model", [PoissonMixture(), PoissonMixtureWithInformation()])
def test_custom_model_matches_the_estimator(model):
    counts = sample_counts(np.random.default_rng(1))
    estimator = sc.Mixture(2, "poisson").fit(counts)
    actual = sc.compute_standard_errors(model, counts, params=estimator.params_)
    assert_allclose(
        actual.covariance, sc.compute_standard_errors(estimator, counts).covariance, 1e-3
    )
    assert getattr(model, "call_count", 1)


def test_allele_frequencies_have_binomial_errors():
    counts = {"AA": 30, "AB": 50, "BB": 20}
    genotypes = {"A/A": "AA", "A/B": "AB", "B/B": "BB"}
    model = sc.AlleleFrequencies(genotypes).fit(counts)
    for method, variance in [("observed", 0.55 * 0.45 / 200), ("sandwich", 0.1225 / 100)]:
        table = sc.compute_standard_errors(model, counts, method).table
        assert_allclose(table.loc[("frequencies", "A"), "standard_error"], variance**0.5, rtol=1e-3)


def test_ridge_is_unidentified():
    values = np.repeat([0, 1, 2], [30, 50, 90])
    init = {"weights": [0.5, 0.5], "probabilities": [[0.4, 0.4, 0.2], [0.1, 0.2, 0.7]]}
    errors = sc.compute_standard_errors(sc.Mixture(2, "categorical", init=init).fit(values), values)
    assert not errors.is_identified
    assert set(errors.table["note"]) == {"unidentified"}


def test_state_space_modes_have_errors_although_the_basis_is_arbitrary():
    rotation = 0.95 * np.array([[np.cos(0.6), -np.sin(0.6)], [np.sin(0.6), np.cos(0.6)]])
    rng, states = np.random.default_rng(0), np.zeros((3000, 2))
    for step in range(1, 3000):
        states[step] = rotation @ states[step - 1] + rng.normal(size=2)
    rows = states + 0.5 * rng.normal(size=states.shape)
    model = sc.StateSpace(2, sampling_rate=1.0).fit(rows)
    errors = sc.compute_standard_errors(model, rows)
    assert errors.is_identified
    # The asymptotic error of the pole of a complex AR(1) process that is observed without noise.
    expected = np.sqrt((1 - 0.95**2) / (2 * 3000)) / 0.95 / (2 * np.pi)
    actual = model.summary(errors).tables["modes_standard_errors"]["frequency"]
    assert_allclose(actual, expected, rtol=0.15)


def test_other_data_and_too_many_parameters_are_refused():
    X = np.random.default_rng(0).normal(size=(200, 50))
    with pytest.raises(sc.DataError, match=r"1,325 free parameters.*bootstrap"):
        sc.compute_standard_errors(sc.Mixture(1, sc.Gaussian("full")).fit(X), X)
    with pytest.raises(sc.DataError, match="fitted to 200 observations"):
        sc.compute_standard_errors(sc.Mixture(1).fit(X[:, :2]), X[:50, :2])
    with pytest.raises(sc.DataError, match="log-likelihood of the fit"):
        sc.compute_standard_errors(sc.Mixture(1).fit(X[:, :2]), 1.3 * X[:, :2])


def test_summary_and_report_show_errors(tmp_path):
    counts = sample_counts(np.random.default_rng(0))
    model = sc.Mixture(1, "poisson").fit(counts)
    text = f"({np.sqrt(counts.mean() / 400):.3f})"
    assert text in str(model.summary(sc.compute_standard_errors(model, counts)))
    sc.write_report(model, counts, tmp_path / "report.html")
    assert text in (tmp_path / "report.html").read_text()
    tables = model.summary(sc.bootstrap(model, counts, n=50)).tables
    assert_allclose(tables["parameters_standard_errors"].iloc[0], counts.std() / 20, rtol=0.25)


def test_bootstrap_of_other_estimators_agrees_with_the_information():
    truth = {"slopes": np.ones(6), "intercepts": np.linspace(-1, 1, 6)}
    responses = sc.ItemResponse.from_params(truth).sample(1000, random_state=0)[0]
    phenotypes = {"A": 186, "B": 38, "AB": 13, "O": 284}
    for model, X in [(sc.ItemResponse("rasch"), responses), (sc.AlleleFrequencies(), phenotypes)]:
        expected = sc.compute_standard_errors(model.fit(X), X).table["standard_error"]
        assert_allclose(sc.bootstrap(model, X, n=60).table["standard_error"], expected, rtol=0.3)


@pytest.mark.parametrize(
    ("structure", "equivalent"), [("EVE", "full"), ("VEV", "full"), ("VEI", "diag")]
)
def test_constrained_covariances_of_one_component_are_unconstrained(structure, equivalent):
    X = np.random.default_rng(0).normal(size=(200, 2)) @ [[2, 1], [0, 1]]
    actual, expected = (
        sc.compute_standard_errors(sc.Mixture(1, sc.Gaussian(name)).fit(X), X).standard_errors
        for name in (structure, equivalent)
    )
    assert_allclose(actual["covariances"], expected["covariances"], rtol=0.01)


@pytest.mark.parametrize("method", ["observed", "sandwich"])
def test_gaussian_mixture_matches_reference(real_data, references, method):
    data = pd.read_csv(real_data / "models" / "faithful.csv")
    model = sc.Mixture(2, "gaussian", n_init=2).fit(data)
    actual = sc.compute_standard_errors(model, data, method).standard_errors
    key = "standard_errors" if method == "observed" else "sandwich_standard_errors"
    for name, expected in references["mixture_se_faithful"][key].items():
        assert_allclose(actual[name], expected, rtol=0.01)


def test_zero_inflated_counts_match_reference(real_data, references):
    data = pd.read_csv(real_data / "models" / "biochemists.csv")[["art"]]
    model = sc.Mixture(1, sc.ZeroInflated()).fit(data)
    errors = sc.compute_standard_errors(model, data).standard_errors
    expected, zeros = (
        references["zip_biochemists_plain"]["standard_errors"],
        model.zero_probabilities_,
    )
    assert_allclose(errors["rates"] / model.rates_, [expected["count_coefficients"]], rtol=0.01)
    logit_errors = errors["zero_probabilities"] / (zeros * (1 - zeros))
    assert_allclose(logit_errors, [expected["zero_coefficients"]], rtol=0.01)


@pytest.mark.parametrize("method", ["reml", "ml"])
def test_random_slopes_match_reference(real_data, references, method):
    data = pd.read_csv(real_data / "models" / "sleepstudy.csv")
    model = sc.VarianceComponents(method, random_effects={"Subject": "~ 1 + Days"})
    errors = sc.compute_standard_errors(model.fit(data, "Reaction"), data)
    expected = references[f"lmm_sleepstudy_{method}"]["standard_errors"]["coefficients"]
    actual = errors.table.loc["coefficients", "standard_error"]
    assert_allclose(actual[["intercept", "Days"]], expected, rtol=1e-3)
    stored, recomputed = model.summary().tables, model.summary(errors).tables
    for name in ("coefficients", "variances", "correlations"):
        assert_allclose(stored[name], recomputed[name], rtol=0.01)


class SwitchingMeanAutoregression:
    """Hamilton's model, filtered on the regimes of the last five rows."""

    space = ParameterSpace(
        {
            "transitions": Simplex((2, 2)),
            "means": Real((2,)),
            "ar": Real((4,)),
            "variance": Positive(()),
        }
    )

    def e_step(self, params, growth):
        regimes, transitions = np.indices((2,) * 5).reshape(5, -1).T, params["transitions"]
        deviations = sliding_window_view(growth, 5)[:, None] - params["means"][regimes]
        residuals = deviations @ np.r_[-params["ar"][::-1], 1]
        steps = transitions[regimes[:, :-1], regimes[:, 1:]]
        exits = transitions[[1, 0], [0, 1]]
        prior, total = exits[regimes[:, 0]] / exits.sum() * steps.prod(axis=1), 0.0
        for densities in stats.norm.pdf(residuals, scale=np.sqrt(params["variance"])):
            total += np.log(likelihood := prior @ densities)
            prior = (
                (prior * densities).reshape(2, -1).sum(axis=0).repeat(2) * steps[:, -1] / likelihood
            )
        return {}, total


def test_custom_model_matches_hamilton(real_data, references):
    growth = pd.read_csv(real_data / "models" / "gnp.csv")["growth"].to_numpy()
    reference = references["msar_hamilton_gnp"]
    model, params = SwitchingMeanAutoregression(), reference["estimates"]
    actual = sc.compute_standard_errors(model, growth, params=params).standard_errors
    for name, expected in reference["standard_errors"].items():
        assert_allclose(actual[name], expected, rtol=0.01)


def test_rows_without_observed_cells_do_not_change_the_errors():
    counts = sample_counts(np.random.default_rng(0)).astype(float)
    actual, expected = (
        sc.compute_standard_errors(sc.Mixture(1, "poisson").fit(X), X).standard_errors["rates"]
        for X in (np.r_[counts, np.nan, np.nan], counts)
    )
    assert_allclose(actual, expected)


def test_one_sided_differences_of_large_data_match_central_ones():
    X = np.random.default_rng(0).normal(size=(500, 2)) + np.arange(500)[:, None] % 2 * 3
    model, weights = sc.Mixture(2, "gaussian", n_init=2), np.full(500, 100)
    expected = sc.compute_standard_errors(model.fit(X), X).covariance / 100
    actual = sc.compute_standard_errors(
        model.fit(X, sample_weight=weights), X, sample_weight=weights
    )
    assert_allclose(actual.covariance, expected, rtol=2e-3, atol=1e-8)


def test_rules_of_an_unambiguous_grammar_have_multinomial_errors():
    sentences = [["a"]] * 30 + [["b"]] * 50 + [["c"]] * 20
    model = sc.PCFG("S -> 'a' [0.4] | 'b' [0.3] | 'c' [0.3]").fit(sentences)
    errors = sc.compute_standard_errors(model, sentences).standard_errors["probabilities"]
    expected = np.sqrt(model.probabilities_ * (1 - model.probabilities_) / 100)
    assert_allclose(errors, expected, rtol=1e-3)
    # The summary sorts the rules by their estimates, which resampling reorders.
    tables = model.summary(sc.bootstrap(model, sentences, n=150)).tables
    assert_allclose(tables["rules_standard_errors"]["probability"], expected[[1, 0, 2]], rtol=0.15)


@pytest.mark.parametrize("method", ["reml", "ml"])
def test_mixed_model_matches_the_analysis_of_variance(method):
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(20), 6)
    data = pd.DataFrame({"y": rng.normal(size=20)[groups] + rng.normal(size=120), "g": groups})
    model = sc.VarianceComponents(method=method).fit(data, "y", groups="g")
    errors = sc.compute_standard_errors(model, data).standard_errors
    residual = model.residual_variance_
    assert_allclose(errors["residual_variance"], residual * np.sqrt(2 / 100), rtol=0.01)
    expected = np.sqrt((model.group_variance_ + residual / 6) / 20)
    assert_allclose(errors["coefficients"], expected, rtol=0.01)


def test_bootstrap_of_a_mixed_model_uses_the_kinship_and_reaches_the_summary():
    rng = np.random.default_rng(0)
    kinship = np.kron(np.eye(40), 0.5 + 0.5 * np.eye(5))
    y = rng.multivariate_normal(np.zeros(200), kinship + np.eye(200))
    model = sc.VarianceComponents().fit(None, y, kinship=kinship)
    result = sc.bootstrap(model, None, n=60, y=y, kinship=kinship)
    actual, expected = (model.summary(item).tables["variances"] for item in (result, None))
    assert not actual.equals(expected)
    assert_allclose(actual, expected, rtol=0.25)
    assert_allclose(result.samples["group_variance"].mean(), model.group_variance_, rtol=0.15)


def test_bootstrap_of_a_forced_state_space_model_retains_the_inputs():
    rng = np.random.default_rng(1)
    forces = rng.normal(size=(300, 1))
    rows = signal.lfilter([0, 1], [1, -0.7], forces + rng.normal(size=(300, 1)), axis=0)
    rows = rows * [1, -2] + 3 * forces + rng.normal(size=(300, 2))
    model = sc.StateSpace(1, tol=1e-4).fit(rows, inputs=forces)
    expected = sc.compute_standard_errors(model, rows, inputs=forces).standard_errors
    actual = sc.bootstrap(model, rows, n=30, inputs=forces).standard_errors
    assert_allclose(actual["feedthrough"], expected["feedthrough"], rtol=0.35)


@pytest.mark.parametrize(
    "name",
    [
        *(f"mixture-{family}-missing" for family in ("student_t", "factor", "gamma", "binomial")),
        *(f"covariates-{model}" for model in ("transitions", "inflated", "gamma")),
        "statespace-inputs",
        "variance-slopes",
    ],
)
def test_analytic_gradient_is_complete_and_matches_differences(name):
    case, rng = CASE_FACTORIES[name](), np.random.default_rng(0)
    estimator = case.fit(n_init=1, max_iter=2)
    problem = estimator.prepare_refit(**case.get_data())
    model, params = problem.model.make_information_model(problem.data), estimator.fitted_.params
    basis = TangentBasis.from_space(model.space, params, model.unestimated_names)
    offset = 1e-5 * rng.uniform(-1, 1, len(basis)) * np.minimum(basis.margins, 1) @ basis.directions
    points = [basis.displace_params(sign * offset) for sign in (0, 1, -1)]
    (sums, _), (_, forward), (_, backward) = make_evaluator(model, problem.data).evaluate(points)
    actual = basis.flatten_params(model.compute_gradient(params, sums)) @ offset
    assert_allclose(actual, (forward - backward) / 2, rtol=1e-4)


def test_rows_of_weight_zero_have_residuals_and_no_effect_on_the_sandwich():
    patterns, counts = np.indices((2, 2, 2)).reshape(3, -1).T, np.array([30, 9, 0, 7, 8, 9, 5, 32])
    model, mask = sc.ItemResponse("rasch").fit(patterns, sample_weight=counts), counts > 0
    actual, expected = (
        sc.compute_standard_errors(model, X, "sandwich", sample_weight=weights).covariance
        for X, weights in [(patterns, counts), (patterns[mask], counts[mask])]
    )
    assert_allclose(actual, expected)
    mixture = sc.Mixture(1, "categorical").fit(patterns, sample_weight=counts)
    assert mixture.compute_residuals(patterns, sample_weight=counts).shape == (8, 3)
