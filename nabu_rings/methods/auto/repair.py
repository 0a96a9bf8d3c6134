"""Repairs: pixels that are replaced by a weighted sum of others, in every frame."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .dark_regions import nearest

MAX_ROWS_AWAY = 4  # from which a repair may draw
REACH_Z, REACH_X = 1, 4  # a single pixel is predicted from 3 x 9
NEIGHBOURS = np.mgrid[-REACH_Z : REACH_Z + 1, -REACH_X : REACH_X + 1].reshape(2, -1).T
ITSELF = len(NEIGHBOURS) // 2
TRAINING_COLUMNS = 128  # about this many columns train the prediction
RIDGE = 1e-7  # of the covariance's trace: keeps the fit solvable on featureless data


class Repairs(NamedTuple):
    """Pixel ``pixels[i]`` becomes the sum of the `sources` in ``starts[i]:starts[i + 1]``.

    Pixels and sources are (row, column). No repaired pixel is a source, except of itself.
    """

    pixels: np.ndarray
    starts: np.ndarray
    sources: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, pixels: Any, starts: Any, sources: Any, weights: Any) -> "Repairs":
        whole = (np.ascontiguousarray(each, np.int32) for each in (pixels, starts, sources))
        return cls(*whole, np.ascontiguousarray(weights, np.float32))  # type: ignore[call-arg]

    @classmethod
    def from_table(cls, pixels: np.ndarray, sources: np.ndarray, weights: np.ndarray) -> "Repairs":
        """Make them from `sources` (pixel, k, 2) and `weights` (pixel, k), which may be zero."""
        used = weights != 0
        return cls.of(pixels, np.r_[0, used.sum(axis=1).cumsum()], sources[used], weights[used])

    @classmethod
    def joined(cls, parts: Sequence["Repairs"]) -> "Repairs":
        parts = [cls.of(np.empty((0, 2)), [0], np.empty((0, 2)), []), *parts]
        counts = np.concatenate([np.diff(part.starts) for part in parts])
        pixels, _, sources, weights = map(np.concatenate, zip(*parts, strict=True))
        return cls.of(pixels, np.r_[0, counts.cumsum()], sources, weights)

    def mask(self, shape: tuple[int, ...]) -> np.ndarray:
        """Return the repaired pixels of a detector."""
        mask = np.zeros(shape, bool)
        mask[tuple(self.pixels.T)] = True
        return mask

    def fits(self, shape: tuple[int, int]) -> bool:
        """Return whether the arrays fit together, and name only pixels of this detector."""
        places, counts = np.concatenate([self.pixels, self.sources]), np.diff(self.starts)
        return bool(
            np.all((places >= 0) & (places < shape))
            and places.shape[1:] == (2,)
            and len(counts) == len(self.pixels)
            and self.starts[0] == 0
            and np.all(counts >= 0)
            and self.starts[-1] == len(self.sources) == len(self.weights)
            and np.isfinite(self.weights).all()
        )

    def where(self, is_kept: np.ndarray) -> "Repairs":
        """Return the repairs of some of the pixels."""
        counts = np.diff(self.starts)[is_kept]
        starts = np.r_[0, counts.cumsum()]
        terms = np.repeat(self.starts[:-1][is_kept] - starts[:-1], counts) + np.arange(starts[-1])
        return Repairs.of(self.pixels[is_kept], starts, self.sources[terms], self.weights[terms])

    def moved(self, rows: int) -> "Repairs":
        by = np.array([rows, 0], np.int32)
        return self._replace(pixels=self.pixels + by, sources=self.sources + by)

    def for_rows(self, start: int, stop: int, excluded: np.ndarray) -> "Repairs":
        """Return the repairs of these rows, counted from `start`. `excluded` is their mask."""
        own = self.where((self.pixels[:, 0] >= start) & (self.pixels[:, 0] < stop)).moved(-start)
        is_lost = (own.sources[:, 0] < 0) | (own.sources[:, 0] >= stop - start)
        return own._redone(is_lost, np.zeros_like(excluded), excluded)

    def with_more(self, bad: np.ndarray, avoided: np.ndarray, excluded: np.ndarray) -> "Repairs":
        """Return the repairs with the `bad` pixels interpolated. None draws on those `avoided`."""
        is_lost = (bad | avoided)[tuple(self.sources.T)]
        return self._redone(is_lost, bad & ~self.mask(bad.shape), excluded)

    def _redone(self, is_lost: np.ndarray, holes: np.ndarray, excluded: np.ndarray) -> "Repairs":
        """Interpolate the `holes`, and the pixels of which a source `is_lost`."""
        if not (is_lost.any() or holes.any()):
            return self
        is_broken = np.diff(np.r_[0, is_lost.cumsum()][self.starts]) > 0
        is_good = ~(self.mask(holes.shape) | holes | excluded)
        holes = holes | self.where(is_broken).mask(holes.shape)
        return Repairs.joined([self.where(~is_broken), interpolation(holes, is_good)])

    def sums(self, values: np.ndarray) -> np.ndarray:
        """Return the repaired values (pixel, k) from the `values` (source, k) of the sources."""
        return np.add.reduceat(self.weights[:, None] * values, self.starts[:-1])


def interpolation(holes: np.ndarray, is_good: np.ndarray) -> Repairs:
    """Plan to interpolate the pixels of the mask `holes`, in row-major order.

    A straight line joins the good pixels at the left and right of each. The nearest good rows
    above and below add how they differ from their own such line, the more the nearer they are.
    """
    (n_z, n_x), (z, x) = holes.shape, np.nonzero(holes)
    rows, row = np.unique(z, return_inverse=True)
    left, right = (side[row, x] for side in nearest(is_good[rows]))
    has_left, has_right = left >= 0, right < n_x
    share = np.where(has_left & has_right, (x - left) / (right - left), has_right)
    left, right = np.where(has_left, left, x), np.where(has_right, right, x)
    sources, weights, closeness = [(z, left), (z, right)], [1 - share, share], []
    for away in np.outer((-1, 1), np.arange(1, MAX_ROWS_AWAY + 1)):
        at = (z[:, None] + away).clip(0, n_z - 1)
        is_usable = (
            is_good[at, x[:, None]] & is_good[at, left[:, None]] & is_good[at, right[:, None]]
        )
        first = is_usable.argmax(axis=1)
        closeness.append(is_usable.any(axis=1) / (first + 1))
        at = (z + away[first]).clip(0, n_z - 1)
        sources += [(at, x), (at, left), (at, right)]
    along_x = 1 / np.maximum(x - left, 1) + 1 / np.maximum(right - x, 1)
    for near in closeness:
        weight = near / (sum(closeness) + along_x)
        weights += [weight, -weight * (1 - share), -weight * share]
    return Repairs.from_table(np.c_[z, x], np.transpose(sources, (2, 0, 1)), np.transpose(weights))


def neighbour_covariance(differences: np.ndarray, unusable: np.ndarray) -> np.ndarray:
    """Sum the products of 3 x 9 neighbours in `differences` (z, i, x) of frames.

    Static stripes cancel in those. Neighbourhoods with an `unusable` pixel (z, x) are left out.
    """
    chosen = np.zeros_like(unusable)
    chosen[:, :: -(-unusable.shape[1] // TRAINING_COLUMNS)] = True
    z, x, _ = _neighbours(unusable, np.argwhere(chosen))
    valid = ~unusable[z, x].any(axis=1)
    examples = differences.swapaxes(0, 1)[:, z[valid], x[valid]].reshape(-1, len(NEIGHBOURS))
    examples = examples.T.astype(np.float64, order="C")
    return np.einsum("ip,kp->ik", examples, examples)


def prediction(
    bad: np.ndarray, unusable: np.ndarray, covariance: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the sources (bad, 27, 2) and weights (bad, 27) that best predict each bad pixel."""
    z, x, good = _neighbours(unusable, np.argwhere(bad))
    identity = np.eye(len(NEIGHBOURS))
    # Adding one to every entry stands for an unknown common level: the weights then sum to one.
    covariance = covariance / (np.trace(covariance) + 1e-12) + 1 + RIDGE * identity
    good[:, ITSELF] = ~good.any(axis=1)  # with no good neighbour a pixel stays as it is
    codes = good @ (1 << np.arange(len(NEIGHBOURS)))
    _, first, which = np.unique(codes, return_index=True, return_inverse=True)
    use = good[first, :, None]
    among_used = covariance * use * use.swapaxes(1, 2) + identity * ~use
    weights = np.linalg.solve(among_used, covariance[:, ITSELF, None] * use)[:, :, 0] * use[:, :, 0]
    weights /= weights.sum(axis=1, keepdims=True)
    return np.stack([z, x], axis=2), weights[which]


def _neighbours(unusable: np.ndarray, pixels: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the neighbourhoods of some pixels, clipped to the mask, and which of them are good."""
    z, x = np.moveaxis(pixels[:, None] + NEIGHBOURS, 2, 0)
    near_z, near_x = z.clip(0, len(unusable) - 1), x.clip(0, unusable.shape[1] - 1)
    return near_z, near_x, (z == near_z) & (x == near_x) & ~unusable[near_z, near_x]
