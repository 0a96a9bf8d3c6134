"""The method with nothing to tune, on CUDA.

The passes over the data and the fit of the stripes run on the device, and the inspection runs on
the host. The fit takes as many tiles at once as its memory allows, in the same number of launches.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from ..cpu import auto_fit, auto_passes
from ..methods.auto import AutoDeringer, stripes, tiles
from ..methods.auto.operations import NO_DRIFT, Operations, SparseRows, Tables
from ..methods.auto.sampling import N_BINS
from ..methods.backend import Array
from ..threads import parallel_map
from . import backend
from .runtime import NULL, blocks, cp, empty, launch, stack

THREADS = 128
CG_PARTS = 64  # blocks of threads that share one map
MIN_SPIKES = 2**16  # that there is room for at the first try
DEVICE_SHARE = 2  # a tile needs this many times its memory on the host: its bands are not fused
WIDE_BYTES = 520  # for each of the detector's pixels, if all wide tiles are in one batch
_LIMITS = "MAX_LIGHT_EXPONENT", "MIN_STRAY_SHARE", "MAX_STRAY_SHARE", "NOISY_SHARE"
MACROS: dict[str, Any] = {name: f"({getattr(auto_passes, name):e}f)" for name in _LIMITS} | {
    "BLOCK": THREADS,
    "MAX_BINS": N_BINS,
    "MIN_DIVISOR": f"{auto_fit.MIN_DIVISOR:e}f",
}
_VECTORS = np.dtype([(f"vector_{i}", np.uint64) for i in range(6)])


class CudaAutoDeringer(AutoDeringer):
    """`AutoDeringer` on a GPU. The maps of what it did are on the host.

    Parameters
    ----------
    cuda_options
        ``device_id`` and ``stream``. By default, the current device and the caller's stream.
    """

    # Other options need no other kernel. With `protect`, rounding alone could fail the check.
    self_check_options = ({}, {"zingers": True})

    def __init__(
        self,
        sinos_shape: tuple[int, ...],
        angles: Any = None,
        data_kind: str = "auto",
        cuda_options: dict[str, Any] | None = None,
        *,
        air_level: float | None = None,
        strength: float = 1.0,
        axis: float | None = None,
        protect: Any = None,
        bad_pixels: Any = None,
        zingers: bool | None = None,
        defects_from: Any = None,
    ) -> None:
        on_cuda = backend.CudaBackend(cuda_options)
        super().__init__(
            sinos_shape,
            angles,
            data_kind,
            air_level=air_level,
            strength=strength,
            axis=axis,
            protect=protect,
            bad_pixels=bad_pixels,
            zingers=zingers,
            defects_from=defects_from,
        )
        self.backend = on_cuda

    def scratch_bytes(self, n_z: int) -> int:
        rows, line = tiles.tile_rows(max(n_z, 1)), 4 * self.n_x
        tile = DEVICE_SHARE * stripes.TILE_BYTES * len(rows[0]) * self.n_x
        fitting = max(tile * min(len(rows), _batch_size(tile)), WIDE_BYTES * n_z * self.n_x)
        copies = 3 * self.n_angles * line * min(n_z, self._chunk_rows() + 16)
        return max(fitting, copies + self.summary_bytes(n_z)) + 4000 * line + 2**22

    def _operations(self) -> Operations:
        return _operations_of(cp.cuda.runtime.getDevice(), cp.ndarray)


def _batch_size(tile_bytes: int) -> int:
    return max(1, backend.SCRATCH_BYTES // tile_bytes)


class CudaOperations(Operations):
    """The operations on the current device and stream."""

    xp = cp

    def upload(self, array: np.ndarray) -> Array:
        is_on_host = isinstance(array, np.ndarray)
        return cp.asarray(np.ascontiguousarray(array)) if is_on_host else array

    def download(self, array: Array) -> np.ndarray:
        return cp.asnumpy(array)

    def fit_tiles(
        self,
        prepare: Callable[[Any], Any],
        fit: Callable[[list[Any]], list[Any]],
        finish: Callable[[Any, Any], Any],
        tiles: Sequence[Any],
        tile_bytes: int,
    ) -> list[Any]:
        results: list[Any] = []
        size = _batch_size(DEVICE_SHARE * tile_bytes)
        while len(results) < len(tiles):
            batch = parallel_map(prepare, tiles[len(results) : len(results) + size])
            try:
                fitted = fit(batch)
            except MemoryError:
                if len(batch) == 1:
                    raise
                size = len(batch) // 2
                continue
            pairs = list(zip(batch, fitted, strict=True))
            results += parallel_map(lambda pair: finish(*pair), pairs)
        return results

    def sum_frames(self, rows: Array, sums: SparseRows, slack: np.ndarray | None) -> np.ndarray:
        n_z, _, n_x = rows.shape
        out = empty(n_z, len(sums.starts) - 1, n_x)
        room = NULL if slack is None else self.upload(slack)
        grid = blocks(n_x, THREADS), out.shape[1], n_z
        _pass("sum_frames", grid, stack(rows), n_x, *map(self.upload, sums), room, out)
        return out.get()

    def subtract_terms(
        self,
        rows: Array,
        times: np.ndarray,
        terms: Array,
        drift: Array = NO_DRIFT,
        drift_step: float = 0,
    ) -> Array:
        (n_z, n_frames, n_x), n_knots = rows.shape, drift.shape[1]
        model = self.upload(times), self.upload(terms), self.upload(drift) if n_knots else NULL
        given = stack(rows), n_frames, n_x, *model, n_knots, float(drift_step)
        _pass("subtract_terms", (blocks(n_x, THREADS), n_z), *given, taken := empty(n_z, n_x))
        return taken

    def repair_pixels(
        self, rows: Array, frames: np.ndarray, pixels: np.ndarray, sums: SparseRows
    ) -> None:
        if len(frames):
            given = self.upload(frames), len(frames), *map(self.upload, (pixels, *sums))
            _pass("repair_pixels", (len(pixels), blocks(len(frames), THREADS)), stack(rows), *given)

    def find_spikes(
        self, rows: Array, frames: np.ndarray, margins: np.ndarray, sign: int = 1
    ) -> np.ndarray:
        (n_z, _, n_x), capacity = rows.shape, MIN_SPIKES
        given = stack(rows), n_x, self.upload(frames), self.upload(margins), float(sign)
        while True:
            count, spikes = cp.zeros(1, np.int32), cp.empty((capacity, 3), np.int32)
            grid = len(frames), blocks(n_x, THREADS), n_z
            _pass("find_spikes", grid, *given, capacity, count, spikes)
            if (found := int(count.get()[0])) <= capacity:
                return spikes[:found].get() if found else np.empty((0, 3), np.int32)
            capacity = found

    def filter(self, tables: Tables, maps: Array) -> Array:
        sizes = len(tables.starts) - 1, tables.n_x, tables.n_z

        def along_x(maps: Array) -> Array:
            out = empty(maps.size // sizes[1] * sizes[0])
            _each_value("along_x", out.size, *sizes, *tables[:3], maps, out)
            return out

        def along_z(maps: Array) -> Array:
            out = empty(maps.size // tables.z_in * tables.z_out)
            _each_value("along_z", out.size, *tables.matrices.shape, *tables[3:5], maps, out)
            return out

        if tables.z_is_first:
            return along_x(along_z(maps))
        return along_z(along_x(maps)) if len(tables.matrices) else along_x(maps)

    def take_x(self, maps: Array, index: Array) -> Array:
        out, sizes = empty(*maps.shape), (math.prod(maps.shape[2:-2]), *maps.shape[-2:])
        _each_value("take_x", out.size, *sizes, index, cp.ascontiguousarray(maps), out)
        return out

    def regress(
        self,
        split: Tables,
        blur: Tables,
        sample: Tables,
        bins: Array,
        regressor: Array,
        floor_factor: float,
        cosines: Array,
        n_kept: int,
    ) -> Array:
        size = len(split.starts) - 1, split.n_z
        values = self.filter(split, bins.ravel())
        lights = NULL if regressor is None else self.filter(sample, regressor.ravel())
        out = empty(*bins.shape[:2], 4 + n_kept, *size)
        given = *blur[:3], values, lights, float(floor_factor), cosines, len(cosines), n_kept, out
        _each_value("regress", out.size // out.shape[2], bins.shape[2], *size, *given)
        return out

    def solve(
        self, chain: list[Tables], weight: Array, vectors: Sequence[Array], error: Array, steps: int
    ) -> None:
        n_maps, size = vectors[0].shape
        grid = min(blocks(size, 8 * THREADS), CG_PARTS), n_maps
        sums, new_error = empty(2, n_maps, grid[0]), empty(n_maps)
        for _ in range(steps):
            product = vectors[2]
            for done, tables in enumerate(chain, 1):
                product = self.filter(tables, product)
                if 2 * done == len(chain):
                    product *= weight.ravel()
            pointers = np.array(tuple(each.data.ptr for each in (*vectors, product)), _VECTORS)
            for name, more in [("curvature", ()), ("move", (error,)), ("turn", (error, new_error))]:
                given = pointers, size, sums, *more
                launch(f"auto_fit.cu:cg_{name}", grid, (THREADS,), *given, **MACROS)
            error, new_error = new_error, error


@cache
def _operations_of(device_id: int, array_type: type) -> CudaOperations:
    """Return one object for each device, since the filters are kept by it."""
    return CudaOperations()


def _pass(name: str, grid: tuple[int, ...], *arguments: Any) -> None:
    launch(f"auto_passes.cu:{name}", grid, (THREADS,), *arguments, **MACROS)


def _each_value(name: str, count: int, *arguments: Any) -> None:
    grid = (blocks(count, THREADS),)
    launch(f"auto_fit.cu:{name}", grid, (THREADS,), np.int64(count), *arguments, **MACROS)
