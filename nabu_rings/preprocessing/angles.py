"""The option `angles`, and the order that angles put the frames in."""

from typing import Any

import numpy as np

from ..errors import OptionError

# Frames further apart than this (degrees) are not neighbours, unless the whole scan is so coarse.
LARGEST_STEP = 10.0


def checked_angles(angles: Any, n_angles: int) -> np.ndarray | None:
    """Return the option `angles` as float64 degrees, one for each frame."""
    if angles is None:
        return None
    try:
        degrees = np.array(angles, np.float64)
    except (TypeError, ValueError):
        raise OptionError(f"angles must be numbers, in degrees, not {angles!r:.60}") from None
    if degrees.shape != (n_angles,):
        raise OptionError(
            f"angles must hold one number for each of the {n_angles} frames,"
            f" not an array of shape {degrees.shape}"
        )
    if not np.isfinite(degrees).all():
        raise OptionError("angles must be finite, but some are NaN or infinite")
    return degrees


def filtering_order(
    angles: np.ndarray, unwraps_turns: bool = False
) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the order that makes neighbours in angle adjacent, and the angles in that order.

    None if the angles are unknown. A steady rotation keeps its order, whichever way it turns,
    through 360 and over several turns. Several turns that are stored modulo 360 may be interlaced
    passes. They are sorted, unless `unwraps_turns` is set.
    """
    if not np.isfinite(angles).all() or np.ptp(angles) == 0:
        return None
    unwrapped = np.unwrap(angles, period=360)
    steps = np.diff(unwrapped)
    direction = np.sign(unwrapped[-1] - unwrapped[0])
    typical = np.median(np.abs(steps))
    is_steady = np.all(steps * direction >= -typical / 2)  # encoders jitter when at rest
    # Passes of an interlaced scan, each less than a turn, unwrap to a steady rotation with jumps.
    wraps_smoothly = np.all(np.abs(steps[np.abs(np.diff(angles)) > 180]) <= 2 * typical)
    is_one_pass = np.ptp(unwrapped) <= 360 + 2 * typical or np.array_equal(unwrapped, angles)
    is_fine = typical <= max(LARGEST_STEP, 400 / len(angles))
    if direction and is_steady and wraps_smoothly and (is_one_pass or unwraps_turns) and is_fine:
        return np.arange(len(angles)), unwrapped
    within_a_turn = angles if np.ptp(angles) <= 360 else angles % 360
    order = np.argsort(within_a_turn, kind="stable")
    return order, within_a_turn[order]
