"""Finding the scans, or the volumes, among the files, patterns and folders that a user names.

A find is only a path and a dataset for `open_scan`, which finds the flats, darks and angles. So
``batch`` and ``correct`` cannot disagree about a scan. What is not taken is listed, with a reason.
"""

import glob
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from . import formats, record
from .folders.grouping import ImageScan
from .folders.numbering import name_pattern
from .guesses import MIN_SCAN_FILES, SLICE_WORDS, role_of_array, words_of
from .opening import connected_parts
from .output import absolute
from .scan_files import (
    OUTPUT,
    ScanFile,
    added_to,
    companions,
    examine,
    examine_as_slices,
    examine_volume,
    find_parts,
    labels_of,
)
from .stamps import hash_of, is_litter, stamps_of
from .volumes.formats import PICTURES, is_dicom
from .volumes.opening import is_volume
from .volumes.raw import DATA_SUFFIXES

GIVEN = "named by an option"
# Files with these endings hold no images, and are passed over without a word.
NOTES = {".txt", ".log", ".csv", ".tsv", ".md", ".ini", ".cfg", ".conf", ".json", ".xml", ".yaml"}
NOTES |= {".yml", ".html", ".pdf", ".py", ".sh", ".out", ".ipynb", ".docx", ".xlsx", ".tlt"}
NOTES |= {".rawtlt", ".ang", ".pca", ".pcj", ".pcp", ".pcr", ".xtekct", ".nsipro"}


@dataclass(frozen=True)
class Found:
    """One scan or volume, not yet opened.

    Attributes
    ----------
    path, dataset
        As `open_scan` takes them.
    place, suffix
        The path that the output mirrors. The suffix is empty for a folder of images.
    output_format
        The format of the output, if the input's own is not written.
    files
        Those in which a change may be a change of this scan. The first holds its first frame.
    is_joined
        Whether it stands for all the parts of a connected scan.
    error
        Why it cannot be opened, if the search has seen that already.
    """

    path: Path
    place: Path
    suffix: str = ""
    dataset: str | None = None
    output_format: str | None = None
    files: tuple[Path, ...] = ()
    is_joined: bool = False
    error: str | None = None

    @property
    def source(self) -> str:
        return f"{self.path}::{self.dataset}" if self.dataset else str(self.path)


@dataclass
class Findings:
    """The result of one search. `root` is the folder that all inputs share.

    Attributes
    ----------
    left_out, explained
        What was not taken, each with the reason; and those of them that are surely no scans.
    unread, only_frames
        The files that were not ready to be opened; and those that have no flats or angles.
    """

    root: Path
    scans: list[Found] = field(default_factory=list)
    left_out: dict[Path, str] = field(default_factory=dict)
    explained: set[Path] = field(default_factory=set)
    unread: list[Path] = field(default_factory=list)
    only_frames: set[Path] = field(default_factory=set)


@dataclass
class Search:
    """A search that can be repeated.

    Attributes
    ----------
    dataset
        The dataset or group to take from each file, or None for all.
    shared
        The paths and patterns that options name, such as flats. They are part of every scan.
    slices, joins_parts
        Whether to look for volumes instead, and whether connected scans count as one.
    known
        What was seen in each file, as JSON. A file is not opened again while it is unchanged.
    """

    inputs: list[str]
    dataset: str | None = None
    shared: list[str] = field(default_factory=list)
    slices: bool = False
    joins_parts: bool = False
    known: dict[str, Any] = field(default_factory=dict)

    def run(self, is_ready: Callable[[Path], bool] = lambda _: True) -> Findings:
        """Search. A file or a store is opened only if it `is_ready`."""
        return _Walk(self, is_ready).findings()


