"""What may be replaced. Every output, figure and report is checked here before it is written.

Without ``overwrite``, only what we wrote is replaced, if it is unchanged since and the new output
is as complete: a `Receipt` shows that. An input, or data that we did not write, never is.
"""

import errno
import filecmp
import os
import shutil
import uuid
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import h5py
import numpy as np
from rich.filesize import decimal

from ...errors import InputError, OptionError, RingsError, flag, naming_failed_writes, output_error
from ...io import record
from ...io.formats import accepting_reader, reader_of
from ...io.hdf5 import images as hdf5
from ...io.paths import absolute, reference_paths
from ...io.scan import Scan
from ...io.stamps import Stamps, is_litter, stamps_of
from ...io.volumes.opening import is_volume
from ...io.volumes.volume import Volume
from ...io.writer import Output

FIGURE_SUFFIXES = (".png", ".pdf", ".svg")
REPORT_SUFFIXES = (".html", ".htm")


@dataclass(frozen=True)
class Receipt:
    """An output as we left it, and what it was made from. A batch stores it as JSON."""

    files: Stamps  # the output's and those beside it, from the folder that holds it
    sources: list[str]  # the files, or datasets, that held the projections or slices
    n_frames: int
    rows: list[int]
    has: list[str]  # those of "flats", "darks" and "angles" that the scan had

    @classmethod
    def of(cls, output: Output, n_blank: int = 0) -> "Receipt":
        """Describe what is now at the place of an output, and the input that it is to hold."""
        source = output.source
        inside = f"::{source.dataset}" if source.dataset else ""
        found = {name: getattr(source, name, None) for name in ("flats", "darks", "angles")}
        return cls(
            stamps_of([output.path, *output.beside], output.path.parent),
            [f"{file}{inside}" for file in output.frames.images.files],
            len(output.frames) - n_blank,
            [output.rows.start, output.rows.stop],
            [name for name, values in found.items() if values is not None and len(values)],
        )

    def objection(self, new: "Receipt") -> str | None:
        """Say why the output must stay, if `new` is what is there now and what would replace it."""
        if changed := [name for name, stamp in new.files.items() if self.files.get(name) != stamp]:
            return f"has changed since it was written ({changed[0]})"
        if lost := sorted(set(self.sources) - set(new.sources)):
            is_there = os.path.exists(lost[0].partition("::")[0])
            return f"was made from {lost[0]}" + ("" if is_there else ", which is gone")
        if new.n_frames < self.n_frames:
            return f"has {self.n_frames} frames, and its input now has only {new.n_frames}"
        if new.rows[0] > self.rows[0] or new.rows[1] < self.rows[1]:
            return f"has the rows {self.rows[0]}:{self.rows[1]}, which a new one would not all have"
        lacking = [name for name in self.has if name not in new.has]
        return f"was made with {lacking[0]}, which the scan now lacks" if lacking else None


# The user's `overwrite`, or the receipt of the output that may be replaced.
Permission: TypeAlias = bool | Receipt


def check_place(
    path: Path, source: Scan | Volume | None, overwrite: bool, is_folder: bool = False
) -> None:
    """Raise an `InputError` unless a file or folder can be written at `path` with nothing lost."""
    _check_not_input([path], source)
    if not os.path.isdir(path.parent):
        raise InputError(f"the folder {path.parent} does not exist")
    if not os.access(path.parent, os.W_OK):
        raise output_error(f"the folder {path.parent} cannot be written to", errno.EACCES)
    if not os.path.lexists(path) or (is_folder and _is_empty(path)):
        return
    if not (path.is_dir() if is_folder else path.is_file() or not path.exists()):
        wanted = "a folder" if is_folder else "a plain file"
        raise InputError(f"{path} exists and is not {wanted}: choose another name")
    if not overwrite:
        raise InputError(f"{path} exists: give {flag('overwrite', True)} to replace it")


def checked_place(
    name: str | os.PathLike[str], suffixes: Collection[str], scan: Scan | Volume, overwrite: bool
) -> Path:
    """Check the name of a figure or a report. Call this before the work, so that none is wasted."""
    path = absolute(name)
    if path.suffix.lower() not in suffixes:
        raise OptionError(f"the name {path.name} must end in {' or '.join(suffixes)}")
    check_place(path, scan, overwrite)
    return path


@contextmanager
def writing(path: Path) -> Iterator[Path]:
    """Yield a temporary file with the same suffix, and rename it to `path` afterwards."""
    unfinished = path.with_name(f".nabu-rings-{uuid.uuid4().hex}.partial{path.suffix}")
    try:
        with naming_failed_writes(path):
            yield unfinished
            os.replace(unfinished, path)
    finally:
        unfinished.unlink(missing_ok=True)


