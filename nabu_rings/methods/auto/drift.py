"""Stripes that change during the scan, as the first harmonics in time of each pixel's error.

The problem: find the amplitudes u, one for each pixel and harmonic, that minimise

    sum over bands of  weight * (harmonic - band(u))**2 / variance  +  sum of  u**2 / prior.

The sample has such harmonics too. The higher ones, which hold no drift, measure that variance.
"""

import numpy as np

from ..backend import Array
from .bands import TINY, Bands
from .filters import Filter
from .measurement import regress
from .shapes import Shapes
from .static import Mirror, centred_power

N_HARMONICS, N_LEAK_HARMONICS = 12, 8
N_KNOTS = 25  # between which the drift is a straight line
STEP = 2.0**-14  # in attenuation, of the drift's 16-bit values
X_BANDS = 3  # drifts are narrow; wider bands are too full of sample to show them
LEAK_MARGIN = 1.5  # the sample is stronger in the first harmonics than in those that measure it
LEVEL_OCTAVES = 5  # of columns, over which the usual drift is measured
ROUNDS, STEPS = 2, 2  # of reweighting, and of the solver in each
NOISE_SIZE = 2.0  # times its noise, which a pixel's first estimate must pass to count
LEVEL_MARGIN = 1.2  # times the leak: only power beyond this counts towards the usual drift
SPARSITY = 3.0  # a pixel keeps its own variance only well above the usual level

# Slow sample near the axis is wider than a pixel. Power in the wider bands beyond this times what
# the finest band predicts is sample. That share of it counts as error in every band.
WIDE_MARGIN, WIDE_SHARE = 2.0, 0.3


def drifting_stripes(pixel: Shapes, mirror: Mirror, bins: Array, strength: float) -> Array:
    """Estimate the drift (tile, 1, knot, x, z) from the bins in time of one scan."""
    bands, gain, n_bins = pixel.bands, pixel.band_gains[0], bins.shape[2]
    count = min(N_HARMONICS, 3 * n_bins // 8)
    found = regress(bands, bins, count, min(count + N_LEAK_HARMONICS, n_bins - 1) // 4 * 4)
    data, leak = found.harmonics, bands.local_mean(found.power) + TINY
    usual = bands.level(data, LEVEL_MARGIN * leak[:, :, None], (0, 0), LEVEL_OCTAVES)
    usual /= float(pixel.gains[0, 0, 0])

    variance, tall = LEAK_MARGIN * leak, bands.tall
    # A tube that wobbles on the axis is the same in every row, and shows on both sides.
    expected = leak[:, :, None, :, tall] + bands.sample(usual) * gain[:, tall]
    wobble = (bands.power(data[..., tall]) - expected).max(axis=2)
    variance[..., tall] += centred_power(bands, mirror, wobble)
    # A pixel's harmonics rise or vanish together, and fall off like those of a jump.
    decay = 1 / np.arange(1, count + 1)
    slow = bands.local_mean(_weighted_power(data, decay / decay.sum()))
    variance += WIDE_SHARE * _wide_power(bands, slow, leak, gain)

    inverse = strength / variance
    weight, diagonal = bands.weights * inverse, pixel.precision(inverse)

    def weighted_adjoint(harmonic: Array) -> Array:
        harmonic *= weight
        return bands.split.adjoint(harmonic)

    def normal(amplitudes: Array) -> Array:
        return weighted_adjoint(bands.split(amplitudes))

    rhs = np.stack([weighted_adjoint(data[:, :, k]) for k in range(count)], axis=2)
    size = (
        np.maximum(_weighted_power(rhs, decay) / diagonal - NOISE_SIZE * float(decay.sum()), 0)
        / diagonal
    )
    amplitudes = np.empty_like(rhs)
    for is_later in range(ROUNDS):
        for k in range(count):  # one at a time stays in the cache
            prior = usual[:, :, k] + size * float(decay[k] / SPARSITY) + TINY
            start = amplitudes[:, :, k].copy() if is_later else None
            rest = rhs[:, :, k] - normal(start) if is_later else rhs[:, :, k].copy()
            amplitudes[:, :, k] = pixel.solve(normal, rest, prior, diagonal, start, STEPS)
        size = _weighted_power(amplitudes, decay)
    flat = amplitudes.reshape(len(bins), 1, count, -1)
    knots = bands.once(("knots", count), lambda: Filter(bands.ops, [_at_knots(count)]))(flat)
    return (
        knots.clip(-32767, 32767)
        .round()
        .astype(np.int16)
        .reshape(*rhs.shape[:2], -1, *rhs.shape[3:])
    )


def _weighted_power(harmonics: Array, weights: np.ndarray) -> Array:
    return sum(float(weight) * harmonics[:, :, k] ** 2 for k, weight in enumerate(weights))


def _at_knots(count: int) -> np.ndarray:
    """Return the matrix from harmonics to the knots of the nearest broken line, in STEPs."""
    from scipy import sparse

    times, knots = (np.arange(480) + 0.5) / 480, np.linspace(0, 1, N_KNOTS)
    hats = np.transpose([np.interp(times, knots, unit) for unit in np.eye(N_KNOTS)])
    waves = 2**0.5 * np.cos(np.pi * np.outer(times, np.arange(1, count + 1)))
    return sparse.csr_matrix(np.linalg.lstsq(hats, waves, rcond=None)[0] / STEP)


def _wide_power(bands: Bands, power: Array, leak: Array, gain: Array) -> Array:
    """Return, for every band, the most power in a wider band that single pixels do not explain."""
    x = bands.x
    finest, *wider = bands.once(
        "spread", lambda: [Filter(bands.ops, [x.from_band(j, x.positions)]) for j in range(x.count)]
    )
    excess = np.maximum(power - leak - WIDE_MARGIN * finest(power) * (gain / gain[:1]), 0)
    return np.maximum(wider[0](excess), wider[-1](excess))
