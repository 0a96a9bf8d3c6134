"""The band operations of `auto`, on contiguous stacks of small (z, x) planes.

Everything is built from one blur: [1, 2, 1] / 4 with its taps ``2**octave`` apart, and mirrored
borders, which make it its own adjoint.
"""

import numpy as np
from numba import float32, int32, int64, types

from .jit import compiled, helper

QUARTER = np.float32(0.25)


def dense(dtype: types.Type, ndim: int) -> types.Array:
    return types.Array(dtype, ndim, "C")


@helper
def _reflect(i: int, n: int) -> int:
    while i < 0 or i >= n:
        i = -1 - i if i < 0 else 2 * n - 1 - i
    return i


@helper
def _mix(left: np.ndarray, middle: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
    for x in range(len(out)):
        out[x] = (left[x] + right[x] + (middle[x] + middle[x])) * QUARTER


@helper
def _blur_x(line: np.ndarray, gap: int, out: np.ndarray) -> None:
    n = len(line)
    if 2 * gap > n:
        for x in range(n):
            sides = line[_reflect(x - gap, n)] + line[_reflect(x + gap, n)]
            out[x] = (sides + (line[x] + line[x])) * QUARTER
        return
    _mix(line, line[gap:], line[2 * gap :], out[gap : n - gap])
    _mix(line[:gap][::-1], line, line[gap:], out[:gap])
    _mix(line[n - 2 * gap :], line[n - gap :], line[n - gap :][::-1], out[n - gap :])


@helper
def _blur_z(plane: np.ndarray, z: int, gap: int, out: np.ndarray) -> None:
    n = len(plane)
    _mix(plane[_reflect(z - gap, n)], plane[z], plane[_reflect(z + gap, n)], out)


@helper
def _copy(line: np.ndarray, out: np.ndarray) -> None:
    for x in range(len(out)):
        out[x] = line[x]


@helper
def _add(line: np.ndarray, factor: float, out: np.ndarray) -> None:
    for x in range(len(out)):
        out[x] += np.float32(factor) * line[x]


@helper
def _difference(a: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
    for x in range(len(out)):
        out[x] = a[x] - b[x]


@compiled(dense(float32, 4), dense(int32, 2), dense(float32, 4))
def smooth(source: np.ndarray, shapes: np.ndarray, out: np.ndarray) -> None:
    """``out[n, i]`` is ``source[n, i]``, or its only plane, blurred by ``shapes[i]`` octaves.

    A shape is (along x, along z). A negative number along z means the mean of all rows.
    """
    n_z, n_x = source.shape[2:]
    planes, lines = np.empty((2, n_z, n_x), np.float32), np.empty((2, n_x), np.float32)
    for n in range(len(out)):
        for i in range(len(shapes)):
            plane, result = source[n, i % source.shape[1]], out[n, i]
            x_octaves, z_octaves = shapes[i, 0], shapes[i, 1]
            for octave in range(z_octaves):
                blurred = (
                    result if x_octaves == 0 and octave == z_octaves - 1 else planes[octave % 2]
                )
                for z in range(n_z):
                    _blur_z(plane, z, 1 << octave, blurred[z])
                plane = blurred
            if z_octaves < 0:
                planes[0, 0] = 0
                for z in range(n_z):
                    _add(plane[z], 1 / n_z, planes[0, 0])
            for z in range(n_z):
                line = planes[0, 0] if z_octaves < 0 else plane[z]
                for octave in range(x_octaves):
                    next_line = result[z] if octave == x_octaves - 1 else lines[octave % 2]
                    _blur_x(line, 1 << octave, next_line)
                    line = next_line
                if x_octaves == 0 and z_octaves <= 0:
                    _copy(line, result[z])


@compiled(dense(float32, 3), dense(float32, 5))
def split(maps: np.ndarray, bands: np.ndarray) -> None:
    """Split (n, z, x) into bands (n, z octave, x octave, z, x), finest first, that sum to it."""
    n_maps, z_bands, x_bands, n_z, n_x = bands.shape
    planes, lines = np.empty((2, n_z, n_x), np.float32), np.empty((2, n_x), np.float32)
    for n in range(n_maps):
        plane = maps[n]
        for i in range(z_bands):
            lower = planes[i % 2]
            for z in range(n_z):
                line = plane[z]
                if i < z_bands - 1:
                    _blur_z(plane, z, 1 << i, lower[z])
                    _difference(line, lower[z], lines[1])
                    line = lines[1]
                for j in range(x_bands - 1):
                    blurred = bands[n, i, j + 1, z] if j == x_bands - 2 else lines[j % 2]
                    _blur_x(line, 1 << j, blurred)
                    _difference(line, blurred, bands[n, i, j, z])
                    line = blurred
            plane = lower


@compiled(dense(float32, 5), dense(float32, 3))
def merge(bands: np.ndarray, maps: np.ndarray) -> None:
    """The adjoint of `split`."""
    n_maps, z_bands, x_bands, n_z, n_x = bands.shape
    rest, spare = np.empty((n_z, n_x), np.float32), np.empty(n_x, np.float32)
    for n in range(n_maps):
        for i in range(z_bands - 1, -1, -1):
            for z in range(n_z):
                total = maps[n, z]
                if i < z_bands - 1:
                    _copy(total, rest[z])
                coarser = bands[n, i, x_bands - 1, z]
                for j in range(x_bands - 2, -1, -1):
                    _difference(coarser, bands[n, i, j, z], spare)
                    _blur_x(spare, 1 << j, total)
                    _add(bands[n, i, j, z], 1, total)
                    coarser = total
                if i < z_bands - 1:
                    _add(total, -1, rest[z])
            if i < z_bands - 1:
                for z in range(n_z):
                    _blur_z(rest, z, 1 << i, spare)
                    _add(spare, 1, maps[n, z])


@helper
def _weigh(band: np.ndarray, weight: np.ndarray, out: np.ndarray) -> None:
    for x in range(len(out)):
        out[x] = weight[x] * band[x]


@helper
def _weigh_odd(band: np.ndarray, image: np.ndarray, weight: np.ndarray, out: np.ndarray) -> None:
    last = np.uint64(len(out) - 1)
    for x in range(len(out)):
        out[x] += weight[x] * (band[x] - image[last - np.uint64(x)])


@compiled(
    dense(float32, 3), dense(float32, 5), dense(float32, 5), dense(int64, 1), dense(float32, 3)
)
def weigh_bands(
    maps: np.ndarray,
    weight: np.ndarray,
    odd_weight: np.ndarray,
    twice_axis: np.ndarray,
    out: np.ndarray,
) -> None:
    """``merge(weight * bands + odd_weight * (bands - mirrored bands))`` for the bands of `maps`.

    It goes one line at a time, so that the bands never leave the nearest cache. Consecutive maps
    share a weight if there are fewer weights; an empty `odd_weight` stands for zeros.
    """
    n_maps, n_z, n_x = maps.shape
    z_bands, x_bands = weight.shape[1:3]
    levels, planes = np.empty((z_bands, n_z, n_x), np.float32), np.empty((2, n_z, n_x), np.float32)
    weighted, lines = np.empty((x_bands, n_x), np.float32), np.empty((3, n_x), np.float32)
    spare = lines[2]
    for n in range(n_maps):
        w = n * len(weight) // n_maps
        first = max(twice_axis[w] - n_x + 1, 0)
        stop = min(twice_axis[w] + 1, n_x) if len(odd_weight) else 0
        plane = maps[n]
        for i in range(z_bands):  # levels[i] becomes the weighted and x-merged z band i
            lower = planes[i % 2]
            for z in range(n_z):
                line = plane[z]
                if i < z_bands - 1:
                    _blur_z(plane, z, 1 << i, lower[z])
                    _difference(line, lower[z], lines[1])
                    line = lines[1]
                for j in range(x_bands):
                    band = line
                    if j < x_bands - 1:
                        band, blurred = spare, lines[j % 2]
                        _blur_x(line, 1 << j, blurred)
                        _difference(line, blurred, band)
                        line = blurred
                    _weigh(band, weight[w, i, j, z], weighted[j])
                    if first < stop:
                        paired, odd = band[first:stop], odd_weight[w, i, j, z, first:stop]
                        _weigh_odd(paired, paired, odd, weighted[j, first:stop])
                coarser = weighted[x_bands - 1]
                for j in range(x_bands - 2, -1, -1):
                    _difference(coarser, weighted[j], spare)
                    coarser = levels[i, z]
                    _blur_x(spare, 1 << j, coarser)
                    _add(weighted[j], 1, coarser)
            plane = lower
        for z in range(n_z):
            _copy(levels[z_bands - 1, z], out[n, z])
        for i in range(z_bands - 2, -1, -1):
            for z in range(n_z):
                _difference(out[n, z], levels[i, z], planes[0, z])
            for z in range(n_z):
                _blur_z(planes[0], z, 1 << i, out[n, z])
                _add(levels[i, z], 1, out[n, z])


@compiled(dense(float32, 4), dense(float32, 4))
def squared_changes(bins: np.ndarray, out: np.ndarray) -> None:
    """The square of the gradient along the bins of (n, bin, z, x)."""
    n_bins, n_z = bins.shape[1:3]
    for n in range(len(bins)):
        for b in range(n_bins):
            before, after = max(b - 1, 0), min(b + 1, n_bins - 1)
            scale = np.float32(1 / (after - before))
            for z in range(n_z):
                early, late, result = bins[n, before, z], bins[n, after, z], out[n, b, z]
                for x in range(len(result)):
                    change = (late[x] - early[x]) * scale
                    result[x] = change * change


STRIP = 128  # columns whose bins fit the nearest cache together


@compiled(
    dense(float32, 3), dense(float32, 3), float32, float32, dense(float32, 2), dense(float32, 3)
)
def weighted_harmonics(
    bins: np.ndarray,
    busy: np.ndarray,
    calm: float,
    tiny: float,
    cosines: np.ndarray,
    out: np.ndarray,
) -> None:
    """The weighted mean of (n, bin, pixel) in ``out[:, 0]``, and harmonics of the rest after it.

    A bin's weight is 1 / (its `busy` + `calm` times the harmonic mean of all the pixel's `busy`).
    """
    n_bins, n_pixels = bins.shape[1:]
    weight, sums = np.zeros((n_bins + 3, STRIP), np.float32), np.empty((2, STRIP), np.float32)
    padded = np.zeros((len(cosines), n_bins + 3), np.float32)
    padded[:, :n_bins] = cosines
    one, usual, total = np.float32(1), sums[0], sums[1]
    for n in range(len(bins)):
        for start in range(0, n_pixels, STRIP):
            stop = min(start + STRIP, n_pixels)
            mean, width = out[n, 0, start:stop], stop - start
            sums[:] = 0
            mean[:] = 0
            for b in range(n_bins):
                level = busy[n, b, start:stop]
                for x in range(width):
                    usual[x] += one / (level[x] + tiny)
            for x in range(width):
                usual[x] = calm * np.float32(n_bins) / usual[x]
            for b in range(n_bins):
                level, values, w = busy[n, b, start:stop], bins[n, b, start:stop], weight[b]
                for x in range(width):
                    w[x] = one / (level[x] + usual[x])
                    total[x] += w[x]
                    mean[x] += w[x] * values[x]
            for x in range(width):
                total[x] = one / total[x]
                mean[x] *= total[x]
            for b in range(n_bins):
                values, w = bins[n, b, start:stop], weight[b]
                for x in range(width):
                    w[x] *= total[x] * (values[x] - mean[x])
            for k in range(len(cosines)):
                result = out[n, k + 1, start:stop]
                result[:] = 0
                for b in range(0, n_bins, 4):  # four at a time, to store a quarter as often
                    c0, c1, c2, c3 = (
                        padded[k, b],
                        padded[k, b + 1],
                        padded[k, b + 2],
                        padded[k, b + 3],
                    )
                    w0, w1, w2, w3 = weight[b], weight[b + 1], weight[b + 2], weight[b + 3]
                    for x in range(width):
                        result[x] += (c0 * w0[x] + c1 * w1[x]) + (c2 * w2[x] + c3 * w3[x])
