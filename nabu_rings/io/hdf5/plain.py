"""Reading HDF5 files that follow no convention, and CIL's: a dataset, and what is beside it."""

from dataclasses import replace
from pathlib import Path

import h5py

from ...errors import IsVolumeError
from .. import array_scans, guesses, record
from ..reader import Wanted
from ..scan import Scan
from ..stacks import Stack
from . import images as hdf5
from . import metadata

NABU_SINOGRAMS = "/sinogram/results/data"
MAX_COLOURS = 4  # a shorter last axis makes a colour picture


def find_datasets(file: h5py.File, group: str) -> list[str]:
    """List the datasets that could be a scan, once each. Stacks come before single images."""
    found: dict[h5py.Dataset, str] = {}
    for path, node in hdf5.walk(file[group], group.rstrip("/")):
        is_series = getattr(node, "ndim", 0) > 3 and node.shape[-1] > MAX_COLOURS
        if (hdf5.is_images(node) or is_series) and not path.startswith(f"/{record.GROUP}/"):
            found.setdefault(node, path)
    named = {node: path for node, path in found.items() if not guesses.role_of_array(path)} or found
    dumps = [path for path in named.values() if path.endswith(NABU_SINOGRAMS)]
    stacks, series = ([p for node, p in named.items() if min(node.ndim, 4) == n] for n in (3, 4))
    return dumps or stacks or series or [*named.values()]


def read(file: h5py.File, path: str, wanted: Wanted, stack: Stack | None = None) -> Scan:
    """Read the dataset at `path`, or one `stack` of a dataset with more axes."""
    warnings: list[str] = []
    dataset, folder, place = hdf5.follow(file, path), path.rpartition("/")[0], Path(file.filename)
    parent = file[folder or "/"]
    if metadata.text(dataset.attrs.get("data_type")) == "ImageData" and not wanted.layout:
        raise IsVolumeError(
            f"{place} holds slices that CIL has reconstructed: use `nabu-rings slices`"
        )
    stated, axes = metadata.stated_axes(dataset, parent)
    if stack:
        stated = array_scans.stated_layout(place, metadata.axis_names(dataset, parent), stack)
    images = hdf5.images_at(file, path, warnings, axes, stack)
    # NeXus and Data Exchange put the frames along the first axis.
    is_detector = metadata.text(parent.attrs.get("NX_class")) == "NXdetector"
    if path.endswith((NABU_SINOGRAMS, "/detector/data", "/exchange/data")) or is_detector:
        stated = stated or "projections"
    scan = array_scans.new_scan(place, "hdf5", images, dataset.ndim == 2, wanted.layout or stated)
    scan = metadata.with_stated_kind(replace(scan, dataset=path), dataset)
    if path.endswith(NABU_SINOGRAMS):
        scan = replace(scan, data_kind="attenuation")

    position = stack.position if stack else []
    beside = [f"{folder}/{name}" for name in hdf5.members(parent)]
    beside.append(f"{folder.rpartition('/')[0]}/config/angles")  # CIL's
    arrays = {own: hdf5.get(file, own) for own in beside if own != path}
    arrays = {own: node for own, node in arrays.items() if getattr(node, "size", 0)}
    if not scan.is_2d and not guesses.role_of_array(path) and axes == (0, 1, 2):
        scan = array_scans.with_references(
            scan,
            position,
            arrays,
            lambda own, part: hdf5.images_at(file, own, warnings, stack=part),
            wanted,
        )
    if wanted.angles:
        scan = _with_angles(scan, file, path) if not stack else scan
        lengths = scan.lengths_that_fit()
        fitting = {own: node for own, node in arrays.items() if lengths & set(node.shape)}
        scan = array_scans.with_angles(scan, position, fitting)
    return replace(scan, warnings=scan.warnings + warnings)


def _with_angles(scan: Scan, file: h5py.File, path: str) -> Scan:
    """Take the angles from the axis that is named so, or else from the motor that turns."""
    folder, lengths = path.rpartition("/")[0], scan.lengths_that_fit()
    parent, notes, warnings = file[folder or "/"], list(scan.notes), list(scan.warnings)
    named = filter(guesses.ANGLE_NAME.search, metadata.axis_names(file[path], parent))
    paths = (f"{folder}/{name}" for name in named)
    found = next((own for own in paths if getattr(hdf5.get(file, own), "size", 0) in lengths), None)
    is_nexus = "NX_class" in parent.attrs or path.endswith("/detector/data")
    if not found and is_nexus and folder:
        found = metadata.find_rotation(file, "/" + path.split("/")[1], lengths, warnings)
    notes += [f"the angles are taken from {found}"] * bool(found)
    angles = metadata.angles_at(file, found, notes) if found else None
    return replace(scan, angles=angles, notes=notes, warnings=warnings)


def find_references(file: h5py.File, role: str) -> str | None:
    """Return the path of the one dataset that is named as the ``"flats"`` or ``"darks"``."""
    nodes = hdf5.walk(file)
    paths = [p for p, node in nodes if hdf5.is_images(node) and guesses.role_of_array(p) == role]
    return paths[0] if len(paths) == 1 else None
