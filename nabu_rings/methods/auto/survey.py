"""The one look at every value: it reduces each sinogram to its summary, and finds bad pixels."""

from dataclasses import dataclass

import numpy as np

from ..backend import Array
from .frames import N_HARMONICS, Frames
from .operations import Operations, SparseRows
from .repair import ERRATIC_QUANTILE, find_bad_pixels, ranked

# Zingers must not pass for stripes. A value counts as at most this many times its pixel's noise
# beyond its two neighbours: those along the angles in a bin, and those along x in the other sums.
SPIKE = 2


@dataclass
class Survey:
    """What is known so far of some consecutive rows.

    Attributes
    ----------
    summary
        (z, i, x): the sums of frames that `Frames` chose.
    bad
        (z, x), on the host: the pixels to repair.
    stripes, repaired
        As in `Fit`: the weighted sum over the tiles that have been fitted.
    """

    summary: Array
    bad: np.ndarray
    stripes: Array
    repaired: Array

    def followed_by(self, ops: Operations, more: "Survey") -> "Survey":
        join = ops.xp.concatenate
        return Survey(
            join([self.summary, more.summary]),
            np.concatenate([self.bad, more.bad]),
            join([self.stripes, more.stripes]),
            join([self.repaired, more.repaired]),
        )

    def pixels_of(self, rows: slice) -> slice:
        """Where the bad pixels of `rows` are in `repaired`."""
        return slice(int(self.bad[: rows.start].sum()), int(self.bad[: rows.stop].sum()))

    def from_row(self, z: int) -> "Survey":
        pixels = self.pixels_of(slice(z, None))
        return Survey(self.summary[z:], self.bad[z:], self.stripes[z:], self.repaired[pixels])


def measure_noise(ops: Operations, frames: Frames, rows: Array) -> Array:
    """Each pixel's noise, (z, x). It is not finite if any of the pixel's values is not."""
    xp = ops.xp
    by_bin = ops.bin_roughness(rows, xp.asarray(frames.order), xp.asarray(frames.edges))
    ceiling = ranked(xp, by_bin.swapaxes(1, 2), ERRATIC_QUANTILE)  # a few zingers are not noise
    return xp.minimum(by_bin, ceiling[:, None]).mean(axis=1) ** 2 + 0 * by_bin.sum(axis=1)


def survey(ops: Operations, frames: Frames, rows: Array, noise: Array) -> Survey:
    xp, (n_z, n_angles, n_x) = ops.xp, rows.shape
    binned = ops.bin_frames(rows, xp.asarray(frames.order), xp.asarray(frames.edges), SPIKE * noise)
    sums = ops.combine_frames(rows, SparseRows(*map(xp.asarray, frames.matrix)))

    # A stripe is a spike along x too, so look for zingers in what is left without the mean.
    level = xp.asarray(frames.summary_basis[frames.n_bins :, :1])
    moving = sums - level * binned.mean(axis=1, keepdims=True)
    left, middle, right = moving[..., :-2], moving[..., 1:-1], moving[..., 2:]
    slack = SPIKE * noise[:, None, 1:-1]
    low, high = xp.minimum(left, right) - slack, xp.maximum(left, right) + slack
    sums[..., 1:-1] += xp.minimum(xp.maximum(middle, low), high) - middle

    bad = ops.to_host(find_bad_pixels(ops, binned, noise))
    return Survey(
        xp.concatenate([binned, sums], axis=1),
        bad,
        xp.zeros((n_z, 1 + N_HARMONICS, n_x), np.float32),
        xp.zeros((int(bad.sum()), n_angles), np.float32),
    )
