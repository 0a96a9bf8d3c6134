"""Step 5: one offset a pixel, as the sum of a sparse map for each shape of stripe.

Two things measure the stripes, band by band: the mean over the angles, into which the sample leaks,
and the seam. Each round weighs both by their errors, sets every coefficient's prior variance from
the last round's fit, and solves for the most probable maps.
"""

from functools import partial

import numpy as np

from ..backend import Array
from . import bands
from .axis import NO_AXIS, Mirror, Seam
from .bands import TINY
from .operations import WHOLE_COLUMN, Operations, Shape
from .solver import solve

ROUNDS, STEPS = 6, 12  # of reweighting, and of the solver in each; more change little
LEAK_HARMONICS = 8  # the slowest ones, whose power stands for the sample's in the mean
LEAK_MARGIN = 2  # the sample is stronger in the mean than in those harmonics
CENTRED_MARGIN = 2  # likewise for centred structure, which is measured on what the fit leaves
TALL_MARGIN = 30  # power in the rows' common band beyond this times the others' is a tall feature
LEAST_LEAK = 1e-3  # of the single pixels' variance: no band is trusted without limit
SEAM_ERROR = 0.3  # of the same variance: repaired and drifting pixels spoil the seam

# A feature that moves by less than its width has nearly all its power in the mean, and the rest in
# the first harmonics. So the leak grows by the ratio of these to the others, past what noise gives.
SLOW_HARMONICS, LEAST_STEEPNESS, MOST_STEEPNESS = 2, 1.5, 100
FINE_BANDS = 2  # in these it is a drifting stripe that has such a spectrum

# The first two shapes are narrow: a pixel and a column. The rest are blobs.
N_NARROW = 2
SPARSITY = 3  # a narrow coefficient keeps its own variance only well above the usual level
FIRST_BLOB_VARIANCE = 10  # in units of the error of a blob's measurement: wide open at first
SMALLEST_BLOB_EASE = 1 / 16  # doubles with each size: few large blobs explain more than many small
BLOB_CROWDING = 2  # among other blobs, a blob is measured less well by this times their power

# With no axis, nothing but the mean measures the stripes, so hold back: these shares of the blobs'
# variance and of TALL_MARGIN remain.
BLIND_BLOBS, BLIND_TALL = 0.65, 1 / 3

# For the pixel, column and smallest blob: the band (z, x) that shows its usual level, the margin
# over what is known to be in that band, and the octaves of columns to average over.
LEVELS = [((0, 0), 1, 5), ((-1, 0), 1, 7), ((1, 1), 3, 7)]


def count_x_bands(n_x: int) -> int:
    """Blobs grow with the detector: the widest is about a tenth of it."""
    return max(6 + round(np.log2(n_x / 512)), 4)


def stripe_shapes(x_bands: int) -> tuple[Shape, ...]:
    return ((0, 0), (0, WHOLE_COLUMN), (1, 1), (2, 2), (3, 2), *((j, 3) for j in range(4, x_bands)))


