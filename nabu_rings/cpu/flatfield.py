"""Flat-field with -log, exp, and the way back to counts, each in one compiled pass.

With a fast method these two passes are most of the arithmetic. A call to the C library's `log`
keeps a loop from being vectorised, so both functions are written out as short series. Each line
goes through several short loops, which the processor runs faster than one long one.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import boolean, float32, int32, int64, types, uint16
from numba.extending import intrinsic

from ..preprocessing.attenuation import MAX_TRANSMISSION, MIN_TRANSMISSION, NO_PHOTON
from .fill import fill_line
from .jit import compiled, dense, helper, writes

F = np.float32
LARGEST_EXPONENT = F(60.0)
# Added to a small number, this rounds it and leaves it in the lowest bits.
ROUNDER = F(1.5 * 2**23)
BITS_OF_ROOT_HALF = 0x3F3504F3
# ln 2 in two parts. The first has few enough bits that its products with whole numbers are exact.
LN2_HIGH, LN2_LOW = F(355 / 512), F(math.log(2) - 355 / 512)
# The relative error of a count that went through -log and exp, and was not changed in between.
ROUND_TRIP_ERROR = F(1e-6)


@intrinsic
def _multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """Return ``a * b + c``, in one instruction where the processor has it."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = values[0].type
        call = ir.FunctionType(kind, [kind] * 3)
        return builder.call(builder.module.declare_intrinsic("llvm.fmuladd", [kind], call), values)

    return float32(float32, float32, float32), emit


@helper
def _log(value: np.float32) -> np.float32:
    """Take the logarithm of m 2**e, with m near 1: log m = 2 atanh((m - 1) / (m + 1))."""
    bits = F(value).view(np.int32)
    exponent = np.int32(np.int32(bits - BITS_OF_ROOT_HALF) >> 23)
    m = np.int32(bits - np.int32(exponent << 23)).view(np.float32)
    s = (m - F(1)) / (m + F(1))
    q = s * s
    series = _multiply_add(q, _multiply_add(q, F(2 / 9), F(2 / 7)), F(2 / 5))
    series = _multiply_add(q, _multiply_add(q, series, F(2 / 3)), F(2))
    return _multiply_add(F(exponent), F(math.log(2)), s * series)


@helper
def _exp(value: np.float32) -> np.float32:
    """Take the exponential of n ln 2 + r, with r small: 2**n times the Taylor series of r."""
    shifted = _multiply_add(value, F(1 / math.log(2)), ROUNDER)
    n = shifted - ROUNDER
    r = _multiply_add(n, -LN2_LOW, _multiply_add(n, -LN2_HIGH, value))
    q = r * r  # two short chains take less time than one long one
    even = _multiply_add(q, _multiply_add(q, F(1 / 720), F(1 / 24)), F(1 / 2))
    odd = _multiply_add(q, _multiply_add(q, F(1 / 5040), F(1 / 120)), F(1 / 6))
    series = F(1) + _multiply_add(q, _multiply_add(r, odd, even), r)
    return np.int32(F(series).view(np.int32) + np.int32(F(shifted).view(np.int32) << 23)).view(F)


@helper
def _has_log(transmission: np.float32) -> Any:
    return (transmission >= MIN_TRANSMISSION) & (transmission <= MAX_TRANSMISSION)


@helper
def _clip(value: np.float32, low: np.float32, high: np.float32) -> np.float32:
    value = value if value > low else low
    return value if value < high else high


@helper
def _transmission(attenuation: np.float32) -> np.float32:
    return _exp(_clip(-attenuation, -LARGEST_EXPONENT, LARGEST_EXPONENT))


@helper
def _between(series: np.ndarray, index: np.float32, z: int, x: int) -> np.float32:
    """Interpolate flats or darks at a fractional index of their series."""
    before, after = series[int(index), z, x], series[min(int(index) + 1, len(series) - 1), z, x]
    return _multiply_add(index - F(int(index)), after - before, before)


@helper
def _corrected(transmission: np.float32, factors: np.ndarray, z: int, x: int) -> np.float32:
    light = _clip(factors[z, 0, x], F(-3) * transmission, factors[z, 1, x] * transmission)
    return (transmission - light) * factors[z, 2, x]