class _Walk:
    """One pass of a search. First it gathers what may be scans, and then it says what is left."""

    def __init__(self, search: Search, is_ready: Callable[[Path], bool]) -> None:
        self.search, self.is_ready = search, is_ready
        self.images, readers = formats.image_folders(), formats.readers()
        self.store_readers = [reader for reader in readers if reader.has_datasets]
        self.file_suffixes = tuple(end for reader in readers for end in reader.file_suffixes)
        self.image_suffixes = tuple(end for own in self.images.readers for end in own.suffixes)
        self.named = [_split_dataset(text) for text in search.inputs]
        self.shared = [own for text in search.shared for own in _expand(_split_dataset(text)[0])]
        self.result = Findings(Path(os.path.commonpath([self._top(p) for p, _ in self.named])))
        self.visited: set[tuple[str, str | None]] = set()
        self.scan_files: dict[Path, ScanFile] = {}
        self.listed: list[Path] = []
        self.used: set[Path] = set(self.shared)

    def findings(self) -> Findings:
        by_folder: dict[Path, list[Path]] = {}
        for path, dataset in self.named:
            if not (paths := _expand(path)):
                problem = "matches nothing" if glob.has_magic(str(path)) else "does not exist"
                self.result.scans.append(Found(path, path, error=f"{path} {problem}"))
            elif dataset:
                for own in paths:
                    self._add_file(own, dataset)
            elif paths == [path] or not self._add_some_frames(path, paths):
                for own in paths:
                    by_folder.setdefault(own.parent, []).append(own)
        is_alone = sum(map(len, by_folder.values())) == 1
        for folder, paths in by_folder.items():
            self._search_named(folder, paths, is_alone)
        self._take_scan_files()
        self._list_the_rest()
        by_source = {found.source: found for found in self.result.scans}
        self.result.scans = sorted(by_source.values(), key=lambda own: (own.place, own.source))
        return self.result

    def _top(self, path: Path) -> Path:
        """Return the folder that an input is mirrored from."""
        while not os.path.isdir(path) or self._is_store(path):
            path = path.parent
        return path

    def _is_store(self, path: Path) -> bool:
        return os.access(path, os.R_OK) and any(own.accepts(path) for own in self.store_readers)

    def _is_new(self, path: Path, dataset: str | None = None) -> bool:
        """Return whether this is the first way to `path`. Links may give several, or a loop."""
        n_visited = len(self.visited)
        self.visited.add((os.path.realpath(path), dataset))
        return len(self.visited) > n_visited

    def _leave_out(self, path: Path, reason: str, is_explained: bool = True) -> None:
        self.result.left_out[path] = reason
        self.result.explained.update([path] * is_explained)

    def _take(self, found: Found) -> None:
        """Add a find. In a search for volumes, what has the flats or angles of a scan is none."""
        self.used.update(found.files)
        seen: ScanFile | None = ScanFile()
        if self.search.slices and not found.error and not is_volume(found.path):
            look = partial(examine_as_slices, found.path, found.dataset)
            seen = self._look(found.path, f"{found.dataset} as slices", found.files, look)
        if seen and seen.left_out:
            self._leave_out(Path(found.source), seen.left_out)
        elif seen:
            self.result.scans.append(replace(found, files=(*found.files, *self.shared)))

    def _search_named(self, folder: Path, paths: list[Path], is_alone: bool) -> None:
        """Search those entries of a folder that the inputs name."""
        for path in filter(os.path.isdir, paths):
            self._search_folder(path, is_named=is_alone)
        files = [path for path in paths if not os.path.isdir(path)]
        if self._is_volume(folder) and sum(map(_is_slice, files)) >= MIN_SCAN_FILES:
            self._add_volume(folder, files)
        for own in self._all_images(folder) if files else []:
            # Its flats and darks may be those of other scans too.
            others = [file for file in own.files if not self._is_image(file)]
            if not {*_frames_of(own), *others}.isdisjoint(files):
                self._add_images(own)
        for path in (file for file in files if file not in self.used):
            if self._is_image(path):
                if not role_of_array(path.stem) and not record.has_own_file(path):  # a sinogram
                    self._take(_file(path, formats.find_reader(path).output_format))
            elif self._is_volume(path):
                if is_alone:
                    self._add_volume(path, [path])
            elif is_alone or self._is_store(path):
                self._add_file(path, self.search.dataset)
        self._search_files(files)

    def _search_folder(self, folder: Path, is_named: bool = False) -> None:
        if folder.suffix == ".partial" or (record.has_own_file(folder) and not is_named):
            self._leave_out(folder, OUTPUT)
            self._search_entries(added_to(folder))  # such as the slices that were made from it
        elif self._is_store(folder):
            self._add_file(folder, self.search.dataset)
        elif not os.access(folder, os.R_OK | os.X_OK):
            self.result.scans.append(Found(folder, folder, error=f"{folder} cannot be read"))
        elif self._is_new(folder):
            contents = self.images.scans_in(folder, is_named)
            for own in contents.scans + contents.slices * (self.search.slices or is_named):
                self._add_images(own)
            if self._is_volume(folder):
                files = [folder / name for name in self.images.listing(folder)[0]]
                # A few pictures are photographs or previews.
                is_long = sum(map(_is_slice, files)) >= MIN_SCAN_FILES
                if is_named or is_long or any(map(is_dicom, files)):
                    self._add_volume(folder, files)
            self._search_entries(sorted(folder.iterdir()))

    def _search_entries(self, paths: list[Path]) -> None:
        files = []
        for path in (p for p in paths if not is_litter(p.name) and not p.name.startswith(".nabu")):
            is_folder = os.path.isdir(path)
            if path.name[0] == ".":
                if is_folder or path.name.lower().endswith(self.file_suffixes):
                    self._leave_out(path, "hidden")
            elif is_folder:
                self._search_folder(path)
            else:
                files.append(path)
        self._search_files(files)

    def _search_files(self, files: list[Path]) -> None:
        files = [file for file in files if not file.name.endswith(f".{record.FILE_NAME}")]
        self.listed += files
        # A header claims the file of its pixels.
        for file in sorted(files, key=lambda file: file.suffix.lower() in DATA_SUFFIXES):
            if file.name.lower().endswith(self.file_suffixes):
                self._add_file(file, self.search.dataset)
            elif file in self.used or self._is_image(file) or file.suffix.lower() in NOTES:
                continue  # GE leaves a .pcr with every scan. Its volume, if any, finds it
            elif self._is_volume(file):
                self._add_volume(file, [file])

    def _is_image(self, path: Path) -> bool:
        return path.name.lower().endswith(self.image_suffixes)

    def _is_volume(self, path: Path) -> bool:
        return self.search.slices and is_volume(path)

    def _all_images(self, folder: Path) -> list[ImageScan]:
        contents = self.images.scans_in(folder, is_named=True)
        return contents.scans + contents.slices

    def _add_images(self, own: ImageScan) -> None:
        suffix, files = own.path.suffix * own.is_stack, own.files or (own.path,)
        found = Found(own.path, own.place, suffix, None, own.reader.output_format, files)
        if own.parts and self.search.joins_parts:
            log = own.path.with_stem(own.path.stem.rpartition("~")[0])
            if whole := next(filter(connected_parts, [log.parent, log]), None):
                parts = [each for each in self._all_images(log.parent) if each.parts == own.parts]
                files = tuple(file for part in parts for file in part.files)
                place = log.with_suffix("") if whole == log else whole
                found = replace(found, path=whole, place=place, files=files, is_joined=True)
        if not any(map(files[0].is_relative_to, self.shared)):
            self._take(found)

    def _add_some_frames(self, pattern: Path, files: list[Path]) -> bool:
        """Take a pattern as it is, if it picks some frames of one series."""
        for own in self._all_images(pattern.parent) if len(files) >= MIN_SCAN_FILES else []:
            if set(files) < (frames := _frames_of(own)):
                others = [file for file in own.files if file not in frames]
                self._add_images(replace(own, path=pattern, files=(*files, *others)))
                return True
        return False

    def _add_file(self, path: Path, dataset: str | None) -> None:
        look, files = partial(examine, path, dataset), self._with_companions(path)
        if self._is_new(path, dataset) and (seen := self._look(path, dataset, files, look)):
            # A file can be named several times, with a dataset each.
            datasets = self.scan_files.get(path, ScanFile()).datasets + seen.datasets
            self.scan_files[path] = replace(seen, datasets=[*dict.fromkeys(datasets)])

    def _with_companions(self, path: Path) -> list[Path]:
        return [path, *companions(path, self.images.listing(path.parent)[0])]

    def _add_volume(self, path: Path, files: list[Path]) -> None:
        """Add a file in a format of volumes, or a folder with such `files`."""
        look = partial(examine_volume, path)
        if not record.has_own_file(path) and (seen := self._look(path, None, files, look)):
            found = Found(path, path) if path.is_dir() else _file(path)
            self._take(replace(found, files=tuple(map(Path, seen.parts or files))))

    def _look(
        self, path: Path, key: str | None, files: Iterable[Path], look: Callable[[], ScanFile]
    ) -> ScanFile | None:
        """Return ``look()``, or what that gave before if no file has changed. None if not ready."""
        if not all([self.is_ready(file) for file in files]):
            self.result.unread.append(path)
            self.used.add(path)
            return None

        def state(seen: ScanFile) -> str:
            # A part that is missing may arrive in this folder, or in one below it.
            below = [] if seen.opens else [path.parent, *self.images.subfolders(path.parent)]
            stamps = stamps_of([*files, *seen.parts], path.parent)
            return hash_of([stamps, [self.images.listing(folder) for folder in below]])

        before, content = self.search.known.get(key := f"{path}::{key or ''}", (None, {}))
        if state(seen := ScanFile(**content)) != before:
            seen = look()
            self.search.known[key] = [state(seen), vars(seen)]
        return seen

    def _take_scan_files(self) -> None:
        reasons = find_parts(self.scan_files)
        for path, seen in self.scan_files.items():
            is_given = not seen.is_whole and any(map(path.is_relative_to, self.shared))
            self.used.update([path, *map(Path, seen.parts)])
            if reason := reasons.get(path) or seen.left_out or GIVEN * is_given:
                self._leave_out(path, reason)
                continue
            self.result.only_frames.update([path] * (not seen.is_whole))
            files = (*self._with_companions(path), *map(Path, seen.parts))
            whole = replace(_file(path, seen.output_format), files=files, error=seen.error)
            for dataset, label in zip(seen.datasets, labels_of(seen.datasets), strict=True):
                place = whole.place.with_name(whole.place.name + label)
                self._take(replace(whole, place=place, dataset=dataset))

    def _list_the_rest(self) -> None:
        """Name each series of files that no scan uses, unless they are notes."""
        series: dict[tuple[Path, str, str], list[Path]] = {}
        for file in dict.fromkeys(self.listed):
            if file not in self.used and file.suffix.lower() not in NOTES:
                series.setdefault((file.parent, name_pattern(file), file.suffix), []).append(file)
        for first, *others in series.values():
            if Path(os.path.realpath(first)) not in self.used:
                reason, is_explained = self._why_unused(first, 1 + len(others))
                count = f"{1 + len(others)} files like this: " if others else ""
                self._leave_out(first, count + reason, is_explained)

    def _why_unused(self, file: Path, count: int) -> tuple[str, bool]:
        """Say why a series of files was not taken, and whether it surely holds no scan."""
        is_picture = file.suffix.lower() in PICTURES
        is_named = self._is_image(file) and SLICE_WORDS & {
            *words_of(f"{file.parent.name} {file.stem}")
        }
        if record.has_own_file(file):
            return OUTPUT, True
        if any(map(file.is_relative_to, self.shared)):
            return GIVEN, True
        if (is_picture or self._is_image(file)) and count < MIN_SCAN_FILES and not is_named:
            return f"fewer than {MIN_SCAN_FILES} images", True
        if (is_picture or is_named or is_volume(file)) and not self.search.slices:
            return (
                "reconstructed slices, which `batch --slices` takes",
                file.suffix not in DATA_SUFFIXES,
            )
        if is_picture or self._is_image(file) or is_volume(file):
            return "images that no scan or volume uses", False
        return "not in a format that is read, to judge by its name", False


