"""A self-contained HTML page, built from the summary and the pictures of a model."""

import base64
import io
import threading
from typing import Any, Literal, Protocol, runtime_checkable

from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from matplotlib import rc_context, rcParams

from softcount import __version__
from softcount.analysis.selection import Selection
from softcount.analysis.selection_plot import make_size_picture
from softcount.analysis.standard_errors import compute_default_errors
from softcount.core.atomic_write import open_atomic
from softcount.core.formatting import escape_and_truncate
from softcount.core.types import PathLike
from softcount.core.validation import check_argument
from softcount.models.drawing import Picture
from softcount.models.summary import Summary, SupportsTableErrors
from softcount.report.convergence import make_convergence_picture
from softcount.report.fit import make_fit_sections
from softcount.report.residuals import make_residual_pictures
from softcount.report.selection import make_size_section

# The browser renders the text, because it has fonts for every script. A fixed hash salt makes the
# output reproducible.
_SVG_SETTINGS: Any = {"svg.fonttype": "none", "svg.hashsalt": "softcount", "text.usetex": False}
# Matplotlib measures a missing glyph with this font, and warns unless the font is listed.
_FALLBACK_FONT = "Last Resort High-Efficiency"
_rc_params_lock = threading.Lock()  # Overlapping `rc_context` blocks would not restore the values.


@runtime_checkable
class SupportsReport(Protocol):
    """An estimator, or any other object that has a summary and pictures."""

    def summary(self) -> Summary:
        """Return the fit statistics and the tables."""

    def pictures(self, X: Any, /) -> list[Picture]:
        """Return the pictures of the model over the data `X`, which may be None."""


def write_report(
    model_or_selection: SupportsReport | Selection,
    X: Any,
    path: PathLike,
    *,
    errors: SupportsTableErrors | Literal["auto"] | None = "auto",
    **fit_params: Any,
) -> None:
    """Write an HTML page that describes a fit. It has no scripts and no external resources.

    Parameters
    ----------
    model_or_selection : estimator, or the result of `select`
        A selection, or its best model, adds the comparison of sizes.
    X : data or None
        The data over which to draw the model. With None, the pictures show the model alone.
    path : str or path-like
        The file is replaced atomically.
    errors : "auto", None, or the result of `compute_standard_errors` or `bootstrap`
        The standard errors to show. "auto" computes them if `X` is the training data and the model
        is small enough.
    **fit_params
        The arguments that accompany `X` in `fit`, such as `labels`, `groups` or `sample_weight`.

    Raises
    ------
    TypeError
        If `model_or_selection` is neither a model nor a selection.
    """
    if isinstance(model_or_selection, Selection):
        model: SupportsReport = model_or_selection.best
        size_table, criterion = model_or_selection.table, model_or_selection.criterion
    elif isinstance(model_or_selection, SupportsReport):
        model = model_or_selection
        size_table, criterion = getattr(model, "selection_", None), None
    else:
        type_name = type(model_or_selection).__name__
        raise TypeError(f"write_report takes a model or a selection, not {type_name}")
    summary = model.summary()
    if errors == "auto":
        errors = compute_default_errors(model, X, **fit_params)
    if errors is not None:
        is_valid = isinstance(errors, SupportsTableErrors)
        check_argument(is_valid, "errors", errors, "'auto', None or computed standard errors")
        summary = summary.with_errors(errors, model)
    size_section, search_pictures = None, []
    if size_table is not None:
        size_section = make_size_section(size_table, criterion)
        search_pictures.append(make_size_picture(size_table, criterion))
    if (result := getattr(model, "result_", None)) is not None:
        search_pictures.append(make_convergence_picture(result))
    page = _load_template().render(
        summary=summary,
        pictures=model.pictures(X, **fit_params) + make_residual_pictures(model, X, fit_params),
        fit_sections=make_fit_sections(model, X, fit_params),
        size_section=size_section,
        search_pictures=search_pictures,
        version=__version__,
    )
    with open_atomic(path) as stream:
        stream.write(page)


def _load_template() -> Template:
    environment = Environment(
        loader=PackageLoader("softcount.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"escape_controls": escape_and_truncate, "to_data_uri": _to_data_uri}
    return environment.get_template("page.html")


def _to_data_uri(picture: Picture) -> str:
    image = io.BytesIO()
    with _rc_params_lock, rc_context(_SVG_SETTINGS):
        rcParams["font.family"] = [*rcParams["font.family"], _FALLBACK_FONT]
        picture.figure().savefig(image, format="svg", dpi=150, metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"