def _to_attenuation(slab: Any, eigen_flats: Any, factors: Any, start: int, stop: int) -> np.ndarray:
    """Fill the lines ``start:stop`` of `out`, with NaN where there is no value.

    Returns how many of those each row has in the first `n_used` frames of `order`. `is_raw` is
    false for attenuation. Without `in_log` the values stay transmission, and get the `factors`
    (z, 3, x): the stray light, its largest share, and the gain.
    """
    raw, raw_steps, out, out_steps, order, n_used, beams, darks, per_frame, is_raw, in_log = slab
    _, n_rows, n_x = beams.shape
    n_invalid = np.zeros(n_rows, np.int64)
    for o in range(start, stop):
        place, z = o // out_steps[0] % len(order), o // out_steps[1] % n_rows
        frame, count = order[place], np.int32(0)
        i = frame * raw_steps[0] + z * raw_steps[1]
        of_beam, of_dark, dose = per_frame[frame, 0], per_frame[frame, 1], per_frame[frame, 2]
        if not in_log and place < n_used:  # most lines have no gap, and need only this loop
            for x in range(n_x):
                signal = F(raw[i, x]) - _between(darks, of_dark, z, x)
                transmission = signal / (_between(beams, of_beam, z, x) * dose)
                out[o, x] = _corrected(transmission, factors, z, x)
                count = np.int32(count + (not _has_log(transmission)))
            if not count:
                continue
            count = np.int32(0)
        if is_raw:
            for x in range(n_x):
                signal = F(raw[i, x]) - _between(darks, of_dark, z, x)
                transmission = signal / (_between(beams, of_beam, z, x) * dose)
                out[o, x] = transmission if _has_log(transmission) else F(np.nan)
                count = np.int32(count + (not _has_log(transmission)))
        else:
            for x in range(n_x):
                out[o, x] = F(raw[i, x])
                count = np.int32(count + (not abs(F(raw[i, x])) < F(np.inf)))
        if is_raw and in_log:
            for x in range(n_x):
                out[o, x] = (out[o, x] - out[o, x]) - _log(out[o, x])  # a NaN stays
        elif not in_log and place < n_used:
            fill_line(out[o], True)
            for x in range(n_x):
                out[o, x] = _corrected(out[o, x], factors, z, x)
        for k in range(len(eigen_flats)):
            weight = per_frame[frame, 3 + k]
            for x in range(n_x):
                out[o, x] = _multiply_add(weight, eigen_flats[k, z, x], out[o, x])
        n_invalid[z] += count * (place < n_used)
    return n_invalid


def _to_intensity(
    slab: Any, n_filled: np.ndarray, faint: np.float32, level: np.float32, start: int, stop: int
) -> np.ndarray:
    """Turn the lines ``start:stop`` of `out` into intensities, and count each row's measured zeros.

    Air is at `level`. If that is 0 they are the detector's counts, and a dead pixel, which has no
    flat to multiply by, keeps its raw value.
    """
    raw, raw_steps, out, out_steps, order, n_used, beams, darks, per_frame, is_raw, in_log = slab
    _, n_rows, n_x = beams.shape
    n_kept = np.zeros(n_rows, np.int64)
    for o in range(start, stop):
        place, z = o // out_steps[0] % len(order), o // out_steps[1] % n_rows
        frame, n_lit, count = order[place], np.int32(0), np.int32(0)
        i = frame * raw_steps[0] + z * raw_steps[1]
        if place >= n_used:  # a blank frame
            for x in range(n_x):
                value, given = _transmission(out[o, x]) if in_log else out[o, x], F(raw[i, x])
                value = level * value if out[o, x] == out[o, x] else F(0)
                out[o, x] = value if (level != 0) & (given == given) else given
            continue
        if in_log:
            for x in range(n_x):
                out[o, x] = _clip(-out[o, x], -LARGEST_EXPONENT, LARGEST_EXPONENT)
            for x in range(n_x):
                out[o, x] = _exp(out[o, x])
        if level and not (is_raw and n_filled[z]):
            for x in range(n_x if level != 1 else 0):
                out[o, x] *= level
            continue
        of_beam, of_dark, dose = per_frame[frame, 0], per_frame[frame, 1], per_frame[frame, 2]
        for x in range(n_x):
            n_lit = np.int32(n_lit + (not F(raw[i, x]) <= _between(darks, of_dark, z, x)))
        limit = faint if n_lit else F(np.inf)
        for x in range(n_x):
            beam, dark = _between(beams, of_beam, z, x), _between(darks, of_dark, z, x)
            transmission, given = out[o, x], F(raw[i, x])
            is_kept = (given <= dark) & (transmission <= limit) & (beam > 0)
            counts = transmission * (beam * dose) + dark if (beam > 0) & ~is_kept else given
            out[o, x] = level * (NO_PHOTON if is_kept else transmission) if level else counts
            count = np.int32(count + is_kept)
        n_kept[z] += count
    return n_kept


