"""The order of numbered files, from the counters, angles or times in their names."""

import calendar
import re
from dataclasses import dataclass
from itertools import pairwise, takewhile
from pathlib import Path

import numpy as np

from ...errors import InputError
from ..guesses import ANGLE_NAME
from ..scan import Scan
from ..side_files import ORNL_NAME

DAY = 86400
MAX_JUMP = 10  # times the number of files
# A number with an optional sign and decimals, as in tilt_-12.5 or tilt_12p5.
NUMBER = re.compile(r"([-+\N{MINUS SIGN}]?)(\d+)(?:[.,p](\d+))?")
_BEFORE_A_SIGN = re.compile(rf"(^|[\W_]|{ANGLE_NAME.pattern})$", re.IGNORECASE)
_DATE = r"(?P<year>(?:19|20)\d\d)[-_.]?(?P<month>0[1-9]|1[0-2])[-_.]?(?P<day>[0-3]\d)"
_HOUR, _MINUTE, _SECOND = r"(?P<hour>[01]\d|2[0-3])", r"(?P<minute>[0-5]\d)", r"(?P<second>[0-5]\d)"
# The ways to write a time, in the order in which they are tried. The last can also be a counter.
TIMES = [
    re.compile(rf"(?<!\d){pattern}(?!\d)")
    for pattern in [
        rf"{_DATE}[-_T ]*{_HOUR}[-_.:h]?{_MINUTE}[-_.:m]?{_SECOND}",
        rf"{_HOUR}[-_.:h]{_MINUTE}[-_.:m]{_SECOND}",
        rf"{_HOUR}{_MINUTE}{_SECOND}",
    ]
]


@dataclass(frozen=True)
class Numbering:
    """Files in the order of acquisition.

    Attributes
    ----------
    numbers
        One for each file, ascending.
    kind
        What the numbers are: ``"counter"``, ``"time"`` in seconds, or ``"other"``.
    """

    files: list[Path]
    numbers: np.ndarray
    kind: str

    def runs(self) -> list[list[Path]]:
        """Split the files where a counter jumps far further than it has counted."""
        steps = np.diff(self.numbers)
        is_counter = self.kind == "counter" and np.median(steps) == 1
        jumps = np.flatnonzero(is_counter & (steps > MAX_JUMP * len(self.files))) + 1
        return [self.files[start:stop] for start, stop in pairwise([0, *jumps, len(self.files)])]


def name_pattern(file: Path) -> str:
    """Return what the names of one series of files have in common."""
    return NUMBER.sub("#", file.stem.lower()).replace("-#", "#")


def last_number(file: Path) -> int:
    """Return the last whole number in a file's name, or -1."""
    return int((re.findall(r"\d+", file.stem) or ["-1"])[-1][-18:])


def in_order(files: list[Path]) -> Numbering:
    """Sort files whose names have the same pattern. Refuse them if no number counts them."""
    if (numbering := find_order(files)) is None:
        raise InputError(
            f"no number in the names of the files in {files[0].parent} counts them"
            f" ({files[0].name} to {files[-1].name}): choose one series with a pattern in quotes"
        )
    return numbering


def find_order(files: list[Path]) -> Numbering | None:
    """Sort files whose names have the same pattern. Return None if no number counts them."""
    if len(files) == 1:
        return Numbering(files, np.zeros(1, int), "other")
    is_ornl = all(ORNL_NAME.fullmatch(file.stem) for file in files)
    times, names = (None, [str(last_number(file)) for file in files]) if is_ornl else _times(files)
    fields = [field for field in _fields(names) if np.ptp(field)]
    if times is not None:
        order = np.lexsort([*reversed(fields), times])
        counters = [f for f in fields if f.dtype.kind == "i" and np.all(np.diff(f[order]) > 0)]
        numbers, kind = (min(counters, key=np.ptp), "counter") if counters else (times, "time")
        return Numbering([files[i] for i in order], numbers[order], kind)
    unique = [field for field in fields if len(np.unique(field)) == len(files)]
    if len(fields) > 1:  # the counter is whole, and skips fewer numbers than it has
        unique = [own for own in unique if own.dtype.kind == "i" and np.ptp(own) < 2 * len(files)]
    if not unique:
        return None
    order = np.argsort(numbers := min(reversed(unique), key=np.ptp))
    kind = "counter" if numbers.dtype.kind == "i" and numbers.min() >= 0 else "other"
    return Numbering([files[i] for i in order], numbers[order], kind)


