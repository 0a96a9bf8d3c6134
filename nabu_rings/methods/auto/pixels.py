"""Faulty pixels: those that no smooth model describes. They are found once, for the whole detector.

A pixel that is stuck, noisy or erratic is found by comparing it with its neighbours, and replaced
by the best linear prediction from them. A weak one reads ``a * T + b`` for the transmission T. It
is matched to that prediction, and keeps its own detail as far as its noise allows.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ...threads import parallel_map
from . import dark_regions, repair, wide_defects
from .defects import LIGHT, OFFSET
from .operations import ranked, ranked_plane
from .repair import MAX_ROWS_AWAY, Repairs
from .summary import NOISE_PER_SIGMA

STRIP = 16  # rows that one thread inspects at a time
TINY = 1e-12
THIN_QUANTILE = 0.25  # of the bins
NOISE_WINDOW = 15  # columns whose median noise a pixel is compared with
NOISE_SPREADS = 7.5  # times the row's median deviation: five standard deviations
MIN_NOISE_RATIO = 0.4  # as a logarithm. Noise down to 2 / 3 of its neighbours' is sound
LOUD_SHARE = 0.5  # louder counts for less: a prediction has errors too, and a sample adds to noise
ERRATIC_QUANTILE = 0.85  # of the bins: an erratic pixel is off for a good part of the scan
FLUCTUATION_OVER_NEIGHBOURS = 4  # an edge of the sample makes its neighbours fluctuate too
FLUCTUATION_OVER_NOISE = 1.5
MIN_FLUCTUATION = 1e-4  # in attenuation, for data without noise
MAX_SHAKE = 0.5  # columns by which the sample may move from one frame to the next
MAX_BAD = 1 / 8  # of a row. Past this the pattern is the data's
MIN_RESPONSE = 0.25  # a flank pixel joins the core if its gain, or the image's share in it, is less
FLANK_DOUBT = 0.1  # a dense feature behind a flank is not in what is interpolated there
MAX_LIGHT_SHARE = 0.85  # of a flank pixel's darkest bin

ReadBins = Callable[[range], np.ndarray]  # the bins (z, bin, x) of some rows


class Faults(NamedTuple):
    """Masks (z, x) of what the inspection found.

    `excluded` pixels are dark or protected, and come back unchanged. `holes` hold no image, and
    `flanks` surround them. `gaps` are dark runs, which are holes unless they are a centred sample.
    `bad` pixels are faulty on their own. `motion` (z,) tells how much each row shows.
    """

    excluded: np.ndarray
    holes: np.ndarray
    flanks: np.ndarray
    gaps: np.ndarray
    bad: np.ndarray
    motion: np.ndarray

    def any(self, rows: Any) -> np.ndarray:
        """Return the mask of all that is not sound in some rows."""
        return np.any([mask[rows] for mask in self[:5]], axis=0)


def in_strips(work: Callable[[slice], Any], n_z: int) -> list[Any]:
    """Call `work` on each strip of rows, on all threads."""

    def quietly(first: int) -> Any:
        with np.errstate(all="ignore"):
            return work(slice(first, min(first + STRIP, n_z)))

    return parallel_map(quietly, range(0, n_z, STRIP))


def find_faults(
    read: ReadBins, noise: np.ndarray, protected: np.ndarray, known_bad: np.ndarray
) -> Faults:
    """Inspect a scan's bins and its `noise`. The two masks are the user's."""
    n_z = len(noise)
    planes = np.empty((6, *noise.shape), np.float32)
    level, thin, swing, darkness, fluctuation, erratic = planes
    is_quiet, excluded, gaps, bad = np.zeros((4, *noise.shape), bool)
    motion, brightest = np.zeros((2, n_z))

    def describe(z: slice) -> None:
        planes[:, z] = _statistics(read(range(z.start, z.stop)))
        is_quiet[z] = noise[z] < wide_defects.MAX_CORE_NOISE * ranked(noise[z], 0.75)[:, None]
        brightest[z] = dark_regions.brightest_levels(level[z], noise[z] + swing[z] == 0)
        motion[z] = ranked(swing[z] / (ranked(noise[z], 0.5)[:, None] + TINY), 0.9)

    in_strips(describe, n_z)
    holes, defect = wide_defects.find_wide_defects(
        is_quiet & ~(protected | known_bad), thin, noise, swing
    )
    is_dark_row = dark_regions.find_dark_rows(brightest)

    def classify(z: slice) -> None:
        named = known_bad[z] & ~protected[z]
        defect[z] &= ~(protected[z] | named)
        faulty = defect[z] | named
        edges = dark_regions.find_dark_edges(level[z], noise[z] + swing[z] == 0, faulty)
        excluded[z] = edges | protected[z] | is_dark_row[z, None] & ~faulty
        gaps[z] = dark_regions.find_dark_gaps(level[z]) & ~(excluded[z] | faulty)
        hidden = excluded[z] | gaps[z] | faulty
        given = level[z], noise[z], darkness[z], fluctuation[z], erratic[z]
        wide = wide_defects.is_in_wide_run(named)
        bad[z] = _find_bad_pixels(*given, hidden, excluded[z] & (noise[z] == 0)) | named & ~wide
        holes[z] = holes[z] & defect[z] | wide

    in_strips(classify, n_z)
    return Faults(excluded, holes, defect & ~holes, gaps, bad, motion * ~excluded.all(axis=1))


def _statistics(bins: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return each pixel's mean, low quantile, range, darkness and fluctuation over the `bins`.

    The last is that part of the fluctuation which no edge of the sample explains.
    """
    most, thin = bins.max(axis=1), ranked_plane(bins, THIN_QUANTILE)
    level, swing, fine = bins.mean(axis=1), most - bins.min(axis=1), np.empty_like(bins)
    np.add(bins[..., :-2], bins[..., 2:], out=fine[..., 1:-1])
    fine[..., 0], fine[..., -1] = bins[..., :2].sum(axis=2), bins[..., -2:].sum(axis=2)
    fine *= 0.5
    fine -= bins
    fine -= ranked_plane(fine, 0.5)[:, None]
    fluctuation = ranked_plane(np.abs(fine, out=fine), ERRATIC_QUANTILE) / 2
    # At an edge, a sound pixel may be anywhere between its neighbours.
    fine[..., 1:-1] -= abs(bins[..., 2:] - bins[..., :-2]) / 2
    erratic = ranked_plane(fine, ERRATIC_QUANTILE) / 2
    # The noise is a squared mean of roots, so the transmission is averaged likewise.
    roots = np.exp((bins[:, ::2] - most[:, None]) / 4).mean(axis=1)
    return level, thin, swing, 4 * np.log(roots + TINY) + most, fluctuation, erratic


