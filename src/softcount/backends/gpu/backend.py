"""The entry point of the GPU back end. It imports PyTorch only when a model is bound to data."""

from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

from softcount.backends.base import ComponentSpec
from softcount.backends.cpu.backend import CpuBackend
from softcount.data.encoded import EncodedData
from softcount.latent.base import LatentForm


@dataclass(frozen=True)
class GpuBackend(CpuBackend):
    """Runs E-steps and per-row inference on a GPU. Plots and imputed values use the host.

    Parameters
    ----------
    device : str
        "cuda" or "cuda:N".
    precision : {"float64", "float32"}
    """

    device: str
    precision: str

    def bind(self, model: ComponentSpec[LatentForm], data: EncodedData) -> Any:
        if missing := [name for name in ("torch", "triton") if find_spec(name) is None]:
            raise ImportError(
                f"device={self.device!r} needs {' and '.join(missing)}. In your clone of "
                'softcount, run: pip install ".[gpu]"'
            )
        from softcount.backends.gpu.binding import bind_to_device

        return bind_to_device(super().bind(model, data), self.device, self.precision)
