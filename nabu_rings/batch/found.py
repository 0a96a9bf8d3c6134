"""A scan that a search has found, and the name of its output."""

import hashlib
import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ..io import formats, record
from ..io.reader import Reader

# The folder, among the outputs, in which a batch notes what it has done.
LEDGER_NAME = ".nabu_rings_batch"


@dataclass(frozen=True)
class Found:
    """One scan, not yet opened.

    Attributes
    ----------
    path, dataset
        As `open_scan` takes them.
    place
        The path in the input tree that the output mirrors, without the suffix of a file.
    suffix
        The output's suffix if the user chooses no format. It is empty for a folder of images.
    references
        The ``flats`` and ``darks`` that are the scan's, but that `open_scan` would not find.
    watched
        The files and folders in which a change may be a change of this scan.
    error
        Why it cannot be opened, if the search has seen that already.
    is_described
        Whether a scanner's settings file says that it is a scan, whatever its folder is called.
    """

    path: Path
    place: Path
    suffix: str = ""
    dataset: str | None = None
    references: dict[str, list[str]] = field(default_factory=dict)
    watched: tuple[Path, ...] = ()
    error: str | None = None
    is_described: bool = False

    output_format: str | None = None

    @property
    def files(self) -> tuple[Path, ...]:
        return self.watched

    @property
    def first(self) -> Path:
        return self.path

    @property
    def source(self) -> str:
        return f"{self.path}::{self.dataset}" if self.dataset else str(self.path)


def split_suffix(path: Path, reader: Reader) -> tuple[Path, str]:
    """Return the place of a scan that is one file or store, and the suffix of its output."""
    suffix = path.name[-9:] if path.name.lower().endswith(".ome.zarr") else path.suffix
    place = path.with_name(path.name.removesuffix(suffix))
    if reader.output_format:
        return place, suffix_of(reader.output_format) if path.is_file() else ""
    return place, suffix


def suffix_of(format: str) -> str:
    writer = formats.writers()[format]
    return (writer.preferred_suffixes or writer.suffixes)[0]


def output_names(
    scans: list[Found], root: Path, format: str | None, like_input: bool = False
) -> list[Path]:
    """Name each scan's output, relative to the output folder. No name is another's, or in it."""
    names = [_output_name(found, root, format, like_input) for found in scans]
    folders = {str(parent).casefold() for name in names for parent in name.parents}
    names = [name / name.name if str(name).casefold() in folders else name for name in names]
    counts, taken = Counter(str(name).casefold() for name in names), set[str]()
    for i, (found, name) in enumerate(zip(scans, names, strict=True)):
        if counts[str(name).casefold()] > 1:  # as for a.h5 and a.nx in one format
            mark = found.path.suffix[1:] or "folder"
            while (key := str(_marked(name, mark)).casefold()) in taken or key in counts:
                mark += "_"
            taken.add(key)
            names[i] = _marked(name, mark)
    return names


def _marked(name: Path, mark: str) -> Path:
    return name.with_name(f"{name.stem}_{mark}{name.suffix}")


def _output_name(found: Found, root: Path, format: str | None, like_input: bool) -> Path:
    is_below = found.place != root and found.place.is_relative_to(root)
    name, suffix = found.place.relative_to(root) if is_below else Path(root.name), found.suffix
    if like_input and suffix and not found.path.name.endswith(suffix):
        suffix = found.path.suffix  # a copy can be in a format that is not written otherwise
    elif format is not None:
        writer = formats.writers()[format]
        stays_folder = not suffix and writer.can_be_folder and not writer.is_always_folder
        suffix = "" if stays_folder else suffix_of(format)
    if not suffix and name.suffix[1:2].isalpha():  # it would be read as the name of a format
        return name.with_name(f"{name.stem}_{name.suffix[1:]}")
    return name.with_name(name.name + suffix)


def is_ours(folder: Path) -> bool:
    """Return whether a folder is an output, finished or not, or holds those of a batch."""
    marks = (os.path.exists(folder / name) for name in (record.FILE_NAME, LEDGER_NAME))
    return folder.suffix == ".partial" or any(marks)


def state_of(place: Path) -> str:
    """Return a text that changes whenever a file does, or any file in a folder and below it."""
    return hashlib.sha256(ascii(list(file_states(place))).encode()).hexdigest()


def file_states(place: Path) -> Iterator[tuple[str, int, int]]:
    """Yield the path, size and time of change of a file, or of each file in a folder and below."""
    paths = [] if os.path.isdir(place) else [str(place)]
    for folder, children, files in os.walk(place):
        children[:] = sorted(c for c in children if not is_ours(Path(folder, c)))
        paths += [os.path.join(folder, name) for name in sorted(files)]
    for path in paths:
        try:
            stat = os.stat(path)
        except OSError:  # a broken link, or a file that has just been renamed
            continue
        yield path, stat.st_size, stat.st_mtime_ns
