"""tomopy's form of Münch's filter, as a low-rank update.

It is not nabu's form: its wavelet transform mirrors the edges, it pads the angles with zeros, and
it centres the damping half a frequency off where a level's length is even. But it too changes only
a few angular modes, so the stripes are ``write @ f(read @ sinogram)`` with ``f`` a wavelet filter
along x. Everything here is a gather or a matrix product, and so runs on either back end.
"""

from functools import lru_cache
from itertools import accumulate
from typing import Any

import numpy as np
import pywt
from scipy import sparse

from ...cpu.operations import widened
from .. import options
from ..angular_modes import common_basis, gaussian, real_waves
from ..backend import Array
from ..base import Deringer
from ..padding import source_columns
from ..wavelets import MAX_LEVELS, checked_wavelet

TOLERANCE = 1e-6  # the error of the factors, relative to the data
# Pixels processed at a time: few enough for a CPU's cache, or enough to fill a GPU.
BATCH_PIXELS = {"cpu": 2**18, "cuda": 2**26}


class Fw(Deringer):
    """The method of ``remove_stripe_fw``."""

    tables = ("read", "mixes", "write", "analysis", "synthesis", "analysed", "synthesised")
    self_check_options = ({"level": 4},)

    def __init__(
        self, sinos_shape: Any, level: int = 1, wname: str = "db5", sigma: Any = 2, pad: bool = True
    ) -> None:
        super().__init__(sinos_shape)
        level = options.whole("level", level, 1, MAX_LEVELS)
        wavelet = pywt.Wavelet(checked_wavelet(wname))
        sigma = options.positive("sigma", sigma)
        plan = _angle_plan(self.n_angles, level, wavelet.name, sigma, bool(pad))
        self.read, self.mixes, self.write = plan

        self.analysis = np.array([wavelet.dec_lo, wavelet.dec_hi], np.float32)
        # A row for the even results and one for the odd, over the smooth and then the detail taps.
        self.synthesis = np.array([*wavelet.rec_lo, *wavelet.rec_hi], "f").reshape(-1, 2).T
        self.widths = _lengths(self.n_x, wavelet.dec_len, level)
        self.analysed = [_analysed(width, wavelet.dec_len) for width in self.widths[:-1]]
        self.synthesised = [_synthesised(width, wavelet.dec_len) for width in self.widths[1:]]

    def scratch_bytes(self, n_z: int) -> int:
        few_rows = len(self.read) * (self.analysis.size + 8) * max(self.widths)
        batch = max(1, BATCH_PIXELS[self.backend.name] // (self.n_angles * self.n_x))
        return 4 * min(n_z, batch) * (few_rows + self.n_angles * self.n_x)

    def _correct(self, source: Array, target: Array) -> Array:
        xp, n_lines = self.backend.xp, max(1, BATCH_PIXELS[self.backend.name] // self.n_x)
        skipped, size = xp.zeros(len(source), bool), max(1, n_lines // self.n_angles)
        for batch in (slice(start, start + size) for start in range(0, len(source), size)):
            with np.errstate(all="ignore"):
                stripes = self._filter_along_x(self.read @ source[batch])
            is_finite = xp.isfinite(stripes).all(axis=(1, 2))  # a NaN anywhere has reached these
            skipped[batch] = ~is_finite
            stripes = xp.where(is_finite[:, None, None], stripes, np.float32(0))
            for first in range(0, self.n_angles, n_lines):
                at = batch, slice(first, first + n_lines)
                xp.subtract(source[at], self.write[at[1]] @ stripes, out=target[at])
        return skipped

    def _filter_along_x(self, few_rows: Array) -> Array:
        xp = self.backend.xp
        n_z, rank, _ = few_rows.shape
        # With x first, a filter is a gather of whole lines and one product.
        smooth = xp.ascontiguousarray(few_rows.reshape(-1, self.n_x).T)
        removed = []
        for columns, mix in zip(self.analysed, self.mixes, strict=True):
            bands = self.analysis @ smooth[columns].reshape(len(columns), -1)
            smooth = bands[0].reshape(-1, n_z * rank)
            removed.append((bands[1].reshape(-1, rank) @ mix.T).reshape(smooth.shape))

        stripes = xp.zeros(smooth.shape, np.float32)
        for columns, width in zip(self.synthesised[::-1], self.widths[-2::-1], strict=True):
            both = xp.concatenate([stripes, removed.pop()])
            phases = self.synthesis @ both[columns].reshape(len(columns), -1)
            stripes = phases.reshape(2, -1, n_z * rank).swapaxes(0, 1).reshape(-1, n_z * rank)
            stripes = stripes[:width]
        return xp.ascontiguousarray(stripes.T).reshape(n_z, rank, self.n_x)


def _lengths(length: int, n_taps: int, levels: int) -> list[int]:
    return list(accumulate(range(levels), lambda n, _: (n + n_taps - 1) // 2, initial=length))


def _analysed(length: int, n_taps: int) -> np.ndarray:
    """Return the sample that each (tap, coefficient) multiplies, with mirrored edges."""
    mirrored = source_columns(length, (n_taps, n_taps), "symmetric")
    coefficients = np.arange((length + n_taps - 1) // 2)
    return mirrored[n_taps + 2 * coefficients + 1 - np.arange(n_taps)[:, None]]


def _synthesised(length: int, n_taps: int) -> np.ndarray:
    """Return the coefficient that each (tap, pair of results) multiplies. Details come second."""
    half = n_taps // 2
    smooth = np.arange(length - half + 1) + half - 1 - np.arange(half)[:, None]
    return np.concatenate([smooth, length + smooth])


@lru_cache(maxsize=16)
def _angle_plan(n_angles: int, levels: int, wname: str, sigma: float, pad: bool) -> list[Any]:
    """Return the matrices `read` (rank, n_angles), `mixes` (one a level) and `write`."""
    wavelet = pywt.Wavelet(wname)
    n_added = n_angles // 8 if pad else 0
    own = slice(n_added // 2, n_added // 2 + n_angles)
    lengths = _lengths(n_angles + n_added, wavelet.dec_len, levels)
    reads, writes = [], []
    for level in range(1, levels + 1):
        read = write = _damped_modes(lengths[level], sigma)
        for length in reversed(lengths[:level]):
            read = _halving(length, wavelet).T @ read
            write = pywt.idwt(write, None, wavelet, "symmetric", axis=0)[:length]
        reads.append(read[own])
        writes.append(write[own])

    v, u = _basis(reads, writes), _basis(writes, reads)
    rank = max(v.shape[1], u.shape[1], 1)
    v, u = widened(v, rank), widened(u, rank)
    mixes = [(u.T @ write) @ (read.T @ v) for read, write in zip(reads, writes, strict=True)]
    return [np.ascontiguousarray(part, np.float32) for part in (v.T, mixes, u)]


def _damped_modes(length: int, sigma: float) -> np.ndarray:
    """Return columns ``m`` such that the filter removes ``m @ m.T`` of a level of this length."""
    mode = np.arange(length)
    frequency = (mode + 1) // 2
    off_centre = 0.5 * (length % 2 == 0)
    below, above = gaussian(frequency - off_centre, sigma), gaussian(frequency + off_centre, sigma)
    # tomopy keeps the real part, which averages the two signs of a frequency.
    shares = np.where(2 * frequency == length, below, (below + above) / 2)
    kept = (shares >= TOLERANCE) | (mode == 0)
    return real_waves(length, mode[kept]) * np.sqrt(shares[kept])


def _halving(length: int, wavelet: Any) -> Any:
    """Return the low-pass half of a level of the transform, as a matrix."""
    columns = _analysed(length, wavelet.dec_len)
    taps, rows = np.indices(columns.shape).reshape(2, -1)
    entries = np.array(wavelet.dec_lo)[taps], (rows, columns.ravel())
    return sparse.csr_matrix(entries, (columns.shape[1], length))


def _basis(modes: list[np.ndarray], partners: list[np.ndarray]) -> np.ndarray:
    """Return orthonormal columns that span the modes, each weighted by its partner's norm."""
    weighted = np.hstack(modes) * np.linalg.norm(np.hstack(partners), axis=0)
    return common_basis(weighted, TOLERANCE)[0]
