"""Telling the rings from what is left of the sample, in bands along the radius and along z.

The input is the first harmonics of the diameters along the angle. Rings are in the lowest ones.
Sample and noise are in all, so the higher ones measure their *leak* into the lower ones.
"""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from ..backend import Array
from . import walls
from .edges import FEW_ANGLES
from .filters import FINE_OCTAVES, TINY, along_z, blur, double, halve, octaves, radii, sharpen

# Each group of harmonics has one gain. The last only measures the leak.
GROUPS = list(pairwise([0, 1, 3, 7, 15, 31]))
N_FINE, N_WIDE = GROUPS[-1][1], GROUPS[-2][1]  # harmonics that are measured

# Power counts as ring past this many times the leak: for the mean, and for the other harmonics.
THRESHOLD, VARYING_THRESHOLD = 3.0, 1.5
WIDE_THRESHOLD = 10.0  # wide bands have fewer samples to judge by, and more to lose
USUAL_THRESHOLD = 3.0  # where the usual rings are this many times the leak, half is ring
MIN_RADIUS = 4  # in samples for each harmonic: a smaller circle has no room for that harmonic
EDGE_DOUBT = 0.35  # the share of the edges' power that may have stayed, or been taken in excess
CENTRE_RADIUS, CENTRE_DOUBT = 12, 0.1  # in samples, and the share of the sample's power there
WALL_DOUBT = 2.0  # times a wall's power
MOVING_DOUBT = 4.0  # times the power of a wall in the wider bands
MOVING_LEVEL = 10.0  # times the usual rings: near such a wall, more is left alone
RIM = 12  # pixels at the end of the field of view

# At the seam, a half ring fades over an angle of about sqrt(its width / its radius).
FADE_ANGLES = np.array([0.03, 0.09, 0.27, 0.8])  # radians. Those between are interpolated
FADE = 0.7  # the angle at a radius of one sample of the band


class Summary(NamedTuple):
    """What is measured in each slice. The last axis runs along the diameters."""

    # The harmonics of the slopes from `edges.measure`, then what the edges would add to the first.
    fine: Array
    wide: Array
    cover: Array  # the share of the angles that is in view, at the samples of `wide`
    contrast: Array  # the range of the values, as a column, in the unit of the first harmonic


def find_rings(xp: Any, summary: Summary, basis: Array, shares: list[Array]) -> Array:
    """Return the rings' amount of each of `fade_shapes`, and then of each harmonic.

    `shares` has the `fade_shares` of each octave.
    """
    n_octaves = len(shares)
    covers = [double(xp, summary.cover), summary.cover]
    while len(covers) < n_octaves:
        covers.append(halve(covers[-1]))
    wide = _level_ends(xp, xp.cumsum(summary.wide, axis=2), summary.cover)
    for _ in range(1, FINE_OCTAVES):
        wide = halve(wide)
    bands = octaves(xp, xp.cumsum(summary.fine, axis=2), FINE_OCTAVES)
    bands += octaves(xp, wide, n_octaves - FINE_OCTAVES)

    parts = [along_z(xp, band) for band in bands]
    powers = [_powers(xp, each) for each in parts]
    leaks = [_leaks(xp, each, octave) for octave, each in enumerate(powers)]
    means = [(power[-1, :, 0], leak[-1, :, 0]) for power, leak in zip(powers, leaks, strict=True)]
    usual = walls.usual_rings(xp, means, covers, walls.is_dense(xp, summary.wide[:, 0], covers[1]))
    found, near = walls.find_walls(xp, bands, covers[0], usual, summary.contrast)

    rings = None
    for octave in reversed(range(n_octaves)):
        unusual = _unusual(xp, powers[octave][:, :, 0], usual[octave], covers[octave], octave)
        # The wall of a cone or a ball moves from slice to slice, so only wide bands show it.
        moving = xp.minimum((MOVING_DOUBT if len(unusual) > 1 else 1) * near[octave], unusual)
        doubt = _doubt(xp, parts[octave]) + WALL_DOUBT * moving
        doubt[-1] += WALL_DOUBT * found[octave]
        gains = _gains(xp, powers[octave], leaks[octave], doubt, usual[octave])
        # The variation along the angle was scaled up by the share of the angles that is missing.
        gains[:, :, 1:] *= covers[octave][:, None]
        kept = [
            (gains[:, :, group, None] * parts[octave][:, :, start:stop]).sum(axis=0)
            for group, (start, stop) in enumerate(GROUPS[: gains.shape[2]])
        ]
        band = xp.concatenate(kept, axis=1)
        band = xp.concatenate([_fades(xp, band, basis, shares[octave]), band], axis=1)
        if rings is not None:
            band[:, : rings.shape[1]] += double(xp, rings)
        rings = band
    return sharpen(rings)


def _level_ends(xp: Any, harmonics: Array, cover: Array) -> Array:
    """Continue past the field of view with the mean of its rim, and not with its last value."""
    seen = xp.minimum(cover / FEW_ANGLES, 1)[:, None] ** 2
    for way in (1, -1):
        n_seen = xp.cumsum(seen[..., ::way], axis=2)[..., ::way]
        rim = seen * xp.clip(RIM + 1 - n_seen, 0, 1)
        level = (harmonics * rim).sum(axis=2, keepdims=True) / (rim.sum(axis=2)[:, None] + TINY)
        harmonics = level + (harmonics - level) * xp.minimum(n_seen, 1)
    return harmonics