def _find_bad_pixels(
    level: np.ndarray,
    noise: np.ndarray,
    darkness: np.ndarray,
    fluctuation: np.ndarray,
    erratic: np.ndarray,
    hidden: np.ndarray,
    is_flat_edge: np.ndarray,
) -> np.ndarray:
    """Return a mask (z, x). `is_flat_edge` marks edges without noise, such as saturated air."""
    if hidden.all():
        return ~hidden
    is_peak = fluctuation >= np.maximum(*_beside(fluctuation, (-1, 1)))
    if hidden.any():  # or they would set the standard for the other pixels
        is_peak &= ~np.any(_beside(hidden, (-1, 1)), axis=0)
        planes = np.stack([level, np.log(noise + TINY), darkness, np.log(fluctuation + TINY)], 1)
        dark_regions.continue_image(planes, hidden)
        level, noise, darkness = planes[:, 0], np.exp(planes[:, 1]), planes[:, 2]
        fluctuation = np.exp(planes[:, 3])
    # Photon noise in attenuation goes as 1 / sqrt(transmission): take that out.
    unusual = np.log(noise + TINY) - darkness / 2
    unusual -= local_median(unusual)
    if is_flat_edge.any():  # beside them, pixels are quiet because they are mostly in that air too
        is_near = np.any(_beside(is_flat_edge, range(-NOISE_WINDOW, NOISE_WINDOW + 1)), axis=0)
        unusual[is_near & (unusual < 0)] = 0
    # A sharp edge that shakes makes noise. Near the axis it stays in one column for the whole scan.
    shake = MAX_SHAKE * abs(np.subtract(*_beside(level, (-1, 1)))) / 2
    unusual = np.where(noise < shake, np.minimum(unusual, 0), unusual)
    usual = np.maximum(NOISE_SPREADS * ranked(abs(unusual), 0.5)[:, None], MIN_NOISE_RATIO)
    excess = np.maximum(-unusual, LOUD_SHARE * unusual) / usual
    limit = np.maximum(
        FLUCTUATION_OVER_NEIGHBOURS * np.max(_beside(fluctuation, (-3, -2, 2, 3)), axis=0),
        FLUCTUATION_OVER_NOISE * noise + shake + MIN_FLUCTUATION,
    )
    excess = np.maximum(excess, is_peak * erratic / limit)
    n_x = noise.shape[1]
    most = ranked(excess, 1 - int(MAX_BAD * n_x) / (n_x - 1))[:, None]
    return (excess > np.maximum(most, 1)) & ~hidden


