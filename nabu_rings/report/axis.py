"""Finding the rotation axis of one sinogram, and whether it is half a turn or a whole one.

Views half a turn apart are mirror images about the axis. A whole turn has many such pairs. Half a
turn has one, at its two ends, if each end is continued by half a step.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage

from .. import validation
from ..errors import flag
from ..preprocessing.mirror import TINY, match_mirrored
from .geometry import Geometry, covers, opposite_views, to_parallel

# A match counts if its score is good (1 is perfect) or, in noisy data, far above the others.
POOR, FAIR, GOOD, MIN_PROMINENCE = 0.2, 0.4, 0.7, 5.0
# The views that are averaged, and the blur in columns: for clean data, noise, and coarse steps.
SCALES = (3, 0), (9, 3), (2, 3)
OVERLAP_COST = 0.1  # of one pair's energy: a match over a few columns is no evidence
MARGIN = 4  # blurs: nor is one this near an end of the detector
MAX_PAIRS = 64
MIN_FAN_SHIFT = 0.5  # pixels: a fan that moves no ray further counts as parallel


class Match(NamedTuple):
    is_found: bool
    score: float
    axis: float


def geometry_of(step: Any, sinogram: np.ndarray, *given: float | None) -> Geometry:
    """Find a scan's geometry from one sinogram. The user may have `given` the axis and the span."""
    scan, distance = step.source, None
    if scan.source_distance and scan.pixel_size:
        distance = scan.source_distance / scan.pixel_size
        distance = distance if (scan.shape[2] / 2) ** 2 / distance > MIN_FAN_SHIFT else None
    return find_geometry(sinogram, step.normalization.angles, *given, source_distance=distance)


def find_geometry(
    sinogram: np.ndarray,
    angles: np.ndarray | None,
    axis: float | None = None,
    span: float | None = None,
    *,
    source_distance: float | None = None,
) -> Geometry:
    """Find what is not known of a `Geometry`. `span` replaces the angles by even steps over it."""
    (n_angles, n_x), edges, notes, warnings = sinogram.shape, _edges(sinogram), [], []
    if span is not None:
        angles = np.arange(n_angles) * validation.positive("span", span) / n_angles
    elif angles is None:
        angles = _guess_angles(edges)
        notes.append(f"no angles: taken as even steps over {360 if angles[-1] > 180 else 180}°")

    match = None
    if source_distance is not None:
        match, source_distance = _match_fan(edges, angles, source_distance)
        notes.append("a fan beam, which is exact for the central row")
    if axis is not None:
        axis = validation.between("axis", axis, 0, n_x - 1)
        notes.append(f"axis at column {axis:g}, as given")
    elif (match := match or _match(edges, angles)).is_found:
        axis = round(match.axis, 2)
        notes.append(f"axis found at column {axis:.1f}")
    else:
        axis = (n_x - 1) / 2
        warnings.append(
            "the axis was not found, so it is put in the middle and slices may be blurred"
            f": compare takes {flag('axis')}"
        )
    if not covers(angles, 180):
        warnings.append("the views cover less than 180°, so slices have streaks")
    return Geometry(angles, axis, n_x, tuple(notes), tuple(warnings), source_distance)


def _edges(sinogram: np.ndarray) -> np.ndarray:
    """Return the slope along x, without narrow stripes: each of those is its own mirror image."""
    lines = sinogram.astype(np.float32)
    lines /= float(abs(lines).max()) or 1
    means = lines.mean(axis=0)
    lines -= means - ndimage.median_filter(means, 7, mode="nearest")
    left, right = lines[:, :-2], lines[:, 2:]
    lines[:, 1:-1] = lines[:, 1:-1].clip(np.minimum(left, right), np.maximum(left, right))
    return ndimage.gaussian_filter1d(lines, _blur(lines), axis=1, order=1, mode="mirror")


def _blur(lines: np.ndarray) -> float:
    return max(1.5, lines.shape[1] / 500)


def _guess_angles(edges: np.ndarray) -> np.ndarray:
    """Guess a whole turn if what moves matches in opposite views. The last may be the first."""
    turns = [np.linspace(0, 360, len(edges), endpoint=repeats) for repeats in (False, True)]
    scores = [_match_at(edges - edges.mean(axis=0), angles, *SCALES[0]).score for angles in turns]
    to_beat = np.clip(_match(edges, turns[0] / 2).score, FAIR, GOOD)
    return turns[int(np.argmax(scores))] if max(scores) >= to_beat else turns[0] / 2


def _match(edges: np.ndarray, angles: np.ndarray) -> Match:
    """Return the match at the first scale that has one."""
    match = Match(False, 0, 0)
    for scale in SCALES if covers(angles, 180) else ():
        match = match if match.is_found else _match_at(edges, angles, *scale)
    return match


def _match_at(edges: np.ndarray, angles: np.ndarray, n_views: int, blur: float) -> Match:
    n_pairs = int(np.clip(np.sum((angles - angles.min()) % 360 >= 180), 1, MAX_PAIRS))
    front, back = opposite_views(edges, angles, n_pairs, n_views)
    scores = match_mirrored(front, back, [blur], OVERLAP_COST / n_pairs**0.5).scores[0]
    margin = round(2 * MARGIN * (blur + _blur(edges)))  # there is a score every half column
    scores[:margin] = scores[-margin:] = 0
    best = int(scores.argmax())
    before, top, after = np.pad(scores, 1)[best : best + 3].tolist()
    shift = (after - before) / (2 * (2 * top - before - after) + TINY)  # to the top of a parabola
    return Match(top > np.clip(MIN_PROMINENCE * scores.std(), POOR, GOOD), top, (best + shift) / 2)


def _match_fan(edges: np.ndarray, angles: np.ndarray, distance: float) -> tuple[Match, float]:
    """Find the axis of a fan beam, and the sign of its source's distance.

    Scanners differ in which way a positive angle turns. Only one way makes opposite views match.
    """
    n_x = edges.shape[1]

    def match(signed: float, axis: float) -> Match:
        parallel, geometry = to_parallel(edges, Geometry(angles, axis, n_x, source_distance=signed))
        return _match(parallel, geometry.angles)

    # Sorting the rays needs the axis, though only roughly.
    rough, signed = max((match(signed, (n_x - 1) / 2), signed) for signed in (distance, -distance))
    return match(signed, rough.axis) if rough.is_found else rough, signed
