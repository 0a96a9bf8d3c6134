"""The base of the CUDA classes that add nothing to the options of their CPU class."""

import inspect
from functools import cache
from typing import Any

import numpy as np

from ..methods.base import Deringer
from .backend import CudaBackend
from .runtime import cp


class OnCuda(Deringer):
    """A mixin, placed before a CPU class. It adds `cuda_options`, and uploads the `tables`."""

    def __init__(
        self,
        sinos_shape: tuple[int, ...],
        *arguments: Any,
        cuda_options: dict[str, Any] | None = None,
        **options: Any,
    ) -> None:
        if len(arguments) == len(_cpu_defaults(type(self))) + 1:  # it may be the last of these
            arguments, cuda_options = arguments[:-1], arguments[-1]
        backend = CudaBackend(cuda_options)
        self.cuda_options = cuda_options
        super().__init__(sinos_shape, *arguments, **options)
        self.backend = backend
        with backend.activate():
            for name in self.tables:
                setattr(self, name, _uploaded(getattr(self, name)))

    @classmethod
    @cache
    def option_defaults(cls) -> dict[str, Any]:
        if "arguments" not in inspect.signature(cls.__init__).parameters:
            return super().option_defaults()
        return _cpu_defaults(cls) | {"cuda_options": None}


def _cpu_defaults(cls: type[Any]) -> dict[str, Any]:
    cpu: Any = next(base for base in cls.__mro__ if not issubclass(base, OnCuda))
    return cpu.option_defaults()


def _uploaded(value: Any) -> Any:
    """Return `value` with each array in it, also inside lists and named tuples, on the device."""
    if isinstance(value, np.ndarray):
        return cp.asarray(value)
    if isinstance(value, list):
        return list(map(_uploaded, value))
    return type(value)(*map(_uploaded, value)) if hasattr(value, "_fields") else value
