"""`softcount segment`."""

from typing import TYPE_CHECKING, Annotated, Any, cast

import typer

import softcount as sc
from softcount.cli.errors import print_diagnostic
from softcount.cli.fitting import fit_and_write_outputs, get_unfinished_path
from softcount.cli.inputs import load_model
from softcount.cli.options import (
    FitOptions,
    Json,
    OutputOptions,
    Report,
    Save,
    drop_unset,
    make_file_option,
    make_model_option,
)
from softcount.cli.output import check_output_paths, print_model
from softcount.core.errors import DataError

if TYPE_CHECKING:
    from softcount.core.types import Array


def segment_image(
    image: Annotated[str, typer.Argument(metavar="IMAGE", help="PNG, JPEG, TIFF, NIfTI or .npy.")],
    *,
    output: Annotated[
        str | None,
        make_file_option("Write the labels: .png, .tif, .nii.gz or .npy.", "--output", "-o"),
    ] = None,
    overlay: Annotated[str | None, make_file_option("Write the image, tinted by segment.")] = None,
    bias_output: Annotated[
        str | None, make_file_option("Write the bias field: .tif, .nii.gz or .npy.")
    ] = None,
    save: Save = None,
    report: Report = None,
    json: Json = False,
    mask: Annotated[
        str | None, make_file_option("An image that is not 0 on the pixels to use.")
    ] = None,
    spacing: Annotated[
        str | None,
        make_model_option("The voxel size along each axis; by default NIfTI's.", metavar="X,Y,Z"),
    ] = None,
    size: Annotated[
        int | None,
        make_model_option("The number of segments; by default 2.", "-k", min=1, metavar="N"),
    ] = None,
    smoothing: Annotated[
        float | None,
        make_model_option("The Potts prior strength; by default 1.", min=0, metavar="X"),
    ] = None,
    bias_field: Annotated[
        bool, make_model_option("Fit a smooth multiplicative field.", "--bias-field")
    ] = False,
    bias_stiffness: Annotated[
        float | None,
        make_model_option("Larger values give a smoother field; by default 1.", metavar="X"),
    ] = None,
    family: Annotated[
        str | None,
        make_model_option("auto (the default), gaussian, student_t, poisson, ...", metavar="NAME"),
    ] = None,
    covariance: Annotated[
        str | None,
        make_model_option(
            "full (the default), diag, tied, spherical or an mclust code.", metavar="NAME"
        ),
    ] = None,
    channel_axis: Annotated[
        int | None,
        make_model_option("By default a last axis of 4 or fewer, or a fourth.", metavar="N"),
    ] = None,
    saved: Annotated[
        str | None,
        make_model_option("Apply this saved model, instead of fitting.", "--model", metavar="FILE"),
    ] = None,
    fit_options: FitOptions,
) -> None:
    """Divide an image or a volume into segments of similar colour."""
    from softcount.io.images import get_image_format
    from softcount.io.model_data.loading import LoadedInput
    from softcount.io.source import open_source

    check_output_paths(
        [output, overlay, bias_output, save, report], [image, mask, saved], files_only=True
    )
    if output:
        get_image_format(output, lossless=True)
    for path in filter(None, (overlay, bias_output)):
        get_image_format(path)
    if (bias_output or bias_stiffness is not None) and not (bias_field or saved):
        raise DataError("--bias-output and --bias-stiffness require --bias-field")
    pixels = sc.read_image(source := open_source(image))
    fit_params = drop_unset(
        mask=sc.read_image(mask) if mask else None, spacing=spacing.split(",") if spacing else None
    )
    settings = fit_options.get_settings() | drop_unset(
        n_segments=size,
        family=_parse_family(family, covariance),
        smoothing=smoothing,
        bias_field=bias_field or None,
        bias_stiffness=bias_stiffness,
        channel_axis=channel_axis,
    )

    def write_images(model: "sc.Segmenter", labels: "Array") -> None:
        if output:
            sc.write_labels(labels, output)
        if overlay:
            sc.write_image(model.overlay(pixels, labels), overlay)
        if bias_output:
            field = model.estimate_bias_field(pixels, **fit_params) if saved else model.bias_field_
            sc.write_image(field, bias_output)

    if saved:
        if settings.keys() - {"n_jobs"} or save or report:
            raise DataError(
                "--model fits nothing, so it takes only --mask, --spacing, -o, --overlay, "
                "--bias-output and --jobs"
            )
        model = cast("sc.Segmenter", load_model(saved, "overlay", fit_options.jobs))
        write_images(model, model.predict(pixels, **fit_params))
        print_model(model, json)
        return
    model = sc.Segmenter(**settings)
    try:
        fit_and_write_outputs(
            model, LoadedInput(pixels, fit_params, source), OutputOptions(save, report, json=json)
        )
    finally:  # The labels are written even after Ctrl-C or a closed pipe.
        if model.is_fitted:
            if model.result_.stop_reason == "interrupted" and (output or overlay):
                output, overlay = (path and get_unfinished_path(path) for path in (output, overlay))
                paths = " and ".join(filter(None, (output, overlay)))
                print_diagnostic("interrupted", f"the unfinished labels are written to {paths}")
            write_images(model, model.labels_)


def _parse_family(name: str | None, covariance: str | None) -> Any:
    from softcount.families.registry import make_family

    if covariance is None:
        return name
    if not hasattr(
        make_family(name := "gaussian" if name in (None, "auto") else name), "covariance"
    ):
        raise DataError(f"the {name} family takes no --covariance")
    return make_family(name, covariance=covariance)
