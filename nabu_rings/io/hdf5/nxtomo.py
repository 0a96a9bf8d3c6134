"""Reading NeXus scans: NXtomo as ESRF and Diamond write it, and files that lack parts of it."""

import re
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np

from ...errors import InputError
from ..frames import Frames
from ..reader import Wanted
from ..scan import Scan, Series, Storage, Timeline, split_into_series
from ..units import AMPERES, factor
from . import images as hdf5
from . import metadata

PROJECTION, FLAT, DARK, INVALID, ALIGNMENT = 0, 1, 2, 3, -1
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
        named = [
            (entry, detector)
            for entry in entries
            for instrument in _groups(file, entry, "instrument")
            for detector in _groups(file, instrument)
        ]
        # An image key is the best sign of a scan. Without one, NXtomo's other fields count.
        for places, is_scan in [
            (standard, _has_keys),
            (named, _has_keys),
            (standard + named, _turns),
        ]:
            scans: dict[str, tuple[str, str]] = {}
            for place in places:
                if (path := _frames_path(file, *place)) and is_scan(file, *place):
                    node = hdf5.get(file, path)
                    if node is None or all(hdf5.get(file, other) != node for other in scans):
                        scans.setdefault(path, place)
            found |= scans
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
        and (not kind or kind == name or metadata.text(child.attrs.get("NX_class")) == f"NX{kind}")
    ]


def _is_camera(node: object) -> bool:
    return isinstance(node, h5py.Dataset) and node.ndim == 3 and node.shape[2] > 1


def _first_link(file: h5py.File, paths: list[str]) -> str | None:
    return next((path for path in paths if hdf5.has_link(file, path)), None)


def _frames_path(file: h5py.File, entry: str, detector: str) -> str | None:
    return _first_link(file, [f"{detector}/data", f"{entry}/data/data"])


def _keys_path(file: h5py.File, entry: str, detector: str) -> str | None:
    paths = [f"{detector}/image_key", f"{detector}/image_key_control"]
    return _first_link(file, paths + [f"{entry}/data/image_key"] * detector.endswith("/detector"))


def _has_keys(file: h5py.File, entry: str, detector: str) -> bool:
    return _keys_path(file, entry, detector) is not None


def _turns(file: h5py.File, entry: str, detector: str) -> bool:
    is_declared = metadata.text(hdf5.get(file, f"{entry}/definition")) == "NXtomo"
    return is_declared or bool(_first_link(file, _standard_angle_paths(file, entry)))


def read(file: h5py.File, path: str, entry: str, detector: str, wanted: Wanted) -> Scan:
    scan = _read_frames(file, path, entry, detector)
    if not scan.shape[0]:
        raise InputError(f"no frame of {path} in {file.filename} is keyed as a projection")
    notes, warnings, items = list(scan.notes), list(scan.warnings), dict(scan.storage.items)
    angles, angles_path = None, _angles_path(file, entry, detector)
    if not angles_path and wanted.angles:
        angles_path = metadata.find_rotation(file, entry, scan.lengths_that_fit(), warnings)
        notes += [f"the angles are taken from {angles_path}"] * bool(angles_path)
    if angles_path:
        items["angles"] = angles_path
        if wanted.angles:
            angles = metadata.angles_at(file, angles_path, notes)
            scan = scan.also_from(Path(file[angles_path].file.filename))
    for name in ("half_acquisition", "field_of_view"):
        if hdf5.get(file, f"{detector}/{name}") is not None:
            items["field_of_view"] = f"{detector}/{name}"

    sizes = [f"{entry}/sample/x_pixel_size", f"{detector}/x_magnified_pixel_size"]
    pixel_size = metadata.length(file, sizes, warnings)
    sizes = [f"{detector}/{axis}_pixel_size" for axis in "xy"]
    if not pixel_size and (size := metadata.length(file, sizes, warnings)):
        pixel_size = size / metadata.magnification(file, detector)
    return scan.changed(
        angles=angles,
        pixel_size=pixel_size,
        distance=metadata.distance(file, [f"{detector}/distance"], warnings),
        energy=metadata.energy(file[entry], ENERGIES, warnings),
        notes=notes,
        warnings=warnings,
        items=items,
    )


def read_references(
    file: h5py.File, path: str, entry: str, detector: str, role: str
) -> list[Series]:
    """Read the flats or darks of a file that holds only those. Nothing if it has projections."""
    if (scan := _read_frames(file, path, entry, detector)).shape[0]:
        return []
    if not getattr(scan, role):
        raise InputError(f"{file.filename} has no {role}")
    return list(getattr(scan, role))


