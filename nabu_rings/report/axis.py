"""Finding the rotation axis of one sinogram, and whether it is half a turn or a whole one.

Views half a turn apart are mirror images about the axis. A whole turn has many such pairs, which
are correlated. Half a turn has none, so it is joined to its own mirror image, and the axis is where
the join leaves least outside the double wedge that holds a sinogram's spectrum (Vo et al., 2014).
Either way, one FFT scores every position of the axis.
"""

from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage

from .. import validation
from ..errors import flag
from ..pipeline.files.processing import Processing
from ..preprocessing.mirror import match_mirrored
from .geometry import Geometry, covers, to_parallel

# A match counts if it is close (1 is perfect) or, in noisy data, far above the other positions'.
FAIR_SCORE, GOOD_SCORE = 0.4, 0.7
MIN_PROMINENCE = 5.0
# Shares of the views' energy: a match over a few columns is no evidence, least of all in one pair.
OVERLAP_COST, ENDS_OVERLAP_COST = 0.01, 0.1
MAX_PAIRS = 128
WEDGE_MARGIN, WEDGE_DEPTH = 2, 8  # in harmonics of a turn
MIN_FAN_SHIFT = 0.5  # pixels: a fan that moves no ray further counts as parallel
TINY = 1e-30


class Match(NamedTuple):
    score: float
    axis: float
    prominence: float

    @property
    def is_found(self) -> bool:
        return self.score >= FAIR_SCORE or self.prominence >= MIN_PROMINENCE


def geometry_of(
    step: Processing, sinogram: np.ndarray, axis: float | None = None, span: float | None = None
) -> Geometry:
    """Find the geometry of a scan from one of its sinograms."""
    scan = step.source
    distance = (
        scan.source_distance / scan.pixel_size if scan.source_distance and scan.pixel_size else 0
    )
    is_fan = distance and (scan.shape[2] / 2) ** 2 / distance > MIN_FAN_SHIFT
    return find_geometry(sinogram, step.normalization.angles, axis, span, distance * is_fan or None)


def find_geometry(
    sinogram: np.ndarray,
    angles: np.ndarray | None,
    axis: float | None = None,
    span: float | None = None,
    source_distance: float | None = None,
) -> Geometry:
    """Find the geometry of an attenuation sinogram, from what is known of it.

    Parameters
    ----------
    angles
        In degrees, in order of rotation, or None.
    axis, span
        What the user says: the column of the axis, and the degrees that the views evenly cover.
    source_distance
        Of a cone beam, in pixels.
    """
    n_angles, n_x = sinogram.shape
    notes, warnings = [], []
    edges = _edges(sinogram)
    if span is not None:
        angles = np.arange(n_angles) * validation.positive("span", span) / n_angles
    elif angles is None:
        angles = _guess_angles(edges)
        notes.append(f"no angles: taken as even steps over {360 if angles[-1] > 180 else 180}°")

    axis = None if axis is None else validation.between("axis", axis, 0, n_x - 1)
    match = None
    if source_distance is not None:
        match, source_distance = _match_fan(edges, angles, source_distance)
        notes.append("a fan beam, which is exact for the central row")
    if axis is not None:
        notes.append(f"axis at column {axis:g}, as given")
    elif (match := match or _best_match(edges, angles)).is_found:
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
    lines /= max(float(abs(lines).max()), TINY)
    means = lines.mean(axis=0)
    lines -= means - ndimage.median_filter(means, 7, mode="nearest")
    lines[:, 1:-1] = np.clip(
        lines[:, 1:-1],
        np.minimum(lines[:, :-2], lines[:, 2:]),
        np.maximum(lines[:, :-2], lines[:, 2:]),
    )
    blur = max(1.5, lines.shape[1] / 500)
    return ndimage.gaussian_filter1d(lines, blur, axis=1, order=1, mode="nearest")


def _guess_angles(edges: np.ndarray) -> np.ndarray:
    """Guess a whole turn if opposite views match, else half a turn. The last may be the first."""
    moving = edges - edges.mean(axis=0)
    turns = [np.linspace(0, 360, len(edges), endpoint=repeats) for repeats in (False, True)]
    scores = [_match_pairs(moving, angles).score for angles in turns]
    half_turn = turns[0] / 2
    to_beat = np.clip(_match_join(edges, half_turn).score, FAIR_SCORE, GOOD_SCORE)
    return turns[int(np.argmax(scores))] if max(scores) >= to_beat else half_turn


