"""Small filters for NumPy or CuPy arrays. They work along the last axis unless told otherwise."""

from typing import Any

import numpy as np

from ...cpu.polar import blur_lines
from ..backend import Array

TINY = 1e-30
FINE_OCTAVES = 3  # rings this fine may vary with the angle
Z_SPACINGS = (1, 2)
MARGIN = sum(Z_SPACINGS) + 1  # the slices on each side that bear on one


def blur(values: Array, *spacings: int, axis: int = -1) -> Array:
    """Apply [1, 2, 1] / 4 once for each spacing of its taps, with mirrored ends."""
    if axis == 0 and len(values) == 1:
        return values
    if axis == -1 and isinstance(values, np.ndarray):
        lines = np.ascontiguousarray(values, np.float32).reshape(-1, values.shape[-1])
        return blur_lines(lines, np.array(spacings, np.int64)).reshape(values.shape)
    values = values.swapaxes(axis, 0)
    for spacing in spacings:
        step = min(spacing, len(values))
        total = values + values
        total[step:] += values[:-step]
        total[:-step] += values[step:]
        total[:step] += values[:step][::-1]
        total[-step:] += values[-step:][::-1]
        total *= 0.25
        values = total
    return values.swapaxes(axis, 0)


def halve(values: Array) -> Array:
    """Blur an odd number of samples, and keep every other one."""
    return blur(values, 1, 1)[..., ::2]


def double(xp: Any, values: Array) -> Array:
    """Interpolate back to the samples that `halve` was given."""
    result = xp.empty((*values.shape[:-1], 2 * values.shape[-1] - 1), values.dtype)
    result[..., ::2] = values
    result[..., 1::2] = 0.5 * (values[..., 1:] + values[..., :-1])
    return blur(result, 1)


def octaves(xp: Any, values: Array, count: int) -> list[Array]:
    """Split into bands, the finest first, each with half the samples of the one before."""
    bands = []
    for _ in range(count):
        coarse = halve(values)
        bands.append(values - double(xp, coarse))
        values = coarse
    return bands


def along_z(xp: Any, values: Array) -> Array:
    """Split into bands along z, the steadiest last. Most rings differ from slice to slice."""
    parts = []
    for spacing in Z_SPACINGS if len(values) > 1 else ():
        smooth = blur(values, spacing, axis=0)
        parts.append(values - smooth)
        values = smooth
    return xp.stack([*parts, values])


def steady(xp: Any, values: Array) -> Array:
    """Smooth along z, so that a ring in one slice alone leaves no trace."""
    if len(values) > 2:
        values = xp.concatenate([values[2:3], values, values[-3:-2]])
        low, high = xp.minimum(values[:-2], values[2:]), xp.maximum(values[:-2], values[2:])
        values = xp.minimum(xp.maximum(values[1:-1], low), high)
    return blur(values, 1, axis=0)


def sharpen(values: Array) -> Array:
    """Undo the blur of the two interpolations, from pixels to diameters and back.

    The response follows 1 / (sinc(f) sinc(f / 2))² to half a cycle a pixel, and then falls.
    """

    def detail(of: Array) -> Array:
        return of - blur(of, 1)

    first = detail(values)
    second = detail(first)
    return values + 1.6 * first + 8 * second - 10 * detail(second)


def radii(xp: Any, values: Array) -> Array:
    """Return the distance of each sample from the middle one."""
    n_samples = values.shape[-1]
    return abs(xp.arange(n_samples, dtype="float32") - n_samples // 2)


def quantile(xp: Any, values: Array, is_used: Array, share: float) -> Array:
    """Return the quantile of the used values of each line, or 0 if it has none, as a column."""
    ordered = xp.sort(xp.where(is_used, values, np.float32(np.inf)), axis=-1)
    place = (share * is_used.sum(axis=-1, keepdims=True)).astype(np.int64)
    found = xp.take_along_axis(ordered, xp.broadcast_to(place, (*values.shape[:-1], 1)), axis=-1)
    return xp.where(xp.isfinite(found), found, np.float32(0))
