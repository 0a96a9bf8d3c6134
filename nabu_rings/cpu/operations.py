"""The passes over a float32 stack that the methods share. `cuda.operations` has them for CUDA.

Each runs on every thread. `skipped` has a flag for each sinogram, set if it is not to be written.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import boolean, float32, float64, int32, int64

from ..threads import parallel_for
from .jit import compiled, helper, reads, writes
from .median import median_across_lines as median_across_lines
from .simd import absolute, load, multiply_add, prefetch, splat, store, to_float64

LANES = 32
WIDE = 64  # lanes for writing: the lines of a stack of projections compete for the cache
AHEAD = 64  # columns that are fetched before they are needed
# Lines that are read together: a core reads memory faster from several places than from one.
# They are summed in float32 before they join the float64 total.
ROWS_AT_ONCE = 8

# Vo's test for dead and fluctuating pixels compares each value with the mean of this many angles.
SMOOTHING = 10

RANK = 8  # sums that one segment of a matrix makes
SUM_LANES, HALF = 16, 8  # lanes, where four or `RANK` vectors must stay in registers
PLANE, BOUNDS, WEIGHTS = reads(float32, 2), reads(int32, 2), float32[:, ::1]


class Segments(NamedTuple):
    """A matrix, as runs of rows that each make `RANK` weighted sums."""

    bounds: np.ndarray  # for each segment: its first row, its end row, its first line of `weights`
    weights: np.ndarray  # float32 ``(n, RANK)``: a line for each row of each segment

    @property
    def n_sums(self) -> int:
        return RANK * len(self.bounds)


def widened(matrix: np.ndarray, n_columns: int) -> np.ndarray:
    return np.pad(matrix, ((0, 0), (0, n_columns - matrix.shape[1])))


def segments_of(blocks: list[tuple[int, np.ndarray]]) -> Segments:
    """Make `Segments` from pairs of a first row and weights of shape (rows, at most `RANK`)."""
    bounds, n_lines = [], 0
    for first, block in blocks:
        bounds.append((first, first + len(block), n_lines))
        n_lines += len(block)
    weights = [widened(block, RANK) for _, block in blocks]
    return Segments(np.array(bounds, np.int32), np.concatenate(weights).astype(np.float32, "C"))


def dense(matrix: np.ndarray) -> Segments:
    """Convert a matrix for `sum_rows`. Rows of zeros fill it up to a multiple of `RANK`."""
    return segments_of([(0, matrix[i : i + RANK].T) for i in range(0, len(matrix), RANK)])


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
    parallel_for(lambda a, b: _sum_segments(rows[..., a:b], *matrix, sums[..., a:b]), rows.shape[2])
    return sums


def subtract_rows(source: Any, target: Any, matrix: Segments, sums: Any, skipped: Any) -> None:
    """Subtract ``matrix.T @ plane`` for each plane of `sums`."""

    def subtract(start: int, stop: int) -> None:
        for z in np.flatnonzero(skipped == 0):
            columns = np.s_[z, :, start:stop]
            _subtract_segments(source[columns], target[columns], *matrix, sums[columns])

    parallel_for(subtract, source.shape[2])


@helper
def _prefetch(sino: np.ndarray, angle: int, x: int) -> None:
    prefetch(sino, (angle, x + AHEAD))
    prefetch(sino, (angle, x + AHEAD + LANES // 2))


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
            store(totals, (x,), load(totals, (x,), LANES, n_x - x) + to_float64(total), n_x - x)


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
            store(totals, (x,), load(totals, (x,), LANES, n_x - x) + to_float64(total), n_x - x)


@helper
def _add_four_sums(rows: Any, weights: Any, sums: Any, run: Any, place: Any, count: int) -> None:
    start, stop, shift, is_first = run
    z, out, j, x = place
    if is_first:
        a = b = c = d = splat(np.float32(0), SUM_LANES)
    else:
        a = load(sums, (z, out, x), SUM_LANES, count)
        b = load(sums, (z, out + 1, x), SUM_LANES, count)
        c = load(sums, (z, out + 2, x), SUM_LANES, count)
        d = load(sums, (z, out + 3, x), SUM_LANES, count)
    for row in range(start, stop):
        values = load(rows, (z, row, x), SUM_LANES, count)
        at = np.uint64((row + shift) * RANK + j)
        a = multiply_add(weights[at], values, a)
        b = multiply_add(weights[at + np.uint64(1)], values, b)
        c = multiply_add(weights[at + np.uint64(2)], values, c)
        d = multiply_add(weights[at + np.uint64(3)], values, d)
    store(sums, (z, out, x), a, count)
    store(sums, (z, out + 1, x), b, count)
    store(sums, (z, out + 2, x), c, count)
    store(sums, (z, out + 3, x), d, count)


@compiled(reads(float32, 3), BOUNDS, WEIGHTS, writes(float32, 3))
def _sum_segments(rows: Any, bounds: Any, weights: Any, sums: Any) -> None:
    """Segment ``s`` gives ``sums[z, RANK * s + j] = its weights[:, j] @ its rows``."""
    n_z, _, n_x = rows.shape
    flat = weights.reshape(-1)
    whole = n_x - n_x % SUM_LANES
    for z in range(n_z):
        for segment in range(len(bounds)):
            first, last = int64(bounds[segment, 0]), int64(bounds[segment, 1])
            shift, out = bounds[segment, 2] - first, RANK * segment
            for start in range(first, last, ROWS_AT_ONCE):
                run = start, min(start + ROWS_AT_ONCE, last), shift, start == first
                for x in range(0, whole, SUM_LANES):
                    _add_four_sums(rows, flat, sums, run, (z, out, 0, x), SUM_LANES)
                    _add_four_sums(rows, flat, sums, run, (z, out + 4, 4, x), SUM_LANES)
                for j in range(0, RANK if whole < n_x else 0, 4):
                    _add_four_sums(rows, flat, sums, run, (z, out + j, j, whole), n_x - whole)


@helper
def _subtract_from(source: Any, target: Any, weights: Any, sums: Any, run: Any, place: Any) -> None:
    (start, stop, shift), (out, x, count) = run, place
    parts = (
        load(sums, (out, x), HALF, count),
        load(sums, (out + 1, x), HALF, count),
        load(sums, (out + 2, x), HALF, count),
        load(sums, (out + 3, x), HALF, count),
        load(sums, (out + 4, x), HALF, count),
        load(sums, (out + 5, x), HALF, count),
        load(sums, (out + 6, x), HALF, count),
        load(sums, (out + 7, x), HALF, count),
    )
    for row in range(start, stop):
        stripes = splat(np.float32(0), HALF)
        for j in range(RANK):
            stripes = multiply_add(weights[np.uint64((row + shift) * RANK + j)], parts[j], stripes)
        store(target, (row, x), load(source, (row, x), HALF, count) - stripes, count)


@compiled(PLANE, writes(float32, 2), BOUNDS, WEIGHTS, PLANE)
def _subtract_segments(source: Any, target: Any, bounds: Any, weights: Any, sums: Any) -> None:
    n_x = source.shape[1]
    flat = weights.reshape(-1)
    whole = n_x - n_x % HALF
    for segment in range(len(bounds)):
        first, last = int64(bounds[segment, 0]), int64(bounds[segment, 1])
        shift, out = bounds[segment, 2] - first, RANK * segment
        for start in range(first, last, ROWS_AT_ONCE):
            run = start, min(start + ROWS_AT_ONCE, last), shift
            for x in range(0, whole, HALF):
                _subtract_from(source, target, flat, sums, run, (out, x, HALF))
            if whole < n_x:
                _subtract_from(source, target, flat, sums, run, (out, whole, n_x - whole))
