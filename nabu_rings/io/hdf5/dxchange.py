"""Reading Data Exchange files (APS, TOMCAT, ALS, LNLS)."""

import re
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import h5py
import numpy as np

from ...errors import InputError
from .. import arrays, guesses
from ..frames import Frames, runs
from ..messages import collecting, note
from ..reader import Wanted
from ..scan import Scan, Series, Timeline, usual
from ..units import AMPERES, DEGREES, SECONDS, factor
from . import images as hdf5
from . import metadata

ACQUISITION = "/process/acquisition"
INSTRUMENT = "/measurement/instrument"
DETECTOR = f"{INSTRUMENT}/detector"
PIXELS = [f"{INSTRUMENT}/{group}objective/resolution" for group in ("detection_system/", "")]
PIXELS += [f"{DETECTOR}/actual_pixel_size_x", f"{DETECTOR}/x_actual_pixel_size"]
DISTANCES = [f"{INSTRUMENT}/camera_motor_stack/setup/camera_distance"]
DISTANCES += [f"{INSTRUMENT}/sample/detector_distance", f"{DETECTOR}/distance"]
# The pixel size is that at the sample. The writer uses the first path of each.
QUANTITIES = {"pixel_size": PIXELS, "energy": [f"{INSTRUMENT}/monochromator/energy"]}
QUANTITIES["distance"] = DISTANCES
PIXEL_NAMES = "pixel_size_x", "x_pixel_size", "pixel_size"
CAMERA_PIXELS = [f"{DETECTOR}{number}/{name}" for number in ("", "_1") for name in PIXEL_NAMES]
BINNINGS = [f"{DETECTOR}/binning_x", f"{DETECTOR}/x_binning"]
EXPOSURES = [f"{ACQUISITION}/image_exposure_time", f"{DETECTOR}/exposure_time"]
EXPOSURES += [f"{ACQUISITION}/exposure_time", f"{DETECTOR}_1/exposure_time"]
FLAT_GROUPS = f"{ACQUISITION}/flat_fields", ACQUISITION, DETECTOR
FLAT_EXPOSURES = [f"{group}/flat_exposure_time" for group in FLAT_GROUPS]
FLAT_EXPOSURES += [f"{DETECTOR}/exposure_time_flat", f"{DETECTOR}/brightfield_exposure_time"]
# If one of these says "Same", the flats' own exposure time was not used.
EXPOSURE_SWITCHES = [f"{group}/different_flat_exposure" for group in FLAT_GROUPS]
CURRENT = f"{INSTRUMENT}/source/current"
# areaDetector's list of the dataset that each frame went to, in the order of acquisition,
# and that of the camera's number for each.
FRAME_LOCATIONS, FRAME_IDS = "/defaults/HDF5FrameLocation", "/defaults/NDArrayUniqueId"
# For a file with all frames in one dataset. The values differ from NXtomo's keys.
IMAGE_TYPES, ROLES_BY_TYPE = f"{ACQUISITION}/image_type", {0: "flats", 1: "projections", 2: "darks"}
NAMES = {"flat": "white", "dark": "dark"}


def find_exchanges(file: h5py.File) -> list[str]:
    """List the path of the frames of each scan in the file."""
    names = filter(re.compile(r"exchange_?\d*").fullmatch, hdf5.members(file))
    return hdf5.distinct(file, [f"/{name}/data" for name in names])


def read(file: h5py.File, path: str, wanted: Wanted) -> Scan:
    data, entry = hdf5.follow(file, path), path.rpartition("/")[0]
    stated, stack = arrays.oriented(hdf5.stack_of(data), arrays.axis_names(data))
    # With no `axes`, the order is theta:y:x, unless the angles fit only the other way.
    n_angles = getattr(hdf5.get(file, f"{entry}/theta"), "size", None)
    fitting = "sinograms" if n_angles == stack.shape[1] != stack.shape[0] else "projections"
    images, layout = hdf5.HdfImages(file, path, stack), wanted.layout or stated or fitting
    scan = arrays.new_scan(Path(file.filename), "dxchange", data, images, layout)
    items = {"entry": entry} | dict(zip(["exposure"], _positive(file, EXPOSURES), strict=False))
    scan = scan.changed(dataset=path, items=items, **geometry(file))
    scan = replace(scan, timeline=_timeline(file, scan, path, scan.shape[0]))

    types = metadata.numbers(file, IMAGE_TYPES)
    if layout == "projections" and types is not None and len(types) == len(scan.projections):
        roles = np.array([ROLES_BY_TYPE.get(kind, "") for kind in types])
        scan = scan.split(roles) if "projections" in roles else scan
    for role in wanted.roles:
        scan = scan.changed(**{role: getattr(scan, role) or _references(file, scan, role[:-1])})
    return replace(
        _with_exposures(file, scan), angles=_angles(file, scan) if wanted.angles else None
    )


