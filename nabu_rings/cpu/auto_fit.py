"""The kernels of `auto`'s fit, on contiguous maps (n, x, z). A vector runs along z.

They allocate their own results, which then start on a vector's boundary and cost no Python time.
"""

from typing import Any

import numpy as np
from numba import float32, int32, int64, types

from .jit import compiled, dense, helper, reads
from .simd import load, maximum, minimum, multiply_add, splat, store

LANES, WIDE, FOUR_BINS = 16, 32, 64
CHUNK = 48  # samples of a band whose bins stay in the cache together
SORTED = 128  # columns that are sorted together
ZERO, ONE = np.float32(0), np.float32(1)
MIN_DIVISOR = np.float32(1e-30)  # keeps a solved system from dividing by zero
SPARSE = dense(int32, 1), dense(int32, 1), dense(float32, 1)


@helper
def _row_times(matrix: Any, x: int, maps: np.ndarray, n: int, z: int) -> Any:
    """Return row `x` of a sparse matrix times the vectors at ``maps[n, :, z]``."""
    starts, columns, weights = matrix
    total, left = splat(ZERO, LANES), maps.shape[2] - z
    for i in range(np.uint64(starts[x]), np.uint64(starts[x + 1])):
        total = multiply_add(weights[i], load(maps, (n, columns[i], z), LANES, left), total)
    return total


@compiled(*SPARSE, dense(float32, 3))
def multiply_x(
    starts: np.ndarray, columns: np.ndarray, weights: np.ndarray, maps: np.ndarray
) -> np.ndarray:
    """Multiply each map from the left by a sparse matrix, given in compressed rows."""
    n_z = maps.shape[2]
    out = np.empty((len(maps), len(starts) - 1, n_z), np.float32)
    for n in range(len(maps)):
        for x in range(len(starts) - 1):
            first, stop, z = np.uint64(starts[x]), np.uint64(starts[x + 1]), 0
            if n_z == 1:
                single = ZERO
                for i in range(first, stop):
                    single += weights[i] * maps[n, np.uint32(columns[i]), 0]
                out[n, x, 0] = single
                continue
            while z + WIDE <= n_z:
                total = splat(ZERO, WIDE)
                for i in range(first, stop):
                    values = load(maps, (n, columns[i], z), WIDE, WIDE)
                    total = multiply_add(weights[i], values, total)
                store(out, (n, x, z), total, WIDE)
                z += WIDE
            while z < n_z:
                store(
                    out, (n, x, z), _row_times((starts, columns, weights), x, maps, n, z), n_z - z
                )
                z += LANES
    return out


@compiled(dense(float32, 3), dense(int32, 3), dense(int32, 1), dense(float32, 3))
def multiply_z(
    matrices: np.ndarray, spans: np.ndarray, edges: np.ndarray, maps: np.ndarray
) -> np.ndarray:
    """See `Operations.multiply_z`."""
    n_z = matrices.shape[2]
    out = np.empty((len(maps), maps.shape[1], n_z), np.float32)
    for n in range(len(maps)):
        for i in range(len(matrices)):
            last = np.uint64(edges[i + 1] - 1)
            for first in range(edges[i], edges[i + 1], 4):  # four sums hide each other's latency
                a = np.uint64(first)
                b, c = min(a + np.uint64(1), last), min(a + np.uint64(2), last)
                d = min(a + np.uint64(3), last)
                for block in range(spans.shape[1]):
                    z = block * LANES
                    sum_a = sum_b = sum_c = sum_d = splat(ZERO, LANES)
                    for k in range(np.uint64(spans[i, block, 0]), np.uint64(spans[i, block, 1])):
                        row = load(matrices, (i, k, z), LANES, n_z - z)
                        sum_a = multiply_add(maps[n, a, k], row, sum_a)
                        sum_b = multiply_add(maps[n, b, k], row, sum_b)
                        sum_c = multiply_add(maps[n, c, k], row, sum_c)
                        sum_d = multiply_add(maps[n, d, k], row, sum_d)
                    store(out, (n, a, z), sum_a, n_z - z)
                    store(out, (n, b, z), sum_b, n_z - z)
                    store(out, (n, c, z), sum_c, n_z - z)
                    store(out, (n, d, z), sum_d, n_z - z)
    return out


