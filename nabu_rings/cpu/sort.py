"""Sort every column of a sinogram, and put sorted values back at their angles.

Sorted data is kept as ``ranked[rank // BLOCK, x, rank % BLOCK]``: a median along x then slides
through contiguous memory, on `BLOCK` ranks at once. `order` has the same layout, and holds the
angle that each value came from. Equal values keep the order of their angles.

The sort has two steps. A bitonic network sorts 32-bit keys of `COLUMNS` columns at once: a key is
the value, rounded to about a millionth of its column's range, followed by the angle. Then an
insertion sort corrects the few values that the rounding left in the wrong order.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import float32, float64, int32, int64, types, uint32, uint64
from numba.extending import intrinsic

from .jit import compiled, helper, reads, writes
from .networks import Network, bitonic_network, sorting_network
from .simd import (
    REGISTER,
    any_less,
    constant,
    copy_transposed,
    gather,
    load,
    maximum,
    minimum,
    prefetch,
    run_network,
    splat,
    store,
)

BLOCK = COLUMNS = REGISTER
STRIP = 64  # columns moved between the sinogram and the cache at a time
SCATTERED = 8  # columns that are put back together: few enough for the fastest cache
SKEW = 16  # unused columns, so that the blocks of one column do not share a set of the cache
LARGEST_KEY = 2**31 - 1
LOOK_AHEAD = 16  # angles: the processor does not prefetch across whole lines by itself
MAX_MOVES = 16  # for each value, before Shell's sort replaces the insertion sort

RANKED = types.Array(float32, 3, "C")
ORDER = types.Array(int32, 3, "C")


def ranked_shape(n_angles: int, n_x: int) -> tuple[int, int, int]:
    return -(-n_angles // BLOCK), -(-n_x // STRIP) * STRIP + SKEW, BLOCK


def empty_ranked(shape: tuple[int, ...], dtype: Any = np.float32) -> np.ndarray:
    """Return an array of 32-bit values in which no block straddles two cache lines."""
    room = np.empty(math.prod(shape) + 16, dtype)
    return room[-room.ctypes.data % 64 // 4 :][: math.prod(shape)].reshape(shape)


def strip_bytes(n_angles: int) -> int:
    """Return the scratch memory of one call of `sort_columns` or `unsort_columns`."""
    return 4 * (n_angles + BLOCK) * (STRIP + 3 * COLUMNS)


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
    n = len(ranked) * BLOCK
    strip, values = empty_ranked((STRIP // COLUMNS, n, COLUMNS)), empty_ranked((n, COLUMNS))
    keys = empty_ranked((1 << (n - 1).bit_length(), COLUMNS), np.int32)
    strip[:, len(sino) :], keys[n:] = np.finfo(np.float32).max, LARGEST_KEY  # these stay last
    _sort_strips(sino, sources, ranked, order, first_strip, last_strip, strip, values, keys)


def unsort_columns(
    ranked: np.ndarray, order: np.ndarray, sino: np.ndarray, first_strip: int, last_strip: int
) -> None:
    """Write each value of some strips to the angle that `order` gives it."""
    strip = empty_ranked((STRIP // SCATTERED, len(ranked) * BLOCK, SCATTERED))
    _unsort_strips(ranked, order, sino, first_strip, last_strip, strip)


@intrinsic
def _keys_of(_: Any, fractions: Any, angles: Any, masks: Any) -> Any:
    """Make keys from the leading bits of values between 1 and 2, and the angle in the `masks`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values, angle, mask = arguments
        digits = builder.shl(builder.bitcast(values, angle.type), constant(angle, 9))
        key = builder.or_(builder.and_(digits, builder.not_(mask)), angle)
        return builder.xor(key, constant(angle, -(2**31)))  # keys compare as signed integers

    return angles(fractions, angles, masks), emit


