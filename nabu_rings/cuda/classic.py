"""The classic methods on CUDA, other than Vo's.

Each takes the options of its CPU class, and `cuda_options`: a dict with ``device_id`` and
``stream``. By default they are the current device and the caller's stream.
"""

from collections.abc import Sequence
from functools import lru_cache, partial
from importlib import import_module
from typing import Any

import numpy as np

from .. import validation
from ..errors import BackendError
from ..methods.backend import Array
from ..methods.munch import MunchDeringer
from ..methods.padding import source_columns
from ..methods.profiles import SinoMeanDeringer, TitarenkoDeringer
from ..methods.raven import RavenDeringer
from ..methods.vsnr import BETA, VSNRDeringer
from ..methods.wavelets import WaveletsDeringer, WaveletsMedianDeringer
from .backend import OnCuda
from .operations import transpose
from .runtime import blocks, cp, empty, launch, stack
from .sort import sort_lines

THREADS = 256
# scikit-cuda wrapped cuFFT, and nabu's configuration calls CuPy's wrapper "cupy".
_LIBRARY_OF = {"cufft": "cufft", "cupy": "cufft", "skcuda": "cufft", "vkfft": "vkfft"}
_CHECKED = {"levels": 2, "padding": True}
VKFFT_CHECK_OPTIONS = (_CHECKED | {"algorithm": "direct", "fft_backend": "vkfft"},)


