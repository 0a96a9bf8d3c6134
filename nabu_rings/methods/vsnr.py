"""VSNR: the variational removal of stationary noise, by Fehrenbach, Weiss and Lorenzo (2012).

The stripes are ``b = psi * w``: white noise ``w`` convolved with a pattern ``psi`` that is thin
along x and long along the angles. The method minimises

    total_variation(sinogram - b) + sum(w**2) / 2

by the alternating direction method of multipliers. With ``D`` the gradient, ``p`` the scaled dual
field and ``H = BETA |psi|**2 / (1 + BETA |psi|**2 |D|**2)`` in Fourier space, an iteration is

    p_new = (p + D (sinogram - b)), with each vector limited to the length 1 / BETA
    b_new = H D.T (D b + 2 p_new - p)

``H`` is 0 at all but the lowest angular frequencies, so ``b`` is kept as those alone.
"""

from functools import lru_cache
from typing import Any

import numpy as np
from numba import float32

from ..cpu.jit import compiled, helper
from . import options
from .angular_modes import fourier_modes
from .backend import Array
from .batched import BatchedDeringer
from .padding import checked_padding, source_columns

BETA = 10.0  # the penalty of the iteration, for data whose maximum is 1
MAX_ITERATIONS = 10_000
TOLERANCE = 1e-6  # angular frequencies at which H stays below this are left out
# Projecting on the modes is faster than an FFT if there are this many angles for each frequency.
MIN_ANGLES_PER_FREQUENCY = 16
SCRATCH_PLANES = 10


class VSNRDeringer(BatchedDeringer):
    """Subtract the stripe-shaped noise that most lowers the total variation of the sinogram.

    Parameters
    ----------
    sinos_shape
        ``(n_angles, n_x)`` or ``(n_z, n_angles, n_x)``.
    padding, padding_mode
        As for `MunchDeringer`.
    noise_level
        The strength. Larger values remove more.
    sigma_xy
        The standard deviations of the Gaussian shape of a stripe, in columns and in angles. Lower
        the second to remove shorter stripes.
    maxit
        The number of iterations. The first one changes nothing, as in nabu.
    norm
        Scale each sinogram to the range 0 to 1 first, and stretch the result to its old range.

    References
    ----------
    J. Fehrenbach, P. Weiss and C. Lorenzo, "Variational algorithms to remove stationary noise:
    applications to microscopy imaging", IEEE Transactions on Image Processing 21(10), 4420-4430
    (2012).
    """

    tables = ("columns", "power", "roughness", "modes")
    splits_a_sinogram = False

    def __init__(
        self,
        sinos_shape: tuple[int, ...],
        padding: bool | tuple[int, int] | None = None,
        padding_mode: str = "edge",
        noise_level: float = 10,
        sigma_xy: tuple[float, float] = (0.1, 100),
        maxit: int = 20,
        norm: bool = False,
    ) -> None:
        super().__init__(sinos_shape)
        self.padding, self.padding_mode = checked_padding(padding, padding_mode, self.n_x)
        self.noise_level = options.positive("noise_level", noise_level)
        sigmas = options.pair("sigma_xy", sigma_xy, "two numbers above 0")
        self.sigma_xy = tuple(options.positive("each of sigma_xy", sigma) for sigma in sigmas)
        self.maxit = options.whole("maxit", maxit, 1, MAX_ITERATIONS)
        if norm not in (True, False):
            options.refuse("norm", "True or False", norm)
        self.norm = bool(norm)
        self.columns = source_columns(self.n_x, self.padding, self.padding_mode)
        self.width = len(self.columns)
        plan = _plan(self.n_angles, self.width, self.noise_level, self.sigma_xy)
        self.power, self.roughness, self.modes = plan

    def _bytes_per_sinogram(self) -> int:
        return 4 * SCRATCH_PLANES * (self.n_angles + 8) * (self.width + 2) + 48 * self.power.size

    def _correct_batch(self, source: Array, target: Array, skipped: Array) -> None:
        xp = self.backend.xp
        sinos = source.take(self.columns, axis=2)
        if self.padding_mode == "constant":
            sinos *= self.columns >= 0
        lowest, highest = _extremes(sinos)
        if self.norm:
            sinos -= lowest
        # The strength is relative to the maximum, so the iteration sees data whose maximum is 1.
        scale = highest - lowest if self.norm else xp.where(highest == 0, lowest, highest)
        scale = xp.where(scale == 0, np.float32(1), scale)
        sinos /= scale

        result = self._denoise(sinos, skipped)
        if self.norm:
            result = xp.clip(result, 0, 1, out=result)
            bottom, top = _extremes(result)
            result -= bottom
            scale = scale / xp.where(top > bottom, top - bottom, np.float32(1))
        result = result[..., self.padding[0] : self.padding[0] + self.n_x]
        result *= scale
        if self.norm:
            result += lowest
        self.backend.ops.write(result, target, skipped)

    def _denoise(self, sinos: Array, skipped: Array) -> Array:
        """Iterate, with the stripes and ``D.T p`` as spectra."""
        xp = self.backend.xp
        mean_squares = (sinos * sinos).sum(axis=2).mean(axis=1, dtype=np.float64) / self.width
        power = BETA * self.power * xp.sqrt(mean_squares).astype(np.float32)[:, None, None]
        gain = power / (1 + power * self.roughness)
        image, dual_x, dual_y = sinos.copy(), xp.zeros_like(sinos), xp.zeros_like(sinos)
        stripes = previous = xp.zeros(gain.shape, np.complex64)
        for _ in range(self.maxit - 1):
            self._update_dual(image, dual_x, dual_y)
            current = self._to_spectra(image)
            stripes = gain * (self.roughness * stripes + 2 * current - previous)
            previous = current
            self._subtract_spectra(stripes, sinos, image, skipped)
        return image

    def _update_dual(self, images: Array, dual_x: Array, dual_y: Array) -> None:
        """Update ``p`` from the images, and replace them by ``D.T p``."""
        for planes in zip(images, dual_x, dual_y, strict=True):
            _update_dual(*planes, np.float32(1 / BETA))

    def _to_spectra(self, images: Array) -> Array:
        fft = self.backend.fft
        if self.modes is not None:
            return fft.rfft(self._project(self.modes, images))
        return fft.fft(fft.rfft(images, axis=1)[:, : len(self.power)])

    def _subtract_spectra(self, spectra: Array, sinos: Array, out: Array, skipped: Array) -> None:
        fft = self.backend.fft
        if self.modes is not None:
            self._subtract_modes(self.modes, fft.irfft(spectra, self.width), sinos, out, skipped)
        else:
            stripes = fft.irfft(fft.ifft(spectra), self.n_angles, axis=1)
            self.backend.xp.subtract(sinos, stripes, out=out)