def numbered_after(prefix: str, files: list[Path], digits: int, count: int) -> Numbering | None:
    """Pick the files named `prefix` and a number, of `digits` digits unless that is 0.

    Longer numbers belong to another prefix, as 11 is beside 1, unless `count` needs them.
    """
    pattern = re.compile(rf"{re.escape(prefix)}(\d{{1,12}})", re.IGNORECASE)
    found = {match[1]: file for file in files if (match := pattern.fullmatch(file.stem))}
    digits = digits or min((len(n) for n in found if re.match(r"0\d", n)), default=0)
    kept = [n for n in found if digits in (0, len(n)) or (n[0] != "0" and int(n) <= count + 1)]
    own = {int(number): found[number] for number in sorted(kept, key=int)}
    return Numbering([*own.values()], np.array([*own]), "counter") if own else None


def _fields(names: list[str]) -> list[np.ndarray]:
    """Read each number of the names' pattern from every name."""
    fields = []
    for matches in zip(*(NUMBER.finditer(name) for name in names), strict=False):
        sizes = np.array([int(match[2][-18:]) for match in matches])
        is_minus = np.array([match[1] not in ("", "+") for match in matches])
        if is_minus.all():  # it may only separate the number, and a counter starts at 0 or 1
            texts = [match.string[: match.start()] for match in matches]
            has_two = np.array([text.endswith("-") for text in texts])  # tilt--2 beside tilt-2
            is_sign = sizes.min() > 1 and _BEFORE_A_SIGN.search(texts[0]) is not None
            is_minus = has_two if has_two.any() != has_two.all() else is_minus & is_sign
        if any(match[3] for match in matches):
            decimals = [match[3] or "0" for match in matches]
            counter = np.array([int(digits[-18:]) for digits in decimals])
            is_counter = len(set(counter)) == len(names) > np.ptp(counter) / 2 and not np.ptp(sizes)
            # As in scan1.9 and scan1.10.
            sizes = counter if is_counter else sizes + np.array([float(f".{n}") for n in decimals])
        fields.append(np.where(is_minus, -sizes, sizes))
    return fields


def _times(files: list[Path]) -> tuple[np.ndarray | None, list[str]]:
    """Return the time in each name in seconds, and the names without it.

    The times are None unless every name has one, and they are not all the same.
    """
    names = [file.stem for file in files]
    for pattern in TIMES:
        found = (list(pattern.finditer(name)) for name in names)
        matches = [each[-1] for each in takewhile(len, found)]
        if len(matches) < len(names):
            continue
        times = np.array([_seconds(match) for match in matches])
        rests = [f"{m.string[: m.start()]}t{m.string[m.end() :]}" for m in matches]
        ordered = np.sort(times)
        gaps = np.diff(ordered)
        if not gaps.any():
            names = rests  # the time at which the scan began
            continue
        # Six digits are a time only if the jump from 59 to 00 explains a gap in them.
        if pattern is TIMES[-1] and np.ptp(times) >= np.ptp([int(m[0][:6]) for m in matches]):
            continue
        # With no date, a gap of half a day means that the scan went through midnight.
        if ordered[-1] < DAY and gaps.max() > DAY / 2:
            times[times <= ordered[gaps.argmax()]] += DAY
        return times, rests
    return None, [file.stem for file in files]


