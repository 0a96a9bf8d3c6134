"""A step of the conjugate gradients of `auto`, in three passes over its vectors."""

import numpy as np
from numba import float32

from .auto_bands import dense
from .jit import compiled

SMALLEST = np.float32(1e-30)  # keeps a solved system from dividing by zero


@compiled(*[dense(float32, 3)] * 6, dense(float32, 1))
def descend(
    maps: np.ndarray,
    residual: np.ndarray,
    direction: np.ndarray,
    pushed: np.ndarray,
    precision: np.ndarray,
    scale: np.ndarray,
    error: np.ndarray,
) -> None:
    """See `Operations.descend`. The vectors are (tile, line, x)."""
    n_tiles, n_lines, n_x = maps.shape
    sums = np.empty(n_x, np.float32)  # by column, so that the loops vectorise
    for t in range(n_tiles):
        sums[:] = 0
        for i in range(n_lines):
            along, push, prior = direction[t, i], pushed[t, i], precision[t, i]
            for x in range(n_x):
                push[x] += prior[x] * along[x]
                sums[x] += along[x] * push[x]
        length = (error[t] + SMALLEST) / (sums.sum() + SMALLEST)
        sums[:] = 0
        for i in range(n_lines):
            left, push, size = residual[t, i], pushed[t, i], scale[t, i]
            for x in range(n_x):
                left[x] -= length * push[x]
                sums[x] += left[x] * (size[x] * left[x])
        new_error = sums.sum()
        kept, error[t] = (new_error + SMALLEST) / (error[t] + SMALLEST), new_error
        for i in range(n_lines):
            found, along, left, size = maps[t, i], direction[t, i], residual[t, i], scale[t, i]
            for x in range(n_x):
                found[x] += length * along[x]
                along[x] = size[x] * left[x] + kept * along[x]
