"""The methods of Vo et al. (2018) that are not steps of `VoDeringer`, in tomopy's form."""

from typing import Any

import numpy as np
from numpy.polynomial.legendre import legvander
from scipy import fft

from .. import options
from ..angular_modes import Modes, fourier_modes, gaussian, padded_analysis
from ..backend import Array
from ..batched import BatchedDeringer
from ..vo import EDGE, Detector, Steps, VoDeringer, nearest_good_columns

MAX_ORDER = 100
TOLERANCE = 1e-7  # smaller weights of the Gaussian window are left out


class _WithVo(BatchedDeringer):
    """A method that has a part of Vo's as one of its steps."""

    def _plan_vo(self, **options: Any) -> VoDeringer:
        return VoDeringer(self.sinos_shape, **options)


class Interpolation(_WithVo):
    """``remove_stripe_based_interpolation``: find large stripes, and interpolate across them."""

    def __init__(
        self,
        sinos_shape: Any,
        snr: float = 3,
        size: int = 31,
        drop_ratio: float = 0.1,
        norm: bool = True,
    ) -> None:
        super().__init__(sinos_shape)
        self.detection = self._plan_vo(snr=snr, la_size=size, drop_ratio=drop_ratio)
        self.norm = bool(norm)

    def _bytes_per_sinogram(self) -> int:
        return 16 * self.n_angles * self.n_x + self.detection.scratch_bytes(1)

    def _correct_batch(self, source: Array, target: Array, skipped: Array) -> None:
        xp = self.backend.xp
        self.backend.ops.flag_non_finite(source, skipped)
        all_gains = self.detection.column_gains(source)
        divisors = np.where((all_gains != 0) & self.norm, all_gains, np.float32(1))
        result = xp.empty(source.shape, np.float32)
        xp.divide(source, xp.asarray(divisors)[:, None], out=result)
        for sino, gains in zip(result, all_gains, strict=True):
            found = Detector(self.detection.snr).outliers(gains)
            found[:EDGE] = found[-EDGE:] = False
            if len(x := np.flatnonzero(found)):
                left, right = nearest_good_columns(found)[:, x]
                share = xp.asarray(((x - left) / (right - left)).astype(np.float32))
                before, after = (sino.take(xp.asarray(side), axis=1) for side in (left, right))
                sino[:, xp.asarray(x)] = before + share * (after - before)
        self.backend.ops.write(result, target, skipped)


class Filtering(_WithVo):
    """``remove_stripe_based_filtering``: sorting, on the low angular frequencies only."""

    tables = ("modes",)

    def __init__(self, sinos_shape: Any, sigma: float = 3, size: int = 21, dim: int = 1) -> None:
        super().__init__(sinos_shape)
        self.modes = _low_modes(self.n_angles, options.positive("sigma", sigma))
        self.sorting = self._plan_vo(sm_size=size, dim=dim)
        self.sorting.steps = Steps(dead=False, large=False)

    def _bytes_per_sinogram(self) -> int:
        own = 9 * self.n_angles * self.n_x + self.modes.scratch_bytes(self.n_x)
        return own + self.sorting.scratch_bytes(1)

    def _correct_batch(self, source: Array, target: Array, skipped: Array) -> None:
        sharp = self.backend.xp.zeros(source.shape, np.float32)
        self._subtract_modes(self.modes, self._project(self.modes, source), source, sharp, skipped)
        smooth = self.backend.xp.subtract(source, sharp, out=self.backend.xp.empty_like(sharp))
        skipped |= self.sorting._correct(smooth, smooth)
        smooth += sharp
        self.backend.ops.write(smooth, target, skipped)


def _low_modes(n_angles: int, sigma: float) -> Modes:
    added = _padding_for(n_angles)
    length = n_angles + 2 * added
    signed, weights = _gaussian_window(length, sigma)
    # tomopy keeps the real part, which averages the weights of a frequency and its negative.
    frequencies, place = np.unique(abs(signed), return_inverse=True)
    is_alone = (frequencies == 0) | (2 * frequencies == length)
    weights = np.bincount(place, weights) / np.where(is_alone, 1, 2)
    return fourier_modes(n_angles, tuple(frequencies), added, "reflect", tuple(weights))


