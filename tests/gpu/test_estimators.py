"""`device="cuda"` through the public interface."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch

import softcount as sc
from softcount.backends.cpu.evaluator import CpuEvaluator
from softcount.backends.gpu import rows
from softcount.cli.app import main
from tests.conformance import test_estimators as conformance
from tests.conformance.registry import make_component_case
from tests.oracles import BLOBS, assert_close, make_plain_em_settings

pytestmark = pytest.mark.filterwarnings("ignore::softcount.FitWarning")
requires_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


@pytest.fixture
def forbid_cpu_e_steps(monkeypatch):
    for method in ("evaluate", "evaluate_stacked", "_prepare_pass"):
        monkeypatch.setattr(CpuEvaluator, method, lambda *_: pytest.fail("the CPU ran an E-step"))


@pytest.fixture(
    scope="module", params=[("mixture", "mixed"), ("hmm+stop", "poisson")], ids="-".join
)
def case(request):
    """A conformance case on the device, whose converged fit starts from that of the CPU."""
    host_case = make_component_case(*request.param, "missing+labels", row_count=48)
    case = replace(host_case, make_estimator=partial(host_case.make_estimator, device="cuda"))
    case.start, case.fitted = host_case.start, case.fit(init=host_case.fitted.params_)
    return case


@pytest.mark.parametrize(
    "check",
    [
        conformance.test_objective_is_monotonic,
        conformance.test_log_likelihood_matches_returned_params,
        conformance.test_tiny_input_matches_enumeration,
        conformance.test_shard_statistics_sum_to_total,
        conformance.test_weights_equal_repetition,
        conformance.test_accelerated_fit_ends_at_fixed_point_of_plain_em,
        conformance.test_clone_repeats_fit_and_inputs_are_unchanged,
        conformance.test_partitioned_fit_matches_in_memory_fit,
    ],
)
def test_conformance(case, check):
    check(case)


def test_search_selection_and_bootstrap_match_cpu(request):
    X = BLOBS[25:85]

    def run_analyses(device):
        estimator = sc.Mixture(family="gaussian", n_init=2, tol=1e-2, device=device)
        selection = sc.select(estimator, X, sizes=[1, 2])
        return selection.best.params_, sc.bootstrap(selection.best, X, n=2).standard_errors

    expected = run_analyses("cpu")
    request.getfixturevalue("forbid_cpu_e_steps")
    for actual_values, expected_values in zip(run_analyses("cuda"), expected, strict=True):
        assert_close(actual_values, expected_values, rtol=1e-2, atol=1e-3)


def test_saved_model_runs_on_cpu_and_device_can_change(tmp_path, request):
    model = sc.Mixture(2, "gaussian", n_init=1, device="cuda", max_iter=2).fit(BLOBS)
    sc.save(model, tmp_path / "model.json")
    loaded = sc.load(tmp_path / "model.json")
    assert loaded.device == "cpu"
    expected = loaded.predict_proba(BLOBS)
    request.getfixturevalue("forbid_cpu_e_steps")
    np.testing.assert_allclose(
        loaded.set_params(device="cuda").predict_proba(BLOBS), expected, atol=1e-12
    )


@pytest.mark.usefixtures("forbid_cpu_e_steps")
def test_command_line_selects_device(examples, tmp_path):
    data, model = examples / "faithful.csv", tmp_path / "model.json"
    fit = (
        f"fit mixture {data} --family gaussian --n-init 1 --tol 1e-6 --precision float32 -o {model}"
    )
    for command in (fit, f"score {model} {data}"):
        with pytest.raises(SystemExit, match="0"):
            main(f"{command} --device cuda".split())
    assert sc.load(model).result_.converged
    assert sc.load(model).log_likelihood_ == pytest.approx(-1130.264, abs=1e-2)


def test_rows_are_copied_once_and_device_arrays_never(monkeypatch):
    shapes, copy_to_device = [], rows.copy_to_device

    def record_copy(array, device):
        shapes.append(array.shape)
        return copy_to_device(array, device)

    monkeypatch.setattr(rows, "copy_to_device", record_copy)
    params = sc.Mixture(2, "gaussian").fit(BLOBS).params_
    model = sc.Mixture.from_params(params, device="cuda")
    expected = model.score(BLOBS)
    sc.HMM(2, "gaussian", n_init=1, device="cuda", **make_plain_em_settings(0)).fit(BLOBS[:9])
    assert shapes.count(BLOBS.shape) == shapes.count((9, 2)) == 1
    X = torch.tensor(BLOBS, device="cuda" if torch.cuda.is_available() else "cpu")
    monkeypatch.setattr("softcount.data.table.is_device_array", torch.is_tensor)
    assert model.score(X) == expected
    assert shapes.count(BLOBS.shape) == 1


@requires_gpu
def test_cuda_tensor_gets_results_on_device():
    X = torch.tensor(BLOBS, device="cuda")
    for model, data in [(sc.Mixture(device="cuda"), X), (sc.HMM(device="cuda"), X.view(3, 100, 2))]:
        posteriors = model.fit(data).predict_proba(data)
        assert (posteriors.device, posteriors.shape) == (X.device, data.shape)
        expected = model.predict_proba(data.cpu().numpy())
        np.testing.assert_array_equal(posteriors.cpu(), expected)


@pytest.mark.parametrize(
    "settings",
    [
        {"stationary": True},
        {"components_per_state": 2},
        {"topology": "left_to_right"},
        {"family": sc.Gaussian("VEV")},
        {"family": sc.VonMises()},
    ],
    ids=str,
)
def test_hmm_variant_matches_cpu(settings):
    X = np.tanh(BLOBS[::10] / 5)
    settings = {"family": "gaussian", "n_init": 2, **make_plain_em_settings(1), **settings}
    expected, actual = (sc.HMM(2, device=name, **settings).fit(X) for name in ("cpu", "cuda"))
    assert_close(actual.params_, expected.params_, rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (sc.Mixture(2, "gaussian", weights_formula="~ y"), "formula for its weights"),
        (sc.Mixture(2, sc.Regression("y ~ x")), "regression family of column 'y'"),
        (sc.HMM(2, "gaussian", durations="poisson"), "durations"),
        (sc.HMM(2, "gaussian", transitions_formula="~ y"), "formula for its transitions"),
    ],
)
def test_unsupported_model_is_named(estimator, message):
    with pytest.raises(ValueError, match=f"{message}.* does not run on a GPU"):
        estimator.set_params(device="cuda").fit(pd.DataFrame(BLOBS, columns=["x", "y"]))


def test_unsupported_method_is_named():
    model = sc.HMM(2, "gaussian", n_init=1).fit(BLOBS).set_params(device="cuda")
    with pytest.raises(ValueError, match="sample_paths does not run on a GPU; set device='cpu'"):
        model.sample_paths(BLOBS)
