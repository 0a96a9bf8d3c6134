"""The base class of readers, and the choice of the reader for a path."""

import glob
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..errors import InputError
from . import formats
from .scan import Scan, Series


class Reader:
    """A reader of one family of files. A subclass needs only `accepts` and `read`.

    Every reader's module is imported to open any scan. Import an optional package in `read`.
    """

    # Whether a file can hold several scans, among which `dataset` chooses.
    has_datasets = False
    # The endings of the files that it reads from a folder, in lower case.
    suffixes: tuple[str, ...] = ()
    # The usual endings of a file that is a whole scan. `batch` reports one that is damaged.
    file_suffixes: tuple[str, ...] = ()
    # The format of an output whose name does not decide, if this format has no writer.
    output_format: str | None = None
    # The writer for ``like_input``: a class, or its name as ``"module:Class"``.
    copy_writer: str | type | None = None

    def __init__(self, name: str) -> None:
        self.name = name

    def accepts(self, path: Path) -> bool:
        """Return whether a file, folder or pattern is in this format. Judge a file by content."""
        raise NotImplementedError

    def read(self, path: Path, dataset: str | None, layout: str | None, needs_angles: bool) -> Scan:
        """Find the frames and the metadata. Raise `InputError` if a file is missing or damaged.

        `dataset` and `layout` are the user's choices, or None. If `needs_angles` is false, the
        user gives other angles, and a fault in the scan's own must not stop the reading.
        """
        raise NotImplementedError

    def datasets(self, path: Path) -> list[str | None]:
        """List the scans at `path`, as values of `dataset`."""
        return [None]

    def read_references(
        self, path: Path, dataset: str | None, role: str, scan: Scan
    ) -> list[Series]:
        """Read the ``"flats"`` or ``"darks"`` that the user gave for `scan`.

        These are the file's own if it is a whole scan, and otherwise all its frames.
        """
        other = self.read(path, dataset, None, False)
        scan.other_files += other.other_files
        scan.warnings += other.warnings
        if own := getattr(other, role):
            return pooled(own)
        if other.flats or other.darks:
            raise InputError(f"{path} has no {role}")
        if other.is_2d or not other.layout_is_known:
            other.set_layout("projections")
        return [other.as_series()]

    def read_angles(self, path: Path, dataset: str | None, scan: Scan) -> np.ndarray | None:
        """Read the angles that the user gave for `scan`, in degrees. None if there are none."""
        other = self.read(path, dataset, None, True)
        other.fit_angles()
        return other.angles

    def parts(self, scan: Scan) -> set[Path]:
        """Return every file that belongs to the scan, including those that are not read."""
        return set(scan.files)

    def linked_files(self, path: Path) -> set[Path]:
        """Return the files that `path` refers to, even if its scan cannot be read."""
        return set()


def accepting_reader(path: Path) -> Reader | None:
    """Return the first reader that accepts an existing file or folder, or a pattern."""
    return next((reader for reader in formats.readers() if reader.accepts(path)), None)


def find_reader(path: Path) -> Reader:
    """Return the reader for `path`, or raise an `InputError` that says why there is none."""
    try:
        if not path.is_dir() and (path.exists() or not glob.has_magic(str(path))):
            if path.exists() and not path.is_file():
                raise InputError(f"{path} is not a file or a folder")
            if not first_bytes(path, 1):
                raise InputError(f"{path} is empty")
        if not path.exists():
            _refuse_several_scans(path)
        reader = accepting_reader(path)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from error
    if reader is None:
        *others, last = formats.READERS
        raise InputError(f"{path} is neither {', '.join(others)} nor {last}")
    return reader


def _refuse_several_scans(pattern: Path) -> None:
    """Raise an `InputError` if a pattern is for files that are whole scans, and not frames."""
    if any(pattern.suffix.lower() in reader.file_suffixes for reader in formats.readers()):
        raise InputError(
            f"{pattern} is a pattern for whole scans, and matches {len(glob.glob(str(pattern)))}:"
            " name one, or use batch for them all"
        )


def first_bytes(path: Path, count: int) -> bytes:
    """Read the signature of a file."""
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
        currents = [series.current for series in group if series.current is not None]
        current = float(np.median(currents)) if currents else None
        frames = replace(group[0].frames, indices=indices)
        joined.append(Series(frames, None, group[0].exposure, current))
    return joined