def static_stripes(ops: Operations, binned: Array, seam: Seam, mirror: Mirror) -> Array:
    """Offsets (tile, z, x), from the bins (tile, bin, z, x)."""
    xp = ops.xp
    n_tiles, _, n_z, n_x = binned.shape
    z_bands, x_bands = seam.odd.shape[1:3]
    shapes = stripe_shapes(x_bands)
    energy, gain = map(xp.asarray, bands.responses(shapes, n_z, x_bands))
    share = xp.asarray(bands.shares(z_bands, x_bands))
    ease = xp.asarray(SMALLEST_BLOB_EASE * 2 ** np.arange(len(shapes) - N_NARROW, dtype="f"))
    is_blind = (mirror.twice_axis == NO_AXIS)[:, None, None, None]
    blob_share = xp.where(is_blind, BLIND_BLOBS, 1).astype(np.float32)
    tall_margin = xp.where(is_blind, BLIND_TALL * TALL_MARGIN, TALL_MARGIN).astype(np.float32)
    draw = partial(ops.smooth_each, shapes=shapes)

    def precision(trust: Array) -> Array:
        """How well each coefficient is measured, if the bands are measured as well as `trust`."""
        return draw(ops.mix((share * gain).reshape(len(shapes), -1), trust))

    mean, leak = _mean_and_leak(ops, binned, z_bands, x_bands)
    usual, expected = _usual_levels(ops, mean, leak, gain)
    speckle = usual[:, 0, None, None] * gain[0]
    leak = LEAK_MARGIN * leak + LEAST_LEAK * speckle
    seam_trust = 1 / (seam.variance + SEAM_ERROR * speckle + TINY)
    seam_trust[:, :, 0] = 0  # the finest band needs the axis to better than it is known
    seam_weight = share * seam_trust
    from_seam = seam_weight * seam.odd
    best_trust = 1 / leak
    best_trust[:, :, -1] = 0  # the low-pass rest is the sample
    best_trust += seam_trust

    maps = xp.zeros((n_tiles, len(shapes), n_z, n_x), np.float32)
    for round_ in range(ROUNDS):
        parts = draw(maps)
        blobs = parts[:, N_NARROW:].sum(axis=1)
        unexplained = bands.power(ops, mean - bands.split(ops, parts.sum(axis=1), x_bands))
        if round_ == 0:
            short = xp.maximum(unexplained - expected - leak, 0)[:, :-1].sum(axis=1)
        sample = mirror.centred(unexplained, leak)
        # With no mirror image to ask, what is the same in every row is taken for the sample.
        tall = xp.maximum((unexplained - leak)[:, -1] - tall_margin * short, sample[:, -1])
        sample[:, -1, 1:] = xp.where(mirror.paired[:, 0], sample[:, -1], tall)[:, 1:]
        trust = 1 / (leak + CENTRED_MARGIN * sample)
        trust[:, :, -1] = 0

        alone = precision(trust + seam_trust)
        crowd = speckle + BLOB_CROWDING * bands.power(ops, bands.split(ops, blobs, x_bands), 1)
        amid = precision(best_trust / (1 + best_trust * crowd))[:, N_NARROW:]
        if round_ == 0:
            narrow = energy[:N_NARROW] / alone[:, :N_NARROW]
            wide = FIRST_BLOB_VARIANCE * energy[N_NARROW:] / amid
        else:
            narrow = parts[:, :N_NARROW] ** 2 / (SPARSITY * energy[:N_NARROW])
            wide = ease[:, None, None] * abs(blobs[:, None]) / xp.sqrt(amid)
        prior = usual + xp.concatenate([narrow, blob_share * wide], axis=1) + TINY

        weight = share * trust
        target = draw(ops.merge(weight * mean + from_seam)[:, None])

        def normal(maps: Array, weight: Array = weight) -> Array:
            total = draw(maps).sum(axis=1, keepdims=True)
            return draw(ops.weigh_bands(total, weight, seam_weight, mirror.twice_axis))

        maps = solve(ops, normal, target, prior, alone / energy, maps, STEPS)
    return draw(maps).sum(axis=1)


def _mean_and_leak(
    ops: Operations, binned: Array, z_bands: int, x_bands: int
) -> tuple[Array, Array]:
    """Each band's mean over the angles, and the variance that sample and noise add to it."""
    n_tiles, n_bins, n_z, n_x = binned.shape
    count = min(LEAK_HARMONICS, n_bins // 2)
    mean, slow, fast = ops.xp.zeros((3, n_tiles, z_bands, x_bands, n_z, n_x), np.float32)
    for i, j, harmonics in bands.measure(ops, binned, x_bands, count):
        mean[:, i, j] = harmonics[:, 0]
        slow[:, i, j] = (harmonics[:, 1 : 1 + SLOW_HARMONICS] ** 2).mean(axis=1)
        fast[:, i, j] = (harmonics[:, 1 + SLOW_HARMONICS :] ** 2).mean(axis=1)
    slow, fast = (bands.local_mean(ops, power) + TINY for power in (slow, fast))
    leak = fast + (slow - fast) * (SLOW_HARMONICS / count)
    steepness = (slow / (LEAST_STEEPNESS * fast)).clip(1, MOST_STEEPNESS)
    leak[:, :, FINE_BANDS:] *= steepness[:, :, FINE_BANDS:]
    return mean, leak


def _usual_levels(ops: Operations, mean: Array, leak: Array, gain: Array) -> tuple[Array, Array]:
    """The variance that every coefficient of a shape has, and the bands' power with those."""
    n_tiles, _, _, n_z, n_x = mean.shape
    usual, expected = ops.xp.zeros((n_tiles, len(gain), 1, n_x), np.float32), leak.copy()
    for shape, ((i, j), margin, octaves) in enumerate(LEVELS if n_z > 2 else LEVELS[:N_NARROW]):
        excess = bands.level(ops, mean[:, i, j], margin * expected[:, i, j], octaves)
        usual[:, shape] = excess / gain[shape, i, j]
        expected += usual[:, shape, None, None] * gain[shape]
    return usual, expected
