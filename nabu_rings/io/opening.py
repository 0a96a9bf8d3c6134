"""`open_scan`: what the reader finds, the record of an output, the user's choices, the guesses."""

import math
import os
import re
from contextlib import suppress
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from .. import validation
from ..errors import InputError, OptionError, flag
from ..validation import LAYOUTS
from . import angle_lists, formats, guesses, record
from .frames import UNSTATED, ArrayImages, Frames, check_size
from .messages import collecting, note, warn
from .paths import split_dataset
from .reader import Wanted
from .scan import ROLES, Scan, Series
from .units import checked_pixel_size

# A path, ``"file.h5::/dataset"``, ``"A:B"``, ``"none"``, a number or an array.
Source: TypeAlias = Any

_NUMBER = r"\s*([-+]?(?:\d+\.?\d*|\.\d+))\s*°?\s*"
ANGLE_RANGE = re.compile(rf"{_NUMBER}:{_NUMBER}(:\s*inclusive\s*)?", re.IGNORECASE)
FRAME_RANGE = re.compile(r"(\d+):(\d+)")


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
    choices = dict(flats=flats, darks=darks, angles=angles, layout=layout, pixel_size=metres)
    given = {name: value for name, value in choices.items() if value is not None}
    with collecting() as (notes, warnings):
        scan = _read(path, Wanted(dataset, layout, angles is None, flats is None, darks is None))
        scan = scan.changed(overridden=frozenset(given), pixel_size=metres or scan.pixel_size)
        scan = _settled(scan, given)
    return replace(scan, notes=scan.notes + notes, warnings=scan.warnings + warnings)


def open_stack(path: str | os.PathLike[str], dataset: str | None = None) -> Scan:
    """Open images that are no scan, such as slices. Each is a row, and nothing is guessed."""
    with collecting() as (_, warnings):
        scan = _read(path, Wanted(dataset, "sinograms", False, False, False))
    check_size(scan.shape, scan.path)
    return replace(scan, warnings=warnings)


def _read(source: Any, wanted: Wanted) -> Scan:
    if isinstance(source, np.ndarray):
        images = _array_images("a scan", source)
        return Scan.of(Path("array"), "array", images, wanted.layout, source.ndim == 2)
    path, inside = split_dataset(source)
    reader, wanted = formats.find_reader(path), replace(wanted, dataset=wanted.dataset or inside)
    if wanted.dataset and not reader.has_datasets:
        raise OptionError(f"{path} is {reader.name}, which has no datasets to choose from")
    return _with_record(reader.read(path, wanted), wanted.layout)


def _with_record(scan: Scan, layout: str | None) -> Scan:
    """If the scan is an output, take from its record what its own format cannot hold."""
    if (made := record.read(scan.path)) is None:
        return scan
    scan, items = scan.also_from(made.file), made.items
    if made.dataset != (scan.dataset or ""):
        return scan
    note(f"its rings were already removed once, with {made.method}")
    scan = scan.stored_as(scan.layout if layout else items["layout"])
    found: dict[str, Any] = {name: float(items.get(name, 0)) or None for name in record.QUANTITIES}
    found["n_planned"] = int(items.get("n_planned", scan.timeline.n_planned))
    for name in ["n_missing", "angles"] if scan.angles is None else ["n_missing"]:
        if len(items.get(name, ())) == scan.shape[0]:
            found[name] = items[name]
    if (kind := items.get("data_kind")) and not items.get("data_kind_is_doubtful"):
        found["data_kind"] = kind
        if kind == "counts" and not scan.flats and scan.dtype.kind == "u":
            found["air_level"] = float(items.get("air_level", 0)) or scan.air_level
    return scan.changed(**found)


