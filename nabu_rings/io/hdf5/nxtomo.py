"""NXtomo. It is read as ESRF and Diamond write it, and from NeXus files that lack parts of it."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import h5py
import numpy as np

from ...errors import InputError, flag
from .. import arrays
from ..arrays import text, units
from ..frames import Frames
from ..messages import note, warn
from ..reader import Wanted
from ..scan import Scan, Series, usual
from ..units import AMPERES, METRES, SECONDS, factor
from ..writer import Output
from . import datasets, metadata
from . import images as hdf5
from .carry_over import TreeCopy, replace_value
from .safe_file import SafeFile
from .writer import HdfWriter

PROJECTION, FLAT, DARK, INVALID, ALIGNMENT = 0, 1, 2, 3, -1
ROLES = {PROJECTION: "projections", FLAT: "flats", DARK: "darks"}
ROLES |= {INVALID: "invalid", ALIGNMENT: "alignment"}
DETECTOR, ANGLES = "instrument/detector", "sample/rotation_angle"
ENERGIES = ["instrument/beam/incident_energy", "beam/incident_energy"]
ENERGIES += ["instrument/monochromator/energy"]
ROTATION_NAMES = re.compile(r"theta|rot|angle|omega", re.IGNORECASE)

FULL_TURN = 300  # degrees. A shorter scan cannot be a half-acquisition
# The groups whose NeXus class is NX and their name.
NEXUS_GROUPS = ["instrument", DETECTOR, "instrument/beam", "instrument/source", "sample", "data"]
TRANSLATIONS = [f"sample/{axis}_translation" for axis in "xyz"]
# Diamond's files hold NaN, 0 or a text where one of these is unknown, and tomoscan fails on that.
LENGTHS = [f"{group}/{axis}_pixel_size" for group in ("sample", DETECTOR) for axis in "xy"]
LENGTHS += [f"{DETECTOR}/{axis}_rotation_axis_pixel_position" for axis in "xy"] + TRANSLATIONS
LENGTHS += [f"{DETECTOR}/distance", "sample/propagation_distance", "instrument/source/distance"]
# nabu fails unless these have one value for each frame.
LISTS_BY_FRAME = [f"{DETECTOR}/count_time", "control/data", *TRANSLATIONS]
ROW_POSITIONS = [f"{DETECTOR}/y_rotation_axis_pixel_position", f"{DETECTOR}/beam_center_y"]


class Detector:
    """A group that may be the camera of an entry. `items` gets the paths that are read."""

    def __init__(self, file: h5py.File, entry: str, group: str) -> None:
        self.file, self.entry, self.group = file, entry, group
        self.items = {"entry": entry, "detector": group}
        self.frames = self._first_link(f"{group}/data", f"{entry}/data/data")
        plotted = [f"{entry}/data/image_key"] * group.endswith("/detector")
        self.keys = self._first_link(f"{group}/image_key", f"{group}/image_key_control", *plotted)

    def _first_link(self, *paths: str) -> str:
        return next((path for path in paths if hdf5.has_link(self.file, path)), "")

    def _standard_angles(self) -> list[str]:
        groups = _groups(self.file, self.entry, "sample") + _groups(self.file, self.entry, "data")
        return [f"{group}/rotation_angle" for group in groups]

    def turns(self) -> bool:
        is_declared = text(hdf5.get(self.file, f"{self.entry}/definition")) == "NXtomo"
        return is_declared or bool(self._first_link(*self._standard_angles()))

    def read(self, wanted: Wanted) -> Scan:
        file, entry, group = self.file, self.entry, self.group
        if not (scan := self.read_frames()).shape[0]:
            raise InputError(f"no frame of {self.frames} in {scan.path} is keyed as a projection")
        is_sought = not (path := self._angles_path()) and wanted.angles
        if is_sought and (path := metadata.find_rotation(file, entry, scan.lengths_that_fit())):
            note(f"the angles are taken from {path}")
        if path and wanted.angles:
            scan = replace(scan, angles=metadata.angles_at(file, path))
            scan = scan.also_from(Path(file[path].file.filename))
        views = (f"{group}/{name}" for name in ("field_of_view", "half_acquisition"))
        paths = {"angles": path, "field_of_view": next(filter(file.__contains__, views), None)}
        items = self.items | {name: path for name, path in paths.items() if path}

        sizes = f"{entry}/sample/x_pixel_size", f"{group}/x_magnified_pixel_size"
        pixel_size = metadata.quantity(file, "pixel_size", *sizes)
        sizes = f"{group}/x_pixel_size", f"{group}/y_pixel_size"
        if not pixel_size and (size := metadata.quantity(file, "pixel_size", *sizes)):
            pixel_size = size / metadata.magnification(file, group)
        distance = metadata.quantity(file, "distance", f"{group}/distance")
        energy = metadata.quantity(file[entry], "energy", *ENERGIES)
        return scan.changed(pixel_size=pixel_size, distance=distance, energy=energy, items=items)

    def read_frames(self) -> Scan:
        """Split the frames by their keys, each with its exposure time and current."""
        file, data = self.file, hdf5.follow(self.file, self.frames)
        is_plotted = hdf5.get(file, f"{self.entry}/data/data") == data
        names = arrays.axis_names(data, file[f"{self.entry}/data"] if is_plotted else None)
        layout, stack = arrays.oriented(hdf5.stack_of(data), names)
        stack = stack.reordered((1, 0, 2)) if layout == "sinograms" else stack
        images, keys = hdf5.HdfImages(file, self.frames, stack), self._read_keys(stack.shape[0])
        for key in set(keys) & {INVALID, ALIGNMENT}:
            note(f"{np.sum(keys == key)} {ROLES[key]} frames are left out")
        # Invalid frames with only projections around them stand for projections that failed.
        valid, n_missing = np.flatnonzero(keys != INVALID), np.zeros(len(keys), int)
        is_amid = (keys[valid[1:]] == PROJECTION) & (keys[valid[:-1]] == PROJECTION)
        n_missing[valid[1:]] = np.cumsum(is_amid * (np.diff(valid) - 1))
        scan = Scan.of(Path(file.filename), "nxtomo", images, "projections", is_2d=False)
        scan = arrays.with_stated_kind(scan, data)
        scan = scan.changed(dataset=self.frames, n_missing=n_missing, **self._read_beam(keys))
        return scan.split(np.array([ROLES[key] for key in keys]))

    def _read_keys(self, n_frames: int) -> np.ndarray:
        keys = np.full(n_frames, PROJECTION)
        control = self._first_link(f"{self.group}/image_key_control")
        if not self.keys:
            note("the file has no image_key: every frame is taken as a projection")
        for name, path in {"image_key": self.keys, "image_key_control": control}.items():
            if path:
                own, where = metadata.vector(self.file, path), f"{path} in {self.file.filename}"
                if len(own) != n_frames:
                    raise InputError(f"{where} has {len(own)} keys for {n_frames} frames")
                self.items[name] = path
                keys = own if name == "image_key" else np.where(own == ALIGNMENT, own, keys)
                if unknown := set(keys) - set(ROLES):
                    raise InputError(f"{where} holds {min(unknown):g}, which is not an image key")
        return keys

    def _read_beam(self, keys: np.ndarray) -> dict[str, np.ndarray | None]:
        """Read each frame's exposure time in seconds, and its current or monitor rate."""
        file, entry = self.file, self.entry
        # At Diamond, the exposure times are in the camera's own group, outside the NXtomo subentry.
        cameras = _groups(file, f"/{entry.split('/')[1]}/instrument")
        cameras = [own for own in cameras if hdf5.get(file, f"{own}/data") == file[self.frames]]
        names = "count_time", "exposure_time"
        paths = [f"{group}/{name}" for name in names for group in (self.group, *cameras)]
        exposures, unit = self._by_frame("exposure", paths, keys)
        exposures = None if exposures is None else exposures * (factor(unit, SECONDS) or 1)

        paths = [f"{own}/data" for own in (f"{entry}/control", *_groups(file, entry, "monitor"))]
        paths += [f"{own}/current" for own in _groups(file, f"{entry}/instrument", "source")]
        currents, unit = self._by_frame("current", paths, keys)
        if currents is not None and (amperes := factor(unit, AMPERES)):
            currents = currents * amperes
        elif currents is not None and exposures is not None:
            # Another monitor gives a rate, or its total over the frame, which follows the exposure.
            rates = currents / np.where(is_lit := (currents > 0) & (exposures > 0), exposures, 1)
            if is_lit.any() and np.log(rates[is_lit]).std() < 0.9 * np.log(currents[is_lit]).std():
                currents = rates
        return {"exposures": exposures, "currents": currents}

    def _by_frame(self, name: str, paths: list[str], keys: np.ndarray) -> tuple[Any, str]:
        """Read the first list that is for each frame or for each projection, and its unit."""
        for path in dict.fromkeys(paths):
            if (values := metadata.numbers(self.file, path)) is None:
                continue
            is_for_all = len(values) == len(keys) or (name == "exposure" and len(values) == 1)
            if is_for_all or len(values) == np.sum(keys == PROJECTION):
                self.items[name], by_frame = path, np.full(len(keys), np.nan)
                by_frame[(keys == PROJECTION) | is_for_all] = values
                return by_frame, units(self.file[path])
            if np.ptp(values) > 0:
                warn(f"{path} has {len(values)} values for {len(keys)} frames, and is not applied")
        return None, ""

    def _angles_path(self) -> str | None:
        file, paths = self.file, self._standard_angles()
        # Without NXtomo, the motor is one of the lists in the NXdata named after the detector.
        for plot in (f"{self.entry}/{n}" for n in (self.group.split("/")[-1], "data", "sample")):
            for name in filter(ROTATION_NAMES.search, hdf5.members(hdf5.get(file, plot))):
                node = hdf5.get(file, f"{plot}/{name}")
                if node is None or (getattr(node, "size", 0) or 0) > 1:
                    paths.append(f"{plot}/{name}")
        # A field can be an NXlog, which is a group.
        paths = [f"{p}/value" if isinstance(hdf5.get(file, p), h5py.Group) else p for p in paths]
        # Reading a broken link names the missing file.
        return next((p for p in paths if hdf5.get(file, p)), None) or self._first_link(*paths)


