"""The base class of readers of image files: one file, a pattern, or a whole folder."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from ...errors import InputError, flag
from .. import guesses, record, side_files
from ..frames import UNSTATED, Frames, Images
from ..reader import Reader, Wanted
from ..scan import Scan, Series, Storage, Timeline, split_into_series
from .grouping import (
    MIN_SERIES_FILES,
    PACKED_IMAGES,
    ROLES,
    FileSeries,
    ImageFolders,
    Offer,
    best_offers,
    listing,
    matches,
)
from .numbering import Numbering, count_missing, group_by_numbers, in_order

MAX_NOTED = 5


class FolderReader(Reader):
    """A subclass sets `suffixes`, and implements `accepts` for one file and `open_images`."""

    def open_images(self, files: list[Path]) -> Images:
        """Check the files, and return all their images in this order."""
        raise NotImplementedError

    def without_spares(self, files: list[Path]) -> list[Path]:
        """Return the files of a folder, without those that others stand in for."""
        return files

    def with_metadata(self, scan: Scan, wanted: Wanted) -> Scan:
        """Return the scan with what the files' headers say, such as the pixel size."""
        return scan

    def open_series(self, files: list[Path], position: float | None) -> Series:
        """Open flats or darks."""
        return Series(Frames.whole(self.open_images(files)), position)

    def numbers_of(self, numbering: Numbering) -> np.ndarray:
        """Return the number of each projection."""
        return numbering.numbers

    def read(self, path: Path, wanted: Wanted) -> Scan:
        folders = ImageFolders([self])
        series, whole = self._find(folders, path)
        numbering = series.numbering or in_order(series.files)
        numbering = replace(numbering, numbers=self.numbers_of(numbering))
        scan = self._open(path, series, numbering, wanted.layout)
        if whole and whole.descriptions:
            scan = _described(scan, whole, numbering, wanted)
            if path.is_file():
                scan = replace(scan, path=folders.path_of(series))
        elif scan.timeline.numbers is not None:
            logs = (side_files.read_log(log, numbering.numbers) for log in folders.logs(series))
            scan = _split_by(log, scan) if (log := next(filter(None, logs), None)) else scan

        offers: dict[str, list[Offer]] = {role: [] for role in ROLES}
        for role in ROLES if whole and not scan.is_2d else []:
            if getattr(wanted, role) and not getattr(scan, role):
                found = folders.references(whole or series, role)
                offers[role] = [o for o in found if self._serves(o.series, scan)]
            if offers[role]:
                label = _label(offers[role][0].series, series)
                scan = replace(scan, **{role: self._in_time(offers[role], numbering, scan)})
                scan = scan.noting(f"the {role} are files like {label}")
        used = [file for role in ROLES for offer in offers[role] for file in offer.series.files]
        if scan.timeline.numbers is not None and scan.shape[0] == len(series.files):
            scan = _with_gaps(scan, numbering, used)
        if whole and len(whole.files) == len(series.files) > 1:
            angle_list = folders.angle_list(whole, offers["flats"])
            scan = replace(scan, storage=replace(scan.storage, angle_list=angle_list))
        if not path.is_file():
            scan = self._noting_unused(scan, folders, series, {*used, *series.files}, wanted)
        return self.with_metadata(scan, wanted)

    def read_references(
        self, path: Path, dataset: str | None, role: str, scan: Scan
    ) -> list[Series]:
        """Read the images at `path`. If a folder holds several kinds, their names must tell."""
        files, folders = scan.projections.images.files, ImageFolders([self])
        sample = FileSeries(list(files) or [scan.path], self, None).tokens
        if path.is_dir():
            offers = list(folders.offers_below(path, sample))
            named = best_offers([o for o in offers if o.decisive.role == role], role)
            is_mixed = len({offer.decisive.role for offer in offers}) > 1
            offers = named or ([] if is_mixed else offers)
        else:
            own = [path] if path.is_file() else matches(path, self.suffixes)
            offers = [
                Offer(s, guesses.read_name(guesses.tokens_of(s.folder.name)), s.name)
                for s in folders.split(own, self)
            ]
        if not offers:
            raise InputError(f"no {self.name} {role} were found at {path}")
        is_by_file = len(files) > 1 and scan.timeline.numbers is not None
        numbering = in_order(list(files)) if is_by_file else Numbering([], np.zeros(0), "other")
        return self._in_time(offers, numbering, scan)

    def _find(self, folders: ImageFolders, path: Path) -> tuple[FileSeries, FileSeries | None]:
        """Return the projections at `path`, and the whole series that may have flats."""
        if path.is_file() and side_files.is_settings(path):
            found = folders.described_by(path)
            if len(found) > 1:
                names = ", ".join(part.descriptions[0].path.name for part in found)
                raise InputError(
                    f"{path} is for {len(found)} connected scans: name one of {names}, or correct"
                    f" them all with {flag('like_input', True)}"
                )
            if not found:
                raise InputError(f"the projections that {path} describes are not beside it")
            return found[0], found[0]
        if path.is_file():
            series = FileSeries.of([path], self)
            return series, None if record.has_own_file(path) else series
        if (series := folders.only_scan(path)) is None:
            names = listing(path)[0]
            if packed := next(filter(PACKED_IMAGES.fullmatch, names), None):
                raise InputError(f"{path} holds packed images, such as {packed}: unpack them")
            others = [
                f"{s.files[0].name} is named as {s.name.role}" for s in folders.series_in(path)
            ]
            hint = f" ({', '.join(others[:2])}): choose them with a pattern in quotes"
            raise InputError(f"{path} holds no {self.name} projections{hint if others else ''}")
        if path.is_dir():
            return series, series
        nearby = [
            own
            for folder in (series.folder, series.folder.parent)
            for own in folders.candidates_in(folder)
        ]
        whole = next((own for own in nearby if set(series.files) <= set(own.files)), series)
        if whole.descriptions and whole.numbering:
            numbers = dict(zip(whole.numbering.files, whole.numbering.numbers, strict=True))
            files = sorted(series.files, key=numbers.__getitem__)
            own = np.array([numbers[file] for file in files])
            series = replace(series, numbering=Numbering(files, own, "counter"))
        return series, whole

    def _open(
        self, path: Path, series: FileSeries, numbering: Numbering, layout: str | None
    ) -> Scan:
        images, files, notes = self.open_images(numbering.files), numbering.files, []
        if len(files) > 1 and numbering.kind != "counter":
            notes.append(f"the files are put in order from {files[0].name} to {files[-1].name}")
        if len(files) > 1 and layout is None:
            layout = "sinograms" if guesses.SINOGRAMS & set(series.tokens) else "projections"
            notes += [f"files like {files[0].name} are taken as sinograms"] * (
                layout == "sinograms"
            )
        is_2d = images.shape[0] == 1 and path == files[0]
        frames = Frames.whole(images, "sinograms" if is_2d else layout or UNSTATED)
        is_by_file = layout == "projections" and len(files) == images.shape[0] > 1
        return Scan(
            path,
            self.formats[0],
            frames,
            angles=side_files.ornl_angles(files) if is_by_file else None,
            notes=notes,
            timeline=Timeline(numbering.numbers if is_by_file else None),
            storage=Storage(is_2d=is_2d),
        )

    def _fits(self, series: FileSeries, scan: Scan) -> bool:
        """Return whether the first file of a series has images of the projections' size."""
        try:
            return self.open_images(series.files[:1]).shape[1:] == scan.projections.images.shape[1:]
        except InputError:
            return False

    def _serves(self, other: FileSeries, scan: Scan) -> bool:
        """Flats of another size are an error in the scan's own folder, and else another scan's."""
        is_inside = scan.path.is_dir() and other.folder.is_relative_to(scan.path)
        return is_inside or self._fits(other, scan)

    def _in_time(self, offers: list[Offer], numbering: Numbering, scan: Scan) -> list[Series]:
        """Place flats or darks in time, by words such as "before", or else by their numbers."""
        early, unmarked, late = (
            [
                f
                for o in offers
                if (o.name.when or o.folder_name.when) == when
                for f in o.series.files
            ]
            for when in (-1, 0, 1)
        )
        groups: list[tuple[list[Path], float | None]]
        if early or late:
            # Unmarked ones were taken at the other end, or else half way.
            early, late = early or unmarked, late or unmarked
            between = [] if unmarked in (early, late) else unmarked
            groups = [(early, scan.before(len(early))), (late, scan.after(len(late)))]
            groups.append((between, float(np.median(scan.positions))))
        else:
            groups = group_by_numbers(unmarked, numbering, scan)
        all_series = (self.open_series(files, at) for files, at in groups if files)
        return sorted(all_series, key=lambda series: series.position or 0)

    def _noting_unused(
        self, scan: Scan, folders: ImageFolders, series: FileSeries, used: set[Path], wanted: Wanted
    ) -> Scan:
        """Name the other images of the same size. Refuse any that may be its only flats."""
        places = folders.walk(scan.path) if scan.path.is_dir() else [series.folder]
        unused = [
            s for place in places for s in folders.series_in(place) if used.isdisjoint(s.files)
        ]
        for other in [s for s in unused[: 4 * MAX_NOTED] if self._fits(s, scan)][:MAX_NOTED]:
            label = _label(other, series)
            name = guesses.read_name(guesses.tokens_of(label), series.tokens)
            # A short series in a folder of its own may be flats under a name that is not known.
            is_short = MIN_SERIES_FILES <= len(other.files) <= len(series.files) / 2
            is_unknown = is_short and other.folder != series.folder and not other.is_slices
            role = name.role if name.is_sure else "flats" if is_unknown and not name.role else None
            is_lacking = role and getattr(wanted, role) and not getattr(scan, role)
            if role and is_lacking and scan.path.is_dir() and not series.descriptions:
                raise InputError(
                    f"{scan.path} has no {role}, unless they are the files like {other.files[0]}:"
                    f" name those with {flag(role)}, or give {flag(role, 'none')}"
                )
            count = f"{len(other.files)} files like " if len(other.files) > 1 else ""
            scan = scan.noting(f"not used, though of the same size: {count}{label}")
        return scan


