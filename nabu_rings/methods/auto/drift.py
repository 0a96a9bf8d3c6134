"""Stripes that change during the scan, as the first harmonics in time of each pixel's error.

The problem: find the amplitudes u, one for each pixel and harmonic, that minimise

    sum over bands of  weight * (harmonic - band(u))**2 / variance  +  sum of  u**2 / prior.

The sample has such harmonics too. The higher ones, which hold no drift, measure that variance.
"""

from functools import cache

import numpy as np

from ..backend import Array
from .bands import TINY, Bands
from .filters import Filter
from .measurement import regress
from .operations import ON_HOST
from .sampling import cosines
from .shapes import Shapes, solve
from .static import Mirror, centred_power

N_HARMONICS, N_LEAK_HARMONICS = 12, 8
N_KNOTS = 25  # between which the drift is a straight line
STEP = 2.0**-14  # in attenuation, of the drift's 16-bit values
X_BANDS = 3  # drifts are narrow; wider bands are too full of sample to show them
LEAK_MARGIN = 3.0  # the sample is stronger in the first harmonics than in those that measure it
LEVEL_OCTAVES = 5  # of columns, over which the usual drift is measured
STEPS = (4, 3, 2), (5, 4, 3, 2, 2, 2, 2, 2, 1, 1, 1, 1)  # of the solver: by round and harmonic
NOISE_SIZE = 8.0  # times its noise, which a first estimate must pass to count
MIN_COLUMN = 0.02  # of a pixel's precision
LEVEL_MARGIN = 1.6  # times the leak: only power beyond this counts towards the usual drift
SPARSITY = 3.0  # a pixel keeps its own variance only well above the usual level

# Slow sample near the axis is wider than a pixel. Power in the wider bands beyond this times what
# the finest band predicts is sample. That share of it counts as error in every band.
WIDE_MARGIN, WIDE_SHARE = 2.0, 0.2


def drifting_stripes(pixel: Shapes, mirror: Mirror, bins: Array, strength: float) -> Array:
    """Estimate the amplitudes (tile, 1, harmonic, x, z) from the bins in time of one scan."""
    bands, gain, n_bins = pixel.bands, pixel.band_gains[0], bins.shape[2]
    count = count_harmonics(n_bins)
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
    rhs = np.stack([bands.split.adjoint(weight * data[:, :, k]) for k in range(count)], axis=2)
    # A pixel may drift alone, or with its whole column.
    in_column = bands.n_z * pixel.precision(inverse * bands.is_tall)
    # Beside a sharp edge the rows' common band says nothing, and must not be divided by.
    in_column = np.maximum(in_column, MIN_COLUMN * diagonal.sum(axis=-1, keepdims=True) / bands.n_z)
    by_column = rhs.mean(axis=-1, keepdims=True)
    alone, together = (
        np.maximum(_weighted_power(pull, decay) / known - noise * float(decay.sum()), 0) / known
        for pull, known, noise in [
            (rhs, diagonal, NOISE_SIZE),
            (by_column, in_column, NOISE_SIZE / bands.n_z if bands.n_z > 3 else np.inf),
        ]
    )
    # The solver would find a column's drift last, so it starts from that, without its side lobes.
    power = _weighted_power(by_column, decay)
    share = together * in_column / (power + TINY)
    share[:, :, 1:-1] *= power[:, :, 1:-1] > np.maximum(power[:, :, :-2], power[:, :, 2:])
    amplitudes, size = by_column * share[:, :, None], alone + together
    for steps in STEPS:
        # One harmonic at a time stays in the cache. The slow ones are strong, and get most steps.
        for k in range(min(count, len(steps))):
            prior = usual[:, :, k] + size * float(decay[k] / SPARSITY) + TINY
            start = amplitudes[:, :, k].copy()
            pull = rhs[:, :, k] - bands.split.adjoint(weight * bands.split(start))
            amplitudes[:, :, k] = solve(
                [bands.split], weight, pull, prior, diagonal, start, steps[k]
            )
        size = _weighted_power(amplitudes, decay)
    return amplitudes


def count_harmonics(n_bins: int) -> int:
    """Return how many harmonics of drift can be told from the sample with this many bins."""
    return min(N_HARMONICS, 3 * n_bins // 8)


def harmonics_at(times: np.ndarray, count: int) -> np.ndarray:
    """Return the first harmonics (time, harmonic), as the nearest lines between the knots."""
    return _hats(times) @ _at_knots(count)


def to_knots(amplitudes: np.ndarray) -> np.ndarray:
    """Return the drift (z, knot, x) of `Defects` from `amplitudes` (z, harmonic, x)."""
    knots = Filter(ON_HOST, [_at_knots(amplitudes.shape[1]) / STEP])(amplitudes)
    return np.rint(knots.clip(-32767, 32767, out=knots), out=knots).astype(np.int16)


def _hats(times: np.ndarray) -> np.ndarray:
    return np.maximum(1 - abs(times[:, None] * (N_KNOTS - 1) - np.arange(N_KNOTS)), 0)


@cache
def _at_knots(count: int) -> np.ndarray:
    times = (np.arange(480) + 0.5) / 480
    return np.linalg.lstsq(_hats(times), cosines(count, len(times)).T, rcond=None)[0]


def _weighted_power(harmonics: Array, weights: np.ndarray) -> Array:
    return sum(float(weight) * harmonics[:, :, k] ** 2 for k, weight in enumerate(weights))


def _wide_power(bands: Bands, power: Array, leak: Array, gain: Array) -> Array:
    """Return, for every band, the most power in a wider band that single pixels do not explain."""
    x = bands.x
    finest, *wider = bands.once(
        "spread", lambda: [Filter(bands.ops, [x.from_band(j, x.positions)]) for j in range(x.count)]
    )
    excess = np.maximum(power - leak - WIDE_MARGIN * finest(power) * (gain / gain[:1]), 0)
    return np.maximum(wider[0](excess), wider[-1](excess))
