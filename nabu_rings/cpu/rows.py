"""Weighted sums of rows: the passes over the full data that Munch's filter and the mean make."""

from typing import NamedTuple

import numpy as np
from numba import float32, int32, int64

from .jit import compiled, helper, reads, writes
from .simd import load, multiply_add, splat, store

LANES = 16
HALF = 8  # lanes, where RANK vectors must stay in registers
RANK = 8  # sums that one segment makes
ROWS_AT_ONCE = 8  # few enough for the processor to prefetch each of them


class Segments(NamedTuple):
    """A matrix, as runs of rows that each make `RANK` weighted sums.

    Attributes
    ----------
    bounds
        int32 ``(n_segments, 3)``: the first row, the end row, and the first line of `weights`.
    weights
        float32 ``(n, RANK)``: a line for each row of each segment.
    """

    bounds: np.ndarray
    weights: np.ndarray

    @property
    def n_sums(self) -> int:
        return RANK * len(self.bounds)


def segments_of(blocks: list[tuple[int, np.ndarray]]) -> Segments:
    """Make `Segments` from pairs of a first row and weights of shape (rows, at most `RANK`)."""
    bounds, n_lines = [], 0
    for first, block in blocks:
        bounds.append((first, first + len(block), n_lines))
        n_lines += len(block)
    weights = [np.pad(block, ((0, 0), (0, RANK - block.shape[1]))) for _, block in blocks]
    return Segments(np.array(bounds, np.int32), np.concatenate(weights).astype(np.float32, "C"))


def dense(matrix: np.ndarray) -> Segments:
    """Convert a matrix for `sum_segments`. Rows of zeros fill it up to a multiple of `RANK`."""
    return segments_of([(0, matrix[i : i + RANK].T) for i in range(0, len(matrix), RANK)])


@helper
def _add_four_sums(
    rows: np.ndarray,
    weights: np.ndarray,
    sums: np.ndarray,
    run: tuple[int, int, int, bool],
    place: tuple[int, int, int, int],
    count: int,
) -> None:
    start, stop, shift, is_first = run
    z, out, j, x = place
    if is_first:
        a = b = c = d = splat(np.float32(0), LANES)
    else:
        a = load(sums, (z, out, x), LANES, count)
        b = load(sums, (z, out + 1, x), LANES, count)
        c = load(sums, (z, out + 2, x), LANES, count)
        d = load(sums, (z, out + 3, x), LANES, count)
    for row in range(start, stop):
        values = load(rows, (z, row, x), LANES, count)
        at = np.uint64((row + shift) * RANK + j)
        a = multiply_add(weights[at], values, a)
        b = multiply_add(weights[at + np.uint64(1)], values, b)
        c = multiply_add(weights[at + np.uint64(2)], values, c)
        d = multiply_add(weights[at + np.uint64(3)], values, d)
    store(sums, (z, out, x), a, count)
    store(sums, (z, out + 1, x), b, count)
    store(sums, (z, out + 2, x), c, count)
    store(sums, (z, out + 3, x), d, count)


@compiled(reads(float32, 3), reads(int32, 2), float32[:, ::1], writes(float32, 3))
def sum_segments(
    rows: np.ndarray, bounds: np.ndarray, weights: np.ndarray, sums: np.ndarray
) -> None:
    """Multiply each plane of `rows` by a matrix that is given as `Segments`.

    Segment ``s`` gives ``sums[z, RANK * s + j] = its weights[:, j] @ its rows``.
    """
    n_z, _, n_x = rows.shape
    flat = weights.reshape(-1)
    whole = n_x - n_x % LANES
    for z in range(n_z):
        for segment in range(len(bounds)):
            first, last = int64(bounds[segment, 0]), int64(bounds[segment, 1])
            shift, out = bounds[segment, 2] - first, RANK * segment
            for start in range(first, last, ROWS_AT_ONCE):
                run = start, min(start + ROWS_AT_ONCE, last), shift, start == first
                for x in range(0, whole, LANES):
                    _add_four_sums(rows, flat, sums, run, (z, out, 0, x), LANES)
                    _add_four_sums(rows, flat, sums, run, (z, out + 4, 4, x), LANES)
                for j in range(0, RANK if whole < n_x else 0, 4):
                    _add_four_sums(rows, flat, sums, run, (z, out + j, j, whole), n_x - whole)


@helper
def _subtract_from_rows(
    source: np.ndarray,
    target: np.ndarray,
    weights: np.ndarray,
    sums: np.ndarray,
    run: tuple[int, int, int],
    place: tuple[int, int],
    count: int,
) -> None:
    start, stop, shift = run
    out, x = place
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


@compiled(
    reads(float32, 2), writes(float32, 2), reads(int32, 2), float32[:, ::1], reads(float32, 2)
)
def subtract_segments(
    source: np.ndarray,
    target: np.ndarray,
    bounds: np.ndarray,
    weights: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Subtract from `source` the product of `sums` with the transposed matrix of `sum_segments`."""
    n_x = source.shape[1]
    flat = weights.reshape(-1)
    whole = n_x - n_x % HALF
    for segment in range(len(bounds)):
        first, last = int64(bounds[segment, 0]), int64(bounds[segment, 1])
        shift, out = bounds[segment, 2] - first, RANK * segment
        for start in range(first, last, ROWS_AT_ONCE):
            run = start, min(start + ROWS_AT_ONCE, last), shift
            for x in range(0, whole, HALF):
                _subtract_from_rows(source, target, flat, sums, run, (out, x), HALF)
            if whole < n_x:
                _subtract_from_rows(source, target, flat, sums, run, (out, whole), n_x - whole)
