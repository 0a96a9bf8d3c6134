"""Reading Data Exchange files (APS, TOMCAT, ALS, LNLS)."""

import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np

from ...errors import InputError
from .. import guesses
from ..frames import Frames, check_size, runs
from ..reader import Wanted
from ..scan import Scan, Series, Storage, Timeline, split_into_series, usual
from ..units import AMPERES, DEGREES, SECONDS, factor
from . import images as hdf5
from . import metadata

ACQUISITION = "/process/acquisition"
INSTRUMENT = "/measurement/instrument"
DETECTOR = f"{INSTRUMENT}/detector"
# At the sample. The writer uses the first of each of these three lists.
PIXEL_SIZES = [
    f"{INSTRUMENT}/detection_system/objective/resolution",
    f"{INSTRUMENT}/objective/resolution",
    f"{DETECTOR}/actual_pixel_size_x",
    f"{DETECTOR}/x_actual_pixel_size",
]
ENERGIES = [f"{INSTRUMENT}/monochromator/energy"]
DISTANCES = [
    f"{INSTRUMENT}/camera_motor_stack/setup/camera_distance",
    f"{INSTRUMENT}/sample/detector_distance",
    f"{DETECTOR}/distance",
]
CAMERA_PIXEL_SIZES = [
    f"{group}/{name}"
    for group in (DETECTOR, f"{DETECTOR}_1")
    for name in ("pixel_size_x", "x_pixel_size", "pixel_size")
]
BINNINGS = [f"{DETECTOR}/binning_x", f"{DETECTOR}/x_binning"]
EXPOSURES = [f"{ACQUISITION}/image_exposure_time", f"{DETECTOR}/exposure_time"]
EXPOSURES += [f"{ACQUISITION}/exposure_time", f"{DETECTOR}_1/exposure_time"]
FLAT_EXPOSURES = [
    *(f"{g}/flat_exposure_time" for g in (f"{ACQUISITION}/flat_fields", ACQUISITION, DETECTOR)),
    f"{DETECTOR}/exposure_time_flat",
    f"{DETECTOR}/brightfield_exposure_time",
]
# If one of these says "Same", the flats' own exposure time was not used.
EXPOSURE_SWITCHES = [
    f"{group}/different_flat_exposure" for group in (f"{ACQUISITION}/flat_fields", DETECTOR)
]
CURRENT = f"{INSTRUMENT}/source/current"
# areaDetector's list of the dataset that each frame went to, in the order of acquisition,
# and that of the camera's number for each.
FRAME_LOCATIONS, FRAME_IDS = "/defaults/HDF5FrameLocation", "/defaults/NDArrayUniqueId"
# For a file with all frames in one dataset. The values differ from NXtomo's keys.
IMAGE_TYPES, WHITE, PROJECTION, DARK = f"{ACQUISITION}/image_type", 0, 1, 2
NAMES = {"flat": "white", "dark": "dark"}


def find_exchanges(file: h5py.File) -> list[str]:
    """List the path of the frames of each scan in the file."""
    paths: list[str] = []
    for name in filter(re.compile(r"exchange_?\d*").fullmatch, hdf5.members(file)):
        node = hdf5.get(file, path := f"/{name}/data")
        if hdf5.has_link(file, path) and (node is None or node not in map(file.get, paths)):
            paths.append(path)
    return paths


def read(file: h5py.File, path: str, wanted: Wanted) -> Scan:
    warnings: list[str] = []
    stated, axes = metadata.stated_axes(hdf5.follow(file, path))
    images = hdf5.images_at(file, path, warnings, axes)
    entry, is_2d = path.rpartition("/")[0], file[path].ndim == 2
    # With no `axes`, the order is theta:y:x, unless the angles fit only the other way.
    n_angles = getattr(hdf5.get(file, f"{entry}/theta"), "size", None)
    fitting = "sinograms" if n_angles == images.shape[1] != images.shape[0] else "projections"
    frames = Frames.whole(images, "sinograms" if is_2d else wanted.layout or stated or fitting)
    storage = Storage(items={"entry": entry}, is_2d=is_2d)
    scan = Scan(Path(file.filename), "dxchange", frames, path, storage=storage)
    scan = _split_by_image_type(file, metadata.with_stated_kind(scan, file[path]))

    locations, notes = _frame_locations(file), list(scan.notes)
    if np.count_nonzero(locations == path) == scan.shape[0]:
        scan = replace(scan, timeline=_timeline(file, locations, path))
    for role, kind in [("flats", "flat"), ("darks", "dark")]:
        if getattr(wanted, role) and not getattr(scan, role):
            scan = scan.changed(**{role: _references(file, scan, kind, locations, notes, warnings)})
    angles = _angles(file, scan, notes) if wanted.angles else None
    scan = replace(scan, angles=angles, notes=notes, warnings=warnings)
    return with_geometry(_with_currents(file, _with_exposures(file, scan)), file)


