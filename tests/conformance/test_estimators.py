"""Properties that every case in the registry must have."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import softcount as sc
from softcount.engine.evaluator import make_evaluator
from softcount.families.registry import get_family_classes
from softcount.models.estimator import Estimator
from tests.conformance.covariate_cases import COVARIATE_CASES
from tests.conformance.family_cases import FAMILY_CASES
from tests.conformance.registry import CASE_FACTORIES
from tests.oracles import assert_bitwise_equal, assert_close, make_plain_em_settings

pytestmark = pytest.mark.filterwarnings("error", "ignore:no person responded 2, 3")


def pytest_generate_tests(metafunc):
    """Run each test on the cases that its `applies_to` predicate accepts."""
    if "case" in metafunc.fixturenames:
        predicate = getattr(metafunc.function, "applies_to", lambda case: True)
        names = [name for name, case in CASES.items() if predicate(case)]
        metafunc.parametrize("case", [CASES[name] for name in names], ids=names)


def applies_to(predicate):
    def mark_test(test):
        test.applies_to = predicate
        return test

    return mark_test


CASES = {name: make_case() for name, make_case in CASE_FACTORIES.items()}


def to_comparable(value):
    return value.to_numpy(object, na_value=None) if isinstance(value, pd.DataFrame) else value


def assert_same_outputs(case, actual, expected):
    assert_bitwise_equal(actual.params_, expected.params_)
    assert actual.summary().to_dict() == expected.summary().to_dict()
    assert actual.log_likelihood(**case.get_data()) == expected.log_likelihood(**case.get_data())
    for method in case.output_methods:
        outputs = (getattr(model, method)(**case.get_data()) for model in (actual, expected))
        np.testing.assert_array_equal(*map(to_comparable, outputs))


def test_registry_covers_every_estimator_and_family():
    classes = [item for name in sc.__all__ if isinstance(item := getattr(sc, name), type)]
    estimator_classes = {cls for cls in classes if issubclass(cls, Estimator)}
    assert {type(case.make_estimator()) for case in CASES.values()} == estimator_classes
    settings = [case.setting for case in FAMILY_CASES.values()]
    settings += [family for _, family, *_ in COVARIATE_CASES.values()]
    settings += [
        item for setting in settings if isinstance(setting, dict) for item in setting.values()
    ]
    shipped = {cls for cls in get_family_classes().values() if cls in classes}
    assert shipped <= set(map(type, settings))


def test_objective_is_monotonic(case):
    for model in (case.fit(init=case.start, **make_plain_em_settings(8)), case.fitted):
        assert np.diff(model.result_.objective).min() > -1e-9
    assert case.fitted.result_.converged


def test_log_likelihood_matches_returned_params(case):
    for model in (case.fit(init=case.start, max_iter=3, tol=0), case.fitted):
        expected = model.log_likelihood(**case.get_data())
        assert model.log_likelihood_ == pytest.approx(expected, 1e-12)


@applies_to(lambda case: case.enumerate_first_units)
def test_tiny_input_matches_enumeration(case):
    data, log_likelihood, posteriors = case.enumerate_first_units(case.fitted.params_)
    assert case.fitted.log_likelihood(**data) == pytest.approx(log_likelihood, 1e-10)
    if isinstance(model := case.fitted, sc.Mixture | sc.HMM):  # Posteriors raise estimated zeros.
        params = model.to_public_params(model.smooth_estimated_zeros(model.fitted_.params))
        posteriors = case.enumerate_first_units(params)[2]
    np.testing.assert_allclose(model.predict_proba(**data), posteriors, atol=1e-10)


@applies_to(lambda case: case.unit_count and case.has_independent_units)
def test_shard_statistics_sum_to_total(case):
    def run_e_step(units):
        _, data = case.fitted.encode_inputs(**case.get_data(units))
        fitted = case.fitted.fitted_
        [(stats, log_likelihood)] = make_evaluator(fitted.model, data).evaluate([fitted.params])
        return stats | {"log_likelihood": log_likelihood}

    total, head, tail = map(run_e_step, (slice(None), slice(7), slice(7, None)))
    assert_close(total, {name: head[name] + tail[name] for name in total}, atol=1e-9)


@applies_to(lambda case: case.unit_count)
def test_weights_equal_repetition(case):
    weights = np.random.default_rng(2).integers(0, 4, case.unit_count)
    weighted_data = case.get_data() | {"sample_weight": weights}
    repeated_data = case.get_data(np.repeat(np.arange(case.unit_count), weights))
    weighted, repeated = (
        case.make_estimator(init=case.start, **make_plain_em_settings(4)).fit(**data)
        for data in (weighted_data, repeated_data)
    )
    assert_close(weighted.params_, repeated.params_)
    assert weighted.bic() == pytest.approx(repeated.bic(), 1e-10)
    for method in {"score", "bic", "aic", "icl"}.intersection(dir(weighted)):
        expected = getattr(repeated, method)(**repeated_data)
        assert getattr(weighted, method)(**weighted_data) == pytest.approx(expected, 1e-9)


def test_fixed_parameter_is_preserved(case):
    for name, value in case.start.items():
        if name in case.derived_names:
            continue
        is_only_parameter = len(case.start) == 1
        mask = np.arange(value.size).reshape(value.shape) == 0 if is_only_parameter else True
        model = case.fit(init=case.start, fixed={name: mask}, max_iter=6, tol=0)
        np.testing.assert_array_equal(model.params_[name][mask], value[mask])
        assert model.result_.stop_reason == "max_iter"
        assert model.result_.objective[-1] > model.result_.objective[0]
        constrained_count = model.n_parameters_ - (name in case.anchor_names)
        assert constrained_count < case.fitted.n_parameters_ or not case.is_identifiable


@applies_to(lambda case: case.has_scalar_constraints)
def test_fixed_entry_is_preserved_at_convergence(case):
    for name, value in case.start.items():
        mask = np.arange(value.size).reshape(value.shape) == 0
        model = case.fit(init=case.start, fixed={name: mask})
        np.testing.assert_array_equal(model.params_[name][mask], value[mask])
        assert model.result_.converged
        assert model.n_parameters_ == case.fitted.n_parameters_ - (name not in case.anchor_names)


def test_accelerated_fit_ends_at_fixed_point_of_plain_em(case):
    # A variational E-step restarts from scratch, so it needs several iterations to return.
    is_exact = case.fitted.input_spec.has_exact_likelihood
    plain = case.fit(init=case.fitted.params_, **make_plain_em_settings(1 if is_exact else 60))
    assert_close(plain.params_, case.fitted.params_, rtol=1e-3, atol=1e-4)
    if is_exact:
        assert plain.log_likelihood_ == pytest.approx(case.fitted.log_likelihood_, abs=1e-6)


def test_save_load_and_pickle_round_trip(case, tmp_path):
    sc.save(case.fitted, tmp_path / "model.json")
    for model in (sc.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(case.fitted))):
        assert_same_outputs(case, model, case.fitted)
        if "sample" in dir(model):
            options = (
                {"inputs": range(5)} if "input_gains" in model.params_ else case.sample_options
            )
            assert repr(model.sample(5, **options)) == repr(case.fitted.sample(5, **options))


def test_clone_repeats_fit_and_inputs_are_unchanged(case):
    data, init = case.get_data(), copy.deepcopy(case.start)
    estimator = case.make_estimator(init=init, max_iter=3, tol=0)
    before = pickle.dumps((data, init, estimator.get_params(deep=False)))
    model = estimator.fit(**data)
    assert_same_outputs(case, clone(model).fit(**data), model)
    assert pickle.dumps((data, init, model.get_params(deep=False))) == before


@applies_to(lambda case: case.make_estimator().input_spec.supports_partitions)
def test_partitioned_fit_matches_in_memory_fit(case):
    settings = {"init": case.start, **make_plain_em_settings(3)}
    actual = case.make_estimator(**settings).fit(**case.get_partitioned_data())
    expected = case.fit(**settings)
    assert_close(actual.params_, expected.params_)
    assert actual.log_likelihood_ == pytest.approx(expected.log_likelihood_, 1e-10)