class CudaWavelets(OnCuda, WaveletsDeringer):
    """A mixin, placed before a subclass of `WaveletsDeringer`."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        filters = np.dtype([("taps", np.float32, self.analysis_taps.shape)])
        self._analysis = np.array((self.analysis_taps,), filters)  # passed to kernels by value
        self._synthesis = np.array((self.synthesis_taps,), filters)
        with self.backend.activate():
            self._columns = cp.asarray(source_columns(self.n_x, self.padding, self.padding_mode))

    def _halve_angles(self, sinos: Array) -> Array:
        n_z, n_angles, n_x = sinos.shape
        low = empty(n_z, blocks(n_angles, 2), n_x)
        self._on_rows("halve_angles", low, stack(sinos), n_angles, n_x, self._analysis, stack(low))
        return low

    def _double_angles(self, halved: Array, n_angles: int) -> Array:
        n_z, n_low, n_x = halved.shape
        sinos, low = empty(n_z, n_angles, n_x), stack(halved)
        self._on_rows("double_angles", sinos, low, n_low, n_x, self._synthesis, stack(sinos))
        return sinos

    def _analyse_x(self, rows: Array, level: int) -> tuple[Array, Array]:
        rows = rows if level else self._padded(rows)
        n_z, n_rows, n_x = rows.shape
        low, high = (empty(n_z, n_rows, blocks(n_x, 2)) for _ in range(2))
        self._on_rows("analyse_x", rows, stack(rows), n_x, self._analysis, stack(low), stack(high))
        return low, high

    def _synthesise_x(self, smooth: Array, details: Array, level: int) -> Array:
        n_x = self.level_shapes[level][1]
        kept = slice(0, n_x) if level else self.unpadded
        rows = empty(*smooth.shape[:2], kept.stop - kept.start)
        bands = (stack(smooth), stack(details), n_x, self._synthesis)
        self._on_rows("synthesise_x", rows, *bands, kept.start, kept.stop, stack(rows))
        return rows

    def _padded(self, rows: Array) -> Array:
        if self.padding == (0, 0):
            return rows
        padded = empty(*rows.shape[:2], len(self._columns))
        arguments = (stack(rows), self._columns, len(self._columns), stack(padded))
        launch("padding.cu:pad_columns", (rows.shape[1], len(rows)), (THREADS,), *arguments)
        return padded

    def _on_rows(self, name: str, rows: Array, *arguments: Any, grid: Any = None) -> None:
        grid, n_taps = grid or (rows.shape[1], len(rows)), self.analysis_taps.shape[1]
        launch(f"wavelets.cu:{name}", grid, (THREADS,), *arguments, TAPS=n_taps)


class CudaMunchDeringer(CudaWavelets, MunchDeringer):
    """`MunchDeringer` on a GPU.

    `fft_backend` is for the direct path: ``"cufft"`` (also called ``"cupy"`` and ``"skcuda"``) or
    ``"vkfft"``.
    """

    self_check_options: Sequence[dict[str, Any]] = (_CHECKED, _CHECKED | {"algorithm": "direct"})

    def __init__(
        self,
        sinos_shape: Any,
        sigma: Any = 1.0,
        levels: int | None = None,
        wname: str = "db15",
        padding: bool | tuple[int, int] | None = None,
        padding_mode: str = "edge",
        algorithm: str = "auto",
        fft_backend: str = "cufft",
        cuda_options: dict[str, Any] | None = None,
    ) -> None:
        options = sigma, levels, wname, padding, padding_mode, algorithm
        super().__init__(sinos_shape, *options, cuda_options=cuda_options)
        self.fft_backend = checked_library(fft_backend)
        self._fft_plans = lru_cache(maxsize=64)(make_plans)
        if self.modes is not None:
            with self.backend.activate():
                self._mixes = cp.asarray(np.stack([mix.weights for mix in self.mixes]))
        elif self.fft_backend != "cufft":
            self.self_check_options = VKFFT_CHECK_OPTIONS

    def _correct_batch(self, source: Array, target: Array, skipped: Array) -> None:
        try:
            super()._correct_batch(source, target, skipped)
        except MemoryError:
            self._fft_plans.cache_clear()  # a smaller batch needs their memory, and other plans
            raise

    def _mix_details(self, rows: Array) -> Array:
        """Take three launches, however many levels there are."""
        rows, levels, kept, mixes = self._padded(rows), self.levels, self.unpadded, self._mixes
        n_z, n_rows, n_x = rows.shape
        width = sum(shape[1] for shape in self.level_shapes[1:])
        smooth, details, mixed = (empty(n_z, n_rows, width) for _ in range(3))
        result = empty(n_z, n_rows, self.n_x)
        bands = (stack(smooth), stack(details))
        self._on_rows("analyse_levels", rows, stack(rows), n_x, levels, self._analysis, *bands)
        grid = (blocks(width, THREADS), n_rows // mixes.shape[-1], n_z)
        given = (stack(details), n_rows, n_x, levels, mixes)
        self._on_rows("mix_levels", rows, *given, stack(mixed), grid=grid)
        inputs = (stack(mixed), n_x, levels, self._synthesis, stack(smooth))
        self._on_rows("synthesise_levels", rows, *inputs, kept.start, kept.stop, stack(result))
        return result

    def _stripes_in(self, details: Array, level: int) -> Array:
        n_z, n_angles, n_x = details.shape
        if n_angles == 1:  # nothing but the mean, which is removed whole
            return details
        lines = transpose(details).reshape(n_z * n_x, n_angles)
        spectra = cp.empty((len(lines), n_angles // 2 + 1), np.complex64)
        stream = cp.cuda.get_current_stream().ptr
        forward, inverse = self._fft_plans(self.fft_backend, *lines.shape, stream)
        forward(lines, spectra)
        arguments = (spectra, spectra.shape[1], self.shares[level], 1 / n_angles)
        launch("damping.cu:keep_removed_share", (len(lines),), (THREADS,), *arguments)
        inverse(spectra, lines)
        return transpose(lines.reshape(n_z, n_x, n_angles), details)


class CudaWaveletsMedianDeringer(CudaWavelets, WaveletsMedianDeringer):
    """`WaveletsMedianDeringer` on a GPU. It also takes ``cuda_options``."""

    self_check_options = (_CHECKED,)

    def _stripes_in(self, details: Array, level: int) -> Array:
        ranked, _ = sort_lines(transpose(details))
        n = details.shape[1]
        return (ranked[:, None, :, (n - 1) // 2] + ranked[:, None, :, n // 2]) / 2


class CudaSinoMeanDeringer(OnCuda, SinoMeanDeringer):
    """`SinoMeanDeringer` on a GPU. It also takes ``cuda_options``."""

    self_check_options = ({"filter_cutoff": (0, 3)}, {"filter_cutoff": (0, 3), "mode": "divide"})


class CudaTitarenkoDeringer(OnCuda, TitarenkoDeringer):
    """`TitarenkoDeringer` on a GPU. It also takes ``cuda_options``."""


class CudaRavenDeringer(OnCuda, RavenDeringer):
    """`RavenDeringer` on a GPU. It also takes ``cuda_options``."""


class CudaVSNRDeringer(OnCuda, VSNRDeringer):
    """`VSNRDeringer` on a GPU. It also takes ``cuda_options``."""

    # The stacks with many angles use the modes, and the other the FFT.
    self_check_options = ({"maxit": 5},)

    def _update_dual(self, images: Array, dual_x: Array, dual_y: Array) -> None:
        n_z, n_angles, n_x = images.shape
        image, dual, grid = stack(images), (stack(dual_x), stack(dual_y)), (n_angles, n_z)
        launch("total_variation.cu:update_dual", grid, (THREADS,), image, n_x, 1 / BETA, *dual)
        launch("total_variation.cu:minus_divergence", grid, (THREADS,), *dual, n_x, image)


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


def make_plans(library: str, n_lines: int, length: int, stream: int) -> tuple[Any, Any]:
    """Return ``forward(lines, spectra)`` and ``inverse(spectra, lines)`` for the current stream.

    `stream` is its address, for the caller's cache. The inverse may overwrite its input.
    Neither is normalised.
    """
    if library == "vkfft":
        plan = partial(import_module("pyvkfft.cuda").VkFFTApp, (n_lines, length), np.float32)
        app = plan(ndim=1, inplace=False, norm=0, r2c=True, stream=cp.cuda.get_current_stream())
        return app.fft, app.ifft
    cufft, plan = cp.cuda.cufft, import_module("cupyx.scipy.fft").get_fft_plan
    # The arrays only tell it the type and the number of lines.
    forward = plan(cp.empty((n_lines, 1), np.float32), (length,), (1,), "R2C")
    inverse = plan(cp.empty((n_lines, 1), np.complex64), (length,), (1,), "C2R")
    return (
        lambda lines, spectra: forward.fft(lines, spectra, cufft.CUFFT_FORWARD),
        lambda spectra, lines: inverse.fft(spectra, lines, cufft.CUFFT_INVERSE),
    )