def _label(series: FileSeries, beside: FileSeries) -> str:
    first = series.files[0]
    return first.name if series.folder == beside.folder else f"{series.folder.name}/{first.name}"


def _with_gaps(scan: Scan, numbering: Numbering, references: list[Path]) -> Scan:
    """Count the files that are missing, so that each frame keeps its angle."""
    n_missing = scan.timeline.n_missing
    n_missing = count_missing(numbering, references) if n_missing is None else n_missing
    scan = replace(scan, timeline=replace(scan.timeline, n_missing=n_missing))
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
    own, n_files = whole.descriptions[0], len(whole.files)
    count, numbers = int(own.size("count") or 0), numbering.numbers
    first = min(own.scanner.first_number, int((whole.numbering or numbering).numbers[0]))
    if not any(whole.files[0].name.lower().startswith(p.name.lower()) for p in own.prefixes):
        # The frames were renamed. The last may repeat the first, to close the turn.
        if n_files - count not in (0, 1) or len(whole.descriptions) > 1 + own.is_named_as_frames:
            if not scan.path.is_dir() and not scan.path.is_file():
                return scan
            raise InputError(
                f"{own.path} is for {count} files like {own.prefixes[0].name}, but beside it are"
                f" {n_files} like {whole.files[0].name}: to read those without it, name them with a"
                " pattern in quotes"
            )
        first = int((whole.numbering or numbering).numbers[0])
    notes = [*scan.notes, f"the angles and the geometry are taken from {own.path.name}"]
    angles = own.angles(numbers - first, notes) if wanted.angles else None
    n_missing = (numbers - first - np.arange(len(numbers))).astype(int)
    scan = replace(scan, format=own.scanner.format, angles=angles, notes=notes, **own.quantities())
    scan = replace(scan, timeline=Timeline(scan.timeline.numbers, n_missing, n_planned=count))
    if angles is None and wanted.angles:
        scan = scan.noting(warning=f"{own.path.name} states no angles: give {flag('angles')}")
    files = (path for each in whole.descriptions for path in (each.path, *each.angle_lists()))
    return replace(scan, expects_intensity=True).also_from(*files)
