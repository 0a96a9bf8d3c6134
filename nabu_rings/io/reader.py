"""The base class of readers."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ..errors import InputError
from .frames import UNSTATED
from .messages import collecting
from .scan import ROLES, Scan, Series, usual


@dataclass(frozen=True)
class Wanted:
    """What the user asks of a reader."""

    dataset: str | None = None
    layout: str | None = None
    # False if the user gives others. A doubt about the scan's own must then not stop the reading.
    angles: bool = True
    flats: bool = True
    darks: bool = True

    @property
    def roles(self) -> list[str]:
        return [role for role in ROLES if getattr(self, role)]


class Reader:
    """A reader of one family of files. A subclass needs only `accepts` and `read`.

    Every reader's module is imported to open any scan. Import an optional package in `read`.
    What it assumes, and what looks wrong, it tells with `messages.note` and `messages.warn`.
    """

    has_datasets = False  # whether a file can hold several scans, among which `dataset` chooses
    suffixes: tuple[str, ...] = ()  # of the files that it reads from a folder, in lower case
    file_suffixes: tuple[str, ...] = ()  # of a file that is a whole scan, by which `batch` finds it
    formats: tuple[str, ...] = ()  # its `Scan.format`, if that is not just its name in lower case
    output_format: str | None = None  # of an output by default, if this format has no writer
    copy_writer: str | type | None = None  # for ``like_input``: a class, or "module:Class"

    def __init__(self, name: str) -> None:
        self.name, self.formats = name, self.formats or (name.lower(),)

    def accepts(self, path: Path) -> bool:
        """Return whether a file or a store is in this format. Judge a file by its content."""
        raise NotImplementedError

    def read(self, path: Path, wanted: Wanted) -> Scan:
        """Return what the file states. Raise an `InputError` if it is missing or damaged."""
        raise NotImplementedError

    def datasets(self, path: Path) -> list[str | None]:
        """List the scans at `path`, as values of `dataset`."""
        return [None]

    def references(self, path: Path, dataset: str | None, role: str, scan: Scan) -> list[Series]:
        """Read the ``"flats"`` or ``"darks"`` that the user gave for `scan`.

        These are the file's own if it is a whole scan, and otherwise all its frames.
        """
        other = self.read(path, Wanted(dataset, angles=False))
        if own := getattr(other, role):
            return pooled(own)
        if other.flats or other.darks:
            raise InputError(f"{path} has no {role}")
        if other.is_2d or other.layout == UNSTATED:
            other = other.stored_as("projections")
        return [other.as_one_series()]

    def read_angles(self, path: Path, dataset: str | None) -> np.ndarray | None:
        """Read the angles that the user gave, in degrees. None if there are none."""
        with collecting():  # what is said of another scan is not about this one
            other = self.read(path, Wanted(dataset, flats=False, darks=False))
        return other.angles if other.layout == UNSTATED else other.with_own_angles().angles

    def linked_files(self, path: Path) -> set[Path]:
        """Return the files that `path` refers to, even if its scan cannot be read."""
        return set()


def first_bytes(path: Path, count: int) -> bytes:
    """Read the signature of a file. A folder or a pattern has none."""
    if not path.is_file():
        return b""
    with open(path, "rb") as file:
        return file.read(count)


def pooled(all_series: list[Series]) -> list[Series]:
    """Join the series of another scan, whose positions mean nothing in this one.

    Only series in the same stack and with the same exposure are joined.
    """
    groups: dict[tuple[int, float | None], list[Series]] = {}
    for series in all_series:
        groups.setdefault((id(series.frames.images), series.exposure), []).append(series)
    joined = []
    for group in groups.values():
        indices = np.concatenate([series.frames.indices for series in group])
        current = usual(np.array([series.current or 0 for series in group]))
        frames = replace(group[0].frames, indices=indices)
        joined.append(Series(frames, None, group[0].exposure, current))
    return joined
