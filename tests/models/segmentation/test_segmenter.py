"""Segmentation against enumeration, the plain mixture and known phantoms."""

import pickle
from functools import cached_property, partial
from itertools import count, product

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import entr, logsumexp, softmax
from sklearn.base import clone

import softcount as sc
from tests.conformance.family_cases import FAMILY_CASES
from tests.oracles import assert_bitwise_equal, assert_close, make_plain_em_settings

pytestmark = pytest.mark.filterwarnings("error")

IMAGE_FAMILIES = [name for name in FAMILY_CASES if name != "words"]


def make_phantom(*shape):
    """Return labels: a ball of 1 on a background of 0, with a small box of 2 inside it."""
    coordinates = np.stack(np.meshgrid(*(np.linspace(-1, 1, n) for n in shape), indexing="ij"))
    return (np.square(coordinates).sum(axis=0) < 0.7) + (
        abs(coordinates - 0.1).max(axis=0) < 0.3
    ).astype(int)


def add_noise(true_labels, noise):
    return true_labels + noise * np.random.default_rng(0).normal(size=true_labels.shape)


class Case:
    """Two segments of one family, with missing values and an irregular mask."""

    def __init__(self, family, shape):
        rng, true_labels = np.random.default_rng(1), make_phantom(*shape).clip(max=1)
        rows = FAMILY_CASES[family].sample_rows(rng, true_labels.reshape(-1, 1)).astype(float)
        rows[rng.random(rows.shape) < 0.05] = np.nan
        self.image, self.mask = rows.reshape(*shape, -1), rng.random(shape) < 0.9
        self.estimator = partial(sc.Segmenter, 2, FAMILY_CASES[family].setting, channel_axis=-1)

    def get_data(self):
        return {"X": self.image, "mask": self.mask}

    def fit(self, **settings):
        return self.estimator(**settings).fit(**self.get_data())

    @cached_property
    def start(self):
        return self.fit(n_init=1, **make_plain_em_settings(0)).params_

    @cached_property
    def fitted(self):
        return self.fit(n_init=2, tol=1e-12)


@pytest.fixture(
    scope="module", params=[*product(IMAGE_FAMILIES, [(19, 22)]), ("full", (7, 8, 9))], ids=str
)
def case(request):
    return Case(*request.param)


def test_em_steps_match_mixture_without_smoothing(case):
    settings = {"init": case.start, **make_plain_em_settings(5)}
    mask = case.mask & ~np.isnan(case.image).all(axis=-1)  # A mixture gives empty rows weight 0.
    model = clone(case.fit(**settings)).set_params(smoothing=0).fit(case.image, mask=mask)
    rows = case.image[mask]
    mixture = sc.Mixture(2, model.family, **settings).fit(rows)
    assert_close(model.params_, mixture.params_)
    assert model.bic() == pytest.approx(mixture.bic(), 1e-10)
    posteriors = model.predict_proba(case.image, mask=mask)
    np.testing.assert_allclose(posteriors[mask], mixture.predict_proba(rows), atol=1e-9)


def test_fit_reaches_mixture_optimum_without_smoothing():
    image = add_noise(make_phantom(40, 40), 0.25)
    model, mixture = sc.Segmenter(3, smoothing=0).fit(image), sc.Mixture(3).fit(image.ravel())
    assert model.log_likelihood_ == pytest.approx(mixture.log_likelihood_, abs=1e-3)
    np.testing.assert_array_equal(model.labels_.ravel(), mixture.predict(image.ravel()))


def test_accelerated_fit_ends_at_fixed_point_of_plain_em(case):
    plain = case.fit(init=case.fitted.params_, **make_plain_em_settings(60))
    assert_close(plain.params_, case.fitted.params_, rtol=1e-3, atol=1e-4)


