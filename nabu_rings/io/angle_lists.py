"""Angles in a text file, as people type and export them: a plain list, or a column of a table."""

import csv
import re
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

import numpy as np

from ..errors import InputError
from ..validation import MAX_ANGLES
from . import guesses
from .messages import collecting, note, warn
from .scan import Scan
from .side_files import IMAT_ROW, read_text
from .units import DEGREES, factor

MAX_TITLE_LINES = 200
ENCODER_NOISE = 1e-3
NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_DECIMAL_COMMA = re.compile(r"^([-+]?\d+),(\d+(?:[eE][-+]?\d+)?°?)$")
# A file's name or a frame's number, and then a number.
_KEY_AND_ANGLE = re.compile(rf"(\d+|[^,;\t]+\.[a-zA-Z]\w{{1,4}})[:,;\s]+({NUMBER.pattern})°?[,;]?")
# A number, or a frame's file.
_NO_HEADING = re.compile(rf"{NUMBER.pattern}°?|.*\d\.[a-zA-Z]\w{{1,4}}")
_COMMA_HINT = "if its commas are decimal marks, write points instead"

Line = tuple[int, str]  # its number in the file, and its text


class Table(NamedTuple):
    """The names of the columns, and the cells under them by the number of their line."""

    names: list[str]
    rows: dict[int, list[str]]

    def column(self, index: int) -> list[str]:
        return [cells[index] for cells in self.rows.values()]


def read(path: Path, column: str | None, scan: Scan) -> np.ndarray:
    """Read the angles of `scan` from a text file, in degrees. `column` names a table's column."""
    values, unit, n_listed = _listed(path, column, scan)
    if len(values) not in scan.lengths_that_fit():
        count = f"{len(values)} angles, but the scan has {scan.shape[0]} projections"
        raise InputError(f"{path} has {count}")
    if n_listed > max(len(values), scan.n_steps):
        warn(f"{path.name} lists {n_listed} frames, of which the scan has only {scan.shape[0]}")
    if unit.startswith("rad") and len(values) > 2 and all(value.is_integer() for value in values):
        raise InputError(f"{path} says radians, but holds only whole numbers: correct its header")
    if factor(unit, DEGREES) not in (None, 1):
        note(f"the angles are in {unit}, as {path.name} says")
    return guesses.in_degrees(np.array(values), unit, path)


def frames_beyond(scan: Scan) -> str | None:
    """Say so if the list beside a scan has more frames than the files' numbers account for."""
    with suppress(InputError), collecting():  # the user has given other angles
        n_listed = _listed(path, None, scan)[2] if (path := scan.storage.angle_list) else 0
        if n_listed > max(scan.lengths_that_fit()):
            return f"{path} lists {n_listed} frames, of which the scan has only {scan.shape[0]}"
    return None


def _listed(path: Path, column: str | None, scan: Scan) -> tuple[list[float], str, int]:
    """Return the values in the order of the frames, their unit, and how many frames are listed."""
    text = read_text(path).replace("\N{MINUS SIGN}", "-")
    text = text.replace("\N{REPLACEMENT CHARACTER}", "°")  # as Excel saves it, which is not UTF-8
    if max(map(text.count, "\n\r,;\t")) > 2 * MAX_ANGLES:
        raise InputError(f"{path} is too long for a list of angles")
    lines = [line for line in enumerate(text.splitlines(), 1) if re.search(r"\w", line[1])]
    counts = scan.lengths_that_fit()

    if table := _imat_log(lines) or _table(path, lines, counts) or _keyed_list(lines, counts):
        index = _angle_column(path, table, column)
        note(f"the angles are the column {table.names[index]!r} of {path.name}")
        order, n_listed = _rows_in_frame_order(path, table, index, scan)
        values = [_angle(path, line, table.rows[line][index]) for line in order]
        unit = guesses.unit_in(table.names[index]) or _unit_beside(path, table, index)
        first_line = min(table.rows) - 1
    else:
        values, first_line = _plain_list(path, lines, counts)
        unit, n_listed = "", len(values)
    # The stage rests at the first and the last angle while flats and darks are taken.
    moves = np.flatnonzero(np.abs(np.diff(values)) > ENCODER_NOISE)
    if len(values) not in counts and len(moves) and np.ptp(moves) + 2 in counts:
        note(f"the repeats at the ends of {path.name} are left out")
        n_listed = len(values := values[moves[0] : moves[-1] + 2])
    titles = [text.strip("# \t\"',;") for number, text in lines if number < first_line]
    return values, unit or next(filter(None, map(_unit_in_title, reversed(titles))), ""), n_listed


def _unit_in_title(title: str) -> str:
    """Find the unit in a line such as "unit: mrad" or "angles in mrad"."""
    is_about_unit = re.match(r"(?i)units?\b|.*\bin \w+$", title) or guesses.names_an_angle(title)
    return guesses.unit_in(title) if is_about_unit else ""


