"""The unit of angles, and the order that they put the frames in."""

import numpy as np

# Frames further apart than this (degrees) are not neighbours, unless the whole scan is so coarse.
LARGEST_STEP = 10.0


def in_degrees(angles: np.ndarray, unit: str, notes: list[str]) -> np.ndarray:
    """Without a unit, angles that all lie within one turn in radians are taken as radians."""
    if unit.startswith("rad"):
        return np.degrees(angles)
    finite = angles[np.isfinite(angles)]
    if not unit.startswith(("deg", "°")) and len(finite) > 1:
        span, largest = np.ptp(finite), np.abs(finite).max()
        if span > 1 and largest <= 2 * np.pi * 1.01 and np.any(finite != np.round(finite)):
            notes.append(f"the angles have no unit and span {span:.3g}: taken as radians")
            return np.degrees(angles)
    return angles


def filtering_order(angles: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """The order that makes neighbours in angle adjacent, and the angles in that order.

    None if the angles are unknown. A steady rotation keeps its order, whichever way it turns,
    through 360 and over several turns.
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
    if direction and is_steady and wraps_smoothly and is_one_pass and is_fine:
        return np.arange(len(angles)), unwrapped
    within_a_turn = angles if np.ptp(angles) <= 360 else angles % 360
    order = np.argsort(within_a_turn, kind="stable")
    return order, within_a_turn[order]
