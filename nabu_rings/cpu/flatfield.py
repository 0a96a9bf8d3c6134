"""Flat-field with -log, exp, and the way back to counts, each in one compiled pass.

With a fast method these two passes are most of the arithmetic. A call to the C library's `log`
keeps a loop from being vectorised, so both functions are written out as short series.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import boolean, float32, int32, int64, types, uint16
from numba.extending import intrinsic

from ..preprocessing.attenuation import MAX_TRANSMISSION, MIN_TRANSMISSION, NO_PHOTON
from .jit import compiled, helper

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
def _intensity(attenuation: np.float32, level: np.float32) -> np.float32:
    exponent = -attenuation if attenuation < LARGEST_EXPONENT else -LARGEST_EXPONENT
    return level * _exp(exponent if exponent < LARGEST_EXPONENT else LARGEST_EXPONENT)


def _to_attenuation(
    raw: np.ndarray,
    raw_is_sinograms: bool,
    order: np.ndarray,
    n_used: int,
    beams: np.ndarray,
    darks: np.ndarray,
    per_frame: np.ndarray,
    take_log: bool,
    out: np.ndarray,
    out_is_sinograms: bool,
    eigen_flats: np.ndarray,
    start: int,
    stop: int,
) -> np.ndarray:
    """Fill angles ``start:stop`` of `out`, with NaN where there is no value.

    Returns how many of those each row has in its first `n_used` angles.
    """
    n_flats, n_rows, n_x = beams.shape
    n_invalid = np.zeros(n_rows, np.int64)
    for z in range(n_rows):
        for angle in range(start, stop):
            frame = order[angle]
            source = raw[z, frame] if raw_is_sinograms else raw[frame, z]
            target = out[z, angle] if out_is_sinograms else out[angle, z]
            count = np.int32(0)
            if take_log:
                i, j, dose = int(per_frame[frame, 0]), int(per_frame[frame, 1]), per_frame[frame, 2]
                beam_weight, dark_weight = per_frame[frame, 0] - F(i), per_frame[frame, 1] - F(j)
                beam0, beam1 = beams[i, z], beams[min(i + 1, n_flats - 1), z]
                dark0, dark1 = darks[j, z], darks[min(j + 1, len(darks) - 1), z]
                for x in range(n_x):
                    beam = _multiply_add(beam_weight, beam1[x] - beam0[x], beam0[x])
                    dark = _multiply_add(dark_weight, dark1[x] - dark0[x], dark0[x])
                    transmission = (F(source[x]) - dark) / (beam * dose)
                    is_valid = _has_log(transmission)
                    attenuation = -_log(transmission)
                    target[x] = attenuation if is_valid else F(np.nan)
                    count = np.int32(count + (not is_valid))
                for k in range(len(eigen_flats)):
                    weight, pattern = per_frame[frame, 3 + k], eigen_flats[k, z]
                    for x in range(n_x):
                        target[x] = _multiply_add(weight, pattern[x], target[x])
            else:
                for x in range(n_x):
                    target[x] = F(source[x])
                    count = np.int32(count + (not abs(F(source[x])) < F(np.inf)))
            n_invalid[z] += count * (angle < n_used)
    return n_invalid


def _to_intensity(
    raw: np.ndarray,
    raw_is_sinograms: bool,
    order: np.ndarray,
    n_used: int,
    beams: np.ndarray,
    darks: np.ndarray,
    per_frame: np.ndarray,
    took_log: bool,
    out: np.ndarray,
    out_is_sinograms: bool,
    n_filled: np.ndarray,
    faint: np.float32,
    level: np.float32,
    start: int,
    stop: int,
) -> np.ndarray:
    """Turn angles ``start:stop`` of `out` into intensities, and count each row's measured zeros.

    Air is at `level`. If that is 0 they are the detector's counts, and a dead pixel, which has no
    flat to multiply by, keeps its raw value.
    """
    n_flats, n_rows, n_x = beams.shape
    n_kept = np.zeros(n_rows, np.int64)
    for z in range(n_rows):
        for angle in range(start, stop):
            frame = order[angle]
            source = raw[z, frame] if raw_is_sinograms else raw[frame, z]
            target = out[z, angle] if out_is_sinograms else out[angle, z]
            if angle >= n_used:  # a blank frame
                for x in range(n_x):
                    value = _intensity(target[x], level) if target[x] == target[x] else F(0)
                    given = F(source[x])
                    target[x] = value if (level != 0) & (given == given) else given
                continue
            if level and not (took_log and n_filled[z]):
                for x in range(n_x):
                    target[x] = _intensity(target[x], level)
                continue
            i, j, dose = int(per_frame[frame, 0]), int(per_frame[frame, 1]), per_frame[frame, 2]
            beam_weight, dark_weight = per_frame[frame, 0] - F(i), per_frame[frame, 1] - F(j)
            beam0, beam1 = beams[i, z], beams[min(i + 1, n_flats - 1), z]
            dark0, dark1 = darks[j, z], darks[min(j + 1, len(darks) - 1), z]
            n_lit, count = np.int32(0), np.int32(0)
            for x in range(n_x):
                dark = _multiply_add(dark_weight, dark1[x] - dark0[x], dark0[x])
                n_lit = np.int32(n_lit + (not F(source[x]) <= dark))
            limit = faint if n_lit else F(np.inf)
            for x in range(n_x):
                beam = _multiply_add(beam_weight, beam1[x] - beam0[x], beam0[x])
                dark = _multiply_add(dark_weight, dark1[x] - dark0[x], dark0[x])
                transmission, given = _intensity(target[x], F(1)), F(source[x])
                is_kept = (given <= dark) & (transmission <= limit) & (beam > 0)
                counts = transmission * (beam * dose) + dark if (beam > 0) & ~is_kept else given
                scaled = level * (NO_PHOTON if is_kept else transmission)
                target[x] = scaled if level else counts
                count = np.int32(count + is_kept)
            n_kept[z] += count
    return n_kept


def _contiguous(dtype: types.Type, ndim: int) -> types.Array:
    return types.Array(dtype, ndim, "C", readonly=True)


def _for_each_raw_type(function: Any, *settings: types.Type) -> dict[np.dtype, Any]:
    return {
        np.dtype(name): compiled(
            *(_contiguous(raw_type, 3), boolean, _contiguous(int32, 1), int64),
            *(_contiguous(float32, 3), _contiguous(float32, 3), _contiguous(float32, 2), boolean),
            *(float32[:, :, ::1], boolean, *settings, int64, int64),
        )(function)
        for name, raw_type in [("uint16", uint16), ("float32", float32)]
    }


TO_ATTENUATION = _for_each_raw_type(_to_attenuation, _contiguous(float32, 3))
TO_INTENSITY = _for_each_raw_type(_to_intensity, _contiguous(int64, 1), float32, float32)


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
        values[i] = _intensity(values[i], level)