def check_destination(output: Output, overwrite: Permission, n_blank: int = 0) -> list[Path]:
    """Check the path of an output, and those beside it. `n_blank` of its frames will be blank.

    Return the stale files that must go when it takes its name.
    """
    path, source = output.path, output.source
    check_place(path, source, True, output.is_folder)
    _check_not_input(output.beside, source)
    files = output.frames.images.files
    if source.path.is_dir() and any(
        (file.parent, file.suffix.lower()) == (path.parent, path.suffix.lower()) for file in files
    ):
        raise InputError(f"{path} would be read as a frame of the input: choose another folder")
    if isinstance(overwrite, Receipt) and path.exists():
        if objection := overwrite.objection(Receipt.of(output, n_blank)):
            raise InputError(f"{path} {objection}: give {flag('overwrite', True)} to replace it")
    else:
        _check_is_ours(output)
        check_place(path, source, bool(overwrite), output.is_folder)
    for original, copy in output.writer.side_files(output).items():
        # The pixels of a volume go with their header, but flats can be another program's.
        is_ours = isinstance(source, Volume) and record.has_own_file(path)
        is_ours = is_ours or _is_copy(copy, original) or _is_listed(copy, overwrite)
        if os.path.lexists(copy) and not is_ours:
            raise InputError(
                f"{copy} exists, and is not a copy of {original}: remove it, or choose another name"
            )
    return _stale_files(output, overwrite)


def refuse_replacing(option_files: Iterable[Path], output: Output) -> None:
    """Refuse an output that would replace a file that the job reads, such as `defects_from`."""
    places = {path.resolve() for path in (output.path, *output.beside)}
    for file in option_files:
        if places & {file.resolve(), *file.resolve().parents}:
            raise InputError(
                f"an option names {file}, which the output would replace: give it a copy of that"
                " file, or choose another output"
            )


def _stale_files(output: Output, overwrite: Permission) -> list[Path]:
    """List our copies of raw flats and darks beside an earlier output.

    A program that found them beside corrected values would apply them again. So any others that
    are there are refused.
    """
    if not output.writer.holds_record or isinstance(output.source, Volume):
        return []
    wanted, stale = output.writer.side_files(output).values(), []
    originals = reference_paths(output.source.path) if output.source.path.is_file() else []
    for path in filter(os.path.exists, reference_paths(output.path)):
        if path in wanted or _change_nothing(path, output):
            continue
        is_copy = any(_is_copy(path, original) for original in originals)
        if not (output.path.exists() and is_copy) and not _is_listed(path, overwrite):
            raise InputError(
                f"nabu would apply {path} to the output: move it away, or choose another output"
            )
        stale.append(path)
    _check_not_input(stale, output.source)
    return stale


def check_disk(folder: Path, n_bytes: float) -> None:
    if n_bytes > (free := shutil.disk_usage(folder).free):
        needs = f"the job needs {decimal(int(n_bytes))} of disk in {folder}"
        raise output_error(f"{needs}, which has {decimal(free)} free", errno.ENOSPC)


def _check_not_input(paths: Iterable[Path], source: Scan | Volume | None) -> None:
    if source is None or not (present := [path for path in paths if os.path.exists(path)]):
        return
    linked = reader_of(source).linked_files(source.path) if isinstance(source, Scan) else ()
    inputs = {*source.files, *linked}
    inputs |= {parent for file in inputs for parent in file.resolve().parents}
    for path in present:
        if any(path.samefile(file) for file in inputs if file.exists()):
            raise InputError(f"{path} is the input, or holds part of it: choose another name")


def _check_is_ours(output: Output) -> None:
    """Refuse to replace what may be somebody's only copy, even with ``overwrite``."""
    path = output.path
    if not path.exists() or _is_empty(path):
        return
    try:
        own = record.read(path)
    except RingsError:  # damaged
        own = None
    if path.is_dir():
        if own is None:
            raise InputError(f"the folder {path} holds other files: choose a new or empty one")
        names = {Path(name).as_posix() for name in stamps_of([path], path)} - {record.FILE_NAME}
        is_own = set(own.files or []).__contains__
        if other := next((name for name in sorted(names) if not is_own(name)), None):
            raise InputError(f"the folder {path} holds other files, such as {other}: move them out")
    # A shell pattern that matches two scans makes the second one the output.
    elif not own and (is_volume(path) or accepting_reader(path)):
        raise InputError(
            f"{path} is damaged, or holds data that nabu_rings did not write, so it is never"
            " replaced: remove it, or choose another output"
        )


def _is_empty(path: Path) -> bool:
    return path.is_dir() and all(map(is_litter, os.listdir(path)))


def _is_copy(path: Path, original: Path) -> bool:
    return original.is_file() and path.is_file() and filecmp.cmp(path, original, shallow=False)


def _is_listed(path: Path, overwrite: Permission) -> bool:
    files = overwrite.files if isinstance(overwrite, Receipt) else {}
    return path.name in files and stamps_of([path], path.parent).items() <= files.items()


def _change_nothing(path: Path, output: Output) -> bool:
    """Return whether flats or darks are those that nabu stored on reading a corrected scan."""
    if output.writer.is_copy or not h5py.is_hdf5(path):
        return False
    with hdf5.open_file(path) as file:
        frames = [n for _, n in hdf5.walk(file) if isinstance(n, h5py.Dataset) and n.ndim > 1]
        level = 0 if "_dark" in path.stem.removeprefix(output.path.stem) else output.air_level
        return all(np.all(frame[()] == level) for frame in frames)
