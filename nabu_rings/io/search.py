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
from .guesses import MIN_SCAN_FILES, role_of_array
from .output import absolute
from .scan_files import (
    OUTPUT,
    ScanFile,
    added_to,
    companions,
    examine,
    examine_volume,
    find_parts,
    labels_of,
)
from .stamps import hash_of, is_litter, stamps_of
from .volumes.formats import PICTURES
from .volumes.opening import is_volume, sign_of_a_scan
from .volumes.raw import DATA_SUFFIXES

SLICES = "reconstructed slices, which `batch --slices` takes"
# Files with these endings hold no images, and are passed over without a word.
NOTES = ".txt .log .csv .tsv .md .ini .cfg .conf .json .xml .yaml .yml .toml .html .pdf .py .sh"
NOTES += " .ipynb .doc .docx .xls .xlsx .tlt .rawtlt .ang .pca .pcj .pcp .pcr .xtekct .nsipro .out"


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
    parts
        The paths of the connected scans that it stands for, if they are joined.
    error
        Why it cannot be opened, if the search has seen that already.
    """

    path: Path
    place: Path
    suffix: str = ""
    dataset: str | None = None
    output_format: str | None = None
    files: tuple[Path, ...] = ()
    parts: tuple[Path, ...] = ()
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
        by_folder: dict[Path, list[str]] = {}
        for path, dataset in self.named:
            if not (paths := _expand(path)):
                problem = "matches nothing" if glob.has_magic(str(path)) else "does not exist"
                self.result.scans.append(Found(path, path, error=f"{path} {problem}"))
            elif dataset:
                for own in paths:
                    self._add_file(own, dataset)
            elif paths == [path] or not self._add_some_frames(path, paths):
                for own in paths:
                    by_folder.setdefault(own.parent, []).append(own.name)
        is_alone = sum(map(len, by_folder.values())) == 1
        for folder, names in by_folder.items():
            self._search_named(folder, names, is_alone)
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
        self.used.update(found.files)
        self.result.scans.append(replace(found, files=(*found.files, *self.shared)))

    # ---- Gathering

    def _search_named(self, folder: Path, names: list[str], is_alone: bool) -> None:
        """Search those entries of a folder that the inputs name."""
        paths = [folder / name for name in names]
        files = [path for path in paths if not os.path.isdir(path)]
        for path in filter(os.path.isdir, paths):
            self._search_folder(path, is_named=is_alone)
        patterns, named = set(map(name_pattern, files)), set(files)
        contents = self.images.scans_in(folder, is_named=True) if files else None
        for own in contents.scans + contents.slices if contents else []:
            is_named = own.files and name_pattern(own.files[0]) in patterns
            others = {file for file in own.files if not self._is_image(file)}
            if named & (set(own.files) if is_named else others):
                self._add_images(own)
        for path in files:
            if path in self.used or self._is_image(path):
                if path not in self.used and not role_of_array(path.stem):
                    self._take(_file(path, formats.find_reader(path).output_format))  # a sinogram
            elif not self._is_volume(path) and (is_alone or self._is_store(path)):
                self._add_file(path, self.search.dataset)
        self._search_files(files)

    def _search_folder(self, folder: Path, is_named: bool = False) -> None:
        if folder.suffix == ".partial" or (record.has_own_file(folder) and not is_named):
            self._leave_out(folder, OUTPUT)
            for path in added_to(folder):  # such as the slices that were made from it
                if path.is_dir():
                    self._search_folder(path)
                else:
                    self._search_files([path])
            return None
        if self._is_store(folder):
            return self._add_file(folder, self.search.dataset)
        if not self._is_new(folder):
            return None
        try:
            hidden = [name for name in os.listdir(folder) if name[0] == "."]
        except OSError as error:
            problem = f"{folder} cannot be read: {error.strerror}"
            return self.result.scans.append(Found(folder, folder, error=problem))
        for name in hidden:
            is_scan = name.lower().endswith(self.file_suffixes) or os.path.isdir(folder / name)
            if is_scan and not is_litter(name) and not name.startswith(".nabu"):
                self._leave_out(folder / name, "hidden")
        contents = self.images.scans_in(folder, is_named)
        for own in contents.scans:
            self._add_images(own, len(contents.scans))
        for own in contents.slices:
            if self.search.slices or is_named:
                self._add_images(own)
            else:
                self.used.update(own.files)
                self._leave_out(own.path, SLICES)
        names, children = self.images.listing(folder)
        files = [folder / name for name in names]
        if self._is_volume(folder):
            self._add_volume(folder, files, is_named)
        self._search_files(files)
        for name in children:
            if not is_litter(name):
                self._search_folder(folder / name)
        return None

    def _search_files(self, files: list[Path]) -> None:
        files = [file for file in files if not file.name.endswith(f".{record.FILE_NAME}")]
        self.listed += files
        # A header claims the file of its pixels.
        for file in sorted(files, key=lambda file: file.suffix.lower() in DATA_SUFFIXES):
            if file.name.lower().endswith(self.file_suffixes):
                self._add_file(file, self.search.dataset)
            elif file not in self.used and not self._is_image(file) and self._is_volume(file):
                self._add_volume(file, [file])

    def _is_image(self, path: Path) -> bool:
        return path.name.lower().endswith(self.image_suffixes)

    def _is_volume(self, path: Path) -> bool:
        return self.search.slices and is_volume(path)

    def _add_images(self, own: ImageScan, n_beside: int = 0) -> None:
        """Add a scan of image files, which is one of `n_beside` in its folder."""
        suffix, files = own.path.suffix * own.is_stack, own.files or (own.path,)
        found = Found(own.path, own.place, suffix, None, own.reader.output_format, files)
        if own.parts and self.search.joins_parts:
            folder = own.path.parent
            parts = [each for each in self.images.scans_in(folder).scans if each.parts == own.parts]
            files = tuple(file for part in parts for file in part.files)
            place = folder / own.place.name.rpartition("~")[0]
            path, place = (folder, folder) if n_beside == len(parts) else (own.parts[0], place)
            found = replace(found, path=path, place=place, files=files, parts=own.parts)
        if any(files[0].is_relative_to(path) for path in self.shared):
            self.used.update(files)
            self._leave_out(own.path, "named by an option")
        elif not self._leaves_out_scan(found):
            self._take(found)

    def _add_some_frames(self, pattern: Path, files: list[Path]) -> bool:
        """Take a pattern as it is, if it picks some frames of one series."""
        if len(files) >= MIN_SCAN_FILES and all(map(self._is_image, files)):
            contents = self.images.scans_in(pattern.parent, is_named=True)
            for own in contents.scans + contents.slices:
                series = next(
                    s for s in self.images.series_in(pattern.parent) if files[0] in s.files
                )
                if own.files and own.files[0] in series.files and set(files) < set(series.files):
                    others = sorted(set(own.files) - set(series.files))
                    self._add_images(replace(own, path=pattern, files=(*files, *others)))
                    return True
        return False

    def _add_file(self, path: Path, dataset: str | None) -> None:
        if not self._is_new(path, dataset):
            return
        if seen := self._look(
            path, dataset, self._with_companions(path), partial(examine, path, dataset)
        ):
            # A file can be named several times, with a dataset each.
            earlier = self.scan_files.get(path, ScanFile()).datasets
            self.scan_files[path] = replace(
                seen, datasets=[*dict.fromkeys(earlier + seen.datasets)]
            )

    def _with_companions(self, path: Path) -> list[Path]:
        return [path, *companions(path, self.images.listing(path.parent)[0])]

    def _add_volume(self, path: Path, files: list[Path], is_named: bool = True) -> None:
        """Add a file in a format of volumes, or a folder with such `files`."""
        is_pictures = [file.suffix.lower() in PICTURES for file in files]
        if (
            not is_named
            and 0 < sum(is_pictures) < MIN_SCAN_FILES
            and not any(map(is_volume, files))
        ):
            return
        if record.has_own_file(path):
            return self._leave_out(path, OUTPUT)
        if seen := self._look(path, None, files, partial(examine_volume, path)):
            if path.suffix.lower() == ".pcr" and not (
                seen.opens or path.with_suffix(".vol").exists()
            ):
                return self._leave_out(path, "its volume is not there")  # it comes with every scan
            own = tuple(map(Path, seen.parts)) or tuple(files)
            if self.used.issuperset(set(own) - {path}) and len(own) > 1 and path.is_file():
                return self._leave_out(path, "describes the same volume as another file")
            found = Found(path, path) if path.is_dir() else _file(path)
            self._take(replace(found, files=own))
        return None

    def _leaves_out_scan(self, found: Found) -> bool:
        """In a search for volumes, leave out what has the flats or the angles of a scan."""

        def look() -> ScanFile:
            return ScanFile(left_out=sign_of_a_scan(found.path, found.dataset))

        if not self.search.slices:
            return False
        seen = self._look(found.path, f"{found.dataset} as slices", found.files, look)
        if seen and seen.left_out:
            self.used.update(found.files)
            self._leave_out(Path(found.source), f"{seen.left_out}, so it is a scan")
        return not seen or bool(seen.left_out)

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

    # ---- Deciding

    def _take_scan_files(self) -> None:
        reasons = find_parts(self.scan_files)
        for path, seen in self.scan_files.items():
            is_given = not seen.is_whole and any(map(path.is_relative_to, self.shared))
            self.used.update([path, *map(Path, seen.parts)])
            if reason := reasons.get(path) or seen.left_out or "named by an option" * is_given:
                self._leave_out(path, reason)
                continue
            self.result.only_frames.update([path] * (not seen.is_whole))
            whole = _file(path, seen.output_format)
            files = (*self._with_companions(path), *map(Path, seen.parts))
            for dataset, label in zip(seen.datasets, labels_of(seen.datasets), strict=True):
                place = whole.place.with_name(whole.place.name + label)
                found = replace(whole, place=place, dataset=dataset, files=files, error=seen.error)
                if seen.error or not self._leaves_out_scan(found):
                    self._take(found)

    def _list_the_rest(self) -> None:
        """Name each series of files that no scan uses, unless they are notes."""
        series: dict[tuple[Path, str, str], list[Path]] = {}
        for file in dict.fromkeys(self.listed):
            is_note = file.suffix.lower() in NOTES.split() or is_litter(file.name)
            if not is_note and file not in self.used and file not in self.result.left_out:
                series.setdefault((file.parent, name_pattern(file), file.suffix), []).append(file)
        for files in series.values():
            first, is_few = files[0], len(files) < MIN_SCAN_FILES
            if Path(os.path.realpath(first)) in self.used:
                continue
            if record.has_own_file(first):
                reason, is_explained = OUTPUT, True
            elif self._is_image(first) or (is_few and first.suffix.lower() in PICTURES):
                reason = f"fewer than {MIN_SCAN_FILES} images" if is_few else "no scan uses them"
                is_explained = is_few
            elif is_volume(first) or first.suffix.lower() in PICTURES:
                reason, is_explained = (
                    "no volume uses them" if self.search.slices else SLICES,
                    False,
                )
            else:
                reason = "not in a format that is read"
                reason = (
                    "has an unusual ending: name it as an input"
                    if self._is_store(first)
                    else reason
                )
                is_explained = False
            count = f"{len(files)} files like this: " * (len(files) > 1)
            self._leave_out(first, count + reason, is_explained)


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
