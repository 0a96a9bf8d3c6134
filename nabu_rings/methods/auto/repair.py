"""Step 1: pixels that are stuck, noisy or erratic are predicted from their neighbours."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..backend import Array
from .bands import TINY, smooth
from .operations import Operations

NOISE_WINDOW = 15  # columns whose median noise a pixel is compared with
NOISE_SPREADS = 7.5  # times the row's median deviation: five standard deviations
LEAST_NOISE_RATIO = 0.4  # as a logarithm. Noise within a factor 1.5 of its neighbours' is sound
ERRATIC_QUANTILE = 0.85  # of the bins: an erratic pixel is off for a good part of the scan
SWING_OVER_NEIGHBOURS = 4  # an edge of the sample swings its neighbours too
SWING_OVER_NOISE = 1.5
LEAST_SWING = 1e-4  # in attenuation, for data without noise
MOST_BAD = 1 / 8  # of a row. Past this the pattern is the data's, and it bounds the memory

REACH_Z, REACH_X = 1, 4  # the neighbourhood is 3 x 9
N_NEIGHBOURS = (2 * REACH_Z + 1) * (2 * REACH_X + 1)
ITSELF = N_NEIGHBOURS // 2
LESSON_COLUMNS = 256  # about this many columns of a tile teach the prediction
RIDGE = 1e-7  # of the covariance's trace: keeps the fit solvable on featureless data


@dataclass
class Repair:
    """Pixel i becomes the sum of ``weights[i]`` times the pixels ``(z[i], x[i])``."""

    z: Array
    x: Array
    weights: Array

    def predict(self, ops: Operations, rows: Array) -> Array:
        """The new values of the pixels of `rows` (z, any, x), as (pixel, any)."""
        return ops.predict_pixels(rows, self.z, self.x, self.weights)

    def apply(self, ops: Operations, rows: Array) -> None:
        rows[self.z[:, ITSELF], :, self.x[:, ITSELF]] = self.predict(ops, rows)


def find_bad_pixels(ops: Operations, binned: Array, noise: Array) -> Array:
    """A mask (z, x), from the bins (z, bin, x) and each pixel's noise. Rows do not interact."""
    xp = ops.xp
    n_x = binned.shape[2]
    # Photon noise in attenuation goes as 1 / sqrt(transmission): take that out.
    least = binned.min(axis=1)
    transmission = xp.log(xp.exp(least[:, None] - binned).mean(axis=1)) - least
    unusual = xp.log(noise + TINY) + transmission / 2
    reach = NOISE_WINDOW // 2
    unusual = abs(unusual - ranked(xp, _beside(xp, unusual, range(-reach, reach + 1)), 0.5))
    usual = NOISE_SPREADS * ranked(xp, unusual, 0.5)[:, None]
    excess = unusual / xp.maximum(usual, LEAST_NOISE_RATIO)

    fine = xp.ascontiguousarray((binned - smooth(ops, binned, 1, 0)).swapaxes(1, 2))
    swing = ranked(xp, abs(fine - ranked(xp, fine, 0.5)[..., None]), ERRATIC_QUANTILE)
    around = _beside(xp, swing, (-3, -2, 2, 3)).max(axis=-1)
    limit = xp.maximum(SWING_OVER_NEIGHBOURS * around, SWING_OVER_NOISE * noise + LEAST_SWING)
    is_peak = swing >= _beside(xp, swing, (-1, 1)).max(axis=-1)
    excess = xp.maximum(excess, is_peak * swing / limit)
    cap = xp.sort(excess, axis=-1)[:, n_x - 1 - int(MOST_BAD * n_x), None]
    return excess > xp.maximum(cap, 1)


def plan_repair(ops: Operations, bad: np.ndarray, lessons: Array) -> Repair:
    """The best linear prediction of each pixel of the host mask `bad` from its good neighbours.

    It is learnt on the tile's `lessons` (z, i, x): differences of frames, which have no stripes.
    """
    xp = ops.xp
    z, x, good = _neighbours(bad, *np.nonzero(bad))
    taught = np.zeros_like(bad)
    taught[:, :: -(-bad.shape[1] // LESSON_COLUMNS)] = True
    lesson_z, lesson_x, _ = _neighbours(bad, *np.nonzero(taught))
    sound = ~bad[lesson_z, lesson_x].any(axis=1)
    examples = lessons[xp.asarray(lesson_z[sound]), :, xp.asarray(lesson_x[sound])]
    examples = examples.swapaxes(1, 2).reshape(-1, N_NEIGHBOURS).astype(np.float64)
    covariance, identity = xp.einsum("pi,pk->ik", examples, examples), xp.eye(N_NEIGHBOURS)
    # Adding one to every entry stands for an unknown common level: the weights then sum to one.
    covariance = covariance / (xp.trace(covariance) + TINY) + 1 + RIDGE * identity

    good[:, ITSELF] = ~good.any(axis=1)  # with no good neighbour a pixel stays as it is
    use = xp.asarray(good)[:, :, None]
    among_used = covariance * use * use.swapaxes(1, 2) + identity * ~use
    weights = xp.linalg.solve(among_used, covariance[:, ITSELF, None] * use)[:, :, 0]
    weights /= weights.sum(axis=1, keepdims=True)
    return Repair(xp.asarray(z), xp.asarray(x), xp.ascontiguousarray(weights, np.float32))


def _neighbours(bad: np.ndarray, z: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, ...]:
    """The neighbourhoods of some pixels, clipped to the tile, and which neighbours are good."""
    dz, dx = np.mgrid[-REACH_Z : REACH_Z + 1, -REACH_X : REACH_X + 1].reshape(2, -1)
    z, x = z[:, None] + dz, x[:, None] + dx
    near_z, near_x = z.clip(0, len(bad) - 1), x.clip(0, bad.shape[1] - 1)
    good = (z == near_z) & (x == near_x) & ~bad[near_z, near_x]
    return near_z.astype(np.int32), near_x.astype(np.int32), good


def _beside(xp: Any, values: Array, offsets: Any) -> Array:
    """The values at some offsets along x, on a new last axis. Borders are mirrored."""
    last = values.shape[-1] - 1
    columns = last - abs(last - abs(np.arange(last + 1)[:, None] + np.array(offsets)))
    return xp.take(values, xp.asarray(columns), axis=-1)


def ranked(xp: Any, values: Array, quantile: float) -> Array:
    """The value nearest a quantile, along the last axis. Sorting is far quicker than `quantile`."""
    return xp.sort(values, axis=-1)[..., round(quantile * (values.shape[-1] - 1))]
