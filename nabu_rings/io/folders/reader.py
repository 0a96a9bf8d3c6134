"""The base class of readers of image files: one file, a pattern, or a whole folder."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from ...errors import InputError, flag
from .. import guesses, record, side_files
from ..frames import UNSTATED, Frames, Images
from ..guesses import read_name, tokens_of
from ..planes import header_values
from ..reader import Reader, Wanted
from ..scan import Scan, Series, Storage, Timeline, split_into_series, usual
from .grouping import ImageFolders
from .numbering import Numbering, count_missing, group_by_numbers, in_order
from .references import ROLES, Offer, best_offers, find_references, homes_of, offers_below
from .series import MIN_SERIES_FILES, FileSeries, matches, series_of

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
        if scan.angles is not None or scan.storage.angle_list or not wanted.angles:
            return scan
        turning = {name: own for name, own in values.items() if np.ptp(own) >= guesses.MIN_ROTATION}
        if len(best := guesses.likeliest_rotations(turning)) == 1:
            note = f"the angles are taken from {best[0]} in the headers, as degrees"
            return replace(scan, angles=turning[best[0]]).noting(note)
        doubt = f"the angles could be {' or '.join(best)} in the headers, and are left unknown"
        return scan.noting(warning=f"{doubt}: give {flag('angles')}" if best else "")

    def without_spares(self, files: list[Path]) -> list[Path]:
        """Return the files of a folder, without those that others stand in for."""
        return files

    def numbers_of(self, numbering: Numbering) -> np.ndarray:
        """Return the number of each projection."""
        return numbering.numbers

    def read(self, path: Path, wanted: Wanted) -> Scan:
        folders = ImageFolders([self])
        whole, numbering = self._find(folders, path)
        numbering = replace(numbering, numbers=self.numbers_of(numbering))
        scan = self._open(path, whole, numbering, wanted.layout)
        if 1 < len(numbering.files) < scan.projections.images.shape[0] and not wanted.layout:
            guesses.refuse_separate_stacks(scan, (whole.first_shape or [0])[0])
        if path == whole.files[0] and (scan.is_2d or record.has_own_file(path)):
            return self.with_metadata(scan, wanted)
        if whole.descriptions:
            scan = _described(scan, whole, numbering, wanted)
            scan = replace(scan, path=folders.path_of(whole, []) if path.is_file() else path)
        elif scan.timeline.numbers is not None:
            logs = (side_files.read_log(log, numbering.numbers) for log in folders.logs(whole))
            scan = _split_by(log, scan) if (log := next(filter(None, logs), None)) else scan

        used: list[Path] = []
        for role in ROLES:
            is_sought = getattr(wanted, role) and not getattr(scan, role)
            offers = find_references(folders, whole, role) if is_sought else []
            offers = [o for o in offers if _serves(o.series, scan)]
            if offers:
                scan = scan.changed(**{role: self._in_time(offers, numbering, scan)})
                for own in getattr(scan, role):
                    first = own.frames.images.files[0]
                    guesses.refuse_turning(role, offers[0].decisive, own.frames, first)
                scan = scan.noting(f"the {role} are files like {_label(offers[0].series, whole)}")
                used += [file for offer in offers for file in offer.series.files]
        if scan.timeline.numbers is not None and scan.shape[0] == len(numbering.files):
            scan = _with_gaps(scan, numbering, used)
        if len(numbering.files) == len(whole.files) and not path.is_file():
            scan = scan.changed(angle_list=folders.angle_list(whole, used))
        is_known = wanted.layout or whole.descriptions or scan.flats or record.has_own_file(path)
        if scan.layout == "projections" and not is_known:
            guesses.refuse_sinograms_as_frames(scan)
        if not path.is_file():
            scan = _noting_unused(scan, folders, whole, {*used, *whole.files}, wanted)
        return self.with_metadata(scan, wanted)

    def read_references(
        self, path: Path, dataset: str | None, role: str, scan: Scan
    ) -> list[Series]:
        """Read the images at `path`. If a folder holds several kinds, their names must tell."""
        files = list(scan.projections.images.files)
        if path.is_dir():
            sample = FileSeries(files or [scan.path], self).tokens
            offers = list(offers_below(ImageFolders([self]), path, sample))
            named = best_offers([offer for offer in offers if offer.decisive.role == role], role)
            offers = named or (offers if len({o.decisive.role for o in offers}) == 1 else [])
        else:
            found = series_of([path] if path.is_file() else matches(path, self.suffixes), self)
            offers = [Offer(own, read_name(tokens_of(own.folder.name)), own.name) for own in found]
        if not offers:
            raise InputError(f"no {self.name} {role} were found at {path}")
        is_by_file = len(files) > 1 and scan.timeline.numbers is not None
        numbering = in_order(files) if is_by_file else Numbering([], np.zeros(0), "other")
        return self._in_time(offers, numbering, scan)

    def _find(self, folders: ImageFolders, path: Path) -> tuple[FileSeries, Numbering]:
        """Return the series of projections at `path`, and the order of the files to be read.

        A pattern may pick only some files of the series.
        """
        if not side_files.is_settings(path):
            series = FileSeries.of([path], self) if path.is_file() else folders.only_scan(path)
        elif len(parts := folders.described_by(path)) == 1:
            series = parts[0]
        elif parts:
            names = ", ".join(part.descriptions[0].path.name for part in parts)
            raise InputError(
                f"{path} is for connected scans: name one of {names}, or correct them all with"
                f" {flag('like_input', True)}"
            )
        else:
            raise InputError(f"the projections that {path} describes are not beside it")
        if series is None:
            if packed := next(filter(PACKED_IMAGES.fullmatch, folders.listing(path)[0]), None):
                raise InputError(f"{path} holds packed images, such as {packed}: unpack them")
            hint = ": for those named as flats or darks, give a pattern in quotes"
            raise InputError(
                f"{path} holds no {self.name} projections{hint * bool(folders.series_in(path))}"
            )
        picked = set(series.files)
        for folder in [] if path.exists() else [series.folder, series.folder.parent]:
            for whole in folders.candidates_in(folder):
                if whole.numbering and picked <= set(whole.files):
                    is_picked = [file in picked for file in whole.numbering.files]
                    files = [file for file in whole.numbering.files if file in picked]
                    return whole, Numbering(
                        files, whole.numbering.numbers[is_picked], whole.numbering.kind
                    )
        return series, series.numbering or in_order(series.files)

    def _open(
        self, path: Path, series: FileSeries, numbering: Numbering, layout: str | None
    ) -> Scan:
        images, files, notes = self.open_images(numbering.files), numbering.files, []
        if len(files) > 1 and numbering.kind != "counter":
            notes.append(f"the files are put in order from {files[0].name} to {files[-1].name}")
        if len(files) > 1 and layout is None:
            layout = "sinograms" if guesses.SINOGRAMS & set(series.tokens) else "projections"
            if layout == "sinograms":
                notes.append(f"files like {files[0].name} are taken as sinograms")
        is_2d = images.shape[0] == 1 and path == files[0]
        is_by_file = layout == "projections" and len(files) == images.shape[0] > 1
        return Scan(
            path,
            self.formats[0],
            Frames.whole(images, "sinograms" if is_2d else layout or UNSTATED),
            angles=side_files.ornl_angles(files) if is_by_file else None,
            notes=notes,
            timeline=Timeline(numbering.numbers if is_by_file else None),
            storage=Storage(is_2d=is_2d),
        )

    def _in_time(self, offers: list[Offer], numbering: Numbering, scan: Scan) -> list[Series]:
        """Place flats or darks in time, by words such as "before", or else by their numbers."""
        by_time: dict[int, list[Path]] = {-1: [], 0: [], 1: []}
        for offer in offers:
            by_time[offer.name.when or offer.folder_name.when] += offer.series.files
        early, unmarked, late = by_time.values()
        groups: list[tuple[list[Path], float | None]]
        if early or late:
            # Unmarked ones were taken at the other end, or else half way.
            early, late = early or unmarked, late or unmarked
            between = [] if unmarked in (early, late) else unmarked
            groups = [(early, scan.before(len(early))), (late, scan.after(len(late)))]
            groups.append((between, float(np.median(scan.positions))))
        else:
            groups = group_by_numbers(unmarked, numbering, scan)
        all_series = []
        for files, at in filter(lambda group: group[0], groups):
            values = header_values(frames := Frames.whole(self.open_images(files)))
            doses = (usual(values.get(name)) for name in ("exposure", "current"))
            all_series.append(Series(frames, at, *doses))
        return sorted(all_series, key=lambda series: series.position or 0)


def _fits(series: FileSeries, scan: Scan) -> bool:
    """Return whether the first file of a series has images of the projections' size."""
    return (series.first_shape or ())[1:] == scan.projections.images.shape[1:]


