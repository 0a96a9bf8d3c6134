"""Running the methods on arrays, files and clusters, and inside other programs' pipelines."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .nabu_adapter import use_in_nabu
    from .stage import RingsStage

__all__ = ["RingsStage", "use_in_nabu"]

# Imported on first use, so that the command line starts without NumPy or Numba.
_MODULE_OF = {"RingsStage": ".stage", "use_in_nabu": ".nabu_adapter"}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULE_OF[name], __name__), name)


def __dir__() -> list[str]:
    return __all__
