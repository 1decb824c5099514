"""`ParallelBeam`, compared with its explicit matrix and with scikit-image."""

import numpy as np
import pytest
from skimage.transform import radon

import softcount as sc

ANGLES = [0, 30, 45, 90, 135, 179.5, 180, 270, -61, 400.25]
SIZES = [(1, 1), (2, 2), (8, 8), (9, 9), (8, 13), (9, 14), (12, 5), (11, 6)]


@pytest.mark.parametrize(("size", "n_bins"), SIZES)
def test_weights_match_triangular_footprint(size, n_bins):
    y, x = np.indices((size, size)).reshape(2, -1) - size // 2
    cos, sin = (function(np.radians(ANGLES))[:, None] for function in (np.cos, np.sin))
    width, bins = np.maximum(abs(cos), abs(sin)), np.arange(n_bins)[:, None, None] - n_bins // 2
    weights = np.maximum(1 - abs(bins - (x * cos - y * sin)) / width, 0) / width
    expected = (weights * (np.hypot(x, y) <= n_bins // 2)).reshape(-1, size**2)
    projector = sc.ParallelBeam(size, ANGLES, n_bins)
    np.testing.assert_allclose(projector @ np.eye(size**2), expected, atol=1e-12)
    np.testing.assert_allclose(projector.T @ np.eye(len(expected)), expected.T, atol=1e-12)


def test_back_projection_is_adjoint():
    rng, projector = np.random.default_rng(0), sc.ParallelBeam(256, np.arange(180))
    bins, pixels = (rng.normal(size=size) for size in projector.shape)
    assert bins @ (projector @ pixels) == pytest.approx((projector.T @ bins) @ pixels, rel=1e-10)


@pytest.mark.parametrize("size", [64, 65])
@pytest.mark.parametrize("circle", [True, False])
def test_geometry_matches_scikit_image(size, circle):
    y, x = np.indices((size, size))
    image = np.maximum(1 - (np.hypot(x - 40, y - 25) / 15) ** 2, 0) ** 2
    expected = radon(image, ANGLES, circle=circle)
    actual = sc.ParallelBeam(size, ANGLES, len(expected)) @ image.ravel()
    np.testing.assert_allclose(actual, expected.ravel(), atol=0.01 * expected.max())
