"""Sorting image files into scans, each with its flats, darks and side files, by their names.

`open_scan` and the search for scans both ask here, so they agree on what a scan is.
"""

import itertools
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...errors import InputError, flag
from .. import guesses, record, side_files
from ..guesses import (
    MIN_SCAN_FILES,
    MIN_SERIES_FILES,
    Name,
    Tokens,
    read_name,
    sample_of,
    tokens_of,
)
from ..paths import files_at, listing
from ..side_files import Description
from .series import FileSeries, grouped, series_of

MAX_DEPTH = 3
MAX_FLATS_PER_PROJECTION = 5
# Lists of angles, the tilt files of electron tomography, and IMAT's log. Groups name the sample.
ANGLE_LISTS = re.compile(
    r"(.*[-_. ])?(?:angles?|thetas?)(?:[-_ ](?:list|table|deg\w*))?\.(?:txt|csv|tsv|dat)"
    r"|(.+)\.(?:raw)?tlt|(.*IMAT.*)_log\.txt",
    re.IGNORECASE,
)


class Offer(NamedTuple):
    """A series that may be flats or darks, with what its folder's name and its own say."""

    series: FileSeries
    folder_name: Name
    name: Name

    @property
    def decisive(self) -> Name:
        """The name that tells the role. That of the files does if it is surer."""
        is_own = self.name.role and (self.name.is_sure or self.folder_name.is_general)
        return self.name if is_own or not self.folder_name.role else self.folder_name


