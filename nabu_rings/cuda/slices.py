"""Ring removal from slices on CUDA, in batches as large as the scratch memory allows."""

import numpy as np

from ..cpu import polar
from ..methods.backend import Array
from ..methods.slices import Axis, SliceDeringer
from .backend import OnCuda
from .runtime import NULL, blocks, cp, launch

THREADS = 128
MACROS = {
    name: getattr(polar, name)
    for name in ("STEP", "ARC_STEP", "MAX_POINTS", "ATAN_A", "ATAN_B", "ATAN_C", "DITHER")
}


class CudaSliceDeringer(OnCuda, SliceDeringer):
    """`SliceDeringer` on a GPU. It also takes ``cuda_options``, by keyword."""

    self_check_options = ({"axis": Axis((20.3, 17.6), (20.31, 17.61), 2, seam=0.7)},)

    def _find_unmasked(self, images: Array) -> Array:
        n_z, n_y, n_x = images.shape
        limits = cp.empty((n_z, n_y, 2), np.int32)
        _launch("find_unmasked", (n_y, 1, n_z), images, n_y, n_x, limits)
        return limits

    def _sample_diameters(self, images: Array, limits: Array, at: Array, out: Array) -> None:
        counts = out.shape[::-1]
        _launch("sample_diameters", counts, *self._placed(images, limits, at), counts[0], out)

    def _subtract_diameters(self, images: Array, limits: Array, at: Array, *rest: Array) -> None:
        rings, bounds, dither, out = rest
        settings = rings, *rings.shape[1:], bounds, dither if dither.size else NULL
        counts = images[0].size, 1, len(images)
        _launch("subtract_diameters", counts, *self._placed(images, limits, at), *settings, out)

    def _placed(self, images: Array, limits: Array, at: np.ndarray) -> tuple[object, ...]:
        return images, *images.shape[1:], limits, cp.asarray(at, np.float32), self.axis.seam


def _launch(kernel: str, counts: tuple[int, ...], *arguments: object) -> None:
    grid = (blocks(counts[0], THREADS), *counts[1:])
    launch(f"polar.cu:{kernel}", grid, (THREADS,), *arguments, **MACROS)
