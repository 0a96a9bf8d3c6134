"""`open_scan`: what the reader finds, the record of an output, the user's choices, the guesses."""

import math
import os
import re
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from .. import validation
from ..errors import InputError, OptionError, flag
from ..validation import LAYOUTS
from . import formats, guesses, record, side_files
from .angle_lists import read_angle_list
from .frames import UNSTATED, ArrayImages, Frames, check_size
from .reader import Wanted
from .scan import Scan, Series, Storage, usual
from .units import checked_pixel_size

# A path, ``"file.h5::/dataset"``, ``"A:B"``, ``"none"``, a number or an array.
Source: TypeAlias = Any

_NUMBER = r"\s*([-+]?(?:\d+\.?\d*|\.\d+))\s*°?\s*"
ANGLE_RANGE = re.compile(rf"{_NUMBER}:{_NUMBER}(:\s*inclusive\s*)?", re.IGNORECASE)
FRAME_RANGE = re.compile(r"(\d+):(\d+)")
ROLES = ("flats", "darks")


def open_scan(
    path: str | os.PathLike[str] | np.ndarray,
    *,
    dataset: str | None = None,
    layout: str | None = None,
    flats: Source = None,
    darks: Source = None,
    angles: Source = None,
    pixel_size: str | float | None = None,
) -> Scan:
    """Find the projections, flats, darks and angles of a scan, and check that all can be read.

    Parameters
    ----------
    path
        An HDF5 file (NXtomo, DXchange, a nabu sinogram dump or plain), a TIFF file, a folder of
        numbered TIFFs, or a pattern such as ``"scan/proj_*.tif"``. Also FITS, EDF, Zarr, ``.npy``,
        the scans of laboratory scanners, and a NumPy array.
    dataset
        The dataset or entry to use, if the HDF5 file holds several.
    layout
        ``"sinograms"`` or ``"projections"``, if the file does not say.
    flats, darks
        In place of the file's own: a TIFF file, folder or pattern; an HDF5 file, or
        ``"file.h5::/dataset"``; ``"A:B"`` for those frames of the scan itself; an array of frames;
        a number; or ``"none"``. A list of these gives several series, in the order of time.
    angles
        In place of the file's own: a text file, or ``"table.csv::column"``; an HDF5 file, or
        ``"file.h5::/dataset"``; ``"0:180"`` for even steps that stop one step before 180 degrees,
        or ``"0:180:inclusive"``; an array in degrees; or ``"none"``.
    pixel_size
        At the sample, in place of the file's own: a text such as ``"1.2um"``, or metres.

    Raises
    ------
    InputError
        If a file is missing, damaged or ambiguous. The message names it.

    Examples
    --------
    >>> scan = open_scan("scan.nx")                   # doctest: +SKIP
    >>> sinogram = scan.read(100, 101)[:, 0]          # doctest: +SKIP
    """
    layout = None if layout is None else validation.one_of("layout", layout, LAYOUTS)
    metres = None if pixel_size is None else checked_pixel_size(pixel_size)
    choices = {"flats": flats, "darks": darks, "angles": angles, "layout": layout}
    choices["pixel_size"] = metres
    given = {name: value for name, value in choices.items() if value is not None}
    scan = _read(path, Wanted(dataset, layout, angles is None, flats is None, darks is None))

    scan = scan.changed(overridden=frozenset(given), pixel_size=metres or scan.pixel_size)
    scan = _with_references(scan, {role: given[role] for role in ROLES if role in given})
    angle_range = ANGLE_RANGE.fullmatch(angles) if isinstance(angles, str) else None
    if angles is not None:
        scan = _with_angles(scan, "none" if angle_range else angles)
    elif scan.angles is None and (beside := scan.storage.angle_list):
        scan = _with_angles(scan.noting(f"the angles are taken from {beside.name}"), beside)

    if scan.layout == UNSTATED:
        scan = guesses.with_layout(scan)
    for frames in scan.all_frames:
        check_size(frames.shape, scan.path)
    if getattr(scan.projections.images, "has_holes", False):
        raise InputError(f"{scan.path} is damaged: some of its frames lack chunks that others have")
    scan = replace(scan, flats=_fitted(scan, "flats"), darks=_fitted(scan, "darks"))
    guesses.refuse_unmarked(scan, [role for role in ROLES if _may_be_unmarked(scan, role, given)])
    if flats is None:
        scan = guesses.with_flats_split(scan)
    if angle_range:
        scan = _with_even_angles(scan, angle_range)
    if not scan.is_complete:
        count = f"{scan.shape[0]} of the {scan.timeline.n_planned} projections"
        scan = scan.noting(warning=f"there are {count} that its settings state")
    if scan.air_level and not scan.flats and flats is None:
        scan = replace(scan, flats=[Series(Frames.constant(scan.air_level, scan.shape[1:]))])
        scan = scan.noting(f"the flats are the stated level of air, {scan.air_level:g}")
    return _with_usable_angles(scan.with_own_angles())