def test_copies_reproduce_training_labels(case, tmp_path):
    sc.save(case.fitted, tmp_path / "model.json")
    data = case.get_data()
    copies = sc.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(case.fitted))
    for model in copies:
        assert str(model.summary()) == str(case.fitted.summary())
        np.testing.assert_array_equal(model.predict(**data), case.fitted.labels_)


@pytest.mark.parametrize("shape", [(3, 3), (2, 2, 2), (1, 5)])
@pytest.mark.parametrize("smoothing", [0.1, 1.0])
def test_lower_bound_matches_posteriors_and_is_below_enumeration(shape, smoothing):
    image, mask = add_noise(np.zeros(shape), 1.0), np.ones(shape, dtype=bool)
    mask.flat[1] = False
    params = {"weights": [0.3, 0.7], "means": [-0.5, 0.5], "covariances": [1.0, 0.5]}
    model = sc.Segmenter.from_params(params, smoothing=smoothing, channel_axis=None)

    coordinates = np.argwhere(mask)
    pairs = abs(coordinates[:, None] - coordinates).sum(axis=2) == 1
    prior_weight = np.exp(-2 * len(shape) * smoothing)
    external_field = prior_weight * np.log([0.3, 0.7]) + (1 - prior_weight) * np.log(0.5)
    log_densities = stats.norm.logpdf(image[mask][:, None], [-0.5, 0.5], np.sqrt([1.0, 0.5]))
    z = np.array(list(product(range(2), repeat=len(coordinates))))
    mismatch_counts = ((z[:, :, None] != z[:, None]) & pairs).sum(axis=(1, 2)) / 2
    prior = external_field[z].sum(axis=1) - smoothing * mismatch_counts
    joint = prior + log_densities[np.arange(len(coordinates)), z].sum(axis=1)

    posteriors = model.predict_proba(image, mask=mask)[mask]
    probabilities = posteriors[np.arange(len(coordinates)), z].prod(axis=1)
    bound = model.log_likelihood(image, mask=mask)
    assert bound == pytest.approx(probabilities @ joint + entr(probabilities).sum(), 1e-12)
    assert bound < logsumexp(joint) - logsumexp(prior)
    fixed_point = softmax(external_field + log_densities + smoothing * pairs @ posteriors, axis=1)
    np.testing.assert_allclose(posteriors, fixed_point, atol=5e-3)


@pytest.mark.parametrize("shape", [(96, 96), (24, 24, 24), (220, 220)])
def test_smoothing_reduces_errors_of_mixture(shape):
    image = add_noise(true_labels := make_phantom(*shape), 0.4)
    # The baseline mixture has the true parameters.
    proportions = np.bincount(true_labels.ravel()) / true_labels.size
    baseline = sc.Mixture.from_params(
        {"weights": proportions, "means": [0, 1, 2], "covariances": [0.16] * 3}
    )
    baseline_error_count = np.sum(baseline.predict(image.ravel()) != true_labels.ravel())
    assert np.sum(sc.Segmenter(3).fit_predict(image) != true_labels) < baseline_error_count / 4


def test_fit_accepts_regions_of_constant_colour():
    true_labels = make_phantom(30, 30)
    np.testing.assert_array_equal(
        sc.Segmenter(3).fit_predict(100 * true_labels.astype("u1")), true_labels
    )


def test_fit_ignores_masked_pixels_and_labels_missing_ones():
    image = add_noise(true_labels := make_phantom(40, 40), 0.2)
    image[20, 22] = np.nan
    inside = np.indices(image.shape)[1] >= 5
    cropped = sc.Segmenter(3).fit_predict(image[:, 5:])
    image[~inside] = np.inf
    labels = sc.Segmenter(3).fit_predict(image, mask=inside)
    assert (labels[~inside] == -1).all()
    assert labels[20, 22] == true_labels[20, 22]
    np.testing.assert_array_equal(labels[:, 5:], cropped)
    np.testing.assert_array_equal(
        sc.Segmenter(3).fit_predict(np.ma.array(image, mask=~inside)), labels
    )


