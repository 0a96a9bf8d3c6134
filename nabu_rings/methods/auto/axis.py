"""Step 2: the axis of rotation, and the seam that measures stripes with no sample in the way.

Views half a turn apart are mirror images but for the stripes, so their difference is
``stripes(x) - stripes(mirror x)``: the odd part of the stripes.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.fft import next_fast_len

from ..backend import Array
from .bands import TINY, power, smooth, split
from .frames import Pairing
from .operations import Operations

LEAST_MATCH = 0.7  # correlation of the edges in two views, for them to count as mirror images
MATCH_OCTAVES = 3  # of blur, for edges to show at a few photons a pixel; more on wide detectors
CHANGE_HANDICAP = 0.1  # a line mirrors itself by chance more easily than it mirrors another
OVERLAP_COST = 0.05  # of the views' energy: a match over a few columns is no evidence
SHIFT_ERROR = 0.05  # pixels by which the two sides of a seam may stay misaligned
NO_AXIS = -1


class Mirror:
    """Each column's mirror image in the axis, for each tile.

    Attributes
    ----------
    twice_axis
        (tile,): a column plus its image, or NO_AXIS.
    paired
        (tile, 1, 1, 1, x): whether the column has an image on the detector.
    """

    def __init__(self, xp: Any, twice_axis: Array, n_x: int) -> None:
        self.xp, self.twice_axis = xp, twice_axis
        x = xp.arange(n_x)
        image = twice_axis[:, None] - x
        paired = (image >= 0) & (image < n_x)
        self._columns = xp.where(paired, image, x)
        self.paired = paired[:, None, None, None]

    def __call__(self, maps: Array) -> Array:
        """`maps` (tile, ..., x) flipped about the axis. Columns without an image stay."""
        out = self.xp.empty(maps.shape, maps.dtype)
        for tile, columns in enumerate(self._columns):
            self.xp.take(maps[tile], columns, axis=-1, out=out[tile])
        return out

    def centred(self, power: Array, leak: Array) -> Array:
        """Bands' power beyond `leak` on both sides of the axis: a tube or a wire, not a stripe.

        A column with no mirror image asks the band two octaves coarser instead.
        """
        xp = self.xp
        excess = xp.maximum(power - leak, 0)
        x_bands = excess.shape[2]
        coarser = xp.take(excess, xp.minimum(xp.arange(x_bands) + 2, x_bands - 1), axis=2)
        return xp.minimum(excess, xp.where(self.paired, self(excess), coarser))


@dataclass
class Seam:
    """Bands of ``stripes(x) - stripes(mirror x)``, their precision, and the axis (tile,) or NaN."""

    odd: Array
    variance: Array
    axis: Array


def find_mirror(ops: Operations, summary: Array, pairings: list[Pairing]) -> tuple[Mirror, Array]:
    """The mirror of each tile of (tile, i, z, x), and the summary indices (tile, 4) of its seam."""
    xp, n_x = ops.xp, summary.shape[-1]
    if not pairings:
        return Mirror(xp, xp.full(len(summary), NO_AXIS), n_x), xp.zeros((len(summary), 4), int)
    matches = [_match(ops, summary, pairing.views) - pairing.handicap for pairing in pairings]
    match = xp.concatenate(matches, axis=1)
    best = match.argmax(axis=1)
    twice_axis = xp.where(match.max(axis=1) > LEAST_MATCH, best % (2 * n_x - 1), NO_AXIS)
    seams = xp.asarray(np.array([pairing.seam for pairing in pairings]))
    return Mirror(xp, twice_axis, n_x), seams[best // (2 * n_x - 1)]


def _match(ops: Operations, summary: Array, views: list[tuple[int, int]]) -> Array:
    """How well the pairs of views mirror each other, for every value of twice the axis."""
    xp, n_x = ops.xp, summary.shape[-1]
    chosen = xp.take(summary, xp.asarray(np.array(views).T.ravel()), axis=1)
    left, middle, right = chosen[..., :-2], chosen[..., 1:-1], chosen[..., 2:]
    low, high = xp.minimum(left, right), xp.maximum(left, right)
    chosen[..., 1:-1] = xp.maximum(low, xp.minimum(high, middle))  # a median, against zingers
    x_octaves = MATCH_OCTAVES + int(max(np.log2(n_x / 1024), 0))
    # Neighbouring rows are alike after the blur, so every other one will do.
    edges = gradient(xp, smooth(ops, chosen, x_octaves, MATCH_OCTAVES))[:, :, ::2]
    front, back = edges[:, : len(views)], edges[:, len(views) :]
    # Stripes can drown a faint sample. The views' difference has none, and mirrors itself too.
    change = front - back
    return xp.maximum(_mirrored(xp, front, -back), _mirrored(xp, change, change) - CHANGE_HANDICAP)


def _mirrored(xp: Any, a: Array, b: Array) -> Array:
    """The correlation of `a` (tile, i, z, x) with `b` flipped about each place for the axis."""
    n_x = a.shape[-1]
    size = next_fast_len(2 * n_x - 1, real=True)
    product = (xp.fft.rfft(a, size) * xp.fft.rfft(b, size)).sum(axis=(1, 2))
    cross = xp.fft.irfft(product, size)[:, : 2 * n_x - 1]
    energy = (a * a + b * b).sum(axis=(1, 2)).astype(np.float64).cumsum(axis=1)
    overlap = xp.concatenate([energy, energy[:, -1:] - energy[:, :-1]], axis=1)
    return 2 * cross / (overlap + OVERLAP_COST * energy[:, -1:] + TINY)


def measure_seam(
    ops: Operations, summary: Array, seam: Array, mirror: Mirror, x_bands: int
) -> Seam:
    xp = ops.xp
    tiles = xp.arange(len(summary))
    front, back, front_rate, back_rate = (summary[tiles, seam[:, i]] for i in range(4))
    back, back_rate = mirror(back), mirror(back_rate)
    slope = gradient(xp, smooth(ops, front + back, 1, 0)) / 2
    motion, jump = front_rate + back_rate, front - back

    # The axis is off by a fraction of a pixel, and the angles may be off by a step: fit both.
    maps = xp.stack([slope, motion, jump], axis=1)
    detail = (smooth(ops, maps, 2, 1) - smooth(ops, maps, 4, 1)) * mirror.paired[:, 0]
    detail = detail.reshape(len(maps), 3, -1).astype(np.float64)
    products = xp.einsum("tip,tkp->tik", detail, detail)[..., None, None]
    (ss, sm, sj), (_, mm, mj) = ([products[:, i, k] for k in range(3)] for i in range(2))
    ss, mm = (1.001 * square + TINY for square in (ss, mm))  # solvable even if nothing moves
    shift = ((sj * mm - mj * sm) / (ss * mm - sm * sm)).astype(np.float32)
    delay = ((mj * ss - sj * sm) / (ss * mm - sm * sm)).astype(np.float32)

    bands = split(ops, jump - shift * slope - delay * motion, x_bands)
    even = (bands + mirror(bands)) / 2  # no stripe can cause it, so it measures the error
    variance = power(ops, even, 3) + power(ops, split(ops, SHIFT_ERROR * slope, x_bands), 1)
    variance = xp.where(mirror.paired, variance + mirror(variance), xp.float32(np.inf))
    axis = (mirror.twice_axis - shift[:, 0, 0].clip(-1, 1)) / 2
    return Seam(bands - even, variance, xp.where(mirror.twice_axis == NO_AXIS, np.nan, axis))


def gradient(xp: Any, maps: Array) -> Array:
    """Central differences along x, and zero at the ends."""
    out = xp.zeros(maps.shape, np.float32)
    out[..., 1:-1] = (maps[..., 2:] - maps[..., :-2]) / 2
    return out