def open_stack(path: str | os.PathLike[str], dataset: str | None = None) -> Scan:
    """Open images that are no scan, such as slices. Each is a row, and nothing is guessed."""
    scan = _read(path, Wanted(dataset, "sinograms", False, False, False))
    check_size(scan.shape, scan.path)
    return scan


def connected_parts(path: str | os.PathLike[str]) -> list[Path]:
    """List the parts of a connected scan, if `path` is its folder or the log of the whole."""
    place, folders = _split(path)[0], formats.image_folders()
    if place.is_dir():
        scans = [series for series in folders.candidates_in(place) if series.descriptions]
        parts = scans if scans and len(folders.parts_of(scans[0])) == len(scans) else []
    else:
        parts = folders.described_by(place) if side_files.is_settings(place) else []
    return [part.descriptions[0].path for part in parts] if len(parts) > 1 else []


def _read(source: Any, wanted: Wanted) -> Scan:
    if isinstance(source, np.ndarray):
        is_2d, images = source.ndim == 2, _array_images("a scan", source)
        frames = Frames.whole(images, "sinograms" if is_2d else wanted.layout or UNSTATED)
        return Scan(Path("array"), "array", frames, storage=Storage(is_2d=is_2d))
    path, inside = _split(source)
    reader, wanted = formats.find_reader(path), replace(wanted, dataset=wanted.dataset or inside)
    if wanted.dataset and not reader.has_datasets:
        raise OptionError(f"{path} is {reader.name}, which has no datasets to choose from")
    return _with_record(reader.read(path, wanted), wanted.layout)


def _with_record(scan: Scan, layout: str | None) -> Scan:
    """If the scan is an output, take from its record what its own format cannot hold."""
    if (made := record.read(scan.path)) is None:
        return scan
    scan = scan.also_from(made.file)
    if made.dataset != (scan.dataset or ""):
        return scan
    scan = scan.stored_as(scan.layout if layout else made.layout)
    fits = scan.angles is None and made.angles is not None and len(made.angles) == scan.shape[0]
    if made.n_missing is not None and len(made.n_missing) == scan.shape[0]:
        scan = scan.changed(n_missing=made.n_missing)
    scan = scan.changed(n_planned=int(made.items.get("n_planned", scan.timeline.n_planned)))
    is_scaled = made.data_kind == "counts" and not scan.flats and scan.dtype.kind == "u"
    return scan.noting(f"its rings were already removed once, with {made.method}").changed(
        data_kind=made.data_kind or scan.data_kind,
        air_level=(is_scaled and made.air_level) or scan.air_level,
        angles=made.angles if fits else scan.angles,
        **made.quantities,
    )


def _split(source: Any) -> tuple[Path, str | None]:
    """Return the file and the dataset of ``file::/dataset``."""
    if not isinstance(source, str | os.PathLike) or not os.fspath(source):
        raise OptionError(f"a path was expected, not {source!r}")
    name, inside = os.path.expanduser(source), ""
    if not os.path.exists(name):
        name, _, inside = name.partition("::")
    path = Path(name).absolute()
    if ".." in path.parts:  # flats are sought in the folders above it
        path = path.resolve() if path.name == ".." else path.parent.resolve() / path.name
    return path, inside or None


