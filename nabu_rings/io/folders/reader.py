"""The base class of readers of image files: one file, a pattern, or a whole folder."""

import itertools
import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from ...errors import InputError, flag
from .. import guesses, record, side_files
from ..frames import Frames, Images
from ..guesses import MIN_SERIES_FILES, read_name, tokens_of
from ..messages import note, warn
from ..paths import files_at
from ..planes import header_values
from ..reader import Reader, Wanted
from ..scan import Scan, Series, usual
from .grouping import ImageFolders, Offer, best_offers, homes_of
from .series import FileSeries, group_by_numbers

PACKED_IMAGES = re.compile(r".+\.(fits?|fts|edf|tiff?)\.(gz|bz2|xz|zst)", re.IGNORECASE)
MAX_NOTED = 5


class FolderReader(Reader):
    """A subclass sets `suffixes`, and implements `accepts` for one file and `open_images`."""

    def open_images(self, files: list[Path]) -> Images:
        """Check the files, and return all their images in this order."""
        raise NotImplementedError

    def with_metadata(self, scan: Scan, wanted: Wanted) -> Scan:
        """Return the scan with what the files' headers say. By default, see `Plane.header`."""
        values = header_values(scan.projections)
        exposures, currents = values.pop("exposure", None), values.pop("current", None)
        scan = scan.changed(exposures=exposures, currents=currents)
        is_sought = wanted.angles and scan.angles is None and not scan.storage.angle_list
        if is_sought and (motor := guesses.turning_motor(values)):
            note(f"the angles are taken from {motor} in the headers, as degrees")
            return replace(scan, angles=values[motor])
        return scan

    def without_spares(self, files: list[Path]) -> list[Path]:
        """Return the files of a folder, without those that others stand in for."""
        return files

    def numbers_of(self, series: FileSeries) -> np.ndarray:
        """Return the number of each projection."""
        return series.numbers

    def read(self, path: Path, wanted: Wanted) -> Scan:
        folders = ImageFolders([self])
        whole, own = self._find(folders, path)
        own = replace(own, numbers=self.numbers_of(own))
        scan, is_output = self._open(path, own, wanted.layout), record.has_own_file(path)
        if path == own.files[0] and (scan.is_2d or is_output):
            return self.with_metadata(scan, wanted)
        if whole.descriptions:
            scan = _described(scan, whole, own, wanted)
            scan = replace(scan, path=folders.path_of(whole, []) if path.is_file() else path)
        elif scan.timeline.numbers is not None:
            splits = (side_files.read_log(log, scan) for log in folders.logs(whole))
            scan = next(filter(None, splits), scan)
        used: list[Path] = []
        for role in (role for role in wanted.roles if not getattr(scan, role)):
            offers = [own for own in folders.references(whole, role) if _serves(own.series, scan)]
            scan = scan.changed(**{role: self._in_time(offers, scan, own.kind)})
            for offer, series in itertools.product(offers, getattr(scan, role)):
                if (first := offer.series.files[0]) in series.frames.images.files:
                    lengths = offer.series.length, whole.length
                    guesses.refuse_a_scan_as(offer.decisive, first, series.frames, lengths)
            if offers:
                note(f"the {role} are files like {_label(offers[0].series, whole)}")
            used += [file for offer in offers for file in offer.series.files]
        if scan.timeline.numbers is not None and scan.shape[0] == len(own.files):
            scan = _with_gaps(scan, own, used)
        if len(own.files) == len(whole.files) and not path.is_file():
            scan = scan.changed(angle_list=folders.angle_list(whole, used))
        is_known = wanted.layout or whole.descriptions or scan.flats or is_output
        if scan.layout == "projections" and not is_known:
            guesses.refuse_sinograms_as_frames(scan)
        if not path.is_file():
            _note_unused(scan, folders, whole, {*used, *whole.files}, wanted)
        return self.with_metadata(scan, wanted)

    def references(self, path: Path, dataset: str | None, role: str, scan: Scan) -> list[Series]:
        """Read the images at `path`. If a folder holds several kinds, their names must tell."""
        own = FileSeries.of([*scan.projections.images.files] or [scan.path])
        folders = ImageFolders([self])
        if path.is_dir():
            offers = list(folders.offers_below(path, own.tokens))
            named = best_offers([offer for offer in offers if offer.decisive.role == role], role)
            offers = named or (offers if len({o.decisive.role for o in offers}) == 1 else [])
        else:
            found = folders.series_among(files_at(path))
            found = [FileSeries.of([path])] if path.is_file() else found
            offers = [Offer(s, read_name(tokens_of(s.folder.name)), s.name) for s in found]
        if not offers:
            raise InputError(f"no {self.name} {role} were found at {path}")
        return self._in_time(offers, scan, "" if scan.timeline.numbers is None else own.kind)

    def _find(self, folders: ImageFolders, path: Path) -> tuple[FileSeries, FileSeries]:
        """Return the series of projections at `path`, and those of its files that are meant."""
        is_image = path.is_file() and not side_files.is_settings(path)
        if not (series := FileSeries.of([path], self) if is_image else folders.only_scan(path)):
            if path.is_file():
                raise InputError(f"the projections that {path} describes are not beside it")
            if packed := next(filter(PACKED_IMAGES.fullmatch, folders.listing(path)[0]), None):
                raise InputError(f"{path} holds packed images, such as {packed}: unpack them")
            hint = ": for those named as flats or darks, give a pattern in quotes"
            hint *= any(map(folders.series_in, folders.walk(path)))
            raise InputError(f"{path} holds no {self.name} projections{hint}")
        # A pattern may pick only some files of the series.
        for folder in [] if path.exists() else [series.folder, series.folder.parent]:
            for whole in folders.scans_in(folder):
                if whole.kind and set(series.files) <= set(whole.files):
                    return whole, whole.only(series.files)
        return series, series

    def _open(self, path: Path, series: FileSeries, layout: str | None) -> Scan:
        images, chosen = self.open_images(files := series.in_order()), layout
        if len(files) > 1 and series.kind != "counter":
            note(f"the files are put in order from {files[0].name} to {files[-1].name}")
        if len(files) > 1 and layout is None:
            chosen = "sinograms" if guesses.SINOGRAMS & set(series.tokens) else "projections"
            if chosen == "sinograms":
                note(f"files like {files[0].name} are taken as sinograms")
        is_2d = images.shape[0] == 1 and path == files[0]
        scan = Scan.of(path, self.formats[0], images, chosen, is_2d)
        if 1 < len(files) < images.shape[0] and not layout:
            guesses.refuse_separate_stacks(scan, series.first_shape[0])
        if chosen == "projections" and len(files) == images.shape[0] > 1:
            return scan.changed(numbers=series.numbers, angles=side_files.ornl_angles(files))
        return scan

    def _in_time(self, offers: list[Offer], scan: Scan, kind: str) -> list[Series]:
        """Place flats or darks in time, by words such as "before", or else by their numbers."""
        by_time: dict[int, list[Path]] = {-1: [], 0: [], 1: []}
        for offer in offers:
            by_time[offer.name.when or offer.folder_name.when] += offer.series.files
        early, unmarked, late = by_time.values()
        groups = group_by_numbers(unmarked, scan, kind) if unmarked else []
        if early or late:  # unmarked ones were taken at the other end, or else half way
            between = unmarked if early and late else []
            early, late = early or unmarked, late or unmarked
            first, last = scan.spread([len(early), len(late)])
            groups = [(early, first), (between, float(np.median(scan.positions))), (late, last)]
        all_series = []
        for files, at in filter(lambda group: group[0], groups):
            values = header_values(frames := Frames.whole(self.open_images(files)))
            doses = (usual(values.get(name)) for name in ("exposure", "current"))
            all_series.append(Series(frames, at, *doses))
        return all_series


