"""Sorting image files into scans, each with its flats, darks and side files.

`open_scan` and the search for scans both ask here, so they agree on what a scan is.
"""

import fnmatch
import glob
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple

from ...errors import InputError, RingsError, flag
from .. import guesses, record, side_files
from ..guesses import MIN_SCAN_FILES, Name, read_name, sample_of, tokens_of
from ..side_files import Description
from .numbering import NUMBER, Numbering, find_order, name_pattern, numbered_after

# Lists of angles, IMAT's log, and the tilt files of electron tomography. Groups name the sample.
ANGLE_LISTS = re.compile(
    r"(.*[-_. ])?(?:angles?|thetas?)(?:[-_ ](?:list|table|deg\w*))?\.(?:txt|csv|tsv|dat)"
    r"|(.+)\.(?:raw)?tlt|(.*IMAT.*)_log\.txt",
    re.IGNORECASE,
)
PACKED_IMAGES = re.compile(r".+\.(fits?|fts|edf|tiff?)\.(gz|bz2|xz|zst)", re.IGNORECASE)
# PETRA III P05 numbers its folders, and keeps the frames in folders below those.
PETRA_FOLDERS = {"scan_0000": "dark", "scan_0001": "flat", "scan_0002": "tomo"}
MAX_DEPTH = 3
# Fewer files than this beside the projections are single images, and not another series.
MIN_SERIES_FILES = 3
LAST_NUMBER = re.compile(r"(.*?)(\d+)(\D*)", re.DOTALL)
ROLES = ("flats", "darks")


@dataclass(frozen=True, eq=False)
class FileSeries:
    """Files whose names differ only in their numbers, and the `FolderReader` of their format.

    Attributes
    ----------
    numbering
        Their order. None if no number counts them.
    descriptions
        The settings files that describe them, the best first.
    """

    files: list[Path]
    reader: Any
    numbering: Numbering | None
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

    @cached_property
    def pages_per_file(self) -> int | None:
        """How many images the first file holds. None if it cannot be read."""
        try:
            return int(self.reader.open_images(self.files[:1]).shape[0])
        except RingsError:
            return None

    @property
    def length(self) -> int:
        """About how many images there are. The files of a long series are not opened."""
        is_short = len(self.files) < MIN_SCAN_FILES
        return len(self.files) * ((is_short and self.pages_per_file) or 1)

    @property
    def is_slices(self) -> bool:
        words = {*self.tokens, *tokens_of(self.folder.name)}
        return not self.descriptions and bool(guesses.SLICE_WORDS & words)


class Offer(NamedTuple):
    """A series that is named as flats or darks, with what its folder's and its own name say."""

    series: FileSeries
    folder_name: Name
    name: Name

    @property
    def decisive(self) -> Name:
        """The name that tells the role. That of the files does if it is surer."""
        is_own = self.name.role and (self.name.is_sure or self.folder_name.is_general)
        return self.name if is_own or not self.folder_name.role else self.folder_name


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
    """The scans in a folder, the series that are named as slices, and the rest with a reason."""

    scans: list[ImageScan] = field(default_factory=list)
    slices: list[ImageScan] = field(default_factory=list)
    passed_over: list[tuple[Path, str]] = field(default_factory=list)


