"""Sort every column of a sinogram, and put sorted values back at their angles.

Sorted data is kept as ``ranked[rank // REGISTER, x, rank % REGISTER]``: a median along x then
slides through contiguous memory, on a vector of ranks at once. ``order[x, rank]`` is the angle that
each value came from. Equal values keep the order of their angles.

The sort has two steps. A bitonic network sorts 32-bit keys of `REGISTER` columns at once: a key is
the value, rounded to about a millionth of its column's range, followed by the angle. Then an
insertion sort corrects the few values that the rounding left in the wrong order.
"""

import math
from typing import Any

import numpy as np
from numba import boolean, float32, float64, int32, int64, types

from ..threads import parallel_for
from . import simd
from .jit import compiled, dense, helper, reads, writes
from .networks import Network, bitonic_network, run_network, sorting_network
from .simd import INT32, INTEGERS, REGISTER, Code, Vector, instruction, load, prefetch, splat, store

STRIP = 64  # columns that move between the sinogram and the cache together
LINE = 16  # values in a cache line
RADIX = 16  # rows of keys that the network holds in registers
MOVED = 8  # values that are gathered or scattered together
LOOK_AHEAD = 8  # angles: the processor does not prefetch across whole lines by itself
MAX_MOVES = 16  # for each value, before NumPy's sort replaces the insertion sort
RANGE = types.UniTuple(int64, 2)
RANKED, VALUES, ORDER = writes(float32, 3), dense(float32, 2), dense(int32, 2)
SCRATCH = types.Tuple([dense(float32, 3), VALUES, ORDER])


