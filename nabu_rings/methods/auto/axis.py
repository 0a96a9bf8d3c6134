"""The axis of rotation: one line for the whole detector, from views half a turn apart.

The problem: such views are mirror images, but noise and stripes can hide that, and a wide stripe
mirrors itself. So the edges in the views are matched at the finest scale that shows them. The
difference of the two views, which holds no stripes, must mirror itself at the same place. A few
blocks of rows are matched, and the line is the one that most of them agree on.
"""

from collections.abc import Sequence
from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import numpy as np

from ...preprocessing.mirror import TINY, match_mirrored
from ...threads import parallel_map
from .filters import blur
from .operations import ranked
from .sampling import AngularSampling, Pairing

MIN_MATCH = 0.7  # correlation of the edges in two views, for them to count as mirror images
MIN_SEAM_MATCH = 0.3  # the same, at an axis that the user gave
FIRST_OCTAVE = 3  # of blur; more on wide detectors
MIN_SAMPLES = 24  # the coarsest blur leaves this many across the detector
MAX_NOISE_SHARE = 0.15  # with more of the edges' energy in noise, the next octave is tried too
# What moves is seen if noise is less than this share of it. It confirms with this correlation.
MAX_MOTION_NOISE, MIN_CONFIRMATION = 0.5, 0.5
CLEAR_MOTION_NOISE = 0.2  # with less, what moves must confirm the match
DIFFERENCE_PENALTY = 0.1  # a line mirrors itself by chance more easily than it mirrors another
WHOLE_TURN_PENALTY = 0.15
CENTRE_SHARE = 1 / 6  # of the width: without evidence, an axis is this near the middle
MIN_STILL_WIDTH = 24  # columns of a sample that does not move. Anything narrower is a stripe
MIN_OVERLAP = 4  # times the blur
MOTION_BLUR = 6  # times the columns that the sample moves in a step: blurs up to this are tried
STRIPE_OCTAVES = 3
ROWS_PER_GROUP = 4
MAX_LEAN, MAX_MISS = 0.035, 3.0  # columns a row; and columns by which a block may miss the line


class Axis(NamedTuple):
    """The axis is at ``column + lean * row``. Without a `pairing`, no two views match there."""

    column: float
    lean: float
    pairing: Pairing | None

    def at(self, rows: Any) -> Any:
        return self.column + self.lean * rows


class Probe(NamedTuple):
    """The summary (z, sum, x) of a block of `rows`, with the pixels (z, x) that are not `used`
    filled from the others."""

    rows: range
    sums: np.ndarray
    used: np.ndarray


def mirror_columns(axis: Axis | None, row: float, n_x: int) -> np.ndarray:
    """Return the mirror image of each column in a row, or the column itself if it has none."""
    x = np.arange(n_x)
    image = -1 - x if axis is None else round(2 * (axis.column + axis.lean * row)) - x
    return np.where((image >= 0) & (image < n_x), image, x)


def find_axis(
    probes: Sequence[Probe], sampling: AngularSampling, given: float | None, n_z: int
) -> Axis | None:
    """Find the axis, or the views that match at a `given` column of the middle row."""
    matches = parallel_map(lambda probe: _match_block(probe, sampling, given), probes)
    found = [(np.mean(p.rows), *m) for p, m in zip(probes, matches, strict=True) if m is not None]
    if not found:
        return None if given is None else Axis(given, 0, None)
    rows, columns, scores, pairings = np.array(found).T
    lines = []
    for a, b in combinations_with_replacement(range(len(rows)), 2):
        lean = np.clip((columns[b] - columns[a]) / max(rows[b] - rows[a], 1), -MAX_LEAN, MAX_LEAN)
        is_near = abs(columns - columns[a] - lean * (rows - rows[a])) < MAX_MISS
        lines.append(scores * is_near * (pairings == pairings[a]))
    weights = max(lines, key=np.sum)
    row, column = (np.average(each, weights=weights) for each in (rows, columns))
    # Each block is good to about a column, so only blocks far apart show a lean.
    spread = weights @ (rows - row) ** 2 + (MAX_MISS / MAX_LEAN) ** 2
    lean = float(weights @ ((rows - row) * (columns - column)) / spread)
    return Axis(
        float(column - lean * row), lean, sampling.pairings[int(pairings[weights.argmax()])]
    )


def _match_block(
    probe: Probe, sampling: AngularSampling, given: float | None
) -> tuple[float, float, int] | None:
    """Return the column of the axis in a block, the score of that, and the pairing's index."""
    summary, used = pool_rows(probe.sums), pool_rows(probe.used) > 0.5
    matches = []
    for pairing in sampling.pairings:
        matches.append(_match(summary, sampling, pairing, used))
        if given is None and matches[-1][0].max() > 1 - DIFFERENCE_PENALTY:  # only if confirmed
            break
    scores = [score.max() if given is None else score[round(2 * given)] for score, _ in matches]
    if not max(scores, default=0) > (MIN_MATCH if given is None else MIN_SEAM_MATCH):
        return None
    best = int(np.argmax(scores))
    if given is not None:
        return given, scores[best], best
    # A coarse match has a broad peak. The finer ones place the axis within it.
    score, sharp = matches[best]
    peak = np.flatnonzero(score > score.max() - 0.1)
    peak = peak[abs(peak - score.argmax()) < len(score) / MIN_SAMPLES]
    return peak[np.argmax((score + sharp)[peak])] / 2, scores[best], best


