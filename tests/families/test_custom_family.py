"""A family that is defined outside the package works through the public protocol alone."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import softcount as sc
from softcount.core.domains import LogPositive
from softcount.families.base import COLUMNWISE_AXES, Family, Moments, safe_divide
from softcount.families.densities import CustomDensity, LinearDensity, split_feature_blocks

STATES = np.repeat([0, 1] * 3, 100)


@dataclass
class Exponential(Family):
    """Uses `CustomDensity`, and learns a stored attribute. The fixture registers it."""

    location_parameter = "durations"
    is_continuous = True
    serialized_attributes = ("typical_",)

    def bind(self, columns):
        family = super().bind(columns)
        stored = columns.get_stored("typical")
        family.typical_ = columns.unit if stored is None else stored
        return family

    def get_domains(self, n_components):
        shape = (n_components, self.n_columns_)
        return {"durations": LogPositive(shape, self.typical_, axes=COLUMNWISE_AXES)}

    def get_default_params(self, n_components):
        return {"durations": np.tile(self.typical_, (n_components, 1))}

    def make_density(self, params):
        durations = params["durations"]
        return CustomDensity(
            lambda rows: -np.nansum(rows[:, None] / durations + np.log(durations), axis=2),
            lambda rows, responsibilities: {"sums": responsibilities.T @ make_features(rows)},
        )

    def m_step(self, stats, params, fixed):
        totals, counts = split_feature_blocks(stats["sums"], 2)
        return {"durations": safe_divide(totals, counts, params["durations"])}

    def get_moments(self, params):
        return Moments(params["durations"], params["durations"] ** 2)

    def sample(self, params, components, rng):
        return list(rng.exponential(params["durations"][components]).T)


class LinearExponential(Exponential):
    def encode(self, table):
        return make_features(table.to_float_array())

    def make_density(self, params):
        return LinearDensity.from_blocks(-1 / params["durations"], -np.log(params["durations"]))


def make_features(cells):
    return np.column_stack([np.nan_to_num(cells), ~np.isnan(cells), np.zeros(len(cells))])


@pytest.fixture(params=[Exponential, LinearExponential])
def family(request, monkeypatch):
    monkeypatch.setattr(request.param, "name", "exponential", raising=False)
    monkeypatch.setitem(Family.registry, "exponential", request.param)
    return request.param()


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    cells = rng.exponential(np.array([[1, 2], [40, 90]])[STATES])
    cells[rng.random(cells.shape) < 0.1] = np.nan
    return pd.DataFrame(cells, columns=["first", "second"])


def test_mixture_matches_scipy_and_is_fixed_point(family, frame):
    model = sc.Mixture(2, family, n_init=2, tol=1e-13).fit(frame)
    cells = frame.to_numpy()
    log_densities = np.nansum(stats.expon.logpdf(cells[:, None], scale=model.durations_), axis=2)
    log_joint = log_densities + np.log(model.weights_)
    assert_allclose(model.score_samples(cells), special.logsumexp(log_joint, axis=1), atol=1e-10)
    responsibilities = special.softmax(log_joint, axis=1).T
    expected = responsibilities @ np.nan_to_num(cells) / (responsibilities @ ~np.isnan(cells))
    assert_allclose(model.durations_, expected, rtol=1e-5)


@pytest.mark.filterwarnings("ignore:some entries of .start.")
@pytest.mark.parametrize("estimator_class", [sc.Mixture, sc.HMM])
def test_loaded_model_supports_every_method(estimator_class, family, frame, tmp_path):
    frame = frame.assign(third=STATES + 3 * np.random.default_rng(1).normal(size=len(STATES)))
    setting = {("first", "second"): family, "third": "gaussian"}
    model = estimator_class(2, setting, n_init=2).fit(frame)
    sc.save(model, tmp_path / "model.json")
    loaded = sc.load(tmp_path / "model.json")
    assert loaded.score(frame) == model.score(frame)
    assert (loaded.predict(frame) == STATES).mean() > 0.9
    assert loaded.impute(frame).notna().all(axis=None)
    assert list(loaded.sample(3)[0]) == list(frame)
    assert list(loaded.summary().tables["parameters"].loc["first"].index) == [
        "mean",
        "sd",
        "durations",
    ]
    assert loaded.plot(frame).axes
    assert "second" in str(sc.bootstrap(loaded, frame, n=3))


def test_from_params_binds_family_to_parameter_shape(family):
    model = sc.Mixture.from_params({"weights": [0.5, 0.5], "durations": [[1], [9]]}, family)
    x, y = model.plot().axes[0].lines[-1].get_data()
    assert_allclose(y, stats.expon.pdf(x, scale=[[1], [9]]).mean(axis=0))


def test_partitioned_fit_matches_in_memory_fit(family, frame, tmp_path):
    frame.to_csv(tmp_path / "data.csv", index=False, na_rep="NA")
    expected = sc.Mixture(2, family, n_init=2).fit(frame)
    actual = sc.Mixture(2, family, n_init=2).fit(
        sc.scan_table(tmp_path / "data.csv", piece_bytes=4096)
    )
    assert_allclose(actual.durations_, expected.durations_, rtol=1e-4)