def with_geometry(scan: Scan, file: h5py.File) -> Scan:
    """Return the scan with the pixel size, the energy and the distance that the file states."""
    warnings = list(scan.warnings)
    return replace(
        scan,
        pixel_size=_pixel_size(file, warnings),
        energy=metadata.energy(file, ENERGIES, warnings),
        distance=metadata.distance(file, DISTANCES, warnings),
        warnings=warnings,
    )


def read_references(file: h5py.File, role: str, scan: Scan) -> list[Series]:
    """Read the ``"flats"`` or ``"darks"`` of a file that need not have projections."""
    base = f"/exchange/data_{NAMES[role[:-1]]}"
    found = (_frames(file, scan, base + ending, []) for ending in ("_pre", "", "_post"))
    return [Series(frames) for frames in found if frames is not None]


def _split_by_image_type(file: h5py.File, scan: Scan) -> Scan:
    types, frames = metadata.numbers(file, IMAGE_TYPES), scan.projections
    is_by_frame = scan.layout == "projections" and types is not None and len(types) == len(frames)
    if types is None or not is_by_frame or PROJECTION not in types:
        return scan
    scan = scan.select(types == PROJECTION)
    parts = frames[types == WHITE], frames[types == DARK]
    flats, darks = (split_into_series(part, part.indices, scan.positions) for part in parts)
    return replace(scan, flats=flats, darks=darks)


def _frame_locations(file: h5py.File) -> np.ndarray:
    dataset = hdf5.get(file, FRAME_LOCATIONS)
    is_list = isinstance(dataset, h5py.Dataset) and dataset.ndim == 1
    return np.array([metadata.text(name) for name in dataset[()]] if is_list else [], object)


def _timeline(file: h5py.File, locations: np.ndarray, path: str) -> Timeline:
    """Place the projections among all frames. The camera's counter shows those that it dropped."""
    numbers, ids = np.flatnonzero(locations == path), metadata.numbers(file, FRAME_IDS)
    if ids is None or len(ids) != len(locations):
        return Timeline(numbers)
    n_dropped = (np.diff(ids[numbers]) - 1).clip(0).astype(int) * (np.diff(numbers) == 1)
    n_planned = int(metadata.number(file, f"{ACQUISITION}/rotation/num_angles") or 0)
    return Timeline(numbers, np.r_[0, np.cumsum(n_dropped)], n_planned=n_planned)


def _frames(file: h5py.File, scan: Scan, path: str, warnings: list[str]) -> Frames | None:
    """Open a dataset of flats or darks. If its axes have no names, its shape tells them."""
    if not hdf5.has_link(file, path) or not getattr(dataset := hdf5.follow(file, path), "size", 1):
        return None
    layout, axes = metadata.stated_axes(dataset)
    if layout is None and hdf5.is_images(dataset) and dataset.shape[2:] not in [(), scan.shape[2:]]:
        axes = getattr(scan.projections.images, "axes", axes)
    images = hdf5.images_at(file, path, warnings, axes)
    if layout is None:
        fits_as_frames = images.shape[1] == scan.shape[1]
        fits_as_rows = images.shape[0] == scan.shape[1]
        as_rows = fits_as_rows and (scan.layout == "sinograms" or not fits_as_frames)
        layout = "sinograms" if as_rows else "projections"
    frames = Frames.whole(images, layout)
    check_size(frames.shape, file.filename)  # before anything reads it
    return frames