class Fitting(BatchedDeringer):
    """``remove_stripe_based_fitting``: divide by a polynomial fit, multiply by a smoothed one."""

    tables = ("mirrored", "fit_spectrum", "along_x", "along_angles")

    def __init__(self, sinos_shape: Any, order: int = 3, sigma: Any = (5, 20)) -> None:
        super().__init__(sinos_shape)
        order = options.whole("order", order, 0, MAX_ORDER)
        sigmas = options.pair("sigma", sigma, "two numbers above 0")
        sigma_x, sigma_angles = (options.positive("sigma", each) for each in sigmas)
        # The fit is a Savitzky-Golay filter as long as the scan: a convolution, done by FFT.
        half = (self.n_angles - 1) // 2
        self.mirrored = np.pad(np.arange(self.n_angles), half, "reflect")
        self.length = fft.next_fast_len(len(self.mirrored), real=True)
        basis, _ = np.linalg.qr(legvander(np.linspace(-1, 1, 2 * half + 1), min(order, 2 * half)))
        spectrum = fft.rfft(basis @ basis[half], self.length)  # of the weights for the middle angle
        self.fit_spectrum = spectrum.astype(np.complex64)[:, None]
        self.fitted = slice(2 * half, 2 * half + self.n_angles)
        added = _padding_for(self.n_angles)
        self.along_x = _low_pass(self.n_x, added, "edge", sigma_x)
        self.along_angles = _low_pass(self.n_angles, added, "mean", sigma_angles)

    def _bytes_per_sinogram(self) -> int:
        return 4 * self.n_x * (6 * self.length + 6 * self.n_angles)

    def _correct_batch(self, source: Array, target: Array, skipped: Array) -> None:
        xp, fft = self.backend.xp, self.backend.fft
        spectra = fft.rfft(source.take(self.mirrored, axis=1), self.length, axis=1)
        spectra *= self.fit_spectrum
        fit = fft.irfft(spectra, self.length, axis=1)[:, self.fitted]
        del spectra
        (x_analysis, x_synthesis), (analysis, synthesis) = self.along_x, self.along_angles
        coefficients = analysis.T @ (fit.astype(np.complex64) @ x_analysis)
        smooth = (synthesis @ coefficients @ x_synthesis.T).real
        levels = [part.mean(axis=2).mean(axis=1)[:, None, None] for part in (fit, smooth)]
        gains = smooth * xp.where(levels[1] == 0, np.float32(1), levels[0] / levels[1])
        gains /= fit
        gains = xp.where(fit == 0, np.float32(1), gains)
        gains *= source
        self.backend.ops.write(gains, target, skipped)


def _low_pass(n: int, added: int, mode: str, sigma: float) -> list[np.ndarray]:
    """Return the complex matrices ``(n, n_frequencies)`` of analysis and of synthesis."""
    length = n + 2 * added
    frequencies, weights = _gaussian_window(length, sigma)
    waves = np.exp(2j * np.pi / length * np.outer(np.arange(length), frequencies))
    read, write = padded_analysis(waves.conj(), added, mode), waves[added : added + n] * weights
    return [read.astype(np.complex64), (write / length).astype(np.complex64)]


def _padding_for(n_angles: int) -> int:
    return min(150, int(0.1 * n_angles))


def _gaussian_window(length: int, sigma: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the frequencies that the window passes, in cycles over `length`, and their weights.

    tomopy centres it at the frequency -1/2. For an odd length, its frequencies are half-integers.
    """
    frequencies = np.arange(length) - length / 2
    weights = gaussian(frequencies + 0.5, sigma)
    kept = (weights > TOLERANCE) | (abs(frequencies) < 1)
    return frequencies[kept], weights[kept]