def find_detectors(file: h5py.File) -> dict[str, Detector]:
    """Find the detector of each scan, by the path of its frames."""
    found: list[Detector] = []
    for top in _groups(file, ""):
        entries = [top, *_groups(file, top)]
        standard = [Detector(file, entry, f"{entry}/{DETECTOR}") for entry in entries]
        places = [(entry, own) for entry in entries for own in _groups(file, entry, "instrument")]
        named = [Detector(file, entry, own) for entry, at in places for own in _groups(file, at)]
        standard, named = ([own for own in each if own.frames] for each in (standard, named))
        # An image key is the best sign of a scan. Without one, NXtomo's other fields count.
        scans = [own for own in standard if own.keys] or [own for own in named if own.keys]
        scans = scans or [own for own in standard + named if own.turns()]
        by_path = {own.frames: own for own in reversed(scans)}
        found += [by_path[path] for path in hdf5.distinct(file, [own.frames for own in scans])]
    # Diamond gives image keys to devices that are no cameras, whose files are often not kept.
    shapes: Any = {own: getattr(hdf5.get(file, own.frames), "shape", None) or () for own in found}
    cameras = [own for own, shape in shapes.items() if len(shape) == 3 and shape[2] > 1]
    entries = [own.entry for own in cameras]
    lost = [own for own in found if not hdf5.get(file, own.frames) and own.entry not in entries]
    return {own.frames: own for own in found if own in cameras + lost}


