"""What the angles say: the order of the frames, their bins, and which of them face each other.

The method never looks at single frames again after one pass, which reduces each sinogram to a few
dozen weighted sums of frames: its summary. This module chooses the weights.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from ...errors import OptionError
from .operations import SparseRows

N_BINS = 32  # enough to follow a drift, few enough for the maps to be small
N_HARMONICS = 12  # of a drift; as many again tell how much sample leaks into them
N_LESSONS = 6  # differences of distant frames, from which the pixel repair learns
SEAM_FRAMES = 3  # on each side of a seam, to fit a line through
WIDEST_GAP = 4  # in angular steps: views further apart than this do not face each other
VIEW_PAIRS = 4  # of a scan past half a turn, to find the axis on
LEAST_SPAN = 7.0  # degrees. Less is no scan: zeros for "unknown", or radians

Weights = dict[int, float]  # by the frame's rank in angle


@dataclass
class Pairing:
    """A way in which the scan may see the sample from opposite sides. All are summary indices.

    Attributes
    ----------
    views
        Pairs that are mirror images, on which to look for the axis.
    seam
        A pair of mirror images with as little noise as can be had, then their rates of change.
    handicap
        Taken from its match when it competes with other pairings.
    """

    views: list[tuple[int, int]]
    seam: tuple[int, int, int, int]
    handicap: float = 0


class Frames:
    """The summary's weights for a scan. Its first `n_bins` entries are the bins, in angle order."""

    def __init__(self, n_angles: int, angles: np.ndarray | None) -> None:
        self.order, degrees = _sorted(n_angles, angles)
        self._sums: list[Weights] = []
        self.n_bins = min(N_BINS, n_angles)
        self.edges = np.linspace(0, n_angles, self.n_bins + 1).astype(np.int32)
        spread = np.linspace(0, n_angles - 1, N_LESSONS + 1).astype(int)
        self.lessons = [self._add(_total({a: -1}, {b: 1})) for a, b in pairwise(spread)]
        if degrees is None:  # the usual scans: half a turn and a whole one, in even steps
            steps = np.arange(n_angles) / n_angles
            self.pairings = self._pairings(180 * steps) + self._pairings(360 * steps)[:1]
        else:
            self.pairings = self._pairings(degrees)

        # Constant, then the slowest cosines over the scan, in the order of the frames as given.
        self.basis = np.zeros((n_angles, 1 + N_HARMONICS), np.float32)
        self.basis[self.order, 0] = 1
        self.basis[self.order, 1:] = cosines(N_HARMONICS, n_angles).T
        self.matrix = SparseRows(
            np.cumsum([0, *map(len, self._sums)], dtype=np.int32),
            self.order[[rank for weights in self._sums for rank in weights]],
            np.array([w for weights in self._sums for w in weights.values()], np.float32),
        )
        terms = self.matrix.weights[:, None] * self.basis[self.matrix.frames]
        binned = np.add.reduceat(self.basis[self.order], self.edges[:-1])
        binned /= np.diff(self.edges)[:, None]
        self.summary_basis = np.r_[binned, np.add.reduceat(terms, self.matrix.starts[:-1])]

    def _add(self, weights: Weights) -> int:
        self._sums.append(weights)
        return self.n_bins + len(self._sums) - 1

    def _pairings(self, degrees: np.ndarray) -> list[Pairing]:
        step = np.median(np.diff(np.unique(degrees)))
        after = np.searchsorted(degrees, degrees + 180).clip(1, len(degrees) - 1)
        gap = degrees[after] - degrees[after - 1]
        facing = np.flatnonzero(
            (degrees + 180 <= degrees[-1]) & (degrees < 180) & (gap <= WIDEST_GAP * step)
        )
        if len(facing) <= SEAM_FRAMES:
            return [self._half_turn(degrees)] if 180 - degrees[-1] <= WIDEST_GAP * step else []

        def opposite(rank: Any) -> Weights:
            share = (degrees[after[rank]] - degrees[rank] - 180) / gap[rank]
            return {after[rank] - 1: share, after[rank]: 1 - share}

        front = self._add(_mean(facing))
        back = self._add({k: w / len(facing) for k, w in _total(*map(opposite, facing)).items()})
        still = self._add({0: 0})
        chosen = facing[np.arange(VIEW_PAIRS) * len(facing) // VIEW_PAIRS]
        views = [(self._add({rank: 1}), self._add(opposite(rank))) for rank in chosen]
        pairings = [Pairing(views, (front, back, still, still))]
        if degrees[-1] >= 360 - WIDEST_GAP * step:
            # In a fan beam no two views match, but the mean of a whole turn is still symmetric.
            whole = self._add(_mean(np.flatnonzero(degrees < 360 - step / 2)))
            pairings.append(Pairing([(whole, whole)], (front, back, still, still), handicap=0.15))
        return pairings

    def _half_turn(self, degrees: np.ndarray) -> Pairing:
        """The scan's end meets its start: fit a line through each, and read both at the seam."""
        last = int(np.argmin(abs(degrees - 180)))
        seam = (degrees[last] - 180) / 2
        first_ranks, last_ranks = np.arange(SEAM_FRAMES), last - np.arange(SEAM_FRAMES)
        front, front_rate = _line(first_ranks, degrees[first_ranks] - seam)
        back, back_rate = _line(last_ranks, degrees[last_ranks] - 180 - seam)
        views = [(self._add({0: 1}), self._add({last: 1}))]
        add = self._add
        return Pairing(views, (add(front), add(back), add(front_rate), add(back_rate)))


def cosines(count: int, n: int) -> np.ndarray:
    """The `count` slowest cosines over `n` samples, each of mean square one."""
    phase = np.pi / n * np.outer(np.arange(1, count + 1), np.arange(n) + 0.5)
    return (2**0.5 * np.cos(phase)).astype(np.float32)


def checked_angles(angles: Any, n_angles: int) -> np.ndarray | None:
    if angles is None:
        return None
    try:
        degrees = np.array(angles, np.float64)
    except (TypeError, ValueError):
        raise OptionError(f"angles must be numbers, in degrees, not {angles!r:.60}") from None
    if degrees.shape != (n_angles,):
        raise OptionError(
            f"angles must hold one number for each of the {n_angles} frames,"
            f" not an array of shape {degrees.shape}"
        )
    if not np.isfinite(degrees).all():
        raise OptionError("angles must be finite, but some are NaN or infinite")
    return degrees


def _sorted(n_angles: int, angles: np.ndarray | None) -> tuple[np.ndarray, np.ndarray | None]:
    """The frames in angle order, and their degrees from the first (None if they are not known)."""
    if angles is None:
        return np.arange(n_angles, dtype=np.int32), None
    order = np.argsort(angles, kind="stable").astype(np.int32)
    degrees = angles[order]
    if degrees[-1] - degrees[0] < LEAST_SPAN:
        return order, None
    gaps = np.diff(degrees)
    if degrees[-1] - degrees[0] < 360 and gaps.max() > 90 + degrees[0] + 360 - degrees[-1]:
        start = gaps.argmax() + 1  # the encoder wrapped round during the scan
        order, degrees = np.roll(order, -start), np.r_[degrees[start:], degrees[:start] + 360]
    return order, degrees - degrees[0]


def _mean(ranks: Any) -> Weights:
    return dict.fromkeys(ranks, 1 / len(ranks))


def _total(*terms: Weights) -> Weights:
    total: Weights = {}
    for weights in terms:
        for rank, weight in weights.items():
            total[rank] = total.get(rank, 0) + weight
    return total


def _line(ranks: np.ndarray, at: np.ndarray) -> tuple[Weights, Weights]:
    """Weights that give the value at zero, and the slope, of the line that best fits the frames."""
    offset = at - at.mean()
    slope = offset / max(np.sum(offset**2), 1e-12)
    value = 1 / len(at) - at.mean() * slope
    return dict(zip(ranks, value, strict=True)), dict(zip(ranks, slope, strict=True))