def plan_repairs(
    read: ReadBins,
    noise: np.ndarray,
    faults: Faults,
    named: np.ndarray,
    covariance: np.ndarray,
    terms: np.ndarray | None,
) -> Repairs:
    """Plan the repairs of the `faults`. `covariance` is that of a pixel's neighbourhood.

    The gain and the light of flanks and weak pixels are written to `terms`. Without that, and in
    the pixels that the user `named`, nothing of a pixel's own values is kept.
    """
    holes, n_z = faults.holes.copy(), len(noise)

    def plan(z: slice) -> Repairs:
        near = range(max(z.start - MAX_ROWS_AWAY, 0), min(z.stop + MAX_ROWS_AWAY, n_z))
        flanks, bad = np.zeros((2, len(near), noise.shape[1]), bool)
        own = slice(z.start - near.start, z.stop - near.start)
        flanks[own], bad[own] = faults.flanks[z], faults.bad[z]
        if not (flanks.any() or bad.any()):
            return Repairs.joined([])
        bins, unusable, whole = read(near), faults.any(near), slice(near.start, near.stop)
        if flanks.any():
            responds, gain, light = _match_flanks(bins, repair.interpolation(flanks, ~unusable))
            responds &= terms is not None
            holes[z][faults.flanks[z]] = ~responds
            if terms is not None:
                _set(terms[whole], flanks, responds, gain, light)
        sources, weights = repair.prediction(bad, unusable, covariance)
        if terms is not None and bad.any():
            expected = np.einsum("pk,pkb->pb", weights, bins[sources[..., 0], :, sources[..., 1]])
            sound = local_median(noise[whole])[bad] * ~named[whole][bad]
            share, gain, light = _own_share(
                expected, bins.swapaxes(1, 2)[bad], noise[whole][bad], sound
            )
            _set(terms[whole], bad, share > 0, gain, light)
            weights *= 1 - share[:, None]
            weights[:, repair.ITSELF] += share
        return Repairs.from_table(np.argwhere(bad), sources, weights).moved(near.start)

    single = in_strips(plan, n_z)
    is_good = ~(holes | faults.bad | faults.excluded | faults.gaps)
    return Repairs.joined([*single, repair.interpolation(holes, is_good)])


def _set(
    terms: np.ndarray, pixels: np.ndarray, used: np.ndarray, gain: np.ndarray, light: np.ndarray
) -> None:
    terms[:, OFFSET][pixels] = -np.log(np.where(used, gain, 1))
    terms[:, LIGHT][pixels] = np.where(used, light, 0)


