"""Writing NXtomo: one dark of zeros, one flat of air, and then the transmission."""

from typing import cast

import h5py
import numpy as np

from ...errors import InputError, flag
from ..arrays import text, units
from ..scan import Scan, usual
from ..units import METRES, factor
from ..writer import Output
from . import datasets, metadata, nxtomo
from . import images as hdf5
from .carry_over import TreeCopy, replace_value
from .safe_file import SafeFile
from .writer import HdfWriter

FULL_TURN = 300  # degrees. A shorter scan cannot be a half-acquisition
DETECTOR = "instrument/detector"
# The groups whose NeXus class is NX and their name.
NEXUS_GROUPS = ["instrument", DETECTOR, "instrument/beam", "instrument/source", "sample", "data"]
# Diamond's files hold NaN, 0 or a text where one of these is unknown, and tomoscan fails on that.
LENGTHS = [
    *(f"{group}/{axis}_pixel_size" for group in ("sample", DETECTOR) for axis in "xy"),
    *(f"sample/{axis}_translation" for axis in "xyz"),
    *(f"{DETECTOR}/{axis}_rotation_axis_pixel_position" for axis in "xy"),
    *(f"{DETECTOR}/distance", "sample/propagation_distance", "instrument/source/distance"),
]
# nabu fails unless these have one value for each frame.
LISTS_BY_FRAME = [f"{DETECTOR}/count_time", "control/data"]
LISTS_BY_FRAME += [f"sample/{axis}_translation" for axis in "xyz"]
ROW_POSITIONS = [f"{DETECTOR}/y_rotation_axis_pixel_position", f"{DETECTOR}/beam_center_y"]


class NxtomoWriter(HdfWriter):
    preferred_suffixes = (".nx", ".nxs")
    holds_transmission = True
    n_leading = 2

    def dataset(self, output: Output) -> str | None:
        return f"{_entry(output)}/{DETECTOR}/data"

    def check(self, output: Output) -> list[str]:
        scan, warnings = output.scan, []
        if scan.angles is None:
            raise InputError(
                f"NXtomo needs angles, and {scan.path} has none: give {flag('angles')}, or"
                f" {flag('format', 'hdf5')} for an output without them"
            )
        if "field_of_view" not in scan.storage.items and _turns_fully(scan):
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
        scan, entry, data = output.scan, file[_entry(output)], file[output.dataset]
        data.attrs["interpretation"] = "image"
        datasets.fill_frames(file, data, range(1), 0)
        datasets.fill_frames(file, data, range(1, 2), output.air_level or 1)
        keys = np.array([nxtomo.DARK, nxtomo.FLAT] + [nxtomo.PROJECTION] * scan.shape[0], np.int32)
        entry[f"{DETECTOR}/image_key"] = entry[f"{DETECTOR}/image_key_control"] = keys
        angles = cast(np.ndarray, scan.angles)
        entry["sample/rotation_angle"] = np.r_[angles[:1], angles[:1], angles]
        entry["sample/rotation_angle"].attrs["units"] = "degree"
        if copy:
            _carry_over(entry, output, copy)
        if not hdf5.has_link(entry, "sample/name"):  # the standard requires one
            place = scan.path if scan.path.exists() else scan.path.parent
            entry["sample/name"] = place.stem.encode(errors="replace").decode()
        _write_geometry(entry, output)
        _write_nexus_structure(entry)


def _turns_fully(scan: Scan) -> bool:
    return not np.ptp(cast(np.ndarray, scan.angles)) <= FULL_TURN


def _entry(output: Output) -> str:
    """Return the entry's path. It keeps its name, so that nabu's configuration need not change."""
    own = output.scan.storage.items["entry"] if output.keeps_format else "/entry0000"
    return "/" + own.split("/")[1]


def _carry_over(entry: h5py.Group, output: Output, copy: TreeCopy) -> None:
    items, file = output.scan.storage.items, entry.file
    own = {name: f"{DETECTOR}/{name}" for name in ("image_key", "image_key_control")}
    for name, path in (own | {"angles": "sample/rotation_angle"}).items():
        if name in items:
            copy.substitute(items[name], entry[path], ["unit"])
    copy.run()
    if cast(hdf5.HdfImages, output.frames.images).stack.axes != (0, 1, 2):
        _forget_axes(entry)
    for name in output.normalised_by:
        if (values := hdf5.get(file, items[name])) is not None:
            replace_value(file, items[name], np.full(values.shape, usual(np.ravel(values))))
    # The standard paths get whatever a subentry or a detector of another name holds.
    if isinstance(detector := hdf5.get(file, items["detector"]), h5py.Group):
        _link_missing(detector, entry[DETECTOR])
    _link_missing(file[items["entry"]], entry)
    for path in LENGTHS:
        if path in entry and not _is_usable_length(path, entry[path]):
            _set_aside(entry, path)
    n_frames = len(entry[f"{DETECTOR}/data"])
    for path in filter(entry.__contains__, LISTS_BY_FRAME):
        values = metadata.numbers(entry, path)
        if values is None or len(values) not in (1, n_frames):
            _set_aside(entry, path)
        elif len(values) == 1:
            replace_value(entry, path, np.repeat(values, n_frames))
    if len(output.rows) < output.scan.shape[1]:
        _shift_to_rows(entry, output)


