"""The kernels of `auto`'s fit, on contiguous maps (n, x, z). A vector runs along z.

They allocate their own results, which then start on a vector's boundary and cost no Python time.
"""

from typing import Any

import numpy as np
from numba import boolean, float32, int32, int64, types

from .jit import compiled, dense, helper, reads
from .simd import load, maximum, minimum, multiply_add, splat, store

LANES, HALF, WIDE, MANY_BINS = 8, 16, 32, 64
CHUNK = 48  # samples of a band whose bins stay in the cache together
LINE = 512  # values along z that stay in the cache while all rows of a matrix use them
SORTED = 128  # columns that are sorted together
ZERO, ONE = np.float32(0), np.float32(1)
MIN_DIVISOR = np.float32(1e-30)  # keeps a solved system from dividing by zero
SPARSE = dense(int32, 1), dense(int32, 1), dense(float32, 1)
TABLES = *SPARSE, dense(float32, 3), dense(int32, 3), dense(int32, 1)


@helper
def _row_times(matrix: Any, x: int, maps: np.ndarray, z: int, lanes: int, count: int) -> Any:
    """Return row `x` of a sparse matrix times the vectors at ``maps[:, z]``."""
    starts, columns, weights = matrix
    total = splat(ZERO, lanes)
    for i in range(np.uint64(starts[x]), np.uint64(starts[x + 1])):
        total = multiply_add(weights[i], load(maps, (columns[i], z), lanes, count), total)
    return total


@helper
def _along_x(matrix: Any, maps: np.ndarray, out: np.ndarray) -> None:
    """Write ``matrix @ maps`` to `out`."""
    (starts, columns, weights), n_z = matrix, maps.shape[1]
    for x in range(len(out) if n_z == 1 else 0):
        single = ZERO
        for i in range(np.uint64(starts[x]), np.uint64(starts[x + 1])):
            single += weights[i] * maps[np.uint32(columns[i]), 0]
        out[x, 0] = single
    for first in range(0, n_z if n_z > 1 else 0, LINE):
        stop = min(first + LINE, n_z)
        for x in range(len(out)):
            z = first
            while z + WIDE <= stop:
                store(out, (x, z), _row_times(matrix, x, maps, z, WIDE, WIDE), WIDE)
                z += WIDE
            if z + HALF <= stop:
                store(out, (x, z), _row_times(matrix, x, maps, z, HALF, HALF), HALF)
                z += HALF
            while z < stop:
                store(out, (x, z), _row_times(matrix, x, maps, z, LANES, n_z - z), n_z - z)
                z += LANES


@helper
def _block_times(
    matrix: np.ndarray, used: np.ndarray, z: int, maps: np.ndarray, first: int, stop: int,
    out: np.ndarray, at: int, count: int,
) -> None:  # fmt: skip
    """Write the vector `z` of ``maps[first:stop] @ matrix`` to ``out[:, at]``.

    `used` lists the rows of the matrix that count, after their number.
    """
    last, one = np.uint64(stop - 1), np.uint64(1)
    for a in range(np.uint64(first), np.uint64(stop), np.uint64(4)):
        b = min(a + one, last)  # four sums hide each other's latency
        c = min(b + one, last)
        d = min(c + one, last)
        p = q = r = s = splat(ZERO, LANES)
        for i in range(one, np.uint64(used[0]) + one):
            k = np.uint32(used[i])
            row = load(matrix, (k, z), LANES, LANES)
            p, q = multiply_add(maps[a, k], row, p), multiply_add(maps[b, k], row, q)
            r, s = multiply_add(maps[c, k], row, r), multiply_add(maps[d, k], row, s)
        store(out, (a, at), p, count)
        store(out, (b, at), q, count)
        store(out, (c, at), r, count)
        store(out, (d, at), s, count)


