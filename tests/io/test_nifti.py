import nibabel
import numpy as np
import pytest

import softcount as sc

AFFINE = np.array([[0, -2, 0, 30], [1, 0, 0, -20], [0, 0, 5, 7], [0, 0, 0, 1.0]])
EXPECTED_LABELS = (np.indices((12, 10, 3))[0] > 4).astype(int)
VOLUME = 1 + EXPECTED_LABELS + np.random.default_rng(0).normal(0, 0.1, EXPECTED_LABELS.shape)


@pytest.mark.parametrize("image_type", [nibabel.Nifti1Image, nibabel.Nifti2Image])
def test_labels_are_written_in_the_coordinates_of_the_input(image_type, tmp_path):
    image = image_type(VOLUME, AFFINE, dtype=np.int16)  # Stored with a slope and an intercept.
    image.set_sform(AFFINE, "mni")
    nibabel.save(image, tmp_path / "scan.nii.gz")
    scan = sc.read_image(tmp_path / "scan.nii.gz")
    np.testing.assert_allclose(scan, VOLUME, atol=1e-4)

    model = sc.Segmenter(2).fit(scan)
    sc.write_labels(model.labels_, tmp_path / "labels.nii.gz")
    sc.write_image(model.overlay(scan), tmp_path / "overlay.nii")
    actual = nibabel.load(tmp_path / "labels.nii.gz")
    np.testing.assert_array_equal(actual.dataobj, EXPECTED_LABELS)
    np.testing.assert_array_equal(actual.affine, AFFINE)
    assert actual.header["sform_code"] == 4
    assert sc.read_image(tmp_path / "overlay.nii").shape == (12, 10, 3, 3)

    expected = model.set_params(channel_axis=None).log_likelihood(VOLUME, spacing=(1, 2, 5))
    assert model.log_likelihood(image) == pytest.approx(expected)
    assert (2 * scan).affine is not None
    assert scan[::-1].affine is None


def test_mismatched_or_damaged_input_is_rejected(tmp_path):
    image = nibabel.Nifti1Image(VOLUME, AFFINE)
    with pytest.raises(sc.DataError, match="resample the mask"):
        sc.Segmenter().fit(image, mask=nibabel.Nifti1Image(VOLUME, np.eye(4)))
    with pytest.raises(sc.DataError, match="like has shape"):
        sc.write_image(VOLUME[1:], tmp_path / "out.nii", like=image)
    (tmp_path / "truncated.nii").write_bytes(image.to_bytes()[:500])
    with pytest.raises(sc.DataError, match="cannot be read as NIfTI"):
        sc.read_image(tmp_path / "truncated.nii")
