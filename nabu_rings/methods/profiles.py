"""The methods that correct each column by one value, found from its mean over the angles."""

from typing import Any

import numpy as np
from scipy import fft, special

from . import options, padding
from .backend import Array
from .batched import BatchedDeringer
from .padding import LineFilter, line_filter

# A mean below this share of the sinogram's largest one is air after -log, and not a divisor.
NEAR_ZERO = 1e-6

# With a band-pass the divisor is a pixel's gain. A gain above this, or below its inverse, is
# only the ratio of two numbers near 0.
LARGEST_GAIN = 10.0

Cutoff = float | tuple[float, float] | None


class ProfileDeringer(BatchedDeringer):
    """A method that subtracts what the filter `band` passes of the mean over the angles."""

    tables = ("band",)
    band: LineFilter | None = None  # None passes the whole mean
    divides = False
    joins_small_sinograms = True

    def _bytes_per_sinogram(self) -> int:
        partial_sums = (self.n_angles // 8 + 4) * self.n_x  # that a GPU makes
        return 64 * (2 * self.n_x if self.band is None else len(self.band.columns)) + partial_sums

    def _correct_batch(self, source: Array, target: Array, skipped: Array) -> None:
        ops = self.backend.ops
        profiles = self._profiles(ops.column_means(source, skipped)).astype(np.float32, order="C")
        ops.remove_stripes(source, target, profiles[:, None], skipped, self.divides)

    def _profiles(self, means: Array) -> Array:
        """Return what to subtract from each column, or divide it by. Both are ``(n_z, n_x)``."""
        return means if self.band is None else self.band.apply(means, self.backend.fft)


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
        self.mode = options.one_of("mode", mode, ("subtract", "divide"))
        self.filter_cutoff = None if filter_cutoff is None else _checked_cutoffs(filter_cutoff)
        self.padding_mode = padding.checked_mode(padding_mode)
        if self.filter_cutoff:
            size = _fft_size(2 * self.n_x)
            widths = (size - self.n_x) // 2, (size - self.n_x + 1) // 2
            spectrum = _band_pass(size, *self.filter_cutoff)
            self.band = line_filter(self.n_x, widths, self.padding_mode, spectrum)
        self.divides = self.mode == "divide"

    def _profiles(self, means: Array) -> Array:
        xp, band = self.backend.xp, super()._profiles(means)
        if not self.divides:
            return band
        # With no widest scale, the band includes the level of the mean, so it is the divisor.
        if not self.filter_cutoff or self.filter_cutoff[1] is None:
            return xp.where(abs(band) > NEAR_ZERO * abs(band).max(axis=1, keepdims=True), band, 1)
        stripe_free = means - band
        is_gain = (means * stripe_free > 0) & (abs(means) < LARGEST_GAIN * abs(stripe_free))
        is_gain &= abs(stripe_free) < LARGEST_GAIN * abs(means)
        return xp.where(is_gain, means, 1) / xp.where(is_gain, stripe_free, 1)


def _checked_cutoffs(cutoffs: Any) -> tuple[Cutoff, ...]:
    accepted = "None or (finest, widest), each a number from 0, (pixels, transition) or None"

    def checked(cutoff: Any) -> Any:
        if cutoff is None or (options.is_number(cutoff) and cutoff >= 0):
            return None if cutoff is None else float(cutoff)
        parts = options.pair("filter_cutoff", cutoff, accepted)
        return tuple(options.positive("each part of filter_cutoff", part) for part in parts)

    return tuple(map(checked, options.pair("filter_cutoff", cutoffs, accepted)))


def _fft_size(least: int) -> int:
    """Return the next multiple of 4 with no prime factor above 7, as nabu does."""
    size = -(-least // 4) * 4
    while pow(2 * 3 * 5 * 7, size.bit_length(), size):
        size += 4
    return size


def _band_pass(size: int, finest: Cutoff, widest: Cutoff) -> np.ndarray:
    frequencies = fft.rfftfreq(size)

    def low_pass(cutoff: float | tuple[float, float]) -> np.ndarray:
        if isinstance(cutoff, tuple):
            edge = 0.5 / cutoff[0]
            return special.erfc((frequencies - edge) / (edge * cutoff[1])) / 2
        return np.exp(-2 * (np.pi * cutoff * frequencies) ** 2)

    spectrum = np.ones_like(frequencies) if finest is None else low_pass(finest)
    return spectrum if widest is None else spectrum * (1 - low_pass(widest))


class TitarenkoDeringer(ProfileDeringer):
    """Add to each column a small offset that makes the sinogram smooth along x.

    With ``m`` the mean over the angles, the offsets ``q`` minimise
    ``sum(diff(m + q)**2) + alpha * sum(q**2)``.

    Parameters
    ----------
    sinos_shape
        ``(n_angles, n_x)`` or ``(n_z, n_angles, n_x)``.
    alpha
        Stripes up to about ``1 / sqrt(alpha)`` pixels wide are removed.
    beta
        The same strength as httomolibgpu and tomocupy give it, between 0 and 1. It replaces `alpha`
        by ``4 * beta**2 / (1 - beta**2)``.
    padding_mode
        ``"symmetric"`` solves the paper's problem. With ``"wrap"`` the two edges are neighbours.

    References
    ----------
    S. Titarenko, P. J. Withers and A. Yagola, "An analytical formula for ring artefact suppression
    in X-ray tomography", Applied Mathematics Letters 23(12), 1489-1495 (2010).
    """

    def __init__(
        self,
        sinos_shape: tuple[int, ...],
        alpha: float = 0.0005,
        beta: float | None = None,
        padding_mode: str = "symmetric",
    ) -> None:
        super().__init__(sinos_shape)
        self.alpha = options.positive("alpha", alpha)
        if beta is not None:
            if not (options.is_number(beta) and 0 < beta < 1):
                options.refuse("beta", "None or a number above 0 and below 1", beta)
            self.alpha = 4 * beta**2 / (1 - beta**2)
        self.padding_mode = options.one_of("padding_mode", padding_mode, ("symmetric", "wrap"))
        # On a line followed by its mirror image, the problem is diagonal in Fourier space.
        added = self.n_x if self.padding_mode == "symmetric" else 0
        roughness = 4 * np.sin(np.pi * np.fft.rfftfreq(self.n_x + added)) ** 2
        removed = roughness / (roughness + self.alpha)
        self.band = line_filter(self.n_x, (0, added), self.padding_mode, removed)
