"""Joining the two halves of the rings where the diameters start and end.

A half ring does not stop dead. It fades over an angle of about sqrt(its width / its radius).
"""

from functools import lru_cache
from typing import Any

import numpy as np

from ..backend import Array

FADE_ANGLES = np.array([0.03, 0.09, 0.27, 0.8])  # radians. Those between are interpolated
FADE = 0.7  # the angle at a radius of one sample of the band


def fade_shapes(n_angles: int) -> np.ndarray:
    """Return shapes along the angles that fade from the first diameter, then from the last."""
    turned = np.arange(n_angles) * np.pi / n_angles
    shapes = np.exp(-turned / FADE_ANGLES[:, None]) * np.linspace(1, 0, n_angles)
    return np.vstack([shapes, shapes[:, ::-1]])


@lru_cache(maxsize=32)
def fade_shares(n_samples: int) -> np.ndarray:
    """Return the share of each of `FADE_ANGLES` at each sample of a band."""
    angle = FADE / np.sqrt(abs(np.arange(n_samples) - n_samples // 2) + 0.5)
    numbers = np.arange(len(FADE_ANGLES))
    place = np.interp(np.log(angle), np.log(FADE_ANGLES), numbers)
    return np.maximum(1 - abs(place - numbers[:, None]), 0).astype(np.float32)


def fades(xp: Any, harmonics: Array, basis: Array, shares: Array) -> Array:
    """Return the amounts of `fade_shapes` that close the step in a band ``(n_z, harmonic, n)``."""
    first, last = (
        (harmonics * basis[: harmonics.shape[1], at, None]).sum(axis=1) for at in (0, -1)
    )
    half_step = 0.5 * (first - last[:, ::-1])[:, None] * shares
    return xp.concatenate([-half_step, half_step[..., ::-1]], axis=1)