def _forget_axes(entry: h5py.Group) -> None:
    """Remove the names of the axes, which the input had in another order."""
    for node in filter(None, [entry[f"{DETECTOR}/data"], hdf5.get(entry, "data")]):
        for name in list(node.attrs):
            if name in ("axes", "DIMENSION_LABELS") or name.endswith("_indices"):
                del node.attrs[name]


def _set_aside(entry: h5py.Group, path: str) -> None:
    if f"{path}_original" in entry:
        del entry[path]
    else:
        entry.move(path, f"{path}_original")


def _link_missing(source: h5py.Group, target: h5py.Group, depth: int = 3) -> None:
    """Give `target` a link to each item of `source` that it lacks."""
    if source == target:
        return
    for name in ("version", "NeXus_Coordinate_System"):
        if name in source.attrs:
            target.attrs[name] = source.attrs[name]
    for name in hdf5.members(source):
        node, present = hdf5.get(source, name), hdf5.get(target, name)
        if present is None and node is not None:
            target[name] = node
        elif depth and isinstance(node, h5py.Group) and isinstance(present, h5py.Group):
            _link_missing(node, present, depth - 1)


def _is_usable_length(path: str, node: object) -> bool:
    if not isinstance(node, h5py.Dataset) or node.dtype.kind not in "fiu" or not node.size:
        return False
    values = node[()]
    if path.endswith("size") and not (factor(units(node), METRES) and np.all(values)):
        return False
    return bool(np.isfinite(values).all())


def _shift_to_rows(entry: h5py.Group, output: Output) -> None:
    """Move the positions that refer to the middle or to the first row of the detector."""
    rows, scan = output.rows, output.scan
    for path in ROW_POSITIONS:
        if metadata.number(entry, path) is not None:
            unit = factor(units(entry[path]), METRES)
            pitch = metadata.quantity(entry, "pixel_size", [f"{DETECTOR}/y_pixel_size"])
            if unit is None or pitch:
                shift = rows.start * (pitch / unit if unit and pitch else 1)
                replace_value(entry, path, entry[path][()] - shift)
    # The vertical axis is z at ESRF and in old files, and y in the McStas system of NXtomo 2.
    system = text(entry.attrs.get("NeXus_Coordinate_System")).lower()
    version = text(entry.attrs.get("version"))
    is_mcstas = system == "mcstas" or (not system and version[:1].isdigit() and version >= "2")
    path = f"sample/{'y' if is_mcstas else 'z'}_translation"
    pixel = metadata.quantity(entry, "pixel_size", ["sample/y_pixel_size"]) or scan.pixel_size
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


def _write_geometry(entry: h5py.Group, output: Output) -> None:
    scan = output.scan
    if "field_of_view" not in scan.storage.items and not _turns_fully(scan):
        replace_value(entry, f"{DETECTOR}/field_of_view", "Full")  # nabu stops without one
    source, pixel = scan.source_distance, scan.pixel_size
    cone = 1 + scan.distance / source if source and scan.distance else 1
    at_camera = pixel and pixel * cone * metadata.magnification(entry, DETECTOR)
    for axis in "xy" if "pixel_size" in scan.storage.overridden or (pixel and cone != 1) else "":
        replace_value(entry, f"sample/{axis}_pixel_size", pixel, units="m")
    for path, value, unit in [
        *((f"{DETECTOR}/{axis}_pixel_size", at_camera, "m") for axis in "xy"),
        (f"{DETECTOR}/distance", scan.distance, "m"),
        ("instrument/source/distance", source and -source, "m"),  # it is upstream
        ("instrument/beam/incident_energy", scan.energy, "keV"),
    ]:
        if value is not None and path not in entry:
            replace_value(entry, path, value, units=unit)


def _write_nexus_structure(entry: h5py.Group) -> None:
    """Add the definition, the classes, and the links that lead viewers to the frames."""
    if text(entry.get("definition")) != "NXtomo":
        replace_value(entry, "definition", "NXtomo")
    for path in [f"{DETECTOR}/data", f"{DETECTOR}/image_key", "sample/rotation_angle"]:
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
