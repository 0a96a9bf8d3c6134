"""Sorting image files into scans, each with its flats, darks and side files.

`open_scan` and the search for scans both ask here, so they agree on what a scan is.
"""

import re
import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

from ...errors import InputError, flag
from .. import guesses, side_files
from ..guesses import MIN_SCAN_FILES, read_name, sample_of, tokens_of
from ..side_files import Description
from . import references
from .numbering import numbered_after
from .references import ROLES, holds_references, homes_of, tokens_between, without_references
from .series import MIN_SERIES_FILES, FileSeries, Listings, around_counter, matches, series_of

# Lists of angles, the tilt files of electron tomography, and IMAT's log. Groups name the sample.
ANGLE_LISTS = re.compile(
    r"(.*[-_. ])?(?:angles?|thetas?)(?:[-_ ](?:list|table|deg\w*))?\.(?:txt|csv|tsv|dat)"
    r"|(.+)\.(?:raw)?tlt|(.*IMAT.*)_log\.txt",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class ImageScan:
    """A scan in image files.

    Attributes
    ----------
    path
        What `open_scan` takes: a folder, a pattern, a settings file or the one file of a stack.
    place
        The path that its output mirrors, without a suffix.
    files
        Its projections, flats, darks and side files.
    parts
        The paths of all the parts, if it is one of Bruker's connected scans.
    """

    path: Path
    place: Path
    reader: Any
    is_stack: bool
    files: tuple[Path, ...]
    parts: tuple[Path, ...] = ()


@dataclass
class Contents:
    """The scans in a folder, and the series that are named as reconstructed slices."""

    scans: list[ImageScan] = field(default_factory=list)
    slices: list[ImageScan] = field(default_factory=list)


class ImageFolders(Listings):
    """The scans that image files make. Make a new one once the files may have changed."""

    def __init__(self, readers: Sequence[Any]) -> None:
        super().__init__(readers)
        self.descriptions_in = cache(lambda own: [*Description.all_of(own, self.listing(own)[0])])
        self.candidates_in = cache(self._candidates_in)

    def scans_in(self, folder: Path, is_named: bool = False) -> Contents:
        """List the scans directly in a folder. One that `is_named` is not taken for flats."""
        try:
            candidates, contents = self.candidates_in(folder), Contents()
        except InputError:  # a settings file is at fault, and opening the folder says how
            return Contents([ImageScan(folder, folder, self.readers[-1], False, ())])
        if candidates and not is_named and holds_references(self, folder):
            candidates = [series for series in candidates if series.descriptions]
        for series in candidates:
            scans = [series]
            is_frames = series.is_long and (series.first_shape or [0])[0] < MIN_SCAN_FILES
            if not series.descriptions and not is_frames:
                # Each stack is a scan. So is a file that cannot be read, so that it is reported.
                scans = [FileSeries.of([file], series.reader) for file in series.files]
                scans = [s for s in scans if not s.first_shape or s.length >= MIN_SCAN_FILES]
            (contents.slices if series.is_slices else contents.scans).extend(map(self._scan, scans))
        return contents

    def only_scan(self, path: Path) -> FileSeries | None:
        """Return the projections in or below a folder, or at a pattern. Refuse several scans."""
        if not path.is_dir():
            found = [s for own in self.readers for s in series_of(matches(path, own.suffixes), own)]
            return self._choose(found if len(found) == 1 else without_references(found), path)
        found = self.candidates_in(path)
        with suppress(InputError):  # its settings may be in the folder above
            found = found or [s for s in self.candidates_in(path.parent) if s.folder == path]
        if not any(series.is_long or series.descriptions for series in found):
            below = (folder for folder in self.walk(path)[1:] if not holds_references(self, folder))
            found = found + [series for folder in below for series in self.candidates_in(folder)]
        if not found and len(own := self.series_in(path)) == 1 and not own[0].name.is_sure:
            found = own  # a sample called "air"
        return self._choose(found, path)

    def described_by(self, path: Path) -> list[FileSeries]:
        """Return the scan of a settings file. That of connected scans has one for each part."""
        for series in self.candidates_in(path.parent):
            if path in (paths := [own.path for own in series.descriptions]):
                return (self.parts_of(series) if path != paths[0] else []) or [series]
        return []

    def parts_of(self, series: FileSeries) -> list[FileSeries]:
        """Return all the connected scans that this is one of, or nothing."""
        whole = series.descriptions and series.descriptions[0].name_of_whole
        others = [s for s in self.candidates_in(series.folder) if s.descriptions] if whole else []
        parts = [other for other in others if other.descriptions[0].name_of_whole == whole]
        return parts if len(parts) > 1 else []

    def angle_list(self, scan: FileSeries, flats: list[Path]) -> Path | None:
        """Find the list of angles in the scan's folders, or beside its `flats`.

        It may be named after another sample only if it is alone in the folder of just this scan.
        """
        homes = homes_of(scan.folder)
        is_shared = flats and not flats[0].is_relative_to(scan.folder)
        for folder in [*homes, scan.folder.parent] if is_shared else homes:
            found = list(filter(None, map(ANGLE_LISTS.fullmatch, self.listing(folder)[0])))
            if len(found) == 1 and folder in homes and len(self.candidates_in(folder)) <= 1:
                return folder / found[0][0]
            sample = {*scan.tokens, *tokens_between(folder, scan.folder)}
            names = {own[0]: sample_of(tokens_of("".join(own.groups("")))) for own in found}
            if own := [name for name in names if names[name] <= sample]:
                return folder / max(own, key=lambda name: (len(names[name]), -len(name)))
        return None

    def logs(self, scan: FileSeries) -> list[Path]:
        """List the beamlines' logs that may be this scan's, in its folder or in the one above."""
        found = []
        for folder in (scan.folder, scan.folder.parent):
            logs = list(filter(None, map(side_files.LOG_NAME.fullmatch, self.listing(folder)[0])))
            named = [log for log in reversed(logs) if scan.files[0].name.startswith(log[1])]
            is_alone = len(logs) == 1 and folder == scan.folder
            found += [folder / log[0] for log in (logs if is_alone else named)]
        return found

    def path_of(self, series: FileSeries, used: list[Path]) -> Path:
        """Return the folder that opens as just this scan, or else a pattern for its projections.

        The folder holds those of its flats and darks, `used`, that are only this scan's.
        """
        home = series.descriptions[0].path.parent if series.descriptions else series.folder
        outside = [own for own in {file.parent for file in used} if not own.is_relative_to(home)]
        wider = [own for own in homes_of(home)[1:] if any(own in o.parents for o in outside)]
        for folder in [*wider[:1], home]:
            with suppress(InputError):
                chosen = self.commonest_reader(folder) is series.reader and self.only_scan(folder)
                if chosen and chosen.files == series.files:
                    return folder
        return self.pattern(series)

    def _scan(self, series: FileSeries) -> ImageScan:
        used: list[Path] = []
        with suppress(InputError):  # opening the scan reports it
            offers = [o for role in ROLES for o in references.find_references(self, series, role)]
            used = [file for offer in offers for file in offer.series.files]
        first, is_stack = series.files[0], len(series.files) == 1 and not series.descriptions
        is_alone = used and len(self.candidates_in(series.folder)) == 1
        place = path = self.path_of(series, used) if is_alone or not is_stack else first
        if series.descriptions and not path.is_dir():
            path = series.descriptions[0].path
            place = path.with_suffix("")
        elif not path.is_dir():
            name = first.stem if is_stack else around_counter(first)[0].rstrip("_-. ")
            place = series.folder / (name or series.folder.name)
        texts = [file for own in series.descriptions for file in own.files]
        if not is_stack:
            texts += [*self.logs(series), *filter(None, [self.angle_list(series, used)])]
        parts = tuple(part.descriptions[0].path for part in self.parts_of(series))
        files = *series.files, *used, *texts
        return ImageScan(path, place, series.reader, path == first, files, parts)

    def _candidates_in(self, folder: Path) -> list[FileSeries]:
        """List the series that could be projections, with those of the folder's settings files."""
        all_series, own_settings = self.series_in(folder), self.descriptions_in(folder)
        above: list[Description] = []
        with suppress(InputError):  # a fault in the folder above is reported there
            above = self.descriptions_in(folder.parent) if all_series else []
        if any(folder.name.lower() in own.scanner.other_folders for own in above):
            return []
        described: dict[Path, FileSeries] = {}
        # A reconstruction may have left a copy of the settings under another name.
        for own in sorted(own_settings + above, key=lambda own: not own.is_named_as_frames):
            if series := self._projections_of(own):
                known = described.setdefault(series.files[0], series)
                described[series.files[0]] = replace(known, descriptions=(*known.descriptions, own))
        taken = {file for series in described.values() for file in series.files}
        free = without_references([s for s in all_series if taken.isdisjoint(s.files)])
        free = [series for series in free if not references.serves_a_folder_below(self, series)]
        scans = [series for series in described.values() if series.descriptions[0] in own_settings]
        if scans or any(series.files[0] in taken for series in all_series):
            return scans + [series for series in free if series.is_long]  # and not its previews
        if not free and len(all_series) == 1 and read_name(tokens_of(folder.name)).role:
            return [] if holds_references(self, folder) else all_series  # as for air/ beside wet/
        # The frames may have been renamed. Their reader checks that they fit the settings.
        long = [series for series in free if series.is_long and not series.is_slices]
        if own_settings and len(long) == 1:
            return [replace(long[0], descriptions=tuple(own_settings))]
        return free

    def _projections_of(self, settings: Description) -> FileSeries | None:
        digits, count = (int(settings.size(name) or 0) for name in ("digits", "count"))
        for prefix in settings.prefixes:
            for reader in self.readers:
                all_series = self.series_in(settings.path.parent / prefix.parent)
                files = [file for s in all_series if s.reader is reader for file in s.files]
                if found := numbered_after(prefix.name, files, digits, count):
                    return FileSeries(found.files, reader, found)
        return None

    def _choose(self, found: list[FileSeries], path: Path) -> FileSeries | None:
        """Return the one series that is the scan. Refuse if there are several."""
        found = [series for series in found if len(series.files) >= MIN_SERIES_FILES] or found
        if described := [series for series in found if series.descriptions]:
            if len(described) == 1:
                return described[0]
            names = sorted(
                str(series.descriptions[0].path.relative_to(path)) for series in described
            )
            together = f"correct them all with {flag('like_input', True)}"
            raise InputError(
                f"{path} holds several scans: name one of {', '.join(names[:20])}, or"
                f" {together if self.parts_of(described[0]) else 'use batch'}"
            )
        if path.is_dir():
            found = [s for s in found if guesses.RAW & {*tokens_between(path, s.folder)}] or found
        if not (best := max(found, key=lambda s: (not s.is_slices, len(s.files)), default=None)):
            return None
        # In another folder, a few images or the slices are no rival.
        least = min(MIN_SCAN_FILES, len(best.files) // 2 + 1) if path.is_dir() else 0
        folders = {s.folder for s in found if len(s.files) >= least and not s.is_slices}
        if len(folders | {best.folder}) > 1:
            names = sorted(map(str, folders | {best.folder}))
            raise InputError(
                f"{path} has images in several folders: {', '.join(names[:20])}. Name one, or use"
                " batch. If they are the parts of one scan, give their files one run of numbers"
            )
        beside = [series.files[0].name for series in found if series.folder == best.folder]
        if len(beside) > 1:
            raise InputError(
                f"{path} holds several series of images ({', '.join(sorted(beside)[:5])}): choose"
                f" one series with a pattern, such as {shlex.quote(str(self.pattern(best)))}"
            )
        return best
