"""Subtracting, or dividing by, each column's mean over the angles."""

from functools import lru_cache
from typing import Any

import numpy as np
from scipy import fft, special

from ..cpu.profiles import column_sums, remove_profile
from ..threads import get_num_threads, split, split_sinograms
from . import options, padding
from .backend import Array
from .base import Deringer

MODES = ("subtract", "divide")

# Small sinograms share one FFT call, up to what a cache holds.
BATCH_PIXELS = 2**21

# A mean below this share of the sinogram's largest one is no divisor: it is air after -log.
NEAR_ZERO = 1e-6

# With a band-pass the divisor is a pixel's gain. Outside 1 / this to this, it is no gain but the
# ratio of two numbers near 0.
LARGEST_GAIN = 10.0

Cutoff = float | tuple[float, float] | None


class SinoMeanDeringer(Deringer):
    """Take out the mean over the angles, or the band of it that holds the stripes.

    Parameters
    ----------
    sinos_shape
        ``(n_angles, n_x)`` or ``(n_z, n_angles, n_x)``.
    mode
        ``"subtract"`` for attenuation, ``"divide"`` for counts or transmission.
    filter_cutoff
        ``(finest, widest)``: only the part of the mean between these two scales is taken out.
        Each is the standard deviation of a Gaussian in pixels, a pair ``(pixels, transition)``
        for a sharper edge, or None for no limit. Without it the whole mean goes, sample and all.
    padding_mode
        How the mean is extended for the filter: ``"edge"``, ``"constant"``, ``"reflect"``,
        ``"symmetric"`` or ``"wrap"``.
    fft_num_threads
        Accepted for nabu's sake. The FFTs are one line each: see `set_num_threads`.

    Examples
    --------
    >>> sinos = np.ones((4, 180, 256), np.float32)
    >>> sinos[..., 100] += 0.1
    >>> _ = SinoMeanDeringer(sinos.shape, filter_cutoff=(0, 10)).remove_rings(sinos)
    >>> bool(abs(sinos - 1).max() < 0.01)
    True
    """

    def __init__(
        self,
        sinos_shape: tuple[int, ...],
        mode: str = "subtract",
        filter_cutoff: tuple[Cutoff, Cutoff] | None = None,
        padding_mode: str = "edge",
        fft_num_threads: int | None = None,
    ) -> None:
        super().__init__(sinos_shape)
        self.mode = options.one_of("mode", mode, MODES)
        self.filter_cutoff = _checked_cutoffs(filter_cutoff)
        self.padding_mode = padding.checked_mode(padding_mode)
        if fft_num_threads is not None:
            options.whole("fft_num_threads", fft_num_threads, -(2**16), 2**16)
        self.fft_size = _fft_size(2 * self.n_x)
        left = (self.fft_size - self.n_x) // 2
        self.padding = (left, self.fft_size - self.n_x - left)
        self.spectrum = self.filter_cutoff and _band_pass(self.fft_size, *self.filter_cutoff)
        # Without a widest scale the band holds the mean's own level, and is itself the divisor.
        self.divides_by_gain = bool(self.filter_cutoff and self.filter_cutoff[1] is not None)

    def scratch_bytes(self, n_z: int) -> int:
        return min(n_z, get_num_threads() * self._batch_size()) * self._bytes_a_sinogram()

    def _bytes_a_sinogram(self) -> int:
        return 64 * self.fft_size

    def _batch_size(self) -> int:
        return max(1, BATCH_PIXELS // (self.n_angles * self.n_x))

    def _correct(self, source: Array, target: Array) -> Array:
        skipped = np.zeros(len(source), bool)

        def correct_some(first: int, last: int) -> None:
            for start in range(first, last, self._batch_size()):
                batch = slice(start, min(start + self._batch_size(), last))
                skipped[batch] = self._correct_batch(source[batch], target[batch])

        split_sinograms(correct_some, len(source))
        return skipped

    def _correct_batch(self, source: Array, target: Array) -> Array:
        totals = np.empty((len(source), self.n_x))

        def measure(start: int, stop: int) -> None:
            for sino, total in zip(source, totals, strict=True):
                column_sums(sino[:, start:stop], total[start:stop])

        split(measure, self.n_x)
        skipped = ~np.isfinite(totals).all(axis=1)
        totals[skipped] = 0
        profiles = self._profiles(totals / self.n_angles).astype(np.float32)

        def remove(start: int, stop: int) -> None:
            for z in np.flatnonzero(~skipped):
                angles = np.s_[z, start:stop]
                remove_profile(source[angles], target[angles], profiles[z], self.mode == "divide")

        split(remove, self.n_angles)
        return skipped

    def _profiles(self, means: Array) -> Array:
        """What to subtract from each column, or divide it by."""
        band = self._band_of(means)
        return self._divisors(means, band) if self.mode == "divide" else band

    def _band_of(self, means: Array) -> Array:
        if self.spectrum is None:
            return means
        padded = padding.pad(means, self.padding, self.padding_mode)
        band = fft.irfft(fft.rfft(padded) * self.spectrum, self.fft_size)
        return band[:, self.padding[0] : self.padding[0] + self.n_x]

    def _divisors(self, means: Array, band: Array) -> Array:
        """What to divide each column by; 1 leaves it alone."""
        xp = self.backend.xp
        if not self.divides_by_gain:
            return xp.where(abs(band) > NEAR_ZERO * abs(band).max(axis=1, keepdims=True), band, 1)
        stripe_free = means - band
        is_gain = (means * stripe_free > 0) & (abs(means) < LARGEST_GAIN * abs(stripe_free))
        is_gain &= abs(stripe_free) < LARGEST_GAIN * abs(means)
        return xp.where(is_gain, means, 1) / xp.where(is_gain, stripe_free, 1)


def _checked_cutoffs(cutoffs: Any) -> tuple[Cutoff, Cutoff] | None:
    def checked(cutoff: Any) -> Cutoff:
        if cutoff is None or (options.is_number(cutoff) and cutoff >= 0):
            return None if cutoff is None else float(cutoff)
        if _is_pair(cutoff) and all(options.is_number(part) and part > 0 for part in cutoff):
            return float(cutoff[0]), float(cutoff[1])
        options.refuse("filter_cutoff", accepted, cutoffs)

    accepted = "None or (finest, widest), each a number from 0, (pixels, transition) or None"
    if cutoffs is None:
        return None
    if not _is_pair(cutoffs):
        options.refuse("filter_cutoff", accepted, cutoffs)
    return checked(cutoffs[0]), checked(cutoffs[1])


def _is_pair(value: Any) -> bool:
    return isinstance(value, tuple | list) and len(value) == 2


def _fft_size(least: int) -> int:
    """The next multiple of 4 with no prime factor above 7: fast everywhere, and nabu's choice."""
    size = -(-least // 4) * 4
    while pow(2 * 3 * 5 * 7, size.bit_length(), size):
        size += 4
    return size


@lru_cache(maxsize=32)
def _band_pass(size: int, finest: Cutoff, widest: Cutoff) -> np.ndarray:
    frequencies = fft.rfftfreq(size)

    def low_pass(cutoff: float | tuple[float, float]) -> np.ndarray:
        if isinstance(cutoff, tuple):
            edge = 0.5 / cutoff[0]
            return special.erfc((frequencies - edge) / (edge * cutoff[1])) / 2
        return np.exp(-2 * (np.pi * cutoff * frequencies) ** 2)

    spectrum = np.ones_like(frequencies) if finest is None else low_pass(finest)
    return spectrum if widest is None else spectrum * (1 - low_pass(widest))