class ImageFolders:
    """The image files of some `FolderReader` formats. Each folder is listed only once."""

    def __init__(self, readers: Sequence[Any]) -> None:
        self.readers = readers
        self.listing = cache(listing)
        self.series_in = cache(self._series_in)
        self.descriptions_in = cache(self._descriptions_in)
        self.candidates_in = cache(self._candidates_in)
        self.subfolders = cache(lambda folder: subfolders(folder, self.listing(folder)[1]))
        self.role_folders = cache(self._role_folders)

    def commonest_reader(self, path: Path) -> Any:
        """Return the reader with the most files in a folder or at a pattern, or None."""

        def most(groups: list[list[str]], reader: Any) -> int:
            return max(
                sum(name.lower().endswith(reader.suffixes) for name in own) for own in groups
            )

        groups = [self.listing(path)[0] if path.is_dir() else [*map(str, matches(path, ("",)))]]
        if path.is_dir() and max(most(groups, own) for own in self.readers) < MIN_SCAN_FILES:
            groups = [self.listing(folder)[0] for folder in self.walk(path)]
        best = max(self.readers, key=lambda reader: most(groups, reader))
        return best if most(groups, best) else None

    def scans_in(self, folder: Path, is_named: bool = False) -> Contents:
        """Sort the images that are directly in a folder. One that `is_named` is not for flats."""
        contents = Contents()
        if packed := list(filter(PACKED_IMAGES.fullmatch, self.listing(folder)[0])):
            contents.passed_over.append((folder / packed[0], f"one of {len(packed)} packed images"))
        try:
            candidates = self.candidates_in(folder)
        except InputError:  # a settings file is at fault, and opening the folder says how
            contents.scans.append(ImageScan(folder, folder, self.readers[-1], False, ()))
            return contents
        is_for_flats = bool(candidates) and not is_named and self._is_for_flats(folder)
        for series in candidates:
            is_long, n_pages = len(series.files) >= MIN_SCAN_FILES, series.pages_per_file
            found = contents.slices if series.is_slices else contents.scans
            if is_for_flats and not series.descriptions:
                contents.passed_over.append((folder, "named as flats or darks"))
            elif series.descriptions or (is_long and (n_pages or 0) < MIN_SCAN_FILES):
                found.append(self._image_scan(series))
            else:
                singles = [FileSeries.of([file], series.reader) for file in series.files]
                # A file that cannot be read counts, so that it is reported.
                stacks = [s for s in singles if not 0 < (s.pages_per_file or 0) < MIN_SCAN_FILES]
                found += map(self._image_scan, stacks)
                if not stacks:
                    reason = f"fewer than {MIN_SCAN_FILES} images"
                    contents.passed_over.append((self.pattern(series), reason))
        return contents

    def only_scan(self, path: Path) -> FileSeries | None:
        """Return the projections in or below a folder, or at a pattern. Refuse several scans."""
        if not path.is_dir():
            found = [s for r in self.readers for s in self.split(matches(path, r.suffixes), r)]
            return self._choose(_without_references(found) or found[: len(found) == 1], path)
        top = self.candidates_in(path)
        if any(len(series.files) >= MIN_SCAN_FILES or series.descriptions for series in top):
            return self._choose(top, path)
        folders = [own for own in self.walk(path)[1:] if not self._is_for_flats(own)]
        below = [series for own in folders for series in self.candidates_in(own)]
        weak = [s for s in self.series_in(path) if not s.name.is_sure]  # the sample may be "air"
        is_alone = len(self.series_in(path)) == 1 and not self.subfolders(path)
        return self._choose([*top, *below] or weak[:is_alone], path)

    def walk(self, folder: Path, depth: int = MAX_DEPTH) -> list[Path]:
        """List a folder and those below it."""
        children = self.subfolders(folder) if depth else []
        return [folder, *(own for child in children for own in self.walk(child, depth - 1))]

    def described_by(self, path: Path) -> list[FileSeries]:
        """Return the scan of a settings file. That of connected scans has one for each part."""
        scans = [series for series in self.candidates_in(path.parent) if series.descriptions]
        own = [series for series in scans if path in (d.path for d in series.descriptions)]
        is_of_whole = own and own[0].descriptions[0].path != path
        return (self.parts_of(own[0]) if is_of_whole else []) or own

    def parts_of(self, series: FileSeries) -> list[FileSeries]:
        """Return all the connected scans that this is one of, or nothing."""

        def whole(own: FileSeries) -> str | None:
            names = (side_files.PART_NAME.fullmatch(d.path.stem) for d in own.descriptions[:1])
            return next((name[1] for name in names if name), None)

        others = self.candidates_in(series.folder) if whole(series) else []
        parts = [other for other in others if whole(other) == whole(series)]
        return parts if len(parts) > 1 else []

    def references(self, scan: FileSeries, role: str) -> list[Offer]:
        """Find the flats or darks of a scan, in the nearest folder that has any.

        Raise an `InputError` if their names leave a doubt.
        """
        if scan.descriptions and not scan.descriptions[0].is_raw:
            return []
        homes = _homes(scan.folder)
        is_shared = len(homes) == 1 and len(scan.files) > 1 and not record.has_own_file(homes[0])
        for place in [*homes, *[scan.folder.parent] * is_shared]:
            offers = [
                o
                for o in self._offers(scan, place, place in homes)
                if o.decisive.role == role and o.series.reader is scan.reader
            ]
            if offers := best_offers(self._without_those_of_twins(offers, scan, place), role):
                for offer in offers:
                    if guesses.could_be_a_scan(
                        offer.decisive, len(offer.series.files), scan.length
                    ):
                        raise InputError(
                            f"{offer.series.files[0]} is named as {role}, but its series is as long"
                            f" as a scan: name the {role} with {flag(role)}, or give"
                            f" {flag(role, 'none')}"
                        )
                return offers
        return []

    def offers_below(self, folder: Path, sample: tuple[str, ...]) -> Iterator[Offer]:
        """Yield every series in and below a folder, named beside `sample`."""
        for own in self.walk(folder, MAX_DEPTH - 1):
            names = [read_name(_folder_tokens(name), sample) for name in (folder.name, own.name)]
            for series in (
                self.series_in(own) if own == folder or not self.descriptions_in(own) else []
            ):
                for part in _by_sample(series, sample):
                    yield Offer(part, names[bool(names[1].role)], read_name(part.tokens, sample))

    def angle_list(self, scan: FileSeries, flats: list[Offer]) -> Path | None:
        """Find the list of angles. Among several, only one named just "angles" counts."""
        shared = [scan.folder.parent] * any(
            not o.series.folder.is_relative_to(scan.folder) for o in flats
        )
        for folder in [*_homes(scan.folder), *shared]:
            found = list(filter(None, map(ANGLE_LISTS.fullmatch, self.listing(folder)[0])))
            own = [m for m in found if sample_of(tokens_of(m[1] or m[2] or "")) <= {*scan.tokens}]
            if len(found) == 1 and len(self.candidates_in(folder)) <= 1:
                return folder / found[0][0]
            if own := [match for match in own if not any(match.groups())] or own[: len(own) == 1]:
                return folder / own[0][0]
        return None

    def logs(self, scan: FileSeries) -> list[Path]:
        """List the beamlines' logs that may be this scan's, in its folder or in the one above."""
        found = []
        for folder in (scan.folder, scan.folder.parent):
            paths = [folder / name for name in self.listing(folder)[0] if side_files.is_log(name)]
            stems = {path: path.stem.removesuffix("TomoStillScan") for path in paths}
            named = [path for path in paths if scan.files[0].name.startswith(stems[path])]
            found += named[::-1] or (paths if folder == scan.folder and len(paths) == 1 else [])
        return found

    def pattern(self, series: FileSeries) -> Path:
        """Return a pattern that matches the files of `series`, and if possible no others."""
        first, own = series.files[0], {file.name for file in series.files}
        if len(own) == 1:
            return first
        before, digits, after = map(glob.escape, _around_counter(first))
        literals = [glob.escape(part) for part in NUMBER.split(first.stem)[::4]]
        patterns = [before + counter + after for counter in ("[0-9]*", "[0-9]" * len(digits))]
        patterns += [mark.join(literals) + first.suffix for mark in ("[-+0-9]*", "*")]
        patterns.append(re.sub(r"\d", "[0-9]", glob.escape(first.name)))
        if series.descriptions:  # the prefix may end in a digit
            start = os.path.commonprefix(sorted(own))  # noqa: RUF071
            patterns.append(glob.escape(start) + "?" * (len(first.stem) - len(start)) + after)
        names = [file.name for other in self.series_in(series.folder) for file in other.files]

        def misses(pattern: str) -> tuple[int, int]:
            matched = set(fnmatch.filter(names, pattern))
            return len(own - matched), len(matched - own)

        return series.folder / min(patterns, key=misses)

    def path_of(self, series: FileSeries) -> Path:
        """Return the widest folder that opens as just this scan, or else a pattern for it."""
        home = series.descriptions[0].path.parent if series.descriptions else series.folder
        holders = {file.parent for file in self._reference_files(series)}
        wider = [f for f in _homes(home)[1:] if any(f in holder.parents for holder in holders)]
        is_needed = any(not holder.is_relative_to(home) for holder in holders)
        for folder in [*wider[:is_needed], home]:
            try:
                is_its_format = self.commonest_reader(folder) is series.reader
                if (
                    is_its_format
                    and (chosen := self.only_scan(folder))
                    and chosen.files == series.files
                ):
                    return folder
            except InputError:
                continue
        return self.pattern(series)

    def _image_scan(self, series: FileSeries) -> ImageScan:
        first, is_stack = series.files[0], len(series.files) == 1 and not series.descriptions
        references = self._reference_files(series)
        is_alone = len(self.candidates_in(series.folder)) == 1 and references
        path = self.path_of(series) if is_alone or not is_stack else first
        if path.is_dir():
            place, is_stack = path, False
        elif series.descriptions:
            path = series.descriptions[0].path
            place = path.with_suffix("")
        else:
            name = first.stem if is_stack else _around_counter(first)[0].rstrip("_-. ")
            place = series.folder / (name or series.folder.name)
        texts = [own for d in series.descriptions for own in (d.path, *d.angle_lists())]
        texts += [*self.logs(series), *filter(None, [self.angle_list(series, [])])]
        parts = tuple(part.descriptions[0].path for part in self.parts_of(series))
        files = *series.files, *references, *texts
        return ImageScan(path, place, series.reader, is_stack, files, parts)

    def _reference_files(self, series: FileSeries) -> list[Path]:
        try:
            offers = [offer for role in ROLES for offer in self.references(series, role)]
        except InputError:  # opening the scan reports it
            return []
        return [file for offer in offers for file in offer.series.files]

    def _series_in(self, folder: Path) -> list[FileSeries]:
        found = []
        for reader in self.readers:
            names = (n for n in self.listing(folder)[0] if n.lower().endswith(reader.suffixes))
            outputs = {n for n in self.listing(folder)[0] if n.endswith(record.FILE_NAME)}
            files = [folder / name for name in names if f"{name}.{record.FILE_NAME}" not in outputs]
            found += self.split(reader.without_spares(files), reader)
        return found

    def split(self, files: list[Path], reader: Any) -> list[FileSeries]:
        """Group files by their names. scan1_0001 and scan2_0001 are in two series."""
        found = []
        for group in _grouped(files, name_pattern):
            whole = FileSeries.of(group, reader)
            key = lambda file: (file.parent, _around_counter(file)[0])  # noqa: E731
            parts = [] if whole.numbering else _grouped(group, key)
            is_split = parts and 2 * len(parts) <= len(group)
            found += [FileSeries.of(part, reader) for part in parts] if is_split else [whole]
        return found

    def _descriptions_in(self, folder: Path) -> list[Description]:
        return list(Description.all_of(folder, self.listing(folder)[0]))

    def _candidates_in(self, folder: Path) -> list[FileSeries]:
        """List the series in a folder that could be projections, whatever their length."""
        if not (all_series := self.series_in(folder)) and not self.descriptions_in(folder):
            return []
        described: dict[Path, FileSeries] = {}
        for own in [*self.descriptions_in(folder), *self._descriptions_above(folder)]:
            if folder.name.lower() in own.scanner.other_folders and own.path.parent != folder:
                return []
            if series := self._projections_of(own):
                known = described.get(series.files[0], replace(series, descriptions=()))
                both = sorted([*known.descriptions, own], key=lambda d: not d.is_named_as_frames)
                described[series.files[0]] = replace(known, descriptions=tuple(both))
        taken = {file for series in described.values() for file in series.files}
        scans = [s for s in described.values() if s.descriptions[0].path.parent == folder]
        free = _without_references([s for s in all_series if taken.isdisjoint(s.files)])
        if not free and len(all_series) == 1 and read_name(tokens_of(folder.name)).role:
            free = [] if self._is_for_flats(folder) else all_series  # as for air/ beside wet/
        if described:  # a scanner leaves previews and calibrations too
            return scans + [series for series in free if len(series.files) >= MIN_SCAN_FILES]
        # The frames may have been renamed. Their reader checks that they fit the settings.
        long = [s for s in free if len(s.files) >= MIN_SCAN_FILES and not s.is_slices]
        if len(long) == 1 and (own_files := self.descriptions_in(folder)):
            return [replace(long[0], descriptions=tuple(own_files))]
        return free

    def _descriptions_above(self, folder: Path) -> list[Description]:
        """List the settings in the folder above that keep their images in folders."""
        try:
            above = self.descriptions_in(folder.parent) if folder != folder.parent else []
        except InputError:
            return []
        return [own for own in above if any(prefix.parent.name for prefix in own.prefixes)]

    def _projections_of(self, description: Description) -> FileSeries | None:
        digits, count = (int(description.size(name) or 0) for name in ("digits", "count"))
        for prefix in description.prefixes:
            for reader in self.readers:
                all_series = self.series_in(description.path.parent / prefix.parent)
                files = [file for s in all_series if s.reader is reader for file in s.files]
                if found := numbered_after(prefix.name, files, digits, count):
                    return FileSeries(found.files, reader, found, (description,))
        return None

    def _choose(self, candidates: list[FileSeries], path: Path) -> FileSeries | None:
        if not candidates:
            return None
        longest = max(len(series.files) for series in candidates)
        rest = [s for s in candidates if len(s.files) >= min(longest, MIN_SERIES_FILES)]
        for is_better in [
            lambda s: s.descriptions,
            lambda s: path.is_dir() and guesses.RAW & {*_tokens_between(path, s.folder)},
        ]:
            rest = list(filter(is_better, rest)) or rest
        best = max(rest, key=lambda series: (not series.is_slices, len(series.files)))
        rivals = [series for series in rest if series is not best]
        if best.descriptions and rivals:
            names = ", ".join(sorted(str(s.descriptions[0].path.relative_to(path)) for s in rest))
            how = f"correct them all with {flag('like_input', True)}" if self.parts_of(best) else ""
            raise InputError(
                f"{path} holds several scans: name one of {names}, or {how or 'use batch'}"
            )
        # In another folder, a few images or the slices are no rival.
        least = min(MIN_SCAN_FILES, len(best.files) // 2 + 1) if path.is_dir() else 0
        elsewhere = [s for s in rivals if len(s.files) >= least and not s.is_slices]
        if folders := {series.folder for series in elsewhere} - {best.folder}:
            names = ", ".join(sorted(map(str, folders | {best.folder}))[:20])
            raise InputError(
                f"{path} has images in several folders: {names}. Name one, or use batch. If they"
                " are the parts of one scan, number the files in one series"
            )
        if beside := [series for series in rivals if series.folder == best.folder]:
            examples = ", ".join(sorted(series.files[0].name for series in [best, *beside])[:5])
            raise InputError(
                f"{path} holds several series of images ({examples}): choose one series with a"
                f" pattern, such as {shlex.quote(str(self.pattern(best)))}"
            )
        return best

    def _longest(self, folder: Path) -> int:
        return max((len(series.files) for series in self.series_in(folder)), default=0)

    def _role_folders(self, folder: Path) -> list[tuple[str, frozenset[str]]]:
        """List the subfolders with a word for flats or darks, and the rest of each name."""
        names = {name: read_name(_folder_tokens(name)) for name in self.listing(folder)[1]}
        return [(name, own.others) for name, own in names.items() if own.role or own.is_general]

    def _is_for_flats(self, folder: Path) -> bool:
        """Return whether a folder holds flats or darks, by its name and the folders beside it."""
        top = _petra_folder(folder) or folder
        if guesses.is_generic(top.name) and read_name(tokens_of(top.parent.name)).is_sure:
            top = top.parent  # as in flats/tif
        tokens = _folder_tokens(top.name)
        if not (name := read_name(tokens)).role and not name.is_general:
            return False
        doubts = []
        for other in self.listing(top.parent)[1]:
            sample = _folder_tokens(other)
            is_near = name.others <= {*sample} or (name.is_sure and not sample_of(sample))
            if other != top.name and is_near and not read_name(sample).plain_role:
                beside, length = read_name(tokens, sample), self._longest(top.parent / other)
                if beside.role and length >= MIN_SCAN_FILES:
                    doubts.append(guesses.could_be_a_scan(beside, self._longest(folder), length))
        return not any(doubts) and (bool(doubts) or not name.others)

    def _offers(self, scan: FileSeries, place: Path, is_home: bool) -> Iterator[Offer]:
        """Yield the flats and darks in `place`. Only in the scan's home may they say more."""
        sample = scan.tokens + _tokens_between(place, scan.folder)
        scans = [
            s for s in self.candidates_in(place) if s.length >= MIN_SCAN_FILES and not s.is_slices
        ]
        if place != scan.folder and any(len(series.files) > 1 for series in scans):
            return  # the folder above is a scan of its own
        is_lenient, own = is_home and len(scans) <= 1, set(scan.files)
        for series in self.series_in(place):
            if own.isdisjoint(series.files) and not guesses.COPY_MARK.search(series.files[0].stem):
                for part in _by_sample(series, sample) if series.name.role else [series]:
                    name = read_name(part.tokens, sample)
                    if name.role and (is_lenient or not name.others):
                        yield Offer(part, name, name)
        tokens = set(sample)
        for child, others in self.role_folders(place):
            if is_lenient or others <= tokens:
                name, folder = read_name(_folder_tokens(child), sample), place / child
                is_plain = not name.others or name.is_sure
                is_named = (name.role or name.is_general) and is_plain
                if is_named and is_searched(folder) and not scan.folder.is_relative_to(folder):
                    yield from (
                        [] if self.descriptions_in(folder) else self.offers_below(folder, sample)
                    )

    def _without_those_of_twins(
        self, offers: list[Offer], scan: FileSeries, place: Path
    ) -> list[Offer]:
        """Beside tomo_1 and tomo_2, flat_2 is for tomo_2. Beside one scan it is a second series."""

        def numbers(series: FileSeries) -> set[str]:
            tokens = series.tokens + _tokens_between(place, series.folder)
            return {token.partition("#")[2] for token in tokens if "#" in token}

        own = [offer for offer in offers if numbers(offer.series) & numbers(scan)]
        if not own or len(own) == len(offers) or any(offer.name.n_shared for offer in offers):
            return offers
        if place == scan.folder:
            return own if len(self.candidates_in(place)) > 1 else offers
        names = [re.sub(r"\d+", "#", name) for name in self.listing(place)[1]]
        return own if names.count(re.sub(r"\d+", "#", scan.folder.name)) > 1 else offers


def best_offers(offers: list[Offer], role: str) -> list[Offer]:
    """Keep the series whose names say `role` most plainly, so ob and not ob_old beside it."""
    offers = [
        o for o in offers if not guesses.BLACK_BODIES & (o.name.others | o.folder_name.others)
    ]
    if not offers:
        return []
    lowest = min(offer.folder_name.rank for offer in offers)
    best = []
    for group in _grouped(
        [o for o in offers if o.folder_name.rank == lowest], lambda o: o.series.folder
    ):
        plainest = min(offer.name.rank for offer in group)
        own = [offer for offer in group if offer.name.rank == plainest]
        _refuse_several_kinds(own, [offer.name for offer in own], role)
        best += own
    _refuse_several_kinds(best, [offer.folder_name for offer in best], role)
    return best


def _refuse_several_kinds(offers: list[Offer], names: list[Name], role: str) -> None:
    if len({frozenset(word for word in name.others if "#" not in word) for name in names}) > 1:
        examples = ", ".join(str(offer.series.files[0]) for offer in offers[:5])
        raise InputError(
            f"several series could be the {role} ({examples}): choose with {flag(role)}"
        )


def _without_references(all_series: list[FileSeries]) -> list[FileSeries]:
    """Leave out copies, and the series that are named as the flats or darks of another."""
    named = [series for series in all_series if not series.name.plain_role]
    named = [s for s in named if not guesses.COPY_MARK.search(s.files[0].stem)] or named

    def lengths_served(series: FileSeries) -> Iterator[tuple[Name, int]]:
        for other in named:
            name = read_name(series.tokens, other.tokens)
            is_for_it = not name.others or not other.name.role
            is_for_it &= other is not series and name.role is not None
            if is_for_it and 5 * other.length >= len(series.files):
                yield name, other.length

    def is_scan(series: FileSeries) -> bool:
        doubts = [
            guesses.could_be_a_scan(name, len(series.files), n)
            for name, n in lengths_served(series)
        ]
        if series.name.others:
            return series in named and (any(doubts) or not doubts)
        # A sample can be called "ref", and is then far longer than its flats.
        rest = [other for other in all_series if other is not series]
        has_flats = any(other.name.is_sure and other.name.role == "flats" for other in rest)
        is_long = len(series.files) >= max(MIN_SCAN_FILES, *(3 * len(s.files) for s in rest), 0)
        return any(doubts) or (has_flats and is_long and not series.name.is_sure)

    return [s for s in all_series if (is_scan(s) if s.name.role else s in named)]


def _by_sample(series: FileSeries, sample: tuple[str, ...]) -> list[FileSeries]:
    """Split a series such as scan1_flat and scan2_flat, if the sample has a number too."""
    if not any("#" in token for token in sample):
        return [series]
    groups = _grouped(series.files, lambda file: tokens_of(file.stem)[:-1])
    return [series] if len(groups) == 1 else [FileSeries.of(own, series.reader) for own in groups]


def _folder_tokens(name: str) -> tuple[str, ...]:
    return tokens_of(PETRA_FOLDERS.get(name, name))


def _tokens_between(top: Path, folder: Path) -> tuple[str, ...]:
    return tuple(token for name in folder.relative_to(top).parts for token in _folder_tokens(name))


def _petra_folder(folder: Path) -> Path | None:
    return next((own for own in folder.parents[: MAX_DEPTH - 1] if own.name in PETRA_FOLDERS), None)


def _homes(folder: Path) -> list[Path]:
    """List a scan's folder, and those above it while they are named like Tomo/ or raw/tif/."""
    if petra := _petra_folder(folder):
        return [folder, petra.parent]
    homes = [folder]
    while len(homes) < MAX_DEPTH and guesses.is_generic(homes[-1].name):
        homes.append(homes[-1].parent)
    return homes


def _around_counter(file: Path) -> tuple[str, str, str]:
    """Split a file's name at its last number."""
    match = LAST_NUMBER.fullmatch(file.stem)
    return (match[1], match[2], match[3] + file.suffix) if match else (file.stem, "", file.suffix)


def _grouped(items: list[Any], key: Any) -> list[list[Any]]:
    groups: dict[Any, list[Any]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


def listing(folder: Path) -> tuple[list[str], list[str]]:
    """List the names of the files and of the folders in a folder, if it can be read.

    Hidden ones are left out, such as those that macOS leaves on shared disks.
    """
    try:
        with os.scandir(folder) as found:
            entries = sorted(
                (entry.name, entry.is_dir()) for entry in found if entry.name[0] != "."
            )
    except OSError:
        return [], []
    return [name for name, is_dir in entries if not is_dir], [
        name for name, is_dir in entries if is_dir
    ]


def is_searched(folder: Path) -> bool:
    """Return whether a folder can be read, and is not one of our outputs."""
    is_ours = folder.suffix == ".partial" or record.has_own_file(folder)
    return not is_ours and os.access(folder, os.R_OK | os.X_OK)


def subfolders(folder: Path, names: list[str] | None = None) -> list[Path]:
    """List the folders in `folder`, without hidden ones and without our own outputs."""
    children = (folder / name for name in (listing(folder)[1] if names is None else names))
    return list(filter(is_searched, children))


def matches(pattern: Path, suffixes: tuple[str, ...]) -> list[Path]:
    """List the files that match a pattern. The folders that exist may have brackets in a name."""
    base = next(parent for parent in pattern.parents if parent.is_dir())
    names = sorted(glob.glob(str(pattern.relative_to(base)), root_dir=base))
    return [base / name for name in names if name.lower().endswith(suffixes)]
