"""The `Tomography` estimator."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from softcount.core.errors import DataError, Option, issue_warning
from softcount.core.types import Array, Params, PathLike
from softcount.core.validation import (
    check_argument,
    check_choice,
    check_integer,
    check_positive,
    to_float_array,
)
from softcount.data.dataset import Dataset
from softcount.data.schema import Schema
from softcount.data.state import State, get_field, get_list
from softcount.engine.em import OnStep
from softcount.models.estimator import Estimator
from softcount.models.specs import FitProblem, InputSpec
from softcount.models.summary import Section
from softcount.models.tomography.data import ProjectionData
from softcount.models.tomography.geometry import (
    GEOMETRY_FIELDS,
    Geometry,
    check_angles_are_degrees,
)
from softcount.models.tomography.inputs import (
    SystemLike,
    TomographyInputs,
    check_training_inputs,
    collect_warnings,
    make_projection_data,
    parse_image_shape,
    validate_counts,
)
from softcount.models.tomography.model import TomographyModel
from softcount.models.tomography.problem import make_problem
from softcount.runtime.threads import use_threads

if TYPE_CHECKING:
    from softcount.models.drawing import Picture


@dataclass(eq=False, repr=False)
class Tomography(Estimator[TomographyModel, TomographyInputs, ProjectionData]):
    """Reconstruction of an image from Poisson counts, by MLEM or ordered-subsets EM.

    The mean count of a bin is ``attenuation * (system @ image) + background``.

    Parameters
    ----------
    shape : int or tuple of int, optional
        The shape of the image, or of each slice; one number is a square that spans the detector.
        By default, there is a pixel for each bin or, with a `system`, the image has one axis.
    n_subsets : int, default 1
        Each iteration takes a step on this many subsets of the views in turn, for as long as that
        increases the likelihood. With `early_stopping`, it is a maximum: low counts use fewer.
    early_stopping : bool, default True
        Stop when an iteration would increase the prediction error on held-out counts. If False, or
        with `tol=0`, the fit approaches the maximum-likelihood image, which is noisy. With a
        `prior`, stop when an iteration gains under 5e-6 in log posterior for each bin.
    prior : {None, "tv"}, default None
        "tv" maximizes the posterior density under an edge-preserving total-variation prior.
    prior_strength : float or "auto", default "auto"
        The weight of `prior`, relative to the noise level. "auto" selects it by cross-validation.
    {settings}

    Attributes
    ----------
    image_ : ndarray
        Written as NIfTI, its voxels have the width `pixel_size`.
    prior_strength_ : float, ndarray of shape (n_slices,) or None
    centre_offset_ : float or None
    unseen_ : ndarray of bool, with the shape of `image_`
        The pixels that contribute to no bin. They are 0, or retain their `init` value.
    """

    shape: int | Sequence[int] | None = None
    _: KW_ONLY
    n_subsets: int = 1
    early_stopping: bool = True
    prior: Literal["tv"] | None = None
    prior_strength: float | Literal["auto"] = "auto"

    input_spec = InputSpec(
        "array",
        fit_params=(
            "angles",
            *GEOMETRY_FIELDS,
            "system",
            "attenuation",
            "attenuation_map",
            "background",
        ),
    )

    def fit(
        self,
        X: ArrayLike,
        y: None = None,
        *,
        angles: ArrayLike | None = None,
        pixel_size: float | None = None,
        bin_size: float | None = None,
        centre_offset: float | Literal["auto"] | None = None,
        system: SystemLike | None = None,
        attenuation: ArrayLike | None = None,
        attenuation_map: ArrayLike | None = None,
        background: ArrayLike | None = None,
        on_step: OnStep | None = None,
        checkpoint: PathLike | None = None,
    ) -> Self:
        """Reconstruct the image.

        Parameters
        ----------
        X : array-like of shape ([n_slices,] n_bins, n_angles), or of any shape with `system`
            The counts, with NaN where missing. Subsets are taken along the last axis.
        y : None
        angles : array-like of shape (n_angles,), optional
            In degrees. By default, evenly spaced from 0 up to but excluding 180.
        pixel_size, bin_size : float, optional
            The widths of a pixel and of a bin. If one is omitted, the image spans the detector.
            If both are, a bin has width 1.
        centre_offset : float or "auto", optional
            The displacement of the axis of rotation from bin ``n_bins // 2``, in bins. "auto"
            estimates it from the centroids of the views.
        system : matrix, sparse matrix or LinearOperator of shape (X.size, n_pixels), optional
            The weight of each flattened pixel in each flattened bin. It replaces `ParallelBeam`.
        attenuation : float or array-like with the shape of `X`, optional
            The fraction of its emissions that each bin records.
        attenuation_map : array-like with the shape of the image, optional
            Linear attenuation coefficients, per unit of `pixel_size`. As in PET, `attenuation` is
            multiplied by the exponential of minus their line integrals.
        background : float or array-like with the shape of `X`, optional
            The mean count of scattered and random events in each bin.
        on_step, checkpoint : optional
            As for `softcount.em`.

        Returns
        -------
        self

        Raises
        ------
        DataError
            If a value is invalid, the shapes are inconsistent, or `y` is passed.
        """
        if y is not None:
            raise DataError("fit(X, y) would ignore y; pass it as angles= or system=")
        fit_params = {
            "angles": angles,
            "pixel_size": pixel_size,
            "bin_size": bin_size,
            "centre_offset": centre_offset,
            "system": system,
            "attenuation_map": attenuation_map,
            "attenuation": attenuation,
            "background": background,
        }
        return self._run_fit(X, fit_params, on_step, checkpoint)

    @classmethod
    def from_params(
        cls, params: Mapping[str, ArrayLike], angles: ArrayLike | None = None, **settings: Any
    ) -> Self:
        """Create a model from a known image.

        Parameters
        ----------
        params : mapping of str to array-like
            With the single key "image".
        angles : array-like of shape (n_angles,), optional
            The default angles of the methods that take counts, in degrees.
        **settings
            Arguments of the constructor.

        Returns
        -------
        Tomography
        """
        estimator = cls(**settings)
        structure: State = {"angles": angles, "needs": [], "unseen": []}
        model = estimator._restore_model(Schema(), structure, dict(params))
        return estimator._set_initialized_model(Schema(), model)

    def expected_counts(self, X: ArrayLike, **fit_params: object) -> Array:
        """Compute the mean count of each bin under `image_`.

        Parameters
        ----------
        X, **fit_params
            As for `fit`. The geometry defaults to that of the fit. `system`, `attenuation`,
            `attenuation_map` and `background` are not stored, so they are required if the fit used
            them.

        Returns
        -------
        ndarray with the shape of `X`
            NaN where the count is missing.
        """
        with use_threads(self.n_jobs):
            _, data = self.encode_inputs(X, **fit_params)
            means = data.compute_expected_counts(self._params["image"])
        return np.where(data.observed_mask, means, np.nan)

    def pictures(self, X: ArrayLike | None = None, **fit_params: object) -> list["Picture"]:
        """Return panels of the image and, if the counts `X` are passed, of their residuals."""
        from softcount.models.tomography.plots import make_image_picture, make_residual_picture

        pictures = [make_image_picture(self._params["image"], self._model.uncovered_mask)]
        if X is not None:
            pictures.append(
                make_residual_picture(validate_counts(X), self.expected_counts(X, **fit_params))
            )
        return pictures

    def _validate_settings(self) -> None:
        super()._validate_settings()
        expected = "'accelerated' or 'plain' (n_subsets replaces online EM)"
        check_argument(self.algorithm != "online", "algorithm", self.algorithm, expected)
        check_integer("n_subsets", self.n_subsets)
        check_choice("early_stopping", self.early_stopping, (True, False))
        check_choice("prior", self.prior, (None, "tv"))
        if self.prior_strength != "auto":
            check_positive("prior_strength", self.prior_strength)
            expected = "'auto' unless a prior is set"
            check_argument(bool(self.prior), "prior_strength", self.prior_strength, expected)

    def _read_inputs(self, X: ArrayLike, **fit_params: Any) -> TomographyInputs:
        geometry = Geometry(*(fit_params.pop(name, None) for name in ("angles", *GEOMETRY_FIELDS)))
        if geometry.angles is not None:
            check_angles_are_degrees(geometry.angles)
        return TomographyInputs(validate_counts(X), geometry, **fit_params)

    def _prepare_fit(self, dataset: Dataset[TomographyInputs]) -> FitProblem[TomographyModel]:
        inputs = dataset.inputs
        data = make_projection_data(inputs, parse_image_shape(self.shape))
        check_training_inputs(inputs, data)
        data, warnings = data.drop_unexplained_counts()
        if self.n_subsets > (n_views := data.counts.shape[-1]):
            raise DataError(
                Option("n_subsets"),
                f" must be at most the number of views, {n_views}, not {self.n_subsets}",
            )
        model = TomographyModel(
            data.uncovered_mask,
            Geometry.from_system(data.system),
            inputs.correction_names,
            self.init,
            self.fixed,
        )
        stops_early = self.early_stopping and self.tol > 0
        strength = self.prior_strength if self.prior else None
        problem = make_problem(
            model, data, self.n_subsets, stops_early, strength, self.random_state
        )
        notes = warnings + collect_warnings(inputs, data)
        return replace(problem, notes=notes, n_parameters=model.count_free_params())

    def _serialize_structure(self) -> State:
        model = self._model
        return {
            **vars(model.geometry),
            "prior_strength": model.prior_strength,
            "needs": model.correction_names,
            "unseen": np.flatnonzero(model.uncovered_mask),
        }

    def _restore_model(self, schema: Schema, structure: State, params: State) -> TomographyModel:
        image = np.atleast_1d(to_float_array("image", get_field(params, "image")))
        uncovered_indices = to_float_array("unseen", get_field(structure, "unseen"))
        model = TomographyModel(
            np.isin(np.arange(image.size), uncovered_indices).reshape(image.shape),
            Geometry.from_state(structure),
            get_list(structure, "needs", str),
            params,
        )
        if (strength := structure.get("prior_strength")) is not None:
            model.prior_strength = to_float_array("prior_strength", strength)[()]
        return model

    def to_public_params(self, params: Params) -> Params:
        """Attach the pixel size to the image."""
        return {"image": self._model.geometry.attach_pixel_size(params["image"])}

    def _set_fitted_attributes(self) -> None:
        self.unseen_ = self._model.uncovered_mask
        self.prior_strength_ = self._model.prior_strength
        self.centre_offset_ = self._model.geometry.centre_offset

    def _encode_inputs(self, inputs: TomographyInputs) -> ProjectionData:
        model = self._model
        for name in model.correction_names:
            if name not in inputs.correction_names:
                raise DataError(
                    "this model was fitted with ", Option(name), "; pass it for these counts too"
                )
        if inputs.system is None:
            inputs = replace(inputs, geometry=inputs.geometry.fill_defaults(model.geometry))
            if inputs.geometry.angles is None:
                raise DataError(
                    "this model stores no angles; pass ", Option("system"), " or ", Option("angles")
                )
        data = make_projection_data(inputs, model.image_shape)
        if data.image_shape != model.image_shape:
            raise DataError(
                f"the counts are a stack of {len(data.counts)} sinograms, but the image has shape "
                f"{model.image_shape}"
            )
        data, warnings = data.drop_unexplained_counts()
        for warning in warnings:
            issue_warning(warning)
        return data

    def _compute_log_likelihood(self, data: ProjectionData) -> tuple[float, float]:
        return self._model.e_step(self._params, data)[1], self._model.n_observations(data)

    def _title(self) -> str:
        return f"Reconstruction of {' × '.join(map(str, self._model.image_shape))} pixels"

    def _sections(self) -> list[Section]:
        covered_pixels = pd.Series(self._params["image"][~self._model.uncovered_mask])
        table = covered_pixels.agg(["count", "min", "median", "max", "sum"]).to_frame("value")
        sections = [Section("image", "Image", table, "Statistics of the pixels that a bin covers.")]
        if (geometry := self._model.geometry).angles is not None:
            values = {name: getattr(geometry, name) for name in GEOMETRY_FIELDS}
            table = pd.Series({"n_angles": np.size(geometry.angles), **values}).to_frame("value")
            caption = "The sizes are in the unit of length of the image, and the offset is in bins."
            sections.append(Section("geometry", "Geometry", table, caption))
        if (strength := self._model.prior_strength) is not None:
            table = pd.DataFrame({"strength": np.atleast_1d(strength)}).rename_axis("slice")
            sections.append(Section("prior", "Prior", table, "Total variation in each slice."))
        return sections