def aligned(*shape: int, dtype: Any = np.float32) -> np.ndarray:
    """Return an empty array of 32-bit values that starts at a cache line."""
    room = np.empty(math.prod(shape) + LINE, dtype)
    return room[-room.ctypes.data // 4 % LINE :][: math.prod(shape)].reshape(shape)


def empty_ranked(n_ranks: int, n_x: int) -> np.ndarray:
    # Spare columns keep the blocks of one column from sharing a set of the cache.
    return aligned(-(-n_ranks // REGISTER), -(-n_x // STRIP) * STRIP + LINE, REGISTER)


def empty_order(n_ranks: int, n_x: int) -> np.ndarray:
    # An odd number of cache lines does the same for these.
    return aligned(n_x + REGISTER, (-(-n_ranks // LINE) | 1) * LINE, dtype=np.int32)


def sort_columns(sino: np.ndarray, ranked: Any, order: Any, sources: Any = None) -> None:
    """Fill `ranked` and `order`, on every thread.

    Where ``sources[:, x]`` are two other columns, column ``x`` is first interpolated between them.
    """
    n_angles, n_x = sino.shape
    sources = np.zeros((2, n_x), np.int32) if sources is None else sources
    n, is_sorted = n_angles + -n_angles % RADIX, np.empty(n_x, bool)

    def sort_some(first: int, last: int) -> None:
        keys = aligned(1 << (n - 1).bit_length(), REGISTER, dtype=np.int32)
        keys[n_angles:] = np.iinfo(np.int32).max  # these stay last
        strip = aligned(STRIP // REGISTER, n, REGISTER)
        scratch = strip, aligned(2 * REGISTER, len(keys) + LINE), keys
        _sort_strips(sino, sources, ranked, order, is_sorted, (first, last), scratch)

    parallel_for(sort_some, -(-n_x // STRIP))
    # An outlier can widen a column's range so much that the other values share a few keys.
    for x in np.flatnonzero(~is_sorted):
        values = ranked[:, x].flat[:n_angles]
        ranks = values.argsort(kind="stable")
        ranked[:, x].flat[:n_angles], order[x, :n_angles] = values[ranks], order[x, ranks]


def unsort_columns(ranked: np.ndarray, order: np.ndarray, sino: np.ndarray) -> None:
    """Write each value to the angle that `order` gives it, on every thread."""

    def unsort_some(first: int, last: int) -> None:
        columns = aligned(STRIP, (1 << (order.shape[1] - 1).bit_length()) + LINE)  # padding too
        _unsort_strips(ranked, order, sino, (first, last), columns)

    parallel_for(unsort_some, -(-sino.shape[1] // STRIP))


def _places(code: Code, column: Any, angles: Any, rank: Any) -> list[Any]:
    at = [code.load(code.gep(angles.data, [code.add(rank, rank.type(i))])) for i in range(MOVED)]
    return [code.gep(column.data, [angle]) for angle in at]


@instruction(lambda *_: Vector(float32, MOVED))
def _gather(code: Code, column: Any, angles: Any, rank: Any) -> Any:
    """Return ``column[angles[rank : rank + MOVED]]``."""
    values = code.result(None)
    for i, place in enumerate(_places(code, column, angles, rank)):
        values = code.insert_element(values, code.load(place), INT32(i))
    return values


@instruction()
def _scatter(code: Code, column: Any, angles: Any, rank: Any, values: Any) -> None:
    """Write `values` to ``column[angles[rank : rank + MOVED]]``."""
    for i, place in enumerate(_places(code, column, angles, rank)):
        code.store(code.extract_element(values, INT32(i)), place)


@instruction()
def _copy_transposed(code: Code, source: Any, corner: Any, target: Any, target_corner: Any) -> None:
    """Copy a square of `REGISTER` x `REGISTER` values, and swap its rows and columns."""
    rows = [code.load(code.place(source, corner, INTEGERS, i), align=4) for i in range(REGISTER)]
    for bit in [2**n for n in reversed(range(REGISTER.bit_length() - 1))]:
        # Exchange this bit of the row's number with that of the lane's.
        lanes = [lane + (REGISTER - bit) * bool(lane & bit) for lane in range(REGISTER)]
        rows = [
            code.shuffle(rows[i & ~bit], rows[i | bit], [lane + (i & bit) for lane in lanes])
            for i in range(REGISTER)
        ]
    for i, row in enumerate(rows):
        code.store(row, code.place(target, target_corner, INTEGERS, i), align=4)


@instruction(lambda fractions, angles, masks: angles)
def _keys_of(code: Code, fractions: Any, angles: Any, masks: Any) -> Any:
    """Make keys from the leading bits of values between 1 and 2, and the angle in the `masks`."""
    digits = code.shl(code.bitcast(fractions, INTEGERS), INTEGERS([9] * REGISTER))
    key = code.or_(code.and_(digits, code.not_(masks)), angles)
    return code.xor(key, INTEGERS([-(2**31)] * REGISTER))  # keys compare as signed integers


def _on_rows(network: Network) -> Any:
    """Make an instruction that runs `network` in place on rows of the keys.

    Half of the rows go up from `first` in steps of `step`, and the others end at `last`.
    """

    @instruction()
    def apply(code: Code, keys: Any, first: Any, last: Any, step: Any) -> None:
        offsets = [code.mul(step, step.type(i)) for i in range(network.n_inputs // 2)]
        rows = [code.add(first, n) for n in offsets] + [code.sub(last, n) for n in offsets[::-1]]
        places = [code.gep(code.bitcast(keys.data, INTEGERS.as_pointer()), [row]) for row in rows]
        inputs = [code.load(place, align=4) for place in places]
        outputs = run_network(code, network, inputs.__getitem__)
        for place, output in zip(places, outputs, strict=True):
            code.store(output, place, align=4)

    return apply


_sort, _clean = _on_rows(sorting_network(RADIX)), _on_rows(bitonic_network(RADIX, mirrored=False))
_merge_2, _merge_4, _merge_8, _merge_16 = (_on_rows(bitonic_network(n)) for n in (2, 4, 8, 16))


@helper
def _sort_keys(keys: np.ndarray, n: int, ranked: np.ndarray, order: np.ndarray) -> None:
    """Sort `n` rows. The rows after them, up to a power of two, hold the largest key.

    Each pair of runs is merged as soon as both are sorted, while they are still in the cache.
    Meanwhile, the first columns of `ranked` and `order` are fetched for the result.
    """
    for stop in range(RADIX, n + 1, RADIX):
        for x in range(REGISTER):
            prefetch(ranked, (stop // REGISTER - 1 - x % (RADIX // REGISTER), x, 0))
            prefetch(order, (x, stop - RADIX))
        _sort(keys, stop - RADIX, stop - 1, 1)
        size = 2 * RADIX
        while stop & (size - 1) == 0 or (stop == n and size < 2 * n):
            start, run = (stop - 1) & -size, RADIX
            while run * RADIX < size:  # so that the later stages go four at a time
                run *= RADIX
            if start + size // 2 < n:
                for first in range(start, start + run):
                    last = 2 * start + size - 1 - first
                    if size == 2 * run:
                        _merge_2(keys, first, last, run)
                    elif size == 4 * run:
                        _merge_4(keys, first, last, run)
                    elif size == 8 * run:
                        _merge_8(keys, first, last, run)
                    else:
                        _merge_16(keys, first, last, run)
                while run > RADIX:
                    step = run // RADIX
                    for part in range(start, stop, run):
                        for first in range(part, min(part + step, n - step)):
                            _clean(keys, first, first + run - step, step)
                    run = step
                for first in range(start, stop, RADIX):
                    _clean(keys, first, first + RADIX - 1, 1)
            size *= 2


@helper
def _make_keys(values: np.ndarray, n_angles: int, keys: np.ndarray) -> None:
    low = high = load(values, (0, 0), REGISTER, REGISTER)
    for angle in range(n_angles):
        row = load(values, (angle, 0), REGISTER, REGISTER)
        low, high = simd.minimum(row, low), simd.maximum(row, high)
    scale, one = splat(np.float32(0.999), REGISTER) / (high - low), splat(np.float32(1), REGISTER)
    masks = splat(np.int32(len(keys) - 1), REGISTER)
    for angle in range(n_angles):
        fractions = (load(values, (angle, 0), REGISTER, REGISTER) - low) * scale + one
        key = _keys_of(fractions, splat(np.int32(angle), REGISTER), masks)
        store(keys, (angle, 0), key, REGISTER)


@helper
def _finish_sort(unsorted: np.ndarray, values: np.ndarray, angles: np.ndarray, mask: int) -> bool:
    """Turn a column's sorted keys into `angles`, fetch their `values`, and make the order exact."""
    n, moves_left = len(values), MAX_MOVES * len(values)
    for rank in range(n + -n % MOVED):
        angles[rank] = angles[rank] & mask
    for rank in range(0, n, MOVED):
        store(values, (rank,), _gather(unsorted, angles, rank), MOVED)
    for start in range(1, n, LINE):
        below = load(values, (start - 1,), LINE, LINE)
        if simd.any_less(load(values, (start,), LINE, LINE), below):
            for rank in range(start, min(start + LINE, n)):
                value, angle, place = values[rank], angles[rank], rank
                while place and values[place - 1] > value and moves_left:
                    values[place], angles[place] = values[place - 1], angles[place - 1]
                    place, moves_left = place - 1, moves_left - 1
                values[place], angles[place] = value, angle
    return moves_left > 0


@helper
def _prefetch_strip(sino: np.ndarray, angle: int, left: int) -> None:
    for i in range(STRIP // LINE + 1):
        prefetch(sino, (angle + LOOK_AHEAD, left + LINE * i))


@compiled(reads(float32, 2), reads(int32, 2), RANKED, ORDER, boolean[::1], RANGE, SCRATCH)
def _sort_strips(
    sino: Any, sources: Any, ranked: Any, order: Any, is_sorted: Any, strips: Any, scratch: Any
) -> None:
    strip, columns, keys = scratch
    (n_angles, n_x), n = sino.shape, strip.shape[1]
    for left in range(strips[0] * STRIP, strips[1] * STRIP, STRIP):
        for angle in range(n_angles):
            _prefetch_strip(sino, angle, left)
            for group in range(STRIP // REGISTER):
                x = left + group * REGISTER
                store(strip, (group, angle, 0), load(sino, (angle, x), REGISTER, n_x - x), REGISTER)
        for start in range(left, min(left + STRIP, n_x), REGISTER):
            unsorted, stop = strip[(start - left) // REGISTER], min(start + REGISTER, n_x)
            for x in range(start, stop):
                a, b = sources[0, x], sources[1, x]
                for angle in range(n_angles if a != b else 0):
                    first, share = float64(sino[angle, a]), float64(x - a) / (b - a)
                    unsorted[angle, x - start] = first + share * (sino[angle, b] - first)
            _make_keys(unsorted, n_angles, keys)
            _sort_keys(keys, n, ranked[:, start:], order[start:])
            for rank in range(0, n, REGISTER):
                _copy_transposed(unsorted, (rank, 0), columns, (0, rank))
                _copy_transposed(keys, (rank, 0), order, (start, rank))
            for x in range(start, stop):
                given, values = columns[x - start], columns[REGISTER + x - start, :n_angles]
                is_sorted[x] = _finish_sort(given, values, order[x], len(keys) - 1)
            for block in range(len(ranked)):
                for x in range(REGISTER):
                    found = load(columns, (REGISTER + x, block * REGISTER), REGISTER, REGISTER)
                    store(ranked, (block, start + x, 0), found, REGISTER)


@compiled(RANKED, ORDER, writes(float32, 2), RANGE, VALUES)
def _unsort_strips(ranked: Any, order: Any, sino: Any, strips: Any, columns: Any) -> None:
    (n_angles, n_x), rows = sino.shape, np.empty((REGISTER, STRIP), np.float32)
    for left in range(strips[0] * STRIP, strips[1] * STRIP, STRIP):
        for x in range(left, min(left + STRIP, n_x)):
            for rank in range(0, n_angles, MOVED):
                # Scattering leaves the memory idle, so what comes next is fetched meanwhile.
                block, done = rank // REGISTER, (x - left) * n_angles + rank
                prefetch(sino, (done // STRIP, left + done % STRIP * 3 // 2))
                prefetch(order, (x + 1, rank))
                prefetch(ranked, (block, x + 2, 0))
                values = load(ranked, (block, x, rank % REGISTER), MOVED, MOVED)
                _scatter(columns[x - left], order[x], rank, values)
        for start in range(0, n_angles, REGISTER):
            for x in range(0, STRIP, REGISTER):
                _copy_transposed(columns, (x, start), rows, (0, x))
            for angle in range(start, min(start + REGISTER, n_angles)):
                _prefetch_strip(sino, angle, left)
                store(sino, (angle, left), load(rows, (angle - start, 0), STRIP, STRIP), n_x - left)


@compiled(RANKED, RANGE, float64[::1])
def sum_ranks(ranked: np.ndarray, ranks: tuple[int, int], totals: np.ndarray) -> None:
    """Sum a range of ranks of as many columns as there are `totals`."""
    first = -(-ranks[0] // REGISTER)  # of the whole blocks
    last, lanes = max(first, ranks[1] // REGISTER), np.zeros((len(totals), REGISTER))
    for start in range(first, last, 8):  # a core reads faster from several places at once
        for x in range(len(totals)):
            total = load(lanes, (x, 0), REGISTER, REGISTER)
            for block in range(start, min(start + 8, last)):
                total += simd.to_float64(load(ranked, (block, x, 0), REGISTER, REGISTER))
            store(lanes, (x, 0), total, REGISTER)
    for x in range(len(totals)):
        totals[x] = lanes[x].sum()
        for start, stop in (ranks[0], min(first * REGISTER, ranks[1])), (last * REGISTER, ranks[1]):
            for rank in range(start, stop):
                totals[x] += ranked[rank // REGISTER, x, rank % REGISTER]


@compiled(RANKED, ORDER, reads(int64, 1), int64)
def reverse_columns(ranked: np.ndarray, order: np.ndarray, columns: np.ndarray, n: int) -> None:
    """Reverse the `n` ranks of some columns, as a negative scale requires."""
    for x in columns:
        for i in range(n // 2):
            j = n - 1 - i
            a, b = (i // REGISTER, x, i % REGISTER), (j // REGISTER, x, j % REGISTER)
            ranked[a], ranked[b] = ranked[b], ranked[a]
            order[x, i], order[x, j] = order[x, j], order[x, i]