def _serves(series: FileSeries, scan: Scan) -> bool:
    """Flats of another size are an error in the scan's own folder. Elsewhere they are another's."""
    return series.folder.is_relative_to(scan.path) or _fits(series, scan)


def _label(series: FileSeries, beside: FileSeries) -> str:
    first = series.files[0]
    return first.name if series.folder == beside.folder else f"{series.folder.name}/{first.name}"


def _noting_unused(
    scan: Scan, folders: ImageFolders, series: FileSeries, used: set[Path], wanted: Wanted
) -> Scan:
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
        scan = scan.noting(f"not used, though of the same size: {count}{label}")
    return scan


def _with_gaps(scan: Scan, numbering: Numbering, references: list[Path]) -> Scan:
    """Count the files that are missing, so that each frame keeps its angle."""
    n_missing = scan.timeline.n_missing
    n_missing = count_missing(numbering, references) if n_missing is None else n_missing
    scan = scan.changed(n_missing=n_missing)
    if not len(gaps := np.flatnonzero(np.diff(n_missing))):
        return scan
    before, after = numbering.numbers[gaps[0] : gaps[0] + 2]
    others = f", and {len(gaps) - 1} more times" if len(gaps) > 1 else ""
    jump = f"the file numbers jump from {before:.12g} to {after:.12g}{others}"
    return scan.noting(warning=f"{jump}: {n_missing[-1] - n_missing[0]} frames are missing")