def geometry(file: h5py.File) -> dict[str, float | None]:
    """Read the pixel size at the sample, the energy and the distance."""
    found = {name: metadata.quantity(file, name, paths) for name, paths in QUANTITIES.items()}
    if not found["pixel_size"] and (size := metadata.quantity(file, "pixel_size", CAMERA_PIXELS)):
        binning = metadata.times(file, BINNINGS)
        found["pixel_size"] = size * binning / metadata.magnification(file, INSTRUMENT)
    return found


def reference_stacks(file: h5py.File, scan: Scan, entry: str, kind: str) -> list[Frames | None]:
    """Open the ``"flat"`` or ``"dark"`` frames from before, from any time, and from after."""

    def frames(path: str) -> Frames | None:
        if not hdf5.has_link(file, path) or not getattr(node := hdf5.follow(file, path), "size", 1):
            return None
        hdf5.stack_of(node)
        return arrays.reference_frames(scan, path, node, partial(hdf5.HdfImages, file))

    return [frames(f"{entry}/data_{NAMES[kind]}{end}") for end in ("_pre", "", "_post")]


def seconds_per_unit(file: h5py.File, path: str, scan: Scan) -> float:
    """Return the unit of an exposure time. If it states none, it has that of the projections."""
    stated = (arrays.units(file[own]) for own in (path, scan.storage.items["exposure"]))
    return next(filter(None, (factor(unit, SECONDS) for unit in stated)), 1.0)


def _positive(file: h5py.File, paths: list[str]) -> list[str]:
    return [path for path in paths if (metadata.number(file, path) or 0) > 0]


def _seconds(file: h5py.File, path: str, scan: Scan) -> np.ndarray:
    return metadata.vector(file, path) * seconds_per_unit(file, path, scan)


def _timeline(file: h5py.File, scan: Scan, path: str, count: int) -> Timeline:
    """Place the `count` frames of a dataset among all that were acquired, with their doses."""
    listed = hdf5.get(file, FRAME_LOCATIONS)
    locations = [*map(arrays.text, listed[()])] if getattr(listed, "ndim", 0) == 1 else []
    numbers = np.flatnonzero([location == path for location in locations])

    def own(values: np.ndarray | None) -> np.ndarray | None:
        """Pick from a list for each projection, or for each frame that was acquired."""
        if values is None or len(values) == scan.shape[0]:
            return values if path == scan.dataset else None
        return values[numbers] if len(numbers) == count and len(values) > numbers[-1] else None

    if (currents := metadata.numbers(file, CURRENT)) is not None:
        currents *= factor(arrays.units(file[CURRENT]), AMPERES) or 1
    exposure = scan.storage.items.get("exposure")
    doses = own(_seconds(file, exposure, scan) if exposure else None), own(currents)
    if len(numbers) != count:
        return Timeline(None, None, *doses)
    if (ids := metadata.numbers(file, FRAME_IDS)) is None or len(ids) != len(locations):
        return Timeline(numbers, None, *doses)
    # The camera's counter shows the frames that it dropped.
    n_dropped = (np.diff(ids[numbers]) - 1).clip(0).astype(int) * (np.diff(numbers) == 1)
    n_planned = int(metadata.number(file, f"{ACQUISITION}/rotation/num_angles") or 0)
    return Timeline(numbers, np.r_[0, np.cumsum(n_dropped)], *doses, n_planned)


