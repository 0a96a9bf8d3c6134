"""The classic methods on CUDA, other than Vo's.

Each takes the options of its CPU class, and `cuda_options`: a dict with ``device_id`` and
``stream``. By default they are the current device and the caller's stream.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from ..methods.backend import Array
from ..methods.mean import SinoMeanDeringer
from ..methods.munch import MunchDeringer
from ..methods.raven import RavenDeringer
from ..methods.titarenko import TitarenkoDeringer
from ..methods.vsnr import BETA, VSNRDeringer
from ..methods.wavelets_median import WaveletsMedianDeringer, middle_ranks
from . import fft
from .on_cuda import OnCuda
from .operations import transpose
from .runtime import cp, launch, stack
from .sort import sort_lines
from .wavelets import CudaWavelets

THREADS = 256
_CHECKED = {"levels": 2, "padding": True}
VKFFT_CHECK_OPTIONS = (_CHECKED | {"algorithm": "direct", "fft_backend": "vkfft"},)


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
        self.fft_backend = fft.checked_library(fft_backend)
        self._fft_plans = lru_cache(maxsize=64)(fft.make_plans)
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
        return self._mix_levels(rows, self._mixes)

    def _stripes_in(self, details: Array, level: int) -> Array:
        n_z, n_angles, n_x = details.shape
        if n_angles == 1:  # nothing but the mean, which is removed whole
            return details
        lines = transpose(details).reshape(n_z * n_x, n_angles)
        shares = self.removed_shares[level]
        spectra = cp.empty((len(lines), len(shares)), np.complex64)
        stream = cp.cuda.get_current_stream().ptr
        forward, inverse = self._fft_plans(self.fft_backend, *lines.shape, stream)
        forward(lines, spectra)
        arguments = (spectra, len(shares), shares, 1 / n_angles)
        launch("damping.cu:keep_removed_share", (len(lines),), (THREADS,), *arguments)
        inverse(spectra, lines)
        return transpose(lines.reshape(n_z, n_x, n_angles), details)


class CudaWaveletsMedianDeringer(CudaWavelets, WaveletsMedianDeringer):
    """`WaveletsMedianDeringer` on a GPU. It also takes ``cuda_options``."""

    self_check_options = (_CHECKED,)

    def _stripes_in(self, details: Array, level: int) -> Array:
        ranked, _ = sort_lines(transpose(details))
        lower, upper = (ranked[:, None, :, rank] for rank in middle_ranks(details.shape[1]))
        return (lower + upper) / 2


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
