"""Reading NeXus scans: NXtomo as ESRF and Diamond write it, and Diamond's files without it."""

from pathlib import Path

import h5py
import numpy as np

from ..errors import InputError
from . import hdf5, metadata
from .frames import Frames
from .scan import Scan, split_into_series

PROJECTION, FLAT, DARK, INVALID, ALIGNMENT = 0, 1, 2, 3, -1


def find_detectors(file: h5py.File) -> dict[str, tuple[str, str]]:
    """For each scan in the file, the path of its frames and the paths of its entry and detector."""
    found: dict[str, tuple[str, str]] = {}
    for name in file:
        entry = hdf5.get(file, name)
        if not isinstance(entry, h5py.Group):
            continue
        entries = [f"/{name}", *(f"/{name}/{child}" for child in entry)]
        standard = [(path, f"{path}/instrument/detector") for path in entries]
        instrument = hdf5.get(entry, "instrument")
        others = instrument if isinstance(instrument, h5py.Group) else []
        named = [(f"/{name}", f"/{name}/instrument/{detector}") for detector in others]
        for places in (standard, named):
            keyed = [place for place in places if hdf5.has_link(file, f"{place[1]}/image_key")]
            scans = {path: place for place in keyed if (path := _frames_path(file, *place))}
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


def _is_camera(node: object) -> bool:
    return isinstance(node, h5py.Dataset) and node.ndim == 3 and node.shape[2] > 1


def _frames_path(file: h5py.File, entry: str, detector: str) -> str | None:
    paths = [f"{detector}/data", f"{entry}/data/data"]
    return next((path for path in paths if hdf5.has_link(file, path)), None)


def read(file: h5py.File, path: str, entry: str, detector: str, needs_angles: bool) -> Scan:
    notes: list[str] = []
    warnings: list[str] = []
    frames = Frames.whole(hdf5.images_at(file, path, warnings))
    keys = _keys(file, detector, len(frames))
    projections = frames[keys == PROJECTION]
    if not len(projections):
        raise InputError(f"no frame of {path} in {file.filename} is keyed as a projection")
    for key, name in [(INVALID, "invalid"), (ALIGNMENT, "alignment")]:
        if count := np.count_nonzero(keys == key):
            notes.append(f"{count} {name} frames are left out")

    scan = Scan(Path(file.filename), "nxtomo", projections, path, notes=notes, warnings=warnings)
    scan.entry = entry
    scan.states_field_of_view = any(
        hdf5.get(file, f"{entry}/instrument/detector/{name}") is not None
        for name in ("field_of_view", "half_acquisition")
    )
    for key, series in [(FLAT, scan.flats), (DARK, scan.darks)]:
        chosen = frames[keys == key]
        series += split_into_series(chosen, chosen.indices, projections.indices)
    if needs_angles and (angles_path := _angles_path(file, entry, detector)):
        scan.angles = metadata.angles_at(file, angles_path, notes)
        scan.other_files.append(Path(file[angles_path].file.filename))

    sizes = [f"{entry}/sample/x_pixel_size", f"{detector}/x_pixel_size"]
    scan.pixel_size = metadata.quantity(file, sizes, metadata.METRES, "um")
    scan.distance = metadata.quantity(file, [f"{detector}/distance"], metadata.METRES, "m")
    energies = ["instrument/beam/incident_energy", "beam/incident_energy"]
    energies += ["instrument/monochromator/energy"]
    scan.energy = metadata.quantity(file[entry], energies, metadata.KEV, "kev")
    return scan


def _keys(file: h5py.File, detector: str, n_frames: int) -> np.ndarray:
    keys = metadata.vector(file, f"{detector}/image_key")
    where = f"{detector}/image_key in {file.filename}"
    if len(keys) != n_frames:
        raise InputError(f"{where} has {len(keys)} keys for {n_frames} frames")
    if unknown := set(keys.tolist()) - {PROJECTION, FLAT, DARK, INVALID, ALIGNMENT}:
        raise InputError(f"{where} holds {min(unknown):g}, which is not an image key")
    if hdf5.has_link(file, f"{detector}/image_key_control"):
        control = metadata.vector(file, f"{detector}/image_key_control")
        if len(control) != n_frames:
            raise InputError(f"{where} and image_key_control beside it differ in length")
        keys[control == ALIGNMENT] = ALIGNMENT
    return keys


def _angles_path(file: h5py.File, entry: str, detector: str) -> str | None:
    paths = [f"{entry}/sample/rotation_angle", f"{entry}/data/rotation_angle"]
    # Without NXtomo, the motor is one of the lists in the NXdata named after the detector.
    plot_path = f"{entry}/{detector.rpartition('/')[2]}"
    plot = hdf5.get(file, plot_path)
    for name in plot if isinstance(plot, h5py.Group) else []:
        if any(word in name.lower() for word in ("theta", "rot", "angle")):
            paths.append(f"{plot_path}/{name}")
    named = [path for path in paths if hdf5.has_link(file, path)]
    readable = [path for path in named if hdf5.get(file, path) is not None]
    return next(iter(readable + named), None)  # reading a broken link names the missing file
