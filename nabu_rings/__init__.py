"""Fast ring artefact removal for tomography, on CPU and CUDA."""

from typing import TYPE_CHECKING

from .errors import (
    BackendError,
    BackendWarning,
    DataKindWarning,
    InputError,
    NonFiniteWarning,
    NoRingsWarning,
    OptionError,
    OutputError,
    RingsError,
)
from .lazy import lazy_exports
from .threads import get_num_threads, set_num_threads

if TYPE_CHECKING:
    from .api.batch import correct_files
    from .api.compare import compare
    from .api.correct import correct_file
    from .api.slices import correct_slices
    from .batch.results import ScanResult
    from .io.opening import open_scan
    from .io.scan import Scan
    from .methods.auto import AutoDeringer
    from .methods.base import Deringer
    from .methods.mean import SinoMeanDeringer
    from .methods.munch import MunchDeringer
    from .methods.raven import RavenDeringer
    from .methods.titarenko import TitarenkoDeringer
    from .methods.vo import VoDeringer
    from .methods.vsnr import VSNRDeringer
    from .methods.wavelets_median import WaveletsMedianDeringer
    from .pipeline.arrays import remove_rings
    from .pipeline.files.run import Correction
    from .pipeline.slices import remove_rings_from_slices
    from .pipeline.table import Method, register_method
    from .report.comparison import Comparison

__version__ = "0.2.0"
__all__ = [
    "AutoDeringer",
    "BackendError",
    "BackendWarning",
    "Comparison",
    "Correction",
    "DataKindWarning",
    "Deringer",
    "InputError",
    "Method",
    "MunchDeringer",
    "NoRingsWarning",
    "NonFiniteWarning",
    "OptionError",
    "OutputError",
    "RavenDeringer",
    "RingsError",
    "Scan",
    "ScanResult",
    "SinoMeanDeringer",
    "TitarenkoDeringer",
    "VSNRDeringer",
    "VoDeringer",
    "WaveletsMedianDeringer",
    "compare",
    "correct_file",
    "correct_files",
    "correct_slices",
    "get_num_threads",
    "open_scan",
    "register_method",
    "remove_rings",
    "remove_rings_from_slices",
    "set_num_threads",
]

# Imported on first use, so that the command line starts without NumPy or Numba.
_MODULE_OF = {
    "AutoDeringer": ".methods.auto",
    "Comparison": ".report.comparison",
    "Correction": ".pipeline.files.run",
    "Deringer": ".methods.base",
    "Method": ".pipeline.table",
    "MunchDeringer": ".methods.munch",
    "RavenDeringer": ".methods.raven",
    "Scan": ".io.scan",
    "ScanResult": ".batch.results",
    "SinoMeanDeringer": ".methods.mean",
    "TitarenkoDeringer": ".methods.titarenko",
    "VSNRDeringer": ".methods.vsnr",
    "VoDeringer": ".methods.vo",
    "WaveletsMedianDeringer": ".methods.wavelets_median",
    "compare": ".api.compare",
    "correct_file": ".api.correct",
    "correct_files": ".api.batch",
    "correct_slices": ".api.slices",
    "open_scan": ".io.opening",
    "register_method": ".pipeline.table",
    "remove_rings": ".pipeline.arrays",
    "remove_rings_from_slices": ".pipeline.slices",
}
__getattr__, __dir__ = lazy_exports(__name__, _MODULE_OF)
