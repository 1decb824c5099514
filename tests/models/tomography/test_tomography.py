"""`Tomography`, compared with reference iterations, direct maximization and back-projection."""

import pickle
from functools import cached_property
from itertools import count

import numpy as np
import pytest
from scipy import optimize, sparse, stats
from scipy.sparse.linalg import LinearOperator, aslinearoperator
from skimage.data import shepp_logan_phantom
from skimage.transform import iradon, radon, resize
from sklearn.base import clone

import softcount as sc
from tests.oracles import assert_bitwise_equal, assert_close, make_plain_em_settings

pytestmark = pytest.mark.filterwarnings("error")

ANGLES = np.arange(0, 180, 15)
MATRIX = sc.ParallelBeam(4, ANGLES, 7) @ np.eye(16)
SYSTEMS = {
    "built in": {"angles": ANGLES},
    "dense": {"system": MATRIX},
    "sparse": {"system": sparse.coo_matrix(MATRIX)},
    "operator": {"system": aslinearoperator(MATRIX)},
}


class SmallScan:
    """A 4 × 4 image with attenuation, background and a missing bin. Early stopping is off."""

    def __init__(self, system):
        rng = np.random.default_rng(0)
        attenuation, background = rng.uniform(0.3, 1, (2, 7, 12))
        self.weights, self.background = attenuation.reshape(-1, 1) * MATRIX, background.ravel()
        self.counts = rng.poisson(self.compute_means(rng.uniform(20, 60, 16))).astype(float)
        self.counts[40] = np.nan
        self.options = SYSTEMS[system] | {"attenuation": attenuation, "background": background}

    def compute_means(self, image):
        return self.weights @ image.ravel() + self.background

    def compute_log_likelihood(self, image):
        return np.nansum(stats.poisson.logpmf(self.counts, self.compute_means(image)))

    def update_image(self, image, rows):
        rows = rows[~np.isnan(self.counts[rows])]
        weights = self.weights[rows]
        ratios = (self.counts / self.compute_means(image))[rows]
        return image * (ratios @ weights) / weights.sum(axis=0)

    def get_arguments(self):
        return {"X": self.counts.reshape(7, 12)} | self.options

    def fit(self, **settings):
        return sc.Tomography(4, early_stopping=False, **settings).fit(**self.get_arguments())

    @cached_property
    def initial_values(self):
        return self.fit(**make_plain_em_settings(0)).params_

    @cached_property
    def fitted(self):
        return self.fit()


@pytest.fixture(scope="module", params=SYSTEMS)
def case(request):
    return SmallScan(request.param)


@pytest.mark.parametrize("order", [[0], [0, 2, 1]])
def test_iterations_match_reference_mlem_and_osem(case, order):
    image, rows = case.initial_values["image"].ravel(), np.arange(84).reshape(7, 12)
    for subset in 2 * order:
        image = case.update_image(image, rows[:, subset :: len(order)].ravel())
    model = case.fit(n_subsets=len(order), **make_plain_em_settings(2))
    np.testing.assert_allclose(model.image_.ravel(), image, rtol=1e-10)
    assert model.log_likelihood_ == pytest.approx(case.compute_log_likelihood(image), 1e-12)


@pytest.mark.parametrize("n_subsets", [1, 4])
def test_fit_converges_to_maximum_likelihood(case, n_subsets):
    optimum = optimize.minimize(
        lambda log_image: -case.compute_log_likelihood(np.exp(log_image)), np.full(16, 3.5)
    )
    model = case.fit(n_subsets=n_subsets)
    assert model.log_likelihood_ == pytest.approx(-optimum.fun, abs=1e-6)
    assert np.diff(model.result_.objective).min() > -1e-9


def test_subset_statistics_sum_to_full_statistics(case):
    model, params = case.fitted.fitted_.model, case.initial_values
    _, data = case.fitted.encode_inputs(**case.get_arguments())
    stats, log_likelihood = model.e_step(params, data)
    (even_stats, even_total), (odd_stats, odd_total) = (
        model.e_step(params, data.select_views(slice(offset, None, 2))) for offset in (0, 1)
    )
    assert_close(stats, {name: even_stats[name] + odd_stats[name] for name in stats})
    assert log_likelihood == pytest.approx(even_total + odd_total, 1e-12)


