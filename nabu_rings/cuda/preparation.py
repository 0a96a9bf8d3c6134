"""Flat-field, -log and exp on the device, so that a slab goes up as the file's raw integers."""

from typing import Any

import numpy as np

from ..methods.backend import Array
from .runtime import cp, launch, stack
from .transfer import empty_pinned

THREADS = 256
C_TYPES = {np.dtype(np.uint16): "unsigned short", np.dtype(np.float32): "float"}


class CudaPreparation:
    """The twin of `nabu_rings.pipeline.preparation.CpuPreparation`, on the current device."""

    def __init__(self, order: np.ndarray, take_log: bool) -> None:
        self.order = cp.asarray(order.astype(np.int32))
        self.take_log = take_log

    def host_buffer(self, size: int, dtype: Any) -> np.ndarray:
        return empty_pinned((size,), dtype)

    def buffer_bytes(self, n_bytes: int) -> int:
        """CuPy's pool of pinned memory rounds up to a power of two."""
        return 1 << (n_bytes - 1).bit_length()

    def free_bytes(self) -> int:
        """On the device, counting what CuPy's pool holds idle, and any limit set on that pool."""
        pool = cp.get_default_memory_pool()
        free = cp.cuda.runtime.memGetInfo()[0] + pool.free_bytes()
        return int(min(free, pool.get_limit() - pool.used_bytes()) if pool.get_limit() else free)

    def to_attenuation(
        self, raw: np.ndarray, references: Any, out: np.ndarray
    ) -> tuple[Array, np.ndarray]:
        n_angles, n_rows, n_x = raw.shape
        source, attenuation = _empty_like(raw), _empty_like(out)
        _as_stored(source).set(_as_stored(raw))
        frame_step, z_step, _ = (np.int64(stride // raw.itemsize) for stride in source.strides)
        n_invalid = cp.zeros(n_rows, np.uint64)
        launch(
            "preparation.cu:to_attenuation",
            (n_angles, n_rows),
            (THREADS,),
            *(source, z_step, frame_step, self.order),
            *(cp.asarray(references.beams), len(references.beams), cp.asarray(references.beam_at)),
            *(cp.asarray(references.darks), len(references.darks), cp.asarray(references.dark_at)),
            *(self.take_log, stack(attenuation.swapaxes(0, 1)), n_x, n_invalid),
            RAW=C_TYPES[raw.dtype],
        )
        return attenuation, n_invalid.get().astype(np.int64)

    def finish(self, slab: Array, level: float | None, out: np.ndarray) -> None:
        n_angles, n_rows, n_x = slab.shape
        if level is not None:
            arguments = stack(slab.swapaxes(0, 1)), n_x, float(level)
            launch("preparation.cu:to_transmission", (n_angles, n_rows), (THREADS,), *arguments)
        _as_stored(slab).get(out=_as_stored(out))


def _as_stored(slab: Array) -> Array:
    return slab if slab.flags.c_contiguous else slab.swapaxes(0, 1)


def _empty_like(slab: np.ndarray) -> Array:
    """On the device, in the same layout."""
    stored = cp.empty(_as_stored(slab).shape, slab.dtype)
    return stored if slab.flags.c_contiguous else stored.swapaxes(0, 1)