def _references(
    file: h5py.File,
    scan: Scan,
    kind: str,
    locations: np.ndarray,
    notes: list[str],
    warnings: list[str],
) -> list[Series]:
    path = f"{scan.storage.items['entry']}/data_{NAMES[kind]}"
    frames, early, late = (
        _frames(file, scan, path + ending, warnings) for ending in ("", "_pre", "_post")
    )
    if early or late:
        early, late = early or frames, late or (frames if early else None)
        ends = [(early, scan.before), (late, scan.after)]
        return [Series(part, place(len(part))) for part, place in ends if part]

    # Where none were taken, the acquisition software stores one blank frame and a number.
    value = metadata.number(file, f"{ACQUISITION}/{kind}_fields/{kind}_field_value")
    if frames is None or (len(frames) == 1 and (value or kind == "flat") and _is_blank(frames)):
        if not value:
            return []
        notes.append(f"the file has no {kind}s: its {kind} field value {value:g} is used")
        return [Series(Frames.constant(value, scan.shape[1:]))]

    if scan.timeline.numbers is not None and np.count_nonzero(locations == path) == len(frames):
        return split_into_series(frames, np.flatnonzero(locations == path), scan.positions)
    places = _places_by_angle(file, scan, kind, len(frames))
    if places is None:
        places = _places_by_settings(file, scan, kind, len(frames))
    if places is None:
        return [Series(frames)]
    return [
        Series(frames[run], _position(scan, int(places[run.start]), run.stop - run.start))
        for run in runs(places, step=0)
    ]


def _position(scan: Scan, n_before: int, n_frames: int) -> float:
    """Return the position of a series that follows `n_before` projections."""
    if 0 < n_before < scan.shape[0]:
        return float(scan.positions[n_before - 1 : n_before + 1].mean())
    return scan.after(n_frames) if n_before else scan.before(n_frames)


