"""Sliding medians of sorted data, in the layout of `sort`. Narrow windows use a network."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from numba import float32, int32, int64, uint32

from ..threads import parallel_for
from .jit import compiled
from .networks import has_network, median_network, run_network
from .simd import INT32, INTEGERS, REGISTER, Code, Vector, instruction, load, prefetch, splat, store
from .sort import ORDER, RANKED, STRIP, aligned, empty_ranked

LANES = 4 * REGISTER  # columns that are bisected together


def reflected(length: int, window: int, extra: int = 0) -> np.ndarray:
    """Return a table whose entries ``i : i + window`` are SciPy's "reflect" window at ``i``."""
    widths = window // 2, (window - 1) // 2 + extra
    return np.pad(np.arange(length, dtype=np.int32), widths, "symmetric")


def sliding_median(
    ranked: Any, n_ranks: int, sources: Any, window: tuple[int, int], out: Any, scales: Any = None
) -> None:
    """Filter ``ranked[:, sources]`` over ``window = (ranks, columns)``, on every thread.

    Each column is first multiplied by its scale, if `scales` are given. `out` may be `ranked`.
    """
    (height, width), out = window, out[:, : len(sources) + -len(sources) % STRIP]
    around = reflected(len(sources), width, out.shape[1] - len(sources))
    columns = sources[around].astype(np.int32)
    factors = np.ones(len(around), np.float32) if scales is None else scales[around]

    def filter_blocks(start: int, stop: int) -> None:
        line = aligned(len(columns), REGISTER, dtype=np.int32)
        network_median(width)(ranked[start:stop], columns, factors, line, out[start:stop])

    if has_network(window):
        parallel_for(filter_blocks, len(ranked))
        return
    by_rank = ranked[:, columns].swapaxes(1, 2).reshape(-1, len(columns))
    found = np.empty((len(by_rank), out.shape[1]), np.int32)
    by_rank = by_rank[reflected(n_ranks, height, -n_ranks % REGISTER)]
    bits = np.multiply(by_rank, factors, order="C").view(np.int32)
    bits ^= (bits >> 31) & 0x7FFFFFFF  # as in `_flip_negatives`
    parallel_for(lambda a, b: _bisect_median(bits[a:], height, width, found[a:b]), len(found))
    found ^= (found >> 31) & 0x7FFFFFFF
    out[...] = found.view(np.float32).reshape(len(out), REGISTER, -1).swapaxes(1, 2)


def median_across_lines(planes: np.ndarray, width: int) -> np.ndarray:
    """Return the sliding median along axis 1 of a float32 stack, with reflected edges."""
    _, n_lines, length = planes.shape
    lines = np.ascontiguousarray(np.pad(planes, [(0, 0), (0, 0), (0, -length % REGISTER)]))
    found = empty_ranked(length, n_lines)
    for ranked in lines.reshape(len(lines), n_lines, -1, REGISTER).swapaxes(1, 2):
        sliding_median(ranked, length, np.arange(n_lines), (1, width), found)
        ranked[...] = found[:, :n_lines]
    return lines[..., :length]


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
    source, target = code.place(line, first, INTEGERS), code.place(out, corner, INTEGERS)
    network = median_network(code.types[0].literal_value)
    medians = run_network(code, network, lambda i: code.load(code.gep(source, [INT32(i)]), align=4))
    for i, median in enumerate(medians):
        code.store(_flip_negatives(code, median), code.gep(target, [INT32(i)]), align=4)


@lru_cache(maxsize=16)
def network_median(window: int) -> Callable[..., None]:
    """Return the compiled filter for one window. ``columns[x : x + window]`` is the window at x."""
    tile = len(median_network(window).outputs)

    @compiled(RANKED, int32[::1], float32[::1], ORDER, RANKED)
    def median_along_x(ranked: Any, columns: Any, scales: Any, line: Any, out: Any) -> None:
        for block in range(len(ranked)):
            for i in range(len(columns)):
                values = load(ranked, (block, uint32(columns[i]), 0), REGISTER, REGISTER)
                store(line, (i, 0), _as_integers(values * splat(scales[i], REGISTER)), REGISTER)
            for left in range(0, out.shape[1], tile):
                for i in range(left, left + tile):
                    prefetch(ranked, (block + 1, uint32(columns[i]), 0))
                _median_tile(window, line, (left, 0), out, (block, left, 0))

    return median_along_x


@instruction(lambda counts, values, limits: counts)
def _count_below(code: Code, counts: Any, values: Any, limits: Any) -> Any:
    return code.sub(counts, code.sext(code.icmp_signed("<", values, limits), counts.type))


@instruction(lambda found, *_: found)
def _flip_where(code: Code, found: Any, counts: Any, limits: Any, bits: Any) -> Any:
    return code.select(code.icmp_signed("<=", counts, limits), code.xor(found, bits), found)


@compiled(ORDER, int64, int64, ORDER)
def _bisect_median(padded: np.ndarray, height: int, width: int, result: np.ndarray) -> None:
    """Find the median of each window of integers, a bit at a time from the highest."""
    zero, half = splat(np.int32(0), LANES), splat(np.int32(height * width // 2), LANES)
    for y in range(len(result)):
        for x in range(0, result.shape[1], LANES):
            found = splat(np.int32(-(2**31)), LANES)
            for bit in range(31, -1, -1):
                bits = splat(np.int32(1 << bit), LANES)
                trial, below = _flip_where(found, zero, zero, bits), zero
                for row in range(y, y + height):
                    for left in range(x, x + width):
                        below = _count_below(below, load(padded, (row, left), LANES, LANES), trial)
                found = _flip_where(found, below, half, bits)
            store(result, (y, x), found, LANES)