@helper
def _split_rows(matrix: np.ndarray, span: Any, z: int, bins: np.ndarray, out: np.ndarray) -> None:
    """Write one vector of ``bins @ matrix`` to `out` (x, bin * lane), where the bins adjoin."""
    n_x, left = bins.shape[1], matrix.shape[1] - z
    for first in range(0, n_x, CHUNK):
        for n in range(len(bins)):
            for a in range(first, min(first + CHUNK, n_x), 4):
                b, c, d = min(a + 1, n_x - 1), min(a + 2, n_x - 1), min(a + 3, n_x - 1)
                p = q = r = s = splat(ZERO, LANES)
                for k in range(np.uint64(span[0]), np.uint64(span[1])):
                    row = load(matrix, (k, z), LANES, left)
                    p = multiply_add(bins[np.uint64(n), np.uint64(a), k], row, p)
                    q = multiply_add(bins[np.uint64(n), np.uint64(b), k], row, q)
                    r = multiply_add(bins[np.uint64(n), np.uint64(c), k], row, r)
                    s = multiply_add(bins[np.uint64(n), np.uint64(d), k], row, s)
                store(out, (a, n * LANES), p, LANES)
                store(out, (b, n * LANES), q, LANES)
                store(out, (c, n * LANES), r, LANES)
                store(out, (d, n * LANES), s, LANES)


@helper
def _filter_bins(
    matrix: Any, x: int, lines: np.ndarray, first: int, out: np.ndarray, at: int
) -> None:
    """Write row `x` of a sparse matrix times `lines`, which start at `first`, to ``out[at]``."""
    starts, columns, weights = matrix
    for k in range(0, out.shape[1] - LANES, FOUR_BINS):
        total = splat(ZERO, FOUR_BINS)
        for i in range(np.uint64(starts[x]), np.uint64(starts[x + 1])):
            values = load(lines, (columns[i] - first, k), FOUR_BINS, FOUR_BINS)
            total = multiply_add(weights[i], values, total)
        store(out, (at, k), total, FOUR_BINS)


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
            before, after = max(b - 1, 0), min(b + 1, n_bins - 1)
            change = load(values, (x, after * LANES), LANES, LANES)
            change -= load(values, (x, before * LANES), LANES, LANES)
            if after - before == 1:  # the ends have a neighbour on one side only
                change += change
            store(changes, (x, b * LANES), change * change, LANES)
    for x in range(start, stop):
        _filter_bins(blur, x, changes, low, work, 1)
        if len(regressor):
            _filter_bins(sample, x, regressor, 0, work, 2)
        line = _fit_line(values, x - low, work, n_bins, floor_factor, len(regressor) > 0)
        for k in range(3):
            store(out, (k, x, z), line[k], left)
        _store_harmonics(work, cosines, out, x, z)


TABLES = types.Tuple((*SPARSE, dense(float32, 3), dense(int32, 3)))


@compiled(
    TABLES,
    types.Tuple(SPARSE),
    TABLES,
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
    width = -(-len(bins) // 4) * FOUR_BINS + LANES  # an odd number of cache lines
    rows = np.zeros((bins.shape[1], width), np.float32)
    lights = np.zeros((regressor.shape[1] * (len(regressor) > 0), width), np.float32)
    values = np.zeros((CHUNK + 2 * np.diff(blur[0]).max(), width), np.float32)
    scratch = rows, lights, values, np.zeros_like(values), np.zeros((3, width), np.float32)
    matrices = split[:3], blur, sample[:3]
    for z in range(0, out.shape[2], LANES):
        _split_rows(split[3][0], split[4][0, z // LANES], z, bins, rows)
        _split_rows(sample[3][0], sample[4][0, z // LANES], z, regressor, lights)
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
