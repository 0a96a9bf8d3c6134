"""Filtered back-projection of parallel-beam and fan-beam sinograms, for looking at.

It is done in Fourier space: each view's spectrum is spread onto a grid with a Kaiser-Bessel
kernel, and one 2-D FFT gives the slice. The cost grows with the size of the sinogram, not with its
product with the size of the slice, and any magnification comes at the same price.
"""

import math
from functools import cache

import numpy as np
from numba import complex64, float32, float64
from scipy import fft, special

from ..cpu.jit import compiled, reads
from .geometry import Geometry, to_parallel

# Together these keep the error of the gridding near 1e-4 of the slice's contrast.
OVERSAMPLING = 1.5
TAPS = 6
BETA = math.pi * math.sqrt((TAPS * (1 - 0.5 / OVERSAMPLING)) ** 2 - 0.8)
KERNEL_STEPS = 4096

VIEWS_AT_ONCE = 256


def reconstruct(sinogram: np.ndarray, geometry: Geometry, width: float, size: int) -> np.ndarray:
    """Reconstruct the square of `width` detector pixels about the axis, as `size` x `size`.

    Values are attenuation per detector pixel. The axis is at index ``size // 2``, and a point at
    (right, up) from it is seen at column ``axis + right cos(angle) + up sin(angle)``.
    """
    sinogram, geometry = to_parallel(sinogram, geometry)
    n_x, pixel = geometry.n_x, width / size
    length = fft.next_fast_len(2 * math.ceil(geometry.diameter) + 16, real=True)
    left = round(length / 2 - geometry.axis)
    from_axis = np.arange(length) - left - geometry.axis
    column_weights = geometry.column_weights(from_axis).astype(np.float32)

    # Once the views are filtered, a small square needs only their middle.
    kept = fft.next_fast_len(math.ceil(1.5 * width) + 32, real=True)
    kept = kept if kept < length / 2 else length
    first = (length - kept) // 2

    highest = 0.5 / max(pixel, 1)
    frequencies = fft.rfftfreq(kept)
    frequencies = frequencies[frequencies < highest]
    response = np.sinc(frequencies / (2 * highest)) / kept
    response = response * np.exp(-2j * np.pi * frequencies * from_axis[first])
    response[1:] *= 2  # for the negative frequencies, which are their conjugates

    n_grid = fft.next_fast_len(max(math.ceil(OVERSAMPLING * size), 2 * TAPS))
    grid = np.zeros((n_grid + TAPS, n_grid + TAPS), np.complex64)
    radians, view_weights = np.radians(geometry.angles), geometry.view_weights()
    for start in range(0, len(sinogram), VIEWS_AT_ONCE):
        views = slice(start, start + VIEWS_AT_ONCE)
        # Edge values stand in for a sample that is wider than the detector.
        lines = np.pad(sinogram[views], ((0, 0), (left, length - left - n_x)), mode="edge")
        spectra = fft.rfft(lines.astype(np.float32, copy=False) * column_weights)
        spectra *= ramp(length)
        if kept < length:
            spectra = fft.rfft(fft.irfft(spectra, length)[:, first : first + kept])
        spectra = spectra[:, : len(frequencies)] * response.astype(np.complex64)
        spectra *= view_weights[views, None].astype(np.float32)
        _spread(spectra, radians[views], pixel * n_grid / kept, _kernel(), grid)
    grid[:TAPS] += grid[n_grid:]
    grid[:, :TAPS] += grid[:, n_grid:]

    places = np.arange(size) - size // 2
    image = fft.ifft(grid[:n_grid, :n_grid], norm="forward", overwrite_x=True)[:, places]
    image = fft.ifft(image, axis=0, norm="forward", overwrite_x=True).real[places]
    root = np.sqrt(BETA**2 - (np.pi * TAPS * places / n_grid) ** 2)
    # The kernel's Fourier transform.
    fading = (TAPS * np.sinh(root) / root / special.i0(BETA)).astype(np.float32)
    return image / np.outer(fading, fading)


def round_slice(sinogram: np.ndarray, geometry: Geometry, size: int) -> np.ndarray:
    """Reconstruct the field of view as `size` x `size` pixels, with NaN outside it."""
    image = reconstruct(sinogram, geometry, geometry.field_of_view, size)
    squares = (np.arange(size, dtype=np.float32) - size // 2) ** 2
    image[squares + squares[:, None] > (size / 2) ** 2] = np.nan
    return image


def ramp(length: int) -> np.ndarray:
    """Make the ramp filter from its samples in space. Sampling ``|f|`` would shift the level."""
    lag = np.minimum(np.arange(length), np.arange(length, 0, -1))
    samples = 0.25 * (lag == 0) - lag % 2 / (np.pi * np.maximum(lag, 1)) ** 2
    return fft.rfft(samples).real.astype(np.float32)


@cache
def _kernel() -> np.ndarray:
    """Tabulate the weights of the taps, for each position of a point within a cell."""
    fractions = (np.arange(KERNEL_STEPS)[:, None] + 0.5) / KERNEL_STEPS
    distances = np.arange(TAPS) - (TAPS // 2 - 1) - fractions
    weights = special.i0(BETA * np.sqrt(1 - (2 * distances / TAPS) ** 2)) / special.i0(BETA)
    return weights.astype(np.float32)


@compiled(reads(complex64, 2), reads(float64, 1), float64, float32[:, ::1], complex64[:, ::1])
def _spread(
    spectra: np.ndarray, radians: np.ndarray, step: float, kernel: np.ndarray, grid: np.ndarray
) -> None:
    """Add the spectra to `grid`, whose last taps wrap round. Frequencies are `step` cells apart."""
    n_grid = len(grid) - TAPS
    parts = grid.view(np.float32)
    for view in range(len(spectra)):
        across, down = step * math.cos(radians[view]), -step * math.sin(radians[view])
        for k in range(spectra.shape[1]):
            x, y = k * across + n_grid, k * down + n_grid
            x_weights = kernel[int((x - int(x)) * KERNEL_STEPS)]
            y_weights = kernel[int((y - int(y)) * KERNEL_STEPS)]
            column, row = (int(x) - TAPS // 2 + 1) % n_grid, (int(y) - TAPS // 2 + 1) % n_grid
            for i in range(TAPS):
                real = spectra[view, k].real * y_weights[i]
                imaginary = spectra[view, k].imag * y_weights[i]
                line = parts[row + i, 2 * column :]
                for j in range(TAPS):
                    line[2 * j] += real * x_weights[j]
                    line[2 * j + 1] += imaginary * x_weights[j]
