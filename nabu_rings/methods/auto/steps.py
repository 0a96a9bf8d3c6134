"""Steps in the gain between detector modules, or where two views were joined.

The problem: a step is no sum of narrow shapes, and the fit would only round it off. It shows as the
same jump in every bin and row. Whether the new level lasts is hidden by the sample, but the seam
tells. A step that the seam confirms is removed whole. Without a seam, it becomes a gentle slope.
"""

import numpy as np

from .axis import pool_rows
from .operations import ranked, ranked_plane
from .pixels import local_median

WIDTHS = (1, 2, 4)  # of the windows on each side of the jump
REACH = 2 * WIDTHS[-1]  # columns on each side, which those windows cover
SEAM_WIDTHS = (8, 16, 32)
MIN_SIGNIFICANCE = 5.0  # in standard deviations of the jumps nearby
NEARBY = 64  # columns on each side
MIN_SHARE, MAX_SHARE = 0.6, 1.5  # of the jump, which each width must show
MIN_BIN_SHARE = 0.4  # and which most bins must show
MAX_ROW_CHANGE = 0.3  # of the jump, over the tile's rows. The edge of a blob changes more
MIN_STEP = 1e-3  # in attenuation, for data without noise
SLOPE_SHARE = 1 / 8  # of the detector: the length of the gentle slope on each side
MAX_WIDTH = 32  # columns. A single one is left to the fit
MIN_JUMP = 2e-3  # in attenuation, for data without noise
# The next three are shares of the jump.
MAX_BLUR = 0.3  # which the next difference on either side may add
MAX_LEVEL_CHANGE = 0.4  # by which the level after a run may differ from that before it
MAX_RUN_CHANGE = 0.5  # over the tile's rows. The fit removes what changes more


def find_faulty_columns(level: np.ndarray, used: np.ndarray, image: np.ndarray) -> np.ndarray:
    """Return the offsets (x,) of such runs, from each pixel's mean attenuation `level` (z, x).

    `used` marks the columns in the fit. `image` has the mirror image of each column, or
    itself if it has none.
    """
    offsets = np.zeros(level.shape[1], np.float32)
    jumps = np.diff(level.mean(axis=0), prepend=level[:, 0].mean())
    jumps -= local_median(jumps[None])[0]
    size, beside = abs(jumps), np.pad(abs(jumps), 1)
    at = np.flatnonzero((size > MIN_JUMP) & (np.maximum(beside[:-2], beside[2:]) < MAX_BLUR * size))
    # Stripes may be much stronger behind the sample than in the air, so only those nearby count.
    usual = ranked(_around(size, at), 0.5).max(axis=1)
    at = at[size[at] > MIN_SIGNIFICANCE * 1.48 * usual]
    is_tall = np.ptp(pool_rows(level[:, at] - level[:, at - 1]), axis=0) < MAX_RUN_CHANGE * size[at]
    # A centred sample has the opposite jump on its other side.
    has_image = image[at - 1] - image[at] == 1
    is_centred = has_image & (jumps[image[at - 1]] / jumps[at] < -0.5)
    at, end = at[is_tall & ~is_centred], 0
    for i, start in enumerate(at):
        near = at[i:][at[i:] <= start + MAX_WIDTH]  # runs may overlap, and have more than two jumps
        levels = np.cumsum(jumps[near])
        is_back = abs(levels) < MAX_LEVEL_CHANGE * np.minimum.accumulate(size[near])
        stop = near[is_back.argmax()]
        if end < start < stop:
            end = stop
            if used[start - 1 : stop + 1].all():
                run = np.repeat(levels[:-1], np.diff(near))[: stop - start]
                offsets[start:stop] = run - np.linspace(0, levels[is_back.argmax()], len(run))
    return offsets


