"""What the angles say: the bins of frames, and which frames face each other.

The problem: the fit needs only a few dozen weighted sums of each sinogram's frames, its summary.
This module chooses the weights. The sample changes with the angle, and a drift changes with time,
which is the order in which the frames are stored. Where the two orders differ, each has its bins.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ...preprocessing.angles import filtering_order
from .operations import SparseRows

N_BINS = 32  # enough to follow a drift, few enough for the maps to be small
NOISE_FRAMES, NOISE_GROUPS = 8, 4  # of each bin, from which the noise is measured in some groups
N_SINGLES = 6  # distant frames, from whose differences the pixel repair learns
SEAM_FRAMES = 3  # on each side of a seam, to fit a line through
MAX_GAP = 4  # in angular steps: views further apart than this do not face each other
VIEW_PAIRS = 4  # of a scan past half a turn, to find the axis on
MIN_SPAN = 7.0  # degrees. Less is no scan: zeros for "unknown", or radians

Weights = dict[int, float]  # by the frame's rank in angle


@dataclass
class Pairing:
    """A way in which the scan may see the sample from opposite sides. All are summary indices.

    Attributes
    ----------
    views
        Pairs that are mirror images, on which to look for the axis. None stands for the mean of a
        whole turn, which mirrors itself even in a fan beam, where no two views match.
    seam
        A pair of mirror images with as little noise as can be had, then the two a step later.
    uncertainty
        The angle by which the views may miss each other, in radians.
    """

    views: list[tuple[int, int]] | None
    seam: list[int]
    uncertainty: float


class AngularSampling:
    """The weighted means of frames that make the summary of a scan. `blank` frames are left out.

    Attributes
    ----------
    n_bins, n_all_bins
        The summary starts with `n_bins` bins in angle order. Bins in time follow if they differ.
    span
        The degrees that the scan covers, or infinity if they are unknown.
    order
        The frames that are not blank, in angle order.
    times
        The time of each frame, from 0 to 1. It is NaN for a blank frame.
    sums, noise_sums
        The summary, and the frames that measure the noise, for `Operations.sum_frames`.
    """

    def __init__(self, angles: np.ndarray | None, blank: np.ndarray) -> None:
        live = np.flatnonzero(~blank)
        order, degrees = _order_and_degrees(len(live), None if angles is None else angles[live])
        self.order, self.n_bins = live[order].astype(np.int32), min(N_BINS, len(live))
        self.span = np.inf if degrees is None else float(degrees[-1])
        ranks = by_angle = np.arange(len(live))
        self.times = np.full(len(blank), np.nan, np.float32)
        self.times[live] = (ranks + 0.5) / len(live)
        if degrees is not None and degrees[-1] > 360 + 180 / self.n_bins:
            by_angle = np.argsort(degrees % 360, kind="stable")
        by_time = np.argsort(order)
        orders = [by_angle] if np.array_equal(by_angle, by_time) else [by_angle, by_time]
        bins = [part for each in orders for part in _even_parts(each, self.n_bins)]
        self.n_all_bins, self._sums = len(bins), list(map(_mean, bins))

        self.singles = [self._add({len(live) * i // N_SINGLES: 1}) for i in range(N_SINGLES)]
        if degrees is None:  # the usual scans: half a turn and a whole one, in even steps
            steps = (live - live[0]) / len(blank)
            self.pairings = self._pairings(180 * steps) + self._pairings(360 * steps)
        else:
            self.pairings = self._pairings(degrees)

        self.sums = self._as_rows(self._sums, n_clipped=len(bins))
        few = [part[:NOISE_FRAMES] for part in bins[: self.n_bins]]
        groups = [_mean(np.concatenate(few[i::NOISE_GROUPS])) for i in range(NOISE_GROUPS)]
        self.noise_sums = self._as_rows(groups, n_clipped=NOISE_GROUPS)
        self.n_sums = len(self._sums)

    def sums_of(self, values: np.ndarray) -> np.ndarray:
        """Return the summary (sum, k) of `values` (frame, k), with no clipping."""
        starts, frames, weights = self.sums
        return np.add.reduceat(weights[:, None] * values[frames[:, 1]], starts[:-1])

    def _as_rows(self, sums: list[Weights], n_clipped: int) -> SparseRows:
        """Convert the sums. Only the first `n_clipped` clip each frame to its neighbours."""
        starts = np.cumsum([0, *map(len, sums)], dtype=np.int32)
        frames = between_neighbours(self.order)[[rank for weights in sums for rank in weights]]
        frames[starts[n_clipped] :] = frames[starts[n_clipped] :, 1:2]
        weights = np.array([w for weights in sums for w in weights.values()], np.float32)
        return SparseRows(starts, frames, weights)

    def _add(self, weights: Weights) -> int:
        self._sums.append(weights)
        return len(self._sums) - 1

    def _pairings(self, degrees: np.ndarray) -> list[Pairing]:
        step = np.median(np.diff(np.unique(degrees)))
        after = np.searchsorted(degrees, degrees + 180).clip(1, len(degrees) - 1)
        gap = degrees[after] - degrees[after - 1]
        is_facing = (degrees + 180 <= degrees[-1]) & (gap > 0) & (gap <= MAX_GAP * step)
        facing = np.flatnonzero(is_facing & (degrees % 360 < 180))
        if len(facing) <= SEAM_FRAMES:
            return [self._half_turn(degrees, step)] if 180 - degrees[-1] <= MAX_GAP * step else []

        def opposite(rank: Any) -> Weights:
            share = (degrees[after[rank]] - degrees[rank] - 180) / gap[rank]
            return {after[rank] - 1: share, after[rank]: 1 - share}

        front = self._add(_mean(facing))
        back = self._add({k: w / len(facing) for k, w in _total(*map(opposite, facing)).items()})
        chosen = facing[np.arange(VIEW_PAIRS) * len(facing) // VIEW_PAIRS]
        views = [(self._add({rank: 1}), self._add(opposite(rank))) for rank in chosen]
        is_whole_turn = degrees[-1] >= 360 - MAX_GAP * step
        return [
            Pairing(each, [front, back, front, back], np.radians(step))
            for each in [views, None][: 1 + is_whole_turn]
        ]

    def _half_turn(self, degrees: np.ndarray, step: float) -> Pairing:
        """Pair the scan's end with its start, by lines fitted to each and read at the seam."""
        last = max(int(np.argmin(abs(degrees - 180))), SEAM_FRAMES)
        first_ranks, last_ranks = np.arange(SEAM_FRAMES), last - np.arange(SEAM_FRAMES)
        seam = [
            self._add(_line(ranks, degrees[ranks] - turn - (degrees[last] - 180) / 2 - later))
            for later in (0, step)
            for ranks, turn in [(first_ranks, 0), (last_ranks, 180)]
        ]
        return Pairing([(self._add({0: 1}), self._add({last: 1}))], seam, np.radians(step))


