"""Sliding medians of sorted data, in the layout of `sort`. Narrow windows use a network."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from numba import float32, int32, int64, uint32

from ..threads import parallel_map
from .jit import compiled
from .networks import has_network, median_network, run_network
from .simd import INT32, INTEGERS, REGISTER, Code, Vector, instruction, load, prefetch, splat, store
from .sort import ORDER, RANKED, STRIP, as_ranked, empty_columns

WIDTH = 2 * STRIP  # columns that are filtered together, so that they stay in the cache
CHUNK = 256  # columns that are bisected together


def reflected(length: int, window: int, extra: int = 0) -> np.ndarray:
    """Return a table whose entries ``i : i + window`` are SciPy's "reflect" window at ``i``."""
    widths = window // 2, (window - 1) // 2 + extra
    return np.pad(np.arange(length, dtype=np.int32), widths, "symmetric")


class SlidingMedian:
    """A median over ``window = (ranks, columns)``, with the edges reflected."""

    def __init__(self, window: tuple[int, int], n_x: int, n_ranks: int) -> None:
        self.window, self.ones = window, np.ones(n_x + window[1] + 2 * STRIP, np.float32)
        self.rows = reflected(n_ranks, window[0], -n_ranks % REGISTER)
        self.columns = reflected(n_x, window[1], 2 * STRIP)

    def apply(
        self, ranked: Any, left: int, out: Any, sources: Any = None, scales: Any = None
    ) -> None:
        """Fill `out` with the medians from column `left` on. Its width is a multiple of 16.

        Column ``x`` is read at ``sources[x]`` and multiplied by ``scales[x]``, if they are given.
        """
        columns = self.columns[left : left + out.shape[1] + self.window[1] - 1]
        factors = self.ones if scales is None else scales[columns]
        columns = columns if sources is None else sources[columns]
        if has_network(self.window):
            network_median(self.window[1])(ranked, columns, factors, out)
            return
        by_rank = ranked[:, columns].swapaxes(1, 2).reshape(-1, len(columns))
        found = np.empty((len(by_rank), out.shape[1]), np.int32)
        by_rank = by_rank[self.rows] if self.window[0] > 1 else by_rank
        bits = np.multiply(by_rank, factors[: len(columns)], order="C").view(np.int32)
        bits ^= (bits >> 31) & 0x7FFFFFFF  # as in `_flip_negatives`
        _bisect_median(bits, *self.window, found)
        found ^= (found >> 31) & 0x7FFFFFFF
        out[: len(ranked)] = found.view("f4").reshape(len(ranked), REGISTER, -1).swapaxes(1, 2)


def strips(n_x: int) -> list[slice]:
    return [slice(left, left + WIDTH) for left in range(0, n_x, WIDTH)]


def median_across_lines(planes: np.ndarray, width: int) -> np.ndarray:
    """Return the sliding median along axis 1 of a float32 stack, with reflected edges."""
    _, n_lines, length = planes.shape
    median = SlidingMedian((1, width), n_lines, length)

    def filtered(plane: np.ndarray) -> np.ndarray:
        ranked = as_ranked(np.pad(plane, [(0, 0), (0, -length % REGISTER)]))
        result = empty_columns(length, n_lines)
        parallel_map(lambda x: median.apply(ranked, x.start, as_ranked(result[x])), strips(n_lines))
        return result[:n_lines, :length]

    return np.stack(list(map(filtered, planes)))


def _flip_negatives(code: Code, bits: Any) -> Any:
    """Convert the bits of float32 values to int32 values in the same order, or back."""
    signs = code.ashr(bits, INTEGERS([31] * REGISTER))
    return code.xor(bits, code.lshr(signs, INTEGERS([1] * REGISTER)))


@instruction(lambda values: Vector(int32, REGISTER))
def _as_integers(code: Code, values: Any) -> Any:
    """Return integers in the order of the values. Their min and max are faster than a float's."""
    return _flip_negatives(code, code.bitcast(values, INTEGERS))


@instruction()
def _median_tile(code: Code, window: Any, line: Any, first: Any, out: Any, corner: Any) -> None:
    """Run the window's network on the vectors from ``line[first]``, into ``out[corner]``."""
    source = code.place(line, first, INTEGERS)
    network = median_network(code.types[0].literal_value)
    medians = run_network(code, network, lambda i: code.load(code.gep(source, [INT32(i)]), align=4))
    for i, median in enumerate(medians):
        code.store(_flip_negatives(code, median), code.place(out, corner, INTEGERS, i), align=4)


@lru_cache(maxsize=16)
def network_median(window: int) -> Callable[..., None]:
    """Return the compiled filter for one window. ``columns[x : x + window]`` is the window at x."""
    tile = len(median_network(window).outputs)

    @compiled(RANKED, int32[::1], float32[::1], RANKED)
    def median_along_x(ranked: Any, columns: Any, scales: Any, out: Any) -> None:
        line = np.empty((len(columns), REGISTER), np.int32)
        for block in range(len(ranked)):
            for i in range(len(columns)):
                values = load(ranked, (block, uint32(columns[i]), 0), REGISTER, REGISTER)
                store(line, (i, 0), _as_integers(values * splat(scales[i], REGISTER)), REGISTER)
            for left in range(0, out.shape[1], tile):
                for i in range(left, left + tile, 2):
                    prefetch(ranked, (block + 1, uint32(columns[i]), 0))
                    prefetch(ranked, (block + 1, uint32(columns[i + window - 1]), 0))
                _median_tile(window, line, (left, 0), out, (block, left, 0))

    return median_along_x


@compiled(ORDER, int64, int64, ORDER)
def _bisect_median(padded: np.ndarray, height: int, width: int, result: np.ndarray) -> None:
    """Find the median of each window of integers, by halving the range in which it can be."""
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
