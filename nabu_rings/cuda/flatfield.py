"""Flat-field, -log and exp on the device, so that a slab is uploaded as raw integers."""

from typing import Any

import numpy as np

from ..methods.backend import Array, is_on_device
from ..methods.flatfield import Conversion, as_stored
from .runtime import cp, launch, stack
from .transfer import download, upload

THREADS = 256
C_TYPES = {np.dtype(np.uint16): "unsigned short", np.dtype(np.float32): "float"}


class CudaConversion(Conversion):
    """A `Conversion` on the back end's device. `raw` and `out` can be there or on the host."""

    def __init__(self, backend: Any, *arguments: Any) -> None:
        self.backend = backend
        with backend.activate():
            super().__init__(*arguments)

    def finish(self, level: float | None) -> None:
        with self.backend.activate():
            super().finish(level)
            if self._work is not self.out:
                download(as_stored(self._work)[0], as_stored(self.out)[0])

    def _to_attenuation(self) -> tuple[Array, np.ndarray]:
        field, raw, work = self.field, self.raw, self.out
        if not is_on_device(raw):
            stored, is_sinograms = as_stored(raw)
            raw = upload(stored, raw.dtype).swapaxes(0, int(is_sinograms))
        if not is_on_device(work):
            stored, is_sinograms = as_stored(work)
            work = cp.empty(stored.shape, np.float32).swapaxes(0, int(is_sinograms))
        self._work = work
        frame_step, z_step, _ = (np.int64(stride // raw.itemsize) for stride in raw.strides)
        self._arguments = (
            *(raw, z_step, frame_step, cp.asarray(self.order), self.n_used),
            *(cp.asarray(field.beams), len(field.beams), cp.asarray(field.darks), len(field.darks)),
            *(cp.asarray(field.per_frame), len(field.eigen_flats), field.take_log),
            *(stack(work.swapaxes(0, 1)), raw.shape[2]),
        )
        return work, self._launch("to_attenuation", cp.asarray(field.eigen_flats))

    def _to_intensity(self, level: float) -> np.ndarray:
        return self._launch("to_intensity", float(self.field.faint), float(level))

    def _fill(self, rows: np.ndarray) -> None:
        if len(rows):
            self.backend.fill(self.sinos[int(rows[0]) : int(rows[-1]) + 1])

    def _launch(self, kernel: str, *settings: Any) -> np.ndarray:
        counts = cp.zeros(self.raw.shape[1], np.uint64)
        arguments = *self._arguments, counts, *settings
        grid, raw_type = (len(self.order), len(counts)), C_TYPES[self.raw.dtype]
        launch(f"flatfield.cu:{kernel}", grid, (THREADS,), *arguments, RAW=raw_type)
        return download(counts).astype(np.int64)


def take_log(sinos: Array, level: float) -> None:
    """Replace a stack by ``-log(sinos / level)``, or by NaN where there is no logarithm."""
    _on_each_line("take_log", sinos, level)


def take_exp(sinos: Array, level: float) -> None:
    """Replace a stack by ``level * exp(-sinos)``, kept positive and finite."""
    _on_each_line("to_transmission", sinos, level)


def _on_each_line(kernel: str, sinos: Array, level: float) -> None:
    n_z, n_angles, n_x = sinos.shape
    launch(f"flatfield.cu:{kernel}", (n_angles, n_z), (THREADS,), stack(sinos), n_x, float(level))
