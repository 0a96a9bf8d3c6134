"""The kernels of `auto`'s fit, on contiguous maps (x, z) that are flattened. A vector runs along z.

They allocate their own results, which then start on a vector's boundary and cost no Python time.
"""

from typing import Any

import numba
import numpy as np
from numba import boolean, float32, int32, int64, types

from .jit import compiled, dense, helper, reads
from .simd import REGISTER, load, maximum, minimum, multiply_add, splat, store

LANES, HALF, WIDE, MANY_BINS = REGISTER, 16, 32, 8 * REGISTER
CHUNK = 48  # samples of a band whose bins stay in the cache together
LINE = 512  # values along z that stay in the cache while all rows of a matrix use them
SORTED = 128  # columns that are sorted together
MAX_CHAIN = 6  # filters that a step of the solver goes through
ZERO, ONE = np.float32(0), np.float32(1)
MIN_DIVISOR = np.float32(1e-30)  # keeps a solved system from dividing by zero
SPARSE = dense(int32, 1), dense(int32, 1), dense(float32, 1)
ALONG_Z = dense(float32, 3), dense(int32, 2)
TABLES = types.Tuple((*SPARSE, *ALONG_Z, int64, int64, boolean, int64, int64))


@numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True)
def _aligned(size: int) -> np.ndarray:
    """Return an empty array that starts on a line of the cache."""
    room = np.empty(size + HALF, np.float32)
    first = np.int64(-room.ctypes.data // 4 % HALF)
    return room[first : first + size]


@helper
def _row_times(
    matrix: Any, x: int, maps: np.ndarray, n_z: int, z: int, lanes: int, count: int
) -> Any:
    """Return row `x` of a sparse matrix times the vectors at `z` of a map that is `n_z` high."""
    starts, columns, weights = matrix
    total = splat(ZERO, lanes)
    for i in range(np.uint64(starts[x]), np.uint64(starts[x + 1])):
        total = multiply_add(weights[i], load(maps, (columns[i] * n_z + z,), lanes, count), total)
    return total


@helper
def _along_x(matrix: Any, maps: np.ndarray, n_z: int, out: np.ndarray) -> None:
    """Write ``matrix @ maps`` to `out`."""
    starts, columns, weights = matrix
    for x in range(len(starts) - 1 if n_z == 1 else 0):
        single = ZERO
        for i in range(np.uint64(starts[x]), np.uint64(starts[x + 1])):
            single += weights[i] * maps[np.uint32(columns[i])]
        out[x] = single
    for first in range(0, n_z if n_z > 1 else 0, LINE):
        stop = min(first + LINE, n_z)
        for x in range(len(starts) - 1):
            z, at = first, x * n_z
            while z + WIDE <= stop:
                store(out, (at + z,), _row_times(matrix, x, maps, n_z, z, WIDE, WIDE), WIDE)
                z += WIDE
            if z + HALF <= stop:
                store(out, (at + z,), _row_times(matrix, x, maps, n_z, z, HALF, HALF), HALF)
                z += HALF
            while z < stop:
                store(out, (at + z,), _row_times(matrix, x, maps, n_z, z, LANES, n_z - z), n_z - z)
                z += LANES


@helper
def _block_times(
    matrix: np.ndarray, z: int, lanes: int, maps: np.ndarray, n_in: int, lines: Any,
    out: np.ndarray, place: Any,
) -> None:  # fmt: skip
    """Write the vector `z` of some `lines` (first, stop) of ``maps @ matrix`` to `out`.

    `place` has the index for line 0, the step to the next, and the number of values to write.
    """
    last, (at, step, count) = lines[1] - 1, place
    for a in range(lines[0], lines[1], 6):  # six sums hide each other's latency
        b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
        e, f = min(a + 4, last), min(a + 5, last)
        p = q = r = s = t = u = splat(ZERO, lanes)
        for k in range(n_in):
            row = load(matrix, (k, z), lanes, lanes)
            p = multiply_add(maps[np.uint64(a * n_in + k)], row, p)
            q = multiply_add(maps[np.uint64(b * n_in + k)], row, q)
            r = multiply_add(maps[np.uint64(c * n_in + k)], row, r)
            s = multiply_add(maps[np.uint64(d * n_in + k)], row, s)
            t = multiply_add(maps[np.uint64(e * n_in + k)], row, t)
            u = multiply_add(maps[np.uint64(f * n_in + k)], row, u)
        store(out, (at + a * step,), p, count)
        store(out, (at + b * step,), q, count)
        store(out, (at + c * step,), r, count)
        store(out, (at + d * step,), s, count)
        store(out, (at + e * step,), t, count)
        store(out, (at + f * step,), u, count)


@helper
def _along_z(matrices: np.ndarray, parts: np.ndarray, maps: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(matrices)):
        given, n_in, n_out = maps[parts[i, 0] : parts[i + 1, 0]], parts[i, 2], parts[i, 3]
        for first in range(0, len(given) // n_in, CHUNK):
            lines = first, min(first + CHUNK, len(given) // n_in)
            for z in range(0, n_out, HALF):
                place = parts[i, 1] + z, n_out, n_out - z
                _block_times(matrices[i], z, HALF, given, n_in, lines, out, place)


@helper
def _sizes(tables: Any) -> Any:
    """Return the number of values that a filter takes of a map, holds between, and gives."""
    starts, _, _, matrices, _, n_x, n_z, z_is_first, z_in, z_out = tables
    before, after = n_x * n_z, (len(starts) - 1) * n_z
    if z_is_first:
        return z_in, before, after
    return before, after, z_out if len(matrices) else after


@numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, error_model="numpy", _nrt=False)
def _filter(tables: Any, maps: np.ndarray, between: np.ndarray, out: np.ndarray) -> int:
    """Filter all the `maps`, and return the number of values written."""
    starts, columns, weights, matrices, parts, _, n_z, z_is_first, _, _ = tables
    n_in, _, n_out = _sizes(tables)
    for n in range(len(maps) // n_in):
        source, target = maps[n * n_in :], out[n * n_out :]
        for is_z in (z_is_first, not z_is_first):
            if not is_z:
                is_last = z_is_first or len(matrices) == 0
                _along_x((starts, columns, weights), source, n_z, target if is_last else between)
            elif len(matrices):
                _along_z(matrices, parts, source, between if z_is_first else target)
            source = between
    return len(maps) // n_in * n_out


@compiled(TABLES, dense(float32, 1))
def apply_filter(tables: Any, maps: np.ndarray) -> np.ndarray:
    """See `Operations.filter`."""
    n_in, n_between, n_out = _sizes(tables)
    out = _aligned(len(maps) // n_in * n_out)
    _filter(tables, maps, _aligned(n_between), out)
    return out


@helper
def _split_rows(tables: Any, z: int, bins: np.ndarray, out: np.ndarray) -> None:
    """Write one vector of the bands along z of the `bins` (bin, value) to `out` (x, bin * lane)."""
    matrix, n_in, n_x = tables[3][0], tables[4][0, 2], tables[5]
    for first in range(0, n_x, CHUNK):
        for n in range(len(bins)):
            lines, place = (first, min(first + CHUNK, n_x)), (n * LANES, len(out) // n_x, LANES)
            _block_times(matrix, z, LANES, bins[n], n_in, lines, out, place)


@helper
def _filter_bins(
    matrix: Any, x: int, lines: np.ndarray, first: int, out: np.ndarray, at: int
) -> None:
    """Write row `x` of a sparse matrix times `lines`, which start at `first`, to ``out[at]``."""
    width = out.shape[1]
    for k in range(0, width - LANES, MANY_BINS):
        total = _row_times(matrix, x, lines, width, k - first * width, MANY_BINS, MANY_BINS)
        store(out, (at, k), total, MANY_BINS)


@helper
def _fit_line(
    values: np.ndarray,
    x: int,
    work: np.ndarray,
    n_bins: int,
    floor_factor: float,
    has_regressor: bool,
) -> Any:
    """Fit a weighted line to ``values[x]``. Return its mean, its slope and the spread.

    `work` (3, bin * lane) gets the weighted residuals, and has the energy and the regressor.
    """
    one, tiny = splat(ONE, LANES), splat(MIN_DIVISOR, LANES)
    floor = total = mean = centre = spread = slope = splat(ZERO, LANES)
    for b in range(n_bins):
        floor += one / (load(work, (1, b * LANES), LANES, LANES) + tiny)
    floor = splat(np.float32(floor_factor * n_bins), LANES) / floor
    for b in range(n_bins):
        weight = floor / (load(work, (1, b * LANES), LANES, LANES) + floor)
        store(work, (1, b * LANES), weight, LANES)
        total += weight
        mean += weight * load(values, (x, b * LANES), LANES, LANES)
        centre += weight * load(work, (2, b * LANES), LANES, LANES)
    scale = one / total
    mean, centre = mean * scale, centre * scale
    for b in range(n_bins if has_regressor else 0):
        offset = load(work, (2, b * LANES), LANES, LANES) - centre
        weight = load(work, (1, b * LANES), LANES, LANES) * offset
        spread += weight * offset
        slope += weight * (load(values, (x, b * LANES), LANES, LANES) - mean)
    spread = spread * scale + multiply_add(np.float32(1e-6), centre * centre, tiny)
    slope *= scale / spread
    for b in range(n_bins):
        line = mean + slope * (load(work, (2, b * LANES), LANES, LANES) - centre)
        rest = load(values, (x, b * LANES), LANES, LANES) - line
        store(work, (0, b * LANES), load(work, (1, b * LANES), LANES, LANES) * scale * rest, LANES)
    return mean, slope, spread


@helper
def _store_harmonics(
    work: np.ndarray, cosines: np.ndarray, out: np.ndarray, x: int, z: int
) -> None:
    """Write the residuals' harmonics that `out` has room for, and the power of the others."""
    n_kept, left, power = len(out) - 4, out.shape[2] - z, splat(ZERO, LANES)
    for k in range(0, len(cosines), 4):  # four sums hide each other's latency
        p = q = r = s = splat(ZERO, LANES)
        for b in range(cosines.shape[1]):
            rest = load(work, (0, b * LANES), LANES, LANES)
            p, q = multiply_add(cosines[k, b], rest, p), multiply_add(cosines[k + 1, b], rest, q)
            r = multiply_add(cosines[k + 2, b], rest, r)
            s = multiply_add(cosines[k + 3, b], rest, s)
        for i, harmonic in enumerate((p, q, r, s)):
            if k + i < n_kept:
                store(out, (4 + k + i, x, z), harmonic, left)
            else:
                power += harmonic * harmonic
    store(out, (3, x, z), power, left)


@helper
def _regress_chunk(
    matrices: Any, scratch: Any, floor_factor: float, cosines: np.ndarray, out: Any, at: Any
) -> None:
    (split, blur, sample), (bins, regressor, values, changes, work) = matrices, scratch
    (start, z), n_bins = at, cosines.shape[1]
    stop, left = min(start + CHUNK, out.shape[1]), out.shape[2] - z
    low, high = blur[1][blur[0][start]], blur[1][blur[0][stop] - 1] + 1
    for x in range(high - low):
        _filter_bins(split, low + x, bins, 0, values, x)
        for b in range(n_bins):
            before, after = abs(b - 1), n_bins - 1 - abs(n_bins - 2 - b)  # mirrored at the ends
            own = load(values, (x, b * LANES), LANES, LANES)
            rise = own - load(values, (x, before * LANES), LANES, LANES)
            fall = own - load(values, (x, after * LANES), LANES, LANES)
            store(changes, (x * values.shape[1] + b * LANES,), rise * rise + fall * fall, LANES)
    for x in range(start, stop):
        _filter_bins(blur, x, changes, low, work, 1)
        if len(regressor):
            _filter_bins(sample, x, regressor, 0, work, 2)
        line = _fit_line(values, x - low, work, n_bins, floor_factor, len(regressor) > 0)
        for k in range(3):
            store(out, (k, x, z), line[k], left)
        _store_harmonics(work, cosines, out, x, z)


@compiled(
    TABLES,
    types.Tuple(SPARSE),
    TABLES,
    *[dense(float32, 2)] * 2,
    float32,
    dense(float32, 2),
    dense(float32, 3),
)
def regress(
    split: Any,
    blur: Any,
    sample: Any,
    bins: np.ndarray,
    regressor: np.ndarray,
    floor_factor: float,
    cosines: np.ndarray,
    out: np.ndarray,
) -> None:
    """See `Operations.regress`, for one tile. The bands of all bins never leave the cache."""
    width = -(-len(bins) * LANES // MANY_BINS) * MANY_BINS + LANES
    n_lines = CHUNK + 2 * np.diff(blur[0]).max()
    rows, lights = _aligned(split[5] * width), _aligned(sample[5] * width * (len(regressor) > 0))
    values, changes, work = (
        _aligned(n_lines * width),
        _aligned(n_lines * width),
        _aligned(3 * width),
    )
    changes[:] = work[:] = 0
    if len(bins) * LANES % MANY_BINS:  # or the unused lanes could hold values that are slow
        rows[:] = lights[:] = 0
    scratch = rows, lights, values.reshape(-1, width), changes, work.reshape(-1, width)
    matrices = split[:3], blur, sample[:3]
    for z in range(0, out.shape[2], LANES):
        _split_rows(split, z, bins, rows)
        _split_rows(sample, z, regressor, lights)
        for start in range(0, out.shape[1], CHUNK):
            _regress_chunk(matrices, scratch, floor_factor, cosines, out, (start, z))


@helper
def _total(lanes: np.ndarray, vector: Any) -> Any:
    store(lanes, (0,), vector, WIDE)
    total = ZERO
    for i in range(WIDE):
        total += lanes[i]
    return total


@helper
def _cg_step(vectors: Any, product: np.ndarray, error: Any, lanes: np.ndarray) -> Any:
    """Take a step of conjugate gradients, and return the new error."""
    solution, residual, direction, precision, preconditioner = vectors
    size, sums = len(solution), splat(ZERO, WIDE)
    for i in range(0, size, WIDE):
        at, left = (i,), size - i
        along = load(direction, at, WIDE, left)
        pushed = load(product, at, WIDE, left) + load(precision, at, WIDE, left) * along
        store(product, at, pushed, left)
        sums += along * pushed
    length, sums = error / (_total(lanes, sums) + MIN_DIVISOR), splat(ZERO, WIDE)
    for i in range(0, size, WIDE):
        at, left = (i,), size - i
        rest = multiply_add(-length, load(product, at, WIDE, left), load(residual, at, WIDE, left))
        scaled = load(preconditioner, at, WIDE, left) * rest
        store(residual, at, rest, left)
        store(product, at, scaled, left)
        sums += rest * scaled
    new_error = _total(lanes, sums)
    kept = new_error / (error + MIN_DIVISOR)
    for i in range(0, size, WIDE):
        at, left = (i,), size - i
        along = load(direction, at, WIDE, left)
        store(solution, at, multiply_add(length, along, load(solution, at, WIDE, left)), left)
        store(direction, at, multiply_add(kept, along, load(product, at, WIDE, left)), left)
    return new_error


@compiled(
    types.UniTuple(TABLES, MAX_CHAIN),
    int64,
    dense(float32, 1),
    types.UniTuple(dense(float32, 1), 5),
    float32,
    int64,
)
def solve(chain: Any, count: int, weight: np.ndarray, vectors: Any, error: Any, steps: int) -> None:
    """See `Operations.solve`, for one tile. The first `count` filters are the chain."""
    size = len(weight)
    for i in range(count):
        size = max(size, max(_sizes(chain[i])))
    between, even, odd, lanes = _aligned(size), _aligned(size), _aligned(size), _aligned(WIDE)
    for _ in range(steps):
        values = vectors[2]
        for i in range(count):
            values, even, odd = even[: _filter(chain[i], values, between, even)], odd, even
            for k in range(len(weight) if 2 * (i + 1) == count else 0):
                values[k] *= weight[k]
        error = _cg_step(vectors, values, error, lanes)


@compiled(reads(float32, 3), int64)
def select_rank(stack: np.ndarray, rank: int) -> np.ndarray:
    """Return the value of this `rank` along axis 1 of a stack (z, k, x), by Batcher's sort."""
    n_z, count, n_x = stack.shape
    pairs, run = [(0, 0)], 1
    while run < count:
        gap = run
        while gap:
            for first in range(gap % run, count - gap, 2 * gap):
                for i in range(first, min(first + gap, count - gap)):
                    if i // (2 * run) == (i + gap) // (2 * run):
                        pairs.append((i, i + gap))
            gap //= 2
        run *= 2
    out, work = np.empty((n_z, n_x), np.float32), np.zeros((count, SORTED + LANES), np.float32)
    for z in range(n_z):
        for first in range(0, n_x, SORTED):
            width = min(SORTED, n_x - first)
            for k in range(count):
                for x in range(0, width, LANES):
                    store(work, (k, x), load(stack, (z, k, first + x), LANES, width - x), LANES)
            for i, j in pairs:
                for x in range(0, SORTED, WIDE):
                    a, b = load(work, (i, x), WIDE, WIDE), load(work, (j, x), WIDE, WIDE)
                    store(work, (i, x), minimum(a, b), WIDE)
                    store(work, (j, x), maximum(a, b), WIDE)
            out[z, first : first + width] = work[rank, :width]
    return out
