"""The mixin that turns a CPU class into its CUDA class."""

import inspect
from functools import cache
from typing import Any

import numpy as np

from ..methods.base import Deringer
from .backend import CudaBackend
from .runtime import cp


class OnCuda(Deringer):
    """Placed before a CPU class, it adds `cuda_options` and uploads the `tables`."""

    def __init__(
        self, sinos_shape: Any, *arguments: Any, cuda_options: Any = None, **options: Any
    ) -> None:
        if len(arguments) == len(self.cpu_class().option_defaults()) + 1:  # it is the last of these
            arguments, cuda_options = arguments[:-1], arguments[-1]
        backend, self.cuda_options = CudaBackend(cuda_options), cuda_options
        super().__init__(sinos_shape, *arguments, **options)
        self.backend = backend
        with backend.activate():
            for name in self.tables:
                setattr(self, name, _uploaded(getattr(self, name)))

    @classmethod
    def cpu_class(cls) -> Any:
        return next(base for base in cls.__mro__ if not issubclass(base, OnCuda))

    @classmethod
    @cache
    def option_defaults(cls) -> dict[str, Any]:
        if "arguments" not in inspect.signature(cls.__init__).parameters:
            return super().option_defaults()
        return cls.cpu_class().option_defaults() | {"cuda_options": None}


def _uploaded(value: Any) -> Any:
    """Return `value` with each array in it, also inside lists and named tuples, on the device."""
    if isinstance(value, np.ndarray):
        return cp.asarray(value)
    if isinstance(value, list):
        return list(map(_uploaded, value))
    return type(value)(*map(_uploaded, value)) if hasattr(value, "_fields") else value