def _on_rows(network: Network) -> Any:
    """Make an intrinsic that runs `network` in place on rows of the keys.

    Half of the rows go up from `first` in steps of `step`, and the others end at `last`.
    """
    half = network.n_inputs // 2

    @intrinsic
    def apply(_: Any, keys: Any, first: Any, last: Any, step: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            array, first, last, step = arguments
            offsets = [builder.mul(step, step.type(i)) for i in range(half)]
            rows = [builder.add(first, offset) for offset in offsets]
            rows += [builder.sub(last, offset) for offset in reversed(offsets)]
            vector = ir.VectorType(ir.IntType(32), COLUMNS)
            data = context.make_array(keys)(context, builder, array).data
            start = builder.bitcast(data, vector.as_pointer())
            places = [builder.gep(start, [row]) for row in rows]
            inputs = [builder.load(place, align=4) for place in places]
            outputs = run_network(builder, network, inputs.__getitem__)
            for place, output in zip(places, outputs, strict=True):
                builder.store(output, place, align=4)
            return context.get_dummy_value()

        return types.void(keys, int64, int64, int64), emit

    return apply


_sort_8 = _on_rows(sorting_network(8))
_clean_8 = _on_rows(bitonic_network(8, mirrored=False))
_merge_2, _merge_4, _merge_8 = (_on_rows(bitonic_network(n, mirrored=True)) for n in (2, 4, 8))


@helper
def _sort_keys(keys: np.ndarray, n: int) -> None:
    """Sort `n` rows. The rows after them, up to a power of two, hold the largest key.

    Each pair of runs is merged as soon as both are sorted, while they are still in the cache.
    """
    for stop in range(8, n + 1, 8):
        _sort_8(keys, stop - 8, stop - 1, 1)
        size = 16
        while stop & (size - 1) == 0 or (stop == n and size < 2 * n):
            start, run = (stop - 1) & -size, 8
            while run * 8 < size:  # a power of 8, so that the later stages go three at a time
                run *= 8
            if start + size // 2 < n:
                for first in range(start, start + run):
                    last = 2 * start + size - 1 - first
                    if size == 2 * run:
                        _merge_2(keys, first, last, run)
                    elif size == 4 * run:
                        _merge_4(keys, first, last, run)
                    else:
                        _merge_8(keys, first, last, run)
                while run > 8:
                    step, part = run // 8, start
                    while part < stop:
                        for first in range(part, min(part + step, n - step)):
                            _clean_8(keys, first, first + 7 * step, step)
                        part += run
                    run = step
                for first in range(start, stop, 8):
                    _clean_8(keys, first, first + 7, 1)
            size *= 2


@helper
def _make_keys(values: np.ndarray, n_angles: int, mask: int, keys: np.ndarray) -> None:
    """Make each value's key. `mask` has the bits that hold the angle."""
    low = high = load(values, (0, 0), COLUMNS, COLUMNS)
    for angle in range(n_angles):
        row = load(values, (angle, 0), COLUMNS, COLUMNS)
        low, high = minimum(row, low), maximum(row, high)
    scale, one = splat(np.float32(0.999), COLUMNS) / (high - low), splat(np.float32(1), COLUMNS)
    masks = splat(np.int32(mask), COLUMNS)
    for angle in range(n_angles):
        fractions = (load(values, (angle, 0), COLUMNS, COLUMNS) - low) * scale + one
        key = _keys_of(fractions, splat(np.int32(angle), COLUMNS), masks)
        store(keys, (angle, 0), key, COLUMNS)
    for angle in range(n_angles, len(values)):  # the padding stays last
        store(keys, (angle, 0), splat(np.int32(LARGEST_KEY - mask + angle), COLUMNS), COLUMNS)


@helper
def _insert(values: np.ndarray, angles: np.ndarray, rank: int, gap: int) -> int:
    """Move the values at `rank` down in steps of `gap` to their places, and count the moves."""
    n_moves = column = 0
    while column < COLUMNS:
        value, angle, place = values[rank, column], angles[rank, column], rank
        while place >= gap:
            other, other_angle = values[place - gap, column], angles[place - gap, column]
            if not (other > value or (other == value and other_angle > angle)):
                break
            values[place, column], angles[place, column] = other, other_angle
            place, n_moves = place - gap, n_moves + 1
        values[place, column], angles[place, column] = value, angle
        column += 1
    return n_moves


@helper
def _finish_sort(unsorted: np.ndarray, keys: np.ndarray, mask: int, values: np.ndarray) -> None:
    """Replace the sorted keys by their angles, fetch their `values`, and make the order exact."""
    n, masks = len(unsorted), splat(np.int32(mask), COLUMNS)
    for rank in range(n):
        angles = load(keys, (rank, 0), COLUMNS, COLUMNS) & masks
        store(keys, (rank, 0), angles, COLUMNS)
        store(values, (rank, 0), gather(unsorted, angles), COLUMNS)
    gap, moves_left = 1, MAX_MOVES * COLUMNS * n
    while gap:
        rank = gap
        while rank < n and moves_left:
            below = load(values, (rank - gap, 0), COLUMNS, COLUMNS)
            if any_less(load(values, (rank, 0), COLUMNS, COLUMNS), below) or moves_left < 0:
                n_moves = _insert(values, keys, rank, gap)
                moves_left = max(moves_left - n_moves, 0) if moves_left > 0 else -1
            rank += 1
        # An outlier can widen a column's range so much that the other values share a few keys.
        if moves_left == 0:
            gap, moves_left = n, -1
        gap = gap * 5 // 11 | (gap > 1)


@helper
def _prefetch_strip(sino: np.ndarray, angle: int, left: int) -> None:
    for i in range(STRIP // 16 + 1):  # a cache line holds 16 values
        prefetch(sino, (angle, left + 16 * i))


@compiled(
    *(reads(float32, 2), reads(int32, 2), RANKED, ORDER, int64, int64),
    *(RANKED, float32[:, ::1], int32[:, ::1]),
)
def _sort_strips(
    sino: np.ndarray,
    sources: np.ndarray,
    ranked: np.ndarray,
    order: np.ndarray,
    first_strip: int,
    last_strip: int,
    strip: np.ndarray,
    values: np.ndarray,
    keys: np.ndarray,
) -> None:
    n_angles, n_x = sino.shape
    n, mask = len(values), len(keys) - 1
    for left in range(first_strip * STRIP, last_strip * STRIP, STRIP):
        for angle in range(n_angles):
            _prefetch_strip(sino, angle + LOOK_AHEAD, left)
            for group in range(STRIP // COLUMNS):
                x = left + group * COLUMNS
                store(strip, (group, angle, 0), load(sino, (angle, x), COLUMNS, n_x - x), COLUMNS)
        for group in range(STRIP // COLUMNS):
            unsorted, start = strip[group], left + group * COLUMNS
            for x in range(start, min(start + COLUMNS, n_x)):
                a, b = sources[0, x], sources[1, x]
                if a != b:
                    share = float64(x - a) / (b - a)
                    for angle in range(n_angles):
                        first = float64(sino[angle, a])
                        unsorted[angle, x - start] = first + share * (sino[angle, b] - first)
            _make_keys(unsorted, n_angles, mask, keys)
            _sort_keys(keys, n)
            _finish_sort(unsorted, keys, mask, values)
            for block in range(len(ranked)):
                for x in range(start, start + COLUMNS):
                    prefetch(ranked, (block + 4, x, 0))
                    prefetch(order, (block + 4, x, 0))
                copy_transposed(values, (block * BLOCK, 0), ranked, (block, start, 0))
                copy_transposed(keys, (block * BLOCK, 0), order, (block, start, 0))


@compiled(RANKED, ORDER, writes(float32, 2), int64, int64, RANKED)
def _unsort_strips(
    ranked: np.ndarray,
    order: np.ndarray,
    sino: np.ndarray,
    first_strip: int,
    last_strip: int,
    strip: np.ndarray,
) -> None:
    n_angles, n_x = sino.shape
    for left in range(first_strip * STRIP, last_strip * STRIP, STRIP):
        for group in range(STRIP // SCATTERED):
            for block in range(len(ranked)):
                for column in range(SCATTERED):
                    x = uint64(left + group * SCATTERED + column)
                    prefetch(ranked, (block + 8, x, 0))
                    prefetch(order, (block + 8, x, 0))
                    for i in range(BLOCK):
                        strip[group, uint32(order[block, x, i]), column] = ranked[block, x, i]
        for angle in range(n_angles):
            _prefetch_strip(sino, angle + LOOK_AHEAD, left)
            for group in range(STRIP // SCATTERED):
                x = left + group * SCATTERED
                values = load(strip, (group, angle, 0), SCATTERED, SCATTERED)
                store(sino, (angle, x), values, n_x - x)
