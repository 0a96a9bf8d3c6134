"""Small values in HDF5 files: settings, numbers with units, and angles."""

import math
import re
from collections.abc import Collection
from contextlib import suppress

import h5py
import numpy as np

from ...errors import InputError
from .. import guesses
from ..arrays import in_degrees, text, units
from ..messages import collecting, warn
from ..units import KEV, METRES, factor
from . import images as hdf5

# The field with the values of a motor or a log, whose group has the motor's name.
VALUE_FIELDS = ("value", "data", "position")


def setting(group: h5py.Group, path: str) -> str:
    """Read a word in lower case. It can be stored once, for each frame, or as character codes."""
    dataset = hdf5.get(group, path)
    if not isinstance(dataset, h5py.Dataset) or not dataset.size or dataset.ndim > 2:
        return ""
    values = np.ravel(dataset[:256] if dataset.ndim else dataset[()])
    if values.dtype.itemsize == 1 and len(values) > 1:
        values = np.array([values.tobytes().partition(b"\0")[0]])
    return text(values[:1]).lower()


def number(group: h5py.Group, path: str) -> float | None:
    """Read the value at `path`, or the median of a list. None unless it is a finite number."""
    value = math.nan if (values := numbers(group, path)) is None else float(np.median(values))
    return value if math.isfinite(value) else None


def numbers(group: h5py.Group, path: str) -> np.ndarray | None:
    """Read an optional list of numbers. None if it is absent or is something else."""
    with suppress(InputError):
        return vector(group, path) if hdf5.get(group, path) is not None else None
    return None


def vector(group: h5py.Group, path: str) -> np.ndarray:
    """Read the list of numbers at `path`, as float64."""
    dataset = hdf5.follow(group, path)
    size = dataset.size if isinstance(dataset, h5py.Dataset) else 0
    if size and size == max(dataset.shape, default=1) and dataset.dtype.kind in "fiuSO":
        hdf5.Sources(dataset)
        with suppress(ValueError, TypeError):  # some programs store numbers as text
            return np.ravel(dataset[()]).astype(np.float64)
    raise InputError(f"{path} in {group.file.filename} is not a list of numbers")


def quantity(group: h5py.Group, name: str, *paths: str) -> float | None:
    """Read the first ``"pixel_size"``, ``"distance"`` or ``"energy"`` of `paths`, in m or keV."""
    for path in paths:
        if (value := number(group, path) or 0) > 0:
            unit, table = units(group[path]), KEV if name == "energy" else METRES
            if size := factor(unit, table) if unit else guesses.likely_unit(name, value):
                return value * size
            warn(f"{path} has the unknown unit {unit!r}, and is not used")
    return None


def angles_at(group: h5py.Group, path: str) -> np.ndarray:
    """Read the angles at `path`, in degrees."""
    return in_degrees(vector(group, path), group[path], f"{path} of {group.file.filename}")


def find_rotation(file: h5py.File, group: str, lengths: Collection[int]) -> str | None:
    """Search `group` for the one motor that turns, and has one of `lengths`. Return its path."""
    found: dict[str, np.ndarray] = {}
    for path, node in hdf5.walk(file[group], group):
        *_, parent, name = path.split("/")
        is_list = isinstance(node, h5py.Dataset) and node.ndim == 1 and len(node) in lengths
        if is_list and guesses.names_an_angle(parent if name in VALUE_FIELDS else name):
            with suppress(InputError), collecting():
                found[path] = angles_at(file, path)
    return guesses.turning_motor(found)


def magnification(file: h5py.Group, group: str) -> float:
    """Return the first magnification that is stated anywhere in `group`, or else 1."""
    paths = [path for path, _ in hdf5.walk(hdf5.get(file, group), group)]
    names = "/magnification", "/camera_objective"
    return times(file, [path for name in names for path in paths if path.endswith(name)])


def times(group: h5py.Group, paths: list[str]) -> float:
    """Read the first factor among `paths`, a number or a text such as "10x". It is 1 by default."""
    matches = (re.fullmatch(r"x? ?(\d+\.?\d*) ?x?", setting(group, path)) for path in paths)
    return next(filter(None, (float(match[1]) for match in matches if match)), 1.0)
