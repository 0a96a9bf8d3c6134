"""Telling counts, transmission and attenuation apart by their values."""

from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

DATA_KINDS = ("counts", "transmission", "attenuation")

# No detector measures an attenuation this high: it would be one photon in 10**13.
MAX_ATTENUATION = 30.0
# Air is near 1, give or take noise, phase fringes and a beam that grew since the flats.
MAX_AIR_TRANSMISSION = 1.5
# How much air varies, beyond its noise.
AIR_TOLERANCE = 0.01
# Columns at the sides that stay below this share of the highest level are margins.
DARK_SHARE = 0.1
# A doubtful guess takes the logarithm only if fewer values than this share have none.
MAX_SHARE_WITHOUT_LOG = 0.02
SAMPLED_FRAMES = 7


class Guess(NamedTuple):
    """One of `DATA_KINDS`, and whether the values leave no doubt about it."""

    kind: str
    is_sure: bool


def sample_indices(n_z: int, n_angles: int) -> tuple[list[int], np.ndarray]:
    """Return the rows and the frames from which the kind and the level of a scan are judged."""
    frames = np.unique(np.linspace(0, n_angles - 1, SAMPLED_FRAMES).round().astype(int))
    return sorted({n_z // 4, n_z // 2, 3 * n_z // 4}), frames


def sample_of(sinos: Any) -> Any:
    """Take the lines of `sample_indices` from a host or device stack of sinograms."""
    rows, frames = sample_indices(*sinos.shape[:2])
    return sinos[[[z] for z in rows], frames.tolist()]


def guess_data_kind(values: np.ndarray, expects_intensity: bool = False) -> Guess:
    """Guess the kind of data from a sample of it, whose last axis is x.

    A sample is darker than the air beside it in transmission, and brighter in attenuation. The
    guess is sure only if that air is in sight. A doubtful guess is good enough to choose how to
    filter, but not to convert the data.

    ``"attenuation"`` is also the answer for anything whose logarithm makes no sense. With
    `expects_intensity`, other doubtful values are taken as transmission.
    """
    lines = np.reshape(values, (-1, values.shape[-1]))
    lines = lines[:: max(1, lines.size >> 18)].astype(np.float64)
    lines = lines[:, np.isfinite(lines).any(axis=0)]
    finite = lines[np.isfinite(lines)]
    if not np.any(finite > 0):
        return Guess("attenuation", False)
    lines[~np.isfinite(lines)] = np.nan
    is_in_air_of_one, is_in_zero_air, has_bright_sides = _measure_shape(lines, finite)
    has_logarithm = np.mean(finite <= 0) < MAX_SHARE_WITHOUT_LOG
    if values.dtype.kind in "iu" or np.percentile(finite, 90) > MAX_ATTENUATION:
        if np.mean(finite < 0) >= 0.25 or (is_in_zero_air and not has_logarithm):
            return Guess("attenuation", False)
        return Guess("counts", True)
    if is_in_air_of_one:
        return Guess("transmission", True)
    if is_in_zero_air:
        return Guess("attenuation", True)
    is_transmission = has_logarithm and (expects_intensity or has_bright_sides)
    return Guess("transmission" if is_transmission else "attenuation", False)


def _measure_shape(lines: np.ndarray, finite: np.ndarray) -> tuple[bool, bool, bool]:
    """Return whether a sample is in air of one, or of zero, and whether the sides are bright.

    Margins near zero can be air in attenuation, or the shadow of slits in transmission. So the
    sides are measured inside them.
    """
    # A median of five columns keeps a faulty one from counting as the sample's edge.
    profile = np.median(sliding_window_view(np.pad(np.nanmean(lines, axis=0), 2, "reflect"), 5), 1)
    lit = np.flatnonzero(profile > DARK_SHARE * np.percentile(profile, 99))
    start, stop = (lit[0], lit[-1] + 1) if len(lit) else (0, len(profile))
    inner = lines[:, start:stop]
    n_x = stop - start
    width, middle = max(1, n_x // 16), np.nanmean(inner[:, n_x // 4 : n_x - n_x // 4])
    steps, bright = np.abs(np.diff(inner)), np.nanpercentile(inner, 90)
    noise = float(np.nanmedian(steps)) if np.isfinite(steps).any() else 0.0  # and fine stripes
    # Each side as seen from its own edge, and whether it has a margin.
    sides = [(inner, start > 0), (inner[:, ::-1], stop < len(profile))]
    rims = [
        profile[start:stop][::step] for step, (_, has) in zip((1, -1), sides, strict=True) if has
    ]

    # Next to a margin, the first columns can be the soft edge of a shadow.
    windows = [
        (side[:, skip : skip + width], has_margin)
        for side, has_margin in sides
        for skip in ((0, width) if has_margin and n_x > 2 else (0,))
    ]
    window, is_at_margin = max(windows, key=lambda pair: np.nanmedian(pair[0]))
    level = float(np.nanmedian(window))
    # Air is level, and the same in most frames. A sample changes as it turns.
    is_steady = np.nanmedian(np.abs(window - level)) < AIR_TOLERANCE + noise
    is_brightest = bright < level + 0.1 + noise and middle < level + 0.002 + noise / np.sqrt(width)
    looks_like_air = abs(level - 1) < 0.15 and is_steady and is_brightest

    is_zero_air = False
    if rims and not looks_like_air:
        top = np.percentile(finite, 99)
        air = np.nanpercentile(np.concatenate([lines[:, :start], lines[:, stop:]], axis=1), 25)
        is_zero = air < (DARK_SHARE / 2 if top > MAX_AIR_TRANSMISSION else 0.01) * top
        # A sample grows thicker towards its middle. The beam behind slits is bright at once.
        rises = all(r[0] < 0.4 * middle and r[: 2 * width].mean() < 0.8 * middle for r in rims)
        is_zero_air = is_zero and rises
    # With a margin on the other side only, either side could be the air.
    is_air_of_one = looks_like_air and (is_at_margin or not rims)
    has_bright_sides = level > np.nanmean(inner) * (1.02 if bright > MAX_AIR_TRANSMISSION else 1)
    return bool(is_air_of_one), bool(is_zero_air), bool(has_bright_sides)
