"""Replace NaN and infinite values from their neighbours along x."""

import math

import numpy as np
from numba import float32

from .jit import compiled, helper, writes


@helper
def fill_line(line: np.ndarray, is_transmission: bool) -> int:
    """Interpolate the attenuation across each gap, unless that is the whole line.

    A gap at the edge takes its one neighbour. Return the number of values in the gaps.
    """
    n_x, start, n_missing = len(line), 0, 0
    for stop in range(n_x + 1):  # the gap is start:stop
        if stop < n_x and not math.isfinite(line[stop]):
            continue
        if 0 < stop - start < n_x:
            left = line[start - 1] if start > 0 else line[stop]
            right = line[stop] if stop < n_x else left
            for x in range(start, stop):
                share = (x - start + 1) / (stop - start + 1)
                linear = left + (right - left) * share
                line[x] = left * (right / left) ** share if is_transmission else linear
        n_missing, start = n_missing + stop - start, stop + 1
    return n_missing


@compiled(writes(float32, 2))
def fill_non_finite(sino: np.ndarray) -> int:
    """Fill each line of attenuation in place, and return how many values were filled.

    A line with no finite value repeats the line before it (at the start, the first that has one),
    and a sinogram with none becomes zero.
    """
    counts = [fill_line(line, False) for line in sino]
    is_empty = np.array(counts) == sino.shape[1]
    source = is_empty.argmin()
    for angle in range(len(sino)):
        source = source if is_empty[angle] else angle
        for x in range(sino.shape[1] * is_empty[angle]):
            sino[angle, x] = 0 if is_empty[source] else sino[source, x]
    return sum(counts)
