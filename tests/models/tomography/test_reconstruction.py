"""Geometry, corrected counts and the prior, compared with phantoms and direct maximization."""

import nibabel
import numpy as np
import pytest
from scipy import optimize
from scipy.ndimage import gaussian_filter
from scipy.special import xlogy
from skimage.data import shepp_logan_phantom
from skimage.transform import iradon, radon, resize

import softcount as sc
from softcount.models.tomography.thinning import estimate_dispersion

pytestmark = pytest.mark.filterwarnings("error")

ANGLES = np.arange(0, 180, 3)
BLOBS = [(2.0, 5, -3, 3.0), (1.0, -4, 2, 6.0)]  # amplitude, x, y, standard deviation


def make_blob_image(size=48, pixel_size=1.0):
    y, x = (np.indices((size, size)) - size // 2) * pixel_size
    return sum(a * np.exp(-((x - u) ** 2 + (y - v) ** 2) / (2 * s**2)) for a, u, v, s in BLOBS)


def integrate_blobs(n_bins=48, bin_size=1.0, offset=0.0):
    """Return the closed-form Radon transform of `make_blob_image`."""
    positions = (np.arange(n_bins)[:, None] - n_bins // 2 - offset) * bin_size
    cos, sin = np.cos(np.radians(ANGLES)), np.sin(np.radians(ANGLES))
    return sum(
        a * s * np.sqrt(2 * np.pi) * np.exp(-((positions - u * cos + v * sin) ** 2) / (2 * s**2))
        for a, u, v, s in BLOBS
    )


def draw_counts(means):
    return np.random.default_rng(0).poisson(means)


def compute_relative_error(image, truth):
    return np.linalg.norm(image - truth) / np.linalg.norm(truth)


@pytest.mark.parametrize(("pixel_size", "bin_size", "offset"), [(1, 0.5, 0), (0.4, 1, 2.3)])
def test_projector_matches_closed_form_and_is_adjoint(pixel_size, bin_size, offset):
    size, n_bins = round(48 / pixel_size), round(48 / bin_size)
    projector = sc.ParallelBeam(
        size, ANGLES, n_bins, pixel_size=pixel_size, bin_size=bin_size, centre_offset=offset
    )
    pixels, expected = (
        make_blob_image(size, pixel_size).ravel(),
        integrate_blobs(n_bins, bin_size, offset).ravel(),
    )
    np.testing.assert_allclose(projector @ pixels, expected, atol=0.025 * expected.max())
    assert expected @ (projector @ pixels) == pytest.approx((projector.T @ expected) @ pixels)


@pytest.mark.parametrize("size", [16, 24, 40, 64])
def test_image_of_any_size_spans_detector(size):
    model = sc.Tomography(size).fit(draw_counts(20 * integrate_blobs()))
    assert compute_relative_error(model.image_ / 20, make_blob_image(size, 48 / size)) < 0.15


def test_sinogram_padded_to_diagonal_retains_unit_pixels():
    truth = 20 * make_blob_image(32)
    model = sc.Tomography(32).fit(draw_counts(radon(truth, ANGLES, circle=False)))
    assert compute_relative_error(model.image_, truth) < 0.15


@pytest.mark.parametrize("scale", [0.01, 0.1, 10])
def test_subsets_are_as_accurate_as_mlem(scale):
    counts, truth = draw_counts(scale * integrate_blobs()), scale * make_blob_image()
    plain_error, *errors = (
        compute_relative_error(sc.Tomography(n_subsets=n).fit(counts).image_, truth)
        for n in (1, 12, 60)
    )
    assert max(errors) < 1.1 * plain_error


@pytest.mark.parametrize("factor", [0.013, 1.01, 47.3])
def test_rescaled_counts_give_rescaled_image(factor):
    counts, truth = draw_counts(integrate_blobs()), make_blob_image()
    dispersion = estimate_dispersion(factor * counts, counts >= 0)
    assert dispersion == pytest.approx(factor, rel=0.2)
    expected = compute_relative_error(sc.Tomography().fit(counts).image_, truth)
    image = sc.Tomography().fit(factor * counts).image_
    assert compute_relative_error(image / factor, truth) < 1.2 * expected


def test_full_turn_without_angles_is_rejected():
    counts = draw_counts(radon(np.roll(make_blob_image(32), 5, axis=0), 2 * ANGLES, circle=False))
    with pytest.raises(sc.DataError, match="span 360 degrees"):
        sc.Tomography().fit(counts)


def test_stack_equals_separate_slices():
    stack = draw_counts([integrate_blobs(), 0 * integrate_blobs(), 5 * integrate_blobs()[::-1]])
    for settings in ({}, {"prior": "tv", "prior_strength": 0.2}):
        model = sc.Tomography(algorithm="plain", tol=0, max_iter=3, **settings)
        model.init = {"image": np.ones((48, 48))}
        expected = [model.fit(sinogram).image_ for sinogram in stack]
        model.init = {"image": np.ones((3, 48, 48))}
        np.testing.assert_allclose(model.fit(stack).image_, expected, atol=1e-10)


@pytest.mark.parametrize("settings", [{}, {"n_subsets": 6}, {"prior": "tv"}])
def test_dim_slice_of_stack_is_reconstructed_as_if_alone(settings, tmp_path):
    stack = draw_counts(np.multiply.outer([0.02, 10], integrate_blobs(24, 2)))
    expected = [sc.Tomography(**settings).fit(sinogram).image_ for sinogram in stack]
    model = sc.Tomography(**settings).fit(stack)
    np.testing.assert_array_equal(model.image_, expected)
    sc.save(model, tmp_path / "model.json")
    loaded = sc.load(tmp_path / "model.json")
    assert loaded.log_likelihood(stack) == pytest.approx(model.log_likelihood_)
    assert str(loaded.summary()) == str(model.summary())


def test_interrupted_stack_resumes_from_checkpoint(tmp_path):
    stack = draw_counts(np.multiply.outer([1, 2, 3], integrate_blobs(24, 2)))
    model, objectives = sc.Tomography(tol=0, max_iter=3), []
    expected = model.fit(stack).image_

    def interrupt_second_slice(params, objective):
        objectives.append(objective)
        if len(objectives) == 5:
            raise KeyboardInterrupt

    with pytest.raises(sc.Interrupted):
        model.fit(stack, on_step=interrupt_second_slice, checkpoint=tmp_path / "fit")
    assert model.log_likelihood(stack) == pytest.approx(objectives[-1])
    np.testing.assert_array_equal(model.fit(stack, checkpoint=tmp_path / "fit").image_, expected)


def test_nifti_file_has_pixel_size(tmp_path):
    model = sc.Tomography().fit(draw_counts([integrate_blobs(24, 2)] * 2), pixel_size=2.5)
    sc.write_image(model.image_, tmp_path / "volume.nii")
    assert nibabel.load(tmp_path / "volume.nii").header.get_zooms() == (2.5, 2.5, 2.5)


def test_physical_geometry_is_estimated_and_saved(tmp_path):
    line_integrals = integrate_blobs(24, 2, -1.4)
    counts = draw_counts(100 * line_integrals * np.exp(-0.05 * line_integrals))
    corrections = {"attenuation_map": 0.05 * make_blob_image(24, 2)}
    model = sc.Tomography(prior="tv").fit(counts, pixel_size=2, centre_offset="auto", **corrections)
    assert model.centre_offset_ == pytest.approx(-1.4, abs=0.1)
    assert compute_relative_error(model.image_ / 100, make_blob_image(24, 2)) < 0.1
    sc.save(model, tmp_path / "model.json")
    loaded = sc.load(tmp_path / "model.json")
    assert loaded.log_likelihood(counts, **corrections) == model.log_likelihood_
    assert str(loaded.summary()) == str(model.summary())


def test_centre_offset_is_estimated_despite_dead_bins_and_reported_if_omitted():
    counts = draw_counts(20 * integrate_blobs(offset=2.5) + 1).astype(float)
    counts[20:23] = np.nan
    model = sc.Tomography().fit(counts, centre_offset="auto", background=1)
    assert model.centre_offset_ == pytest.approx(2.5, abs=0.15)
    with pytest.warns(sc.FitWarning, match=r"axis of rotation \+2\.\d bins"):
        sc.Tomography().fit(counts, background=1)


def test_scaled_integer_counts_are_not_overfitted():
    counts = draw_counts(integrate_blobs())
    expected = compute_relative_error(sc.Tomography().fit(counts).image_, make_blob_image())
    image = sc.Tomography().fit(100 * counts).image_ / 100
    assert compute_relative_error(image, make_blob_image()) < 1.2 * expected


def test_empty_slice_of_stack_stays_empty():
    stack = np.multiply.outer([0, 1], draw_counts(20 * integrate_blobs()))
    assert sc.Tomography(prior="tv").fit(stack).image_[0].max() < 1e-9


def test_stack_with_slices_on_last_axis_is_rejected():
    with pytest.raises(sc.DataError, match="last axis appears to hold slices"):
        sc.Tomography().fit(np.dstack([draw_counts(integrate_blobs())] * 3))


def test_prior_fit_maximizes_penalized_likelihood():
    counts, strength = draw_counts(np.kron([[20, 80], [20, 20]], np.ones((2, 3)))), 0.3
    activity = counts.mean()

    def compute_loss(log_image):
        image = np.exp(log_image).reshape(counts.shape)
        differences = [np.diff(image, axis=a, append=image.take([-1], a)) for a in (0, 1)]
        norms = np.sqrt(np.square(differences).sum(axis=0) + (0.25 * activity) ** 2)
        return np.sum(image - xlogy(counts, image) + strength / np.sqrt(activity) * norms)

    expected = np.exp(optimize.minimize(compute_loss, np.log(counts).ravel()).x)
    model = sc.Tomography(counts.shape, prior="tv", prior_strength=strength, early_stopping=False)
    model.fit(counts, system=np.eye(counts.size))
    np.testing.assert_allclose(model.image_.ravel(), expected, rtol=1e-4)
    assert np.diff(model.result_.objective).min() > -1e-9


@pytest.mark.parametrize("total", [2e4, 2e6])
def test_prior_error_is_15_percent_below_smoothed_back_projection(total):
    truth = resize(shepp_logan_phantom(), (96, 96))
    truth *= total / (truth.sum() * len(ANGLES))
    counts = draw_counts(radon(truth, ANGLES))
    back_projection = iradon(counts.astype(float))
    peer_error = min(
        compute_relative_error(gaussian_filter(back_projection, width).clip(0), truth)
        for width in np.arange(0, 3, 0.1)
    )
    image = sc.Tomography(prior="tv").fit(counts).image_
    assert compute_relative_error(image, truth) < 0.85 * peer_error
