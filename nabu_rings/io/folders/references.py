"""Which series of files are the flats and darks of which scan, by what `guesses` reads in names."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from ...errors import InputError, flag
from .. import guesses, side_files
from ..guesses import MIN_SCAN_FILES, Name, could_be_a_scan, read_name, sample_of, tokens_of
from .series import MAX_DEPTH, FileSeries, Listings, grouped, is_searched

ROLES = ("flats", "darks")
# PETRA III P05 numbers its folders, and keeps the frames in folders below those.
PETRA_FOLDERS = {"scan_0000": "dark", "scan_0001": "flat", "scan_0002": "tomo"}

Tokens = tuple[str, ...]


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


def find_references(folders: Listings, scan: FileSeries, role: str) -> list[Offer]:
    """Find the flats or darks of a scan in the nearest folder that has any. Refuse a doubt."""
    if scan.descriptions and not scan.descriptions[0].is_raw:
        return []
    homes = homes_of(scan.folder)
    is_in_a_tree = len(homes) == 1 and len(scan.files) > 1 and is_searched(scan.folder)
    for place in [*homes, scan.folder.parent] if is_in_a_tree else homes:
        offers = _offers_in(folders, place, scan, place in homes)
        own = [o for o in offers if o.decisive.role == role and o.series.reader is scan.reader]
        if own := best_offers(_by_number(folders, own, scan, place), role):
            for offer in own:
                first, length = offer.series.files[0], offer.series.length
                guesses.refuse_a_scan_as(role, offer.decisive, first, length, scan.length)
            return own
    return []


def homes_of(folder: Path) -> list[Path]:
    """List a scan's folder, and those above it while they are named like Tomo/ or raw/tif/."""
    if petra := _petra_folder(folder):
        return [folder, petra.parent]
    homes = [folder]
    while len(homes) < MAX_DEPTH and guesses.is_generic(homes[-1].name) and is_searched(folder):
        homes.append(homes[-1].parent)
    return homes


def tokens_between(top: Path, folder: Path) -> Tokens:
    """Return the words and numbers in the names of the folders from below `top` to `folder`."""
    return tuple(token for name in folder.relative_to(top).parts for token in _folder_tokens(name))


def _offers_in(folders: Listings, place: Path, scan: FileSeries, is_home: bool) -> Iterator[Offer]:
    """Yield the flats and darks in `place`, and in its folders that are named for them.

    Their names may say more than their role and the sample only if no other scan is there.
    """
    sample, all_series = scan.tokens + tokens_between(place, scan.folder), folders.series_in(place)
    long = [series for series in all_series if series.is_long and not series.is_slices]
    if place != scan.folder and any(not series.name.role for series in long):
        return  # the folder above is a scan of its own
    is_alone = is_home and len(scan.files) > 1 and len(without_references(long)) <= 1
    own = set(scan.files)
    for series in all_series:
        if series.name.role and not series.is_copy and own.isdisjoint(series.files):
            for part in _by_sample(series, sample):
                if (name := read_name(part.tokens, sample)).role and (is_alone or not name.others):
                    yield Offer(part, name, name)
    names, tokens = folders.listing(place)[1], set(sample)
    for child, others in zip(names, map(_rest_of_role_name, names), strict=True):
        if others is None or not (is_alone or others <= tokens):
            continue
        name, folder = read_name(_folder_tokens(child), sample), place / child
        is_named = (name.role or name.is_general) and (name.is_sure or not name.others)
        is_a_scan = scan.folder.is_relative_to(folder) or _has_settings(folders, folder)
        if is_named and not is_a_scan and is_searched(folder):
            yield from offers_below(folders, folder, sample)


def offers_below(folders: Listings, folder: Path, sample: Tokens) -> Iterator[Offer]:
    """Yield every series in and below a folder, with its names read beside `sample`."""
    for own in folders.walk(folder, MAX_DEPTH - 1):
        top, inner = (read_name(_folder_tokens(name), sample) for name in (folder.name, own.name))
        for series in folders.series_in(own):
            for part in _by_sample(series, sample):
                yield Offer(part, inner if inner.role else top, read_name(part.tokens, sample))


def best_offers(offers: list[Offer], role: str) -> list[Offer]:
    """Keep the series whose names say `role` most plainly, so ob and not ob_old beside it."""

    def plainest(own: list[Offer], names: list[Name]) -> list[Offer]:
        lowest = min((name.rank for name in names), default=None)
        best = {offer: name for offer, name in zip(own, names, strict=True) if name.rank == lowest}
        if len({frozenset(w for w in name.others if "#" not in w) for name in best.values()}) > 1:
            examples = ", ".join(str(offer.series.files[0]) for offer in [*best][:5])
            raise InputError(
                f"several series could be the {role} ({examples}): choose with {flag(role)}"
            )
        return [*best]

    offers = [o for o in offers if guesses.BLACK_BODIES not in o.name.others | o.folder_name.others]
    offers = plainest(offers, [offer.folder_name for offer in offers])
    by_folder = grouped(offers, lambda offer: offer.series.folder)
    return [offer for own in by_folder for offer in plainest(own, [o.name for o in own])]