def _groups(file: h5py.File, path: str, kind: str = "") -> list[str]:
    """List the groups in `path`. With `kind`, only those of that name or that NeXus class."""
    parent = hdf5.get(file, path or "/")
    return [
        f"{path}/{name}"
        for name in hdf5.members(parent)
        if isinstance(child := hdf5.get(parent, name), h5py.Group)
        and (not kind or kind == name or text(child.attrs.get("NX_class")) == f"NX{kind}")
    ]


def read_cache(path: Path, entry: str | None, role: str) -> list[Series]:
    """Read nabu's reduced frames, which are at ``/<entry>/<role>/<frame number>``."""
    with hdf5.open_file(path) as file:
        found = [
            hdf5.get(file, f"{top}/{role}") for top in ([entry] if entry else _groups(file, ""))
        ]
        if len(groups := [own for own in found if isinstance(own, h5py.Group)]) != 1:
            return []
        names = sorted(filter(str.isdecimal, groups[0]), key=int)
        stacks = (hdf5.HdfImages(file, f"{groups[0].name}/{name}") for name in names)
        doses = []
        for own in (metadata.numbers(groups[0], n) for n in ("count_time", "machine_current")):
            fits = own is not None and len(own) == len(names) and all(own > 0)
            doses.append(cast(np.ndarray, own).tolist() if fits else [None] * len(names))
        return list(map(Series, map(Frames.whole, stacks), map(float, names), *doses))


