"""Angle lists as people type them, their units, and the order that they put the frames in."""

import re
from pathlib import Path

import numpy as np

from ..errors import InputError

MAX_LIST_BYTES = 2**27
# Frames further apart than this (degrees) are not neighbours, unless the whole scan is so coarse.
LARGEST_STEP = 10.0
ENCODER_NOISE = 1e-3

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_ANGLE_HEADING = re.compile(r"angle|theta|omega|phi|deg|\brad|rot", re.IGNORECASE)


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


def read_angle_list(path: Path, counts: set[int], notes: list[str]) -> np.ndarray:
    """The angles in a text file, in degrees. `counts` has the lengths that would fit the scan."""
    if path.stat().st_size > MAX_LIST_BYTES:
        raise InputError(f"{path} is too large for a list of angles")
    heading, rows = _table(path)
    unit = "rad" if re.search(r"(?<![a-z])rad(ians?)?(?![a-z])", heading.lower()) else ""
    unit = "deg" if re.search("deg|°", heading.lower()) else unit
    values = [value for row in rows for value in row]
    if len(values) not in counts and len(rows) in counts and len(set(map(len, rows))) == 1:
        values = _angle_column(path, heading, np.array(rows)).tolist()
    if len(values) not in counts and len(moving := _without_rests(values)) in counts:
        n_repeats = len(values) - len(moving)
        notes.append(
            f"{n_repeats} repeats at the ends of {path.name} are taken as flats' and darks'"
        )
        values = moving
    if len(values) not in counts:
        has_commas = len(rows) in counts
        hint = "; if its commas are decimal marks, write points instead" if has_commas else ""
        raise InputError(
            f"{path} has {len(values)} angles, but the scan has {min(counts)} projections{hint}"
        )
    return in_degrees(np.array(values), unit, notes)


def _without_rests(values: list[float]) -> list[float]:
    """The stage rests at its first and last angle while flats and darks are taken."""
    moves = np.flatnonzero(np.abs(np.diff(values)) > ENCODER_NOISE)
    return values[moves[0] : moves[-1] + 2] if len(moves) else values


def _table(path: Path) -> tuple[str, list[list[float]]]:
    """The last line of text above the numbers, and the numbers line by line."""
    heading, rows = "", []
    lines = path.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    for line_number, line in enumerate(lines, 1):
        if "\0" in line:
            raise InputError(f"{path} is not UTF-8 text: save it as plain text or CSV")
        content = line.partition("#")[0].replace("\N{MINUS SIGN}", "-")
        words = re.findall(r"""[^\s,;|"'°\[\]]+""", content)
        strangers = [word for word in words if not _NUMBER.fullmatch(word)]
        if words and not strangers:
            rows.append([float(word) for word in words])
        elif rows and strangers:
            raise InputError(f"{path}, line {line_number}: {strangers[0][:40]!r} is not an angle")
        elif not rows and re.search(r"\w", line):
            heading = line.strip("# \t")
    return heading, rows


def _angle_column(path: Path, heading: str, table: np.ndarray) -> np.ndarray:
    for separator in (r"[,;\t|]", r"\s+"):
        names = [name for name in re.split(separator, heading) if name.strip()]
        matches = [i for i, name in enumerate(names) if _ANGLE_HEADING.search(name)]
        if len(names) == table.shape[1] and len(matches) == 1:
            return table[:, matches[0]]
    raise InputError(
        f"{path} has {table.shape[1]} numbers a line: name the columns in a header such as"
        " 'frame,angle', or, if its commas are decimal marks, write points instead"
    )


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
