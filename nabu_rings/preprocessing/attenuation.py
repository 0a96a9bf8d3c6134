"""When the logarithm is taken, and what happens to values that have none.

Arrays and files follow the same rules. An intensity is divided by the level of air. If the result
is zero, negative or not a number, the method sees a value filled in from its neighbours along x.
What comes out there depends on why it has no logarithm:

- Among neighbours below `faint_level`, no photon came. That is a measurement, and it is kept.
- A line with no signal at all is kept too. The method never sees one of the `blank_frames`.
- Elsewhere the pixel failed, and the filled value stays and is counted.
"""

from collections.abc import Iterable

import numpy as np

# The values that a method works on. "any" is for one that suits both.
DOMAINS = ("attenuation", "transmission", "any")

MIN_TRANSMISSION, MAX_TRANSMISSION = np.float32(1e-37), np.float32(1e37)
# The transmission that is written for a measured zero, since reconstructions take its logarithm.
NO_PHOTON = np.float32(1e-6)
AIR_PERCENTILE = 99
# A value this many times its noise above zero does not fall to zero by chance.
FAINT_SIGMAS = 4
# A frame that gets less than this share of the usual signal was taken without a beam.
BLANK_SHARE = 0.02
# A frame is torn if this share more of a line than usual has no signal.
TORN_SHARE = 0.25
BLANK_TEST_COLUMNS = 256
# A wider run of constant pixels can be a mask, or air that saturates the detector.
MAX_STUCK_COLUMNS = 5


def needs_log(data_kind: str) -> bool:
    """Return whether data of this kind goes through -log on its way to a method."""
    return data_kind != "attenuation"


def suits(data_kind: str, domain: str) -> bool:
    """Return whether a method that works on `domain` can filter this kind of data as it is."""
    return domain == "any" or (domain == "attenuation") != needs_log(data_kind)


def bright_level(values: np.ndarray) -> float:
    """Return the level of the brightest values, ignoring outliers. It is 0 if none is finite."""
    finite = values[np.isfinite(values)].astype(np.float32)
    return float(np.float32(np.percentile(finite, AIR_PERCENTILE))) if finite.size else 0.0


def air_level(data_kind: str, values: np.ndarray) -> float:
    """Estimate the intensity of the open beam from a sample of data that has no flats.

    Methods that divide, such as Vo's, need the attenuation of air to be near 0.
    """
    return (max(bright_level(values), 0) or 1.0) if data_kind == "counts" else 1.0


def faint_level(transmission: np.ndarray) -> float:
    """Return the transmission up to which noise can give a zero. The last axis of the sample is x.

    Photon noise has a variance of ``T / photons``, which the darkest neighbours show.
    """
    left, right = (transmission[..., part].astype(np.float64) for part in (np.s_[:-1], np.s_[1:]))
    with np.errstate(all="ignore"):
        total = left + right
        is_valid = np.isfinite(total) & (total > 0)
    if not is_valid.any():
        return 0.0
    is_dim = is_valid & (total <= np.percentile(total[is_valid], 20))
    # With single photons most neighbours are equal, so the median would be zero.
    squares = (left[is_dim] - right[is_dim]) ** 2 / total[is_dim]
    return float(FAINT_SIGMAS**2 * np.percentile(squares, 75))


def blank_frames(sinograms: Iterable[np.ndarray], is_intensity: bool) -> np.ndarray:
    """Flag the frames that hold no whole image, as after an aborted scan, from a few rows.

    Such a frame is constant, has no beam, repeats another of a stuck camera, or lacks a large part.
    Intensities have no dark level.
    """
    is_empty, is_stuck, is_torn = np.array(True), np.array(True), np.array(False)
    for sinogram in sinograms:
        lines = sinogram[:, :: max(1, sinogram.shape[1] // BLANK_TEST_COLUMNS)].astype(np.float32)
        lines[~np.isfinite(lines)] = 0
        is_empty = is_empty & _empty_lines(lines, is_intensity)
        is_stuck = is_stuck & np.r_[False, np.all(lines[1:] == lines[:-1], axis=1)]
        if is_intensity:  # no photon in 8 neighbours is seldom chance
            starts = np.arange(0, lines.shape[1], 8)
            lost = np.mean(np.maximum.reduceat(lines, starts, axis=1) <= 0, axis=1)
            is_torn = is_torn | (lost > np.median(lost) + TORN_SHARE)
    # One repeat may be meant, and data without noise may repeat throughout.
    is_stuck = is_stuck & (np.roll(is_stuck, 1) | np.roll(is_stuck, -1)) & (is_stuck.mean() < 0.5)
    is_blank = is_empty & ~is_empty.all() | is_stuck | is_torn
    return is_blank & ~is_blank.all()


def stuck_pixels(raw: np.ndarray, frames: np.ndarray) -> np.ndarray:
    """Flag the pixels that have one value in all the `frames`, between others that change."""
    changes = np.zeros(raw.shape[1:], bool)
    for frame in frames:
        changes |= raw[frame] != raw[frames[0]]
    return short_still_runs(changes)


def short_still_runs(changes: np.ndarray) -> np.ndarray:
    """Flag the short runs of pixels (z, x) that lie between two which have `changes`."""
    x = np.arange(changes.shape[1])
    left = np.maximum.accumulate(np.where(changes, x, -np.inf), axis=1)
    right = np.minimum.accumulate(np.where(changes, x, np.inf)[:, ::-1], axis=1)[:, ::-1]
    return ~changes & (right - left <= MAX_STUCK_COLUMNS + 1)


def _empty_lines(lines: np.ndarray, is_intensity: bool) -> np.ndarray:
    levels = lines.mean(axis=1, dtype=np.float64)
    is_empty = lines.min(axis=1) == lines.max(axis=1)
    if is_empty.mean() > 0.5:  # then a constant can be air, in data without noise
        is_empty &= levels <= 0
    if is_intensity and not is_empty.all():
        is_empty |= levels < BLANK_SHARE * np.percentile(levels[~is_empty], 75)
    return is_empty