def _fits(series: FileSeries, scan: Scan) -> bool:
    """Return whether the first file of a series has images of the projections' size."""
    return series.first_shape[1:] == scan.projections.images.shape[1:]


def _serves(series: FileSeries, scan: Scan) -> bool:
    """Flats of another size are an error in the scan's own folder. Elsewhere they are another's."""
    return series.folder.is_relative_to(scan.path) or _fits(series, scan)


def _label(series: FileSeries, beside: FileSeries) -> str:
    first = series.files[0]
    return first.name if series.folder == beside.folder else f"{series.folder.name}/{first.name}"


def _note_unused(
    scan: Scan, folders: ImageFolders, series: FileSeries, used: set[Path], wanted: Wanted
) -> None:
    """Name the other images of the same size. Refuse any that may be the scan's only flats."""
    is_folder = scan.path.is_dir()
    places = folders.walk(scan.path) if is_folder else [series.folder]
    # Beside raw/, or beside the darks, a folder may hold the flats under another name.
    has_darks_beside = any(not file.is_relative_to(series.folder) for file in used)
    if not scan.flats and (has_darks_beside or len(homes_of(series.folder)) > 1):
        beside = folders.subfolders(series.folder.parent)[: 4 * MAX_NOTED]
        places = [*dict.fromkeys(places + beside)]
    unused = [s for place in places for s in folders.series_in(place) if s.files[0] not in used]
    for other in [own for own in unused[: 4 * MAX_NOTED] if _fits(own, scan)][:MAX_NOTED]:
        name = read_name(tokens_of(label := _label(other, series)), series.tokens)
        # A short series in a folder of its own may be flats under a name that is not known.
        is_short = MIN_SERIES_FILES <= len(other.files) <= len(series.files) / 2
        is_unknown = is_short and other.folder != series.folder and not other.is_slices
        role = name.role or "flats"
        is_lacking = getattr(wanted, role) and not getattr(scan, role) and not series.descriptions
        if is_folder and is_lacking and (name.is_sure or is_unknown):
            raise InputError(
                f"{scan.path} has no {role}, unless they are the files like {other.files[0]}: name"
                f" those with {flag(role)}, or give {flag(role, 'none')}"
            )
        count = f"{len(other.files)} files like " if len(other.files) > 1 else ""
        note(f"not used, though of the same size: {count}{label}")


