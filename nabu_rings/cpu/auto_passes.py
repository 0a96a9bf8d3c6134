"""The passes of `auto` over the full data: float32 (z, frame, x), with only x contiguous."""

from typing import Any

import numpy as np
from numba import float32, int16, int32

from .jit import compiled, dense, helper, reads, writes
from .simd import (
    absolute,
    any_less,
    load,
    maximum,
    minimum,
    multiply_add,
    prefetch,
    splat,
    square_root,
    store,
)

F = np.float32
LANES, GROUP = 16, 4
AHEAD = 27  # a repair's usual number of sources: those of the next one are fetched meanwhile
# The term for stray light sees attenuations up to this size, and these shares of the light.
MAX_LIGHT_EXPONENT, MIN_STRAY_SHARE, MAX_STRAY_SHARE = 10.0, -3.0, 0.995
NOISY_SHARE = 0.75  # faint light takes no more than this, or it would blow up the photon noise
SMALL_SHARE = 0.05  # below it, three terms of the logarithm's series give six digits


@compiled(
    reads(float32, 3),
    dense(int32, 1),
    dense(int32, 2),
    dense(float32, 1),
    reads(float32, 2),
    writes(float32, 3),
)
def sum_frames(
    rows: np.ndarray,
    starts: np.ndarray,
    frames: np.ndarray,
    weights: np.ndarray,
    slack: np.ndarray,
    out: np.ndarray,
) -> None:
    """See `Operations.sum_frames`. An empty `slack` stands for none."""
    n_x = rows.shape[2]
    for z in range(len(rows)):
        for k in range(len(starts) - 1):
            for i in range(starts[k], starts[k + 1]):
                early, frame, late, weight = frames[i, 0], frames[i, 1], frames[i, 2], weights[i]
                following = frames[min(i + 1, len(frames) - 1), 2]
                for x in range(0, n_x, LANES):
                    prefetch(rows, (z, following, x))
                    before = load(rows, (z, early, x), LANES, n_x - x)
                    value = load(rows, (z, frame, x), LANES, n_x - x)
                    after = load(rows, (z, late, x), LANES, n_x - x)
                    if len(slack):
                        room = load(slack, (z, x), LANES, n_x - x)
                        low, high = minimum(before, after) - room, maximum(before, after) + room
                        term = minimum(maximum(value, low), high) + (value - value)  # keeps a NaN
                    else:
                        term = square_root(absolute((before - value) + (after - value)))
                    total = splat(F(0), LANES)
                    if i > starts[k]:
                        total = load(out, (z, k, x), LANES, n_x - x)
                    store(out, (z, k, x), multiply_add(weight, term, total), n_x - x)


@helper
def _without_stray_light(value: Any, light: Any) -> Any:
    """Return ``value - log(1 - light * exp(value))`` for vectors. The term has three digits."""
    one, limit = splat(F(1), LANES), splat(F(MAX_LIGHT_EXPONENT), LANES)
    exponent = minimum(maximum(value, splat(F(-MAX_LIGHT_EXPONENT), LANES)), limit)
    power = one + exponent * multiply_add(F(1 / 8192), exponent, splat(F(1 / 64), LANES))
    for _ in range(6):
        power *= power
    share = light * power
    if not any_less(splat(F(SMALL_SHARE), LANES), absolute(share)):
        return value + share * (one + share * multiply_add(F(1 / 3), share, splat(F(0.5), LANES)))
    most = multiply_add(F(2), maximum(light, splat(F(0), LANES)), splat(F(NOISY_SHARE), LANES))
    share = minimum(share, minimum(most, splat(F(MAX_STRAY_SHARE), LANES)))
    root = one - maximum(share, splat(F(MIN_STRAY_SHARE), LANES))
    root = square_root(square_root(square_root(root)))
    ratio = (root - one) / (root + one)  # the logarithm is 16 atanh(ratio)
    square = ratio * ratio
    series = ratio * (one + square * multiply_add(F(1 / 5), square, splat(F(1 / 3), LANES)))
    return multiply_add(F(-16), series, value)


