"""The HDF5 files of ALS beamline 8.3.2 that have one dataset for each frame."""

import re
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np

from ...errors import InputError
from ..frames import Frames
from ..planes import Plane, PlaneImages
from ..scan import Scan, Series, Timeline
from . import images as hdf5
from . import metadata

MAX_DEPTH = 3
# After the scan's name: bak for a flat or drk for a dark, and then one or two numbers. For those
# two, the second number is that of the projection at which they were taken.
FRAME_NAME = r"_?(bak|drk)?_(\d+)(?:_(\d+))?\.tiff?"
ROLES = {None: "projections", "bak": "flats", "drk": "darks"}


def _frame_pattern(group: h5py.Group) -> re.Pattern[str]:
    return re.compile(re.escape(group.name.rpartition("/")[2].removesuffix("_")) + FRAME_NAME)


def find_groups(group: h5py.Group, depth: int = 0) -> list[str]:
    """List the groups whose datasets are named after them, as frames are."""
    pattern, names = _frame_pattern(group), [name for name in group if isinstance(name, str)]
    if depth and any(pattern.fullmatch(name) for name in names):
        return [group.name]
    own = [name for name in names if type(group.get(name, getlink=True)) is h5py.HardLink]
    children = (group[name] for name in own if depth < MAX_DEPTH)
    groups = (child for child in children if isinstance(child, h5py.Group))
    return [name for child in groups for name in find_groups(child, depth + 1)]


def _number(node: h5py.Group | h5py.Dataset, name: str) -> float:
    """Read an attribute, which is usually a number as text. NaN if it is absent."""
    try:
        return float(metadata.text(node.attrs.get(name)))
    except ValueError:
        return np.nan


def read(group: h5py.Group) -> Scan:
    path = Path(group.file.filename)
    found: dict[str, list[tuple[int, int, str]]] = {role: [] for role in ROLES.values()}
    for match in filter(None, map(_frame_pattern(group).fullmatch, group)):
        at = int(match[3]) if match[3] else -1 if match[1] else int(match[2])
        found[ROLES[match[1]]].append((at, int(match[2]), match[0]))
    if not found["projections"]:
        raise InputError(f"{group.name} in {path} has no projections")
    numbers, _, names = zip(*sorted(found["projections"]), strict=True)
    references: dict[str, list[Series]] = {"flats": [], "darks": []}
    for role, all_series in references.items():
        for at in sorted({at for at, _, _ in found[role]}):
            own = [name for position, _, name in sorted(found[role]) if position == at]
            all_series.append(Series(_frames(group, own), None if at < 0 else float(at)))

    count, span, size = (_number(group, name) for name in ("nangles", "arange", "pxsize"))
    n_missing = np.array(numbers) - np.arange(len(numbers))
    scan = Scan(
        path,
        "als",
        _frames(group, list(names)),
        group.name,
        references["flats"],
        references["darks"],
        pixel_size=size * 1e-3 if size > 0 else None,
        expects_intensity=True,
        timeline=Timeline(np.array(numbers), n_missing, n_planned=int(np.nan_to_num(count))),
    )
    angles = np.array([_number(group[name], "rot_angle") for name in names])
    if np.isfinite(angles).all() and np.ptp(angles) > 0:
        return replace(scan, angles=angles)
    if count > 1 and abs(span) > 0:
        scan = replace(scan, angles=scan.steps * span / (count - 1))
        return scan.noting(f"the angles are even steps from 0 to {span:g} degrees, by its arange")
    return scan


def _frames(group: h5py.Group, names: list[str]) -> Frames:
    planes = []
    for i, name in enumerate(names):
        frame = hdf5.follow(group, name)
        if not hdf5.is_images(frame) or frame.shape[:-2] not in ((), (1,)) or not frame.size:
            raise InputError(f"{frame.name} in {group.file.filename} is not one image")
        place = Path(frame.file.filename), i, frame.shape[-2:], frame.dtype, frame.id.get_offset()
        planes.append(Plane(*place, {}, address=frame.name))
    return Frames.whole(PlaneImages.of(planes, _decode))


def _decode(plane: Plane, lines: slice) -> np.ndarray:
    with hdf5.reading(plane.path) as file:
        return np.reshape(file[plane.address][..., lines, :], (-1, plane.shape[1]))
