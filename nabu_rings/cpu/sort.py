"""Sorting every column of a sinogram, and putting values back where the sorted ones came from.

Sorted data is kept as ``ranked[rank // BLOCK, x, rank % BLOCK]``: a median along x then slides
through contiguous memory, on `BLOCK` ranks at once. `order` has the same layout, and holds the
angle that each value came from. Equal values keep the order of their angles.

The sort is a bitonic network, run on `COLUMNS` columns at once. A value and its angle are packed
in the mantissa of one float64, since every processor has a vector min and max for those.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import float32, float64, int32, int64, types
from numba.core import cgutils
from numba.extending import intrinsic

from .jit import compiled, helper, reads, writes
from .networks import Network, bitonic_network, sorting_network
from .simd import load, pointer_to, prefetch, run_network, shuffle, store

BLOCK = 8
COLUMNS = 4
STRIP = 32  # columns moved between the sinogram and the cache at a time
LOOK_AHEAD = 16  # angles: the processor does not foresee steps of a whole line
ANGLE_BITS = 20

RANKED = types.Array(float32, 3, "C")
ORDER = types.Array(int32, 3, "C")


def ranked_shape(n_angles: int, n_x: int) -> tuple[int, int, int]:
    return -(-n_angles // BLOCK), -(-n_x // STRIP) * STRIP, BLOCK


def empty_ranked(shape: tuple[int, int, int], dtype: Any = np.float32) -> np.ndarray:
    """Aligned, so that no block straddles two cache lines."""
    room = np.empty(math.prod(shape) + 16, dtype)
    return room[-room.ctypes.data % 64 // 4 :][: math.prod(shape)].reshape(shape)


def _lanes_of(bits: int, lanes: int, value: int) -> Any:
    return ir.Constant(ir.VectorType(ir.IntType(bits), lanes), [value] * lanes)


@intrinsic
def _pack(_: Any, values: Any, angle: Any, keys: Any) -> Any:
    """``keys[angle] = 2**52 + (the value as an ordered integer, then the angle)``."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        floats, angle_value, keys_value = arguments
        floats = builder.fadd(floats, ir.Constant(floats.type, None))  # -0.0 becomes 0.0
        bits = builder.bitcast(floats, ir.VectorType(ir.IntType(32), COLUMNS))
        sign = builder.ashr(bits, _lanes_of(32, COLUMNS, 31))
        ordered = builder.xor(bits, builder.or_(sign, _lanes_of(32, COLUMNS, -(2**31))))
        wide = builder.zext(ordered, ir.VectorType(ir.IntType(64), COLUMNS))
        rest = builder.or_(angle_value, angle_value.type(np.float64(2**52).view(np.int64).item()))
        rest = builder.insert_element(wide.type(None), rest, ir.IntType(32)(0))
        packed = builder.shl(wide, _lanes_of(64, COLUMNS, ANGLE_BITS))
        packed = builder.or_(packed, shuffle(builder, rest, rest, [0] * COLUMNS))
        builder.store(
            packed, _key_row(context, builder, keys, keys_value, angle_value, wide.type), 1
        )
        return context.get_dummy_value()

    return types.void(values, int64, keys), emit


@intrinsic
def _unpack(_: Any, keys: Any, rank: Any, ranked: Any, order: Any, index: Any) -> Any:
    """`BLOCK` rows of keys from `rank` on, transposed into ``ranked[index]`` and `order`."""
    n = BLOCK * COLUMNS

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        wide, narrow = (ir.VectorType(ir.IntType(bits), n) for bits in (64, 32))
        row = _key_row(context, builder, keys, arguments[0], arguments[1], wide)
        packed = builder.load(row, align=1)
        ordered = builder.trunc(builder.lshr(packed, _lanes_of(64, n, ANGLE_BITS)), narrow)
        sign = builder.ashr(builder.not_(ordered), _lanes_of(32, n, 31))
        bits = builder.xor(ordered, builder.or_(sign, _lanes_of(32, n, -(2**31))))
        angles = builder.and_(builder.trunc(packed, narrow), _lanes_of(32, n, 2**ANGLE_BITS - 1))
        transposed = np.arange(n).reshape(BLOCK, COLUMNS).T.ravel().tolist()
        for values, kind, array in [(bits, ranked, arguments[2]), (angles, order, arguments[3])]:
            target = pointer_to(context, builder, kind, array, index, arguments[4], narrow)
            builder.store(shuffle(builder, values, values, transposed), target, align=1)
        return context.get_dummy_value()

    return types.void(keys, int64, ranked, order, index), emit


def _key_row(context: Any, builder: Any, kind: Any, keys: Any, row: Any, pointee: Any) -> Any:
    data = context.make_array(kind)(context, builder, keys).data
    return builder.bitcast(
        builder.gep(data, [builder.mul(row, row.type(COLUMNS))]), pointee.as_pointer()
    )


