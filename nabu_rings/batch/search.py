"""Finding the scans among the files, patterns and folders that the user names."""

import glob
import itertools
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ..errors import RingsError
from ..io import formats, record
from ..io.folders.reader import FolderReader, is_packed_image
from ..io.folders.roles import MIN_SCAN_FILES
from ..io.output import absolute
from ..io.tiff.lab import LabReader
from .found import Found, is_ours, split_suffix, state_of
from .image_folders import ImageFolder, is_reference_folder, join_siblings
from .scan_files import NAMED_AS_REFERENCES, ScanFile, examine, pass_over_parts


@dataclass
class Findings:
    """The result of one search.

    Attributes
    ----------
    root
        The folder that the output folder mirrors.
    passed_over
        What might be taken for a scan but is none, each with the reason.
    unread
        Files that were not looked into, since they may still be written.
    """

    root: Path
    scans: list[Found] = field(default_factory=list)
    passed_over: list[tuple[Path, str]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    unread: list[Path] = field(default_factory=list)
    files: list[ScanFile] = field(default_factory=list)
    explained: set[Path] = field(default_factory=set)

    @property
    def left_out(self) -> dict[Path, str]:
        return dict(self.passed_over)

    @property
    def only_frames(self) -> set[Path]:
        return {file.path for file in self.files if not file.is_whole}


class Search:
    """A search that can be repeated. It looks into each file only once while that is unchanged.

    Parameters
    ----------
    dataset
        The dataset or group to take from each file, or None for all.
    not_scans
        Files and folders that are known to be no scans, such as the flats that the user gave.
    skips_slices
        Whether to pass over images that are named as reconstructed slices.
    """

    def __init__(
        self, inputs: list[str], dataset: str | None, shared: list[str], slices: bool, joins: bool
    ) -> None:
        self.inputs, self.dataset, self.skips_slices = inputs, dataset, not slices
        self.known: dict[str, Any] = {}
        self.not_scans = {Path(path).resolve() for name in shared for path in glob.glob(name)}
        readers = formats.readers()
        self.image_readers = {
            suffix: reader
            for reader in readers
            if isinstance(reader, FolderReader)
            for suffix in reader.suffixes
        }
        self.lab_readers = [reader for reader in readers if isinstance(reader, LabReader)]
        self.file_suffixes = {suffix for reader in readers for suffix in reader.file_suffixes}
        self.store_readers = [r for r in readers if r.has_datasets]
        self._known: dict[tuple[Path, str | None], tuple[Any, Any]] = {}

    def run(self, is_ready: Callable[[Path], bool] = lambda _: True) -> Findings:
        """Search. A file or a store is opened only if `is_ready`."""
        self._is_ready = is_ready
        self._seen: set[tuple[Path, str | None]] = set()
        self._n_images: dict[Path, int] = {}
        self._of_lab_scans: set[Path] = set()
        named = [_split_dataset(text) for text in self.inputs]
        self._findings = findings = Findings(
            Path(os.path.commonpath([self._anchor(path) for path, _ in named]))
        )
        paths: dict[Path, None] = {}
        for path, dataset in named:
            matches = [path] if os.path.lexists(path) else _matches(path)
            if not matches:
                problem = "matches nothing" if glob.has_magic(str(path)) else "does not exist"
                self._fail(path, f"{path} {problem}")
            elif dataset:
                for match in matches:
                    self._add_file(match, dataset)
            elif matches != [path] and (series := self._one_series(path, matches)):
                findings.scans.append(series)
            else:
                paths |= dict.fromkeys(matches)
        self._search_named(list(paths), {path for path, _ in named})

        pass_over_parts(findings.files)
        for file in findings.files:
            if file.passed_over:
                findings.passed_over.append((file.path, file.passed_over))
            else:
                findings.scans += file.scans
        by_source = {found.source: found for found in findings.scans}
        findings.scans = sorted(by_source.values(), key=lambda found: (found.place, found.source))
        return findings

    def _anchor(self, path: Path) -> Path:
        """Return the folder that an input is mirrored from."""
        while not os.path.isdir(path) or self._is_store(path):
            path = path.parent
        return path

    def _is_store(self, folder: Path) -> bool:
        return any(reader.accepts(folder) for reader in self.store_readers)

    def _fail(self, path: Path, error: str) -> None:
        self._findings.scans.append(Found(path, path, error=error))

    def _is_new(self, path: Path, dataset: str | None = None) -> bool:
        """Return whether this is the first way to `path`. Links may give several, or a loop."""
        key = Path(os.path.realpath(path)), dataset
        is_new = key not in self._seen and key[0] not in self.not_scans
        self._seen.add(key)
        return is_new

    def _one_series(self, pattern: Path, matches: list[Path]) -> Found | None:
        """Take a pattern as it is, if it picks some frames of one series."""
        reader = self.image_readers.get(pattern.suffix.lower())
        if reader is None or not pattern.parent.is_dir():
            return None
        whole = self._sorted(reader.images_in(pattern.parent), reader, False)
        for series in whole.scans:
            if len(matches) >= MIN_SCAN_FILES and set(matches) < set(series.files):
                return replace(whole.found(series), path=pattern)
        return None

    def _search_named(self, paths: list[Path], typed: set[Path]) -> None:
        """Search what the inputs name. `typed` are those that are not the matches of a pattern."""
        for parent, group in itertools.groupby(sorted(paths, key=_by_parent), lambda p: p.parent):
            own = [path for path in group if path in typed or not path.name.startswith(".")]
            folders = [path for path in own if os.path.isdir(path)]
            # A shell's * also matches the outputs of an earlier run, and the notes beside scans.
            is_alone = len(paths) == 1
            wanted = [folder for folder in folders if is_alone or not is_ours(folder)]
            below = self._search_folders(parent, wanted, is_named=is_alone)
            self._findings.scans += below + self._named_images(parent, set(own) - set(folders))
            for path in own:
                is_image = path.suffix.lower() in self.image_readers
                if path in folders or is_image or path in self._of_lab_scans:
                    continue
                is_known = path.suffix.lower() in self.file_suffixes
                if is_known or is_alone or self._is_scan_by_content(path):
                    self._add_file(path, self.dataset)
                else:
                    self._findings.passed_over.append((path, "not in a format that is read"))

    def _is_scan_by_content(self, path: Path) -> bool:
        return os.access(path, os.R_OK) and any(r.accepts(path) for r in self.store_readers)

    def _named_images(self, folder: Path, named: set[Path]) -> list[Found]:
        """Return the scans that the named image files belong to. A lone image is a sinogram."""
        if not named or not os.path.isdir(folder):
            return []
        scans = [found for found, files in self._lab_scans(folder) if named & files]
        for images in self._image_folders(folder, skips_slices=False):
            scans += [images.found(s) for s in images.scans if named.intersection(s.files)]
            lone = [file for s, _ in images.passed_over for file in s.files if file in named]
            scans += [Found(f, *split_suffix(f, images.reader), watched=(f,)) for f in lone]
        return scans

    def _search_folders(self, parent: Path, folders: list[Path], is_named: bool) -> list[Found]:
        scans = [found for folder in folders for found in self._search_folder(folder, is_named)]
        return join_siblings(parent, folders, scans, self._n_images)

    def _search_folder(self, folder: Path, is_named: bool = False) -> list[Found]:
        """Return the scans of image files in a folder and below it. Other files are only noted."""
        try:
            entries = [path for path in sorted(folder.iterdir()) if path.name[0] != "."]
            if self._is_store(folder):
                self._add_file(folder, self.dataset)
                return []
            if not self._is_new(folder):
                return []
            scans = [found for found, _ in self._lab_scans(folder)]
            scans += self._image_scans(folder, self.skips_slices and not is_named)
        except OSError as error:
            self._fail(folder, f"{folder} cannot be read: {error.strerror}")
            return []
        others = [path for path in entries if path.suffix.lower() not in self.image_readers]
        if packed := [p for p in others if is_packed_image(p)]:
            self._findings.passed_over.append((packed[0], f"one of {len(packed)} packed images"))
        children = [path for path in others if os.path.isdir(path)]
        for path in others:
            if path.suffix.lower() in self.file_suffixes and path not in children:
                self._add_file(path, self.dataset)
        below = self._search_folders(folder, [c for c in children if not is_ours(c)], False)
        if is_reference_folder(folder) and not is_named:
            self._findings.passed_over += [
                (f.path, NAMED_AS_REFERENCES) for f in scans + below if not f.is_described
            ]
            return [found for found in scans + below if found.is_described]
        return scans + below

    def _lab_scans(self, folder: Path) -> list[tuple[Found, set[Path]]]:
        """Return the scans that the settings files in a folder describe, each with its files."""
        scans, found = [own for r in self.lab_readers for own in r.scans_in(folder)], []
        for own in scans:
            path, files = own.settings.path, {own.settings.path, *own.files.values()}
            self._of_lab_scans |= files
            places = (folder, folder) if len(scans) == 1 else (path, path.with_suffix(""))
            found.append((Found(*places, watched=(folder,), is_described=True), files))
        return found

    def _image_scans(self, folder: Path, skips_slices: bool) -> list[Found]:
        scans, findings = [], self._findings
        for images in self._image_folders(folder, skips_slices):
            own = [images.found(series) for series in images.scans]
            scans += own
            if all(found.path != folder for found in own):
                findings.passed_over += [(images.pattern(s), why) for s, why in images.passed_over]
            stacks = {series.files[0] for series in images.scans if len(series.files) == 1}
            if any(len(stacks.intersection(s.files)) > 1 for s in images.all_series):
                findings.warnings.append(
                    f"each numbered stack in {folder} is taken as a scan. If they are the parts of"
                    " one, use correct on that folder"
                )
        return scans

    def _image_folders(self, folder: Path, skips_slices: bool) -> Iterable[ImageFolder]:
        for reader in dict.fromkeys(self.image_readers.values()):
            files = reader.images_in(folder)
            self._n_images[folder] = max(self._n_images.get(folder, 0), len(files))
            if files := [
                file
                for file in files
                if file not in self.not_scans and file not in self._of_lab_scans
            ]:
                yield self._sorted(files, reader, skips_slices)

    def _sorted(self, files: list[Path], reader: FolderReader, skips_slices: bool) -> ImageFolder:
        def is_stack(file: Path) -> bool | None:
            try:
                return reader.open_images([file]).shape[0] >= MIN_SCAN_FILES
            except RingsError:
                return None

        def remembered(file: Path) -> bool | None:
            return self._once(file, None, lambda: is_stack(file))

        images = ImageFolder.of(files, reader, remembered, skips_slices)
        images.scans = [s for s in images.scans if not _has_record(s.files[0])]
        return images

    def _add_file(self, path: Path, dataset: str | None) -> None:
        if not self._is_new(path, dataset):
            return
        if not self._is_ready(path):
            self._findings.unread.append(path)
        else:
            # A copy, since whether it is a part depends on the other files.
            file = replace(self._once(path, dataset, lambda: examine(path, dataset)))
            self._findings.files.append(file)

    def _once(self, path: Path, dataset: str | None, look: Callable[[], Any]) -> Any:
        """Return ``look()``, or what it gave before if the file has not changed since."""
        key, state = (path, dataset), state_of(path)
        if key not in self._known or self._known[key][0] != state:
            self._known[key] = state, look()
        return self._known[key][1]


def _split_dataset(text: str) -> tuple[Path, str | None]:
    name, _, dataset = (text, "", "") if os.path.lexists(text) else text.partition("::")
    return absolute(name), dataset or None


def _matches(pattern: Path) -> list[Path]:
    """Expand a pattern. The folders that exist above it may have brackets in their names."""
    base = next(parent for parent in pattern.parents if os.path.isdir(parent))
    names = glob.glob(str(pattern.relative_to(base)), root_dir=base, recursive=True)
    return sorted(base / name for name in names)


def _by_parent(path: Path) -> tuple[Path, str]:
    return path.parent, path.name


def _has_record(file: Path) -> bool:
    return record.own_file(file, False).exists()
