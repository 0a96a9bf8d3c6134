"""Reading NeXus scans: NXtomo as ESRF and Diamond write it, and files that lack parts of it."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ...errors import InputError
from .. import arrays
from ..frames import Frames
from ..messages import note, warn
from ..reader import Wanted
from ..scan import Scan, Series, Timeline
from ..units import AMPERES, SECONDS, factor
from . import images as hdf5
from . import metadata

PROJECTION, FLAT, DARK, INVALID, ALIGNMENT = 0, 1, 2, 3, -1
ROLES = {PROJECTION: "projections", FLAT: "flats", DARK: "darks"}
ROLES |= {INVALID: "invalid", ALIGNMENT: "alignment"}
EXPOSURE_FIELDS = ("count_time", "exposure_time")
ENERGIES = ["instrument/beam/incident_energy", "beam/incident_energy"]
ENERGIES += ["instrument/monochromator/energy"]
ROTATION_NAMES = re.compile(r"theta|rot|angle|omega", re.IGNORECASE)


def find_detectors(file: h5py.File) -> dict[str, tuple[str, str]]:
    """Map the path of each scan's frames to the paths of its entry and its detector."""
    found: dict[str, tuple[str, str]] = {}
    for top in _groups(file, ""):
        entries = [top, *_groups(file, top)]
        standard = [(entry, f"{entry}/instrument/detector") for entry in entries]
        instruments = [
            (entry, own) for entry in entries for own in _groups(file, entry, "instrument")
        ]
        named = [(entry, detector) for entry, own in instruments for detector in _groups(file, own)]
        # An image key is the best sign of a scan. Without one, NXtomo's other fields count.
        for places, sign in [
            (standard, _keys_path),
            (named, _keys_path),
            (standard + named, _turns),
        ]:
            scans: dict[str, tuple[str, str]] = {}
            for entry, detector in places:
                path = _first_link(file, [f"{detector}/data", f"{entry}/data/data"])
                if path and sign(file, entry, detector):
                    scans.setdefault(path, (entry, detector))
            found |= {path: scans[path] for path in hdf5.distinct(file, [*scans])}
            if scans:
                break
    # Diamond gives image keys to devices that are no cameras, whose files are often not kept.
    cameras = {path: place for path, place in found.items() if _is_camera(hdf5.get(file, path))}
    entries_with_one = {entry for entry, _ in cameras.values()}
    return {
        path: place
        for path, place in found.items()
        if path in cameras or (place[0] not in entries_with_one and hdf5.get(file, path) is None)
    }


def _groups(file: h5py.File, path: str, kind: str = "") -> list[str]:
    """List the groups in `path`. With `kind`, only those of that name or that NeXus class."""
    parent = hdf5.get(file, path or "/")
    return [
        f"{path}/{name}"
        for name in hdf5.members(parent)
        if isinstance(child := hdf5.get(parent, name), h5py.Group)
        and (not kind or kind == name or arrays.text(child.attrs.get("NX_class")) == f"NX{kind}")
    ]


def _is_camera(node: object) -> bool:
    return isinstance(node, h5py.Dataset) and node.ndim == 3 and node.shape[2] > 1


def _first_link(file: h5py.File, paths: list[str]) -> str | None:
    return next((path for path in paths if hdf5.has_link(file, path)), None)


def _keys_path(file: h5py.File, entry: str, detector: str) -> str | None:
    paths = [f"{detector}/image_key", f"{detector}/image_key_control"]
    return _first_link(file, paths + [f"{entry}/data/image_key"] * detector.endswith("/detector"))


def _turns(file: h5py.File, entry: str, detector: str) -> bool:
    is_declared = arrays.text(hdf5.get(file, f"{entry}/definition")) == "NXtomo"
    return is_declared or bool(_first_link(file, _standard_angle_paths(file, entry)))


