"""One level of the periodic wavelet transform, as PyWavelets' mode "periodization" defines it.

With ``T`` taps, analysis is ``out[k] = sum(taps[t] * in[2k + T/2 - t])`` and synthesis adds
``taps[t] * in[k]`` to ``out[2k + t + 1 - T/2]``. Indices wrap, and an odd length first repeats
its last sample. Every wavelet has an even ``T``.
"""

from typing import Any

import numpy as np
from numba import float32, types

from .jit import compiled, helper, reads, writes
from .simd import REGISTER, Code, Vector, instruction, load, multiply_add, prefetch, splat, store

LANES = 4 * REGISTER  # enough independent sums to hide the latency of each
HALF = LANES // 2  # lanes, where four sums share each load


@instruction(lambda first, second: types.UniTuple(first, 2))
def _deinterleave(code: Code, first: Any, second: Any) -> Any:
    """Join two vectors, and return the even lanes and the odd lanes."""
    return [code.shuffle(first, second, range(start, 2 * LANES, 2)) for start in (0, 1)]


@instruction(lambda even, odd: Vector(even.dtype, 2 * LANES))
def _interleave(code: Code, even: Any, odd: Any) -> Any:
    return code.shuffle(even, odd, [lane + side for lane in range(LANES) for side in (0, LANES)])


@helper
def _wrapped(index: int, length: int) -> int:
    return min(index % (length + length % 2), length - 1)


@helper
def _unroll(rows: np.ndarray, row: int, first: int, period: int, line: np.ndarray, n: int) -> None:
    """Copy `n` values of a row into `line`, from the index `first` on, which wraps round."""
    length = rows.shape[1]
    done, at = 0, first % period
    while done < n:
        run = min(length - at, n - done)
        for i in range(0, run, LANES):
            store(line, (done + i,), load(rows, (row, at + i), LANES, run - i), run - i)
        done += run
        if period > length and done < n:
            line[done] = rows[row, length - 1]
            done += 1
        at = 0


@compiled(reads(float32, 2), reads(float32, 2), writes(float32, 2), writes(float32, 2))
def analyse_x(rows: np.ndarray, taps: np.ndarray, low: np.ndarray, high: np.ndarray) -> None:
    """Split each row in two bands. `taps` is the low-pass filter, then the high-pass one."""
    n_x, n_out, n_taps = rows.shape[1], low.shape[1], taps.shape[1]
    n_pairs = n_out + n_taps // 2
    line = np.zeros(2 * (n_pairs + LANES), np.float32)
    phases = np.zeros((2, n_pairs + LANES), np.float32)
    for row in range(len(rows)):
        _unroll(rows, row, 1 - n_taps // 2, n_x + n_x % 2, line, 2 * n_pairs)
        for k in range(0, n_pairs, LANES):
            first = load(line, (2 * k,), LANES, LANES)
            even, odd = _deinterleave(first, load(line, (2 * k + LANES,), LANES, LANES))
            store(phases, (0, k), even, LANES)
            store(phases, (1, k), odd, LANES)
        for k in range(0, n_out, LANES):
            smooth = detail = splat(np.float32(0), LANES)
            for i in range(n_taps):
                values = load(phases, (i & 1, k + (i >> 1)), LANES, LANES)
                tap = np.uint64(n_taps - 1 - i)
                smooth = multiply_add(taps[0, tap], values, smooth)
                detail = multiply_add(taps[1, tap], values, detail)
            store(low, (row, k), smooth, n_out - k)
            store(high, (row, k), detail, n_out - k)


@compiled(reads(float32, 2), reads(float32, 2), reads(float32, 2), writes(float32, 2))
def synthesise_x(low: np.ndarray, high: np.ndarray, taps: np.ndarray, rows: np.ndarray) -> None:
    """Undo `analyse_x`. `taps` holds the two synthesis filters."""
    n_x, n_in, half = rows.shape[1], low.shape[1], taps.shape[1] // 2
    # Sample 2k + phase - late takes tap 2i + phase of input k + lead - i.
    lead, late = (half - 1) // 2, (half - 1) % 2
    bands = np.zeros((2, n_in + half + LANES), np.float32)
    line = np.zeros(2 * (n_in + 1 + LANES), np.float32)
    for row in range(len(rows)):
        _unroll(low, row, lead + 1 - half, n_in, bands[0], n_in + half)
        _unroll(high, row, lead + 1 - half, n_in, bands[1], n_in + half)
        for k in range(0, n_in + late, LANES):
            even = odd = splat(np.float32(0), LANES)
            for band in range(2):
                for i in range(half):
                    values = load(bands, (band, k + half - 1 - i), LANES, LANES)
                    even = multiply_add(taps[band, np.uint64(2 * i)], values, even)
                    odd = multiply_add(taps[band, np.uint64(2 * i + 1)], values, odd)
            store(line, (2 * k,), _interleave(even, odd), 2 * LANES)
        for x in range(0, n_x, LANES):
            store(rows, (row, x), load(line, (x + late,), LANES, LANES), n_x - x)


@compiled(reads(float32, 2), reads(float32, 1), writes(float32, 2))
def halve_angles(sino: np.ndarray, taps: np.ndarray, low: np.ndarray) -> None:
    """Compute the low-pass band along the angles. Stripes never reach the other band."""
    n_angles, n_x = sino.shape
    n_taps = len(taps)
    # Four lines are made at once, from the angles in `sources`. Each uses the taps two places on.
    sources, weights = np.empty(n_taps + 6, np.int64), np.zeros(n_taps + 12, np.float32)
    for t in range(n_taps):
        weights[6 + t] = taps[n_taps - 1 - t]
    for k in range(0, len(low), 4):
        for i in range(len(sources)):
            sources[i] = _wrapped(2 * k + 1 - n_taps // 2 + i, n_angles)
        for x in range(0, n_x, HALF):
            a = b = c = d = splat(np.float32(0), HALF)
            for i in range(len(sources)):
                prefetch(sino, (sources[i], x + LANES))
                prefetch(sino, (sources[i], x + LANES + REGISTER))
                values = load(sino, (sources[i], x), HALF, n_x - x)
                a = multiply_add(weights[i + 6], values, a)
                b = multiply_add(weights[i + 4], values, b)
                c = multiply_add(weights[i + 2], values, c)
                d = multiply_add(weights[i], values, d)
            totals = (a, b, c, d)
            for i in range(min(4, len(low) - k)):
                store(low, (k + i, x), totals[i], n_x - x)


@compiled(reads(float32, 2), reads(float32, 1), writes(float32, 2))
def double_angles(low: np.ndarray, taps: np.ndarray, sino: np.ndarray) -> None:
    """Rebuild all angles from the low-pass band alone."""
    n_angles, n_x = sino.shape
    half = len(taps) // 2
    sources = np.empty(half, np.int64)
    for angle in range(n_angles):
        newest, phase = divmod(angle + half - 1, 2)
        for i in range(half):
            sources[i] = (newest - i) % len(low)
        for x in range(0, n_x, LANES):
            total = splat(np.float32(0), LANES)
            for i in range(half):
                values = load(low, (sources[i], x), LANES, n_x - x)
                total = multiply_add(taps[np.uint64(2 * i + phase)], values, total)
            store(sino, (angle, x), total, n_x - x)
