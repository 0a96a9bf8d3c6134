"""Step 4: stripes that change during the scan, as the first harmonics of each pixel's error."""

import numpy as np

from ..backend import Array
from . import bands
from .axis import Mirror
from .bands import TINY
from .frames import N_HARMONICS
from .operations import Operations
from .solver import solve

X_BANDS = 4  # drifts are narrow; wider bands are too full of sample to show them
LEAK_MARGIN = 1.5  # the sample is stronger in the first harmonics than in those that measure it
LEVEL_OCTAVES = 5  # of columns, over which the usual drift is measured
ROUNDS, STEPS = 2, 10  # of reweighting, and of the solver in each
SPARSITY = 3  # a pixel keeps its own variance only well above the usual level

# Slow sample near the axis is wider than a pixel. Power in the wider bands beyond this times what
# the finest band predicts is sample. That share of it counts as error in every band, up to that
# many times the band's own power.
WIDE_MARGIN, WIDE_SHARE, MOST_WIDE = 2, 0.3, 10


def drifting_stripes(ops: Operations, binned: Array, mirror: Mirror) -> Array:
    """Amplitudes (tile, harmonic, z, x), from the bins (tile, bin, z, x)."""
    xp = ops.xp
    n_tiles, n_bins, n_z, n_x = binned.shape
    count, z_bands = min(N_HARMONICS, 3 * n_bins // 8), bands.count_z_bands(n_z)
    data = xp.zeros((n_tiles, count, z_bands, X_BANDS, n_z, n_x), np.float32)
    leak = xp.zeros((n_tiles, z_bands, X_BANDS, n_z, n_x), np.float32)
    for i, j, harmonics in bands.measure(ops, binned, X_BANDS, 2 * count):
        data[:, :, i, j] = harmonics[:, 1 : 1 + count]
        leak[:, i, j] = (harmonics[:, 1 + count :] ** 2).mean(axis=1)
    leak = bands.local_mean(ops, leak) + TINY
    gain = xp.asarray(bands.responses(((0, 0),), n_z, X_BANDS)[1][0])
    finest = data[:, :, 0, 0].reshape(-1, n_z, n_x)
    usual = bands.level(ops, finest, xp.repeat(leak[:, 0, 0], count, axis=0), LEVEL_OCTAVES)
    usual = usual.reshape(n_tiles, count, 1, n_x) / gain[0, 0]

    variance = LEAK_MARGIN * leak
    # A tube that wobbles on the axis is the same in every row, and shows on both sides.
    expected = leak[:, None, -1] + usual[:, :, None] * gain[-1]
    wobble = mirror.centred(bands.power(ops, data[:, :, -1]), expected)
    variance[:, -1] += wobble.max(axis=1)
    # A pixel's harmonics rise or vanish together, and fall off like those of a jump.
    decay = xp.asarray(1 / np.arange(1, count + 1, dtype=np.float32))
    slow = xp.einsum("k,tkp->tp", decay / decay.sum(), (data * data).reshape(n_tiles, count, -1))
    slow = bands.local_mean(ops, slow.reshape(leak.shape))
    wide = slow - leak - WIDE_MARGIN * slow[:, :, :1] * (gain / gain[:, :1])
    wide = xp.maximum(wide[:, :, 1:-1], 0).max(axis=2, keepdims=True)
    variance += xp.minimum(WIDE_SHARE * wide, MOST_WIDE * slow)

    weight = xp.asarray(bands.shares(z_bands, X_BANDS)) / variance
    weight[:, :, -1] = 0  # the low-pass rest is the sample
    diagonal = (weight * gain).sum(axis=(1, 2))[:, None]
    data *= weight[:, None]
    target = ops.merge(data.reshape(-1, *data.shape[2:])).reshape(n_tiles, count, n_z, n_x)

    def normal(amplitudes: Array) -> Array:
        return ops.weigh_bands(amplitudes, weight, None, mirror.twice_axis)

    amplitudes, decay = target / diagonal, decay[:, None, None]
    for round_ in range(ROUNDS):
        own = (amplitudes**2 * decay).sum(axis=1, keepdims=True) * (decay / SPARSITY)
        start = amplitudes if round_ else None
        amplitudes = solve(ops, normal, target, usual + own + TINY, diagonal, start, STEPS)
    return amplitudes