def _with_gaps(scan: Scan, series: FileSeries, references: list[Path]) -> Scan:
    """Count the files that are missing, so that each frame keeps its angle."""
    if (n_missing := scan.timeline.n_missing) is None:
        n_missing = series.count_missing(references)
    if len(gaps := np.flatnonzero(np.diff(n_missing))):
        before, after = series.numbers[gaps[0] : gaps[0] + 2]
        others = f", and {len(gaps) - 1} more times" if len(gaps) > 1 else ""
        jump = f"the file numbers jump from {before:.12g} to {after:.12g}{others}"
        warn(f"{jump}: {n_missing[-1] - n_missing[0]} frames are missing")
    return scan.changed(n_missing=n_missing)


def _described(scan: Scan, whole: FileSeries, picked: FileSeries, wanted: Wanted) -> Scan:
    """Return the scan with what a scanner's settings say. Refuse if they are another scan's."""
    own, lowest = whole.descriptions[0], whole.numbers[0]
    count, first = int(own.size("count") or 0), min(own.scanner.first_number, lowest)
    first = lowest if lowest == 1 and len(whole.files) == count else first  # older software's way
    if not any(whole.files[0].name.lower().startswith(p.name.lower()) for p in own.prefixes):
        # The frames were renamed. The last may repeat the first, to close the turn.
        first, names = lowest, {each.prefixes[0] for each in whole.descriptions}
        if len(whole.files) - count not in (0, 1) or len(names) > 1:
            if not scan.path.exists():
                return scan
            raise InputError(
                f"{own.path} is for {count} files like {own.prefixes[0].name}, but beside it are"
                f" {len(whole.files)} like {whole.files[0].name}: to read those without it, name"
                " them with a pattern in quotes"
            )
    note(f"the angles and the geometry are taken from {own.path.name}")
    if scan.layout == "projections" and scan.shape[0] == len(picked.files):
        scan = scan.numbered(picked.numbers, (picked.numbers - first).astype(int), count)
        scan = replace(scan, angles=own.angles(scan.steps) if wanted.angles else None)
    if scan.angles is None and wanted.angles:
        warn(f"{own.path.name} states no angles: give {flag('angles')}")
    scan = scan.changed(format=own.scanner.format, expects_intensity=True, **own.quantities())
    return scan.also_from(*(file for each in whole.descriptions for file in each.files))
