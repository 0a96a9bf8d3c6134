"""Measuring each band along the angles: the stripes, and how much sample is mixed with them.

The problem: the mean over the angles holds the stripes, but the sample leaks into it. The higher
harmonics along the angles hold only sample and noise, so their power tells the size of that leak.
Bins count for less where an edge goes by, and where few photons make them noisy.
"""

from typing import NamedTuple

import numpy as np

from ..backend import Array
from .bands import TINY, Bands
from .filters import Filter
from .sampling import N_BINS, cosines

ENERGY_FLOOR_FACTOR = 4.0  # a bin counts half once it changes this many times more than is usual
ENERGY_REACH = 1  # octaves over which that change is averaged
LEAK_HARMONICS = 8  # the slowest ones, whose power stands for the sample's in the mean

# A feature that moves by less than its width has nearly all its power in the mean, and the rest in
# the first harmonics. So the leak grows by the ratio of these to the others, past what noise gives.
SLOW_HARMONICS, MIN_STEEPNESS, MAX_STEEPNESS = 2, 1.25, 100.0


N_MERGED = N_BINS // 2


def merging(n_bins: int) -> np.ndarray:
    """Return the matrix that merges a full set of bins into half as many, which overlap.

    Their soft borders cancel what only passes by, so the weights find the quiet ones more surely.
    """
    if n_bins < N_BINS:
        return np.eye(n_bins)
    spread = np.eye(n_bins)[np.arange(-1, n_bins + 1).clip(0, n_bins - 1)]
    return (spread[:-3:2] + 3 * spread[1:-2:2] + 3 * spread[2:-1:2] + spread[3::2]) / 8


class Regression(NamedTuple):
    """A weighted line through the bins of each band, and what it leaves.

    `harmonics` (tile, scan, harmonic, x, z) are the first of that, and `power` is the mean square
    of the others.
    """

    mean: Array
    slope: Array
    regressor_variance: Array
    power: Array
    harmonics: Array


class Regressor(NamedTuple):
    """Maps (tile, scan, bin, ...) to regress the bins on, and the filter to their bands."""

    maps: Array
    to_bands: Filter


def regress(
    bands: Bands, bins: Array, n_kept: int, count: int, regressor: Regressor | None = None
) -> Regression:
    """Fit the bins (tile, scan, bin, x, z) in every band, with `count` harmonics of the rest."""
    ops, n_bins = bands.ops, bins.shape[2]
    # Merging has weakened the faster harmonics.
    gains = np.cos(np.pi / (2 * n_bins) * np.arange(1, count + 1)) ** (2 * (n_bins == N_MERGED))
    basis = bands.once(
        (count, n_bins), lambda: bands.constant(cosines(count, n_bins) / gains[:, None])
    )
    blur = bands.once(
        "energy", lambda: Filter(ops, [bands.x.blur_bands(lambda j: j + ENERGY_REACH)])
    )
    maps, sample = regressor or (None, bands.split)
    tables = bands.split.tables, blur.tables, sample.tables
    found = ops.regress(*tables, bins, maps, ENERGY_FLOOR_FACTOR, basis, n_kept)
    mean, slope, variance, power = (found[:, :, i] for i in range(4))
    return Regression(mean, slope, variance, power / (count - n_kept), found[:, :, 4:])


class Measured(NamedTuple):
    """The regression of each band, and the variances that sample and noise add to it.

    `leak` is that of the mean, and `line_leak` is what remains of it once the line is taken out.
    `change` is the power of the slowest changes with the angle, over that of the faster ones.
    """

    line: Regression
    leak: Array
    line_leak: Array
    change: Array


def measure(
    bands: Bands, bins: Array, first_slow_band: int, regressor: Regressor | None = None
) -> Measured:
    """Measure the bands. In those before `first_slow_band`, a slow change is a drifting stripe."""
    count = min(LEAK_HARMONICS, bins.shape[2] // 8 * 4)
    line = regress(bands, bins, SLOW_HARMONICS, count, regressor)
    fast = bands.local_mean(line.power) + TINY

    def leak_with(slow: Array) -> Array:
        slow = bands.local_mean(slow)
        steepness = np.minimum(slow / (MIN_STEEPNESS * fast), MAX_STEEPNESS)
        leak = fast + (slow - fast) * (SLOW_HARMONICS / count)
        return leak * np.maximum(steepness * bands.from_octave(first_slow_band), 1)

    slow = (line.harmonics**2).sum(axis=2) / SLOW_HARMONICS
    leak = line_leak = leak_with(slow)
    if regressor is not None:
        slow += line.slope**2 * line.regressor_variance / SLOW_HARMONICS
        leak = leak_with(slow)
    return Measured(line, leak, line_leak, slow / fast)


def pooled(values: Array) -> Array:
    """Sum over the scans, which are axis 1."""
    return values if values.shape[1] == 1 else values.sum(axis=1, keepdims=True)


def redundancy(bands: Bands, values: Array, variances: Array) -> Array:
    """Return by how much to raise the variances of several scans, because their errors agree.

    Scans of like samples differ by less than their variances, and then count as one.
    """
    if (n_scans := values.shape[1]) == 1:
        return 1.0
    scatter = pooled(bands.power(values - combined(values, variances)[0]) / variances)
    return n_scans - np.minimum(scatter, n_scans - 1)


def combined(values: Array, variances: Array) -> tuple[Array, Array]:
    """Return the best estimate from all scans, and its variance."""
    if values.shape[1] == 1:
        return values, variances
    variance = 1 / pooled(1 / variances)
    return pooled(values / variances) * variance, variance
