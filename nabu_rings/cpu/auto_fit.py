"""The kernels of `auto`'s fit, on contiguous maps (n, x, z). A vector runs along z.

They allocate their own results, which then start on a vector's boundary and cost no Python time.
"""

from typing import Any

import numpy as np
from numba import float32, int32, int64

from .jit import compiled, dense, helper, reads
from .simd import load, maximum, minimum, multiply_add, splat, store

LANES, WIDE = 16, 32
CHUNK = 64  # samples of a band whose bins stay in the cache together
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
def _fit_line(work: np.ndarray, floor_factor: float, has_regressor: bool) -> Any:
    """Fit a weighted line to the bins of one vector. Return its mean, its slope and the spread.

    `work` (3, bin, lane) has the values, their energy and the regressor. The values are replaced
    by their weighted residuals.
    """
    n_bins, one, tiny = work.shape[1], splat(ONE, LANES), splat(MIN_DIVISOR, LANES)
    floor = total = mean = centre = spread = slope = splat(ZERO, LANES)
    for b in range(n_bins):
        floor += one / load(work, (1, b, 0), LANES, LANES)
    floor = splat(np.float32(floor_factor * n_bins), LANES) / floor
    for b in range(n_bins):
        weight = floor / (load(work, (1, b, 0), LANES, LANES) + floor)
        store(work, (1, b, 0), weight, LANES)
        total += weight
        mean += weight * load(work, (0, b, 0), LANES, LANES)
        centre += weight * load(work, (2, b, 0), LANES, LANES)
    scale = one / total
    mean, centre = mean * scale, centre * scale
    for b in range(n_bins if has_regressor else 0):
        offset = load(work, (2, b, 0), LANES, LANES) - centre
        weight = load(work, (1, b, 0), LANES, LANES) * scale * offset
        spread += weight * offset
        slope += weight * (load(work, (0, b, 0), LANES, LANES) - mean)
    spread += multiply_add(np.float32(1e-6), centre * centre, tiny)
    slope /= spread
    for b in range(n_bins):
        line = mean + slope * (load(work, (2, b, 0), LANES, LANES) - centre)
        weight = load(work, (1, b, 0), LANES, LANES) * scale
        store(work, (0, b, 0), weight * (load(work, (0, b, 0), LANES, LANES) - line), LANES)
    return mean, slope, spread


@helper
def _store_harmonics(
    work: np.ndarray, cosines: np.ndarray, out: np.ndarray, x: int, z: int
) -> None:
    """Write the residuals' harmonics that `out` has room for, and the power of the others."""
    n_kept, left, power = len(out) - 4, out.shape[2] - z, splat(ZERO, LANES)
    for k in range(0, len(cosines), 4):  # four sums hide each other's latency
        p = q = r = s = splat(ZERO, LANES)
        for b in range(work.shape[1]):
            rest = load(work, (0, b, 0), LANES, LANES)
            p, q = multiply_add(cosines[k, b], rest, p), multiply_add(cosines[k + 1, b], rest, q)
            r = multiply_add(cosines[k + 2, b], rest, r)
            s = multiply_add(cosines[k + 3, b], rest, s)
        for i, harmonic in enumerate((p, q, r, s)):
            if k + i < n_kept:
                store(out, (4 + k + i, x, z), harmonic, left)
            else:
                power += harmonic * harmonic
    store(out, (3, x, z), power, left)


@compiled(
    *SPARSE * 3, dense(float32, 3), dense(float32, 3), float32, dense(float32, 2), dense(float32, 3)
)
def regress(
    split_starts: np.ndarray,
    split_columns: np.ndarray,
    split_weights: np.ndarray,
    blur_starts: np.ndarray,
    blur_columns: np.ndarray,
    blur_weights: np.ndarray,
    sample_starts: np.ndarray,
    sample_columns: np.ndarray,
    sample_weights: np.ndarray,
    bins: np.ndarray,
    regressor: np.ndarray,
    floor_factor: float,
    cosines: np.ndarray,
    out: np.ndarray,
) -> None:
    """See `Operations.regress`, for one tile. The bands of all bins never leave the cache."""
    split = split_starts, split_columns, split_weights
    sample = sample_starts, sample_columns, sample_weights
    n_bins, size, last = len(bins), out.shape[1], len(bins) - 1
    reach = np.diff(blur_starts).max()
    values = np.empty((CHUNK + 2 * reach, n_bins, LANES), np.float32)
    changes, work = np.empty_like(values), np.zeros((3, n_bins, LANES), np.float32)
    for start in range(0, size, CHUNK):
        stop = min(start + CHUNK, size)
        low, high = blur_columns[blur_starts[start]], blur_columns[blur_starts[stop] - 1] + 1
        for z in range(0, bins.shape[2], LANES):
            for b in range(n_bins):
                for x in range(low, high):
                    store(values, (x - low, b, 0), _row_times(split, x, bins, b, z), LANES)
            for x in range(high - low):
                for b in range(n_bins):
                    change = load(values, (x, min(b + 1, last), 0), LANES, LANES)
                    change -= load(values, (x, max(b - 1, 0), 0), LANES, LANES)
                    if b == 0 or b == last:  # these have a neighbour on one side only
                        change += change
                    store(changes, (x, b, 0), change * change, LANES)
            for x in range(start, stop):
                for b in range(n_bins):
                    energy = splat(MIN_DIVISOR, LANES)
                    for i in range(np.uint64(blur_starts[x]), np.uint64(blur_starts[x + 1])):
                        change = load(changes, (blur_columns[i] - low, b, 0), LANES, LANES)
                        energy = multiply_add(blur_weights[i], change, energy)
                    store(work, (0, b, 0), load(values, (x - low, b, 0), LANES, LANES), LANES)
                    store(work, (1, b, 0), energy, LANES)
                    if len(regressor):
                        store(work, (2, b, 0), _row_times(sample, x, regressor, b, z), LANES)
                for k, found in enumerate(_fit_line(work, floor_factor, len(regressor) > 0)):
                    store(out, (k, x, z), found, bins.shape[2] - z)
                _store_harmonics(work, cosines, out, x, z)


@helper
def _total(lanes: np.ndarray, vector: Any) -> float:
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
    out, work = np.empty((n_z, n_x), np.float32), np.empty((count, WIDE), np.float32)
    network = np.array(pairs)
    for z in range(n_z):
        for x in range(0, n_x, WIDE):
            for k in range(count):
                store(work, (k, 0), load(stack, (z, k, x), WIDE, n_x - x), WIDE)
            for k in range(len(network)):
                i, j = network[k, 0], network[k, 1]
                a, b = load(work, (i, 0), WIDE, WIDE), load(work, (j, 0), WIDE, WIDE)
                store(work, (i, 0), minimum(a, b), WIDE)
                store(work, (j, 0), maximum(a, b), WIDE)
            store(out, (z, x), load(work, (rank, 0), WIDE, WIDE), n_x - x)
    return out
