"""Finding the scans, or the volumes, among the files, patterns and folders that a user names.

A find is only a path and a dataset for `open_scan`, which finds the flats, darks and angles. So
``batch`` and ``correct`` cannot disagree about a scan. What is not taken is listed, with a reason.
"""

import glob
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ..errors import InputError
from . import formats, record
from .folders.parts import connected_parts
from .folders.series import FileSeries, around_counter, grouped, name_pattern
from .guesses import MIN_SCAN_FILES, is_named_as_slices, role_of_array
from .paths import ending, matches, split_dataset
from .scan import ROLES
from .scan_files import OUTPUT, ScanFile, companions, examine, find_parts, labels_of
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
    """One scan or volume, not yet opened. `path` and `dataset` are as `open_scan` takes them."""

    path: Path
    place: Path  # the path that the output mirrors, without a suffix
    suffix: str = ""  # it is empty for a folder of images
    dataset: str | None = None
    output_format: str | None = None  # if the input's own format is not written
    files: tuple[Path, ...] = ()  # those whose change may change the scan, its first frame first
    is_joined: bool = False  # whether it stands for all the parts of a connected scan
    error: str | None = None  # why it cannot be opened, if the search has seen that already

    @classmethod
    def of_file(cls, path: Path, output_format: str | None = None) -> "Found":
        place = path.with_name(path.name.removesuffix(ending(path)))
        return cls(path, place, ending(path), None, output_format, (path,))

    @property
    def source(self) -> str:
        return f"{self.path}::{self.dataset}" if self.dataset else str(self.path)


@dataclass
class Findings:
    """The result of one search."""

    root: Path  # the folder that all inputs share
    scans: list[Found] = field(default_factory=list)
    left_out: dict[Path, str] = field(default_factory=dict)  # with the reason
    explained: set[Path] = field(default_factory=set)  # those of them that are surely no scans
    unread: list[Path] = field(default_factory=list)  # the files that were not ready to be opened
    only_frames: set[Path] = field(default_factory=set)  # the files with no flats or angles


@dataclass
class Search:
    """A search that can be repeated."""

    inputs: list[str]
    dataset: str | None = None  # the dataset or group to take from each file, or None for all
    # The paths and patterns that options name, such as flats. They are part of every scan.
    shared: list[str] = field(default_factory=list)
    slices: bool = False  # whether to look for volumes instead
    joins_parts: bool = False  # whether connected scans count as one
    # What was seen in each file, as JSON. A file is not opened again while it is unchanged.
    known: dict[str, Any] = field(default_factory=dict)

    def run(self, is_ready: Callable[[Path], bool] = lambda _: True) -> Findings:
        """Search. A file or a store is opened only if it `is_ready`."""
        return _Walk(self, is_ready).findings()