def _extremes(stack: Array) -> tuple[Array, Array]:
    """Return each plane's minimum and maximum. Two steps keep a whole GPU busy."""
    lowest, highest = stack.min(axis=2).min(axis=1), stack.max(axis=2).max(axis=1)
    return lowest[:, None, None], highest[:, None, None]


def _gaussian_power(offsets: np.ndarray, sigma: float) -> np.ndarray:
    """Return the power spectrum of a Gaussian sampled at `offsets`, with a maximum of 1."""
    with np.errstate(over="ignore"):
        exponents = (offsets**2 - np.min(offsets**2)) / sigma / sigma
    power = abs(np.fft.fft(np.exp(-0.5 * exponents))) ** 2
    return power / power[0]


@lru_cache(maxsize=8)
def _plan(n_angles: int, width: int, noise_level: float, sigmas: Any) -> tuple[Any, Any, Any]:
    """Return ``|psi|**2`` for data of rms 1, ``|D|**2``, and the modes, or None to use an FFT."""
    # The Gaussian is cut off at the edges of the sinogram. These centres cut it as nabu does.
    power_x = _gaussian_power(width // 2 + 1 - np.arange(width), sigmas[0])
    power_y = _gaussian_power(n_angles / 2 + 1 - np.arange(n_angles), sigmas[1])
    slope_x, slope_y = (2 * abs(np.sin(np.pi * np.arange(n) / n)) for n in (width, n_angles))
    # The rule of Fehrenbach and Weiss (2014) for the weight of the noise.
    largest = max(np.max(slope_x * power_x), np.max(slope_y * power_y), TOLERANCE)
    power_y *= noise_level / largest

    matters = BETA * power_y[: n_angles // 2 + 1] > TOLERANCE
    frequencies = np.arange(1 + np.flatnonzero(matters).max(initial=0))
    modes = None
    if MIN_ANGLES_PER_FREQUENCY * len(frequencies) <= n_angles:
        modes = fourier_modes(n_angles, range(len(frequencies)))
        frequencies = np.resize(np.repeat(frequencies, 2), modes.rank)  # a cosine and a sine each
        power_x, slope_x = power_x[: width // 2 + 1], slope_x[: width // 2 + 1]
    power = np.outer(power_y[frequencies], power_x)
    roughness = np.add.outer(slope_y[frequencies] ** 2, slope_x**2)
    return power.astype(np.float32), roughness.astype(np.float32), modes


@helper
def _limited(along_x: float, along_angles: float, radius: float) -> tuple[float, float]:
    scale = radius / max(np.sqrt(along_x * along_x + along_angles * along_angles), radius)
    return scale * along_x, scale * along_angles


@compiled(float32[:, ::1], float32[:, ::1], float32[:, ::1], float32)
def _update_dual(image: np.ndarray, dual_x: np.ndarray, dual_y: np.ndarray, radius: float) -> None:
    """Add the gradient of `image` to the dual field, and limit each vector to length `radius`.

    Then replace `image` by minus the divergence of that field. The edges are periodic.
    cuda_kernels/total_variation.cu is its CUDA form.
    """
    n_angles, n_x = image.shape
    last = n_x - 1
    for angle in range(n_angles):
        line, below = image[angle], image[(angle + 1) % n_angles]
        px, py = dual_x[angle], dual_y[angle]
        for x in range(last):
            across, down = px[x] + line[x + 1] - line[x], py[x] + below[x] - line[x]
            px[x], py[x] = _limited(across, down, radius)
        across, down = px[last] + line[0] - line[last], py[last] + below[last] - line[last]
        px[last], py[last] = _limited(across, down, radius)
    for angle in range(n_angles):
        line, px, py, above = image[angle], dual_x[angle], dual_y[angle], dual_y[angle - 1]
        line[0] = px[last] - px[0] + above[0] - py[0]
        for x in range(last):
            line[x + 1] = px[x] - px[x + 1] + above[x + 1] - py[x + 1]
