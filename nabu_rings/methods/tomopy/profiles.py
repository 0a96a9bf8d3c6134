"""tomopy's two methods that correct each column by its mean over the angles."""

import numpy as np
from scipy import linalg

from ...validation import MAX_COLUMNS
from .. import options
from ..backend import Array
from ..batched import BatchedDeringer
from ..padding import line_filter
from ..profiles import ProfileDeringer

DIFFERENCES = ((1, -1), (-1, 2, -1))
MIN_WEIGHT = 1e-12  # below it the equations cannot be solved in float64


class Sf(ProfileDeringer):
    """``remove_stripe_sf``: subtract the mean minus its moving average."""

    def __init__(self, sinos_shape: tuple[int, ...], size: int = 5) -> None:
        super().__init__(sinos_shape)
        size = options.whole("size", size, 1, MAX_COLUMNS)
        length = 1 << (self.n_x + size).bit_length()
        window = np.zeros(length)
        window[size // 2 - np.arange(size)] = 1 / size
        widths = size // 2, length - self.n_x - size // 2
        self.band = line_filter(self.n_x, widths, "edge", 1 - np.fft.rfft(window))


class Ti(BatchedDeringer):
    """``remove_stripe_ti``: Titarenko's method in the form of Miqueles et al. (2014).

    The mean is regularised twice: with first and with second differences. The result is the
    geometric mean of the two corrected sinograms, so it needs positive data.
    """

    def __init__(self, sinos_shape: tuple[int, ...], nblock: int = 0, alpha: float = 1.5) -> None:
        super().__init__(sinos_shape)
        step = self.n_angles // max(1, options.whole("nblock", nblock, 0, self.n_angles))
        self.alpha = options.between("alpha", alpha, 0, 1e30)
        self.blocks = [slice(i * step, (i + 1) * step) for i in range(self.n_angles // step)]

    def _bytes_per_sinogram(self) -> int:
        return (9 * self.n_angles + 256) * self.n_x + 16 * self.n_angles

    def _correct_batch(self, source: Array, target: Array, skipped: Array) -> None:
        xp, to_host = self.backend.xp, self.backend.to_host
        products = xp.empty(source.shape, np.float32)
        totals = to_host(source.sum(axis=2))
        for block in self.blocks:
            means = to_host(source[:, block].mean(axis=1, dtype=np.float64))
            offsets = np.stack(list(map(_offsets, means, totals[:, block])), axis=1)
            first, second = xp.asarray(offsets[:, :, None].astype(np.float32))
            # The angles that fill no whole block are corrected like the last block.
            angles = slice(block.start, None) if block is self.blocks[-1] else block
            xp.add(source[:, angles], first, out=products[:, angles])
            products[:, angles] *= source[:, angles] + second
        products += self.alpha * abs(products.min(axis=2).min(axis=1))[:, None, None]
        if self.alpha < 1:
            xp.maximum(products, 0, out=products)
        self.backend.ops.write(xp.sqrt(products, out=products), target, skipped)


def _offsets(mean: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """Minimise ``sum(D(mean + q)**2) + weight * sum(q**2)`` for both differences ``D``.

    The weight comes from the spread of `totals`, the sums of the projections.
    """
    offsets, n_x, spread = np.zeros((2, len(mean))), len(mean), float(np.ptp(totals))
    if not (0 < spread < np.inf and np.isfinite(mean).all()):
        return offsets
    for offset, taps in zip(offsets, DIFFERENCES, strict=True):
        if (n_rows := n_x - len(taps) + 1) < 1:
            continue
        bands = np.zeros((len(taps), n_x))  # the diagonal of D.T @ D, and those below it
        for i, tap in enumerate(taps):
            for j, other in enumerate(taps[i:]):
                bands[j, i : i + n_rows] += tap * other
        bands[0] += max(0.5 / spread, MIN_WEIGHT)
        gradient = np.convolve(np.correlate(mean, taps, "valid"), taps)
        offset[:] = linalg.solveh_banded(bands, -gradient, lower=True)
    return offsets