def _settled(scan: Scan, given: dict[str, Source]) -> Scan:
    """Add what the user has `given` to what the file states, and guess what is still unknown."""
    scan = _with_references(scan, {role: given[role] for role in ROLES if role in given})
    angles = given.get("angles")
    angle_range = ANGLE_RANGE.fullmatch(angles) if isinstance(angles, str) else None
    if angles is None and scan.angles is None and (angles := scan.storage.angle_list):
        note(f"the angles are taken from {angles.name}")
    if angles is not None:
        scan = _with_angles(scan, "none" if angle_range else angles)

    if scan.layout == UNSTATED:
        scan = guesses.with_layout(scan)
    for frames in scan.all_frames:
        check_size(frames.shape, scan.path)
    if scan.projections.images.has_holes:
        raise InputError(f"{scan.path} is damaged: some of its frames lack chunks that others have")
    scan = replace(scan, flats=_fitted(scan, "flats"), darks=_fitted(scan, "darks"))
    guesses.refuse_unmarked(scan, [role for role in ROLES if _may_be_unmarked(scan, role)])
    if "flats" not in given:
        scan = guesses.with_flats_split(scan)
        if scan.air_level and not scan.flats:
            note(f"the flats are the stated level of air, {scan.air_level:g}")
            scan = replace(scan, flats=[Series(Frames.constant(scan.air_level, scan.shape[1:]))])
    if not scan.is_complete:
        count = f"{scan.shape[0]} of the {scan.timeline.n_planned} projections"
        warn(f"there are {count} that its settings state")
    scan = _with_even_angles(scan, angle_range) if angle_range else scan.with_own_angles()
    return _with_usable_angles(scan)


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
        scan = scan.changed(**{role: _in_time(by_source, scan)})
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
        return scan, [own.as_one_series(float(own.positions.mean()))]
    place, inside = split_dataset(source)
    with collecting():  # what is said of another scan is not about this one
        found = formats.find_reader(place).references(place, inside, role, scan)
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
    places = scan.spread([len(series.frames) for series in all_series])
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


def _may_be_unmarked(scan: Scan, role: str) -> bool:
    """Return whether frames of this role could hide among the projections."""
    stack, angles, given = scan.projections.images, scan.angles, scan.storage.overridden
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
        return replace(scan, angles=guesses.in_degrees(array.astype(float), "degrees", "the array"))
    place, inside = split_dataset(source)
    if not place.is_file():
        raise InputError(f"the angle list {place} is missing (for even steps, write 0:180)")
    if reader := formats.accepting_reader(place):
        angles = reader.read_angles(place, inside)
    else:
        angles = angle_lists.read(place, inside, scan)
    if angles is None:
        raise InputError(f"{place} has no angles: name their dataset as {place}::/path")
    return replace(scan, angles=angles).also_from(place)


def _with_usable_angles(scan: Scan) -> Scan:
    """Take angles that never change, or that lack values, as unknown. Refuse the user's."""
    angles = scan.angles
    if angles is None or (np.isfinite(angles).all() and (np.ptp(angles) or len(angles) == 1)):
        return scan
    fault = "are all the same" if np.isfinite(angles).all() else "are not all numbers"
    if "angles" in scan.storage.overridden:
        raise InputError(f"the angles given for {scan.path} {fault}: see {flag('angles')}")
    note(f"its angles {fault}, and count as unknown")
    return replace(scan, angles=None)


def _with_even_angles(scan: Scan, match: re.Match[str]) -> Scan:
    """Spread the angles over all the steps of the scan, so that missing frames leave gaps."""
    start, stop = float(match[1]), float(match[2])
    if start == stop:
        validation.refuse("angles", "a range of degrees such as 0:180", match[0])
    doubt = None
    if beside := scan.storage.angle_list:
        with suppress(InputError), collecting():  # the user has given other angles
            doubt = angle_lists.AngleList(beside, None, scan).frames_beyond()
    if scan.steps[-1] - scan.steps[0] >= 2 * scan.shape[0]:
        doubt = f"the numbers of the frames of {scan.path} skip more than they count"
    if doubt:
        raise InputError(
            f"{doubt}, so {match[0]} is unclear: list each frame's angle in a file, and name that"
            f" with {flag('angles')}"
        )
    angles = np.linspace(start, stop, scan.n_steps, endpoint=bool(match[3]))
    guesses.in_degrees(angles, "degrees", f"the range {match[0]}")  # and not radians
    hint = "" if match[3] else f" ({start:g}:{stop:g}:inclusive would end at {stop:g})"
    note(f"the angles are {scan.n_steps} even steps from {start:g} to {angles[-1]:g} degrees{hint}")
    return replace(scan, angles=angles[scan.steps])
