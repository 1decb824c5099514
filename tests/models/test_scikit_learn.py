"""The estimators follow scikit-learn's conventions."""

import numpy as np
import pandas as pd
import pytest
from sklearn import config_context
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import softcount as sc
from tests.oracles import BLOBS, compute_accuracy

pytestmark = pytest.mark.filterwarnings("ignore::softcount.FitWarning")


@parametrize_with_checks([sc.Mixture(n_init=2)])
def test_estimator_checks_pass(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", [sc.Mixture, sc.HMM])
class TestComponentEstimators:
    def test_pipeline_fits_and_scores(self, estimator):
        pipeline = make_pipeline(StandardScaler(), estimator(2, n_init=2))
        assert compute_accuracy(pipeline.fit_predict(BLOBS)) > 0.99
        assert pipeline.score(BLOBS) == pytest.approx(pipeline[-1].log_likelihood_ / 300)

    def test_grid_search_selects_size(self, estimator):
        grid = {
            estimator.input_spec.size_setting: [1, 2],
            "family": ["gaussian", sc.Gaussian("diag")],
        }
        search = GridSearchCV(estimator(n_init=2), grid, cv=3, error_score="raise")
        assert search.fit(pd.DataFrame(BLOBS)).best_params_[estimator.input_spec.size_setting] == 2

    def test_grid_search_varies_family_settings(self, estimator):
        family, grid = sc.Gaussian(), {"family__covariance": ["spherical", "tied"]}
        search = GridSearchCV(estimator(1, family), grid, cv=3, error_score="raise").fit(BLOBS)
        assert search.best_estimator_.family == sc.Gaussian("tied")
        assert family == sc.Gaussian()

    def test_clone_copies_settings_without_fitted_state(self, estimator):
        model = estimator(2, {0: sc.Gaussian("diag")}, init={"means": np.array([0, 6])}).fit(BLOBS)
        assert repr(clone(model)) == repr(model)
        assert not hasattr(clone(model), "params_")

    def test_second_fit_discards_previous_attributes(self, estimator):
        model = estimator(2, n_init=1).fit(pd.DataFrame(BLOBS, columns=["x", "y"]))
        model.fit(list("aaabbbaaabbb"))
        assert not {"means_", "feature_names_in_"} & set(dir(model))


@pytest.mark.parametrize("is_routing_enabled", [False, True])
def test_grid_search_passes_sample_weight_to_score(is_routing_enabled):
    X, weights = np.random.default_rng(0).normal(size=(60, 1)), np.arange(60) % 3.0
    X[weights == 0] = 50
    model = sc.Mixture(1)
    expected = sc.Mixture(1).fit(X[30:], sample_weight=weights[30:]).score_samples(X[:30])
    with config_context(enable_metadata_routing=is_routing_enabled):
        if is_routing_enabled:
            model.set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
        search = GridSearchCV(model, {}, cv=2).fit(X, sample_weight=weights)
    actual = search.cv_results_["split0_test_score"][0]
    assert actual == pytest.approx(np.average(expected, weights=weights[:30]))


def test_groups_are_routed_only_to_estimators_that_accept_them():
    groups = np.arange(len(BLOBS)) // 50
    with config_context(enable_metadata_routing=True):
        GridSearchCV(sc.Mixture(1), {}, cv=GroupKFold(2)).fit(BLOBS, groups=groups)
        model = sc.HMM(2, n_init=1).set_fit_request(groups=True).set_score_request(groups=True)
        pipeline = make_pipeline(StandardScaler(), model).fit(BLOBS, groups=groups)
        assert pipeline.score(BLOBS, groups=groups) == pytest.approx(model.log_likelihood_ / 300)