def find_steps(
    bins: np.ndarray, used: np.ndarray, image: np.ndarray, seam: np.ndarray | None
) -> np.ndarray:
    """Return the offsets (x,) that the steps in a tile's `bins` (z, bin, x) add.

    `used` marks the columns in the fit, and `image` has the mirror image of each, or itself if it
    has none. `seam` is the mean of the rows' seams. The widest part between steps is the reference.
    """
    x = np.arange(bins.shape[2])
    lines = bins.mean(axis=0)
    by_bin, by_rows = _Jumps(lines), _Jumps(pool_rows(bins.mean(axis=1)))
    jumps = ranked_plane(by_bin(x, 2).astype(np.float32)[None], 0.5)[0]
    size = abs(jumps)
    whole, slopes = {}, np.zeros(len(x))
    # Only the largest jumps, which stand out among those nearby, are looked at one by one.
    places = np.argsort(-size)[: 4 + len(x) // 64]
    places = places[(places >= REACH) & (places <= len(x) - REACH)]
    nearby = _around(size, places).reshape(-1, 2 * NEARBY)
    least = np.maximum(MIN_SIGNIFICANCE * 1.48 * ranked(nearby, 0.5), MIN_STEP)
    least = np.maximum(least, nearby[:, NEARBY - REACH : NEARBY + REACH].max(axis=1))
    for at in places[size[places] >= least]:
        jump, near = jumps[at], slice(at - REACH, at + REACH)
        by_width = ranked(np.array([by_bin(at, width) for width in WIDTHS]), 0.5)
        if not _agree(by_width, jump):
            continue
        is_steady = ranked(by_bin(at, 2) / jump, 0.2) > MIN_BIN_SHARE
        nearby = x[max(at - NEARBY, 0) : at + NEARBY]
        row_change = np.ptp(by_rows(nearby, 2), axis=0)
        is_tall = row_change[at - nearby[0]] < max(
            MAX_ROW_CHANGE * size[at], 2 * ranked(row_change, 0.5)
        )
        if not (is_steady and is_tall and used[near].all()):
            continue
        has_image = image[at - 1] - image[at] == 1
        if has_image and min(jumps[image[at] : image[at] + 3] / jump) < -MIN_BIN_SHARE:
            continue  # a centred sample has the opposite step on its other side
        # Near the axis, a wide window would reach the step's own mirror image.
        widths = [width for width in SEAM_WIDTHS if 2 * width <= abs(image[at] - at)]
        in_seam = np.array([_difference(seam, at, w) for w in widths if seam is not None])
        if len(in_seam) and _agree(in_seam, jump):
            whole[at] = np.median([*by_width, *in_seam])
        elif len(in_seam) and np.median(in_seam) / jump < MIN_BIN_SHARE:
            continue
        elif _is_plain_step(lines[:, near].mean(axis=0), jump):
            distance = x - at + 0.5
            decay = np.exp(-abs(distance) / (SLOPE_SHARE * len(x)))
            slopes += np.median(by_width) / 2 * np.sign(distance) * decay
    offsets = sum((step * (x >= at) for at, step in whole.items()), np.zeros(len(x)))
    edges = np.array([0, *sorted(whole), len(x)])
    return (offsets - offsets[edges[np.diff(edges).argmax()]] + slopes).astype(np.float32)


def _around(line: np.ndarray, at: np.ndarray) -> np.ndarray:
    """Return the values before each place and from it on, as (place, 2, NEARBY)."""
    return np.pad(line, NEARBY, "reflect")[at[:, None, None] + np.arange(2 * NEARBY).reshape(2, -1)]


def _agree(estimates: np.ndarray, jump: float) -> bool:
    return bool(np.all((estimates / jump > MIN_SHARE) & (estimates / jump < MAX_SHARE)))


def _is_plain_step(profile: np.ndarray, jump: float) -> bool:
    """Return whether the `jump` in the middle of `profile` lasts, with one slope on both sides.

    The medians ignore a narrow stripe. At the wall of a tube, the slope changes its sign.
    """
    before, after = np.split(profile - np.median(np.diff(profile)) * np.arange(len(profile)), 2)
    bend = np.median(np.diff(after)) - np.median(np.diff(before))
    lasts = (np.median(after) - np.median(before)) / jump > MIN_BIN_SHARE
    return bool(lasts and abs(bend) * WIDTHS[-1] < abs(jump))


def _difference(line: np.ndarray, at: int, width: int) -> float:
    """Return the level of the second `width` columns after `at`, less that of those before it."""
    after, before = line[at : at + 2 * width][-width:], line[max(at - 2 * width, 0) : at][:width]
    return float(np.median(after) - np.median(before))


class _Jumps:
    """The jumps of some lines (i, x) between two columns, net of the lines' slope."""

    def __init__(self, lines: np.ndarray) -> None:
        padded = np.pad(lines, ((0, 0), (REACH + 1, REACH)), "edge")
        self._sums = padded.cumsum(axis=1, dtype=np.float64)

    def __call__(self, at: np.ndarray, width: int) -> np.ndarray:
        """Return each line's jump from ``at - 1`` to `at`, from windows of `width` columns."""
        far_left, left, middle, right, far_right = (
            self._sums.take(at + REACH + k * width, axis=1) for k in range(-2, 3)
        )
        inner, outer = right - 2 * middle + left, (far_right - right) - (left - far_left)
        return (1.5 * inner - 0.5 * outer) / width


def find_jumps(
    bins: np.ndarray, sides: np.ndarray | None, used: np.ndarray, image: np.ndarray
) -> np.ndarray:
    """Return the offsets (x,) of a tile's faulty columns and steps. `sides` are of its seam."""
    runs = find_faulty_columns(bins.mean(axis=1), used, image)
    seam = None
    if sides is not None:
        front, back = sides.mean(axis=0) - runs
        seam = (front - back[image]) * (image != np.arange(len(image)))
    return runs + find_steps(bins - runs if runs.any() else bins, used, image, seam)