def _powers(xp: Any, parts: Array) -> Array:
    """Return the local power of each group, as ``(part along z, z, group, sample)``."""
    squares = parts * parts
    groups = [squares[:, :, a:b].sum(axis=2) / (b - a) for a, b in GROUPS if b < parts.shape[2]]
    powers = blur(xp.stack(groups, axis=2), 1, 2)
    powers[:, :, 1:] = blur(powers[:, :, 1:], 4)
    if len(parts) > 1:
        powers[:-1] = blur(powers[:-1], 1, axis=1)
    return powers


def _leaks(xp: Any, powers: Array, octave: int) -> Array:
    """Return the leak into each group that may hold rings."""
    n_groups, middle, leaks = powers.shape[2], powers.shape[3] // 2, []
    for group in range(n_groups - 1 if octave < FINE_OCTAVES else 1):
        far = min(group + 2, n_groups - 1)
        # The short arcs of a crop leak only into the highest groups, and wide shapes into the next.
        leak = powers[:, :, far if octave < 2 else group + 1 :].max(axis=2)
        # Near the centre, it is at least that further out, growing as the circles get shorter.
        radius = min(MIN_RADIUS * GROUPS[far][0], middle)
        inside = leak[..., middle - radius : middle + radius + 1]
        level = 0.5 * radius * (inside[..., :1] + inside[..., -1:])
        xp.maximum(inside, level / (radii(xp, inside) + 1), out=inside)
        leaks.append(leak)
    return xp.stack(leaks, axis=2)


def _doubt(xp: Any, parts: Array) -> Array:
    """Return the power of the sample that may be in the mean, though no leak shows it."""
    edges = parts[:, :, -1] ** 2
    shapes = (parts[-1, :, 1 : GROUPS[2][1]] ** 2).sum(axis=1) + edges[-1]
    shapes *= radii(xp, shapes) < CENTRE_RADIUS  # there, circles are too short to show a leak
    return blur(EDGE_DOUBT * edges + CENTRE_DOUBT * shapes, 1, 2)


def _unusual(xp: Any, powers: Array, usual: Array, cover: Array, octave: int) -> Array:
    """Return the power that is too much for the usual rings, and is not that of a half ring."""
    excess = xp.maximum(powers - MOVING_LEVEL * usual, 0)
    on_both_sides = xp.minimum(excess, 2 * blur(excess[..., ::-1], 1, 2))
    if octave < FINE_OCTAVES:  # a fine, steady wall may be elsewhere on the other side
        on_both_sides[-1] = excess[-1]
    is_whole = blur(xp.minimum(cover, cover[:, ::-1]), 1, 2, 4) > walls.WHOLE
    return xp.where(is_whole, on_both_sides, excess)


def _gains(xp: Any, powers: Array, leaks: Array, doubt: Array, usual: Array) -> Array:
    """Return the share of each group that is ring: what stands out, or what is usual for rings."""
    n_groups = leaks.shape[2]
    noise = VARYING_THRESHOLD * leaks
    noise[:, :, 0] = (THRESHOLD if n_groups > 1 else WIDE_THRESHOLD) * leaks[:, :, 0]
    noise += doubt[:, :, None]
    gains = 1 - xp.minimum(noise / (powers[:, :, :n_groups] + TINY), 1) ** 2
    wiener = usual / (usual + USUAL_THRESHOLD * leaks[-1, :, 0] + doubt[-1] + TINY)
    gains[-1, :, 0] = xp.maximum(gains[-1, :, 0], wiener)
    return gains


def fade_shapes(n_angles: int) -> np.ndarray:
    """Return shapes along the angles that fade from the first diameter, then from the last."""
    turned = np.arange(n_angles) * np.pi / n_angles
    shapes = np.exp(-turned / FADE_ANGLES[:, None]) * np.linspace(1, 0, n_angles)
    return np.vstack([shapes, shapes[:, ::-1]])


def fade_shares(n_samples: int) -> np.ndarray:
    """Return the share of each of `FADE_ANGLES` at each sample of a band."""
    angle = FADE / np.sqrt(abs(np.arange(n_samples) - n_samples // 2) + 0.5)
    numbers = np.arange(len(FADE_ANGLES))
    place = np.interp(np.log(angle), np.log(FADE_ANGLES), numbers)
    return np.maximum(1 - abs(place - numbers[:, None]), 0).astype(np.float32)


def _fades(xp: Any, harmonics: Array, basis: Array, shares: Array) -> Array:
    """Return the amounts of `fade_shapes` that close the step in a band ``(n_z, harmonic, n)``."""
    first, last = (
        (harmonics * basis[: harmonics.shape[1], at, None]).sum(axis=1) for at in (0, -1)
    )
    half_step = 0.5 * (first - last[:, ::-1])[:, None] * shares
    return xp.concatenate([-half_step, half_step[..., ::-1]], axis=1)
