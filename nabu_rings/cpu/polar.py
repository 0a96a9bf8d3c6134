"""From slices to their diameters, and back.

A *diameter* is a line through the centre of the rings. Diameter `a` of `n` stands for the
directions from ``seam + pi a / n`` to ``seam + pi (a + 1) / n``, measured from the x axis toward
the y axis. Its samples are `STEP` pixels apart, and the middle one is on the centre.
"""

import math
from typing import Any

import numpy as np
from numba import float32, float64, int32, int64, types

from .jit import compiled, helper

STEP = 0.5  # pixels between samples: rings are as fine as the pixels, at every offset from them
ARC_STEP = 2.0  # pixels between the points that are averaged along an arc
MAX_POINTS = 6  # on one arc. More would cost time and gain little
RUN = 128  # samples of a diameter that are taken together
DITHER = 0.98  # levels. Under 1, so that a pixel without a ring keeps its value

# atan(t) / pi for t from 0 to 1, as t (A + B t^2 + C t^4), to 0.04 degrees.
ATAN_A, ATAN_B, ATAN_C = 0.995354 / math.pi, -0.288679 / math.pi, 0.079331 / math.pi

IMAGE = types.Array(float32, 2, "C", readonly=True)
LINE, LIMITS = float32[::1], int32[:, ::1]


@compiled(IMAGE)
def find_unmasked(image: np.ndarray) -> np.ndarray:
    """Return the first column of each line that is inside the mask, and the one after its last.

    Programs fill the outside of the field of view with one value, which the corners then have.
    """
    n_y, n_x = image.shape
    limits = np.empty((n_y, 2), np.int32)
    for row in range(n_y):
        line, first, stop = image[row], 0, n_x
        if line[0] == image[0, 0] or line[0] == image[-1, 0]:
            while first < n_x and line[first] == line[0]:
                first += 1
        if line[-1] == image[0, -1] or line[-1] == image[-1, -1]:
            while stop > first and line[stop - 1] == line[-1]:
                stop -= 1
        limits[row, 0], limits[row, 1] = first, stop
    return limits


@compiled(IMAGE, LIMITS, float64, float64, float64, float32[:, ::1])
def sample_diameters(
    image: np.ndarray, limits: np.ndarray, y: float, x: float, seam: float, out: np.ndarray
) -> None:
    """Write the diameters about (y, x) into `out`. A sample is the mean of `image` along its arc.

    It is NaN if the arc leaves the `limits`, or meets a value that is not finite.
    """
    n_y, n_x = image.shape
    n_angles, n_samples = out.shape
    if min(n_y, n_x) < 2:
        out[:] = np.nan
        return
    pixels, middle, width = image.ravel(), n_samples // 2, math.pi / n_angles
    firsts, lasts = np.empty(n_y, np.float32), np.empty(n_y, np.float32)
    clearance = min(y, n_y - 1 - y)  # from the centre to the nearest limit
    for j in range(n_y - 1):
        firsts[j] = max(limits[j, 0], limits[j + 1, 0])
        lasts[j] = min(limits[j, 1], limits[j + 1, 1]) - 1
        clearance = min(clearance, math.hypot(j - y, max(min(x - firsts[j], lasts[j] - x), 0)))
    radii = ((np.arange(n_samples) - middle) * STEP).astype(np.float32)
    counts = np.minimum((np.abs(radii) * (width / ARC_STEP)).astype(np.int32) + 1, MAX_POINTS)
    last_y, below, one = np.float32(n_y - 1), np.uint64(n_x), np.uint64(1)
    centre_y, centre_x, nan = np.float32(y), np.float32(x), np.float32(np.nan)
    totals, places, start = np.empty(RUN, np.float32), np.empty(RUN, np.uint32), 0
    downs, acrosses = np.empty(RUN, np.float32), np.empty(RUN, np.float32)
    tops, bottoms = np.empty(2 * RUN, np.float32), np.empty(2 * RUN, np.float32)
    # A run of radii at a time, for all angles: its pixels stay in the cache.
    while start < n_samples:
        n_points, stop = counts[start], start + 1
        while stop < min(start + RUN, n_samples) and counts[stop] == n_points:
            stop += 1
        run = radii[start:stop]
        is_safe = max(abs(run[0]), abs(run[-1])) < clearance - 2
        for angle in range(n_angles):
            totals[:] = 0
            for k in range(n_points):
                direction = np.float32(seam + width * (angle + (k + 0.5) / n_points))
                cos, sin = np.cos(direction), np.sin(direction)
                if _is_past(y, sin, run, n_y) or _is_past(x, cos, run, n_x):
                    totals[:] = nan
                    break
                for i in range(len(run)):
                    at_y, at_x = centre_y + run[i] * sin, centre_x + run[i] * cos
                    row, column = np.int32(at_y), np.int32(at_x)
                    places[i] = row * n_x + column
                    downs[i], acrosses[i] = at_y - np.float32(row), at_x - np.float32(column)
                for i in range(0 if is_safe else len(run)):
                    at_y, at_x = centre_y + run[i] * sin, centre_x + run[i] * cos
                    line = np.int32(at_y)
                    if not (0 <= at_y < last_y and firsts[line] <= at_x < lasts[line]):
                        places[i], downs[i] = 0, nan
                for i in range(len(run)):  # only fetches, so that the other loops vectorise
                    p = np.uint64(places[i])
                    tops[2 * i], tops[2 * i + 1] = pixels[p], pixels[p + one]
                    p += below
                    bottoms[2 * i], bottoms[2 * i + 1] = pixels[p], pixels[p + one]
                for i in range(len(run)):
                    top = _between(tops[2 * i], tops[2 * i + 1], acrosses[i])
                    bottom = _between(bottoms[2 * i], bottoms[2 * i + 1], acrosses[i])
                    totals[i] += _between(top, bottom, downs[i])
            means = out[angle, start:stop]
            for i in range(len(run)):
                means[i] = totals[i] / np.float32(n_points)
        start = stop


