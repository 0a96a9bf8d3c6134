"""The HDF5 files of ALS beamline 8.3.2 that have one dataset for each frame."""

import re
from pathlib import Path

import h5py
import numpy as np

from ...errors import InputError
from ..arrays import text
from ..frames import Frames
from ..messages import note
from ..planes import Plane, PlaneImages
from ..scan import Scan, Series
from . import images as hdf5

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
        return float(text(node.attrs.get(name)))
    except ValueError:
        return np.nan


def read(group: h5py.Group) -> Scan:
    # The names of the frames, by their role and by the projection at which they were taken.
    found: dict[str, dict[int, list[str]]] = {role: {} for role in ROLES.values()}
    matches = filter(None, map(_frame_pattern(group).fullmatch, group))
    for match in sorted(matches, key=lambda match: int(match[2])):
        at = int(match[3]) if match[3] else -1 if match[1] else int(match[2])
        found[ROLES[match[1]]].setdefault(at, []).append(match[0])
    own = sorted(found.pop("projections").items())
    if not (names := [name for _, each in own for name in each]):
        raise InputError(f"{group.name} in {group.file.filename} has no projections")
    numbers = np.array([at for at, each in own for _ in each])
    scan = Scan(Path(group.file.filename), "als", _frames(group, names), group.name)
    for role, times in found.items():
        series = [Series(_frames(group, times[at]), None if at < 0 else at) for at in sorted(times)]
        scan = scan.changed(**{role: series})

    count, span, size = (_number(group, name) for name in ("nangles", "arange", "pxsize"))
    scan = scan.changed(pixel_size=size * 1e-3 if size > 0 else None, expects_intensity=True)
    scan = scan.numbered(numbers, numbers, int(np.nan_to_num(count)))
    angles = np.array([_number(group[name], "rot_angle") for name in names])
    if np.isfinite(angles).all() and np.ptp(angles) > 0:
        return scan.changed(angles=angles)
    if count > 1 and abs(span) > 0:
        note(f"the angles are even steps from 0 to {span:g} degrees, by its arange")
        return scan.changed(angles=scan.steps * span / (count - 1))
    return scan


def _frames(group: h5py.Group, names: list[str]) -> Frames:
    planes = []
    for i, frame in enumerate(hdf5.follow(group, name) for name in names):
        if hdf5.stack_of(frame).shape[0] > 1:
            raise InputError(f"{frame.name} in {group.file.filename} is not one image")
        place = Path(frame.file.filename), i, frame.shape[-2:], frame.dtype, frame.id.get_offset()
        planes.append(Plane(*place, {}, address=frame.name))
    return Frames.whole(PlaneImages(planes, _decode))


def _decode(plane: Plane, lines: slice) -> np.ndarray:
    with hdf5.reading(plane.path) as file:
        return np.reshape(file[plane.address][..., lines, :], (-1, plane.shape[1]))
