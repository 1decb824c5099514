import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from scipy.stats import norm

import softcount as sc

ROWS, COLUMNS = np.indices((48, 60))
EXPECTED_LABELS = (ROWS // 8 + COLUMNS // 10) % 2
FIELD = np.exp(COLUMNS / 30 - ((ROWS - 20) / 50) ** 2)
UNIFORM_IMAGE = 1 + EXPECTED_LABELS + np.random.default_rng(0).normal(0, 0.1, ROWS.shape)
IMAGE = FIELD * UNIFORM_IMAGE


@pytest.fixture(scope="module")
def model():
    return sc.Segmenter(2, bias_field=True).fit(IMAGE)


def test_fit_recovers_field_and_labels(model):
    assert np.log(model.bias_field_ / FIELD).std() < 0.02
    np.testing.assert_array_equal(model.labels_, EXPECTED_LABELS)
    assert np.mean(sc.Segmenter(2).fit_predict(IMAGE) != EXPECTED_LABELS) > 0.2
    assert "Bias field" in [picture.title for picture in model.pictures(IMAGE)]
    model.plot(IMAGE)


def test_field_of_volume_ignores_regional_proportions_of_segments():
    rng = np.random.default_rng(0)
    x, y, z = np.ix_(*[np.linspace(-1, 1, 30)] * 3)
    texture = gaussian_filter(rng.normal(size=(30, 30, 30)), 2)
    labels = texture / texture.std() > z
    log_field = 0.1 * (x**2 + y) + 0 * z
    volume = (1 + 0.3 * labels + rng.normal(0, 0.05, labels.shape)) * np.exp(log_field)
    model = sc.Segmenter(2, bias_field=True, n_init=1).fit(volume)
    assert (np.log(model.bias_field_) - log_field).std() < 0.025
    assert np.mean(model.labels_ != labels) < 0.02


def test_vignetting_is_recovered_and_uniform_light_is_preserved(model):
    log_field = -0.45 * ((ROWS / 24 - 1.2) ** 2 + (COLUMNS / 30 - 0.7) ** 2)
    field = model.estimate_bias_field(UNIFORM_IMAGE * np.exp(log_field))
    assert (np.log(field) - log_field).std() < 0.02
    assert np.log(model.estimate_bias_field(UNIFORM_IMAGE)).std() < 0.01


def test_plot_shows_thick_slice_in_physical_proportions():
    volume = np.dstack([UNIFORM_IMAGE] * 5)
    params = {"weights": [0.5, 0.5], "means": [[1], [2]], "covariances": [[[0.01]], [[0.01]]]}
    figure = sc.Segmenter.from_params(params).plot(volume, spacing=(2, 1, 6))
    axes = figure.axes[0]
    assert (axes.images[0].get_size(), axes.get_aspect()) == (ROWS.shape, 2)


def test_saved_model_estimates_field_and_gain_of_new_image(model, tmp_path):
    sc.save(model, tmp_path / "model.json")
    loaded = sc.load(tmp_path / "model.json")
    assert loaded.log_likelihood(IMAGE) == pytest.approx(model.log_likelihood_)
    np.testing.assert_allclose(loaded.estimate_bias_field(IMAGE), model.bias_field_)
    np.testing.assert_array_equal(loaded.predict(10 * UNIFORM_IMAGE / FIELD), EXPECTED_LABELS)


def test_log_likelihood_is_that_of_the_original_pixels():
    model = sc.Segmenter(2, "gaussian", smoothing=0, bias_field=True).fit(IMAGE)
    field = model.bias_field_[..., None]
    scales = np.sqrt(model.covariances_.ravel())
    densities = norm.pdf(IMAGE[..., None], field * model.means_.ravel(), field * scales)
    assert model.log_likelihood_ == pytest.approx(np.log(densities @ model.weights_).sum())


def test_colour_volume_with_mask_black_pixels_and_missing_cells():
    rng = np.random.default_rng(1)
    labels = np.stack([EXPECTED_LABELS[::2, ::2]] * 4)
    volume = np.array([[1, 2, 1], [3, 4, 2]])[labels] + rng.normal(0, 0.1, (*labels.shape, 3))
    volume *= FIELD[::2, ::2, None]
    volume[0, 5, 5, 1] = np.nan
    volume[:, :4] = 0
    mask = np.indices(labels.shape)[2] > 2
    model = sc.Segmenter(3, bias_field=True).fit(volume, mask=mask)
    np.testing.assert_array_equal(model.labels_[:, 4:, 3:], 1 + labels[:, 4:, 3:])


@pytest.mark.parametrize("image", [np.zeros((6, 6)), EXPECTED_LABELS + 1, IMAGE[:1]])
def test_degenerate_image_has_finite_field(model, image):
    assert np.isfinite(np.log(model.estimate_bias_field(image))).all()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"bias_field": True, "family": "poisson"}, "with a bias field"),
        ({"bias_field": "yes"}, "bias_field"),
        ({"bias_stiffness": 0}, "bias_stiffness"),
    ],
)
def test_invalid_setting_is_rejected(settings, message):
    with pytest.raises(ValueError, match=message):
        sc.Segmenter(**settings).fit(EXPECTED_LABELS)


def test_spacing_divides_the_penalty_of_each_axis():
    labels = np.indices((4, 5, 6)).sum(axis=0) % 2  # Every pair of neighbours differs.
    params = {"weights": [0.5, 0.5], "means": [[0], [100]], "covariances": [[[1]], [[1]]]}
    model = sc.Segmenter.from_params(params, channel_axis=None)
    difference = model.log_likelihood(100 * labels, spacing=(2, 4, 8))
    difference -= model.log_likelihood(100 * labels)
    assert difference == pytest.approx((1 - 1 / 2) * 4 * 4 * 6 + (1 - 1 / 4) * 4 * 5 * 5)
    # The weak coupling between thick slices does not remove a structure that occupies one.
    volume = np.zeros((5, 5, 5))
    volume[:, :, 2] = 50.015
    assert model.predict(volume, spacing=(1, 1, 10))[:, :, 2].all()
    with pytest.raises(ValueError, match="3 positive numbers"):
        model.predict(volume, spacing=(1, 0, 1))
