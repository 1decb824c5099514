"""Invalid input raises one error that names the cause and the location."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.exceptions import NotFittedError

import softcount as sc
from tests.oracles import BLOBS, GROUPS, assert_bitwise_equal

pytestmark = pytest.mark.filterwarnings("error")

FRAME = pd.DataFrame(BLOBS, columns=["x", "y"])
WORDS = ["a", "b", "c", "a"]


def make_frame_with_cell(value):
    frame = FRAME.astype(type(value) if isinstance(value, float) else object)
    frame.iat[7, 1] = value
    return frame


# The message, the data, the estimator's settings, and the other arguments of `fit`.
SHARED_CASES = [
    ("row 7, column 'y': inf is infinite", make_frame_with_cell(np.inf), {}, {}),
    ("row 7, column 1: -inf is infinite", make_frame_with_cell(-np.inf).to_numpy(), {}, {}),
    ("row 7, column 'y': 1e.200 is infinite or too large", make_frame_with_cell(1e200), {}, {}),
    ("row 7, column 'y': 'oops' is not a number", make_frame_with_cell("oops"), {}, {}),
    ("row 7, column 'y': .* not a list", make_frame_with_cell([1]), {}, {}),
    ("no rows", [], {}, {}),
    ("no rows", FRAME[:0], {}, {}),
    ("0 feature", FRAME[[]], {}, {}),
    ("one string", "data.csv", {}, {}),
    ("expected rows by columns", 3.0, {}, {}),
    ("expected rows by columns", None, {}, {}),
    ("not a generator", (row for row in BLOBS), {}, {}),
    ("not a set", {1, 2, 3}, {}, {}),
    ("cannot be converted to a table", {"x": [1, 2], "y": [1]}, {}, {}),
    ("expected rows by columns", np.zeros((2, 2, 2, 2)), {}, {}),
    ("Complex", BLOBS * 1j, {}, {}),
    ("more than one column is named 'x'", FRAME[["x", "x"]], {}, {}),
    ("column 1 has no values", BLOBS * [1, np.nan], {}, {}),
    ("column 'y' has no values", FRAME.round().abs().assign(y=None), {"family": "poisson"}, {}),
    ("nothing to fit", pd.DataFrame({"x": [None, None]}), {}, {}),
    ("is not a number", pd.date_range("2020", periods=9), {"family": "gaussian"}, {}),
    ("sparse", sparse.csr_array(BLOBS), {"family": "gaussian"}, {}),
    ("no column 'z'", FRAME, {"family": {"z": "gaussian"}}, {}),
    ("more than one family", FRAME, {"family": {"x": "poisson", ("x", "y"): "gaussian"}}, {}),
    ("more than one family", FRAME, {"family": {("x", "x"): "gaussian"}}, {}),
    ("row 2: 'c' not among", WORDS, {"family": sc.Categorical(["a", "b"])}, {}),
    ("row 1: 4 is more than the trials", [1, 4], {"family": sc.Binomial(3)}, {}),
    ("unknown parameter 'mean'", BLOBS, {"init": {"mean": 1}}, {}),
    (r"must have shape \(2, 2\)", BLOBS, {"init": {"means": [1, 2]}}, {}),
    ("rectangular", BLOBS, {"init": {"means": [[1, 2], [3]]}}, {}),
    (r"means\[1, 0\] is nan", BLOBS, {"init": {"means": [[1, 2], [None, 3]]}}, {}),
    ("not positive definite", BLOBS, {"init": {"covariances": np.ones((2, 2, 2))}}, {}),
    ("must be symmetric", BLOBS, {"init": {"covariances": [[[2, 1], [0, 2]]] * 2}}, {}),
    (r"\[0\] sums to 1.5", WORDS, {"init": {"probabilities": np.full((2, 3), 0.5)}}, {}),
    ("cannot be negative", [1, 2], {"family": "poisson", "init": {"rates": [1, -1]}}, {}),
    ("row 2: .* produce", WORDS, {"init": {"probabilities": [[0.5, 0.5, 0]] * 2}}, {}),
    ("init must give", BLOBS, {"fixed": "means"}, {}),
    ("mask", BLOBS, {"init": {"means": np.eye(2)}, "fixed": {"means": [True] * 3}}, {}),
    ("labels has shape", BLOBS, {}, {"labels": [0, 1]}),
    ("3 labels", BLOBS, {}, {"labels": np.arange(300) % 3}),
    ("labels must be", BLOBS, {}, {"labels": [{}] * 300}),
    ("no column 'kind'", FRAME, {}, {"labels": "kind"}),
    ("no column is left", FRAME[["x"]], {}, {"labels": "x"}),
    ("sample_weight has shape", BLOBS, {}, {"sample_weight": [1, 2]}),
    ("row 50: the weight is -1", BLOBS, {}, {"sample_weight": -GROUPS}),
    ("row 0: the weight is nan", BLOBS, {}, {"sample_weight": [None] * 300}),
    ("is zero", BLOBS, {}, {"sample_weight": np.zeros(300)}),
    ("must be numbers", BLOBS, {}, {"sample_weight": ["a"] * 300}),
]
MIXTURE_CASES = [
    ("row 1 has 1 values, but row 0 has 2", [[1, 2], [3]], {}, {}),
    ("weights sums to 0.9", BLOBS, {"init": {"weights": [0.4, 0.5]}}, {}),
    ("would ignore y", BLOBS[:, 0], {}, {"y": BLOBS[:, 1]}),
]
HMM_CASES = [
    ("ambiguous", [[0, 1, 1], [1, 0, 0]], {}, {}),
    ("vstack", [sparse.csr_array(np.eye(2))] * 2, {}, {}),
    ("no rows", [[], []], {}, {}),
    ("item 1 is 'c'", [["a", "b"], "c"], {}, {}),
    ("sequence 1 has the columns", [BLOBS, BLOBS[:, :1]], {}, {}),
    ("sequence 1, position 7, column 'y'", [FRAME, make_frame_with_cell(np.inf)], {}, {}),
    ("sum to 299", BLOBS, {}, {"lengths": [100, 199]}),
    ("non-negative integers", BLOBS, {}, {"lengths": [301, -1]}),
    ("not both", BLOBS, {}, {"lengths": [300], "groups": GROUPS}),
    ("already a list", [BLOBS, BLOBS], {}, {"lengths": [300, 300]}),
    ("row 0: the group is missing", BLOBS, {}, {"groups": [None] * 300}),
    ("groups must be", BLOBS, {}, {"groups": [{}] * 300}),
    ("sequence 1 has 4 steps, but 1 labels", [WORDS, WORDS], {}, {"labels": [None, ["N"]]}),
    ("sequence 1 has 4 steps, but", [WORDS, WORDS], {}, {"labels": [WORDS, 3]}),
    ("row 50: the weight changes", BLOBS, {}, {"sample_weight": GROUPS + 1}),
    ("no state can stop", BLOBS, {"stop": True, "init": {"transitions": np.eye(2)}}, {}),
    ("sums to 1.2", BLOBS, {"stop": True, "init": {"transitions": np.full((2, 2), 0.6)}}, {}),
    ("lengths=", BLOBS, {}, {"y": [100, 200]}),
]
CASES = [
    pytest.param(estimator, *case, id=f"{estimator.__name__}: {case[0]}")
    for estimator, specific_cases in [(sc.Mixture, MIXTURE_CASES), (sc.HMM, HMM_CASES)]
    for case in SHARED_CASES + specific_cases
]


@pytest.mark.parametrize(("estimator", "message", "data", "settings", "fit_params"), CASES)
def test_fit_rejects_invalid_data(estimator, message, data, settings, fit_params):
    with pytest.raises(sc.DataError, match=message):
        estimator(2, **settings).fit(data, **fit_params)


@pytest.mark.parametrize("estimator", [sc.Mixture, sc.HMM])
class TestComponentEstimators:
    @pytest.mark.parametrize(
        "setting",
        [
            {"family": "normalish"},
            {"family": sc.Gaussian},
            {"family": ["gaussian"]},
            {"family": {}},
            {"pseudocount": -1},
            {"init": "kmeans"},
            {"init": BLOBS[:2]},
            {"fixed": True},
        ],
        ids=str,
    )
    def test_fit_names_invalid_setting(self, estimator, setting):
        with pytest.raises(ValueError, match=f"{next(iter(setting))} must be"):
            estimator(**setting).fit(BLOBS)

    @pytest.mark.parametrize("size", [0, 2.5, "2", None, True])
    def test_fit_names_invalid_size(self, estimator, size):
        with pytest.raises(ValueError, match=f"{estimator.input_spec.size_setting} must be"):
            estimator(size).fit(BLOBS)

    def test_methods_raise_before_fit(self, estimator):
        for method in ("predict", "predict_proba", "score", "score_samples", "bic", "impute"):
            with pytest.raises(NotFittedError):
                getattr(estimator(), method)(BLOBS)

    def test_failed_fit_preserves_previous_fit(self, estimator):
        model = estimator(n_init=1).fit(BLOBS)
        params = model.params_
        with pytest.raises(sc.DataError):
            model.fit(make_frame_with_cell("oops"))
        assert_bitwise_equal(model.params_, params)
        assert model.log_likelihood(BLOBS) == pytest.approx(model.log_likelihood_)

    def test_predict_rejects_incompatible_data(self, estimator):
        model = estimator(n_init=1).fit(BLOBS, labels=GROUPS)
        with pytest.raises(sc.DataError, match=r"1 features, but .* 2 features"):
            model.predict(BLOBS[0])
        with pytest.raises(sc.DataError, match="row 50: the model has no label 2"):
            model.predict(BLOBS, labels=2 * GROUPS)

    def test_impute_rejects_sparse_matrix(self, estimator):
        counts = sparse.csr_array(np.eye(3))
        with pytest.raises(sc.DataError, match="toarray"):
            estimator(1).fit(counts).impute(counts)

    def test_bic_requires_data_after_from_params(self, estimator):
        with pytest.raises(sc.DataError, match="pass the data"):
            estimator.from_params(estimator(1).fit(BLOBS).params_).bic()

    def test_parameter_attributes_are_read_only(self, estimator):
        model = estimator(n_init=1).fit(BLOBS)
        with pytest.raises(AttributeError, match="from_params"):
            model.means_ = np.eye(2)


@pytest.mark.parametrize(
    ("message", "params"),
    [
        ("missing weights", {"rates": [1, 2]}),
        ("cannot infer the family", {"weights": [1], "means": [0]}),
        ("rates has shape", {"weights": [0.5, 0.5], "rates": [1, 2, 3]}),
        ("weights", {"weights": [], "rates": []}),
        ("several families", {"weights": [1], "rates": [1], "probabilities": [1]}),
        ("no columns", {"weights": [1], "rates": [[]]}),
        ("diag.*tied", {"weights": [0.5, 0.5], "means": np.eye(2), "covariances": np.eye(2) + 1}),
    ],
)
def test_from_params_rejects_invalid_params(message, params):
    with pytest.raises(sc.DataError, match=message):
        sc.Mixture.from_params(params)