def _read_frames(file: h5py.File, path: str, entry: str, detector: str) -> Scan:
    """Split the frames by their keys, each with its exposure time and current."""
    warnings: list[str] = []
    plot, data = hdf5.get(file, f"{entry}/data"), hdf5.follow(file, path)
    is_plotted = isinstance(plot, h5py.Group) and hdf5.get(plot, "data") == data
    layout, (first, second, x) = metadata.stated_axes(data, plot if is_plotted else None)
    axes = (second, first, x) if layout == "sinograms" else (first, second, x)
    frames = Frames.whole(hdf5.images_at(file, path, warnings, axes))
    items = {"entry": entry, "detector": detector}
    keys = _read_keys(file, len(frames), items)
    beam = Timeline(None, None, *_read_beam(file, path, keys, items, warnings))

    def series(key: int) -> list[Series]:
        own, doses = frames[keys == key], beam[keys == key]
        return split_into_series(own, own.indices, projections, doses.exposures, doses.currents)

    projections = np.flatnonzero(keys == PROJECTION)
    # Invalid frames with only projections around them stand for projections that failed.
    valid = np.flatnonzero(keys != INVALID)
    is_amid = (keys[valid[1:]] == PROJECTION) & (keys[valid[:-1]] == PROJECTION)
    n_missing = np.r_[0, np.cumsum(is_amid * (np.diff(valid) - 1))][: len(valid)]
    counts = {"invalid": np.sum(keys == INVALID), "alignment": np.sum(keys == ALIGNMENT)}
    notes = [f"{count} {name} frames are left out" for name, count in counts.items() if count]
    if "image_key" not in items:
        notes.append("the file has no image_key: every frame is taken as a projection")
    scan = Scan(
        Path(file.filename),
        "nxtomo",
        frames[projections],
        path,
        series(FLAT),
        series(DARK),
        notes=notes,
        warnings=warnings,
        timeline=replace(beam[projections], n_missing=n_missing[keys[valid] == PROJECTION]),
        storage=Storage(items=items),
    )
    return metadata.with_stated_kind(scan, data)


def _read_keys(file: h5py.File, n_frames: int, items: dict[str, str]) -> np.ndarray:
    """Read the key of each frame. Their paths are added to `items`."""
    if (path := _keys_path(file, items["entry"], items["detector"])) is None:
        return np.full(n_frames, PROJECTION)
    items["image_key"], keys = path, metadata.vector(file, path)
    where = f"{path} in {file.filename}"
    if len(keys) != n_frames:
        raise InputError(f"{where} has {len(keys)} keys for {n_frames} frames")
    if unknown := set(keys.tolist()) - {PROJECTION, FLAT, DARK, INVALID, ALIGNMENT}:
        raise InputError(f"{where} holds {min(unknown):g}, which is not an image key")
    if hdf5.has_link(file, path := f"{items['detector']}/image_key_control"):
        items["image_key_control"], control = path, metadata.vector(file, path)
        if len(control) != n_frames:
            raise InputError(f"{where} and image_key_control beside it differ in length")
        keys[control == ALIGNMENT] = ALIGNMENT
    return keys


def _read_beam(
    file: h5py.File, path: str, keys: np.ndarray, items: dict[str, str], warnings: list[str]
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
                warnings.append(
                    f"{path} has {len(values)} values for {n_frames} frames, and is not applied"
                )
    exposures, currents = found.get("exposure"), found.get("current")
    if exposures is not None:
        exposures = exposures * metadata.seconds_per_unit(file[items["exposure"]])
    if currents is None:
        return exposures, None
    if amperes := factor(metadata.units(file[items["current"]]), AMPERES):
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


def cache_paths(path: Path, role: str) -> list[Path]:
    """Return the files in which nabu keeps the reduced ``"flats"`` or ``"darks"`` of a scan."""
    return [path.with_name(f"{path.stem}_{role}{suffix}") for suffix in (".hdf5", ".h5")]


def read_cache(path: Path, entry: str | None, role: str) -> list[Series]:
    """Read nabu's reduced frames, which are at ``/<entry>/<role>/<frame number>``."""
    with hdf5.open_file(path) as file:
        groups = [f"{top}/{role}" for top in ([entry] if entry else _groups(file, ""))]
        groups = [group for group in groups if isinstance(hdf5.get(file, group), h5py.Group)]
        if len(groups) != 1:
            return []
        group = file[groups[0]]
        all_series = [
            Series(Frames.whole(hdf5.images_at(file, f"{groups[0]}/{name}", [])), float(name))
            for name in sorted(filter(str.isdecimal, group), key=int)
        ]
        for field, name in [("exposure", "count_time"), ("current", "machine_current")]:
            values = metadata.numbers(group, name)
            if values is not None and len(values) == len(all_series) and np.all(values > 0):
                pairs = zip(all_series, values.tolist(), strict=True)
                all_series = [replace(series, **{field: value}) for series, value in pairs]
    return all_series
