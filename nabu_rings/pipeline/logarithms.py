"""Flat-field with -log, and exp, each in one compiled pass.

With a fast method these two passes are most of the arithmetic. A call to the C library's `log`
keeps a loop from being vectorised, so both functions are written out as short series.
"""

import math

import numpy as np
from numba import boolean, float32, int32, int64, types, uint16

from ..cpu.jit import compiled, helper

F = np.float32
SMALLEST, LARGEST = F(1e-37), F(1e37)
LARGEST_EXPONENT = F(85.0)
BITS_OF_ROOT_HALF = 0x3F3504F3
# ln 2 in two parts. The first has few enough bits that its products with whole numbers are exact.
LN2_HIGH, LN2_LOW = F(355 / 512), F(math.log(2) - 355 / 512)


@helper
def _log(value: np.float32) -> np.float32:
    """With value = m 2**e, and m near 1: log m = 2 atanh(s), where s = (m - 1) / (m + 1)."""
    bits = F(value).view(np.int32)
    exponent = np.int32(np.int32(bits - BITS_OF_ROOT_HALF) >> 23)
    m = np.int32(bits - np.int32(exponent << 23)).view(np.float32)
    s = (m - F(1)) / (m + F(1))
    q = s * s
    series = F(2) + q * (F(2 / 3) + q * (F(2 / 5) + q * (F(2 / 7) + q * F(2 / 9))))
    return F(exponent) * F(math.log(2)) + s * series


@helper
def _exp(value: np.float32) -> np.float32:
    """With value = n ln 2 + r, and r small: 2**n times the Taylor series of r."""
    n = np.rint(value * F(1 / math.log(2)))
    r = value - n * LN2_HIGH - n * LN2_LOW
    series = F(1 / 120) + r * (F(1 / 720) + r * F(1 / 5040))
    series = F(1) + r * (F(1) + r * (F(1 / 2) + r * (F(1 / 6) + r * (F(1 / 24) + r * series))))
    return series * np.int32((np.int32(n) + 127) << 23).view(np.float32)


def _to_attenuation(
    raw: np.ndarray,
    raw_is_sinograms: bool,
    order: np.ndarray,
    beams: np.ndarray,
    beam_at: np.ndarray,
    darks: np.ndarray,
    dark_at: np.ndarray,
    take_log: bool,
    out: np.ndarray,
    out_is_sinograms: bool,
    start: int,
    stop: int,
) -> np.ndarray:
    """Fill angles ``start:stop`` of `out`, with NaN where there is no value; count those by row."""
    _, n_rows, n_x = beams.shape
    n_invalid = np.zeros(n_rows, np.int64)
    for z in range(n_rows):
        for angle in range(start, stop):
            frame = order[angle]
            source = raw[z, frame] if raw_is_sinograms else raw[frame, z]
            target = out[z, angle] if out_is_sinograms else out[angle, z]
            count = np.int32(0)
            if take_log:
                i, j = int(beam_at[angle]), int(dark_at[angle])
                beam_weight, dark_weight = beam_at[angle] - F(i), dark_at[angle] - F(j)
                beam0, beam1 = beams[i, z], beams[min(i + 1, len(beams) - 1), z]
                dark0, dark1 = darks[j, z], darks[min(j + 1, len(darks) - 1), z]
                for x in range(n_x):
                    beam = beam0[x] + beam_weight * (beam1[x] - beam0[x])
                    dark = dark0[x] + dark_weight * (dark1[x] - dark0[x])
                    transmission = (F(source[x]) - dark) / beam
                    is_valid = (transmission >= SMALLEST) & (transmission <= LARGEST)
                    attenuation = -_log(transmission)
                    target[x] = attenuation if is_valid else F(np.nan)
                    count = np.int32(count + (not is_valid))
            else:
                for x in range(n_x):
                    target[x] = F(source[x])
                    count = np.int32(count + (not abs(F(source[x])) < F(np.inf)))
            n_invalid[z] += count
    return n_invalid


def _packed(dtype: types.Type, ndim: int) -> types.Array:
    return types.Array(dtype, ndim, "C", readonly=True)


TO_ATTENUATION = {
    np.dtype(name): compiled(
        *(_packed(raw_type, 3), boolean, _packed(int32, 1)),
        *(_packed(float32, 3), _packed(float32, 1)) * 2,
        *(boolean, float32[:, :, ::1], boolean, int64, int64),
    )(_to_attenuation)
    for name, raw_type in [("uint16", uint16), ("float32", float32)]
}


@compiled(float32[::1], float32)
def to_transmission(values: np.ndarray, level: np.float32) -> None:
    """``level * exp(-values)`` in place: always positive and finite."""
    for i in range(len(values)):
        exponent = min(max(-values[i], -LARGEST_EXPONENT), LARGEST_EXPONENT)
        values[i] = min(max(level * _exp(exponent), SMALLEST), LARGEST)