def read(file: h5py.File, path: str, entry: str, detector: str, wanted: Wanted) -> Scan:
    scan = read_frames(file, path, entry, detector)
    if not scan.shape[0]:
        raise InputError(f"no frame of {path} in {file.filename} is keyed as a projection")
    items, angles_path = dict(scan.storage.items), _angles_path(file, entry, detector)
    is_sought = wanted.angles and not angles_path
    if is_sought and (angles_path := metadata.find_rotation(file, entry, scan.lengths_that_fit())):
        note(f"the angles are taken from {angles_path}")
    if angles_path:
        items["angles"] = angles_path
        if wanted.angles:
            scan = replace(scan, angles=metadata.angles_at(file, angles_path))
            scan = scan.also_from(Path(file[angles_path].file.filename))
    for name in ("half_acquisition", "field_of_view"):
        if hdf5.get(file, f"{detector}/{name}") is not None:
            items["field_of_view"] = f"{detector}/{name}"

    sizes = [f"{entry}/sample/x_pixel_size", f"{detector}/x_magnified_pixel_size"]
    pixel_size = metadata.quantity(file, "pixel_size", sizes)
    sizes = [f"{detector}/{axis}_pixel_size" for axis in "xy"]
    if not pixel_size and (size := metadata.quantity(file, "pixel_size", sizes)):
        pixel_size = size / metadata.magnification(file, detector)
    distance = metadata.quantity(file, "distance", [f"{detector}/distance"])
    energy = metadata.quantity(file[entry], "energy", ENERGIES)
    return scan.changed(pixel_size=pixel_size, distance=distance, energy=energy, items=items)


def read_frames(file: h5py.File, path: str, entry: str, detector: str) -> Scan:
    """Split the frames by their keys, each with its exposure time and current."""
    plot, data = hdf5.get(file, f"{entry}/data"), hdf5.follow(file, path)
    is_plotted = isinstance(plot, h5py.Group) and hdf5.get(plot, "data") == data
    names = arrays.axis_names(data, plot if is_plotted else None)
    layout, stack = arrays.oriented(hdf5.stack_of(data), names)
    images = hdf5.HdfImages(
        file, path, stack.reordered((1, 0, 2)) if layout == "sinograms" else stack
    )
    items = {"entry": entry, "detector": detector}
    keys = _read_keys(file, images.shape[0], items)
    # Invalid frames with only projections around them stand for projections that failed.
    valid, n_missing = np.flatnonzero(keys != INVALID), np.zeros(len(keys), int)
    is_amid = (keys[valid[1:]] == PROJECTION) & (keys[valid[:-1]] == PROJECTION)
    n_missing[valid[1:]] = np.cumsum(is_amid * (np.diff(valid) - 1))
    for key in (INVALID, ALIGNMENT):
        if count := np.sum(keys == key):
            note(f"{count} {ROLES[key]} frames are left out")
    scan = arrays.new_scan(Path(file.filename), "nxtomo", data, images, "projections")
    scan = replace(scan, timeline=Timeline(None, n_missing, *_read_beam(file, path, keys, items)))
    scan = scan.changed(projections=Frames.whole(images), is_2d=False, dataset=path, items=items)
    return scan.split(np.array([ROLES[key] for key in keys]))


def _read_keys(file: h5py.File, n_frames: int, items: dict[str, str]) -> np.ndarray:
    """Read the key of each frame. Their paths are added to `items`."""
    if (path := _keys_path(file, items["entry"], items["detector"])) is None:
        note("the file has no image_key: every frame is taken as a projection")
        return np.full(n_frames, PROJECTION)
    items["image_key"], keys = path, metadata.vector(file, path)
    where = f"{path} in {file.filename}"
    if len(keys) != n_frames:
        raise InputError(f"{where} has {len(keys)} keys for {n_frames} frames")
    if unknown := set(keys.tolist()) - set(ROLES):
        raise InputError(f"{where} holds {min(unknown):g}, which is not an image key")
    if hdf5.has_link(file, path := f"{items['detector']}/image_key_control"):
        items["image_key_control"], control = path, metadata.vector(file, path)
        if len(control) != n_frames:
            raise InputError(f"{where} and image_key_control beside it differ in length")
        keys[control == ALIGNMENT] = ALIGNMENT
    return keys


