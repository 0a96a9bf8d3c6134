"""The CUDA deringers. Importing this needs neither CuPy nor a device; making one does."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .runtime import can_use_cuda_deringer

if TYPE_CHECKING:
    from .auto import CudaAutoDeringer
    from .mean import CudaSinoMeanDeringer
    from .munch import CudaMunchDeringer
    from .vo import CudaVoDeringer
    from .wavelets_median import CudaWaveletsMedianDeringer

__all__ = [
    "CudaAutoDeringer",
    "CudaMunchDeringer",
    "CudaSinoMeanDeringer",
    "CudaVoDeringer",
    "CudaWaveletsMedianDeringer",
    "can_use_cuda_deringer",
]

# Imported on first use, so that asking whether CUDA can run does not import the methods.
_MODULE_OF = {
    "CudaAutoDeringer": ".auto",
    "CudaMunchDeringer": ".munch",
    "CudaSinoMeanDeringer": ".mean",
    "CudaVoDeringer": ".vo",
    "CudaWaveletsMedianDeringer": ".wavelets_median",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULE_OF[name], __name__), name)


def __dir__() -> list[str]:
    return __all__