def test_copies_reproduce_fit_and_reuse_angles(case, tmp_path):
    data = case.get_arguments()
    fitted = sc.Tomography(4, n_subsets=2).fit(**data)
    sc.save(fitted, tmp_path / "model.json")
    copies = sc.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(fitted))
    data.pop("angles", None)
    for model in (*copies, clone(fitted).fit(**data)):
        assert_bitwise_equal(model.params_, fitted.params_)
        assert str(model.summary()) == str(fitted.summary())
        assert model.log_likelihood(**data) == fitted.log_likelihood_


def test_score_requires_background_if_used_in_fit(case):
    with pytest.raises(sc.DataError, match="fitted with background"):
        case.fitted.score(**case.get_arguments() | {"background": None})


def test_fit_updates_only_free_pixels(case):
    fixed_mask = np.eye(4, dtype=bool)
    model = sc.Tomography(4, init=case.initial_values, fixed={"image": fixed_mask})
    model.fit(**case.get_arguments())
    np.testing.assert_array_equal(model.image_ == case.initial_values["image"], fixed_mask)
    assert model.n_parameters_ == 12


def simulate_phantom_counts(total, size=96):
    phantom = resize(shepp_logan_phantom(), (size, size))
    means = radon(phantom, np.arange(0, 180, 2))
    scale = total / means.sum()
    return scale * phantom, np.random.default_rng(0).poisson(scale * means)


@pytest.mark.parametrize("total", [2e4, 1e5, 1e6])
def test_early_stopping_is_near_optimal_and_outperforms_filtered_back_projection(total):
    truth, counts = simulate_phantom_counts(total)

    def compute_error(image):
        return np.linalg.norm(image - truth)

    filters = ("ramp", "shepp-logan", "cosine", "hamming", "hann")
    filtered_error = min(
        compute_error(iradon(1.0 * counts, filter_name=name).clip(0)) for name in filters
    )
    errors = []
    sc.Tomography(**make_plain_em_settings(50)).fit(
        counts, on_step=lambda params, _: errors.append(compute_error(params["image"]))
    )
    plain, ordered = (sc.Tomography(n_subsets=n).fit(counts) for n in (1, 6))
    for model in (plain, ordered):
        assert model.result_.stop_reason == "early_stop"
        assert compute_error(model.image_) < min(filtered_error, 1.1 * min(errors))
    assert ordered.n_iter_ < plain.n_iter_
    assert plain.expected_counts(counts).sum() == pytest.approx(counts.sum(), 1e-12)


def test_pixel_stays_positive_when_subset_has_no_counts():
    model = sc.Tomography(n_subsets=2, early_stopping=False).fit([0, 6], system=[[1], [1]])
    assert model.image_ == pytest.approx([3])


def test_interrupted_fit_resumes_from_checkpoint(tmp_path):
    model, X = sc.Tomography(n_subsets=3), simulate_phantom_counts(1e5)[1]
    steps = count()

    def raise_interrupt(*_):
        if next(steps) == 2:
            raise KeyboardInterrupt

    with pytest.raises(sc.Interrupted):
        model.fit(X, on_step=raise_interrupt, checkpoint=tmp_path / "progress")
    resumed = model.fit(X, checkpoint=tmp_path / "progress")
    assert_bitwise_equal(resumed.params_, clone(model).fit(X).params_)


def test_fit_is_independent_of_thread_count():
    _, counts = simulate_phantom_counts(1e4, 128)
    assert_bitwise_equal(*(sc.Tomography(n_jobs=n).fit(counts).params_ for n in (1, 2)))


def test_fit_flags_uncovered_pixel(tmp_path):
    with pytest.warns(sc.FitWarning, match=r"pixel \[1\] is not covered"):
        sc.save(sc.Tomography().fit([3, 0], system=[[1, 0], [0, 0]]), tmp_path / "model.json")
    model = sc.load(tmp_path / "model.json")
    assert model.image_ == pytest.approx([3, 0])
    assert (model.unseen_.tolist(), model.n_parameters_) == ([False, True], 1)


def test_unexplained_count_is_excluded_with_warning():
    data = {"X": [3, 1], "system": [[1], [0]]}
    with pytest.warns(sc.FitWarning, match=r"counts\[1\] is 1, but that bin covers no pixel"):
        model = sc.Tomography().fit(**data)
    with pytest.warns(sc.FitWarning, match="excluded"):
        assert model.score(**data) == pytest.approx(stats.poisson.logpmf(3, 3))