def _read_beam(
    file: h5py.File, path: str, keys: np.ndarray, items: dict[str, str]
) -> tuple[np.ndarray | None, np.ndarray | None]:
    """Read each frame's exposure time in seconds, and its current or monitor rate.

    Their paths are added to `items`.
    """
    entry, data, n_frames = items["entry"], file[path], len(keys)
    # At Diamond, the exposure times are with the camera's own group, outside the NXtomo subentry.
    cameras = _groups(file, "/" + entry.split("/")[1] + "/instrument")
    cameras = [path for path in cameras if hdf5.get(file, f"{path}/data") == data]
    cameras.insert(0, items["detector"])
    monitors = [f"{entry}/control", *_groups(file, entry, "monitor")]
    sources = _groups(file, f"{entry}/instrument", "source")
    found: dict[str, np.ndarray] = {}
    for name, paths in [
        ("exposure", [f"{path}/{field}" for field in EXPOSURE_FIELDS for path in cameras]),
        ("current", [f"{path}/data" for path in monitors] + [f"{s}/current" for s in sources]),
    ]:
        for path in dict.fromkeys(paths):
            values = metadata.numbers(file, path)
            if values is None or name in found:
                continue
            if len(values) == n_frames or (name == "exposure" and len(values) == 1):
                found[name], items[name] = np.broadcast_to(values, n_frames), path
            elif len(values) == np.count_nonzero(keys == PROJECTION):
                found[name], items[name] = np.full(n_frames, np.nan), path
                found[name][keys == PROJECTION] = values
            elif np.ptp(values) > 0:
                warn(f"{path} has {len(values)} values for {n_frames} frames, and is not applied")
    exposures, currents = found.get("exposure"), found.get("current")
    if exposures is not None:
        exposures = exposures * (factor(arrays.units(file[items["exposure"]]), SECONDS) or 1)
    if currents is None:
        return exposures, None
    if amperes := factor(arrays.units(file[items["current"]]), AMPERES):
        return exposures, currents * amperes
    # Another monitor can give a rate, or its total over the frame, which follows the exposure.
    if exposures is not None and np.any(is_lit := (currents > 0) & (exposures > 0)):
        rates = currents / np.where(is_lit, exposures, 1)
        if np.std(np.log(rates[is_lit])) < 0.9 * np.std(np.log(currents[is_lit])):
            return exposures, rates
    return exposures, currents


def _standard_angle_paths(file: h5py.File, entry: str) -> list[str]:
    groups = _groups(file, entry, "sample") + _groups(file, entry, "data")
    return [f"{group}/rotation_angle" for group in groups]


def _angles_path(file: h5py.File, entry: str, detector: str) -> str | None:
    paths = _standard_angle_paths(file, entry)
    # Without NXtomo, the motor is one of the lists in the NXdata named after the detector.
    plots = [f"{entry}/{detector.rpartition('/')[2]}", f"{entry}/data", f"{entry}/sample"]
    for plot_path in plots:
        plot = hdf5.get(file, plot_path)
        for name in filter(ROTATION_NAMES.search, hdf5.members(plot)):
            node = hdf5.get(plot, name)
            if node is None or (isinstance(node, h5py.Dataset) and (node.size or 0) > 1):
                paths.append(f"{plot_path}/{name}")
    # A field can be an NXlog, which is a group.
    paths = [f"{p}/value" if isinstance(hdf5.get(file, p), h5py.Group) else p for p in paths]
    named = [path for path in paths if hdf5.has_link(file, path)]
    readable = [path for path in named if hdf5.get(file, path) is not None]
    return next(iter(readable + named), None)  # reading a broken link names the missing file


def read_cache(path: Path, entry: str | None, role: str) -> list[Series]:
    """Read nabu's reduced frames, which are at ``/<entry>/<role>/<frame number>``."""
    with hdf5.open_file(path) as file:
        groups = [f"{top}/{role}" for top in ([entry] if entry else _groups(file, ""))]
        groups = [group for group in groups if isinstance(hdf5.get(file, group), h5py.Group)]
        if len(groups) != 1:
            return []
        group = file[groups[0]]
        names = sorted(filter(str.isdecimal, group), key=int)

        def listed(field: str) -> list[Any]:
            own = metadata.numbers(group, field)
            fits = own is not None and len(own) == len(names) and all(own > 0)
            return own.tolist() if own is not None and fits else [None] * len(names)

        stacks = [hdf5.HdfImages(file, group[n].name, hdf5.stack_of(group[n])) for n in names]
        doses = listed("count_time"), listed("machine_current")
        return list(map(Series, map(Frames.whole, stacks), map(float, names), *doses))
