from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

import softcount as sc

ANGLES = np.arange(0, 360, 36)
BEAM = sc.ParallelBeam(8, ANGLES, 11)
COUNTS = np.random.default_rng(0).poisson(1 + BEAM @ np.arange(64.0)).reshape(11, 10)


@pytest.fixture(autouse=True)
def write_scan_files(run_cli):
    np.save("counts.npy", COUNTS)
    np.savetxt("counts.csv", COUNTS, "%d", ",")
    np.savetxt("angles.txt", ANGLES)
    sc.write_image(np.ones(COUNTS.shape), "ones.tif")
    sparse.save_npz("system.npz", sparse.csr_array(BEAM @ np.eye(64)))


@pytest.mark.parametrize(
    "arguments",
    [
        "counts.npy --angles 0:360 --background 1",
        "counts.csv --angles angles.txt --background ones.tif",
        "counts.npy --system system.npz --background 1 --attenuation ones.tif",
    ],
)
def test_reconstruct_matches_library_for_each_geometry_format(run_cli, arguments):
    actual = run_cli(
        f"reconstruct {arguments} --shape 8 --subsets 2 -o image.tif --save m.json --json"
    )
    model = sc.Tomography(8, n_subsets=2).fit(COUNTS, angles=ANGLES, background=1)
    assert actual.json["log_likelihood"] == pytest.approx(model.log_likelihood_)
    np.testing.assert_allclose(sc.read_image("image.tif"), model.image_)
    assert "8 × 8 pixels" in run_cli("show m.json").out


def test_reconstruct_passes_stack_geometry_and_prior(run_cli):
    stack, attenuation_map = np.stack([COUNTS, 2 * COUNTS]), np.full((11, 11), 0.01)
    np.save("stack.npy", stack)
    np.save("map.npy", attenuation_map)
    run_cli(
        "reconstruct stack.npy --angles 0:360 --pixel-size 2 --centre-offset auto "
        "--attenuation-map map.npy --prior tv -o volume.npy --report report.html"
    )
    expected = sc.Tomography(prior="tv").fit(
        stack, angles=ANGLES, pixel_size=2, centre_offset="auto", attenuation_map=attenuation_map
    )
    np.testing.assert_allclose(np.load("volume.npy"), expected.image_)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--shape big", "--shape must have the form"),
        ("--angles faithful.csv", "each of the 544 angles"),
        ("--background penguins.csv", "is not a number"),
        ("--system system.npz", "only 2-D images"),
        ("--save counts.npy", "also an input"),
    ],
)
def test_command_rejects_invalid_input(run_cli, arguments, message):
    assert message in run_cli(f"reconstruct counts.npy -o image.png {arguments}").error_message
    assert not Path("image.png").exists()