def test_fit_returns_zero_image_for_zero_counts():
    assert not sc.Tomography().fit(np.zeros((8, 8))).image_.any()


def test_from_params_model_scores_counts():
    model = sc.Tomography.from_params({"image": [2.0, 5.0]})
    expected = stats.poisson.logpmf([1, 9], [2, 7]).mean()
    assert model.score([1, 9], system=[[1, 0], [1, 1]]) == pytest.approx(expected)


def test_fit_rejects_transposed_sinogram_and_radians():
    _, counts = simulate_phantom_counts(1e4)
    with pytest.raises(sc.DataError, match="transpose"):
        sc.Tomography().fit(counts.T)
    with pytest.raises(sc.DataError, match="radians"):
        sc.Tomography().fit(counts, angles=np.linspace(0, np.pi, 90))


@pytest.mark.parametrize("shape", [(8,), (2, 4), (2, 2, 2)])
def test_report_supports_any_image_shape(shape, tmp_path):
    model = sc.Tomography(shape).fit(np.arange(8), system=np.eye(8))
    sc.write_report(model, np.arange(8), tmp_path / "report.html", system=np.eye(8))
    assert (tmp_path / "report.html").read_text().count("<img") == 3


ONES = np.ones((5, 3))


@pytest.mark.parametrize(
    ("settings", "arguments", "message"),
    [
        ({}, {"X": [[1, 2], [-3, 4]]}, r"counts\[1, 0\] is -3"),
        ({}, {"X": [[1, np.inf]]}, r"counts\[0, 1\] is inf"),
        ({}, {"X": ONES, "angles": [0, 1.05, 2.09]}, "radians"),
        ({}, {"X": ONES, "attenuation": 1.05}, "pass their reciprocals"),
        ({}, {"X": ONES, "attenuation_map": ONES}, r"attenuation_map has shape \(5, 3\)"),
        ({}, {"X": ONES, "attenuation_map": np.full((5, 5), 1000)}, "line integral"),
        ({}, {"X": ONES, "pixel_size": 0}, "pixel_size must be"),
        ({}, {"X": ONES, "centre_offset": 3}, "centre_offset must be"),
        ({}, {"X": ONES, "angles": [0, 7, 14], "centre_offset": "auto"}, "too small an angle"),
        ({}, {"X": [3], "system": [[1]], "pixel_size": 2}, "pixel_size or system"),
        ({"shape": 2}, {"X": ONES, "pixel_size": 1, "bin_size": 1}, "wider than the image"),
        ({"prior_strength": 1}, {"X": ONES}, "unless a prior is set"),
        ({}, {"X": np.nan * ONES}, "no counts"),
        ({}, {"X": ONES, "angles": range(5)}, "each of the 5 angles; transpose"),
        ({}, {"X": ONES, "angles": [0, np.nan, 2]}, r"angles\[1\] is nan"),
        ({}, {"X": ONES, "y": range(3)}, "angles="),
        ({}, {"X": [1, 2]}, "bins by angles"),
        ({}, {"X": ONES, "background": -1}, r"background\[0, 0\] is -1"),
        ({}, {"X": ONES, "attenuation": ONES.T}, r"attenuation has shape \(3, 5\)"),
        ({}, {"X": [0, 1], "system": [[1], [0]]}, r"counts\[1\] is 1, but that bin covers no"),
        ({}, {"X": [3, 1], "system": [[1], [-1]]}, r"system\[1, 0\] is -1"),
        ({}, {"X": [3, 1], "system": ONES}, "5 rows, but there are 2 counts"),
        ({}, {"X": [3], "system": LinearOperator((1, 1), lambda x: x)}, "rmatvec"),
        ({}, {"X": [3], "system": aslinearoperator(-np.eye(1))}, "negative"),
        ({}, {"X": [3], "system": [[1]], "angles": [0]}, "not both"),
        ({"shape": 2}, {"X": [3], "system": [[1]]}, r"1 columns; the image has shape \(2, 2\)"),
        ({"shape": (4, 5)}, {"X": ONES}, "square"),
        ({"shape": 0}, {"X": ONES}, "shape must be"),
        ({"n_subsets": 4}, {"X": ONES}, "n_subsets must be at most the number of views, 3"),
    ],
)
def test_fit_rejects_invalid_input(settings, arguments, message):
    with pytest.raises(ValueError, match=message):
        sc.Tomography(**settings).fit(**arguments)