def _is_none(source: Source) -> bool:
    return isinstance(source, str) and source.lower() == "none"


def _array_images(what: str, array: np.ndarray) -> ArrayImages:
    if array.ndim not in (2, 3) or array.dtype.kind not in "fiu" or not array.size:
        raise InputError(f"{what} must be a 2-D or 3-D array of numbers, not {array.shape}")
    return ArrayImages(array if array.ndim == 3 else array[None])


def _with_references(scan: Scan, given: dict[str, Source]) -> Scan:
    """Replace the scan's own flats and darks by those that the user gave."""
    taken = np.zeros(0, int)
    for role, sources in given.items():
        by_source = []
        for source in sources if isinstance(sources, list | tuple) else [sources]:
            scan, found = _references(scan, source, role)
            taken = np.concatenate([taken, *(_own_frames(series, scan) for series in found)])
            if len(taken) and np.isin(scan.projections.indices, taken).all():
                raise InputError(f"the same frames are given both as projections and as {role}")
            by_source.append(found)
        notes = [note for note in scan.notes if not note.startswith(f"the {role} are ")]
        scan = scan.changed(notes=notes, **{role: _in_time(by_source, scan)})
    return scan.select(~np.isin(scan.projections.indices, taken)) if len(taken) else scan


def _references(scan: Scan, source: Source, role: str) -> tuple[Scan, list[Series]]:
    """Return the series of one source, and the scan with what that source tells of it."""
    if _is_none(source):
        return scan, []
    if isinstance(source, Real):
        value = validation.between(role, source, -1e30, 1e30)
        return scan, [Series(Frames.constant(value, (1, 1)))]
    if isinstance(source, np.ndarray):
        return scan, [Series(Frames.whole(_array_images(role, source)))]
    if isinstance(source, str) and (match := FRAME_RANGE.fullmatch(source)):
        scan = scan.stored_as("projections") if scan.layout == UNSTATED else scan
        start, stop = map(int, match.groups())
        if scan.layout != "projections" or not start < stop <= scan.shape[0]:
            accepted = f"A:B with 0 <= A < B <= {scan.shape[0]}, in a scan stored as projections"
            validation.refuse(role, accepted, source)
        own = scan.select(slice(start, stop))
        doses = usual(own.exposures), usual(own.currents)
        return scan, [Series(own.projections, float(own.positions.mean()), *doses)]
    place, inside = _split(source)
    found = formats.find_reader(place).read_references(place, inside, role, scan)
    return scan.also_from(place) if place.is_file() else scan, found


def _own_frames(series: Series, scan: Scan) -> np.ndarray:
    """Return the indices of the scan's frames that `series` also holds."""
    images, own = series.frames.images, scan.projections.images
    if images is own:
        return series.frames.indices
    if len(own.files) != own.shape[0] or scan.layout != "projections":
        return np.zeros(0, int)
    files = set(images.files)
    return np.flatnonzero([file in files for file in own.files])


def _in_time(by_source: list[list[Series]], scan: Scan) -> list[Series]:
    """Spread several sources evenly from before the scan to after it, unless they state times."""
    all_series = [series for found in by_source for series in found]
    positions = [series.position for series in all_series]
    if len(by_source) < 2 or (None not in positions and len(set(positions)) == len(positions)):
        return all_series
    first, last = (len(series.frames) for series in (all_series[0], all_series[-1]))
    places = np.linspace(scan.before(first), scan.after(last), len(all_series)).tolist()
    return [replace(series, position=at) for series, at in zip(all_series, places, strict=True)]


