"""Counts and transmission go through the method as attenuation, and come back in their units."""

from typing import Any

import numpy as np

from ..backend import Array

DARKEST = np.float32(1e-30)  # stands in for the values of a sinogram that has no positive one


def to_attenuation(xp: Any, rows: Array) -> None:
    """In place. A value of zero or less counts as half the least positive one of its sinogram."""
    for row in rows:
        least = xp.where(row > 0, row, np.float32(np.inf)).min()
        floor = xp.where(xp.isfinite(least), xp.maximum(least / 2, DARKEST), DARKEST)
        xp.maximum(row, floor, out=row)
        xp.log(row, out=row)
        xp.negative(row, out=row)


def to_intensity(xp: Any, rows: Array) -> None:
    for row in rows:
        xp.negative(row, out=row)
        xp.exp(row, out=row)