@compiled(
    writes(float32, 3),
    dense(float32, 1),
    reads(float32, 3),
    reads(int16, 3),
    float32,
    dense(float32, 2),
)
def subtract_terms(
    rows: np.ndarray,
    times: np.ndarray,
    terms: np.ndarray,
    drift: np.ndarray,
    drift_step: float,
    taken: np.ndarray,
) -> None:
    """See `Operations.subtract_terms`. What is subtracted is summed over the frames in `taken`."""
    n_z, n_frames, n_x = rows.shape
    n_spans, zero = drift.shape[1] - 1, splat(F(0), LANES)
    places = times * F(max(n_spans, 0))
    spans = np.minimum(np.nan_to_num(places).astype(np.int64), max(n_spans - 1, 0))
    ends = np.zeros((2, n_x), np.float32)  # the drift at the start of a span, and its rise
    for z in range(n_z):
        first, held = 0, -1
        while first < n_frames:
            # A few frames of one span go together, so that they share the loads of the terms.
            stop, span = first + 1, spans[first]
            while stop < min(first + GROUP, n_frames) and spans[stop] == span:
                stop += 1
            for x in range(n_x if n_spans > 0 and span != held else 0):
                ends[0, x] = drift_step * F(drift[z, span, x])
                ends[1, x] = drift_step * F(drift[z, span + 1, x]) - ends[0, x]
            for x in range(0, n_x, LANES):
                count = n_x - x
                offset = load(terms, (z, 0, x), LANES, count) + load(ends, (0, x), LANES, count)
                slope, rise = load(terms, (z, 1, x), LANES, count), load(ends, (1, x), LANES, count)
                light, total = (
                    load(terms, (z, 2, x), LANES, count),
                    load(taken, (z, x), LANES, count),
                )
                has_light = any_less(zero, absolute(light))
                for frame in range(first, stop):
                    prefetch(rows, (z, frame + GROUP, x))
                    if not np.isnan(places[frame]):
                        given = load(rows, (z, frame, x), LANES, count)
                        value = _without_stray_light(given, light) if has_light else given
                        value -= multiply_add(places[frame] - F(span), rise, offset) + slope * value
                        store(rows, (z, frame, x), value, count)
                        total += given - value
                store(taken, (z, x), total, count)
            first, held = stop, span


@compiled(
    writes(float32, 3),
    dense(int32, 1),
    dense(int32, 2),
    dense(int32, 1),
    dense(int32, 2),
    dense(float32, 1),
)
def repair_pixels(
    rows: np.ndarray,
    frames: np.ndarray,
    pixels: np.ndarray,
    starts: np.ndarray,
    sources: np.ndarray,
    weights: np.ndarray,
) -> None:
    """See `Operations.repair_pixels`."""
    totals = np.empty(LANES, np.float32)
    for first in range(0, len(frames), LANES):  # so many frames stay in the cache
        some = frames[first : first + LANES]
        for i in range(len(pixels)):
            totals[:] = 0
            for k in range(starts[i], starts[i + 1]):
                z, x, weight = np.uint32(sources[k, 0]), np.uint32(sources[k, 1]), weights[k]
                if k % 4 == 0 and k + AHEAD < len(sources):  # neighbours share a cache line
                    for frame in some:
                        prefetch(rows, (sources[k + AHEAD, 0], frame, sources[k + AHEAD, 1]))
                for j in range(len(some)):
                    totals[j] += weight * rows[z, np.uint32(some[j]), x]
            for j in range(len(some)):
                rows[pixels[i, 0], some[j], pixels[i, 1]] = totals[j]


@helper
def _is_spike(sino: np.ndarray, frames: np.ndarray, x: int, margin: float, sign: float) -> bool:
    value, before, after = (
        sign * sino[frames[1], x],
        sign * sino[frames[0], x],
        sign * sino[frames[2], x],
    )
    low, high = min(before, after), max(before, after)
    if not value + margin < low:
        return False
    for near in range(max(x - 1, 0), min(x + 2, sino.shape[1])):
        before, after = sign * sino[frames[0], near], sign * sino[frames[2], near]
        low, high = min(low, before, after), max(high, before, after)
    return bool(low - value > max(F(0.5) * margin, high - low))


@compiled(reads(float32, 3), dense(int32, 2), dense(float32, 2), float32)
def find_spikes(
    rows: np.ndarray, frames: np.ndarray, margins: np.ndarray, sign: float
) -> np.ndarray:
    """See `Operations.find_spikes`."""
    n_x, signs = rows.shape[2], splat(sign, LANES)
    found = [(0, 0, 0)][:0]
    for z in range(len(rows)):
        for i in range(len(frames)):
            early, frame, late = frames[i, 0], frames[i, 1], frames[i, 2]
            for first in range(0, n_x, LANES):
                count = n_x - first
                before = signs * load(rows, (z, early, first), LANES, count)
                after = signs * load(rows, (z, late, first), LANES, count)
                value = signs * load(rows, (z, frame, first), LANES, count)
                if any_less(
                    value + load(margins, (z, first), LANES, count), minimum(before, after)
                ):
                    for x in range(first, min(first + LANES, n_x)):
                        if _is_spike(rows[z], frames[i], x, margins[z, x], sign):
                            found.append((z, i, x))
    out = np.empty((len(found), 3), np.int32)
    for k, (z, i, x) in enumerate(found):
        out[k, 0], out[k, 1], out[k, 2] = z, i, x
    return out
