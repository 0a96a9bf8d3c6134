"""Taking the sample's edges out of a slice's diameters, so that little but rings and noise is left.

A ring has the same slope along the radius at most angles. An edge has it at a few.
"""

from typing import Any

import numpy as np

from ..backend import Array
from .filters import TINY, blur

ROUNDS = 3
# A slope counts half if its squared deviation is this many times the usual one.
STRICT = 2.0  # for wide rings, which the faintest edge would drown
GENTLE = 8.0  # for fine rings, which may vary with the angle
VARIATION = 2.0  # times a fine ring's power is added: a dead pixel's ring varies with the sample
MIN_COVER, FEW_ANGLES = 0.02, 0.1  # shares of the angles


def measure(xp: Any, diameters: Array) -> tuple[tuple[Array, Array], tuple[Array, Array], Array]:
    """Return `_without_edges` of diameters ``(n_z, n_angles, n)``, for fine rings and for wide.

    The second has every other sample. Also return the share of the angles that is in view.
    """
    fine, wide = _slopes(xp, diameters), _slopes(xp, diameters[..., ::2].copy())
    # An area of one value is masked or saturated, and says nothing about the rings.
    known = weights = (wide != 0).astype(np.float32)
    smooth = blur(wide, 1)
    for _ in range(ROUNDS):
        deviations = blur(xp.square(smooth - (ring := _mean(smooth, weights))), 1)
        usual = _mean(deviations, weights) + TINY
        squares = xp.square(deviations / (STRICT * usual))  # an overflow gives a weight of 0
        weights = known / (xp.square(squares) + 1)
    deviations /= GENTLE * usual + VARIATION * blur(ring * ring, 1)
    gentle, cover = known / (xp.square(deviations) + 1), known.mean(axis=1)
    for_fine = _without_edges(xp, fine, _twice(xp, gentle), _twice(xp, cover))
    return for_fine, _without_edges(xp, wide, weights, cover), cover


def _twice(xp: Any, values: Array) -> Array:
    """Give the value for each wide slope to the two fine ones that it spans."""
    result = xp.empty((*values.shape[:-1], 2 * values.shape[-1] - 1), np.float32)
    result[..., ::2], result[..., 1::2] = values, values[..., 1:]
    return result


def _without_edges(xp: Any, slopes: Array, weights: Array, cover: Array) -> tuple[Array, Array]:
    """Replace the slopes of low weight by the mean. Return them, and the mean slope that went."""
    ring = _mean(slopes, weights)
    removed = slopes.mean(axis=1) / (cover + 1e-6) * (cover > 0) - ring[:, 0]
    # The slope at one or two angles of a rim would become a step, with power in every band.
    trust = xp.minimum(cover / FEW_ANGLES, 1)[:, None] ** 2
    slopes -= ring
    slopes *= weights
    # The fewer angles count, the less sure is their mean. Their variation must show that.
    slopes *= trust / xp.maximum(weights.mean(axis=1, keepdims=True), MIN_COVER)
    slopes += trust * ring
    return slopes, removed


def _slopes(xp: Any, diameters: Array) -> Array:
    """Return each sample less the one before, or 0 where that is unknown."""
    slopes = xp.zeros(diameters.shape, np.float32)
    xp.subtract(diameters[..., 1:], diameters[..., :-1], out=slopes[..., 1:])
    xp.copyto(slopes, np.float32(0), where=~xp.isfinite(slopes))
    return slopes


def _mean(values: Array, weights: Array) -> Array:
    total = (weights * values).sum(axis=1, keepdims=True)
    return total / (weights.sum(axis=1, keepdims=True) + TINY)
