from pathlib import Path

import nibabel
import numpy as np
import pytest
from PIL import Image

import softcount as sc

EXPECTED_LABELS = (np.indices((20, 30))[1] > 12).astype(int)


@pytest.fixture(autouse=True)
def write_image_files(run_cli):
    noise = np.random.default_rng(0).integers(0, 90, (20, 30, 3))
    sc.write_image((noise + 120 * EXPECTED_LABELS[..., None]).astype(np.uint8), "photo.png")
    sc.write_image(np.indices(EXPECTED_LABELS.shape)[0] > 0, "mask.png")


def test_segment_writes_labels_overlay_and_model(run_cli):
    actual = run_cli(
        "segment photo.png -o l.png --overlay o.jpg --save m.json --covariance diag --json"
    )
    assert actual.json["n_observations"] == 600
    np.testing.assert_array_equal(Image.open("l.png"), EXPECTED_LABELS)
    assert sc.read_image("o.jpg").shape == (20, 30, 3)

    assert "2 segments" in run_cli("segment photo.png --model m.json --mask mask.png -o l.npy").out
    np.testing.assert_array_equal(np.load("l.npy"), np.vstack([[-1] * 30, EXPECTED_LABELS[1:]]))
    assert "fits nothing" in run_cli("segment photo.png --model m.json -k 3").error_message


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("faithful.csv", "not a PNG"),
        ("photo.png -o photo.png", "also an input"),
        ("photo.png -o labels.jpg", "lossy"),
        ("photo.png --mask photo.png", "mask has shape"),
        ("photo.png --family poisson --covariance diag", "takes no --covariance"),
    ],
)
def test_command_rejects_invalid_input(run_cli, arguments, message):
    assert message in run_cli(f"segment {arguments} --save m.json").error_message
    assert not Path("m.json").exists()


def test_segment_writes_bias_field_with_affine(run_cli):
    affine = np.diag([1.0, 2.0, 3.0, 1.0])
    field = np.exp(np.indices(EXPECTED_LABELS.shape)[0] / 15)
    image = field * (sc.read_image("photo.png")[..., 0] / 4 + 100 + 50 * EXPECTED_LABELS)
    nibabel.save(nibabel.Nifti1Image(image, affine), "scan.nii")
    run_cli("segment scan.nii --bias-field -o l.nii.gz --bias-output b.nii --spacing 1,3")
    np.testing.assert_array_equal(nibabel.load("l.nii.gz").dataobj, EXPECTED_LABELS)
    actual = nibabel.load("b.nii")
    np.testing.assert_array_equal(actual.affine, affine)
    assert np.log(actual.get_fdata() / field).std() < 0.05
