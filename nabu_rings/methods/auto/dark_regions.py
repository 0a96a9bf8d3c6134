"""Parts of the detector that see no beam: slits, masks, padding and gaps between modules.

The problem: their borders are static, and far stronger than any stripe. A fit would spread them
over the whole image. So they are found first, and the fit sees a continuation of the image there.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from .operations import ranked

MIN_WIDTH = 3  # columns. Anything narrower is a stripe
# Depths are in attenuation. A shallow shadow counts only if it is narrow: a wide one is a step.
MIN_SHADOW, MIN_DARK, NARROW_SHARE = 0.8, 1.5, 1 / 8
MAX_GAP_SHARE = 1 / 3
MIN_DARK_ROW, NEARBY_ROWS = 2.3, 12
# A border takes this share of its depth within a few columns. The edge of a round sample does not.
MIN_SHARPNESS = 0.6
MIN_PENUMBRA_STEP = 0.01
SLOPE_COLUMNS = 24  # over which the slope of the image at its end is measured


def find_dark_edges(level: np.ndarray, is_constant: np.ndarray, is_bad: np.ndarray) -> np.ndarray:
    """Return a mask (z, x) of the dark or padded edges and corners.

    `level` is each pixel's mean attenuation, and `is_constant` marks those that never change. The
    pixels `is_bad` are known to be faulty: they are no part of an edge, and do not end one.
    """
    given = level, is_constant, is_bad
    return (_from_left(*given) | _from_left(*(each[:, ::-1] for each in given))[:, ::-1]) & ~is_bad


def brightest_levels(level: np.ndarray, is_constant: np.ndarray) -> np.ndarray:
    """Return the level of the bright pixels of each row, or infinity for a blank row."""
    blank = is_constant.all(axis=1) & (np.ptp(level, axis=1) == 0)
    return np.where(blank, np.inf, ranked(level, 0.1))


def find_dark_rows(brightest: np.ndarray) -> np.ndarray:
    """Flag the rows that are blank, or far darker than one nearby, from `brightest_levels`."""
    nearby = sliding_window_view(np.pad(brightest, NEARBY_ROWS, "edge"), 2 * NEARBY_ROWS + 1)
    return np.isinf(brightest) | (brightest > nearby.min(axis=1) + MIN_DARK_ROW)


def _from_left(level: np.ndarray, is_constant: np.ndarray, is_bad: np.ndarray) -> np.ndarray:
    n_x = level.shape[1]
    starts_dark = level[:, :3].max(axis=1) > level.min(axis=1) + MIN_SHADOW
    if not (starts_dark | is_constant[:, 0]).any():
        return np.zeros(level.shape, bool)
    x, reach = np.arange(n_x), max(3, n_x // 64)
    padded = np.logical_and.accumulate(is_constant & (level == level[:, :1]), axis=1).sum(axis=1)
    # Where nothing changes, as in a test image without noise, the air is no padding.
    padded *= 2 * (~is_constant).sum(axis=1) > n_x - is_constant.sum(axis=1) / 2 - padded

    level = _without_bright_pixels(level)
    sound = np.where(is_bad, np.inf, level)
    inside = np.maximum(sound[:, reach:-1], sound[:, reach + 1 :])
    outside, width = level[:, : inside.shape[1]], 1 + x[: inside.shape[1]]
    depth = np.minimum.accumulate(outside, axis=1) - inside
    is_border = depth > np.where(width < NARROW_SHARE * n_x, MIN_SHADOW, MIN_DARK)
    is_border &= depth > MIN_SHARPNESS * (outside.cumsum(axis=1) / width - inside)
    shadow = (is_border * width).max(axis=1, initial=0)
    for z in np.flatnonzero(shadow):  # go on through the half-shadow
        steps = -np.diff(level[z])
        is_flat = steps < max(MIN_PENUMBRA_STEP, 2 * np.median(abs(steps)))
        shadow[z] += np.argmax(np.append(is_flat[shadow[z] :], True))
    widths = np.maximum(padded, shadow)
    return x < np.where(widths >= MIN_WIDTH, widths, 0)[:, None]


def find_dark_gaps(level: np.ndarray) -> np.ndarray:
    """Return a mask (z, x) of the dark runs with a sharp border on both sides."""
    gaps, level = np.zeros(level.shape, bool), _without_bright_pixels(level)
    rise = level[:, 2:] - level[:, :-2]
    for z in np.flatnonzero((rise.max(axis=1) > MIN_DARK) & (rise.min(axis=1) < -MIN_DARK)):
        falls = np.flatnonzero(rise[z] < -MIN_DARK) + 2
        line = np.append(level[z], np.inf)
        for lit in np.flatnonzero(rise[z] > MIN_DARK):
            ends = falls[(falls > lit + MIN_WIDTH) & (falls < lit + MAX_GAP_SHARE * len(line))]
            if not len(ends):
                continue
            end = ends[0]
            while line[end + 1] < line[end] - MIN_SHADOW:  # the border may take several columns
                end += 1
            depth = line[lit + 1 : end] - max(line[lit], line[end])
            if depth[1:-1].min() > MIN_SHARPNESS * depth.max():
                gaps[z, lit + 1 : end] |= depth > MIN_SHADOW
    return gaps


def _without_bright_pixels(level: np.ndarray) -> np.ndarray:
    """Fill dips of one or two columns. Beside a pixel that is stuck bright, all looks dark."""
    for extreme in (np.maximum, np.minimum):
        padded = np.pad(level, ((0, 0), (1, 1)), constant_values=np.inf)
        level = extreme(extreme(padded[:, :-2], padded[:, 2:]), level)
    return level


def nearest(is_good: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the nearest good index at or before, and at or after, each one of the last axis.

    Where there is none, they are -1 and the length of the axis.
    """
    n = is_good.shape[-1]
    before = np.maximum.accumulate(np.where(is_good, np.arange(n), -1), axis=-1)
    after = np.minimum.accumulate(np.where(is_good, np.arange(n), n)[..., ::-1], axis=-1)
    return before, after[..., ::-1]


