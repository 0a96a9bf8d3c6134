"""Series of image files, whose names differ only in their numbers, and the folders they are in."""

import fnmatch
import glob
import os
import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any, TypeVar

from ...errors import RingsError
from .. import guesses, record
from ..guesses import MIN_SCAN_FILES, Name, read_name, tokens_of
from ..side_files import Description
from .numbering import NUMBER, Numbering, find_order, name_pattern

MAX_DEPTH = 3
# Fewer files than this beside the projections are single images, and not another series.
MIN_SERIES_FILES = 3
LAST_NUMBER = re.compile(r"(.*?)(\d+)(\D*)", re.DOTALL)

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class FileSeries:
    """Files whose names differ only in their numbers, and the `FolderReader` of their format.

    Attributes
    ----------
    numbering
        Their order. None if no number counts them.
    descriptions
        The settings files that describe them, the scan's own first.
    """

    files: list[Path]
    reader: Any
    numbering: Numbering | None = None
    descriptions: tuple[Description, ...] = ()

    @classmethod
    def of(cls, files: list[Path], reader: Any) -> "FileSeries":
        return cls(files, reader, find_order(files))

    @property
    def folder(self) -> Path:
        return self.files[0].parent

    @cached_property
    def tokens(self) -> tuple[str, ...]:
        """The words and numbers that all the names have."""
        last = tokens_of(self.files[-1].stem)
        return tuple(token for token in tokens_of(self.files[0].stem) if token in last)

    @property
    def name(self) -> Name:
        return read_name(self.tokens)

    @property
    def is_long(self) -> bool:
        return len(self.files) >= MIN_SCAN_FILES

    @property
    def is_copy(self) -> bool:
        return guesses.COPY_MARK.search(self.files[0].stem) is not None

    @property
    def is_slices(self) -> bool:
        words = {*self.tokens, *tokens_of(self.folder.name)}
        return not self.descriptions and bool(guesses.SLICE_WORDS & words)

    @cached_property
    def first_shape(self) -> tuple[int, int, int] | None:
        """The shape of the images in the first file. None if it cannot be read."""
        try:
            return self.reader.open_images(self.files[:1]).shape
        except RingsError:
            return None

    @property
    def length(self) -> int:
        """About how many images there are. The files of a long series are not opened."""
        return len(self.files) * (1 if self.is_long else (self.first_shape or [1])[0])


class Listings:
    """The folders with images in the formats of some readers. Each is listed only once."""

    def __init__(self, readers: Sequence[Any]) -> None:
        self.readers, self.listing = readers, cache(listing)
        self.series_in = cache(self._series_in)
        self.subfolders = cache(subfolders)

    def walk(self, folder: Path, depth: int = MAX_DEPTH) -> list[Path]:
        """List a folder and those below it."""
        children = self.subfolders(folder) if depth else []
        return [folder, *(own for child in children for own in self.walk(child, depth - 1))]

    def commonest_reader(self, path: Path) -> Any:
        """Return the reader with the most files in or below a folder, or at a pattern. Or None."""

        def most(reader: Any) -> int:
            return max(sum(n.lower().endswith(reader.suffixes) for n in own) for own in groups)

        groups = [self.listing(path)[0] if path.is_dir() else [*map(str, matches(path, ("",)))]]
        if path.is_dir() and max(map(most, self.readers)) < MIN_SCAN_FILES:
            groups = [self.listing(folder)[0] for folder in self.walk(path)]
        best = max(self.readers, key=most)
        return best if most(best) else None

    def pattern(self, series: FileSeries) -> Path:
        """Return a pattern that matches the files of `series`, and if possible no others."""
        first, own = series.files[0], {file.name for file in series.files}
        if len(own) == 1:
            return first
        before, digits, after = map(glob.escape, around_counter(first))
        literals = [glob.escape(part) for part in NUMBER.split(first.stem)[::4]]
        start = os.path.commonprefix(sorted(own))  # noqa: RUF071
        patterns = [before + counter + after for counter in ("[0-9]*", "[0-9]" * len(digits))]
        patterns += [mark.join(literals) + first.suffix for mark in ("[-+0-9]*", "*")]
        patterns.append(glob.escape(start) + re.sub(r"\d", "[0-9]", first.name[len(start) :]))

        def misses(pattern: str) -> tuple[int, int]:
            matched = set(fnmatch.filter(self.listing(series.folder)[0], pattern))
            return len(own - matched), len(matched - own)

        exact = next((pattern for pattern in patterns if misses(pattern) == (0, 0)), None)
        return series.folder / (exact or min(patterns, key=misses))

    def _series_in(self, folder: Path) -> list[FileSeries]:
        names, found = self.listing(folder)[0], []
        outputs = {name.removesuffix(f".{record.FILE_NAME}") for name in names if ".h5" in name}
        for reader in self.readers:
            own = [n for n in names if n.lower().endswith(reader.suffixes) and n not in outputs]
            found += series_of(reader.without_spares([folder / name for name in own]), reader)
        return found


def series_of(files: list[Path], reader: Any) -> list[FileSeries]:
    """Group files by their names. scan1_001 and scan2_001 are in two series, also with no _."""
    found = []
    for group in grouped(files, name_pattern):
        whole = FileSeries.of(group, reader)
        if whole.numbering:
            parts = whole.numbering.runs()
        else:
            parts = grouped(group, lambda file: (file.parent, around_counter(file)[0]))
        is_split = len(parts) > 1 and min(map(len, parts)) >= MIN_SERIES_FILES
        found += [FileSeries.of(part, reader) for part in parts] if is_split else [whole]
    return found


def around_counter(file: Path) -> tuple[str, str, str]:
    """Split a file's name at its last number."""
    match = LAST_NUMBER.fullmatch(file.stem)
    return (match[1], match[2], match[3] + file.suffix) if match else (file.stem, "", file.suffix)


def grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    groups: dict[Hashable, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


def listing(folder: Path) -> tuple[list[str], list[str]]:
    """List the names of the files and of the folders in a folder, if it can be read.

    Hidden ones are left out, such as those that macOS leaves on shared disks.
    """
    try:
        with os.scandir(folder) as entries:
            is_dir = {entry.name: entry.is_dir() for entry in entries if entry.name[0] != "."}
    except OSError:
        return [], []
    return sorted(name for name in is_dir if not is_dir[name]), sorted(filter(is_dir.get, is_dir))


def is_searched(folder: Path) -> bool:
    """Return whether a folder can be read, and is not one of our outputs."""
    is_ours = folder.suffix == ".partial" or record.has_own_file(folder)
    return not is_ours and os.access(folder, os.R_OK | os.X_OK)


def subfolders(folder: Path) -> list[Path]:
    """List the folders in `folder`, without hidden ones and without our own outputs."""
    return [child for name in listing(folder)[1] if is_searched(child := folder / name)]


def matches(pattern: Path, suffixes: tuple[str, ...]) -> list[Path]:
    """List the files that match a pattern. The folders that exist may have brackets in a name."""
    base = next(parent for parent in pattern.parents if parent.is_dir())
    names = sorted(glob.glob(str(pattern.relative_to(base)), root_dir=base))
    return [base / name for name in names if name.lower().endswith(suffixes)]
