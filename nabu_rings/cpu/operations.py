"""The passes over a float32 stack that the methods share. `cuda.operations` has them for CUDA.

Each runs on every thread. `skipped` has a flag for each sinogram, set if it is not to be written.
"""

from typing import Any

import numpy as np
from numba import boolean, float32, float64, int32

from ..threads import parallel_for
from .jit import compiled, helper, reads, writes
from .median import median_across_lines as median_across_lines
from .rows import Segments, subtract_segments, sum_segments
from .simd import absolute, load, prefetch, splat, store, to_float64

LANES = 32
WIDE = 64  # lanes for writing: the lines of a stack of projections compete for the cache
AHEAD = 64  # columns that are fetched before they are needed
# Lines that are read together: a core reads memory faster from several places than from one.
# They are summed in float32 before they join the float64 total.
ROWS_AT_ONCE = 8

# Vo's test for dead and fluctuating pixels compares each value with the mean of this many angles.
SMOOTHING = 10


def flag_non_finite(rows: np.ndarray, skipped: np.ndarray) -> None:
    skipped |= ~np.isfinite(rows).all(axis=(1, 2))


def write(result: np.ndarray, target: np.ndarray, skipped: np.ndarray) -> None:
    """Copy the finite sinograms of `result` to `target`, and flag the others."""
    flag_non_finite(result, skipped)
    for z in np.flatnonzero(skipped == 0):
        target[z] = result[z]


def column_means(sinos: np.ndarray, skipped: np.ndarray) -> np.ndarray:
    """Return float64 means ``(n_z, n_x)``, and flag the sinograms with a non-finite value."""
    n_z, n_angles, n_x = sinos.shape
    totals = np.empty((n_z, n_x))
    parallel_for(lambda a, b: [*map(_column_sums, sinos[..., a:b], totals[:, a:b])], n_x)
    flag_non_finite(totals[:, None], skipped)
    return totals / n_angles


def remove_stripes(
    source: Any, target: Any, stripes: Any, skipped: np.ndarray, divide: bool = False
) -> None:
    """Subtract `stripes`, a stack like `source` or one line a sinogram, or divide by a line."""

    def remove(start: int, stop: int) -> None:
        for z in np.flatnonzero(skipped == 0):
            angles = np.s_[z, start:stop]
            if stripes.shape[1] == 1:
                _remove_profile(source[angles], target[angles], stripes[z, 0], divide)
            else:
                np.subtract(source[angles], stripes[angles], out=target[angles])

    parallel_for(remove, source.shape[1])


def sum_rows(matrix: Segments, rows: np.ndarray) -> np.ndarray:
    """Return ``matrix @ plane`` for each plane of a stack."""
    sums = np.empty((len(rows), matrix.n_sums, rows.shape[2]), np.float32)
    parallel_for(lambda a, b: sum_segments(rows[..., a:b], *matrix, sums[..., a:b]), rows.shape[2])
    return sums


def subtract_rows(
    source: np.ndarray, target: np.ndarray, matrix: Segments, sums: np.ndarray, skipped: np.ndarray
) -> None:
    """Subtract ``matrix.T @ plane`` for each plane of `sums`."""

    def subtract(start: int, stop: int) -> None:
        for z in np.flatnonzero(skipped == 0):
            columns = np.s_[z, :, start:stop]
            subtract_segments(source[columns], target[columns], *matrix, sums[columns])

    parallel_for(subtract, source.shape[2])


@helper
def _prefetch(sino: np.ndarray, angle: int, x: int) -> None:
    prefetch(sino, (angle, x + AHEAD))
    prefetch(sino, (angle, x + AHEAD + LANES // 2))


@helper
def _add_to(totals: np.ndarray, x: int, values: object, count: int) -> None:
    store(totals, (x,), load(totals, (x,), LANES, count) + to_float64(values), count)


@compiled(reads(float32, 2), writes(float64, 1))
def _column_sums(sino: np.ndarray, totals: np.ndarray) -> None:
    n_angles, n_x = sino.shape
    totals[:] = 0
    for start in range(0, n_angles, ROWS_AT_ONCE):
        for x in range(0, n_x, LANES):
            total = splat(np.float32(0), LANES)
            for angle in range(start, min(start + ROWS_AT_ONCE, n_angles)):
                _prefetch(sino, angle, x)
                total += load(sino, (angle, x), LANES, n_x - x)
            _add_to(totals, x, total, n_x - x)


@compiled(reads(float32, 2), writes(float32, 2), reads(float32, 1), boolean)
def _remove_profile(
    source: np.ndarray, target: np.ndarray, profile: np.ndarray, divide: bool
) -> None:
    """Subtract `profile` from every line, or divide every line by it."""
    n_angles, n_x = source.shape
    for stop in range(n_angles, 0, -ROWS_AT_ONCE):  # the last lines summed may still be in cache
        for x in range(0, n_x, WIDE):
            stripes = load(profile, (x,), WIDE, n_x - x)
            for angle in range(max(stop - ROWS_AT_ONCE, 0), stop):
                values = load(source, (angle, x), WIDE, n_x - x)
                store(target, (angle, x), values / stripes if divide else values - stripes, n_x - x)


@compiled(reads(float32, 2), reads(int32, 1), writes(float64, 1))
def column_roughness(sino: np.ndarray, around: np.ndarray, totals: np.ndarray) -> None:
    """Sum each column's distances from its running mean, times `SMOOTHING`.

    ``around[a : a + SMOOTHING]`` are the angles in the mean at angle ``a``. Summing differences
    makes a constant column exactly 0.
    """
    n_angles, n_x = sino.shape
    totals[:] = 0
    for start in range(0, n_angles, ROWS_AT_ONCE):
        for x in range(0, n_x, LANES):
            total = splat(np.float32(0), LANES)
            for angle in range(start, min(start + ROWS_AT_ONCE, n_angles)):
                _prefetch(sino, angle + SMOOTHING // 2 - 1, x)
                centre = load(sino, (angle, x), LANES, n_x - x)
                distance = splat(np.float32(0), LANES)
                for i in (0, 1, 2, 3, 4, 6, 7, 8, 9):  # 5 is the centre
                    other = around[np.uint64(angle + i)]
                    distance += load(sino, (other, x), LANES, n_x - x) - centre
                total += absolute(distance)
            _add_to(totals, x, total, n_x - x)
