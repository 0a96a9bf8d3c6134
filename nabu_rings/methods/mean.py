"""The method that subtracts each column's mean over the angles, or divides by it."""

from functools import lru_cache
from typing import Any

import numpy as np
from scipy import fft, special

from . import options, padding
from .backend import Array
from .batched import ProfileDeringer
from .padding import line_filter

MODES = ("subtract", "divide")

# A mean below this share of the sinogram's largest one is air after -log, and not a divisor.
NEAR_ZERO = 1e-6

# With a band-pass the divisor is a pixel's gain. A gain above this, or below its inverse, is
# only the ratio of two numbers near 0.
LARGEST_GAIN = 10.0

Cutoff = float | tuple[float, float] | None


class SinoMeanDeringer(ProfileDeringer):
    """Remove the mean over the angles, or the band of it that holds the stripes.

    Parameters
    ----------
    sinos_shape
        ``(n_angles, n_x)`` or ``(n_z, n_angles, n_x)``.
    mode
        ``"subtract"`` for attenuation, ``"divide"`` for counts or transmission.
    filter_cutoff
        ``(finest, widest)``: only the part of the mean between these two scales is removed.
        Each is the standard deviation of a Gaussian in pixels, a pair ``(pixels, transition)``
        for a sharper edge, or None for no limit. With None the whole mean is removed.
    padding_mode
        How the mean is extended for the filter: ``"edge"``, ``"constant"``, ``"reflect"``,
        ``"symmetric"`` or ``"wrap"``.
    fft_num_threads
        Accepted for compatibility with nabu, and not used. See `set_num_threads`.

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
        if self.filter_cutoff:
            spectrum = _band_pass(self.fft_size, *self.filter_cutoff)
            self.band = line_filter(self.n_x, self.padding, self.padding_mode, spectrum)
        self.divides = self.mode == "divide"
        # With no widest scale, the band includes the level of the mean, so it is the divisor.
        self.divides_by_gain = bool(self.filter_cutoff and self.filter_cutoff[1] is not None)

    def _profiles(self, means: Array) -> Array:
        band = super()._profiles(means)
        return self._divisors(means, band) if self.divides else band

    def _divisors(self, means: Array, band: Array) -> Array:
        """Return what to divide each column by. A divisor of 1 leaves it unchanged."""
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
    """Return the next multiple of 4 with no prime factor above 7, as nabu does."""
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
