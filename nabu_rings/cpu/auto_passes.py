"""The passes of `auto` over the full data: float32 (z, angle, x), with only x contiguous."""

import math
from typing import Any

import numpy as np
from numba import float32, int32
from numba.core.imputils import impl_ret_borrowed
from numba.extending import intrinsic

from .auto_bands import dense
from .jit import compiled, helper, reads, writes

STRIP = 512  # columns whose offsets and harmonics fit the nearest cache together


@intrinsic
def _contiguous(typing_context: Any, line: Any) -> Any:
    """Tell the compiler that a line is contiguous, so that it vectorises loops over it."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return impl_ret_borrowed(context, builder, signature.return_type, arguments[0])

    return line.copy(layout="C")(line), build


@helper
def _nearest_two(order: np.ndarray, i: int) -> tuple[int, int]:
    """The frames before and after ``order[i]``. At an end, both are on its one side."""
    last = len(order) - 1
    return order[i - 1 if i > 0 else 2], order[i + 1 if i < last else last - 2]


@compiled(reads(float32, 3), dense(int32, 1), dense(int32, 1), dense(float32, 1), dense(float32, 3))
def combine_frames(
    rows: np.ndarray, starts: np.ndarray, frames: np.ndarray, weights: np.ndarray, out: np.ndarray
) -> None:
    """Multiply each sinogram by a sparse matrix, given in compressed rows."""
    for z in range(len(rows)):
        for k in range(len(starts) - 1):
            total = out[z, k]
            total[:] = 0
            for i in range(starts[k], starts[k + 1]):
                line, weight = _contiguous(rows[z, frames[i]]), weights[i]
                for x in range(len(total)):
                    total[x] += weight * line[x]


@compiled(reads(float32, 3), dense(int32, 1), dense(int32, 1), dense(float32, 2), dense(float32, 3))
def bin_frames(
    rows: np.ndarray, order: np.ndarray, edges: np.ndarray, slack: np.ndarray, out: np.ndarray
) -> None:
    """Means of the frames ``order[edges[k]:edges[k + 1]]``, with lone spikes cut down.

    A value counts as at most `slack` beyond the range of the frames before and after it.
    """
    for z in range(len(rows)):
        room = slack[z]
        for k in range(len(edges) - 1):
            total, weight = out[z, k], np.float32(1 / (edges[k + 1] - edges[k]))
            total[:] = 0
            for i in range(edges[k], edges[k + 1]):
                early, late = _nearest_two(order, i)
                before, after = _contiguous(rows[z, early]), _contiguous(rows[z, late])
                line = _contiguous(rows[z, order[i]])
                for x in range(len(total)):
                    a, b, value = before[x], after[x], line[x]
                    low, high = (a if a < b else b) - room[x], (a if a > b else b) + room[x]
                    value = value if value > low else low
                    total[x] += value if value < high else high
            for x in range(len(total)):
                total[x] *= weight


@compiled(reads(float32, 3), dense(int32, 1), dense(int32, 1), dense(float32, 3))
def bin_roughness(rows: np.ndarray, order: np.ndarray, edges: np.ndarray, out: np.ndarray) -> None:
    """Means, by bin, of the root of the size of the second difference along the frames."""
    for z in range(len(rows)):
        for k in range(len(edges) - 1):
            total, weight = out[z, k], np.float32(1 / (edges[k + 1] - edges[k]))
            total[:] = 0
            for i in range(edges[k], edges[k + 1]):
                early, late = _nearest_two(order, i)
                before, after = _contiguous(rows[z, early]), _contiguous(rows[z, late])
                line = _contiguous(rows[z, order[i]])
                for x in range(len(total)):
                    bend = (before[x] - line[x]) + (after[x] - line[x])
                    total[x] += weight * math.sqrt(abs(bend))


@compiled(reads(float32, 3), dense(int32, 2), dense(int32, 2), dense(float32, 2), dense(float32, 2))
def predict_pixels(
    rows: np.ndarray, z: np.ndarray, x: np.ndarray, weights: np.ndarray, out: np.ndarray
) -> None:
    """``out[i]`` is the sum of the pixels ``(z[i], x[i])`` times ``weights[i]``, at every angle."""
    for angle in range(rows.shape[1]):
        frame = rows[:, angle]
        for i in range(len(weights)):
            total = np.float32(0)
            for k in range(weights.shape[1]):
                total += weights[i, k] * frame[np.uint32(z[i, k]), np.uint32(x[i, k])]
            out[i, angle] = total


@compiled(dense(float32, 2), dense(float32, 3), writes(float32, 3))
def subtract_stripes(basis: np.ndarray, stripes: np.ndarray, rows: np.ndarray) -> None:
    """``rows[z] -= basis @ stripes[z]``, for 4 n + 1 terms of which the first is constant."""
    n_z, n_angles, n_x = rows.shape
    strip = np.empty(STRIP, np.float32)
    for z in range(n_z):
        for angle in range(n_angles):
            c = basis[angle]
            for start in range(0, n_x, STRIP):
                line, total = (
                    _contiguous(rows[z, angle, start : start + STRIP]),
                    stripes[z, 0, start:],
                )
                for k in range(1, len(c), 4):
                    c0, c1, c2, c3 = c[k], c[k + 1], c[k + 2], c[k + 3]
                    s0, s1 = stripes[z, k, start:], stripes[z, k + 1, start:]
                    s2, s3 = stripes[z, k + 2, start:], stripes[z, k + 3, start:]
                    if k == 1:
                        for x in range(len(line)):
                            strip[x] = total[x]
                    for x in range(len(line)):
                        strip[x] += (c0 * s0[x] + c1 * s1[x]) + (c2 * s2[x] + c3 * s3[x])
                for x in range(len(line)):
                    line[x] -= strip[x]
