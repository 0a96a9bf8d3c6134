"""Small values in HDF5 files: text, numbers with units, angles and the names of axes."""

import math
import re
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from typing import Any

import h5py
import numpy as np

from ...errors import InputError, flag
from .. import guesses
from ..scan import Scan
from ..units import DEGREES, KEV, METRES, SECONDS, factor
from . import images as hdf5

# EPICS calls the unit EGU. The last is CIL's.
UNIT_ATTRIBUTES = ("units", "unit", "egu", "angle_unit")
# The field with the values of a motor or a log, whose group has the motor's name.
VALUE_FIELDS = ("value", "data", "position")
INTENSITY_UNITS = re.compile(r"counts?|adu|photons?|transmi\w+|intensity")
ATTENUATION_UNITS = re.compile(r"attenuation|absorbance|optical[ _]density|line[ _]integrals?|-log")


def text(value: Any) -> str:
    """Return an attribute or a small dataset as text. The items of a list are joined by ":"."""
    if isinstance(value, h5py.Dataset):
        value = value[()] if value.size and value.size < 16 else None
    if value is None or isinstance(value, h5py.Empty | h5py.Group):
        return ""
    items = np.ravel(value).tolist()
    words = [item.decode(errors="replace") if isinstance(item, bytes) else item for item in items]
    return ":".join(map(str, words)).strip()


def setting(group: h5py.Group, path: str) -> str:
    """Read a word in lower case. It can be stored once, for each frame, or as character codes."""
    dataset = hdf5.get(group, path)
    if not isinstance(dataset, h5py.Dataset) or not dataset.size or dataset.ndim > 2:
        return ""
    values = np.ravel(dataset[:256] if dataset.ndim else dataset[()])
    if values.dtype.itemsize == 1 and len(values) > 1:
        values = np.array([values.tobytes().partition(b"\0")[0]])
    return text(values[:1]).lower()


def units(dataset: Any) -> str:
    """Return the stated unit in lower case, or "" if there is none."""
    names = {name.lower(): name for name in dataset.attrs}
    stated = (text(dataset.attrs[names[name]]) for name in UNIT_ATTRIBUTES if name in names)
    # h5py keeps a byte that is not UTF-8 as a surrogate. Latin-1 files have these two.
    return next(stated, "").replace("\udcb5", "µ").replace("\udcb0", "°").lower()


def number(group: h5py.Group, path: str) -> float | None:
    """Read the value at `path`, or the median of a list. None unless it is a finite number."""
    values = numbers(group, path)
    value = math.nan if values is None else float(np.median(values))
    return value if math.isfinite(value) else None


def numbers(group: h5py.Group, path: str) -> np.ndarray | None:
    """Read an optional list of numbers. None if it is absent or is something else."""
    try:
        return vector(group, path) if hdf5.get(group, path) is not None else None
    except InputError:
        return None


def vector(group: h5py.Group, path: str) -> np.ndarray:
    """Read the list of numbers at `path`, as float64."""
    dataset = hdf5.follow(group, path)
    size = dataset.size if isinstance(dataset, h5py.Dataset) else 0
    if size and size == max(dataset.shape, default=1) and dataset.dtype.kind in "fiuSO":
        hdf5.check_sources(dataset)
        with suppress(ValueError, TypeError):  # some programs store numbers as text
            return np.ravel(dataset[()]).astype(np.float64)
    raise InputError(f"{path} in {group.file.filename} is not a list of numbers")


def length(group: h5py.Group, paths: list[str], warnings: list[str]) -> float | None:
    """Read the first pixel size among `paths`, in metres."""
    return _quantity(group, paths, METRES, warnings, guesses.metres_per_pixel_unit)


def distance(group: h5py.Group, paths: list[str], warnings: list[str]) -> float | None:
    """Read the first distance among `paths`, in metres."""
    return _quantity(group, paths, METRES, warnings, guesses.metres_per_distance_unit)


def energy(group: h5py.Group, paths: list[str], warnings: list[str]) -> float | None:
    """Read the first energy among `paths`, in keV."""
    return _quantity(group, paths, KEV, warnings, guesses.kev_per_unit)


def _quantity(
    group: h5py.Group,
    paths: list[str],
    table: dict[str, float],
    warnings: list[str],
    likely_unit: Callable[[float], float],
) -> float | None:
    for path in paths:
        value = number(group, path)
        if value is not None and value > 0:
            unit = units(group[path])
            if size := factor(unit, table) if unit else likely_unit(value):
                return value * size
            warnings.append(f"{path} has the unknown unit {unit!r}, and is not used")
    return None


def seconds_per_unit(dataset: h5py.Dataset) -> float:
    return factor(units(dataset), SECONDS) or 1.0


