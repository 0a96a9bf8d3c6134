"""Finding the centre of the rings, and the direction in which half rings end.

About the true centre, sectors of a slice have the same fine profile along the radius. About a point
near it they have shifted profiles, and the shifts say where it is. This runs on the CPU, on a few
slices.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

from ... import validation
from ...cpu import polar
from .filters import TINY, blur

N_PROBES = 7  # slices that are looked at
N_SEARCHES = 3  # of those, the most that are searched all over
N_SECTORS = 128
# Between the sectors that are compared: too far for a feature of the sample.
LAGS = (12, 16, 20, 24, 28, 32, 40, 48)
MIN_RADIUS, MAX_RADIUS = 6, 200  # pixels
REACH = 8  # pixels from a starting point
MAX_STEPS = 5
BINNINGS = (1, 2, 4, 8)  # soft rings are fine ones in a binned slice
MIN_SIZE = 16  # smaller slices come back unchanged
FINENESS = 2  # shifts that are tried, for each sample
MIN_POWER = 0.01  # of the detail. Less is what rounding leaves of a blurred slice
MIN_SIGNIFICANCE = 7.0  # standard deviations. Chance gives up to 5
SURE_CORRELATION = 0.1  # more than the few edges of a cylinder can give
AGREEMENT = 1.0  # pixels between a slice's centre and the line through all
MIN_LEAN = 0.15  # pixels from the first slice to the last. Less is within the error
MAX_DISTANCE = 2  # of a given centre from the slice, in its sizes

# For the vote on where to start
PATCH = 32  # pixels
N_PATCHES = 32  # at most, along each side
N_POINTS = 40  # that are voted for, along each side
N_DIRECTIONS = 60
FREQUENCIES = 0.15, 0.5  # cycles a pixel. Below, the sample is stronger than the rings
FINAL_SPACING = 4  # pixels between the points of the last round
ZOOM = 3


class Axis(NamedTuple):
    """Where the rings are, in a volume of `n_z` slices."""

    first: tuple[float, float]  # the centre (y, x) in the first slice
    last: tuple[float, float]
    n_z: int
    seam: float = 0.0  # the direction in which half rings end, in radians from x toward y
    is_found: bool = True  # if neither rings nor a round mask show a centre, the middle stands in

    def centre(self, z: int) -> tuple[float, float]:
        share = z / max(self.n_z - 1, 1)
        y, x = (a + share * (b - a) for a, b in zip(self.first, self.last, strict=True))
        return y, x

    def __str__(self) -> str:
        first, last = (f"{y:.2f},{x:.2f}" for y, x in (self.first, self.last))
        return first if first == last else f"{first} in the first slice and {last} in the last"


class _Match(NamedTuple):
    centre: np.ndarray
    correlation: float
    significance: float
    sectors: np.ndarray  # about the centre, or nearly

    @property
    def is_plain(self) -> bool:
        return self.correlation > SURE_CORRELATION and self.significance > 2 * MIN_SIGNIFICANCE


def find_axis(read: Callable[[int], np.ndarray], shape: tuple[int, ...], given: Any = None) -> Axis:
    """Find the axis of a volume whose slice `z` is ``read(z)``. A `given` centre is believed."""
    n_z, n_y, n_x = shape
    middle = ((n_y - 1) / 2, (n_x - 1) / 2)
    axis = None if given is None else Axis(*checked_centre(given, (n_y, n_x)), n_z)
    probes = np.unique(((np.arange(N_PROBES) + 0.5) * n_z / N_PROBES).astype(int))[:n_z].tolist()
    matches: dict[int, _Match] = {}
    start = np.array(middle)
    # From the middle outward, because the ends of a volume are often empty.
    for count, z in enumerate(sorted(probes, key=lambda z: abs(2 * z - n_z))):
        if axis is not None:
            matches[z] = _search(read(z), np.array(axis.centre(z)), reach=0, may_vote=False)
            continue
        match = _search(read(z), start, REACH, may_vote=count < N_SEARCHES)
        if match.significance > MIN_SIGNIFICANCE:
            matches[z] = match
            start = max(matches.values(), key=lambda match: match.significance).centre
    if not matches:
        is_masked = n_z > 0 and has_round_mask(read(n_z // 2))
        return axis or Axis(middle, middle, n_z, is_found=is_masked)
    halves = np.sum([_half_ring_power(match.sectors) for match in matches.values()], axis=0)
    axis = axis or _line_through(matches, n_z)
    return axis._replace(seam=float(halves.argmax() * 2 * np.pi / N_SECTORS))


def has_rings(image: np.ndarray) -> bool:
    """Return whether an image clearly has rings, wherever their centre is."""
    best = _search(image, (np.array(image.shape) - 1) / 2, REACH, may_vote=True)
    return bool(best.significance > 2 * MIN_SIGNIFICANCE)


def has_round_mask(image: np.ndarray) -> bool:
    """Return whether an image is one value outside its widest circle, which is about the axis."""
    size = len(image)
    if image.shape != (size, size) or size < MIN_SIZE:
        return False
    limits = polar.find_unmasked(np.ascontiguousarray(image, np.float32))
    radii = np.hypot(limits - size / 2, np.arange(size)[:, None] - (size - 1) / 2)
    low, high = np.percentile(radii[size // 8 : -size // 8], [10, 90])
    return bool(high - low < 3 and low > 0.45 * size)


def checked_centre(given: Any, shape: tuple[int, int]) -> tuple[Any, Any]:
    """Read ``(y, x)``, ``"Y,X"``, or two of those for the first and the last slice."""
    accepted = "Y,X in pixels, or Y,X:Y,X for the first and the last slice"
    try:
        parts = [end.split(",") for end in given.split(":")] if isinstance(given, str) else given
        ends = np.array(parts, np.float64)
    except (TypeError, ValueError):
        validation.refuse("centre", accepted, given)
    if ends.shape not in ((2,), (1, 2), (2, 2)) or not np.isfinite(ends).all():
        validation.refuse("centre", accepted, given)
    if (abs(ends - np.divide(shape, 2)) > (MAX_DISTANCE + 0.5) * max(shape)).any():
        validation.refuse("centre", f"in or near the slice of {shape[0]} x {shape[1]}", given)
    first, last = np.broadcast_to(ends, (2, 2)).tolist()
    return tuple(first), tuple(last)


@np.errstate(all="ignore")
def _search(image: np.ndarray, start: np.ndarray, reach: float, may_vote: bool) -> _Match:
    """Look near `start`. Unless the rings are plainly there, look all over, and for softer ones."""
    image, matches = np.ascontiguousarray(image, np.float32), []
    for binning in BINNINGS:
        if binning > 1:
            n_y, n_x = np.array(image.shape) // 2 * 2
            if min(n_y, n_x) < 2 * MIN_SIZE:
                break
            image = image[:n_y:2] + image[1:n_y:2]
            image = image[:, :n_x:2] + image[:, 1:n_x:2]
        limits, offset = polar.find_unmasked(image), (binning - 1) / 2
        for votes in range(1 + may_vote):
            place = _vote(image) if votes else (start - offset) / binning
            match = _approach(image, limits, place, reach)
            matches.append(match._replace(centre=match.centre * binning + offset))
            if match.is_plain:
                return _sharpest(matches, matches[-1])
    return _sharpest(matches, max(matches, key=lambda match: match.significance))


def _sharpest(matches: list[_Match], best: _Match) -> _Match:
    """Take the centre from the least binned match that is real, and of the same rings."""
    for match in matches:
        if match.significance > MIN_SIGNIFICANCE and abs(match.centre - best.centre).max() < 2:
            return best._replace(centre=match.centre, sectors=match.sectors)
    return best


def _approach(image: np.ndarray, limits: np.ndarray, start: np.ndarray, reach: float) -> _Match:
    """Match near `start`, and again after a long step, since small rings do not merely shift."""
    for _ in range(MAX_STEPS):
        sectors = _sectors(image, limits, start)
        match = _match(sectors, start, reach, LAGS[1::4])  # enough for most, and quick
        match = match if match.is_plain else _match(sectors, start, reach, LAGS)
        if abs(match.centre - start).max() <= 0.6 or match.significance < 0.6 * MIN_SIGNIFICANCE:
            break
        start = match.centre
    return match


def _sectors(image: np.ndarray, limits: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """Return the fine detail along each sector's radius, scaled so that no edge stands out."""
    corner = np.hypot(*np.maximum(centre, image.shape - centre))
    outside = np.hypot(*(centre - np.clip(centre, 0, image.shape)))
    middle = int(max(min(corner, outside + MAX_RADIUS), 2 * MIN_RADIUS) / polar.STEP)
    diameters = np.empty((N_SECTORS // 2, 2 * middle + 1), np.float32)
    polar.sample_diameters(image, limits, *centre, 0.0, diameters)
    smooth = blur(diameters, 2)
    bands = np.array([diameters - smooth, smooth - blur(smooth, 4)])
    bands[~np.isfinite(bands)] = 0
    bands /= abs(bands).max() or 1
    # An edge is stronger in the wider band, and a ring in the finer.
    fine, wide = blur(bands**2, 1, 2, 4, 8) + 1e-12
    detail = bands[0] / np.sqrt(fine) / np.maximum(wide / fine, 1) ** 2
    sectors = np.vstack([detail[:, middle:], detail[:, middle::-1]])
    return sectors[:, int(MIN_RADIUS / polar.STEP) :]


def _match(sectors: np.ndarray, start: np.ndarray, reach: float, lags: tuple[int, ...]) -> _Match:
    """Return the centre within `reach` of `start` about which the sectors agree best."""
    length = fft.next_fast_len(sectors.shape[1] + int(4 * REACH / polar.STEP), real=True)
    spectra = fft.rfft(sectors, length)
    pairs = [np.roll(spectra, -lag, axis=0) * spectra.conj() for lag in lags]
    products = fft.irfft(np.vstack(pairs), FINENESS * length)
    angles = (np.arange(N_SECTORS) + 0.5) * 2 * np.pi / N_SECTORS
    directions = np.array([np.sin(angles), np.cos(angles)]) * FINENESS / polar.STEP
    moves = np.hstack([np.roll(directions, -lag, axis=1) - directions for lag in lags])
    best = np.zeros(2)
    for within, step in (reach, 0.5), (min(reach, 0.5), 0.05):
        steps = np.arange(-within, within + step / 2, step)
        scores = polar.sum_shifted(products, moves, best[0] + steps, best[1] + steps)
        best += steps[list(np.unravel_index(scores.argmax(), scores.shape))]
    power, floor = np.sum(sectors**2), MIN_POWER * np.count_nonzero(sectors) + TINY
    correlation = scores.max() * FINENESS / (len(lags) * (power + floor))
    # By chance, the correlation of n values is about 1 / sqrt(n). Neighbours are not independent.
    n_values = len(lags) * power**2 / (np.sum(np.square(sectors**2)) + TINY)
    return _Match(start + best, correlation, correlation * np.sqrt(n_values), sectors)


def _half_ring_power(sectors: np.ndarray) -> np.ndarray:
    """Return the power of the sums over two half circles, for each sector at which they start."""
    sums = np.cumsum(np.vstack([np.zeros_like(sectors[:1]), sectors]), axis=0)
    half = sums[N_SECTORS // 2 : -1] - sums[: N_SECTORS // 2]
    return (half**2 + (sums[-1] - half) ** 2).sum(axis=1)


def _line_through(matches: dict[int, _Match], n_z: int) -> Axis:
    """Fit a straight axis to the centres of some slices. A few may be wrong."""
    heights, points = np.array(list(matches)), np.array([each.centre for each in matches.values()])
    ends = np.tile(max(matches.values(), key=lambda match: match.significance).centre, (2, 1))
    if len(points) > 2:
        first, second = np.triu_indices(len(points), 1)
        slopes = (points[second] - points[first]) / (heights[second] - heights[first])[:, None]
        offsets = points - np.outer(heights, np.median(slopes, axis=0))
        agrees = np.hypot(*(offsets - np.median(offsets, axis=0)).T) < AGREEMENT
        if agrees.sum() > 2:
            slope, offset = np.polyfit(heights[agrees], points[agrees], 1)
            ends = offset + np.outer([0, n_z - 1], slope)
            scatter = np.std(points[agrees] - np.outer(heights[agrees], slope), axis=0)
            if np.hypot(*(ends[1] - ends[0])) < max(MIN_LEAN, 4 * np.hypot(*scatter)):
                ends[:] = points[agrees].mean(axis=0)
    (y0, x0), (y1, x1) = ends.round(3).tolist()
    return Axis((y0, x0), (y1, x1), n_z)


def _vote(image: np.ndarray) -> np.ndarray:
    """Return the point ``(y, x)`` that most of the fine lines in `image` curve around.

    In a small patch, rings are parallel lines. Each patch votes for the points that they face.
    """
    shape = np.array(image.shape)
    centre, reach = (shape - 1) / 2, shape / 2
    if shape.min() < 2 * PATCH:
        return centre
    while True:
        low = np.clip(centre - np.maximum(2 * reach, 4 * PATCH), 0, shape).astype(int)
        high = np.clip(centre + np.maximum(2 * reach, 4 * PATCH), 0, shape).astype(int)
        places, votes = _directions(image[low[0] : high[0], low[1] : high[1]])
        ys, xs = np.linspace(centre - reach, centre + reach, N_POINTS).T
        down = (places[:, 0] + low[0] - ys[:, None, None]).astype(np.float32)
        across = (places[:, 1] + low[1] - xs[:, None]).astype(np.float32)
        facing = np.rint(np.arctan2(down, across) * (N_DIRECTIONS / np.pi)).astype(np.int32)
        totals = votes[np.arange(len(votes)), facing % N_DIRECTIONS].sum(axis=-1)
        row, column = np.unravel_index(totals.argmax(), totals.shape)
        centre = np.clip([ys[row], xs[column]], -PATCH, shape + PATCH)
        if 2 * reach.max() <= FINAL_SPACING * N_POINTS:
            return centre
        reach = reach / ZOOM


def _directions(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the middle of each patch, and how much its power stands out in each direction."""
    strides = np.maximum(np.array(image.shape) // N_PATCHES, PATCH // 2)
    patches = sliding_window_view(image, (PATCH, PATCH))[:: strides[0], :: strides[1]]
    places = np.indices(patches.shape[:2]).reshape(2, -1).T * strides + (PATCH - 1) / 2
    patches = patches.reshape(-1, PATCH, PATCH)
    patches = np.nan_to_num(patches - patches.mean(axis=(1, 2), keepdims=True), posinf=0, neginf=0)
    window = np.hanning(PATCH + 2)[1:-1].astype(np.float32)
    amplitudes = abs(fft.rfft2(patches * np.outer(window, window)))

    down, across = np.meshgrid(fft.fftfreq(PATCH), fft.rfftfreq(PATCH), indexing="ij")
    used = (np.hypot(down, across) > FREQUENCIES[0]) & (np.hypot(down, across) < FREQUENCIES[1])
    amplitudes, down, across = amplitudes[:, used], down[used], across[used]
    amplitudes /= amplitudes.mean(axis=1, keepdims=True) + 1e-30
    amplitudes /= amplitudes.mean(axis=0) + 1e-30
    angles = np.arange(N_DIRECTIONS)[:, None] * np.pi / N_DIRECTIONS
    on_line = np.maximum(1 - PATCH * abs(down * np.cos(angles) - across * np.sin(angles)), 0)
    votes = np.einsum("pf,df->pd", amplitudes, on_line / on_line.sum(axis=1, keepdims=True))
    votes -= votes.mean(axis=1, keepdims=True)
    # One sharp edge must not outvote many faint rings.
    return places, np.minimum(votes, 2 * votes.std())
