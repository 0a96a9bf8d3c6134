"""Fast ring artefact removal for tomography, on CPU and CUDA."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .errors import BackendError, InputError, NonFiniteWarning, OptionError, RingsError
from .threads import get_num_threads, set_num_threads

if TYPE_CHECKING:
    from .io.opening import open_scan
    from .io.scan import Scan
    from .methods.auto import AutoDeringer
    from .methods.mean import SinoMeanDeringer
    from .methods.munch import MunchDeringer
    from .methods.vo import VoDeringer
    from .methods.wavelets_median import WaveletsMedianDeringer
    from .pipeline.arrays import remove_rings
    from .pipeline.files import correct_file

__version__ = "0.1.0"
__all__ = [
    "AutoDeringer",
    "BackendError",
    "InputError",
    "MunchDeringer",
    "NonFiniteWarning",
    "OptionError",
    "RingsError",
    "Scan",
    "SinoMeanDeringer",
    "VoDeringer",
    "WaveletsMedianDeringer",
    "correct_file",
    "get_num_threads",
    "open_scan",
    "remove_rings",
    "set_num_threads",
]

# Imported on first use, so that the command line starts without NumPy or Numba.
_MODULE_OF = {
    "AutoDeringer": ".methods.auto",
    "MunchDeringer": ".methods.munch",
    "Scan": ".io.scan",
    "SinoMeanDeringer": ".methods.mean",
    "VoDeringer": ".methods.vo",
    "WaveletsMedianDeringer": ".methods.wavelets_median",
    "correct_file": ".pipeline.files",
    "open_scan": ".io.opening",
    "remove_rings": ".pipeline.arrays",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULE_OF[name], __name__), name)


def __dir__() -> list[str]:
    return __all__
