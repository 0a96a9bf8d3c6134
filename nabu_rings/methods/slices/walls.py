"""Finding the walls of tubes, rods and wires around the axis, which look much like rings.

Rings lie at every radius, and their power falls with it. A wall is far stronger than those usual
rings, goes on along z, and is on both sides of the centre.
"""

from typing import Any

import numpy as np

from ..backend import Array
from .filters import FINE_OCTAVES, TINY, blur, double, halve, quantile, radii, steady

USUAL_SHARE, USUAL_GAIN = 0.42, 2.0  # a quantile of the power, and the mean power over that
LEAK = 2.0  # times the usual leak is taken from it
FALL = 0.5  # of sharp rings' power, from each octave to the next
SHARES = 0.3, 0.85  # quantiles of the squared slopes
SPARSE = 55.0  # their ratio. Rings give 11 to 27, and concentric layers over 85

LEVEL, LEVEL_PER_OCTAVE = 10.0, 0.7  # times the usual power. Fine rings vary most in strength
NEAR_LEVEL = 4.0  # the same, where the next wider band has a wall
CARRIED = 0.5  # the share of that wall's power that is then expected
FAINT = 0.03  # of the contrast: this faint is no wall, unless it is wide and alike on both sides
MOVING = 0.05  # of the contrast: what is wide, alike and stronger is a wall, even in one slice
RING_OCTAVES = 6  # past these, even what is faint is more likely the shape of the sample
N_ROUND = 7  # harmonics that hold a wall which is a few pixels off the centre
SHIFTED_OCTAVES, SHIFTED_GAIN = 4, 3.0  # in these, such a wall is elsewhere on the other side
ARC_SHARE = 0.4  # of the power in harmonics 1 and 2 of the next wider band
EDGE_SHARE = 0.05  # of the power of the edges there
WHOLE = 0.8  # a shorter share of a half circle cannot show that an edge is not round
CROPPED_LEVEL = 0.5  # of the level, there


def is_dense(xp: Any, slopes: Array, cover: Array) -> Array:
    """Return, from 0 to 1, whether a mean profile rises and falls everywhere, as with rings."""
    power = blur(blur(slopes, 1, 2, axis=0), 1, 2) ** 2
    low, high = (_usual(xp, power, cover, 1, share)[:, :1] for share in SHARES)
    return 1 / (1 + xp.minimum(high / (SPARSE * low + TINY), 10) ** 8)


def usual_rings(
    xp: Any, powers: list[tuple[Array, Array]], covers: list[Array], dense: Array
) -> list[Array]:
    """Return the usual power of the rings in each octave, from its power and its leak.

    Soft rings are as strong as they measure, up to the first wide octave: walls reach most of a
    wide one. Where the profile is not `dense`, the measure may be that of many walls, and the
    finest octave sets the limit.
    """
    found: list[Array] = []
    for octave, (pair, cover) in enumerate(zip(powers, covers, strict=True)):
        power, leak = _usual(xp, xp.stack(pair), cover, octave, USUAL_SHARE)
        own = USUAL_GAIN * xp.maximum(power - LEAK * leak, 0)
        if found:
            finer = found[-1][:, ::2]
            soft = dense * (own if octave < FINE_OCTAVES else finer)
            own = xp.minimum(own, xp.maximum(soft, FALL * finer))
        found.append(own)
    return found


def find_walls(
    xp: Any, bands: list[Array], cover: Array, usual: list[Array], contrast: Array
) -> tuple[list[Array], list[Array]]:
    """Return the power of the walls in each band ``(n_z, harmonic, n)``, whose last row is edges.

    Also return that of the walls near each place, which may move from slice to slice.
    """
    cover = blur(cover, 2, 4, 8)  # so that the rim of the field of view counts as cropped
    is_short = (cover > 0) & (cover < WHOLE)
    cropped = [(is_short | is_short[:, ::-1]).astype(np.float32)]
    for _ in bands[1:]:
        cropped.append(halve(cropped[-1]))
    walls: list[Array] = []
    near: list[Array] = []
    wider = arcs = reach = 0 * usual[-1]
    for octave in reversed(range(len(bands))):
        squares = steady(xp, bands[octave][:, :N_ROUND]) ** 2
        power = blur(squares.sum(axis=1), 1, 2)
        # On the other side, the same wall may have passed for an edge.
        opposite = (power + EDGE_SHARE * blur(bands[octave][:, -1] ** 2, 1, 2))[:, ::-1]
        if octave < SHIFTED_OCTAVES:
            opposite = SHIFTED_GAIN * blur(opposite, 2, 4)
        is_cropped = blur(cropped[octave], 1, 2) > 0.02
        # Two half rings may have one radius, but seldom one shape.
        mean, is_wide = bands[octave][:, 0], octave >= FINE_OCTAVES
        alike = is_wide * blur(mean * xp.where(is_cropped, mean, mean[:, ::-1]), 1, 2)
        level = LEVEL * LEVEL_PER_OCTAVE**octave * usual[octave]
        if octave < RING_OCTAVES:
            level += (FAINT * contrast) ** 2 * (alike <= 0.5 * blur(mean * mean, 1, 2))
        power = xp.where(is_cropped, power, xp.minimum(power, opposite))
        found = xp.maximum(power - xp.where(is_cropped, CROPPED_LEVEL * level, level), 0)
        found = xp.maximum(found, xp.minimum(wider, power - NEAR_LEVEL * usual[octave]))
        # A wall far off the centre follows a circle for part of the way. It varies with the angle
        # as drifting rings do, but is as strong in the wider band.
        walls.insert(0, found + ARC_SHARE * xp.maximum(arcs - usual[octave], 0))
        moving = xp.maximum(alike - (MOVING * contrast) ** 2, found * is_cropped)
        near.insert(0, xp.maximum(blur(moving, 1, axis=0), reach))
        if octave:
            wider = CARRIED * double(xp, found)
            reach = CARRIED * (octave <= FINE_OCTAVES) * double(xp, near[0])
            arcs = double(xp, blur(squares[:, 1:3].mean(axis=1), 1))
    return walls, near


def _usual(xp: Any, power: Array, cover: Array, octave: int, share: float) -> Array:
    """Return a quantile of the power at each sample, given that it falls with the radius."""
    radius = radii(xp, power) * 2**octave + 4
    is_seen = cover > 0.25 * cover.max(axis=1, keepdims=True)
    return quantile(xp, power * radius, is_seen, share) / radius
