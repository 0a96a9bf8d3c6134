"""Series of files whose names differ only in their numbers, in the order of acquisition."""

import calendar
import fnmatch
import glob
import os
import re
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from ...errors import InputError, RingsError
from .. import guesses
from ..frames import Frames
from ..guesses import MIN_SCAN_FILES, MIN_SERIES_FILES, tokens_of
from ..scan import Scan
from ..side_files import ORNL_NAME, Description

DAY = 86400
MAX_JUMP = 10  # times the number of files. Where a counter jumps further, another series starts
# A number with an optional sign and decimals, as in tilt_-12.5 or tilt_12p5.
NUMBER = re.compile(r"([-+\N{MINUS SIGN}]?)(\d+)(?:[.,p](\d+))?")
_BEFORE_A_SIGN = re.compile(rf"(^|[\W_]|{guesses.ANGLE_NAME.pattern})$", re.IGNORECASE)
_DATE = r"((?:19|20)\d\d)[-_.]?(0[1-9]|1[0-2])[-_.]?([0-3]\d)[-_T ]*"
_TIME = r"([01]\d|2[0-3])[-_.:h]{0}([0-5]\d)[-_.:m]{0}([0-5]\d)"
# The ways to write a time, in the order in which they are tried. The last can also be a counter.
_TIMES = _DATE + _TIME.format("?"), _TIME.format(""), _TIME.format("{0}")
TIMES = [re.compile(rf"(?<!\d){pattern}(?!\d)") for pattern in _TIMES]

T = TypeVar("T")
Placed = list[tuple[list[Path], float | None]]  # groups of files, each with its position


