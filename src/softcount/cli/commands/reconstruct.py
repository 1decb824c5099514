"""`softcount reconstruct`."""

import functools
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Literal

import typer

import softcount as sc
from softcount.cli.fitting import fit_and_write_outputs
from softcount.cli.options import (
    FitOptions,
    Json,
    OutputOptions,
    Report,
    Save,
    drop_unset,
    make_file_option,
    make_model_option,
    make_option,
)
from softcount.cli.output import check_output_paths
from softcount.core.errors import DataError

if TYPE_CHECKING:
    from softcount.core.types import Array

_make_scanner_option = functools.partial(make_option, "Scanner")


def reconstruct_image(
    sinogram: Annotated[
        str,
        typer.Argument(
            metavar="SINOGRAM", help="Counts, [slices by] bins by angles: .npy, TIFF or CSV."
        ),
    ],
    *,
    output: Annotated[
        str | None,
        make_file_option("Write the image: .tif, .npy, .nii, or .png to view.", "--output", "-o"),
    ] = None,
    save: Save = None,
    report: Report = None,
    json: Json = False,
    angles: Annotated[
        str | None,
        _make_scanner_option(
            "Degrees: from A up to B evenly, by default 0:180; or a list.", metavar="A:B|FILE"
        ),
    ] = None,
    pixel_size: Annotated[
        float | None, _make_scanner_option("The width of a pixel.", metavar="X")
    ] = None,
    bin_size: Annotated[
        float | None, _make_scanner_option("The width of a detector bin.", metavar="X")
    ] = None,
    centre_offset: Annotated[
        str | None,
        _make_scanner_option("The axis of rotation's offset, in bins.", metavar="X|auto"),
    ] = None,
    system: Annotated[
        str | None,
        _make_scanner_option(
            "A matrix, bins by pixels: SciPy's .npz, or an array.", metavar="FILE"
        ),
    ] = None,
    attenuation: Annotated[
        str | None,
        _make_scanner_option("The fraction of emissions that each bin records.", metavar="X|FILE"),
    ] = None,
    attenuation_map: Annotated[
        str | None,
        _make_scanner_option("An image of linear attenuation coefficients.", metavar="FILE"),
    ] = None,
    background: Annotated[
        str | None,
        _make_scanner_option("Each bin's mean of scatter and randoms.", metavar="X|FILE"),
    ] = None,
    shape: Annotated[
        str | None,
        make_model_option("The image's dimensions; one number gives a square.", metavar="N|N,M"),
    ] = None,
    subsets: Annotated[
        int | None, make_model_option("Ordered subsets; by default 1.", min=1, metavar="N")
    ] = None,
    prior: Annotated[
        Literal["tv"] | None, make_model_option("An edge-preserving prior: total variation.")
    ] = None,
    prior_strength: Annotated[
        float | None, make_model_option("By default, chosen by cross-validation.", metavar="X")
    ] = None,
    no_early_stopping: Annotated[
        bool, make_model_option("Iterate to the maximum of the likelihood.", "--no-early-stopping")
    ] = False,
    fit_options: FitOptions,
) -> None:
    """Reconstruct an image from the Poisson counts of its projections."""
    from softcount.io.images import get_image_format
    from softcount.io.matrices import read_array, read_matrix
    from softcount.io.model_data.loading import LoadedInput
    from softcount.io.source import open_source

    inputs = [sinogram, angles, system, attenuation, attenuation_map, background]
    check_output_paths([output, save, report], inputs, files_only=True)
    dimensions = _parse_shape(shape)
    counts = read_array(source := open_source(sinogram))
    if output:
        get_image_format(output, len(dimensions or [1]) if system else counts.ndim)
    fit_params = drop_unset(
        angles=_parse_angles(angles, counts) if angles else None,
        pixel_size=pixel_size,
        bin_size=bin_size,
        centre_offset=_parse_offset(centre_offset) if centre_offset else None,
        attenuation_map=read_array(attenuation_map) if attenuation_map else None,
        system=read_matrix(system) if system else None,
        attenuation=_parse_bin_values(attenuation) if attenuation else None,
        background=_parse_bin_values(background) if background else None,
    )
    model = sc.Tomography(
        dimensions,
        early_stopping=not no_early_stopping,
        **drop_unset(n_subsets=subsets, prior=prior, prior_strength=prior_strength),
        **fit_options.get_settings(),
    )
    try:
        fit_and_write_outputs(
            model, LoadedInput(counts, fit_params, source), OutputOptions(save, report, json=json)
        )
    finally:  # The image is written even after Ctrl-C or a closed pipe.
        if output and model.is_fitted:
            sc.write_image(model.image_, output)


def _parse_shape(text: str | None) -> tuple[int, ...] | None:
    if text is None:
        return None
    try:
        dimensions = tuple(map(int, text.split(",")))
    except ValueError:
        raise DataError(f"--shape must have the form 128 or 64,128, not {text!r}") from None
    return dimensions * 2 if len(dimensions) == 1 else dimensions


def _parse_angles(text: str, counts: "Array") -> "Array":
    import numpy as np

    from softcount.io.matrices import read_array

    with suppress(ValueError):
        first, stop = map(float, text.split(":"))
        return np.linspace(first, stop, counts.shape[-1], endpoint=False)
    return read_array(text).ravel()


def _parse_offset(text: str) -> float | str:
    with suppress(ValueError):
        return float(text)
    return text


def _parse_bin_values(text: str) -> "float | Array":
    from softcount.io.matrices import read_array

    with suppress(ValueError):
        return float(text)
    return read_array(text)