def _match_flanks(bins: np.ndarray, plan: Repairs) -> tuple[np.ndarray, ...]:
    """Return which flank pixels respond, with their gain and light. `plan` interpolates them."""
    # Sorted over the angles, neighbouring pixels see nearly the same values.
    expected = np.exp(-plan.sums(np.sort(bins[plan.sources[:, 0], :, plan.sources[:, 1]])))
    seen = np.exp(-np.sort(bins[plan.pixels[:, 0], :, plan.pixels[:, 1]]))
    gain, light = _fit_lines(expected, seen, FLANK_DOUBT)
    response = np.minimum(gain, gain * expected.mean(axis=1) / seen.mean(axis=1))
    # Where the light is nearly all that a pixel sees, taking it away would blow up the rest.
    is_safe = light < MAX_LIGHT_SHARE * seen.min(axis=1)
    return (response > MIN_RESPONSE) & is_safe, gain, light


def _own_share(
    predicted: np.ndarray, own: np.ndarray, noise: np.ndarray, sound_noise: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Return how much each bad pixel's own values count, and the gain and light that mend them.

    They count in full if, once mended, they are no worse than the noise of a sound pixel.
    """
    expected, seen = np.exp(-predicted.astype(float)), np.exp(-own.astype(float))
    gain, light = _fit_lines(expected, seen)
    scale = seen / (gain[:, None] * expected)  # by which mending enlarges an error
    misfit = np.mean(((seen - light[:, None]) / (gain[:, None] * expected) - 1) ** 2, axis=1)
    variance, sound = (
        (n / NOISE_PER_SIGMA) ** 2 for n in (noise * scale.mean(axis=1), sound_noise)
    )
    share = sound / (np.maximum(variance, sound) + misfit + TINY)
    # In the air any gain fits, and a large one would make the pixel look quiet.
    is_measured = (gain > 0) & (gain < 2) & (scale.max(axis=1) < 100)
    is_measured &= np.var(predicted, axis=1) > 4 * misfit
    return np.where(is_measured & (share > 0.1), share, 0), gain, light


def _fit_lines(
    expected: np.ndarray, seen: np.ndarray, doubt: float = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Fit ``seen = gain * expected + light`` to each pixel. Dark values count for more.

    If there is `doubt` of what is expected, outliers count for less, and the gain stays near one
    unless the values vary by more than that share.
    """
    weight = plain = 1 / expected.astype(float)
    for _ in range(4 if doubt else 1):
        weight = weight / weight.sum(axis=1, keepdims=True)
        centre, level = ((weight * v).sum(axis=1, keepdims=True) for v in (expected, seen))
        spread, product = (
            (weight * (expected - centre) * v).sum(axis=1, keepdims=True) + (doubt * centre) ** 2
            for v in (expected - centre, seen - level)
        )
        gain = product / (spread + 1e-30)
        misfit = (seen - level - gain * (expected - centre)) ** 2
        weight = plain / (misfit + 4 * np.median(misfit, axis=1, keepdims=True) + TINY)
    return gain[:, 0], (level - gain * centre)[:, 0]


def local_median(values: np.ndarray) -> np.ndarray:
    """Return the median of the NOISE_WINDOW columns around each pixel (z, x)."""
    padded = np.pad(values.astype(np.float32), ((0, 0), (NOISE_WINDOW // 2,) * 2), "reflect")
    return ranked_plane(sliding_window_view(padded, values.shape[1], axis=1), 0.5)


def _beside(values: np.ndarray, offsets: Sequence[int]) -> list[np.ndarray]:
    """Return the values (z, x) at each of some offsets along x. Borders are mirrored."""
    reach, n_x = max(offsets), values.shape[1]
    padded = np.pad(values, ((0, 0), (reach, reach)), "reflect")
    return [padded[:, reach + offset : reach + offset + n_x] for offset in offsets]
