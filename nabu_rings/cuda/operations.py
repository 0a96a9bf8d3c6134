"""`nabu_rings.cpu.operations` for CUDA, and the transpose that sorting and FFTs need here."""

from typing import Any

import numpy as np

from ..cpu.operations import Segments
from ..methods.backend import Array
from .fill import flag_non_finite
from .runtime import NULL, blocks, cp, empty, launch, stack
from .sort import SlidingMedian

THREADS, SEGMENT_THREADS = 128, 64
RUN = 32  # angles that one thread covers
TILE, TILE_THREADS = 64, (32, 8)  # of the transpose


def write(result: Array, target: Array, skipped: Array) -> None:
    result = cp.ascontiguousarray(result, np.float32)
    flag_non_finite(result, skipped)
    cp.copyto(target, result, where=skipped[:, None, None] == 0)


def column_means(sinos: Array, skipped: Array) -> Array:
    return sum_over_angles("sum_runs", sinos, 1 / sinos.shape[1], skipped)


def sum_over_angles(kernel: str, sinos: Array, scale: float, skipped: Array, *more: Any) -> Array:
    """Add up what a kernel finds in each run of angles, and flag the sums that are not finite."""
    n_z, n_angles, n_x = sinos.shape
    runs, totals = empty(n_z, blocks(n_angles, RUN), n_x), cp.empty((n_z, n_x), np.float64)
    width = 1 if more else _widest_access(sinos, runs)
    _on_runs(kernel, sinos, width, n_angles, n_x, *more, stack(runs))
    arguments = (stack(runs), runs.shape[1], n_x, np.float64(scale), totals, skipped)
    launch("profiles.cu:add_runs", (blocks(n_x, THREADS), n_z), (THREADS,), *arguments, WIDTH=1)
    return totals


def remove_stripes(
    source: Array, target: Array, stripes: Array, skipped: Array, divide: bool = False
) -> None:
    repeated = stack(stripes)
    if stripes.shape[1] == 1:
        repeated["row_step"] = 0
    arguments = (stack(target), *source.shape[1:], repeated, divide, skipped)
    _on_runs("remove_stripes", source, _widest_access(source, target, stripes), *arguments)


def sum_rows(matrix: Segments, rows: Array) -> Array:
    _on_segments("sum_rows", [rows], matrix, sums := empty(len(rows), matrix.n_sums, rows.shape[2]))
    return sums


def subtract_rows(
    source: Array, target: Array, matrix: Segments, sums: Array, skipped: Array
) -> None:
    _on_segments("subtract_rows", [source, target], matrix, sums, skipped)


def median_across_lines(planes: Array, width: int) -> Array:
    planes = cp.ascontiguousarray(planes)
    SlidingMedian((1, width), *planes.shape[1:]).apply(planes, result := cp.empty_like(planes))
    return result


def transpose(source: Array, target: Array | None = None, skipped: Array = NULL) -> Array:
    """Write ``source[z].T`` to ``target[z]``, except for the sinograms flagged in `skipped`."""
    n_z, n_rows, n_x = source.shape
    target = empty(n_z, n_x, n_rows) if target is None else target
    grid = (blocks(n_rows, TILE) * blocks(n_x, TILE), n_z)
    arguments = (stack(source), n_rows, n_x, stack(target), skipped)
    launch("transpose.cu:transpose", grid, TILE_THREADS, *arguments)
    return target


def _on_runs(kernel: str, sinos: Array, width: int, *arguments: Any) -> None:
    n_z, n_angles, n_x = sinos.shape
    grid = blocks(n_x, THREADS * width), blocks(n_angles, RUN), n_z
    launch(f"profiles.cu:{kernel}", grid, (THREADS,), stack(sinos), *arguments, WIDTH=width)


def _on_segments(name: str, stacks: list[Array], matrix: Segments, sums: Array, *rest: Any) -> None:
    (n_z, _, n_x), width = sums.shape, _widest_access(*stacks, sums)
    grid = (blocks(n_x, SEGMENT_THREADS * width), len(matrix.bounds), n_z)
    arguments = (*map(stack, stacks), n_x, *matrix, stack(sums), *rest)
    launch(f"rows.cu:{name}", grid, (SEGMENT_THREADS,), *arguments, WIDTH=width)


def _widest_access(*stacks: Array) -> int:
    """Return the macro ``WIDTH``: 4 if all lines of the stacks are aligned float4s, else 1."""
    offsets = (a.data.ptr | a.strides[0] | a.strides[1] | 4 * a.shape[2] for a in stacks)
    return 1 if any(offset % 16 for offset in offsets) else 4