def _by_sample(series: FileSeries, sample: Tokens) -> list[FileSeries]:
    """Split a series such as scan1_flat and scan2_flat, if the sample has a number too."""
    is_numbered = any("#" in token for token in sample)
    groups = grouped(series.files, lambda file: tokens_of(file.stem)[:-1] if is_numbered else ())
    return [series] if len(groups) == 1 else [FileSeries(own, series.reader) for own in groups]


def _by_number(
    folders: Listings, offers: list[Offer], scan: FileSeries, place: Path
) -> list[Offer]:
    """Beside tomo_1 and tomo_2, flat_2 is for tomo_2. Beside one scan, it is a second series."""

    def numbers(series: FileSeries) -> set[str]:
        tokens = series.tokens + tokens_between(place, series.folder)
        return {token.partition("#")[2] for token in tokens if "#" in token}

    own = [offer for offer in offers if numbers(offer.series) & numbers(scan)]
    if not own or len(own) == len(offers) or any(offer.name.n_shared for offer in offers):
        return offers
    name, others = scan.folder.name, folders.listing(place)[1]
    if place == scan.folder:
        name, others = scan.files[0].name, [s.files[0].name for s in folders.series_in(place)]
    n_alike = sum(re.sub(r"\d+", "#", other) == re.sub(r"\d+", "#", name) for other in others)
    return own if n_alike > 1 else offers


def without_references(all_series: list[FileSeries]) -> list[FileSeries]:
    """Leave out copies, and the series that are named as the flats or darks of another."""
    named = [series for series in all_series if not series.name.plain_role]
    named = [series for series in named if not series.is_copy] or named

    def is_scan(series: FileSeries) -> bool:
        if not series.name.role or (series.name.plain_role and not series.is_long):
            return series in named
        # For each scan that it could serve: whether it is too long for that.
        doubts = [
            could_be_a_scan(name, series.length, other.length)
            for other in named
            if other is not series and (name := read_name(series.tokens, other.tokens)).role
            if not (name.others and other.name.role) and 5 * other.length >= series.length
        ]
        if series.name.others:
            return series in named and (any(doubts) or not doubts)
        # A sample can be called "ref", and is then far longer than its flats.
        rest = [other for other in all_series if other is not series]
        has_flats = any(other.name.is_sure and other.name.role == "flats" for other in rest)
        is_longest = all(len(series.files) >= 3 * len(other.files) for other in rest)
        return any(doubts) or (has_flats and is_longest and not series.name.is_sure)

    return list(filter(is_scan, all_series))


def serves_a_folder_below(folders: Listings, series: FileSeries) -> bool:
    """Return whether a series such as bone_flat is for the scan in a folder such as bone/."""
    role = series.name.role or ""
    for child in folders.subfolders(series.folder) if role else []:
        for scan in without_references(folders.series_in(child)):
            with suppress(InputError):
                offers = find_references(folders, scan, role) if scan.is_long else []
                if any(offer.series.files[0] in series.files for offer in offers):
                    return True
    return False


def holds_references(folders: Listings, folder: Path) -> bool:
    """Return whether a folder is for flats or darks, by its name and the folders beside it."""

    def longest(own: Path) -> int:
        return max((len(series.files) for series in folders.series_in(own)), default=0)

    top = _petra_folder(folder) or folder
    if guesses.is_generic(top.name) and read_name(tokens_of(top.parent.name)).is_sure:
        top = top.parent  # as in flats/tif
    if (others := _rest_of_role_name(top.name)) is None:
        return False
    doubts, tokens, names = [], _folder_tokens(top.name), folders.listing(top.parent)[1]
    is_sure = read_name(tokens).is_sure
    for other, own in zip(names, map(_sample_in, names), strict=True):
        if (others <= own or (is_sure and not own)) and other != top.name:
            sample, length = _folder_tokens(other), longest(top.parent / other)
            name = read_name(tokens, sample)
            if name.role and length >= MIN_SCAN_FILES and not read_name(sample).plain_role:
                doubts.append(could_be_a_scan(name, longest(folder), length))
    return not any(doubts) and (bool(doubts) or not others)


@lru_cache(2**16)
def _rest_of_role_name(folder_name: str) -> frozenset[str] | None:
    """Return what a folder's name says of a sample. None if it has no word for flats or darks."""
    name = read_name(_folder_tokens(folder_name))
    return name.others if name.role or name.is_general else None


@lru_cache(2**16)
def _sample_in(folder_name: str) -> frozenset[str]:
    return sample_of(_folder_tokens(folder_name))


def _folder_tokens(name: str) -> Tokens:
    return tokens_of(PETRA_FOLDERS.get(name, name))


def _petra_folder(folder: Path) -> Path | None:
    return next((own for own in folder.parents[: MAX_DEPTH - 1] if own.name in PETRA_FOLDERS), None)


def _has_settings(folders: Listings, folder: Path) -> bool:
    names = filter(side_files.ANY_SCANNER.fullmatch, folders.listing(folder)[0])
    return any(side_files.is_settings(folder / name) for name in names)
