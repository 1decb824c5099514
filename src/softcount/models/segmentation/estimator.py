"""The `Segmenter` estimator."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np

from softcount.core.parameter_space import Fixed
from softcount.core.types import Array, PathLike
from softcount.core.validation import check_argument, check_non_negative, check_positive
from softcount.data.encoded import EncodedData
from softcount.data.geometry import attach_geometry
from softcount.data.inputs import FitInputs
from softcount.engine.em import OnStep
from softcount.engine.strategy import FitStrategy
from softcount.families.product import ProductEmission
from softcount.families.registry import FamilySetting, is_auto
from softcount.latent.potts import PottsProcess
from softcount.models.components.estimator import ComponentEstimator
from softcount.models.components.model import Supervision
from softcount.models.components.summary import format_component_count
from softcount.models.segmentation.bias import check_scalable, estimate_log_bias, estimate_log_gain
from softcount.models.segmentation.data import ChannelAxis, ImageInputs
from softcount.models.segmentation.lattice import MASKED_LABEL
from softcount.models.segmentation.model import PottsModel
from softcount.models.segmentation.strategy import make_strategy
from softcount.models.specs import FitProblem, InputSpec
from softcount.runtime.threads import use_threads

if TYPE_CHECKING:
    from softcount.models.drawing import Picture


@dataclass(eq=False, repr=False)
class Segmenter(ComponentEstimator[PottsModel]):
    """Divide an image or a volume into K segments: a mixture of pixels with a Potts prior.

    With smoothing, `log_likelihood` and the criteria derived from it are the mean-field lower
    bound. It can compare fits with equal `n_segments` and `smoothing`, but cannot select either.

    Parameters
    ----------
    n_segments : int, default 2
    family : "auto", family, name or dict, default "auto"
        The distribution of the channels of a pixel, which are the columns 0, 1, ....
        "auto" is Gaussian or, if a few pixels are gross outliers, Student's t.
    smoothing : float, default 1
        The penalty, in nats, for each pair of neighbours in different segments. With 0, the model
        is a `Mixture`.
    bias_field : bool, default False
        Whether a smooth positive field multiplies the image, as in MRI or under uneven light.
        Each image has its own field. The family must be Gaussian or Student's t.
    bias_stiffness : float, default 1
        Multiplies the penalty on the curvature of the field's logarithm.
    channel_axis : int, None or "auto", default "auto"
        "auto" is the last of four axes, or the last of three if its length is at most 4.
    {settings}
        `tol` is 1e-4 by default.

    Attributes
    ----------
    labels_ : ndarray
        The result of `predict` for the training image. It is not saved.
    bias_field_ : ndarray
        With `bias_field`, the result of `estimate_bias_field` for it. It is not saved.
    """

    n_segments: int = 2
    family: FamilySetting = "auto"
    _: KW_ONLY
    smoothing: float = 1.0
    bias_field: bool = False
    bias_stiffness: float = 1.0
    channel_axis: ChannelAxis = "auto"
    tol: float = 1e-4

    input_spec = InputSpec(
        "array",
        fit_params=("mask", "spacing"),
        size_setting="n_segments",
        has_exact_likelihood=False,
        predicts_probabilities=True,
    )

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        mask: Any = None,
        spacing: Any = None,
        on_step: OnStep | None = None,
        checkpoint: PathLike | None = None,
    ) -> Self:
        """Fit the segments by mean-field EM, and label the pixels.

        Parameters
        ----------
        X : array with 2 or 3 spatial axes, and optionally a channel axis; or a nibabel image
            A NaN pixel is missing, and still receives a label. A masked pixel of a masked array is
            treated as outside `mask`.
        y : ignored
        mask : array with the spatial shape of `X`, optional
            True for the pixels to use. The others have no neighbours, and the label -1.
        spacing : array with an entry for each spatial axis, optional
            The distance between adjacent pixels; by default, that of a NIfTI image. `smoothing`
            applies to the nearest neighbours, and decreases in inverse proportion to the distance.
        on_step : callable, optional
            Called with the parameters and the objective after each iteration.
        checkpoint : path, optional
            A file that records the progress of the fit, from which an interrupted fit resumes.

        Returns
        -------
        self

        Raises
        ------
        DataError
            If the image or the mask is invalid, or has too few distinct values for `n_segments`.
        """
        is_y_ignorable = y is None or np.ndim(y) < 2
        check_argument(is_y_ignorable, "y", "an image", "omitted (pass a mask as mask=)")
        self._validate_settings()
        dataset = self._open_dataset(X, {"mask": mask, "spacing": spacing})
        inputs = self._remove_bias(cast(ImageInputs, dataset.inputs), self.n_segments)
        self._run_fit(inputs, {}, on_step, checkpoint)
        # The posteriors of the fit depend on its path. A saved model gives those inferred here.
        corrected, posteriors, lower_bound = self._run_mean_field(inputs)
        if any(self._params[name] is not value for name, value in self._predictive_params.items()):
            lower_bound = self.log_likelihood(inputs)
        self._replace_log_likelihood(lower_bound)
        self.labels_ = _to_label_image(inputs, posteriors)
        if self.bias_field:
            self.bias_field_ = _to_field_image(corrected)
        return self

    def fit_predict(self, X: Any, y: Any = None, **fit_params: Any) -> Array:
        """Call `fit` with these arguments, and return `labels_`."""
        return self.fit(X, y, **fit_params).labels_

    def predict(self, X: Any, *, mask: Any = None, spacing: Any = None) -> Array:
        """Predict the segment of each pixel.

        Parameters
        ----------
        X, mask, spacing
            As for `fit`.

        Returns
        -------
        ndarray of int, with the spatial shape of `X`
            -1 outside the mask.
        """
        inputs, posteriors, _ = self._run_mean_field(X, mask=mask, spacing=spacing)
        return _to_label_image(inputs, posteriors)

    def predict_proba(self, X: Any, **fit_params: Any) -> Array:
        """Compute the mean-field posterior of each segment at each pixel.

        Parameters
        ----------
        X, **fit_params
            As for `fit`.

        Returns
        -------
        ndarray of shape (*spatial_shape, n_segments)
            0 outside the mask.
        """
        inputs, posteriors, _ = self._run_mean_field(X, **fit_params)
        return inputs.to_image(posteriors.T, 0.0)

    def estimate_bias_field(self, X: Any, **fit_params: Any) -> Array:
        """Estimate the field by which `predict` divides an image.

        Parameters
        ----------
        X, **fit_params
            As for `fit`.

        Returns
        -------
        ndarray with the spatial shape of `X`
            Positive, and extrapolated outside the mask. 1 if `bias_field` is false.
        """
        return _to_field_image(self._correct_inputs(self.read_inputs(X, **fit_params)))

    def overlay(self, X: Any, labels: Array | None = None) -> Array:
        """Render the image in greyscale, tinted by segment and with the boundaries drawn.

        Parameters
        ----------
        X : array
            As for `fit`.
        labels : ndarray of int, with the spatial shape of `X`, optional
            By default, the result of `predict`.

        Returns
        -------
        ndarray of uint8 of shape (*spatial_shape, 3)
        """
        from softcount.models.segmentation.plots import make_overlay

        inputs = self._read_inputs(X)
        labels = self.predict(inputs) if labels is None else labels
        overlay = make_overlay(inputs.raw_input, np.asarray(labels), self._model.n_components)
        return attach_geometry(overlay, inputs.geometry)

    def pictures(self, X: Any = None, **fit_params: Any) -> list["Picture"]:
        from softcount.models.components.categorical_plots import make_categorical_pictures
        from softcount.models.components.numeric_plots import make_numeric_pictures
        from softcount.models.segmentation.plots import make_image_pictures

        profiles = self._make_profiles()
        pictures = [*make_numeric_pictures(profiles, None), *make_categorical_pictures(profiles)]
        if X is None:
            return pictures
        inputs = self._read_inputs(X, **fit_params)
        inputs = self._remove_bias(inputs, segment_count := self._model.n_components)
        labels = np.asarray(self.predict(inputs))
        return [*make_image_pictures(inputs, labels, segment_count), *pictures]

    def _validate_settings(self) -> None:
        super()._validate_settings()
        check_non_negative("smoothing", self.smoothing)
        is_boolean = isinstance(self.bias_field, bool | np.bool_)
        check_argument(is_boolean, "bias_field", self.bias_field, "True or False")
        check_positive("bias_stiffness", self.bias_stiffness)
        expected = "'accelerated' or 'plain' for an image"
        check_argument(self.algorithm != "online", "algorithm", self.algorithm, expected)

    def _read_inputs(self, X: Any, **fit_params: Any) -> ImageInputs:
        if isinstance(X, ImageInputs):  # Reuses the lattice, which is expensive to build.
            return X
        mask, spacing = fit_params.get("mask"), fit_params.get("spacing")
        return ImageInputs.from_image(X, mask, self.channel_axis, spacing)

    def _remove_bias(self, inputs: ImageInputs, segment_count: int) -> ImageInputs:
        """Divide by the field up to a constant factor, for which no fitted model is needed."""
        if not self.bias_field or inputs.log_bias is not None:
            return inputs
        with use_threads(self.n_jobs):
            return inputs.remove_bias(estimate_log_bias(inputs, segment_count, self.bias_stiffness))

    def _correct_inputs(self, inputs: FitInputs) -> ImageInputs:
        """Divide by the field, scaled so that the pixels match the fitted segments."""
        inputs = self._remove_bias(cast(ImageInputs, inputs), self._model.n_components)
        if inputs.log_bias is None:
            return inputs
        log_gain = estimate_log_gain(
            self._model, self._params, inputs, super()._encode_inputs(inputs)
        )
        return inputs.remove_bias(inputs.log_bias + log_gain)

    def _prepare_refit(self, inputs: FitInputs) -> FitProblem[PottsModel]:
        return super()._prepare_refit(self._correct_inputs(inputs))

    def _encode_inputs(self, inputs: FitInputs) -> EncodedData:
        return self._encode_corrected(self._correct_inputs(inputs))

    def _encode_corrected(self, inputs: ImageInputs) -> EncodedData:
        data = super()._encode_inputs(inputs)
        if inputs.log_bias is None:
            return data
        # The Jacobian of the division makes the likelihood that of the original pixels.
        observed_counts = np.isfinite(inputs.pixel_values).sum(axis=1)
        log_bias = inputs.log_bias.take(inputs.lattice.pixel_indices)
        return replace(data, log_offsets=-observed_counts * log_bias)

    def _resolve_family(self, inputs: FitInputs) -> FamilySetting:
        return "gaussian" if is_auto(self.family) else self.family  # Integer pixels are numbers.

    def _make_model(
        self,
        size: int,
        emission: ProductEmission,
        init: Mapping[str, object] | None,
        fixed: Fixed,
        supervision: Supervision,
    ) -> PottsModel:
        expected = "numeric or categorical for an image"
        check_argument(not emission.has_open_vocabulary, "family", "words", expected)
        if self.bias_field:
            check_scalable(emission)
        return PottsModel(PottsProcess(size, float(self.smoothing)), emission, init, fixed)

    def _make_strategy(self, model: PottsModel) -> FitStrategy:
        return make_strategy(model)

    def _run_mean_field(self, X: Any, **fit_params: Any) -> tuple[ImageInputs, Array, float]:
        """Return the corrected image, the posteriors (K, n_pixels) and their lower bound."""
        with use_threads(self.n_jobs):
            inputs = self._correct_inputs(self.read_inputs(X, **fit_params))
            data = self._encode_corrected(inputs)
            posteriors, bound = self._model.run_mean_field(self._predictive_params, data)
        return inputs, posteriors, bound + _sum_log_offsets(data)

    def _compute_log_likelihood(self, data: EncodedData) -> tuple[float, float]:
        bound = self._model.run_mean_field(self._params, data)[1]
        return bound + _sum_log_offsets(data), data.total_weight

    def _title(self) -> str:
        segments = format_component_count(self._make_profiles())
        title = f"Segmentation into {segments}, smoothing {self._model.latent.smoothing:g}"
        return f"{title}, with a bias field" if self.bias_field else title


def _to_label_image(inputs: ImageInputs, posteriors: Array) -> Array:
    return inputs.to_image(posteriors.argmax(axis=0), MASKED_LABEL)


def _to_field_image(inputs: ImageInputs) -> Array:
    field = np.ones(inputs.lattice.shape) if inputs.log_bias is None else np.exp(inputs.log_bias)
    return attach_geometry(field, inputs.geometry)


def _sum_log_offsets(data: EncodedData) -> float:
    return 0.0 if data.log_offsets is None else float(data.log_offsets.sum())