def _references(file: h5py.File, scan: Scan, kind: str) -> list[Series]:
    entry = scan.storage.items["entry"]
    early, frames, late = reference_stacks(file, scan, entry, kind)
    if early or late:
        ends = [(early or frames, 0), (late or frames, scan.shape[0])]
        return [Series(part, scan.position_at(at, len(part))) for part, at in ends if part]

    # Where none were taken, the acquisition software stores one blank frame and a number.
    value = metadata.number(file, f"{ACQUISITION}/{kind}_fields/{kind}_field_value")
    is_alone = frames and len(frames) == 1 and (value or kind == "flat")
    if frames is None or (is_alone and not frames.read(range(frames.shape[1])).any()):
        if not value:
            return []
        note(f"the file has no {kind}s: its {kind} field value {value:g} is used")
        return [Series(Frames.constant(value, scan.shape[1:]))]

    timeline = _timeline(file, scan, f"{entry}/data_{NAMES[kind]}", len(frames))
    if scan.timeline.numbers is not None and timeline.numbers is not None:
        timeline = timeline if kind == "flat" else Timeline(timeline.numbers)
        return replace(scan, projections=frames, timeline=timeline).as_series(scan.positions)
    for find_places in (_places_by_angle, _places_by_settings):
        if (places := find_places(file, scan, kind, len(frames))) is not None:
            parts = [(frames[run], int(places[run.start])) for run in runs(places, step=0)]
            return [Series(part, scan.position_at(at, len(part))) for part, at in parts]
    return [Series(frames)]


def _places_by_angle(file: h5py.File, scan: Scan, kind: str, count: int) -> np.ndarray | None:
    """Count the projections before each flat or dark, from the angles at which they were taken."""
    theta_path = f"{scan.storage.items['entry']}/theta"
    own_path = f"{theta_path}_{NAMES[kind]}"
    theta, own = metadata.numbers(file, theta_path), metadata.numbers(file, own_path)
    if theta is None or own is None or len(theta) != scan.shape[0] or count % len(own):
        return None
    own = np.repeat(own, count // len(own))  # there can be one angle for each series
    with suppress(InputError), collecting():  # the angles are judged elsewhere
        if size := factor(arrays.units(file[own_path]), DEGREES):
            theta, own = metadata.angles_at(file, theta_path), own * size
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

    def whole(name: str) -> int:
        return max(0, int(metadata.number(file, f"{ACQUISITION}/{name}") or 0))

    n_angles = scan.shape[0]
    mode = metadata.setting(file, f"{ACQUISITION}/{kind}_fields/{kind}_field_mode")
    if mode in ("start", "end"):
        return np.full(count, n_angles if mode == "end" else 0)
    size = whole(f"{kind}_fields/num_{kind}_fields") or whole(f"setup/number_of_{NAMES[kind]}s")
    if kind == "flat" and (period := whole("setup/white_frequency")):
        stops = np.arange(period, n_angles, period)
        n_between = whole("setup/number_of_inter_whites") or size
        n_last = count - size - n_between * len(stops)
        if n_last in (0, size, n_between, size + n_between):
            return np.repeat([0, *stops, n_angles], [size, *[n_between] * len(stops), n_last])
    if count > 1 and (mode == "both" or count == 2 * size):
        n_first = size if 0 < size < count else (count + 1) // 2
        return np.repeat([0, n_angles], [n_first, count - n_first])
    return None


def _with_exposures(file: h5py.File, scan: Scan) -> Scan:
    """Give the projections and the flats the exposure times of the settings, if no list has."""
    if "exposure" not in scan.storage.items:
        return scan
    times = _seconds(file, scan.storage.items["exposure"], scan)
    exposures = (
        np.full(scan.shape[0], np.median(times)) if scan.exposures is None else scan.exposures
    )
    is_same = any(metadata.setting(file, path) in ("same", "0", "no") for path in EXPOSURE_SWITCHES)
    stated = [] if is_same else _positive(file, FLAT_EXPOSURES)
    setting = float(np.nanmedian(_seconds(file, stated[0], scan) if stated else exposures))
    # A list can repeat the projections' setting for the flats, so a difference is believed first.
    believed = [
        s for s in scan.flats if s.exposure and not np.isclose(s.exposure, usual(times) or 0)
    ]
    flats = [
        series if series in believed else replace(series, exposure=setting) for series in scan.flats
    ]
    return scan.changed(flats=flats, exposures=exposures)


def _angles(file: h5py.File, scan: Scan) -> np.ndarray | None:
    named = filter(guesses.ANGLE_NAME.search, arrays.axis_names(file[scan.dataset]))
    for path in (f"{scan.storage.items['entry']}/{name}" for name in ("theta", *named)):
        if hdf5.has_link(file, path) and getattr(hdf5.get(file, path), "size", 1) != 0:
            return metadata.angles_at(file, path)
    start, step = (
        metadata.number(file, *(f"{ACQUISITION}/rotation/{own}{name}" for own in ("rotation_", "")))
        for name in ("start", "step")
    )
    if start is None or not step:
        return None
    note(f"the file has no theta: angles run from {start:g} by {step:g}")
    return start + step * scan.steps
