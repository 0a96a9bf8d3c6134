"""Step 5: one offset a pixel, as the sum of a sparse map for each shape of stripe."""

import numpy as np

from ..backend import Array
from . import bands
from .axis import Mirror, Seam
from .bands import TINY
from .operations import WHOLE_COLUMN, Operations
from .solver import solve

REACH = 2
HALF = 0
NH = 8
ROUNDS, STEPS = 6, 12
XB = 0
XS = 1
KZ = 30
LD = 0
LM = 2
CM = 2
EASE = 1 / 16
EG = 2
W0 = 10
NU = 3
OS = 0.3
BP = 2
COV = 9
TALL = 1
TALLZ = 1
M2 = 3
LW = 5
LR = 2


def count_x_bands(n_x: int) -> int:
    return 6 + XB + max(round(np.log2(n_x / 512)), 0)


def centred(ops: Operations, power: Array, leak: Array, mirror: Mirror) -> Array:
    """Unexplained power on both sides of the axis: a tube or a wire, rather than a stripe."""
    xp = ops.xp
    excess = xp.maximum(power - leak, 0)
    x_bands = excess.shape[2]
    coarser = xp.take(excess, xp.minimum(xp.arange(x_bands) + 2, x_bands - 1), axis=2)
    return xp.minimum(excess, xp.where(mirror.paired, mirror(excess), coarser))


def static_stripes(ops: Operations, binned: Array, seam: Seam, mirror: Mirror) -> Array:
    xp = ops.xp
    if HALF and binned.shape[1] == 32:
        binned = (binned[:, ::2] + binned[:, 1::2]) / 2
    n_tiles, n_bins, n_z, n_x = binned.shape
    z_bands, x_bands = seam.odd.shape[1:3]
    shapes = (
        (0, 0),
        (0, WHOLE_COLUMN),
        (1, 1),
        (2, 2),
        (3, 2),
        *((j, 3) for j in range(4, x_bands - 1 + XS)),
    )
    ease = xp.asarray(EASE * EG ** np.arange(len(shapes) - 2, dtype="f")[:, None, None])
    decay = np.arange(1, min(NH, n_bins // 2) + 1, dtype="f")[:, None, None] ** -LD
    decay = xp.asarray(decay / decay.sum())
    mean, leak = xp.zeros((2, *seam.odd.shape), np.float32)
    for i, j, harmonics in bands.measure(ops, binned, x_bands, min(NH, n_bins // 2)):
        mean[:, i, j] = harmonics[:, 0]
        leak[:, i, j] = (harmonics[:, 1:] ** 2 * decay).sum(axis=1)
    leak = bands.local_mean(ops, leak, LR) + TINY
    energy, gain = map(xp.asarray, bands.responses(shapes, n_z, x_bands))
    share = xp.asarray(bands.shares(z_bands, x_bands))
    u = xp.zeros((n_tiles, len(shapes), n_z, n_x), np.float32)
    usual, known = xp.zeros((n_tiles, len(shapes), 1, n_x), np.float32), leak.copy()
    for s, (i, j), margin, width in [(0, (0, 0), 1, LW), (1, (-1, 0), 1, 7), (2, (1, 1), M2, 7)]:
        if s < 2 or n_z > 2:
            usual[:, s] = (
                bands.level(ops, mean[:, i, j], margin * known[:, i, j], width) / gain[s, i, j]
            )
            known += usual[:, s, None, None] * gain[s]
    speckle = usual[:, 0, None, None] * gain[0]
    leak, odd_trust = LM * leak + 1e-3 * speckle, 1 / (seam.variance + OS * speckle + TINY)
    odd_trust[:, :, 0] = 0
    table = (share * gain).reshape(len(shapes), -1)

    def draw(u):
        return ops.smooth_each(u, shapes)

    def precision(trust):
        return draw((table @ trust.reshape(n_tiles, z_bands * x_bands, -1)).reshape(u.shape))

    odd_weight = share * odd_trust
    for step in range(ROUNDS):
        parts = draw(u)
        blobs, residual = (
            parts[:, 2:].sum(axis=1),
            mean - bands.split(ops, parts.sum(axis=1), x_bands),
        )
        power = bands.power(ops, residual, REACH)
        sample = centred(ops, power, leak, mirror)
        if COV < 9:
            cov = xp.maximum(bands.local_mean(ops, residual * mirror(residual), REACH) - leak, 0)
            sample[:, :, COV:] = xp.where(mirror.paired, xp.minimum(sample, cov), sample)[
                :, :, COV:
            ]
        if step == 0:
            shaped = KZ * xp.maximum(power - known - leak, 0)[:, :-1].sum(axis=1, keepdims=True)
        sample[:, -1:, TALL:] = xp.where(
            mirror.paired, sample, xp.maximum(power - leak - shaped, sample)
        )[:, -1:, TALL:]
        trust = 1 / (leak + CM * sample)
        trust[:, :, -1] = 0
        alone = precision(trust + odd_trust)
        both = odd_trust + (trust > 0) / leak
        both /= 1 + both * (speckle + BP * bands.power(ops, bands.split(ops, blobs, x_bands), 1))
        amid = precision(both)
        if step == 0:
            narrow, wide = energy / alone, W0 * energy[2:] / amid[:, 2:]
        else:
            narrow, wide = parts**2 / energy / NU, ease * abs(blobs[:, None]) / xp.sqrt(amid[:, 2:])
        prior = usual + xp.concatenate([narrow[:, :2], wide], axis=1) + TINY
        weight = share * trust
        target = draw(ops.merge(weight * mean + odd_weight * seam.odd)[:, None])

        def normal(u, weight=weight):
            total = draw(u).sum(axis=1, keepdims=True)
            return draw(ops.weigh_bands(total, weight, odd_weight, mirror.twice_axis))

        u = solve(normal, target, prior, alone / energy, u, STEPS)
    return draw(u).sum(axis=1)
