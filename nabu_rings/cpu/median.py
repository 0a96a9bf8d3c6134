"""Sliding medians of sorted data, in the layout of `sort`. Both kinds are exact."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import int32, int64, types
from numba.extending import intrinsic

from .jit import compiled, reads
from .networks import median_network
from .simd import load, pointer_to, run_network, store
from .sort import BLOCK, RANKED

CHUNK = 256  # columns that are bisected together


@intrinsic(prefer_literal=True)
def _median_tile(_: Any, window: Any, line: Any, source: Any, result: Any, target: Any) -> Any:
    """Run the window's network on the vectors from ``line[source]``, into ``result[target]``."""
    network = median_network(window.literal_value)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = ir.VectorType(ir.FloatType(), BLOCK)
        first = pointer_to(context, builder, line, arguments[1], source, arguments[2], vector)
        out = pointer_to(context, builder, result, arguments[3], target, arguments[4], vector)

        def nth(pointer: Any, i: int) -> Any:
            return builder.gep(pointer, [ir.IntType(64)(i)])

        medians = run_network(builder, network, lambda i: builder.load(nth(first, i), align=4))
        for i, median in enumerate(medians):
            builder.store(median, nth(out, i), align=4)
        return context.get_dummy_value()

    return types.void(window, line, source, result, target), emit


@lru_cache(maxsize=16)
def network_median(window: int) -> Callable[..., None]:
    """The compiled filter along x for one window. Each window has its own place in the cache."""
    tile = len(median_network(window).outputs)

    @compiled(RANKED, reads(int32, 1), RANKED)
    def median_along_x(ranked: np.ndarray, columns: np.ndarray, result: np.ndarray) -> None:
        """``columns[x : x + window]`` is the window at ``x``. `result` may be `ranked`."""
        line = np.empty((len(columns), BLOCK), np.float32)
        for block in range(len(ranked)):
            for i in range(len(columns)):
                store(line, (i, 0), load(ranked, (block, columns[i], 0), BLOCK, BLOCK), BLOCK)
            for x in range(0, ranked.shape[1], tile):
                _median_tile(window, line, (x, 0), result, (block, x, 0))

    return median_along_x


@compiled(types.Array(int32, 2, "C"), int64, int64, types.Array(int32, 2, "C"))
def bisect_median(padded: np.ndarray, height: int, width: int, result: np.ndarray) -> None:
    """Medians of any window, on integers: narrow a range, counting the values in its lower half."""
    low, high = np.empty(CHUNK, np.int32), np.empty(CHUNK, np.int32)
    middle, count = np.empty(CHUNK, np.int32), np.empty(CHUNK, np.int32)
    for row in range(len(result)):
        for left in range(0, result.shape[1], CHUNK):
            n = min(CHUNK, result.shape[1] - left)
            low[:], high[:] = np.iinfo(np.int32).max, np.iinfo(np.int32).min
            for dy in range(height):
                for dx in range(width):
                    values = padded[row + dy, left + dx :]
                    for i in range(n):
                        low[i], high[i] = min(low[i], values[i]), max(high[i], values[i])
            n_open = n
            while n_open:
                for i in range(n):
                    middle[i], count[i] = (int64(low[i]) + high[i]) >> 1, 0
                for dy in range(height):
                    for dx in range(width):
                        values = padded[row + dy, left + dx :]
                        for i in range(n):
                            count[i] += values[i] <= middle[i]
                n_open = 0
                for i in range(n):
                    if count[i] > height * width // 2:
                        high[i] = middle[i]
                    else:
                        low[i] = middle[i] + 1
                    n_open += low[i] < high[i]
            for i in range(n):
                result[row, left + i] = high[i]


def flip_negatives(bits: np.ndarray) -> np.ndarray:
    """Between the bits of float32 values and int32 values in the same order, both ways."""
    return bits ^ ((bits >> 31) & np.int32(0x7FFFFFFF))