class _Walk:
    """One pass of a search. It lists the files, takes the scans among them, and names the rest."""

    def __init__(self, search: Search, is_ready: Callable[[Path], bool]) -> None:
        self.search, self.is_ready = search, is_ready
        self.images, self.readers = formats.image_folders(), formats.readers()
        self.file_suffixes = tuple(end for own in self.readers for end in own.file_suffixes)
        self.image_suffixes = tuple(end for own in self.readers for end in own.suffixes)
        self.inputs = [*map(split_dataset, search.inputs)]
        self.shared = [own for text in search.shared for own in matches(split_dataset(text)[0])]
        self.result = Findings(Path(os.path.commonpath([self._top(p) for p, _ in self.inputs])))
        self.visited: set[tuple[str, str | None]] = set()
        self.scan_files: dict[Path, ScanFile] = {}
        self.named: dict[Path, None] = {}  # by the inputs, in their order
        self.listed: dict[Path, None] = {}
        self.used: set[Path] = set(self.shared)

    def findings(self) -> Findings:
        for path, dataset in self.inputs:
            if not (paths := matches(path)):
                problem = "matches nothing" if glob.has_magic(str(path)) else "does not exist"
                self.result.scans.append(Found(path, path, error=f"{path} {problem}"))
            elif dataset:
                for own in paths:
                    self._add_file(own, dataset)
            elif len(paths) < MIN_SCAN_FILES or not self._add_some_frames(path, paths):
                self.named |= dict.fromkeys(paths)
        for path in self.named:
            self._list(path)
        for files in grouped(self.listed, lambda file: file.parent):
            self._search_images(files[0].parent, files)
            self._search_files(files)
        self._take_scan_files()
        self._name_the_rest()
        by_source = {found.source: found for found in self.result.scans}
        self.result.scans = sorted(by_source.values(), key=lambda own: (own.place, own.source))
        return self.result

    def _top(self, path: Path) -> Path:
        """Return the folder that an input is mirrored from."""
        return self._top(path.parent) if not os.path.isdir(path) or self._is_store(path) else path

    def _is_store(self, path: Path) -> bool:
        readers = (reader for reader in self.readers if reader.has_datasets)
        return os.access(path, os.R_OK) and any(reader.accepts(path) for reader in readers)

    def _is_image(self, path: Path) -> bool:
        return path.name.lower().endswith(self.image_suffixes)

    def _is_alone(self, path: Path) -> bool:
        """Return whether `path` is the only input. It is then taken, whatever its name."""
        return len(self.named) == 1 and path in self.named

    def _is_new(self, path: Path, dataset: str | None = None) -> bool:
        """Return whether this is the first way to `path`. Links may give several, or a loop."""
        n_visited = len(self.visited)
        self.visited.add((os.path.realpath(path), dataset))
        return len(self.visited) > n_visited

    def _leave_out(self, path: Path, reason: str, is_explained: bool = True) -> None:
        self.result.left_out[path] = reason
        self.result.explained.update([path] * is_explained)

    def _list(self, path: Path) -> None:
        """List the files at and below `path`."""
        children, is_folder = [], os.path.isdir(path)
        if path.name.startswith(".") and path not in self.named:
            is_scan = is_folder or path.name.lower().endswith(self.file_suffixes)
            if is_scan and not is_litter(path.name) and not path.name.startswith(".nabu"):
                self._leave_out(path, "hidden")
        elif not is_folder:
            self.listed |= {} if path.name.endswith(f".{record.FILE_NAME}") else {path: None}
        elif path.suffix == ".partial" or (record.has_own_file(path) and not self._is_alone(path)):
            self._leave_out(path, OUTPUT)
            children = record.added_to(path)  # such as the slices that were made from it
        elif self._is_store(path):
            self._add_file(path, self.search.dataset)
        elif not os.access(path, os.R_OK | os.X_OK):
            self.result.scans.append(Found(path, path, error=f"{path} cannot be read"))
        elif self._is_new(path):
            children = sorted(path.iterdir())
        for child in children:
            if child.name.startswith(".") or not is_litter(child.name):
                self._list(child)

    def _search_images(self, folder: Path, files: list[Path]) -> None:
        """Take the series of images, of pictures or of DICOM files that `files` belong to."""
        is_named, listed = self._is_alone(folder) or files[0] in self.named, set(files)
        try:
            for series in self._image_scans(folder, is_named):
                is_meant = self.search.slices or is_named or not series.is_slices
                settings = (own.path for own in series.descriptions)
                if is_meant and not listed.isdisjoint([*series.files, *settings]):
                    self._add_images(series)
        except InputError:  # a settings file is at fault, and opening the folder says how
            if files[0] not in self.named or any(map(self._is_image, files)):
                self._take(Found(folder, folder, files=(folder,)))
        if self.search.slices and is_volume(folder):
            # A few pictures are photographs or previews.
            is_long = sum(file.suffix.lower() in PICTURES for file in files) >= MIN_SCAN_FILES
            n_dicom = MIN_SCAN_FILES if files[0] in self.named else 1
            if self._is_alone(folder) or is_long or sum(map(is_dicom, files)) >= n_dicom:
                self._add_volume(Found(folder, folder, files=tuple(files)))

    def _image_scans(self, folder: Path, is_named: bool) -> list[FileSeries]:
        """List the series of frames in a folder, and each stack as a series of its own."""
        scans, found = [], self.images.scans_in(folder)
        for series in found or (self.images.named_as_air(folder) if is_named else []):
            if series.descriptions or (series.is_long and series.first_shape[0] < MIN_SCAN_FILES):
                scans.append(series)
            else:  # a file that cannot be read counts too, so that it is reported
                stacks = (FileSeries.of([file], series.reader) for file in series.files)
                scans += [own for own in stacks if not 0 < own.first_shape[0] < MIN_SCAN_FILES]
        return scans

    def _add_images(self, series: FileSeries, pattern: Path | None = None) -> None:
        """Take a series with its flats, darks and side files, or those that `pattern` picks."""
        folders, first, used = self.images, series.files[0], []
        with suppress(InputError):  # opening the scan reports it
            offers = [offer for role in ROLES for offer in folders.references(series, role)]
            used = [file for offer in offers for file in offer.series.files]
        settings = [file for own in series.descriptions for file in own.files]
        is_stack = len(series.files) == 1 and not settings
        is_alone = used and len(folders.scans_in(series.folder)) == 1
        place = path = folders.path_of(series, used) if is_alone or not is_stack else first
        if settings and not path.is_dir():
            path, place = settings[0], settings[0].with_suffix("")
        elif not path.is_dir():
            name = first.stem if is_stack else around_counter(first)[0].rstrip("_-. ")
            place = series.folder / (name or series.folder.name)
        texts = [] if is_stack else [*folders.logs(series), folders.angle_list(series, used)]
        frames = matches(pattern) if pattern else series.files
        files = *frames, *used, *settings, *filter(None, texts)
        suffix = first.suffix if path == first else ""
        found = Found(pattern or path, place, suffix, None, series.reader.output_format, files)
        if settings and self.search.joins_parts and (name := series.descriptions[0].name_of_whole):
            log = settings[0].with_stem(name)
            if whole := next(filter(connected_parts, [log.parent, log]), None):
                before = [own for own in self.result.scans if own.path == whole]
                files = *(before[-1].files if before else ()), *files
                place = log.with_suffix("") if whole == log else whole
                found = replace(found, path=whole, place=place, files=files, is_joined=True)
        if not any(map(first.is_relative_to, self.shared)):
            self._take(found)

    def _add_some_frames(self, pattern: Path, files: list[Path]) -> bool:
        """Take a pattern as it is, if it picks some frames of one series."""
        with suppress(InputError):
            for series in self._image_scans(pattern.parent, is_named=True):
                if set(files) < set(series.files):
                    self._add_images(series, pattern)
                    return True
        return False

    def _search_files(self, files: list[Path]) -> None:
        """Take the files that are a scan or a volume each. A header claims its pixels' file."""
        for file in sorted(files, key=lambda file: file.suffix.lower() in DATA_SUFFIXES):
            is_named = file in self.named
            if file.name.lower().endswith(self.file_suffixes):
                self._add_file(file, self.search.dataset)
            # GE leaves a .pcr with every scan. Its volume, if any, finds it.
            elif file in self.used or (file.suffix.lower() in NOTES and not self._is_alone(file)):
                continue
            elif self._is_image(file):
                if is_named and not role_of_array(file.stem) and not record.has_own_file(file):
                    self._take(Found.of_file(file, formats.find_reader(file).output_format))
            elif self.search.slices and is_volume(file):
                self._add_volume(Found.of_file(file))
            elif is_named and (self._is_alone(file) or self._is_store(file)):
                self._add_file(file, self.search.dataset)

    def _add_file(self, path: Path, dataset: str | None) -> None:
        found = Found(path, path, dataset=dataset, files=self._with_companions(path))
        if self._is_new(path, dataset) and (seen := self._look(found, "scans")):
            # A file can be named several times, with a dataset each.
            datasets = self.scan_files.get(path, ScanFile()).datasets + seen.datasets
            self.scan_files[path] = replace(seen, datasets=[*dict.fromkeys(datasets)])

    def _with_companions(self, path: Path) -> tuple[Path, ...]:
        return path, *companions(path, self.images.listing(path.parent)[0])

    def _add_volume(self, found: Found) -> None:
        if not record.has_own_file(found.path) and (seen := self._look(found, "volume")):
            self._take(replace(found, files=tuple(map(Path, seen.parts or found.files))))

    def _look(self, found: Found, purpose: str) -> ScanFile | None:
        """Call `examine`, or recall what it gave if no file has changed. None if not ready."""
        path = found.path
        if not all([self.is_ready(file) for file in found.files]):
            self.result.unread.append(path)
            self.used.add(path)
            return None

        def state(seen: ScanFile) -> str:
            # A part that is missing may arrive in this folder, or in one below it.
            below = [] if seen.opens else [path.parent, *self.images.subfolders(path.parent)]
            stamps = stamps_of([*found.files, *seen.parts], path.parent)
            return hash_of([stamps, [self.images.listing(folder) for folder in below]])

        before, content = self.search.known.get(key := f"{found.source}::{purpose}", (None, {}))
        if state(seen := ScanFile(**content)) != before:
            seen = examine(path, found.dataset, purpose)
            self.search.known[key] = [state(seen), vars(seen)]
        return seen

    def _take(self, found: Found) -> None:
        """Add a find. In a search for volumes, what has the flats or angles of a scan is none."""
        self.used.update(found.files)
        may_be_a_scan = self.search.slices and not found.error and not is_volume(found.path)
        if (seen := self._look(found, "slices") if may_be_a_scan else ScanFile()) and seen.left_out:
            self._leave_out(Path(found.source), seen.left_out)
        elif seen:
            self.result.scans.append(replace(found, files=(*found.files, *self.shared)))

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
            whole = replace(Found.of_file(path, seen.output_format), files=files, error=seen.error)
            for dataset, label in zip(seen.datasets, labels_of(seen.datasets), strict=True):
                place = whole.place.with_name(whole.place.name + label)
                self._take(replace(whole, place=place, dataset=dataset))

    def _name_the_rest(self) -> None:
        """Name each series of files that no scan uses, unless they are notes."""
        rest = (file for file in self.listed if file not in self.used)
        for first, *others in grouped(rest, lambda f: (f.parent, name_pattern(f), f.suffix)):
            if first.suffix.lower() not in NOTES and Path(os.path.realpath(first)) not in self.used:
                reason, is_explained = self._why_unused(first, 1 + len(others))
                count = f"{1 + len(others)} files like this: " if others else ""
                self._leave_out(first, count + reason, is_explained)

    def _why_unused(self, file: Path, count: int) -> tuple[str, bool]:
        """Say why a series of files was not taken, and whether it surely holds no scan."""
        is_picture, is_image = file.suffix.lower() in PICTURES, self._is_image(file)
        is_named = is_image and is_named_as_slices(f"{file.parent.name} {file.stem}")
        if record.has_own_file(file):
            return OUTPUT, True
        if any(map(file.is_relative_to, self.shared)):
            return GIVEN, True
        if (is_picture or is_image) and count < MIN_SCAN_FILES and not is_named:
            return f"fewer than {MIN_SCAN_FILES} images", True
        if (is_picture or is_named or is_volume(file)) and not self.search.slices:
            is_sure = file.suffix not in DATA_SUFFIXES
            return "reconstructed slices, which `batch --slices` takes", is_sure
        if is_picture or is_image or is_volume(file):
            return "images that no scan or volume uses", False
        return "not in a format that is read, to judge by its name", False