def _on_rows(network: Network) -> Any:
    """An intrinsic that runs `network` in place on a tuple of rows of the keys."""

    @intrinsic
    def apply(_: Any, keys: Any, rows: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            vector = ir.VectorType(ir.DoubleType(), COLUMNS)
            places = [
                _key_row(context, builder, keys, arguments[0], row, vector)
                for row in cgutils.unpack_tuple(builder, arguments[1])
            ]
            inputs = [builder.load(place, align=8) for place in places]
            outputs = run_network(builder, network, inputs.__getitem__)
            for place, output in zip(places, outputs, strict=True):
                builder.store(output, place, align=8)
            return context.get_dummy_value()

        return types.void(keys, rows), emit

    return apply


_sort_8 = _on_rows(sorting_network(8))
_clean_8 = _on_rows(bitonic_network(8, mirrored=False))
_merge_2, _merge_4, _merge_8 = (_on_rows(bitonic_network(n, mirrored=True)) for n in (2, 4, 8))


@helper
def _eight(first: int, step: int) -> tuple[int, ...]:
    a, b, c, d = first, first + step, first + 2 * step, first + 3 * step
    return a, b, c, d, a + 4 * step, b + 4 * step, c + 4 * step, d + 4 * step


@helper
def _within(rows: tuple[int, ...], n: int) -> tuple[int, ...]:
    """Rows past the end all become row `n`, which holds infinity and so never changes."""
    a, b, c, d, e, f, g, h = rows
    return a, min(b, n), min(c, n), min(d, n), min(e, n), min(f, n), min(g, n), min(h, n)


@helper
def _start_merge(keys: np.ndarray, start: int, size: int, step: int, n: int) -> None:
    """The first stages of merging two sorted halves, until runs of `step` rows are apart."""
    for low in range(start, start + step):
        high = 2 * start + size - 1 - low
        if size == 2 * step:
            if high < n:
                _merge_2(keys, (low, high))
        elif size == 4 * step:
            _merge_4(keys, (low, low + step, min(high - step, n), min(high, n)))
        else:
            lows = (low, low + step, low + 2 * step, low + 3 * step)
            highs = (high - 3 * step, high - 2 * step, high - step, high)
            _merge_8(keys, _within(lows + highs, n))


@helper
def _clean(keys: np.ndarray, start: int, size: int, n: int) -> None:
    """Three more stages on the run of `size` rows at `start`."""
    step = size // 8
    if start + size <= n:
        for first in range(start, start + step):
            _clean_8(keys, _eight(first, step))
    else:
        for first in range(start, min(start + step, n - step)):
            _clean_8(keys, _within(_eight(first, step), n))


@helper
def _merge(keys: np.ndarray, start: int, size: int, n: int) -> None:
    run = 8  # a power of 8, so that the later stages go three at a time
    while run * 8 < size:
        run *= 8
    _start_merge(keys, start, size, run, n)
    stop = min(start + size, n)
    while run > 8:
        for first in range(start, stop, run):
            _clean(keys, first, run, n)
        run //= 8
    for first in range(start, stop, 8):
        _clean_8(keys, _eight(first, 1))


@helper
def _sort_keys(keys: np.ndarray, n: int) -> None:
    """Merge each pair of runs as soon as both are sorted, while they are still in the cache."""
    for stop in range(8, n + 1, 8):
        _sort_8(keys, _eight(stop - 8, 1))
        size = 16
        while stop & (size - 1) == 0 or (stop == n and size < 2 * n):
            start = (stop - 1) & -size
            if start + size // 2 < n:
                _merge(keys, start, size, n)
            size *= 2


@compiled(reads(float32, 2), reads(int32, 2), RANKED, ORDER, int64, int64)
def sort_columns(
    sino: np.ndarray,
    sources: np.ndarray,
    ranked: np.ndarray,
    order: np.ndarray,
    first_strip: int,
    last_strip: int,
) -> None:
    """Sort some strips of columns.

    Where ``sources[:, x]`` are two other columns, column ``x`` is first interpolated between them.
    """
    n_angles, n_x = sino.shape
    n = len(ranked) * BLOCK
    strip = np.zeros((n, STRIP), np.float32)
    strip[n_angles:] = np.finfo(np.float32).max  # these stay last: their angles are the highest
    room = np.full((n + 2) * COLUMNS, np.inf)
    keys = room[-room.ctypes.data % (8 * COLUMNS) // 8 :]  # aligned, so no row straddles two lines
    for left in range(first_strip * STRIP, last_strip * STRIP, STRIP):
        for angle in range(n_angles):
            for x in (left, left + STRIP // 2, left + STRIP - 1):
                prefetch(sino, (angle + LOOK_AHEAD, x))
            store(strip, (angle, 0), load(sino, (angle, left), STRIP, n_x - left), STRIP)
        for x in range(left, min(left + STRIP, n_x)):
            a, b = sources[0, x], sources[1, x]
            if a != b:
                share = float64(x - a) / (b - a)
                for angle in range(n_angles):
                    start = float64(sino[angle, a])
                    strip[angle, x - left] = start + share * (sino[angle, b] - start)
        for x in range(0, STRIP, COLUMNS):
            for angle in range(n):
                _pack(load(strip, (angle, x), COLUMNS, COLUMNS), angle, keys)
            _sort_keys(keys, n)
            for block in range(len(ranked)):
                _unpack(keys, block * BLOCK, ranked, order, (block, left + x, 0))


@compiled(RANKED, ORDER, writes(float32, 2), int64, int64)
def unsort_columns(
    ranked: np.ndarray, order: np.ndarray, sino: np.ndarray, first_strip: int, last_strip: int
) -> None:
    """Write each value of some strips to the angle that `order` gives it."""
    n_angles, n_x = sino.shape
    strip = np.empty((len(ranked) * BLOCK, STRIP), np.float32)
    for left in range(first_strip * STRIP, last_strip * STRIP, STRIP):
        for block in range(len(ranked)):
            for column in range(STRIP):
                x = np.uint64(left + column)
                prefetch(ranked, (block + 2, x, 0))
                prefetch(order, (block + 2, x, 0))
                for i in range(BLOCK):
                    strip[np.uint32(order[block, x, i]), column] = ranked[block, x, i]
        for angle in range(n_angles):
            for column in (0, STRIP // 2, STRIP - 1):
                prefetch(sino, (angle + LOOK_AHEAD, left + column))
            store(sino, (angle, left), load(strip, (angle, 0), STRIP, STRIP), n_x - left)