@compiled(IMAGE, LIMITS, types.UniTuple(float64, 3), IMAGE, LINE, LINE, float32[:, ::1])
def subtract_diameters(
    image: Any, limits: Any, place: Any, rings: Any, bounds: Any, dither: Any, out: Any
) -> None:
    """Write `image` less the nearest of the diameters `rings` into `out`, which may be `image`.

    `place` is their centre (y, x) and their seam.
    Pixels outside the `limits` or at the `bounds` stay as they are, and no other passes those.
    The result is rounded if `dither` is not empty, but has a share for each line and each column.
    """
    (n_y, n_x), (n_angles, n_samples), values = image.shape, rings.shape, rings.ravel()
    (y, x, seam), (low, high), half, one = place, bounds, np.float32(0.5), np.uint64(1)
    cos, sin = np.float32(math.cos(seam)), np.float32(math.sin(seam))
    middle, scale = np.float32(n_samples // 2), np.float32(2 * n_angles)
    a, b, c = scale * np.float32(ATAN_A), scale * np.float32(ATAN_B), scale * np.float32(ATAN_C)
    right = (np.arange(n_x) - x).astype(np.float32)
    places, pairs = np.empty(n_x, np.uint32), np.empty(2 * n_x, np.float32)
    outward, found = np.empty(n_x, np.float32), np.empty(n_x, np.float32)
    for row in range(n_y):
        first, stop = limits[row, 0], limits[row, 1]
        down, line, across = np.float32(row - y), image[row, first:stop], right[first:stop]
        for i in range(len(line)):
            u, v = across[i] * cos + down * sin, down * cos - across[i] * sin
            radius = np.copysign(np.sqrt(u * u + v * v) + np.float32(1e-9), v)
            t = u / (radius + v)  # the tangent of half the angle from the middle diameter
            angle = np.int32(np.float32(n_angles / 2) - t * (a + t * t * (b + t * t * c)))
            angle = min(angle, np.int32(n_angles - 1))
            sample = middle + radius * np.float32(1 / STEP)
            places[i] = angle * np.int32(n_samples) + np.int32(sample)
            outward[i] = sample - np.float32(np.int32(sample))
        for i in range(len(line)):  # only fetches, so that the other loops vectorise
            p = np.uint64(places[i])
            pairs[2 * i], pairs[2 * i + 1] = values[p], values[p + one]
        for i in range(len(line)):
            found[i] = line[i] - _between(pairs[2 * i], pairs[2 * i + 1], outward[i])
        shares = dither[n_y + first :]
        for i in range(len(line) if len(dither) else 0):
            share = dither[row] + shares[i]
            found[i] = np.rint(found[i] + np.float32(DITHER) * (share - np.floor(share) - half))
        result = out[row, first:stop]
        for i in range(len(line)):
            is_free = (low < line[i]) & (line[i] < high)
            result[i] = min(max(found[i], low), high) if is_free else line[i]
        _copy(image[row, :first], out[row])
        _copy(image[row, stop:], out[row, stop:])


@compiled(IMAGE, types.Array(int64, 1, "C"))
def blur_lines(lines: np.ndarray, spacings: np.ndarray) -> np.ndarray:
    """Apply [1, 2, 1] / 4 to each line, once for each spacing of its taps, with mirrored ends."""
    n, result = lines.shape[1], np.empty(lines.shape, np.float32)
    padded = np.empty(3 * n, np.float32)
    for row in range(len(lines)):
        out = result[row]
        _copy(lines[row], out)
        for spacing in spacings:
            step = min(spacing, n)
            own, after = padded[step:], padded[2 * step :]
            _copy(out, own)
            for i in range(step):
                padded[step - 1 - i], own[n + i] = out[i], out[n - 1 - i]
            for i in range(n):
                out[i] = np.float32(0.25) * (own[i] + own[i] + padded[i] + after[i])
    return result


@compiled(IMAGE, float64[:, ::1], float64[::1], float64[::1])
def sum_shifted(lines: np.ndarray, moves: np.ndarray, ys: np.ndarray, xs: np.ndarray) -> np.ndarray:
    """For each (y, x), sum the circular `lines`, each read at its column of `moves` dot (y, x)."""
    sums, n = np.zeros((len(ys), len(xs)), np.float32), lines.shape[1]
    for k, line in enumerate(lines):
        for j, y in enumerate(ys):
            for i, x in enumerate(xs):
                sums[j, i] += line[int(y * moves[0, k] + x * moves[1, k] + n + 0.5) - n]
    return sums


@helper
def _is_past(centre: float, step: float, radii: np.ndarray, size: int) -> bool:
    """Return whether a run of radii is wholly outside the image, along one of its axes."""
    first, last = centre + radii[0] * step, centre + radii[-1] * step
    return max(first, last) < -1 or min(first, last) > size


@helper
def _copy(source: np.ndarray, target: np.ndarray) -> None:
    for i in range(len(source)):  # Numba's own assignment of slices is several times slower
        target[i] = source[i]


@helper
def _between(first: float, second: float, share: float) -> float:
    return first + (second - first) * share