def _unit_beside(path: Path, table: Table, index: int) -> str:
    """Return the unit of the angles, if a column of its own states it."""
    for beside in {index - 1, index + 1} & set(range(len(table.names))):
        units = {cell.lower() for cell in table.column(beside)}
        if all(factor(unit, DEGREES) for unit in units):
            if len(units) > 1:
                raise InputError(f"{path} mixes the units {', '.join(sorted(units))}: use one")
            return units.pop()
    return ""


def _imat_log(lines: list[Line]) -> Table | None:
    rows = {number: [*row.groups()] for number, text in lines if (row := IMAT_ROW.search(text))}
    return Table(["projection", "angle (deg)"], rows) if rows else None


def _table(path: Path, lines: list[Line], counts: set[int]) -> Table | None:
    """Return the file as a table, if it has a header above rows with as many cells."""
    n_titles = next((i for i, (_, text) in enumerate(lines) if _is_numbers(text)), len(lines))
    for i in reversed(range(min(n_titles, MAX_TITLE_LINES))):
        header = lines[i][1].strip("# ")
        separator = next((mark for mark in "\t;|," if mark in header), None)
        names = _cells(header, separator)
        if len(names) < 2 or any(_NO_HEADING.fullmatch(name) for name in names):
            continue
        below = ((number, text.partition("#")[0]) for number, text in lines[i + 1 :])
        rows = {number: _cells(text, separator) for number, text in below if text.strip()}
        # Where spaces align the columns, a name can have single spaces in it.
        wide = re.split(r"\s{2,}", header)
        if not separator and len(wide) == len(next(iter(rows.values()), [])) > 1:
            names = wide
        width = len(names)  # a row may end in a separator
        ragged = [n for n, cells in rows.items() if len(cells) < width or any(cells[width:])]
        if 2 * len(ragged) >= len(rows) or len(rows) * width == min(counts):
            return None  # it was a title, above a plain list
        if ragged:
            raise InputError(f"{path}, line {ragged[0]}: not {width} values, as under {header!r}")
        return Table(names, rows)
    return None


def _keyed_list(lines: list[Line], counts: set[int]) -> Table | None:
    """Return the file as a table, if each line has a frame's name or number and then its angle."""
    matches = [(number, _KEY_AND_ANGLE.fullmatch(text.strip())) for number, text in lines]
    rows = {number: match for number, match in matches if match}
    if not rows or 2 * len(rows) in counts or not all(match for _, match in matches[-len(rows) :]):
        return None
    # "1,5" can be frame 1 at 5 degrees, or 1.5 degrees.
    if all(re.fullmatch(r"\d+,\d+", match[0]) for match in rows.values()):
        return None
    return Table(["frame", "angle"], {number: [m[1], m[2]] for number, m in rows.items()})


def _plain_list(path: Path, lines: list[Line], counts: set[int]) -> tuple[list[float], int]:
    """Return all the numbers, and the line on which they start."""
    start = next((i for i, (_, text) in enumerate(lines) if _is_numbers(text)), len(lines))
    heading = lines[start - 1][1].strip("# \t\"',;") if start else ""
    rows = [[_angle(path, number, word) for word in _words(text)] for number, text in lines[start:]]
    values = [value for row in rows for value in row]
    words = guesses.label_words(re.sub(r"[(\[].*", "", heading))
    if values and words and words <= guesses.COUNTERS | guesses.OTHER_QUANTITIES:
        raise InputError(f"{path} has the column {heading!r}, and none of angles")
    if sum(map(bool, rows)) in counts and len(values) not in counts:
        raise InputError(
            f"{path} has several numbers a line: name the columns in a header such as"
            f" 'frame,angle', or, {_COMMA_HINT}"
        )
    if not rows and len(lines) >= min(counts):
        raise InputError(
            f"{path} has text on every line, as in {heading[:40]!r}: write bare numbers, and name"
            " the columns in a header such as 'file,angle (deg)'"
        )
    return values, lines[start][0] if rows else 0


def _angle_column(path: Path, table: Table, wanted: str | None) -> int:
    """Find the column of the rotation angles, or the one that the user named as `wanted`."""

    def degrees(index: int) -> np.ndarray:
        numbers = [float(m[0]) if (m := NUMBER.match(cell)) else 0 for cell in table.column(index)]
        return np.array(numbers) * (factor(guesses.unit_in(table.names[index]), DEGREES) or 1)

    if wanted is None:
        named = {n: degrees(i) for i, n in enumerate(table.names) if guesses.names_an_angle(n)}
        best = [i for i, n in enumerate(table.names) if n in guesses.likeliest_rotations(named)]
    else:
        best = [i for i, name in enumerate(table.names) if name.lower() == wanted.strip().lower()]
    if len(best) != 1:
        raise InputError(
            f"{path} has the columns {', '.join(map(repr, table.names))}: name the one with the"
            f" angles, as {path.name}::COLUMN"
        )
    return best[0]