def run_ends(z: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the columns before and after the run that each pixel is in. They are in row order."""
    goes_on = (np.diff(z) == 0) & (np.diff(x) == 1)
    first, last = nearest(np.r_[True, ~goes_on])[0], nearest(np.r_[~goes_on, True])[1]
    return x[first] - 1, x[last] + 1


def continue_image(maps: np.ndarray, excluded: np.ndarray) -> None:
    """Fill the `excluded` pixels of `maps` (z, i, x) from the others, in place.

    An edge gets the mirror image of what is next to it, with its slope kept. A gap gets a line.
    """
    n_z, n_x = excluded.shape
    is_whole_row = excluded.all(axis=1)
    if not excluded.any():
        return
    z, x = np.divmod(np.flatnonzero(excluded), n_x)
    left, right = run_ends(z, x)
    is_gap = (left >= 0) & (right < n_x)
    z, x, left, right = (each[is_gap] for each in (z, x, left, right))
    share = ((x - left) / (right - left)).astype(np.float32)[:, None]
    maps[z, :, x] = (1 - share) * maps[z, :, left] + share * maps[z, :, right]
    for row in np.flatnonzero(excluded[:, [0, -1]].any(axis=1) & ~is_whole_row):
        first, last = np.flatnonzero(~excluded[row])[[0, -1]]
        inside = maps[row, :, first : last + 1]
        maps[row, :, :first] = _beyond_the_end(inside[:, ::-1], first)[:, ::-1]
        maps[row, :, last + 1 :] = _beyond_the_end(inside, n_x - 1 - last)
    rows = np.flatnonzero(~is_whole_row)
    mirrored = np.pad(np.arange(rows[0], rows[-1] + 1), (rows[0], n_z - 1 - rows[-1]), "symmetric")
    for row in np.flatnonzero(is_whole_row):
        maps[row] = maps[rows[np.argmin(abs(rows - mirrored[row]))]]


def _beyond_the_end(lines: np.ndarray, count: int) -> np.ndarray:
    """Continue `lines` (i, x) for `count` columns by their mirror image, without a kink."""
    last = lines[:, -SLOPE_COLUMNS:]
    x = np.arange(last.shape[1]) - (last.shape[1] - 1) / 2
    slope = (last * x).sum(axis=1, keepdims=True) / max(x @ x, 1)
    distance = 2 * SLOPE_COLUMNS * np.tanh((np.arange(count) + 0.5) / (2 * SLOPE_COLUMNS))
    mirrored = np.pad(lines, ((0, 0), (0, count)), "symmetric")[:, lines.shape[1] :]
    return mirrored + 2 * slope * distance