def _seconds(time: re.Match[str]) -> int:
    parts = time.groupdict()
    defaults = {"year": 1970, "month": 1, "day": 1, "hour": 0, "minute": 0, "second": 0}
    values = {name: int(parts.get(name) or default) for name, default in defaults.items()}
    return calendar.timegm(tuple(values.values()))


def group_by_numbers(
    files: list[Path], projections: Numbering, scan: Scan
) -> list[tuple[list[Path], float | None]]:
    """Split flats or darks into series by the numbers in their names, and give their positions."""
    files = sorted(files, key=last_number)
    numbers, own = np.array([last_number(file) for file in files]), scan.positions
    if projections.kind == "time" and (times := _times(files)[0]) is not None:
        # Their own names do not show that the projections went through midnight.
        times = times + DAY * (own[0] < DAY) * (times < own[0] - DAY / 2)
        return _between(files, times, np.searchsorted(own, times))
    if projections.kind == "counter" and numbers[0] >= 0:
        reach = len(own) + 3 * len(files)
        is_near = own[0] - reach <= numbers[0] and numbers[-1] <= own[-1] + reach
        n_early = int(np.searchsorted(numbers, own[0]))
        early, late = files[:n_early], files[n_early:]
        if not is_near and early and late and numbers[n_early] > own[-1]:
            return [(early, scan.before(len(early))), (late, scan.after(len(late)))]
        if is_near and not np.isin(numbers, own).any() and len(set(numbers)) == len(numbers):
            return _between(files, numbers, np.searchsorted(own, numbers))
        # At ALS and ESRF, the last number is that of the projection at which they were taken.
        is_gap = np.diff(numbers) > max(1, np.ptp(own) / 100)
        if is_gap.any() and 2 * np.ptp(numbers) > np.ptp(own) and numbers[-1] <= own[-1] + reach:
            return _between(files, numbers, np.r_[0, np.cumsum(is_gap)])
    # Another number or a single letter counts the series, as in flat2_001 or flat_b/001.
    by_rest: dict[tuple[int, ...], list[Path]] = {}
    for file in files:
        name = f"{file.parent.name}/{file.stem}".lower()
        rest = [*map(int, re.findall(r"\d+", name)[:-1])]
        rest += map(ord, re.findall(r"(?<![a-z])[a-z](?![a-z])", name))
        by_rest.setdefault(tuple(rest), []).append(file)
    groups = [by_rest[rest] for rest in sorted(by_rest)]
    if len(groups) == 1 or min(map(len, groups)) == 1 or _times(files)[0] is not None:
        return [(files, None)]
    places = np.linspace(scan.before(len(groups[0])), scan.after(len(groups[-1])), len(groups))
    return list(zip(groups, places.tolist(), strict=True))


def _between(
    files: list[Path], numbers: np.ndarray, labels: np.ndarray
) -> list[tuple[list[Path], float | None]]:
    groups = (np.flatnonzero(labels == label) for label in np.unique(labels))
    return [([files[i] for i in own], float(numbers[own].mean())) for own in groups]


def count_missing(projections: Numbering, references: list[Path]) -> np.ndarray:
    """Count the missing files before each. Flats and darks on the same counter are not missing."""
    numbers = projections.numbers
    if len(numbers) < 2 or projections.kind == "time":
        return np.zeros(len(numbers), int)
    between = [n for n in map(last_number, references) if numbers[0] < n < numbers[-1]]
    # If any has a projection's number too, they have a counter of their own.
    is_shared = projections.kind == "counter" and not np.isin(between, numbers).any()
    taken = np.union1d(numbers, between) if is_shared else numbers
    steps = np.diff(taken)
    # Numbers that are no multiples of one step, such as the readings of a clock, jitter.
    usual = np.quantile(steps, 0.4, method="lower") if np.any(steps % steps.min()) else steps.min()
    missing = np.floor(steps / usual - 0.5).clip(0).astype(int)
    return np.r_[0, np.cumsum(missing)][np.searchsorted(taken, numbers)]