class ImageFolders:
    """The images in the formats of some readers. Make a new one once files may have changed."""

    def __init__(self, readers: Sequence[Any]) -> None:
        self.readers, self.listing, self.subfolders = readers, cache(listing), cache(subfolders)
        self.series_in, self.scans_in = cache(self._series_in), cache(self._scans_in)
        self.descriptions_in = cache(lambda own: [*Description.all_of(own, self.listing(own)[0])])
        self.role_folders_in = cache(self._role_folders_in)
        self.served_from, self.is_sample = cache(self._served_from), cache(self._is_sample)

    def walk(self, folder: Path, depth: int = MAX_DEPTH) -> list[Path]:
        """List a folder and those below it."""
        children = self.subfolders(folder) if depth else []
        return [folder, *(own for child in children for own in self.walk(child, depth - 1))]

    def commonest_reader(self, path: Path) -> Any:
        """Return the reader with the most files in or below a folder, or at a pattern. Or None."""

        def most(reader: Any) -> int:
            return max(sum(n.lower().endswith(reader.suffixes) for n in own) for own in groups)

        groups = [self.listing(path)[0] if path.is_dir() else [*map(str, files_at(path))]]
        if path.is_dir() and max(map(most, self.readers)) < MIN_SCAN_FILES:
            groups = [self.listing(folder)[0] for folder in self.walk(path)]
        return best if most(best := max(self.readers, key=most)) else None

    def series_among(self, files: list[Path]) -> list[FileSeries]:
        found = []
        for reader in self.readers:
            own = [file for file in files if file.name.lower().endswith(reader.suffixes)]
            found += series_of(reader.without_spares(own), reader)
        return found

    def _series_in(self, folder: Path) -> list[FileSeries]:
        names = self.listing(folder)[0]
        outputs = {name.removesuffix(f".{record.FILE_NAME}") for name in names if ".h5" in name}
        return self.series_among([folder / name for name in names if name not in outputs])

    # ---- Which series are scans

    def only_scan(self, path: Path) -> FileSeries | None:
        """Return the projections at a folder, a pattern or a settings file. Refuse several."""
        if len(found := self.scans_at(path)) < 2:
            return next(iter(found), None)
        if settings := sorted(own.path.name for series in found for own in series.descriptions[:1]):
            together = f"correct them all with {flag('like_input', True)}"
            raise InputError(
                f"{path} stands for several scans: name one of {', '.join(settings[:20])}, or"
                f" {together if are_parts(found) else 'use batch'}"
            )
        if len(names := sorted({str(series.folder) for series in found})) > 1:
            raise InputError(
                f"{path} has images in several folders: {', '.join(names[:20])}. Name one, or use"
                " batch. If they are the parts of one scan, give their files one run of numbers"
            )
        listed = ", ".join(sorted(series.files[0].name for series in found)[:5])
        pattern = found[0].pattern(self.listing(found[0].folder)[0])
        raise InputError(
            f"{path} holds several series of images ({listed}): choose one series with a pattern,"
            f" such as {shlex.quote(str(pattern))}"
        )

    def scans_at(self, path: Path) -> list[FileSeries]:
        """List the series that a folder, a pattern or a settings file may mean, likeliest first."""
        if path.is_file():  # the log of a whole connected scan stands for each part
            found = [series for series in self.scans_in(path.parent) if series.descriptions]
            own = [series for series in found if series.descriptions[0].path == path]
            parts = [s for s in found if s.descriptions[0].name_of_whole == path.stem]
            return own or parts or [s for s in found if path in (d.path for d in s.descriptions)]
        if not path.is_dir():
            found = _without_copies(self.series_among(files_at(path)))
            found = found if len(found) == 1 else [*filter(self._is_scan, found)]
        else:
            found = self.scans_in(path)
            if not found and self._settings_above(path):
                found = [series for series in self.scans_in(path.parent) if series.folder == path]
            sure = (s for s in found if s.is_long and (not s.name.role or s.shows_a_sample))
            if not (any(series.descriptions for series in found) or any(sure)):
                found = [series for folder in self.walk(path) for series in self.scans_in(folder)]
            if not any(series.is_long or series.descriptions for series in found):
                found = self.named_as_air(path) or found
            found = [s for s in found if guesses.RAW & {*_tokens_between(path, s.folder)}] or found
        if described := [series for series in found if series.descriptions]:
            return described
        found = [series for series in found if len(series.files) >= MIN_SERIES_FILES] or found
        found = sorted(found, key=lambda series: (series.is_slices, -len(series.files)))
        # In another folder, a few images or the slices are no rival.
        least = min(MIN_SCAN_FILES, len(found[0].files) // 2 + 1) if found and path.is_dir() else 0
        rivals = [series for series in found if len(series.files) >= least and not series.is_slices]
        return [series for series in found if series in rivals or series.folder == found[0].folder]

    def named_as_air(self, folder: Path) -> list[FileSeries]:
        """Return the series of a folder that the user has named, though it is called like flats."""
        return [s for s in self.series_in(folder) if s.is_long and not s.name.is_sure]

    def _settings_above(self, folder: Path) -> list[Description]:
        with suppress(InputError):  # a fault in the folder above is reported there
            return self.descriptions_in(folder.parent) if self.series_in(folder) else []
        return []

    def _scans_in(self, folder: Path) -> list[FileSeries]:
        """List the series that could be projections, with those of the folder's settings files."""
        settings, above = self.descriptions_in(folder), self._settings_above(folder)
        if any(folder.name.lower() in own.scanner.other_folders for own in above):
            return []
        described: dict[Path, FileSeries] = {}
        for own in sorted(settings + above, key=lambda own: own.is_copy):
            if series := self._projections_of(own):
                known = described.setdefault(series.files[0], series)
                described[series.files[0]] = replace(known, descriptions=(*known.descriptions, own))
        taken = {file for series in described.values() for file in series.files}
        others = [series for series in self.series_in(folder) if taken.isdisjoint(series.files)]
        free = [*filter(self._is_scan, _without_copies(others))]
        scans = [series for series in described.values() if series.descriptions[0] in settings]
        if scans or len(others) < len(self.series_in(folder)):
            return scans + [series for series in free if series.is_long]  # and not its previews
        # The frames may have been renamed. Their reader checks that they fit the settings.
        long = [series for series in free if series.is_long and not series.is_slices]
        is_renamed = settings and len(long) == 1
        return [replace(long[0], descriptions=tuple(settings))] if is_renamed else free

    def _projections_of(self, settings: Description) -> FileSeries | None:
        for prefix, reader in itertools.product(settings.prefixes, self.readers):
            alike = self.series_in(settings.path.parent / prefix.parent)
            files = [file for series in alike if series.reader is reader for file in series.files]
            if own := settings.numbered(prefix.name, files):
                return FileSeries([*own.values()], np.array([*own]), "counter", reader)
        return None

    def _is_scan(self, series: FileSeries) -> bool:
        """Return whether a series could be projections, and not just another's flats or darks."""
        others, is_plain = _beside_a_role(series)
        if others is None or (is_plain and series.length < MIN_SCAN_FILES):
            return others is None
        if series.shows_a_sample:
            return True
        for place in (series.folder, homes_of(series.folder)[-1].parent, series.folder.parent):
            if self._owner(series, place):
                return False
            if served := self.served_from(place, others).get(series.files[0]):
                # A scan whose own name has no such word counts first, and then any doubt.
                return max(served)[1]
        # A sample can be called "ref", and then has flats with a surer name beside it.
        names = [own.name for own in self.series_in(series.folder)]
        has_flats = any(name.is_sure and name.role == "flats" for name in names)
        return not is_plain or (has_flats and not series.name.is_sure)

    def _served_from(self, place: Path, sample: frozenset[str]) -> dict[Path, list[tuple]]:
        """Find what is named as flats or darks of the scans in `place`, or below it for a sample.

        For each such scan, tell whether its own name has no role, and whether they are as long.
        """
        served: dict[Path, list[tuple]] = {}
        names = self.listing(place)[1]
        names = [own for own in names if sample.issubset(tokens_of(own)) or guesses.is_generic(own)]
        tops = filter(_is_searched, (place / name for name in names))
        below = (own for top in tops for own in self.walk(top, MAX_DEPTH - 1))
        near = [place, *(own for own in below if place in (own.parent, homes_of(own)[-1].parent))]
        for scan in (series for folder in near for series in self.series_in(folder)):
            others, is_plain = _beside_a_role(scan)
            if scan.length < MIN_SCAN_FILES or is_plain:
                continue
            for offer in self._offers_in(place, scan, place in homes_of(scan.folder)):
                # With such a word in its own name, it may itself be flats of the longer series.
                is_sure = others is None or offer.name.n_shared
                most = scan.length * (MAX_FLATS_PER_PROJECTION if is_sure else 1)
                if (length := offer.series.length) <= most:
                    doubt = guesses.could_be_a_scan(offer.decisive, length, scan.length)
                    served.setdefault(offer.series.files[0], []).append((others is None, doubt))
        return served

    # ---- What belongs to a scan

    def references(self, scan: FileSeries, role: str) -> list[Offer]:
        """Find the flats or darks of a scan in the nearest folder that has any."""
        if scan.descriptions and not scan.descriptions[0].is_raw:
            return []
        homes, is_series = homes_of(scan.folder), len(scan.files) > 1
        for place in [*homes, homes[-1].parent] if is_series and _is_searched(homes[-1]) else homes:
            long = [s for s in self.series_in(place) if s.is_long and not s.is_slices]
            if place != scan.folder and any(not s.name.role for s in long):
                continue  # the folder above is a scan of its own
            rivals = (s for s in long if scan.files[0] not in s.files and self._is_scan(s))
            is_alone = place in homes and is_series and not any(rivals)
            offers = self._offers_in(place, scan, is_alone)
            name = _bare(_tokens_between(place, scan.folder)) or _bare(scan.tokens)
            own = [o for o in offers if o.decisive.role == role and o.series.reader is scan.reader]
            own = [offer for offer in own if self._owner(offer.series, place) in ((), name)]
            if own := best_offers(self._by_number(own, scan, place), role):
                return own
        return []

    def _owner(self, series: FileSeries, place: Path) -> Tokens:
        """Return the sample that flats or darks are named after, if that is called like a role.

        So air_flat/ and air/flat/ belong to the scan air/, and are not for its neighbours.
        """
        tokens = _bare(_tokens_between(place, series.folder) + series.tokens)
        splits = ((tokens[:end], tokens[end:]) for end in range(len(tokens), 0, -1))
        starts = (start for start, rest in splits if read_name(start).role and read_name(rest).role)
        owner = next((start for start in starts if self.is_sample(start, place)), ())
        if guesses.PROJECTIONS & {*tokens_of(series.folder.name)} and series.shows_a_sample:
            return tokens  # air/Tomo/ is surely another scan
        return () if owner and series.shows_a_sample else owner

    def _is_sample(self, name: Tokens, place: Path) -> bool:
        """Return whether a series of this name, in or below `place`, shows a sample."""
        tops = (own for own in self.role_folders_in(place) if _bare(tokens_of(own)) == name)
        found = [s for s in self.series_in(place) if _bare(s.tokens) == name]
        for folder in (own for top in tops for own in self.walk(place / top)):
            found += self.series_in(folder)
        return any(series.shows_a_sample for series in found)

    def _offers_in(self, place: Path, scan: FileSeries, is_alone: bool) -> Iterator[Offer]:
        """Yield the flats and darks in `place`, and in its folders that are named for them.

        Their names may say more than their role and the sample only if the scan `is_alone` there.
        """
        sample, own = scan.tokens + _tokens_between(place, scan.folder), set(scan.files)
        home = tokens_of(homes_of(scan.folder)[-1].name)
        for series in _without_copies(self.series_in(place)):
            is_named = series.name.role and own.isdisjoint(series.files)
            for part in _by_sample(series, sample) if is_named else []:
                name = read_name(part.tokens, sample, home)
                if name.role and (is_alone or not name.others):
                    yield Offer(part, name, name)
        words = {*sample, *home}
        for child, others in self.role_folders_in(place).items():
            if (is_alone or others <= words) and not scan.folder.is_relative_to(place / child):
                name, folder = read_name(tokens_of(child), sample, home), place / child
                is_named = (name.role or name.is_general) and (name.is_sure or not name.others)
                if is_named and _is_searched(folder) and not self.descriptions_in(folder):
                    yield from self.offers_below(folder, sample, home)

    def _role_folders_in(self, place: Path) -> dict[str, frozenset[str]]:
        """List the folders with a word for flats or darks, and what else their names say."""
        names = {child: read_name(tokens_of(child)) for child in self.listing(place)[1]}
        return {child: own.others for child, own in names.items() if own.role or own.is_general}

    def offers_below(self, folder: Path, sample: Tokens, home: Tokens = ()) -> Iterator[Offer]:
        """Yield every series in and below a folder, with its names read beside `sample`."""
        for own in self.walk(folder, MAX_DEPTH - 1):
            top, inner = (read_name(tokens_of(at.name), sample, home) for at in (folder, own))
            for series in self.series_in(own):
                for part in _by_sample(series, sample):
                    name = read_name(part.tokens, sample, home)
                    words = tuple(token for token in _bare(part.tokens) if token[0] != "#")
                    if (inner.role or top.role) and words == home:
                        name = read_name(())  # for a sample called ob, dark/ob_1 is a dark
                    yield Offer(part, inner if inner.role else top, name)

    def _by_number(self, offers: list[Offer], scan: FileSeries, place: Path) -> list[Offer]:
        """Beside tomo_1 and tomo_2, flat_2 is for tomo_2. Beside one, it is a second series."""

        def numbers(series: FileSeries) -> set[str]:
            tokens = series.tokens + _tokens_between(place, series.folder)
            return {token.partition("#")[2] for token in tokens if "#" in token}

        own = [offer for offer in offers if numbers(offer.series) & numbers(scan)]
        if not own or len(own) == len(offers) or any(offer.name.n_shared for offer in offers):
            return offers
        name, others = scan.folder.name, self.listing(place)[1]
        if place == scan.folder:
            name, others = scan.files[0].name, [s.files[0].name for s in self.series_in(place)]
        n_alike = sum(re.sub(r"\d+", "#", other) == re.sub(r"\d+", "#", name) for other in others)
        return own if n_alike > 1 else offers

    def angle_list(self, scan: FileSeries, flats: list[Path]) -> Path | None:
        """Find the list of angles in the scan's folders, or beside its `flats`.

        It may be named after another sample only if it is alone in the folder of just this scan.
        """
        homes = homes_of(scan.folder)
        is_shared = flats and not flats[0].is_relative_to(scan.folder)
        for folder in [*homes, homes[-1].parent] if is_shared else homes:
            found = list(filter(None, map(ANGLE_LISTS.fullmatch, self.listing(folder)[0])))
            if len(found) == 1 and folder in homes and len(self.scans_in(folder)) <= 1:
                return folder / found[0][0]
            sample = {*scan.tokens, *_tokens_between(folder, scan.folder)}
            names = {own[0]: sample_of(tokens_of("".join(own.groups("")))) for own in found}
            if own := [name for name in names if names[name] <= sample]:
                return folder / max(own, key=lambda name: (len(names[name]), -len(name)))
        return None

    def logs(self, scan: FileSeries) -> Iterator[Path]:
        """Yield the beamlines' logs that may be this scan's, in its folder or in the one above."""
        for folder in (scan.folder, scan.folder.parent):
            logs = list(filter(None, map(side_files.LOG_NAME.fullmatch, self.listing(folder)[0])))
            named = [log for log in reversed(logs) if scan.files[0].name.startswith(log[1])]
            is_alone = len(logs) == 1 and folder == scan.folder
            yield from (folder / log[0] for log in (logs if is_alone else named))

    def path_of(self, series: FileSeries, used: list[Path]) -> Path:
        """Return the folder that opens as just this scan, or else a pattern for its projections.

        The folder holds those of its flats and darks, `used`, that are only this scan's.
        """
        home = series.descriptions[0].path.parent if series.descriptions else series.folder
        outside = [own for own in {file.parent for file in used} if not own.is_relative_to(home)]
        wider = [own for own in homes_of(home)[1:] if any(own in o.parents for o in outside)]
        for folder in [*wider[:1], home]:
            with suppress(InputError):
                is_read = self.commonest_reader(folder) is series.reader
                if is_read and [own.files for own in self.scans_at(folder)] == [series.files]:
                    return folder
        return series.pattern(self.listing(series.folder)[0])


def best_offers(offers: list[Offer], role: str) -> list[Offer]:
    """Keep the series whose names say `role` most plainly, so ob and not ob_old beside it."""

    def plainest(own: list[Offer], names: list[Name]) -> list[Offer]:
        lowest = min((name.rank for name in names), default=None)
        best = {offer: name for offer, name in zip(own, names, strict=True) if name.rank == lowest}
        if len({frozenset(w for w in name.others if "#" not in w) for name in best.values()}) > 1:
            examples = ", ".join(str(offer.series.files[0]) for offer in [*best][:5])
            raise InputError(f"several series could be the {role} ({examples}): give {flag(role)}")
        return [*best]

    offers = [o for o in offers if guesses.BLACK_BODIES not in o.name.others | o.folder_name.others]
    offers = plainest(offers, [offer.folder_name for offer in offers])
    by_folder = grouped(offers, lambda offer: offer.series.folder)
    return [offer for own in by_folder for offer in plainest(own, [o.name for o in own])]


def are_parts(scans: list[FileSeries]) -> bool:
    """Return whether some scans are the parts of one of Bruker's connected scans."""
    wholes = {own.descriptions and (own.folder, own.descriptions[0].name_of_whole) for own in scans}
    return len(scans) > 1 and len(wholes) == 1 and all(whole and whole[1] for whole in wholes)


def homes_of(folder: Path) -> list[Path]:
    """List a scan's folder, and those above it while they are named like Tomo/ or raw/tif/."""
    homes = [folder]
    while len(homes) < MAX_DEPTH and guesses.is_generic(homes[-1].name) and _is_searched(folder):
        homes.append(homes[-1].parent)
    return homes


def subfolders(folder: Path) -> list[Path]:
    """List the folders in `folder`, without hidden ones and without our own outputs."""
    return [child for name in listing(folder)[1] if _is_searched(child := folder / name)]


def _is_searched(folder: Path) -> bool:
    is_ours = folder.suffix == ".partial" or record.has_own_file(folder)
    return not is_ours and os.access(folder, os.R_OK | os.X_OK)


def _beside_a_role(series: FileSeries) -> tuple[frozenset[str] | None, bool]:
    """Return what the names of files or their folder say besides a role, or None with no role.

    Also tell whether they are plain flats or darks, as in flat_1.tif, refs/ and flats/tif/.
    """
    top = read_name(tokens_of(homes_of(series.folder)[-1].name))
    names = [series.name, read_name(tokens_of(series.folder.name)), *[top] * top.is_sure]
    others = [name.others for name in names if name.role or name.is_general]
    return min(others, key=len, default=top.others if top.role else None), not all(others)


def _tokens_between(top: Path, folder: Path) -> Tokens:
    """Return the words and numbers in the names of the folders from below `top` to `folder`."""
    return tuple(token for name in folder.relative_to(top).parts for token in tokens_of(name))


def _bare(tokens: Tokens) -> Tokens:
    """Leave out the words that say nothing, such as img."""
    return tuple(token for token in tokens if token not in guesses.FILLERS)


def _without_copies(all_series: list[FileSeries]) -> list[FileSeries]:
    return [s for s in all_series if not guesses.COPY_MARK.search(s.files[0].stem)] or all_series


def _by_sample(series: FileSeries, sample: Tokens) -> list[FileSeries]:
    """Split a series such as scan1_flat and scan2_flat, if the sample has a number too."""
    is_numbered = any("#" in token for token in sample)
    groups = grouped(series.files, lambda file: tokens_of(file.stem)[:-1] if is_numbered else ())
    return [series] if len(groups) == 1 else [*map(series.only, groups)]