def _rows_in_frame_order(
    path: Path, table: Table, angles: int, scan: Scan
) -> tuple[list[int], int]:
    """List the lines of the projections, by file names or numbers, and count all such lines."""
    others = [i for i in range(len(table.names)) if i != angles]
    files = scan.projections.images.files
    if len(files) == scan.projections.images.shape[0] > 1 and scan.layout == "projections":
        names = [files[i].name for i in scan.projections.indices]
        wanted = list(map(_file_key, names))
        for index in others:
            keys = [_file_key(cell) for cell in table.column(index)]
            by_name = dict(zip(keys, table.rows, strict=True))
            if not all(map(str.isdecimal, keys)) and by_name.keys() & set(wanted):
                for name, key in zip(names, wanted, strict=True):
                    if key not in by_name:
                        raise InputError(f"{path} has no row for {name}")
                alike = [key for key in by_name if NUMBER.sub("", key) == NUMBER.sub("", wanted[0])]
                return [by_name[key] for key in wanted], len(alike)
    for index in others:
        if numbers := _frame_numbers(table, index):
            return _by_number(path, dict(zip(numbers, table.rows, strict=True)), scan), len(numbers)
    for index in others:
        if _is_shuffled(table, index):
            raise InputError(
                f"the column {table.names[index]!r} of {path} is out of order: sort the rows as"
                " the frames are, or add a column 'frame'"
            )
    return list(table.rows), len(table.rows)


def _by_number(path: Path, lines: dict[int, int], scan: Scan) -> list[int]:
    """List the lines of the projections. `lines` has them by the numbers in the table."""
    numbers = np.array(sorted(lines))
    is_unbroken = np.ptp(numbers) < len(numbers)
    has_gaps = scan.steps[-1] >= scan.shape[0]
    # The table may count from 0 and the files from 1, or the reverse.
    is_whole = len(numbers) in scan.lengths_that_fit() - ({scan.shape[0]} if has_gaps else set())
    is_parallel = np.array_equal(numbers - numbers[0], scan.steps - scan.steps[0])
    if not (is_parallel or (is_unbroken and is_whole)):
        numbers = scan.positions
        if scan.timeline.numbers is None:
            numbers = numbers + (0 not in lines)
        if absent := [number for number in numbers.tolist() if number not in lines]:
            raise InputError(f"{path} has no row for frame {absent[0]:.12g}")
    return [lines[number] for number in numbers.tolist()]


def _frame_numbers(table: Table, index: int) -> list[int] | None:
    """Return the frame's number for each row, or None if this column does not count the frames."""
    name, cells = table.names[index], table.column(index)
    # A number, also if a spreadsheet wrote it as 7.0, or the same name with a number at its end.
    parts = [re.fullmatch(r"(|.*[^\d.])(\d{1,18})(\.0*)?", _file_key(cell)) for cell in cells]
    prefixes = {part and part[1] for part in parts}
    numbers = [int(part[2]) for part in parts if part]
    if len(prefixes) > 1 or len(set(numbers)) < len(cells) or guesses.names_an_angle(name):
        return None
    is_first_and_complete = index == 0 and max(numbers) - min(numbers) < len(numbers)
    is_named = guesses.label_words(name) <= guesses.COUNTERS
    return numbers if is_named or is_first_and_complete else None


def _is_shuffled(table: Table, index: int) -> bool:
    """Return whether a column holds times or frame numbers that are out of order."""
    name, cells = table.names[index], table.column(index)
    if guesses.names_an_angle(name) or not all(map(NUMBER.fullmatch, cells)):
        return False
    values = np.array(cells, float)
    is_time = guesses.label_words(name) & {"time", "timestamp"} and len(set(cells)) == len(cells)
    is_order = is_time or np.all(np.diff(np.sort(values)) == 1)
    return bool(is_order and np.any(np.diff(values) < 0))


def _file_key(name: str) -> str:
    """Reduce a file's name to what survives a conversion: no folder, suffix or leading zeros."""
    stem = re.sub(r"\.[a-z][a-z\d]{1,4}$", "", PureWindowsPath(name).name.lower())
    return re.sub(r"(?<![\d.])0+(?=\d)", "", stem)


def _cells(text: str, separator: str | None) -> list[str]:
    if separator is None:
        return re.sub(r"\s+(?=[(\[])", "", text).split()  # a unit stays with its name
    try:
        cells = [cell.strip() for cell in next(csv.reader([text], delimiter=separator))]
    except csv.Error:  # a cell far too long for a table's
        return []
    # If commas do not separate the cells, a comma in a number is a decimal mark.
    return cells if separator == "," else [_DECIMAL_COMMA.sub(r"\1.\2", cell) for cell in cells]


def _words(text: str) -> list[str]:
    return re.findall(r"""[^\s,;|"'°\[\]]+""", text.partition("#")[0])


def _is_numbers(text: str) -> bool:
    return bool(words := _words(text)) and all(map(NUMBER.fullmatch, words))


def _angle(path: Path, line_number: int, word: str) -> float:
    if not NUMBER.fullmatch(word := word.strip("°")):
        fault = f"{word[:40]!r} is not an angle" if word else "the angle is missing"
        hint = f"; {_COMMA_HINT}" if "," in word else ""
        raise InputError(f"{path}, line {line_number}: {fault}{hint}")
    return float(word)