class NxtomoWriter(HdfWriter):
    """One dark of zeros, one flat of air, and then the transmission."""

    preferred_suffixes = (".nx", ".nxs")
    holds_transmission = True
    n_leading = 2

    def dataset(self, output: Output) -> str | None:
        # The entry keeps its name, so that nabu's configuration need not change.
        entry = output.scan.storage.items["entry"] if output.keeps_format else "/entry0000"
        return f"/{entry.split('/')[1]}/{DETECTOR}/data"

    def check(self, output: Output) -> list[str]:
        scan, warnings = output.scan, []
        if scan.angles is None:
            raise InputError(
                f"NXtomo needs angles, and {scan.path} has none: give {flag('angles')}, or"
                f" {flag('format', 'hdf5')} for an output without them"
            )
        if "field_of_view" not in scan.storage.items and np.ptp(scan.angles) > FULL_TURN:
            warnings.append(
                "the field of view is unknown, so none is written: nabu will ask for"
                " enable_halftomo, which is 1 for a half-acquisition and else 0"
            )
        if scan.pixel_size is None:
            warnings.append(
                f"the pixel size is unknown, so none is written. nabu needs one: give"
                f" {flag('pixel_size')} here, or overwrite_metadata there"
            )
        return warnings

    def lay_out(self, file: SafeFile, output: Output, copy: TreeCopy | None) -> None:
        scan, data = output.scan, file[output.dataset]
        entry, angles = data.parent.parent.parent, cast(np.ndarray, scan.angles)
        data.attrs["interpretation"] = "image"
        datasets.fill_frames(file, data, [0], 0)
        datasets.fill_frames(file, data, [1], output.air_level or 1)
        keys = np.array([DARK, FLAT] + [PROJECTION] * scan.shape[0], np.int32)
        entry[f"{DETECTOR}/image_key"] = entry[f"{DETECTOR}/image_key_control"] = keys
        replace_value(entry, ANGLES, np.r_[angles[:1], angles[:1], angles], units="degree")
        if copy:
            _carry_over(entry, output, copy)
        if not hdf5.has_link(entry, "sample/name"):  # the standard requires one
            place = scan.path if scan.path.exists() else scan.path.parent
            entry["sample/name"] = place.stem.encode(errors="replace").decode()
        if "field_of_view" not in scan.storage.items and np.ptp(angles) <= FULL_TURN:
            replace_value(entry, f"{DETECTOR}/field_of_view", "Full")  # nabu stops without one
        _write_geometry(entry, scan)
        _write_nexus_structure(entry)


def _carry_over(entry: h5py.Group, output: Output, copy: TreeCopy) -> None:
    items, file, data = output.scan.storage.items, entry.file, entry[f"{DETECTOR}/data"]
    for name in sorted(items.keys() & {"image_key", "image_key_control", "angles"}):
        new = entry[ANGLES if name == "angles" else f"{DETECTOR}/{name}"]
        copy.substitute(items[name], new, ["unit"])
    copy.run()
    if cast(hdf5.HdfImages, output.frames.images).stack.axes != (0, 1, 2):  # their order is new
        for node in filter(None, [data, hdf5.get(entry, "data")]):
            for name in filter(
                re.compile("axes|DIMENSION_LABELS|.*_indices").fullmatch, [*node.attrs]
            ):
                del node.attrs[name]
    for name in output.normalised_by:
        if (values := hdf5.get(file, items[name])) is not None:
            replace_value(file, items[name], np.full(values.shape, usual(np.ravel(values))))
    # The standard paths get whatever a subentry or a detector of another name holds.
    _link_missing(hdf5.get(file, items["detector"]), entry[DETECTOR])
    _link_missing(file[items["entry"]], entry)
    for path in filter(entry.__contains__, LENGTHS):
        node = entry[path]
        values = np.ravel(node[()]) if getattr(node, "size", 0) else np.array([""])
        is_unusable = values.dtype.kind not in "fiu" or not np.isfinite(values).all()
        if is_unusable or (
            path.endswith("size") and not (factor(units(node), METRES) and all(values))
        ):
            replace_value(entry, path, None)
    for path in filter(entry.__contains__, LISTS_BY_FRAME):
        if (listed := metadata.numbers(entry, path)) is None or len(listed) not in (1, len(data)):
            replace_value(entry, path, None)
        elif len(listed) == 1:
            replace_value(entry, path, np.repeat(listed, len(data)))
    if len(output.rows) < output.scan.shape[1]:
        _shift_to_rows(entry, output.scan, output.rows)


