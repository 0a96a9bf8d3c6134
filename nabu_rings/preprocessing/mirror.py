"""Matching a view with the mirror image of another, which finds the axis of rotation."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import fft

OVERLAP_COST = 0.05  # of the views' energy: a match over a few columns is no evidence
MAX_STEP = 8  # columns between the samples of a blurred edge
TINY = 1e-12


class MirrorMatch(NamedTuple):
    """How well two views mirror each other, for each blur.

    `scores` is (blur, 2 n_x - 1): at index i, the correlation for an axis at column i / 2, from
    -1 to 1. `energy` is (blur, n_x): the sum of the squared edges in each column.
    """

    scores: np.ndarray
    energy: np.ndarray


def match_mirrored(
    front: np.ndarray,
    back: np.ndarray,
    blurs: Sequence[float] = (0,),
    overlap_cost: float = OVERLAP_COST,
) -> MirrorMatch:
    """Correlate the edges `front` with the edges `back`, flipped about every half column.

    Both are (pair, n_x), and hold the slopes along x of views half a turn apart. `blurs` are the
    standard deviations, in columns, of the Gaussians with which to smooth them first.
    """
    n_x = front.shape[1]
    size = MAX_STEP * fft.next_fast_len(-(-2 * n_x // MAX_STEP), real=True)
    spectra = fft.rfft([front] if back is front else [front, back], size)
    product, scores, energies = (spectra[0] * spectra[-1]).sum(axis=0), [], []
    for blur in blurs:
        response = np.exp(-2 * (np.pi * blur * fft.rfftfreq(size)) ** 2).astype(np.float32)
        step = min(2 ** int(np.log2(max(1.3 * blur, 1))), MAX_STEP)  # blurred, fewer samples do
        kept = size // step // 2 + 1
        edges = fft.irfft(spectra[..., :kept] * response[:kept], size // step)
        power = np.einsum("kix,kix->x", edges, edges) * (2 / len(edges) / step**2)
        energies.append(np.roll(np.repeat(power, step), -(step // 2))[:n_x])
        energy = energies[-1].cumsum(dtype=np.float64)
        in_overlap = np.concatenate([energy, energy[-1] - energy[:-1]])
        cross = fft.irfft(product * response**2, size)[: 2 * n_x - 1]
        scores.append(-2 * cross / (in_overlap + overlap_cost * energy[-1] + TINY))
    return MirrorMatch(np.array(scores), np.array(energies))
