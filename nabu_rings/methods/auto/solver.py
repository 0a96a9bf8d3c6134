"""Conjugate gradients on many tiles at once. Nothing in the loop waits for a device."""

from collections.abc import Callable

from ..backend import Array

SMALLEST = 1e-30


def solve(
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
        u, residual = 0 * target, target.copy()
    else:
        u, residual = start.copy(), target - normal(start) - precision * start
    direction, old = 0 * u, 1
    for _ in range(steps):
        scaled = scale * residual
        new = _dot(residual, scaled) + SMALLEST
        direction *= new / old
        direction += scaled
        pushed = normal(direction)
        pushed += precision * direction
        length, old = new / (_dot(direction, pushed) + SMALLEST), new
        u += length * direction
        residual -= length * pushed
    return u


def _dot(a: Array, b: Array) -> Array:
    return (a * b).sum(axis=3, keepdims=True).sum(axis=(1, 2), keepdims=True)