def _fitted(scan: Scan, role: str) -> list[Series]:
    """Check the shape of the flats or darks. Give a single number the shape of a frame."""
    frame_shape, fitted = scan.shape[1:], []
    for series in getattr(scan, role):
        frames, images = series.frames, series.frames.images
        if isinstance(images, ArrayImages) and math.prod(images.shape) == 1:
            frames = Frames.constant(images.array.item(), frame_shape)
        elif frame_shape[0] == 1 and images.shape[::2] == (1, frame_shape[1]):
            frames = Frames.whole(images, "sinograms")  # like the one sinogram: a line a frame
        elif frames.shape[1:] != frame_shape:
            where = f" in {images.files[0]}" if images.files else ""
            raise InputError(
                f"the {role}{where} have shape {frames.shape[1:]}, but the projections have shape"
                f" {frame_shape}: give others, or none, with {flag(role)}"
            )
        fitted.append(replace(series, frames=frames))
    return fitted


def _may_be_unmarked(scan: Scan, role: str, given: dict[str, Source]) -> bool:
    """Return whether frames of this role could hide among the projections."""
    stack, angles = scan.projections.images, scan.angles
    is_cut_out = any(series.frames.images is stack for series in getattr(scan, role))
    if role in given:
        return is_cut_out  # the user may have missed those at the other end
    # A stage that turns through the first and the last frames was taking projections.
    steps = np.diff([] if angles is None or "angles" in given else angles)
    turns = len(steps) and steps[0] and steps[-1]
    is_stated = scan.data_kind or scan.air_level or "image_key" in scan.storage.items
    return not (getattr(scan, role) or turns or is_stated)


def _with_angles(scan: Scan, source: Source) -> Scan:
    if _is_none(source):
        return replace(scan, angles=None)
    if isinstance(source, np.ndarray | list | tuple):
        array = np.asarray(source)
        if array.ndim != 1 or array.dtype.kind not in "fiu":
            raise InputError("angles must be a list of numbers")
        return replace(
            scan, angles=guesses.in_degrees(array.astype(float), "degrees", "the array", [])
        )
    (place, inside), notes = _split(source), list(scan.notes)
    if not place.is_file():
        raise InputError(f"the angle list {place} is missing (for even steps, write 0:180)")
    if reader := formats.accepting_reader(place):
        angles = reader.read_angles(place, inside, notes)
    else:
        angles = read_angle_list(place, inside, scan, notes)
    if angles is None:
        raise InputError(f"{place} has no angles: name their dataset as {place}::/path")
    return replace(scan, angles=angles, notes=notes).also_from(place)


def _with_usable_angles(scan: Scan) -> Scan:
    """Take angles that never change, or that lack values, as unknown. Refuse the user's."""
    angles = scan.angles
    if angles is None or (np.isfinite(angles).all() and (np.ptp(angles) or len(angles) == 1)):
        return scan
    fault = "are all the same" if np.isfinite(angles).all() else "are not all numbers"
    if "angles" in scan.storage.overridden:
        raise InputError(f"the angles given for {scan.path} {fault}: see {flag('angles')}")
    return replace(scan, angles=None).noting(f"its angles {fault}, and count as unknown")


def _with_even_angles(scan: Scan, match: re.Match[str]) -> Scan:
    """Spread the angles over all the steps of the scan, so that missing frames leave gaps."""
    start, stop = float(match[1]), float(match[2])
    if start == stop:
        validation.refuse("angles", "a range of degrees such as 0:180", match[0])
    if scan.steps[-1] - scan.steps[0] >= 2 * scan.shape[0]:
        raise InputError(
            f"the numbers of the frames of {scan.path} skip more than they count, so {match[0]} is"
            f" unclear: list each frame's angle in a file, and name that with {flag('angles')}"
        )
    angles = np.linspace(start, stop, scan.n_steps, endpoint=bool(match[3]))
    guesses.in_degrees(angles, "degrees", f"the range {match[0]}", [])  # and not radians
    note = f"the angles are {scan.n_steps} even steps from {start:g} to {angles[-1]:g} degrees"
    hint = "" if match[3] else f" ({start:g}:{stop:g}:inclusive would end at {stop:g})"
    return replace(scan, angles=angles[scan.steps]).noting(note + hint)