def _best_match(edges: np.ndarray, angles: np.ndarray) -> Match:
    if covers(angles, 360):
        return _match_pairs(edges, angles)
    if not covers(angles, 180):
        return Match(0, 0, 0)
    join = _match_join(edges, angles)
    if join.score >= GOOD_SCORE:
        return join
    # A sample far wider than the detector breaks the wedge, but the end views still nearly match.
    ends = _match_pairs(edges, angles, ENDS_OVERLAP_COST)
    return ends if ends.score >= GOOD_SCORE else join


def _match_fan(edges: np.ndarray, angles: np.ndarray, distance: float) -> tuple[Match, float]:
    """Find the axis of a fan beam, and the sign of its source's distance.

    Scanners differ in which way a positive angle turns. Only one way makes opposite views match.
    """
    n_x = edges.shape[1]

    def match(signed: float, axis: float) -> Match:
        parallel, geometry = to_parallel(edges, Geometry(angles, axis, n_x, source_distance=signed))
        return _best_match(parallel, geometry.angles)

    # Sorting the rays needs the axis, though only roughly.
    matches = {signed: match(signed, (n_x - 1) / 2) for signed in (distance, -distance)}
    signed = max(matches, key=lambda signed: matches[signed].score)
    rough = matches[signed]
    return match(signed, rough.axis) if rough.is_found else rough, signed


def _views_at(edges: np.ndarray, angles: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Interpolate the views at the `wanted` angles."""
    order = np.argsort(angles)
    places = np.interp(wanted, angles[order], np.arange(len(order)))
    before, after = edges[order[places.astype(int)]], edges[order[np.ceil(places).astype(int)]]
    return before + (places % 1)[:, None].astype(np.float32) * (after - before)


def _match_pairs(
    edges: np.ndarray, angles: np.ndarray, overlap_cost: float = OVERLAP_COST
) -> Match:
    angles = (angles - angles.min()) % 360
    wanted = np.linspace(0, max(angles.max() - 180, 0), MAX_PAIRS)
    front, back = _views_at(edges, angles, wanted), _views_at(edges, angles, wanted + 180)
    return _peak(match_mirrored(front, back, overlap_cost=overlap_cost).scores[0])


def _match_join(edges: np.ndarray, angles: np.ndarray) -> Match:
    n_x = edges.shape[1]
    n_views = max(round(180 * (len(angles) - 1) / np.ptp(angles)), 4)
    half_turn = _views_at(edges, angles, angles.min() + np.arange(n_views) * 180 / n_views)
    length = fft.next_fast_len(2 * n_x, real=True)
    # The wedge is set by how fast the sample's rim moves. Allow for one twice the detector's width.
    wedge = 2 * np.pi * n_x * fft.rfftfreq(length) + WEDGE_MARGIN
    wedge = wedge[wedge < n_views]
    spectrum = fft.fft(fft.rfft(half_turn, length)[:, : len(wedge)], 2 * n_views, axis=0)
    harmonics = np.rint(fft.fftfreq(2 * n_views, 1 / (2 * n_views))).astype(int)
    past = abs(harmonics)[:, None] - wedge
    spectrum *= (past > 0) / (1 + np.maximum(past, 0) / WEDGE_DEPTH)  # further out is mostly noise
    signs = np.where(harmonics % 2, -1, 1)[:, None]  # the mirror image is half a turn later
    product = (signs * spectrum * spectrum[-harmonics]).sum(axis=0, dtype=complex)
    cross = fft.irfft(product, length)[: 2 * n_x - 1] * length / 2
    return _peak(cross / ((abs(spectrum) ** 2).sum(dtype=float) + TINY))


def _peak(scores: np.ndarray) -> Match:
    """Locate the peak of `scores`, which has a value every half pixel, with a parabola."""
    best = int(scores.argmax())
    before, top, after = np.pad(scores, 1, mode="edge")[best : best + 3]
    shift = (after - before) / (2 * (2 * top - before - after) + TINY)
    return Match(float(top), float(best + shift) / 2, float(top / (scores.std() + TINY)))
