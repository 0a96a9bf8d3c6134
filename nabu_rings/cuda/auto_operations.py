"""The passes and band operations of `auto`, on the device."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, TypeVar

import numpy as np

from ..cpu.auto_solver import SMALLEST
from ..methods.auto.frames import N_BINS, N_HARMONICS
from ..methods.auto.operations import Operations, Shape, SparseRows
from ..methods.backend import Array
from .backend import SCRATCH_BYTES
from .runtime import NULL, blocks, cp, empty, largest_shared_bytes, launch, stack

T = TypeVar("T")

THREADS = 128
RUN = 64  # angles that one thread covers
COLUMNS_A_THREAD, MOST_THREADS = 8, 512  # where a block takes a whole line
MOST_TILES = 32  # a batch. More would only hold more rows in memory


class CudaOperations(Operations):
    xp = cp

    def to_host(self, array: Array) -> np.ndarray:
        return array.get()

    def tiles_per_batch(self, tile_bytes: int) -> int:
        return min(max(1, SCRATCH_BYTES // tile_bytes), MOST_TILES)

    def share_tiles(self, fit: Callable[[int, int], T], n_tiles: int) -> list[T]:
        """All at once: a tile alone takes less time to compute than to launch."""
        return [fit(0, n_tiles)]

    def combine_frames(self, rows: Array, matrix: SparseRows) -> Array:
        out = empty(len(rows), len(matrix.starts) - 1, rows.shape[2])
        _pass("combine_frames", _by_column(out), stack(rows), rows.shape[2], *matrix, out)
        return out

    def bin_frames(self, rows: Array, order: Array, edges: Array, slack: Array) -> Array:
        out = empty(len(rows), len(edges) - 1, rows.shape[2])
        _pass("bin_frames", _by_column(out), stack(rows), *rows.shape[1:], order, edges, slack, out)
        return out

    def bin_roughness(self, rows: Array, order: Array, edges: Array) -> Array:
        out = empty(len(rows), len(edges) - 1, rows.shape[2])
        _pass("bin_roughness", _by_column(out), stack(rows), *rows.shape[1:], order, edges, out)
        return out

    def predict_pixels(self, rows: Array, z: Array, x: Array, weights: Array) -> Array:
        (n_pixels, n_neighbours), n_angles = weights.shape, rows.shape[1]
        out, grid = empty(n_pixels, n_angles), (n_pixels, blocks(n_angles, THREADS))
        _pass("predict_pixels", grid, stack(rows), n_angles, z, x, weights, n_neighbours, out)
        return out

    def subtract_stripes(self, rows: Array, basis: Array, stripes: Array) -> None:
        n_z, n_angles, n_x = rows.shape
        grid = (blocks(n_x, THREADS), blocks(n_angles, RUN), n_z)
        _pass("subtract_stripes", grid, stack(rows), n_angles, n_x, basis, stripes, RUN)

    def mix(self, matrix: Array, maps: Array) -> Array:
        sums = matrix @ maps.reshape(len(maps), matrix.shape[1], -1)
        return sums.reshape(len(maps), len(matrix), *maps.shape[-2:])

    def smooth_each(self, maps: Array, shapes: Sequence[Shape]) -> Array:
        n, n_given, n_z, n_x = maps.shape
        out = empty(n, len(shapes), n_z, n_x)
        filters = _blurs(tuple(shapes), n_z, cp.cuda.runtime.getDevice())
        _by_line(
            "smooth", out.shape, cp.ascontiguousarray(maps), n_given, *out.shape[1:], *filters, out
        )
        return out

    def split(self, maps: Array, z_bands: int, x_bands: int) -> Array:
        n, n_z, n_x = maps.shape
        out = empty(n, z_bands, x_bands, n_z, n_x)
        along_z = _z_bands(z_bands, n_z, cp.cuda.runtime.getDevice())
        lines = (n, z_bands, n_z, n_x)
        _by_line("split", lines, cp.ascontiguousarray(maps), *out.shape[1:], along_z, out)
        return out

    def merge(self, bands: Array) -> Array:
        return _merge(cp.ascontiguousarray(bands), NULL, NULL, NULL, 1)

    def weigh_bands(
        self, maps: Array, weight: Array, odd_weight: Array | None, twice_axis: Array
    ) -> Array:
        bands = self.split(maps.reshape(-1, *maps.shape[2:]), *weight.shape[1:3])
        odd_weight = NULL if odd_weight is None else odd_weight
        return _merge(bands, weight, odd_weight, twice_axis, maps.shape[1]).reshape(maps.shape)

    def squared_changes(self, bins: Array) -> Array:
        out, n_pixels = empty(*bins.shape), math.prod(bins.shape[2:])
        grid = (blocks(n_pixels, THREADS), bins.shape[1], len(bins))
        _band("squared_changes", grid, cp.ascontiguousarray(bins), n_pixels, out)
        return out

    def weighted_harmonics(
        self, bins: Array, busy: Array, calm: float, tiny: float, cosines: Array
    ) -> Array:
        n_tiles, n_bins, n_z, n_x = bins.shape
        out = empty(n_tiles, 1 + len(cosines), n_z, n_x)
        weighing = (busy, n_bins, n_z * n_x, float(calm), float(tiny), cosines, len(cosines))
        grid = (blocks(n_z * n_x, THREADS), n_tiles)
        _band("weighted_harmonics", grid, cp.ascontiguousarray(bins), *weighing, out)
        return out

    def descend(
        self,
        maps: Array,
        residual: Array,
        direction: Array,
        pushed: Array,
        precision: Array,
        scale: Array,
        error: Array,
    ) -> None:
        pushed += precision * direction
        length = ((error + SMALLEST) / (_dot(direction, pushed) + SMALLEST))[:, None, None, None]
        maps += length * direction
        residual -= length * pushed
        scaled = scale * residual
        new_error = _dot(residual, scaled)
        direction *= ((new_error + SMALLEST) / (error + SMALLEST))[:, None, None, None]
        direction += scaled
        error[...] = new_error


def _dot(a: Array, b: Array) -> Array:
    """In two steps, since CuPy gives each sum one block."""
    return (a * b).sum(axis=3).sum(axis=(1, 2))


def _merge(bands: Array, *weighing: Any) -> Array:
    n, z_bands, _, n_z, n_x = bands.shape
    levels, out = empty(n, z_bands, n_z, n_x), empty(n, n_z, n_x)
    _by_line("merge_along_x", levels.shape, bands, *bands.shape[1:], *weighing, levels)
    along_z = _z_bands(z_bands, n_z, cp.cuda.runtime.getDevice())
    _band("merge_along_z", (n * n_z, blocks(n_x, THREADS)), levels, *levels.shape[1:], along_z, out)
    return out


def _by_column(out: Array) -> tuple[int, int, int]:
    return blocks(out.shape[2], THREADS), out.shape[1], len(out)


def _pass(name: str, grid: tuple[int, ...], *arguments: Any) -> None:
    launch(f"auto_passes.cu:{name}", grid, (THREADS,), *arguments, TERMS=1 + N_HARMONICS)


def _band(
    name: str, grid: tuple[int, ...], *arguments: Any, threads: int = THREADS, shared_bytes: int = 0
) -> None:
    launch(
        f"auto_bands.cu:{name}",
        grid,
        (threads,),
        *arguments,
        shared_bytes=shared_bytes,
        MOST_BINS=N_BINS,
    )


def _by_line(name: str, lines: tuple[int, ...], *arguments: Any) -> None:
    """Launch a block for each line of the shape `lines`. The last argument is the output."""
    n_lines, n_x = math.prod(lines[:-1]), lines[-1]
    fits = 8 * n_x <= largest_shared_bytes()
    spare = NULL if fits else empty(n_lines, 2, n_x)
    threads = min(1 << (blocks(n_x, COLUMNS_A_THREAD) - 1).bit_length(), MOST_THREADS)
    arguments = (*arguments[:-1], spare, arguments[-1])
    _band(name, (n_lines,), *arguments, threads=threads, shared_bytes=8 * n_x * fits)


def _z_matrices(octaves: Sequence[int], n_z: int) -> np.ndarray:
    """The CPU's blurs along z, as matrices."""
    identity = np.eye(n_z, dtype=np.float32)[None, None]
    return Operations().smooth_each(identity, [(0, z) for z in octaves])[0]


@lru_cache(maxsize=512)
def _blurs(shapes: tuple[Shape, ...], n_z: int, device_id: int) -> tuple[Array, Array]:
    along_x, along_z = zip(*shapes, strict=True)
    return _upload(_z_matrices(along_z, n_z)), _upload(np.array(along_x, np.int32))


@lru_cache(maxsize=128)
def _z_bands(z_bands: int, n_z: int, device_id: int) -> Array:
    matrices = _z_matrices(range(z_bands), n_z)
    matrices[:-1] -= matrices[1:].copy()
    return _upload(matrices)


def _upload(array: np.ndarray) -> Array:
    """For a cache: complete before any other stream may find it there."""
    uploaded = cp.asarray(array)
    cp.cuda.get_current_stream().synchronize()
    return uploaded