def _is_slice(file: Path) -> bool:
    return file.suffix.lower() in PICTURES or (os.access(file, os.R_OK) and is_dicom(file))


def _frames_of(scan: ImageScan) -> set[Path]:
    first = [(file.parent, name_pattern(file)) for file in scan.files[:1]]
    return {file for file in scan.files if (file.parent, name_pattern(file)) in first}


def _file(path: Path, output_format: str | None = None) -> Found:
    """Describe one file or store."""
    is_double = path.name.lower().endswith((".ome.zarr", ".nii.gz"))
    suffix = "".join(path.suffixes[-2:]) if is_double else path.suffix
    place = path.with_name(path.name.removesuffix(suffix))
    return Found(path, place, suffix, output_format=output_format, files=(path,))


def _split_dataset(text: str) -> tuple[Path, str | None]:
    name, _, dataset = (text, "", "") if os.path.lexists(text) else text.partition("::")
    return absolute(name), dataset or None


def _expand(pattern: Path) -> list[Path]:
    """Expand a pattern. The folders that exist above it may have brackets in their names."""
    if os.path.lexists(pattern):
        return [pattern]
    base = next(parent for parent in pattern.parents if os.path.isdir(parent))
    names = glob.glob(str(pattern.relative_to(base)), root_dir=base, recursive=True)
    return sorted(base / name for name in names)
