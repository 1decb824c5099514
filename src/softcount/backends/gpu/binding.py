"""Selection of the device and of the evaluator for a model."""

from collections.abc import Callable, Mapping

import torch
import triton

from softcount.backends.base import ComponentEvaluator
from softcount.backends.gpu.evaluator import DENSITY_FACTORIES
from softcount.backends.gpu.markov import GpuMarkovEvaluator
from softcount.backends.gpu.mixture import GpuMixtureEvaluator
from softcount.core.errors import ArgumentError, Option
from softcount.core.formatting import format_list
from softcount.latent.base import (
    IndependentForm,
    LatentForm,
    LogitMarkovForm,
    LogitMixtureForm,
    MarkovForm,
    SemiMarkovForm,
)

_EVALUATOR_TYPES: Mapping[type[LatentForm], Callable[..., ComponentEvaluator]] = {
    IndependentForm: GpuMixtureEvaluator,
    MarkovForm: GpuMarkovEvaluator,
}
_UNSUPPORTED_FORMS: Mapping[type[LatentForm], str] = {
    LogitMarkovForm: "an HMM with a formula for its transitions or its start",
    LogitMixtureForm: "a mixture with groups or with a formula for its weights",
    SemiMarkovForm: "an HMM with durations",
}
_USE_CPU_ADVICE = ("; set ", Option("device", "cpu"))


def resolve_device(name: str) -> torch.device:
    """Return the device "cuda" or "cuda:N", or the host if Triton's interpreter is enabled.

    Raises
    ------
    ArgumentError
        If there is no such device.
    """
    if triton.knobs.runtime.interpret:
        return torch.device("cpu")
    option = Option("device", name)
    if torch.version.cuda is None:
        raise ArgumentError(option, f" needs a CUDA build of PyTorch, not {torch.__version__}")
    if not (device_count := torch.cuda.device_count()):
        raise ArgumentError(option, " needs an NVIDIA GPU and its driver, but PyTorch finds none")
    index = int(name.partition(":")[2] or torch.cuda.current_device())
    if index >= device_count:
        raise ArgumentError(option, f" does not exist; the last GPU is cuda:{device_count - 1}")
    return torch.device("cuda", index)


def bind_to_device(
    host_evaluator: ComponentEvaluator, device_name: str, precision: str
) -> ComponentEvaluator:
    """Make the evaluator of the same model and data on a GPU.

    Parameters
    ----------
    host_evaluator : ComponentEvaluator
    device_name : str
    precision : {"float64", "float32"}

    Returns
    -------
    ComponentEvaluator

    Raises
    ------
    ArgumentError
        If the device is unavailable, or the model has a part that only the CPU evaluates.
    """
    model = host_evaluator.model
    device, latent, emission = resolve_device(device_name), model.latent, model.emission
    if latent.form_type not in _EVALUATOR_TYPES:
        description = _UNSUPPORTED_FORMS.get(latent.form_type, type(latent).__name__)
        raise ArgumentError(f"{description} does not run on a GPU", *_USE_CPU_ADVICE)
    densities = emission.make_densities(emission.get_default_params(latent.n_states))
    for group, density in zip(emission.groups, densities, strict=True):
        if type(density) not in DENSITY_FACTORIES:
            raise ArgumentError(
                f"the {group.family.name} family of column {format_list(group.columns)} does not "
                "run on a GPU",
                *_USE_CPU_ADVICE,
            )
    return _EVALUATOR_TYPES[latent.form_type](host_evaluator, device, getattr(torch, precision))
