"""Batched real FFTs along contiguous lines, on cuFFT or VkFFT. Neither direction is normalised."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np

from .. import validation
from ..errors import BackendError
from ..methods.backend import Array
from .runtime import cp

# scikit-cuda wrapped cuFFT, and nabu's configuration calls CuPy's wrapper "cupy".
_LIBRARY_OF = {"cufft": "cufft", "cupy": "cufft", "skcuda": "cufft", "vkfft": "vkfft"}

Transform = Callable[[Array, Array], object]


def checked_library(fft_backend: Any) -> str:
    library = _LIBRARY_OF[validation.one_of("fft_backend", fft_backend, _LIBRARY_OF)]
    if library == "vkfft":
        try:
            import_module("pyvkfft.cuda")
        except (ImportError, OSError) as error:
            raise BackendError(
                f"fft_backend='vkfft' needs pyvkfft built for CUDA ({error}):"
                " install it with `pip install pyvkfft`, or use fft_backend='cufft'"
            ) from error
    return library


def make_plans(library: str, n_lines: int, length: int, stream: int) -> tuple[Transform, Transform]:
    """Return ``forward(lines, spectra)`` and ``inverse(spectra, lines)`` for the current stream.

    `stream` is its address, for the caller's cache. The inverse may overwrite its input.
    """
    if library == "vkfft":
        app = import_module("pyvkfft.cuda").VkFFTApp(
            (n_lines, length),
            np.float32,
            ndim=1,
            inplace=False,
            norm=0,
            r2c=True,
            stream=cp.cuda.get_current_stream(),
        )
        return app.fft, app.ifft
    cufft, plan = cp.cuda.cufft, import_module("cupyx.scipy.fft").get_fft_plan
    # The arrays only tell it the type and the number of lines.
    forward = plan(cp.empty((n_lines, 1), np.float32), (length,), (1,), "R2C")
    inverse = plan(cp.empty((n_lines, 1), np.complex64), (length,), (1,), "C2R")
    return (
        lambda lines, spectra: forward.fft(lines, spectra, cufft.CUFFT_FORWARD),
        lambda spectra, lines: inverse.fft(spectra, lines, cufft.CUFFT_INVERSE),
    )
