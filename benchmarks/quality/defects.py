"""Detector defects.

Each maps a transmission stack `t` to a faulty one. `k` scales its strength (or its number).
"""

import os
from pathlib import Path

import numpy as np
import tifffile
from scipy import ndimage


def _pixel_errors(rng, t):
    """Heavy-tailed values, one a pixel, a little correlated along x but not between rows."""
    errors = np.clip(rng.standard_t(3, (t.shape[0], 1, t.shape[2])), -20, 20)
    return ndimage.convolve1d(errors, [0.15, 1, 0.15], axis=2)


def _some_pixels(rng, t, fraction):
    """Signed values of size 0.5 to 1.5 on a fraction of the pixels, and 0 on the others."""
    shape = (t.shape[0], 1, t.shape[2])
    signs = (rng.random(shape) < fraction) * rng.choice((-1, 1), shape)
    return signs * rng.uniform(0.5, 1.5, shape)


def full(rng, t, k):
    return t * np.exp(0.005 * k * _pixel_errors(rng, t))


def partial(rng, t, k):
    """Errors that vanish in the flat field: wrong exponent, wrong dark, a kink in the response."""
    p = -np.log(t)
    knee = rng.uniform(0.2, 0.8, (t.shape[0], 1, t.shape[2])) * p.max()
    kink = 0.04 * _some_pixels(rng, t, 0.03) * 0.5 * (1 + np.tanh((p - knee) / 0.1))
    dark = 0.0005 * k * _pixel_errors(rng, t) * (1 - t)
    return t * np.exp(k * (0.003 * _pixel_errors(rng, t) * p + kink)) + dark


def drifting(rng, t, k):
    """Gains that leave their flat-field value slowly, and a few that jump."""
    time, shape = np.linspace(0, 1, t.shape[1])[:, None], (t.shape[0], 1, t.shape[2])
    wave = np.sin(2 * np.pi * rng.uniform(0.4, 2, shape) * time)
    slow = 0.007 * _pixel_errors(rng, t) * time + 0.003 * _pixel_errors(rng, t) * wave
    jump = 0.03 * _some_pixels(rng, t, 0.02) * (time > rng.uniform(0.1, 0.9, shape))
    return t * np.exp(k * (slow + jump))


