"""Numba compilation: on first use, for one signature, without the GIL, cached on disk."""

import threading
from collections.abc import Callable
from functools import wraps
from typing import Any

import numba
from numba import types


def reads(dtype: Any, ndim: int) -> Any:
    """The type of an array argument that is only read. Any strides, so views share one build."""
    return types.Array(dtype, ndim, "A", readonly=True)


def writes(dtype: Any, ndim: int) -> Any:
    """The type of an array argument that is written."""
    return types.Array(dtype, ndim, "A")


def compiled(*argument_types: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Decorator for a function that Python calls.

    Numba's cache notices edits to the function's own file only. After editing a helper in another
    file, delete the ``__pycache__`` folders.
    """

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        lock = threading.Lock()
        built = None

        @wraps(function)
        def call(*arguments: Any) -> Any:
            nonlocal built
            if built is None:
                with lock:
                    built = built or _build(function, argument_types)
            return built(*arguments)

        return call

    return decorate


def helper(function: Callable[..., Any]) -> Any:
    """Decorator for a small function that only compiled code calls.

    It counts no references, so it must not return an array: that would be freed twice.
    """
    return numba.njit(function, error_model="numpy", forceinline=True, _nrt=False)


def _build(function: Callable[..., Any], argument_types: tuple[Any, ...]) -> Any:
    options = {"nogil": True, "error_model": "numpy"}
    try:
        built = numba.njit(function, cache=True, **options)
    except RuntimeError:  # neither the install nor the user's cache folder is writable
        built = numba.njit(function, **options)
    built.compile(argument_types)
    built.disable_compile()
    return built