def _split_by(log: side_files.Log, scan: Scan) -> Scan:
    frames, numbers, is_own = scan.projections, scan.positions, log.roles == "projections"
    flats, darks = (
        split_into_series(frames[log.roles == role], numbers[log.roles == role], numbers[is_own])
        for role in ROLES
    )
    scan = replace(scan.select(is_own), flats=flats, darks=darks, angles=log.angles)
    scan = replace(scan, pixel_size=log.pixel_size, energy=log.energy).also_from(log.path)
    return scan.noting(f"{log.path.name} says which files are darks, flats and projections")


def _described(scan: Scan, whole: FileSeries, numbering: Numbering, wanted: Wanted) -> Scan:
    """Return the scan with what a scanner's settings say. Refuse if they are another scan's."""
    own, numbers = whole.descriptions[0], numbering.numbers
    lowest = (whole.numbering or numbering).numbers[0]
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
    notes = [*scan.notes, f"the angles and the geometry are taken from {own.path.name}"]
    steps = (numbers - first).astype(int)
    angles = own.angles(steps, notes) if wanted.angles else None
    timeline = Timeline(numbers, steps - np.arange(len(steps)), n_planned=count)
    scan = replace(scan, format=own.scanner.format, expects_intensity=True, notes=notes)
    if scan.layout == "projections" and scan.shape[0] == len(steps):
        scan = replace(scan, angles=angles, timeline=timeline)
    if scan.angles is None and wanted.angles:
        scan = scan.noting(warning=f"{own.path.name} states no angles: give {flag('angles')}")
    scan = scan.changed(**own.quantities())
    return scan.also_from(*(file for each in whole.descriptions for file in each.files))
