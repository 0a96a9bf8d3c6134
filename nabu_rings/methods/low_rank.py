"""Munch's filter as a low-rank update: everything that it does along the angles, as a few matrices.

The damping changes only the lowest angular frequencies of each level, so the stripes are
``U f(Vt X)``, where ``U`` and ``V`` have a few dozen columns and ``f`` is a wavelet filter along
x. Those columns are smooth: over a short run of angles, `RANK` curves span them all. So each
pass over the data costs `RANK` multiplications a pixel, whatever the full rank.
"""

from functools import lru_cache

import numpy as np
import pywt

from ..cpu.rows import RANK, Segments, dense
from .angular_modes import TOLERANCE, Modes, in_runs


def removed_shares(length: int, sigma: float) -> np.ndarray:
    """Return the share that the filter removes of each frequency of a real FFT of this length."""
    with np.errstate(over="ignore"):
        return np.exp(-0.5 * (np.arange(length // 2 + 1) / sigma) ** 2)


def count_modes(length: int, sigma: float) -> int:
    """Count the sines and cosines that the damping changes."""
    return min(length, 2 * int(np.sum(removed_shares(length, sigma) >= TOLERANCE)) - 1)


@lru_cache(maxsize=16)
def low_rank_plan(
    n_angles: int, sigma: float, levels: int, wname: str
) -> tuple[Modes, list[Segments]]:
    """Return ``U`` and ``V`` as modes, and for each level the matrix that mixes their details."""
    reads, writes = zip(
        *(_level_operator(n_angles, sigma, level, wname) for level in range(1, levels + 1)),
        strict=True,
    )
    read_basis, read_strength = _common_basis(reads)
    write_basis, write_strength = _common_basis(writes)
    rank = RANK * -(-max(len(read_strength), len(write_strength)) // RANK)

    def to_rank(basis: np.ndarray) -> np.ndarray:
        return np.pad(basis, ((0, 0), (0, rank - basis.shape[1])))

    read, gather = in_runs(read_basis, read_strength)
    write, scatter = in_runs(write_basis, write_strength)
    mixes = [
        (to_rank(write_basis).T @ level_write[0]) @ (level_read[1].T @ to_rank(read_basis))
        for level_read, level_write in zip(reads, writes, strict=True)
    ]
    modes = Modes(read, dense(to_rank(gather).T), dense(to_rank(scatter)), write)
    return modes, list(map(dense, mixes))


def _level_operator(
    n_angles: int, sigma: float, level: int, wname: str
) -> tuple[tuple[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]:
    """Return the modes that a level damps, expanded to all angles by analysis and by synthesis.

    Each is a pair: weighted by the share that is removed, and not weighted.
    """
    sizes = [-(-n_angles // 2**k) for k in range(level + 1)]
    length = sizes.pop()
    mode = np.arange(count_modes(length, sigma))
    frequency = (mode + 1) // 2
    phase = 2 * np.pi / length * np.outer(np.arange(length), frequency)
    waves = np.where((mode % 2 == 1) | (mode == 0), np.cos(phase), np.sin(phase))
    read = write = waves / np.linalg.norm(waves, axis=0)

    wavelet = pywt.Wavelet(wname)
    adjoint = pywt.Wavelet(filter_bank=wavelet.inverse_filter_bank)
    for size in reversed(sizes):
        write = pywt.idwt(write, None, wavelet, "periodization", axis=0)[:size]
        read = pywt.idwt(read, None, adjoint, "periodization", axis=0)
        if len(read) > size:  # analysis repeats the last sample of an odd length
            read[-2] += read[-1]
            read = read[:-1]
    shares = removed_shares(length, sigma)[frequency]
    return (read * shares, read), (write * shares, write)


def _common_basis(levels: tuple[tuple[np.ndarray, np.ndarray], ...]) -> tuple[np.ndarray, ...]:
    """Return orthonormal columns that span all levels' weighted modes, and their weights."""
    modes = np.hstack([weighted for weighted, _ in levels])
    basis, strength, _ = np.linalg.svd(modes, full_matrices=False)
    kept = strength > TOLERANCE
    return basis[:, kept], strength[kept]