@dataclass(frozen=True, eq=False)
class FileSeries:
    """Files whose names differ only in their numbers."""

    files: list[Path]
    numbers: np.ndarray  # one for each file, ascending
    kind: str  # "counter", "time" in seconds, "other", or "" if no number counts the files
    reader: Any  # the `FolderReader` of their format
    descriptions: tuple[Description, ...] = ()  # the scanner's settings, the scan's own first

    @classmethod
    def of(cls, files: list[Path], reader: Any = None) -> "FileSeries":
        order, numbers, kind = _order_of(files)
        return cls([files[i] for i in order], numbers[order], kind, reader)

    def only(self, files: Iterable[Path]) -> "FileSeries":
        wanted = set(files)
        kept = [i for i, file in enumerate(self.files) if file in wanted]
        return replace(self, files=[self.files[i] for i in kept], numbers=self.numbers[kept])

    def in_order(self) -> list[Path]:
        """Return the files. Refuse them if no number counts them."""
        if not self.kind:
            raise InputError(
                f"no number in the names of the files in {self.folder} counts them"
                f" ({self.files[0].name} to {self.files[-1].name}): choose one series with a"
                " pattern in quotes"
            )
        return self.files

    @property
    def folder(self) -> Path:
        return self.files[0].parent

    @cached_property
    def tokens(self) -> tuple[str, ...]:
        """The words and numbers that all the names have."""
        last = tokens_of(self.files[-1].stem)
        return tuple(token for token in tokens_of(self.files[0].stem) if token in last)

    @property
    def name(self) -> guesses.Name:
        return guesses.read_name(self.tokens)

    @property
    def is_long(self) -> bool:
        return len(self.files) >= MIN_SCAN_FILES

    @property
    def is_slices(self) -> bool:
        words = {*self.tokens, *tokens_of(self.folder.name)}
        return not self.descriptions and bool(guesses.SLICE_WORDS & words)

    @cached_property
    def first_shape(self) -> tuple[int, ...]:
        """The shape of the images in the first file. It is zeros if that cannot be read."""
        with suppress(RingsError):
            return self.reader.open_images(self.files[:1]).shape
        return 0, 0, 0

    @cached_property
    def shows_a_sample(self) -> bool:
        """Whether the pixels are those of a scan, though the names are those of flats or darks."""
        folder = self.folder.parent if guesses.is_generic(self.folder.name) else self.folder
        name = guesses.read_name(self.tokens + tokens_of(folder.name))
        with suppress(RingsError):
            files = self.files[:: max(1, len(self.files) // MIN_SCAN_FILES)]
            return bool(
                guesses.sign_of_a_sample(name, Frames.whole(self.reader.open_images(files)))
            )
        return False

    @property
    def length(self) -> int:
        """About how many images there are. The files of a long series are not opened."""
        return len(self.files) * (1 if self.is_long else self.first_shape[0] or 1)

    def pattern(self, names: list[str]) -> Path:
        """Return a pattern that matches the files, and if possible no others among `names`."""
        first, own = self.files[0], {file.name for file in self.files}
        before, digits, after = map(glob.escape, around_counter(first))
        literals = [glob.escape(part) for part in NUMBER.split(first.stem)[::4]]
        start = os.path.commonprefix(sorted(own))  # noqa: RUF071
        patterns = [before + counter + after for counter in ("[0-9]*", "[0-9]" * len(digits))]
        patterns += [mark.join(literals) + first.suffix for mark in ("[-+0-9]*", "*")]
        patterns.append(glob.escape(start) + re.sub(r"\d", "[0-9]", first.name[len(start) :]))

        def misses(pattern: str) -> tuple[int, int]:
            matched = set(fnmatch.filter(names, pattern))
            return len(own - matched), len(matched - own)

        return first if len(own) == 1 else self.folder / min(patterns, key=misses)

    def count_missing(self, references: list[Path]) -> np.ndarray:
        """Count the files missing before each. Flats and darks on the same counter are not."""
        numbers = self.numbers
        if len(numbers) < 2 or self.kind == "time":
            return np.zeros(len(numbers), int)
        between = [n for n in map(last_number, references) if numbers[0] < n < numbers[-1]]
        # If any has a projection's number too, they have a counter of their own.
        is_shared = self.kind == "counter" and not np.isin(between, numbers).any()
        steps = np.diff(taken := np.union1d(numbers, between) if is_shared else numbers)
        # Numbers that are no multiples of one step, such as the readings of a clock, jitter.
        usual = np.quantile(steps, 0.4 * np.any(steps % steps.min()), method="lower")
        missing = np.floor(steps / usual - 0.5).clip(0).astype(int)
        return np.r_[0, np.cumsum(missing)][np.searchsorted(taken, numbers)]


def series_of(files: list[Path], reader: Any = None) -> list[FileSeries]:
    """Group files by their names. scan1_001 and scan2_001 are in two series, also with no _."""
    found = []
    for group in grouped(files, name_pattern):
        whole, parts = FileSeries.of(group, reader), []
        if not whole.kind:
            parts = grouped(group, lambda file: (file.parent, around_counter(file)[0]))
        elif whole.kind == "counter" and np.median(steps := np.diff(whole.numbers)) == 1:
            parts = _split(whole.files, np.r_[0, np.cumsum(steps > MAX_JUMP * len(group))])
        is_split = len(parts) > 1 and min(map(len, parts)) >= MIN_SERIES_FILES
        found += [FileSeries.of(part, reader) for part in parts] if is_split else [whole]
    return found


def grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    groups: dict[Hashable, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


def _split(files: list[Path], labels: np.ndarray) -> list[list[Path]]:
    return [[files[i] for i in np.flatnonzero(labels == label)] for label in np.unique(labels)]


def name_pattern(file: Path) -> str:
    """Return what the names of one series of files have in common."""
    return NUMBER.sub("#", file.stem.lower()).replace("-#", "#")


def around_counter(file: Path) -> tuple[str, str, str]:
    """Split a file's name at its last number."""
    match = re.fullmatch(r"(?s)(.*?)(\d+)(\D*)", file.stem)
    return (match[1], match[2], match[3] + file.suffix) if match else (file.stem, "", file.suffix)


def last_number(file: Path) -> int:
    """Return the last whole number in a file's name, or -1."""
    return int(around_counter(file)[1][-18:] or -1)


def _order_of(files: list[Path]) -> tuple[np.ndarray, np.ndarray, str]:
    """Return the order of the files, the number of each, and what those are."""
    is_ornl = all(ORNL_NAME.fullmatch(file.stem) for file in files)
    times, names = (None, [str(last_number(file)) for file in files]) if is_ornl else _times(files)
    fields = [field for field in _fields(names) if np.ptp(field)]
    if times is not None:
        order = np.lexsort([*reversed(fields), times])
        counters = [f for f in fields if f.dtype.kind == "i" and np.all(np.diff(f[order]) > 0)]
        return (order, min(counters, key=np.ptp), "counter") if counters else (order, times, "time")
    unique = [field for field in fields if len(np.unique(field)) == len(files)]
    if len(fields) > 1:  # the counter is whole, and skips fewer numbers than it has
        unique = [own for own in unique if own.dtype.kind == "i" and np.ptp(own) < 2 * len(files)]
    if not unique:
        return np.arange(len(files)), np.arange(len(files)), "" if len(files) > 1 else "other"
    numbers = min(reversed(unique), key=np.ptp)
    is_counter = numbers.dtype.kind == "i" and numbers.min() >= 0
    return np.argsort(numbers), numbers, "counter" if is_counter else "other"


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
        dates = ((1970, 1, 1, *map(int, match.groups()))[-6:] for match in matches)
        times = np.array([*map(calendar.timegm, dates)])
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


def group_by_numbers(files: list[Path], scan: Scan, kind: str) -> Placed:
    """Split flats or darks into series by the numbers in their names, and give their positions.

    `kind` says what the projections' numbers are.
    """
    files, labels = sorted(files, key=last_number), None
    numbers, own, times = np.array([*map(last_number, files)]), scan.positions, _times(files)[0]
    if kind == "time" and times is not None:
        # Their own names do not show that the projections went through midnight.
        numbers = times + DAY * (own[0] < DAY) * (times < own[0] - DAY / 2)
        labels = np.searchsorted(own, numbers)
    elif kind == "counter" and numbers[0] >= 0:
        reach, is_gap = len(own) + 3 * len(files), np.diff(numbers) > max(1, np.ptp(own) / 100)
        is_near = own[0] - reach <= numbers[0] and numbers[-1] <= own[-1] + reach
        if not is_near and set(places := np.searchsorted(own, numbers)) == {0, len(own)}:
            return _spread(_split(files, places), scan)
        if is_near and not np.isin(numbers, own).any() and len(set(numbers)) == len(numbers):
            labels = np.searchsorted(own, numbers)
        # At ALS and ESRF, the last number is that of the projection at which they were taken.
        elif is_gap.any() and 2 * np.ptp(numbers) > np.ptp(own) and numbers[-1] <= own[-1] + reach:
            labels = np.r_[0, np.cumsum(is_gap)]
    if labels is not None:
        means = [float(numbers[labels == label].mean()) for label in np.unique(labels)]
        return list(zip(_split(files, labels), means, strict=True))

    def rest(file: Path) -> tuple[int, ...]:
        """Another number or a single letter counts the series, as in flat2_001 or flat_b/001."""
        name = f"{file.parent.name}/{file.stem}".lower()
        letters = re.findall(r"(?<![a-z])[a-z](?![a-z])", name)
        return *map(int, re.findall(r"\d+", name)[:-1]), *map(ord, letters)

    groups = grouped(sorted(files, key=rest), rest)
    is_one = len(groups) == 1 or min(map(len, groups)) == 1 or times is not None
    return [(files, None)] if is_one else _spread(groups, scan)


def _spread(groups: list[list[Path]], scan: Scan) -> Placed:
    return list(zip(groups, scan.spread([*map(len, groups)]), strict=True))