def _match(
    summary: np.ndarray, sampling: AngularSampling, pairing: Pairing, used: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return a score for every value of twice the axis, and the mean match of all octaves."""
    bins = summary[:, : sampling.n_bins]
    level = bins.mean(axis=1, keepdims=True)
    # Strong stripes would match each other by chance.
    stripes = level - (blur(level.shape[2], STRIPE_OCTAVES) @ level[:, 0].T).T[:, None].astype("f")
    if pairing.views is None:
        front = back = level - stripes
        motion = np.gradient(bins.std(axis=1, keepdims=True), axis=2)
    else:
        front, back = (
            clip_zingers(summary[:, side] - stripes, 0) for side in np.transpose(pairing.views)
        )
        motion = front - back
    views, view_noise = _mirror_matches(front, back, used)
    moving, motion_noise = _mirror_matches(motion, None, used)

    # Views that miss each other by an angular step differ at the fine scales, as noisy ones do.
    widths = 2.0 ** _octaves(front.shape[2])[1:]
    n_allowed = np.sum(widths <= MOTION_BLUR * pairing.uncertainty * front.shape[2] / 2)

    def best_of_visible(matches: np.ndarray, noise: np.ndarray) -> np.ndarray:
        count = 1 + np.argmax(np.append(noise[:-1] < MAX_NOISE_SHARE, True))
        return matches[: max(count, n_allowed)].max(axis=0)

    score = best_of_visible(views, view_noise)
    confirmed = unconfirmed = np.zeros_like(score)
    if (is_seen := motion_noise < MAX_MOTION_NOISE).any():
        confirmation = (moving[is_seen] / (1 - motion_noise[is_seen, None])).max(axis=0)
        confirmed = np.where(
            confirmation > MIN_CONFIRMATION, score, np.minimum(score, confirmation)
        )
    if motion_noise.min() > CLEAR_MOTION_NOISE:
        unconfirmed = (score - DIFFERENCE_PENALTY) * _may_be_still_sample(front, used)
    score = np.maximum(confirmed, unconfirmed)
    if pairing.views is None:
        return score - WHOLE_TURN_PENALTY, views.mean(axis=0)
    # Stripes can drown a faint sample. The difference of the views has none.
    score = np.maximum(score, best_of_visible(moving, motion_noise) - DIFFERENCE_PENALTY)
    return score, (views + moving).mean(axis=0)


def _may_be_still_sample(views: np.ndarray, used: np.ndarray) -> np.ndarray:
    """Return where twice the axis may be if nothing moves: a lone stripe mirrors itself too."""
    n_x = views.shape[2]
    edges = (
        (blur(n_x, 2) - blur(n_x, 4))
        @ (np.gradient(views, axis=2).mean(axis=1) * used).mean(axis=0)
    ) ** 2
    energy = np.cumsum(np.maximum(edges - 4 * np.median(edges), 0))
    first, last = np.searchsorted(energy, np.multiply((0.05, 0.95), energy[-1]))
    is_central = abs(np.arange(1 - n_x, n_x) / 2) < CENTRE_SHARE * n_x
    return (last - first >= MIN_STILL_WIDTH) & (is_central | (last - first > CENTRE_SHARE * n_x))


def _mirror_matches(
    a: np.ndarray, b: np.ndarray | None, used: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Match the edges of `a` (z, i, x) with those of `b`, or with the negative of its own.

    Return the scores (octave, 2 * n_x - 1), and the share of noise in each octave.
    """
    n_x, octaves = a.shape[2], _octaves(a.shape[2])
    edges = [
        (np.gradient(v, axis=2) * used[:, None]).reshape(-1, n_x) for v in (a, b) if v is not None
    ]
    blurs = np.sqrt((4.0**octaves - 1) / 6)
    scores, energy = match_mirrored(edges[0], edges[-1], blurs)
    scores *= n_x - abs(np.arange(1 - n_x, n_x)) >= MIN_OVERLAP * 2 ** octaves[:, None]
    turns = np.linspace(0, np.pi, 512)
    gains = (np.exp(-((blurs[:, None] * turns) ** 2)) * np.sin(turns) ** 2).sum(axis=1)
    # The first octave is finer than any match: it measures the noise.
    noise = np.minimum(energy[0], 4 * ranked(energy[0], 0.75)).sum() * gains[1:] / gains[0]
    return scores[1:] * (-1 if b is None else 1), (noise + TINY) / (energy[1:].sum(axis=1) + TINY)


def _octaves(n_x: int) -> np.ndarray:
    first = FIRST_OCTAVE + int(max(np.log2(n_x / 1024), 0))
    return np.array([1, *range(first, max(first, int(np.log2(n_x / MIN_SAMPLES))) + 1)])


def clip_zingers(views: np.ndarray, slack: np.ndarray | float) -> np.ndarray:
    """Return `views` (..., x) with each value at most `slack` beyond its neighbours along x."""
    left, middle, right = views[..., :-2], views[..., 1:-1], views[..., 2:]
    room = slack[..., 1:-1] if isinstance(slack, np.ndarray) else slack
    clipped = views.copy(order="K")
    clipped[..., 1:-1] = middle.clip(np.minimum(left, right) - room, np.maximum(left, right) + room)
    return clipped


def pool_rows(maps: np.ndarray) -> np.ndarray:
    """Average the rows of `maps` (z, ...) in small groups, against noise."""
    groups = np.array_split(maps, -(-len(maps) // ROWS_PER_GROUP))
    return np.array([group.mean(axis=0, dtype=np.float32) for group in groups])
