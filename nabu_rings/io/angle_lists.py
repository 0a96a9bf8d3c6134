"""Angles in a text file, as people type and export them: a plain list, or a column of a table."""

import csv
import re
from itertools import islice, takewhile
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from ..errors import InputError
from ..validation import MAX_ANGLES
from . import guesses
from .messages import note, warn
from .scan import Scan
from .side_files import IMAT_ROW, MAX_BYTES, read_text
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

# The names of the columns, and the cells under them by the number of their line.
Table = tuple[list[str], dict[int, list[str]]]


def read(path: Path, column: str | None, scan: Scan) -> np.ndarray:
    """Read the angles of `scan` from a text file, in degrees. `column` names a table's column."""
    listed = AngleList(path, column, scan)
    values, unit = listed.values, listed.unit()
    if len(values) not in scan.lengths_that_fit():
        count = f"{len(values)} angles, but the scan has {scan.shape[0]} projections"
        raise InputError(f"{path} has {count}")
    if doubt := listed.frames_beyond():
        warn(doubt)
    if unit.startswith("rad") and len(values) > 2 and all(value.is_integer() for value in values):
        raise InputError(f"{path} says radians, but holds only whole numbers: correct its header")
    if factor(unit, DEGREES) not in (None, 1):
        note(f"the angles are in {unit}, as {path.name} says")
    return guesses.in_degrees(np.array(values), unit, path)