@helper
def _along_z(matrices: Any, used: Any, edges: Any, maps: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(matrices)):
        for first in range(edges[i], edges[i + 1], CHUNK):
            stop = min(first + CHUNK, edges[i + 1])
            for z in range(0, out.shape[1], LANES):
                rows, count = used[i, z // LANES], out.shape[1] - z
                _block_times(matrices[i], rows, z, maps, first, stop, out, z, count)


@compiled(*TABLES, int64, boolean, dense(float32, 3))
def apply_filter(
    starts: np.ndarray, columns: np.ndarray, weights: np.ndarray, matrices: np.ndarray,
    used: np.ndarray, edges: np.ndarray, n_z: int, z_is_first: bool, maps: np.ndarray,
) -> np.ndarray:  # fmt: skip
    """See `Operations.filter`."""
    matrix, n_x = (starts, columns, weights), len(starts) - 1
    out = np.empty((len(maps), n_x, n_z or maps.shape[2]), np.float32)
    between = np.empty((edges[-1], n_z if z_is_first else maps.shape[2]), np.float32)
    for n in range(len(maps)):
        source, target = maps[n], between if n_z and not z_is_first else out[n]
        if z_is_first:
            _along_z(matrices, used, edges, source, between)
            source = between
        _along_x(matrix, source, target)
        if not z_is_first:
            _along_z(matrices, used, edges, target, out[n])
    return out


@helper
def _split_rows(tables: Any, z: int, bins: np.ndarray, out: np.ndarray) -> None:
    """Write one vector of the `bins`' bands along z to `out` (x, bin * lane)."""
    matrix, used, n_x = tables[3][0], tables[4][0, z // LANES], bins.shape[1]
    for first in range(0, n_x, CHUNK):
        for n in range(len(bins)):
            stop = min(first + CHUNK, n_x)
            _block_times(matrix, used, z, bins[n], first, stop, out, n * LANES, LANES)


@helper
def _filter_bins(
    matrix: Any, x: int, lines: np.ndarray, first: int, out: np.ndarray, at: int
) -> None:
    """Write row `x` of a sparse matrix times `lines`, which start at `first`, to ``out[at]``."""
    for k in range(0, out.shape[1] - LANES, MANY_BINS):
        total = _row_times(matrix, x, lines, k - first * lines.shape[1], MANY_BINS, MANY_BINS)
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
            store(changes, (x, b * LANES), rise * rise + fall * fall, LANES)
    for x in range(start, stop):
        _filter_bins(blur, x, changes, low, work, 1)
        if len(regressor):
            _filter_bins(sample, x, regressor, 0, work, 2)
        line = _fit_line(values, x - low, work, n_bins, floor_factor, len(regressor) > 0)
        for k in range(3):
            store(out, (k, x, z), line[k], left)
        _store_harmonics(work, cosines, out, x, z)


@compiled(
    *map(types.Tuple, (TABLES, SPARSE, TABLES)),
    *[dense(float32, 3)] * 2,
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
    rows = np.zeros((bins.shape[1], width), np.float32)
    lights = np.zeros((regressor.shape[1] * (len(regressor) > 0), width), np.float32)
    values = np.zeros((CHUNK + 2 * np.diff(blur[0]).max(), width), np.float32)
    scratch = rows, lights, values, np.zeros_like(values), np.zeros((3, width), np.float32)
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


@compiled(*[dense(float32, 2)] * 6, dense(float32, 1))
def cg_step(
    solution: np.ndarray,
    residual: np.ndarray,
    direction: np.ndarray,
    product: np.ndarray,
    precision: np.ndarray,
    preconditioner: np.ndarray,
    error: np.ndarray,
) -> None:
    """See `Operations.cg_step`. The vectors are (map, value)."""
    size, lanes = solution.shape[1], np.empty(WIDE, np.float32)
    for t in range(len(solution)):
        sums = splat(ZERO, WIDE)
        for i in range(0, size, WIDE):
            at, left = (t, i), size - i
            along = load(direction, at, WIDE, left)
            pushed = load(product, at, WIDE, left) + load(precision, at, WIDE, left) * along
            store(product, at, pushed, left)
            sums += along * pushed
        length, sums = error[t] / (_total(lanes, sums) + MIN_DIVISOR), splat(ZERO, WIDE)
        for i in range(0, size, WIDE):
            at, left = (t, i), size - i
            rest = load(residual, at, WIDE, left)
            rest = multiply_add(-length, load(product, at, WIDE, left), rest)
            store(residual, at, rest, left)
            sums += rest * (load(preconditioner, at, WIDE, left) * rest)
        new_error = _total(lanes, sums)
        kept, error[t] = new_error / (error[t] + MIN_DIVISOR), new_error
        for i in range(0, size, WIDE):
            at, left = (t, i), size - i
            along = load(direction, at, WIDE, left)
            store(solution, at, multiply_add(length, along, load(solution, at, WIDE, left)), left)
            scaled = load(preconditioner, at, WIDE, left) * load(residual, at, WIDE, left)
            store(direction, at, multiply_add(kept, along, scaled), left)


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