def between_neighbours(order: np.ndarray) -> np.ndarray:
    """Return each of three or more frames in `order` between the two nearest, as (frame, 3)."""
    near = np.arange(len(order))[:, None] + (-1, 0, 1)
    near[0, 0], near[-1, 2] = 2, len(order) - 3  # an end frame has both on its one side
    return order[near].astype(np.int32)


def cosines(count: int, n: int) -> np.ndarray:
    """Return the `count` slowest cosines over `n` samples, each of mean square one."""
    phase = np.pi / n * np.outer(np.arange(1, count + 1), np.arange(n) + 0.5)
    return (2**0.5 * np.cos(phase)).astype(np.float32)


def _order_and_degrees(
    n_angles: int, angles: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the frames in angle order, and their degrees from the first (None if unknown)."""
    found = None if angles is None else filtering_order(angles, unwraps_turns=True)
    if found is None:
        return np.arange(n_angles), None
    order, degrees = found
    degrees = np.maximum.accumulate(abs(degrees - degrees[0]))  # either way round, without jitter
    return order, degrees if degrees[-1] >= MIN_SPAN else None


def _even_parts(order: np.ndarray, count: int) -> list[np.ndarray]:
    return np.split(order, np.arange(1, count) * len(order) // count)


def _mean(ranks: Any) -> Weights:
    return dict.fromkeys(ranks, 1 / len(ranks))


def _total(*terms: Weights) -> Weights:
    total: Weights = {}
    for weights in terms:
        for rank, weight in weights.items():
            total[rank] = total.get(rank, 0) + weight
    return total


def _line(ranks: np.ndarray, at: np.ndarray) -> Weights:
    """Return weights that give the value at zero of a line fitted to the frames."""
    offset = at - at.mean()
    slope = offset / max(np.sum(offset**2), 1e-12)
    return dict(zip(ranks, 1 / len(at) - at.mean() * slope, strict=True))