def angles_at(group: h5py.Group, path: str, notes: list[str]) -> np.ndarray:
    """Read the angles at `path`, in degrees."""
    return in_degrees(vector(group, path), group[path], f"{path} of {group.file.filename}", notes)


def in_degrees(values: np.ndarray, array: Any, where: object, notes: list[str]) -> np.ndarray:
    """Convert values of an HDF5 or Zarr array of angles, by its attributes."""
    unit = angle_unit(array)
    start = float(array.attrs.get("initial_angle", 0)) * (factor(unit, DEGREES) or 1)  # CIL's
    return start + guesses.in_degrees(values, unit, where, notes)


def angle_unit(array: Any) -> str:
    """Return the unit of a list of angles, from its attributes or else from its description."""
    labels = (guesses.unit_in(text(array.attrs.get(n))) for n in ("long_name", "description"))
    return units(array) or next((unit for unit in labels if factor(unit, DEGREES)), "")


def find_rotation(
    file: h5py.File, group: str, lengths: Collection[int], warnings: list[str]
) -> str | None:
    """Search `group` for the one motor that turns, and has one of `lengths`. Return its path."""
    found: dict[str, np.ndarray] = {}
    for path, node in hdf5.walk(file[group], group):
        *_, parent, name = path.split("/")
        is_list = isinstance(node, h5py.Dataset) and node.ndim == 1 and len(node) in lengths
        if is_list and guesses.names_an_angle(parent if name in VALUE_FIELDS else name):
            with suppress(InputError):
                if np.ptp(degrees := angles_at(file, path, [])) >= guesses.MIN_ROTATION:
                    found[path] = degrees
    if len(best := guesses.likeliest_rotations(found)) > 1:
        warnings.append(
            f"several motors turn ({', '.join(best)}), so the angles are unknown: name the"
            f" rotation as FILE::/path, with {flag('angles')}"
        )
    return best[0] if len(best) == 1 else None


def magnification(file: h5py.Group, group: str) -> float:
    """Return the first magnification that is stated anywhere in `group`, or else 1."""
    node = hdf5.get(file, group)
    paths = [path for path, _ in hdf5.walk(node, group)] if isinstance(node, h5py.Group) else []
    for name in ("/magnification", "/camera_objective"):
        for path in paths:
            if path.endswith(name) and (value := times(file, path)):
                return value
    return 1.0


def times(group: h5py.Group, path: str) -> float | None:
    """Read a factor, which can be a number or a text such as "10x"."""
    match = re.fullmatch(r"x? ?(\d+\.?\d*) ?x?", setting(group, path))
    return float(match[1]) or None if match else None


def with_stated_kind(scan: Scan, array: Any) -> Scan:
    """Return the scan with what the attributes of its HDF5 or Zarr array say of the values."""
    unit = units(array)
    if packing := getattr(scan.projections.images, "packing", None):
        scan = scan.noting(
            f"the values are {packing.zero:g} + {packing.scale:g} times those stored"
        )
    if INTENSITY_UNITS.fullmatch(unit):
        return replace(scan, expects_intensity=True)
    if any(map(ATTENUATION_UNITS.fullmatch, [unit, text(array.attrs.get("long_name"))])):
        return replace(scan, data_kind="attenuation")
    return scan


def axis_names(dataset: h5py.Dataset, parent: h5py.Group | None = None) -> list[str]:
    """Return the names of the axes, from the dataset or from the NXdata group that it is in."""
    stated = dataset.attrs.get("axes", dataset.attrs.get("DIMENSION_LABELS"))
    names = re.findall(r"[^\s:,\[\]()'\"]+", text(stated))
    if not names and "dim0" in dataset.attrs:  # CIL's
        return [text(dataset.attrs.get(f"dim{axis}")) for axis in range(dataset.ndim)]
    if not names and parent is not None:
        names = re.findall(r"[^\s:,\[\]()'\"]+", text(parent.attrs.get("axes")))
        placed = ["."] * dataset.ndim
        for position, name in enumerate(names):
            index = text(parent.attrs.get(f"{name}_indices", position))
            if name != "." and index.isdecimal() and int(index) < dataset.ndim:
                placed[int(index)] = name
        return placed
    return names


def stated_axes(
    dataset: h5py.Dataset, parent: h5py.Group | None = None
) -> tuple[str | None, tuple[int, int, int]]:
    """Return the layout that the names of the axes state, and the axes' order with x last."""
    is_stack = isinstance(dataset, h5py.Dataset) and dataset.ndim == 3
    return guesses.axes_by_name(axis_names(dataset, parent) if is_stack else [])
