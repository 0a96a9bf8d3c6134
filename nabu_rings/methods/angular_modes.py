"""Project a sinogram on modes (smooth curves along the angles), and subtract modes from it.

Over a short run of angles, `RANK` curves span all of them. So a pass over the data costs `RANK`
multiplications a pixel, however many modes there are.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ..cpu.operations import RANK, Segments, dense, segments_of, widened

# The error of the factors, relative to the data. It is a few roundings of float32.
TOLERANCE = 5e-7

# Longer runs would lose digits in float32 sums, and leave a GPU with too few blocks.
LONGEST_RUN = 256


class Modes(NamedTuple):
    """The factors of ``analysis.T`` (`read`, then `gather`) and ``synthesis`` (the other two)."""

    read: Segments
    gather: Segments
    scatter: Segments
    write: Segments

    @property
    def rank(self) -> int:
        """The number of modes, rounded up to a multiple of `RANK` with modes that are 0."""
        return self.gather.n_sums

    def scratch_bytes(self, n_x: int) -> int:
        return 4 * n_x * (self.read.n_sums + self.write.n_sums + 2 * self.rank)


@lru_cache(maxsize=32)
def fourier_modes(
    n_angles: int,
    frequencies: Sequence[float],
    added: int = 0,
    mode: str = "mean",
    gains: Any = 1.0,
) -> Modes:
    """Plan a cosine and a sine for each frequency, of the angles padded as in `padded_analysis`.

    Projecting on them and subtracting removes exactly those frequencies, times their `gains`.
    """
    length = n_angles + 2 * added
    phase = 2 * np.pi / length * np.outer(np.arange(length), frequencies)
    is_alone = 2 * np.array(frequencies) % length == 0  # there is no separate negative frequency
    scale = np.sqrt(np.where(is_alone, 1, 2) / length)
    waves = np.stack([np.cos(phase) * scale, np.sin(phase) * scale * ~is_alone], axis=2)

    def factors(matrix: np.ndarray) -> tuple[Segments, np.ndarray]:
        matrix = widened(matrix, matrix.shape[1] + -matrix.shape[1] % RANK)
        return in_runs(matrix, 1 / np.maximum(np.linalg.norm(matrix, axis=0), TOLERANCE))

    read, gather = factors(padded_analysis(waves.reshape(length, -1), added, mode))
    kept = waves[added : added + n_angles] * np.reshape(gains, (-1, 1))
    write, scatter = factors(kept.reshape(n_angles, -1))
    return Modes(read, dense(gather.T), dense(scatter), write)


def gaussian(offsets: np.ndarray, sigma: float) -> np.ndarray:
    with np.errstate(over="ignore"):
        return np.exp(-0.5 * (offsets / sigma) ** 2)


def real_waves(length: int, numbers: np.ndarray) -> np.ndarray:
    """Return unit columns: number 0 is constant, then a cosine and a sine of each frequency."""
    phase = 2 * np.pi / length * np.outer(np.arange(length), (numbers + 1) // 2)
    waves = np.where((numbers % 2 == 1) | (numbers == 0), np.cos(phase), np.sin(phase))
    return waves / np.linalg.norm(waves, axis=0)


def common_basis(curves: np.ndarray, tolerance: float) -> tuple[np.ndarray, np.ndarray]:
    """Return orthonormal columns that span those of `curves`, and their weights."""
    basis, strength, _ = np.linalg.svd(curves, full_matrices=False)
    return basis[:, strength > tolerance], strength[strength > tolerance]


def padded_analysis(modes: np.ndarray, width: int, mode: str) -> np.ndarray:
    """Return the matrix that pads a signal by `width` on each side and projects it on `modes`.

    `mode` is ``"mean"``, or a mode of `numpy.pad` that copies values.
    """
    n = len(modes) - 2 * width
    if mode == "mean":
        return modes[width : width + n] + (modes[:width].sum(0) + modes[width + n :].sum(0)) / n
    analysis = np.zeros((n, modes.shape[1]), modes.dtype)
    np.add.at(analysis, np.pad(np.arange(n), width, mode), modes)  # type: ignore[call-overload]
    return analysis


def in_runs(basis: np.ndarray, strength: np.ndarray) -> tuple[Segments, np.ndarray]:
    """Factor `basis` as (a block of `RANK` columns for each run of angles) @ (a small matrix)."""
    weighted = basis * strength

    def fits(start: int, stop: int) -> bool:
        values = np.linalg.svd(weighted[start:stop], compute_uv=False)
        return len(values) <= RANK or bool(values[RANK] < TOLERANCE)

    blocks, factors, start = [], [], 0
    while start < len(basis):
        stop, too_far = min(start + RANK, len(basis)), min(start + LONGEST_RUN, len(basis)) + 1
        while too_far - stop > 1:
            middle = (stop + too_far) // 2
            stop, too_far = (middle, too_far) if fits(start, middle) else (stop, middle)
        local = widened(np.linalg.svd(weighted[start:stop], full_matrices=False)[0][:, :RANK], RANK)
        blocks.append((start, local))
        factors.append(local.T @ basis[start:stop])
        start = stop
    return segments_of(blocks), np.vstack(factors)
