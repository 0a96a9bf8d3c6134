"""Angles in a text file, as people type and export them: a plain list, or a column of a table."""

import csv
import re
from pathlib import Path

import numpy as np

from ..errors import InputError
from .angles import in_degrees

MAX_LIST_BYTES = 2**27
MOST_TITLE_LINES = 200
ENCODER_NOISE = 1e-3

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_ANGLE_HEADING = re.compile(r"angle|theta|omega|phi|deg|\brad|rot", re.IGNORECASE)
_OTHER_HEADING = re.compile(r"\W*(frame|image|index|id|no|number|time)\W*", re.IGNORECASE)
# Not in "Bio-Rad", "degC" or "at 20 degrees".
_UNIT = re.compile(r"(?<![a-z\d-])(?<!\d )(rad(ian)?s?|deg(ree)?s?|°)(?![a-z])")
_COMMA_HINT = "if its commas are decimal marks, write points instead"

Line = tuple[int, str]  # its number in the file, and its text


def read_angle_list(path: Path, counts: set[int], notes: list[str]) -> np.ndarray:
    """The angles in a text file, in degrees. `counts` has the lengths that would fit the scan."""
    if path.stat().st_size > MAX_LIST_BYTES:
        raise InputError(f"{path} is too large for a list of angles")
    text = path.read_text(encoding="utf-8-sig", errors="replace").replace("\N{MINUS SIGN}", "-")
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text: save it as plain text or CSV")
    lines = [line for line in enumerate(text.splitlines(), 1) if re.search(r"\w", line[1])]
    heading, values = _named_column(path, lines, counts) or _plain_list(path, lines, counts)
    if len(values) not in counts and len(moving := _without_rests(values)) in counts:
        n_repeats = len(values) - len(moving)
        notes.append(
            f"{n_repeats} repeats at the ends of {path.name} are taken as flats' and darks'"
        )
        values = moving
    if len(values) not in counts:
        raise InputError(
            f"{path} has {len(values)} angles, but the scan has {min(counts)} projections"
        )
    unit = found[0] if (found := _UNIT.search(heading.lower())) else ""
    if unit.startswith("rad"):
        if len(values) > 2 and all(value.is_integer() for value in values):
            raise InputError(f"{path} says radians, but holds only whole numbers: mend its header")
        notes.append(f"the angles are in radians, by the header of {path.name}")
    return in_degrees(np.array(values), unit, notes)


def _named_column(
    path: Path, lines: list[Line], counts: set[int]
) -> tuple[str, list[float]] | None:
    """The name and the values of the column of angles, if the file is a table with a header."""
    n_titles = next((i for i, (_, text) in enumerate(lines) if _numbers(text)), len(lines))
    for i in reversed(range(min(n_titles, MOST_TITLE_LINES))):
        header = lines[i][1].strip("# ")
        separator = next((mark for mark in "\t;|," if mark in header), None)
        names = _cells(header, separator)
        named = [k for k, name in enumerate(names) if _ANGLE_HEADING.search(name)]
        if len(names) < 2 or len(named) != 1 or any(map(_NUMBER.fullmatch, names)):
            continue
        below = ((number, text.partition("#")[0]) for number, text in lines[i + 1 :])
        rows = [(number, _cells(text, separator)) for number, text in below if text.strip()]
        n_whole = sum(len(cells) == len(names) for _, cells in rows)
        if 2 * n_whole <= len(rows) or len(rows) * len(names) == min(counts):
            return None  # it was a title, above a plain list
        values = []
        for number, cells in rows:
            if len(cells) != len(names):
                raise InputError(f"{path}, line {number}: {len(cells)} values under {header!r}")
            values.append(_angle(path, number, cells[named[0]].strip("°")))
        return names[named[0]], values
    return None


def _plain_list(path: Path, lines: list[Line], counts: set[int]) -> tuple[str, list[float]]:
    """The last line of text above the numbers, and all the numbers."""
    heading = ""
    rows: list[list[float]] = []
    for number, text in lines:
        if rows or _numbers(text):
            rows += filter(None, [[_angle(path, number, word) for word in _words(text)]])
        else:
            heading = text.strip("# \t")
    values = [value for row in rows for value in row]
    if _OTHER_HEADING.fullmatch(heading):
        raise InputError(f"{path} has the column {heading!r}, and none of angles")
    if len(rows) in counts and len(values) not in counts:
        raise InputError(
            f"{path} has several numbers a line: name the columns in a header such as"
            f" 'frame,angle', or, {_COMMA_HINT}"
        )
    if not rows and len(lines) >= min(counts):
        raise InputError(
            f"{path} has text on every line, as in {heading[:40]!r}: name the columns in a"
            " header such as 'file,angle'"
        )
    return heading, values


def _cells(text: str, separator: str | None) -> list[str]:
    if separator is None:
        return re.sub(r"\s+(?=[(\[])", "", text).split()  # a unit stays with its name
    try:
        return [cell.strip() for cell in next(csv.reader([text], delimiter=separator))]
    except csv.Error:  # a cell far too long for a table's
        return []


def _words(text: str) -> list[str]:
    return re.findall(r"""[^\s,;|"'°\[\]]+""", text.partition("#")[0])


def _numbers(text: str) -> bool:
    """Whether a line holds numbers and nothing else."""
    return bool(words := _words(text)) and all(map(_NUMBER.fullmatch, words))


def _angle(path: Path, line_number: int, word: str) -> float:
    if not _NUMBER.fullmatch(word):
        fault = f"{word[:40]!r} is not an angle" if word else "the angle is missing"
        hint = f"; {_COMMA_HINT}" if "," in word else ""
        raise InputError(f"{path}, line {line_number}: {fault}{hint}")
    return float(word)


def _without_rests(values: list[float]) -> list[float]:
    """The stage rests at its first and last angle while flats and darks are taken."""
    moves = np.flatnonzero(np.abs(np.diff(values)) > ENCODER_NOISE)
    return values[moves[0] : moves[-1] + 2] if len(moves) else values