def test_fit_accepts_leading_channel_axis():
    image = add_noise(make_phantom(20, 24)[..., None] * [1, -1], 0.3)
    first = sc.Segmenter(3, channel_axis=0).fit_predict(np.moveaxis(image, -1, 0))
    np.testing.assert_array_equal(first, sc.Segmenter(3).fit_predict(image))


def test_interrupted_fit_resumes_from_checkpoint(tmp_path):
    model, X = sc.Segmenter(3, n_init=1), add_noise(make_phantom(30, 30), 0.5)
    steps = count()

    def interrupt_third_step(*_):
        if next(steps) == 2:
            raise KeyboardInterrupt

    with pytest.raises(sc.Interrupted):
        model.fit(X, on_step=interrupt_third_step, checkpoint=tmp_path / "progress")
    resumed = model.fit(X, checkpoint=tmp_path / "progress")
    assert_bitwise_equal(resumed.params_, clone(model).fit(X).params_)


def test_fit_is_bitwise_independent_of_thread_count():
    image = add_noise(make_phantom(500, 501), 0.5)
    serial, parallel = (
        sc.Segmenter(3, n_init=1, max_iter=3, tol=0, n_jobs=n).fit(image) for n in (1, 2)
    )
    assert_bitwise_equal(serial.params_, parallel.params_)
    assert serial.log_likelihood_ == parallel.log_likelihood_


def test_report_shows_middle_plane_of_volume(tmp_path):
    volume = add_noise(make_phantom(8, 12, 12), 0.2)
    model = sc.Segmenter(3).fit(volume)
    sc.write_report(model, volume, tmp_path / "report.html")
    assert "plane 4 of the volume" in (tmp_path / "report.html").read_text()
    assert model.overlay(volume).shape == (8, 12, 12, 3)


IMAGE = add_noise(np.zeros((6, 7, 3)), 1.0)
IMAGE_WITH_INF = np.where(np.arange(IMAGE.size).reshape(IMAGE.shape) == 26, np.inf, IMAGE)


@pytest.mark.parametrize(
    ("settings", "arguments", "message"),
    [
        ({}, {"X": IMAGE_WITH_INF}, r"pixel \(1, 1\), channel 2: inf"),
        ({"family": "poisson"}, {"X": [[1, 2], [-3, 4]]}, r"pixel \(1, 0\): -3"),
        ({}, {"X": np.arange(5.0)}, r"shape \(5,\)"),
        ({}, {"X": pd.DataFrame(IMAGE[0])}, "not a table"),
        ({}, {"X": "photo.png"}, "read_image"),
        ({}, {"X": np.ones((5, 5))}, "2 segments are too many for 1 distinct"),
        ({}, {"X": IMAGE, "mask": np.ones((7, 6))}, r"mask has shape \(7, 6\)"),
        ({}, {"X": IMAGE, "mask": np.zeros((6, 7))}, "every pixel"),
        ({}, {"X": IMAGE, "y": np.ones((6, 7))}, "mask="),
        ({"smoothing": -1}, {"X": IMAGE}, "smoothing must be 0 or more"),
        ({"channel_axis": 3}, {"X": IMAGE}, "channel_axis must be"),
        ({"family": "words"}, {"X": IMAGE[..., 0].round()}, "family must be .* not 'words'"),
        ({"algorithm": "online"}, {"X": IMAGE}, "algorithm must be"),
    ],
)
@pytest.mark.usefixtures("ignore_fit_warnings")
def test_fit_rejects_invalid_input(settings, arguments, message):
    with pytest.raises(ValueError, match=message):
        sc.Segmenter(**settings).fit(**arguments)


def test_predict_locates_impossible_pixel():
    model = sc.Segmenter.from_params({"weights": [0.5, 0.5], "rates": [0.0, 0.0]})
    with pytest.raises(sc.DataError, match=r"pixel \(0, 1\)"):
        model.predict([[0, 2], [0, 0]])
