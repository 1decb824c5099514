"""Selection of a back end from the `device` and `precision` settings."""

import re

from softcount.backends.base import Backend
from softcount.backends.cpu.backend import CpuBackend
from softcount.backends.gpu.backend import GpuBackend
from softcount.core.validation import check_argument, check_choice

_CPU_BACKEND = CpuBackend()


def get_backend(device: str = "cpu", precision: str = "float64") -> Backend:
    """Return the back end for these settings, without checking that the device exists.

    Parameters
    ----------
    device : "cpu", "cuda" or "cuda:N", default "cpu"
    precision : {"float64", "float32"}, default "float64"

    Returns
    -------
    Backend

    Raises
    ------
    ArgumentError
        If a setting is invalid, or float32 is requested for the CPU.
    """
    if isinstance(device, str) and device == "cpu":
        check_argument(precision == "float64", "precision", precision, "'float64' on the CPU")
        return _CPU_BACKEND
    is_cuda = re.fullmatch(r"cuda(:[0-9]{1,4})?", str(device)) is not None
    check_argument(is_cuda, "device", device, "'cpu', 'cuda' or 'cuda:N'")
    check_choice("precision", precision, ("float64", "float32"))
    return GpuBackend(str(device), precision)
