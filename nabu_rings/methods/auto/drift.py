"""Step 4: stripes that change during the scan, as the first harmonics of each pixel's error."""

import numpy as np

from ..backend import Array
from . import bands
from .axis import Mirror
from .bands import TINY
from .frames import N_HARMONICS
from .operations import Operations
from .solver import solve
from .static import centred

X_BANDS = 4  # drifts are narrow; wider bands are too full of sample to show them
LEAK_MARGIN = 1.5  # the sample is stronger in the first harmonics than in those that measure it
LEVEL_OCTAVES = 5
ROUNDS, STEPS = 2, 10
REACH = 2
DP = 1
DR = 2
DM = 2
DC = 0.3
DK = 10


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
    leak = bands.local_mean(ops, leak, REACH) + TINY
    gain = xp.asarray(bands.responses(((0, 0),), n_z, X_BANDS)[1][0])
    finest = data[:, :, 0, 0].reshape(-1, n_z, n_x)
    usual = bands.level(ops, finest, xp.repeat(leak[:, 0, 0], count, axis=0), LEVEL_OCTAVES)
    usual = usual.reshape(n_tiles, count, 1, n_x) / gain[0, 0]

    variance = LEAK_MARGIN * leak
    # A tube that wobbles on the axis is the same in every row, and shows on both sides.
    expected = leak[:, None, -1] + usual[:, :, None] * gain[-1]
    wobble = centred(ops, bands.power(ops, data[:, :, -1], REACH), expected, mirror)
    variance[:, -1] += wobble.max(axis=1)
    decay = xp.asarray(1 / np.arange(1, count + 1, dtype=np.float32))[:, None, None]
    slow = bands.local_mean(
        ops, (data * data * (decay**DP / (decay**DP).sum())[:, None, None]).sum(axis=1), DR
    )
    rising = xp.maximum(slow - leak - DM * slow[:, :, :1] * (gain / gain[:, :1]), 0)[
        :, :, 1:-1
    ].max(axis=2, keepdims=True)
    variance += xp.minimum(DC * rising, DK * slow)
    weight = xp.asarray(bands.shares(z_bands, X_BANDS)) / variance
    weight[:, :, -1] = 0
    diagonal = (weight * gain).sum(axis=(1, 2))[:, None]
    data *= weight[:, None]
    target = ops.merge(data.reshape(-1, *data.shape[2:])).reshape(n_tiles, count, n_z, n_x)

    def normal(u: Array) -> Array:
        return ops.weigh_bands(u, weight, None, mirror.twice_axis)

    # A pixel's harmonics rise or vanish together, and fall off like those of a jump.
    decay = xp.asarray(1 / np.arange(1, count + 1, dtype=np.float32))[:, None, None]
    u = target / diagonal
    for i in range(ROUNDS):
        own = (u * u * decay).sum(axis=1, keepdims=True) * (decay / 3)
        u = solve(normal, target, usual + own + TINY, diagonal, u if i else None, STEPS)
    return u