def wide(rng, t, k):
    """Dust and scintillator blobs, 10 to 40 pixels wide; some also add stray light."""
    n_z, _, n_x = t.shape
    z, x = np.arange(n_z)[:, None, None], np.arange(n_x)
    for _ in range(max(2, n_x * (n_z + 16) // 2048)):
        a = rng.uniform(5, 20)
        c, x0, z0 = a * rng.uniform(0.3, 1), rng.uniform(0, n_x), rng.uniform(-2, n_z + 1)
        blob = np.exp(-(np.hypot((x - x0) / a, (z - z0) / c) ** rng.choice((2, 4, 10))))
        blob *= k * rng.choice((-1, 1)) * rng.uniform(0.03, 0.1)
        t = t * (1 + blob) + rng.choice((0, 0.1)) * np.abs(blob) * (1 - t)
    return t


def dead(rng, t, k):
    """Stuck, barely responsive and fluctuating pixels, alone or in pairs."""
    t = t.copy()
    n_z, _, n_x = t.shape
    for i in range(max(3, round(k * n_z * n_x / 170))):
        x = rng.integers(4, n_x - 5)
        pixel = t[rng.integers(n_z), :, x : x + rng.choice((1, 1, 1, 2))]
        if i % 3 == 2:
            pixel *= np.exp(rng.uniform(0.05, 0.2) * rng.standard_normal(pixel.shape))
        else:
            response = (0, rng.uniform(0.05, 0.3))[i % 3]
            pixel[:] = response * pixel + (1 - response) * rng.uniform(0.2, 1)
    return t


def columns(rng, t, k):
    """Gain errors shared by all rows: weak everywhere, strong in a few bands 1 to 3 wide."""
    gain = 0.003 * rng.standard_normal(t.shape[2])
    for x in rng.integers(0, t.shape[2], t.shape[2] // 50):
        gain[x : x + rng.integers(1, 4)] += rng.choice((-1, 1)) * rng.uniform(0.015, 0.05)
    return t * np.exp(k * gain)


def dark_level(rng, t, k):
    """A wrong dark level in every pixel, of about 1% of the open beam."""
    return t + 0.01 * k * rng.standard_normal((t.shape[0], 1, t.shape[2]))


def own_curves(rng, t, k):
    """A photon counter: each pixel's error is a parabola of its own in the attenuation."""
    p = -np.log(t)
    gain, slope, bend = (_pixel_errors(rng, t) for _ in range(3))
    return t * np.exp(k * (0.002 * gain + 0.02 * slope * p + 0.008 * bend * p**2))


def scintillator(rng, sinos):
    """Return the attenuation `sinos` with what a flat-field leaves of a pattern, and the flat.

    The optics have moved by a fraction of a pixel since the flat, and the hardened beam behind the
    sample gives the pattern less contrast.
    """
    parts = (ndimage.gaussian_filter(rng.standard_normal(sinos.shape[::2]), s) for s in (1, 3, 9))
    pattern = sum(0.02 * part / part.std() for part in parts)
    moved = ndimage.shift(pattern, rng.uniform(-0.4, 0.4, 2), mode="nearest")[:, None]
    left = moved * (1 - rng.uniform(0.05, 0.15) * sinos) - pattern[:, None]
    return (sinos - left).astype("f"), 20_000 * np.exp(pattern)


def module_steps(rng, t, k):
    """Four detector modules side by side, each with its own gain."""
    x = np.arange(t.shape[2]) + rng.uniform(-0.05, 0.05) * t.shape[2]
    module = (4 * x // t.shape[2]).astype(int).clip(0, 3)
    return t * np.exp(k * (0.02 * (-1) ** module + 0.01 * rng.standard_normal(4)[module]))


def very_wide(rng, t, k):
    """As many blobs as on a 512-pixel detector, and up to four times as wide."""
    n_z, _, n_x = t.shape
    z, x = np.arange(n_z)[:, None, None], np.arange(n_x)
    gain = np.ones((n_z, 1, n_x))
    for _ in range(8):
        a = rng.uniform(20, 80)
        c, x0, z0 = a * rng.uniform(0.3, 1), rng.uniform(0, n_x), rng.uniform(-10, n_z + 9)
        blob = np.exp(-(np.hypot((x - x0) / a, (z - z0) / c) ** rng.choice((2, 4, 10))))
        gain *= 1 + blob * k * rng.choice((-1, 1)) * rng.uniform(0.03, 0.1)
    return t * gain


def blob_over_axis(rng, t, k, axis):
    """One blob that covers the axis, with its centre a third to two thirds of a radius off it."""
    n_z, _, n_x = t.shape
    z, x = np.arange(n_z)[:, None, None], np.arange(n_x)
    a = rng.uniform(8, 16)
    x0 = axis + rng.choice((-1, 1)) * a * rng.uniform(1 / 3, 2 / 3)
    blob = np.exp(-(np.hypot((x - x0) / a, (z - rng.uniform(4, n_z - 5)) / (0.6 * a)) ** 4))
    return t * (1 + k * rng.choice((-1, 1)) * 0.06 * blob)


def correlated(rng, t, k):
    """Gain errors with a correlation of 0.4 between neighbouring rows, as real scans have."""
    errors = ndimage.convolve1d(_pixel_errors(rng, t), [0.22, 1, 0.22], axis=0)
    return t * np.exp(0.005 * k * errors)


def real_flat_path():
    """A real flat field, in the folder NABU_RINGS_DATA. None if it is not there."""
    path = Path(os.environ.get("NABU_RINGS_DATA", ""), "savu_tiff", "flat_00001.tiff")
    return path if path.is_file() else None


def real_flat(rng, t, k):
    """The pattern of a real flat field, less the beam's profile, left in at 1% RMS."""
    n_z, _, n_x = t.shape
    flat = tifffile.imread(real_flat_path()).astype("d")
    smooth = ndimage.gaussian_filter(ndimage.median_filter(flat, 5), 8, mode="nearest")
    pattern = np.log(np.clip(flat / smooth, 0.5, 2))
    n_strips = -(-n_x // flat.shape[1])  # the flat is narrow: put strips of it side by side
    starts = n_z * rng.choice(len(flat) // n_z, n_strips, replace=False)
    errors = np.hstack([pattern[start : start + n_z] for start in starts])[:, None, :n_x]
    return t * np.exp(0.01 * k * errors / errors.std())
