"""Small passes over sorted data, in the layout of `sort`."""

import numpy as np
from numba import boolean, float32, float64, int64

from .jit import compiled, reads, writes
from .simd import load, splat, store, to_float64
from .sort import BLOCK, ORDER, RANKED

BLOCKS_AT_ONCE = 8


@compiled(RANKED, int64, int64, writes(float64, 1), int64)
def sum_ranks(ranked: np.ndarray, first: int, last: int, totals: np.ndarray, left: int) -> None:
    """For the columns from `left` on, the sum over ranks ``first:last``."""
    first_whole = -(-first // BLOCK)
    last_whole = max(first_whole, last // BLOCK)
    lanes = np.zeros((len(totals), BLOCK))
    for start in range(first_whole, last_whole, BLOCKS_AT_ONCE):
        for x in range(len(totals)):
            total = load(lanes, (x, 0), BLOCK, BLOCK)
            for block in range(start, min(start + BLOCKS_AT_ONCE, last_whole)):
                total += to_float64(load(ranked, (block, left + x, 0), BLOCK, BLOCK))
            store(lanes, (x, 0), total, BLOCK)
    for x in range(len(totals)):
        totals[x] = 0
        for i in range(BLOCK):
            totals[x] += lanes[x, i]
        for rank in range(first, min(first_whole * BLOCK, last)):
            totals[x] += ranked[rank // BLOCK, left + x, rank % BLOCK]
        for rank in range(last_whole * BLOCK, last):
            totals[x] += ranked[rank // BLOCK, left + x, rank % BLOCK]


@compiled(RANKED, RANKED, reads(float32, 1), reads(boolean, 1))
def rescale_or_replace(
    ranked: np.ndarray, smooth: np.ndarray, scales: np.ndarray, replace: np.ndarray
) -> None:
    """Multiply each column by its scale, or take it from `smooth`."""
    for block in range(len(ranked)):
        for x in range(len(scales)):
            if replace[x]:
                values = load(smooth, (block, x, 0), BLOCK, BLOCK)
            else:
                values = load(ranked, (block, x, 0), BLOCK, BLOCK) * splat(scales[x], BLOCK)
            store(ranked, (block, x, 0), values, BLOCK)


@compiled(RANKED, ORDER, reads(int64, 1), int64)
def reverse_columns(
    ranked: np.ndarray, order: np.ndarray, columns: np.ndarray, n_angles: int
) -> None:
    for rank in range(n_angles // 2):
        mirror = n_angles - 1 - rank
        for x in columns:
            a, b = (rank // BLOCK, x, rank % BLOCK), (mirror // BLOCK, x, mirror % BLOCK)
            ranked[a], ranked[b] = ranked[b], ranked[a]
            order[a], order[b] = order[b], order[a]
