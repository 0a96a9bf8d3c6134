"""Conjugate gradients on many tiles at once. Nothing in the loop waits for a device."""

from collections.abc import Callable

from ..backend import Array
from .operations import Operations


def solve(
    ops: Operations,
    normal: Callable[[Array], Array],
    target: Array,
    prior: Array,
    diagonal: Array,
    start: Array | None,
    steps: int,
) -> Array:
    """Maps u (tile, i, z, x) of variance `prior` with ``normal(u) + u / prior = target``.

    `diagonal` is roughly that of `normal`, and preconditions it.
    """
    precision = 1 / prior
    scale = 1 / (diagonal + precision)
    if start is None:
        maps, residual = 0 * target, target.copy()
    else:
        maps, residual = start.copy(), target - normal(start) - precision * start
    direction = scale * residual
    error = (direction * residual).sum(axis=3).sum(axis=(1, 2))
    for _ in range(steps):
        ops.descend(maps, residual, direction, normal(direction), precision, scale, error)
    return maps