def _given(dtype: types.Type, ndim: int) -> types.Array:
    return types.Array(dtype, ndim, "C", readonly=True)


def _for_each_raw_type(function: Any, *settings: types.Type) -> dict[np.dtype, Any]:
    """`raw` and `out` are lines, with the steps from one frame and from one row to the next."""
    steps, planes, kernels = types.UniTuple(int64, 2), _given(float32, 3), {}
    for name, raw in [("uint16", uint16), ("float32", float32)]:
        arrays = _given(raw, 2), steps, float32[:, ::1], steps, _given(int32, 1), int64
        slab = types.Tuple([*arrays, planes, planes, _given(float32, 2), boolean, boolean])
        kernels[np.dtype(name)] = compiled(slab, *settings, int64, int64)(function)
    return kernels


TO_ATTENUATION = _for_each_raw_type(_to_attenuation, _given(float32, 3), _given(float32, 3))
TO_INTENSITY = _for_each_raw_type(_to_intensity, _given(int64, 1), float32, float32)


@compiled(writes(float32, 3), dense(int32, 2), dense(int32, 1), dense(int32, 2), dense(float32, 1))
def repair(frames: Any, pixels: Any, starts: Any, sources: Any, weights: Any) -> None:
    """Make the `Repairs` of `Defects` in frames of transmission."""
    for frame in frames:
        for i in range(len(pixels)):
            total = F(0)
            for k in range(starts[i], starts[i + 1]):
                total -= weights[k] * _log(frame[sources[k, 0], sources[k, 1]])
            frame[pixels[i, 0], pixels[i, 1]] = _transmission(total)


@compiled(float32[:, :, ::1], boolean, float32, float32, int64, int64)
def round_along_angles(
    slab: np.ndarray, is_sinograms: bool, low: np.float32, high: np.float32, start: int, stop: int
) -> int:
    """Round rows ``start:stop`` to whole numbers from `low` to `high`. Count those clipped.

    An exact zero or NaN, as in a blank frame, gives 0 whatever `low` is.

    The input was whole numbers too, so plain rounding would undo every correction of under half a
    count. Here each pixel carries its rounding error on to the next angle, which keeps its mean.
    """
    n_angles, n_x = slab.shape[int(is_sinograms)], slab.shape[2]
    n_clipped = 0
    for z in range(start, stop):
        carried = np.zeros(n_x, np.float32)
        for angle in range(n_angles):
            line = slab[z, angle] if is_sinograms else slab[angle, z]
            count = np.int32(0)
            for x in range(n_x):
                nearest = np.rint(line[x])
                rest = line[x] - nearest
                rest = carried[x] + (rest if abs(rest) > ROUND_TRIP_ERROR * abs(nearest) else F(0))
                step = np.rint(rest)
                carried[x] = rest - step
                is_kept = not abs(line[x]) > 0
                line[x] = F(0) if is_kept else min(max(nearest + step, low), high) + F(0)  # not -0
                count = np.int32(count + ((nearest < low) & ~is_kept | (nearest > high)))
            n_clipped += int(count)
    return n_clipped


@compiled(float32[::1], float32)
def take_log(values: np.ndarray, level: np.float32) -> None:
    """Replace `values` by ``-log(values / level)``, or by NaN where there is no logarithm."""
    for i in range(len(values)):
        transmission = values[i] / level
        attenuation = -_log(transmission)
        values[i] = attenuation if _has_log(transmission) else F(np.nan)


@compiled(float32[::1], float32)
def to_transmission(values: np.ndarray, level: np.float32) -> None:
    """Replace `values` by ``level * exp(-values)``, kept positive and finite."""
    for i in range(len(values)):
        values[i] = level * _transmission(values[i])
