"""The sinogram mean on CUDA."""

from typing import Any

import numpy as np

from ..methods.backend import Array
from ..methods.mean import Cutoff, SinoMeanDeringer
from ..methods.padding import source_columns
from .backend import CudaBackend, batch_bytes, in_batches
from .profiles import RUN, column_means, remove_stripes
from .runtime import blocks, cp


class CudaSinoMeanDeringer(SinoMeanDeringer):
    """`SinoMeanDeringer` on a GPU.

    Parameters
    ----------
    cuda_options
        ``device_id`` and ``stream``. By default, the current device and the caller's stream.
    """

    def __init__(
        self,
        sinos_shape: tuple[int, ...],
        mode: str = "subtract",
        filter_cutoff: tuple[Cutoff, Cutoff] | None = None,
        padding_mode: str = "edge",
        fft_num_threads: int | None = None,
        cuda_options: dict[str, Any] | None = None,
    ) -> None:
        backend = CudaBackend(cuda_options)
        super().__init__(sinos_shape, mode, filter_cutoff, padding_mode, fft_num_threads)
        self.backend = backend
        if self.spectrum is not None:
            columns = source_columns(self.n_x, self.padding, self.padding_mode)
            with backend.activate():
                self._spectrum = cp.asarray(self.spectrum)
                self._columns, self._is_copied = cp.asarray(columns), cp.asarray(columns >= 0)

    def scratch_bytes(self, n_z: int) -> int:
        return batch_bytes(n_z, self._bytes_a_sinogram())

    def _bytes_a_sinogram(self) -> int:
        return super()._bytes_a_sinogram() + 4 * blocks(self.n_angles, RUN) * self.n_x

    def _correct(self, source: Array, target: Array) -> Array:
        return in_batches(self._remove_profiles, source, target, self._bytes_a_sinogram())

    def _remove_profiles(self, source: Array, target: Array, skipped: Array) -> None:
        profiles = self._profiles(column_means(source, skipped)).astype(np.float32, order="C")
        remove_stripes(source, target, profiles[:, None], skipped, self.mode == "divide")

    def _band_of(self, means: Array) -> Array:
        if self.spectrum is None:
            return means
        padded = means.take(self._columns, axis=1) * self._is_copied
        band = cp.fft.irfft(cp.fft.rfft(padded) * self._spectrum, self.fft_size)
        return band[:, self.padding[0] : self.padding[0] + self.n_x]