class AngleList:
    """The `values` of a file in the order of a scan's frames, of the `n_listed` that it has."""

    def __init__(self, path: Path, column: str | None, scan: Scan) -> None:
        text = read_text(path).replace("\N{MINUS SIGN}", "-")
        text = text.replace("\N{REPLACEMENT CHARACTER}", "°")  # as Excel saves it, not in UTF-8
        if max(map(text.count, "\n\r,;\t")) > 2 * MAX_ANGLES:
            raise InputError(f"{path} is too long for a list of angles")
        self.path, self.scan, self.counts = path, scan, scan.lengths_that_fit()
        # Lines and rows go by their numbers in the file.
        self.lines = {n: own for n, own in enumerate(text.splitlines(), 1) if re.search(r"\w", own)}
        self.names, self.rows = self._imat_log() or self._table() or self._keyed_list() or ([], {})
        self.columns = [[cells[i] for cells in self.rows.values()] for i in range(len(self.names))]
        if self.names:
            self.index, self.start = self._angle_column(column), min(self.rows) - 1
            note(f"the angles are the column {self.names[self.index]!r} of {path.name}")
            order, self.n_listed = self._rows_in_frame_order()
            self.values = [self._angle(line, self.rows[line][self.index]) for line in order]
        else:
            self.start = next((n for n, own in self.lines.items() if _is_numbers(own)), MAX_BYTES)
            self.values = self._plain_list()
            self.n_listed = len(self.values)
        # The stage rests at the first and the last angle while flats and darks are taken.
        moves = np.flatnonzero(np.abs(np.diff(self.values)) > ENCODER_NOISE)
        if len(self.values) not in self.counts and len(moves) and np.ptp(moves) + 2 in self.counts:
            note(f"the repeats at the ends of {path.name} are left out")
            self.values = self.values[moves[0] : moves[-1] + 2]
            self.n_listed = len(self.values)

    def frames_beyond(self) -> str | None:
        """Say so if there are more frames in the list than the files and their numbers show."""
        scan, count = self.scan, self.n_listed
        n_flats, n_darks = (sum(len(s.frames) for s in own) for own in (scan.flats, scan.darks))
        if count <= max(self.counts) or count - scan.n_steps in (n_flats, n_flats + n_darks):
            return None
        return f"{self.path} lists {count} frames, of which the scan has only {scan.shape[0]}"

    def unit(self) -> str:
        """Find the unit in the column's name, in a column beside it, or in a line above."""
        if self.names and (unit := guesses.unit_in(self.names[self.index])):
            return unit
        for cells in self.columns[max(0, self.index - 1) : self.index + 2] if self.names else []:
            units = set(map(str.lower, cells))
            if all(factor(unit, DEGREES) for unit in units):
                if len(units) > 1:
                    raise InputError(f"{self.path} mixes the units {sorted(units)}: use one")
                return units.pop()
        for title in reversed(self._titles()):  # such as "unit: mrad" or "angles in mrad"
            is_about = re.match(r"(?i)units?\b|.*\bin \w+$", title) or guesses.names_an_angle(title)
            if is_about and (unit := guesses.unit_in(title)):
                return unit
        return ""

    def _titles(self) -> list[str]:
        return [text.strip("# \t\"',;") for n, text in self.lines.items() if n < self.start]

    def _imat_log(self) -> Table | None:
        rows = {n: [*m.groups()] for n, own in self.lines.items() if (m := IMAT_ROW.search(own))}
        return (["projection", "angle (deg)"], rows) if rows else None

    def _table(self) -> Table | None:
        """Return the file as a table, if it has a header above rows with as many cells."""
        titles = takewhile(lambda number: not _is_numbers(self.lines[number]), self.lines)
        for at in reversed([*islice(titles, MAX_TITLE_LINES)]):
            header = self.lines[at].strip("# ")
            separator = next((mark for mark in "\t;|," if mark in header), None)
            names = _cells(header, separator)
            if len(names) < 2 or any(_NO_HEADING.fullmatch(name) for name in names):
                continue
            below = ((n, text.partition("#")[0]) for n, text in self.lines.items() if n > at)
            rows = {number: _cells(text, separator) for number, text in below if text.strip()}
            # Where spaces align the columns, a name can have single spaces in it.
            wide = re.split(r"\s{2,}", header)
            if not separator and len(wide) == len(next(iter(rows.values()), [])) > 1:
                names = wide
            width = len(names)  # a row may end in a separator
            ragged = [n for n, cells in rows.items() if len(cells) < width or any(cells[width:])]
            if 2 * len(ragged) >= len(rows) or len(rows) * width == min(self.counts):
                return None  # it was a title, above a plain list
            if ragged:
                raise InputError(f"{self.path}, line {ragged[0]}: not {width} values, as above")
            return names, rows
        return None

    def _keyed_list(self) -> Table | None:
        """Return the file as a table, if each line has a frame's name or number, and its angle."""
        matches = {n: _KEY_AND_ANGLE.fullmatch(text.strip()) for n, text in self.lines.items()}
        rows = {number: match for number, match in matches.items() if match}
        if 2 * len(rows) in self.counts or not all([*matches.values()][-len(rows) :]):
            return None
        # "1,5" can be frame 1 at 5 degrees, or 1.5 degrees.
        if all(re.fullmatch(r"\d+,\d+", match[0]) for match in rows.values()):
            return None
        return ["frame", "angle"], {number: [m[1], m[2]] for number, m in rows.items()}

    def _plain_list(self) -> list[float]:
        lines, heading = self.lines.items(), ["", *self._titles()][-1]
        rows = [[self._angle(n, w) for w in _words(text)] for n, text in lines if n >= self.start]
        values = [value for row in rows for value in row]
        words = guesses.label_words(re.sub(r"[(\[].*", "", heading))
        advice = "name the columns in a header such as 'frame,angle (deg)'"
        if values and words and words <= guesses.COUNTERS | guesses.OTHER_QUANTITIES:
            raise InputError(f"{self.path} has the column {heading!r}, and none of angles")
        if sum(map(bool, rows)) in self.counts and len(values) not in self.counts:
            raise InputError(f"{self.path} has several numbers a line: {advice}, or, {_COMMA_HINT}")
        if not rows and len(lines) >= min(self.counts):
            raise InputError(f"{self.path} has text on every line: write bare numbers, or {advice}")
        return values

    def _angle_column(self, wanted: str | None) -> int:
        """Find the column of the rotation angles, or the one that the user named as `wanted`."""
        named = {}
        for name, cells in zip(self.names, self.columns, strict=True):
            if guesses.names_an_angle(name):
                numbers = [float(m[0]) if (m := NUMBER.match(cell)) else 0 for cell in cells]
                named[name] = np.array(numbers) * (factor(guesses.unit_in(name), DEGREES) or 1)
        best = [wanted.strip()] if wanted else guesses.likeliest_rotations(named)
        found = [i for i, name in enumerate(self.names) if name.lower() in map(str.lower, best)]
        if len(found) != 1:
            raise InputError(
                f"{self.path} has the columns {', '.join(map(repr, self.names))}: name the one with"
                f" the angles, as {self.path.name}::COLUMN"
            )
        return found[0]

    def _rows_in_frame_order(self) -> tuple[list[int], int]:
        """List the lines of the projections, by file names or numbers, and count all such lines."""
        scan, files = self.scan, self.scan.projections.images.files
        columns = enumerate(zip(self.names, self.columns, strict=True))
        others = [(i, name, cells) for i, (name, cells) in columns if i != self.index]
        is_by_file = len(files) == scan.projections.images.shape[0] > 1
        own: Any = scan.projections.indices if is_by_file and scan.layout == "projections" else []
        wanted = {files[i]: _file_key(files[i].name) for i in own}
        for _, _, cells in others if wanted else []:
            lines = dict(zip(map(_file_key, cells), self.rows, strict=True))
            if not all(map(str.isdecimal, lines)) and lines.keys() & wanted.values():
                for file in (file for file, key in wanted.items() if key not in lines):
                    raise InputError(f"{self.path} has no row for {file.name}")
                prefixes = {NUMBER.sub("", key) for key in wanted.values()}
                count = sum(NUMBER.sub("", key) in prefixes for key in lines)
                return [lines[key] for key in wanted.values()], count
        others = [column for column in others if not guesses.names_an_angle(column[1])]
        for index, name, cells in others:
            if numbers := _frame_numbers(name, cells, index == 0):
                return self._by_number(dict(zip(numbers, self.rows, strict=True))), len(numbers)
        for _, name, _ in (column for column in others if _is_shuffled(*column[1:])):
            raise InputError(
                f"the column {name!r} of {self.path} is out of order: sort the rows as the frames"
                " are, or add a column 'frame'"
            )
        return list(self.rows), len(self.rows)

    def _by_number(self, lines: dict[int, int]) -> list[int]:
        """List the lines of the projections. `lines` has them by the numbers in the table."""
        scan, numbers = self.scan, np.array(sorted(lines))
        is_unbroken, has_gaps = np.ptp(numbers) < len(numbers), scan.steps[-1] >= scan.shape[0]
        # The table may count from 0 and the files from 1, or the reverse.
        is_whole = len(numbers) in self.counts - ({scan.shape[0]} if has_gaps else set())
        is_parallel = np.array_equal(numbers - numbers[0], scan.steps - scan.steps[0])
        if not (is_parallel or (is_unbroken and is_whole)):
            numbers = scan.positions + (scan.timeline.numbers is None and 0 not in lines)
            if absent := [number for number in numbers.tolist() if number not in lines]:
                raise InputError(f"{self.path} has no row for frame {absent[0]:.12g}")
        return [lines[number] for number in numbers.tolist()]

    def _angle(self, line_number: int, word: str) -> float:
        if not NUMBER.fullmatch(word := word.strip("°")):
            fault = f"{word[:40]!r} is not an angle" if word else "the angle is missing"
            hint = f"; {_COMMA_HINT}" if "," in word else ""
            raise InputError(f"{self.path}, line {line_number}: {fault}{hint}")
        return float(word)


def _frame_numbers(name: str, cells: list[str], is_first: bool) -> list[int] | None:
    """Return the frame's number for each row, or None if this column does not count the frames."""
    # A number, also if a spreadsheet wrote it as 7.0, or the same name with a number at its end.
    parts = [re.fullmatch(r"(|.*[^\d.])(\d{1,18})(\.0*)?", _file_key(cell)) for cell in cells]
    numbers = [int(part[2]) for part in parts if part]
    if len({part and part[1] for part in parts}) > 1 or len(set(numbers)) < len(cells):
        return None
    is_named = guesses.label_words(name) <= guesses.COUNTERS
    return numbers if is_named or (is_first and np.ptp(numbers) < len(numbers)) else None


def _is_shuffled(name: str, cells: list[str]) -> bool:
    """Return whether a column holds times or frame numbers that are out of order."""
    values = np.array(cells if all(map(NUMBER.fullmatch, cells)) else [], float)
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
