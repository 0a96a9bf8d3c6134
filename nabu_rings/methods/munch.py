"""The wavelet-Fourier filter of Münch et al. (2009), directly or as a low-rank update.

The damping changes only the lowest angular frequencies of each level, so the stripes are
``U f(Vt X)``, where ``U`` and ``V`` have a few dozen smooth columns (see `angular_modes`) and ``f``
is a wavelet filter along x.
"""

from functools import lru_cache
from typing import Any

import numpy as np
import pywt

from ..cpu.operations import RANK, Segments, dense, widened
from . import options
from .angular_modes import TOLERANCE, Modes, common_basis, gaussian, in_runs, real_waves
from .backend import Array
from .wavelets import WaveletsDeringer

ALGORITHMS = ("auto", "low-rank", "direct")

# With more damped modes than this, making the low-rank plan takes longer than the direct path.
MAX_MODES = 400


class MunchDeringer(WaveletsDeringer):
    """Damp the lowest angular frequencies in the vertical details of a wavelet transform.

    Parameters
    ----------
    sinos_shape
        ``(n_angles, n_x)`` or ``(n_z, n_angles, n_x)``. The older order ``(sigma, sinos_shape)``
        is accepted too.
    sigma
        Width of the Gaussian damping, in cycles a scan. Larger values also remove stripes that
        change during the scan, and more of the sample.
    levels
        Stripes up to about ``2**levels`` pixels wide are removed. By default, as many as fit.
    wname
        Any discrete PyWavelets wavelet.
    padding
        ``(left, right)`` in pixels, or True for half the width on each side. Without it the left
        and right edges meet.
    padding_mode
        ``"edge"``, ``"constant"``, ``"reflect"``, ``"symmetric"`` or ``"wrap"``.
    algorithm
        ``"low-rank"``, ``"direct"``, or ``"auto"`` for the cheaper. They agree to rounding.

    References
    ----------
    B. Münch, P. Trtik, F. Marone and M. Stampanoni, "Stripe and ring artifact removal with
    combined wavelet-Fourier filtering", Optics Express 17(10), 8567-8591 (2009).
    """

    tables = ("modes", "shares")

    def __init__(
        self,
        sinos_shape: Any,
        sigma: Any = 1.0,
        levels: int | None = None,
        wname: str = "db15",
        padding: bool | tuple[int, int] | None = None,
        padding_mode: str = "edge",
        algorithm: str = "auto",
    ) -> None:
        if options.is_number(sinos_shape) and isinstance(sigma, tuple | list):
            sinos_shape, sigma = sigma, sinos_shape
        super().__init__(sinos_shape, levels, wname, padding, padding_mode)
        self.sigma = options.positive("sigma", sigma)
        self.algorithm = options.one_of("algorithm", algorithm, ALGORITHMS)
        lengths = [n_angles for n_angles, _ in self.level_shapes[1:]]
        self.modes: Modes | None = None  # with None, the direct path is taken
        is_auto = self.algorithm == "auto"
        n_modes = sum(count_modes(length, self.sigma) for length in lengths)
        if self.algorithm == "low-rank" or (is_auto and n_modes <= MAX_MODES):
            modes, self.mixes = _low_rank(self.n_angles, self.sigma, self.levels, self.wname)
            self.modes = modes if not is_auto or self._is_cheaper(modes) else None
        self.algorithm = "direct" if self.modes is None else "low-rank"
        self.joins_small_sinograms = self.splits_a_sinogram = self.modes is not None
        # For each level, the share of each frequency of a real FFT that is removed.
        self.shares = [gaussian(np.arange(n // 2 + 1), self.sigma).astype("f4") for n in lengths]

    def _is_cheaper(self, modes: Modes) -> bool:
        """Compare the two paths' multiplications. FFTs and copies count as 200 a pixel."""
        n_taps, width = self.analysis_taps.shape[1], self.level_shapes[0][1]
        passes = 2 * RANK * self.n_angles + modes.rank * (modes.read.n_sums + modes.write.n_sums)
        low_rank = passes * self.n_x + modes.rank * (4 * n_taps + modes.rank) * width
        return low_rank <= self.n_angles * width * (3 * n_taps + 200)

    def _bytes_per_sinogram(self) -> int:
        if self.modes is None:
            return super()._bytes_per_sinogram()
        return self.modes.scratch_bytes(self.n_x) + 16 * self.modes.rank * self.level_shapes[0][1]

    def _stripes_in(self, details: Array, level: int) -> Array:
        spectrum = self.backend.fft.rfft(details, axis=1)
        spectrum *= self.shares[level][:, None]
        return np.ascontiguousarray(self.backend.fft.irfft(spectrum, details.shape[1], axis=1))

    def _correct_batch(self, source: Array, target: Array, skipped: Array) -> None:
        if self.modes is None:
            super()._correct_batch(source, target, skipped)
        else:
            stripes = self._mix_details(self._project(self.modes, source))
            self._subtract_modes(self.modes, stripes, source, target, skipped)

    def _mix_details(self, rows: Array) -> Array:
        """Transform along x, multiply each level's details by its matrix, and rebuild from them."""
        mixed = []
        for level, mix in enumerate(self.mixes):
            rows, details = self._analyse_x(rows, level)
            mixed.append(self.backend.ops.sum_rows(mix, details))
        rows = np.zeros_like(rows)
        for level in reversed(range(self.levels)):
            rows = self._synthesise_x(rows, mixed.pop(), level)
        return rows


def count_modes(length: int, sigma: float) -> int:
    """Count the sines and cosines that the damping changes."""
    return min(
        length, 2 * int(np.sum(gaussian(np.arange(length // 2 + 1), sigma) >= TOLERANCE)) - 1
    )


@lru_cache(maxsize=16)
def _low_rank(n_angles: int, sigma: float, levels: int, wname: str) -> tuple[Modes, list[Segments]]:
    """Return ``U`` and ``V`` as modes, and for each level the matrix that mixes their details."""
    found = [_level_modes(n_angles, sigma, level + 1, wname) for level in range(levels)]
    reads, writes = (np.hstack([level[side] * level[2] for level in found]) for side in (0, 1))
    reading, writing = common_basis(reads, TOLERANCE), common_basis(writes, TOLERANCE)
    rank = RANK * -(-max(len(reading[1]), len(writing[1])) // RANK)
    u, v = widened(writing[0], rank), widened(reading[0], rank)
    mixes = [dense((u.T @ (write * shares)) @ (read.T @ v)) for read, write, shares in found]
    (read, gather), (write, scatter) = in_runs(*reading), in_runs(*writing)
    return Modes(read, dense(widened(gather, rank).T), dense(widened(scatter, rank)), write), mixes


def _level_modes(n_angles: int, sigma: float, level: int, wname: str) -> tuple[np.ndarray, ...]:
    """Return a level's damped modes at all angles, to read and to write, and their damping."""
    *sizes, length = (-(-n_angles // 2**k) for k in range(level + 1))
    numbers, wavelet = np.arange(count_modes(length, sigma)), pywt.Wavelet(wname)
    read = write = real_waves(length, numbers)
    adjoint = pywt.Wavelet(filter_bank=wavelet.inverse_filter_bank)
    for size in reversed(sizes):
        write = pywt.idwt(write, None, wavelet, "periodization", axis=0)[:size]
        read = pywt.idwt(read, None, adjoint, "periodization", axis=0)
        if len(read) > size:  # analysis repeats the last sample of an odd length
            read[-2] += read[-1]
            read = read[:-1]
    return read, write, gaussian((numbers + 1) // 2, sigma)
