from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import softcount as sc
from softcount.io.source import Source

RGB = np.random.default_rng(0).integers(0, 256, (6, 7, 3), dtype=np.uint8)
VOLUME = np.random.default_rng(0).normal(size=(3, 6, 7))


@pytest.fixture(autouse=True)
def temporary_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("name", "image"),
    [("a.png", RGB), ("a.png", RGB[..., 0]), ("a.tif", RGB), ("a.TIFF", VOLUME), ("a.npy", VOLUME)],
)
def test_image_round_trip(name, image):
    sc.write_image(image, name)
    np.testing.assert_array_equal(sc.read_image(Path(name).rename("any name")), image, strict=True)


def test_read_png_keeps_16_bits_and_drops_redundant_channels():
    Image.fromarray(image_16_bit := RGB[..., 0].astype(np.uint16) * 200).save("16-bit.png")
    np.testing.assert_array_equal(sc.read_image("16-bit.png"), image_16_bit)
    Image.fromarray(RGB[..., 0]).convert("RGBA").save("grey.png")
    np.testing.assert_array_equal(sc.read_image("grey.png"), RGB[..., 0], strict=True)


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_read_image_masks_transparent_pixels(name):
    alpha = np.where(np.eye(6, 7), 0, 255).astype(np.uint8)
    Image.fromarray(np.dstack([RGB, alpha])).save(name)
    np.testing.assert_array_equal(sc.read_image(name).mask, np.dstack([alpha == 0] * 3))


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_read_image_applies_palette(name):
    (image := Image.fromarray(RGB).quantize(5)).save(name)
    np.testing.assert_array_equal(sc.read_image(name), image.convert("RGB"), strict=True)


def test_read_image_applies_exif_orientation():
    (exif := Image.Exif())[0x0112] = 6
    Image.fromarray(RGB).save("a.jpg", exif=exif)
    assert sc.read_image("a.jpg").shape == (7, 6, 3)


def test_read_tiff_puts_pages_first_and_channels_last():
    for page in VOLUME:
        tifffile.imwrite("pages.tif", page, append=True)
    np.testing.assert_array_equal(sc.read_image("pages.tif"), VOLUME)
    stack = np.stack([VOLUME, -VOLUME], axis=1).astype(np.float32)
    tifffile.imwrite("stack.tif", stack, imagej=True, metadata={"axes": "ZCYX"}, compression="lzw")
    np.testing.assert_array_equal(sc.read_image("stack.tif"), np.moveaxis(stack, 1, -1))


@given(
    seed=st.integers(0, 99),
    dtype=st.sampled_from([np.uint8, np.uint16]),
    channel_count=st.sampled_from([1, 3]),
    has_alpha=st.booleans(),
)
def test_png_round_trip_keeps_bit_depth_and_alpha(seed, dtype, channel_count, has_alpha):
    rng = np.random.default_rng(seed)
    pixels = rng.integers(np.iinfo(dtype).max, size=(5, 6, channel_count), dtype=dtype)
    alpha = rng.integers(0 if has_alpha else 1, 3, size=(5, 6, 1), dtype=dtype)
    content = imagecodecs.png_encode(np.dstack([pixels, alpha]) if has_alpha else pixels)
    actual = sc.read_image(Source("a.png", content))
    np.testing.assert_array_equal(np.asarray(actual), pixels.squeeze(), strict=True)
    expected_mask = np.broadcast_to(alpha == 0, pixels.shape).squeeze()
    np.testing.assert_array_equal(np.ma.getmaskarray(actual), expected_mask)


def test_read_16_bit_png_masks_transparent_value():
    Image.fromarray(np.array([[1000, 1001]], dtype=np.uint16)).save("a.png", transparency=1000)
    assert sc.read_image("a.png").tolist() == [[None, 1001]]


@pytest.mark.parametrize("planar", ["contig", "separate"])
def test_tiff_bands_are_channels_and_no_data_is_masked(planar):
    bands = np.random.default_rng(0).normal(size=(8, 9, 6)).astype(np.float32)
    bands[0, 0] = -9999
    stored = bands if planar == "contig" else np.moveaxis(bands, -1, 0)
    tags = [(42113, "s", 0, "-9999", True)]
    tifffile.imwrite("a.tif", stored, photometric="minisblack", planarconfig=planar, extratags=tags)
    image = sc.read_image("a.tif")
    assert image.tolist() == np.ma.masked_equal(bands, -9999).tolist()
    labels = sc.Segmenter(1).fit_predict(image)
    assert labels.shape == (8, 9)
    assert np.flatnonzero(labels == -1).tolist() == [0]


def test_read_tiff_applies_white_is_zero_inner_alpha_and_mask_page():
    tifffile.imwrite("a.tif", RGB[..., 0], photometric="miniswhite")
    np.testing.assert_array_equal(sc.read_image("a.tif"), 255 - RGB[..., 0], strict=True)
    is_opaque = ~np.eye(6, 7, dtype=bool)
    samples = np.dstack([RGB, is_opaque, RGB[..., 0]])
    tifffile.imwrite("a.tif", samples, photometric="rgb", extrasamples=[2, 0])
    np.testing.assert_array_equal(sc.read_image("a.tif").data, RGB[..., [0, 1, 2, 0]])
    np.testing.assert_array_equal(sc.read_image("a.tif").mask[..., 3], ~is_opaque)
    with tifffile.TiffWriter("a.tif") as writer:
        writer.write(RGB[..., 0], metadata=None)
        writer.write(is_opaque, photometric="mask", subfiletype=4, metadata=None)
    np.testing.assert_array_equal(sc.read_image("a.tif").mask, ~is_opaque)


def test_write_labels_stores_palette_indices():
    sc.write_labels([[0, 1], [2, -1]], "labels.png")
    np.testing.assert_array_equal(Image.open("labels.png"), [[0, 1], [2, 255]])


def test_write_image_rescales_floats_for_png():
    sc.write_image([[1.0, 2.0, 6.0]], "a.png")
    np.testing.assert_array_equal(sc.read_image("a.png"), [[0, 51, 255]])


def test_image_io_rejects_invalid_files_and_suffixes():
    sc.write_image(RGB, "valid.png")
    Path("truncated.png").write_bytes(Path("valid.png").read_bytes()[:80])
    Path("text.png").write_text("1,2\n")
    for call, message in [
        (lambda: sc.read_image("truncated.png"), "truncated.png: this cannot be read"),
        (lambda: sc.read_image("text.png"), "not a PNG, JPEG, TIFF, NIfTI or .npy"),
        (lambda: sc.write_image(VOLUME, "valid.png"), "only 2-D images"),
        (lambda: sc.write_image(RGB, "a.bmp"), "must end in"),
        (lambda: sc.write_labels([[0]], "a.jpg"), "lossy"),
        (lambda: sc.write_labels([[300]], "a.png"), "at most 255"),
    ]:
        with pytest.raises(sc.DataError, match=message):
            call()
    np.testing.assert_array_equal(sc.read_image("valid.png"), RGB)
