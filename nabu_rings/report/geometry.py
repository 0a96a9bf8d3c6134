"""Where the views of a sinogram were taken from, and how much each value counts in the slice."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

# A wider gap between neighbouring views (degrees) is a missing wedge, unless the scan is so coarse.
WIDEST_GAP = 10.0
NARROWEST_BLEND = 8.0  # pixels


@dataclass(frozen=True, eq=False)
class Geometry:
    """A parallel beam or a fan beam."""

    angles: np.ndarray  # of the sinogram's lines, in degrees
    axis: float  # the detector's column. The first pixel's centre is 0
    n_x: int
    notes: tuple[str, ...] = ()  # where the angles and the axis come from
    warnings: tuple[str, ...] = ()  # why they may be wrong
    # Of a fan beam, from the axis, in pixels at the axis. Its sign says which way the sample turns.
    source_distance: float | None = None

    @property
    def sides(self) -> tuple[float, float]:
        """The width of the detector on the shorter and on the longer side of the axis."""
        left, right = self.axis + 0.5, self.n_x - 0.5 - self.axis
        return min(left, right), max(left, right)

    @property
    def diameter(self) -> float:
        """Of the circle that holds every ring."""
        return 2 * self.sides[1]

    @property
    def field_of_view(self) -> float:
        """The diameter to show. Only a whole turn sees all round the longer side's circle."""
        return self.diameter if covers(self.angles, 360) else max(2 * self.sides[0], self.n_x / 2)

    def view_weights(self) -> np.ndarray:
        """Return each view's share of the directions, in radians, to allow for uneven steps."""
        period = 360 if covers(self.angles, 360) else 180
        order, gaps = _gaps(self.angles, period)
        gaps = np.where(gaps > _widest_gap(self.angles, period), np.median(gaps), gaps)
        weights = np.empty(len(gaps))
        weights[order] = np.radians(gaps + np.roll(gaps, 1)) / 2
        return weights

    def column_weights(self, from_axis: np.ndarray) -> np.ndarray:
        """Return weights that blend the rays which a whole turn sees twice."""
        if not covers(self.angles, 360):
            return np.ones(len(from_axis))
        shorter, longer = self.sides
        blend = min(shorter, max(longer - shorter, NARROWEST_BLEND))
        rise = np.sin(np.pi / 2 * np.clip((abs(from_axis) - shorter) / blend + 1, 0, 1)) ** 2
        towards_longer = 1 if self.axis < (self.n_x - 1) / 2 else -1
        return 0.5 + 0.5 * towards_longer * np.sign(from_axis) * rise


def to_parallel(sinogram: np.ndarray, geometry: Geometry) -> tuple[np.ndarray, Geometry]:
    """Return the sinogram that a parallel beam would give, and its geometry.

    The central row of a cone beam is a fan beam, and other rows are nearly so. The source is taken
    to be opposite the middle of a flat detector. The axis keeps its column.
    """
    if geometry.source_distance is None:
        return sinogram, geometry
    n_x, distance = geometry.n_x, abs(geometry.source_distance)
    middle = (n_x - 1) / 2
    # A ray at the angle g to the central one passes the axis at distance * sin g - offset * cos g.
    offset, from_axis = geometry.axis - middle, np.arange(n_x) - geometry.axis
    sines = np.clip(from_axis / np.hypot(distance, offset), -0.99, 0.99)
    widest = np.arctan(middle / distance)
    fan_angles = np.clip(np.arctan2(offset, distance) + np.arcsin(sines), -widest, widest)
    columns = middle + distance * np.tan(fan_angles)
    turns = np.sign(geometry.source_distance) * np.degrees(fan_angles)

    measured = angles = geometry.angles
    period = 360 if covers(measured, 360) else None
    if period is None:
        # Near the ends of a short scan, a parallel view lacks some of its rays.
        margin = min(np.degrees(widest), max(np.ptp(measured) - 180, 0) / 2)
        is_whole = (measured >= measured.min() + margin) & (measured <= measured.max() - margin)
        angles = measured[is_whole] if is_whole.sum() > 1 else measured
    order = np.argsort(measured, kind="stable")
    parallel = np.empty((len(angles), n_x), np.float32)
    for x, (column, turn) in enumerate(zip(columns, turns, strict=True)):
        left = int(np.clip(column, 0, n_x - 2))
        values = sinogram[order, left : left + 2] @ [left + 1 - column, column - left]
        parallel[:, x] = np.interp(angles + turn, measured[order], values, period=period)
    return parallel, replace(geometry, angles=angles, source_distance=None)


def opposite_views(sinogram: np.ndarray, angles: np.ndarray, n_pairs: int, n_views: int) -> Any:
    """Return ``(2, n_pairs, n_x)``: views spread over the scan, and those half a turn later.

    Each is read off a straight line through the nearest `n_views`, so it may lie past the last.
    """
    angles = (angles - angles.min()) % 360
    wanted = (np.arange(n_pairs) + 0.5) / n_pairs * (angles.max() - 180) + [[0], [180]]
    near = np.argsort(abs(angles - wanted[..., None]))[..., :n_views]
    offsets = angles[near] - wanted[..., None]
    weights = np.linalg.pinv(offsets[..., None] ** [0, 1])[..., :1, :]
    return (weights.astype(np.float32) @ sinogram[near])[..., 0, :]


def covers(angles: np.ndarray, period: float) -> bool:
    """Return whether the views go all the way round half a turn (180) or a whole one (360)."""
    return bool(_gaps(angles, period)[1].max() <= _widest_gap(angles, period))


def _widest_gap(angles: np.ndarray, period: float) -> float:
    return min(max(WIDEST_GAP, 2.5 * period / len(angles)), period / 4)


def _gaps(angles: np.ndarray, period: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the order of the views round the circle, and the gap after each."""
    order = np.argsort(angles % period)
    ordered = angles[order] % period
    return order, np.diff(ordered, append=ordered[0] + period)