def _link_missing(source: Any, target: Any, depth: int = 4) -> None:
    """Give the group `target` a link to each item of the group `source` that it lacks."""
    if depth and source != target and all(isinstance(own, h5py.Group) for own in (source, target)):
        for name in filter(source.attrs.__contains__, ["version", "NeXus_Coordinate_System"]):
            target.attrs[name] = source.attrs[name]
        for name in hdf5.members(source):
            node, present = hdf5.get(source, name), hdf5.get(target, name)
            if present is None and node is not None:
                target[name] = node
            _link_missing(node, present, depth - 1)


def _shift_to_rows(entry: h5py.Group, scan: Scan, rows: range) -> None:
    """Move the positions that refer to the middle or to the first row of the detector."""
    for path in ROW_POSITIONS:
        if metadata.number(entry, path) is not None:
            unit = factor(units(entry[path]), METRES)
            pitch = metadata.quantity(entry, "pixel_size", f"{DETECTOR}/y_pixel_size")
            if unit is None or pitch:
                shift = rows.start * (pitch / unit if unit and pitch else 1)
                replace_value(entry, path, entry[path][()] - shift)
    # The vertical axis is z at ESRF and in old files, and y in the McStas system of NXtomo 2.
    system = text(entry.attrs.get("NeXus_Coordinate_System")).lower()
    version = text(entry.attrs.get("version"))
    is_mcstas = system == "mcstas" or (not system and version[:1].isdigit() and version >= "2")
    path = f"sample/{'y' if is_mcstas else 'z'}_translation"
    pixel = metadata.quantity(entry, "pixel_size", "sample/y_pixel_size") or scan.pixel_size
    pixel = scan.pixel_size if "pixel_size" in scan.storage.overridden else pixel
    if path not in entry or not pixel:
        return
    # As in tomoscan's bounding box, the translation is the height of the middle row.
    metres = pixel * (scan.shape[1] - rows.start - rows.stop) / 2
    flip = f"{DETECTOR}/transformations/{'rx' if is_mcstas else 'ry'}"
    says_flipped = text(entry.get(f"{DETECTOR}/y_flipped")).lower() in ("1", "true")
    if says_flipped or metadata.number(entry, flip) == 180:
        metres = -metres
    unit = factor(units(entry[path]), METRES) or METRES["mm"]
    replace_value(entry, path, entry[path][()] + metres / unit)


def _write_geometry(entry: h5py.Group, scan: Scan) -> None:
    source, pixel = scan.source_distance, scan.pixel_size
    cone = 1 + scan.distance / source if source and scan.distance else 1
    at_camera = pixel and pixel * cone * metadata.magnification(entry, DETECTOR)
    for axis in "xy" if "pixel_size" in scan.storage.overridden or (pixel and cone != 1) else "":
        replace_value(entry, f"sample/{axis}_pixel_size", pixel, units="m")
    for path, value, unit in [
        *((f"{DETECTOR}/{axis}_pixel_size", at_camera, "m") for axis in "xy"),
        (f"{DETECTOR}/distance", scan.distance, "m"),
        ("instrument/source/distance", source and -source, "m"),  # it is upstream
        (ENERGIES[0], scan.energy, "keV"),
    ]:
        if value is not None and path not in entry:
            replace_value(entry, path, value, units=unit)


def _write_nexus_structure(entry: h5py.Group) -> None:
    """Add the definition, the classes, and the links that lead viewers to the frames."""
    if text(entry.get("definition")) != "NXtomo":
        replace_value(entry, "definition", "NXtomo")
    for path in [f"{DETECTOR}/data", f"{DETECTOR}/image_key", ANGLES]:
        link = "data/" + path.rpartition("/")[2]
        if hdf5.get(entry, link) != entry[path]:
            if hdf5.has_link(entry, link):
                del entry[link]
            entry[link] = h5py.SoftLink(f"{entry.name}/{path}")
    for path in filter(entry.__contains__, NEXUS_GROUPS):
        entry[path].attrs["NX_class"] = "NX" + path.rpartition("/")[2]
    entry["data"].attrs["signal"] = "data"
    entry.attrs.update(NX_class="NXentry", definition="NXtomo", default="data")
    entry.file.attrs.update(NX_class="NXroot", default=entry.name[1:])
