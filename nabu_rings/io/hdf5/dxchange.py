"""Data Exchange, the format of APS, TOMCAT, ALS and LNLS."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import h5py
import numpy as np

from ...errors import InputError, flag
from .. import arrays, guesses
from ..frames import Frames, runs
from ..messages import collecting, note
from ..reader import Wanted
from ..scan import Scan, Series, Timeline, usual
from ..units import AMPERES, DEGREES, SECONDS, factor
from ..writer import Output
from . import datasets, metadata
from . import images as hdf5
from .carry_over import TreeCopy, replace_value
from .safe_file import SafeFile
from .writer import STALE_ATTRIBUTES, HdfWriter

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

# tomocupy's --flat-linear averages each half of the flats and skips the middle one. With a single
# dark of zeros, dxchange would subtract the input's `dark_field_value` instead.
N_REFERENCES = {"white": 4, "dark": 2}
ENTRY = "/exchange"
UNITS = {"pixel_size": (1e6, "um"), "energy": (1, "keV"), "distance": (1e3, "mm")}


def find_exchanges(file: h5py.File) -> list[str]:
    """List the path of the frames of each scan in the file."""
    names = filter(re.compile(r"exchange_?\d*").fullmatch, hdf5.members(file))
    return hdf5.distinct(file, [f"/{name}/data" for name in names])


def geometry(file: h5py.File) -> dict[str, float | None]:
    """Read the pixel size at the sample, the energy and the distance."""
    found = {name: metadata.quantity(file, name, *paths) for name, paths in QUANTITIES.items()}
    if not found["pixel_size"] and (size := metadata.quantity(file, "pixel_size", *CAMERA_PIXELS)):
        binning = metadata.times(file, BINNINGS)
        found["pixel_size"] = size * binning / metadata.magnification(file, INSTRUMENT)
    return found


class Exchange:
    """The group of one scan, whose frames are at `path`."""

    def __init__(self, file: h5py.File, path: str) -> None:
        self.file, self.path, self.entry = file, path, path.rpartition("/")[0]
        self.exposure = self._first_positive(EXPOSURES)

    def read(self, wanted: Wanted) -> Scan:
        file, data = self.file, hdf5.follow(self.file, self.path)
        stated, stack = arrays.oriented(hdf5.stack_of(data), arrays.axis_names(data))
        # With no `axes`, the order is theta:y:x, unless the angles fit only the other way.
        n_angles = getattr(hdf5.get(file, f"{self.entry}/theta"), "size", None)
        fitting = "sinograms" if n_angles == stack.shape[1] != stack.shape[0] else "projections"
        images, layout = hdf5.HdfImages(file, self.path, stack), wanted.layout or stated or fitting
        scan = Scan.of(Path(file.filename), "dxchange", images, layout, data.ndim == 2)
        scan = arrays.with_stated_kind(scan, data).changed(dataset=self.path, **geometry(file))
        timeline = self._timeline(self.path, scan.shape[0], scan.shape[0])
        scan = scan.changed(timeline=timeline, items={"entry": self.entry})

        types = metadata.numbers(file, IMAGE_TYPES)
        if layout == "projections" and types is not None and len(types) == len(scan.projections):
            roles = np.array([ROLES_BY_TYPE.get(kind, "") for kind in types])
            scan = scan.split(roles) if "projections" in roles else scan
        for role in wanted.roles:
            scan = scan.changed(**{role: getattr(scan, role) or self._references(scan, role[:-1])})
        scan = self._with_exposures(scan) if self.exposure else scan
        return replace(scan, angles=self._angles(scan)) if wanted.angles else scan

    def stacks(self, scan: Scan, kind: str) -> Iterator[Frames | None]:
        """Open the ``"flat"`` or ``"dark"`` frames from before, from any time, and from after."""
        for path in (f"{self.entry}/data_{NAMES[kind]}{end}" for end in ("_pre", "", "_post")):
            node = hdf5.follow(self.file, path) if hdf5.has_link(self.file, path) else None
            is_there = node and getattr(node, "size", 1) and hdf5.stack_of(node)
            open_images = partial(hdf5.HdfImages, self.file)
            yield arrays.reference_frames(scan, path, node, open_images) if is_there else None

    def seconds_per_unit(self, path: str) -> float:
        """Return the unit of an exposure time. By default it is that of the projections."""
        stated = (arrays.units(self.file[own]) for own in (path, self.exposure))
        return next(filter(None, (factor(unit, SECONDS) for unit in stated)), 1.0)

    def _seconds(self, path: str) -> np.ndarray:
        return metadata.vector(self.file, path) * self.seconds_per_unit(path)

    def _first_positive(self, paths: list[str]) -> str:
        return next((path for path in paths if (metadata.number(self.file, path) or 0) > 0), "")

    def _timeline(self, path: str, count: int, n_projections: int) -> Timeline:
        """Place the `count` frames of a dataset among all that were acquired, with their doses."""
        file, listed = self.file, hdf5.get(self.file, FRAME_LOCATIONS)
        locations = [*map(arrays.text, listed[()])] if getattr(listed, "ndim", 0) == 1 else []
        numbers = np.flatnonzero([location == path for location in locations])

        def own(values: np.ndarray | None) -> np.ndarray | None:
            """Pick from a list for each projection, or for each frame that was acquired."""
            if values is None or len(values) == n_projections:
                return values if path == self.path else None
            return values[numbers] if len(numbers) == count and len(values) > numbers[-1] else None

        if (currents := metadata.numbers(file, CURRENT)) is not None:
            currents *= factor(arrays.units(file[CURRENT]), AMPERES) or 1
        doses = own(self._seconds(self.exposure) if self.exposure else None), own(currents)
        ids = metadata.numbers(file, FRAME_IDS)
        if len(numbers) != count or ids is None or len(ids) != len(locations):
            return Timeline(numbers if len(numbers) == count else None, None, *doses)
        # The camera's counter shows the frames that it dropped.
        n_dropped = (np.diff(ids[numbers]) - 1).clip(0).astype(int) * (np.diff(numbers) == 1)
        n_planned = int(metadata.number(file, f"{ACQUISITION}/rotation/num_angles") or 0)
        return Timeline(numbers, np.r_[0, np.cumsum(n_dropped)], *doses, n_planned)

    def _references(self, scan: Scan, kind: str) -> list[Series]:
        (early, frames, late), n_angles = self.stacks(scan, kind), scan.shape[0]
        if early or late:
            ends = [(early or frames, 0), (late or frames, n_angles)]
            return [Series(part, scan.position_at(at, len(part))) for part, at in ends if part]

        # Where none were taken, the acquisition software stores one blank frame and a number.
        value = metadata.number(self.file, f"{ACQUISITION}/{kind}_fields/{kind}_field_value")
        is_alone = frames and len(frames) == 1 and (value or kind == "flat")
        if frames is None or (is_alone and not frames.read(range(frames.shape[1])).any()):
            if value:
                note(f"the file has no {kind}s: its {kind} field value {value:g} is used")
            return [Series(Frames.constant(value, scan.shape[1:]))] if value else []

        timeline = self._timeline(f"{self.entry}/data_{NAMES[kind]}", len(frames), n_angles)
        if scan.timeline.numbers is not None and timeline.numbers is not None:
            timeline = timeline if kind == "flat" else Timeline(timeline.numbers)
            return replace(scan, projections=frames, timeline=timeline).as_series(scan.positions)
        for find_places in (self._places_by_angle, self._places_by_settings):
            if (places := find_places(n_angles, kind, len(frames))) is not None:
                parts = [(frames[run], int(places[run.start])) for run in runs(places, step=0)]
                return [Series(part, scan.position_at(at, len(part))) for part, at in parts]
        return [Series(frames)]

    def _places_by_angle(self, n_angles: int, kind: str, count: int) -> np.ndarray | None:
        """Count the projections before each flat or dark, from the angles that they have."""
        theta_path = f"{self.entry}/theta"
        own_path = f"{theta_path}_{NAMES[kind]}"
        theta, own = (metadata.numbers(self.file, path) for path in (theta_path, own_path))
        if theta is None or own is None or len(theta) != n_angles or count % len(own):
            return None
        own = np.repeat(own, count // len(own))  # there can be one angle for each series
        with suppress(InputError), collecting():  # the angles are judged elsewhere
            if size := factor(arrays.units(self.file[own_path]), DEGREES):
                theta, own = metadata.angles_at(self.file, theta_path), own * size
        direction = np.sign(theta[-1] - theta[0])
        theta, own = theta * direction, own * direction
        if not direction or not np.all(np.diff(theta) >= 0) or not np.all(np.diff(own) > -0.01):
            return None
        half_step = (theta[-1] - theta[0]) / len(theta) / 2
        places = np.searchsorted(theta, own - half_step)
        places[own > theta[-1] - half_step] = len(theta)
        return np.maximum.accumulate(places) if np.ptp(places) else None

    def _places_by_settings(self, n_angles: int, kind: str, count: int) -> np.ndarray | None:
        """Count the projections before each flat or dark, from the settings of the acquisition."""

        def whole(name: str) -> int:
            return max(0, int(metadata.number(self.file, f"{ACQUISITION}/{name}") or 0))

        mode = metadata.setting(self.file, f"{ACQUISITION}/{kind}_fields/{kind}_field_mode")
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

    def _with_exposures(self, scan: Scan) -> Scan:
        """Give the projections and the flats the exposure times of the settings, if no list has."""
        times, exposures = self._seconds(self.exposure), scan.exposures
        exposures = np.full(scan.shape[0], np.median(times)) if exposures is None else exposures
        switches = {metadata.setting(self.file, path) for path in EXPOSURE_SWITCHES}
        stated = "" if switches & {"same", "0", "no"} else self._first_positive(FLAT_EXPOSURES)
        setting = float(np.nanmedian(self._seconds(stated) if stated else exposures))
        # A list can repeat the projections' setting for the flats, so only a difference counts.
        own = [
            s for s in scan.flats if s.exposure and not np.isclose(s.exposure, usual(times) or 0)
        ]
        flats = [s if s in own else replace(s, exposure=setting) for s in scan.flats]
        return scan.changed(flats=flats, exposures=exposures)

    def _angles(self, scan: Scan) -> np.ndarray | None:
        file, prefixes = self.file, [f"{ACQUISITION}/rotation/{own}" for own in ("rotation_", "")]
        named = filter(guesses.ANGLE_NAME.search, arrays.axis_names(file[self.path]))
        for path in (f"{self.entry}/{name}" for name in ("theta", *named)):
            if hdf5.has_link(file, path) and getattr(hdf5.get(file, path), "size", 1) != 0:
                return metadata.angles_at(file, path)
        for prefix in prefixes:
            start, step = (metadata.number(file, prefix + name) for name in ("start", "step"))
            if start is not None and step:
                note(f"the file has no theta: angles run from {start:g} by {step:g}")
                return start + step * scan.steps
        return None


class DxchangeWriter(HdfWriter):
    """Transmission, with flats of air and darks of zero."""

    holds_transmission = True

    def dataset(self, output: Output) -> str | None:
        return f"{ENTRY}/data"

    def check(self, output: Output) -> list[str]:
        if output.scan.angles is not None:
            return []
        return [f"the angles are unknown, so the output has no theta: give {flag('angles')}"]

    def lay_out(self, file: SafeFile, output: Output, copy: TreeCopy | None) -> None:
        scan, exchange = output.scan, file[ENTRY]
        exchange["data"].attrs["axes"] = "theta:y:x"
        for name, value in [("white", output.air_level or 1), ("dark", 0)]:
            shape = N_REFERENCES[name], *output.shape[1:]
            path = f"{ENTRY}/data_{name}"
            frames = datasets.create(file, path, shape, output.dtype, output.compression)
            frames.attrs["axes"] = f"theta_{name}:y:x"
            datasets.fill_frames(file, frames, range(len(frames)), value)
        if scan.angles is not None:
            exchange.create_dataset("theta", data=scan.angles).attrs["units"] = "degrees"
        if copy:
            _carry_over(file, output, copy)
        if "implements" not in file:
            file["implements"] = "exchange:measurement"
        file.require_group("measurement")
        for name, (scale, unit) in UNITS.items():
            path, value = QUANTITIES[name][0], getattr(scan, name)
            if value is not None and (path not in file or name in scan.storage.overridden):
                # These are lists of one value, as the acquisition software writes them.
                replace_value(file, path, [value * scale], units=unit)


def _carry_over(file: SafeFile, output: Output, copy: TreeCopy) -> None:
    scan, entry = output.scan, output.scan.storage.items["entry"]
    if entry != ENTRY:  # programs look in /exchange only, so it gets both names
        file[entry] = file[ENTRY]
    for name in file[ENTRY]:
        copy.substitute(f"{entry}/{name}", file[ENTRY][name], STALE_ATTRIBUTES)
    copy.run()
    if scan.angles is None:
        file[ENTRY].pop("theta", None)
    for name, count in N_REFERENCES.items():
        if (path := f"{ENTRY}/theta_{name}") in file and scan.angles is not None:
            replace_value(file, path, np.full(count, scan.angles[0]), units="degrees")
    if "current" in output.normalised_by and (old := hdf5.get(file, CURRENT)) is not None:
        replace_value(file, CURRENT, np.full(old.shape, np.nanmedian(old[()])))
    if "exposure" in output.normalised_by and scan.exposures is not None:
        exchange, seconds = Exchange(file, entry), np.nanmedian(scan.exposures)
        for path in [*FLAT_EXPOSURES, exchange.exposure]:
            if path and metadata.number(file, path) is not None:
                value = seconds / exchange.seconds_per_unit(path)
                replace_value(file, path, np.full(file[path].shape, value))