def _places_by_angle(file: h5py.File, scan: Scan, kind: str, count: int) -> np.ndarray | None:
    """Count the projections before each flat or dark, from the angles at which they were taken."""
    entry, name = scan.storage.items["entry"], NAMES[kind]
    named = metadata.axis_names(file[f"{entry}/data_{name}"])
    paths = [f"{entry}/{axis}" for axis in [f"theta_{name}", *named] if axis.endswith(name)]
    theta_path, own_path = f"{entry}/theta", next(filter(file.__contains__, paths), paths[0])
    theta, own = metadata.numbers(file, theta_path), metadata.numbers(file, own_path)
    if theta is None or own is None or len(theta) != scan.shape[0] or count % len(own):
        return None
    own = np.repeat(own, count // len(own))  # there can be one angle for each series
    with suppress(InputError):  # the angles are judged elsewhere
        if size := factor(metadata.units(file[own_path]), DEGREES):
            theta, own = metadata.angles_at(file, theta_path, []), own * size
    direction = np.sign(theta[-1] - theta[0])
    theta, own = theta * direction, own * direction
    if not direction or not np.all(np.diff(theta) >= 0) or not np.all(np.diff(own) > -0.01):
        return None
    half_step = (theta[-1] - theta[0]) / len(theta) / 2
    places = np.searchsorted(theta, own - half_step)
    places[own > theta[-1] - half_step] = len(theta)
    return np.maximum.accumulate(places) if np.ptp(places) else None


def _places_by_settings(file: h5py.File, scan: Scan, kind: str, count: int) -> np.ndarray | None:
    """Count the projections before each flat or dark, from the settings of the acquisition."""
    n_angles, group = scan.shape[0], f"{ACQUISITION}/{kind}_fields"
    mode = metadata.setting(file, f"{group}/{kind}_field_mode")
    if mode in ("start", "end"):
        return np.full(count, n_angles if mode == "end" else 0)
    sizes = [f"{group}/num_{kind}_fields", f"{ACQUISITION}/setup/number_of_{NAMES[kind]}s"]
    size = int(next(filter(None, (metadata.number(file, path) for path in sizes)), 0))
    period, n_between = (
        int(metadata.number(file, f"{ACQUISITION}/setup/{name}") or 0)
        for name in ("white_frequency", "number_of_inter_whites")
    )
    if kind == "flat" and period > 0 and size >= 0:
        stops = np.arange(period, n_angles, period)
        n_between = n_between if n_between > 0 else size
        n_last = count - size - n_between * len(stops)
        if n_last in (0, size, n_between, size + n_between):
            return np.repeat([0, *stops, n_angles], [size, *[n_between] * len(stops), n_last])
    if count > 1 and (mode == "both" or count == 2 * size):
        n_first = size if 0 < size < count else (count + 1) // 2
        return np.repeat([0, n_angles], [n_first, count - n_first])
    return None


def _is_blank(frames: Frames) -> bool:
    n_z = frames.shape[1]
    return not any(frames.read(range(z, min(z + 256, n_z))).any() for z in range(0, n_z, 256))


def _with_exposures(file: h5py.File, scan: Scan) -> Scan:
    """Give the projections and the flats their exposure times."""

    def first_of(paths: list[str]) -> str | None:
        return next((path for path in paths if (metadata.number(file, path) or 0) > 0), None)

    def seconds(path: str) -> np.ndarray:
        return metadata.vector(file, path) * seconds_per_unit(file, path, scan)

    if (path := first_of(EXPOSURES)) is None:
        return scan
    scan = scan.changed(items=scan.storage.items | {"exposure": path})
    exposures, of_flats = _by_frame(scan, times := seconds(path))
    exposures = np.full(scan.shape[0], np.median(times)) if exposures is None else exposures
    is_same = any(metadata.setting(file, path) in ("same", "0", "no") for path in EXPOSURE_SWITCHES)
    stated = None if is_same else first_of(FLAT_EXPOSURES)
    setting = float(np.nanmedian(seconds(stated) if stated else exposures))
    # A list can repeat the projections' setting for the flats, so a difference is believed first.
    listed = usual(times) or 0
    of_flats = [own if own and not np.isclose(own, listed) else setting for own in of_flats]
    flats = [replace(s, exposure=own) for s, own in zip(scan.flats, of_flats, strict=True)]
    return scan.changed(flats=flats, exposures=exposures)


def seconds_per_unit(file: h5py.File, path: str, scan: Scan) -> float:
    """Return the unit of an exposure time. If it states none, it has that of the projections."""
    own = factor(metadata.units(file[path]), SECONDS)
    return own or metadata.seconds_per_unit(file[scan.storage.items.get("exposure", path)])


def _with_currents(file: h5py.File, scan: Scan) -> Scan:
    """Give the projections and the flats their ring current, if it is listed for each frame."""
    if (values := metadata.numbers(file, CURRENT)) is None:
        return scan
    values *= factor(metadata.units(file[CURRENT]), AMPERES) or 1
    currents, of_flats = _by_frame(scan, values)
    flats = [replace(s, current=own) for s, own in zip(scan.flats, of_flats, strict=True)]
    return scan.changed(flats=flats, currents=currents)


def _by_frame(scan: Scan, values: np.ndarray) -> tuple[np.ndarray | None, list[float | None]]:
    """Split a list into the projections' values and the median of each series of flats.

    The list can have a value for each image of the dataset, or for each frame that was acquired.
    """

    def median_at(numbers: np.ndarray) -> float | None:
        return usual(values, numbers) if numbers.max() < len(values) else None

    stack = scan.projections.images
    if len(values) == stack.shape[scan.layout == "sinograms"]:
        return values[scan.projections.indices], [
            median_at(series.frames.indices) if series.frames.images is stack else None
            for series in scan.flats
        ]
    if scan.timeline.numbers is not None and len(values) > scan.timeline.numbers[-1]:
        # A series was acquired without a break, and its position is its middle.
        firsts = [max(0, round((s.position or 0) - (len(s.frames) - 1) / 2)) for s in scan.flats]
        return values[scan.timeline.numbers], [
            None if series.position is None else median_at(first + np.arange(len(series.frames)))
            for first, series in zip(firsts, scan.flats, strict=True)
        ]
    return None, [None] * len(scan.flats)


def _pixel_size(file: h5py.File, warnings: list[str]) -> float | None:
    """Return the pixel size at the sample. Failing a stated one, work it out from the camera's."""
    if at_sample := metadata.length(file, PIXEL_SIZES, warnings):
        return at_sample
    if (size := metadata.length(file, CAMERA_PIXEL_SIZES, warnings)) is None:
        return None
    binning = next(filter(None, (metadata.times(file, path) for path in BINNINGS)), 1)
    return size * binning / metadata.magnification(file, INSTRUMENT)


def _angles(file: h5py.File, scan: Scan, notes: list[str]) -> np.ndarray | None:
    entry = scan.storage.items["entry"]
    named = filter(guesses.ANGLE_NAME.search, metadata.axis_names(file[scan.dataset]))
    for path in [f"{entry}/theta", *(f"{entry}/{name}" for name in named)]:
        if hdf5.has_link(file, path) and getattr(hdf5.get(file, path), "size", 1) != 0:
            return metadata.angles_at(file, path, notes)
    for prefix in ("rotation/rotation_", "rotation/"):
        start = metadata.number(file, f"{ACQUISITION}/{prefix}start")
        step = metadata.number(file, f"{ACQUISITION}/{prefix}step")
        if start is not None and step:
            notes.append(f"the file has no theta: angles run from {start:g} by {step:g}")
            return start + step * scan.steps
    return None
